//! The kinds of run that can be asked for. Each gives its events.

use std::collections::BTreeMap;
use std::rc::Rc;
use std::time::Duration;

use futures_util::{StreamExt, stream};

use super::attempt::{IfBusy, attempt};
use super::context::{Caller, Context};
use super::event::{Completion, Event, Finished, Pull};
use super::live::Live;
use super::performer::Performer;
use super::rehearsal::Rehearsal;
use super::run::Run;
use super::{recover, step, troubles};
use crate::host::Host;
use crate::host::engine::PullOptions;
use crate::host::store::Lock;
use crate::observe::Snapshot;
use crate::plan::operation::{ContainerOperation, Operation};
use crate::plan::{Plan, Reason};
use crate::spec::revision::Revision;
use crate::spec::secrets::Secrets;
use crate::spec::step::{Mode, Step};
use crate::state::{Edit, FrontEnd};

/// What a run would do if nothing failed.
pub struct Forecast {
    pub events: Vec<Event>,
    /// Whether it would change the node or the records of its entries.
    pub has_work: bool,
    /// Whether it has met a conflict.
    pub has_failed: bool,
    /// The missing images that it may need.
    pulls: BTreeMap<String, PullOptions>,
}

impl Forecast {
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

async fn rehearse(
    host: Option<&Host>,
    steps: &[Step],
    snapshot: Snapshot,
    recovers: bool,
) -> Forecast {
    let context = Context::new(unheard_caller(), snapshot);
    let rehearsal = Rehearsal::new(&context, host);
    let mut run = Run::new(&context, &rehearsal, steps);
    run.shows_all = true;
    if recovers && !steps.is_empty() {
        recover::recover(&run).await;
    }
    step::run_all(&run).await;

    let mut events = context.take_events();
    let mut pulls = BTreeMap::new();
    if steps.iter().all(|step| step.mode != Mode::Heal) {
        pulls = missing_images(&events, &context.snapshot());
    }
    events.extend(pulls.keys().map(|image| {
        Event::Pulled(Pull {
            image: image.clone(),
            error: None,
            duration: Duration::ZERO,
        })
    }));
    let edits = troubles::edits(steps, &events, &context.snapshot(), Secrets::Hidden);
    let ends_trouble = edits
        .iter()
        .any(|edit| matches!(edit, Edit::DeleteTrouble { .. }));
    Forecast {
        events,
        has_work: rehearsal.has_work() || !pulls.is_empty() || ends_trouble,
        has_failed: run.has_failed(),
        pulls,
    }
}

fn unheard_caller() -> Caller<'static> {
    Caller {
        front_end: FrontEnd::Cli,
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
        for operation in &finished.operations {
            if let Operation::Container(ContainerOperation::Create(creation)) = operation
                && !creation.is_restored
            {
                needed.push(&creation.revision);
            }
        }
    }
    let mut missing = BTreeMap::new();
    for definition in needed.into_iter().map(|revision| &revision.definition) {
        if let Some(image) = definition.image()
            && !snapshot.images.contains_key(image)
        {
            missing.insert(image.to_owned(), PullOptions::from(&definition.settings));
        }
    }
    missing
}

/// Makes the node match the steps. `snapshot` was taken for them, under `_run_lock`.
pub async fn apply(
    host: &Host,
    steps: &[Step],
    snapshot: Snapshot,
    caller: &Caller<'_>,
    _run_lock: &Lock,
) -> Vec<Event> {
    let Some(options) = steps.first().map(|step| &step.options) else {
        return Vec::new();
    };
    let context = Context::new(caller.clone(), snapshot);
    let live = Live::new(&context, host, options.pull_retries);
    let run = Run::new(&context, &live, steps);
    if steps.iter().any(|step| step.mode != Mode::Heal) {
        live.set_damage_aside();
    }
    // A service that an interrupted run left down does not wait for this run's checks and pulls.
    recover::recover(&run).await;

    let snapshot = context.snapshot().clone();
    let planned = rehearse(None, steps, snapshot, false).await;
    let may_begin = options.keep_going || !planned.has_failed;
    let is_ready = may_begin && pull_all(&live, &planned, options.concurrency).await;
    let mut abandoned = Vec::new();
    if is_ready || options.keep_going {
        drop(planned);
        step::run_all(&run).await;
    } else {
        abandoned = abandon(&planned.events);
    }
    live.close().await;
    let events = [context.take_events(), abandoned].concat();
    live.note_troubles(steps, &events);
    events
}

