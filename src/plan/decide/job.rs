//! Whether a job has converged, and whether it runs all the same.

use super::decision::{Change, Decision};
use super::needs_delete::{contest, needs_delete};
use super::ownership::{Owner, owner};
use super::subject::Subject;
use super::work::{by_record, reason_to_repeat, unconverged};
use crate::host::container::{Container, ContainerState};
use crate::plan::reason::{Holder, Reason};
use crate::spec::options::OnRestartNever;
use crate::state::Outcome;

const RUN_IN_NEW: Change = Change::RunJob {
    is_new: true,
    awaits_earlier: false,
};

const RUN_AGAIN: Change = Change::RunJob {
    is_new: false,
    awaits_earlier: false,
};

/// What is to become of a job.
pub fn decide(subject: &Subject<'_>) -> Decision {
    if subject.step.goal.is_healing() {
        return subject.decision(Change::KeepResult, Reason::NotRepeated);
    }
    // Without this, a prune or a detached job's failure would have the daemon run it for ever.
    if subject.is_for_daemon() && (is_settled(subject) || subject.ran_on_rejected_image()) {
        return subject.decision(Change::KeepResult, Reason::NotRepeated);
    }
    if is_only_placed(subject) {
        return decide_placed(subject);
    }
    let Some(container) = subject.container else {
        if subject.definition().settings.remove {
            return by_record(subject, RUN_IN_NEW);
        }
        let reason = subject.triggered().or_else(|| unconverged(subject));
        return subject.decision(RUN_IN_NEW, reason.unwrap_or(Reason::ContainerGone));
    };
    let Owner::Other(holder) = owner(subject.step, container, subject.snapshot) else {
        return decide_own(subject, container);
    };
    // A job's name may recur, and then the steps take turns with it.
    let recurs = subject.step.sibling_names.contains(&container.name);
    let is_job = matches!(holder, Holder::Step(_)) && subject.unit().text.is_none();
    if is_job && (recurs || !container.is_live()) {
        let run = Change::RunJob {
            is_new: true,
            awaits_earlier: container.is_live(),
        };
        return by_record(subject, run);
    }
    contest(subject, container, holder, RUN_IN_NEW)
}

/// Whether starting it is left to somebody else, as edpm's playbooks do with a handler of their
/// own.
fn is_only_placed(subject: &Subject<'_>) -> bool {
    subject.step.options.on_restart_never == OnRestartNever::Create
        && subject.definition().settings.restart.is_some()
        && subject.triggered().is_none()
}

fn decide_placed(subject: &Subject<'_>) -> Decision {
    let Some(container) = subject.container else {
        return subject.decision(Change::PlaceJob, Reason::New);
    };
    if let Owner::Other(holder) = owner(subject.step, container, subject.snapshot) {
        return contest(subject, container, holder, Change::PlaceJob);
    }
    match reason_to_replace(subject, container) {
        Some(reason) => subject.decision(Change::PlaceJob, reason),
        None if subject.is_new_to_us(container) => subject.decision(Change::Adopt, Reason::Matches),
        None => subject.decision(Change::Keep, Reason::UpToDate),
    }
}

/// Whether it has run, and no killed run has left a part of that undone.
fn is_settled(subject: &Subject<'_>) -> bool {
    if subject.triggered().is_some() || unconverged(subject).is_some() {
        return false;
    }
    if subject.unit().schedule.is_some() {
        return false;
    }
    let recorded_id = subject.record.map(|record| &record.container_id);
    let own = subject
        .container
        .filter(|found| Some(&found.id) == recorded_id);
    let Some(container) = own else {
        return true;
    };
    let is_uncollected =
        subject.definition().settings.remove && container.state == ContainerState::Exited;
    container.was_started() && !is_uncollected
}

fn decide_own(subject: &Subject<'_>, container: &Container) -> Decision {
    if let Some(reason) = reason_to_replace(subject, container) {
        let was_service = subject.unit().text.is_some();
        let is_awaited = !subject.definition().is_detached() && !was_service;
        let run = Change::RunJob {
            is_new: true,
            awaits_earlier: container.is_running() && is_awaited,
        };
        return subject.decision(run, reason);
    }
    let mut decision = if container.is_live() {
        decide_live(subject, container)
    } else {
        decide_ended(subject, container)
    };
    if decision.change == Change::Keep && subject.is_new_to_us(container) {
        decision.change = Change::Adopt;
    }
    decision.warnings.extend(subject.image_warning(container));
    decision
}

/// Why a job of ours needs a new container, if it does.
pub fn reason_to_replace(subject: &Subject<'_>, container: &Container) -> Option<Reason> {
    if subject.unit().text.is_some() {
        return Some(Reason::WasService);
    }
    if container.is_stuck() {
        return Some(Reason::Stuck(container.state));
    }
    if subject.may_repeat() && subject.definition().settings.recreate {
        return Some(Reason::Recreate);
    }
    needs_delete(subject, container)
}

fn decide_live(subject: &Subject<'_>, container: &Container) -> Decision {
    if !container.is_running() {
        return subject.decision(Change::Keep, Reason::Running);
    }
    // The copy that is running may have begun before the change that calls for this one.
    if let Some(reason) = subject.triggered() {
        let run = Change::RunJob {
            is_new: subject.wanted.removes_itself(),
            awaits_earlier: true,
        };
        return subject.decision(run, reason);
    }
    if subject.wanted.conventions.is_awaited {
        return subject.decision(Change::AwaitJob, Reason::LeftRunning);
    }
    subject.decision(Change::Keep, Reason::Running)
}

fn decide_ended(subject: &Subject<'_>, container: &Container) -> Decision {
    if container.state == ContainerState::Created {
        return subject.decision(RUN_AGAIN, Reason::CutOff);
    }
    if subject
        .record
        .is_some_and(|it| it.outcome == Some(Outcome::Undone))
    {
        return subject.decision(RUN_AGAIN, Reason::WorkUndone);
    }
    if !has_succeeded(subject, container) {
        return subject.decision(RUN_AGAIN, Reason::LastExitCode(container.exit_code));
    }
    if subject.definition().settings.remove {
        return subject.decision(Change::AwaitJob, Reason::Uncollected);
    }
    match reason_to_repeat(subject) {
        Some(reason) => subject.decision(RUN_AGAIN, reason),
        None => subject.decision(Change::Keep, Reason::HasRun),
    }
}

fn has_succeeded(subject: &Subject<'_>, container: &Container) -> bool {
    let definition = subject.definition();
    let record = subject.snapshot.record_of(container);
    let outcome = record.and_then(|record| record.outcome);
    if outcome == Some(Outcome::Failed) {
        return false;
    }
    // An earlier run may have been given other valid exit codes.
    let was_accepted = outcome == Some(Outcome::Succeeded)
        && container.exit_code != 0
        && definition.settings.exit_codes.is_empty();
    was_accepted || definition.accepts_exit_code(container.exit_code, &subject.step.options)
}
