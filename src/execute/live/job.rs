//! Waits for a job to end.

use std::time::Duration;

use tokio::time::timeout;

use super::death;
use super::session::Session;
use crate::execute::failure::Failure;
use crate::host::container::{Container, ContainerState};
use crate::host::engine::Details;
use crate::host::{ErrorKind, Poll};
use crate::plan::Cause;
use crate::plan::operation::Task;
use crate::spec::options::{Limit, OnTimeout};

/// How a wait for a job has ended.
enum End {
    Exited(Details),
    /// It was killed at its own timeout.
    Killed(Details),
    /// It is detached and overdue, and the run moves on without it.
    StillRunning,
}

/// Waits for a job that has been started. Gives its exit code, unless the run moves on without it.
pub async fn await_result(session: &Session<'_>, task: &Task) -> Result<Option<i32>, Failure> {
    let container = session.container(task.revision.name())?;
    let since = session.since(&container).unwrap_or(container.started);
    match await_end(session, task, &container).await? {
        End::StillRunning => Ok(None),
        End::Exited(details) => {
            let code = details.container.exit_code;
            if task.accepts(code) {
                return Ok(Some(code));
            }
            let mut failure = Failure::exited(code, session.logs(&details, since).await);
            if session.shutdown().await.is_some() {
                failure.cause = Cause::Shutdown;
            }
            Err(death::with_memory_hint(failure, &details))
        }
        End::Killed(details) => {
            session.killed.borrow_mut().insert(container.name.clone());
            let output = session.logs(&details, since).await;
            Err(Failure {
                message: "it was killed at its timeout".to_owned(),
                ..Failure::exited(details.container.exit_code, output)
            })
        }
    }
}

/// Runs a scheduled job under its unit, or joins the run that is under way, and gives its exit
/// code.
pub async fn run_scheduled(session: &Session<'_>, name: &str, unit: &str) -> Result<i32, Failure> {
    let container = session.container(name)?;
    session.mark_start(&container);
    let since = session.since(&container).unwrap_or(container.started);
    let running = session.host.init.writer().run_scheduled(unit);
    let Some(result) = session.context.caller.interrupt.unless(running).await else {
        return Err(Failure::new(
            Cause::Unfinished,
            "the wait was interrupted, and the job is left running",
        ));
    };
    let details = look(session, &container).await?;
    let code = details.container.exit_code;
    let Err(error) = result else {
        return Ok(code);
    };
    if error.kind != ErrorKind::UnitFailed {
        return Err(error.into());
    }
    if details.container.started.timestamp() < since.timestamp() || code == 0 {
        return Err(Failure::new(Cause::Itself, error.message));
    }
    let failure = Failure::exited(code, session.logs(&details, since).await);
    Err(death::with_memory_hint(failure, &details))
}

/// Waits for a copy of a job that another run started. How that ends does not matter.
pub async fn await_earlier(session: &Session<'_>, task: &Task) -> Result<(), Failure> {
    let name = task.revision.name();
    let Some(container) = session.context.container(name) else {
        return Ok(());
    };
    let note = format!("waiting for the running copy of {name} to end");
    session.context.progress(note);
    match await_end(session, task, &container).await {
        Ok(End::StillRunning) => Err(Failure::left_running("another copy of it is still running")),
        Err(failure) if failure.cause != Cause::Removed => Err(failure),
        _ => Ok(()),
    }
}

async fn await_end(
    session: &Session<'_>,
    task: &Task,
    container: &Container,
) -> Result<End, Failure> {
    let waiting = async {
        match task.revision.definition.timeout() {
            Some(own) => within_own_timeout(session, task, container, own).await,
            None => within_patience(session, task, container).await,
        }
    };
    let ended = session.context.caller.interrupt.unless(waiting).await;
    ended.unwrap_or_else(|| Err(Failure::left_running("the run was interrupted")))
}

async fn within_own_timeout(
    session: &Session<'_>,
    task: &Task,
    container: &Container,
    limit: Limit,
) -> Result<End, Failure> {
    let started = session.since(container).unwrap_or(container.started);
    let spent = (session.host.init.now() - started).to_std();
    let spent = spent.unwrap_or_default();
    let left = limit.duration().map(|limit| limit.saturating_sub(spent));
    if let Some(details) = within(left, exit(session, container)).await {
        return Ok(End::Exited(details?));
    }
    // It may have ended by itself, long ago or just now.
    let details = look(session, container).await?;
    if !is_going(&details) {
        return Ok(End::Exited(details));
    }
    let definition = &task.revision.definition;
    let has_grace = definition.settings.stop_grace_period.is_some();
    let grace = if has_grace {
        definition.grace_seconds()
    } else {
        0
    };
    let stopped = session.engine().stop(container, grace).await;
    stopped.map_err(Failure::left_running)?;
    Ok(End::Killed(look(session, container).await?))
}

async fn within_patience(
    session: &Session<'_>,
    task: &Task,
    container: &Container,
) -> Result<End, Failure> {
    if let Some(details) = within(task.patience.duration(), exit(session, container)).await {
        return Ok(End::Exited(details?));
    }
    overdue(session, task)?;
    if task.revision.definition.is_detached() {
        return Ok(End::StillRunning);
    }
    Ok(End::Exited(exit(session, container).await?))
}

async fn exit(session: &Session<'_>, container: &Container) -> Result<Details, Failure> {
    let mut poll = Poll::default();
    loop {
        poll.pause().await;
        let details = look(session, container).await?;
        if !is_going(&details) {
            return Ok(details);
        }
    }
}

fn is_going(details: &Details) -> bool {
    details.container.is_live() || details.container.state == ContainerState::Stopping
}

async fn look(session: &Session<'_>, container: &Container) -> Result<Details, Failure> {
    let details = session.inspect(container).await;
    details.map_err(Failure::left_running)?.ok_or_else(|| {
        let message = "its container was removed before its exit code was read";
        Failure::new(Cause::Removed, message)
    })
}

/// The result of `work`, or `None` if the limit comes first.
pub async fn within<T>(limit: Option<Duration>, work: impl Future<Output = T>) -> Option<T> {
    match limit {
        Some(limit) => timeout(limit, work).await.ok(),
        None => Some(work.await),
    }
}

/// Past the run's patience, a job or an exec fails or is only warned of. Neither kills it.
pub fn overdue(session: &Session<'_>, task: &Task) -> Result<(), Failure> {
    let limit = humantime::format_duration(task.patience.duration().unwrap_or_default());
    let late = format!("is still running after {limit}");
    if task.on_timeout == OnTimeout::Fail {
        return Err(Failure::left_running(format!("it {late}")));
    }
    let warning = format!("{} {late}", task.revision.name());
    session.context.progress(warning.clone());
    session.context.warn(warning);
    Ok(())
}
