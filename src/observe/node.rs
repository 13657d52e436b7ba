//! Reads the node. While all is well that takes a fixed number of calls. A listing that fails is an
//! error, and never an empty node.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::rc::Rc;
use std::time::Duration;

use chrono::{DateTime, TimeDelta, Utc};
use futures_util::future::try_join_all;

use super::inputs::Reader;
use super::projects;
use super::snapshot::Snapshot;
use super::{claims, quadlet};
use crate::compat::flavor::{FLAVORS, is_container_unit};
use crate::host::container::{Container, ContainerState};
use crate::host::engine::Details;
use crate::host::unit::{Unit, UnitState};
use crate::host::{Host, Result};
use crate::spec::definition::Definition;
use crate::spec::entry_id::EntryId;
use crate::spec::names::{candidate_name, previous_name};
use crate::spec::quadlet::Command;
use crate::spec::resource::ResourceKind;
use crate::spec::start_first::stand_in_name;
use crate::spec::step::Step;
use crate::spec::values::RunPolicy;
use crate::state::archive::Archive;
use crate::state::{Edit, Hold, Outcome, Record, directory, migrate};

/// The node, with the images and the files that these steps refer to.
pub async fn observe(host: &Host, steps: &[Step]) -> Result<Snapshot> {
    let definitions = steps.iter().flat_map(|step| &step.definitions);
    let mut references: BTreeSet<&str> = definitions
        .clone()
        .filter_map(|entry| entry.image())
        .collect();
    references
        .extend(definitions.filter_map(|entry| entry.service.as_ref()?.local_image.as_deref()));
    let (listing, images, mut snapshot) = tokio::try_join!(
        list(host),
        host.engine.image_ids(&references),
        read_files(host, steps)
    )?;
    listing.replace_in(&mut snapshot);
    snapshot.images = images;
    let renamed = projects::renamed_volumes(steps, &snapshot);
    snapshot.former_volumes.extend(renamed);
    snapshot.podman = Some(host.engine.version().await?);
    snapshot.allowance = host.init.allowance().await?;
    let mut definitions = steps.iter().flat_map(|step| &step.definitions);
    if definitions.any(|it| it.settings.starts_first()) {
        snapshot.missing_program = host.traffic.missing_program();
    }
    snapshot.stranded_data = quadlet::stranded_data(host, steps, &snapshot.state);
    for edit in quadlet::follow_renames(steps, &snapshot.state) {
        snapshot.state.apply(edit.clone());
        snapshot.followed_renames.push(edit);
    }
    let quadlets = quadlet::in_play(steps, &snapshot);
    // A rollback pins an image only if its name has moved.
    let mut former: BTreeSet<&str> = quadlets.iter().filter_map(Definition::image).collect();
    former.retain(|image| !references.contains(image));
    snapshot
        .images
        .extend(host.engine.image_ids(&former).await?);
    snapshot.began = snapshot.now;
    confirm_new_images(host, &mut snapshot).await?;
    quadlet::observe(host, &quadlets, &mut snapshot).await?;
    snapshot.found_at_rest = quadlet::found_at_rest(steps, &snapshot);
    snapshot.added_in_place = quadlet::added_in_place(steps, &snapshot);
    if steps.iter().any(|it| it.goal.reads_files()) {
        snapshot.lately_healthy = super::health::lately_healthy(host, &snapshot);
    }
    if snapshot.state.follows_images() {
        let images = Archive(host.store.as_ref())
            .ledger()
            .unwrap_or_default()
            .images
            .into_iter();
        snapshot.rejected_images = images
            .filter(|(_, it)| it.is_rejected)
            .map(|(id, _)| id)
            .collect();
    }
    snapshot.manual_units = quadlet::manual_units(steps, &snapshot);

    account_for_stagings(host, &mut snapshot).await?;
    inspect_jobs_on_call(host, steps, &mut snapshot).await?;
    find_retired_units(host, steps, &mut snapshot).await?;
    find_requirements(host, steps, &mut snapshot).await?;
    let kinds = kinds_in_play(steps, &snapshot).into_iter();
    let listings = try_join_all(kinds.map(|kind| host.engine.resources(kind))).await?;
    for found in listings.into_iter().flatten() {
        snapshot.add_resource(found);
    }
    revise_migrated_records(host, steps, &mut snapshot).await;
    snapshot.prepare_for(steps);
    if steps.iter().any(|step| may_drop_a_secret(step, &snapshot)) {
        find_secrets_of_strangers(host, &mut snapshot).await?;
    }
    snapshot.claims = Rc::new(claims::observe(host, steps, &snapshot).await?);
    Ok(snapshot)
}

