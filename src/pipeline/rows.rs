//! One row of `status`, from a container, a record or a run's incident.

use std::path::Path;

use chrono::TimeDelta;

use crate::compat::flavor::Flavor;
use crate::host::container::{Container, ContainerState, Health};
use crate::host::unit::UnitState;
use crate::host::{Host, Result};
use crate::observe::Snapshot;
use crate::plan::holds;
use crate::render::rows::{Condition, Row, ScheduleRow, Undone};
use crate::spec::blueprint::Blueprint;
use crate::spec::definition::Kind;
use crate::spec::names::is_kept_image;
use crate::spec::unit_file::schedule::result_file;
use crate::state::{HoldReason, Incident, Outcome, Record, Setback};

/// The problem of a service that runs only between its crashes.
pub const KEEPS_RESTARTING: &str = "it keeps restarting";

/// The problem of a job.
pub const LAST_RUN_FAILED: &str = "its last run failed";

/// A log file is pointed out from this size on.
const LARGE_LOG_BYTES: u64 = 1_000_000_000;

/// How long after its time a scheduled job's unit may have yet to start.
const LATENESS: TimeDelta = TimeDelta::seconds(5);

/// The row for a resource, for an entry with a unit that has lost its container, or for work that
/// failed and left none.
pub async fn record_row(host: &Host, record: &Record, snapshot: &Snapshot) -> Result<Option<Row>> {
    let Some(mut row) = bare_row(record, snapshot) else {
        return Ok(None);
    };
    // A scheduled job gets a new container at its next run, so a prune is no problem.
    if snapshot.unit(&record.revision.unit()).schedule.is_some()
        && record.definition().is_scheduled()
    {
        add_schedule(host, &mut row, None, record, snapshot).await?;
        row.problem = schedule_problem(&row, snapshot).map(str::to_owned);
    }
    Ok(Some(row))
}

fn bare_row(record: &Record, snapshot: &Snapshot) -> Option<Row> {
    let name = record.name();
    let mut row = Row::new(name, record.config_id(), record.revision.kind());
    row.dir = Some(record.revision.dir.clone());
    row.hold = holds::shown(snapshot.state.holds_on(&record.revision), snapshot);
    if let Some(id) = record.definition().resource_id() {
        let is_present = snapshot.resources.contains_key(id);
        row.present = Some(is_present);
        if !is_present && row.hold != Some(HoldReason::Removed) {
            row.problem = Some("it is gone".to_owned());
        }
        return Some(row);
    }
    if !record.has_unit() {
        let is_meant = row.hold.is_some_and(HoldReason::stops_healing);
        row.problem = Some(LAST_RUN_FAILED.to_owned());
        return (record.outcome == Some(Outcome::Failed) && !is_meant).then_some(row);
    }
    let container = snapshot.containers.get(name);
    if container.is_some_and(|container| container.labels.flavor.is_some()) {
        return None;
    }
    let by_hand = holds::by_other_means(&record.revision.unit(), None, Some(record), snapshot);
    row.hold = row.hold.or(by_hand);
    if snapshot.unit(&record.revision.unit()).is_kept_down {
        row.hold = Some(HoldReason::KeptDown);
    }
    if row.hold != Some(HoldReason::Removed) {
        row.problem = Some("its container is gone".to_owned());
    }
    row.image = record.definition().image().unwrap_or_default().to_owned();
    Some(row)
}

/// Adds why the latest run left an entry undone. While an older version serves, that is no problem,
/// unless it is a pull that fails.
pub fn add_incident(row: &mut Row, incident: &Incident) {
    row.dir.get_or_insert_with(|| incident.dir.clone());
    row.undone = Some(Undone {
        why: incident.setback,
        message: incident.message.clone(),
        since: incident.since,
        attempts: incident.count,
    });
    let is_absent = row.state.is_none() && row.present != Some(true);
    let is_missed = incident.setback != Setback::Skipped || incident.kind == Kind::Service;
    if row.problem.is_none()
        && (incident.setback == Setback::PullFailed || (is_absent && is_missed))
    {
        let problem = if is_absent {
            "it could not be applied"
        } else {
            "it cannot be updated"
        };
        row.problem = Some(problem.to_owned());
    }
}

