//! Why a container is not running, and whose fault that is.

use std::time::Duration;

use tokio::time::{Instant, sleep};

use super::session::Session;
use super::{holder, sockets};
use crate::compat::flavor::container_of;
use crate::execute::failure::Failure;
use crate::host::container::{Container, ContainerState};
use crate::host::engine::Details;
use crate::host::unit::{UnitFailure, UnitState};
use crate::host::{Error, ErrorKind, Poll, Result};
use crate::plan::Cause;

/// The exit code of a process that SIGKILL has ended.
pub const KILLED: i32 = 137;

/// `podman rm -f` ends a container a moment before it removes it.
const REMOVAL_LAG: Duration = Duration::from_millis(200);

/// How long a unit may be stopping before that is taken for the container's own doing.
const STOP_WAIT: Duration = Duration::from_secs(10);

/// The failure of a container that was started and has not stayed up. `unit` is its unit, if that
/// was started on purpose just before.
pub async fn died(session: &Session<'_>, details: &Details, unit: Option<&str>) -> Failure {
    let mut own = own_failure(session, details).await;
    if let Some(unit) = unit.filter(|unit| sockets::are_defined(session, unit)) {
        own = sockets::with_hint(session, unit, details, own).await;
    }
    let failure = match interference(session, &details.container, unit).await {
        Ok(Some(other)) => other,
        Ok(None) => own,
        Err(error) => return Failure::left_running(error),
    };
    blame_owner(session, details, failure).await
}

/// A guest goes down with the owner of its namespaces. If that has died, its story is the one to
/// tell.
pub async fn blame_owner(session: &Session<'_>, guest: &Details, failure: Failure) -> Failure {
    if !matches!(failure.cause, Cause::Itself | Cause::Stopped) {
        return failure;
    }
    let guest_since = session.since(&guest.container);
    for id in &guest.owners {
        let Ok(Some(owner)) = session.host.engine.inspect(id).await else {
            continue;
        };
        let found = &owner.container;
        // A holder starts and stops with its guest.
        if found.labels.helps.is_some() {
            continue;
        }
        if found.is_live() && guest_since.is_none_or(|since| found.started <= since) {
            continue;
        }
        let whom = format!(
            "{}, the owner of {}'s namespaces",
            found.base_name(),
            guest.container.base_name()
        );
        return Failure {
            cause: failure.cause,
            is_attributed: true,
            ..own_failure(session, &owner).await.of(whom)
        };
    }
    failure
}

/// Adds the likely cause of a kill. Podman often fails to see that it was for memory.
pub fn with_memory_hint(failure: Failure, details: &Details) -> Failure {
    match details.memory_limit {
        Some(bytes) if failure.exit_code == Some(KILLED) => failure.and(format!(
            "it probably ran out of memory, as its mem_limit is {} MiB",
            bytes >> 20
        )),
        _ => failure,
    }
}

/// What to say of a dead container if the fault is its own.
pub async fn own_failure(session: &Session<'_>, details: &Details) -> Failure {
    let container = &details.container;
    let since = session.since(container).unwrap_or(container.started);
    let mut failure = Failure::new(Cause::Itself, "it exited, and systemd is restarting it");
    if container.state == ContainerState::Exited {
        failure.exit_code = Some(container.exit_code);
        failure.message = format!("it exited with code {}", container.exit_code);
    } else if container.state == ContainerState::Created && container.started < since {
        failure.message = "it did not start".to_owned();
    }
    failure.output = session.logs(details, since).await;
    with_memory_hint(failure, details)
}

/// What has happened to a container that is no fault of its own, if anything has.
async fn interference(
    session: &Session<'_>,
    container: &Container,
    unit: Option<&str>,
) -> Result<Option<Failure>> {
    sleep(REMOVAL_LAG).await;
    let was_stopped = match unit {
        Some(unit) => was_stopped(session, unit).await?,
        None => false,
    };
    if let Some(shutdown) = session.shutdown().await {
        return Ok(Some(shutdown));
    }
    let Some(details) = session.inspect(container).await? else {
        return Ok(Some(Failure::removed()));
    };
    Ok(match details.container.state {
        ContainerState::Broken => Some(Failure::new(Cause::Host, "its container is damaged")),
        ContainerState::Paused => Some(Failure::new(Cause::Stopped, "somebody paused it")),
        _ => was_stopped.then(|| Failure::new(Cause::Stopped, "somebody stopped or restarted it")),
    })
}

