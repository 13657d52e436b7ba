//! Gives one entry a typed change and a reason.

mod decision;
mod exec;
mod job;
mod needs_delete;
mod ownership;
mod resolve;
mod service;
mod subject;
mod work;

use std::rc::Rc;

pub use decision::{Change, Decision, Trigger, UnitWork};
pub use ownership::{Owner, has_moved_here, owner};
pub use service::unit_work;
use subject::Subject;

use super::holds;
use super::reason::{Explained, Reason};
use crate::observe::Snapshot;
use crate::spec::definition::{Definition, Kind};
use crate::spec::revision::Revision;
use crate::spec::step::{Mode, Step};

/// What is to become of an entry. `trigger` says why a handler, a rescue or a clean-up must run
/// even if it has converged.
pub fn decide(
    step: &Step,
    definition: &Definition,
    snapshot: &Snapshot,
    trigger: Option<&Trigger>,
) -> Decision {
    let subject = Subject::new(step, definition, snapshot, trigger);
    let name = &definition.name;
    if step.mode == Mode::Heal
        && (subject.record.is_none() || snapshot.state.unreadable_about(name).is_some())
    {
        return subject.decision(Change::Leave, Reason::NothingToRestore);
    }
    if let Some(hold) = holds::find(step.mode, &subject.wanted, snapshot) {
        return Decision {
            hold: Some(hold),
            ..subject.decision(Change::Leave, Reason::Held(Explained(hold)))
        };
    }
    if definition.is_container() && snapshot.state.intent_of(name).is_some() {
        return subject.decision(Change::Leave, Reason::ReplacementUnfinished);
    }
    let mut decision = match subject.wanted.kind() {
        Kind::Service => service::decide(&subject),
        Kind::Job => job::decide(&subject),
        Kind::Exec => exec::decide(&subject),
        Kind::Restart => signal(&subject, Change::Restart),
        Kind::Reload => signal(&subject, Change::Reload),
        Kind::Flush => subject.decision(Change::Leave, Reason::UpToDate),
    };
    decision.is_quiet |= step.mode == Mode::Heal;
    decision.warnings.extend(subject.warnings(decision.change));
    decision
}

/// What an entry is to be on this node.
pub fn wanted_revision(step: &Step, definition: &Definition, snapshot: &Snapshot) -> Rc<Revision> {
    Subject::new(step, definition, snapshot, None).wanted
}

/// A `restart` or `reload` handler.
fn signal(subject: &Subject<'_>, change: Change) -> Decision {
    let target = subject.definition().target().unwrap_or_default();
    let flavor = subject.step.flavor();
    let container = subject.snapshot.containers.get(target);
    if container.is_some_and(|container| !container.is_managed_by(flavor)) {
        return subject.decision(Change::Conflict, Reason::ForeignTarget(target.to_owned()));
    }
    // One that is down reads its new settings whenever it is next started.
    let is_down = subject.snapshot.unit(&flavor.unit(target)).state.is_down();
    if is_down || container.is_none() {
        return subject.decision(Change::Leave, Reason::TargetDown(target.to_owned()));
    }
    subject.decision(change, subject.triggered().unwrap_or(Reason::AskedFor))
}
