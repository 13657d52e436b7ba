//! What interrupted runs have left, anywhere on the node.

use std::time::Duration;

use super::action::Action;
use super::decide::wanted_revision;
use super::entry_plan::{Plan, Summary};
use super::operation::{Note, Operations};
use super::reason::Reason;
use super::replacement::{self, Relation};
use super::{driver, holds, lost_swaps, orphans};
use crate::observe::Snapshot;
use crate::spec::copies::{OWN_VALUE, secret_key};
use crate::spec::gate::PROBATION;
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

/// The replacement that is unfinished under this name, if it is for this run to take up.
pub fn recovery(name: &str, steps: &[Step], snapshot: &Snapshot) -> Option<Recovery> {
    let stored = snapshot.state.transaction_of(name).cloned();
    let mut transaction = stored.or_else(|| lost_swaps::transaction(name, steps, snapshot))?;
    // An operator may think of the key only once a migration is under way.
    for definition in steps
        .iter()
        .filter(|it| it.goal.reads_files())
        .flat_map(|it| &it.definitions)
    {
        if definition.settings.rollback == Some(false) {
            transaction.forbid_rollback(&definition.name);
        }
    }
    let transaction = &transaction;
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
    let phases = driver::phases(transaction);
    let mut phase = phases.resume(transaction, relation, snapshot);
    let is_on_probation = transaction.phase == Phase::Probation;
    // Nobody wants to wait for a verdict on what they are rolling back.
    let is_given_up = relation == Relation::Superseded
        && steps
            .iter()
            .any(|step| step.goal.returns(&transaction.name));
    if is_on_probation && is_given_up && phases.obstacle(transaction, snapshot).is_none() {
        phase = Phase::RollingBack;
    }
    let mut resumed = replacement::enter(transaction, phase, None, snapshot);
    let uptime = shortest_uptime(transaction, snapshot);
    for gate in resumed.gates_mut() {
        if is_on_probation && uptime >= gate.probation {
            // It needs only a last look.
            gate.probation = gate.probation.min(Duration::from_millis(1));
        } else if relation == Relation::Superseded {
            gate.probation = gate.probation.min(PROBATION);
        }
    }
    Some(Recovery {
        transaction: resumed,
        relation,
    })
}

/// For how long all of a replacement's new containers have run without a break.
fn shortest_uptime(transaction: &Transaction, snapshot: &Snapshot) -> Duration {
    let uptimes = transaction.services().map(|revision| {
        let container = snapshot
            .containers
            .get(revision.definition.container_name()?)?;
        (snapshot.now - container.started)
            .to_std()
            .ok()
            .filter(|_| container.is_running())
    });
    uptimes.min().flatten().unwrap_or_default()
}

/// Whether the run removes all that the replacement has left, and nothing is owed a start. To put
/// the old container back first would only restart its dependants.
fn goes_as_orphan(transaction: &Transaction, steps: &[Step], snapshot: &Snapshot) -> bool {
    let own = steps
        .iter()
        .find(|step| step.config_id == transaction.config_id);
    transaction.phase.is_judging()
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
    let was_started = transaction.phase.is_judging() && member.gate.is_some();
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
            // Another stack may have the same `config_id`.
            let dir = transaction.revision().map(|it| it.dir.as_path());
            step.goal.reads_files()
                && orphans::is_from_here(dir, step, snapshot)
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
