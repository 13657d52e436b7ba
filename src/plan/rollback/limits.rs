//! What keeps an entry from being returned, and what a rollback leaves as it is.

use std::collections::BTreeSet;
use std::rc::Rc;

use super::destination::{Destination, Return};
use crate::observe::Snapshot;
use crate::observe::claims::{Claim, claims_of};
use crate::plan::decide::kept_volume_warning;
use crate::plan::holds;
use crate::plan::inventory::remaining_records;
use crate::spec::copies::secret_key;
use crate::spec::resource::{ResourceId, ResourceKind};
use crate::spec::revision::Revision;
use crate::spec::settings::differing_keys;
use crate::spec::step::stack_dir;
use crate::state::{HoldReason, Record, State};

/// The warning that a rollback which restores snapshots leaves out.
pub const DATA_STAYS: &str = "volumes and mounted files stay as the newer versions left them";

/// The entries that say `rollback: false`: now, in the revision to return to, in between, or in a
/// version whose replacement was never finished. That one may be half-way through its migration.
pub fn opted_out(destination: &Destination, state: &State) -> Vec<String> {
    let forbids = |record: &&Rc<Record>| {
        let name = record.name();
        record.definition().settings.rollback == Some(false)
            || destination.crossings.iter().any(|it| it == name)
            || state
                .transaction_of(name)
                .is_some_and(|it| it.is_past_return(name))
            || state.holds_on(&record.revision).has(HoldReason::PastReturn)
    };
    let changed = destination
        .changes()
        .flat_map(|one| one.from.iter().chain([&one.to]));
    let names = changed
        .chain(&destination.dropped)
        .filter(forbids)
        .map(|it| it.name().to_owned());
    Vec::from_iter(BTreeSet::from_iter(names))
}

/// What a container of this revision needs that neither the node nor the rollback has, as far as a
/// snapshot tells.
pub fn missing(revision: &Revision, destination: &Destination, snapshot: &Snapshot) -> Vec<String> {
    let mut problems = Vec::new();
    let settings = &revision.definition.settings;
    if revision.file_environment.is_none() {
        problems.push("what its env files held is not on record".to_owned());
    }
    for partner in settings.shares() {
        let is_restored = destination
            .returns
            .iter()
            .any(|one| one.to.name() == partner);
        if !is_restored && !snapshot.containers.contains_key(partner) {
            problems.push(format!("it shares with {partner}, which is gone"));
        }
    }
    for id in needs_from_node(revision, destination) {
        let is_listed = id.kind == ResourceKind::Secret || snapshot.is_declared(&id);
        if is_listed && !snapshot.resources.contains_key(&id) {
            problems.push(format!("{id} is gone"));
        }
    }
    problems
}

/// The resources that a revision uses, and that the rollback does not bring.
pub fn needs_from_node(revision: &Revision, destination: &Destination) -> Vec<ResourceId> {
    let mut needed = Vec::from_iter(ResourceId::used_by(&revision.definition.settings));
    needed.retain(|id| {
        let has_copy = id.kind == ResourceKind::Secret
            && revision.definition.is_container()
            && revision.contents.contains_key(&secret_key(&id.name));
        let mut returns = destination.returns.iter();
        !has_copy && returns.all(|one| one.to.definition().resource_id() != Some(id))
    });
    needed
}

/// Warnings for what will not be as it was.
pub fn not_restored(destination: &Destination, snapshot: &Snapshot) -> Vec<String> {
    let mut warnings = destination.warnings.clone();
    for one in destination.changes() {
        if holds::is_kept_down(&one.to.revision, snapshot) {
            warnings.push(format!("{} cannot go back while it is stopped with --persist: start it, and roll back again", one.to.name()));
        }
        let left = left_as_it_is(one, snapshot);
        if !left.is_empty() {
            warnings.push(format!(
                "{} does not get back what these held: {}",
                one.to.name(),
                left.join(", ")
            ));
        }
    }
    for record in &destination.dropped {
        if let Some(id) = record.definition().resource_id() {
            warnings.extend(kept_volume_warning(id, snapshot));
        }
    }
    let mut restored = destination
        .changes()
        .map(|one| one.to.definition().settings.all_mounts());
    if restored.any(|mounts| !mounts.is_empty()) {
        warnings.push(DATA_STAYS.to_owned());
    }
    warnings
}

/// The inputs that have changed since, and of which a revision holds only a digest or a version.
fn left_as_it_is(one: &Return, snapshot: &Snapshot) -> Vec<String> {
    let to = &one.to.revision;
    let mut left = Vec::new();
    if let Some(from) = &one.from {
        let changed = differing_keys(&to.digests, &from.revision.digests);
        for path in &to.definition.settings.watch {
            let is_stored = to.config_inputs().iter().any(|(it, digest)| {
                *it == path.0 && snapshot.state.stored_inputs.contains(*digest)
            });
            if changed.contains(&&format!("watch {path}")) && !is_stored {
                left.push(path.to_string());
            }
        }
        if to.config_hash.is_some() && to.config_hash != from.revision.config_hash {
            left.push("its mounted configuration".to_owned());
        }
    }
    for (name, version) in &to.secrets {
        let is_rotated = snapshot
            .secret(name)
            .is_some_and(|now| now.version != *version);
        if is_rotated && !to.contents.contains_key(&secret_key(name)) {
            left.push(format!("the secret {name}, which no file defines"));
        }
    }
    left
}

/// What an entry would take back that another has taken since. One that the rollback changes or
/// removes too is in nobody's way.
pub fn taken(one: &Return, destination: &Destination, snapshot: &Snapshot) -> Vec<String> {
    let claims = |record: &Record| claims_of(record.config_id(), record.definition());
    let had = one.from.as_deref().map(claims).unwrap_or_default();
    let mut wanted = claims(&one.to);
    wanted.retain(|claim| !had.contains(claim));
    if wanted.is_empty() {
        return Vec::new();
    }
    // A volume that was its own stack's then is no shared one, whoever has declared it since.
    let former_stack = stack_dir(&one.former_dir).to_owned();
    let was_own = |id: &ResourceId| {
        wanted.contains(&Claim::Writing(id.name.clone()))
            && id.kind == ResourceKind::Volume
            && destination
                .once_declared
                .contains(&(former_stack.clone(), id.clone()))
    };
    let own_stack = stack_dir(&one.from.as_ref().unwrap_or(&one.to).revision.dir);
    let returned = destination.returns.iter().filter_map(|it| it.from.as_ref());
    let moving = BTreeSet::from_iter(returned.chain(&destination.dropped).map(|it| it.id()));
    let mut problems = Vec::new();
    for holder in remaining_records(snapshot).filter(|it| !moving.contains(&it.id())) {
        for claim in claims(holder) {
            let stack = stack_dir(&holder.revision.dir);
            let is_wanted = wanted.iter().any(|it| it.clashes_with(&claim));
            let is_taken = match &claim {
                Claim::Address(_) => is_wanted && holder.definition().stays_up(),
                Claim::Pod(_) => is_wanted,
                Claim::Resource(id) => is_wanted || (stack != own_stack && was_own(id)),
                _ => false,
            };
            if is_taken {
                let stack = stack.display();
                problems.push(format!("{} of {stack} has {claim} now", holder.name()));
            }
        }
    }
    problems
}
