//! A change as a before and an after.

use serde::Serialize;
use serde_json::Value as Json;

use super::quadlet;
use crate::plan::{Comparison, Summary};
use crate::spec::copies::FILE_PREFIX;
use crate::spec::names::label;
use crate::spec::resource::Resource;
use crate::spec::revision::Revision;
use crate::spec::secrets::{HIDDEN, Secrets, printable, printable_lines};
use crate::spec::settings::Settings;
use crate::spec::values::Sensitive;

/// Follows a hidden value that has changed.
pub const NEW_VALUE: &str = " (new value)";

/// Two texts with one value to a line.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct Diff {
    pub before: String,
    pub after: String,
}

/// What an entry's change does to its settings, its files and its unit, if anything.
pub fn of(summary: &Summary, secrets: Secrets) -> Option<Diff> {
    let present = summary.comparison.as_deref()?;
    let diff = quadlet::diff(summary, present, secrets)
        .unwrap_or_else(|| of_definition(present, summary.revision.as_deref(), secrets));
    (diff.before != diff.after).then_some(diff)
}

fn of_definition(present: &Comparison, wanted: Option<&Revision>, secrets: Secrets) -> Diff {
    let mut diff = Diff::default();
    if let Some(resource) = &present.resource {
        diff.before = resource_text(resource, secrets);
    } else if let Some(settings) = &present.settings {
        diff.before = settings_text(
            &settings.clone().masked(&present.filled_in_values, secrets),
            None,
            secrets,
        );
    }
    if let Some(wanted) = wanted {
        let settings = &wanted
            .definition
            .settings
            .clone()
            .masked(wanted.definition.filled_in_values(), secrets);
        diff.after = settings_text(settings, present.settings.as_ref(), secrets);
        if let Some(resource) = wanted.definition.resource() {
            diff.after += &resource_text(resource, secrets);
        }
        add_contents(&mut diff, present, wanted, secrets);
        add_container(&mut diff, present, wanted, secrets);
        add_unit(&mut diff, present, wanted);
    }
    diff
}

/// Adds the content of `files` and the values of secrets, which are hidden as variables are.
fn add_contents(diff: &mut Diff, present: &Comparison, wanted: &Revision, secrets: Secrets) {
    for (name, content) in &present.contents {
        diff.before += &content_text(name, content, "", secrets);
    }
    for (name, content) in &wanted.contents {
        let is_new = present.contents.get(name).is_some_and(|was| was != content);
        diff.after += &content_text(name, content, if is_new { NEW_VALUE } else { "" }, secrets);
    }
}

/// A secret's value stays hidden even where variables are shown.
fn content_text(name: &str, content: &Sensitive, remark: &str, secrets: Secrets) -> String {
    if secrets == Secrets::Shown && name.starts_with(FILE_PREFIX) {
        return printable_lines(&format!("{name}:\n{}", content.text()));
    }
    printable_lines(&format!("{name}: {HIDDEN}{remark}"))
}

fn resource_text(resource: &Resource, secrets: Secrets) -> String {
    let mut resource = resource.as_shown(secrets);
    resource
        .labels
        .0
        .retain(|key, _| !label::RESERVED.contains(&key.as_str()));
    let values = resource.canonical().into_iter();
    values
        .map(|(key, value)| printable(&format!("{key}: {}", plain(&value))) + "\n")
        .collect()
}

/// Adds what else shapes a container: its image's ID, its config hash and its inputs' digests.
pub fn add_container(diff: &mut Diff, present: &Comparison, wanted: &Revision, secrets: Secrets) {
    if present.image_id.is_none() {
        return;
    }
    if !present.creates_container {
        if present.settings.is_none() {
            diff.before.clone_from(&diff.after);
        }
        return;
    }
    if present.settings.is_none() {
        diff.before = "# not recorded\n".to_owned();
    }
    let image_id = Some(&wanted.image_id).filter(|id| !id.is_empty());
    let ids = [present.image_id.as_ref(), image_id];
    add_digest(diff, "image ID", ids, Secrets::Shown);
    // A reader could test guesses at a password against the digest of the file that holds it.
    let hashes = [present.config_hash.as_ref(), wanted.config_hash.as_ref()];
    add_digest(diff, "config hash", hashes, secrets);
    for (name, digest) in &wanted.digests {
        if !name.starts_with(FILE_PREFIX) {
            add_digest(
                diff,
                name,
                [present.digests.get(name), Some(digest)],
                secrets,
            );
        }
    }
}

fn add_digest(diff: &mut Diff, label: &str, digests: [Option<&String>; 2], secrets: Secrets) {
    let [before, after] = digests;
    if before == after {
        return;
    }
    let sides = [
        (&mut diff.before, before, ""),
        (&mut diff.after, after, NEW_VALUE),
    ];
    for (text, digest, remark) in sides {
        let shown = match (digest, secrets) {
            (None, _) => continue,
            (Some(digest), Secrets::Shown) => format!("{digest:.12}"),
            (Some(_), Secrets::Hidden) => format!("{HIDDEN}{remark}"),
        };
        *text += &printable_lines(&format!("{label}: {shown}"));
    }
}

fn add_unit(diff: &mut Diff, present: &Comparison, wanted: &Revision) {
    let Some(new) = &present.new_unit else {
        return;
    };
    let heading = format!("\n# {}\n", wanted.unit());
    if let Some(old) = &present.old_unit {
        diff.before += &heading;
        diff.before += &printable_lines(old);
    }
    diff.after += &heading;
    diff.after += &printable_lines(new);
}

/// One line for each value. A hidden variable whose value differs from `earlier` says so.
fn settings_text(settings: &Settings, earlier: Option<&Settings>, secrets: Secrets) -> String {
    let mut lines = Vec::new();
    for (key, value) in settings.canonical(|_| true) {
        if key == "environment" && secrets == Secrets::Hidden {
            lines.extend(hidden_variables(settings, earlier));
        } else if key == "files" {
            for (path, file) in &settings.files.0 {
                lines.push(format!(
                    "files.{path}: mode {:04o}, owner {}:{}",
                    file.mode, file.uid, file.gid
                ));
            }
        } else if let Json::Object(pairs) = &value {
            let pairs = pairs.iter();
            lines.extend(pairs.map(|(name, value)| format!("{key}.{name}: {}", plain(value))));
        } else if let ("volumes", Json::Array(items)) = (key, &value) {
            lines.extend(items.iter().map(|item| format!("{key}: {}", plain(item))));
        } else {
            lines.push(format!("{key}: {}", plain(&value)));
        }
    }
    lines.iter().map(|line| printable(line) + "\n").collect()
}

fn hidden_variables(settings: &Settings, earlier: Option<&Settings>) -> Vec<String> {
    let mut lines = Vec::new();
    for (name, value) in &settings.environment.0 {
        let was = earlier.and_then(|earlier| earlier.environment.0.get(name));
        let is_new = was.is_some_and(|was| was != value);
        let remark = if is_new { NEW_VALUE } else { "" };
        lines.push(format!("environment.{name}: {HIDDEN}{remark}"));
    }
    lines
}

/// A string without its quotes, and anything else as JSON.
fn plain(value: &Json) -> String {
    match value.as_str() {
        Some(text) => text.to_owned(),
        None => value.to_string(),
    }
}
