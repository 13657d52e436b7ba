//! What `start`, `stop`, `restart` and `remove` would do to named containers.

use super::describe;
use super::removal::Removal;
use super::walk::{Ending, Turn, Walk};
use crate::compat::flavor::FLAVORS;
use crate::host::container::Container;
use crate::host::unit::UnitState;
use crate::model::report::{Action, Entry};
use crate::model::snapshot::Snapshot;
use crate::spec::definition::{Definition, Kind};
use crate::spec::settings::near_miss;
use crate::spec::step::Step;

#[derive(Clone, Copy, Debug, PartialEq, strum::Display)]
#[strum(serialize_all = "snake_case")]
pub enum Operation {
    Start,
    Stop,
    Restart,
    Remove,
}

pub struct Target {
    /// Its action is `None` if the container is as wanted already, and `Conflict` if it cannot be acted on.
    pub entry: Entry,
    pub found: Option<Removal>,
}

/// The services that the steps define, in the order to start or stop them. A removal takes their jobs too.
pub fn plan_for_steps(operation: Operation, steps: &[Step], snapshot: &Snapshot) -> Vec<Target> {
    let mut targets = Vec::new();
    for step in steps {
        let mut walk = Walk::new(&step.graph, true);
        let turns = std::iter::from_fn(|| match walk.next_turn()? {
            Turn::Run(index) => {
                walk.end(index, Ending::Succeeded { changed: false });
                Some(index)
            }
            Turn::Skip(index, _) => Some(index),
        });
        let is_meant = |d: &&Definition| {
            d.kind() == Kind::Service || (d.is_container() && operation == Operation::Remove)
        };
        for Definition { name, .. } in turns
            .chain(step.graph.handlers.clone())
            .map(|index| &step.definitions[index])
            .filter(is_meant)
        {
            let is_ours = |c: &Container| {
                c.is_managed_by(step.flavor()) && snapshot.config_id_of(c) == step.config_id
            };
            targets.push(
                match snapshot.containers.get(name).map_or(
                    snapshot.state.record(&step.config_id, name).is_some(),
                    is_ours,
                ) {
                    false
                        if snapshot.containers.contains_key(name)
                            || matches!(operation, Operation::Stop | Operation::Remove) =>
                    {
                        Target {
                            entry: Entry::new(
                                name,
                                &step.config_id,
                                Action::None,
                                "this step has no such container",
                            ),
                            found: None,
                        }
                    }
                    _ => plan(operation, name, snapshot),
                },
            );
        }
    }
    if matches!(operation, Operation::Stop | Operation::Remove) {
        targets.reverse();
    }
    targets
}

pub fn plan(operation: Operation, name: &str, snapshot: &Snapshot) -> Target {
    let refuse = |reason: String| refusal(name, reason);
    let container = snapshot.containers.get(name);
    let service = snapshot
        .state
        .records_named(name)
        .find(|record| record.definition.kind() == Kind::Service);
    let found = match (container, service) {
        (Some(container), _) if container.is_twin() => {
            return refuse("it is part of an unfinished replacement: run `apply`".into());
        }
        (Some(container), _) => match container.labels.flavor {
            Some(flavor) => Removal::new(
                name,
                snapshot.config_id_of(container),
                Some(container),
                flavor,
                snapshot,
            ),
            None => {
                return refuse("this container is not managed here: use podman for it".to_owned());
            }
        },
        (None, Some(record)) if matches!(operation, Operation::Stop | Operation::Remove) => {
            let flavor = FLAVORS
                .into_iter()
                .find(|flavor| snapshot.units.contains_key(&flavor.unit(name)))
                .unwrap_or(FLAVORS[0]);
            Removal::new(name, &record.config_id, None, flavor, snapshot)
        }
        (None, _) => match near_miss(name, snapshot.containers.keys().map(String::as_str)) {
            Some(meant) if operation != Operation::Remove => {
                return refuse(format!(
                    "there is no such container: did you mean `{meant}`?"
                ));
            }
            _ if operation != Operation::Remove => {
                return refuse("there is no such container: `apply` creates it".to_owned());
            }
            _ => {
                return Target {
                    entry: Entry::new(name, "", Action::None, "there is no such container"),
                    found: None,
                };
            }
        },
    };
    let (state, is_live) = (
        found.unit.as_ref().map(|unit| snapshot.unit(unit).state),
        container.is_some_and(|c| c.is_live()),
    );
    let runs = container.is_some_and(|container| container.is_running())
        && state.is_none_or(|state| state == UnitState::Active);
    let (action, reason) = match operation {
        Operation::Start | Operation::Restart if found.unit.is_none() => {
            return refuse(
                "it has no unit: `apply --pattern NAME --rerun all` runs a job again".to_owned(),
            );
        }
        Operation::Start if runs => (Action::None, "it is running"),
        Operation::Stop if !is_live && state.is_none_or(UnitState::is_down) => {
            (Action::None, "it is not running")
        }
        Operation::Remove if !found.is_visible() => (Action::None, "there is no such container"),
        Operation::Start => (Action::Start, "asked for"),
        Operation::Stop => (Action::Stop, "asked for"),
        Operation::Restart => (Action::Restart, "asked for"),
        Operation::Remove => (Action::Remove, "asked for"),
    };
    let entry = Entry {
        action,
        ..found.entry(reason)
    };
    let entry = match (action, &found.unit) {
        (Action::None, _) => entry,
        (Action::Remove, _) => entry.planned(describe::removal(&found)),
        (_, Some(unit)) => entry.planned(vec![format!("systemctl {operation} {unit}")]),
        (_, None) => entry.planned(vec![format!("podman {operation} {name}")]),
    };
    Target {
        entry,
        found: Some(found),
    }
}

/// Podman keeps a container for as long as another is in its namespaces, and a removal would only take it down.
pub fn mind_guests(targets: &mut [Target], snapshot: &Snapshot) {
    let removals = targets
        .iter()
        .filter(|target| target.entry.action == Action::Remove);
    let going: Vec<String> = removals.map(|target| target.entry.name.clone()).collect();
    for target in targets
        .iter_mut()
        .filter(|target| going.contains(&target.entry.name))
    {
        let guests = snapshot.guests_of(&target.entry.name);
        target
            .found
            .iter_mut()
            .for_each(|found| found.is_still_shared = !guests.is_empty());
        if let Some(guest) = guests
            .iter()
            .find(|guest| going.iter().all(|name| name != guest.base_name()))
        {
            *target = refusal(
                &target.entry.name,
                format!(
                    "{} shares its namespaces: remove that too",
                    guest.base_name()
                ),
            );
        }
    }
}

fn refusal(name: &str, reason: String) -> Target {
    Target {
        entry: Entry::new(name, "", Action::Conflict, &reason).failed(reason),
        found: None,
    }
}

/// A removal of what is not there succeeds, so that it can be repeated, but a slip is pointed out.
pub fn slips(targets: &[Target], snapshot: &Snapshot) -> Vec<String> {
    let absent = targets
        .iter()
        .filter(|target| target.found.is_none() && !target.entry.has_failed());
    let names = absent
        .filter(|target| target.entry.config_id.is_empty())
        .map(|target| &target.entry.name);
    let slip = |name: &String| {
        let meant = near_miss(name, snapshot.containers.keys().map(String::as_str))?;
        Some(format!(
            "there is no container `{name}`: did you mean `{meant}`?"
        ))
    };
    names.filter_map(slip).collect()
}
