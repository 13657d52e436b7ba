//! Whether an exec has succeeded in its target's present container.

use super::decision::{Change, Decision};
use super::subject::Subject;
use super::work::by_record;
use crate::host::container::Container;
use crate::plan::reason::Reason;
use crate::state::Outcome;

/// What is to become of an exec.
pub fn decide(subject: &Subject<'_>) -> Decision {
    let target = subject.definition().target().unwrap_or_default();
    let container = subject.snapshot.containers.get(target);
    let record = subject.record;
    let is_triggered = subject.triggered().is_some();
    let ran_in_it = record
        .zip(container)
        .is_some_and(|(record, container)| record.container_id == container.id);
    let may_be_running = record.is_some_and(|record| {
        record.exec_session.is_some() && record.revision.fingerprint == subject.wanted.fingerprint
    });
    if ran_in_it && may_be_running && !is_triggered {
        return subject.decision(Change::AwaitExec, Reason::LeftRunning);
    }
    let has_succeeded = record.is_some_and(|record| record.outcome == Some(Outcome::Succeeded));
    if subject.step.goal.is_healing() && (ran_in_it || !has_succeeded) {
        return subject.decision(Change::KeepResult, Reason::NothingToRestore);
    }
    if subject.is_for_daemon() && !container.is_some_and(Container::is_running) {
        return subject.decision(Change::Leave, Reason::TargetDown(target.to_owned()));
    }
    if has_succeeded && !ran_in_it && !is_triggered {
        return subject.decision(Change::Exec, Reason::TargetReplaced(target.to_owned()));
    }
    by_record(subject, Change::Exec)
}
