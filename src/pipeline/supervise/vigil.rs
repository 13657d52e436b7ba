//! The alerts that come from watching the node, and not from a run.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::time::Duration;

use tokio::time::Instant;

use crate::execute::Alerts;
use crate::host::container::ContainerState;
use crate::pipeline::rows::{KEEPS_RESTARTING, LAST_RUN_FAILED};
use crate::render::rows::{Condition, Row};
use crate::render::status::notes;
use crate::spec::settings::Kind;
use crate::state::{AlertEvent, HoldReason};

/// How long a service must be down before that is told. systemd and healing mend most things sooner.
const CONFIRMATION: Duration = Duration::from_secs(3);

/// How long it must be up again before that is told.
const STEADY_SECONDS: i64 = 10;

const SERVICE_EVENTS: [AlertEvent; 2] = [AlertEvent::Down, AlertEvent::Unhealthy];

/// Watches the rows of one stack from pass to pass.
#[derive(Default)]
pub struct Vigil {
    /// Since when each name has been seen unwell.
    unwell: RefCell<BTreeMap<String, Instant>>,
}

/// What is wrong with a row, if that is worth an alert.
fn event_of(row: &Row) -> Option<AlertEvent> {
    let problem = row.problem.as_deref()?;
    let is_down = match row.kind {
        Kind::Service => row.state != Some(ContainerState::Running) || problem == KEEPS_RESTARTING,
        Kind::Quadlet => row.present == Some(false),
        _ => false,
    };
    if problem == LAST_RUN_FAILED {
        Some(AlertEvent::JobFailed)
    } else if is_down {
        Some(AlertEvent::Down)
    } else {
        (row.health == Condition::Unhealthy).then_some(AlertEvent::Unhealthy)
    }
}

impl Vigil {
    /// Tells what is new of a row. Gives the time at which it needs another look.
    pub async fn look_at(&self, row: &Row, alerts: &mut Alerts<'_>) -> Option<Instant> {
        let name = &row.name;
        let is_meant = row
            .hold
            .is_some_and(|it| it.stops_healing() && it != HoldReason::MountStopped)
            || row.on_probation;
        let unwell_since = self
            .unwell
            .borrow_mut()
            .remove(name)
            .unwrap_or_else(Instant::now);
        if let Some(event) = event_of(row).filter(|_| !is_meant) {
            self.unwell.borrow_mut().insert(name.clone(), unwell_since);
            if unwell_since.elapsed() < CONFIRMATION {
                return Some(unwell_since + CONFIRMATION);
            }
            alerts.raise(event, name, &notes(row).join("; ")).await;
            // Nothing happens when a crash loop ends.
            if row.uptime_seconds.is_some_and(|it| it < 6 * STEADY_SECONDS) {
                return Some(Instant::now() + CONFIRMATION * 2);
            }
        } else if row.problem.is_none() && alerts.stands(name, &SERVICE_EVENTS) {
            let is_unproven = matches!(row.health, Condition::Starting | Condition::NeverProbed);
            if is_unproven || row.uptime_seconds.is_some_and(|it| it < STEADY_SECONDS) {
                return Some(Instant::now() + CONFIRMATION);
            }
            let message = row
                .hold
                .filter(|_| is_meant)
                .map_or("it is running again", HoldReason::explanation);
            alerts.clear(name, &SERVICE_EVENTS, message).await;
        } else if row
            .schedule
            .as_ref()
            .is_some_and(|it| it.succeeded == Some(true))
        {
            alerts
                .clear(name, &[AlertEvent::JobFailed], "its last run has succeeded")
                .await;
        }
        None
    }
}
