//! The phases that put the new containers in place.

use std::collections::BTreeMap;
use std::rc::Rc;

use super::common::{Pair, Relation, is_service, old_record, rename, set_aside, start_dependants};
use super::network;
use crate::host::container::{Container, ContainerState};
use crate::observe::Snapshot;
use crate::plan::decide::{repairs, unit_work, unit_work_for};
use crate::plan::lower::{close_socket, stop, unit_operations};
use crate::plan::operation::{
    Check, ContainerOperation, Cover, Creation, Note, Operations, Recording, UnitOperation, Wait,
};
use crate::plan::{sharing, stand_ins};
use crate::spec::names::{candidate_name, previous_name};
use crate::spec::options::Limit;
use crate::state::{Edit, Member, Transaction};

/// Creates the new containers beside the old ones, which still run.
pub fn prepare(transaction: &Transaction, snapshot: &Snapshot) -> Operations {
    let mut operations = Operations::default();
    for notice in transaction.notices.iter().filter(|notice| notice.is_new) {
        operations.add(Note::Notify(notice.clone()));
    }
    let mut new_partners = BTreeMap::new();
    for member in &transaction.members {
        let revision = &member.revision;
        let old = Pair::of(member, snapshot).old;
        let stranger = old.filter(|old| !old.is_managed_by(revision.flavor()));
        operations.add(ContainerOperation::Create(Creation {
            name: candidate_name(&member.name),
            new_partners: new_partners.clone(),
            took_over: stranger.map(|stranger| stranger.id.clone()),
            ..Creation::new(revision, member.is_restored)
        }));
        new_partners.insert(member.name.clone(), candidate_name(&member.name));
        if is_service(member) && unit_work(revision, None, snapshot).text.is_some() {
            operations.add(UnitOperation::Save(member.unit()));
        }
    }
    if transaction.members.iter().any(is_service) {
        operations.add(ContainerOperation::Sync);
    }
    operations
}

/// Stops the old containers, and gives the new ones their names and units.
pub fn exchange(transaction: &Transaction, snapshot: &Snapshot) -> Operations {
    let mut operations = Operations::default();
    for member in transaction
        .members
        .iter()
        .filter(|_| transaction.network().is_none())
    {
        let pair = Pair::of(member, snapshot);
        if let Some((new, gate)) = pair
            .new
            .zip(member.gate)
            .filter(|_| !member.is_excused && member.may_roll_back)
        {
            let cover = Cover {
                revision: Rc::clone(&member.revision),
                model: new.name.clone(),
                gate,
                is_retreat: false,
            };
            operations.append(stand_ins::cover(pair.old, cover, snapshot));
        }
    }
    for member in transaction.members.iter().rev() {
        let pair = Pair::of(member, snapshot);
        if pair.is_new_in_place() {
            continue;
        }
        // One that a failed restart has left would keep the old holder on the ports.
        if pair
            .old
            .is_some_and(|old| stand_ins::obstacle(old, &member.revision, snapshot).is_some())
        {
            operations.append(stand_ins::uncover(&member.name, None, snapshot));
        }
        let unit = member.old.unit.clone();
        let stop_unit = if is_service(member) {
            Some(UnitOperation::Stop(unit))
        } else {
            member
                .old
                .has_unit
                .then_some(UnitOperation::StopAlone(unit))
        };
        match pair.old {
            Some(old) if stop_unit.is_some() || old.is_live() => {
                operations.append(stop(old, stop_unit));
            }
            _ => operations.extend(stop_unit),
        }
    }
    operations.append(network::exchange(transaction, snapshot));
    // Podman starts a guest's owner along with it. So if a boot found an old guest under its name
    // and a new owner under its own, both owners would run.
    for member in transaction.members.iter().rev() {
        let old = Pair::of(member, snapshot).old;
        if let Some(old) = old.filter(|old| !old.has_temporary_name()) {
            operations.add(set_aside(old, previous_name(&member.name), snapshot));
        }
    }
    for member in &transaction.members {
        let name = &member.name;
        // At a boot, a service's unit would run the job that takes its name, again and again.
        if !is_service(member) && snapshot.unit(&member.old.unit).text.is_some() {
            operations.add(UnitOperation::Remove(member.old.unit.clone()));
        }
        if member.old.unit != member.unit() {
            operations.append(close_socket(&member.old.unit, snapshot));
        }
        if !Pair::of(member, snapshot).is_new_in_place() {
            operations.add(rename(candidate_name(name), name.clone()));
        }
        if is_service(member) {
            let new = Pair::of(member, snapshot).new;
            let work = unit_work_for(&member.revision, new, snapshot);
            // A boot has started it with the old unit, and so without its sockets.
            let has_sockets = !member.revision.definition.settings.sockets.is_empty();
            if has_sockets
                && new.is_some_and(Container::is_live)
                && (work.text.is_some() || work.socket.is_some())
            {
                operations.add(UnitOperation::Stop(member.unit()));
            }
            operations.append(unit_operations(&member.unit(), &work));
        }
    }
    operations
}

