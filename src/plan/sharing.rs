//! Containers that share another's namespaces or volumes, and so are replaced with it.

use std::collections::{BTreeMap, BTreeSet};

use crate::compat::flavor::Flavor;
use crate::observe::Snapshot;
use crate::spec::step::Step;

/// The names that a managed container or its swap containers share with. If nothing says what they
/// were made from, the wanted definition and the unit stand in.
pub fn partners(name: &str, flavor: &Flavor, steps: &[Step], snapshot: &Snapshot) -> Vec<String> {
    let wanted = steps.iter().find_map(|step| step.definition(name));
    let wanted = wanted.map(|definition| &definition.settings);
    let mut ours = snapshot
        .family(name)
        .filter(|one| one.is_managed_by(flavor));
    let Some(first) = ours.next() else {
        return Vec::new();
    };
    let known = snapshot.settings_of(first);
    let known =
        known.or_else(|| ours.find_map(|swap_container| snapshot.settings_of(swap_container)));
    if let Some(known) = known {
        return known.shares().map(str::to_owned).collect();
    }
    let mut shared = snapshot.suspected_owners(first);
    shared.extend(
        wanted
            .into_iter()
            .flat_map(|one| one.shares())
            .map(str::to_owned),
    );
    Vec::from_iter(shared)
}

/// The managed containers that share with this one directly.
pub fn sharers(name: &str, flavor: &Flavor, steps: &[Step], snapshot: &Snapshot) -> Vec<String> {
    snapshot
        .possible_users(name)
        .filter(|user| {
            let shared = partners(user, flavor, steps, snapshot);
            shared.iter().any(|partner| partner == name)
        })
        .map(str::to_owned)
        .collect()
}

/// Sorts names so that each comes after those that it shares with, and otherwise as they sort.
pub fn owners_first(partners: &BTreeMap<String, Vec<String>>) -> Vec<String> {
    owners_first_among(&Vec::from_iter(partners.keys()), partners)
}

/// As `owners_first`, for names that otherwise keep this order.
pub fn owners_first_among(
    names: &[&String],
    partners: &BTreeMap<String, Vec<String>>,
) -> Vec<String> {
    let mut order = Vec::new();
    let mut entered = BTreeSet::new();
    // Each name is met twice: once to queue its partners, and again once they are placed.
    let mut pending: Vec<(&String, bool)> = names.iter().rev().map(|n| (*n, false)).collect();
    while let Some((name, is_ready)) = pending.pop() {
        if is_ready {
            order.push(name.clone());
        } else if let Some(own) = partners.get(name)
            && entered.insert(name)
        {
            pending.push((name, true));
            pending.extend(own.iter().map(|partner| (partner, false)));
        }
    }
    order
}