/// The row of a managed container.
pub async fn container_row(
    host: &Host,
    container: &Container,
    flavor: &Flavor,
    snapshot: &Snapshot,
) -> Result<Row> {
    let unit_name = flavor.unit(&container.name);
    let unit = snapshot.unit(&unit_name);
    let record = snapshot.record_of(container);
    let is_service = unit.text.is_some() || record.is_some_and(Record::is_service);
    let kind = if is_service { Kind::Service } else { Kind::Job };
    let mut row = Row::new(&container.name, snapshot.config_id_of(container), kind);
    row.id = Some(container.id.clone());
    row.dir = snapshot.dir_of(container).map(Path::to_owned);
    row.state = Some(container.state);
    row.image.clone_from(&container.image);
    row.image_id = Some(container.image_id.clone());
    // One that was made from an image's ID has whichever name that image had.
    if is_kept_image(&row.image)
        && let Some(image) = record.and_then(|record| record.definition().image())
    {
        image.clone_into(&mut row.image);
    }
    let staging =
        record.and_then(|record| snapshot.state.stagings.get(record.definition().image()?));
    row.staged_image = staging.and_then(|staging| staging.newer.clone());
    row.health = condition(host, container).await?;
    if container.state == ContainerState::Exited {
        row.exit_code = Some(container.exit_code);
    }
    if container.is_running() {
        row.uptime_seconds = Some((snapshot.now - container.started).num_seconds().max(0));
    }
    let named = record.and_then(|record| snapshot.images.get(record.definition().image()?));
    row.newer_image = named.filter(|id| **id != container.image_id).cloned();

    let state = &snapshot.state;
    let stored = record.map_or(state.holds_named(&container.name), |it| {
        state.holds_on(&it.revision)
    });
    row.hold = holds::shown(stored, snapshot);
    if is_service && !container.has_temporary_name() {
        let by_hand = holds::by_other_means(&unit_name, Some(container), record, snapshot);
        row.hold = row.hold.or(by_hand);
        row.unit_state = Some(unit.state);
        row.restarts = Some(0);
        if unit.loaded {
            row.restarts = Some(host.init.restarts(&unit_name).await?);
        }
        row.unit = Some(unit_name);
    }
    if let Some(record) = record.filter(|_| !container.has_temporary_name()) {
        let log = Blueprint::new(&record.revision, &container.name, &host.realm).log_file();
        row.log_bytes = log
            .and_then(|log| host.files.size(&log))
            .filter(|size| *size >= LARGE_LOG_BYTES);
        add_schedule(host, &mut row, Some(container), record, snapshot).await?;
    }
    if unit.is_kept_down {
        row.hold = Some(HoldReason::KeptDown);
    }
    if record.is_some_and(|record| record.definition().overridden) {
        row.hold = row.hold.or(Some(HoldReason::Overridden));
    }
    row.problem = problem(&row, container, snapshot).map(str::to_owned);
    Ok(row)
}

