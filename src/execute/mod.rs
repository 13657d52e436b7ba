//! Carries out decisions. This is the only stage that is handed a [`WritableNode`].

mod exec;
mod failure;
mod gate;
mod handlers;
mod images;
mod interrupt;
mod job;
mod operate;
mod recover;
mod removal;
mod rollback;
mod run;
pub mod schedule;
mod service;
mod step;
mod step_record;
mod swap;
mod task;
mod verify;

pub use interrupt::Interrupt;
pub use operate::operate;
use run::Run;

use crate::host::{Result, WritableNode};
use crate::model::report::{Entry, Report, Verdict};
use crate::pipeline::Request;
use crate::spec::step::Step;
use crate::{observe, plan};

pub async fn apply(node: &WritableNode<'_>, steps: &[Step], request: &Request) -> Result<Report> {
    let run = Run::new(
        node,
        steps,
        observe::observe(node.read, steps).await?,
        request,
    );
    if let Err(error) = apply_steps(&run).await {
        run.report.borrow_mut().errors.push(error.message);
    }
    Ok(run.close().await)
}

async fn apply_steps(run: &Run<'_>) -> Result<()> {
    let Some(keep_going) = run.steps.first().map(|step| step.options.keep_going) else {
        return Ok(());
    };
    // A service that an interrupted run left down does not wait for this run's checks and pulls.
    recover::recover(run).await?;
    let plan::Plan {
        report: planned,
        pulls,
        ..
    } = run.see(|snapshot| plan::plan(run.steps, snapshot, None));
    let is_ready = (keep_going || !planned.failed()) && images::pull_all(run, &pulls).await;
    if !is_ready && !keep_going {
        run.report
            .borrow_mut()
            .entries
            .extend(abandoned(planned).entries);
        return Ok(());
    }
    let mut is_withheld = false;
    for (index, step) in run.steps.iter().enumerate() {
        let has_failed = !keep_going && run.report.borrow().failed();
        match (run.request.interrupt.is_requested(), has_failed) {
            (true, _) => step::skip(run, step, step::INTERRUPTED),
            (_, true) => step::skip(run, step, "an earlier step failed"),
            _ if is_withheld => {
                step::skip(run, step, "an update in an earlier step was rolled back")
            }
            _ => is_withheld = step::apply(run, step, index + 1 == run.steps.len()).await?,
        }
    }
    Ok(())
}

/// The report of a plan that was given up before anything changed.
pub fn abandoned(planned: Report) -> Report {
    let skip = |entry: Entry| match entry.result {
        Verdict::Planned => Entry {
            result: Verdict::Skipped,
            changed: false,
            commands: Vec::new(),
            ..entry
        },
        _ => entry,
    };
    Report {
        entries: planned.entries.into_iter().map(skip).collect(),
        ..planned
    }
}
