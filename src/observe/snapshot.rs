//! The node at one moment, which is all that planning may know.

use crate::spec::start_first::stand_in_name;
use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;
use std::path::Path;
use std::rc::Rc;
use std::sync::LazyLock;

use chrono::{DateTime, Utc};

use super::claims::Claims;
use super::inputs::Inputs;
use super::links::{Address, Links};
use crate::compat::flavor::{FLAVORS, container_of};
use crate::host::allowance::Allowance;
use crate::host::container::Container;
use crate::host::resource::Existing;
use crate::host::unit::{Unit, UnitState};
use crate::host::version::Version;
use crate::spec::blueprint::{IdMaps, Volumes};
use crate::spec::definition::Definition;
use crate::spec::entry_id::EntryId;
use crate::spec::names::{candidate_name, previous_name};
use crate::spec::quadlet::{Files, Quadlet};
use crate::spec::realm::Realm;
use crate::spec::resource::{ResourceId, ResourceKind};
use crate::spec::settings::Settings;
use crate::spec::step::Step;
use crate::spec::values::Sensitive;
use crate::state::generation::SeenHealthy;
use crate::state::images::Staging;
use crate::state::{Edit, Record, State};

/// What is on the node, and what is remembered about it.
#[derive(Clone, Debug, Default)]
pub struct Snapshot {
    pub realm: Rc<Realm>,
    pub now: DateTime<Utc>,
    /// When it was first taken. A later look at some names moves only `now`.
    pub began: DateTime<Utc>,
    /// By name.
    pub containers: BTreeMap<String, Container>,
    /// The holders and stand-ins of start-first services, by name. They are not among `containers`.
    pub helpers: BTreeMap<String, Container>,
    /// A program that the run's start-first services need, and that the node lacks.
    pub missing_program: Option<&'static str>,
    /// The containers' units, by name.
    pub units: BTreeMap<String, Unit>,
    /// The IDs of the adopted containers that have their place in the shutdown order.
    pub ordered_scopes: BTreeSet<String>,
    /// The ID of each wanted image that the node has.
    pub images: BTreeMap<String, String>,
    /// The names among those whose staged images the run takes. They have yet to be moved.
    pub taken_images: BTreeSet<String>,
    /// The engine's resources, of the kinds that the steps or the records have to do with.
    pub resources: BTreeMap<ResourceId, Existing>,
    /// The resources that a step or a record defined when the run began, each with its entry's
    /// name.
    pub declared: BTreeMap<ResourceId, String>,
    /// Those that the run's own steps define.
    pub wanted_resources: BTreeSet<ResourceId>,
    /// Those among them that say `external`.
    pub external_resources: BTreeSet<ResourceId>,
    /// The IP addresses that the run's own steps name.
    pub wanted_ips: BTreeSet<IpAddr>,
    /// The secrets of the entries whose files say something that has not been tried.
    pub secrets_of_edited: BTreeSet<ResourceId>,
    /// What other stacks and strangers have taken for themselves.
    pub claims: Rc<Claims>,
    /// The units of strangers with wanted names that are known to be down and to stay so.
    pub retired_units: BTreeSet<String>,
    /// What each wanted entry takes from the node's files.
    pub inputs: BTreeMap<EntryId, Rc<Inputs>>,
    /// The own anonymous volumes of the containers that have been inspected for them, by ID.
    pub volumes: BTreeMap<String, Volumes>,
    /// The anonymous volumes that the entries of a rollback had, by name.
    pub former_volumes: BTreeMap<String, Volumes>,
    /// What is installed of the Quadlet files in play, and every drop-in beside them.
    pub quadlet_files: Files,
    /// The units that are down in a running stack which the run adopts.
    pub found_at_rest: BTreeSet<String>,
    /// The units whose files have been added in place to a stack that was applied before. They are new, though installed.
    pub added_in_place: BTreeSet<String>,
    /// The places from which unit files have been moved away, and to which their earlier versions must return.
    pub left_homes: BTreeSet<String>,
    /// The IDs of the followed images that have failed.
    pub rejected_images: BTreeSet<String>,
    /// The services that were healthy when this run or a recent one began. It is empty for a rollback or an undo.
    pub lately_healthy: BTreeMap<String, SeenHealthy>,
    /// See [`Self::is_manual`].
    pub manual_units: BTreeSet<String>,
    /// The units of the jobs that a rollback does not run, because they are not as they were.
    pub changed_jobs: BTreeSet<String>,
    /// The paths of data that is wanted, each with the other path at which its stack has that data.
    pub stranded_data: BTreeMap<String, String>,
    /// Whether each set of conditions that a Quadlet file has holds.
    pub conditions: BTreeMap<Vec<String>, bool>,
    /// Those Quadlet files, as they are wanted and as they were applied, by their entries' names.
    pub quadlets: BTreeMap<String, Vec<Rc<Quadlet>>>,
    /// The containers and units that the run's own Quadlet files are to have.
    pub claimed_by_quadlets: BTreeSet<String>,
    /// The commands that created the Quadlet containers which are not on record, by ID.
    pub created_by: BTreeMap<String, Vec<String>>,
    /// The bounds on a user's containers.
    pub allowance: Allowance,
    /// `None` if no node was looked at.
    pub podman: Option<Version>,
    /// The IDs that Podman chose for the containers that this run has made, by their own IDs.
    pub id_maps: BTreeMap<String, IdMaps>,
    /// For each stranger that Podman starts others along with, the names of those others.
    pub requirements: BTreeMap<String, Vec<String>>,
    /// The secrets of the containers that have no record, by their IDs. It is empty unless a secret may go.
    pub secrets_of_strangers: BTreeMap<String, Vec<String>>,
    pub state: State,
    /// What a migration has changed in `state`, and a run has yet to store.
    pub unstored: Vec<Edit>,
    /// The same for the records that follow renamed files. A run that is refused stores none of these.
    pub followed_renames: Vec<Edit>,
    /// The steps that were applied here, by the look of the node, and that the state does not know.
    pub forgotten_steps: BTreeSet<String>,
    pub(super) links: Rc<Links>,
}

