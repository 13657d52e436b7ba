//! Brings back a service whose file was renamed, if it does not come up under its new name. To a run
//! that is a removal and a creation, neither of which has a way back of its own.

use super::prepared;
use crate::execute::context::Context;
use crate::host::{Host, Result};
use crate::observe::{node, renames};
use crate::plan::inventory;
use crate::plan::rollback::Destination;
use crate::spec::entry_id::EntryId;
use crate::spec::step::Step;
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
    renames.retain(|it| {
        let is_gone = context
            .snapshot()
            .state
            .records_named(&it.old.name)
            .next()
            .is_none();
        let has_failed = !it.heirs.iter().any(has_come_up) || !it.guests.iter().all(has_come_up);
        is_gone && has_failed && !it.is_final
    });
    if renames.is_empty() {
        return Ok(());
    }
    let snapshot = node::observe(host, &[]).await?;
    let present = inventory::present(&snapshot, origin);
    let mut destination = Destination::of_inventory(origin, &present, &snapshot);
    destination.warnings.clear();
    destination.returns.retain(|it| {
        renames
            .iter()
            .any(|one| one.old == it.to.id() || one.guests.contains(&it.to.id()))
    });
    // A guest has lost its container, whichever version is on record.
    destination
        .returns
        .iter_mut()
        .for_each(|it| it.is_change = true);
    destination
        .dropped
        .retain(|it| renames.iter().any(|one| one.heirs.contains(&it.id())));
    *context.snapshot_mut() = snapshot;
    for rename in &renames {
        context.warn(format!(
            "{} has not come up in the place of {}, which comes back",
            rename.heirs[0].name, rename.old.name
        ));
    }
    let undoing = async |context: &_| prepared::undo(host, context, destination, None).await;
    context.despite_signal(undoing).await.map(drop)
}