/// Says whether every image is on the node now.
async fn pull_all(performer: &dyn Performer, planned: &Forecast, concurrency: usize) -> bool {
    let pulls = stream::iter(&planned.pulls);
    let pulls = pulls.map(|(image, options)| performer.pull(image, options));
    let results: Vec<bool> = pulls.buffer_unordered(concurrency).collect().await;
    !results.contains(&false)
}

/// The entries of a plan that is given up before anything has changed.
fn abandon(planned: &[Event]) -> Vec<Event> {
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

/// Heals services while another run may be under way. It leaves unfinished work to that run.
pub async fn heal_services(
    host: &Host,
    steps: &[Step],
    snapshot: Snapshot,
    caller: &Caller<'_>,
) -> Vec<Event> {
    let planned = rehearse(None, steps, snapshot.clone(), false).await;
    if planned.changes().next().is_none() {
        return Vec::new();
    }
    let pull_retries = steps.first().map_or(0, |step| step.options.pull_retries);
    let context = Context::new(caller.clone(), snapshot);
    let live = Live::new(&context, host, pull_retries);
    step::run_all(&Run::new(&context, &live, steps)).await;
    live.close().await;
    let events = context.take_events();
    live.note_troubles(steps, &events);
    events
}

/// Plans that are carried out one after another, such as an operator's for several names.
pub struct Orders<'a> {
    pub count: usize,
    /// The plan for the order with this number, on the node as it is at its turn.
    pub plan: &'a dyn Fn(usize, &Snapshot) -> Plan,
}

/// Carries out orders, or with `check` only rehearses them. If any is refused, none is carried out.
pub async fn obey(
    host: &Host,
    orders: &Orders<'_>,
    snapshot: Snapshot,
    caller: &Caller<'_>,
    check: bool,
) -> Vec<Event> {
    let trial = Context::new(unheard_caller(), snapshot.clone());
    let rehearsal = Rehearsal::new(&trial, check.then_some(host));
    let is_refused = !carry_out(&Run::new(&trial, &rehearsal, &[]), orders).await;
    if check {
        return trial.take_events();
    }
    if is_refused {
        return abandon(&trial.take_events());
    }
    let context = Context::new(caller.clone(), snapshot);
    let live = Live::new(&context, host, 0);
    carry_out(&Run::new(&context, &live, &[]), orders).await;
    live.close().await;
    context.take_events()
}

/// Says whether all went well.
async fn carry_out(run: &Run<'_>, orders: &Orders<'_>) -> bool {
    for number in 0..orders.count {
        let make_plan = |snapshot: &Snapshot| (orders.plan)(number, snapshot);
        let plan = make_plan(&run.context.snapshot());
        run.finish(attempt(run, plan, &make_plan, IfBusy::Wait).await.finished);
    }
    !run.has_failed()
}

/// Changes what is remembered about one name, unless another run is changing that name. `edits` is
/// asked once the name is locked.
pub async fn store_edits(
    host: &Host,
    name: &str,
    edits: &dyn Fn(&Snapshot) -> Vec<Edit>,
    snapshot: Snapshot,
    caller: &Caller<'_>,
) -> Vec<Event> {
    let context = Context::new(caller.clone(), snapshot);
    let live = Live::new(&context, host, 0);
    let make_plan = |snapshot: &Snapshot| Plan::of_edits(name, edits(snapshot));
    let plan = make_plan(&context.snapshot());
    let run = Run::new(&context, &live, &[]);
    let finished = attempt(&run, plan, &make_plan, IfBusy::Skip).await.finished;
    if let Some(failure) = finished.failure {
        context.warn(failure.message);
    }
    context.take_events()
}
