//! Creating and starting a service, and keeping its unit. Replacing one is in `swap`.

use std::time::Duration;

use super::failure::Failure;
use super::gate::Gate;
use super::run::Run;
use super::step::children;
use super::task::Task;
use crate::compat::flavor::container_of;
use crate::host::container::{Container, ContainerState, Health};
use crate::host::unit::UnitState;
use crate::host::{Error, Result};
use crate::model::record::Record;
use crate::model::report::Action;
use crate::spec::definition::Kind;
use crate::spec::options::Wait;

pub async fn converge(task: &Task<'_>) -> Result<(), Failure> {
    let mut dependants = Vec::new();
    let result = bring_up(task, &mut dependants).await;
    start_dependants(task.run, &dependants).await;
    result
}

/// Stopping a unit stops its dependants, and starting it does not bring them back. This gives those that were running.
async fn stop_unit(task: &Task<'_>) -> Result<Vec<String>> {
    let (systemd, unit) = (&task.run.node.systemd, task.unit_name());
    let dependants = systemd.running_dependants(&unit).await?;
    dependants
        .iter()
        .chain([&unit])
        .for_each(|unit| owe_start(task.run, unit, true));
    systemd.stop(&unit).await.map(|()| dependants)
}

fn owe_start(run: &Run<'_>, unit: &str, is_start_owed: bool) {
    let name = container_of(unit).unwrap_or_default();
    let is_service = |record: &&Record| record.definition.kind() == Kind::Service;
    if let Some(record) =
        run.see(|snapshot| snapshot.state.records_named(name).find(is_service).cloned())
    {
        run.save_record(
            Record {
                is_start_owed,
                ..record
            },
            false,
        );
    }
}

pub async fn start_dependants(run: &Run<'_>, units: &[String]) {
    for unit in units {
        if let Err(error) = run.node.systemd.start(unit).await {
            run.report
                .borrow_mut()
                .errors
                .push(format!("a dependant did not come back: {error}"));
        }
        owe_start(run, unit, false);
    }
}

async fn bring_up(task: &Task<'_>, dependants: &mut Vec<String>) -> Result<(), Failure> {
    let (run, name, action) = (task.run, task.unit_name(), task.decision.action);
    let unit = run.see(|snapshot| snapshot.unit(&name));
    let container = match action {
        Action::Create => {
            // A unit whose container is gone keeps trying, and would start the new one before its time.
            if !unit.state.is_down() {
                *dependants = stop_unit(task).await?;
            }
            task.create(task.name(), |_| {})
                .await
                .map_err(Failure::untouched)?
        }
        _ => task.container()?,
    };
    match action {
        Action::Create => run.save_record(
            Record {
                is_start_owed: true,
                ..task.record(&container, None)
            },
            false,
        ),
        _ => task.save_service_record(&container),
    }
    write_unit(task, &container).await?;
    remove_legacy_timer(task).await?;
    if !matches!(action, Action::Create | Action::Start) {
        return task.await_health_if_needed().await;
    }
    if container.state == ContainerState::Paused {
        run.node.podman.unpause(&container).await?;
    } else if action == Action::Start
        && !unit.state.is_down()
        && (unit.restarts > 0 || !container.is_running() || task.decision.is_cut_off)
    {
        *dependants = stop_unit(task).await?;
    }
    // A first start is checked at the end of the step, unless it has failed before or something hangs on the result.
    let is_doubted = unit.state == UnitState::Failed
        || unit.restarts > 0
        || children(task.step, task.definition).next().is_some();
    let gate = Gate {
        settle: if is_doubted {
            task.step.options.settle
        } else {
            Duration::ZERO
        },
        needs_health: task.step.options.wait == Wait::Healthy
            || task.has_child_waiting_for_health(),
        unit: Some(name),
        ..Gate::running(task.definition)
    };
    let started = start(run, &container, &gate).await;
    owe_start(run, &task.unit_name(), false);
    started?;
    gate.pass(run, &container).await?;
    // Only a container that runs shows whether it has a probe of its own.
    let is_probed = run
        .container(task.name())
        .is_some_and(|container| container.health != Health::None);
    if is_probed
        && !task.step.options.healthcheck_disabled
        && run.see(|snapshot| snapshot.unit(&task.unit_name()).has_legacy_timer)
    {
        drop_legacy_timer(task).await?;
    }
    Ok(())
}

