//! The steps of a run. Each has its orphans, its entries, a check that its services still run, and
//! its handlers.

use std::collections::BTreeMap;

use super::attempt::{IfBusy, attempt, fail};
use super::event::{Completion, Finished};
use super::handlers::{Flush, Handlers};
use super::run::{Run, Trace};
use super::{probation, schedule, turn};
use crate::host::Result;
use crate::observe::Snapshot;
use crate::plan::operation::Note;
use crate::plan::walk::{Ending, Walk};
use crate::plan::{
    Action, Plan, Position, Reason, Trigger, allowance, held_back, holds, orphans,
    resource_orphans, step_record,
};
use crate::spec::definition::Kind;
use crate::spec::entry_id::EntryId;
use crate::spec::step::{Asker, Step};
use crate::state::{Edit, Outcome, Record};

/// Runs every step in turn, and sees their probations through.
pub async fn run_all(run: &Run<'_>) {
    probation::beside(run, Box::pin(run_steps(run))).await;
}

async fn run_steps(run: &Run<'_>) {
    let cautions = allowance::cautions(&run.context.snapshot().allowance);
    for caution in cautions {
        run.context.warn(caution);
    }
    let mut is_withheld = false;
    for (index, step) in run.steps.iter().enumerate() {
        // A removal costs too much to take back.
        if run.probations.are_open() && !orphans::find(step, &run.context.snapshot()).due.is_empty()
        {
            run.probations.await_all().await;
        }
        if let Some(reason) = run.halt() {
            skip(run, step, &reason).await;
        } else if run.is_obstructed() && !keeps_going(run, step) {
            skip(run, step, &Reason::EarlierStepFailed).await;
        } else if is_withheld {
            skip(run, step, &Reason::EarlierStepWithheld).await;
        } else {
            is_withheld = run_one(run, step, index + 1 == run.steps.len()).await;
        }
    }
    start_those_aside(run, &[]).await;
    end_probations(run).await;
    for step in run.steps {
        if !is_withheld && (!run.is_obstructed() || keeps_going(run, step)) {
            remove_resource_orphans(run, step).await;
        }
    }
    for name in run.gone_back.take() {
        run.fail(format!("{name} was rescued, but its update has gone back"));
    }
}

/// Waits for the last verdicts. What a late rollback calls for is done whichever step it is in.
async fn end_probations(run: &Run<'_>) {
    let were_open = run.probations.are_open();
    run.probations.await_all().await;
    if run.has_failed() {
        for step in run.steps {
            Handlers::new(run, step).flush(Flush::Urgent).await;
        }
    }
    if let Some(last) = run.steps.last().filter(|_| were_open)
        && let Err(error) = verify(run, last, true).await
    {
        run.fail(error.message);
    }
}

/// A check shows all that it can, past a conflict too. The daemon must know what would really be
/// done.
fn keeps_going(run: &Run<'_>, step: &Step) -> bool {
    step.options.keep_going || (run.shows_all && !step.goal.is_for(Asker::Daemon))
}

fn position<'a>(run: &Run<'a>, step: &'a Step, index: usize) -> Position<'a> {
    Position {
        steps: run.steps,
        step,
        definition: &step.definitions[index],
    }
}

/// Says whether a held update keeps later steps waiting.
async fn run_one(run: &Run<'_>, step: &Step, is_last: bool) -> bool {
    let changes_before = run.changes();
    save_step(run, step);
    let found = orphans::find(step, &run.context.snapshot());
    if !remove_orphans(run, step, &found.due).await && !keeps_going(run, step) {
        skip(run, step, &Reason::OrphanStayed).await;
        return false;
    }

    let handlers = Handlers::new(run, step);
    let mut walk = Walk::new(&step.graph, keeps_going(run, step));
    take_turns(run, step, &mut walk, &handlers).await;
    let later = run
        .steps
        .iter()
        .skip_while(|it| !std::ptr::eq(*it, step))
        .skip(1);
    start_those_aside(run, &Vec::from_iter(later)).await;
    report_rescues(run, step, &walk);

    // The entries may have moved the guests that kept an orphan.
    if !found.warnings.is_empty() {
        run.probations.await_all().await;
        let mut again = orphans::find(step, &run.context.snapshot());
        again.due.retain(|name| !found.due.contains(name));
        remove_orphans(run, step, &again.due).await;
        for warning in again.warnings {
            run.context.warn(warning);
        }
    }
    let has_changed = run.changes() > changes_before || (is_last && run.changes() > 0);
    if has_changed && let Err(error) = verify(run, step, is_last).await {
        run.fail(error.message);
    }
    let may_flush = step.options.force_handlers || !run.is_obstructed() || run.shows_all;
    handlers.flush(flush_if(may_flush)).await;
    handlers.report_pending();
    walk.is_withheld() && !keeps_going(run, step)
}

