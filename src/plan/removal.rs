//! What goes when a name is removed.

use super::swaps::Twins;
use crate::compat::flavor::Flavor;
use crate::host::container::Container;
use crate::model::report::{Action, Entry};
use crate::model::snapshot::Snapshot;
use crate::spec::definition::Kind;

/// Everything on the node that belongs to one name.
#[derive(Clone)]
pub struct Removal {
    pub name: String,
    pub config_id: String,
    pub container: Option<Container>,
    pub unit: Option<String>,
    /// What an unfinished replacement left.
    pub twins: Vec<Container>,
    /// Podman will keep the container until those in its namespaces have gone, later in the run.
    pub is_still_shared: bool,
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
        let has_unit = found.text.is_some()
            || found.enabled
            || found.has_legacy_timer
            || !found.state.is_down();
        let Twins { new, old, .. } = Twins::of(name, flavor, snapshot);
        Self {
            twins: new.into_iter().chain(old).collect(),
            is_still_shared: false,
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
        let kind = if self.unit.is_some() {
            Kind::Service
        } else {
            Kind::Job
        };
        Entry {
            kind: Some(kind),
            ..Entry::new(&self.name, &self.config_id, Action::Remove, reason)
        }
    }
}