async fn add_schedule(
    host: &Host,
    row: &mut Row,
    job: Option<&Container>,
    record: &Record,
    snapshot: &Snapshot,
) -> Result<()> {
    let definition = record.definition();
    let Some(calendar) = &definition.settings.schedule else {
        return Ok(());
    };
    let unit = record.revision.unit();
    let state = snapshot.unit(&unit).state;
    // An earlier container may have made the last run. The note of one that never ended is empty.
    let ran = job.filter(|job| job.was_started());
    let noted = match ran {
        Some(_) => None,
        None => host
            .files
            .read(&result_file(record.name(), &host.realm))
            .ok(),
    };
    let started = ran.map(|job| job.started);
    let mut schedule = ScheduleRow {
        calendar: calendar.0.clone(),
        last_run: started.or(noted.as_ref().map(|note| note.modified)),
        succeeded: noted
            .filter(|note| !note.bytes.is_empty())
            .map(|note| note.bytes == b"success\n"),
        next_run: None,
        missed_run: None,
    };
    if state == UnitState::Failed {
        schedule.succeeded = Some(false);
    } else if state.is_down() && ran.is_some_and(|job| !job.is_live()) {
        // A reboot makes systemd forget a failure. One that has cut a run off leaves no exit code.
        let is_valid = |code: i32| {
            code == 0
                || definition
                    .settings
                    .exit_codes
                    .iter()
                    .any(|valid| i32::from(*valid) == code)
        };
        schedule.succeeded = Some(row.exit_code.is_some_and(is_valid));
    }
    if snapshot.unit(&unit).is_timer_on() {
        schedule.next_run = host.init.next_run(&unit).await?;
        let since = schedule.last_run.unwrap_or_default();
        let due = host.init.first_due(&unit, &calendar.0, since);
        schedule.missed_run = due.filter(|due| state.is_down() && *due + LATENESS < snapshot.now);
    }
    row.hold = row
        .hold
        .or(holds::by_other_means(&unit, job, Some(record), snapshot));
    row.unit = Some(unit);
    row.unit_state = Some(state);
    row.schedule = Some(schedule);
    Ok(())
}

/// A container's health, which tells one that has never been probed.
pub async fn condition(host: &Host, container: &Container) -> Result<Condition> {
    if container.health == Health::Starting
        && let Some(details) = host.engine.inspect(&container.id).await?
        && details.last_probe.is_none()
    {
        return Ok(Condition::NeverProbed);
    }
    Ok(container.health.into())
}

fn problem(row: &Row, container: &Container, snapshot: &Snapshot) -> Option<&'static str> {
    let is_service = row.kind == Kind::Service;
    // A container that has just crashed is down a moment before its unit says so.
    let is_between_crashes = row.unit_state.is_some_and(|state| !state.is_down())
        && container.keeps_restarting(row.restarts.unwrap_or(0), snapshot.now);
    if container.has_temporary_name() {
        Some("a replacement is unfinished")
    } else if container.has_finished() {
        None
    } else if row.schedule.is_some() {
        schedule_problem(row, snapshot)
    } else if is_between_crashes
        || (row.unit_state == Some(UnitState::Restarting) && row.restarts > Some(0))
    {
        Some(KEEPS_RESTARTING)
    } else if is_service && !container.is_running() {
        Some("it is not running")
    } else if is_service && row.unit_state != Some(UnitState::Active) {
        Some("its unit is not active")
    } else if container.health == Health::Unhealthy {
        Some("it is unhealthy")
    } else if has_failed(container, row.exit_code, snapshot) {
        Some(LAST_RUN_FAILED)
    } else {
        None
    }
}

fn schedule_problem(row: &Row, snapshot: &Snapshot) -> Option<&'static str> {
    let schedule = row.schedule.as_ref()?;
    if !snapshot.unit(row.unit.as_ref()?).is_timer_on() {
        return Some("its timer is off");
    }
    if schedule.succeeded == Some(false) {
        return Some(LAST_RUN_FAILED);
    }
    schedule.missed_run.map(|_| "it has missed a run")
}

/// Nobody has seen a detached job end, so its exit code is judged here.
fn has_failed(job: &Container, exit_code: Option<i32>, snapshot: &Snapshot) -> bool {
    let Some(record) = snapshot.record_of(job) else {
        return false;
    };
    if record.outcome == Some(Outcome::Started)
        && let (Some(code), Some(step)) = (exit_code, snapshot.state.step_of(record))
    {
        return !record.definition().accepts_exit_code(code, &step.options);
    }
    record.outcome == Some(Outcome::Failed)
}
