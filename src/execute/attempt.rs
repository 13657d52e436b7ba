//! Carries out one plan: lock, look again, plan again, and perform.

use std::collections::BTreeSet;

use serde_json::json;
use tokio::time::Instant;

use super::data;
use super::event::{Completion, Finished};
use super::failure::Failure;
use super::locks::EntryLocks;
use super::machine::{self, EndState};
use super::run::{Run, Trace};
use crate::observe::Snapshot;
use crate::plan::operation::{Operation, Operations};
use crate::plan::replacement::Relation;
use crate::plan::{Action, Cause, Plan, Reason, Stage, Summary, Work};
use crate::spec::secrets::Secrets;

/// What to do when another run holds a lock.
#[derive(Clone, Copy, PartialEq)]
pub enum IfBusy {
    Wait,
    /// Whoever holds it is seeing to that entry.
    Skip,
}

/// What came of a plan.
pub struct Attempt {
    pub finished: Finished,
    /// The entries that were to be replaced along with it.
    pub followers: Vec<Summary>,
    /// How its replacement ended, if it had one.
    pub end_state: Option<EndState>,
}

impl Attempt {
    /// Whether the work may be going on still, or is for a later run to finish.
    pub fn is_unfinished(&self) -> bool {
        let failure = self.finished.failure.as_ref();
        self.end_state == Some(EndState::Suspended)
            || failure.is_some_and(|failure| failure.cause == Cause::Unfinished)
    }
}

/// Why a turn ends before its work begins.
pub enum Blocker {
    Skipped(Reason),
    Failed(Failure),
}

/// Carries out what `make_plan` says once its names are locked. `plan` is what it says now.
pub async fn attempt(
    run: &Run<'_>,
    mut plan: Plan,
    make_plan: &dyn Fn(&Snapshot) -> Plan,
    if_busy: IfBusy,
) -> Attempt {
    let began = Instant::now();
    let mut work = Working {
        run,
        locks: EntryLocks::new(run.context, run.performer, &plan.summary.name),
        trace: Trace::default(),
        end_state: None,
    };
    let result = loop {
        if let Err(blocker) = work.lock_and_replan(&mut plan, make_plan, if_busy).await {
            break Err(blocker);
        }
        let result = work.perform_plan(&plan).await;
        if result.is_err() || !plan.is_provisional {
            break result.map_err(Blocker::Failed);
        }
        plan = make_plan(&run.context.snapshot());
    };
    run.report_dependants(&work.trace);
    let mut finished = Finished::new(plan.summary, Completion::Done);
    match result {
        Ok(()) if work.end_state == Some(EndState::OnProbation) => {
            finished.completion = Completion::OnProbation
        }
        Ok(()) => finished.exit_code = work.trace.exit_code,
        Err(Blocker::Skipped(reason)) => {
            if finished.summary.is_change {
                run.leave_undone(&reason);
            }
            finished.summary.reason = reason;
            finished.completion = Completion::Skipped;
            finished.changed = false;
        }
        Err(Blocker::Failed(failure)) => {
            finished.changed = work.trace.has_changed;
            let completion = completion_after(work.end_state);
            fail(
                &mut finished,
                completion,
                failure,
                run.context.caller.secrets,
            );
        }
    }
    finished.operations = work.trace.operations;
    finished.duration = began.elapsed();
    Attempt {
        finished,
        followers: plan.followers,
        end_state: work.end_state,
    }
}

/// How a turn that has failed is reported.
pub fn completion_after(end_state: Option<EndState>) -> Completion {
    match end_state {
        Some(EndState::RolledBack) => Completion::RolledBack,
        _ => Completion::Failed,
    }
}

/// Marks an entry as failed. Podman's errors quote the request, so its variables are masked.
pub fn fail(finished: &mut Finished, how: Completion, mut failure: Failure, secrets: Secrets) {
    if let Some(revision) = &finished.summary.revision {
        // A value that is also the name, an image or a path is no secret.
        let definition = &revision.definition;
        let others = definition
            .settings
            .canonical(|key| key.name != "environment");
        let public = json!([definition.name, others]).to_string();
        let mut values: Vec<String> = revision.environment().into_values().collect();
        values.extend(definition.footprint().variable_values());
        values.retain(|value| !public.contains(value));
        values.extend_from_slice(definition.filled_in_values());
        failure.message = secrets.mask(&failure.message, &values);
    }
    finished.completion = how;
    finished.exit_code = failure.exit_code;
    finished.failure = Some(failure);
}

