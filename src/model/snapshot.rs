//! The node at one moment: all that planning may know.

use std::collections::{BTreeMap, BTreeSet};

use chrono::{DateTime, Utc};

use super::record::{Record, State};
use crate::host::container::Container;
use crate::host::unit::Unit;
use crate::spec::definition::Definition;
use crate::spec::fingerprint::Inputs;
use crate::spec::settings::Settings;
use crate::spec::step::Step;

#[derive(Clone, Debug, Default)]
pub struct Snapshot {
    pub now: DateTime<Utc>,
    pub containers: BTreeMap<String, Container>,
    pub units: BTreeMap<String, Unit>,
    /// The IDs of the adopted containers that have their place in the shutdown order.
    pub ordered_scopes: BTreeSet<String>,
    /// The ID of each wanted image that the node has.
    pub images: BTreeMap<String, String>,
    /// By `config_id` and name.
    pub inputs: BTreeMap<(String, String), Inputs>,
    pub state: State,
    /// Steps that were applied here, by the look of the node, but that the state does not know.
    pub forgotten_steps: BTreeSet<String>,
}

impl Snapshot {
    pub fn unit(&self, name: &str) -> Unit {
        self.units.get(name).cloned().unwrap_or_default()
    }

    pub fn inputs(&self, step: &Step, definition: &Definition) -> Inputs {
        self.inputs
            .get(&(step.config_id.clone(), definition.name.clone()))
            .cloned()
            .unwrap_or_default()
    }

    /// The record of this very container.
    pub fn record_of(&self, container: &Container) -> Option<&Record> {
        let mut records = self.state.records_named(container.base_name());
        records
            .find(|record| record.container_id == container.id && record.definition.is_container())
    }

    pub fn was_created_here(&self, container: &Container) -> bool {
        self.record_of(container)
            .is_some_and(|record| record.created_here)
    }

    /// Whether a predecessor made it. `--legacy-labels` gives ours the same labels, so only the record tells.
    pub fn is_adopted(&self, container: &Container) -> bool {
        container.legacy_settings().is_some() && !self.was_created_here(container)
    }

    /// Labels cannot change, so only the record knows that a container has moved to another step.
    pub fn config_id_of<'a>(&'a self, container: &'a Container) -> &'a str {
        self.record_of(container)
            .map_or(&container.labels.config_id, |record| &record.config_id)
    }

    pub fn dir_of<'a>(&'a self, container: &'a Container) -> Option<&'a std::path::Path> {
        let labelled = || {
            container
                .labels
                .config_dir
                .as_deref()
                .map(std::path::Path::new)
        };
        self.record_of(container)
            .map(|record| record.dir.as_path())
            .or_else(labelled)
    }

    /// The containers that were made to live in this one's namespaces.
    pub fn guests_of(&self, owner: &str) -> Vec<&Container> {
        let is_guest = |container: &&Container| {
            self.settings_of(container)
                .is_some_and(|settings| settings.is_guest_of(owner))
        };
        self.containers.values().filter(is_guest).collect()
    }

    /// What the container was made from, if that is known.
    pub fn settings_of<'a>(&'a self, container: &'a Container) -> Option<&'a Settings> {
        self.record_of(container)
            .map(|record| &record.definition.settings)
            .or(container.legacy_settings())
    }
}
