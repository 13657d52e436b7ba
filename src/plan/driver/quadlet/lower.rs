//! Installing, starting, running and replacing a Quadlet unit.

use std::collections::BTreeMap;
use std::rc::Rc;
use std::time::Duration;

use super::decide::is_started;
use super::predecessor::predecessor;
use super::quiet;
use crate::host::container::{Container, Health};
use crate::host::unit::UnitState;
use crate::observe::Snapshot;
use crate::plan::decide::{Change, decide};
use crate::plan::driver::quadlet::{drift, files};
use crate::plan::entry_plan::{Plan, Proof};
use crate::plan::lower::{Lowering, replacement_gate};
use crate::plan::operation::{Note, Operations, QuadletOperation, Recording, UnitOperation, Wait};
use crate::plan::{Position, holds, records};
use crate::spec::gate::Gate;
use crate::spec::names::is_name_for;
use crate::spec::options::{Limit, Wait as Awaited};
use crate::spec::quadlet::{
    Files, Form, PULLING_KEYS, Quadlet, REQUIREMENTS, Role, is_addition, pin,
};
use crate::state::{Former, Lead, Outcome, QuadletChange};

/// Adds the work for a decision about a Quadlet unit.
pub fn lower(lowering: &Lowering<'_>, quadlet: &Quadlet, plan: &mut Plan) {
    let snapshot = lowering.snapshot;
    if matches!(
        lowering.decision.change,
        Change::CreateService | Change::ReplaceService | Change::RunJob { .. }
    ) && starts(lowering, quadlet)
    {
        install_requirements(lowering, quadlet, plan);
    }
    // Each would pass the other's restart off as its own failure, so they take turns, probation and all.
    if !matches!(
        lowering.decision.change,
        Change::Keep | Change::Adopt | Change::UpdateUnit
    ) {
        let bound = snapshot.bound_up_with(quadlet);
        let records = bound
            .iter()
            .filter_map(|it| snapshot.state.quadlet_named(it));
        plan.also_locks
            .extend(records.map(|it| it.name().to_owned()));
    }
    match lowering.decision.change {
        Change::Keep | Change::Adopt | Change::UpdateUnit => keep(lowering, quadlet, plan),
        Change::CreateService | Change::ReplaceService if !starts(lowering, quadlet) => {
            install(lowering, quadlet, plan)
        }
        Change::CreateService => start(lowering, quadlet, false, plan),
        Change::StartService { stops_first } => start(lowering, quadlet, stops_first, plan),
        Change::ReplaceService => replace(lowering, quadlet, Vec::new(), plan),
        Change::RunJob { .. } => {
            let writers = quiet::make_way(lowering, plan);
            let applied = snapshot.state.applied_quadlet(&lowering.name());
            let has_new_inputs = applied.is_some_and(|(it, _)| {
                it.outcome == Some(Outcome::Succeeded)
                    && it.revision.digests != lowering.revision().digests
            });
            let has_past = former(lowering, quadlet)
                .is_some_and(|old| has_new_inputs || old.files != wanted_files(lowering, quadlet));
            if has_past || predecessor(quadlet, snapshot).is_some() {
                return replace(lowering, quadlet, writers, plan);
            }
            // One that is still running was started by a run that was killed, and is joined.
            let stops_first = snapshot.unit(&quadlet.runner.unit).state == UnitState::Active;
            start(lowering, quadlet, stops_first, plan);
        }
        _ => {}
    }
}