async fn revise_migrated_records(host: &Host, steps: &[Step], snapshot: &mut Snapshot) {
    for step in steps.iter().filter(|step| step.goal.reads_files()) {
        for definition in &step.definitions {
            let name = &definition.name;
            let Some(record) = snapshot.state.successor(&step.config_id, name) else {
                continue;
            };
            let inputs = snapshot.inputs(&step.config_id, name);
            let (hash, container) = (inputs.config_hash.as_ref(), snapshot.containers.get(name));
            let revised = migrate::revise(
                record,
                step,
                definition,
                hash,
                &inputs.files,
                container,
                host.files.as_ref(),
            );
            let Some(revised) = revised.await else {
                continue;
            };
            // A hold lasts until its file changes, which this is not.
            let (before, after) = (
                &record.definition().file_digest,
                &revised.definition().file_digest,
            );
            let holds = snapshot.state.holds_on(&record.revision);
            let held = holds
                .iter()
                .filter(|hold| before != after && hold.file_digest.as_ref() == Some(before));
            let mut edits = Vec::from_iter(held.map(|hold| {
                Edit::hold(Hold {
                    file_digest: Some(after.clone()),
                    ..hold.clone()
                })
            }));
            edits.push(Edit::record(revised));
            for edit in edits {
                snapshot.state.apply(edit.clone());
                snapshot.unstored.push(edit);
            }
        }
    }
}

/// The kinds of resource to list. A node that has only ever had containers is spared the calls.
fn kinds_in_play(steps: &[Step], snapshot: &Snapshot) -> BTreeSet<ResourceKind> {
    let state = &snapshot.state;
    let mut kinds = BTreeSet::new();
    for applied in &state.steps {
        kinds.extend(&applied.resource_kinds);
    }
    let recorded = state.all_records().map(Record::definition);
    for definition in recorded.chain(steps.iter().flat_map(|step| &step.definitions)) {
        kinds.extend(definition.resource_kind());
    }
    for transaction in state.transactions.values() {
        kinds.extend(transaction.network().map(|change| change.old.id.kind));
    }
    let mut containers = snapshot.containers.values();
    if containers.any(|container| !container.labels.copies.is_empty()) {
        kinds.insert(ResourceKind::Secret);
    }
    kinds
}

/// A listing gives a manifest list's own ID, which no container has. An inspection gives that of
/// the image that a container would get.
async fn confirm_new_images(host: &Host, snapshot: &mut Snapshot) -> Result<()> {
    let containers = snapshot.containers.values();
    let mut used: BTreeSet<&String> = containers.map(|one| &one.image_id).collect();
    let records = snapshot.state.all_records();
    used.extend(records.map(|record| &record.revision.image_id));
    for (reference, id) in &mut snapshot.images {
        if !used.contains(&*id)
            && let Some(image) = host.engine.image(reference).await?
        {
            *id = image.id;
        }
    }
    Ok(())
}

