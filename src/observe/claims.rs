//! What an entry takes of the node for itself, and who else has taken it.
//!
//! A stack's records are its claims. They last while a service is stopped, and while a run is
//! killed, so two stacks never take turns at one port or one volume.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use super::links::{Address, listener_address, port_addresses};
use super::projects;
use super::renames;
use super::rivals;
use super::snapshot::Snapshot;
use crate::host::container::{Container, Health};
use crate::host::{Host, Result};
use crate::spec::definition::Definition;
use crate::spec::entry_id::EntryId;
use crate::spec::resource::{ResourceId, ResourceKind};
use crate::spec::step::{Step, is_inline, stack_dir, step_number};
use crate::spec::values::MountSource;
use crate::state::generation::Rename;
use crate::state::{HoldReason, LeftVolumes, Record, State, StepRecord};

/// Something that only one stack can have.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Claim {
    /// A container's name.
    Name(String),
    /// A generated unit. That of a definition follows from its name.
    Unit(String),
    Pod(String),
    Resource(ResourceId),
    Address(Address),
    /// The place of a record.
    Record(EntryId),
    /// A named volume that it may write to, or the path of its data.
    Writing(String),
}

impl Claim {
    /// The same, made so that claims which may clash are equal.
    fn roughly(&self) -> Self {
        match self {
            Self::Address(address) => Self::Address(address.on_any_ip()),
            other => other.clone(),
        }
    }

    /// Whether the two cannot both be had.
    pub fn clashes_with(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Address(own), Self::Address(theirs)) => own.clashes_with(theirs),
            _ => self == other,
        }
    }
}

impl fmt::Display for Claim {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Name(name) | Self::Record(EntryId { name, .. }) => {
                write!(formatter, "the name {name}")
            }
            Self::Unit(unit) => write!(formatter, "the unit {unit}"),
            Self::Pod(name) => write!(formatter, "the pod {name}"),
            Self::Resource(id) => id.fmt(formatter),
            Self::Address(address) => address.fmt(formatter),
            Self::Writing(path) if path.starts_with('/') => write!(formatter, "the data in {path}"),
            Self::Writing(name) => write!(formatter, "the volume {name}"),
        }
    }
}

/// What an entry of the step with this `config_id` claims.
pub fn claims_of(config_id: &str, definition: &Definition) -> Vec<Claim> {
    let footprint = definition.footprint();
    let is_external = definition.resource().is_some_and(|it| it.external);
    let mut claims = Vec::from_iter(definition.container_name().cloned().map(Claim::Name));
    claims.extend(
        definition
            .made_resource()
            .filter(|_| !is_external)
            .map(Claim::Resource),
    );
    claims.extend(definition.generated_unit().cloned().map(Claim::Unit));
    claims.extend(footprint.pods().into_iter().map(Claim::Pod));
    for name in footprint.inner_volumes() {
        claims.push(Claim::Resource(ResourceId::new(
            ResourceKind::Volume,
            &name,
        )));
    }
    claims.extend(addresses_of(definition).into_iter().map(Claim::Address));
    for mount in footprint
        .mounts()
        .into_iter()
        .filter(|_| definition.is_workload())
    {
        if let MountSource::Named(name) = mount.source
            && !mount.options.iter().any(|it| it == "ro" || it == "O")
        {
            claims.push(Claim::Writing(name));
        }
    }
    claims.extend(footprint.data_paths().into_iter().map(Claim::Writing));
    claims.push(Claim::Record(EntryId::new(config_id, &definition.name)));
    claims
}

/// The ports, the sockets and the IP addresses that an entry takes.
pub fn addresses_of(definition: &Definition) -> Vec<Address> {
    if !definition.is_workload() {
        return Vec::new();
    }
    let footprint = definition.footprint();
    let mut addresses = Vec::from_iter(footprint.published_ports().iter().flat_map(port_addresses));
    addresses.extend(footprint.listeners().iter().map(listener_address));
    addresses.extend(footprint.fixed_ips().into_iter().map(Address::Ip));
    addresses
}

/// Who has a claim.
#[derive(Clone, Debug)]
pub enum Claimant {
    /// An entry, as it was recorded when the run began.
    Entry(Rc<Record>),
    /// A service of the same stack, by its name.
    Neighbour(String),
    /// A container that no stack has, by its name.
    Stranger(String),
}

