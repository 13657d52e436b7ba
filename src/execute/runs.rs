//! The kinds of run that can be asked for, but for a rollback. Each gives its events.

use std::path::Path;
use std::rc::Rc;

use futures_util::{StreamExt, stream};

use super::attempt::{IfBusy, attempt};
use super::context::{Caller, Context};
use super::data;
use super::event::Event;
use super::forecast::{Forecast, abandon, rehearse, unheard_caller};
use super::generations::{Recorder, is_tidying, note_setback};
use super::keeper::Keeper;
use super::live::{Live, has_decided_trial};
use super::performer::Performer;
use super::rehearsal::Rehearsal;
use super::rollback::move_in;
use super::run::Run;
use super::{alerts, keeping, recover, rollback, step};
use crate::host::store::Lock;
use crate::host::{Host, Result};
use crate::observe::Snapshot;
use crate::plan::rollback::{behind_rotations, is_rotated, splits};
use crate::plan::{Plan, Reason, healing};
use crate::spec::entry_id::EntryId;
use crate::spec::options::Options;
use crate::spec::revision::Revision;
use crate::spec::step::{Asker, Step};
use crate::state::archive::Archive;
use crate::state::generation::{AS_FOUND, Generation, Inventory};
use crate::state::{Edit, Phase, Record, Transaction};

/// Makes the node match the steps. `snapshot` was taken for them, under `_run_lock`.
pub async fn apply(
    host: &Host,
    steps: &[Step],
    snapshot: Snapshot,
    caller: &Caller<'_>,
    _run_lock: &Lock,
) -> Vec<Event> {
    let before_killed_run = before_killed_run(host, &snapshot);
    apply_after(host, steps, snapshot, caller, before_killed_run.as_ref()).await
}

/// What a killed run found, if it has left a probation or a rotation unfinished. That is the newest
/// generation, since the run did not live to record another.
fn before_killed_run(host: &Host, snapshot: &Snapshot) -> Option<Generation> {
    let state = &snapshot.state;
    let records = Vec::from_iter(state.all_records());
    let is_split = !splits(&records, snapshot).is_empty();
    if state.transactions.is_empty() && !is_split {
        return None;
    }
    let archive = Archive(host.store.as_ref());
    let latest = archive.latest().ok()??;
    let is_judging = state
        .transactions
        .values()
        .any(|it| it.phase == Phase::Probation || it.has_files_in_place());
    let is_rotating = records.iter().any(|it| is_rotated(it, &latest.inventory));
    let has_left_split = is_split && archive.under_way().is_some();
    (is_judging || is_rotating || has_left_split).then_some(latest)
}

/// Whether a killed run has left something to take back, which no plan shows.
pub fn is_undo_owed(host: &Host, snapshot: &Snapshot) -> bool {
    let archive = Archive(host.store.as_ref());
    archive.owed_undo().is_some()
        || has_decided_trial(host, &snapshot.state)
        || (archive.under_way().is_some()
            && snapshot.state.transactions.is_empty()
            && before_killed_run(host, snapshot).is_some())
}

/// Takes back the pods that a killed run of these steps has left half done, and guards the services that it has not reached.
pub async fn undo_killed_run(
    host: &Host,
    steps: &[Step],
    snapshot: Snapshot,
    caller: &Caller<'_>,
    origin: &Inventory,
) -> Result<Vec<Event>> {
    let context = Context::new(caller.clone(), snapshot);
    let live = Live::new(&context, host, &Options::default());
    rollback::undo_remains(host, &Run::new(&context, &live, steps), origin).await?;
    live.guard_unreached(steps, true).await;
    live.close().await;
    live.dismiss_guard().await;
    Ok(context.take_events())
}

