//! What an operator asks for, and which entries that is about, in which order.

use std::cmp::Reverse;
use std::path::Path;

use super::{inventory, sequence};
use crate::observe::Snapshot;
use crate::spec::definition::Definition;
use crate::spec::resource::ResourceId;
use crate::spec::step::Step;

/// What an operator asks for.
#[derive(Clone, Copy, Debug, PartialEq, strum::Display)]
#[strum(serialize_all = "snake_case")]
pub enum Verb {
    Start,
    /// With `persists`, nothing but `Start` starts it again.
    Stop {
        persists: bool,
    },
    Restart,
    Remove,
    /// Sets its firewall rules up again.
    Reconnect,
}

impl Verb {
    /// Whether it takes things down, and so goes against the order of a start.
    pub fn takes_down(self) -> bool {
        matches!(self, Self::Stop { .. } | Self::Remove)
    }

    /// Whether it is for this entry, when that is not named but picked with its step.
    fn is_for(self, definition: &Definition) -> bool {
        match self {
            Self::Remove => definition.is_removable(),
            Self::Reconnect => definition.is_container() || definition.stays_up(),
            _ => definition.stays_up() || definition.is_scheduled(),
        }
    }
}

/// One name of a command.
pub struct Target {
    pub name: String,
    /// The step that it must belong to, if it was picked with that step.
    pub step: Option<String>,
    /// What it defines, if it is no container.
    pub resource: Option<ResourceId>,
    /// Identifies what its file says now. A hold lasts until that changes.
    pub file_digest: Option<String>,
    /// Whether its file is known to be gone, so that nothing is left to hold.
    pub is_undefined: bool,
}

impl Target {
    /// A name of whose file nothing is known.
    pub fn new(name: &str) -> Self {
        Self {
            name: name.to_owned(),
            step: None,
            resource: None,
            file_digest: None,
            is_undefined: false,
        }
    }

    fn in_step(name: &str, config_id: &str) -> Self {
        Self {
            step: Some(config_id.to_owned()),
            ..Self::new(name)
        }
    }
}

/// The containers with these names, in the order to act on them. Where none waits for another, that
/// is the order given.
pub fn named(names: &[String], verb: Verb, snapshot: &Snapshot) -> Vec<Target> {
    let waves = sequence::waves(&snapshot.state);
    let mut targets: Vec<Target> = names
        .iter()
        .map(|name| Target::new(snapshot.entry_named(name)))
        .collect();
    if verb.takes_down() {
        targets.sort_by_key(|target| Reverse(waves.get(&target.name)));
    } else {
        targets.sort_by_key(|target| waves.get(&target.name));
    }
    targets
}

/// What these steps define, in the order to act on it.
pub fn defined_in(steps: &[Step], verb: Verb) -> Vec<Target> {
    in_order_for(verb, in_order_of_start(steps, verb))
}

/// What was applied from the directories that `includes` picks, in the order to act on it. No file
/// is read, since one may be broken just when the stack has to stop.
pub fn applied_from(
    includes: impl Fn(&Path) -> bool,
    verb: Verb,
    snapshot: &Snapshot,
) -> Vec<Target> {
    let state = &snapshot.state;
    let steps = sequence::applied_steps(state, |applied| includes(&applied.dir));
    let mut targets = in_order_of_start(&steps, verb);
    for container in snapshot.containers.values() {
        let Some(flavor) = container.labels.flavor else {
            continue;
        };
        let unit = snapshot.unit(&flavor.unit(&container.name));
        let is_meant = unit.text.is_some()
            || unit.schedule.is_some()
            || matches!(verb, Verb::Remove | Verb::Reconnect);
        let is_unrecorded = !container.has_temporary_name()
            && state
                .record(snapshot.config_id_of(container), &container.name)
                .is_none();
        let dir = snapshot.dir_of(container).unwrap_or(Path::new(""));
        if is_meant && is_unrecorded && includes(dir) {
            targets.push(Target::in_step(
                &container.name,
                &container.labels.config_id,
            ));
        }
    }
    if verb == Verb::Remove {
        // What could never be created has nothing but its place in `status`.
        for incident in state
            .incidents
            .values()
            .filter(|incident| includes(&incident.dir))
        {
            if state.record(&incident.config_id, &incident.name).is_none() {
                targets.push(Target::in_step(&incident.name, &incident.config_id));
            }
        }
    } else if !verb.takes_down() {
        targets.retain(|target| {
            let step = target.step.as_deref().unwrap_or_default();
            let record = state.record(step, &target.name);
            !record.is_some_and(|record| inventory::is_removed(record, snapshot))
        });
    }
    in_order_for(verb, targets)
}

fn in_order_of_start(steps: &[Step], verb: Verb) -> Vec<Target> {
    let mut targets = Vec::new();
    for step in steps {
        for definition in sequence::turns(step).filter(|definition| verb.is_for(definition)) {
            targets.push(Target {
                resource: definition.resource_id().cloned(),
                ..Target::in_step(&definition.name, &step.config_id)
            });
        }
    }
    targets
}

fn in_order_for(verb: Verb, mut targets: Vec<Target>) -> Vec<Target> {
    if verb.takes_down() {
        targets.reverse();
    }
    targets
}
