//! Creating, starting and keeping a service, and the handlers that restart or reload one.

use std::time::Duration;

use super::common::{Lowering, unit_operations};
use super::group;
use crate::host::container::ContainerState;
use crate::host::unit::UnitState;
use crate::observe::Snapshot;
use crate::plan::decide::{Change, UnitWork, repairs_on_record, unit_work};
use crate::plan::entry_plan::Plan;
use crate::plan::operation::{
    Check, ContainerOperation, Note, Operations, Recording, UnitOperation,
};
use crate::plan::reason::Reason;
use crate::plan::{holds, records, stand_ins};
use crate::spec::definition::Kind;
use crate::spec::gate::Gate;
use crate::spec::options::Wait;
use crate::state::Outcome;

/// A container that stays as it is. Its record follows the file, and a service's unit too.
pub fn keep(lowering: &Lowering<'_>, plan: &mut Plan) {
    let Some(container) = lowering.container() else {
        return;
    };
    let mut recording = Recording::new(lowering.revision());
    let definition = &lowering.revision().definition;
    if definition.kind() == Kind::Job && !definition.is_scheduled() {
        recording.outcome = Some(Outcome::Succeeded);
    }
    // A unit that is on its way down may have been stopped by a run that was then killed.
    let record = lowering.snapshot.record_of(container);
    recording.is_start_owed = record.is_some_and(|record| record.is_start_owed)
        && !holds::is_up(&container.name, lowering.snapshot);
    let work = &lowering.decision.unit_work;
    recording.is_start_owed |= work.schedule.is_some();
    if work.text.is_some()
        && container.is_running()
        && record.is_some_and(|it| it.definition().settings != definition.settings)
    {
        recording
            .proven_unit
            .clone_from(&lowering.snapshot.unit(&lowering.revision().unit()).text);
    }
    let mut operations = lowering.notify();
    operations.append(records::if_outdated(recording, lowering.snapshot));
    operations.append(update_unit(lowering, work));
    if work.schedule.is_some() {
        operations.add(Note::StartOwed {
            name: lowering.name(),
            is_owed: false,
        });
    }
    plan.then(operations);
    if !definition.settings.sockets.is_empty() {
        lowering.check_sockets(container, &lowering.revision().unit(), plan);
    }
    if container.is_running() {
        lowering.await_health(plan);
    }
}

/// A service that has no container.
pub fn create(lowering: &Lowering<'_>, plan: &mut Plan) {
    if !group::make_way(lowering, plan) {
        return;
    }
    let revision = lowering.revision();
    let unit = revision.unit();
    let mut prepare = lowering.notify();
    prepare.append(lowering.remove_stale_units(Some(&unit)));
    // A unit whose container is gone keeps trying, and would start the new one before its time.
    let is_trying = !lowering.snapshot.unit(&unit).state.is_down();
    if is_trying {
        prepare.append(stop_in_place(lowering));
    }
    prepare.add(lowering.create());
    let mut on_failure = lowering.withdraw();
    on_failure.add(Note::StartDependants(lowering.name()));
    plan.then_or(prepare, on_failure);

    let mut operations = Operations::of(Recording {
        is_new: true,
        is_start_owed: true,
        // No rollback could remove a service that was never on record.
        is_required: !lowering.snapshot.state.has_applied(revision),
        ..Recording::new(revision)
    });
    let work = unit_work(revision, None, lowering.snapshot);
    operations.append(update_unit(lowering, &work));
    start_and_check(lowering, operations, plan);
}

/// A service whose container stays, and does not run as it should.
pub fn start(lowering: &Lowering<'_>, stops_first: bool, plan: &mut Plan) {
    if !group::make_way(lowering, plan) {
        return;
    }
    let revision = lowering.revision();
    let mut operations = lowering.notify();
    operations.add(Recording {
        is_start_owed: true,
        ..Recording::new(revision)
    });
    operations.append(update_unit(lowering, &lowering.decision.unit_work));
    if let Some(container) = lowering.container()
        && container.state == ContainerState::Paused
    {
        operations.add(ContainerOperation::Unpause(lowering.name()));
    }
    if stops_first {
        operations.append(stop_in_place(lowering));
    }
    start_and_check(lowering, operations, plan);

    // Only a container that runs shows whether it has a probe of its own.
    let has_timer = lowering.snapshot.unit(&revision.unit()).has_legacy_timer
        && !lowering.decision.unit_work.remove_legacy_timer;
    if has_timer && !revision.conventions.keeps_legacy_timers {
        let remove = UnitOperation::RemoveSpareTimer(revision.unit());
        plan.then(Operations::of(remove));
    }
}

fn update_unit(lowering: &Lowering<'_>, work: &UnitWork) -> Operations {
    let unit = lowering.revision().unit();
    let mut operations = unit_operations(&unit, work);
    if work.remove_legacy_timer {
        operations.add(UnitOperation::RemoveLegacyTimer(unit));
    }
    operations
}