impl Snapshot {
    /// A node that has nothing on it.
    pub fn empty(realm: &Rc<Realm>) -> Self {
        Self {
            realm: Rc::clone(realm),
            ..Self::default()
        }
    }

    /// Completes a snapshot whose containers, units and state are in place, for a run of these steps.
    pub fn prepare_for(&mut self, steps: &[Step]) {
        let mut links = Links::default();
        for record in self.state.all_records() {
            if record.definition().is_container() {
                links.add_present(record.name(), &record.container_id);
                links.add_applied(record.name(), &record.definition().settings);
            }
        }
        // A recovery may put these in effect before any entry has its turn.
        for member in self
            .state
            .transactions
            .values()
            .flat_map(|transaction| &transaction.members)
        {
            links.add_applied(&member.name, &member.revision.definition.settings);
        }
        for container in self.containers.values() {
            links.add_present(&container.name, &container.id);
            if let Some(settings) = container.legacy_settings() {
                links.add_applied(container.base_name(), settings);
            }
            for owner in self.suspected_owners(container) {
                links.add_use(container.base_name(), &owner);
            }
        }
        for definition in steps.iter().flat_map(|step| &step.definitions) {
            links.add_uses(&definition.name, &definition.settings);
            // A unit that no run starts takes nobody's place through a gate.
            if let Some(unit) = definition
                .generated_unit()
                .filter(|_| !definition.is_on_call())
            {
                self.claimed_by_quadlets.insert(unit.clone());
                self.claimed_by_quadlets
                    .extend(definition.container_name().cloned());
            }
            let record = self.state.with_unit(&definition.name);
            let is_untried = |it: &Record| {
                !self.state.had_file(it, definition) && !self.state.incidents.contains_key(&it.id())
            };
            if record.is_some_and(is_untried) {
                let secrets = definition.settings.secrets.iter();
                self.secrets_of_edited
                    .extend(secrets.map(|it| ResourceId::new(ResourceKind::Secret, &it.source)));
            }
            self.wanted_resources.extend(definition.made_resource());
            self.wanted_ips.extend(definition.footprint().fixed_ips());
            let external = definition.resource().filter(|it| it.external);
            self.external_resources
                .extend(external.map(|it| it.id.clone()));
        }
        self.links = Rc::new(links);
        for restoration in steps.iter().filter_map(|step| step.goal.restoration()) {
            self.former_volumes.extend(restoration.volumes.clone());
        }

        let recorded = self.state.all_records().map(Record::definition);
        for definition in recorded.chain(steps.iter().flat_map(|step| &step.definitions)) {
            if let Some(id) = definition.resource_id() {
                self.declared.insert(id.clone(), definition.name.clone());
            }
        }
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

    /// Whether a step of the run defines this resource, or a record still does.
    pub fn is_declared(&self, id: &ResourceId) -> bool {
        let Some(entry) = self.declared.get(id) else {
            return false;
        };
        let mut recorded = self.state.records_named(entry).map(Record::definition);
        self.wanted_resources.contains(id) || recorded.any(|one| one.resource_id() == Some(id))
    }

    /// Whether systemd keeps starting a service again, be it in a pause or between two crashes.
    pub fn is_in_crash_loop(&self, container: Option<&Container>, unit: &Unit) -> bool {
        unit.state == UnitState::Restarting
            || container.is_some_and(|it| it.keeps_restarting(unit.restarts, self.now))
    }

    /// The declared resources that a container with these settings uses, and that the node lacks.
    pub fn missing_resources(&self, settings: &Settings) -> BTreeSet<ResourceId> {
        let mut used = ResourceId::used_by(settings);
        used.retain(|id| self.is_declared(id) && !self.resources.contains_key(id));
        used
    }

    /// Where a container belongs: among the helpers, or among the others.
    pub fn place_of(&mut self, container: &Container) -> &mut BTreeMap<String, Container> {
        match container.labels.helps {
            Some(_) => &mut self.helpers,
            None => &mut self.containers,
        }
    }

    /// A service's stand-in, running or not.
    pub fn stand_in(&self, service: &str) -> Option<&Container> {
        self.helpers.get(&stand_in_name(service))
    }

    /// Notes a resource that the engine has.
    pub fn add_resource(&mut self, found: Existing) {
        self.resources.insert(found.resource.id.clone(), found);
    }

    /// The secret with this name.
    pub fn secret(&self, name: &str) -> Option<&Existing> {
        self.resources
            .get(&ResourceId::new(ResourceKind::Secret, name))
    }

    /// The values to mask in what an entry's container prints: those of the engine's secrets, and
    /// those that it was made with, also by an unfinished rollback. Its `files` are not among them.
    pub fn secret_values(&self, name: &str) -> Vec<String> {
        let all = self.resources.values();
        let originals = all.filter(|one| one.copy_for().is_none());
        let contents = originals.filter_map(|one| one.content.as_ref());
        let mut values = Vec::from_iter(contents.map(Sensitive::text));
        let recorded = self.state.records_named(name).map(|one| &one.revision);
        let transaction = self.state.transaction_of(name);
        let members = transaction
            .into_iter()
            .flat_map(|transaction| &transaction.members);
        for revision in recorded.chain(members.map(|member| &member.revision)) {
            values.extend(revision.hidden_values());
        }
        values
    }

    /// The containers that are attached to a network, swap containers and strangers included.
    pub fn attached_to<'a>(&'a self, network: &'a str) -> impl Iterator<Item = &'a Container> {
        let containers = self.containers.values();
        containers.filter(move |container| container.is_attached_to(network))
    }

    /// The ID of the newer image that a pull has staged for this name, unless the name has moved
    /// since.
    pub fn staged_image(&self, reference: &str) -> Option<&String> {
        let staging = self.state.stagings.get(reference)?;
        let is_current = self.images.get(reference) == Some(&staging.in_effect);
        staging.newer.as_ref().filter(|_| is_current)
    }

    /// Has each name mean the image that is staged for it, if `picks` accepts that name and ID.
    pub fn take_staged_images(&mut self, picks: impl Fn(&str, &str) -> bool) {
        for reference in Vec::from_iter(self.images.keys().cloned()) {
            if let Some(id) = self
                .staged_image(&reference)
                .filter(|id| picks(&reference, id))
                .cloned()
            {
                self.images.insert(reference.clone(), id);
                self.taken_images.insert(reference);
            }
        }
    }

    /// The stagings of the images that the run has yet to take.
    pub fn taken_stagings(&self) -> Vec<Staging> {
        self.taken_images
            .iter()
            .filter_map(|it| self.state.stagings.get(it))
            .cloned()
            .collect()
    }

    /// What an entry takes from the node's files.
    pub fn inputs(&self, config_id: &str, name: &str) -> Rc<Inputs> {
        let key = EntryId::new(config_id, name);
        self.inputs.get(&key).cloned().unwrap_or_default()
    }

    /// The container with this name and its swap containers, as far as they exist.
    pub fn family(&self, name: &str) -> impl Iterator<Item = &Container> + use<'_> {
        let names = [name.to_owned(), candidate_name(name), previous_name(name)];
        names
            .into_iter()
            .filter_map(|name| self.containers.get(&name))
    }

