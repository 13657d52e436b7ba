//! `status`: what is on the node, what is wrong with it, and how it differs from the files.

use std::collections::BTreeMap;
use std::path::Path;

use super::quadlet_rows;
use super::rows::{add_trouble, container_row, record_row};
use crate::compat::flavor::FlavorName;
use crate::execute::{self, Event};
use crate::host::{Host, Result};
use crate::observe::Snapshot;
use crate::plan::Action;
use crate::render::rows::{Drift, QueuedHandler, Refused, Row, Status};
use crate::spec::definition::Kind;
use crate::spec::step::{Mode, Step, is_in_stack};
use crate::state::{State, StepRecord};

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
        let row = match &record.definition().quadlet {
            Some(quadlet) => quadlet_rows::row(host, record, quadlet, snapshot).await?,
            None => record_row(record, snapshot),
        };
        if let Some(row) = row {
            let key = (row.config_id.clone(), row.name.clone());
            rows.entry(key).or_insert(row);
        }
    }
    for trouble in snapshot.state.troubles.values() {
        let key = (trouble.config_id.clone(), trouble.name.clone());
        let row = rows
            .entry(key)
            .or_insert_with(|| Row::new(&trouble.name, &trouble.config_id, trouble.kind));
        add_trouble(row, trouble);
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
    let refused = state.refusals.values().map(|refusal| Refused {
        dir: refusal.dir.clone(),
        messages: refusal.messages.clone(),
    });
    Ok(Status {
        paused: state.paused,
        containers: rows.into_values().collect(),
        queued_handlers: queued.collect(),
        errors: unreadable.map(|part| part.message.clone()).collect(),
        refused: refused.collect(),
    })
}

/// Leaves in a status only what is about the stack in `dir`, whose steps these are.
pub fn narrow(status: &mut Status, dir: &Path, steps: &[Step]) {
    let given = std::path::absolute(dir).unwrap_or_else(|_| dir.to_owned());
    let real = given.canonicalize().unwrap_or_else(|_| given.clone());
    status.containers.retain(|row| {
        // Without `--config-id`, another directory may have the same `config_id` by chance.
        let is_of = |step: &Step| {
            let is_its_own =
                !step.config_id_is_default || step.names.contains(&row.name) || row.drift.is_some();
            step.config_id == row.config_id && is_its_own
        };
        steps.iter().any(is_of) || row.dir.as_ref().is_some_and(|own| is_in_stack(own, &real))
    });
    status
        .queued_handlers
        .retain(|queued| steps.iter().any(|step| step.config_id == queued.config_id));
    status
        .refused
        .retain(|refused| is_in_stack(&given, &refused.dir));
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
