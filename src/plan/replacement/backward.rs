//! The phases that undo a replacement.

use crate::plan::stand_ins;
use crate::spec::resource::{ResourceId, ResourceKind};
use std::rc::Rc;
use std::time::Duration;

use super::common::{Pair, is_service, old_record, rename, set_aside, start_dependants};
use super::network;
use crate::host::container::{Container, ContainerState};
use crate::observe::Snapshot;
use crate::plan::decide::{repairs_on_record, unit_work_for};
use crate::plan::lower::{socket_operations, stop, unit_operations};
use crate::plan::operation::{
    Check, ContainerOperation, Cover, Creation, Note, Operations, Recording, ResourceOperation,
    UnitOperation, Wait,
};
use crate::spec::gate::Gate;
use crate::spec::names::{candidate_name, previous_name};
use crate::spec::revision::Revision;
use crate::spec::unit_file;
use crate::state::{Edit, Member, Transaction};

/// Stops the new containers, and gives the old ones their names and units back.
pub fn roll_back(transaction: &Transaction, snapshot: &Snapshot) -> Operations {
    let mut operations = Operations::default();
    if let Some(hold) = &transaction.hold {
        operations.add(Edit::hold(hold.clone()));
    }
    for member in transaction.members.iter().filter(|it| it.old.was_up) {
        let pair = Pair::of(member, snapshot);
        if let Some((old, record)) = pair.old.zip(old_record(member, snapshot)) {
            let cover = Cover {
                revision: Rc::clone(&record.revision),
                model: old.name.clone(),
                gate: return_gate(member),
                is_retreat: true,
            };
            if must_leave_edited_files(member, snapshot) {
                operations.append(stand_ins::cover(pair.old, cover, snapshot));
                operations.append(stop(
                    old,
                    Some(UnitOperation::Stop(member.old.unit.clone())),
                ));
            } else if transaction.network().is_none() {
                operations.append(stand_ins::cover(pair.new, cover, snapshot));
            }
        }
    }
    for member in transaction.members.iter().rev() {
        let pair = Pair::of(member, snapshot);
        let stop_unit = is_service(member).then(|| UnitOperation::Stop(member.unit()));
        if let Some(new) = pair.new.filter(|new| !new.has_temporary_name()) {
            operations.append(stop(new, stop_unit));
            operations.add(set_aside(new, candidate_name(&member.name), snapshot));
        } else if pair.current.is_none() {
            // With no container, the unit keeps trying.
            operations.extend(stop_unit);
        } else if member.old.was_up
            && member.old.has_unit
            && pair.is_old_in_place()
            && pair
                .old
                .is_some_and(|old| old.state == ContainerState::Stopping)
        {
            // A killed run's stop is still under way. Until that ends, the container looks stuck.
            operations.add(UnitOperation::Stop(member.old.unit.clone()));
        }
    }
    for member in &transaction.members {
        if snapshot.unit(&member.unit()).saved_copy.is_some() {
            operations.add(UnitOperation::Restore(member.unit()));
        }
        operations.append(put_old_back(member, snapshot));
    }
    operations.append(network::roll_back(transaction, &operations, snapshot));
    for member in &transaction.members {
        operations.append(remake_old(member, snapshot));
        operations.append(restore_inputs(member, snapshot));
    }
    operations
}

/// Gives the old container its name, and the unit that a job in its place has cost it.
fn put_old_back(member: &Member, snapshot: &Snapshot) -> Operations {
    let mut operations = Operations::default();
    let pair = Pair::of(member, snapshot);
    if pair.is_usurped {
        return operations;
    }
    if let Some(old) = pair.old.filter(|old| old.has_temporary_name()) {
        operations.add(rename(old.name.clone(), member.name.clone()));
    }
    if member.old.has_unit
        && let Some(record) = old_record(member, snapshot)
    {
        let work = unit_work_for(&record.revision, pair.old, snapshot);
        // A service's own unit comes back from its saved copy.
        if is_service(member) {
            // A boot has started it without its sockets.
            if work.socket.is_some() && pair.old.is_some_and(Container::is_live) {
                operations.add(UnitOperation::Stop(member.old.unit.clone()));
            }
            operations.append(socket_operations(&member.old.unit, &work));
        } else {
            operations.append(unit_operations(&member.old.unit, &work));
        }
    }
    operations
}