/// A name that a pull has moved, and has yet to put back, counts as not moved. And an image that is
/// gone is no longer staged.
async fn account_for_stagings(host: &Host, snapshot: &mut Snapshot) -> Result<()> {
    for (reference, id) in &mut snapshot.images {
        let Some(staging) = snapshot.state.stagings.get(reference) else {
            continue;
        };
        let counted_on = staging.newer.as_ref().unwrap_or(&staging.in_effect);
        if host.engine.image(counted_on).await?.is_none() {
            snapshot.state.stagings.remove(reference);
        } else if staging.newer.is_none() {
            id.clone_from(&staging.in_effect);
        }
    }
    Ok(())
}

async fn find_retired_units(host: &Host, steps: &[Step], snapshot: &mut Snapshot) -> Result<()> {
    for definition in steps.iter().flat_map(|step| &step.definitions) {
        if let Some(stranger) = snapshot.containers.get(&definition.name)
            && let Some(unit) = &stranger.labels.unit
            && !host.init.may_start(unit).await?
        {
            snapshot.retired_units.insert(unit.clone());
        }
    }
    Ok(())
}

/// Only an inspection tells what a stranger requires, so this is asked only for a take-over.
async fn find_requirements(host: &Host, steps: &[Step], snapshot: &mut Snapshot) -> Result<()> {
    let mut strangers = Vec::from_iter(snapshot.containers.values());
    strangers.retain(|container| container.labels.flavor.is_none());
    let is_taken_over = |stranger: &&Container| {
        let mut taking = steps.iter().filter(|step| step.options.take_over);
        taking.any(|step| {
            step.definition(&stranger.name)
                .is_some_and(Definition::is_container)
        })
    };
    if !strangers.iter().any(is_taken_over) {
        return Ok(());
    }
    for stranger in &strangers {
        let Some(details) = host.engine.inspect(&stranger.id).await? else {
            continue;
        };
        let required = strangers
            .iter()
            .filter(|it| details.owners.contains(&it.id));
        let names = required.map(|container| container.name.clone()).collect();
        snapshot.requirements.insert(stranger.name.clone(), names);
    }
    Ok(())
}

fn may_drop_a_secret(step: &Step, snapshot: &Snapshot) -> bool {
    let mut unwanted = snapshot.resources.iter().filter(|(id, found)| {
        id.kind == ResourceKind::Secret
            && found.entry().is_some()
            && !snapshot.wanted_resources.contains(id)
    });
    unwanted.any(|(_, found)| {
        step.goal.goes_back()
            || (step.goal.reads_files() && found.labels().config_id == step.config_id)
    })
}

/// Podman lets a secret go while a container needs it for its next start, and only an inspection tells of that.
pub async fn find_secrets_of_strangers(host: &Host, snapshot: &mut Snapshot) -> Result<()> {
    for container in snapshot.containers.values() {
        if snapshot.record_of(container).is_none()
            && let Some(details) = host.engine.inspect(&container.id).await?
        {
            let mut names = details.mounted_secrets;
            let named = Command::new(details.created_by, true, None).secrets();
            names.extend(named.into_iter().map(|it| it.source));
            snapshot
                .secrets_of_strangers
                .insert(container.id.clone(), names);
        }
    }
    Ok(())
}

/// A job that has ended well may be started again, replaced or collected, and a power cut may have
/// ruined its container.
async fn inspect_jobs_on_call(host: &Host, steps: &[Step], snapshot: &mut Snapshot) -> Result<()> {
    for definition in steps.iter().flat_map(|step| &step.definitions) {
        let mut records = snapshot.state.records_named(&definition.name);
        let is_done = records.any(|record| {
            record.outcome == Some(Outcome::Succeeded)
                && record.definition().file_digest == definition.file_digest
        });
        let is_on_call = (definition.is_container() && !is_done)
            || definition.is_handler()
            || definition.is_conditional()
            || definition.settings.remove
            || definition.settings.run == Some(RunPolicy::Always);
        if is_on_call
            && let Some(container) = snapshot.containers.get_mut(&definition.name)
            && container.state == ContainerState::Exited
            && let Some(details) = inspect(host, container).await?
        {
            *container = details.container;
        }
    }
    Ok(())
}

