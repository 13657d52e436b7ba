//! Runs a job, and waits for it if it is to be waited for.

use std::collections::BTreeMap;
use std::time::Duration;

use chrono::{DateTime, Utc};
use tokio::time::timeout;

use super::failure::{Aftermath, Failure};
use super::task::Task;
use super::{rollback, swap};
use crate::host::container::{Container, ContainerState};
use crate::host::podman::Details;
use crate::host::{Poll, Result};
use crate::model::record::Outcome;
use crate::model::report::Action;
use crate::spec::names::OLD_TWIN;
use crate::spec::options::OnTimeout;

pub async fn run(task: &Task<'_>) -> Result<Option<i32>, Failure> {
    let (run, is_awaited) = (task.run, task.definition.is_awaited(&task.step.options));
    let was_gone = run.container(task.name()).is_none();
    let container = prepare(task).await?;
    let save = |outcome| run.save_record(task.record(&container, outcome), was_gone);
    let mut since = container.started;
    if task.decision.action != Action::Wait {
        // Saved first: a detached job may remove itself at once, and an earlier result must not pass for this run's.
        if !is_awaited
            || run.see(|snapshot| {
                snapshot
                    .state
                    .record(&task.step.config_id, task.name())
                    .is_some()
            })
        {
            save((!is_awaited).then_some(Outcome::Started));
        }
        since = Utc::now();
        run.node
            .podman
            .start(&container)
            .await
            .inspect_err(|_| save(Some(Outcome::Failed)))?;
        run.saw(Container {
            state: ContainerState::Running,
            started: since,
            ..container.clone()
        });
        if !is_awaited {
            return task.await_health_if_needed().await.map(|()| None);
        }
    }
    let Some((details, was_killed)) = await_end(task, &container, since).await? else {
        save(Some(Outcome::Started));
        return Ok(None);
    };
    let code = details.container.exit_code;
    let succeeded = !was_killed && task.definition.accepts_exit_code(code, &task.step.options);
    let output = if succeeded {
        Vec::new()
    } else {
        run.logs(&details, since).await
    };
    save(Some(if succeeded {
        Outcome::Succeeded
    } else {
        Outcome::Failed
    }));
    if task.definition.settings.remove {
        run.remove(&container).await?;
    }
    match (succeeded, was_killed) {
        (true, _) => Ok(Some(code)),
        (_, true) => Err(Failure {
            message: "it was killed at its timeout".to_owned(),
            ..Failure::exited(code, output)
        }),
        _ => Err(Failure::exited(code, output)),
    }
}

/// Gives the container to start: the present one if it matches, and otherwise a new one.
async fn prepare(task: &Task<'_>) -> Result<Container, Failure> {
    let (run, decision) = (task.run, &task.decision);

    if let Some(running) = run
        .container(task.name())
        .filter(|_| decision.awaits_container)
    {
        run.request.progress.note(&format!(
            "waiting for the running copy of {} to end",
            task.name()
        ));
        match await_end(task, &running, running.started).await {
            Ok(None) => return Err(Failure::left_running("another copy of it is still running")),
            Err(failure) if failure.aftermath == Aftermath::LeftRunning => return Err(failure),
            _ => {}
        }
    }
    if let Some(kept) = run
        .container(task.name())
        .filter(|_| decision.keeps_container)
    {
        return Ok(kept);
    }
    let old = match run.container(task.name()) {
        Some(old) => run.inspect(&old).await.map_err(Failure::untouched)?,
        None => None,
    };
    let Some(old) = old else {
        return task
            .create(task.name(), |_| {})
            .await
            .map_err(Failure::untouched);
    };
    swap::create_twin(task, &old, &BTreeMap::new())
        .await
        .map_err(Failure::untouched)?;
    match exchange(task, &old.container).await {
        Ok(container) => Ok(container),
        Err(error) => {
            let undone =
                rollback::undo(run, task.step.flavor(), &[task.name().to_owned()], &[]).await;
            Err(undone.err().into_iter().fold(error.into(), Failure::and))
        }
    }
}

async fn exchange(task: &Task<'_>, old: &Container) -> Result<Container> {
    let run = task.run;
    if task.decision.unit.remove {
        run.node.systemd.remove_unit(&task.unit_name()).await?;
        run.edit(|snapshot| snapshot.units.remove(&task.unit_name()));
    }
    if old.is_live() {
        run.stop(old, None).await?;
    }
    let container = swap::exchange_names(run, task.name()).await?;
    if let Some(old) = run.container(&format!("{}{OLD_TWIN}", task.name())) {
        run.remove_by_the_end(&old).await;
    }
    Ok(container)
}

/// Gives the ended container and whether it was killed, or `None` if the run moves on without it.
async fn await_end(
    task: &Task<'_>,
    container: &Container,
    started: DateTime<Utc>,
) -> Result<Option<(Details, bool)>, Failure> {
    let (run, options) = (task.run, &task.step.options);
    let ended = async || -> Result<Details, Failure> {
        let mut poll = Poll::default();
        loop {
            poll.pause().await;
            match run
                .inspect(container)
                .await
                .map_err(Failure::left_running)?
            {
                Some(details)
                    if details.container.is_live()
                        || details.container.state == ContainerState::Stopping => {}
                Some(details) => return Ok(details),
                None => {
                    return Err(Failure::new(
                        "its container was removed before its exit code was read",
                    ));
                }
            }
        }
    };
    let own_limit = task.definition.settings.timeout.map(|span| {
        span.0
            .saturating_sub((Utc::now() - started).to_std().unwrap_or(Duration::ZERO))
    });
    let wait = async {
        if let Ok(details) = timeout(own_limit.unwrap_or(options.job_timeout), ended()).await {
            return Ok(Some((details?, false)));
        }
        if own_limit.is_some() {
            let grace = task
                .definition
                .settings
                .stop_grace_period
                .map_or(0, |span| span.0.as_secs());
            run.node
                .podman
                .stop(container, grace)
                .await
                .map_err(Failure::left_running)?;
            let details = run
                .inspect(container)
                .await?
                .ok_or_else(|| Failure::new("it was killed at its timeout"))?;
            return Ok(Some((details, true)));
        }
        overdue(task, options.job_timeout)?;
        if task.definition.is_detached() {
            Ok(None)
        } else {
            Ok(Some((ended().await?, false)))
        }
    };
    run.request
        .interrupt
        .unless(wait)
        .await
        .unwrap_or_else(|| Err(Failure::left_running("the run was interrupted")))
}

/// Past the run's limit, a job or an exec fails or is only warned of. Neither kills it.
pub fn overdue(task: &Task<'_>, limit: Duration) -> Result<(), Failure> {
    let late = format!(
        "is still running after {}",
        humantime::format_duration(limit)
    );
    if task.step.options.on_timeout == OnTimeout::Fail {
        return Err(Failure::left_running(format!("it {late}")));
    }
    task.run
        .request
        .progress
        .note(&format!("{} {late}", task.name()));
    task.run.warn(format!("{} {late}", task.name()));
    Ok(())
}