fn flush_if(may_flush: bool) -> Flush {
    if may_flush { Flush::All } else { Flush::Urgent }
}

/// Starts the services that have stood aside for jobs, and whose own turns have not started them.
pub async fn start_those_aside(run: &Run<'_>, steps_to_come: &[&Step]) {
    let is_due = |name: &String| steps_to_come.iter().all(|it| it.definition(name).is_none());
    let due = Vec::from_iter(run.stood_aside.borrow_mut().extract_if(.., is_due));
    for name in due {
        let mut trace = Trace::default();
        // An operator may have stopped it meanwhile. Without an answer, it starts.
        let _ = run.performer.refresh(std::slice::from_ref(&name)).await;
        if let Err(failure) = run
            .perform(Note::StartDependants(name.clone()).into(), &mut trace)
            .await
        {
            run.fail(failure.of(&name).message);
        }
        run.report_dependants(&trace);
    }
}

fn save_step(run: &Run<'_>, step: &Step) {
    let moves = step_record::follow_moves(step, &run.context.snapshot());
    for edit in moves {
        run.store(edit);
    }
    if let Some(warning) = step_record::log_size_warning(step, &run.context.snapshot()) {
        run.context.warn(warning);
    }
    let front_end = run.context.caller.front_end;
    let edit = step_record::save(step, front_end, &run.context.snapshot());
    if let Some(edit) = edit {
        run.store(edit);
    }
}

async fn take_turns(run: &Run<'_>, step: &Step, walk: &mut Walk<'_>, handlers: &Handlers<'_>) {
    let had_failed = run.is_obstructed();
    let start = |walk: &Walk<'_>, index: usize| {
        let at = position(run, step, index);
        let trigger = walk.trigger_reason(index, step).map(Trigger::Edge);
        let is_flush = at.definition.kind() == Kind::Flush;
        let has_failed = is_flush && (had_failed || walk.unhandled_failures().next().is_some());
        let may_flush = step.options.force_handlers || !has_failed || run.shows_all;
        // A turn's future is large, and most end at once.
        Box::pin(async move {
            if is_flush {
                return handlers.flush(flush_if(may_flush)).await;
            }
            let ending = turn::take(run, at, trigger.as_ref()).await;
            if ending == Ending::Failed && step.is_bystander(&at.definition.name) {
                return Ending::Succeeded { changed: false };
            }
            ending
        })
    };
    let skipped = |walk: &Walk<'_>, index: usize, ending: Ending| {
        let reason = Reason::Edges(walk.skip_reason(index, ending, step));
        turn::skip(
            run,
            position(run, step, index),
            reason,
            walk.is_held_back(index),
        );
    };
    let must_stop = || run.halt().is_some();
    let concurrency = run.performer.concurrency(step.options.concurrency);
    schedule::drive(
        walk,
        concurrency,
        &run.context.slots,
        must_stop,
        start,
        skipped,
    )
    .await;
    if let Some(reason) = run.halt() {
        for index in walk.unvisited() {
            turn::skip(run, position(run, step, index), reason.clone(), true);
        }
    }
}

/// A rescued failure does not fail the run, and the daemon does not try it again as it is.
fn report_rescues(run: &Run<'_>, step: &Step, walk: &Walk<'_>) {
    for index in walk.rescued() {
        let key = EntryId::new(&step.config_id, &step.definitions[index].name);
        let Some(failed) = run.latest(&key).filter(|latest| latest.has_failed()) else {
            continue;
        };
        let wanted = failed.summary.revision.as_ref();
        let hold = wanted.and_then(|wanted| holds::for_rescue(wanted, &run.context.snapshot()));
        if let Some(hold) = hold.filter(|_| step.goal.reads_files()) {
            run.store(Edit::hold(hold));
        }
        if failed.completion == Completion::RolledBack {
            run.gone_back.borrow_mut().push(key.name.clone());
            undo_results_before(run, step, &key);
        }
        run.revise(Finished {
            completion: Completion::Rescued,
            ..Finished::clone(&failed)
        });
    }
    // A rescue that waited for a blocked entry came too late for it, and the step is not done.
    if walk.has_blocked() && walk.obstacles().next().is_none() {
        let error = "entries were skipped before the failure was rescued; run it again";
        run.fail(error.to_owned());
    }
}

