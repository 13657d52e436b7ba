//! Brings back a service whose file was renamed, if it does not come up under its new name. To a run
//! that is a removal and a creation, neither of which has a way back of its own.

use std::collections::BTreeSet;
use std::rc::Rc;

use futures_util::future::join_all;

use super::prepared::{self, Prepared};
use crate::execute::alerts::Alerts;
use crate::execute::context::{Caller, Context};
use crate::execute::event::{Completion, Event};
use crate::execute::generations::store_setback;
use crate::execute::live::Live;
use crate::execute::run::{Run, Trace};
use crate::host::{Host, Result};
use crate::observe::{Snapshot, node, renames};
use crate::plan::operation::Operations;
use crate::plan::rollback::{Destination, Return};
use crate::plan::{Cause, driver, held_back, holds, inventory};
use crate::spec::entry_id::EntryId;
use crate::spec::gate::Gate;
use crate::spec::options::Options;
use crate::spec::resource::ResourceId;
use crate::spec::step::Step;
use crate::state::archive::Archive;
use crate::state::generation::{Inventory, Rename, is_rollback};
use crate::state::{AlertEvent, Edit, HoldReason, State};

/// Does that for each such service. `origin` is the node as it was before these steps were applied,
/// and `has_come_up` says whether an entry of theirs has.
pub async fn undo_renames(
    host: &Host,
    context: &Context<'_>,
    steps: &[Step],
    origin: &Inventory,
    has_come_up: &dyn Fn(&EntryId) -> bool,
) -> Result<()> {
    let mut renames = find(steps, origin);
    renames.retain(|it| has_failed(it, origin, &context.snapshot(), has_come_up));
    take_back(host, context, origin, &renames).await
}

/// The renames that a rollback makes of what is `present`: those of earlier runs, the other way round.
pub(super) fn of_rollback(prepared: &Prepared, present: &Inventory) -> Vec<Rename> {
    let before = Vec::from_iter(present.records.values().map(|it| &**it));
    let mut found = Vec::new();
    for step in &prepared.steps {
        let dropped = prepared.destination.dropped.iter().map(|it| &**it);
        let gone = Vec::from_iter(
            dropped.filter(|it| it.definition().stays_up() && it.config_id() == step.config_id),
        );
        found.extend(renames::among(step, &before, &gone));
    }
    found
}

/// Takes back those of a rollback's renames whose heirs have failed, or are among the `unwell`.
pub(super) async fn undo_of_rollback(
    host: &Host,
    run: &Run<'_>,
    origin: &Inventory,
    mut renames: Vec<Rename>,
    unwell: &[String],
) -> Result<()> {
    let has_come_up = |id: &EntryId| {
        !unwell.contains(&id.name)
            && run
                .latest(id)
                .is_some_and(|it| it.completion == Completion::Done)
    };
    renames.retain(|it| has_failed(it, origin, &run.context.snapshot(), &has_come_up));
    add_followers(&mut renames, &run.context.snapshot().state);
    release_removed(run, &renames);
    take_back(host, run.context, origin, &renames).await
}

