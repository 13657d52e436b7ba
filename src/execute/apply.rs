//! An `apply`, from the recovery of earlier runs to the generation that it leaves.

use std::path::Path;

use futures_util::{StreamExt, stream};

use super::context::{Caller, Context};
use super::event::Event;
use super::forecast::{Forecast, abandon, rehearse};
use super::generations::{Recorder, is_tidying, note_setback};
use super::keeper::Keeper;
use super::live::{Live, has_decided_trial};
use super::performer::Performer;
use super::rollback::move_in;
use super::run::Run;
use super::runs::tell;
use super::{data, keeping, recover, rollback, step};
use crate::host::store::Lock;
use crate::host::{Host, Result};
use crate::observe::Snapshot;
use crate::plan::Reason;
use crate::plan::rollback::{behind_rotations, is_rotated, splits};
use crate::spec::entry_id::EntryId;
use crate::spec::options::Options;
use crate::spec::step::{Asker, Step};
use crate::state::archive::Archive;
use crate::state::generation::{AS_FOUND, Generation, Inventory, OwedUndo};
use crate::state::{Phase, Transaction};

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
    let is_requested = steps.iter().all(|step| step.goal.is_for(Asker::Operator));
    let mut apply = Apply {
        host,
        live: &live,
        run: &run,
        options,
        reads_files: steps.iter().any(|step| step.goal.reads_files()),
        is_requested,
        is_atomic: options.atomic && is_requested,
        has_images: false,
        is_ready: false,
        recorder: None,
    };
    let archive = Archive(host.store.as_ref());
    let owed = archive.owed_undo();
    let before_failure = owed
        .as_ref()
        .and_then(|it| archive.generation(it.generation).ok()?);
    let before_killed_run = before_failure.as_ref().or(before_killed_run);

    // A service that an interrupted run left down does not wait for this run's checks and pulls.
    apply.recover(owed.as_ref()).await;
    let planned = apply.prepare().await;
    let events = apply.perform(planned).await;
    let events = apply.conclude(events, before_killed_run).await;
    tell(host, steps, &events, &context).await;
    data::ledger::dismiss_guards(host).await;
    events
}

/// What the stages of one `apply` share.
struct Apply<'a> {
    host: &'a Host,
    live: &'a Live<'a>,
    run: &'a Run<'a>,
    options: &'a Options,
    /// False for a run that only heals.
    reads_files: bool,
    /// False for the daemon's.
    is_requested: bool,
    is_atomic: bool,
    /// Whether its rehearsal has passed, and every image is on the node.
    has_images: bool,
    /// Whether its steps may be walked.
    is_ready: bool,
    /// Set once it is known to have work, and the node as found is on record.
    recorder: Option<Recorder<'a>>,
}

