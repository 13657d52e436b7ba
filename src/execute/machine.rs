//! Drives a replacement through its phases. `plan::replacement` says what they are.

use tokio::time::Instant;

use super::data;
use super::failure::Failure;
use super::locks::EntryLocks;
use super::run::{Run, Trace};
use crate::host::Result;
use crate::host::container::Health;
use crate::observe::Snapshot;
use crate::plan::replacement::{self, Next, Relation};
use crate::plan::{Cause, Reason, driver};
use crate::spec::gate::PROBATION;
use crate::state::{Edit, Item, Phase, Transaction};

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
    /// The new ones so far. [`end_probation`] has the last word.
    OnProbation,
    /// That is for a later run to settle.
    Suspended,
}

/// Runs the machine from the transaction's phase, to its end or to its probation. The caller holds
/// the members' locks.
pub async fn drive(
    run: &Run<'_>,
    mut transaction: Transaction,
    relation: Relation,
    trace: &mut Trace,
) -> Conclusion {
    let began = Instant::now();
    let failure = perform_phase(run, &mut transaction, relation, trace)
        .await
        .err();
    go_on(run, transaction, failure, relation, began, trace).await
}

/// Watches the replacement that is on probation under this name, and then commits it or rolls it
/// back. It holds no lock until there is a verdict.
pub async fn end_probation(
    run: &Run<'_>,
    name: &str,
    relation: Relation,
    trace: &mut Trace,
) -> Conclusion {
    let context = run.context;
    let began = Instant::now();
    // The write of the phase may have been lost. A removal ends a transaction, and leaves nothing to judge.
    let stored = || {
        let transaction = context.snapshot().state.transactions.get(name)?.clone();
        Some(Transaction {
            phase: Phase::Probation,
            ..transaction
        })
    };
    let removed = || Conclusion {
        end_state: EndState::Committed,
        failure: None,
    };
    let Some(transaction) = stored() else {
        return removed();
    };
    let operations =
        driver::phases(&transaction).operations(&transaction, relation, &context.snapshot());
    let shown = context.show_probation(name, transaction.probation());
    let failure = run.perform_all(operations, trace).await.err();
    drop(shown);

    let mut locks = EntryLocks::new(context, run.performer, name);
    locks.widen(transaction.names().into_iter().collect());
    let locking = async {
        locks.take().await?;
        let share = context.whole_node.read().await;
        run.performer.refresh(&locks.names()).await.map(|()| share)
    };
    let left = |failure| Conclusion {
        end_state: EndState::Suspended,
        failure: Some(failure),
    };
    match (locking.await, stored()) {
        (Err(error), _) => left(match failure {
            Some(failure) if failure.cause == Cause::Itself => Failure {
                cause: Cause::Unfinished,
                ..failure
            }
            .and(format!("it has yet to go back, because {error}")),
            other => other
                .filter(|it| it.cause == Cause::Unfinished)
                .unwrap_or(Failure::left_running(error)),
        }),
        (Ok(_), None) => removed(),
        (Ok(_), Some(_)) if run.halt() == Some(Reason::DaemonPaused) => {
            left(Failure::left_running(Reason::DaemonPaused))
        }
        (Ok(_share), Some(transaction)) => {
            go_on(run, transaction, failure, relation, began, trace).await
        }
    }
}

/// Goes on from a phase that has been performed, and that has failed if there is a `failure`.
async fn go_on(
    run: &Run<'_>,
    mut transaction: Transaction,
    mut failure: Option<Failure>,
    relation: Relation,
    began: Instant,
    trace: &mut Trace,
) -> Conclusion {
    let mut failures = Vec::new();
    loop {
        let phase = transaction.phase;
        let cause = failure.as_ref().map(|failure| failure.cause);
        if cause.is_some() && matches!(phase, Phase::Starting | Phase::Proving) {
            // A prune may have taken the old containers. Without an answer, the rollback finds out.
            let _ = run.performer.refresh(&transaction.names()).await;
        }

        let next = replacement::next(&transaction, cause, relation, &run.context.snapshot());
        if next != Next::Enter(phase) {
            failures.extend(failure.map(|failure| (phase, failure)));
        }
        let Next::Enter(next_phase) = next else {
            return conclude(run, &transaction, next, failures);
        };
        if cause.is_some() && next_phase == Phase::Committing {
            let obstacle =
                driver::phases(&transaction).obstacle(&transaction, &run.context.snapshot());
            if let (Some(obstacle), Some((_, failure))) = (obstacle, failures.last_mut()) {
                failure.message += &format!("; it was not rolled back, because {obstacle}");
            }
        }
        transaction = replacement::enter(&transaction, next_phase, cause, &run.context.snapshot());
        if next_phase == Phase::RollingBack && phase != Phase::RollingBack {
            let note = format!("rolling {} back", transaction.name);
            run.context.progress(note);
            data::take::turning_back(run, &mut transaction, phase);
            if let Some(hold) = &mut transaction.hold {
                hold.since = Some(run.context.snapshot().now);
            }
            // A cause that old and new have in common would take no longer to end the old one.
            for gate in transaction.gates_mut() {
                gate.settle = match phase {
                    Phase::Probation => gate.settle + began.elapsed().min(PROBATION),
                    _ => gate.settle.min(began.elapsed()),
                };
            }
        }
        failure = perform_phase(run, &mut transaction, relation, trace)
            .await
            .err();
        if next_phase == Phase::Probation {
            return Conclusion {
                end_state: EndState::OnProbation,
                failure: None,
            };
        }
    }
}

