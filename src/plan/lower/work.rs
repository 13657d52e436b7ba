//! Running a job or an exec.

use std::rc::Rc;

use super::common::Lowering;
use super::group;
use crate::host::container::Container;
use crate::host::unit::Schedule;
use crate::plan::entry_plan::Plan;
use crate::plan::operation::{
    ContainerOperation, Note, Operations, Recording, Task, UnitOperation, Wait,
};
use crate::spec::definition::Kind;
use crate::spec::revision::Revision;
use crate::spec::unit_file;
use crate::state::{Edit, Outcome, Record};

/// Work whose recorded result stands. The record still follows the file.
pub fn keep_result(lowering: &Lowering<'_>, plan: &mut Plan) {
    let wanted = lowering.revision();
    let snapshot = lowering.snapshot;
    let Some(record) = snapshot.state.record(&wanted.config_id, wanted.name()) else {
        return;
    };
    let revision = Revision {
        image_id: record.revision.image_id.clone(),
        conventions: record.revision.conventions.clone(),
        ..Revision::clone(wanted)
    };
    if revision != *record.revision {
        plan.then(Operations::of(Edit::record(Record {
            revision: Rc::new(revision),
            ..record.clone()
        })));
    }
    let is_running = lowering.container().is_some_and(Container::is_running);
    if wanted.kind() == Kind::Job && is_running {
        lowering.await_health(plan);
    }
}

/// A job that runs, in a new container or in the one that it has.
pub fn run_job(lowering: &Lowering<'_>, is_new: bool, awaits_earlier: bool, plan: &mut Plan) {
    if !group::make_way(lowering, plan) {
        return;
    }
    let revision = lowering.revision();
    if awaits_earlier {
        // What is to be done depends on how that leaves the container.
        plan.then(Operations::of(Wait::EarlierJob(task(lowering))));
        plan.is_provisional = true;
        return;
    }
    let Some(recording) = provide_container(lowering, is_new, plan) else {
        return;
    };

    // The record comes first: a detached job may remove itself at once, and an earlier result must
    // not pass for this run's.
    let is_awaited = revision.conventions.is_awaited;
    let mut start = Operations::default();
    if !is_awaited {
        start.add(recording.with(Outcome::Started));
    } else if lowering
        .snapshot
        .state
        .records_named(revision.name())
        .count()
        > 0
    {
        start.add(recording.clone());
    }
    start.add(ContainerOperation::Start(lowering.name()));
    let mut on_failure = Operations::of(recording.with(Outcome::Failed));
    on_failure.append(lowering.withdraw());
    plan.then_or(start, on_failure);
    if is_awaited {
        collect_result(lowering, &recording, plan);
    } else {
        lowering.await_health(plan);
    }
}

/// A job that gets a new container, and is not started.
pub fn place_job(lowering: &Lowering<'_>, plan: &mut Plan) {
    if lowering.revision().definition.is_scheduled() {
        place_scheduled(lowering, plan);
    } else if let Some(recording) = provide_container(lowering, true, plan) {
        plan.then(Operations::of(recording.with(Outcome::Succeeded)));
    }
}

