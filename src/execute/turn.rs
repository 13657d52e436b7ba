//! One entry's turn: plan it afresh, carry that out, try again if it may, and report.

use std::time::Duration;

use tokio::time::{Instant, sleep};

use super::attempt::{Attempt, IfBusy, attempt, fail};
use super::event::{Completion, Finished};
use super::machine::EndState;
use super::probations::Probationer;
use super::run::{Run, Settled};
use crate::observe::Snapshot;
use crate::plan::walk::Ending;
use crate::plan::{self, Action, Plan, Position, Reason, Summary, Trigger, holds};
use crate::spec::entry_id::EntryId;
use crate::spec::step::Goal;
use crate::spec::values::When;

/// Gives an entry its turn. `trigger` says why it must run even if it has converged.
pub async fn take(run: &Run<'_>, at: Position<'_>, trigger: Option<&Trigger>) -> Ending {
    let name = &at.definition.name;
    let Some(plan) = first_plan(run, at, trigger).await else {
        skip(run, at, Reason::Interrupted, true);
        return Ending::NotNeeded;
    };
    if report_settled_failure(run, at) {
        return Ending::Failed;
    }

    let key = plan.summary.id();
    let is_awaited = needs_verdict(run, at, &plan);
    run.under_way.borrow_mut().insert(key.clone());
    let is_alone = plan.summary.is_change && !at.definition.settings.snapshot.is_empty();
    let admission = match &run.keeper {
        Some(keeper) if is_alone => (Some(keeper.turns.write().await), None),
        Some(keeper) => (None, Some(keeper.turns.read().await)),
        None => (None, None),
    };
    let attempt = try_repeatedly(run, at, trigger, plan).await;
    drop(admission);
    run.under_way.borrow_mut().remove(&key);

    report_followers(run, &attempt);
    if report_settled_failure(run, at) {
        return Ending::Failed;
    }
    let finished = attempt.finished;
    if attempt.end_state == Some(EndState::OnProbation) {
        run.settled.borrow_mut().remove(name);
        run.finish(finished.clone());
        run.probations.begin(Probationer {
            finished,
            followers: attempt.followers,
            is_awaited,
        });
        if is_awaited {
            let _loan = run.context.slots.lend();
            run.probations.await_one(name).await;
        }
        let has_failed = run.latest(&key).is_some_and(|it| it.has_failed());
        return if has_failed {
            Ending::Failed
        } else {
            Ending::Succeeded { changed: true }
        };
    }
    let ending = ending(run, at, &finished);
    // It may have been seen to before, or while this turn waited for its lock.
    let settled = run.settled.borrow_mut().remove(name);
    if let Some(Settled::Done { changed }) = settled
        && !finished.changed
        && !finished.has_failed()
    {
        return Ending::Succeeded { changed };
    }
    run.finish(finished);
    ending
}

/// Whether a turn lasts through its probation. A rescue or a clean-up needs the verdict, and nothing
/// may join a network or a pod that could yet go back.
fn needs_verdict(run: &Run<'_>, at: Position<'_>, plan: &Plan) -> bool {
    let mut children = at.step.children_of(&at.definition.name);
    run.shows_all
        || at.definition.resource().is_some()
        || !plan.also_locks.is_empty()
        || children.any(|(_, when)| matches!(when, When::Failure | When::Always))
}

/// Says whether an entry has failed before its turn, and reports that if nothing has yet.
fn report_settled_failure(run: &Run<'_>, at: Position<'_>) -> bool {
    let name = &at.definition.name;
    if !has_failed_already(run, name) {
        return false;
    }
    let settled = run.settled.borrow_mut().remove(name);
    if let Some(Settled::FailedUnreported(completion, failure)) = settled {
        let reason = Reason::ReplacementUnfinished;
        let mut summary = plan::skipped_entry(at, &run.context.snapshot(), reason, false);
        summary.action = Action::Replace;
        let mut finished = Finished::new(summary, Completion::Done);
        finished.changed = completion == Completion::RolledBack;
        fail(
            &mut finished,
            completion,
            failure,
            run.context.caller.secrets,
        );
        run.finish(finished);
    }
    true
}

