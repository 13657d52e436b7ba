//! What a run would do, found by rehearsing it.

use std::collections::BTreeMap;
use std::rc::Rc;

use super::context::{Author, Caller, Context};
use super::event::{Completion, Event, Finished, PULL_FORBIDDEN, Pull, PullOutcome};
use super::rehearsal::Rehearsal;
use super::run::Run;
use super::{incidents, recover, step};
use crate::host::Host;
use crate::host::engine::PullOptions;
use crate::observe::Snapshot;
use crate::observe::projects;
use crate::plan::operation::Operation;
use crate::plan::{Reason, step_record};
use crate::spec::options::PullPolicy;
use crate::spec::revision::Revision;
use crate::spec::secrets::Secrets;
use crate::spec::step::Step;
use crate::state::{Edit, FrontEnd, Item, State};

/// What a run would do if nothing failed.
#[derive(Default)]
pub struct Forecast {
    pub events: Vec<Event>,
    /// Whether it would change the node or the records of its entries.
    pub has_work: bool,
    /// Whether it has met a conflict that keeps the rest from being done.
    pub has_failed: bool,
    /// The missing images that it may need.
    pub(super) pulls: BTreeMap<String, PullOptions>,
    /// What it would leave on record.
    pub(super) state: State,
}

impl Forecast {
    /// Whether the real run would do, await and store nothing, so that these events are its own.
    pub(super) fn is_idle(&self, steps: &[Step], context: &Context<'_>) -> bool {
        let front_end = context.caller.front_end;
        let is_stored = |step| step_record::save(step, front_end, &context.snapshot()).is_none();
        let mut entries = self.events.iter().filter_map(Event::entry);
        !self.has_work
            && !self.events.iter().any(Event::is_failure)
            && !context.caller.interrupt.is_requested()
            && entries.all(|it| it.operations.is_empty())
            && steps.iter().all(is_stored)
    }

    /// The entries that it would change.
    pub fn changes(&self) -> impl Iterator<Item = &Finished> {
        let entries = self.events.iter().filter_map(Event::entry);
        entries.filter(|finished| finished.changed)
    }
}

/// Rehearses `apply`. With a host, it also finds the host's own units that would be started again.
pub async fn forecast(host: Option<&Host>, steps: &[Step], snapshot: Snapshot) -> Forecast {
    rehearse(host, steps, snapshot, true).await
}

/// As `forecast`. Without `recovers`, what interrupted runs have left is taken to be settled.
pub(super) async fn rehearse(
    host: Option<&Host>,
    steps: &[Step],
    snapshot: Snapshot,
    recovers: bool,
) -> Forecast {
    let context = Context::new(unheard_caller(), snapshot);
    let taken_over = projects::taken_over(steps, &context.snapshot());
    for (old, _) in taken_over {
        context.snapshot_mut().containers.remove(&old.name);
        context.warn(format!(
            "{} is taken over: it stops first, and runs again if the project does not come up",
            old.name
        ));
    }
    let rehearsal = Rehearsal::new(&context, host);
    let mut run = Run::new(&context, &rehearsal, steps);
    run.shows_all = true;
    if recovers && !steps.is_empty() {
        recover::recover(&run).await;
    }
    step::run_all(&run).await;

    let mut events = context.take_events();
    let mut pulls = BTreeMap::new();
    if steps.iter().all(|step| step.goal.reads_files()) {
        pulls = missing_images(&events, &context.snapshot());
    }
    events.extend(pull_events(&pulls, steps, &context.snapshot()));
    let takes_images = !context.snapshot().taken_images.is_empty();
    let edits = incidents::edits(steps, &events, &context.snapshot(), Secrets::Hidden);
    let ends_incident = edits
        .iter()
        .any(|edit| matches!(edit, Edit::Delete(Item::Incident(_))));
    Forecast {
        events,
        has_work: rehearsal.has_work() || !pulls.is_empty() || takes_images || ends_incident,
        has_failed: run.is_obstructed(),
        pulls,
        state: std::mem::take(&mut context.snapshot_mut().state),
    }
}

fn pull_events(
    missing: &BTreeMap<String, PullOptions>,
    steps: &[Step],
    snapshot: &Snapshot,
) -> Vec<Event> {
    let is_forbidden = steps
        .iter()
        .any(|step| step.options.pull == PullPolicy::Never);
    let mut events = Vec::new();
    for (image, options) in missing {
        events.push(Event::Pulled(Pull {
            error: (is_forbidden && options.service.build.is_none())
                .then(|| PULL_FORBIDDEN.to_owned()),
            ..Pull::new(image, PullOutcome::Missing)
        }));
    }
    for image in &snapshot.taken_images {
        let outcome = PullOutcome::Taken(snapshot.images[image].clone());
        events.push(Event::Pulled(Pull::new(image, outcome)));
    }
    events
}

/// The caller of a rehearsal.
pub(super) fn unheard_caller() -> Caller<'static> {
    Caller {
        front_end: FrontEnd::Cli,
        author: Author::default(),
        interrupt: Default::default(),
        secrets: Secrets::Hidden,
        listener: &(),
    }
}

/// A rescue's image counts too: when it is needed, the registry may be what has failed.
fn missing_images(events: &[Event], snapshot: &Snapshot) -> BTreeMap<String, PullOptions> {
    let mut needed: Vec<&Revision> = Vec::new();
    for finished in events.iter().filter_map(Event::entry) {
        let summary = &finished.summary;
        if finished.completion == Completion::Skipped && matches!(summary.reason, Reason::Edges(_))
        {
            needed.extend(summary.revision.as_deref());
        }
        let made = finished
            .operations
            .iter()
            .filter_map(Operation::made_revision);
        needed.extend(
            made.filter(|(_, is_restored)| !is_restored)
                .map(|(it, _)| it.as_ref()),
        );
    }
    let mut missing = BTreeMap::new();
    for definition in needed.into_iter().map(|revision| &revision.definition) {
        if let Some(image) = definition.image_to_pull()
            && !snapshot.images.contains_key(image)
        {
            missing.insert(image.to_owned(), PullOptions::from(definition));
        }
    }
    missing
}

/// The entries of a plan that is given up before anything has changed.
pub(super) fn abandon(planned: &[Event]) -> Vec<Event> {
    let mut events = Vec::new();
    for event in planned {
        let Some(entry) = event.entry() else {
            continue;
        };
        let mut entry = entry.clone();
        if entry.changed {
            entry = Finished::new(entry.summary, Completion::Skipped);
        }
        events.push(match event {
            Event::Revised(_) => Event::Revised(Rc::new(entry)),
            _ => Event::Finished(Rc::new(entry)),
        });
    }
    events
}
