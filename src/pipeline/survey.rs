//! `status`: what is on the node, what is wrong with it, and how it differs from the files.

use std::cell::LazyCell;
use std::collections::BTreeMap;
use std::path::Path;

pub use super::applied::as_last_applied;
use super::applied::{self, by_stack};
use super::rows::{KEEPS_RESTARTING, add_incident, container_row, record_row};
use super::{crashes, quadlet_rows};
use crate::compat::flavor::{FlavorName, container_of};
use crate::execute::{self, Completion, Event};
use crate::host::{Host, Result};
use crate::input::{self, Selection};
use crate::observe::{Snapshot, node};
use crate::plan::{Action, allowance};
use crate::render::rows::{Drift, QueuedHandler, Refused, Row, Status};
use crate::spec::definition::Kind;
use crate::spec::entry_id::EntryId;
use crate::spec::step::{Step, is_in_stack};
use crate::state::archive::Archive;
use crate::state::{State, StepRecord, directory};

/// The rows of a status.
type Rows = BTreeMap<EntryId, Row>;

/// The status of the stack that a selection names, or else of the node, and the status of the node
/// for its metrics. `files` are the selection's steps. Other stacks' files are read only if they
/// count.
pub async fn survey(
    host: &Host,
    selected: Option<(&Selection, Vec<Step>)>,
    wants_metrics: bool,
) -> Result<Survey> {
    let state = directory::load(host.store.as_ref())?;
    let below = selected
        .as_ref()
        .filter(|(_, files)| files.iter().all(|step| step.names.is_empty()))
        .and_then(|(selection, _)| applied::stacks_below(&selection.dir, &state));
    let selected = selected.filter(|_| below.is_none());
    let mut own = Vec::new();
    if let Some((selection, files)) = &selected {
        own = match other_flavor(files, &state) {
            Some(flavor) => {
                let mut selection = Selection::clone(selection);
                selection.options.flavor = flavor;
                as_last_applied(&input::load(&selection).steps, &state)
            }
            None => as_last_applied(files, &state),
        };
    }
    let mut steps = own.clone();
    let mut invalid = Vec::new();
    if selected.is_none() || wants_metrics {
        let is_own = |applied: &StepRecord| own.iter().any(|step| applied.is_of(step));
        let others = Vec::from_iter(state.steps.iter().filter(|it| !is_own(it)));
        for selection in applied::selections(&others, &state, &host.realm) {
            match applied::load(&selection) {
                Ok(again) => steps.extend(again),
                Err(refused) => invalid.push(refused),
            }
        }
    }
    let snapshot = node::observe(host, &steps).await?;
    let mut node = status(host, &steps, &snapshot).await?;
    node.invalid = invalid;
    let mut shown = node.clone();
    if let Some((selection, _)) = selected {
        narrow(&mut shown, &selection.dir, &own);
    }
    if let Some(stacks) = &below {
        let is_below = |dir: &Path| stacks.has_stack_of(dir);
        shown
            .containers
            .retain(|row| row.dir.as_deref().is_some_and(is_below));
        shown
            .queued_handlers
            .retain(|it| stacks.has_entry(&it.config_id, &it.handler, &state));
        shown.invalid.retain(|it| is_below(&it.dir));
    }
    Ok(Survey {
        is_above_stacks: below.is_some(),
        shown,
        node,
        cautions: allowance::cautions(&snapshot.allowance),
    })
}

/// What `survey` has found.
pub struct Survey {
    /// Whether the directory that was asked for stands for the stacks below it.
    pub is_above_stacks: bool,
    /// The part that was asked for.
    pub shown: Status,
    pub node: Status,
    /// Warnings that hold for every container.
    pub cautions: Vec<String>,
}