/// Starts the new containers, and then what stopped with the old ones.
pub fn start_new(transaction: &Transaction, snapshot: &Snapshot) -> Operations {
    let mut operations = Operations::default();
    for member in transaction
        .members
        .iter()
        .filter(|member| member.gate.is_some())
    {
        let is_started = |member: &Member| member.gate.is_some();
        operations.append(network::await_parents(
            transaction,
            Some(&member.revision),
            is_started,
        ));
        let current = snapshot.containers.get(&member.name);
        if current.is_some_and(|current| current.state == ContainerState::Paused) {
            operations.add(ContainerOperation::Unpause(member.name.clone()));
        }
        if let Some(current) = current {
            operations.append(repairs(&member.revision, current, snapshot));
        }
        if member.is_excused {
            operations.add(UnitOperation::TryStart(member.unit()));
        } else {
            operations.add(UnitOperation::Start(member.unit()));
        }
    }
    operations.append(start_dependants(&transaction.dependants, snapshot));
    operations
}

/// Waits for the new containers' gates, and then gives them their stand-ins' clients.
pub fn prove(transaction: &Transaction, relation: Relation, snapshot: &Snapshot) -> Operations {
    let mut checks = Vec::new();
    let mut handovers = Operations::default();
    for member in &transaction.members {
        let Some(mut gate) = member.gate.filter(|_| !member.is_excused) else {
            continue;
        };
        // Only a run that wants this very update waits for it.
        if matches!(relation, Relation::Superseded | Relation::Unrelated) {
            gate.timeout = Limit::After(gate.settle);
        }
        checks.push(Check::new(&member.name, Some(member.unit()), gate));
        handovers.append(stand_ins::uncover(&member.name, Some(gate), snapshot));
    }
    let mut operations = Operations::of(Wait::Gates {
        checks,
        is_interruptible: relation != Relation::Own,
    });
    operations.append(handovers);
    operations
}

/// Watches the new containers through their probation.
pub fn watch(transaction: &Transaction) -> Operations {
    let judged = transaction
        .members
        .iter()
        .filter(|member| !member.is_excused);
    let checks = judged.filter_map(|it| Some(Check::new(&it.name, Some(it.unit()), it.gate?)));
    Operations::of(Wait::Probation(
        checks.filter(|it| !it.gate.probation.is_zero()).collect(),
    ))
}

/// Records the new containers, and removes what was kept for a rollback.
pub fn commit(transaction: &Transaction, snapshot: &Snapshot) -> Operations {
    let mut operations = Operations::default();
    for member in &transaction.members {
        operations.append(record_new(member, snapshot));
    }
    operations.append(network::commit(transaction, snapshot));
    operations.append(start_dependants(&transaction.dependants, snapshot));
    for member in transaction.members.iter().rev() {
        let pair = Pair::of(member, snapshot);
        let unit = member.unit();
        operations.append(stand_ins::uncover(&member.name, None, snapshot));
        if is_service(member) {
            operations.append(retire_finished_sharers(member, transaction, snapshot));
        }
        let old_unit = snapshot.unit(&member.old.unit);
        let keeps_old_unit = is_service(member) && member.old.unit == unit;
        let has_stale_schedule = member.old.unit != unit && old_unit.schedule.is_some();
        if (!keeps_old_unit && old_unit.text.is_some()) || has_stale_schedule {
            operations.add(UnitOperation::Remove(member.old.unit.clone()));
        }
        if let Some(old) = pair.old.filter(|old| old.has_temporary_name()) {
            operations.add(ContainerOperation::Retire(old.name.clone()));
        }
        if snapshot.unit(&unit).saved_copy.is_some() {
            operations.add(UnitOperation::DiscardSaved(unit.clone()));
        }
        if is_service(member) && unit_work(&member.revision, None, snapshot).remove_legacy_timer {
            operations.add(UnitOperation::RemoveLegacyTimer(unit));
        }
    }
    operations
}

/// Whatever is on record for the old container must not outlive it.
fn record_new(member: &Member, snapshot: &Snapshot) -> Operations {
    let pair = Pair::of(member, snapshot);
    if is_service(member) && !pair.is_usurped {
        return Operations::of(Recording {
            is_new: true,
            is_start_owed: pair.new.is_none(),
            ..Recording::of_commit(&member.revision)
        });
    }
    // A job is recorded when it starts.
    match old_record(member, snapshot) {
        Some(record) => Operations::of(Edit::forget(record)),
        None => Operations::default(),
    }
}

/// A finished job that shared with the old container would keep Podman from removing it.
fn retire_finished_sharers(
    member: &Member,
    transaction: &Transaction,
    snapshot: &Snapshot,
) -> Operations {
    let flavor = member.revision.flavor();
    let mut operations = Operations::default();
    for name in sharing::sharers(&member.name, flavor, &[], snapshot) {
        let Some(sharer) = snapshot.containers.get(&name) else {
            continue;
        };
        let is_job = snapshot.unit(&flavor.unit(&name)).text.is_none()
            && transaction.members.iter().all(|member| member.name != name);
        let shares_with_old = snapshot.partner_id(sharer, &member.name) == Some(&member.old.id);
        if is_job && shares_with_old && !sharer.is_live() {
            operations.add(ContainerOperation::Retire(name));
        }
    }
    operations
}
