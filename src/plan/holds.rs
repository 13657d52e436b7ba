//! What the daemon must leave alone, because an operator or an earlier failure said so.

use serde_json::json;

use super::driver;
use super::walk::Ending;
use crate::host::container::{Container, ContainerState};
use crate::host::unit::{UnitFailure, UnitState};
use crate::observe::Snapshot;
use crate::spec::copies::{FILE_PREFIX, secret_key};
use crate::spec::definition::Kind;
use crate::spec::fingerprint::sha256;
use crate::spec::options::OnNewImage;
use crate::spec::resource::{ResourceId, ResourceKind};
use crate::spec::revision::Revision;
use crate::spec::step::{Asker, Goal, Step};
use crate::state::{Edit, HeldInputs, Hold, HoldReason, Holds, Outcome, Record};

/// A unit that has a start limit fails by itself only there: five starts, so four restarts.
const RESTARTS_AT_START_LIMIT: u32 = 4;

/// What a hold has for the digest of a file that does not exist.
pub const NO_FILE: &str = "";

/// The hold that keeps this step from converging to this revision.
pub fn find(step: &Step, wanted: &Revision, snapshot: &Snapshot) -> Option<HoldReason> {
    if is_kept_down(wanted, snapshot) {
        return Some(HoldReason::KeptDown);
    }
    let goal = &step.goal;
    if goal.returns(wanted.name()) || (goal.reads_files() && !goal.is_unattended()) {
        return None;
    }
    let mut stored = snapshot.state.holds_on(wanted).iter();
    let stands = |hold: &&Hold| !is_lifted(hold, snapshot) && applies(hold, step, wanted, snapshot);
    if let Some(hold) = stored.find(stands) {
        return Some(hold.reason);
    }
    let awaits = |reason| awaits_next_update(step, wanted, reason, snapshot);
    if awaits(HoldReason::RolledBack) || awaits(HoldReason::Reverted) {
        return Some(HoldReason::Rescued);
    }
    let record = snapshot.state.record(&wanted.config_id, wanted.name())?;
    if record.definition().file_digest != wanted.definition.file_digest {
        return None;
    }
    if record.definition().overridden && !wanted.definition.overridden {
        return Some(HoldReason::Overridden);
    }
    driver::of(record.definition()).hold_by_hand(record, snapshot)
}

/// Whether `stop --persist` keeps its unit from starting.
pub fn is_kept_down(wanted: &Revision, snapshot: &Snapshot) -> bool {
    wanted.definition.is_workload() && snapshot.unit(&wanted.unit()).is_kept_down
}

/// A hold on an entry, which lasts until its file changes.
pub fn on(wanted: &Revision, reason: HoldReason) -> Hold {
    let definition = &wanted.definition;
    Hold {
        config_id: definition.resource().map(|_| wanted.config_id.clone()),
        inputs: inputs_of(wanted).filter(|_| !reason.stops_healing()),
        ..Hold::new(wanted.name(), reason, Some(definition.file_digest.clone()))
    }
}

/// What a revision takes from outside its own file. An override says nothing of what the files want.
pub fn inputs_of(revision: &Revision) -> Option<HeldInputs> {
    let inputs = HeldInputs {
        digest: given_files(revision),
        image_id: revision.image_id.clone(),
    };
    (!revision.definition.overridden).then_some(inputs)
}

/// The digest of a revision's env files, `files` and watched paths, but for those that its own
/// container can write to. A change to these is somebody's decision.
pub fn given_files(revision: &Revision) -> String {
    let mounts = revision.definition.footprint().mounts();
    let is_writable = |path: &str| {
        path.starts_with('/')
            && mounts
                .iter()
                .any(|it| !it.is_read_only() && it.overlaps(path))
    };
    let mut digests = revision.digests.clone();
    digests.retain(|key, _| {
        key.starts_with(FILE_PREFIX)
            || !key
                .split_once(' ')
                .is_some_and(|(_, path)| is_writable(path))
    });
    sha256(json!(digests).to_string())
}

