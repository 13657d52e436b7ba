//! The check at the end of a step: a service that has died or is restarting fails the run.

use std::time::Duration;

use tokio::time::Instant;

use super::gate::Gate;
use super::run::Run;
use crate::host::unit::UnitState;
use crate::host::{Poll, Result};
use crate::model::report::{Entry, Verdict};
use crate::spec::definition::{Definition, Kind};
use crate::spec::step::Step;

/// How long a unit that a job is restarting on purpose has to come back.
const TRANSITION_WAIT: Duration = Duration::from_secs(10);

/// After the last step, every service that the run started is checked once more. The reload, which is due anyway, gives
/// the latest of them time to fail.
pub async fn services(run: &Run<'_>, step: &Step, is_last: bool) -> Result<()> {
    if is_last {
        run.node.systemd.reload().await?;
    }
    run.observe_again().await?;
    for home in run
        .steps
        .iter()
        .filter(|other| is_last || std::ptr::eq(*other, step))
    {
        for definition in home
            .definitions
            .iter()
            .filter(|definition| definition.kind() == Kind::Service)
        {
            if has_died(run, home, definition).await? {
                report(run, home, definition).await?;
            }
        }
    }
    Ok(())
}

async fn has_died(run: &Run<'_>, step: &Step, definition: &Definition) -> Result<bool> {
    let unit = step.flavor().unit(&definition.name);
    let mut state = run
        .see(|snapshot| snapshot.units.get(&unit).map(|unit| unit.state))
        .unwrap_or_default();
    if !run.started.borrow().contains_key(&definition.name) {
        return Ok(matches!(state, UnitState::Failed | UnitState::Restarting));
    }
    let (began, mut poll) = (Instant::now(), Poll::default());
    loop {
        if state.is_down()
            || state == UnitState::Restarting
            || run.node.systemd.restarts(&unit).await? > 0
        {
            return Ok(true);
        }
        let Some(container) = run.container(&definition.name) else {
            return Ok(true);
        };
        if (state == UnitState::Active && container.is_live()) || began.elapsed() > TRANSITION_WAIT
        {
            return Ok(!container.is_live());
        }
        poll.pause().await;
        state = run.node.systemd.state(&unit).await?;
        run.inspect(&container).await?;
    }
}

async fn report(run: &Run<'_>, step: &Step, definition: &Definition) -> Result<()> {
    let is_it = |entry: &Entry| entry.name == definition.name && entry.config_id == step.config_id;
    let position = run.report.borrow().entries.iter().rposition(is_it);
    let passed = |index: &usize| {
        let entry = &run.report.borrow().entries[*index];
        entry.result == Verdict::Ok && entry.hold.is_none()
    };
    let Some(index) = position.filter(passed) else {
        return Ok(());
    };
    let mut entry = run.report.borrow().entries[index]
        .clone()
        .failed("its container was removed");
    if let Some(container) = run.container(&definition.name)
        && let Some(details) = run.inspect(&container).await?
    {
        let since = run
            .started
            .borrow()
            .get(&definition.name)
            .copied()
            .unwrap_or(container.started);
        let failure = Gate {
            since,
            ..Gate::running(definition)
        }
        .died(run, &details)
        .await;
        entry = Entry {
            exit_code: failure.exit_code,
            output: failure.output,
            ..entry.failed(failure.message)
        };
    }
    run.request.progress.ended(&entry);
    run.remember(&entry);
    run.report.borrow_mut().entries[index] = entry;
    Ok(())
}