/// The same after a run that was killed, and that had found the node as this generation has it. The
/// caller holds the run lock.
pub async fn apply_after(
    host: &Host,
    steps: &[Step],
    snapshot: Snapshot,
    caller: &Caller<'_>,
    before_killed_run: Option<&Generation>,
) -> Vec<Event> {
    let Some(options) = steps.first().map(|step| &step.options) else {
        return Vec::new();
    };
    let context = Context::new(caller.clone(), snapshot);
    let live = Live::guarded(&context, host, options);
    let mut run = Run::new(&context, &live, steps);
    run.keeper = Some(Keeper::new(host));
    let archive = Archive(host.store.as_ref());
    let owed = archive.owed_undo();
    let before_failure = owed
        .as_ref()
        .and_then(|it| archive.generation(it.generation).ok()?);
    let before_killed_run = before_failure.as_ref().or(before_killed_run);
    let reads_files = steps.iter().any(|step| step.goal.reads_files());
    if reads_files {
        live.set_damage_aside();
        live.keep_private().await;
        let migrated = std::mem::take(&mut context.snapshot_mut().unstored);
        migrated.into_iter().for_each(|edit| run.store(edit));
        // No generation says what an unfinished replacement has replaced, and soon nothing would.
        let is_unrecorded = archive.numbers().is_ok_and(|all| all.is_empty());
        if is_unrecorded && !context.snapshot().state.transactions.is_empty() {
            Recorder::begin(host, &run, &Forecast::default(), AS_FOUND, Vec::new()).await;
        }
    }
    live.settle_interrupted_pulls().await;
    let begun = Vec::from_iter(
        context
            .snapshot()
            .state
            .transactions
            .values()
            .flat_map(Transaction::services)
            .cloned(),
    );
    // A service that an interrupted run left down does not wait for this run's checks and pulls.
    recover::recover(&run).await;
    if let Some(owed) = &owed {
        recover::hold_back_after(&run, &owed.failed);
    }
    live.end_trials(&[]).await;
    if !begun.is_empty() {
        keeping::update(host, &context, &begun, &[]).await;
    }

    let snapshot = context.snapshot().clone();
    let planned = rehearse(None, steps, snapshot, false).await;
    let may_begin = options.keep_going || !planned.has_failed;
    let has_images = may_begin && pull_all(&live, &planned, options.concurrency).await;
    let mut is_ready = has_images || options.keep_going;
    if is_ready && reads_files {
        let snapshot = context.snapshot().clone();
        for event in Box::pin(data::forecast::of_run(host, &planned, steps, &snapshot)).await {
            if let Event::Error(refusal) = event {
                run.fail(refusal);
                is_ready = false;
            }
        }
    }
    let is_requested = steps.iter().all(|step| step.goal.is_for(Asker::Operator));
    let is_atomic = options.atomic && is_requested;
    let mut recorder = None;
    if is_ready && reads_files {
        let renamed = std::mem::take(&mut context.snapshot_mut().followed_renames);
        renamed.into_iter().for_each(|edit| run.store(edit));
    }
    if is_ready && reads_files && (planned.has_work || run.changes() > 0) {
        let renames = context
            .snapshot()
            .claims
            .renames
            .iter()
            .filter(|_| options.rollback)
            .cloned()
            .collect();
        let recorder =
            recorder.insert(Recorder::begin(host, &run, &planned, &describe(steps), renames).await);
        if let Some(keeper) = &run.keeper {
            keeper.origin.set(recorder.found_in);
            let is_new_version = |it: &&Rc<Revision>| {
                recorder
                    .origin
                    .records
                    .get(&EntryId::new(&it.config_id, it.name()))
                    .is_none_or(|then| then.revision.version() != it.version())
            };
            let revisions = planned
                .changes()
                .flat_map(|it| &it.summary.revision)
                .filter(|it| it.definition.stays_up());
            keeper.changing.replace(
                revisions
                    .filter(is_new_version)
                    .map(|it| EntryId::new(&it.config_id, it.name()))
                    .collect(),
            );
        }
        // Without it, only a later run's gate is the weaker.
        let _ = archive.set_seen_healthy(context.snapshot().lately_healthy.clone());
        if is_atomic {
            recorder.make_atomic(&steps[0].dir, &planned);
        }
        is_ready = live.take_staged_images(!is_requested).await;
    }
    if is_ready && let Err(error) = Box::pin(move_in::begin(host, &context, &live, steps)).await {
        run.fail(error.message);
        is_ready = false;
    }
    let mut abandoned = Vec::new();
    if is_ready
        && run.changes() == 0
        && !run.has_failed()
        && run.settled.borrow().is_empty()
        && planned.is_idle(steps, &context)
    {
        planned
            .events
            .into_iter()
            .for_each(|event| context.emit(event));
    } else if is_ready {
        drop(planned);
        step::run_all(&run).await;
    } else {
        abandoned = abandon(&planned.events);
    }
    if let Some(recorder) = &recorder
        && let Err(error) = Box::pin(data::verdict::judge(
            host,
            &run,
            &recorder.origin,
            is_atomic,
        ))
        .await
    {
        run.fail(error.message);
    }
    step::start_those_aside(&run, &[]).await;
    if run.has_failed() || !is_ready {
        live.keep_predecessors(steps).await;
    }
    if reads_files && is_ready && run.has_failed() {
        live.keep_unreached_inputs(steps).await;
    }
    if reads_files {
        live.guard_unreached(steps, run.has_failed() || !is_ready)
            .await;
        live.store_config_inputs().await;
    }
    live.close().await;
    let mut events = [context.take_events(), abandoned].concat();
    live.note_incidents(steps, &events);
    live.note_failed_pulls(steps, &events);

    let has_failed = run.has_failed() || !has_images || !is_ready;
    let origin = before_killed_run
        .map(|it| &it.inventory)
        .or(recorder.as_ref().map(|it| &it.origin));
    // A shutdown takes the engine away before the run can take anything back. It then ends as a killed one does, and
    // leaves the next run to do that.
    let mut is_cut_short = false;
    if let Some(origin) = origin.filter(|_| !(is_atomic && has_failed && recorder.is_some())) {
        let is_undone = rollback::undo_consequences(host, &run, origin).await;
        is_cut_short = caller.interrupt.is_requested()
            && !(is_undone && behind_rotations(origin, &context.snapshot()).is_empty());
    }
    if let Some(recorder) = &recorder
        && let Err(error) = Box::pin(move_in::settle(
            host,
            &context,
            &recorder.origin,
            !has_failed,
        ))
        .await
    {
        context.error(error.message);
        // It stays on record as under way, for the next run or boot.
        is_cut_short = true;
    }
    let mut is_settled = true;
    if let Some(recorder) = recorder.as_ref().filter(|_| is_atomic && has_failed) {
        is_settled = Box::pin(rollback::undo(host, &run, &recorder.origin)).await;
    }
    if let Some(recorder) = &recorder
        && let Err(error) = Box::pin(data::verdict::settle(host, &run, &recorder.origin)).await
    {
        context.error(error.message);
    }
    if run.halt() != Some(Reason::DaemonPaused)
        && !is_cut_short
        && let Err(error) = archive.settle_undo()
    {
        context.warn(error.message);
    }
    let mut undoing = context.take_events();
    if let Some(recorder) = recorder.filter(|_| !is_cut_short) {
        recorder
            .end(has_failed, is_settled, &events, &undoing)
            .await;
    } else if is_ready && reads_files && !is_cut_short && !run.has_failed() && !is_tidying(&context)
    {
        // The node is as it is wanted, so no unfinished run has anything left to undo.
        let _ = archive.set_way_back(None);
    }
    live.end_trials(&events).await;
    undoing.extend(context.take_events());
    if is_requested && reads_files {
        note_setback(
            host,
            &steps[0].dir,
            &events,
            if is_atomic { &undoing } else { &[] },
        );
    }
    events.extend(undoing);
    tell(host, steps, &events, &context).await;
    data::ledger::dismiss_guards(host).await;
    events
}

/// Passes a run's events on to the `alert` commands of its steps.
async fn tell(host: &Host, steps: &[Step], events: &[Event], context: &Context<'_>) {
    if steps.iter().any(|step| !step.options.alert.is_empty()) {
        let snapshot = context.snapshot().clone();
        alerts::tell_of_run(host, steps, events, &snapshot, &context.caller).await;
    }
}

/// What a generation says that a run of these steps was.
fn describe(steps: &[Step]) -> String {
    let dir = match steps {
        [step] => Some(step.dir.as_path()),
        _ => steps.first().and_then(|step| step.dir.parent()),
    };
    format!("apply {}", dir.unwrap_or(Path::new("")).display())
}

/// Says whether every image is on the node now.
async fn pull_all(live: &Live<'_>, planned: &Forecast, concurrency: usize) -> bool {
    let pulls = stream::iter(&planned.pulls);
    let pulls = pulls.map(|(image, options)| live.pull(image, options));
    let results: Vec<bool> = pulls.buffer_unordered(concurrency).collect().await;
    !results.contains(&false)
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
