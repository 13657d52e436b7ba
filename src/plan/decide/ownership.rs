//! Whose a container is.

use std::path::Path;

use crate::host::container::Container;
use crate::host::resource::Existing;
use crate::observe::Snapshot;
use crate::plan::reason::Holder;
use crate::spec::step::{Step, step_number};
use crate::state::Record;

/// Whose a container is, as one step sees it.
#[derive(Clone, Debug, PartialEq)]
pub enum Owner {
    Us,
    Other(Holder),
}

/// Whose a container is. One that has moved here from a sibling step is ours.
pub fn owner(step: &Step, container: &Container, snapshot: &Snapshot) -> Owner {
    if !container.is_managed_by(step.flavor()) {
        let own_unit = step.flavor().unit(&container.name);
        if let Some(unit) = container.labels.unit.clone().filter(|it| *it != own_unit) {
            return Owner::Other(Holder::Unit(unit));
        }
        let manager = container.labels.managed_by.clone();
        return Owner::Other(manager.map_or(Holder::Nobody, Holder::Manager));
    }
    let config_id = snapshot.config_id_of(container);
    let dir = snapshot.dir_of(container);
    if config_id == step.config_id || has_moved_here(step, &container.name, config_id, dir) {
        return Owner::Us;
    }
    Owner::Other(Holder::Step(config_id.to_owned()))
}

/// Whether a sibling step applied this name, and no sibling defines it any more. A rollback brings
/// an entry back from whichever step has it now.
pub fn has_moved_here(step: &Step, name: &str, config_id: &str, dir: Option<&Path>) -> bool {
    if step.goal.goes_back() {
        return true;
    }
    let is_sibling_dir = dir.is_some_and(|dir| {
        dir != step.dir && step_number(dir).is_some() && dir.parent() == step.dir.parent()
    });
    (step.is_sibling_id(config_id) || is_sibling_dir) && !step.sibling_names.contains(name)
}

/// Whether this step made a resource, or another did from which its file has moved here.
pub fn is_own_resource(step: &Step, found: &Existing, snapshot: &Snapshot) -> bool {
    let labels = found.labels();
    let Some(entry) = found
        .entry()
        .filter(|_| labels.flavor == Some(step.flavor()))
    else {
        return false;
    };
    let dir = labels.config_dir.as_deref().map(Path::new);
    // Labels cannot change, so only the records know of a move from another stack.
    let has_only_record = || {
        let records = snapshot.state.all_records();
        let declaring =
            records.filter(|it| it.definition().resource_id() == Some(&found.resource.id));
        declaring
            .map(Record::config_id)
            .eq([step.config_id.as_str()])
    };
    labels.config_id == step.config_id
        || has_moved_here(step, entry, &labels.config_id, dir)
        || has_only_record()
}
