//! Drives a replacement through its phases. `plan::replacement` says what they are.

use tokio::time::Instant;

use super::failure::Failure;
use super::run::{Run, Trace};
use crate::host::Result;
use crate::plan::Cause;
use crate::plan::replacement::{self, Next, Relation};
use crate::state::{Edit, Intent, Phase};

/// How a replacement has ended.
pub struct Conclusion {
    pub end_state: EndState,
    /// The first thing that went wrong, with what came of it.
    pub failure: Option<Failure>,
}

/// Which containers a replacement has left in place.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum EndState {
    /// The new ones.
    Committed,
    /// The old ones, which never stopped.
    Discarded,
    /// The old ones, which were stopped and put back.
    RolledBack,
    /// Neither: an old one was gone, and could not be made again.
    Lost,
    /// That is for a later run to settle.
    Suspended,
}

/// Runs the machine from the intent's phase. The caller holds the members' locks.
pub async fn drive(
    run: &Run<'_>,
    mut intent: Intent,
    relation: Relation,
    trace: &mut Trace,
) -> Conclusion {
    let began = Instant::now();
    let mut failures = Vec::new();
    loop {
        let phase = intent.phase;
        let failure = perform_phase(run, &mut intent, relation, trace).await.err();
        let cause = failure.as_ref().map(|failure| failure.cause);
        if cause.is_some() && matches!(phase, Phase::Starting | Phase::Proving) {
            // A prune may have taken the old containers. Without an answer, the rollback finds out.
            let _ = run.performer.refresh(&intent.names()).await;
        }

        let next = replacement::next(&intent, cause, relation, &run.context.snapshot());
        if next != Next::Enter(phase) {
            failures.extend(failure.map(|failure| (phase, failure)));
        }
        let Next::Enter(next_phase) = next else {
            return conclude(run, &intent, next, failures);
        };
        if cause.is_some() && next_phase == Phase::Committing {
            let obstacle = replacement::obstacle(&intent, &run.context.snapshot());
            if let (Some(obstacle), Some((_, failure))) = (obstacle, failures.last_mut()) {
                failure.message += &format!("; it was not rolled back, because {obstacle}");
            }
        }
        intent = replacement::enter(&intent, next_phase, cause, &run.context.snapshot());
        if next_phase == Phase::RollingBack && phase != Phase::RollingBack {
            let note = format!("rolling {} back", intent.name);
            run.context.progress(note);
            // A cause that old and new have in common would take no longer to end the old one.
            for gate in intent.members.iter_mut().flat_map(|one| &mut one.gate) {
                gate.settle = gate.settle.min(began.elapsed());
            }
        }
    }
}

async fn perform_phase(
    run: &Run<'_>,
    intent: &mut Intent,
    relation: Relation,
    trace: &mut Trace,
) -> Result<(), Failure> {
    if replacement::stops_units(intent) {
        let noted = note_dependants(run, intent).await;
        // A service that is down comes first, and most of its dependants are known by then.
        if intent.phase != Phase::RollingBack {
            noted?;
        }
    }
    let is_current = run.context.snapshot().state.intents.get(&intent.name) == Some(intent);
    if replacement::is_stored(intent) && !is_current {
        run.store(Edit::SaveIntent(Box::new(intent.clone())));
    }
    if intent.phase == Phase::RollingBack {
        run.performer.follow_moved_sources(intent).await;
    }
    let operations = replacement::operations(intent, relation, &run.context.snapshot());
    if intent.phase == Phase::Restarting {
        return run.try_all(operations, trace).await;
    }
    run.perform_all(operations, trace).await
}

async fn note_dependants(run: &Run<'_>, intent: &mut Intent) -> Result<()> {
    for unit in intent.old_units() {
        intent.add_dependants(run.performer.running_dependants(&unit).await?);
    }
    Ok(())
}

fn conclude(
    run: &Run<'_>,
    intent: &Intent,
    next: Next,
    failures: Vec<(Phase, Failure)>,
) -> Conclusion {
    let end_state = if next == Next::Suspend {
        EndState::Suspended
    } else if intent.phase == Phase::Committing {
        EndState::Committed
    } else if failures
        .iter()
        .any(|(phase, _)| *phase == Phase::RollingBack)
    {
        EndState::Lost
    } else if intent.has_stopped_old {
        EndState::RolledBack
    } else {
        EndState::Discarded
    };
    if next == Next::Finish {
        run.store(Edit::DeleteIntent(intent.name.clone()));
    }
    Conclusion {
        end_state,
        failure: account(intent, end_state, failures),
    }
}

/// The first failure, with the later ones and the end state added to its message.
fn account(
    intent: &Intent,
    end_state: EndState,
    failures: Vec<(Phase, Failure)>,
) -> Option<Failure> {
    let mut failures = failures.into_iter();
    let (_, mut first) = failures.next()?;
    let old = if intent.quadlet.is_some() {
        "the old version"
    } else {
        "the old container"
    };
    let mut old_state = format!("{old} is back, but");
    let mut is_left_running = first.cause == Cause::Unfinished;
    for (phase, later) in failures {
        is_left_running = false;
        if phase == Phase::Restarting && later.cause == Cause::Unfinished {
            old_state = format!("{old} was put back, but");
        } else if phase == Phase::Restarting && end_state == EndState::RolledBack {
            old_state = format!(
                "{old} was put back and is NOT running either ({}):",
                later.message
            );
        } else if phase == Phase::Committing {
            first = first.and(later.message);
        } else {
            first = first.and(format!("the rollback failed too: {}", later.message));
        }
    }
    Some(match end_state {
        EndState::RolledBack if intent.members.is_empty() && intent.network.is_some() => {
            first.and("the old network is back")
        }
        EndState::RolledBack => first.and(format!(
            "{old_state} mounted files and databases are as the new one left them"
        )),
        EndState::Lost if intent.network.is_some() => {
            first.and("`apply` makes what is missing from its file")
        }
        EndState::Lost => first.and("it has no container now, and `apply` makes one from its file"),
        EndState::Suspended if !is_left_running => first.and("the next run takes it up"),
        _ => first,
    })
}
