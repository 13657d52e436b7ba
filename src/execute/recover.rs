//! Finishes or undoes what an interrupted run left, anywhere on the node.

use std::borrow::Cow;
use std::collections::BTreeSet;

use chrono::Utc;

use super::failure::{Aftermath, Failure};
use super::gate::Gate;
use super::handlers::Notice;
use super::run::Run;
use super::swap::{self, Member};
use super::task::Task;
use super::{rollback, service};
use crate::compat::flavor::Flavor;
use crate::host::unit::UnitState;
use crate::host::{Error, Result};
use crate::model::report::{Action, Entry};
use crate::plan::Decision;
use crate::plan::swaps::{self, Origin, Recovery, Twins};
use crate::spec::names::OLD_TWIN;
use crate::spec::step::Step;

pub async fn recover(run: &Run<'_>) -> Result<()> {
    let Some(flavor) = run.steps.first().map(Step::flavor) else {
        return Ok(());
    };
    let recoveries = run.see(|snapshot| swaps::interrupted(run.steps, flavor, snapshot));
    for recovery in &recoveries {
        let entry = Entry {
            changed: true,
            ..run.see(|snapshot| recovery.entry(snapshot))
        };
        let _shown = run.request.progress.began(&entry.name, Action::Recover);
        match Box::pin(recover_one(run, recovery)).await {
            Ok(Some(reason)) => run.finish(Entry {
                reason: reason.to_owned(),
                ..entry
            }),
            Ok(None) => {}
            Err(error) => run.finish(entry.failed(error)),
        }
    }
    if !recoveries.is_empty() {
        run.observe_again().await?;
    }
    tidy(run, flavor)
}

/// Removes the files whose containers are gone.
fn tidy(run: &Run<'_>, flavor: &Flavor) -> Result<()> {
    let is_over = |name: &str| run.see(|snapshot| !Twins::of(name, flavor, snapshot).exist());
    let swaps = run.see(|snapshot| snapshot.state.swaps.clone());
    let ours = swaps
        .iter()
        .filter(|(_, swap)| swap.options.flavor() == flavor);
    ours.filter(|(name, _)| is_over(name))
        .for_each(|(name, _)| run.end_swap(name));
    run.see(|snapshot| {
        let saved = snapshot.units.iter().filter(|(name, unit)| {
            unit.has_saved_copy && flavor.container_of(name).is_some_and(is_over)
        });
        saved
            .into_iter()
            .try_for_each(|(unit, _)| run.node.systemd.discard_saved_unit(unit))?;
        let ids: BTreeSet<&String> = snapshot
            .containers
            .values()
            .map(|container| &container.id)
            .collect();
        snapshot
            .ordered_scopes
            .iter()
            .filter(|id| !ids.contains(id))
            .try_for_each(|id| run.node.systemd.forget_scope(id))
    })
}