pub async fn write_unit(task: &Task<'_>, container: &Container) -> Result<()> {
    let (run, systemd, work, name) = (
        task.run,
        &task.run.node.systemd,
        &task.decision.unit,
        task.unit_name(),
    );
    if let Some(text) = &work.text {
        systemd.write_unit(
            &name,
            text,
            run.see(|snapshot| snapshot.units.get(&name).is_some_and(|unit| unit.loaded)),
        )?;
        run.edit(|snapshot| {
            snapshot.units.entry(name.clone()).or_default().text = Some(text.clone())
        });
    }
    if work.enable {
        systemd.enable(&name).await?;
        run.edit(|snapshot| snapshot.units.entry(name.clone()).or_default().enabled = true);
    }
    if work.order_scope {
        systemd.order_scope(&container.id, &name)?;
        run.edit(|snapshot| snapshot.ordered_scopes.insert(container.id.clone()));
    }
    Ok(())
}

pub async fn remove_legacy_timer(task: &Task<'_>) -> Result<()> {
    if task.decision.unit.remove_legacy_timer {
        drop_legacy_timer(task).await
    } else {
        Ok(())
    }
}

async fn drop_legacy_timer(task: &Task<'_>) -> Result<()> {
    task.run
        .node
        .systemd
        .remove_legacy_timer(&task.unit_name())
        .await?;
    task.run.edit(|snapshot| {
        snapshot
            .units
            .entry(task.unit_name())
            .or_default()
            .has_legacy_timer = false
    });
    Ok(())
}

/// Starts the gate's unit. A failure comes with what the container printed, or else what Podman did.
pub async fn start(run: &Run<'_>, container: &Container, gate: &Gate) -> Result<(), Failure> {
    let Some(unit) = &gate.unit else {
        return Ok(());
    };
    let Err(error) = run.node.systemd.start_own(unit).await else {
        run.started
            .borrow_mut()
            .insert(container.name.clone(), gate.since);
        run.edit(|snapshot| {
            let unit = snapshot.units.entry(unit.clone()).or_default();
            (unit.state, unit.loaded, unit.restarts) = (UnitState::Active, true, 0);
        });
        return Ok(());
    };
    match run.inspect(container).await {
        Ok(Some(details)) if details.container.started >= gate.since => {
            Err(gate.died(run, &details).await)
        }
        Ok(Some(details)) => {
            let cause = match details.start_error.is_empty() {
                true => run.node.podman.start_error(container).await,
                false => details.start_error,
            };
            let output = run
                .request
                .view
                .secrets
                .last_lines(&cause, &details.environment_values);
            Err(Failure {
                output,
                ..error.into()
            })
        }
        _ => Err(error.into()),
    }
}

/// A `restart` or `reload` handler.
pub async fn signal(task: &Task<'_>) -> Result<(), Failure> {
    let (run, target) = (task.run, task.definition.target().unwrap_or_default());
    let unit = task.step.flavor().unit(target);
    let container = run
        .container(target)
        .ok_or_else(|| Error::new(format!("{target} has no container")))?;
    let options = &task.step.options;
    let gate = Gate {
        settle: options.settle,
        unit: Some(unit.clone()),
        ..Gate::running(task.definition)
    };
    if task.decision.action != Action::Reload {
        return restart(
            run,
            &container,
            Gate {
                needs_health: options.wait == Wait::Healthy,
                ..gate
            },
        )
        .await;
    }
    // A reload forgets the unit's restarts, so the gate sees a death that it causes.
    run.node.systemd.reload_unit(&unit).await?;
    let verdict = gate.pass(run, &container).await;
    verdict.map_err(|failure| Failure {
        message: format!("{target}: {}", failure.message),
        ..failure
    })
}

pub async fn restart(run: &Run<'_>, container: &Container, gate: Gate) -> Result<(), Failure> {
    run.unpause_if_paused(container).await?;
    if let Some(unit) = &gate.unit {
        let dependants = run.node.systemd.running_dependants(unit).await?;
        run.node.systemd.restart(unit).await?;
        // systemd restarts them too, and this waits for that.
        start_dependants(run, &dependants).await;
    }
    gate.pass(run, container).await
}
