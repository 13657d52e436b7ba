//! Begins and ends the take-over of a project from another Compose program.
//!
//! A take-over is on record as under way before any container stops, and until the old containers are gone or run
//! again. So whoever comes next undoes one that was interrupted: the guard, the guard at boot, the daemon or any run.

use std::collections::BTreeSet;

use super::prepared;
use crate::execute::context::{Caller, Context};
use crate::execute::data;
use crate::execute::event::Event;
use crate::execute::live::Live;
use crate::execute::performer::Performer;
use crate::host::{Error, Host, Result};
use crate::observe::{node, projects, rivals};
use crate::plan::inventory;
use crate::plan::rollback::Destination;
use crate::spec::options::Options;
use crate::spec::step::Step;
use crate::state::archive::Archive;
use crate::state::generation::{Inventory, UnderWay};
use crate::state::{Edit, Record};

/// Sets aside the containers that these steps take over.
pub async fn begin(
    host: &Host,
    context: &Context<'_>,
    live: &Live<'_>,
    steps: &[Step],
) -> Result<()> {
    let old = projects::taken_over(steps, &context.snapshot());
    let moving_in = BTreeSet::from_iter(
        old.iter()
            .filter_map(|(it, _)| Some(it.labels.replica.clone()?.project)),
    );
    if moving_in.is_empty() {
        return Ok(());
    }
    let left = Vec::from_iter(
        steps
            .iter()
            .flat_map(|step| rivals::leftovers(step, &context.snapshot())),
    );
    for name in left {
        context.warn(format!(
            "{name} is left as it is, since the files have no service for it"
        ));
    }
    for (spare, _) in old.iter().filter(|(_, heir)| heir.is_none()) {
        context.warn(format!(
            "{} goes, since the files have fewer replicas",
            spare.name
        ));
    }
    let archive = Archive(host.store.as_ref());
    let mut under_way = archive.under_way().unwrap_or_default();
    under_way
        .renames
        .retain(|it| !moving_in.contains(&it.old.config_id));
    archive.set_under_way(Some(UnderWay {
        moving_in,
        ..under_way
    }))?;
    host.init.writer().guard_boot(true).await?;
    live.set_forerunners_aside(steps).await
}

/// Ends the take-overs that are under way. The old containers are removed if the projects have come up, and
/// otherwise run again. `origin` is the node as it was before.
pub async fn settle(
    host: &Host,
    context: &Context<'_>,
    origin: &Inventory,
    has_come_up: bool,
) -> Result<()> {
    let archive = Archive(host.store.as_ref());
    let Some(mut under_way) = archive.under_way().filter(|it| !it.moving_in.is_empty()) else {
        return Ok(());
    };
    let live = Live::new(context, host, &Options::default());
    for project in std::mem::take(&mut under_way.moving_in) {
        let old = live.forerunners(&project).await?;
        if has_come_up || old.are_replaced() {
            live.discard_forerunners(&old).await?;
        } else if !old.is_empty() {
            withdraw(host, context, &live, origin, &project).await?;
            live.restore_forerunners(&old).await?;
            context.warn(format!(
                "{project} is not taken over, and its old containers run again"
            ));
        }
    }
    if !data::ledger::is_unfinished(host) {
        host.init.writer().guard_boot(false).await?;
    }
    archive.set_under_way(Some(under_way))
}

/// Returns our own entries of a project to what they were, which is nothing as a rule.
async fn withdraw(
    host: &Host,
    context: &Context<'_>,
    live: &Live<'_>,
    origin: &Inventory,
    project: &str,
) -> Result<()> {
    let snapshot = node::observe(host, &[]).await?;
    let mut destination =
        Destination::of_inventory(origin, &inventory::present(&snapshot, origin), &snapshot);
    destination.warnings.clear();
    destination
        .returns
        .retain(|it| it.to.config_id() == project);
    destination
        .dropped
        .retain(|it| it.config_id() == project && it.has_unit());
    *context.snapshot_mut() = snapshot;
    let undoing =
        async |context: &_| prepared::undo(host, context, destination, Some(Vec::new())).await;
    if !context.despite_signal(undoing).await? {
        return Err(Error::new(format!(
            "{project} keeps its old containers stopped, since ours may still run on their data"
        )));
    }
    let is_new = |it: &&Record| it.config_id() == project && !origin.records.contains_key(&it.id());
    let forgotten = Vec::from_iter(
        context
            .snapshot()
            .state
            .all_records()
            .filter(is_new)
            .map(Edit::forget),
    );
    for edit in forgotten {
        // At worst it stays on record as removed.
        let _ = live.store(edit, false);
    }
    Ok(())
}

/// Undoes the take-over of a run that was killed.
pub async fn undo_killed(host: &Host, caller: &Caller<'_>) -> Result<Vec<Event>> {
    let archive = Archive(host.store.as_ref());
    if archive.under_way().is_none_or(|it| it.moving_in.is_empty()) {
        return Ok(Vec::new());
    }
    let origin = archive.latest()?.map(|it| it.inventory).unwrap_or_default();
    let context = Context::new(caller.clone(), node::observe(host, &[]).await?);
    // An old container that does not start must not keep every later run from beginning.
    if let Err(error) = settle(host, &context, &origin, false).await {
        context.warn(error.message);
    }
    Ok(context.take_events())
}