/// Whether it was a stop or a restart of its unit that ended a container. After a crash, systemd
/// restarts the unit and counts that.
async fn was_stopped(session: &Session<'_>, unit: &str) -> Result<bool> {
    let init = &session.host.init;
    let began = Instant::now();
    let mut poll = Poll::default();
    loop {
        let state = init.state(unit).await?;
        if init.restarts(unit).await? > 0 || began.elapsed() > STOP_WAIT {
            return Ok(false);
        }
        match state {
            UnitState::Restarting => return Ok(false),
            UnitState::Failed => {
                return Ok(init.failure(unit).await? == Some(UnitFailure::WhileStopping));
            }
            UnitState::Inactive => return Ok(always_restarts(session, unit)),
            UnitState::Active if runs_under(session, unit).await? => return Ok(true),
            UnitState::Active | UnitState::Starting | UnitState::Stopping => poll.pause().await,
        }
    }
}

async fn runs_under(session: &Session<'_>, unit: &str) -> Result<bool> {
    let name = container_of(unit).unwrap_or_default();
    let Some(container) = session.context.container(name) else {
        return Ok(true);
    };
    let details = session.inspect(&container).await?;
    let is_live = details.is_none_or(|details| details.container.is_live());
    // The restart may have come between the two questions.
    Ok(is_live && session.host.init.restarts(unit).await? == 0)
}

/// `systemd_exec_flags` can have a unit stay down when its container exits.
pub fn always_restarts(session: &Session<'_>, unit: &str) -> bool {
    let snapshot = session.context.snapshot();
    let text = snapshot.unit(unit).text.as_deref().unwrap_or_default();
    let last = text.lines().rfind(|line| line.starts_with("Restart="));
    last == Some("Restart=always")
}

/// The failure of a start outside any unit.
pub fn of_start(error: Error) -> Failure {
    let cause = match error.kind {
        ErrorKind::Transient | ErrorKind::NoSpace => Cause::Host,
        ErrorKind::NotFound => Cause::Removed,
        _ => Cause::Itself,
    };
    Failure::new(cause, error.message)
}

/// Why a container cannot start, if Podman refuses it or its holder now.
pub async fn start_error(session: &Session<'_>, container: &Container) -> Option<Error> {
    let owner = holder::network_owner(session, container).await.ok()?;
    let culprit = if owner.is_running() {
        container
    } else {
        &owner
    };
    session.engine().start_error(culprit).await
}

/// The failure of a unit's start, with what the container printed or else what Podman said.
pub async fn failed_start(
    session: &Session<'_>,
    container: &Container,
    unit: &str,
    error: Error,
) -> Failure {
    if let Some(shutdown) = session.shutdown().await {
        return shutdown;
    }
    let details = match session.inspect(container).await {
        Ok(Some(details)) => details,
        Ok(None) => return Failure::removed(),
        Err(_) => return error.into(),
    };
    if error.kind != ErrorKind::UnitFailed || details.container.state == ContainerState::Broken {
        return error.into();
    }
    if Some(details.container.started) >= session.since(container) {
        return died(session, &details, Some(unit)).await;
    }
    let refusal = match details.start_error.clone() {
        Some(recorded) => Some(recorded),
        None => start_error(session, container).await,
    };
    let mut failure = Failure::new(Cause::Itself, error.message);
    if let Some(refusal) = refusal {
        failure.output = session.last_lines(&refusal.message, &details);
        failure.message = format!("it did not start: {}", failure.output.join(" "));
        if matches!(refusal.kind, ErrorKind::NoSpace | ErrorKind::Transient) {
            failure.cause = Cause::Host;
        }
    }
    blame_owner(session, &details, failure).await
}