/// Makes the old container again, if somebody has removed it meanwhile.
fn remake_old(member: &Member, snapshot: &Snapshot) -> Operations {
    let mut operations = Operations::default();
    let pair = Pair::of(member, snapshot);
    if pair.old.is_none()
        && !pair.is_usurped
        && let Some(record) = old_record(member, snapshot)
    {
        // Should this fail, the stopped unit must not pass for an operator's doing.
        operations.add(Note::StartOwed {
            name: member.name.clone(),
            is_owed: true,
        });
        // The prune that has taken it may have taken its networks too.
        let used = ResourceId::used_by(&record.definition().settings);
        let declared = snapshot
            .state
            .all_records()
            .filter_map(|it| it.revision.labelled_resource());
        for network in declared.filter(|it| {
            it.id.kind == ResourceKind::Network && !it.external && used.contains(&it.id)
        }) {
            operations.add(ResourceOperation::Restore {
                resource: Rc::new(network),
                content: None,
            });
        }
        operations.add(ContainerOperation::Create(Creation::new(
            &record.revision,
            true,
        )));
        operations.add(Recording {
            is_new: true,
            ..Recording::new(&record.revision)
        });
        // The lost one may have had its PID file elsewhere, and the saved unit says where.
        let (unit, revision) = (member.old.unit.clone(), &record.revision);
        let saved = snapshot.unit(&unit).saved_copy.as_ref();
        let restored = saved.map_or(&snapshot.unit(&unit).text, |copy| &copy.text);
        if restored
            .as_ref()
            .is_some_and(|text| !text.contains(&revision.pid_file(&snapshot.realm)))
        {
            let text = unit_file::render(&revision.definition, revision.flavor(), &snapshot.realm);
            operations.add(UnitOperation::Write { unit, text });
        }
    }
    operations
}

/// Whether a start-first service has gone on running beside a failed stand-in, and mounts the files that have made
/// that fail.
fn must_leave_edited_files(member: &Member, snapshot: &Snapshot) -> bool {
    let old = Pair::of(member, snapshot).old;
    old.is_some_and(|old| {
        old.is_running() && old.labels.holder.is_some() && !old.labels.has_stored_inputs
    }) && member.old.was_up
        && old_record(member, snapshot)
            .is_some_and(|it| has_edited_inputs(&it.revision, &member.revision, snapshot))
}

/// Gives the old version the stored copies of the mounted files that have changed for the new.
fn restore_inputs(member: &Member, snapshot: &Snapshot) -> Operations {
    let pair = Pair::of(member, snapshot);
    if let Some(record) =
        old_record(member, snapshot).filter(|_| must_leave_edited_files(member, snapshot))
    {
        return remake(&record.revision);
    }
    let old = pair
        .old
        .filter(|_| !pair.is_usurped)
        .zip(old_record(member, snapshot));
    old.map(|(old, record)| with_earlier_inputs(old, &record.revision, &member.revision, snapshot))
        .unwrap_or_default()
}

/// Makes a stopped container again, if its mounted files are no longer as its revision had them. `tried` is
/// the revision that has failed in its place.
pub fn with_earlier_inputs(
    old: &Container,
    revision: &Rc<Revision>,
    tried: &Revision,
    snapshot: &Snapshot,
) -> Operations {
    let sources = |it: &Revision| {
        it.definition
            .service
            .as_ref()
            .map(|it| it.made_paths.clone())
    };
    let may_have_moved = sources(revision) != sources(tried);
    if !old.is_live() && (may_have_moved || has_edited_inputs(revision, tried, snapshot)) {
        remake(revision)
    } else {
        Operations::default()
    }
}

fn has_edited_inputs(revision: &Revision, tried: &Revision, snapshot: &Snapshot) -> bool {
    // One that only came along with another was tried as it was applied, whatever its files say now.
    let read = snapshot.inputs(&tried.config_id, tried.name());
    let has_changed = |(path, digest): &(&str, &String)| {
        tried.digests.values().all(|it| it != *digest)
            || read
                .files
                .get(&format!("watch {path}"))
                .is_some_and(|now| now.digest != **digest)
    };
    revision.config_inputs().iter().any(has_changed)
}

