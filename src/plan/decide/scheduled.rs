//! Whether a scheduled job has the container and the timer that it should. No run starts it.

use super::decision::{Change, Decision};
use super::job::reason_to_replace;
use super::service::find_own;
use super::subject::Subject;
use crate::host::unit::Schedule;
use crate::plan::reason::Reason;
use crate::spec::step::Goal;
use crate::spec::unit_file;

/// What is to become of a scheduled job.
pub fn decide(subject: &Subject<'_>) -> Decision {
    let container = match find_own(subject, Change::PlaceJob, Change::PlaceJob) {
        Ok(container) => container,
        Err(decision) => return *decision,
    };
    let reason = match subject.step.goal {
        Goal::AsApplied => container
            .is_stuck()
            .then_some(Reason::Stuck(container.state)),
        _ => reason_to_replace(subject, container),
    };
    if let Some(reason) = reason {
        return subject.decision(Change::PlaceJob, reason);
    }

    let mut decision = subject.decision(Change::Keep, Reason::UpToDate);
    let files = unit_file::render_schedule(
        subject.definition(),
        subject.wanted.flavor(),
        &subject.snapshot.realm,
    );
    if subject.unit().schedule != Some(Schedule::in_effect(files.clone())) {
        decision = subject.decision(Change::UpdateUnit, Reason::ScheduleDiffers);
        decision.unit_work.schedule = Some(files);
    }
    decision.warnings.extend(subject.image_warning(container));
    decision
}
