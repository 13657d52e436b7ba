//! Quadlet's diffs, commands and operations, with the values of their variables hidden.

use super::commands::{STOP_ALONE, daemon_reload, quote, shell, systemctl};
use super::diff::{Diff, NEW_VALUE, add_container};
use crate::plan::operation::QuadletOperation;
use crate::plan::{Comparison, Summary};
use crate::spec::definition::{Definition, Kind};
use crate::spec::quadlet::syntax::split_words;
use crate::spec::quadlet::{ENVIRONMENT, Keys, installed_path};
use crate::spec::realm::Realm;
use crate::spec::secrets::{HIDDEN, Secrets, printable};

/// The keys whose values may be passwords.
const PRIVATE_KEYS: [&str; 4] = [ENVIRONMENT, "SetCredential", "Creds", "DecryptionKey"];

/// The flags that the last two of those become.
const PRIVATE_FLAGS: [&str; 2] = ["--creds", "--decryption-key"];

/// What a change does to a Quadlet file's keys. `None` for any other entry.
pub fn diff(summary: &Summary, present: &Comparison, secrets: Secrets) -> Option<Diff> {
    if summary.kind != Some(Kind::Quadlet) {
        return None;
    }
    let mut diff = Diff::default();
    if let Some(keys) = &present.quadlet {
        diff.before = keys_text(keys, None, secrets);
    }
    if let Some(wanted) = &summary.revision
        && let Some(quadlet) = wanted.definition.quadlet()
    {
        let mut keys = quadlet.keys();
        keys.extend(quadlet.shape());
        diff.after = keys_text(&keys, present.quadlet.as_ref(), secrets);
        if present.creates_container && present.settings.is_some() {
            add_container(&mut diff, present, wanted, secrets);
        }
    }
    Some(diff)
}

/// The command that the generator made of a Quadlet file. `None` for any other entry.
pub fn generated_command(definition: &Definition, secrets: Secrets) -> Option<Vec<String>> {
    let command = &definition.quadlet()?.command;
    let mut words = command.words.clone();
    // Among Podman's own flags, `--secret` is followed by a name.
    let (flags, own) = words.split_at_mut(command.image_at.unwrap_or(command.words.len()));
    secrets.mask_command(own);
    for script in flags.iter_mut().filter(|it| it.contains(' ')) {
        secrets.mask_command(std::slice::from_mut(script));
    }
    Some(hide_variables(words, secrets))
}

/// An operation as an operator would type it, if it changes anything.
pub fn line(operation: &QuadletOperation, realm: &Realm) -> Option<String> {
    Some(match operation {
        QuadletOperation::Prepare(_)
        | QuadletOperation::MatchInputs(_)
        | QuadletOperation::KeepVolumes(_)
        | QuadletOperation::AwaitWave { .. } => return None,
        QuadletOperation::Install { path, file, .. } => match file {
            Some(file) => format!("# write {}", quote(&file.location(path, realm))),
            None => shell(["rm", &installed_path(path, realm)]),
        },
        QuadletOperation::SetAside {
            location, ending, ..
        } => shell(["mv", location, &format!("{location}.{ending}")]),
        QuadletOperation::Seed(data) => format!("# seed {}, unless it exists", quote(&data.path)),
        QuadletOperation::Load(_) => daemon_reload(realm),
        QuadletOperation::Start { runner, .. } => {
            let sockets = String::from_iter(
                runner
                    .sockets
                    .iter()
                    .map(|socket| format!(" {}", quote(socket))),
            );
            systemctl(&format!("start{sockets}"), &runner.unit, realm)
        }
        QuadletOperation::Stop { runner, is_alone } => systemctl(
            if *is_alone { STOP_ALONE } else { "stop" },
            &runner.unit,
            realm,
        ),
    })
}

/// One line for each value. A hidden one that differs from `earlier` says so.
fn keys_text(keys: &Keys, earlier: Option<&Keys>, secrets: Secrets) -> String {
    let mut text = String::new();
    for (key, values) in keys {
        let name = key.split('.').nth(1).unwrap_or_default();
        let is_hidden = PRIVATE_KEYS.contains(&name) && secrets == Secrets::Hidden;
        let is_new = earlier
            .and_then(|earlier| earlier.get(key))
            .is_some_and(|was| was != values);
        for value in values {
            // The digest of a short file would give its content away.
            let mut shown = if is_hidden || key.starts_with("file ") {
                HIDDEN.to_owned()
            } else if key.ends_with(".PodmanArgs") {
                shell(hide_variables(
                    split_words(value).unwrap_or_default(),
                    secrets,
                ))
            } else if name.starts_with("Exec") || name.ends_with("Cmd") {
                let mut script = [value.clone()];
                secrets.mask_command(&mut script);
                script.concat()
            } else if key.starts_with("Volume.") {
                secrets.mask_options(value)
            } else {
                value.clone()
            };
            if is_new && shown.contains(HIDDEN) {
                shown += NEW_VALUE;
            }
            text += &printable(&format!("{key}: {shown}"));
            text.push('\n');
        }
    }
    text
}

/// A command of Podman's, without its passwords and the values that `--env` gives.
fn hide_variables(mut words: Vec<String>, secrets: Secrets) -> Vec<String> {
    if secrets != Secrets::Hidden {
        return words;
    }
    hide_passwords(&mut words);
    let mut follows_flag = false;
    for word in &mut words {
        let attached = ["--env=", "-e="]
            .into_iter()
            .chain(["-e"])
            .find(|flag| word.starts_with(flag));
        let start = if follows_flag {
            Some(0)
        } else {
            attached.map(str::len)
        };
        follows_flag = word == "--env" || word == "-e";
        if let Some(start) = start
            && let Some(end) = word[start..].find('=')
        {
            word.replace_range(start + end + 1.., HIDDEN);
        }
    }
    words
}

fn hide_passwords(words: &mut [String]) {
    let mut follows_flag = false;
    let mut follows_option = false;
    for word in words {
        if follows_flag {
            *word = HIDDEN.to_owned();
        } else if follows_option {
            *word = Secrets::Hidden.mask_options(word);
        } else if let Some(option) = word.strip_prefix("--opt=") {
            *word = format!("--opt={}", Secrets::Hidden.mask_options(option));
        } else if let Some((flag, _)) = word.split_once('=')
            && PRIVATE_FLAGS.contains(&flag)
        {
            *word = format!("{flag}={HIDDEN}");
        }
        follows_option = word == "--opt" || word == "-o";
        follows_flag = PRIVATE_FLAGS.contains(&word.as_str());
    }
}
