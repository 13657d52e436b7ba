//! Starts and stops Quadlet units.

use std::collections::BTreeMap;
use std::time::Duration;

use chrono::{DateTime, Utc};
use tokio::time::{Instant, sleep};

use super::awaited_jobs::{awaited_jobs, first_overdue, spared_for, start_again, start_dependant};
use super::judge::{UNIT_LAG, failure};
use super::look::{look, note_state};
use super::pods::Pod;
use super::{addresses, inputs, volumes};
use crate::execute::failure::Failure;
use crate::execute::live::session::Session;
use crate::execute::live::{before_start, resources};
use crate::host::container::Health;
use crate::host::unit::UnitState;
use crate::host::{Error, ErrorKind, Result};
use crate::observe::node;
use crate::plan::Cause;
use crate::spec::gate::Gate;
use crate::spec::quadlet::{OWN_SECTION, Role, Runner};
use crate::spec::resource::ResourceKind;
use crate::state::Phase;

/// How often a start that takes its time is looked at.
const START_POLL: Duration = Duration::from_millis(500);

/// Makes a unit's networks again if they are gone, and says whether one has come back. A prune
/// takes a network whenever its only container is down, and the network's unit stays active.
async fn restore_networks(session: &Session<'_>, runner: &Runner) -> Result<bool> {
    let mut networks = BTreeMap::new();
    {
        let snapshot = session.context.snapshot();
        for one in snapshot.quadlets.values().flatten() {
            if let Some(id) = one
                .runner
                .resource_id()
                .filter(|id| id.kind == ResourceKind::Network)
                && snapshot.unit(&one.runner.unit).state == UnitState::Active
                && snapshot.names_unit(&runner.unit, &one.runner.unit)
            {
                networks.insert(one.runner.unit.clone(), id);
            }
        }
    }
    let exists = async |id| -> Result<bool> {
        resources::refresh(session, id).await?;
        Ok(session.context.snapshot().resources.contains_key(id))
    };
    let mut is_restored = false;
    for (unit, id) in &networks {
        if !exists(id).await? {
            session.host.init.writer().stop_alone(unit).await?;
            session.host.init.writer().start(unit).await?;
            is_restored |= exists(id).await?;
        }
    }
    Ok(is_restored)
}

/// A unit gets only the sockets that listen when it starts. systemd opens none for one that runs.
async fn open_socket(session: &Session<'_>, runner: &Runner) -> Result<(), Failure> {
    let init = &session.host.init;
    if runner.sockets.is_empty() {
        return Ok(());
    }
    init.writer().load_generated(&runner.unit).await?;
    if init.state(&runner.unit).await? == UnitState::Active {
        return Ok(());
    }
    for socket in &runner.sockets {
        before_start::open_socket(session, socket).await?;
    }
    Ok(())
}

/// How often a start is tried after its obstacle has been cleared away.
const MOST_STARTS: usize = 3;

/// Stops a unit, and unless `is_alone` all that cannot run without it.
pub async fn stop(session: &Session<'_>, runner: &Runner, is_alone: bool) -> Result<(), Failure> {
    let init = session.host.init.writer();
    let pod = Pod::of(session, runner);
    let _turn = Pod::lock(pod.as_ref()).await;
    let dependants = if is_alone {
        Vec::new()
    } else {
        running_dependants(session, &runner.unit).await?
    };
    for unit in dependants.iter().chain([&runner.unit]) {
        addresses::note(session, unit).await;
        volumes::keep(session, unit).await?;
    }
    for unit in &dependants {
        if let Err(failure) = inputs::keep_image(session, unit).await {
            session.context.warn(failure.message);
        }
    }
    // Podman removes no container while another is in its namespaces, of which systemd knows nothing.
    for unit in dependants.iter().rev() {
        if session.context.snapshot().is_guest(unit) {
            init.stop(unit).await?;
        }
    }
    if is_alone {
        init.stop_alone(&runner.unit).await?;
    } else {
        init.stop(&runner.unit).await?;
    }
    session
        .stopped_units
        .borrow_mut()
        .insert(runner.unit.clone());
    init.forget_failure(&runner.unit).await?;
    if let Some(id) = runner
        .resource_id()
        .filter(|id| id.kind == ResourceKind::Network)
    {
        remove_unstarted(session, &id.name).await?;
    }
    if let Some(pod) = &pod {
        pod.end_if_empty(session).await?;
    }
    Ok(())
}

/// A unit that is stopped as it starts can leave its container, which would keep a network in use.
async fn remove_unstarted(session: &Session<'_>, network: &str) -> Result<()> {
    let mut containers = session.host.engine.containers().await?;
    containers.retain(|it| !it.is_live() && it.is_attached_to(network));
    for container in containers {
        let unit = container
            .labels
            .unit
            .as_ref()
            .filter(|unit| session.context.snapshot().is_generated(unit));
        if let Some(unit) = unit
            && session.host.init.state(unit).await?.is_down()
        {
            session.engine().remove(&container).await?;
            session.forget(&container);
        }
    }
    Ok(())
}