async fn perform_phase(
    run: &Run<'_>,
    transaction: &mut Transaction,
    relation: Relation,
    trace: &mut Trace,
) -> Result<(), Failure> {
    let is_harmless_to_give_up = relation == Relation::Own
        && matches!(transaction.phase, Phase::Preparing | Phase::Exchanging);
    match store_phase(run, transaction, is_harmless_to_give_up).await {
        Err(failure) if is_harmless_to_give_up => {
            transaction.phase = Phase::Preparing;
            transaction.has_stopped_old = false;
            return Err(failure);
        }
        result => result?,
    }
    // Its watch is for `end_probation`.
    if transaction.phase == Phase::Probation {
        return Ok(());
    }
    run.performer.prepare_phase(transaction).await;
    let operations =
        driver::phases(transaction).operations(transaction, relation, &run.context.snapshot());
    if transaction.phase == Phase::Restarting {
        return run.try_all(operations, trace).await;
    }
    run.perform_all(operations, trace).await?;
    if transaction.phase == Phase::Preparing && relation == Relation::Own {
        Box::pin(data::take::before_replacement(run, transaction)).await?;
    }
    Ok(())
}

/// Once a service is down, a write that is lost must not keep it so. The phase that was stored last
/// is then enough for the next run.
async fn store_phase(
    run: &Run<'_>,
    transaction: &mut Transaction,
    is_required: bool,
) -> Result<(), Failure> {
    if replacement::stops_units(transaction) {
        let noted = note_dependants(run, transaction).await;
        // A service that is down comes first, and most of its dependants are known by then.
        if transaction.phase != Phase::RollingBack {
            noted?;
        }
    }
    let is_current = run
        .context
        .snapshot()
        .state
        .transactions
        .get(&transaction.name)
        == Some(transaction);
    if replacement::is_stored(transaction) && !is_current {
        let item = Item::Transaction(Box::new(transaction.clone()));
        run.performer.store(Edit::Save(item), is_required)?;
    }
    Ok(())
}

async fn note_dependants(run: &Run<'_>, transaction: &mut Transaction) -> Result<()> {
    for unit in transaction.old_units() {
        transaction.add_dependants(run.performer.running_dependants(&unit).await?);
    }
    Ok(())
}

fn conclude(
    run: &Run<'_>,
    transaction: &Transaction,
    next: Next,
    failures: Vec<(Phase, Failure)>,
) -> Conclusion {
    let end_state = if next == Next::Suspend {
        EndState::Suspended
    } else if transaction.phase == Phase::Committing {
        EndState::Committed
    } else if failures
        .iter()
        .any(|(phase, _)| *phase == Phase::RollingBack)
    {
        EndState::Lost
    } else if transaction.has_stopped_old {
        EndState::RolledBack
    } else {
        EndState::Discarded
    };
    if next == Next::Finish {
        run.store(Edit::Delete(Item::Transaction(Box::new(
            transaction.clone(),
        ))));
    }
    Conclusion {
        end_state,
        failure: account(transaction, end_state, failures, &run.context.snapshot()),
    }
}

/// The first failure, with the later ones and the end state added to its message.
fn account(
    transaction: &Transaction,
    end_state: EndState,
    failures: Vec<(Phase, Failure)>,
    snapshot: &Snapshot,
) -> Option<Failure> {
    let mut failures = failures.into_iter();
    let (_, mut first) = failures.next()?;
    let old = if transaction.members.is_empty() {
        "the old version"
    } else {
        "the old container"
    };
    let name = transaction
        .revision()
        .and_then(|it| it.definition.container_name());
    let mut old_state = match name
        .and_then(|name| snapshot.containers.get(name))
        .filter(|it| it.is_running())
        .map(|it| it.health)
    {
        Some(Health::Healthy) => format!("{old} is back and healthy"),
        Some(Health::Unhealthy) => {
            format!("{old} is back and is NOT well either (it is unhealthy)")
        }
        Some(Health::None | Health::Starting) => format!("{old} is back and running"),
        None if name.is_some()
            && transaction.members.is_empty()
            && transaction
                .revision()
                .is_some_and(|it| it.definition.stays_up()) =>
        {
            format!("{old} is back, and is not running")
        }
        None => format!("{old} is back"),
    };
    let mut is_left_running = first.cause == Cause::Unfinished;
    for (phase, later) in failures {
        is_left_running = false;
        if phase == Phase::Restarting && later.cause == Cause::Unfinished {
            old_state = format!(
                "{old} is back and is NOT known to be well ({})",
                later.message
            );
        } else if phase == Phase::Restarting && end_state == EndState::RolledBack {
            old_state = format!("{old} is back and is NOT well either ({})", later.message);
        } else if phase == Phase::Committing {
            first = first.and(later.message);
        } else {
            first = first.and(format!("the rollback failed too: {}", later.message));
        }
    }
    Some(match end_state {
        EndState::RolledBack
            if transaction.members.is_empty() && transaction.network().is_some() =>
        {
            first.and("the old network is back")
        }
        EndState::RolledBack if transaction.awaits_data => {
            first.and(format!("{old} comes back with its data"))
        }
        EndState::RolledBack
            if first.has_spared_old
                && transaction
                    .members
                    .iter()
                    .all(|it| replacement::Pair::of(it, snapshot).old.is_some()) =>
        {
            first.and(format!("{old} was never stopped"))
        }
        EndState::RolledBack => first.and(format!(
            "{old_state}; mounted files and databases are as the new one left them"
        )),
        EndState::Lost if transaction.network().is_some() => {
            first.and("`apply` makes what is missing from its file")
        }
        EndState::Lost => first.and("it has no container now, and `apply` makes one from its file"),
        EndState::Suspended if !is_left_running => first.and("the next run takes it up"),
        _ => first,
    })
}
