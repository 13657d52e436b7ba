//! Turns notes into edits of the state, given the node as it is by then.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::rc::Rc;

use super::driver;
use super::operation::{Operations, Recording};
use crate::host::container::Container;
use crate::observe::Snapshot;
use crate::spec::blueprint::{IdMaps, Volumes};
use crate::spec::definition::Kind;
use crate::spec::entry_id::EntryId;
use crate::spec::revision::Revision;
use crate::spec::step::{is_in_stack, stack_dir};
use crate::state::{Edit, Item, LeftVolumes, Notice, Notification, Outcome, Record};

/// The edits that record a revision. There are none if it is recorded so already.
pub fn edits(recording: &Recording, snapshot: &Snapshot) -> Vec<Edit> {
    let record = build(recording, snapshot);
    let mut edits = Vec::new();
    for other in snapshot.state.records_named(record.name()) {
        let is_superseded = supersedes(&record, other, recording.was_gone);
        let loses_its_record = is_superseded || other.id() == record.id();
        // Another stack's entry was removed, and gets its volumes back at that stack's next run.
        if loses_its_record && snapshot.claims.includes(other) && other.volumes != record.volumes {
            edits.extend(LeftVolumes::of(other, None).map(|it| Edit::Save(Item::LeftVolumes(it))));
        }
        if is_superseded {
            edits.push(Edit::forget(other));
        }
    }
    let volumes = record.volumes.clone().unwrap_or_default();
    if snapshot.state.record(record.config_id(), record.name()) != Some(&record) {
        edits.push(Edit::record(record));
    }
    if let Some(left) = left_by(&recording.revision, snapshot)
        && own_container(&recording.revision, snapshot).is_some()
        && (left.volumes == volumes || is_in_stack(&left.dir, stack_dir(&recording.revision.dir)))
    {
        edits.push(Edit::Delete(Item::LeftVolumes(left.clone())));
    }
    edits
}

/// The operation that records a container which is kept, unless its record is complete and current.
pub fn if_outdated(recording: Recording, snapshot: &Snapshot) -> Operations {
    if lacks_details(&recording.revision, snapshot) || !edits(&recording, snapshot).is_empty() {
        return Operations::of(recording);
    }
    Operations::default()
}

/// Whether a revision's container has to be inspected before it can be recorded in full.
pub fn lacks_details(revision: &Revision, snapshot: &Snapshot) -> bool {
    own_container(revision, snapshot)
        .is_some_and(|container| known_volumes(container, snapshot).is_none())
}

/// A container's own anonymous volumes, if it has been inspected for them.
pub fn known_volumes<'a>(container: &Container, snapshot: &'a Snapshot) -> Option<&'a Volumes> {
    let recorded = snapshot.record_of(container);
    let recorded = recorded.and_then(|record| record.volumes.as_ref());
    snapshot.volumes.get(&container.id).or(recorded)
}

/// The anonymous volumes on record for a name whose container is gone.
pub fn remembered_volumes(revision: &Revision, snapshot: &Snapshot) -> Option<Volumes> {
    let recorded = forerunners(revision, snapshot).find_map(|record| record.volumes.clone());
    recorded.or_else(|| Some(left_by(revision, snapshot)?.volumes.clone()))
}

/// All the anonymous volumes on record for a name, mounted or not.
pub fn volumes_ever_had(revision: &Revision, snapshot: &Snapshot) -> Volumes {
    let Some(record) = forerunners(revision, snapshot).next() else {
        return Volumes::new();
    };
    let mut volumes = record.idle_volumes.clone();
    volumes.extend(record.volumes.clone().unwrap_or_default());
    volumes
}

/// The IDs that `userns: auto` last gave to a container of this name.
pub fn remembered_ids(revision: &Revision, snapshot: &Snapshot) -> Option<IdMaps> {
    let recorded = forerunners(revision, snapshot).find_map(|record| record.id_maps.clone());
    recorded.or_else(|| left_by(revision, snapshot)?.id_maps.clone())
}

/// The records of this name, its own first, but for those of other stacks.
fn forerunners<'a>(
    revision: &'a Revision,
    snapshot: &'a Snapshot,
) -> impl Iterator<Item = &'a Record> {
    let state = &snapshot.state;
    let own = state.record(&revision.config_id, revision.name());
    let records = own.into_iter().chain(state.records_named(revision.name()));
    records.filter(|record| !snapshot.claims.includes(record))
}

/// What an entry of this name has left in the same stack, or else anywhere if it had this very file.
fn left_by<'a>(revision: &Revision, snapshot: &'a Snapshot) -> Option<&'a LeftVolumes> {
    let digest = Some(&revision.definition.file_digest);
    left_in_stack(revision.name(), &revision.dir, snapshot).or_else(|| {
        let mut left = snapshot.state.left_volumes.values();
        left.find(|it| it.name == revision.name() && it.file_digest.as_ref() == digest)
            .or(snapshot.claims.taken_over(revision.name()))
    })
}

/// What an entry of this name has left in the stack that has the step in `dir`.
pub fn left_in_stack<'a>(
    name: &str,
    dir: &Path,
    snapshot: &'a Snapshot,
) -> Option<&'a LeftVolumes> {
    let mut left = snapshot.state.left_volumes.values();
    left.find(|it| it.name == name && is_in_stack(&it.dir, stack_dir(dir)))
}

fn own_container<'a>(revision: &Revision, snapshot: &'a Snapshot) -> Option<&'a Container> {
    let container = snapshot.containers.get(revision.name());
    container.filter(|_| revision.definition.is_container())
}