/// The claims of others than the stack that a run applies.
#[derive(Debug, Default)]
pub struct Claims {
    held: BTreeMap<Claim, Vec<(Claim, Claimant)>>,
    /// The other stacks' records whose files have gone.
    abandoned: BTreeSet<EntryId>,
    /// The directories of other stacks' steps that are gone, and whether each has moved here.
    vanished: BTreeMap<PathBuf, bool>,
    /// This stack's entries whose files are now in another's directory, which has yet to apply them.
    departed: BTreeMap<String, PathBuf>,
    /// The anonymous volumes that this stack's names have left in directories which are gone, or in
    /// a stack that is taken over.
    stranded: BTreeMap<String, LeftVolumes>,
    /// Whether `--take-over` says that those are this stack's.
    takes_stranded: bool,
    /// The run's own services that give their places to others.
    pub renames: Vec<Rename>,
    /// See [`rivals::find`].
    pub rivals: BTreeMap<String, rivals::Rival>,
    /// See [`projects::docker_volumes`].
    pub docker_volumes: BTreeMap<String, String>,
}

impl Claims {
    /// Those who have this, or a part of it.
    pub fn on<'a>(&'a self, wanted: &'a Claim) -> impl Iterator<Item = &'a Claimant> {
        let alike = self.held.get(&wanted.roughly()).into_iter().flatten();
        let clashing = alike.filter(|(held, _)| held.clashes_with(wanted));
        clashing.map(|(_, claimant)| claimant)
    }

    /// Whether this very record is another stack's. One that has moved here is no longer.
    pub fn includes(&self, record: &Record) -> bool {
        let place = Claim::Record(record.id());
        self.on(&place).any(|claimant| match claimant {
            Claimant::Entry(held) => held.revision.dir == record.revision.dir,
            Claimant::Neighbour(_) | Claimant::Stranger(_) => false,
        })
    }

    /// Whether the directory of another stack's entry is gone.
    pub fn has_vanished(&self, record: &Record) -> bool {
        self.vanished.contains_key(&record.revision.dir)
    }

    /// Whether another stack's entry has lost its file, alone or with a directory that has moved
    /// here.
    pub fn is_abandoned(&self, record: &Record) -> bool {
        self.abandoned.contains(&record.id())
    }

    /// What an entry of this name has left in a directory that is gone. That may have been this stack
    /// under another path, or not.
    pub fn stranded(&self, name: &str) -> Option<&LeftVolumes> {
        self.stranded.get(name)
    }

    /// The same, if this stack is to have it.
    pub fn taken_over(&self, name: &str) -> Option<&LeftVolumes> {
        self.stranded(name).filter(|_| self.takes_stranded)
    }

    /// The directory of another stack that an entry's file has moved to.
    pub fn destination_of(&self, name: &str) -> Option<&Path> {
        self.departed.get(name).map(PathBuf::as_path)
    }

    fn add(&mut self, claim: Claim, claimant: &Claimant) {
        let alike = self.held.entry(claim.roughly()).or_default();
        alike.push((claim, claimant.clone()));
    }
}

/// What an entry claims that its record does not. What it has had, it keeps: stacks that an earlier
/// release let share something go on sharing it.
pub fn new_claims(step: &Step, definition: &Definition, state: &State) -> Vec<Claim> {
    let mut own = state.records_named(&definition.name);
    let own = own.find(|record| state.is_in_stack_of(record, step));
    if own.is_some_and(|record| record.definition() == definition) {
        return Vec::new();
    }
    let had = own.map(|record| claims_of(&step.config_id, record.definition()));
    let had = BTreeSet::from_iter(had.unwrap_or_default());
    let mut claims = claims_of(&step.config_id, definition);
    claims.retain(|claim| !had.contains(claim));
    claims
}

