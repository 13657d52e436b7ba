//! What interrupted runs have left, anywhere on the node.

use std::collections::BTreeMap;
use std::collections::BTreeSet;

use super::action::Action;
use super::decide::wanted_revision;
use super::driver;
use super::entry_plan::{Plan, Summary};
use super::lost_swaps;
use super::operation::ContainerOperation;
use super::sharing;
use crate::compat::flavor::FLAVORS;
use crate::spec::names::previous_name;

use super::operation::{Note, Operations, UnitOperation};
use super::reason::Reason;
use super::replacement::{self, Relation};
use super::swap_containers::SwapContainers;
use super::{holds, orphans};
use crate::compat::flavor::container_of;
use crate::host::container::Container;
use crate::observe::Snapshot;
use crate::spec::copies::{OWN_VALUE, secret_key};
use crate::spec::options::OnNewImage;
use crate::spec::resource::ResourceKind;
use crate::spec::revision::Revision;
use crate::spec::step::{Asker, Step};
use crate::state::{Member, Phase, Transaction};

/// An unfinished replacement, ready to enter the machine.
pub struct Recovery {
    pub transaction: Transaction,
    pub relation: Relation,
}

/// The names that have swap containers.
pub fn with_swap_containers(snapshot: &Snapshot) -> BTreeSet<String> {
    let temporary = snapshot
        .containers
        .values()
        .filter(|it| it.has_temporary_name());
    temporary.map(|it| it.base_name().to_owned()).collect()
}

/// Those names, each before the ones that it shares with: Podman removes no owner of a guest.
pub fn stray_names(steps: &[Step], snapshot: &Snapshot) -> Vec<String> {
    let mut partners = BTreeMap::new();
    for name in with_swap_containers(snapshot) {
        let own = FLAVORS
            .iter()
            .flat_map(|flavor| sharing::partners(&name, flavor, steps, snapshot));
        partners.insert(name.clone(), own.collect());
    }
    let mut names = sharing::owners_first(&partners);
    names.reverse();
    names
}

/// The replacement that is unfinished under this name, if it is for this run to take up.
pub fn recovery(name: &str, steps: &[Step], snapshot: &Snapshot) -> Option<Recovery> {
    let stored = snapshot.state.transaction_of(name).cloned();
    let transaction = &stored.or_else(|| lost_swaps::transaction(name, steps, snapshot))?;
    let mut members = transaction.members.iter();
    if members.any(|member| is_off_limits(member, transaction, steps, snapshot)) {
        return None;
    }
    let is_asked_for = steps.iter().any(|step| !step.goal.is_unattended());
    if transaction.members.is_empty()
        && snapshot.state.is_stopped(&transaction.name)
        && !is_asked_for
    {
        return None;
    }
    let relation = relation(transaction, steps, snapshot);
    if relation == Relation::Superseded && goes_as_orphan(transaction, steps, snapshot) {
        return None;
    }
    let phase = driver::phases(transaction).resume(transaction, relation, snapshot);
    Some(Recovery {
        transaction: replacement::enter(transaction, phase, None, snapshot),
        relation,
    })
}

/// Whether the run removes all that the replacement has left, and nothing is owed a start. To put
/// the old container back first would only restart its dependants.
fn goes_as_orphan(transaction: &Transaction, steps: &[Step], snapshot: &Snapshot) -> bool {
    let own = steps
        .iter()
        .find(|step| step.config_id == transaction.config_id);
    transaction.phase == Phase::Proving
        && transaction.network().is_none()
        && transaction.members.len() == 1
        && own.is_some_and(|step| {
            orphans::find(step, snapshot)
                .due
                .contains(&transaction.name)
        })
}