/// Takes the locks of these names too, and looks at them again. Says whether any was new.
pub async fn lock(
    run: &Run<'_>,
    locks: &mut EntryLocks<'_>,
    names: BTreeSet<String>,
    if_busy: IfBusy,
) -> Result<bool, Blocker> {
    if !locks.widen(names) {
        return Ok(false);
    }
    let failed = |error| Blocker::Failed(Failure::from(error));
    if if_busy == IfBusy::Skip && locks.try_take().map_err(failed)?.is_some() {
        return Err(Blocker::Skipped(Reason::Busy));
    }
    match run.context.caller.interrupt.unless(locks.take()).await {
        Some(taken) => taken.map_err(failed)?,
        None => return Err(Blocker::Skipped(Reason::Interrupted)),
    }
    run.performer
        .refresh(&locks.names())
        .await
        .map_err(failed)?;
    match run.halt() {
        Some(reason) => Err(Blocker::Skipped(reason)),
        None => Ok(true),
    }
}

/// A plan that is being carried out.
struct Working<'a> {
    run: &'a Run<'a>,
    locks: EntryLocks<'a>,
    trace: Trace,
    end_state: Option<EndState>,
}

impl Working<'_> {
    /// A new look may bring more names into the plan, so this goes round until it brings none.
    async fn lock_and_replan(
        &mut self,
        plan: &mut Plan,
        make_plan: &dyn Fn(&Snapshot) -> Plan,
        if_busy: IfBusy,
    ) -> Result<(), Blocker> {
        let run = self.run;
        loop {
            let must_wait = run.probations.bear_on(plan, &run.context.snapshot().state);
            if must_wait {
                self.await_probations(&plan.summary.name).await?;
            } else if !lock(run, &mut self.locks, plan.names_to_lock(), if_busy).await? {
                return self.unless_held_back(plan);
            }
            *plan = make_plan(&run.context.snapshot());
        }
    }

    async fn await_probations(&mut self, name: &str) -> Result<(), Blocker> {
        let run = self.run;
        self.locks = EntryLocks::new(run.context, run.performer, name);
        let _loan = run.context.slots.lend();
        run.probations.await_all().await;
        run.halt()
            .map_or(Ok(()), |reason| Err(Blocker::Skipped(reason)))
    }

    fn unless_held_back(&self, plan: &Plan) -> Result<(), Blocker> {
        let held_back = self.run.probations.held_back.borrow();
        let is_signal = matches!(plan.summary.action, Action::Restart | Action::Reload);
        match held_back.get(&plan.summary.id()).filter(|_| !is_signal) {
            Some(failed) => Err(Blocker::Skipped(Reason::ProbationFailed(failed.clone()))),
            None => Ok(()),
        }
    }

    async fn perform_plan(&mut self, plan: &Plan) -> Result<(), Failure> {
        let context = self.run.context;
        let summary = &plan.summary;
        for warning in &plan.warnings {
            context.warn(warning.clone());
        }
        if summary.action == Action::Conflict {
            return Err(Failure::new(Cause::Refused, summary.reason.to_string()));
        }
        let unrecorded = plan.needs_room_for(&context.snapshot());
        if let Some(revision) = unrecorded {
            let room = self.run.performer.make_room(revision);
            // The reserve has been given up for just this.
            if !self.run.is_undoing {
                room?;
            }
        }
        let _shown = summary
            .is_change
            .then(|| context.show(&summary.name, summary.action));
        Box::pin(data::take::before_job(self.run, plan)).await?;
        let mut result = Ok(());
        for stage in &plan.stages {
            result = self.perform_stage(stage).await;
            if result.is_err() {
                break;
            }
        }
        if !plan.is_provisional
            && let Err(error) = data::take::after_job(self.run, plan, result.is_ok(), &self.trace)
        {
            result = result.and(Err(error.into()));
        }
        result
    }

    async fn perform_stage(&mut self, stage: &Stage) -> Result<(), Failure> {
        let result = match &stage.work {
            Work::Operations(operations) => self.perform_operations(operations).await,
            Work::Replace(transaction) => {
                self.locks.take().await?;
                let transaction = transaction.as_ref().clone();
                let driving = machine::drive(self.run, transaction, Relation::Own, &mut self.trace);
                let conclusion = Box::pin(driving).await;
                self.end_state = Some(conclusion.end_state);
                conclusion.failure.map_or(Ok(()), Err)
            }
        };
        let Err(failure) = result else {
            return Ok(());
        };
        if failure.cause == Cause::Unfinished || stage.on_failure.is_empty() {
            return Err(failure);
        }
        self.locks.take().await?;
        let cleanup = stage.on_failure.clone();
        match self.run.try_all(cleanup, &mut self.trace).await {
            Ok(()) => Err(failure),
            Err(also) => Err(failure.and(also.message)),
        }
    }

    async fn perform_operations(&mut self, operations: &Operations) -> Result<(), Failure> {
        for operation in &operations.0 {
            if matches!(operation, Operation::Wait(_)) {
                self.locks.release();
            } else {
                self.locks.take().await?;
            }
            self.run.perform(operation.clone(), &mut self.trace).await?;
        }
        Ok(())
    }
}
