//! The verdict on a project that has been taken over from another Compose program.

use super::prepared;
use crate::execute::context::Context;
use crate::execute::live::Live;
use crate::execute::performer::Performer;
use crate::host::{Host, Result};
use crate::observe::node;
use crate::plan::inventory;
use crate::plan::rollback::Destination;
use crate::state::Edit;
use crate::state::generation::Inventory;

/// Removes the other program's containers of each project that `has_come_up`. Any other project goes back to them.
/// `origin` is the node as it was before.
pub async fn settle_move_ins(
    host: &Host,
    context: &Context<'_>,
    origin: &Inventory,
    has_come_up: &dyn Fn(&str) -> bool,
) -> Result<()> {
    let live = Live::new(context, host, &Default::default());
    for old in live.forerunners().await? {
        if old.are_replaced() || has_come_up(&old.project) {
            live.discard_forerunners(&old).await?;
            continue;
        }
        let snapshot = node::observe(host, &[]).await?;
        let mut destination =
            Destination::of_inventory(origin, &inventory::present(&snapshot, origin), &snapshot);
        destination.warnings.clear();
        destination
            .returns
            .retain(|it| it.to.config_id() == old.project);
        destination
            .dropped
            .retain(|it| it.config_id() == old.project && it.has_unit());
        *context.snapshot_mut() = snapshot;
        let undoing =
            async |context: &_| prepared::undo(host, context, destination, Some(Vec::new())).await;
        if !context.despite_signal(undoing).await? {
            context.error(format!(
                "{} keeps its old containers stopped, since ours may still run on their data",
                old.project
            ));
            continue;
        }
        let is_new = |it: &&crate::state::Record| {
            it.config_id() == old.project && !origin.records.contains_key(&it.id())
        };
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
        live.restore_forerunners(&old).await?;
        context.warn(format!(
            "{} is not taken over, and its old containers run again",
            old.project
        ));
    }
    Ok(())
}