/// A run that is under way ends first, and the timer starts none while the container is exchanged.
fn place_scheduled(lowering: &Lowering<'_>, plan: &mut Plan) {
    let revision = lowering.revision();
    let unit = revision.unit();
    let found = lowering.snapshot.unit(&unit);
    if found.text.is_none() && lowering.container().is_some_and(Container::is_running) {
        plan.then(Operations::of(Wait::EarlierJob(task(lowering))));
        plan.is_provisional = true;
        return;
    }
    // After a prune nothing is exchanged, so the timer stays on. A run that falls due waits for
    // this entry's lock.
    let files = unit_file::render_schedule(
        &revision.definition,
        revision.flavor(),
        &lowering.snapshot.realm,
    );
    let is_in_effect = found.schedule == Some(Schedule::in_effect(files.clone()));
    if is_in_effect && lowering.container().is_none() {
        if let Some(recording) = provide_container(lowering, true, plan) {
            plan.then(Operations::of(recording));
        }
        return;
    }
    let start_owed = |is_owed| Note::StartOwed {
        name: lowering.name(),
        is_owed,
    };
    let switch_timer = |is_on| UnitOperation::SwitchTimer {
        unit: unit.clone(),
        is_on,
    };
    let is_waiting = found.schedule.as_ref().is_some_and(|it| it.is_waiting);
    if is_waiting {
        plan.then(Operations(vec![
            start_owed(true).into(),
            switch_timer(false).into(),
        ]));
    }
    let first_stage = plan.stages.len();
    let Some(recording) = provide_container(lowering, true, plan) else {
        return;
    };
    if is_waiting {
        for stage in &mut plan.stages[first_stage..] {
            stage.on_failure.add(switch_timer(true));
            stage.on_failure.add(start_owed(false));
        }
    }

    let mut operations = Operations::of(Recording {
        is_start_owed: true,
        ..recording
    });
    operations.add(UnitOperation::Schedule {
        unit: unit.clone(),
        files,
    });
    operations.add(start_owed(false));
    plan.then(operations);
}

/// Gives a job a container, and says how to record that. `None` if the plan is refused.
fn provide_container(lowering: &Lowering<'_>, is_new: bool, plan: &mut Plan) -> Option<Recording> {
    let mut prepare = lowering.notify();
    let old = lowering.container();
    if old.is_none() {
        prepare.append(lowering.remove_stale_units(None));
        prepare.add(lowering.create());
    }
    plan.then_or(prepare, lowering.withdraw());
    if is_new && let Some(old) = old {
        group::replace_job(lowering, old, plan);
        if !plan.summary.is_change {
            return None;
        }
    }
    Some(Recording {
        is_new,
        was_gone: old.is_none(),
        ..Recording::new(lowering.revision())
    })
}

/// A job that an earlier run started.
pub fn await_job(lowering: &Lowering<'_>, plan: &mut Plan) {
    collect_result(lowering, &Recording::new(lowering.revision()), plan);
}

fn collect_result(lowering: &Lowering<'_>, recording: &Recording, plan: &mut Plan) {
    let mut on_success = Operations::of(recording.with(Outcome::Succeeded));
    let mut on_failure = Operations::of(recording.with(Outcome::Failed));
    on_failure.append(lowering.withdraw());
    if lowering.at.definition.settings.remove {
        on_success.add(ContainerOperation::RemoveIfEnded(lowering.name()));
        on_failure.add(ContainerOperation::RemoveIfEnded(lowering.name()));
    }
    plan.then_or(Operations::of(Wait::Job(task(lowering))), on_failure);
    plan.then(on_success);
}

/// An exec. With `resumes`, an earlier run started it.
pub fn exec(lowering: &Lowering<'_>, resumes: bool, plan: &mut Plan) {
    let recording = Recording::new(lowering.revision());
    let mut prepare = lowering.notify();
    prepare.add(Wait::Target(task(lowering)));
    plan.then_or(prepare, lowering.withdraw());

    let task = task(lowering);
    let mut on_failure = Operations::of(recording.with(Outcome::Failed));
    on_failure.append(lowering.withdraw());
    plan.then_or(Operations::of(Wait::Exec { task, resumes }), on_failure);
    plan.then(Operations::of(recording.with(Outcome::Succeeded)));
}

fn task(lowering: &Lowering<'_>) -> Task {
    let options = &lowering.at.step.options;
    let definition = &lowering.revision().definition;
    let codes = u8::MIN..=u8::MAX;
    let valid = codes.filter(|code| definition.accepts_exit_code(i32::from(*code), options));
    Task {
        revision: Rc::clone(lowering.revision()),
        valid_exit_codes: valid.collect(),
        patience: match definition.kind() {
            Kind::Exec => options.exec_limit(),
            _ => options.job_limit(),
        },
        on_timeout: options.on_timeout,
    }
}