/// The rescue of an update is there to undo what its jobs have done, such as a migration. So the
/// next try of the update must not take them for done.
fn undo_results_before(run: &Run<'_>, step: &Step, update: &EntryId) {
    for definition in step
        .definitions
        .iter()
        .filter(|it| it.kind() == Kind::Job && !it.is_conditional())
    {
        let id = EntryId::new(&step.config_id, &definition.name);
        let has_run = run.latest(&id).is_some_and(|it| it.changed);
        let record = run
            .context
            .snapshot()
            .state
            .record(&id.config_id, &id.name)
            .cloned();
        if let Some(record) = record.filter(|it| has_run && it.outcome == Some(Outcome::Succeeded))
            && held_back::by(&id, std::slice::from_ref(step)).contains(update)
        {
            run.store(Edit::record(Record {
                outcome: Some(Outcome::Undone),
                ..record
            }));
        }
    }
}

/// Reports a step that does not run. What a rollback calls for is done all the same.
async fn skip(run: &Run<'_>, step: &Step, reason: &Reason) {
    if !orphans::find(step, &run.context.snapshot()).due.is_empty() {
        run.leave_undone(reason);
    }
    for (index, definition) in step.definitions.iter().enumerate() {
        let at = position(run, step, index);
        if !definition.is_handler() {
            turn::skip(run, at, reason.clone(), !definition.is_conditional());
        }
    }
    Handlers::new(run, step).flush(Flush::Urgent).await;
}

/// Says whether they are all gone.
async fn remove_orphans(run: &Run<'_>, step: &Step, names: &[String]) -> bool {
    let mut are_gone = true;
    for name in names {
        if let Some(reason) = run.halt() {
            run.leave_undone(&reason);
            break;
        }
        are_gone &= remove_orphan(run, &|snapshot| orphans::plan(name, step, snapshot)).await;
    }
    are_gone
}

async fn remove_resource_orphans(run: &Run<'_>, step: &Step) {
    let ids = resource_orphans::find(step, &run.context.snapshot());
    for id in ids {
        if let Some(reason) = run.halt() {
            return run.leave_undone(&reason);
        }
        remove_orphan(run, &|snapshot| resource_orphans::plan(&id, step, snapshot)).await;
    }
}

/// Says whether nothing has failed.
async fn remove_orphan(run: &Run<'_>, make_plan: &dyn Fn(&Snapshot) -> Plan) -> bool {
    let plan = make_plan(&run.context.snapshot());
    let finished = attempt(run, plan, make_plan, IfBusy::Wait).await.finished;
    let has_failed = finished.has_failed();
    if finished.summary.action != Action::None || has_failed {
        run.finish(finished);
    }
    !has_failed
}

/// Fails the services that have died since their turns. After the last step that is asked of every
/// step's services once more.
async fn verify(run: &Run<'_>, step: &Step, is_last: bool) -> Result<()> {
    let steps = if is_last {
        run.steps
    } else {
        std::slice::from_ref(step)
    };
    let _alone = run.context.whole_node.write().await;
    let mut passed = BTreeMap::new();
    let mut services = Vec::new();
    for step in steps {
        for definition in &step.definitions {
            let name = &definition.name;
            if definition.stays_up()
                && let Some(latest) = run.latest(&EntryId::new(&step.config_id, name))
                && latest.completion == Completion::Done
                && latest.summary.hold.is_none()
            {
                let unit = definition.generated_unit().cloned();
                services.push((
                    name.clone(),
                    unit.unwrap_or_else(|| step.flavor().unit(name)),
                ));
                passed.insert(name.clone(), latest);
            }
        }
    }
    for (name, failure) in run.performer.find_dead(&services, is_last).await? {
        let mut finished = Finished::clone(&passed[&name]);
        let secrets = run.context.caller.secrets;
        fail(&mut finished, Completion::Failed, failure, secrets);
        run.revise(finished);
    }
    Ok(())
}
