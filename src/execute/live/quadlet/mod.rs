//! Changes to Quadlet units, and their gates.
//!
//! A container that exits is removed at once, so it is its unit that tells what became of it.

mod needs;

use std::collections::BTreeMap;
use std::time::Duration;

use chrono::{DateTime, Utc};
use futures_util::future::try_join_all;
use tokio::time::{Instant, sleep};

use super::gate::Lender;
use super::probation::{self, Watched};
use super::session::Session;
use super::way_back::link_sources;
use super::{config_inputs, create, gate, resources, sockets, units};
use crate::execute::failure::Failure;
use crate::host::container::{Container, Health};
use crate::host::engine::Details;
use crate::host::unit::{UnitFailure, UnitState};
use crate::host::{ErrorKind, Poll, Result};
use crate::observe::quadlet::Installation;
use crate::plan::Cause;
use crate::plan::driver::quadlet;
use crate::plan::driver::quadlet::predecessor::predecessor;
use crate::plan::operation::{Check, QuadletOperation, UnitOperation};
use crate::spec::gate::Gate;
use crate::spec::quadlet::{File, Form, Quadlet, Role, Runner};
use crate::spec::resource::ResourceKind;
use crate::spec::revision::Revision;
use crate::spec::step::Step;
use crate::spec::unit_file::socket::CONTAINER_LABEL;
use crate::state::{Lead, Phase};

/// How often a start that takes its time is looked at.
const START_POLL: Duration = Duration::from_millis(500);

/// A unit notices that its container has gone a moment after Podman does.
const UNIT_LAG: Duration = Duration::from_secs(5);

/// Writes or deletes a file. On a full disk, a rollback gives up the new version's file for the
/// room: the transaction has both.
async fn install(session: &Session<'_>, unit: &str, path: &str, file: Option<&File>) -> Result<()> {
    let init = session.host.init.writer();
    let is_rolling_back = || {
        let snapshot = session.context.snapshot();
        snapshot.state.transactions.values().any(|transaction| {
            transaction.phase == Phase::RollingBack
                && matches!(&transaction.lead, Lead::Quadlet(it) if it.new_files.contains_key(path))
        })
    };
    match init.install_quadlet_file(unit, path, file).await {
        Err(error) if error.kind == ErrorKind::NoSpace && is_rolling_back() => {
            init.install_quadlet_file(unit, path, None).await?;
            init.install_quadlet_file(unit, path, file).await
        }
        result => result,
    }
}

/// Performs one.
pub async fn change(session: &Session<'_>, operation: &QuadletOperation) -> Result<(), Failure> {
    let init = session.host.init.writer();
    match operation {
        QuadletOperation::Install { unit, path, file } => {
            if let Err(error) = install(session, unit, path, file.as_ref()).await {
                // The file may be in place all the same, and a rollback must then replace it.
                let mut known = session.context.snapshot().quadlets.clone();
                known.retain(|_, versions| versions.iter().any(|it| it.runner.unit == *unit));
                for name in known.keys() {
                    let _ = refresh(session, name).await;
                }
                return Err(error.into());
            }
        }
        QuadletOperation::Prepare(revision) => needs::check(session, revision).await?,
        QuadletOperation::MatchInputs(revision) => return match_inputs(session, revision).await,
        QuadletOperation::Load(unit) => init.load_generated(unit).await?,
        QuadletOperation::Start { runner, gate } => return start(session, runner, *gate).await,
        QuadletOperation::Stop { runner, is_alone } => {
            if *is_alone {
                init.stop_alone(&runner.unit).await?;
            } else {
                init.stop(&runner.unit).await?;
            }
            init.forget_failure(&runner.unit).await?;
        }
    }
    quadlet::effect::apply(operation, &mut session.context.snapshot_mut());
    Ok(())
}

