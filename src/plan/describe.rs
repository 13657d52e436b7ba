//! Decisions as an operator would type them, and as a before and an after.

use std::collections::BTreeSet;

use serde_json::Value as Json;

use super::Decision;
use super::removal::Removal;
use super::swaps::{Recovery, Twins};
use crate::host::podman::command_line;
use crate::host::systemd::UNIT_DIR;
use crate::model::report::{Action, Diff, Entry};
use crate::model::snapshot::Snapshot;
use crate::spec::blueprint::Blueprint;
use crate::spec::definition::{Definition, Kind};
use crate::spec::names::{NEW_TWIN, OLD_TWIN, new_twin, old_twin};
use crate::spec::secrets::{HIDDEN, Secrets, is_terminal_control, printable, printable_lines};
use crate::spec::settings::Settings;
use crate::spec::step::Step;

#[derive(Clone, Copy, Debug, Default)]
pub struct View {
    pub diff: bool,
    pub secrets: Secrets,
}

/// A command that a shell reads back word for word, on one line.
pub fn shell<S: AsRef<str>>(words: impl IntoIterator<Item = S>) -> String {
    let quote = |word: &str| {
        if !word.is_empty()
            && word
                .chars()
                .all(|c| c.is_ascii_alphanumeric() || "_-./=:,+@%".contains(c))
        {
            word.to_owned()
        } else if word.contains(is_terminal_control) {
            let escape = |c: char| match c {
                '\n' => "\\n".to_owned(),
                '\'' | '\\' => format!("\\{c}"),
                _ if is_terminal_control(c) => c
                    .to_string()
                    .bytes()
                    .map(|byte| format!("\\x{byte:02x}"))
                    .collect(),
                _ => c.to_string(),
            };
            format!("$'{}'", word.chars().map(escape).collect::<String>())
        } else {
            format!("'{}'", word.replace('\'', "'\\''"))
        }
    };
    words
        .into_iter()
        .map(|word| quote(word.as_ref()))
        .collect::<Vec<_>>()
        .join(" ")
}

pub fn notified_by(notifiers: &BTreeSet<String>) -> String {
    format!(
        "notified by {}",
        notifiers
            .iter()
            .map(String::as_str)
            .collect::<Vec<_>>()
            .join(", ")
    )
}

pub fn pull_entry(image: &str) -> Entry {
    Entry::new(image, "", Action::Pull, "the node does not have it")
}

impl View {
    pub fn illustrate(
        self,
        entry: &mut Entry,
        step: &Step,
        definition: &Definition,
        decision: &Decision,
        snapshot: &Snapshot,
    ) {
        entry.commands = self.commands(step, definition, decision, snapshot);
        entry.diff = (self.diff && !matches!(decision.action, Action::Restart | Action::Reload))
            .then(|| self.difference(step, definition, decision, snapshot))
            .filter(|diff| diff.before != diff.after);
    }

    fn commands(
        self,
        step: &Step,
        definition: &Definition,
        decision: &Decision,
        snapshot: &Snapshot,
    ) -> Vec<String> {
        let (name, work) = (definition.name.as_str(), &decision.unit);
        let unit = step.flavor().unit(definition.target().unwrap_or(name));
        let (new, old) = (new_twin(name), old_twin(name));
        let replaced = snapshot
            .containers
            .get(name)
            .filter(|_| decision.creates_container());
        let revision = decision.revision(step, definition);
        let blueprint = Blueprint::new(&revision, name);
        let is_service = definition.kind() == Kind::Service;
        let create = || {
            shell(command_line::create(
                &blueprint,
                if replaced.is_some() { &new } else { name },
                self.secrets,
            ))
        };
        let timer = unit.replace(".service", "_healthcheck.timer");
        let stop = if is_service {
            format!("systemctl stop {unit}")
        } else {
            format!("podman stop {name}")
        };
        let commands = [
            (work.remove, format!("systemctl disable --now {unit}")),
            (decision.awaits_container, format!("podman wait {name}")),
            (
                decision.creates_container(),
                if decision.creates_container() {
                    create()
                } else {
                    String::new()
                },
            ),
            (
                replaced.is_some_and(|replaced| is_service || replaced.is_live()),
                stop,
            ),
            (replaced.is_some(), format!("podman rename {name} {old}")),
            (replaced.is_some(), format!("podman rename {new} {name}")),
            (work.text.is_some(), format!("# write {UNIT_DIR}/{unit}")),
            (
                work.order_scope,
                format!("# order its scope before {unit} with a drop-in"),
            ),
            (
                work.text.is_some() || work.order_scope,
                "systemctl daemon-reload".to_owned(),
            ),
            (work.enable, format!("systemctl enable {unit}")),
            (
                matches!(
                    decision.action,
                    Action::Create | Action::Replace | Action::Start
                ),
                format!("systemctl start {unit}"),
            ),
            (replaced.is_some(), format!("podman rm {old}")),
            (
                work.remove_legacy_timer,
                format!("systemctl disable --now {timer}"),
            ),
            (
                decision.action == Action::Run,
                format!("podman start {name}"),
            ),
            (
                definition.kind() == Kind::Job && definition.is_awaited(&step.options),
                format!("podman wait {name}"),
            ),
            (
                decision.action == Action::Exec,
                shell(command_line::exec(definition, self.secrets)),
            ),
            (
                matches!(decision.action, Action::Restart | Action::Reload),
                format!("systemctl {} {unit}", decision.action),
            ),
        ];
        commands
            .into_iter()
            .filter_map(|(applies, command)| applies.then_some(command))
            .collect()
    }