/// Whether an operator has stopped a member, and has not asked this run to apply it.
fn is_off_limits(
    member: &Member,
    transaction: &Transaction,
    steps: &[Step],
    snapshot: &Snapshot,
) -> bool {
    let name = &member.name;
    if snapshot.state.unreadable_about(name).is_some() {
        return true;
    }
    let is_asked_for = steps.iter().any(|step| {
        let is_in_step = step.definition(name).is_some()
            || (step.config_id == transaction.config_id && !step.names.contains(name));
        (step.goal.reads_files() && !step.goal.is_unattended() && is_in_step)
            || step.goal.returns(name)
    });
    if is_asked_for || matches!(transaction.phase, Phase::Preparing | Phase::Committing) {
        return false;
    }
    let container = snapshot.containers.get(name);
    let was_started = transaction.phase == Phase::Proving && member.gate.is_some();
    let by_hand = holds::by_other_means(&member.unit(), container, None, snapshot);
    snapshot.state.is_stopped(name) || (was_started && by_hand.is_some())
}

fn relation(transaction: &Transaction, steps: &[Step], snapshot: &Snapshot) -> Relation {
    let applying = || steps.iter().filter(|step| !step.goal.is_healing());
    let own = applying().find(|step| step.config_id == transaction.config_id);
    let mut candidates = own.into_iter().chain(applying());
    let found = candidates.find_map(|step| Some((step, step.definition(&transaction.name)?)));
    let Some((step, definition)) = found else {
        let is_orphan = own.is_some_and(|step| {
            step.goal.reads_files()
                && !step.stack_defines(&transaction.name)
                && !holds::spares_orphan(&transaction.name, step, snapshot)
        });
        return if is_orphan {
            Relation::Superseded
        } else {
            Relation::Unrelated
        };
    };
    let wanted = wanted_revision(step, definition, snapshot);
    let begun = transaction.revision();
    let is_same = begun.is_some_and(|begun| {
        is_same_update(begun, &wanted, step) && !has_newer_secret(begun, steps, snapshot)
    });
    let mut followers = transaction
        .members
        .iter()
        .filter(|member| member.name != transaction.name);
    if is_same && !followers.any(|follower| is_outdated(follower, steps, snapshot)) {
        return Relation::Wanted;
    }
    // The daemon leaves a hotfix alone until the file changes.
    let is_hotfix = begun.is_some_and(|begun| {
        begun.definition.overridden && begun.definition.file_digest == definition.file_digest
    });
    let is_held = holds::find(step, &wanted, snapshot).is_some();
    if is_held || (is_hotfix && step.goal.is_for(Asker::Daemon)) {
        Relation::Unrelated
    } else {
        Relation::Superseded
    }
}

/// Whether a member was made from a file that has changed since.
fn is_outdated(member: &Member, steps: &[Step], snapshot: &Snapshot) -> bool {
    if member.is_restored {
        return false;
    }
    let begun = &member.revision;
    let mut applying = steps.iter().filter(|step| !step.goal.is_healing());
    applying.any(|step| {
        step.definition(&member.name).is_some_and(|definition| {
            let wanted = wanted_revision(step, definition, snapshot);
            !is_same_update(begun, &wanted, step) || has_newer_secret(begun, steps, snapshot)
        })
    })
}

/// Whether the run is about to give another value to a secret that this revision uses.
fn has_newer_secret(begun: &Revision, steps: &[Step], snapshot: &Snapshot) -> bool {
    for step in steps.iter().filter(|step| step.goal.reads_files()) {
        for definition in &step.definitions {
            let secret = definition
                .resource_id()
                .filter(|id| id.kind == ResourceKind::Secret);
            let Some(used) = secret.and_then(|id| begun.contents.get(&secret_key(&id.name))) else {
                continue;
            };
            let inputs = snapshot.inputs(&step.config_id, &definition.name);
            if inputs.contents.get(OWN_VALUE) != Some(used) {
                return true;
            }
        }
    }
    false
}

fn is_same_update(begun: &Revision, wanted: &Revision, step: &Step) -> bool {
    if step.goal.goes_back() {
        return begun.version() == wanted.version();
    }
    let has_new_image = step.options.on_new_image == OnNewImage::Replace
        && !begun.image_id.is_empty()
        && !wanted.image_id.is_empty()
        && begun.image_id != wanted.image_id;
    begun.fingerprint == wanted.fingerprint && begun.kind() == wanted.kind() && !has_new_image
}

