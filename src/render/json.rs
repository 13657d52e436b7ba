//! Results for programs, and for Ansible.

use serde::Serialize;
use serde_json::{Value as Json, json};

use super::report::{Entry, Report};
use super::{diagnostic, text};
use crate::input::diagnostic::{Diagnostic, Severity};
use crate::spec::secrets::{is_terminal_control, printable};

/// The version of the JSON output. It changes only if a reader of the old form would break.
const VERSION: u32 = 1;

/// Adds the version to an object.
pub fn versioned(body: impl Serialize) -> Json {
    let mut json = json!(body);
    json["version"] = VERSION.into();
    json
}

/// The JSON as one line that is safe to show on a terminal.
pub fn line(json: &Json) -> String {
    let compact = json.to_string();
    let mut line = String::with_capacity(compact.len() + 1);
    for c in compact.chars() {
        // serde_json leaves C1 controls as they are, and a terminal would act on them. Ansible
        // splits a module's answer at Unicode's line and paragraph separators.
        if is_terminal_control(c) || c == '\u{2028}' || c == '\u{2029}' {
            line.push_str(&format!("\\u{:04x}", u32::from(c)));
        } else {
            line.push(c);
        }
    }
    line.push('\n');
    line
}

/// The object that `--json` prints for a run.
pub fn report(report: &Report) -> Json {
    let mut json = versioned(report);
    json["changed"] = report.changed().into();
    json["failed"] = report.failed().into();
    json["summary"] = text::summary(report).into();
    json["diagnostics"] = report.diagnostics.iter().map(diagnostic).collect();
    json
}

fn diagnostic(diagnostic: &Diagnostic) -> Json {
    let mut json = json!(diagnostic);
    // As in text, a warning has no excerpt.
    if diagnostic.severity == Severity::Warning
        && let Some(object) = json.as_object_mut()
    {
        object.remove("excerpt");
    }
    json
}

/// The module's answer: the object of [`report`], with the keys that Ansible itself displays.
pub fn for_ansible(run: &Report) -> Json {
    let mut warnings = diagnostic::lines(&run.diagnostics, Severity::Warning);
    warnings.extend(run.warnings.iter().map(|warning| printable(warning)));

    let mut json = report(run);
    json["msg"] = ansible_message(run).into();
    json["warnings"] = warnings.into();
    json["commands"] = run
        .all_entries()
        .flat_map(|entry| entry.commands.clone())
        .collect();
    json["diff"] = run.entries.iter().filter_map(ansible_diff).collect();
    json
}

/// The summary, followed by everything that went wrong.
fn ansible_message(run: &Report) -> String {
    let mut lines = vec![text::summary(run)];
    lines.extend(diagnostic::lines(&run.diagnostics, Severity::Error));
    for entry in run.all_entries() {
        if entry.has_failed() {
            lines.push(text::failure(entry));
        }
    }
    lines.extend_from_slice(&run.errors);
    lines.join("\n")
}

fn ansible_diff(entry: &Entry) -> Option<Json> {
    let diff = entry.diff.as_ref()?;
    let header = format!("{} ({})", entry.name, entry.action);
    Some(json!({
        "before": diff.before,
        "after": diff.after,
        "before_header": header,
        "after_header": header,
    }))
}
