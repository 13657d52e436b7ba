//! Decides whether an update of data stands, and tidies up after it.

use std::collections::BTreeSet;

use futures_util::future::join_all;

use super::ledger::{change, delete, discard, dismiss_guards, stored};
use super::restore::{Blame, Restore};
use super::users;
use crate::execute::alerts::Alerts;
use crate::execute::attempt::fail;
use crate::execute::context::{Caller, Context};
use crate::execute::event::{Completion, Event, Finished};
use crate::execute::live::Live;
use crate::execute::performer::Performer;
use crate::execute::run::{Run, Trace};
use crate::host::{Host, Result};
use crate::observe::{Snapshot, node};
use crate::plan::{Cause, driver, holds, inventory};
use crate::spec::entry_id::EntryId;
use crate::spec::gate::Gate;
use crate::spec::options::Options;
use crate::state::AlertEvent;
use crate::state::archive::Archive;
use crate::state::generation::Inventory;
use crate::state::snapshots::{CopyKind, DataUpdate, Snapshots, Stage};

/// Takes back the run's updates of data that have failed, before anything else of the run goes back.
pub async fn judge(host: &Host, run: &Run<'_>, origin: &Inventory, is_atomic: bool) -> Result<()> {
    let all = stored(host)?;
    if !run.has_failed() {
        watch_unchanged(run, &all).await;
    }
    let has_failed = |id: &EntryId| {
        run.probations.held_back.borrow().contains_key(id)
            || run
                .latest(id)
                .is_some_and(|it| it.has_failed() || it.completion == Completion::Rescued)
    };
    let is_doomed = |it: &DataUpdate| {
        (is_atomic && run.has_failed())
            || it.judged.iter().any(has_failed)
            || (run.has_failed() && !stands(it, origin, &run.context.snapshot()))
    };
    let blame = if run.has_lasting_failure() {
        Blame::TheFiles
    } else {
        Blame::Nobody
    };
    if let Some(update) = doomed(&all, &is_doomed) {
        run.probations
            .held_back
            .borrow_mut()
            .retain(|id, _| !update.returning.contains(id));
        if !run.has_failed() {
            run.fail(format!(
                "{} was rescued, but its data goes back",
                update.owner.name
            ));
        }
        Restore::new(host, run.context, update)
            .all_the_way(origin, blame)
            .await?;
    }
    Ok(())
}

/// A job can break a service that keeps its version, and that so has no probation of its own.
async fn watch_unchanged(run: &Run<'_>, all: &Snapshots) {
    let Some(ended) = run.keeper.as_ref().and_then(|it| it.job_ended.get()) else {
        return;
    };
    let judged = BTreeSet::from_iter(
        all.open()
            .filter(|it| it.may_go_back)
            .flat_map(|it| &it.judged),
    );
    let watch = async |id: &EntryId| {
        let wait = {
            let snapshot = run.context.snapshot();
            let record = snapshot.state.record(&id.config_id, &id.name)?;
            let is_unchanged = record.definition().stays_up()
                && holds::is_up(&id.name, &snapshot)
                && !run.latest(id)?.changed;
            let mut gate = Gate::of_replacement(
                record.definition(),
                &snapshot.state.step_of(record)?.options,
                false,
            );
            gate.probation = gate
                .probation
                .checked_sub(ended.elapsed())
                .filter(|_| is_unchanged)?;
            driver::of(record.definition()).probation(&record.revision, gate)
        };
        let failure = run
            .perform(wait.into(), &mut Trace::default())
            .await
            .err()
            .filter(|it| it.cause == Cause::Itself)?;
        let mut finished = Finished::clone(&*run.latest(id)?);
        fail(
            &mut finished,
            Completion::Failed,
            failure,
            run.context.caller.secrets,
        );
        run.revise(finished);
        Some(())
    };
    join_all(judged.into_iter().map(watch)).await;
}

/// Whether the owner has done its work, and each service that was to follow has its new version for good.
fn stands(update: &DataUpdate, origin: &Inventory, snapshot: &Snapshot) -> bool {
    let has_come = |id: &EntryId| {
        let now = snapshot
            .state
            .record(&id.config_id, &id.name)
            .filter(|it| !it.is_start_owed);
        snapshot.state.transaction_of(&id.name).is_none()
            && now.is_some_and(|now| {
                origin
                    .records
                    .get(id)
                    .is_none_or(|then| !inventory::is_same(then, now))
            })
    };
    update.stage == Stage::Judging && update.expected.iter().all(has_come)
}

/// One update for all that must go back: those that `is_doomed` picks, and those whose owners go back with them.
fn doomed(all: &Snapshots, is_doomed: &dyn Fn(&DataUpdate) -> bool) -> Option<DataUpdate> {
    let mut whole: Option<DataUpdate> = None;
    for update in all
        .open()
        .filter(|it| it.stage != Stage::Copying && it.may_go_back)
    {
        let follows = whole
            .as_ref()
            .is_some_and(|it| it.returning.contains(&update.owner));
        if follows || update.stage == Stage::Restoring || is_doomed(update) {
            match &mut whole {
                Some(whole) => whole.absorb(update),
                None => whole = Some(update.clone()),
            }
        }
    }
    whole
}