fn wanted_files(lowering: &Lowering<'_>, quadlet: &Quadlet) -> Files {
    files::wanted(
        lowering.at.step,
        lowering.revision(),
        quadlet,
        lowering.snapshot,
    )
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
    if container.is_some() && lowering.decision.change == Change::Adopt {
        plan.then(Operations::of(QuadletOperation::KeepVolumes(
            runner.unit.clone(),
        )));
    }
    if let Some(container) = container.filter(|_| !runner.sockets.is_empty()) {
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

/// Installs the new units that this one's start needs, and whose own turns come later, as when each
/// of two needs the other. One that has been added in place is installed already, so whatever starts along is put on record.
fn install_requirements(lowering: &Lowering<'_>, quadlet: &Quadlet, plan: &mut Plan) {
    let (step, snapshot) = (lowering.at.step, lowering.snapshot);
    let mut missing = Vec::from_iter(
        step.definitions
            .iter()
            .filter_map(|it| Some((it, it.quadlet()?))),
    );
    missing.retain(|(_, it)| it.file_name != quadlet.file_name && !snapshot.has_had(it));
    let mut pending = vec![quadlet];
    while let Some(one) = pending.pop().filter(|_| !missing.is_empty()) {
        let mut names = one.named_units(&REQUIREMENTS);
        names.extend(
            one.references
                .iter()
                .filter(|name| !name.ends_with(".container"))
                .cloned(),
        );
        let is_named = |(_, it): &mut (_, &Quadlet)| {
            let comes_along =
                it.is_in_place && (one.names(it, &PULLING_KEYS) || it.starts_with(one));
            names.contains(&it.file_name) || names.contains(&it.runner.unit) || comes_along
        };
        for (definition, needed) in Vec::from_iter(missing.extract_if(.., is_named)) {
            let decision = decide(step, definition, snapshot, None);
            if !matches!(
                decision.change,
                Change::CreateService | Change::RunJob { .. }
            ) {
                continue;
            }
            let revision = &decision.revision;
            let mut operations = Operations::of(Recording {
                is_start_owed: true,
                ..Recording::of_commit(revision)
            });
            operations.add(QuadletOperation::MatchInputs(Rc::clone(revision)));
            operations.append(files::seed(needed));
            let files = files::wanted(step, revision, needed, snapshot);
            operations.append(files::install(
                &definition.name,
                &quadlet.runner.unit,
                &files,
                snapshot,
            ));
            plan.then(operations);
            plan.also_locks.extend([definition.name.clone()]);
            pending.push(needed);
        }
    }
}

/// Whether a first start need not settle before later entries go on. Nothing hangs on it, and the check
/// at the end of the run comes after a later service has settled.
fn is_checked_later(lowering: &Lowering<'_>) -> bool {
    let Position {
        steps,
        step,
        definition,
    } = lowering.at;
    let order = step.order_of(&definition.name);
    let mut later = steps
        .iter()
        .skip_while(|it| !std::ptr::eq(*it, step))
        .flat_map(|it| it.definitions.iter().map(move |one| (it, one)));
    let is_asked_for = definition.settings.settle.is_some() || step.options.settle.is_some();
    lowering.decision.change == Change::CreateService
        && !is_asked_for
        && step.children_of(&definition.name).next().is_none()
        && later.any(|(it, one)| {
            let is_new = one.quadlet().is_some_and(|quadlet| {
                quadlet.runner.role == Role::Service
                    && starts(lowering, quadlet)
                    && !lowering
                        .snapshot
                        .quadlet_files
                        .contains_key(&quadlet.file_name)
            });
            is_new && (!std::ptr::eq(it, step) || it.order_of(&one.name) > order)
        })
}

/// A job has as long as the run waits for one.
fn for_role(mut gate: Gate, lowering: &Lowering<'_>, quadlet: &Quadlet) -> Gate {
    if quadlet.runner.role == Role::Job {
        let limit = Limit::from_timeout(lowering.at.step.options.job_timeout);
        gate.timeout = lowering.revision().definition.timeout().unwrap_or(limit);
        gate.probation = Duration::ZERO;
    }
    gate
}

/// Whether a run starts it.
fn starts(lowering: &Lowering<'_>, quadlet: &Quadlet) -> bool {
    is_started(quadlet, lowering.at.step, lowering.snapshot)
}

/// A unit that is left for something else to start. It is recorded before its first files, so that
/// those are known to be ours whatever happens.
fn install(lowering: &Lowering<'_>, quadlet: &Quadlet, plan: &mut Plan) {
    let (revision, snapshot) = (lowering.revision(), lowering.snapshot);
    let mut recording = Recording::of_commit(revision);
    if quadlet.runner.role == Role::Job && lowering.at.step.goal.goes_back() {
        // This version has done its work in its time.
        recording.outcome = Some(Outcome::Succeeded);
    }
    let mut operations = Operations::default();
    if quadlet.runner.role == Role::OnCall {
        operations.add(QuadletOperation::Prepare(Rc::clone(revision)));
    }
    if lowering.decision.change == Change::CreateService {
        operations.add(Recording {
            is_start_owed: true,
            ..recording.clone()
        });
    }
    // A service that has become a job must not run on.
    let old = snapshot
        .state
        .applied_quadlet(&lowering.name())
        .map(|(_, it)| it);
    let is_oneshot =
        |it: &Quadlet| it.document_in(&it.files).last("Service", "Type") == Some("oneshot");
    if let Some(old) = old.filter(|it| it.runner.role == Role::Service && is_oneshot(quadlet)) {
        operations.add(QuadletOperation::Stop {
            runner: old.runner.clone(),
            is_alone: true,
        });
    }
    operations.add(QuadletOperation::MatchInputs(Rc::clone(revision)));
    operations.append(files::seed(quadlet));
    let files = wanted_files(lowering, quadlet);
    operations.append(files::install(
        &lowering.name(),
        &quadlet.runner.unit,
        &files,
        snapshot,
    ));
    files::await_wave(&mut operations, false);
    operations.add(QuadletOperation::Load(quadlet.runner.unit.clone()));
    operations.add(recording);
    let undo = former(lowering, quadlet)
        .map(|old| files::restore(&lowering.name(), &old, &files, snapshot));
    plan.then_or(operations, undo.unwrap_or_default());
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
        let mut written = files::install(&name, &runner.unit, &files, lowering.snapshot);
        files::await_wave(&mut written, false);
        operations.append(written);
        operations.add(QuadletOperation::Load(runner.unit.clone()));
        operations.append(files::seed(quadlet));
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

    let rivals = start_rivals(quadlet, lowering.snapshot);
    let mut gate = for_role(start_gate(lowering), lowering, quadlet);
    if runner.container.is_some() && is_checked_later(lowering) && rivals.is_empty() {
        gate.settle = Duration::ZERO;
    }
    gate = lowering.gate_of_heir(gate.needs_health).unwrap_or(gate);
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
    on_failure.append(rivals.clone());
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
    plan.then_or(operations, rivals);
}

/// Starts the services again that this unit's start stops, by `Conflicts=` on either side.
fn start_rivals(quadlet: &Quadlet, snapshot: &Snapshot) -> Operations {
    let opposes = |one: &Quadlet, other: &Quadlet| one.names(other, &["Conflicts"]);
    let applied = snapshot
        .state
        .all_records()
        .filter_map(|it| it.definition().quadlet());
    let running =
        applied.filter(|it| it.runner.role == Role::Service && drift::is_up(it, snapshot));
    let rivals = running.filter(|it| opposes(quadlet, it) || opposes(it, quadlet));
    rivals
        .map(|it| UnitOperation::TryStart(it.runner.unit.clone()))
        .collect()
}

fn replace(lowering: &Lowering<'_>, quadlet: &Quadlet, writers: Vec<String>, plan: &mut Plan) {
    let snapshot = lowering.snapshot;
    let revision = lowering.revision();
    let old = former(lowering, quadlet);
    let predecessor = predecessor(quadlet, snapshot);
    let running = match (&predecessor, &old) {
        (Some(old), _) => snapshot.containers.get(&old.name),
        (None, Some(old)) => snapshot.container_of(&old.runner),
        (None, None) => None,
    };
    let gate = for_role(
        replacement_gate(revision, lowering.at.step, running, snapshot),
        lowering,
        quadlet,
    );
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
    if let Some(owed) = snapshot.state.owed_starts.get(&lowering.name()) {
        transaction.dependants.clone_from(&owed.units);
        transaction
            .dependants
            .retain(|unit| *unit != quadlet.runner.unit);
    }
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
        writers,
        newcomers: newcomers(lowering, quadlet),
    }));
    plan.then_replace(transaction, Operations::default());
}