fn has_failed_already(run: &Run<'_>, name: &str) -> bool {
    let settled = run.settled.borrow();
    matches!(
        settled.get(name),
        Some(Settled::Failed | Settled::FailedUnreported(..))
    )
}

/// Reports an entry that has no turn, unless it has failed before that.
pub fn skip(run: &Run<'_>, at: Position<'_>, reason: Reason, was_due: bool) {
    if report_settled_failure(run, at) {
        return;
    }
    let summary = plan::skipped_entry(at, &run.context.snapshot(), reason, was_due);
    if summary.action != Action::None {
        run.leave_undone(&summary.reason);
    }
    run.finish(Finished::new(summary, Completion::Skipped));
}

/// Plans an entry, once those that must go before it have gone. `None` if a signal comes first.
async fn first_plan(run: &Run<'_>, at: Position<'_>, trigger: Option<&Trigger>) -> Option<Plan> {
    refresh_inputs(run, at).await?;
    let plan = plan::plan_entry(at, &run.context.snapshot(), trigger);
    if plan.preceded_by.is_empty() && plan.followers.is_empty() {
        return Some(plan);
    }
    let untried = plan.preceded_by.iter().filter(|key| !was_tried(run, key));
    for holder in untried.filter_map(|key| find(run, key)) {
        let settled = match Box::pin(take(run, holder, None)).await {
            Ending::Succeeded { changed } => Settled::Done { changed },
            _ => Settled::Failed,
        };
        let name = holder.definition.name.clone();
        run.settled.borrow_mut().insert(name, settled);
    }
    for follower in &plan.followers {
        if let Some(follower) = find(run, &follower.id()) {
            refresh_inputs(run, follower).await?;
        }
    }
    Some(plan_turn(run, at, &run.context.snapshot(), trigger))
}

/// An entry's plan, after those that must go before it have had their chance.
fn plan_turn(
    run: &Run<'_>,
    at: Position<'_>,
    snapshot: &Snapshot,
    trigger: Option<&Trigger>,
) -> Plan {
    let mut plan = plan::plan_entry(at, snapshot, trigger);
    // The turn that held its lock may have tried this very replacement.
    if has_failed_already(run, &at.definition.name) {
        return Plan::new(Summary {
            is_change: false,
            ..plan.summary
        });
    }
    // Its unit would keep trying, and take the address at the holder's next restart.
    if let Some(holder) = plan.preceded_by.first().cloned() {
        plan::refuse(&mut plan, Reason::AddressKept(holder.name));
    }
    plan
}

/// Whether an entry's own turn is under way, or has failed.
fn was_tried(run: &Run<'_>, key: &EntryId) -> bool {
    run.under_way.borrow().contains(key)
        || run.latest(key).is_some_and(|latest| latest.has_failed())
}

/// Earlier entries may have written this one's files. Healing and rollbacks never read them.
async fn refresh_inputs(run: &Run<'_>, at: Position<'_>) -> Option<()> {
    if run.changes() == 0 || !at.step.goal.reads_files() {
        return Some(());
    }
    let reading = run.performer.refresh_inputs(at.step, at.definition);
    run.context.caller.interrupt.unless(reading).await
}

fn find<'a>(run: &Run<'a>, EntryId { config_id, name }: &EntryId) -> Option<Position<'a>> {
    let mut steps = run.steps.iter().filter(|step| step.config_id == *config_id);
    steps.find_map(|step| {
        Some(Position {
            steps: run.steps,
            step,
            definition: step.definition(name)?,
        })
    })
}