/// The flavor that these files were applied with, if never with their own.
fn other_flavor(steps: &[Step], state: &State) -> Option<FlavorName> {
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

/// The node's status. Drift is whatever an `apply` of these steps would change, but for the work
/// that every `apply` repeats.
pub async fn status(host: &Host, steps: &[Step], snapshot: &Snapshot) -> Result<Status> {
    let mut rows = Rows::new();
    for container in snapshot.containers.values() {
        let is_kept =
            container.has_temporary_name() && snapshot.state.is_on_probation(container.base_name());
        if let Some(flavor) = container.labels.flavor.filter(|_| !is_kept) {
            let row = container_row(host, container, flavor, snapshot).await?;
            rows.insert(EntryId::new(&row.config_id, &row.name), row);
        }
    }
    for record in snapshot.state.all_records() {
        let row = match quadlet_rows::row(host, record, snapshot).await? {
            None => record_row(host, record, snapshot).await?,
            generated => generated,
        };
        if let Some(row) = row {
            let key = EntryId::new(&row.config_id, &row.name);
            rows.entry(key).or_insert(row);
        }
    }
    add_bare_timers(&mut rows, snapshot);
    for incident in snapshot.state.incidents.values() {
        let key = EntryId::new(&incident.config_id, &incident.name);
        let row = rows
            .entry(key)
            .or_insert_with(|| Row::new(&incident.name, &incident.config_id, incident.kind));
        add_incident(row, incident);
    }
    let ledger = LazyCell::new(|| Archive(host.store.as_ref()).ledger().unwrap_or_default());
    for row in rows.values_mut() {
        row.staged_image_rejected = row
            .staged_image
            .as_ref()
            .and_then(|id| ledger.images.get(id))
            .is_some_and(|it| it.is_rejected);
        row.on_probation = snapshot.state.is_on_probation(&row.name);
        // A start on purpose resets the count, and so clears a service.
        if row.problem.is_none()
            && row.restarts >= Some(crashes::HABIT as u32)
            && crashes::is_habit(&host.init.crashes(row.unit.as_slice()), snapshot.now)
        {
            row.problem = Some(KEEPS_RESTARTING.to_owned());
        }
    }
    for stack in by_stack(steps.to_vec()) {
        let forecast = execute::forecast(None, &stack, snapshot.clone()).await;
        add_drift(&mut rows, &forecast.events, &snapshot.state);
    }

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
    let generations = Archive(host.store.as_ref()).numbers().unwrap_or_default();
    Ok(Status {
        release: env!("CARGO_PKG_VERSION"),
        generation: generations.last().copied(),
        invalid: Vec::new(),
        paused: state.paused,
        containers: rows.into_values().collect(),
        queued_handlers: queued.collect(),
        errors: unreadable.map(|part| part.message.clone()).collect(),
        refused: refused.collect(),
    })
}

/// A scheduled job that has lost both its container and its record is known by its timer alone.
fn add_bare_timers(rows: &mut Rows, snapshot: &Snapshot) {
    for (unit, found) in &snapshot.units {
        if let Some(name) = container_of(unit).filter(|_| found.schedule.is_some())
            && rows.values().all(|row| row.name != name)
        {
            let mut row = Row::new(name, "", Kind::Job);
            row.problem = Some("its container is gone, and so is its record".to_owned());
            rows.insert(EntryId::new("", name), row);
        }
    }
}

/// Leaves in a status only what is about the stack in `dir`, whose steps these are.
fn narrow(status: &mut Status, dir: &Path, steps: &[Step]) {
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
    status.invalid.clear();
    status
        .refused
        .retain(|refused| is_in_stack(&given, &refused.dir));
}

fn add_drift(rows: &mut Rows, forecast: &[Event], state: &State) {
    for finished in forecast.iter().filter_map(Event::entry) {
        let summary = &finished.summary;
        // A definition's file may outlast its move to another format.
        if state.entry_named(&summary.name) != summary.name {
            continue;
        }
        if !finished.changed && !finished.has_failed() {
            if let Some(row) = rows.get_mut(&summary.id()) {
                row.compared |= finished.completion != Completion::Skipped;
            }
            continue;
        }
        let row = rows.entry(summary.id()).or_insert_with(|| {
            let kind = summary.kind.unwrap_or(Kind::Job);
            Row::new(&summary.name, &summary.config_id, kind)
        });
        row.compared = true;
        row.dir = row
            .dir
            .take()
            .or_else(|| Some(summary.revision.as_ref()?.dir.clone()));
        // What the files call for says more than the recovery before it.
        if row.drift.is_none() || summary.action != Action::Recover {
            row.drift = Some(Drift {
                action: summary.action,
                reason: summary.reason.to_string(),
            });
        }
    }
}
