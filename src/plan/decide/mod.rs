//! Gives one entry a typed change and a reason.

mod apart;
mod decision;
mod exec;
mod job;
mod needs_delete;
mod ownership;

mod repairs;
mod resolve;
mod resource;
mod scheduled;
mod service;
mod subject;
mod work;

use std::rc::Rc;

pub use decision::{Change, Decision, Trigger, UnitWork};
pub use ownership::{Owner, has_moved_here, owner};
pub use repairs::{attach, repairs, repairs_on_record};
pub use resolve::Resolver;
pub use resource::kept_volume_warning;
pub use service::{unit_work, unit_work_for};
pub use subject::Subject;
pub use work::reason_to_repeat;

use super::reason::{Explained, Reason};
use super::{driver, holds};
use crate::observe::Snapshot;
use crate::plan::action::Action;
use crate::plan::operation::{Note, UnitOperation};
use crate::spec::definition::{Definition, Kind};
use crate::spec::revision::Revision;
use crate::spec::step::{Asker, Step};
use crate::spec::unit_file;
use crate::state::HoldReason;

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
    if step.goal.is_healing()
        && (subject.record.is_none() || snapshot.state.unreadable_about(name).is_some())
    {
        return subject.decision(Change::Leave, Reason::NothingToRestore);
    }
    if let Some(hold) = holds::find(step, &subject.wanted, snapshot) {
        return held(&subject, hold);
    }
    let is_being_replaced = |name: &str| snapshot.state.transaction_of(name).is_some();
    // A guest that healing made now would be tied to a container that may yet be set aside.
    let lacks_partner = step.goal.is_healing()
        && subject.container.is_none()
        && definition.settings.shares().any(is_being_replaced);
    if lacks_partner || (definition.is_removable() && is_being_replaced(name)) {
        return subject.decision(Change::Leave, Reason::ReplacementUnfinished);
    }
    if definition.is_container() && has_foreign_unit(&subject) {
        return subject.decision(Change::Conflict, Reason::ForeignUnit(subject.wanted.unit()));
    }
    if let Some(reason) = apart::conflict(step, definition, snapshot)
        .or_else(|| apart::stranded_volume(&subject.wanted, snapshot))
    {
        return subject.decision(Change::Conflict, reason);
    }
    let driver = driver::of(definition);
    let mut decision = driver.decide(&subject);
    // What has run here before is tried again, whatever has become of the node.
    if step.goal.reads_files()
        && matches!(
            decision.action(),
            Action::Create | Action::Replace | Action::Run
        )
        && let Some(obstacle) = driver.obstacle(definition, snapshot)
    {
        return subject.decision(Change::Conflict, Reason::NotAllowed(obstacle));
    }
    add_upkeep(&subject, &mut decision);
    decision.is_quiet |= step.goal.is_healing();
    decision.warnings.extend(subject.warnings(decision.change));
    decision
}

fn held(subject: &Subject<'_>, hold: HoldReason) -> Decision {
    let mut decision = subject.decision(Change::Leave, Reason::Held(Explained(hold)));
    decision.hold = Some(hold);
    if subject.step.goal.is_for(Asker::Operator) {
        let name = subject.wanted.name();
        decision
            .warnings
            .push(format!("{name} is not applied: {}", hold.explanation()));
    }
    decision
}

/// `podman generate systemd` names its units as the plain flavor does.
fn has_foreign_unit(subject: &Subject<'_>) -> bool {
    let text = subject.unit().text.as_deref();
    subject.step.flavor().is_plain
        && !subject.step.options.take_over
        && text.is_some_and(|text| !unit_file::is_ours(text))
}

/// What is to become of a definition.
pub fn by_kind(subject: &Subject<'_>) -> Decision {
    let definition = subject.definition();
    if let Some(wanted) = definition.resource() {
        return resource::decide(subject, wanted);
    }
    match definition.kind() {
        Kind::Service => service::decide(subject),
        Kind::Job if definition.is_scheduled() => scheduled::decide(subject),
        Kind::Job => job::decide(subject),
        Kind::Exec => exec::decide(subject),
        Kind::Restart => signal(subject, Change::Restart),
        Kind::Reload => signal(subject, Change::Reload),
        _ => subject.decision(Change::Leave, Reason::UpToDate),
    }
}

/// Adds what a container of any kind may need first: the end of a schedule that it no longer has,
/// and if it is kept, the resources that it has lost.
fn add_upkeep(subject: &Subject<'_>, decision: &mut Decision) {
    let definition = subject.definition();
    let is_left_alone = matches!(
        decision.change,
        Change::Leave | Change::Conflict | Change::Forget | Change::KeepResult
    );
    if !definition.is_container() || is_left_alone {
        return;
    }
    if let Some(container) = subject.container
        && !decision.change.creates_container()
    {
        decision.repairs = repairs(&subject.wanted, container, subject.snapshot);
        if decision.action() == Action::Recover {
            decision.reason = Reason::LostResource;
        }
    }
    if subject.unit().schedule.is_some() && !definition.is_scheduled() {
        // Should the rest fail, the missing timer must not pass for an operator's doing.
        decision.repairs.add(Note::StartOwed {
            name: definition.name.clone(),
            is_owed: true,
        });
        decision
            .repairs
            .add(UnitOperation::Remove(subject.wanted.unit()));
        if decision.change == Change::Keep {
            decision.change = Change::UpdateUnit;
            decision.reason = Reason::NoLongerScheduled;
        }
    }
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
