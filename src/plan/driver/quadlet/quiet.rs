//! A service stands aside for a job that it waits for and that works on its data, as an upgrade of a database does.
//! What it wrote meanwhile could be lost, and its old version may not take what the job leaves. So it stops before the
//! job, and its start is owed until its own turn, or else until the end of the step.

use std::collections::BTreeSet;
use std::rc::Rc;

use super::{command, drift};
use crate::observe::Snapshot;
use crate::plan::action::Action;
use crate::plan::entry_plan::{Plan, Summary};
use crate::plan::lower::Lowering;
use crate::plan::operation::{Note, Operations, QuadletOperation};
use crate::plan::reason::Reason;
use crate::spec::definition::Definition;
use crate::spec::step::Step;
use crate::state::{HoldReason, Record};

/// Stops the services that must not run beside this job, and gives their names.
pub(super) fn make_way(lowering: &Lowering<'_>, plan: &mut Plan) -> Vec<String> {
    let (job, snapshot) = (lowering.at.definition, lowering.snapshot);
    let mut writers = Vec::new();
    for wanted in starters_of(job, lowering.at.step) {
        if let Some((record, _)) = snapshot.state.applied_quadlet(&wanted.name)
            && snapshot.works_on_data_of(job, record.definition())
        {
            writers.push(wanted.name.clone());
        }
    }
    plan.also_locks.extend(writers.clone());
    let stops = stop(&writers, snapshot);
    if !stops.is_empty() {
        // A job that could not start must stop nothing.
        plan.then(Operations::of(QuadletOperation::Prepare(Rc::clone(
            lowering.revision(),
        ))));
        plan.then(stops);
    }
    writers
}

/// Has those of these services stand aside that are up.
pub(super) fn stop(names: &[String], snapshot: &Snapshot) -> Operations {
    let mut operations = Operations::default();
    for (record, quadlet) in names
        .iter()
        .filter_map(|it| snapshot.state.applied_quadlet(it))
    {
        let runner = quadlet.runner.clone();
        if !snapshot.unit(&runner.unit).state.is_down() {
            operations.add(Note::StandAside {
                name: record.name().to_owned(),
                unit: runner.unit.clone(),
            });
            operations.add(QuadletOperation::Stop {
                runner,
                is_alone: false,
            });
        }
    }
    operations
}

/// The entries whose starts run this job first, directly or through others.
pub fn starters_of<'a>(job: &'a Definition, step: &'a Step) -> Vec<&'a Definition> {
    let (mut found, mut seen) = (Vec::new(), BTreeSet::new());
    let mut pending = vec![job];
    while let Some(parent) = pending.pop() {
        for (child, _) in step.children_of(&parent.name) {
            let both = parent.quadlet().zip(child.quadlet());
            let runs_it =
                child.starts(parent) || both.is_some_and(|(own, other)| own.starts_with(other));
            if runs_it && seen.insert(&child.name) {
                found.push(child);
                pending.push(child);
            }
        }
    }
    found
}

/// Whether a service's old version did not start after it had stood aside, and no newer one was tried.
pub fn is_stranded(record: &Record, snapshot: &Snapshot) -> bool {
    let definition = record.definition();
    record.is_start_owed
        && !record.container_id.is_empty()
        && definition.stays_up()
        && definition
            .quadlet()
            .is_some_and(|it| !drift::is_up(it, snapshot))
        && !snapshot
            .state
            .holds_named(record.name())
            .has(HoldReason::RolledBack)
        && !snapshot.state.is_held_down(record.name())
}

/// Starts such a service with all its jobs, as a boot would, once those are as they were before the run.
pub fn bring_back(name: &str, snapshot: &Snapshot) -> Plan {
    let applied = snapshot.state.applied_quadlet(name);
    let Some((record, quadlet)) = applied.filter(|(it, _)| is_stranded(it, snapshot)) else {
        return Plan::of_edits(name, Vec::new());
    };
    let summary = Summary::new(name, record.config_id(), Action::Start, Reason::JobsAreBack);
    let mut plan = Plan::new(summary);
    let mut operations = command::start(name, quadlet, false, snapshot);
    operations.add(Note::StartOwed {
        name: name.to_owned(),
        is_owed: false,
    });
    plan.then(operations);
    plan
}