fn applies(hold: &Hold, step: &Step, wanted: &Revision, snapshot: &Snapshot) -> bool {
    if !step.goal.reads_files() {
        return hold.reason.stops_healing();
    }
    // A rotation that one user has refused is worth a new try with that user's new file.
    let is_worth_rotating = wanted
        .definition
        .resource_id()
        .is_some_and(|id| snapshot.secrets_of_edited.contains(id));
    // A resource's fingerprint leaves a secret's value out.
    let has_new_value =
        wanted.definition.resource().is_some() && has_new_inputs(hold, step, wanted);
    match (&hold.attempt, &hold.file_digest) {
        // It has failed on a secret's new value, and the return of the old one is no reason for another try.
        (Some(_), Some(digest)) if has_held_secret(wanted, snapshot) => {
            *digest == wanted.definition.file_digest && !has_new_inputs(hold, step, wanted)
        }
        (Some(failed), _) => {
            *failed == attempt(hold.reason, wanted, snapshot)
                && !is_worth_rotating
                && !has_new_value
        }
        (None, Some(digest)) => {
            let is_as_held =
                *digest == wanted.definition.file_digest && !has_new_inputs(hold, step, wanted);
            (is_as_held || is_restored_file(hold, wanted, snapshot))
                && !(hold.reason == HoldReason::Reverted && has_new_secret(wanted, snapshot))
        }
        (None, None) => true,
    }
}

/// Whether a rollback has itself rewritten the user's file, and has left the release's other inputs as they were. That is nobody's edit.
fn is_restored_file(hold: &Hold, wanted: &Revision, snapshot: &Snapshot) -> bool {
    let record = snapshot.state.record(&wanted.config_id, wanted.name());
    let (Some(applied), Some(held)) = (record.map(|it| &it.revision), &hold.inputs) else {
        return false;
    };
    hold.reason == HoldReason::Reverted
        && wanted.definition.is_in_place()
        && applied.definition.file_digest == wanted.definition.file_digest
        && inputs_of(applied) != inputs_of(wanted)
        && held.digest == given_files(wanted)
        && [&held.image_id, &applied.image_id].contains(&&wanted.image_id)
}

fn has_held_secret(wanted: &Revision, snapshot: &Snapshot) -> bool {
    let state = &snapshot.state;
    let is_used =
        |id: &ResourceId| id.kind == ResourceKind::Secret && wanted.secrets.contains_key(&id.name);
    let mut secrets = state
        .all_records()
        .filter(|it| it.definition().resource_id().is_some_and(is_used));
    secrets.any(|it| state.holds_on(&it.revision).rejected.is_some())
}

/// Whether a secret that it uses has been given another value than the one that it runs with. One that a rollback holds has
/// not: that rollback was killed before it reached this user.
fn has_new_secret(wanted: &Revision, snapshot: &Snapshot) -> bool {
    let state = &snapshot.state;
    let record = state.record(&wanted.config_id, wanted.name());
    wanted.secrets.keys().any(|name| {
        let (key, id) = (
            secret_key(name),
            ResourceId::new(ResourceKind::Secret, name),
        );
        let applied = record.and_then(|it| it.revision.contents.get(&key));
        let is_left_by_rollback = state.all_records().any(|it| {
            it.definition().resource_id() == Some(&id)
                && state.holds_on(&it.revision).has(HoldReason::Reverted)
        });
        !is_left_by_rollback
            && applied
                .zip(wanted.contents.get(&key))
                .is_some_and(|(applied, now)| applied != now)
    })
}

/// What cannot be read, or is not on the node, is nothing new.
fn has_new_inputs(hold: &Hold, step: &Step, wanted: &Revision) -> bool {
    let Some(held) = hold
        .inputs
        .as_ref()
        .filter(|_| wanted.file_environment.is_some())
    else {
        return false;
    };
    let has_new_image = step.options.on_new_image == OnNewImage::Replace
        && !wanted.image_id.is_empty()
        && wanted.image_id != held.image_id;
    has_new_image || held.digest != given_files(wanted)
}