/// Clears away the swap containers of a name that has no transaction. Podman may have finished a
/// killed run's create, or held on to an old container for its guests, or the state may have been
/// lost. Whichever container has the name stays, and if none has, the old one gets it back.
pub fn strays(name: &str, steps: &[Step], snapshot: &Snapshot) -> Plan {
    let mut operations = Operations::default();
    let mut config_id = "";
    let state = &snapshot.state;
    // The run that reads its file has the say on one that is unproven.
    let is_read = steps
        .iter()
        .any(|step| step.goal.reads_files() && step.definition(name).is_some());
    let is_settled = state.transaction_of(name).is_none()
        && state.unreadable_about(name).is_none()
        && (is_read
            || !steps
                .iter()
                .any(|step| lost_swaps::unproven(name, step, snapshot).is_some()));
    let mut families = steps
        .iter()
        .map(|step| SwapContainers::of(name, step.flavor(), snapshot));
    if let Some(found) = families.find(SwapContainers::exist).filter(|_| is_settled) {
        if found.old.is_some() && found.current.is_some() {
            for guest in unfinished_guests(name, steps, snapshot) {
                operations.add(ContainerOperation::Retire(guest.name.clone()));
            }
        }
        for stray in found.new.into_iter().chain(found.old) {
            config_id = &stray.labels.config_id;
            let from = stray.name.clone();
            operations.add(if found.current.is_none() && from == previous_name(name) {
                ContainerOperation::Rename {
                    from,
                    to: name.to_owned(),
                }
            } else {
                ContainerOperation::Retire(from)
            });
        }
    }
    let action = if operations.is_empty() {
        Action::None
    } else {
        Action::Recover
    };
    let mut plan = Plan::new(Summary::new(name, config_id, action, Reason::LeftOver));
    plan.then(operations);
    plan
}

/// The guests that a killed run has created and not recorded. Nothing replaces them along with their
/// owner, so they would hold on to its old container for ever.
fn unfinished_guests<'a>(
    owner: &str,
    steps: &[Step],
    snapshot: &'a Snapshot,
) -> Vec<&'a Container> {
    let mut found = Vec::new();
    for step in steps {
        let guests = step
            .definitions
            .iter()
            .filter(|it| it.settings.is_guest_of(owner));
        let containers = guests.filter_map(|it| snapshot.containers.get(&it.name));
        found.extend(containers.filter(|it| {
            it.is_managed_by(step.flavor()) && !it.was_started() && snapshot.record_of(it).is_none()
        }));
    }
    found
}

/// Starts the units that an interrupted run stopped along with this service.
pub fn owed_starts(name: &str, snapshot: &Snapshot) -> Plan {
    let record = snapshot.state.service(name);
    let config_id = record.map(|record| record.config_id()).unwrap_or_default();
    if !snapshot.state.owed_starts.contains_key(name) {
        return Plan::new(Summary::new(
            name,
            config_id,
            Action::None,
            Reason::UpToDate,
        ));
    }
    let summary = Summary::new(name, config_id, Action::Recover, Reason::StartsOwed);
    let mut plan = Plan::new(summary);
    plan.then(Operations::of(Note::StartDependants(name.to_owned())));
    plan
}

/// Removes the files whose containers are gone.
pub fn tidy(snapshot: &Snapshot) -> Operations {
    let is_over = |name: &str| {
        snapshot.state.transaction_of(name).is_none()
            && !snapshot.family(name).any(Container::has_temporary_name)
    };
    let mut operations = Operations::default();

    for (name, unit) in &snapshot.units {
        if unit.saved_copy.is_some() && container_of(name).is_some_and(is_over) {
            operations.add(UnitOperation::DiscardSaved(name.clone()));
        }
    }
    let present: BTreeSet<&String> = snapshot.containers.values().map(|one| &one.id).collect();
    for id in &snapshot.ordered_scopes {
        if !present.contains(id) {
            operations.add(UnitOperation::ForgetScope(id.clone()));
        }
    }
    operations
}
