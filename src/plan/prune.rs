//! What `prune` removes: images and log files that this program has used, and that nothing needs.

use std::collections::BTreeSet;

use super::operation::{Leftover, Operation, Operations};
use super::reason::Shown;
use super::{Action, Plan, Reason, Summary, inventory};
use crate::host::container::short_id;
use crate::host::engine::Image;
use crate::observe::Snapshot;
use crate::spec::blueprint::Blueprint;
use crate::spec::names::{is_kept_image, is_name_for};
use crate::state::images::{Ledger, UsedImage};

/// The IDs of the images that the node needs now: for its containers, its records, its unfinished
/// replacements and its staged pulls.
pub fn images_in_use(snapshot: &Snapshot) -> BTreeSet<String> {
    let state = &snapshot.state;
    let mut ids = BTreeSet::new();
    ids.extend(snapshot.containers.values().map(|one| one.image_id.clone()));
    for record in inventory::remaining_records(snapshot) {
        ids.insert(record.revision.image_id.clone());
    }
    for member in state
        .transactions
        .values()
        .flat_map(|transaction| &transaction.members)
    {
        ids.insert(member.revision.image_id.clone());
    }
    for staging in state.stagings.values() {
        ids.insert(staging.in_effect.clone());
        ids.extend(staging.newer.clone());
    }
    ids
}

/// The names of the images that the node's entries ask for.
fn applied_references(snapshot: &Snapshot) -> BTreeSet<&str> {
    inventory::remaining_records(snapshot)
        .filter_map(|record| record.definition().image())
        .collect()
}

/// A plan for each of the node's images that can go. `kept` are the IDs that a rollback may need.
pub fn images(
    images: &[Image],
    ledger: &Ledger,
    kept: &BTreeSet<String>,
    snapshot: &Snapshot,
) -> Vec<Plan> {
    let mut in_use = images_in_use(snapshot);
    in_use.extend(ledger.last_tried.values().cloned());
    let applied = applied_references(snapshot);
    let mut plans = Vec::new();
    for image in images {
        let Some(used) = ledger.images.get(&image.id) else {
            continue;
        };
        if kept.contains(&image.id) || in_use.contains(&image.id) || has_other_name(image, used) {
            continue;
        }
        // It is what that entry gets at its next turn.
        let is_asked_for = |name: &String| applied.iter().any(|own| is_name_for(name, own));
        if image.names.iter().any(is_asked_for) {
            continue;
        }
        let reference = used.references.first().map_or("", String::as_str);
        let name = format!("{reference} ({})", short_id(&image.id));
        plans.push(removal(
            &name,
            Reason::Unneeded,
            Leftover::Image(image.id.clone()),
        ));
    }
    plans
}

/// A reference stands for one name. If it fits two, somebody has given the image the other.
fn has_other_name(image: &Image, used: &UsedImage) -> bool {
    let names = Vec::from_iter(image.names.iter().filter(|name| !is_kept_image(name)));
    let is_ours = |name: &&String| used.references.iter().any(|own| is_name_for(name, own));
    names.len() > used.references.len() || !names.iter().all(is_ours)
}

/// A plan for each log file of the ledger whose entry has gone.
pub fn logs(ledger: &Ledger, snapshot: &Snapshot) -> Vec<Plan> {
    let mut needed = BTreeSet::new();
    for record in inventory::remaining_records(snapshot) {
        needed.extend(Blueprint::new(&record.revision, record.name(), &snapshot.realm).log_file());
    }
    let mut plans = Vec::new();
    for (path, name) in &ledger.logs {
        if !needed.contains(path) && snapshot.family(name).next().is_none() {
            let reason = Reason::LogLeftOver(Shown(path.clone()));
            plans.push(removal(name, reason, Leftover::Log(path.clone())));
        }
    }
    plans
}

fn removal(name: &str, reason: Reason, leftover: Leftover) -> Plan {
    let mut plan = Plan::new(Summary::new(name, "", Action::Remove, reason));
    plan.then(Operations::of(Operation::Discard(leftover)));
    plan
}
