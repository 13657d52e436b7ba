//! What differs between the formats, behind two traits.
//!
//! The lifecycle is shared: holds, conflicts between stacks, the order of turns, orphans, the
//! phases of a transaction, blame and going back. A driver says only what its entries are made
//! of, and lowers a change to operations. It performs nothing, and judges the node by the snapshot
//! alone, so whatever it gives is what is left to do after an interruption too.
//!
//! Shared code reaches a driver only through this file, and the drivers use shared code freely.

mod containers;
pub mod quadlet;

use containers::Containers;

use super::command::Command;
use super::decide::{Decision, Resolver, Subject};
use super::entry_plan::{Comparison, Plan, Summary};
use super::lower::Lowering;
use super::operation::Operations;
use super::reason::Reason;
use super::replacement::Relation;
use super::targets::Target;
use crate::observe::Snapshot;
use crate::plan::operation::Wait;
use crate::spec::command_line::OneOff;
use crate::spec::definition::{Definition, Spec};
use crate::spec::gate::Gate;
use crate::spec::revision::Revision;
use crate::state::{HoldReason, Lead, Phase, Record, Transaction};

/// How one format's entries are judged, made and removed.
pub trait Driver {
    /// The wait through a probation of a service that runs.
    fn probation(&self, revision: &Revision, gate: Gate) -> Wait;

    /// Starts a service as it was applied, and waits until it has passed a gate.
    fn bring_up(&self, revision: &Revision, gate: Gate) -> Operations;

    /// A passing container like the entry's own, if it has one.
    fn one_off(&self, revision: &Revision) -> Option<OneOff>;

    /// Adds to a revision what it takes from the node: its config hash and its secrets.
    fn resolve(&self, resolver: &Resolver<'_>, revision: &mut Revision);

    /// What is to become of an entry that nothing holds, and that no other stack is in the way of.
    fn decide(&self, subject: &Subject<'_>) -> Decision;

    /// Why this node's Podman or this user could not make it, with the remedy.
    fn obstacle(&self, definition: &Definition, snapshot: &Snapshot) -> Option<String>;

    /// What a change replaces, for a diff.
    fn comparison(&self, decision: &Decision, snapshot: &Snapshot) -> Comparison;

    /// Adds the work for a decision to its plan.
    fn lower(&self, lowering: &Lowering<'_>, plan: &mut Plan);

    /// The plan for one name of an operator's command.
    fn command(&self, command: &Command, target: &Target, snapshot: &Snapshot) -> Plan;

    /// The plan that takes what is left of a record's entry off the node.
    fn removal(&self, record: &Record, reason: Reason, snapshot: &Snapshot) -> Option<Plan>;

    /// An entry that could not start without this one's file, and that is not `going` too.
    fn user<'a>(&self, _going: &dyn Fn(&str) -> bool, _: &'a Snapshot) -> Option<&'a str> {
        None
    }

    /// Entries are removed from the lowest rank up, so that none loses a file that it names.
    fn removal_rank(&self) -> u8 {
        0
    }

    /// Adds to a record what the entry has on the node by now.
    fn complete(&self, record: &mut Record, snapshot: &Snapshot);

    /// Whether the entry with this name is as a start leaves it.
    fn is_up(&self, name: &str, snapshot: &Snapshot) -> bool;

    /// Whether `health` expects the entry with this name to have a running container.
    fn should_run(&self, name: &str, snapshot: &Snapshot) -> bool;

    /// Whether what a removal deletes last is still there.
    fn is_installed(&self, record: &Record, snapshot: &Snapshot) -> bool;

    /// Whether somebody has taken it off the node by other means than ours.
    fn is_retired(&self, record: &Record, snapshot: &Snapshot) -> bool;

    /// Whether the node would start it from files that somebody has edited since it was applied.
    fn is_edited_in_place(&self, _: &Record, _: &Snapshot) -> bool {
        false
    }

    /// What an operator has done to it by other means than ours.
    fn hold_by_hand(&self, record: &Record, snapshot: &Snapshot) -> Option<HoldReason>;

    /// Whether a change destroys what somebody else has made under the same name, given that nothing is
    /// on record for it.
    fn takes_over(&self, revision: &Revision, summary: &Summary, snapshot: &Snapshot) -> bool;
}

/// What the phases of a transaction do for one format. `plan::replacement` says where each leads.
pub trait Phases {
    /// What is left to do in the transaction's phase.
    fn operations(
        &self,
        transaction: &Transaction,
        relation: Relation,
        snapshot: &Snapshot,
    ) -> Operations;

    /// The phase in which to take up a transaction that an earlier run left.
    fn resume(&self, transaction: &Transaction, relation: Relation, snapshot: &Snapshot) -> Phase;

    /// Why it cannot be rolled back, if it cannot.
    fn obstacle(&self, transaction: &Transaction, snapshot: &Snapshot) -> Option<String>;

    /// Whether the node shows that a start has begun, so that no write need delay one.
    fn shows_starts(&self) -> bool;
}

/// The driver of an entry.
pub fn of(definition: &Definition) -> &dyn Driver {
    match &definition.spec {
        Spec::Quadlet(quadlet) => quadlet.as_ref(),
        Spec::Settings | Spec::Resource(_) => &Containers,
    }
}

/// The driver of what was applied under a name, in one step or in any. A managed container of that
/// name comes first.
pub fn named<'a>(name: &str, step: Option<&str>, snapshot: &'a Snapshot) -> &'a dyn Driver {
    let container = snapshot.containers.get(name);
    if container.is_some_and(|it| it.labels.flavor.is_some()) {
        return &Containers;
    }
    let records = snapshot.state.records_named(name);
    let mut own = records.filter(|it| step.is_none_or(|step| step == it.config_id()));
    match own.find_map(|it| it.definition().quadlet()) {
        Some(quadlet) => quadlet,
        None => &Containers,
    }
}

/// The phases of a transaction.
pub fn phases(transaction: &Transaction) -> &dyn Phases {
    match &transaction.lead {
        Lead::Quadlet(change) => change.as_ref(),
        Lead::Member | Lead::Network(_) => &Containers,
    }
}
