//! Brings back a service whose file was renamed, if it does not come up under its new name. To a run
//! that is a removal and a creation, neither of which has a way back of its own.

use super::prepared;
use crate::execute::context::Context;
use crate::host::{Host, Result};
use crate::observe::claims::claims_of;
use crate::observe::node;
use crate::plan::inventory;
use crate::plan::rollback::Destination;
use crate::spec::definition::{Definition, Kind};
use crate::spec::entry_id::EntryId;
use crate::spec::names::split_tag;
use crate::spec::step::Step;
use crate::state::generation::Inventory;
use crate::state::{Record, State};

/// A service that is gone, and those that were to take its place.
struct Rename {
    old: EntryId,
    heirs: Vec<EntryId>,
}

/// Does that for each such service. `origin` is the node as it was before these steps were applied,
/// and `has_come_up` says whether an entry of theirs has.
pub async fn undo_renames(
    host: &Host,
    context: &Context<'_>,
    steps: &[Step],
    origin: &Inventory,
    has_come_up: &dyn Fn(&EntryId) -> bool,
) -> Result<()> {
    let mut renames = renames(steps, origin, &context.snapshot().state);
    // The old one must never run beside one that has its data.
    renames.retain(|it| !it.heirs.iter().any(has_come_up));
    if renames.is_empty() {
        return Ok(());
    }
    let snapshot = node::observe(host, &[]).await?;
    let present = inventory::present(&snapshot, origin);
    let mut destination = Destination::of_inventory(origin, &present, &snapshot);
    destination.warnings.clear();
    destination
        .returns
        .retain(|it| renames.iter().any(|one| one.old == it.to.id()));
    destination
        .dropped
        .retain(|it| renames.iter().any(|one| one.heirs.contains(&it.id())));
    *context.snapshot_mut() = snapshot;
    for Rename { old, heirs } in &renames {
        context.warn(format!(
            "{} has not come up in the place of {}, which comes back",
            heirs[0].name, old.name
        ));
    }
    let undoing = async |context: &_| prepared::undo(host, context, destination, None).await;
    context.despite_signal(undoing).await.map(drop)
}

/// The services of `origin` that are no longer on record.
pub fn gone_since<'a>(origin: &'a Inventory, state: &State) -> Vec<&'a Record> {
    let services = origin.records.values().filter(|it| it.is_service());
    services
        .filter(|it| state.records_named(it.name()).next().is_none())
        .map(|it| &**it)
        .collect()
}

fn renames(steps: &[Step], origin: &Inventory, state: &State) -> Vec<Rename> {
    let mut found = Vec::new();
    let gone = gone_since(origin, state);
    for old in &gone {
        let is_its_step = |it: &&Step| {
            it.goal.reads_files()
                && it.config_id == old.config_id()
                && !it.stack_defines(old.name())
        };
        let Some(step) = steps.iter().find(is_its_step) else {
            continue;
        };
        let heirs = heirs(old.definition(), &gone, step, origin);
        let is_final = |it: &&Definition| {
            it.settings.rollback == Some(false) || origin.restorable(&it.name).is_some()
        };
        if !heirs.is_empty() && !heirs.iter().any(is_final) {
            let heirs = heirs
                .iter()
                .map(|it| EntryId::new(&step.config_id, &it.name))
                .collect();
            found.push(Rename {
                old: old.id(),
                heirs,
            });
        }
    }
    found
}

/// The services that take one of its ports or volumes, or else the new one with its image that is most like it.
fn heirs<'a>(
    old: &Definition,
    gone: &[&Record],
    step: &'a Step,
    origin: &Inventory,
) -> Vec<&'a Definition> {
    let had = claims_of("", old);
    let has_its_claim = |one: &Definition| {
        claims_of("", one)
            .iter()
            .any(|claim| had.iter().any(|it| it.clashes_with(claim)))
    };
    let earlier = |one: &Definition| origin.restorable(&one.name);
    let services = step
        .definitions
        .iter()
        .filter(|it| it.kind() == Kind::Service);
    let takers = Vec::from_iter(services.clone().filter(|it| {
        has_its_claim(it) && !earlier(it).is_some_and(|was| has_its_claim(was.definition()))
    }));
    // An image alone is too weak a sign to undo a removal that was asked for despite failures.
    if !takers.is_empty() || step.options.keep_going {
        return takers;
    }
    let repository = |it: &Definition| it.image().map(|image| split_tag(image).0.to_owned());
    let text = |it: &Definition| serde_json::json!(it.settings).to_string();
    let likeness =
        |new: &Definition, old: &Definition| strsim::sorensen_dice(&text(new), &text(old));
    let is_anothers = |new: &Definition| {
        gone.iter()
            .any(|other| likeness(new, other.definition()) > likeness(new, old))
    };
    let alike = services.filter(|it| {
        earlier(it).is_none() && repository(it) == repository(old) && !is_anothers(it)
    });
    Vec::from_iter(alike.max_by(|a, b| likeness(a, old).total_cmp(&likeness(b, old))))
}
