//! What jobs and execs have in common: their record says whether they have run.

use super::decision::{Change, Decision};
use super::subject::Subject;
use crate::plan::reason::{Names, Reason};
use crate::spec::definition::Kind;
use crate::spec::options::Rerun;
use crate::spec::values::RunPolicy;
use crate::state::Outcome;

/// Why work that has converged runs all the same.
pub fn reason_to_repeat(subject: &Subject<'_>) -> Option<Reason> {
    if let Some(reason) = subject.triggered() {
        return Some(reason);
    }
    if !subject.may_repeat() {
        return None;
    }
    let settings = &subject.definition().settings;
    let is_rerun = match subject.step.options.rerun {
        Rerun::All => true,
        Rerun::Execs => subject.wanted.kind() == Kind::Exec,
        Rerun::None => false,
    };
    if settings.run == Some(RunPolicy::Always) {
        Some(Reason::RunAlways)
    } else if settings.recreate {
        Some(Reason::Recreate)
    } else if is_rerun && settings.run.is_none() {
        Some(Reason::Rerun)
    } else {
        None
    }
}

/// Why the recorded result does not count, if it does not.
pub fn unconverged(subject: &Subject<'_>) -> Option<Reason> {
    let Some(record) = subject.record else {
        return Some(Reason::NotRunYet);
    };
    if record.revision.fingerprint != subject.wanted.fingerprint {
        let applied = &record.definition().settings;
        let keys = applied.differences(&subject.definition().settings);
        if keys.is_empty() {
            return Some(Reason::FilesChanged);
        }
        return Some(Reason::Changed(Names(keys)));
    }
    if let Some(reason) = subject.rotated_secrets(None) {
        return Some(reason);
    }
    if record.exec_session.is_some() {
        return Some(Reason::EndUnseen);
    }
    match record.outcome {
        Some(Outcome::Succeeded | Outcome::Started) => {
            subject.image_to_follow(&record.revision.image_id)
        }
        Some(Outcome::Failed) => Some(Reason::LastRunFailed),
        Some(Outcome::Undone) => Some(Reason::WorkUndone),
        None => Some(Reason::EndUnseen),
    }
}

/// Decides by the record alone. `run` is the change that runs the work.
pub fn by_record(subject: &Subject<'_>, run: Change) -> Decision {
    let Some(reason) = unconverged(subject) else {
        return match reason_to_repeat(subject) {
            Some(reason) => subject.decision(run, reason),
            None => subject.decision(Change::KeepResult, Reason::HasRun),
        };
    };
    Decision {
        is_quiet: result_was_lost(subject),
        ..subject.decision(run, subject.triggered().unwrap_or(reason))
    }
}

/// Whether it has no record only because the state was lost.
fn result_was_lost(subject: &Subject<'_>) -> bool {
    let snapshot = subject.snapshot;
    let name = subject.wanted.name();
    let mut steps = snapshot.state.steps.iter();
    subject.record.is_none()
        && (snapshot.forgotten_steps.contains(&subject.step.config_id)
            || steps.any(|step| step.unaccounted.contains(name)))
}
