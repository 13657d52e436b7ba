//! Brings back a service whose file was renamed, if it does not come up under its new name. To a run
//! that is a removal and a creation, neither of which has a way back of its own.

use std::collections::BTreeSet;
use std::rc::Rc;

use futures_util::future::join_all;

use super::prepared;
use crate::execute::context::Context;
use crate::execute::run::{Run, Trace};
use crate::host::{Host, Result};
use crate::observe::renames::Rename;
use crate::observe::{Snapshot, node, renames};
use crate::plan::operation::Operations;
use crate::plan::rollback::{Destination, Return};
use crate::plan::{Cause, driver, holds, inventory};
use crate::spec::entry_id::EntryId;
use crate::spec::gate::Gate;
use crate::spec::resource::ResourceId;
use crate::spec::step::Step;
use crate::state::State;
use crate::state::generation::Inventory;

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

/// The renames of these steps that a killed run has begun since `origin`. The old service is gone, and nobody
/// has judged its heir.
pub fn unjudged(steps: &[Step], origin: &Inventory, snapshot: &Snapshot) -> Vec<Rename> {
    let mut renames = find(steps, origin);
    renames.retain(|it| !is_untouched(&it.old, origin, snapshot));
    renames
}

/// Watches their heirs for the length of a probation, and takes back those that are not up throughout.
pub async fn judge(
    host: &Host,
    run: &Run<'_>,
    origin: &Inventory,
    mut renames: Vec<Rename>,
) -> Result<()> {
    let members = Vec::from_iter(renames.iter().flat_map(Rename::members).cloned());
    let verdicts = join_all(members.iter().map(|id| stays_up(run, id))).await;
    let has_come_up = |id: &EntryId| {
        members
            .iter()
            .zip(&verdicts)
            .any(|(member, is_up)| member == id && *is_up)
    };
    renames.retain(|it| has_failed(it, origin, &run.context.snapshot(), &has_come_up));
    for rename in &renames {
        run.fail(format!(
            "the interrupted rename of {} has failed",
            rename.old.name
        ));
    }
    take_back(host, run.context, origin, &renames).await
}

async fn stays_up(run: &Run<'_>, id: &EntryId) -> bool {
    if run.probations.held_back.borrow().contains_key(id) {
        return false;
    }
    let revision = {
        let snapshot = run.context.snapshot();
        let record = snapshot.state.record(&id.config_id, &id.name);
        record
            .filter(|_| holds::is_up(&id.name, &snapshot))
            .map(|it| Rc::clone(&it.revision))
    };
    let step = run.steps.iter().find(|it| it.config_id == id.config_id);
    let Some((revision, step)) = revision.zip(step) else {
        return false;
    };
    let gate = Gate::of_replacement(&revision.definition, &step.options, false);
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
        .any(|it| it.reason.stops_healing());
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
    destination.dropped.retain(|it| is_among(&it.id()));
    // These may have lost their containers, whichever versions are on record.
    for one in &mut destination.returns {
        let id = one.to.id();
        one.is_change |= renames
            .iter()
            .any(|it| it.old == id || it.guests.contains(&id));
    }
}