impl Apply<'_> {
    fn archive(&self) -> Archive<'_> {
        Archive(self.host.store.as_ref())
    }

    /// Finishes or undoes what earlier runs have left.
    async fn recover(&self, owed: Option<&OwedUndo>) {
        let Self {
            host, live, run, ..
        } = *self;
        let context = run.context;
        if self.reads_files {
            live.set_damage_aside();
            live.keep_private().await;
            let migrated = std::mem::take(&mut context.snapshot_mut().unstored);
            migrated.into_iter().for_each(|edit| run.store(edit));
            // No generation says what an unfinished replacement has replaced, and soon nothing would.
            let is_unrecorded = self.archive().numbers().is_ok_and(|all| all.is_empty());
            if is_unrecorded && !context.snapshot().state.transactions.is_empty() {
                Recorder::begin(host, run, &Forecast::default(), AS_FOUND, Vec::new()).await;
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
        recover::recover(run).await;
        if let Some(owed) = owed {
            recover::hold_back_after(run, &owed.failed);
        }
        live.end_trials(&[]).await;
        if !begun.is_empty() {
            keeping::update(host, context, &begun, &[]).await;
        }
    }

    /// Rehearses the run, and does all that can refuse it before anything stops. Gives the rehearsal.
    async fn prepare(&mut self) -> Forecast {
        let Self {
            host,
            live,
            run,
            options,
            ..
        } = *self;
        let (context, steps) = (run.context, run.steps);
        let snapshot = context.snapshot().clone();
        let planned = rehearse(None, steps, snapshot, false).await;
        let may_begin = options.keep_going || !planned.has_failed;
        self.has_images = may_begin && pull_all(live, &planned, options.concurrency).await;
        self.is_ready = self.has_images || options.keep_going;
        if self.is_ready && self.reads_files {
            let snapshot = context.snapshot().clone();
            for event in Box::pin(data::forecast::of_run(host, &planned, steps, &snapshot)).await {
                if let Event::Error(refusal) = event {
                    run.fail(refusal);
                    self.is_ready = false;
                }
            }
        }
        if self.is_ready && self.reads_files {
            let renamed = std::mem::take(&mut context.snapshot_mut().followed_renames);
            renamed.into_iter().for_each(|edit| run.store(edit));
            if planned.has_work || run.changes() > 0 {
                self.record_origin(&planned).await;
                self.is_ready = live.take_staged_images(!self.is_requested).await;
            }
        }
        if self.is_ready
            && let Err(error) = Box::pin(move_in::begin(host, context, live, steps)).await
        {
            run.fail(error.message);
            self.is_ready = false;
        }
        planned
    }

    /// Stores what the run, or whoever comes after it, needs in order to go back.
    async fn record_origin(&mut self, planned: &Forecast) {
        let run = self.run;
        let mut renames = Vec::new();
        if self.options.rollback {
            renames.extend(run.context.snapshot().claims.renames.iter().cloned());
        }
        let mut recorder =
            Recorder::begin(self.host, run, planned, &describe(run.steps), renames).await;
        if let Some(keeper) = &run.keeper {
            keeper.origin.set(recorder.found_in);
            keeper
                .changing
                .replace(new_versions(planned, &recorder.origin).collect());
        }
        // Without it, only a later run's gate is the weaker.
        let _ = self
            .archive()
            .set_seen_healthy(run.context.snapshot().lately_healthy.clone());
        if self.is_atomic {
            recorder.make_atomic(&run.steps[0].dir, planned);
        }
        self.recorder = Some(recorder);
    }

    /// Walks the steps, and gives their events.
    async fn perform(&self, planned: Forecast) -> Vec<Event> {
        let Self {
            host, live, run, ..
        } = *self;
        let (context, steps) = (run.context, run.steps);
        let is_untouched =
            run.changes() == 0 && !run.has_failed() && run.settled.borrow().is_empty();
        let mut abandoned = Vec::new();
        if !self.is_ready {
            abandoned = abandon(&planned.events);
        } else if is_untouched && planned.is_idle(steps, context) {
            planned
                .events
                .into_iter()
                .for_each(|event| context.emit(event));
        } else {
            drop(planned);
            step::run_all(run).await;
        }
        if let Some(recorder) = &self.recorder
            && let Err(error) = Box::pin(data::verdict::judge(
                host,
                run,
                &recorder.origin,
                self.is_atomic,
            ))
            .await
        {
            run.fail(error.message);
        }
        step::start_those_aside(run, &[]).await;
        if run.has_failed() || !self.is_ready {
            live.keep_predecessors(steps).await;
        }
        if self.reads_files {
            if self.is_ready && run.has_failed() {
                live.keep_unreached_inputs(steps).await;
            }
            live.guard_unreached(steps, run.has_failed() || !self.is_ready)
                .await;
            live.store_config_inputs().await;
        }
        live.close().await;
        let events = [context.take_events(), abandoned].concat();
        live.note_incidents(steps, &events);
        live.note_failed_pulls(steps, &events);
        events
    }

    /// Takes back what must not stand, and records the node as it is then. Adds the events of that.
    async fn conclude(
        mut self,
        mut events: Vec<Event>,
        before_killed_run: Option<&Generation>,
    ) -> Vec<Event> {
        let Self {
            host, live, run, ..
        } = self;
        let context = run.context;
        let has_failed = run.has_failed() || !self.has_images || !self.is_ready;
        let is_cut_short = self.undo_consequences(has_failed, before_killed_run).await;
        let mut is_settled = true;
        if let Some(recorder) = &self.recorder {
            if self.is_atomic && has_failed {
                is_settled = Box::pin(rollback::undo(host, run, &recorder.origin)).await;
            }
            if let Err(error) = Box::pin(data::verdict::settle(host, run, &recorder.origin)).await {
                context.error(error.message);
            }
        }
        if run.halt() != Some(Reason::DaemonPaused)
            && !is_cut_short
            && let Err(error) = self.archive().settle_undo()
        {
            context.warn(error.message);
        }
        let mut undoing = context.take_events();
        if let Some(recorder) = self.recorder.take().filter(|_| !is_cut_short) {
            recorder
                .end(has_failed, is_settled, &events, &undoing)
                .await;
        } else if self.is_ready
            && self.reads_files
            && !is_cut_short
            && !run.has_failed()
            && !is_tidying(context)
        {
            // The node is as it is wanted, so no unfinished run has anything left to undo.
            let _ = self.archive().set_way_back(None);
        }
        live.end_trials(&events).await;
        undoing.extend(context.take_events());
        if self.is_requested && self.reads_files {
            let undone = if self.is_atomic { &undoing[..] } else { &[] };
            note_setback(host, &run.steps[0].dir, &events, undone);
        }
        events.extend(undoing);
        events
    }

    /// Takes back what a failed update or move-in has led to. Says whether that was cut short, as when a shutdown
    /// takes the engine away. The run then ends as a killed one does, and leaves the rest to the next run or boot.
    async fn undo_consequences(
        &self,
        has_failed: bool,
        before_killed_run: Option<&Generation>,
    ) -> bool {
        let Self { host, run, .. } = *self;
        let context = run.context;
        let own_origin = self.recorder.as_ref().map(|it| &it.origin);
        let origin = before_killed_run.map(|it| &it.inventory).or(own_origin);
        let goes_back_whole = self.is_atomic && has_failed && own_origin.is_some();
        let mut is_cut_short = false;
        if let Some(origin) = origin.filter(|_| !goes_back_whole) {
            let is_undone = rollback::undo_consequences(host, run, origin).await;
            is_cut_short = context.caller.interrupt.is_requested()
                && !(is_undone && behind_rotations(origin, &context.snapshot()).is_empty());
        }
        if let Some(origin) = own_origin
            && let Err(error) = Box::pin(move_in::settle(host, context, origin, !has_failed)).await
        {
            context.error(error.message);
            is_cut_short = true;
        }
        is_cut_short
    }
}

/// The services that are planned to get versions other than those of `origin`.
fn new_versions<'a>(
    planned: &'a Forecast,
    origin: &'a Inventory,
) -> impl Iterator<Item = EntryId> + 'a {
    let revisions = planned.changes().flat_map(|it| &it.summary.revision);
    revisions
        .filter(|it| it.definition.stays_up())
        .filter_map(|revision| {
            let id = EntryId::new(&revision.config_id, revision.name());
            let then = origin.records.get(&id);
            then.is_none_or(|then| then.revision.version() != revision.version())
                .then_some(id)
        })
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