/// Decides on the renames of a killed run, once its replacements have ended. One stands if that run had made all
/// of its changes, since any other service may know the old name, and if the heir stays up for a probation.
pub async fn judge_killed_renames(host: &Host, caller: &Caller<'_>) -> Result<Vec<Event>> {
    let archive = Archive(host.store.as_ref());
    let Some(mut killed) = archive.under_way().filter(|it| !it.renames.is_empty()) else {
        return Ok(Vec::new());
    };
    let origin = archive.latest()?.map(|it| it.inventory).unwrap_or_default();
    let context = Context::new(caller.clone(), node::observe(host, &[]).await?);
    let live = Live::new(&context, host, &Options::default());
    let run = Run::new(&context, &live, &[]);
    let present = inventory::present(&context.snapshot(), &origin);
    let reached = inventory::differences(&origin.records, &present.records);
    let is_through = killed
        .names
        .iter()
        .all(|name| reached.iter().any(|it| it.name == *name));

    let mut renames = std::mem::take(&mut killed.renames);
    let members = Vec::from_iter(
        renames
            .iter()
            .flat_map(Rename::members)
            .filter(|_| is_through)
            .cloned(),
    );
    let verdicts = join_all(members.iter().map(|id| stays_up(&run, id))).await;
    let has_come_up = |id: &EntryId| {
        members
            .iter()
            .zip(&verdicts)
            .any(|(member, is_up)| member == id && *is_up)
    };
    renames.retain(|it| has_failed(it, &origin, &context.snapshot(), &has_come_up));
    add_followers(&mut renames, &context.snapshot().state);
    if is_rollback(&killed.reason) {
        release_removed(&run, &renames);
    }
    take_back(host, &context, &origin, &renames).await?;
    if !is_rollback(&killed.reason) {
        for rename in &renames {
            tell_of_failure(host, &context, rename).await;
        }
    }
    archive.set_under_way(Some(killed))?;
    live.dismiss_guard().await;
    Ok(context.take_events())
}

/// Does for a killed run what it would have done at its end.
async fn tell_of_failure(host: &Host, context: &Context<'_>, rename: &Rename) {
    let state = context.snapshot().state.clone();
    let old = state.record(&rename.old.config_id, &rename.old.name);
    let Some(step) = old.and_then(|it| state.step_of(it)) else {
        return;
    };
    let heir = &rename.heirs[0].name;
    store_setback(host, &step.dir, BTreeSet::from([heir.clone()]));
    if let Some(mut alerts) = Alerts::new(host, step.stack(), &step.options.alert) {
        let message = format!(
            "its run was interrupted, and {} is back in its place",
            rename.old.name
        );
        alerts
            .raise_about(
                AlertEvent::RolledBack,
                heir,
                &message,
                host.init.now().to_rfc3339(),
            )
            .await;
    }
}

/// What has been changed after an heir may know it by its new name, and so goes back with it.
fn add_followers(renames: &mut [Rename], state: &State) {
    for rename in renames {
        for heir in rename.heirs.clone() {
            let record = state.record(&heir.config_id, &heir.name);
            let steps = held_back::steps_of(record.map(|it| &it.revision), state);
            rename.heirs.extend(held_back::by(&heir, &steps));
        }
    }
}

/// A rollback holds what it removes, and an undo would take that for an operator's wish.
fn release_removed(run: &Run<'_>, renames: &[Rename]) {
    for rename in renames {
        let hold = run
            .context
            .snapshot()
            .state
            .holds_named(&rename.old.name)
            .stopped
            .cloned();
        if let Some(hold) = hold.filter(|it| it.reason == HoldReason::Removed) {
            run.store(Edit::release(&hold));
        }
    }
}

async fn stays_up(run: &Run<'_>, id: &EntryId) -> bool {
    let found = {
        let snapshot = run.context.snapshot();
        let record = snapshot
            .state
            .record(&id.config_id, &id.name)
            .filter(|_| holds::is_up(&id.name, &snapshot));
        record.and_then(|it| {
            Some((
                Rc::clone(&it.revision),
                Gate::of_replacement(it.definition(), &snapshot.state.step_of(it)?.options, false),
            ))
        })
    };
    let Some((revision, gate)) = found else {
        return false;
    };
    let watching = Operations::of(driver::of(&revision.definition).probation(&revision, gate));
    let verdict = run.perform_all(watching, &mut Trace::default()).await;
    !verdict.is_err_and(|it| it.cause == Cause::Itself)
}

fn find(steps: &[Step], origin: &Inventory) -> Vec<Rename> {
    renames::find(
        steps,
        &Vec::from_iter(origin.records.values().map(|it| &**it)),
    )
}

fn is_as_it_was(id: &EntryId, origin: &Inventory, state: &State) -> bool {
    let then = origin.records.get(id);
    then.is_some_and(|then| {
        state
            .records_named(&id.name)
            .any(|now| inventory::is_same(then, now))
    })
}

