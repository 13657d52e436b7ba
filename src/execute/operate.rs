//! Carries out `start`, `stop`, `restart` and `remove`.

use std::path::PathBuf;
use std::time::Instant;

use super::failure::Failure;
use super::gate::Gate;
use super::run::Run;
use super::{removal, service};
use crate::compat::flavor::container_of;
use crate::host::WritableNode;
use crate::input;
use crate::model::record::{Hold, HoldReason};
use crate::model::report::{Action, Entry, Report, Verdict};
use crate::model::snapshot::Snapshot;
use crate::pipeline::Request;
use crate::plan::operation::{Operation, Target};
use crate::plan::removal::Removal;
use crate::spec::definition::Definition;
use crate::spec::options::Options;

pub async fn operate(
    node: &WritableNode<'_>,
    snapshot: Snapshot,
    operation: Operation,
    targets: Vec<Target>,
    request: &Request,
) -> Report {
    let run = Run::new(node, &[], snapshot, request);
    for Target { entry, found } in targets {
        if request.interrupt.is_requested() {
            run.finish(Entry {
                changed: false,
                ..entry.failed("the run was interrupted")
            });
            continue;
        }
        found
            .iter()
            .for_each(|found| update_hold(&run, operation, found));
        match (entry.action, &found) {
            (Action::Remove, Some(found)) => {
                if removal::remove(&run, found, entry).await {
                    forget_if_undefined(&run, found);
                }
            }
            (Action::None, Some(found)) if operation == Operation::Remove => {
                run.finish(entry);
                forget_if_undefined(&run, found);
            }
            (Action::None, _) | (_, None) => run.finish(entry),
            (action, Some(found)) => {
                let (began, _shown) = (Instant::now(), request.progress.began(&found.name, action));
                let result = act(&run, action, found).await;
                let entry = Entry {
                    result: Verdict::Ok,
                    seconds: began.elapsed().as_secs_f64(),
                    ..entry
                };
                run.finish(match result {
                    Ok(()) => entry,
                    Err(failure) => Entry {
                        output: failure.output,
                        exit_code: failure.exit_code,
                        ..entry.failed(failure.message)
                    },
                });
            }
        }
    }
    run.close().await
}

/// With no file to bring it back, there is nothing left to hold.
fn forget_if_undefined(run: &Run<'_>, found: &Removal) {
    if dir_of(run, found).is_some_and(|dir| !input::defines(&dir, &found.name)) {
        removal::forget(run, found);
    }
}

fn dir_of(run: &Run<'_>, found: &Removal) -> Option<PathBuf> {
    run.see(|snapshot| {
        snapshot
            .state
            .record(&found.config_id, &found.name)
            .map(|record| record.dir.clone())
    })
}

/// A rolled-back update stays held through a stop and a start.
fn update_hold(run: &Run<'_>, operation: Operation, found: &Removal) {
    let earlier = run.see(|snapshot| snapshot.state.holds.get(&found.name).cloned());
    let hold = |reason| {
        let file_digest = dir_of(run, found).and_then(|dir| input::file_digest(&dir, &found.name));
        Hold {
            name: found.name.clone(),
            reason,
            file_digest,
            attempt: earlier.as_ref().and_then(|hold| hold.attempt.clone()),
        }
    };
    match (
        operation,
        earlier
            .as_ref()
            .filter(|hold| hold.reason == HoldReason::Stopped),
    ) {
        (Operation::Stop, _) => run.hold(hold(HoldReason::Stopped)),
        (Operation::Remove, _) => run.hold(hold(HoldReason::Removed)),
        (_, Some(stop)) => stop
            .after_start()
            .map_or_else(|| run.release(&found.name), |rest| run.hold(rest)),
        (_, None) => {}
    }
}

async fn act(run: &Run<'_>, action: Action, found: &Removal) -> Result<(), Failure> {
    let unit = found.unit.as_deref();
    if action == Action::Stop {
        if let Some(unit) = unit {
            for dependant in run.node.systemd.running_dependants(unit).await? {
                run.warn(format!(
                    "{dependant} is part of {}, and stops with it",
                    found.name
                ));
            }
        }
        match (&found.container, unit) {
            (Some(container), _) => run.stop(container, unit).await?,
            (None, Some(unit)) => run.node.systemd.stop(unit).await?,
            (None, None) => {}
        }
        return match unit {
            Some(unit) => Ok(run.node.systemd.forget_failure(unit).await?),
            None => Ok(()),
        };
    }
    let container = found
        .container
        .as_ref()
        .ok_or_else(|| Failure::new("it has no container"))?;
    let gate = Gate {
        settle: Options::default().settle,
        unit: found.unit.clone(),
        ..Gate::running(&Definition::default())
    };
    if action == Action::Restart {
        return service::restart(run, container, gate).await;
    }
    run.unpause_if_paused(container).await?;
    service::start(run, container, &gate).await?;
    if let Some(unit) = unit {
        let dependants = run
            .node
            .systemd
            .dependants(unit, |unit, state| state.is_down() && should_run(run, unit))
            .await?;
        service::start_dependants(run, &dependants).await;
    }
    gate.pass(run, container).await
}

/// Whether this is the enabled unit of a service that `stop` has not been asked to stop.
fn should_run(run: &Run<'_>, unit: &str) -> bool {
    let Some(name) = container_of(unit) else {
        return false;
    };
    run.see(|snapshot| snapshot.unit(unit).enabled && !snapshot.state.is_stopped(name))
}
