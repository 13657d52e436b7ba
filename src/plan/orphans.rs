//! What a step once applied and no longer defines.

use std::path::Path;

use super::removal::Removal;
use crate::host::container::Container;
use crate::model::record::Record;
use crate::model::snapshot::Snapshot;
use crate::spec::definition::{Definition, Kind};
use crate::spec::step::{Step, step_number};

pub fn reason(step: &Step, orphan: &Removal) -> &'static str {
    if step.names.contains(&orphan.name) {
        "its file no longer defines a container"
    } else {
        "its file is gone"
    }
}

pub struct Orphans {
    /// Newest first, so that a container goes before those that it depends on.
    pub due: Vec<Removal>,
    /// Why the others stay.
    pub warnings: Vec<String>,
}

pub fn find(step: &Step, snapshot: &Snapshot) -> Vec<Removal> {
    sort_out(step, snapshot).due
}

/// An orphan stays for as long as it has guests. The step's entries may move those, so it is asked again after them.
pub fn sort_out(step: &Step, snapshot: &Snapshot) -> Orphans {
    let mut orphans = Orphans {
        warnings: of_vanished_steps(step, snapshot),
        due: Vec::new(),
    };
    if !step.options.clean_orphans || (step.definitions.is_empty() && !step.names.is_empty()) {
        return orphans;
    }
    for orphan in unwanted(step, snapshot) {
        if step.names.is_empty() && !step.options.allow_empty {
            let warning = format!(
                "{} is kept, because its step is empty: pass --allow-empty to remove it",
                orphan.name
            );
            orphans
                .warnings
                .extend(orphan.is_visible().then_some(warning));
            continue;
        }
        let mut guests = snapshot.guests_of(&orphan.name);
        guests.retain(|guest| {
            orphan.container.is_some()
                && orphans
                    .due
                    .iter()
                    .all(|gone| gone.name != guest.base_name())
        });
        match guests.first() {
            Some(guest) => orphans.warnings.push(format!(
                "{} is no longer defined, but stays while {} shares its namespaces: change or remove that one",
                orphan.name,
                guest.base_name()
            )),
            None => orphans.due.push(orphan),
        }
    }
    orphans
}

/// A missing directory removes nothing, so what came from a sibling that has gone is only pointed out.
fn of_vanished_steps(step: &Step, snapshot: &Snapshot) -> Vec<String> {
    let has_vanished = |dir: &Path| {
        let is_sibling = dir != step.dir
            && dir.parent() == step.dir.parent()
            && step_number(&step.dir).is_some();
        is_sibling
            && step_number(dir).is_some_and(|n| {
                !step
                    .sibling_ids
                    .contains(&step.flavor().default_config_id(Some(n)))
            })
    };
    let is_kept = |record: &&Record| {
        let (name, dir) = (&record.definition.name, &record.dir);
        let is_defined = step.names.contains(name) || step.sibling_names.contains(name);
        record.definition.kind() == Kind::Service
            && !is_defined
            && has_vanished(dir)
            && snapshot.containers.contains_key(name)
    };
    let warning = |record: &Record| {
        let (name, dir) = (&record.definition.name, record.dir.display());
        format!(
            "{name} is kept, although {dir} is gone: `container-manage remove {name}` removes it"
        )
    };
    snapshot
        .state
        .all_records()
        .filter(is_kept)
        .map(warning)
        .collect()
}

fn unwanted(step: &Step, snapshot: &Snapshot) -> Vec<Removal> {
    let is_unwanted =
        |name: &String| !step.names.contains(name) && !step.sibling_names.contains(name);
    let is_no_container_now = |name: &String| {
        let is_something_else = |d: &Definition| !d.is_container() && d.target() != Some(name);
        step.definition(name).is_some_and(is_something_else) && !step.sibling_names.contains(name)
    };
    let was_here = |dir: &Path| {
        snapshot
            .state
            .steps
            .iter()
            .any(|applied| applied.dir == dir && applied.is_of(step))
    };
    let is_from_here = |dir: Option<&Path>| {
        !step.config_id_is_default || dir.is_some_and(|dir| dir == step.dir || was_here(dir))
    };
    let is_ours = |container: &Container| {
        container.is_managed_by(step.flavor())
            && !container.is_twin()
            && snapshot.config_id_of(container) == step.config_id
            && is_from_here(snapshot.dir_of(container))
    };
    let mut containers: Vec<&Container> = snapshot
        .containers
        .values()
        .filter(|c| (is_unwanted(&c.name) || is_no_container_now(&c.name)) && is_ours(c))
        .collect();
    containers.sort_by_key(|container| std::cmp::Reverse(container.created));
    let removal =
        |name, container| Removal::new(name, &step.config_id, container, step.flavor(), snapshot);
    let mut removals: Vec<Removal> = containers
        .into_iter()
        .map(|container| removal(&container.name, Some(container)))
        .collect();

    let is_left_over = |record: &&Record| {
        record.config_id == step.config_id
            && is_from_here(Some(&record.dir))
            && is_unwanted(&record.definition.name)
    };
    for record in snapshot.state.all_records().filter(is_left_over) {
        let name = &record.definition.name;
        match snapshot.containers.get(name) {
            Some(container) if is_ours(container) => {}
            None if record.definition.kind() == Kind::Service => removals.push(removal(name, None)),
            // The name is somebody else's now, and so is any unit.
            _ => removals.push(Removal {
                unit: None,
                twins: Vec::new(),
                ..removal(name, None)
            }),
        }
    }
    removals
}