/// Says what it did, if anything.
async fn recover_one(run: &Run<'_>, recovery: &Recovery) -> Result<Option<&'static str>> {
    let (flavor, names) = (recovery.flavor, &recovery.names);
    let pending =
        |name: &str| run.see(|snapshot| snapshot.state.swaps.get(name).map(|swap| swap.was_live));
    let should_run = |name: &str| {
        let is_stopped = run.see(|snapshot| snapshot.state.is_stopped(name));
        pending(name)
            .unwrap_or_else(|| run.see(|snapshot| snapshot.unit(&flavor.unit(name)).enabled))
            && !is_stopped
    };
    let is_service = pending(&names[0]).is_some()
        || run.see(|snapshot| snapshot.unit(&flavor.unit(&names[0])).text.is_some());
    // A commit records the new container first, and a job's swap has no gate.
    let is_recorded = |name: &String| {
        run.see(|snapshot| {
            snapshot
                .containers
                .get(name)
                .is_some_and(|c| snapshot.record_of(c).is_some())
        })
    };
    if recovery.resumes && (!is_service || names.iter().any(is_recorded)) {
        return Ok(remove_old(run, names).await.then_some(swaps::FINISHED));
    }

    // Nothing remembers which dependants were running, so those that ought to be are started.
    let ought_to_run = |unit: &str, state: UnitState| {
        !state.is_down() || flavor.container_of(unit).is_some_and(should_run)
    };
    let mut dependants = run
        .node
        .systemd
        .dependants(&flavor.unit(&names[0]), ought_to_run)
        .await?;
    dependants.retain(|unit| names.iter().all(|name| flavor.unit(name) != *unit));
    let to_start: Vec<String> = names
        .iter()
        .filter(|name| should_run(name))
        .cloned()
        .collect();
    if recovery.resumes && !to_start.is_empty() {
        match resume(run, recovery, &dependants).await? {
            Resumed::Committed => return Ok(Some(swaps::FINISHED)),
            Resumed::RolledBack => return Ok(Some(swaps::UNDONE)),
            Resumed::Undecided => return Ok(None),
            Resumed::Abandoned => {}
        }
    }
    let undone = rollback::undo(run, flavor, names, &to_start).await;
    service::start_dependants(
        run,
        if to_start.is_empty() {
            &[]
        } else {
            &dependants
        },
    )
    .await;
    undone.map(|()| Some(swaps::UNDONE))
}

/// Says whether they are all gone.
async fn remove_old(run: &Run<'_>, names: &[String]) -> bool {
    let olds = || {
        names
            .iter()
            .rev()
            .filter_map(|name| run.container(&format!("{name}{OLD_TWIN}")))
    };
    for old in olds() {
        run.remove_by_the_end(&old).await;
    }
    olds().next().is_none()
}

enum Resumed {
    Committed,
    RolledBack,
    /// It is still starting, and is left to.
    Undecided,
    /// It is still starting, and its file has moved on.
    Abandoned,
}

async fn resume(run: &Run<'_>, recovery: &Recovery, dependants: &[String]) -> Result<Resumed> {
    let updates: Vec<(Origin, Cow<'_, Step>, Decision)> = recovery
        .names
        .iter()
        .map(|name| run.see(|snapshot| swaps::update_in_flight(name, run.steps, snapshot)))
        .collect();
    let (mut members, mut gates) = (Vec::new(), Vec::new());
    for (name, (origin, step, decision)) in recovery.names.iter().zip(&updates) {
        let twins = run.see(|snapshot| Twins::of(name, recovery.flavor, snapshot));
        let (Some(current), Some(old), Some(definition)) =
            (twins.current, twins.old, step.definition(name))
        else {
            return Ok(Resumed::Abandoned);
        };
        let old = run
            .inspect(&old)
            .await?
            .ok_or_else(|| Error::new("its old container was removed during the run"))?;
        let member = Member {
            task: Task {
                run,
                step,
                definition,
                decision: decision.clone(),
            },
            old,
            starts: true,
        };
        service::write_unit(&member.task, &current).await?;
        // Only a run that wants this very update waits for it.
        let gate = member.gate();
        let waited = (Utc::now() - current.started)
            .to_std()
            .ok()
            .filter(|_| current.is_running())
            .unwrap_or_default();
        let timeout = if *origin == Origin::Wanted {
            gate.timeout.saturating_sub(waited)
        } else {
            gate.settle
        };
        gates.push(Gate {
            timeout,
            since: current.created,
            is_interruptible: true,
            ..gate
        });
        members.push(member);
    }
    let Err(failure) = swap::conclude(&members, &gates, dependants).await else {
        return Ok(Resumed::Committed);
    };
    let (leader, origin) = (&members[0].task, updates[0].0);
    let resumed = match failure.aftermath {
        Aftermath::LeftRunning if origin == Origin::Superseded && leader.may_roll_back() => {
            return Ok(Resumed::Abandoned);
        }
        Aftermath::LeftRunning if origin == Origin::Superseded => {
            return swap::commit(&members).await.map(|()| Resumed::Committed);
        }
        Aftermath::LeftRunning => Resumed::Undecided,
        Aftermath::RolledBack => Resumed::RolledBack,
        Aftermath::Changed | Aftermath::Untouched => Resumed::Committed,
    };
    report_failure(leader, origin, failure);
    Ok(resumed)
}

/// The failure is the entry's own if this run would make the same update, which must not be tried a second time.
fn report_failure(leader: &Task<'_>, origin: Origin, failure: Failure) {
    if origin != Origin::Wanted {
        return leader.run.warn(format!(
            "the interrupted update of {} failed: {}",
            leader.name(),
            failure.message
        ));
    }
    if failure.aftermath == Aftermath::RolledBack {
        Notice::of_earlier_run(leader).withdraw(leader);
    }
    leader
        .run
        .settled
        .borrow_mut()
        .insert(leader.name().to_owned(), Err(failure));
}