async fn match_inputs(session: &Session<'_>, revision: &Revision) -> Result<(), Failure> {
    let Some(quadlet) = revision.definition.quadlet() else {
        return Ok(());
    };
    let copies = config_inputs::changed(session, revision).await;
    let env_file = config_inputs::changed_environment(session, revision);
    let file = quadlet.inputs_drop_in(&copies, env_file.as_deref(), &session.host.realm);
    let path = quadlet.inputs_path();
    if session.context.snapshot().quadlet_files.get(&path) == file.as_ref() {
        return Ok(());
    }
    let is_added = file.is_some();
    let install = QuadletOperation::Install {
        unit: quadlet.runner.unit.clone(),
        path,
        file,
    };
    match Box::pin(change(session, &install)).await {
        Ok(()) if is_added => session.context.warn(format!(
            "{} has copies of its files as they were applied; the originals are left as they are",
            revision.name()
        )),
        // The old version may work without them, and must get its start.
        Err(failure) if is_added => session.context.warn(format!(
            "{} does not get its earlier files: {}",
            revision.name(),
            failure.message
        )),
        result => return result,
    }
    Ok(())
}

/// Looks again at an entry's unit, files and container, if it is a Quadlet file's.
pub async fn refresh(session: &Session<'_>, name: &str) -> Result<()> {
    let known = session.context.snapshot().quadlets.get(name).cloned();
    let known = known.unwrap_or_default();
    let quadlets: Vec<&Quadlet> = known.iter().map(AsRef::as_ref).collect();
    let found = Installation::read(session.host, &quadlets).await?;
    found.replace_in(&mut session.context.snapshot_mut());
    let mut runners: Vec<&Runner> = quadlets.iter().map(|one| &one.runner).collect();
    runners.dedup();
    for runner in runners {
        // Between two crashes, a unit looks well.
        if look(session, runner).await?.is_some() {
            let restarts = session.host.init.restarts(&runner.unit).await?;
            let mut snapshot = session.context.snapshot_mut();
            snapshot
                .units
                .entry(runner.unit.clone())
                .or_default()
                .restarts = restarts;
        }
    }
    Ok(())
}

/// Puts in the snapshot what a unit has on the node now, and gives its container.
async fn look(session: &Session<'_>, runner: &Runner) -> Result<Option<Container>> {
    if let Some(id) = runner.resource_id() {
        resources::refresh(session, &id).await?;
    }
    let Some(name) = &runner.container else {
        return Ok(None);
    };
    let found = create::find(session, name).await?;
    let mut snapshot = session.context.snapshot_mut();
    snapshot.containers.remove(name);
    snapshot
        .containers
        .extend(found.map(|found| (name.clone(), found)));
    Ok(snapshot.container_of(runner).cloned())
}

async fn note_state(session: &Session<'_>, unit: &str) -> Result<UnitState> {
    let state = session.host.init.state(unit).await?;
    let mut snapshot = session.context.snapshot_mut();
    snapshot.units.entry(unit.to_owned()).or_default().state = state;
    Ok(state)
}

async fn start(session: &Session<'_>, runner: &Runner, gate: Gate) -> Result<(), Failure> {
    open_socket(session, runner).await?;
    let since = session.host.init.now();
    session
        .since
        .borrow_mut()
        .insert(runner.unit.clone(), since);
    let result = tokio::select! {
        biased;
        result = session.host.init.writer().start(&runner.unit) => result,
        failure = watch_start(session, runner, gate) => return Err(failure),
    };
    let noted = note_state(session, &runner.unit).await;
    match result {
        Ok(()) => {}
        Err(error) if error.kind == ErrorKind::UnitFailed => {
            if runner.role != Role::Resource && restore_networks(session, runner).await? {
                let init = session.host.init.writer();
                init.stop_alone(&runner.unit).await?;
                init.forget_failure(&runner.unit).await?;
                return Box::pin(start(session, runner, gate)).await;
            }
            let message = if runner.role == Role::Job {
                "it has failed"
            } else {
                "it did not start"
            };
            return Err(failure(session, runner, message, since).await);
        }
        Err(error) => return Err(session.shutdown().await.unwrap_or(error.into())),
    }
    noted?;
    look(session, runner).await?;
    Ok(())
}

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
    let Some(socket) = &runner.socket else {
        return Ok(());
    };
    init.writer().load_generated(&runner.unit).await?;
    if init.state(&runner.unit).await? == UnitState::Active {
        return Ok(());
    }
    units::open_socket(session, socket).await
}

