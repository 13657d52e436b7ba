//! The row of `status` for a Quadlet unit.

use super::rows::{KEEPS_RESTARTING, LAST_RUN_FAILED, condition};
use crate::host::container::Health;
use crate::host::unit::UnitState;
use crate::host::{Host, Result};
use crate::observe::Snapshot;
use crate::plan::driver::Driver;
use crate::plan::driver::quadlet::drift;
use crate::plan::holds;
use crate::render::rows::Row;
use crate::spec::definition::Kind;
use crate::spec::quadlet::{Quadlet, Role};
use crate::state::{HoldReason, Outcome, Record};

/// A service counts as one of the other format does. A job that ended well has no row.
pub async fn row(host: &Host, record: &Record, snapshot: &Snapshot) -> Result<Option<Row>> {
    let Some(quadlet) = record.definition().quadlet() else {
        return Ok(None);
    };
    let runner = &quadlet.runner;
    let unit = snapshot.unit(&runner.unit);
    let is_idle = runner.role == Role::OnCall || snapshot.is_passed_over(quadlet);
    let is_job = runner.role == Role::Job || is_idle;
    let is_container = runner.role == Role::Service && runner.container.is_some() && !is_idle;
    let kind = if is_container {
        Kind::Service
    } else {
        Kind::Quadlet
    };
    let mut row = Row::new(record.name(), record.config_id(), kind);
    row.dir = Some(record.revision.dir.clone());
    row.unit = Some(runner.unit.clone());
    row.unit_state = Some(unit.state);
    row.image = record.definition().image().unwrap_or_default().to_owned();
    row.hold = holds::shown(snapshot.state.holds_on(&record.revision), snapshot)
        .or(quadlet.hold_by_hand(record, snapshot));
    if unit.is_kept_down {
        row.hold = Some(HoldReason::KeptDown);
    }
    if !is_container && !is_job {
        row.present = Some(drift::is_up(quadlet, snapshot));
    }
    if let Some(container) = snapshot.container_of(runner) {
        row.id = Some(container.id.clone());
        row.state = Some(container.state);
        row.image_id = Some(container.image_id.clone());
        row.health = condition(host, container).await?;
        row.uptime_seconds = container
            .is_running()
            .then(|| (snapshot.now - container.started).num_seconds().max(0));
        let named = snapshot.images.get(&row.image);
        row.newer_image = named.filter(|id| **id != container.image_id).cloned();
        row.staged_image = snapshot.staged_image(&row.image).cloned();
    }
    if is_container {
        row.restarts = Some(host.init.restarts(&runner.unit).await?);
    }
    if row.hold != Some(HoldReason::Removed) {
        row.problem = problem(&row, record, quadlet, snapshot).map(str::to_owned);
    }
    Ok((!is_job || row.problem.is_some() || row.hold.is_some()).then_some(row))
}

fn problem(
    row: &Row,
    record: &Record,
    quadlet: &Quadlet,
    snapshot: &Snapshot,
) -> Option<&'static str> {
    let runner = &quadlet.runner;
    let unit = snapshot.unit(&runner.unit);
    let container = snapshot.container_of(runner);
    let restarts = row.restarts.unwrap_or(0);
    let applied_image = &record.revision.image_id;
    let has_other_image =
        container.is_some_and(|one| !applied_image.is_empty() && one.image_id != *applied_image);
    let installed = quadlet.shape_in(&snapshot.quadlet_files);
    if snapshot.state.is_on_probation(record.name()) {
        None
    } else if snapshot.state.transaction_of(record.name()).is_some() {
        Some("a replacement is unfinished")
    } else if unit.text.is_some() {
        Some("a unit file hides its generated unit")
    } else if !unit.loaded {
        Some("systemd has no unit for it, so it would not come back from a crash or a boot")
    } else if runner.role == Role::OnCall || (snapshot.is_manual(quadlet) && unit.state.is_down()) {
        (unit.state == UnitState::Failed).then_some(LAST_RUN_FAILED)
    } else if snapshot.is_passed_over(quadlet) {
        None
    } else if runner.role == Role::Job {
        (record.outcome == Some(Outcome::Failed)).then_some(LAST_RUN_FAILED)
    } else if (unit.state != UnitState::Active && !unit.state.is_down() && restarts > 0)
        || container.is_some_and(|one| one.keeps_restarting(restarts, snapshot.now))
    {
        Some(KEEPS_RESTARTING)
    } else if !drift::is_up(quadlet, snapshot) {
        Some(if runner.role == Role::Resource {
            "it is gone"
        } else {
            "it is not running"
        })
    } else if container.is_some_and(|one| one.health == Health::Unhealthy) {
        Some("it is unhealthy")
    } else if has_other_image && !quadlet.updates_itself() {
        Some("it has restarted onto another image, with no gate")
    } else if drift::runs_other_command(quadlet, snapshot)
        || drift::has_other_subnet(quadlet, snapshot)
    {
        Some("what runs is not what was applied")
    } else if installed != quadlet.shape() {
        Some("its installed files were edited, which its next restart puts in effect")
    } else {
        None
    }
}