/// Finds the claims that these steps could run into.
pub async fn observe(host: &Host, steps: &[Step], snapshot: &Snapshot) -> Result<Claims> {
    let state = &snapshot.state;
    let mut present = Vec::from_iter(state.all_records());
    let container_of = |it: &Record| snapshot.containers.get(it.definition().container_name()?);
    let has_unit = |it: &Record| {
        it.definition()
            .generated_unit()
            .map(|unit| snapshot.unit(unit))
            .is_some_and(|unit| unit.loaded || !unit.state.is_down())
    };
    present.retain(|it| container_of(it).is_some() || has_unit(it));
    let mut claims = Claims {
        renames: renames::find(steps, &present),
        ..Claims::default()
    };
    for rename in &mut claims.renames {
        let old = state.record(&rename.old.config_id, &rename.old.name);
        rename.was_healthy = old
            .and_then(container_of)
            .is_some_and(|it| it.health == Health::Healthy);
    }
    claims
        .renames
        .extend(projects::successions(steps, snapshot));
    claims.rivals = rivals::find(host, steps, snapshot).await?;
    claims.docker_volumes = projects::docker_volumes(host, steps, snapshot);
    let steps = Vec::from_iter(steps.iter().filter(|step| step.keeps_apart()));
    for record in state.records.values().flat_map(BTreeMap::values) {
        if steps.iter().all(|step| state.is_in_stack_of(record, step)) {
            let is_orphan = steps
                .first()
                .is_some_and(|step| !step.stack_defines(record.name()));
            if is_orphan && let Some(dir) = destination(host, record, state) {
                claims
                    .departed
                    .insert(record.name().to_owned(), dir.to_owned());
            }
            continue;
        }
        let claimant = Claimant::Entry(Rc::clone(record));
        for claim in claims_of(record.config_id(), record.definition()) {
            claims.add(claim, &claimant);
        }
        if has_file(host, record, state) {
            continue;
        }
        let dir = &record.revision.dir;
        if !host.files.exists(dir) && !claims.vanished.contains_key(dir) {
            let is_here = may_have_moved_here(dir, &steps, state);
            claims.vanished.insert(dir.clone(), is_here);
        }
        if claims.vanished.get(dir) != Some(&false) {
            claims.abandoned.insert(record.id());
        }
    }
    // A unit's start removes the pod of its name, with all that is in it.
    for container in snapshot
        .containers
        .values()
        .filter(|it| it.labels.unit.is_none())
    {
        if let Some(pod) = container.pod.clone() {
            claims.add(Claim::Pod(pod), &Claimant::Stranger(container.name.clone()));
        }
    }
    add_neighbours(&steps, snapshot, &mut claims);
    claims.stranded = find_stranded(host, &steps, snapshot).await?;
    claims.takes_stranded = steps.iter().any(|step| step.options.take_over);
    if steps.iter().any(|step| may_meet_stranger(step, state)) {
        add_strangers(host, snapshot, &mut claims).await?;
    }
    Ok(claims)
}

/// Adds the addresses that the stack's own services are to have after the run, and those that running
/// services have been given.
fn add_neighbours(steps: &[&Step], snapshot: &Snapshot, claims: &mut Claims) {
    let state = &snapshot.state;
    let is_left_as_it_is = |record: &&Record| {
        steps
            .iter()
            .any(|step| step.stack_defines(record.name()) && state.is_in_stack_of(record, step))
            && steps
                .iter()
                .all(|step| step.definition(record.name()).is_none())
            && !state.holds_on(&record.revision).has(HoldReason::Removed)
    };
    let unselected = state
        .all_records()
        .filter(is_left_as_it_is)
        .map(Record::definition);
    for definition in steps
        .iter()
        .flat_map(|step| &step.definitions)
        .chain(unselected)
    {
        if definition.stays_up() && !snapshot.is_left_down(definition) {
            for address in addresses_of(definition) {
                claims.add(
                    Claim::Address(address),
                    &Claimant::Neighbour(definition.name.clone()),
                );
            }
        }
    }
    for kept in state.addresses.values().filter(|it| {
        snapshot
            .containers
            .get(&it.name)
            .is_some_and(Container::is_live)
    }) {
        for ip in kept.addresses.values().flat_map(|it| &it.ips) {
            claims.add(
                Claim::Address(Address::Ip(*ip)),
                &Claimant::Neighbour(kept.name.clone()),
            );
        }
    }
}

