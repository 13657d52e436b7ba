//! The state machine that replaces containers.
//!
//! Each phase's operations come from the transaction and the node as it is, and are only what is left to
//! do. So a run that finds an unfinished transaction enters the same machine, at the phase that
//! its driver gives.

pub(super) mod backward;
mod common;
pub(super) mod forward;
mod network;

use common::is_service;
pub use common::{Pair, Relation, old_record, rename, start_dependants};

use super::cause::Cause;
use super::driver;
use crate::observe::Snapshot;
use crate::spec::names::candidate_name;
use crate::state::{Phase, Transaction};

/// Where the machine goes after a phase.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Next {
    Enter(Phase),
    /// The transaction is spent.
    Finish,
    /// The transaction stays, and a later run takes it up.
    Suspend,
}

/// Where a phase leads, given the cause of its failure if it had one.
pub fn next(
    transaction: &Transaction,
    failure: Option<Cause>,
    relation: Relation,
    snapshot: &Snapshot,
) -> Next {
    let Some(cause) = failure else {
        return after_success(transaction);
    };
    match transaction.phase {
        Phase::Preparing => Next::Enter(Phase::Discarding),
        Phase::Exchanging => {
            // Until the new containers have run, even `rollback: false` has nothing to protect.
            let is_past_return = relation != Relation::Own
                && may_have_run(transaction, snapshot)
                && !can_go_back(transaction, snapshot);
            if is_past_return {
                Next::Suspend
            } else {
                Next::Enter(Phase::RollingBack)
            }
        }
        Phase::Starting | Phase::Proving | Phase::Probation => {
            let is_settled = match cause {
                Cause::Itself | Cause::Removed => true,
                // The members that wait for this one's health are still down.
                Cause::Unfinished
                    if transaction.phase == Phase::Starting && transaction.network().is_some() =>
                {
                    true
                }
                Cause::Unfinished | Cause::Stopped => relation == Relation::Superseded,
                Cause::Shutdown => false,
                // The service is down, which is worse than an old version.
                Cause::Host | Cause::Refused => can_go_back(transaction, snapshot),
            };
            if !is_settled {
                Next::Suspend
            } else if can_go_back(transaction, snapshot) {
                Next::Enter(Phase::RollingBack)
            } else {
                Next::Enter(Phase::Committing)
            }
        }
        Phase::Restarting => match cause {
            Cause::Shutdown | Cause::Host => Next::Suspend,
            _ => Next::Enter(Phase::Discarding),
        },
        // There is one container fewer now, and the service is still down.
        Phase::RollingBack if cause == Cause::Removed => Next::Enter(Phase::RollingBack),
        // The old network cannot be made again, and the transaction would keep a later run from making
        // any.
        Phase::RollingBack if cause == Cause::Itself => Next::Enter(Phase::Restarting),
        // The transaction would keep a later run from making the container from its file.
        Phase::RollingBack
            if cause != Cause::Shutdown && backward::is_only_remaking(transaction, snapshot) =>
        {
            Next::Enter(Phase::Restarting)
        }
        Phase::Committing | Phase::RollingBack | Phase::Discarding => Next::Suspend,
    }
}

fn after_success(transaction: &Transaction) -> Next {
    let starts_any = transaction.members.is_empty()
        || transaction
            .members
            .iter()
            .any(|member| member.gate.is_some());
    match transaction.phase {
        Phase::Preparing => Next::Enter(Phase::Exchanging),
        Phase::Exchanging if starts_any => Next::Enter(Phase::Starting),
        Phase::Starting => Next::Enter(Phase::Proving),
        Phase::Proving if !transaction.probation().is_zero() => Next::Enter(Phase::Probation),
        Phase::Exchanging | Phase::Proving | Phase::Probation => Next::Enter(Phase::Committing),
        Phase::RollingBack => Next::Enter(Phase::Restarting),
        Phase::Restarting => Next::Enter(Phase::Discarding),
        Phase::Committing | Phase::Discarding => Next::Finish,
    }
}

/// The transaction as it enters a phase. `failure` is the cause that led there, if one did.
pub fn enter(
    transaction: &Transaction,
    phase: Phase,
    failure: Option<Cause>,
    snapshot: &Snapshot,
) -> Transaction {
    let mut next = Transaction {
        phase,
        ..transaction.clone()
    };
    if transaction.phase == Phase::Preparing && phase == Phase::Exchanging {
        next.has_stopped_old = true;
        for member in &mut next.members {
            let new = snapshot.containers.get(&candidate_name(&member.name));
            member.new_id = new.map(|new| new.id.clone());
        }
    }
    if transaction.phase.is_judging() && phase == Phase::Committing && failure.is_none() {
        next.dependants.clear();
    }
    let turns_back = phase == Phase::RollingBack && transaction.phase != Phase::RollingBack;
    if turns_back && failure != Some(Cause::Itself) {
        next.hold = None;
    }
    next
}

/// Whether a phase is stored on entering it. Any other follows from the one before it and the node,
/// and no write lengthens the time for which a service is down.
pub fn is_stored(transaction: &Transaction) -> bool {
    match transaction.phase {
        Phase::Starting | Phase::Restarting => !driver::phases(transaction).shows_starts(),
        phase => phase != Phase::Discarding,
    }
}

/// Whether a phase stops units, so that their running dependants have to be noted first.
pub fn stops_units(transaction: &Transaction) -> bool {
    matches!(transaction.phase, Phase::Exchanging | Phase::RollingBack)
        && (transaction.members.is_empty() || transaction.members.iter().any(is_service))
}

/// Whether the names have been exchanged, so that a run or a boot may have started the new ones.
pub(super) fn may_have_run(transaction: &Transaction, snapshot: &Snapshot) -> bool {
    transaction.members.iter().all(|member| {
        let pair = Pair::of(member, snapshot);
        !pair.is_old_in_place() && pair.new.is_none_or(|new| !new.has_temporary_name())
    })
}

fn can_go_back(transaction: &Transaction, snapshot: &Snapshot) -> bool {
    driver::phases(transaction)
        .obstacle(transaction, snapshot)
        .is_none()
}
