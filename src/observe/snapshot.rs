//! The node at one moment, which is all that planning may know.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::rc::Rc;
use std::sync::LazyLock;

use chrono::{DateTime, Utc};

use super::inputs::Inputs;
use super::links::{Address, Links};
use crate::compat::flavor::{FLAVORS, container_of};
use crate::host::container::Container;
use crate::host::engine::Secret;
use crate::host::unit::Unit;
use crate::spec::blueprint::Volumes;
use crate::spec::names::{new_twin, old_twin};
use crate::spec::settings::Settings;
use crate::spec::step::Step;
use crate::state::{Record, State};

/// What is on the node, and what is remembered about it.
#[derive(Clone, Debug, Default)]
pub struct Snapshot {
    pub now: DateTime<Utc>,
    /// By name.
    pub containers: BTreeMap<String, Container>,
    /// The containers' units, by name.
    pub units: BTreeMap<String, Unit>,
    /// The IDs of the adopted containers that have their place in the shutdown order.
    pub ordered_scopes: BTreeSet<String>,
    /// The ID of each wanted image that the node has.
    pub images: BTreeMap<String, String>,
    /// The engine's secrets, if any wanted entry uses one.
    pub secrets: BTreeMap<String, Secret>,
    /// The units of strangers with wanted names that are known to be down and to stay so.
    pub retired_units: BTreeSet<String>,
    /// What each wanted entry takes from the node's files, by `config_id` and name.
    pub inputs: BTreeMap<(String, String), Rc<Inputs>>,
    /// The own anonymous volumes of the containers that have been inspected for them, by ID.
    pub volumes: BTreeMap<String, Volumes>,
    pub state: State,
    /// The steps that were applied here, by the look of the node, and that the state does not know.
    pub forgotten_steps: BTreeSet<String>,
    pub(super) links: Rc<Links>,
}

impl Snapshot {
    /// Completes a snapshot whose containers and state are in place, for a run of these steps.
    pub fn prepare_for(&mut self, steps: &[Step]) {
        let mut links = Links::default();
        for record in self.state.all_records() {
            if record.definition().is_container() {
                links.add_present(record.name(), &record.container_id);
                links.add_applied(record.name(), &record.definition().settings);
            }
        }
        for container in self.containers.values() {
            links.add_present(&container.name, &container.id);
            if let Some(settings) = container.legacy_settings() {
                links.add_applied(container.base_name(), settings);
            }
        }
        for definition in steps.iter().flat_map(|step| &step.definitions) {
            links.add_uses(&definition.name, &definition.settings);
        }
        self.links = Rc::new(links);
        let forgotten = steps.iter().filter(|step| self.is_forgotten(step));
        self.forgotten_steps = forgotten.map(|step| step.config_id.clone()).collect();
    }

    fn is_forgotten(&self, step: &Step) -> bool {
        let applied = &self.state.steps;
        if !self.state.damaged.is_empty() {
            return true;
        }
        if applied
            .iter()
            .any(|known| known.config_id == step.config_id)
        {
            return false;
        }
        self.containers.values().any(|container| {
            container.is_managed_by(step.flavor())
                && (applied.is_empty() || container.labels.config_id == step.config_id)
        })
    }

    /// A unit. One that does not exist is inactive and has no file.
    pub fn unit(&self, name: &str) -> &Unit {
        static ABSENT: LazyLock<Unit> = LazyLock::new(Unit::default);
        self.units.get(name).unwrap_or(&ABSENT)
    }

    /// What an entry takes from the node's files.
    pub fn inputs(&self, config_id: &str, name: &str) -> Rc<Inputs> {
        let key = (config_id.to_owned(), name.to_owned());
        self.inputs.get(&key).cloned().unwrap_or_default()
    }

    /// The container with this name and its twins, as far as they exist.
    pub fn family(&self, name: &str) -> impl Iterator<Item = &Container> + use<'_> {
        let names = [name.to_owned(), new_twin(name), old_twin(name)];
        names
            .into_iter()
            .filter_map(|name| self.containers.get(&name))
    }

    /// The record of this very container.
    pub fn record_of(&self, container: &Container) -> Option<&Record> {
        self.state
            .records_named(container.base_name())
            .find(|record| {
                record.container_id == container.id && record.definition().is_container()
            })
    }

    /// Whether the records say that this program created it.
    pub fn was_created_here(&self, container: &Container) -> bool {
        self.record_of(container)
            .is_some_and(|record| record.created_here)
    }

    /// Whether a predecessor made it. `--legacy-labels` gives ours the same labels, so only the
    /// record tells.
    pub fn is_adopted(&self, container: &Container) -> bool {
        container.legacy_settings().is_some() && !self.was_created_here(container)
    }

    /// The step that it belongs to. Labels cannot change, so only the record knows of a move.
    pub fn config_id_of<'a>(&'a self, container: &'a Container) -> &'a str {
        self.record_of(container)
            .map_or(&container.labels.config_id, Record::config_id)
    }

    /// The directory that it was applied from, if that is known.
    pub fn dir_of<'a>(&'a self, container: &'a Container) -> Option<&'a Path> {
        match self.record_of(container) {
            Some(record) => Some(&record.revision.dir),
            None => container.labels.config_dir.as_deref().map(Path::new),
        }
    }

    /// What it was made from, if that is known.
    pub fn settings_of<'a>(&'a self, container: &'a Container) -> Option<&'a Settings> {
        match self.record_of(container) {
            Some(record) => Some(&record.definition().settings),
            None => container.legacy_settings(),
        }
    }

    /// The ID of the container that `sharer` was made to share with under the name `partner`. If no
    /// record says, it is the one that had the name when the run began.
    pub fn partner_id(&self, sharer: &Container, partner: &str) -> Option<&str> {
        let recorded = self
            .record_of(sharer)
            .and_then(|record| record.partners.get(partner));
        recorded
            .map(String::as_str)
            .or_else(|| self.links.first_id(partner))
    }

    /// The names that may share with this one, or be part of its unit. It spares a scan.
    pub fn possible_users(&self, name: &str) -> impl Iterator<Item = &str> + use<'_> {
        self.links.users(name)
    }

    /// The names that held this address, or a like one, when the run began. It spares a scan.
    pub fn possible_holders(&self, address: &Address) -> impl Iterator<Item = &str> + use<'_> {
        self.links.holders(address)
    }

    /// The containers that were made to live in this one's namespaces, twins included.
    pub fn guests_of(&self, owner: &str) -> Vec<&Container> {
        self.possible_users(owner)
            .flat_map(|name| self.family(name))
            .filter(|container| {
                self.settings_of(container)
                    .is_some_and(|settings| settings.is_guest_of(owner))
            })
            .collect()
    }

    /// The containers' units that stop with this unit, however indirectly, each after its own
    /// owner.
    pub fn parts_of(&self, unit: &str) -> Vec<String> {
        let mut found = vec![unit.to_owned()];
        let mut seen = BTreeSet::from([unit.to_owned()]);
        let mut next = 0;
        while let Some(whole) = found.get(next).cloned() {
            next += 1;
            let line = format!("PartOf={whole}");
            for name in self.possible_users(container_of(&whole).unwrap_or_default()) {
                for part in FLAVORS.map(|flavor| flavor.unit(name)) {
                    let text = self.unit(&part).text.as_deref().unwrap_or_default();
                    if text.lines().any(|found| found == line) && seen.insert(part.clone()) {
                        found.push(part);
                    }
                }
            }
        }
        found.split_off(1)
    }
}