fn build(recording: &Recording, snapshot: &Snapshot) -> Record {
    let mut record = Record {
        revision: Rc::clone(&recording.revision),
        created_here: recording.is_new,
        outcome: recording.outcome,
        exec_session: recording.exec_session.clone(),
        is_start_owed: recording.is_start_owed,
        proven_unit: recording.proven_unit.clone(),
        ..Record::default()
    };
    driver::of(&recording.revision.definition).complete(&mut record, snapshot);
    record
}

/// Adds to a definition's record what its container, or its exec's target, shows.
pub fn complete(record: &mut Record, snapshot: &Snapshot) {
    let revision = &Rc::clone(&record.revision);
    if revision.kind() == Kind::Exec {
        let target = revision.definition.target().unwrap_or_default();
        if let Some(container) = snapshot.containers.get(target) {
            record.container_id = container.id.clone();
        }
    } else if let Some(container) = own_container(revision, snapshot) {
        add_container(record, container, snapshot);
    } else if revision.definition.resource().is_none() {
        record.volumes = remembered_volumes(revision, snapshot);
        record.id_maps = remembered_ids(revision, snapshot);
    }
    if revision.definition.is_container() {
        let mounted = record.volumes.clone().unwrap_or_default();
        record.idle_volumes = volumes_ever_had(revision, snapshot);
        record
            .idle_volumes
            .retain(|place, _| !mounted.contains_key(place));
    }
}

fn add_container(record: &mut Record, container: &Container, snapshot: &Snapshot) {
    let known = snapshot.record_of(container);
    record.container_id = container.id.clone();
    record.created_here |= known.is_some_and(|known| known.created_here);
    record.proven_unit = known
        .and_then(|it| it.proven_unit.clone())
        .or(record.proven_unit.take());
    record.partners = partners(record, known, snapshot);
    record.volumes = known_volumes(container, snapshot).cloned();
    let chosen = snapshot.id_maps.get(&container.id).cloned();
    record.id_maps = chosen.or_else(|| known?.id_maps.clone());
    // The run may have stopped waiting for a job.
    if record.outcome == Some(Outcome::Succeeded) && container.is_live() {
        record.outcome = Some(Outcome::Started);
    }

    // What is built into a container stays as it was made, whatever this run's options are.
    let conventions = match known {
        Some(known) => &known.revision.conventions,
        None => &record.revision.conventions,
    };
    if record.revision.image_id != container.image_id || record.revision.conventions != *conventions
    {
        record.revision = Rc::new(Revision {
            image_id: container.image_id.clone(),
            conventions: conventions.clone(),
            ..Revision::clone(&record.revision)
        });
    }
}

fn partners(
    record: &Record,
    known: Option<&Record>,
    snapshot: &Snapshot,
) -> BTreeMap<String, String> {
    let mut partners = BTreeMap::new();
    for name in record.definition().settings.shares() {
        let recorded = known.and_then(|known| known.partners.get(name));
        let present = snapshot.containers.get(name).map(|partner| &partner.id);
        if let Some(id) = recorded.or(present) {
            partners.insert(name.to_owned(), id.clone());
        }
    }
    partners
}

/// Whether another step's record of the same name no longer holds. Only jobs' results live side by
/// side, and those last as long as some container of that name does. Steps may share a resource,
/// but a secret has one value.
fn supersedes(record: &Record, other: &Record, container_was_gone: bool) -> bool {
    if let Some(id) = record.definition().resource_id() {
        return other.config_id() != record.config_id()
            && other.definition().resource_id() == Some(id)
            && other.revision.contents != record.revision.contents;
    }
    if other.config_id() != record.config_id() && record.definition().generated_unit().is_some() {
        return other.definition().is_like(record.definition());
    }
    if other.config_id() == record.config_id()
        || !other.definition().is_container()
        || !record.definition().is_container()
    {
        return false;
    }
    let outlives_container =
        other.definition().settings.remove || record.definition().settings.remove;
    other.has_unit()
        || record.has_unit()
        || other.container_id == record.container_id
        || (container_was_gone && !outlives_container)
}

/// The edit that says whether a recorded service is owed a start, unless it says so already.
pub fn start_owed(name: &str, is_owed: bool, snapshot: &Snapshot) -> Option<Edit> {
    let record = snapshot.state.with_any_unit(name)?;
    let updated = Record {
        is_start_owed: is_owed,
        ..record.clone()
    };
    (record.is_start_owed != is_owed).then(|| Edit::record(updated))
}

/// The notices that a change to this revision gives.
pub fn notices(revision: &Revision, snapshot: &Snapshot) -> Vec<Notice> {
    let mut notices = Vec::new();
    for handler in &revision.handlers {
        let key = EntryId::new(&revision.config_id, &handler.name);
        let queued = snapshot.state.notifications.get(&key);
        notices.push(Notice {
            config_id: revision.config_id.clone(),
            handler: handler.clone(),
            notifier: revision.name().to_owned(),
            is_new: queued.is_none_or(|queued| !queued.notifiers.contains(revision.name())),
        });
    }
    notices
}

/// The edit that queues a notice's handler.
pub fn notify(notice: &Notice, is_urgent: bool) -> Edit {
    Edit::Notify(Notification {
        config_id: notice.config_id.clone(),
        handler: notice.handler.name.clone(),
        notifiers: BTreeSet::from([notice.notifier.clone()]),
        is_urgent,
    })
}

/// The edit that takes a notice back.
pub fn withdraw(notice: &Notice, snapshot: &Snapshot) -> Edit {
    let handler = &notice.handler.name;
    let mut notification = snapshot.state.notification(&notice.config_id, handler);
    notification.notifiers.remove(&notice.notifier);
    Edit::owe(notification)
}