/// Whether it is work that has been undone, for the sake of an update that is still held for this reason.
fn awaits_next_update(
    step: &Step,
    wanted: &Revision,
    reason: HoldReason,
    snapshot: &Snapshot,
) -> bool {
    let record = snapshot.state.record(&wanted.config_id, wanted.name());
    let is_undone = record.is_some_and(|it| {
        it.outcome == Some(Outcome::Undone) && it.revision.version() == wanted.version()
    });
    is_undone
        && step.definitions.iter().any(|other| {
            let hold = snapshot.state.holds_named(&other.name).rejected;
            hold.is_some_and(|it| {
                it.reason == reason && it.file_digest.as_ref() == Some(&other.file_digest)
            })
        })
}

/// Whether the daemon must keep what a rollback has brought back, although the files have no use
/// for it.
pub fn spares_orphan(name: &str, step: &Step, snapshot: &Snapshot) -> bool {
    let Some(hold) = snapshot.state.holds_named(name).rejected else {
        return false;
    };
    let file = step
        .definition(name)
        .map_or(NO_FILE, |found| &found.file_digest);
    step.goal.is_for(Asker::Daemon)
        && hold.reason == HoldReason::Reverted
        && hold.file_digest.as_deref() == Some(file)
}

/// Ends the stored holds on an entry that a run is free to converge.
pub fn release(goal: &Goal, wanted: &Revision, snapshot: &Snapshot) -> Vec<Edit> {
    let holds = snapshot.state.holds_on(wanted).iter();
    holds
        .filter(|_| goal.reads_files())
        .map(Edit::release)
        .collect()
}

/// How a held entry's turn ends, where that is no success for those that wait for it.
pub fn ending(step: &Step, wanted: &Revision, snapshot: &Snapshot) -> Option<Ending> {
    let goal = &step.goal;
    if !goal.is_healing() && is_kept_down(wanted, snapshot) {
        return Some(Ending::NotNeeded);
    }
    // A secret has gone back with all of its users, which leaves nothing half done.
    let is_secret = wanted
        .definition
        .resource_id()
        .is_some_and(|id| id.kind == ResourceKind::Secret);
    if !goal.is_for(Asker::Daemon) || is_secret {
        return None;
    }
    if let Some(hold) = snapshot.state.holds_on(wanted).rejected
        && matches!(hold.reason, HoldReason::RolledBack | HoldReason::Rescued)
        && applies(hold, step, wanted, snapshot)
    {
        return Some(Ending::Withheld);
    }
    // An edited service must not start on data that lacks this work.
    if awaits_next_update(step, wanted, HoldReason::Reverted, snapshot) {
        return Some(Ending::Withheld);
    }
    let container = snapshot.containers.get(wanted.name());
    let is_down = !container.is_some_and(Container::is_running);
    (wanted.kind() == Kind::Service && is_down).then_some(Ending::NotNeeded)
}

/// The hold for an update that is rolled back.
pub fn for_rollback(wanted: &Revision, snapshot: &Snapshot) -> Hold {
    Hold {
        attempt: Some(attempt(HoldReason::RolledBack, wanted, snapshot)),
        ..on(wanted, HoldReason::RolledBack)
    }
}

/// The hold for an entry that has failed and been rescued, unless another holds it already.
pub fn for_rescue(wanted: &Revision, snapshot: &Snapshot) -> Option<Hold> {
    let other = snapshot.state.holds_on(wanted).rejected;
    if other.is_some_and(|hold| hold.reason != HoldReason::Rescued) {
        return None;
    }
    Some(Hold {
        attempt: Some(attempt(HoldReason::Rescued, wanted, snapshot)),
        config_id: Some(wanted.config_id.clone()),
        ..on(wanted, HoldReason::Rescued)
    })
}