/// The report keeps the first attempt's action and reason, and the last one's result.
async fn try_repeatedly(
    run: &Run<'_>,
    at: Position<'_>,
    trigger: Option<&Trigger>,
    plan: Plan,
) -> Attempt {
    let began = Instant::now();
    let settings = &at.definition.settings;
    let options = &at.step.options;
    let pause = settings
        .retry_sleep
        .map_or(options.retry_sleep, |span| span.0);
    let if_busy = match at.step.goal {
        Goal::AsApplied => IfBusy::Skip,
        _ => IfBusy::Wait,
    };
    let make_plan = |snapshot: &Snapshot| plan_turn(run, at, snapshot, trigger);
    let mut last = attempt(run, plan, &make_plan, if_busy).await;
    for _ in 0..settings.retries.unwrap_or(options.retries) {
        if !may_retry(&last) || !rest(run, at, pause).await {
            break;
        }
        let plan = make_plan(&run.context.snapshot());
        if !plan.summary.is_change {
            break;
        }
        let mut next = attempt(run, plan, &make_plan, if_busy).await;
        if next.finished.completion == Completion::Skipped {
            break;
        }
        next.finished.changed |= last.finished.changed;
        next.finished.summary = last.finished.summary;
        last = next;
    }
    last.finished.duration = began.elapsed();
    last
}

fn may_retry(attempt: &Attempt) -> bool {
    attempt.finished.completion == Completion::Failed
        && attempt.finished.summary.is_change
        && !attempt.is_unfinished()
}

/// Pauses before a retry. Says whether the run may go on.
async fn rest(run: &Run<'_>, at: Position<'_>, pause: Duration) -> bool {
    let name = &at.definition.name;
    let shown = humantime::format_duration(pause);
    run.context
        .progress(format!("{name} failed; trying again in {shown}"));
    run.count_change();
    let interrupt = &run.context.caller.interrupt;
    interrupt.unless(sleep(pause)).await.is_some() && refresh_inputs(run, at).await.is_some()
}

/// Reports the entries that were replaced along with this one, if that stands.
fn report_followers(run: &Run<'_>, attempt: &Attempt) {
    for follower in &attempt.followers {
        let settled = match attempt.end_state {
            Some(
                end_state @ (EndState::Committed | EndState::OnProbation | EndState::Suspended),
            ) => {
                report_follower(run, follower, end_state);
                Settled::Done { changed: true }
            }
            // It came along for an address, so its own turn would try the very same thing.
            Some(EndState::RolledBack)
                if !matches!(
                    follower.reason,
                    Reason::PartnerReplaced(_) | Reason::NetworkReplaced(_)
                ) =>
            {
                let Some(failure) = attempt.finished.failure.clone() else {
                    continue;
                };
                let failure = failure.of(&attempt.finished.summary.name);
                Settled::FailedUnreported(Completion::RolledBack, failure)
            }
            _ => continue,
        };
        let name = follower.name.clone();
        run.settled.borrow_mut().insert(name, settled);
    }
}

fn report_follower(run: &Run<'_>, follower: &Summary, end_state: EndState) {
    let completion = match end_state {
        EndState::OnProbation => Completion::OnProbation,
        _ => Completion::Done,
    };
    let finished = Finished::new(follower.clone(), completion);
    let earlier = run.latest(&follower.id());
    if earlier.is_some_and(|earlier| !earlier.changed && !earlier.has_failed()) {
        run.revise(finished);
    } else {
        run.finish(finished);
    }
}

/// What a turn means for the entries that wait for it.
fn ending(run: &Run<'_>, at: Position<'_>, finished: &Finished) -> Ending {
    if finished.has_failed() {
        return Ending::Failed;
    }
    if finished.completion == Completion::Skipped {
        return Ending::NotNeeded;
    }
    let summary = &finished.summary;
    if summary.hold.is_some()
        && let Some(wanted) = &summary.revision
        && let Some(ending) = holds::ending(at.step, wanted, &run.context.snapshot())
    {
        return ending;
    }
    Ending::Succeeded {
        changed: finished.changed,
    }
}
