//! Brings back a service whose file was renamed, if it does not come up under its new name. To a run
//! that is a removal and a creation, neither of which has a way back of its own.

use super::prepared;
use crate::execute::event::Completion;
use crate::execute::run::Run;
use crate::host::{Host, Result};
use crate::observe::claims::{Claim, claims_of};
use crate::observe::node;
use crate::plan::inventory;
use crate::plan::rollback::Destination;
use crate::spec::definition::{Definition, Kind};
use crate::spec::entry_id::EntryId;
use crate::spec::names::split_tag;
use crate::state::generation::Inventory;

/// Does that for each such service. `origin` is the node as it was before the run.
pub async fn undo_failed(host: &Host, run: &Run<'_>, origin: &Inventory) -> Result<()> {
    let context = run.context;
    let renames = failed(run, origin);
    if renames.is_empty() {
        return Ok(());
    }
    let snapshot = node::observe(host, &[]).await?;
    let present = inventory::present(&snapshot, origin);
    let mut destination = Destination::of_inventory(origin, &present, &snapshot);
    destination.warnings.clear();
    destination
        .returns
        .retain(|it| renames.iter().any(|(old, _)| *old == it.to.id()));
    destination
        .dropped
        .retain(|it| renames.iter().any(|(_, new)| *new == it.id()));
    *context.snapshot_mut() = snapshot;
    for (old, new) in &renames {
        context.warn(format!(
            "{} has not come up in the place of {}, which comes back",
            new.name, old.name
        ));
    }
    let undoing = async |context: &_| prepared::undo(host, context, destination, None).await;
    context.despite_signal(undoing).await.map(drop)
}

/// Each service that the run has removed, with a new one like it that is not up.
fn failed(run: &Run<'_>, origin: &Inventory) -> Vec<(EntryId, EntryId)> {
    let mut found = Vec::new();
    for step in run
        .steps
        .iter()
        .filter(|it| it.goal.reads_files() && run.has_failed())
    {
        let removed = origin.records.values().filter(|old| {
            old.is_service()
                && old.config_id() == step.config_id
                && !step.stack_defines(old.name())
                && run.latest(&old.id()).is_some_and(|it| it.changed)
        });
        for old in removed {
            let successor = step.definitions.iter().find(|new| {
                new.kind() == Kind::Service
                    && origin.restorable(&new.name).is_none()
                    && takes_place_of(new, old.definition())
            });
            if let Some(new) = successor.filter(|it| it.settings.rollback != Some(false)) {
                let id = EntryId::new(&step.config_id, &new.name);
                if run
                    .latest(&id)
                    .is_none_or(|it| it.completion != Completion::Done)
                {
                    found.push((old.id(), id));
                }
            }
        }
    }
    found
}

/// Whether it has one of the other's ports or volumes, or any version of its image.
fn takes_place_of(new: &Definition, old: &Definition) -> bool {
    let had = claims_of("", old);
    let is_taken = |claim: &Claim| had.iter().any(|it| it.clashes_with(claim));
    let repository = |it: &Definition| it.image().map(|image| split_tag(image).0.to_owned());
    claims_of("", new).iter().any(is_taken) || repository(new) == repository(old)
}
