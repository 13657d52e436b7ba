//! Finishes or undoes what interrupted runs have left.

use std::collections::BTreeSet;

use futures_util::future::join_all;
use tokio::time::Instant;

use super::attempt::{self, Blocker, IfBusy, completion_after, fail};
use super::event::{Completion, Finished};
use super::failure::Failure;
use super::locks::EntryLocks;
use super::machine::{self, Conclusion, EndState};
use super::run::{Run, Settled, Trace};
use crate::observe::Snapshot;
use crate::plan::recovery::{self, Recovery};
use crate::plan::replacement::Relation;
use crate::plan::{Action, Cause, Reason, Summary, held_back, strays};
use crate::spec::entry_id::EntryId;
use crate::spec::step::stack_dir;
use crate::state::Phase;

/// Takes up every unfinished replacement, starts every unit that is owed a start, and tidies up.
pub async fn recover(run: &Run<'_>) {
    let mut names = strays::with_swap_containers(&run.context.snapshot());
    names.extend(run.context.snapshot().state.transactions.keys().cloned());
    let mut seen = BTreeSet::new();
    let mut probations = Vec::new();
    for name in names {
        if seen.contains(&name) {
            continue;
        }
        let mut locks = EntryLocks::new(run.context, run.performer, &name);
        match lock_recovery(run, &mut locks, &name).await {
            Ok(Some(found)) => {
                seen.extend(found.transaction.names());
                let mut progress = Progress {
                    found,
                    began: Instant::now(),
                    trace: Trace::default(),
                };
                let conclusion = Box::pin(take_up(run, &mut progress)).await;
                match conclusion.end_state {
                    EndState::OnProbation => {
                        probations.push(Box::pin(end_probation(run, progress)))
                    }
                    _ => report(run, progress, conclusion),
                }
            }
            Ok(None) => {}
            Err(Blocker::Skipped(reason)) => run.leave_undone(&reason),
            Err(Blocker::Failed(failure)) => run.fail(failure.of(&name).message),
        }
    }
    start_owed(run).await;
    join_all(probations).await;
    clear_strays(run).await;
    let leftovers = strays::tidy(&run.context.snapshot());
    if let Err(failure) = run.try_all(leftovers, &mut Trace::default()).await {
        run.context.warn(failure.message);
    }
}

/// The replacement under a name, as it stands once its members are locked.
async fn lock_recovery(
    run: &Run<'_>,
    locks: &mut EntryLocks<'_>,
    name: &str,
) -> Result<Option<Recovery>, Blocker> {
    loop {
        let found = recovery::recovery(name, run.steps, &run.context.snapshot());
        let Some(found) = found else {
            return Ok(None);
        };
        let names = found.transaction.names().into_iter().collect();
        if !attempt::lock(run, locks, names, IfBusy::Wait).await? {
            return Ok(Some(found));
        }
    }
}

/// A recovery that is under way.
struct Progress {
    found: Recovery,
    began: Instant,
    trace: Trace,
}

async fn take_up(run: &Run<'_>, progress: &mut Progress) -> Conclusion {
    let Recovery {
        transaction,
        relation,
        ..
    } = &progress.found;
    let _shown = run.context.show(&transaction.name, Action::Recover);
    machine::drive(run, transaction.clone(), *relation, &mut progress.trace).await
}

async fn end_probation(run: &Run<'_>, mut progress: Progress) {
    let Recovery {
        transaction,
        relation,
        ..
    } = &progress.found;
    let conclusion =
        machine::end_probation(run, &transaction.name, *relation, &mut progress.trace).await;
    report(run, progress, conclusion);
}

/// Has the run take back what a bad update should have held back. It may have died with nobody
/// watching, so that it fails its gate, or the killed run may have begun to roll it back.
fn hold_back_if_bad(run: &Run<'_>, found: &Recovery, conclusion: &Conclusion) {
    let transaction = &found.transaction;
    let failure = conclusion.failure.as_ref();
    let is_bad = failure.is_some_and(|it| it.cause == Cause::Itself)
        || (transaction.phase == Phase::RollingBack && transaction.hold.is_some());
    if is_bad && found.relation != Relation::Superseded {
        let failed = EntryId::new(&transaction.config_id, &transaction.name);
        let steps = held_back::steps_of(transaction.revision(), &run.context.snapshot().state);
        run.probations.hold_back(&failed, &steps);
    }
}

