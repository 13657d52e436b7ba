//! Brings back a service whose file was renamed, if it does not come up under its new name. To a run
//! that is a removal and a creation, neither of which has a way back of its own.

use std::collections::BTreeSet;

use super::prepared::{self, Prepared, record_unreached};
use crate::execute::context::Context;
use crate::execute::event::Completion;
use crate::execute::run::Run;
use crate::host::{Host, Result};
use crate::observe::{Snapshot, node, renames};
use crate::plan::rollback::{Destination, Return};
use crate::plan::{held_back, holds, inventory};
use crate::spec::entry_id::EntryId;
use crate::spec::resource::ResourceId;
use crate::state::generation::{Inventory, Rename};
use crate::state::{Edit, HoldReason, State};

/// Does that for each such service. `origin` is the node as it was before the run,
/// and `has_come_up` says whether an entry of the run has. Says whether all of them are back.
pub async fn undo_renames(
    host: &Host,
    run: &Run<'_>,
    origin: &Inventory,
    has_come_up: &dyn Fn(&EntryId) -> bool,
) -> Result<bool> {
    let (context, steps) = (run.context, run.steps);
    let before = Vec::from_iter(origin.records.values().map(|it| &**it));
    let mut renames = renames::find(steps, &before);
    renames.retain(|it| has_failed(it, origin, &context.snapshot(), has_come_up));
    record_unreached(run, &|id| renames.iter().any(|it| it.heirs.contains(id)));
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
    take_back(host, run.context, origin, &renames)
        .await
        .map(drop)
}

/// What has been changed after an heir may know it by its new name, and so goes back with it.
pub(super) fn add_followers(renames: &mut [Rename], state: &State) {
    for rename in renames {
        for heir in rename.heirs.clone() {
            let record = state.record(&heir.config_id, &heir.name);
            let steps = held_back::steps_of(record.map(|it| &it.revision), state);
            rename.heirs.extend(held_back::by(&heir, &steps));
        }
    }
}

/// A rollback holds what it removes, and an undo would take that for an operator's wish.
pub(super) fn release_removed(run: &Run<'_>, renames: &[Rename]) {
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

fn is_as_it_was(id: &EntryId, origin: &Inventory, state: &State) -> bool {
    let then = origin.records.get(id);
    then.is_some_and(|then| {
        state
            .records_named(&id.name)
            .any(|now| inventory::is_same(then, now))
    })
}

/// A removal begins with a stop, and the record goes last.
pub(super) fn is_untouched(old: &EntryId, origin: &Inventory, snapshot: &Snapshot) -> bool {
    let is_stopped = snapshot
        .state
        .holds_named(&old.name)
        .iter()
        .any(|it| it.reason.stops_healing() && it.reason != HoldReason::Removed);
    is_as_it_was(old, origin, &snapshot.state) && (is_stopped || holds::is_up(&old.name, snapshot))
}

/// Returns the old services to what they are in `origin`, and removes their heirs. Says whether it has.
pub(super) async fn take_back(
    host: &Host,
    context: &Context<'_>,
    origin: &Inventory,
    renames: &[Rename],
) -> Result<bool> {
    if renames.is_empty() {
        return Ok(true);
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
    Ok(try_taking_back(host, context, origin, renames).await?
        || (renames.iter().any(changes_format)
            && try_taking_back(host, context, origin, renames).await?))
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

/// Whether the old service has been touched, and what takes its place has not come up.
pub(super) fn has_failed(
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