async fn find_stranded(
    host: &Host,
    steps: &[&Step],
    snapshot: &Snapshot,
) -> Result<BTreeMap<String, LeftVolumes>> {
    let state = &snapshot.state;
    let is_gone = |dir: &Path| !is_inline(dir) && !host.files.exists(dir);
    let is_to_be_made = |name: &str| {
        !snapshot.containers.contains_key(name)
            && steps.iter().any(|it| it.definition(name).is_some())
    };
    let takes_over = steps.iter().any(|step| step.options.take_over);
    let removed = state
        .all_records()
        .filter(|it| is_to_be_made(it.name()) && (takes_over || is_gone(&it.revision.dir)));
    let mut found = Vec::from_iter(removed.filter_map(|it| LeftVolumes::of(it, None)));
    let deleted = state
        .left_volumes
        .values()
        .filter(|it| is_to_be_made(&it.name) && is_gone(&it.dir));
    found.extend(deleted.cloned());
    if !found.is_empty() {
        let present = host.engine.resources(ResourceKind::Volume).await?;
        let exists = |name: &String| present.iter().any(|it| it.resource.id.name == *name);
        found.retain(|left| left.volumes.values().any(exists));
    }
    Ok(found
        .into_iter()
        .map(|left| (left.name.clone(), left))
        .collect())
}

/// A directory that is gone may have moved anywhere, and what is applied here may be its staging
/// copy. It has come here only if some of its containers have, with their files as they were, or
/// under a `config_id` that somebody has given to both.
fn may_have_moved_here(dir: &Path, steps: &[&Step], state: &State) -> bool {
    let mut verdicts = Vec::new();
    for record in state.all_records() {
        let applied = record.definition();
        if applied.resource().is_some() || stack_dir(&record.revision.dir) != stack_dir(dir) {
            continue;
        }
        // A job's name may recur in several steps.
        let number = step_number(&record.revision.dir);
        for step in steps.iter().filter(|it| step_number(&it.dir) == number) {
            let is_named = !step.config_id_is_default && step.config_id == record.config_id();
            let now = step.definition(record.name());
            verdicts.extend(now.map(|it| is_named || state.had_file(record, it)));
        }
    }
    !verdicts.is_empty() && !verdicts.contains(&false)
}

fn has_file(host: &Host, record: &Record, state: &State) -> bool {
    let dir = &record.revision.dir;
    let project = state
        .step_of(record)
        .and_then(|step| step.reading.project.as_ref());
    let is_in = |dir: &Path| match project {
        Some(_) => host.files.exists(dir),
        None => is_file_in(host, record, dir),
    };
    let link = state.step_of(record).and_then(|step| step.link.as_deref());
    is_inline(dir) || is_in(dir) || link.is_some_and(is_in)
}

fn is_file_in(host: &Host, record: &Record, dir: &Path) -> bool {
    let names = record.definition().footprint().file_names(record.name());
    names.iter().any(|name| host.files.exists(&dir.join(name)))
}

/// Another stack's step that has a file for this entry, and no entry of its own by that name.
fn destination<'a>(host: &Host, record: &Record, state: &'a State) -> Option<&'a Path> {
    let own = state.step_of(record)?;
    let mut others = state
        .steps
        .iter()
        .filter(|step| step.stack() != own.stack());
    let found = others.find(|step| {
        let mut namesakes = state.records_named(record.name());
        is_file_in(host, record, step.given_dir())
            && namesakes.all(|it| state.step_of(it) != Some(step))
    });
    found.map(StepRecord::given_dir)
}

/// Only an inspection tells what a stranger has, so that is asked only for a new port or volume.
fn may_meet_stranger(step: &Step, state: &State) -> bool {
    let definitions = step.definitions.iter();
    let mut claims = definitions.flat_map(|definition| new_claims(step, definition, state));
    claims.any(|claim| matches!(claim, Claim::Address(_) | Claim::Writing(_)))
}

async fn add_strangers(host: &Host, snapshot: &Snapshot, claims: &mut Claims) -> Result<()> {
    for container in snapshot.containers.values() {
        let unit = container.labels.unit.as_deref();
        let has_our_unit = unit.is_some_and(|unit| snapshot.is_generated(unit));
        if container.labels.flavor.is_some() || has_our_unit || !container.is_live() {
            continue;
        }
        let Some(details) = host.engine.inspect(&container.id).await? else {
            continue;
        };
        let claimant = Claimant::Stranger(container.name.clone());
        for address in details.published.iter().flat_map(port_addresses) {
            claims.add(Claim::Address(address), &claimant);
        }
        for volume in details.written_volumes {
            claims.add(Claim::Writing(volume), &claimant);
        }
    }
    Ok(())
}

/// Whether one of the run's files declares this volume as its own.
pub fn is_own_volume(name: &str, snapshot: &Snapshot) -> bool {
    let id = ResourceId::new(ResourceKind::Volume, name);
    snapshot.wanted_resources.contains(&id) && !snapshot.external_resources.contains(&id)
}
