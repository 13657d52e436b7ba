//! Serves a run's probations while its later work goes on.
//!
//! A replacement on probation is still a stored transaction, so after a kill the next run ends it.

use std::pin::pin;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use tokio::time::Instant;

use super::attempt::{completion_after, fail};
use super::event::{Completion, Finished};
use super::machine::{self, EndState};
use super::probations::Probationer;
use super::run::{Run, Trace};
use crate::plan::Reason;
use crate::plan::replacement::Relation;

/// Does `work`, and returns once every probation that it has begun is over.
pub async fn beside(run: &Run<'_>, work: impl Future<Output = ()>) {
    let mut work = pin!(async {
        work.await;
        run.probations.await_all().await;
    });
    let mut serving = FuturesUnordered::new();
    loop {
        tokio::select! {
            biased;
            arrivals = run.probations.next_arrivals() => {
                serving.extend(arrivals.into_iter().map(|one| Box::pin(serve(run, one))));
            }
            Some(()) = serving.next() => {}
            () = &mut work => return,
        }
    }
}

async fn serve(run: &Run<'_>, probationer: Probationer) {
    let began = Instant::now();
    let mut finished = probationer.finished.clone();
    let name = &probationer.finished.summary.name;
    let mut trace = Trace::default();
    let conclusion = machine::end_probation(run, name, Relation::Own, &mut trace).await;
    run.report_dependants(&trace);
    finished.operations.extend(trace.operations);
    finished.completion = Completion::Done;
    if let Some(failure) = conclusion.failure {
        finished.duration += began.elapsed();
        let completion = completion_after(Some(conclusion.end_state));
        fail(
            &mut finished,
            completion,
            failure,
            run.context.caller.secrets,
        );
    }

    let has_failed = finished.has_failed() && conclusion.end_state != EndState::Suspended;
    if has_failed && !probationer.is_awaited {
        run.probations.hold_back(&finished.summary.id(), run.steps);
    }
    run.revise(finished);
    for mut follower in probationer.followers.iter().cloned() {
        let mut completion = Completion::Done;
        if matches!(conclusion.end_state, EndState::RolledBack | EndState::Lost) {
            follower.reason = Reason::WentBackWith(name.clone());
            completion = Completion::Skipped;
        }
        run.revise(Finished::new(follower, completion));
    }
    run.probations.end(&probationer);
}