async fn read_files(host: &Host, steps: &[Step]) -> Result<Snapshot> {
    // This keeps the one thread busy, so the listings' requests go out first.
    tokio::time::sleep(Duration::from_millis(1)).await;
    let mut snapshot = Snapshot::empty(&host.realm);
    let mut reader = Reader::new(host.files.as_ref());
    for step in steps.iter().filter(|step| step.goal.reads_files()) {
        for definition in &step.definitions {
            let key = EntryId::new(&step.config_id, &definition.name);
            let inputs = reader.read(step, definition).await;
            snapshot.inputs.insert(key, Rc::new(inputs));
        }
    }
    snapshot.state = directory::load(host.store.as_ref())?;
    Ok(snapshot)
}

/// Some or all of the node's containers and units.
pub struct Listing {
    now: DateTime<Utc>,
    containers: Vec<Container>,
    units: BTreeMap<String, Unit>,
    extent: Extent,
}

/// What a listing covers.
enum Extent {
    /// The whole node, with the IDs of the containers whose scopes are ordered.
    Node(BTreeSet<String>),
    /// These names and their swap containers.
    Names(Vec<String>),
}

impl Listing {
    /// Puts it in the place of what a snapshot knew of the same things.
    pub fn replace_in(self, snapshot: &mut Snapshot) {
        snapshot.now = self.now;
        match self.extent {
            Extent::Node(ordered_scopes) => {
                snapshot.ordered_scopes = ordered_scopes;
                snapshot.containers.clear();
                snapshot.helpers.clear();
                // A listing has no generated unit that lacks a flavor's prefix.
                snapshot.units.retain(|name, _| !is_container_unit(name));
            }
            Extent::Names(names) => {
                for name in names {
                    snapshot.containers.remove(&candidate_name(&name));
                    snapshot.containers.remove(&previous_name(&name));
                    snapshot.containers.remove(&name);
                    snapshot.helpers.remove(&stand_in_name(&name));
                }
            }
        }
        snapshot.units.extend(self.units);
        for container in self.containers {
            snapshot
                .place_of(&container)
                .insert(container.name.clone(), container);
        }
    }
}

/// Every container and unit.
pub async fn list(host: &Host) -> Result<Listing> {
    let (containers, found) = tokio::try_join!(host.engine.containers(), host.init.units())?;
    let extent = Extent::Node(found.ordered_scopes);
    complete(host, containers, found.units, extent).await
}

/// The containers of these names and their swap containers, and those of their units that
/// `is_known` picks.
pub async fn list_names(
    host: &Host,
    names: &[String],
    is_known: impl Fn(&str) -> bool,
) -> Result<Listing> {
    let mut containers = host.engine.containers_named(names).await?;
    let guests = containers.iter().filter(|it| it.labels.holder.is_some());
    let stand_ins = Vec::from_iter(guests.map(|it| stand_in_name(it.base_name())));
    if !stand_ins.is_empty() {
        containers.extend(host.engine.containers_named(&stand_ins).await?);
    }
    let mut units = BTreeMap::new();
    for name in names {
        for flavor in FLAVORS {
            let unit = flavor.unit(name);
            let is_in_use = containers.iter().any(|found| found.is_managed_by(flavor));
            if is_in_use || is_known(&unit) {
                let found = host.init.unit(&unit).await?;
                units.insert(unit, found);
            }
        }
    }
    complete(host, containers, units, Extent::Names(names.to_vec())).await
}