fn report(run: &Run<'_>, progress: Progress, conclusion: Conclusion) {
    let Progress {
        found,
        began,
        trace,
    } = progress;
    let transaction = &found.transaction;
    run.report_dependants(&trace);
    hold_back_if_bad(run, &found, &conclusion);
    if matches!(conclusion.end_state, EndState::RolledBack | EndState::Lost) {
        run.undone_by_recovery
            .borrow_mut()
            .insert(transaction.name.clone());
    }
    let reason = match conclusion.end_state {
        EndState::Committed | EndState::OnProbation | EndState::Suspended => {
            Reason::ReplacementFinished
        }
        EndState::Discarded | EndState::RolledBack | EndState::Lost => Reason::ReplacementUndone,
    };
    let summary = Summary::new(
        &transaction.name,
        &transaction.config_id,
        Action::Recover,
        reason,
    );
    let mut finished = Finished {
        operations: trace.operations,
        duration: began.elapsed(),
        ..Finished::new(summary, Completion::Done)
    };
    let is_over = conclusion.end_state != EndState::Suspended;
    if is_over {
        run.forget_incident(&transaction.name);
    }
    // The recovery has done its work, and the history must still say why the update went back.
    if let Some(failure) = conclusion.failure.clone().filter(|_| {
        conclusion.end_state == EndState::RolledBack && found.relation != Relation::Wanted
    }) {
        let mut update = finished.clone();
        update.summary.action = Action::Replace;
        update.summary.reason = Reason::ReplacementUnfinished;
        update.summary.revision = transaction.revision().cloned();
        fail(
            &mut update,
            Completion::RolledBack,
            failure,
            run.context.caller.secrets,
        );
        run.performer.remember(&update);
    }
    let unreported = conclusion
        .failure
        .and_then(|failure| pass_on(run, &found, conclusion.end_state, failure));
    if let Some(failure) = unreported {
        finished.summary.revision = transaction.revision().cloned();
        let secrets = run.context.caller.secrets;
        fail(&mut finished, Completion::Failed, failure, secrets);
        run.finish(finished);
        let stack = transaction.revision().map(|it| stack_dir(&it.dir));
        if found.relation == Relation::Unrelated
            && run.steps.iter().all(|it| Some(stack_dir(&it.dir)) != stack)
        {
            run.others_failures.update(|count| count + 1);
        }
    } else if is_over {
        run.finish(finished);
    }
}

/// One that Podman still holds on to is tried again at the end of the run, and is not reported.
async fn clear_strays(run: &Run<'_>) {
    let names = strays::names(run.steps, &run.context.snapshot());
    for name in names {
        let make_plan = |snapshot: &Snapshot| strays::plan(&name, run.steps, snapshot);
        let plan = make_plan(&run.context.snapshot());
        let finished = attempt::attempt(run, plan, &make_plan, IfBusy::Wait)
            .await
            .finished;
        let is_left = run
            .context
            .snapshot()
            .family(&name)
            .any(|it| it.has_temporary_name());
        if finished.has_failed() || (finished.changed && !is_left) {
            run.finish(finished);
        }
    }
}

/// Gives a failure to whoever should report it. It comes back if that is the recovery itself.
fn pass_on(
    run: &Run<'_>,
    found: &Recovery,
    end_state: EndState,
    failure: Failure,
) -> Option<Failure> {
    let name = &found.transaction.name;
    let is_suspended = end_state == EndState::Suspended;
    // This run would make the same update, which must not be tried a second time.
    let has_failed_itself =
        failure.cause == Cause::Itself && found.transaction.phase != Phase::RollingBack;
    if found.relation == Relation::Wanted && (is_suspended || has_failed_itself) {
        let settled = Settled::FailedUnreported(completion_after(Some(end_state)), failure);
        run.settled.borrow_mut().insert(name.clone(), settled);
        return None;
    }
    let is_undecided = matches!(failure.cause, Cause::Unfinished | Cause::Stopped);
    if is_suspended && !(is_undecided && found.relation == Relation::Unrelated) {
        return Some(failure);
    }
    if !is_undecided {
        let message = &failure.message;
        let warning = format!("the interrupted update of {name} failed: {message}");
        run.context.warn(warning);
    }
    None
}

async fn start_owed(run: &Run<'_>) {
    let owed = run.context.snapshot().state.owed_starts.clone();
    for (name, owed) in &owed {
        let is_aside = owed
            .units
            .first()
            .is_some_and(|it| run.context.snapshot().state.is_standing_aside(it));
        // Its turn is still to come, and its old version may not take what its job has left.
        if is_aside
            && run
                .steps
                .iter()
                .any(|it| it.goal.reads_files() && it.definition(name).is_some())
        {
            run.stood_aside.borrow_mut().insert(name.clone());
            continue;
        }
        let make_plan = |snapshot: &Snapshot| recovery::owed_starts(name, snapshot);
        let plan = make_plan(&run.context.snapshot());
        let attempt = attempt::attempt(run, plan, &make_plan, IfBusy::Wait).await;
        if attempt.finished.summary.action != Action::None {
            run.finish(attempt.finished);
        }
    }
}

/// Has the run take back what depended on these updates, which a killed run has rolled back. One that this run
/// tries again gets a verdict of its own.
pub fn hold_back_after(run: &Run<'_>, failed: &BTreeSet<EntryId>) {
    let snapshot = run.context.snapshot();
    for id in failed {
        let tried = snapshot
            .state
            .holds_named(&id.name)
            .rejected
            .and_then(|it| it.file_digest.as_ref());
        let tries_again = run
            .steps
            .iter()
            .filter(|it| it.goal.reads_files() && it.config_id == id.config_id)
            .any(|step| {
                step.definition(&id.name)
                    .is_some_and(|it| !step.goal.is_unattended() || Some(&it.file_digest) != tried)
            });
        if let Some(record) = snapshot
            .state
            .record(&id.config_id, &id.name)
            .filter(|_| !tries_again)
        {
            run.probations.hold_back(
                id,
                &held_back::steps_of(Some(&record.revision), &snapshot.state),
            );
        }
    }
}