    fn difference(
        self,
        step: &Step,
        definition: &Definition,
        decision: &Decision,
        snapshot: &Snapshot,
    ) -> Diff {
        let container = snapshot
            .containers
            .get(&definition.name)
            .filter(|_| definition.is_container());
        let record = container
            .and_then(|c| snapshot.record_of(c))
            .or(snapshot.state.record(&step.config_id, &definition.name));
        let before = container
            .and_then(|container| snapshot.settings_of(container))
            .or(record.map(|r| &r.definition.settings));
        let mut diff = Diff {
            before: before
                .map(|settings| self.settings(settings, None))
                .unwrap_or_default(),
            after: self.settings(&definition.settings, before),
        };
        if before.is_none() && container.is_some() {
            diff.before = if decision.keeps_container {
                diff.after.clone()
            } else {
                "# not recorded\n".to_owned()
            };
        }
        if let Some(container) = container.filter(|_| decision.creates_container()) {
            let image_id = definition
                .image()
                .and_then(|image| snapshot.images.get(image));
            let mut add = |label: &str, before: Option<&String>, after: Option<&String>| {
                if before != after {
                    diff.before.extend(
                        before.map(|digest| format!("{}: {digest:.12}\n", printable(label))),
                    );
                    diff.after.extend(
                        after.map(|digest| format!("{}: {digest:.12}\n", printable(label))),
                    );
                }
            };
            add("image ID", Some(&container.image_id), image_id);
            add(
                "config hash",
                container.labels.config_hash.as_ref(),
                decision.config_hash.as_ref(),
            );
            for (name, digest) in &decision.digests {
                add(
                    name,
                    record.and_then(|record| record.digests.get(name)),
                    Some(digest),
                );
            }
        }
        if let Some(text) = &decision.unit.text {
            let heading = format!("\n# {}\n", step.flavor().unit(&definition.name));
            let present = snapshot.unit(&step.flavor().unit(&definition.name)).text;
            diff.before
                .extend(present.map(|text| heading.clone() + &printable_lines(&text)));
            diff.after += &(heading + &printable_lines(text));
        }
        diff
    }

    /// One line per value. A hidden variable whose value differs from `earlier` says so.
    fn settings(self, settings: &Settings, earlier: Option<&Settings>) -> String {
        let mut lines = Vec::new();
        let text = |json: &Json| {
            json.as_str()
                .map_or_else(|| json.to_string(), str::to_owned)
        };
        for (key, value) in settings.canonical(|_| true) {
            match value {
                Json::Object(pairs) => lines.extend(pairs.iter().map(|(name, value)| {
                    let was = earlier.and_then(|earlier| earlier.environment.0.get(name));
                    match key == "environment" && self.secrets == Secrets::Hidden {
                        true if was.is_some_and(|was| value != was.as_str()) => {
                            format!("{key}.{name}: {HIDDEN} (new value)")
                        }
                        true => format!("{key}.{name}: {HIDDEN}"),
                        false => format!("{key}.{name}: {}", text(value)),
                    }
                })),
                Json::Array(items) if key == "volumes" => {
                    lines.extend(items.iter().map(|item| format!("{key}: {}", text(item))))
                }
                other => lines.push(format!("{key}: {}", text(&other))),
            }
        }
        lines.iter().map(|line| printable(line) + "\n").collect()
    }
}

pub fn removal(removal: &Removal) -> Vec<String> {
    let unit = removal.unit.iter().flat_map(|unit| {
        [
            shell(["systemctl", "disable", "--now", unit]),
            shell(["rm", &format!("{UNIT_DIR}/{unit}")]),
        ]
    });
    let container = removal.container.iter().flat_map(|container| {
        let stop = (container.is_live() && removal.unit.is_none())
            .then(|| shell(["podman", "stop", &container.name]));
        stop.into_iter()
            .chain([shell(["podman", "rm", &container.name])])
    });
    removal
        .twins
        .iter()
        .map(|twin| shell(["podman", "rm", &twin.name]))
        .chain(unit)
        .chain(container)
        .collect()
}

pub fn removal_diff(removal: &Removal, snapshot: &Snapshot, view: View) -> Option<Diff> {
    let settings = snapshot.settings_of(removal.container.as_ref().filter(|_| view.diff)?)?;
    Some(Diff {
        before: view.settings(settings, None),
        after: String::new(),
    })
}

pub fn recovery(recovery: &Recovery, snapshot: &Snapshot) -> Vec<String> {
    let commands = |name: &String| {
        let twins = Twins::of(name, recovery.flavor, snapshot);
        let rename = twins
            .old
            .filter(|_| !recovery.resumes)
            .map(|old| format!("podman rename {} {name}", old.name));
        let start = snapshot
            .unit(&recovery.flavor.unit(name))
            .enabled
            .then(|| format!("systemctl start {}", recovery.flavor.unit(name)));
        let remove = format!(
            "podman rm {name}{}",
            if recovery.resumes { OLD_TWIN } else { NEW_TWIN }
        );
        rename.into_iter().chain(start).chain([remove])
    };
    recovery.names.iter().flat_map(commands).collect()
}