/// See [`QuadletChange::newcomers`].
fn newcomers(lowering: &Lowering<'_>, quadlet: &Quadlet) -> Vec<String> {
    let snapshot = lowering.snapshot;
    let is_newcomer = |it: &Quadlet| snapshot.is_added_in_place(it) && it.starts_with(quadlet);
    let definitions = lowering.at.step.definitions.iter();
    let found = definitions.filter(|it| it.quadlet().is_some_and(is_newcomer));
    found.map(|it| it.name.clone()).collect()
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
        let was_healthy = container.is_some_and(|it| {
            it.is_running()
                && (it.was_healthy || snapshot.lately_healthy.contains_key(record.name()))
        });
        let gate = replacement_gate(&record.revision, lowering.at.step, container, snapshot);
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
    let was_up = drift::is_up(old, snapshot)
        || snapshot.unit(&old.runner.unit).state != UnitState::Inactive
        || snapshot.state.is_standing_aside(&old.runner.unit);
    if !was_up && !snapshot.has_had(old) {
        return None;
    }
    let mut files = match applied {
        Some((record, old)) => files::to_return_to(&record.revision, old, snapshot),
        None => files::installed(&name, snapshot),
    };
    let container = snapshot.container_of(&old.runner);
    // A change to `[Service]` alone restarts nothing, so no container may ever have started under it.
    let proven = applied
        .filter(|(record, _)| container.is_some_and(|it| it.id == record.container_id))
        .and_then(|(record, _)| record.proven_files.as_ref());
    if let Some(proven) = proven {
        files.retain(|path, _| !old.is_unit_file(path) || is_addition(path));
        files.extend(
            proven
                .clone()
                .into_iter()
                .filter(|(path, _)| old.is_unit_file(path)),
        );
    }
    // One that has started from an edit in place, by hand or along with another unit, is the new version already.
    let is_new = |it: &Container| {
        applied.is_some_and(|(record, old)| {
            let has_other_name = record
                .definition()
                .image()
                .is_some_and(|name| !is_name_for(&it.image, name));
            it.id != record.container_id
                && snapshot.is_edited_in_place(old)
                && (has_other_name || it.started > snapshot.began)
        })
    };
    let steady = drift::steady_container(&old.runner, snapshot).filter(|it| !is_new(it));
    if let Some(running) = steady.filter(|one| !one.image_id.is_empty()) {
        let recorded = applied.and_then(|(record, _)| record.definition().image());
        files.remove(&old.pin_path());
        if snapshot.images.get(recorded.unwrap_or(&running.image)) != Some(&running.image_id)
            || old.may_change_image()
            || quadlet.may_change_image()
        {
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