/// The units that are up, and that a stop of this one stops.
pub async fn running_dependants(session: &Session<'_>, unit: &str) -> Result<Vec<String>> {
    let amend = |whole: &str, parts: &mut _| session.context.snapshot().add_guests(whole, parts);
    let mut found = node::dependants(session.host, unit, amend).await?;
    found.retain(|(_, state)| !state.is_down());
    Ok(found.into_iter().map(|(unit, _)| unit).collect())
}

/// Starts a unit, and waits for a job to end.
pub async fn start(session: &Session<'_>, runner: &Runner, gate: Gate) -> Result<(), Failure> {
    let init = &session.host.init;
    let pod = Pod::of(session, runner);
    let _turn = Pod::lock(pod.as_ref()).await;
    let is_new_version = session.has_transaction(|it| {
        matches!(
            it.phase,
            Phase::Starting | Phase::Proving | Phase::Probation
        ) && it.revision().is_some_and(|new| new.unit() == runner.unit)
    });
    if is_new_version && runner.role == Role::Service {
        before_start::refuse_if_crashed(session, &runner.unit).await?;
    }
    if let Err(failure) = inputs::keep_those_along(session, &runner.unit).await {
        session.context.warn(failure.message);
    }
    addresses::give_applied(session, &runner.unit).await;
    open_socket(session, runner).await?;
    let since = init.now();
    session
        .since
        .borrow_mut()
        .insert(runner.unit.clone(), since);
    let patience = gate
        .timeout
        .duration()
        .filter(|_| runner.role == Role::Job)
        .unwrap_or(Duration::MAX);
    let mut jobs = Vec::new();
    if is_new_version && runner.role == Role::Service {
        jobs = awaited_jobs(session, &runner.unit).await?;
    }
    let result = tokio::select! {
        biased;
        result = start_past_obstacles(session, runner, pod.as_ref()) => Some(result),
        failure = watch_start(session, runner, gate) => return Err(failure),
        job = first_overdue(session, &jobs) => {
            return Err(Failure::new(Cause::Itself, format!("it waits for {job}, which has outlasted its timeout")));
        }
        () = sleep(patience) => None,
    };
    let Some(result) = result else {
        return Err(give_up_on_job(session, runner, since).await);
    };
    let noted = note_state(session, &runner.unit).await;
    if let Err(error) = result {
        // No later try would find a unit that has no file.
        if matches!(
            error.kind,
            ErrorKind::RequirementFailed | ErrorKind::NotFound
        ) {
            return Err(session
                .shutdown()
                .await
                .unwrap_or(Failure::new(Cause::Itself, error.message)));
        }
        // A member that dies takes its pod along, and with that its own start.
        if error.kind != ErrorKind::UnitFailed && pod.is_none() {
            return Err(session.shutdown().await.unwrap_or(error.into()));
        }
        let message = if has_an_end(runner) {
            "it has failed"
        } else {
            "it did not start"
        };
        return Err(failure(session, runner, message, since).await);
    }
    session.note_required_jobs(&runner.unit);
    if noted? == UnitState::Inactive && runner.role == Role::Job {
        session
            .finished_units
            .borrow_mut()
            .insert(runner.unit.clone());
    }
    if let Some(pod) = pod.as_ref().filter(|_| runner.role == Role::Job) {
        pod.end_if_empty(session).await?;
    }
    look(session, runner).await?;
    Ok(())
}

fn has_an_end(runner: &Runner) -> bool {
    matches!(runner.role, Role::Job | Role::OnCall)
}

async fn start_past_obstacles(
    session: &Session<'_>,
    runner: &Runner,
    pod: Option<&Pod>,
) -> Result<()> {
    let init = session.host.init.writer();
    let mut starts = 0;
    loop {
        if let Some(pod) = pod {
            pod.make_ready(session).await?;
        }
        let is_going_back = session.has_transaction(|it| {
            matches!(it.phase, Phase::RollingBack | Phase::Restarting)
                && it.old_units().contains(&runner.unit)
        });
        // As a member does for its pod's sake.
        let is_dependant = runner.role == Role::Service
            && session.has_transaction(|it| it.dependants.contains(&runner.unit));
        let result = if is_going_back {
            start_again(session, &runner.unit).await
        } else if is_dependant {
            start_dependant(session, &runner.unit).await
        } else {
            start_itself(session, runner).await
        };
        let Err(error) = result else {
            return Ok(());
        };
        starts += 1;
        let has_failed = error.kind == ErrorKind::UnitFailed;
        if has_failed && has_an_end(runner) && is_tried_again(session, runner) {
            return await_retries(session, runner, error).await;
        }
        let may_work = if addresses::release_lost(session).await? {
            true
        } else if has_failed {
            runner.role != Role::Resource
                && (restore_networks(session, runner).await?
                    | remove_remnant(session, runner).await?)
        } else {
            // Another member may have ended the pod.
            pod.is_some()
        };
        if !may_work || starts == MOST_STARTS {
            return Err(error);
        }
        init.stop_alone(&runner.unit).await?;
    }
}