/// With `Notify=healthy`, systemd waits out its whole timeout for a container that is unhealthy.
async fn watch_start(session: &Session<'_>, runner: &Runner, gate: Gate) -> Failure {
    let began = Instant::now();
    let since = session.host.init.now();
    loop {
        sleep(START_POLL).await;
        if runner.role != Role::Service {
            if session.context.caller.interrupt.is_requested() {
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

/// A unit's own failure, with the end of its journal.
async fn failure(
    session: &Session<'_>,
    runner: &Runner,
    message: &str,
    since: DateTime<Utc>,
) -> Failure {
    if let Some(shutdown) = session.shutdown().await {
        return shutdown;
    }
    let journal = session.host.init.journal(&runner.unit, since).await;
    let values = session.context.snapshot().quadlet_values(&runner.unit);
    let secrets = session.context.caller.secrets;
    let failure = Failure {
        output: secrets.last_lines(&without_chatter(&journal.unwrap_or_default()), &values),
        ..Failure::new(Cause::Itself, message)
    };
    with_socket_hint(session, runner, failure).await
}

/// A journal without Podman's events and the container's ID, which would crowd its output out.
fn without_chatter(journal: &str) -> String {
    let is_event = |line: &str| line.contains(" m=+") && line.contains(" (image=");
    let is_id = |line: &str| line.len() == 64 && line.chars().all(|c| c.is_ascii_hexdigit());
    let lines = journal
        .lines()
        .filter(|line| !is_event(line) && !is_id(line));
    Vec::from_iter(lines).join("\n")
}

/// Has units pass a gate side by side.
pub async fn pass_all(
    session: &Session<'_>,
    runners: &[Runner],
    gate: Gate,
    is_interruptible: bool,
) -> Result<(), Failure> {
    let lender = Lender::new(session, runners.len());
    let gates = runners.iter().map(async |runner| {
        let result = pass(session, runner, gate, is_interruptible, &lender).await;
        result.map_err(|failure| {
            if runners.len() > 1 {
                failure.of(&runner.unit)
            } else {
                failure
            }
        })
    });
    try_join_all(gates).await.map(drop)
}

async fn pass(
    session: &Session<'_>,
    runner: &Runner,
    gate: Gate,
    is_interruptible: bool,
    lender: &Lender<'_>,
) -> Result<(), Failure> {
    let started = session.since.borrow().get(&runner.unit).copied();
    let container = look(session, runner).await.map_err(Failure::left_running)?;
    let mut verdict = Ok(());
    if let Some(container) = &container {
        let check = Check::new(&container.name, None, gate);
        let is_listening = started.is_some() && runner.socket.is_some();
        let listening = is_listening.then_some(runner.unit.as_str());
        verdict = gate::pass(session, &check, listening, is_interruptible, lender).await;
    } else if runner.container.is_none() {
        sleep(gate.settle).await;
    }
    let is_gone = verdict
        .as_ref()
        .is_err_and(|failure| failure.cause == Cause::Removed)
        || (container.is_none() && runner.container.is_some());
    if verdict.is_err() && !is_gone {
        return verdict;
    }
    let init = &session.host.init;
    let restarts = init
        .restarts(&runner.unit)
        .await
        .map_err(Failure::left_running)?;
    let state = note_state(session, &runner.unit)
        .await
        .map_err(Failure::left_running)?;
    if !is_gone && state == UnitState::Active && (restarts == 0 || started.is_none()) {
        return Ok(());
    }
    if was_stopped(session, runner)
        .await
        .map_err(Failure::left_running)?
    {
        return Err(session
            .shutdown()
            .await
            .unwrap_or(Failure::new(Cause::Stopped, "somebody stopped it")));
    }
    let since = started.unwrap_or_else(|| init.now());
    Err(failure(session, runner, "it did not stay up", since).await)
}

/// Watches units through their probation, side by side.
pub async fn watch_all(
    session: &Session<'_>,
    runners: &[Runner],
    gate: Gate,
) -> Result<(), Failure> {
    let watches = runners.iter().map(async |runner| {
        let watched = Watched {
            unit: &runner.unit,
            container: runner.container.as_deref(),
            gate,
            always_restarts: always_restarts(session, runner) && !is_of_pod(session, runner),
        };
        let since = session.since.borrow().get(&runner.unit).copied();
        let since = since.unwrap_or_else(|| session.host.init.now());
        let why_dead = async || failure(session, runner, "it did not stay up", since).await;
        let result = probation::watch(session, &watched, why_dead).await;
        result.map_err(|failure| {
            if runners.len() > 1 {
                failure.of(&runner.unit)
            } else {
                failure
            }
        })
    });
    try_join_all(watches).await.map(drop)
}

/// Whether a unit that restarts by itself has come to rest, as only a stop makes it.
async fn was_stopped(session: &Session<'_>, runner: &Runner) -> Result<bool> {
    // A pod ends with its last member, and stops that member's unit just as an operator would.
    if is_of_pod(session, runner) {
        return Ok(false);
    }
    let init = &session.host.init;
    let began = Instant::now();
    let mut poll = Poll::default();
    loop {
        let state = note_state(session, &runner.unit).await?;
        if init.restarts(&runner.unit).await? > 0 || began.elapsed() > UNIT_LAG {
            return Ok(false);
        }
        match state {
            UnitState::Failed => {
                return Ok(init.failure(&runner.unit).await? == Some(UnitFailure::WhileStopping));
            }
            UnitState::Inactive => return Ok(always_restarts(session, runner)),
            UnitState::Restarting => return Ok(false),
            // Whoever stopped it has started it again.
            UnitState::Active
                if look(session, runner)
                    .await?
                    .is_some_and(|it| it.is_running()) =>
            {
                return Ok(init.restarts(&runner.unit).await? == 0);
            }
            UnitState::Active | UnitState::Starting | UnitState::Stopping => poll.pause().await,
        }
    }
}

fn is_of_pod(session: &Session<'_>, runner: &Runner) -> bool {
    let snapshot = session.context.snapshot();
    let mut quadlets = snapshot.quadlets_of(&runner.unit);
    quadlets
        .any(|one| one.form == Form::Pod || one.references.iter().any(|it| it.ends_with(".pod")))
}

fn always_restarts(session: &Session<'_>, runner: &Runner) -> bool {
    let snapshot = session.context.snapshot();
    snapshot.quadlets_of(&runner.unit).any(|quadlet| {
        let installed = quadlet.document_in(&snapshot.quadlet_files);
        installed.last("Service", "Restart") == Some("always")
    })
}

/// Gives a unit back to each running service whose move to Quadlet has not come about, so that it
/// outlasts a crash and a boot.
pub async fn keep_predecessors(session: &Session<'_>, steps: &[Step]) -> Result<(), Failure> {
    for definition in steps.iter().flat_map(|step| &step.definitions) {
        let old = {
            let snapshot = session.context.snapshot();
            let old = definition
                .quadlet()
                .and_then(|it| predecessor(it, &snapshot));
            old.filter(|old| {
                snapshot.unit(&old.unit).text.is_none()
                    && snapshot.state.transaction_of(&old.name).is_none()
            })
        };
        if let Some(old) = old
            && let Some(text) = old.unit_text
        {
            link_sources(session, &old.name, definition).await;
            let unit = old.unit.clone();
            units::change(session, &UnitOperation::Write { unit, text }).await?;
            units::change(session, &UnitOperation::Enable(old.unit)).await?;
        }
    }
    Ok(())
}

/// As [`sockets::with_hint`]. The container is removed when it exits, so its label is known only
/// if its command leaves it the usual one.
async fn with_socket_hint(session: &Session<'_>, runner: &Runner, failure: Failure) -> Failure {
    if runner.socket.is_none() || runner.container.is_none() || may_choose_label(session, runner) {
        return failure;
    }
    let usual = Details {
        process_label: CONTAINER_LABEL.to_owned(),
        ..Details::default()
    };
    sockets::with_hint(session, &runner.unit, &usual, failure).await
}

fn may_choose_label(session: &Session<'_>, runner: &Runner) -> bool {
    let snapshot = session.context.snapshot();
    let mut words = snapshot
        .quadlets_of(&runner.unit)
        .flat_map(|one| &one.command.words);
    // Podman switches labels off for a container in the host's PID or IPC namespace, too.
    words.any(|word| {
        let option = word.trim_start_matches("--security-opt=");
        let starts = ["label=", "label:", "--privileged", "--pid", "--ipc"];
        starts.iter().any(|start| option.starts_with(start)) && !option.starts_with("--pids")
    })
}