/// Ends every update of data that is still open, once nothing else of its run can go back.
pub async fn settle(host: &Host, run: &Run<'_>, origin: &Inventory) -> Result<()> {
    let all = stored(host)?;
    if all.open().next().is_none() {
        return Ok(());
    }
    // A replacement that is handed to the next run may yet pass.
    let is_undecided = |it: &DataUpdate| {
        it.stage == Stage::Judging
            && it.expected.iter().any(|id| {
                run.context
                    .snapshot()
                    .state
                    .transaction_of(&id.name)
                    .is_some()
            })
    };
    if let Some(update) = doomed(&all, &|it| {
        !is_undecided(it) && !stands(it, origin, &run.context.snapshot())
    }) {
        Restore::new(host, run.context, update)
            .all_the_way(origin, Blame::Nobody)
            .await?;
    }
    let has_changed = !inventory::differences(
        &origin.records,
        &inventory::present(&run.context.snapshot(), origin).records,
    )
    .is_empty();
    for update in Vec::from_iter(stored(host)?.open().filter(|it| !is_undecided(it)).cloned()) {
        // After a kill or a boot, some user may still be down.
        if let Err(failure) = users::start(host, run, &update.units).await {
            run.fail(failure.message);
        }
        if update.stage == Stage::Copying {
            discard(host, &update.owner).await?;
        }
        let made_in = update.origin.unwrap_or(0) + u32::from(has_changed);
        let has_failed = !stands(&update, origin, &run.context.snapshot());
        let copies = stored(host)?;
        let dirs = update
            .copies
            .iter()
            .filter_map(|id| Some(copies.copy(*id)?.dir.clone()));
        let ended = DataUpdate {
            stage: Stage::Standing(made_in),
            dirs: dirs.collect(),
            has_failed,
            ..update.clone()
        };
        change(host, |all| {
            all.updates
                .iter_mut()
                .filter(|it| **it == update)
                .for_each(|it| *it = ended.clone())
        })?;
    }
    if let Err(error) = trim(host).await {
        run.context
            .warn(format!("an old snapshot stays, because {error}"));
    }
    Ok(())
}

/// Deletes all but the last snapshots of each place, and forgets the updates that no rollback can cross.
async fn trim(host: &Host) -> Result<()> {
    let all = stored(host)?;
    for copy in &all.copies {
        if copy.kind == CopyKind::Snapshot && copy.inode.is_some() && !all.keeps(copy) {
            delete(host, copy).await?;
        }
    }
    let oldest = Archive(host.store.as_ref())
        .numbers()?
        .first()
        .copied()
        .unwrap_or(0);
    change(host, |all| {
        all.updates
            .retain(|it| !matches!(it.stage, Stage::Standing(last) | Stage::Undone(_, last) if last < oldest))
    })
}

/// Ends what a killed run has left of its updates of data. Until `is_recovered`, its replacements have no verdicts,
/// and only data that has been given up goes back.
pub async fn end_killed(
    host: &Host,
    caller: &Caller<'_>,
    is_recovered: bool,
) -> Result<Vec<Event>> {
    let all = stored(host)?;
    let Some(first) = all.open().find(|it| {
        is_recovered || (it.may_go_back && matches!(it.stage, Stage::Working | Stage::Restoring))
    }) else {
        return Ok(Vec::new());
    };
    let archive = Archive(host.store.as_ref());
    let origin = first
        .origin
        .map(|number| archive.generation(number))
        .transpose()?
        .flatten()
        .map(|it| it.inventory)
        .unwrap_or_default();
    let context = Context::new(caller.clone(), node::observe(host, &[]).await?);
    let live = Live::new(&context, host, &Options::default());
    if is_recovered {
        settle(host, &Run::new(&context, &live, &[]), &origin).await?;
    } else if let Some(update) = doomed(&all, &|it| it.stage == Stage::Working) {
        Restore::new(host, &context, update)
            .all_the_way(&origin, Blame::Nobody)
            .await?;
    }
    live.close().await;
    dismiss_guards(host).await;

    let has_gone_back = first.stage != Stage::Copying
        && stored(host)?
            .updates
            .iter()
            .all(|it| it.copies != first.copies);
    let step = context
        .snapshot()
        .state
        .steps
        .iter()
        .find(|it| it.config_id == first.owner.config_id)
        .cloned();
    if let Some(step) = step.filter(|_| has_gone_back)
        && let Some(mut alerts) = Alerts::new(host, step.stack(), &step.options.alert)
    {
        let message = "its run was interrupted, and its data is as it was before";
        alerts
            .raise_about(
                AlertEvent::RolledBack,
                &first.owner.name,
                message,
                host.init.now().to_rfc3339(),
            )
            .await;
    }
    Ok(context.take_events())
}