/// Identifies the work that has failed. Work that differs in its file, its inputs, its image or its
/// secrets is worth a new try. After a rescue, so is a new version of what the entry waits for or
/// acts on. Holds store this, so it never changes.
fn attempt(reason: HoldReason, wanted: &Revision, snapshot: &Snapshot) -> String {
    let definition = &wanted.definition;
    let image_id = definition.image().and_then(|it| snapshot.images.get(it));
    let image_id = image_id.map_or("", String::as_str);
    let mut parts = vec![
        wanted.fingerprint.as_str(),
        &definition.file_digest,
        image_id,
    ];
    if reason == HoldReason::Rescued {
        parts.insert(0, "rescued");
        let parents = definition
            .settings
            .after
            .0
            .iter()
            .map(|it| it.name.as_str());
        for name in parents.chain(definition.target()) {
            for record in snapshot.state.records_named(name) {
                parts.extend([
                    record.revision.fingerprint.as_str(),
                    &record.revision.image_id,
                ]);
            }
        }
    }
    parts.extend(wanted.secrets.values().map(String::as_str));
    parts.join(" ")
}

/// Whether a service that `stop` holds has been started by other means, such as a boot.
pub fn is_lifted(hold: &Hold, snapshot: &Snapshot) -> bool {
    matches!(hold.reason, HoldReason::Stopped | HoldReason::MountStopped)
        && is_up(&hold.name, snapshot)
}

/// The reason that `status` gives for these holds.
pub fn shown(holds: Holds<'_>, snapshot: &Snapshot) -> Option<HoldReason> {
    let standing = holds.iter().find(|hold| !is_lifted(hold, snapshot));
    standing.map(|hold| hold.reason)
}

/// Whether a service runs under its unit, or a scheduled job's timer is started.
pub fn is_up(name: &str, snapshot: &Snapshot) -> bool {
    driver::named(name, None, snapshot).is_up(name, snapshot)
}

/// What an operator has done to an applied service or scheduled job with `systemctl` or `podman`.
pub fn by_other_means(
    unit_name: &str,
    container: Option<&Container>,
    record: Option<&Record>,
    snapshot: &Snapshot,
) -> Option<HoldReason> {
    let unit = snapshot.unit(unit_name);
    let state = container.map(|container| container.state);
    if unit.masked {
        return Some(HoldReason::UnitDisabled);
    }
    if record.is_some_and(|record| record.is_start_owed) || snapshot.state.owes_start(unit_name) {
        return None;
    }
    if let Some(schedule) = &unit.schedule {
        if !schedule.is_enabled {
            return Some(HoldReason::UnitDisabled);
        }
        return (!schedule.is_waiting).then_some(HoldReason::UnitStopped);
    }
    // Playbooks retire a service by removing both, and tell us nothing.
    if unit.text.is_none() && container.is_none() {
        return Some(HoldReason::Removed);
    }
    if unit.text.is_none() {
        return Some(HoldReason::UnitDeleted);
    }
    if !unit.enabled {
        return Some(HoldReason::UnitDisabled);
    }
    // A container that answers its stop signal with an error code leaves a stopped unit failed.
    let failed_on_stop = match unit.failure {
        Some(UnitFailure::StartLimit | UnitFailure::Declined) => false,
        Some(UnitFailure::WhileStopping) => true,
        None => unit.restarts < RESTARTS_AT_START_LIMIT,
    };
    let was_stopped = match unit.state {
        UnitState::Inactive => true,
        UnitState::Failed => failed_on_stop && state == Some(ContainerState::Exited),
        _ => false,
    };
    // One that has ended as it may needs no hold to stay down.
    if was_stopped && !container.is_some_and(Container::has_finished) {
        return Some(HoldReason::UnitStopped);
    }
    (state == Some(ContainerState::Paused)).then_some(HoldReason::ContainerPaused)
}