    /// Whether a run has created this container, and has neither recorded nor started it.
    pub fn is_unfinished(&self, container: &Container) -> bool {
        container.labels.flavor.is_some()
            && container.legacy_settings().is_none()
            && !container.has_temporary_name()
            && !container.was_started()
            && self.record_of(container).is_none()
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
        // A repair that was killed has made it from the record, which has another's ID.
        let remade_from = || {
            let record = self.state.service(&container.name);
            record.filter(|it| container.labels.has_fingerprint(&it.revision.fingerprint))
        };
        match self.record_of(container).or_else(remade_from) {
            Some(record) => Some(&record.definition().settings),
            None => container.legacy_settings(),
        }
    }

    /// The names in whose namespaces a service may live, if only its unit tells: a guest's follows
    /// its owner's and is part of it. `part_of` and `depends_on` together look the same.
    pub fn suspected_owners(&self, container: &Container) -> BTreeSet<String> {
        let mut owners = BTreeSet::new();
        let Some(flavor) = container.labels.flavor else {
            return owners;
        };
        if self.settings_of(container).is_some() {
            return owners;
        }
        let unit = self.unit(&flavor.unit(container.base_name()));
        let saved = unit.saved_copy.as_ref().and_then(|copy| copy.text.as_ref());
        let texts = unit.text.iter().chain(saved);
        let lines = Vec::from_iter(texts.flat_map(|text| text.lines()));
        for whole in lines.iter().filter_map(|line| line.strip_prefix("PartOf=")) {
            if lines.contains(&format!("After={whole}").as_str()) {
                owners.extend(container_of(whole).map(str::to_owned));
            }
        }
        owners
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

    /// The image that the node has of its own under a Compose file's short name, which then is not Docker Hub's.
    pub fn local_image<'a>(&self, definition: &'a Definition) -> Option<&'a String> {
        definition
            .service
            .as_ref()?
            .local_image
            .as_ref()
            .filter(|it| self.images.contains_key(*it))
    }

    /// The strangers at whose start Podman starts the container with this name.
    pub fn required_by(&self, name: &str) -> Vec<&Container> {
        let is_stranger = |name: &str| {
            let container = self.containers.get(name);
            container.filter(|found| found.labels.flavor.is_none())
        };
        let mut found = Vec::new();
        for (user, required) in &self.requirements {
            if required.iter().any(|one| one == name) && is_stranger(name).is_some() {
                found.extend(is_stranger(user));
            }
        }
        found
    }

    /// The names that may share with this one, or be part of its unit. It spares a scan.
    pub fn possible_users(&self, name: &str) -> impl Iterator<Item = &str> + use<'_> {
        self.links.users(name)
    }

    /// The names that held this address, or a like one, when the run began. It spares a scan.
    pub fn possible_holders(&self, address: &Address) -> impl Iterator<Item = &str> + use<'_> {
        self.links.holders(address)
    }

    /// The containers that were made to live in this one's namespaces, swap containers included.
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
