//! Whether the versions that a rollback has brought back are well, where no gate has asked. One that
//! is not stays, since what it replaced is no better, and the rollback fails.

use std::time::Duration;

use futures_util::future::join_all;

use crate::execute::run::{Run, Trace};
use crate::host::container::Health;
use crate::plan::operation::{Check, Operations};
use crate::plan::{Action, Cause, driver};
use crate::spec::definition::Definition;
use crate::spec::entry_id::EntryId;
use crate::spec::gate::Gate;
use crate::spec::options;
use crate::spec::step::Step;

/// Waits for the answers side by side, and reports the bad ones. Gives their names.
pub async fn tell_of_health(run: &Run<'_>) -> Vec<String> {
    let mut waits = Vec::new();
    for step in run.steps {
        for definition in step
            .definitions
            .iter()
            .filter(|it| it.stays_up() && step.goal.returns(&it.name))
        {
            let operations = open_questions(run, step, definition);
            waits.push(async move {
                (
                    &definition.name,
                    run.perform_all(operations, &mut Trace::default()).await,
                )
            });
        }
    }
    let mut unwell = Vec::new();
    for (name, result) in join_all(waits).await {
        match result {
            Ok(()) => {}
            Err(failure) if failure.cause == Cause::Itself => {
                unwell.push(name.clone());
                run.context.error(format!(
                    "{name} is back and is NOT well ({})",
                    failure.message
                ));
            }
            Err(failure) => run.context.warn(format!(
                "{name} is back and is NOT known to be well ({})",
                failure.message
            )),
        }
    }
    unwell
}

/// A service that had gone has had no probation, and one that has replaced an unhealthy version has
/// had no health gate.
fn open_questions(run: &Run<'_>, step: &Step, definition: &Definition) -> Operations {
    let mut operations = Operations::default();
    let latest = run.latest(&EntryId::new(&step.config_id, &definition.name));
    let latest = latest.filter(|it| it.changed && !it.has_failed());
    let container = definition
        .container_name()
        .and_then(|it| run.context.container(it));
    let Some((latest, container)) = latest.zip(container) else {
        return operations;
    };
    let gate = Gate::of_replacement(definition, &step.options, false);
    if latest.summary.action == Action::Create && !gate.probation.is_zero() {
        operations.extend(
            latest
                .summary
                .revision
                .iter()
                .map(|it| driver::of(definition).probation(it, gate)),
        );
    }
    let is_in_doubt = matches!(container.health, Health::Starting | Health::Unhealthy);
    if is_in_doubt && container.is_running() && step.options.wait == options::Wait::Auto {
        operations.add(Check::new(
            &container.name,
            None,
            Gate::new(definition, Duration::ZERO, true).for_return(),
        ));
    }
    operations
}
