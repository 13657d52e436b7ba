//! Installing, starting, running and replacing a Quadlet unit.

use std::collections::BTreeMap;
use std::rc::Rc;
use std::time::Duration;

use super::predecessor::predecessor;
use crate::host::container::Health;
use crate::host::unit::UnitState;
use crate::plan::decide::Change;
use crate::plan::driver::quadlet::{drift, files};
use crate::plan::entry_plan::{Plan, Proof};
use crate::plan::lower::{Lowering, replacement_gate};
use crate::plan::operation::{Note, Operations, QuadletOperation, Recording, Wait};
use crate::plan::{holds, records};
use crate::spec::gate::Gate;
use crate::spec::options::Wait as Awaited;
use crate::spec::quadlet::{Files, Form, Quadlet, Role, pin};
use crate::state::{Former, Lead, Outcome, QuadletChange};

/// Adds the work for a decision about a Quadlet unit.
pub fn lower(lowering: &Lowering<'_>, quadlet: &Quadlet, plan: &mut Plan) {
    let snapshot = lowering.snapshot;
    match lowering.decision.change {
        Change::Keep | Change::Adopt | Change::UpdateUnit => keep(lowering, quadlet, plan),
        Change::CreateService => start(lowering, quadlet, false, plan),
        Change::StartService { stops_first } => start(lowering, quadlet, stops_first, plan),
        Change::ReplaceService => replace(lowering, quadlet, plan),
        Change::RunJob { .. } => {
            let has_past = former(lowering, quadlet)
                .is_some_and(|old| old.files != wanted_files(lowering, quadlet));
            if has_past || predecessor(quadlet, snapshot).is_some() {
                return replace(lowering, quadlet, plan);
            }
            // One that is still running was started by a run that was killed, and is joined.
            let has_ended = snapshot.unit(&quadlet.runner.unit).state == UnitState::Active;
            start(lowering, quadlet, has_ended, plan);
        }
        _ => {}
    }
}

fn wanted_files(lowering: &Lowering<'_>, quadlet: &Quadlet) -> Files {
    let pins = lowering.at.step.goal.goes_back();
    files::of_revision(lowering.revision(), quadlet, pins, lowering.snapshot)
}

fn start_gate(lowering: &Lowering<'_>) -> Gate {
    let options = &lowering.at.step.options;
    Gate::of_start(
        &lowering.revision().definition,
        options,
        options.wait == Awaited::Healthy,
    )
}

fn keep(lowering: &Lowering<'_>, quadlet: &Quadlet, plan: &mut Plan) {
    let runner = &quadlet.runner;
    // A setting that systemd cannot follow would spoil the running container's stop.
    if lowering.decision.change == Change::UpdateUnit
        && quadlet.stops_differently(&lowering.snapshot.quadlet_files, &quadlet.files)
    {
        plan.begin_with(QuadletOperation::Prepare(Rc::clone(lowering.revision())));
    }
    let mut recording = Recording::new(lowering.revision());
    recording.outcome = (runner.role == Role::Job).then_some(Outcome::Succeeded);
    plan.then(records::if_outdated(recording, lowering.snapshot));

    let container = lowering.snapshot.container_of(runner);
    if let Some(container) = container.filter(|_| runner.socket.is_some()) {
        lowering.check_sockets(container, &runner.unit, plan);
    }
    let is_in_doubt =
        container.is_some_and(|one| matches!(one.health, Health::Starting | Health::Unhealthy));
    if is_in_doubt && lowering.at.step.options.wait == Awaited::Healthy {
        plan.then(Operations::of(Wait::Units {
            runners: vec![runner.clone()],
            gate: start_gate(lowering),
            is_interruptible: true,
        }));
    }
}

/// A unit that has no other version to go back to. It is recorded first, so that its files are
/// known to be ours whatever happens.
fn start(lowering: &Lowering<'_>, quadlet: &Quadlet, stops_first: bool, plan: &mut Plan) {
    let runner = &quadlet.runner;
    let name = lowering.name();
    let recording = Recording::new(lowering.revision());
    let mut operations = Operations::of(QuadletOperation::Prepare(Rc::clone(lowering.revision())));
    operations.add(Recording {
        is_start_owed: true,
        is_required: !lowering.snapshot.state.has_applied(lowering.revision()),
        ..recording.clone()
    });
    if !lowering.at.step.goal.is_healing() {
        operations.add(QuadletOperation::MatchInputs(Rc::clone(
            lowering.revision(),
        )));
        let files = wanted_files(lowering, quadlet);
        operations.append(files::install_and_load(
            &name,
            &runner.unit,
            &files,
            lowering.snapshot,
        ));
    }
    let is_alone = runner.role != Role::Service;
    if stops_first && !is_alone {
        operations.add(Note::Dependants {
            name: name.clone(),
            unit: runner.unit.clone(),
        });
    }
    if stops_first {
        operations.add(QuadletOperation::Stop {
            runner: runner.clone(),
            is_alone,
        });
    }
    plan.then_or(
        operations,
        Operations::of(Note::StartDependants(name.clone())),
    );

    let gate = start_gate(lowering);
    let is_job = runner.role == Role::Job;
    let failed = if is_job {
        recording.with(Outcome::Failed)
    } else {
        recording.clone()
    };
    let done = if is_job {
        recording.with(Outcome::Succeeded)
    } else {
        recording
    };
    let mut on_failure = Operations::of(Recording {
        is_start_owed: !is_job,
        ..failed
    });
    on_failure.add(Note::StartDependants(name.clone()));
    let runner = runner.clone();
    plan.then_or(
        Operations::of(QuadletOperation::Start {
            runner: runner.clone(),
            gate,
        }),
        on_failure,
    );

    let mut operations = Operations::of(done);
    operations.add(Note::StartDependants(name));
    if runner.role == Role::Service {
        operations.add(Wait::Units {
            runners: vec![runner],
            gate,
            is_interruptible: true,
        });
    }
    plan.then(operations);
}

