//! What the daemon must leave alone, because an operator or an earlier failure said so.

use super::Decision;
use super::walk::Ending;
use crate::host::container::{Container, ContainerState};
use crate::host::unit::{Unit, UnitFailure, UnitState};
use crate::model::record::{Hold, HoldReason, Record};
use crate::model::snapshot::Snapshot;
use crate::spec::definition::{Definition, Kind};
use crate::spec::step::{Mode, Step};

/// With `Restart=always`, a unit fails by itself only at its start limit: five starts, so four restarts.
const RESTARTS_AT_START_LIMIT: u32 = 4;

pub fn find(
    step: &Step,
    definition: &Definition,
    snapshot: &Snapshot,
    fingerprint: &str,
) -> Option<HoldReason> {
    if matches!(step.mode, Mode::Requested | Mode::Survey) {
        return None;
    }
    let is_same_file = |digest: &String| *digest == definition.file_digest;
    let stored = snapshot
        .state
        .holds
        .get(&definition.name)
        .filter(|hold| match hold.reason {
            // Only the update is held. What it rolled back to is still healed.
            HoldReason::RolledBack => {
                step.mode == Mode::Converge
                    && hold.attempt == Some(attempt(definition, snapshot, fingerprint))
            }
            _ => step.mode == Mode::Heal || hold.file_digest.as_ref().is_none_or(is_same_file),
        });
    if let Some(hold) = stored {
        return Some(hold.reason);
    }
    let record = snapshot
        .state
        .record(&step.config_id, &definition.name)
        .filter(|r| is_same_file(&r.definition.file_digest))?;
    if record.definition.overridden && !definition.overridden {
        return Some(HoldReason::Overridden);
    }
    let unit = snapshot.unit(&step.flavor().unit(&definition.name));
    let is_service = definition.kind() == Kind::Service;
    by_other_means(
        &unit,
        snapshot.containers.get(&definition.name),
        Some(record),
    )
    .filter(|_| is_service)
}

/// How a held entry's turn ends, where that is no success for those that wait for it.
pub fn ending(
    step: &Step,
    definition: &Definition,
    decision: &Decision,
    snapshot: &Snapshot,
) -> Option<Ending> {
    decision.hold.filter(|_| step.mode == Mode::Converge)?;
    // A `stop` takes the place of a rollback's hold, and keeps its attempt.
    let failed = snapshot
        .state
        .holds
        .get(&definition.name)
        .and_then(|hold| hold.attempt.as_ref());
    if failed == Some(&attempt(definition, snapshot, &decision.fingerprint)) {
        return Some(Ending::Withheld);
    }
    let runs = snapshot
        .containers
        .get(&definition.name)
        .is_some_and(Container::is_running);
    (definition.kind() == Kind::Service && !runs).then_some(Ending::NotNeeded)
}

/// A service that was stopped with `stop` and has been started by other means, such as a boot, is no longer held.
pub fn is_lifted(hold: &Hold, snapshot: &Snapshot) -> bool {
    hold.reason == HoldReason::Stopped && is_up(&hold.name, snapshot)
}

pub fn is_up(name: &str, snapshot: &Snapshot) -> bool {
    let flavor = snapshot
        .containers
        .get(name)
        .filter(|container| container.is_running())
        .and_then(|c| c.labels.flavor);
    flavor.is_some_and(|flavor| snapshot.unit(&flavor.unit(name)).state == UnitState::Active)
}

/// What an operator has done to an applied service with `systemctl` or `podman`.
pub fn by_other_means(
    unit: &Unit,
    container: Option<&Container>,
    record: Option<&Record>,
) -> Option<HoldReason> {
    // A container that answers its stop signal with an error code leaves a stopped unit failed.
    let failed_on_stop = container.is_some_and(|c| c.state == ContainerState::Exited)
        && match unit.failure {
            Some(UnitFailure::StartLimit) => false,
            Some(UnitFailure::WhileStopping) => true,
            None => unit.restarts < RESTARTS_AT_START_LIMIT,
        };
    let is_our_doing = record.is_some_and(|record| record.is_start_owed);
    match unit.state {
        _ if unit.masked => Some(HoldReason::UnitDisabled),
        _ if is_our_doing => None,
        _ if unit.text.is_none() => Some(HoldReason::UnitDeleted),
        _ if !unit.enabled => Some(HoldReason::UnitDisabled),
        UnitState::Inactive => Some(HoldReason::UnitStopped),
        UnitState::Failed if failed_on_stop => Some(HoldReason::UnitStopped),
        _ => container
            .filter(|container| container.state == ContainerState::Paused)
            .map(|_| HoldReason::ContainerPaused),
    }
}

/// Identifies an update. One that differs in its file, its inputs or its image is worth a new try.
pub fn attempt(definition: &Definition, snapshot: &Snapshot, fingerprint: &str) -> String {
    let image = definition
        .image()
        .and_then(|image| snapshot.images.get(image));
    format!(
        "{fingerprint} {} {}",
        definition.file_digest,
        image.map_or("", String::as_str)
    )
}
