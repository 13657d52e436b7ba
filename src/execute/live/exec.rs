//! Runs a command in another container. Podman cannot end an exec, so one that overruns is
//! remembered, and awaited by the next run.

use super::create::with_environment;
use std::pin::pin;
use std::time::Duration;

use super::job::{overdue, within};
use super::session::Session;
use crate::execute::failure::Failure;
use crate::host::engine::{ExecRequest, ExecResult, ExecState};
use crate::host::{Poll, Result};
use crate::plan::operation::{Recording, Task};
use crate::plan::{Cause, records};
use crate::state::Outcome;

/// The longest wait for a target to run.
const TARGET_WAIT: Duration = Duration::from_secs(60);

/// Waits for an exec's target to run. It may be anybody's container, such as one that a cluster
/// manager is about to start.
pub async fn await_target(session: &Session<'_>, task: &Task) -> Result<(), Failure> {
    let revision = &task.revision;
    let context = session.context;
    let inputs = context
        .snapshot()
        .inputs(&revision.config_id, revision.name());
    if !inputs.problems.is_empty() && revision.file_environment.is_none() {
        return Err(Failure::new(Cause::Refused, inputs.problems.join("; ")));
    }
    let target = revision.definition.target().unwrap_or_default();
    let limit = revision.definition.timeout().unwrap_or(task.patience);
    let limit = limit
        .duration()
        .map_or(TARGET_WAIT, |own| own.min(TARGET_WAIT));
    let waiting = within(Some(limit), until_running(session, task, target));
    match context.caller.interrupt.unless(waiting).await.flatten() {
        Some(result) => Ok(result?),
        None => {
            let message = format!("its target, {target}, is not running");
            Err(Failure::new(Cause::Refused, message))
        }
    }
}

async fn until_running(session: &Session<'_>, task: &Task, target: &str) -> Result<()> {
    let mut poll = Poll::default();
    let mut candidate = session.context.container(target);
    let mut has_explained = false;
    loop {
        if let Some(container) = &candidate
            && let Some(details) = session.inspect(container).await?
            && details.container.is_running()
        {
            return Ok(());
        }
        if !has_explained {
            has_explained = true;
            let note = format!("{} is waiting for {target} to run", task.revision.name());
            session.context.progress(note);
        }
        poll.pause().await;
        candidate = session.find(target).await?;
    }
}

/// Runs an exec and gives its exit code. A copy that an earlier run left must end first, and with
/// `resumes` its result is this one's.
pub async fn run(session: &Session<'_>, task: &Task, resumes: bool) -> Result<i32, Failure> {
    let revision = with_environment(session, &task.revision).await?;
    let target = session.container(revision.definition.target().unwrap_or_default())?;
    let earlier = await_earlier(session, task).await?;
    let result = match earlier.filter(|_| resumes) {
        Some(result) => result,
        None => {
            let settings = &revision.definition.settings;
            let request = ExecRequest {
                command: settings.command.0.get(1..).unwrap_or_default(),
                environment: revision.environment(),
                user: Some(settings.user.as_deref().unwrap_or("root")),
                workdir: settings.workdir.as_ref().map(|path| path.0.as_str()),
                privileged: settings.privileged,
            };
            let exec = session.engine().create_exec(&target, &request).await?;
            record_session(session, task, &exec, None)?;
            let started = || {
                // It runs whether or not this is stored.
                let _ = record_session(session, task, &exec, Some(Outcome::Started));
            };
            within_limits(session, task, session.engine().run_exec(&exec, &started)).await?
        }
    };
    if task.accepts(result.exit_code) {
        return Ok(result.exit_code);
    }
    let mut values: Vec<String> = revision.environment().into_values().collect();
    // Without the target's variables, its output cannot be masked.
    let Ok(Some(details)) = session.inspect(&target).await else {
        return Err(Failure::exited(result.exit_code, Vec::new()));
    };
    values.extend(details.environment.into_values());
    values.extend(session.context.snapshot().secret_values(&target.name));
    let secrets = session.context.caller.secrets;
    let output = secrets.last_lines(&result.output, &values);
    Err(Failure::exited(result.exit_code, output))
}

/// Waits for the copies that are on record, and gives the result of this step's if that is known.
async fn await_earlier(session: &Session<'_>, task: &Task) -> Result<Option<ExecResult>, Failure> {
    let revision = &task.revision;
    let records = session
        .context
        .snapshot()
        .state
        .records
        .get(revision.name())
        .cloned();
    let mut records = records.unwrap_or_default();
    let own = records.remove(&revision.config_id);
    // Its file may have moved here from another step.
    for other in records.values() {
        if other.definition().target() == revision.definition.target()
            && let Some(exec) = &other.exec_session
        {
            within_limits(session, task, until_ended(session, exec)).await?;
        }
    }
    let Some(record) = own else {
        return Ok(None);
    };
    let Some(exec) = &record.exec_session else {
        return Ok(None);
    };
    let exit_code = within_limits(session, task, until_ended(session, exec)).await?;
    // A session that was saved and never started reads as a success too.
    let was_seen_running = record.outcome == Some(Outcome::Started);
    Ok(exit_code
        .filter(|_| was_seen_running)
        .map(|exit_code| ExecResult {
            exit_code,
            output: String::new(),
        }))
}

/// `None` if Podman has forgotten the session.
async fn until_ended(session: &Session<'_>, exec: &str) -> Result<Option<i32>> {
    let mut poll = Poll::default();
    loop {
        match session.host.engine.exec_state(exec).await? {
            Some(ExecState::Running) => poll.pause().await,
            Some(ExecState::Ended { exit_code }) => return Ok(Some(exit_code)),
            None => return Ok(None),
        }
    }
}

fn record_session(
    session: &Session<'_>,
    task: &Task,
    exec: &str,
    outcome: Option<Outcome>,
) -> Result<(), Failure> {
    let recording = Recording {
        outcome,
        exec_session: Some(exec.to_owned()),
        ..Recording::new(&task.revision)
    };
    let edits = records::edits(&recording, &session.context.snapshot());
    for edit in edits {
        session.store(edit, false)?;
    }
    Ok(())
}

async fn within_limits<T>(
    session: &Session<'_>,
    task: &Task,
    work: impl Future<Output = Result<T>>,
) -> Result<T, Failure> {
    let own_limit = task.revision.definition.timeout();
    let limit = own_limit.unwrap_or(task.patience).duration();
    let waiting = async {
        let mut work = pin!(work);
        let result = match within(limit, &mut work).await {
            Some(result) => result,
            None if own_limit.is_some() => {
                return Err(Failure::left_running("it is still running at its timeout"));
            }
            None => {
                overdue(session, task)?;
                work.await
            }
        };
        match result {
            Err(error) if error.is_transient() => Err(Failure::left_running(error)),
            result => Ok(result?),
        }
    };
    let ended = session.context.caller.interrupt.unless(waiting).await;
    ended.unwrap_or_else(|| Err(Failure::left_running("the run was interrupted")))
}