/// Makes a revision's stopped container again, if it needs stored copies or new paths.
pub fn remake(revision: &Rc<Revision>) -> Operations {
    let mut operations = Operations::of(ContainerOperation::Remake(Creation {
        name: previous_name(revision.name()),
        ..Creation::new(revision, true)
    }));
    operations.add(Recording {
        is_new: true,
        ..Recording::new(revision)
    });
    operations
}

/// Whether a rollback has done all but make an old container again.
pub fn is_only_remaking(transaction: &Transaction, snapshot: &Snapshot) -> bool {
    if !network::is_old_in_place(transaction, snapshot) {
        return false;
    }
    let mut lacks_one = false;
    for member in &transaction.members {
        let pair = Pair::of(member, snapshot);
        let has_saved_unit = snapshot.unit(&member.unit()).saved_copy.is_some();
        if pair.is_new_in_place()
            || pair.old.is_some_and(Container::has_temporary_name)
            || has_saved_unit
        {
            return false;
        }
        lacks_one |= pair.current.is_none();
    }
    lacks_one
}

/// Starts the old containers that were up, and then their dependants.
pub fn restart_old(transaction: &Transaction, snapshot: &Snapshot) -> Operations {
    let mut operations = Operations::default();
    let mut checks = Vec::new();
    let mut handovers = Operations::default();
    for member in transaction
        .members
        .iter()
        .filter(|member| member.old.was_up)
    {
        let pair = Pair::of(member, snapshot);
        let is_back = pair.current.is_some_and(|current| {
            let is_ours = pair.is_old_in_place() || current.is_managed_by(member.revision.flavor());
            // Waiting for a stuck container to start would keep it from ever being replaced.
            is_ours && !current.is_stuck()
        });
        if !is_back {
            continue;
        }
        operations.append(repairs_on_record(&member.name, snapshot));
        let applied = old_record(member, snapshot).map(|record| &record.revision);
        operations.append(network::await_parents(transaction, applied, |parent| {
            parent.old.was_up
        }));
        if member.is_excused {
            operations.add(UnitOperation::TryStart(member.old.unit.clone()));
            continue;
        }
        if member.old.has_unit {
            operations.add(UnitOperation::Start(member.old.unit.clone()));
        } else {
            operations.add(ContainerOperation::Start(member.name.clone()));
        }
        checks.push(Check::new(&member.name, None, return_gate(member)));
        handovers.append(stand_ins::uncover(
            &member.name,
            Some(return_gate(member)),
            snapshot,
        ));
    }
    operations.append(start_dependants(&transaction.dependants, snapshot));
    operations.add(Wait::Gates {
        checks,
        is_interruptible: false,
    });
    operations.append(handovers);
    operations
}

fn return_gate(member: &Member) -> Gate {
    member
        .gate
        .map_or(Gate::running(Duration::ZERO), Gate::for_return)
}

/// Removes the new containers, and settles which handlers are still to run.
pub fn discard(transaction: &Transaction, snapshot: &Snapshot) -> Operations {
    let mut operations = Operations::default();
    for notice in &transaction.notices {
        // The old container has been restarted, and may have a new address.
        if transaction.has_stopped_old && notice.handler.follows_restarts {
            operations.add(Note::Insist(notice.clone()));
        } else if notice.is_new {
            operations.add(Note::Withdraw(notice.clone()));
        }
    }
    for member in transaction.members.iter().rev() {
        // An old version that has not come back has no use for the clients.
        if transaction.has_stopped_old
            && member.old.was_up
            && !snapshot.state.is_held_down(&member.name)
        {
            let gate = return_gate(member);
            operations.append(stand_ins::uncover_if_well(&member.name, gate, snapshot));
        } else {
            operations.append(stand_ins::uncover(&member.name, None, snapshot));
        }
        if snapshot.unit(&member.unit()).saved_copy.is_some() {
            operations.add(UnitOperation::DiscardSaved(member.unit()));
        }
        let new = Pair::of(member, snapshot).new;
        if let Some(new) = new.filter(|new| new.has_temporary_name()) {
            operations.add(ContainerOperation::Retire(new.name.clone()));
        }
    }
    operations
}