/// Stops a unit that is about to be started. That stops its dependants, and the start does not
/// bring them back, so they are remembered first.
fn stop_in_place(lowering: &Lowering<'_>) -> Operations {
    let name = lowering.name();
    let unit = lowering.revision().unit();
    let mut operations = Operations::of(Note::Dependants {
        name: name.clone(),
        unit: unit.clone(),
    });
    operations.add(Note::StartOwed {
        name,
        is_owed: true,
    });
    operations.add(UnitOperation::Stop(unit));
    operations
}

/// Ends `operations` with the start of the unit, and adds the gate.
fn start_and_check(lowering: &Lowering<'_>, mut operations: Operations, plan: &mut Plan) {
    let step = lowering.at.step;
    let name = lowering.name();
    let unit = lowering.revision().unit();
    operations.add(UnitOperation::Start(unit.clone()));
    operations.add(Note::StartOwed {
        name: name.clone(),
        is_owed: false,
    });
    operations.add(Note::StartDependants(name.clone()));
    plan.then_or(
        operations,
        Operations::of(Note::StartDependants(name.clone())),
    );

    // A first start is checked at the end of the step, unless it has failed before or something
    // hangs on the result.
    let found = lowering.snapshot.unit(&unit);
    let is_doubted = matches!(found.state, UnitState::Failed | UnitState::Restarting)
        || found.restarts > 0
        // Compose's `service_started` asks for no more than the start.
        || (step.children_of(&name).next().is_some() && step.reading.project.is_none());

    // One that keeps crashing may well outlast a second each time.
    let is_looping = lowering.decision.reason == Reason::KeepsRestarting;
    let is_gated = !step.goal.is_healing()
        && (step.options.wait == Wait::Healthy || (step.options.wait == Wait::Auto && is_looping));
    let needs_health = is_gated || lowering.is_awaited_healthy();
    let definition = lowering.at.definition;
    let gate = if let Some(gate) = lowering.gate_of_heir(needs_health) {
        gate
    } else if is_doubted || definition.settings.settle.is_some() {
        Gate::of_start(definition, &step.options, needs_health)
    } else {
        Gate::new(definition, Duration::ZERO, needs_health)
    };
    let mut proof = Operations::of(Check::new(&name, Some(unit), gate));
    proof.append(stand_ins::after_start(&name, lowering.snapshot));
    plan.then(proof);
}

/// A `restart` or `reload` handler. Either forgets the unit's restarts, so the gate sees a death
/// that it causes.
pub fn signal(lowering: &Lowering<'_>, plan: &mut Plan) {
    let definition = lowering.at.definition;
    let options = &lowering.at.step.options;
    let target = definition.target().unwrap_or_default();
    let unit = options.flavor().unit(target);
    let is_restart = lowering.decision.change == Change::Restart;
    let mut operations = lowering.notify();
    if is_restart {
        operations.append(restart(target, &unit, lowering.snapshot));
    } else {
        operations.add(UnitOperation::Reload(unit.clone()));
    }
    let needs_health = is_restart && options.wait == Wait::Healthy;
    // One that an operator has paused takes the signal when it goes on, and shows nothing until then.
    let container = lowering.snapshot.containers.get(target);
    if is_restart || container.is_none_or(|it| it.state != ContainerState::Paused) {
        let mut gate = Gate::of_start(definition, options, needs_health);
        let applied = lowering.snapshot.state.service(target);
        gate.timeout = definition
            .timeout()
            .or(applied.and_then(|it| it.definition().timeout()))
            .unwrap_or(gate.timeout);
        operations.add(Check {
            name: target.to_owned(),
            unit: Some(unit),
            gate,
            is_named: true,
        });
    }
    plan.also_locks.push(target.to_owned());
    let mut on_failure = lowering.withdraw();
    on_failure.add(Note::StartDependants(target.to_owned()));
    on_failure.append(stand_ins::after_failed_restart(target, lowering.snapshot));
    plan.then_or(operations, on_failure);
}

/// Restarts a service. systemd restarts its dependants too, and starting them waits for that.
pub fn restart(name: &str, unit: &str, snapshot: &Snapshot) -> Operations {
    let mut operations = repairs_on_record(name, snapshot);
    let container = snapshot.containers.get(name);
    if container.is_some_and(|container| container.state == ContainerState::Paused) {
        operations.add(ContainerOperation::Unpause(name.to_owned()));
    }
    operations.add(Note::Dependants {
        name: name.to_owned(),
        unit: unit.to_owned(),
    });
    operations.add(UnitOperation::Restart(unit.to_owned()));
    operations.add(Note::StartDependants(name.to_owned()));
    stand_ins::around_restart(name, operations, snapshot)
}
