//! One step: its orphans, its entries, the check that its services still run, and its handlers.

use super::handlers::Handlers;
use super::run::Run;
use super::task::Task;
use super::{removal, schedule, step_record, verify};
use crate::host::Result;
use crate::model::report::{Action, Entry, Verdict};
use crate::plan::orphans::Orphans;
use crate::plan::removal::Removal;
use crate::plan::walk::{Ending, Walk};
use crate::plan::{Decision, decide, orphans};
use crate::spec::definition::{Definition, Kind};
use crate::spec::step::Step;
use crate::spec::values::When;

pub const INTERRUPTED: &str = "the run was interrupted";

/// Says whether a held update keeps later steps waiting.
pub async fn apply(run: &Run<'_>, step: &Step, is_last: bool) -> Result<bool> {
    let (options, interrupt) = (&step.options, &run.request.interrupt);
    let first_entry = run.report.borrow().entries.len();
    step_record::save(run, step);
    let orphans = run.see(|snapshot| orphans::sort_out(step, snapshot));
    if !remove_orphans(run, step, &orphans.due).await && !options.keep_going {
        skip(run, step, "an orphan could not be removed");
        return Ok(false);
    }

    let entries =
        |test: fn(&Entry) -> bool| run.report.borrow().entries[first_entry..].iter().any(test);

    let had_failed = run.report.borrow().failed();
    let (handlers, mut walk) = (
        Handlers::new(run, step),
        Walk::new(&step.graph, options.keep_going),
    );
    let start = |walk: &Walk<'_>, index: usize| {
        let (trigger, handlers) = (walk.trigger_reason(index, step), &handlers);
        let may_flush =
            options.force_handlers || (!had_failed && walk.unhandled_failures().next().is_none());
        // A turn's future is large, and most end at once.
        Box::pin(async move {
            match step.definitions[index].kind() {
                Kind::Flush if !may_flush => Ending::Succeeded { changed: false },
                Kind::Flush => handlers.flush().await,
                _ => {
                    Task::take_turn(
                        run,
                        step,
                        &step.definitions[index],
                        trigger.as_deref(),
                        handlers,
                    )
                    .await
                }
            }
        })
    };
    let skipped = |walk: &Walk<'_>, index: usize, ending: Ending| {
        skip_entry(
            run,
            step,
            &step.definitions[index],
            &walk.skip_reason(index, ending, step),
            ending != Ending::NotNeeded,
        );
    };
    schedule::drive(
        &mut walk,
        options.concurrency,
        || interrupt.is_requested(),
        start,
        skipped,
    )
    .await;
    walk.unvisited()
        .for_each(|index| skip_entry(run, step, &step.definitions[index], INTERRUPTED, true));
    for rescued in walk.rescued().map(|index| &step.definitions[index]) {
        run.started.borrow_mut().remove(&rescued.name);
        let mut report = run.report.borrow_mut();
        let failures = report.entries[first_entry..]
            .iter_mut()
            .filter(|entry| entry.name == rescued.name && entry.has_failed());
        failures.for_each(|entry| entry.result = Verdict::Rescued);
    }

    // A rescue that waited for a blocked entry came too late for it, and the step is not done.
    if walk.has_blocked() && walk.obstacles().next().is_none() {
        run.report
            .borrow_mut()
            .errors
            .push("entries were skipped before the failure was rescued; run it again".to_owned());
    }

    if !orphans.warnings.is_empty() {
        let Orphans { mut due, warnings } = run.see(|snapshot| orphans::sort_out(step, snapshot));
        due.retain(|orphan| orphans.due.iter().all(|tried| tried.name != orphan.name));
        remove_orphans(run, step, &due).await;
        warnings.into_iter().for_each(|warning| run.warn(warning));
    }
    if entries(|entry| entry.changed) || (is_last && !run.started.borrow().is_empty()) {
        verify::services(run, step, is_last).await?;
    }
    if options.force_handlers || !(had_failed || entries(Entry::has_failed)) {
        handlers.flush().await;
    }
    handlers.report_pending();

    Ok(walk.is_withheld() && !options.keep_going)
}

pub fn skip(run: &Run<'_>, step: &Step, reason: &str) {
    if reason == INTERRUPTED && run.see(|snapshot| !orphans::find(step, snapshot).is_empty()) {
        run.cut_short();
    }
    let entries = step
        .definitions
        .iter()
        .filter(|definition| !definition.is_handler());
    entries.for_each(|definition| {
        skip_entry(run, step, definition, reason, !definition.is_conditional())
    });
}

/// An entry that was due keeps the action that it would have had.
fn skip_entry(run: &Run<'_>, step: &Step, definition: &Definition, reason: &str, was_due: bool) {
    let action = if was_due {
        run.see(|snapshot| decide(step, definition, snapshot, None).action)
    } else {
        Action::None
    };
    if reason == INTERRUPTED && action != Action::None {
        run.cut_short();
    }
    let entry = Decision {
        action,
        reason: reason.to_owned(),
        is_quiet: true,
        ..Decision::default()
    }
    .entry(step, definition);
    run.finish(Entry {
        result: Verdict::Skipped,
        ..entry
    });
}

async fn remove_orphans(run: &Run<'_>, step: &Step, due: &[Removal]) -> bool {
    let mut all_removed = true;
    for orphan in due {
        if run.request.interrupt.is_requested() {
            run.cut_short();
        } else if removal::remove(run, orphan, orphan.entry(orphans::reason(step, orphan))).await {
            removal::forget(run, orphan);
        } else {
            all_removed = false;
        }
    }
    all_removed
}

/// The entries that wait for this one, and how.
pub fn children<'a>(
    step: &'a Step,
    parent: &'a Definition,
) -> impl Iterator<Item = (&'a Definition, When)> {
    step.children_of(&parent.name)
}
