//! The gates and the probations of Quadlet units.
//!
//! A container that exits is removed at once, so it is its unit that tells what became of it.

use std::time::Duration;

use chrono::{DateTime, Utc};
use tokio::time::{Instant, sleep};

use super::look::{look, note_state};
use super::volumes;
use crate::execute::failure::Failure;
use crate::execute::live::gate::Lender;
use crate::execute::live::probation::{self, Watched};
use crate::execute::live::session::Session;
use crate::execute::live::{gate, sockets};
use crate::host::engine::Details;
use crate::host::unit::{UnitFailure, UnitState};
use crate::host::{Poll, Result};
use crate::plan::Cause;
use crate::plan::operation::Check;
use crate::spec::gate::Gate;
use crate::spec::quadlet::{Form, Runner};
use crate::spec::unit_file::socket::CONTAINER_LABEL;

/// A unit notices that its container has gone a moment after Podman does.
pub const UNIT_LAG: Duration = Duration::from_secs(5);

/// A unit's own failure, with the end of its journal.
pub async fn failure(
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
    let is_event = |line: &str| {
        line.contains(" m=+") && (line.contains(" (image=") || line.contains(" image pull "))
    };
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
    let gates = runners.iter().map(|runner| {
        (
            runner.unit.as_str(),
            pass(session, runner, gate, is_interruptible, &lender),
        )
    });
    probation::side_by_side(gates).await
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
        let is_listening = started.is_some() && !runner.sockets.is_empty();
        let listening = is_listening.then_some(runner.unit.as_str());
        verdict = gate::pass(session, &check, listening, is_interruptible, lender).await;
    } else if runner.container.is_none() {
        // Podman restarts the containers of a `.kube` file by itself, which only a watch can see.
        let settling = Gate {
            probation: gate.settle,
            ..gate
        };
        let is_kube = session
            .context
            .snapshot()
            .quadlets_of(&runner.unit)
            .any(|it| it.form == Form::Kube);
        if is_kube && started.is_some() {
            watch_all(session, std::slice::from_ref(runner), settling).await?;
        } else {
            sleep(gate.settle).await;
        }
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
        volumes::keep_or_warn(session, &runner.unit).await;
        return Ok(());
    }
    if has_declined(session, runner)
        .await
        .map_err(Failure::left_running)?
    {
        session.context.warn(format!(
            "{} is not started, because its ExecCondition= declines",
            runner.unit
        ));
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

/// Why a service that has had its turn is not up any more, if it is not.
pub async fn why_dead(session: &Session<'_>, runner: &Runner) -> Result<Option<Failure>> {
    let init = &session.host.init;
    let started = session.since.borrow().get(&runner.unit).copied();
    let state = note_state(session, &runner.unit).await?;
    let has_ended = started.is_some() && runner.container.is_some() && state == UnitState::Inactive;
    let has_died = has_ended
        || matches!(state, UnitState::Failed | UnitState::Restarting)
        || (started.is_some() && init.restarts(&runner.unit).await? > 0);
    if !has_died || has_declined(session, runner).await? {
        return Ok(None);
    }
    Ok(Some(
        failure(
            session,
            runner,
            "it did not stay up",
            started.unwrap_or_else(|| init.now()),
        )
        .await,
    ))
}

/// Watches units through their probation, side by side.
pub async fn watch_all(
    session: &Session<'_>,
    runners: &[Runner],
    gate: Gate,
) -> Result<(), Failure> {
    let watches = runners.iter().map(|runner| {
        let watched = Watched {
            unit: &runner.unit,
            container: runner.container.as_deref(),
            gate,
            always_restarts: always_restarts(session, runner),
            stops_with_others: stops_with_others(session, runner),
        };
        let since = session.since.borrow().get(&runner.unit).copied();
        let since = since.unwrap_or_else(|| session.host.init.now());
        let why_dead = async move || failure(session, runner, "it did not stay up", since).await;
        (
            runner.unit.as_str(),
            probation::watch(session, watched, why_dead),
        )
    });
    probation::side_by_side(watches).await
}

/// Whether a unit that restarts by itself has come to rest, as only a stop makes it.
async fn was_stopped(session: &Session<'_>, runner: &Runner) -> Result<bool> {
    // Nobody can stop a unit that is upheld.
    if stops_with_others(session, runner) || session.host.init.is_upheld(&runner.unit).await? {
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

/// Whether another unit's end stops it just as an operator would: a pod ends with its last member, and units may be
/// bound to each other.
fn stops_with_others(session: &Session<'_>, runner: &Runner) -> bool {
    let snapshot = session.context.snapshot();
    let mut quadlets = snapshot.quadlets_of(&runner.unit);
    quadlets.any(|one| {
        one.form == Form::Pod
            || one.references.iter().any(|it| it.ends_with(".pod"))
            || !snapshot.bound_up_with(one).is_empty()
    })
}

fn always_restarts(session: &Session<'_>, runner: &Runner) -> bool {
    let snapshot = session.context.snapshot();
    snapshot.quadlets_of(&runner.unit).any(|quadlet| {
        let installed = quadlet.document_in(&snapshot.quadlet_files);
        installed.last("Service", "Restart") == Some("always")
    })
}

/// As [`sockets::with_hint`]. The container is removed when it exits, so its label is known only
/// if its command leaves it the usual one.
async fn with_socket_hint(session: &Session<'_>, runner: &Runner, failure: Failure) -> Failure {
    if runner.sockets.is_empty() || runner.container.is_none() || may_choose_label(session, runner)
    {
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

/// Whether a unit's `ExecCondition=` keeps it down. An update that ends so has taken down a service
/// which ran, and counts as failed.
async fn has_declined(session: &Session<'_>, runner: &Runner) -> Result<bool> {
    let is_update = session
        .context
        .snapshot()
        .state
        .transactions
        .values()
        .any(|it| it.old_units().contains(&runner.unit));
    Ok(!is_update && session.host.init.failure(&runner.unit).await? == Some(UnitFailure::Declined))
}
