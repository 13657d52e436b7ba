//! `status`: what is on the node, what is wrong with it, and how it differs from the files.

use std::collections::BTreeMap;

use crate::compat::flavor::{Flavor, FlavorName};
use crate::execute::{self, Event};
use crate::host::container::{Container, ContainerState, Health};
use crate::host::unit::UnitState;
use crate::host::{Host, Result};
use crate::observe::Snapshot;
use crate::plan::{Action, holds};
use crate::render::rows::{Condition, Drift, QueuedHandler, Row, Status};
use crate::spec::definition::Kind;
use crate::spec::step::{Mode, Step};
use crate::state::{HoldReason, Outcome, Record, State, StepRecord};

/// The rows of a status, by `config_id` and name.
type Rows = BTreeMap<(String, String), Row>;

/// The flavor that these files were applied with, if never with their own.
pub fn other_flavor(steps: &[Step], state: &State) -> Option<FlavorName> {
    let flavors: Vec<FlavorName> = state
        .steps
        .iter()
        .filter(|applied| steps.iter().any(|step| applied.is_of(step)))
        .map(|applied| applied.options.flavor)
        .collect();
    let has_own = steps
        .iter()
        .any(|step| flavors.contains(&step.options.flavor));
    flavors.first().copied().filter(|_| !has_own)
}

/// The files, to be compared with the node under the `config_id` and the options that last applied
/// them.
pub fn as_last_applied(steps: &[Step], state: &State) -> Vec<Step> {
    let mut surveyed = steps.to_vec();
    for step in &mut surveyed {
        step.mode = Mode::Survey;
        if let Some(applied) = last_applied(step, state) {
            step.config_id.clone_from(&applied.config_id);
            step.options.clone_from(&applied.options);
        }
    }
    surveyed
}

fn last_applied<'a>(step: &Step, state: &'a State) -> Option<&'a StepRecord> {
    state
        .steps
        .iter()
        .filter(|applied| applied.is_of(step) && applied.options.flavor == step.options.flavor)
        .filter(|applied| step.config_id_is_default || applied.config_id == step.config_id)
        .max_by_key(|applied| applied.dir == step.dir)
}

/// The node's status. Drift is whatever an `apply` of these steps would change, but for the work
/// that every `apply` repeats.
pub async fn status(host: &Host, steps: &[Step], snapshot: &Snapshot) -> Result<Status> {
    let mut rows = Rows::new();
    for container in snapshot.containers.values() {
        if let Some(flavor) = container.labels.flavor {
            let row = container_row(host, container, flavor, snapshot).await?;
            rows.insert((row.config_id.clone(), row.name.clone()), row);
        }
    }
    for record in snapshot.state.all_records() {
        if let Some(row) = record_row(record, snapshot) {
            let key = (row.config_id.clone(), row.name.clone());
            rows.entry(key).or_insert(row);
        }
    }
    let forecast = execute::forecast(None, steps, snapshot.clone()).await;
    add_drift(&mut rows, &forecast.events);

    let state = &snapshot.state;
    let queued = state.notifications.values().map(|queued| QueuedHandler {
        config_id: queued.config_id.clone(),
        handler: queued.handler.clone(),
        notifiers: queued.notifiers.iter().cloned().collect(),
    });
    let unreadable = state.unreadable.iter();
    Ok(Status {
        paused: state.paused,
        containers: rows.into_values().collect(),
        queued_handlers: queued.collect(),
        errors: unreadable.map(|part| part.message.clone()).collect(),
    })
}

fn add_drift(rows: &mut Rows, forecast: &[Event]) {
    for finished in forecast.iter().filter_map(Event::entry) {
        let summary = &finished.summary;
        if !finished.changed && !finished.has_failed() {
            continue;
        }
        let row = rows.entry(summary.key()).or_insert_with(|| {
            let kind = summary.kind.unwrap_or(Kind::Job);
            Row::new(&summary.name, &summary.config_id, kind)
        });
        // What the files call for says more than the recovery before it.
        if row.drift.is_none() || summary.action != Action::Recover {
            row.drift = Some(Drift {
                action: summary.action,
                reason: summary.reason.to_string(),
            });
        }
    }
}

/// The row for a service that has lost its container, or for work that failed and left none.
fn record_row(record: &Record, snapshot: &Snapshot) -> Option<Row> {
    let name = record.name();
    let mut row = Row::new(name, record.config_id(), record.revision.kind());
    row.hold = snapshot.state.holds.get(name).map(|hold| hold.reason);
    if !record.is_service() {
        let is_meant = row.hold.is_some_and(HoldReason::stops_healing);
        row.problem = Some("its last run failed".to_owned());
        return (record.outcome == Some(Outcome::Failed) && !is_meant).then_some(row);
    }
    let container = snapshot.containers.get(name);
    if container.is_some_and(|container| container.labels.flavor.is_some()) {
        return None;
    }
    let by_hand = holds::by_other_means(&record.revision.unit(), None, Some(record), snapshot);
    row.hold = row.hold.or(by_hand);
    if row.hold != Some(HoldReason::Removed) {
        row.problem = Some("its container is gone".to_owned());
    }
    row.image = record.definition().image().unwrap_or_default().to_owned();
    Some(row)
}

async fn container_row(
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
    row.state = Some(container.state);
    row.image.clone_from(&container.image);
    row.health = condition(host, container).await?;
    if container.state == ContainerState::Exited {
        row.exit_code = Some(container.exit_code);
    }
    if container.is_running() {
        row.uptime_seconds = Some((snapshot.now - container.started).num_seconds().max(0));
    }
    let named = record.and_then(|record| snapshot.images.get(record.definition().image()?));
    row.newer_image = named.filter(|id| **id != container.image_id).cloned();

    let stored = snapshot.state.holds.get(&container.name);
    let stored = stored.filter(|hold| !holds::is_lifted(hold, snapshot));
    row.hold = stored.map(|hold| hold.reason);
    if is_service && !container.is_twin() {
        let by_hand = holds::by_other_means(&unit_name, Some(container), record, snapshot);
        row.hold = row.hold.or(by_hand);
        row.unit_state = Some(unit.state);
        row.restarts = Some(0);
        if unit.loaded {
            row.restarts = Some(host.init.restarts(&unit_name).await?);
        }
        row.unit = Some(unit_name);
    }
    if record.is_some_and(|record| record.definition().overridden) {
        row.hold = row.hold.or(Some(HoldReason::Overridden));
    }
    row.problem = problem(&row, container, snapshot).map(str::to_owned);
    Ok(row)
}

async fn condition(host: &Host, container: &Container) -> Result<Condition> {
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
    if container.is_twin() {
        Some("a replacement is unfinished")
    } else if row.unit_state == Some(UnitState::Restarting) && row.restarts > Some(0) {
        Some("it keeps restarting")
    } else if is_service && !container.is_running() {
        Some("it is not running")
    } else if is_service && row.unit_state != Some(UnitState::Active) {
        Some("its unit is not active")
    } else if container.keeps_restarting(row.restarts.unwrap_or(0), snapshot.now) {
        Some("it keeps restarting")
    } else if container.health == Health::Unhealthy {
        Some("it is unhealthy")
    } else if has_failed(container, row.exit_code, snapshot) {
        Some("its last run failed")
    } else {
        None
    }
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