fn replace(lowering: &Lowering<'_>, quadlet: &Quadlet, plan: &mut Plan) {
    let snapshot = lowering.snapshot;
    let revision = lowering.revision();
    let old = former(lowering, quadlet);
    let predecessor = predecessor(quadlet, snapshot);
    let running = match (&predecessor, &old) {
        (Some(old), _) => snapshot.containers.get(&old.name),
        (None, Some(old)) => snapshot.container_of(&old.runner),
        (None, None) => None,
    };
    let mut gate = replacement_gate(revision, lowering.at.step, running);
    if quadlet.runner.role == Role::Job {
        gate.probation = Duration::ZERO;
    }
    if quadlet.runner.role == Role::Service {
        let has_probe = running.is_some_and(|one| one.health != Health::None)
            || !quadlet.command.values(&["--health-cmd"]).is_empty();
        plan.summary.proof = Some(if gate.needs_health && has_probe {
            Proof::Healthy
        } else {
            Proof::Running
        });
    }
    let mut health_gates = BTreeMap::new();
    // Its stop takes these down, which must not pass for the failure of their own updates.
    if quadlet.runner.container.is_none() || quadlet.form == Form::Pod {
        let records = snapshot.state.all_records();
        let users =
            records.filter(|it| drift::names(&it.revision.unit(), &quadlet.file_name, snapshot));
        plan.also_locks.extend(users.map(|it| it.name().to_owned()));
        health_gates = health_gates_of_services(lowering);
    }
    let mut transaction = lowering.transaction();
    if lowering.at.step.goal.reads_files() {
        transaction.hold = Some(holds::for_rollback(revision, snapshot));
    }
    let own_say = revision.definition.settings.rollback;
    transaction.lead = Lead::Quadlet(Box::new(QuadletChange {
        new: Rc::clone(revision),
        new_files: wanted_files(lowering, quadlet),
        may_roll_back: own_say.unwrap_or(lowering.at.step.options.rollback),
        old,
        predecessor,
        gate,
        excused: drift::failing_units(snapshot),
        health_gates,
    }));
    plan.then_replace(transaction, Operations::default());
}

/// The gates of the services that have to show their health again after a restart.
fn health_gates_of_services(lowering: &Lowering<'_>) -> BTreeMap<String, Gate> {
    let snapshot = lowering.snapshot;
    let mut gates = BTreeMap::new();
    for record in snapshot.state.all_records() {
        let Some(runner) = record.definition().runner() else {
            continue;
        };
        let container = snapshot.container_of(runner);
        let was_healthy = container.is_some_and(|it| it.is_running() && it.was_healthy);
        let gate = replacement_gate(&record.revision, lowering.at.step, container);
        if was_healthy && gate.needs_health {
            gates.insert(runner.unit.clone(), gate);
        }
    }
    gates
}

/// The way back: what was last applied, or else what is installed, with the image that runs.
fn former(lowering: &Lowering<'_>, quadlet: &Quadlet) -> Option<Former> {
    let snapshot = lowering.snapshot;
    let name = lowering.name();
    let applied = snapshot.state.applied_quadlet(&name);
    let old = applied.map_or(quadlet, |(_, old)| old);
    // One that has failed was meant to be up.
    let was_up =
        drift::is_up(old, snapshot) || snapshot.unit(&old.runner.unit).state != UnitState::Inactive;
    if !was_up && !snapshot.quadlet_files.contains_key(&old.file_name) {
        return None;
    }
    let mut files = match applied {
        Some((record, old)) => files::of_revision(&record.revision, old, true, snapshot),
        None => files::installed(&name, snapshot),
    };
    let container = snapshot.container_of(&old.runner);
    let steady = drift::steady_container(&old.runner, snapshot);
    if let Some(running) = steady.filter(|one| !one.image_id.is_empty()) {
        let recorded = applied.and_then(|(record, _)| record.definition().image());
        files.remove(&old.pin_path());
        if snapshot.images.get(recorded.unwrap_or(&running.image)) != Some(&running.image_id) {
            files.insert(old.pin_path(), pin(&running.image_id));
        }
    }
    Some(Former {
        runner: old.runner.clone(),
        container_id: container.map(|one| one.id.clone()),
        files,
        was_up,
    })
}
