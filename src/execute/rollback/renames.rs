//! Brings back a service whose file was renamed, if it does not come up under its new name. To a run
//! that is a removal and a creation, neither of which has a way back of its own.

use std::collections::BTreeSet;

use super::prepared;
use crate::execute::context::Context;
use crate::host::{Host, Result};
use crate::observe::renames::Rename;
use crate::observe::{node, renames};
use crate::plan::inventory;
use crate::plan::rollback::{Destination, Return};
use crate::spec::entry_id::EntryId;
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
    let mut renames = renames::find(
        steps,
        &Vec::from_iter(origin.records.values().map(|it| &**it)),
    );
    renames.retain(|it| has_failed(it, origin, &context.snapshot().state, has_come_up));
    if renames.is_empty() {
        return Ok(());
    }
    for rename in &renames {
        context.warn(format!(
            "{} has not come up in the place of {}, which comes back",
            rename.heirs[0].name, rename.old.name
        ));
    }
    // A unit that requires the old one by its former name is not ordered after it, and may start too early.
    if !take_back(host, context, origin, &renames).await?
        && renames.iter().any(|it| it.old == it.heirs[0])
    {
        take_back(host, context, origin, &renames).await?;
    }
    Ok(())
}

/// Says whether all of them are as they were.
async fn take_back(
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
    state: &State,
    has_come_up: &dyn Fn(&EntryId) -> bool,
) -> bool {
    let then = |id: &EntryId| origin.records.values().find(|it| it.id() == *id);
    let is_as_it_was = |id: &EntryId| {
        then(id).is_some_and(|then| {
            state
                .records_named(&id.name)
                .any(|now| inventory::is_same(then, now))
        })
    };
    let is_done = |id: &EntryId| has_come_up(id) && !is_as_it_was(id);
    let has_failed = !rename.heirs.iter().any(is_done) || !rename.guests.iter().all(is_done);
    has_failed && !is_as_it_was(&rename.old) && !rename.is_final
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
    // A guest has lost its container, whichever version is on record.
    for one in &mut destination.returns {
        one.is_change |= renames.iter().any(|it| it.guests.contains(&one.to.id()));
    }
}
