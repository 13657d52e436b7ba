//! What the phases do for a network that is made again while its services are down.

use std::collections::BTreeSet;
use std::rc::Rc;

use super::common::{Pair, old_record};
use crate::host::container::Container;
use crate::host::resource::Existing;
use crate::observe::Snapshot;
use crate::plan::decide::attach;
use crate::plan::effect;
use crate::plan::lower::stop;
use crate::plan::operation::{
    Check, Operation, Operations, Recording, ResourceOperation, UnitOperation, Wait,
};
use crate::spec::revision::Revision;
use crate::spec::settings::Settings;
use crate::state::{Member, NetworkChange, Transaction};

/// Puts the new network in place, and attaches the new containers.
pub fn exchange(transaction: &Transaction, snapshot: &Snapshot) -> Operations {
    let Some(change) = transaction.network() else {
        return Operations::default();
    };
    let mut users = jobs(transaction, snapshot);
    for member in &transaction.members {
        let new = Pair::of(member, snapshot).new;
        users.extend(new.map(|new| (new, &member.revision.definition.settings)));
    }
    let is_in_place = found(change, snapshot).is_some_and(|found| is_new(found, change));
    let making = (!is_in_place).then(|| ResourceOperation::Create(Rc::clone(&change.new)));
    rewire(change, making, users, snapshot)
}

/// Puts the old network back, and attaches the old containers. It follows `earlier`, which stop
/// the new containers and give the old ones their names.
pub fn roll_back(
    transaction: &Transaction,
    earlier: &Operations,
    snapshot: &Snapshot,
) -> Operations {
    let Some(change) = transaction.network() else {
        return Operations::default();
    };
    let mut renamed = snapshot.clone();
    for operation in &earlier.0 {
        if let Operation::Container(operation) = operation {
            effect::of_container(operation, &mut renamed);
        }
    }
    let snapshot = &renamed;
    let is_in_place = is_old_in_place(transaction, snapshot);
    let mut operations = Operations::default();
    let mut users = jobs(transaction, snapshot);
    for member in transaction.members.iter().rev() {
        let Some(old) = Pair::of(member, snapshot).old else {
            continue;
        };
        // A boot may have started it without its network.
        if old.is_live() && !(is_in_place && old.is_attached_to(&change.old.id.name)) {
            operations.append(stop(
                old,
                Some(UnitOperation::Stop(member.old.unit.clone())),
            ));
        }
        let revision = old_record(member, snapshot).map_or(&member.revision, |it| &it.revision);
        users.push((old, &revision.definition.settings));
    }
    let making = (!is_in_place).then(|| ResourceOperation::Restore {
        resource: Rc::new(change.old.clone()),
        content: None,
    });
    operations.append(rewire(change, making, users, snapshot));
    operations
}

/// Whether there is no network to put back.
pub fn is_old_in_place(transaction: &Transaction, snapshot: &Snapshot) -> bool {
    let change = transaction.network();
    change.is_none_or(|change| found(change, snapshot).is_some_and(|found| !is_new(found, change)))
}

/// Records the new network. A start that has failed has kept the later members from theirs.
pub fn commit(transaction: &Transaction, snapshot: &Snapshot) -> Operations {
    let Some(change) = transaction.network() else {
        return Operations::default();
    };
    let mut operations = Operations::of(Recording::of_commit(&change.new));
    for member in transaction
        .members
        .iter()
        .filter(|member| member.gate.is_some())
    {
        let new = Pair::of(member, snapshot).new;
        let is_untried = new.is_some_and(|new| !new.was_started())
            && snapshot.unit(&member.unit()).state.is_down();
        if is_untried && !snapshot.state.is_stopped(&member.name) {
            operations.add(UnitOperation::TryStart(member.unit()));
        }
    }
    operations
}

/// A whole stack starts at once here, so a service waits for the members that it needs healthy.
/// `is_started` picks the members that the phase starts.
pub fn await_parents(
    transaction: &Transaction,
    revision: Option<&Rc<Revision>>,
    is_started: fn(&Member) -> bool,
) -> Operations {
    let mut operations = Operations::default();
    let Some(revision) = revision.filter(|_| transaction.network().is_some()) else {
        return operations;
    };
    for wait in &revision.definition.boot_healthy {
        let parent = transaction
            .members
            .iter()
            .find(|member| member.name == wait.name);
        if let Some(parent) = parent.filter(|parent| is_started(parent) && !parent.is_excused) {
            let checks = vec![Check::of_parent(wait, Some(parent.unit()))];
            operations.add(Wait::Gates {
                checks,
                is_interruptible: false,
            });
        }
    }
    operations
}

fn found<'a>(change: &NetworkChange, snapshot: &'a Snapshot) -> Option<&'a Existing> {
    snapshot.resources.get(&change.old.id)
}

fn is_new(found: &Existing, change: &NetworkChange) -> bool {
    found.has_fingerprint(&change.new.fingerprint)
}

/// The managed containers that are no members, each with what it was made from.
fn jobs<'a>(
    transaction: &Transaction,
    snapshot: &'a Snapshot,
) -> Vec<(&'a Container, &'a Settings)> {
    let members = BTreeSet::from_iter(transaction.names());
    let others = snapshot
        .containers
        .values()
        .filter(|one| !members.contains(one.base_name()));
    others
        .filter_map(|one| Some((one, snapshot.settings_of(one)?)))
        .collect()
}

/// Makes the network anew if there is a `making`, and attaches those of `users` that ask for it.
/// A stranger that has come since is not detached, and so keeps the network from being removed.
fn rewire(
    change: &NetworkChange,
    making: Option<ResourceOperation>,
    users: Vec<(&Container, &Settings)>,
    snapshot: &Snapshot,
) -> Operations {
    let id = &change.old.id;
    let mut operations = Operations::default();
    let is_remade = making.is_some();
    if let Some(making) = making {
        for container in snapshot
            .attached_to(&id.name)
            .filter(|one| one.labels.flavor.is_some())
        {
            operations.add(ResourceOperation::Detach {
                container: container.name.clone(),
                network: id.name.clone(),
            });
        }
        if snapshot.resources.contains_key(id) {
            operations.add(ResourceOperation::Remove(id.clone()));
        }
        operations.add(making);
    }
    for (container, settings) in users {
        let mut container = container.clone();
        if is_remade {
            container.networks.clear();
        }
        operations.append(attach(&container, &id.name, settings));
    }
    operations
}
