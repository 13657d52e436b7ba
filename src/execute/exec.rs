//! Runs a command in another container. Podman cannot end an exec, so one that overruns is remembered and awaited.

use std::time::Duration;

use tokio::time::timeout;

use super::failure::{Aftermath, Failure};
use super::job::overdue;
use super::task::Task;
use crate::host::podman::{Details, ExecRequest};
use crate::host::{Error, Poll, Result};
use crate::model::record::{Outcome, Record};
use crate::model::report::Action;

const TARGET_WAIT: Duration = Duration::from_secs(60);

pub async fn run(task: &Task<'_>) -> Result<i32, Failure> {
    let (run, settings, podman) = (task.run, &task.definition.settings, &task.run.node.podman);
    let inputs = task.inputs();
    if !inputs.problems.is_empty() {
        return Err(Failure::untouched(Error::new(inputs.problems.join("; "))));
    }
    let target = running_target(task).await.map_err(Failure::untouched)?;
    let record = |outcome| {
        task.decision
            .record(task.step, task.definition, &target.container, outcome)
    };
    let earlier = run.see(|snapshot| {
        snapshot
            .state
            .record(&task.step.config_id, task.name())?
            .exec_session
            .clone()
    });

    let mut ended = None;
    if let Some(session) = earlier {
        let code = within_limits(task, podman.await_exec(&session)).await?;
        // A session that was saved and never started reads as a success too, so only one seen running counts.
        ended = code
            .filter(|_| task.decision.action == Action::Wait && run_was_seen(task))
            .map(|code| (code, String::new()));
    }
    let (code, output) = match ended {
        Some(ended) => ended,
        None => {
            let environment = inputs
                .environment
                .iter()
                .chain(&settings.environment.0)
                .collect::<std::collections::BTreeMap<_, _>>();
            let request = ExecRequest {
                command: settings.command.0.get(1..).unwrap_or_default(),
                environment: environment
                    .iter()
                    .map(|(name, value)| format!("{name}={value}"))
                    .collect(),
                user: Some(settings.user.as_deref().unwrap_or("root")),
                workdir: settings.workdir.as_ref().map(|path| path.0.as_str()),
                privileged: settings.privileged,
            };
            let session = podman
                .create_exec(&target.container, &request)
                .await
                .map_err(Failure::untouched)?;
            let save = |outcome| {
                run.save_record(
                    Record {
                        exec_session: Some(session.clone()),
                        ..record(outcome)
                    },
                    false,
                )
            };
            save(None);
            let started = || save(Some(Outcome::Started));
            within_limits(task, podman.run_exec(&session, started))
                .await
                .inspect_err(|failure| {
                    if failure.aftermath != Aftermath::LeftRunning {
                        run.save_record(record(Some(Outcome::Failed)), false);
                    }
                })?
        }
    };
    let succeeded = task.definition.accepts_exit_code(code, &task.step.options);
    run.save_record(
        record(Some(if succeeded {
            Outcome::Succeeded
        } else {
            Outcome::Failed
        })),
        false,
    );
    let values = [task.environment_values(), target.environment_values].concat();
    if succeeded {
        Ok(code)
    } else {
        Err(Failure::exited(
            code,
            run.request.view.secrets.last_lines(&output, &values),
        ))
    }
}

fn run_was_seen(task: &Task<'_>) -> bool {
    let record = |snapshot: &crate::model::snapshot::Snapshot| {
        snapshot
            .state
            .record(&task.step.config_id, task.name())?
            .outcome
    };
    task.run.see(record) == Some(Outcome::Started)
}

async fn within_limits<T>(
    task: &Task<'_>,
    work: impl Future<Output = Result<T>>,
) -> Result<T, Failure> {
    let (own_limit, mut work) = (
        task.definition.settings.timeout.map(|span| span.0),
        std::pin::pin!(work),
    );
    let limit = own_limit.unwrap_or(task.step.options.exec_timeout);
    let wait = async {
        let result = match timeout(limit, &mut work).await {
            Ok(result) => result,
            Err(_) if own_limit.is_some() => {
                return Err(Failure::left_running("it is still running at its timeout"));
            }
            Err(_) => {
                overdue(task, limit)?;
                work.await
            }
        };
        result.map_err(|error| {
            if error.is_transient() {
                Failure::left_running(error)
            } else {
                error.into()
            }
        })
    };
    task.run
        .request
        .interrupt
        .unless(wait)
        .await
        .unwrap_or_else(|| Err(Failure::left_running("the run was interrupted")))
}

/// The target may be anybody's container, such as one that a cluster manager is about to start.
async fn running_target(task: &Task<'_>) -> Result<Details> {
    let (run, name) = (task.run, task.definition.target().unwrap_or_default());
    let limit = task
        .definition
        .settings
        .timeout
        .map_or(task.step.options.exec_timeout, |span| span.0)
        .min(TARGET_WAIT);
    let wait = async {
        let (mut poll, mut candidate, mut is_noted) = (Poll::default(), run.container(name), false);
        loop {
            if let Some(container) = &candidate
                && let Some(details) = run
                    .inspect(container)
                    .await?
                    .filter(|details| details.container.is_running())
            {
                return Ok(details);
            }
            if !std::mem::replace(&mut is_noted, true) {
                run.request
                    .progress
                    .note(&format!("{} is waiting for {name} to run", task.name()));
            }
            poll.pause().await;
            candidate = run.node.podman.find(name).await?;
        }
    };
    let found = run
        .request
        .interrupt
        .unless(timeout(limit, wait))
        .await
        .and_then(|waited| waited.ok());
    found.unwrap_or_else(|| Err(Error::new(format!("its target, {name}, is not running"))))
}