/// A removal begins with a stop, and the record goes last.
fn is_untouched(old: &EntryId, origin: &Inventory, snapshot: &Snapshot) -> bool {
    let is_stopped = snapshot
        .state
        .holds_named(&old.name)
        .iter()
        .any(|it| it.reason.stops_healing() && it.reason != HoldReason::Removed);
    is_as_it_was(old, origin, &snapshot.state) && (is_stopped || holds::is_up(&old.name, snapshot))
}

async fn take_back(
    host: &Host,
    context: &Context<'_>,
    origin: &Inventory,
    renames: &[Rename],
) -> Result<()> {
    if renames.is_empty() {
        return Ok(());
    }
    let changes_format = |it: &Rename| it.old == it.heirs[0];
    for rename in renames {
        let (old, heir) = (&rename.old.name, &rename.heirs[0].name);
        context.warn(if changes_format(rename) {
            format!("{old} has not come up in its new form, and comes back as it was")
        } else {
            format!("{heir} has not come up in the place of {old}, which comes back")
        });
    }
    // A unit that requires the old one by its former name is not ordered after it, and may start too early.
    if !try_taking_back(host, context, origin, renames).await? && renames.iter().any(changes_format)
    {
        try_taking_back(host, context, origin, renames).await?;
    }
    Ok(())
}

/// Says whether all of them are as they were.
async fn try_taking_back(
    host: &Host,
    context: &Context<'_>,
    origin: &Inventory,
    renames: &[Rename],
) -> Result<bool> {
    let snapshot = node::observe(host, &[]).await?;
    let present = inventory::present(&snapshot, origin);
    let mut destination = Destination::of_inventory(origin, &present, &snapshot);
    destination.warnings.clear();
    narrow(&mut destination, renames);
    *context.snapshot_mut() = snapshot;
    let undoing = async |context: &_| prepared::undo(host, context, destination, None).await;
    context.despite_signal(undoing).await
}

fn has_failed(
    rename: &Rename,
    origin: &Inventory,
    snapshot: &Snapshot,
    has_come_up: &dyn Fn(&EntryId) -> bool,
) -> bool {
    let is_done = |id: &EntryId| has_come_up(id) && !is_as_it_was(id, origin, &snapshot.state);
    let has_failed = !rename.heirs.iter().any(is_done) || !rename.guests.iter().all(is_done);
    has_failed && !is_untouched(&rename.old, origin, snapshot) && !rename.is_final
}

/// Leaves in a destination the renamed services, the networks and secrets that they need as they were, and
/// the other users of those.
fn narrow(destination: &mut Destination, renames: &[Rename]) {
    let is_among = |id: &EntryId| {
        renames
            .iter()
            .any(|it| it.old == *id || it.members().any(|member| member == id))
    };
    let uses = |it: &Return| ResourceId::used_by(&it.to.definition().settings);
    let changed = BTreeSet::from_iter(
        destination
            .changes()
            .filter_map(|it| it.to.definition().made_resource()),
    );

    let mut needed = BTreeSet::new();
    let is_affected = |it: &Return, needed: &BTreeSet<ResourceId>| {
        is_among(&it.to.id())
            || !uses(it).is_disjoint(needed)
            || it
                .to
                .definition()
                .made_resource()
                .is_some_and(|id| needed.contains(&id))
    };
    loop {
        let affected = destination
            .returns
            .iter()
            .filter(|it| is_affected(it, &needed));
        let more = BTreeSet::from_iter(affected.flat_map(uses).filter(|id| changed.contains(id)));
        if more == needed {
            break;
        }
        needed = more;
    }
    destination.returns.retain(|it| is_affected(it, &needed));
    destination
        .dropped
        .retain(|it| is_among(&it.id()) && it.definition().resource().is_none());
    // These may have lost their containers, whichever versions are on record.
    for one in &mut destination.returns {
        let id = one.to.id();
        one.is_change |= renames
            .iter()
            .any(|it| it.old == id || it.guests.contains(&id));
    }
}