/// Starts a unit for its own sake. A version that has run before, and that this run has stopped for a rollback or a
/// restart, does not stay down for a job that fails.
async fn start_itself(session: &Session<'_>, runner: &Runner) -> Result<()> {
    let unit = &runner.unit;
    let result = session
        .host
        .init
        .writer()
        .start_sparing(unit, &spared_for(session, unit))
        .await;
    // Only a change that comes from files has a hold ready.
    let is_new = session.has_transaction(|it| {
        it.hold.is_some() && it.revision().is_some_and(|new| new.unit() == *unit)
    });
    let was_up =
        runner.role == Role::Service && !is_new && session.stopped_units.borrow().contains(unit);
    match result {
        Err(error)
            if error.kind == ErrorKind::RequirementFailed
                && was_up
                && !awaited_jobs(session, unit).await?.is_empty() =>
        {
            start_again(session, unit).await?;
            session
                .context
                .warn(format!("{unit} is started without its job: {error}"));
            Ok(())
        }
        result => result,
    }
}

/// Whether its file has systemd run it again after a failure.
fn is_tried_again(session: &Session<'_>, runner: &Runner) -> bool {
    let snapshot = session.context.snapshot();
    let mut installed = snapshot
        .quadlets_of(&runner.unit)
        .map(|it| it.document_in(&snapshot.quadlet_files));
    installed.any(|it| {
        it.last("Service", "Restart")
            .is_some_and(|policy| policy != "no")
    })
}

/// Waits until a job that systemd tries again has ended well, or systemd has given up.
async fn await_retries(session: &Session<'_>, runner: &Runner, error: Error) -> Result<()> {
    // A unit passes through its failed state on the way to each restart.
    let mut was_failed = false;
    loop {
        match session.host.init.state(&runner.unit).await? {
            UnitState::Active | UnitState::Inactive => return Ok(()),
            UnitState::Failed if was_failed => return Err(error),
            state => was_failed = state == UnitState::Failed,
        }
        sleep(START_POLL).await;
    }
}

/// Frees the name of a pod's infra container, if a power cut has left that in Podman's storage alone.
async fn remove_remnant(session: &Session<'_>, runner: &Runner) -> Result<bool> {
    let quadlet = session
        .context
        .snapshot()
        .quadlets_of(&runner.unit)
        .next()
        .cloned();
    let name = quadlet
        .as_ref()
        .and_then(|it| it.command.values(&["--infra-name"]).pop());
    let Some(name) = name else {
        return Ok(false);
    };
    // Its own next try would look like one for a moment.
    session.host.init.writer().stop_alone(&runner.unit).await?;
    let Some(remnant) = session.host.engine.remnant(name).await? else {
        return Ok(false);
    };
    session.engine().remove_remnant(&remnant).await?;
    session.context.warn(format!(
        "{name} was left in Podman's storage alone, and is removed"
    ));
    Ok(true)
}

/// Ends the wait for a start that is not worth it. With `Notify=healthy`, systemd waits out its whole
/// timeout for a container that is unhealthy.
async fn watch_start(session: &Session<'_>, runner: &Runner, gate: Gate) -> Failure {
    let began = Instant::now();
    let since = session.host.init.now();

    loop {
        sleep(START_POLL).await;
        if runner.role != Role::Service {
            // A service that stands aside has to wait for its end anyway.
            if session.context.caller.interrupt.is_requested()
                && !session.context.snapshot().state.has_one_aside()
            {
                return Failure::left_running("the run was interrupted");
            }

            continue;
        }
        let container = look(session, runner).await.unwrap_or_default();
        if container.is_some_and(|one| one.health == Health::Unhealthy) {
            return failure(session, runner, "it is unhealthy", since).await;
        }
        if gate
            .timeout
            .duration()
            .is_some_and(|limit| began.elapsed() > limit.max(gate.settle + UNIT_LAG))
        {
            return failure(
                session,
                runner,
                "it is still starting at its timeout",
                since,
            )
            .await;
        }
    }
}

/// A job is stopped at its own `Timeout=`, or if it has only kept failing. The run's limit leaves it
/// running, as it does a definition's.
async fn give_up_on_job(session: &Session<'_>, runner: &Runner, since: DateTime<Utc>) -> Failure {
    let init = &session.host.init;
    let has_own_limit = session
        .context
        .snapshot()
        .quadlets_of(&runner.unit)
        .next()
        .is_some_and(|it| {
            it.document_in(&it.files)
                .last(OWN_SECTION, "Timeout")
                .is_some()
        });
    if !has_own_limit && init.restarts(&runner.unit).await.unwrap_or(0) == 0 {
        return Failure::left_running("it has outlasted --job-timeout");
    }
    // systemd runs no `ExecStop=` for a unit that is still starting.
    let stopping = async {
        if let Some(container) = look(session, runner).await?
            && let Some(details) = session.inspect(&container).await?
        {
            session
                .engine()
                .stop(&container, details.stop_timeout)
                .await?;
        }
        init.writer().stop_alone(&runner.unit).await
    };
    if let Err(error) = stopping.await {
        return Failure::left_running(error);
    }
    let _ = note_state(session, &runner.unit).await;
    failure(
        session,
        runner,
        "it had not succeeded at its timeout, and was stopped",
        since,
    )
    .await
}
