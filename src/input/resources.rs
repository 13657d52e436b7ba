//! What must hold of a resource, and between it and the definitions that use it.

use std::collections::BTreeMap;

use super::diagnostic::Mistake;
use super::links::KeyMistake;
use super::review::Review;
use super::rules::{check_labels, looks_unrendered};
use crate::spec::resource::{Resource, ResourceId, ResourceKind};
use crate::spec::step::Step;
use crate::spec::values::{Network, Scalar};
use crate::syntax::Problem;

/// The longest name that Podman 4.3 takes for a secret.
const LONGEST_SECRET_NAME: usize = 64;

/// Checks a resource whose keys were each read already.
pub fn check(resource: &Resource, review: &mut Review<'_>) {
    // A key that could not be read counts as unset, and to call it missing would mislead.
    let is_whole = review.findings.errors.is_empty();
    match resource.id.kind {
        _ if resource.external => check_external(resource, review),
        ResourceKind::Network => check_network(resource, is_whole, review),
        ResourceKind::Volume => {}
        ResourceKind::Secret => check_secret(resource, is_whole, review),
    }
    check_labels(&resource.labels, review);
    if let Some(value) = &resource.value
        && looks_unrendered(&value.text())
    {
        let problem = Problem::template(review.position("value"));
        review.findings.errors.push(problem);
    }
}

fn check_external(resource: &Resource, review: &mut Review<'_>) {
    let mut keys = Vec::from_iter(resource.canonical().into_keys());
    keys.extend(resource.value.as_ref().map(|_| "value"));
    keys.retain(|key| !["kind", "name", "external"].contains(key));
    for key in keys {
        let message = format!("`{key}` has no effect on an external {}", resource.id.kind);
        review.error(key, message, "remove it, or `external`");
    }
}

fn check_network(network: &Resource, is_whole: bool, review: &mut Review<'_>) {
    let name = network.id.name.as_str();
    let is_mode = matches!(Network::read(name), Some(Network::Namespace(_)));
    if is_mode || ["bridge", "default", "container", "ns"].contains(&name) {
        let message = "Podman gives this name a meaning of its own";
        review.error(
            "name",
            message,
            "rename the file, or give it another `name`",
        );
    }
    let gateways = network.gateway.iter().map(|one| ("gateway", *one, *one));
    let ranges = network.ip_range.iter();
    let ranges = ranges.map(|range| ("ip_range", range.first, range.last));
    for (key, first, last) in gateways.chain(ranges) {
        let mut subnets = network.subnet.iter();
        if is_whole && !subnets.any(|subnet| subnet.contains(first) && subnet.contains(last)) {
            let message = format!("`{key}` lies in none of the network's subnets");
            review.error(key, message, "give a `subnet` that holds it");
        }
    }
}

fn check_secret(secret: &Resource, is_whole: bool, review: &mut Review<'_>) {
    let name = &secret.id.name;
    if name.len() > LONGEST_SECRET_NAME || !name.ends_with(|c: char| c.is_ascii_alphanumeric()) {
        let remedy = "use up to 64 characters, and end in a letter or a digit";
        review.error(
            "name",
            "Podman does not take this name for a secret",
            remedy,
        );
    }
    if is_whole && secret.file.is_some() == secret.value.is_some() {
        let message = "a secret needs either `file` or `value`";
        review.error("file", message, "give one of the two");
    }
}

/// The resources that are defined twice, or after a step that uses them. Each mistake comes with
/// the place of its step in the list, and its entry's name.
pub fn check_across(steps: &[Step]) -> Vec<(usize, String, KeyMistake)> {
    let mut found = Vec::new();
    let mut definers: BTreeMap<&ResourceId, &str> = BTreeMap::new();
    let mut earlier_users: BTreeMap<ResourceId, &str> = BTreeMap::new();
    for (place, step) in steps.iter().enumerate() {
        for definition in &step.definitions {
            let Some(id) = definition.resource_id() else {
                continue;
            };
            let mistake = if let Some(other) = definers.insert(id, &definition.name) {
                let message = format!("`{other}` defines this {} too", id.kind);
                ("name", Mistake::error(message, "keep one of the two"))
            } else if let Some(user) = earlier_users.get(id) {
                let message = format!("`{user}` uses this {} in an earlier step", id.kind);
                (
                    "kind",
                    Mistake::error(message, "move this file to that step"),
                )
            } else {
                continue;
            };
            found.push((place, definition.name.clone(), mistake));
        }
        for definition in &step.definitions {
            for id in ResourceId::used_by(&definition.settings) {
                earlier_users.entry(id).or_insert(&definition.name);
            }
        }
    }
    found
}
