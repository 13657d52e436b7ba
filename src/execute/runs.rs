//! The lesser kinds of run: a pull, healing, and an operator's commands. Each gives its events.

use super::attempt::{IfBusy, attempt};
use super::context::{Caller, Context};
use super::event::Event;
use super::forecast::{abandon, rehearse, unheard_caller};
use super::live::Live;
use super::performer::Performer;
use super::rehearsal::Rehearsal;
use super::run::Run;
use super::{alerts, keeping, rollback, step};
use crate::host::Host;
use crate::host::store::Lock;
use crate::observe::Snapshot;
use crate::plan::{Plan, Reason, healing};
use crate::spec::options::Options;
use crate::spec::step::Step;
use crate::state::{Edit, Record};

/// Passes a run's events on to the `alert` commands of its steps.
pub(super) async fn tell(host: &Host, steps: &[Step], events: &[Event], context: &Context<'_>) {
    if steps.iter().any(|step| !step.options.alert.is_empty()) {
        let snapshot = context.snapshot().clone();
        alerts::tell_of_run(host, steps, events, &snapshot, &context.caller).await;
    }
}

/// Fetches the missing images of these steps and stages the newer ones. Nothing else changes.
pub async fn pull(
    host: &Host,
    steps: &[Step],
    snapshot: Snapshot,
    caller: &Caller<'_>,
    _run_lock: &Lock,
) -> Vec<Event> {
    let Some(first) = steps.first() else {
        return Vec::new();
    };
    let options = Options {
        pull_retries: first.options.pull_retries,
        ..Options::default()
    };
    let context = Context::new(caller.clone(), snapshot);
    let live = Live::new(&context, host, &options);
    live.settle_interrupted_pulls().await;
    live.stage_images(steps, first.options.concurrency).await;
    keeping::update(host, &context, &[], &[]).await;
    live.close().await;
    let events = context.take_events();
    live.note_failed_pulls(steps, &events);
    tell(host, steps, &events, &context).await;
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
    let options = steps.first().map(|step| step.options.clone());
    let context = Context::new(caller.clone(), snapshot);
    let live = Live::new(&context, host, &options.unwrap_or_default());
    step::run_all(&Run::new(&context, &live, steps)).await;
    live.close().await;
    let events = context.take_events();
    live.note_incidents(steps, &events);
    events
}

/// Plans that are carried out one after another, such as an operator's for several names.
pub struct Orders<'a> {
    pub count: usize,
    /// The plan for the order with this number, on the node as it is at its turn.
    pub plan: &'a dyn Fn(usize, &Snapshot) -> Plan,
}

/// Carries out orders, or with `check` only rehearses them. If any is refused, none is carried out.
pub async fn run_command(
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
    let live = Live::new(&context, host, &Options::default());
    carry_out(&Run::new(&context, &live, &[]), orders).await;
    live.close().await;
    let events = context.take_events();
    let entries = events.iter().filter_map(Event::entry);
    let outdated = Vec::from_iter(
        entries
            .filter(|it| it.summary.reason == Reason::MissedRotation)
            .map(|it| &it.summary.name),
    );
    let is_meant = |user: &Record, _: &Record| outdated.iter().any(|name| *name == user.name());
    if !outdated.is_empty()
        && let Err(error) = Box::pin(rollback::catch_up(
            host,
            &context,
            &is_meant,
            Live::new(&context, host, &Options::default()),
        ))
        .await
    {
        context.error(error.message);
    }
    [events, context.take_events()].concat()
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
    let live = Live::new(&context, host, &Options::default());
    unless_busy(&context, &live, &|snapshot| {
        Plan::of_edits(name, edits(snapshot))
    })
    .await;
    context.take_events()
}

/// Makes a service that is down again with the stored copies of its config inputs, unless a run is at work on it.
pub async fn restore_inputs(
    host: &Host,
    name: &str,
    snapshot: Snapshot,
    caller: &Caller<'_>,
) -> Vec<Event> {
    let context = Context::new(caller.clone(), snapshot);
    let live = Live::new(&context, host, &Options::default());
    unless_busy(&context, &live, &|snapshot| {
        healing::on_stored_inputs(name, snapshot)
    })
    .await;
    live.give_addresses(name).await;
    live.close().await;
    context.take_events()
}

async fn unless_busy(
    context: &Context<'_>,
    live: &Live<'_>,
    make_plan: &dyn Fn(&Snapshot) -> Plan,
) {
    let plan = make_plan(&context.snapshot());
    let finished = attempt(&Run::new(context, live, &[]), plan, make_plan, IfBusy::Skip)
        .await
        .finished;
    if let Some(failure) = finished.failure {
        context.warn(failure.message);
    }
}