/// Asks more about whatever is not plainly well.
async fn complete(
    host: &Host,
    mut containers: Vec<Container>,
    mut units: BTreeMap<String, Unit>,
    extent: Extent,
) -> Result<Listing> {
    let now = host.init.now();
    for container in &mut containers {
        let Some(flavor) = container.labels.flavor else {
            continue;
        };
        add_holders_part(host, container).await?;
        let unit_name = flavor.unit(&container.name);
        let unit = units.get_mut(&unit_name);
        let should_run = unit
            .as_ref()
            .is_some_and(|unit| unit.text.is_some() || unit.schedule.is_some());
        // Only an inspection shows a container that a power cut has ruined, or a stopped one's
        // health.
        let has_ended_well = container.state == ContainerState::Exited && container.exit_code == 0;
        let is_about_to_change = matches!(extent, Extent::Names(_));
        let needs_a_look =
            is_about_to_change || container.has_temporary_name() || should_run || !has_ended_well;
        if needs_a_look
            && !container.is_live()
            && let Some(details) = inspect(host, container).await?
        {
            *container = details.container;
        }
        if let Some(unit) = unit {
            read_restarts(host, container, &unit_name, unit, now).await?;
        }
    }
    Ok(Listing {
        now,
        containers,
        units,
        extent,
    })
}

/// Between two crashes a unit looks well. Only its count of restarts tells, and that costs a call.
async fn read_restarts(
    host: &Host,
    container: &Container,
    name: &str,
    unit: &mut Unit,
    now: DateTime<Utc>,
) -> Result<()> {
    let was_just_restarted = container.has_just_started(now)
        && container.started - container.created > TimeDelta::seconds(2);
    let is_in_doubt = match unit.state {
        UnitState::Inactive => false,
        UnitState::Active => was_just_restarted,
        _ => true,
    };
    if is_in_doubt {
        unit.restarts = host.init.restarts(name).await?;
    }
    // Most of the pause before a restart is a command of the start.
    if unit.state == UnitState::Starting && unit.restarts > 0 {
        unit.state = UnitState::Restarting;
    }
    if unit.state == UnitState::Failed {
        unit.failure = host.init.failure(name).await?;
    }
    Ok(())
}

/// Inspects a container that has been seen before.
pub async fn inspect(host: &Host, known: &Container) -> Result<Option<Details>> {
    let Some(mut details) = host.engine.inspect(&known.id).await? else {
        return Ok(None);
    };
    // Only a listing tells a run that a boot cut off from one that ended well.
    let found = &mut details.container;
    let is_same_run = found.started.timestamp() == known.started.timestamp();
    if is_same_run
        && known.state == ContainerState::Created
        && found.state == ContainerState::Exited
    {
        found.state = ContainerState::Created;
    }
    add_holders_part(host, found).await?;
    Ok(Some(details))
}

/// A start-first service is on its holder's networks, and can no more start than a holder that is stuck.
async fn add_holders_part(host: &Host, container: &mut Container) -> Result<()> {
    let Some(name) = container.labels.holder.clone() else {
        return Ok(());
    };
    let Some(holder) = host.engine.containers_named(&[name]).await?.pop() else {
        return Ok(());
    };
    if !container.is_live()
        && let Some(details) = host.engine.inspect(&holder.id).await?
        && details.container.is_stuck()
    {
        container.state = details.container.state;
    }
    container.networks = holder.networks;
    Ok(())
}

/// The units that a stop of this one would stop, however indirectly, with their states. Those of
/// containers come first, and within either sort each comes after the one that it stops with.
/// `amend` can change which units are the parts of a whole.
pub async fn dependants(
    host: &Host,
    unit: &str,
    amend: impl Fn(&str, &mut BTreeMap<String, UnitState>),
) -> Result<Vec<(String, UnitState)>> {
    let mut found = Vec::new();
    let mut seen = BTreeSet::from([unit.to_owned()]);
    let mut pending = VecDeque::from([unit.to_owned()]);
    while let Some(whole) = pending.pop_front() {
        let mut parts = host.init.dependants(&whole).await?;
        amend(&whole, &mut parts);
        for (part, state) in parts {
            if !seen.insert(part.clone()) {
                continue;
            }
            found.push((part.clone(), state));
            // A stop passes through a unit that is down already.
            pending.push_back(part);
        }
    }
    found.sort_by_key(|(unit, _)| !is_container_unit(unit));
    Ok(found)
}
