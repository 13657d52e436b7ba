//! What a step once applied and no longer defines.

use crate::model::container::Container;
use crate::model::definition::Kind;
use crate::model::flavor::Flavor;
use crate::model::record::Record;
use crate::model::report::{Action, Entry};
use crate::model::snapshot::Snapshot;
use crate::model::step::Step;

/// Everything on the node that belongs to one name.
#[derive(Clone)]
pub struct Removal {
    pub name: String,
    pub config_id: String,
    pub container: Option<Container>,
    pub unit: Option<String>,
}

impl Removal {
    pub fn new(
        name: &str,
        config_id: &str,
        container: Option<&Container>,
        flavor: &Flavor,
        snapshot: &Snapshot,
    ) -> Self {
        let unit = flavor.unit(name);
        let found = snapshot.unit(&unit);
        let has_unit = found.text.is_some() || found.enabled || found.has_legacy_timer || !found.state.is_down();
        Self {
            name: name.to_owned(),
            config_id: config_id.to_owned(),
            container: container.cloned(),
            unit: has_unit.then_some(unit),
        }
    }

    /// False when only a record is left.
    pub fn is_visible(&self) -> bool {
        self.container.is_some() || self.unit.is_some()
    }

    pub fn entry(&self, reason: &str) -> Entry {
        let kind = if self.unit.is_some() { Kind::Service } else { Kind::Job };
        Entry { kind: Some(kind), ..Entry::new(&self.name, &self.config_id, Action::Remove, reason) }
    }
}

pub const REASON: &str = "its file is gone";

/// Newest first, so that a container goes before those that it depends on.
pub fn find(step: &Step, snapshot: &Snapshot) -> Vec<Removal> {
    let options = &step.options;
    let may_clean = !step.definitions.is_empty() || (options.allow_empty && step.names.is_empty());
    if !options.clean_orphans || !may_clean {
        return Vec::new();
    }
    let is_unwanted = |name: &String| !step.names.contains(name) && !step.sibling_names.contains(name);
    let is_from_here = |dir: Option<&std::path::Path>| !step.config_id_is_default || dir == Some(&step.dir);
    let is_ours = |container: &Container| {
        container.is_managed_by(step.flavor())
            && !container.is_twin()
            && snapshot.config_id_of(container) == step.config_id
            && is_from_here(snapshot.dir_of(container))
    };
    let mut containers: Vec<&Container> =
        snapshot.containers.values().filter(|c| is_unwanted(&c.name) && is_ours(c)).collect();
    containers.sort_by_key(|container| std::cmp::Reverse(container.created));
    let removal = |name, container| Removal::new(name, &step.config_id, container, step.flavor(), snapshot);
    let mut removals: Vec<Removal> =
        containers.into_iter().map(|container| removal(&container.name, Some(container))).collect();

    let is_left_over = |record: &&Record| {
        record.config_id == step.config_id && is_from_here(Some(&record.dir)) && is_unwanted(&record.definition.name)
    };
    for record in snapshot.state.all_records().filter(is_left_over) {
        let name = &record.definition.name;
        match snapshot.containers.get(name) {
            Some(container) if is_ours(container) => {}
            None if record.definition.kind() == Kind::Service => removals.push(removal(name, None)),
            // The name is somebody else's now, and so is any unit.
            _ => removals.push(Removal { unit: None, ..removal(name, None) }),
        }
    }
    removals
}
