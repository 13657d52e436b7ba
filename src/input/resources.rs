//! What must hold of a resource, and between it and the definitions that use it.

use std::collections::BTreeMap;

use super::links::Mistake;
use super::rules::{Positions, looks_unrendered, reserved_labels};
use crate::spec::resource::{Resource, ResourceId, ResourceKind};
use crate::spec::settings::Findings;
use crate::spec::step::Step;
use crate::spec::values::{Network, Scalar};
use crate::syntax::{Node, Problem};

/// The longest name that Podman 4.3 takes for a secret.
const LONGEST_SECRET_NAME: usize = 64;

/// Adds to `findings` what is wrong with a resource whose keys were each read already.
pub fn check(resource: &Resource, tree: &Node, findings: &mut Findings) {
    let positions = Positions::new(tree);
    let mut mistakes = match resource.id.kind {
        _ if resource.external => external_mistakes(resource),
        ResourceKind::Network => network_mistakes(resource, findings.errors.is_empty()),
        ResourceKind::Volume => Vec::new(),
        ResourceKind::Secret => secret_mistakes(resource, findings.errors.is_empty()),
    };
    mistakes.extend(reserved_labels(&resource.labels));
    for mistake in mistakes {
        let problem = Problem::new(positions.of(mistake.key), mistake.message, mistake.remedy);
        findings.errors.push(problem);
    }
    if let Some(value) = &resource.value
        && looks_unrendered(&value.text())
    {
        findings
            .errors
            .push(Problem::template(positions.of("value")));
    }
}

fn external_mistakes(resource: &Resource) -> Vec<Mistake> {
    let mut keys = Vec::from_iter(resource.canonical().into_keys());
    keys.extend(resource.value.as_ref().map(|_| "value"));
    keys.retain(|key| !["kind", "name", "external"].contains(key));
    let mistake = |key| {
        let message = format!("`{key}` has no effect on an external {}", resource.id.kind);
        Mistake::error(key, message, "remove it, or `external`")
    };
    keys.into_iter().map(mistake).collect()
}

/// `is_whole` says that every key could be read. One that could not reads as unset.
fn network_mistakes(network: &Resource, is_whole: bool) -> Vec<Mistake> {
    let mut mistakes = Vec::new();
    let name = network.id.name.as_str();
    let is_mode = matches!(Network::read(name), Some(Network::Namespace(_)));
    if is_mode || ["bridge", "default", "container", "ns"].contains(&name) {
        let message = "Podman gives this name a meaning of its own".to_owned();
        let remedy = "rename the file, or give it another `name`";
        mistakes.push(Mistake::error("name", message, remedy));
    }
    let gateways = network.gateway.iter().map(|one| ("gateway", *one, *one));
    let ranges = network.ip_range.iter();
    let ranges = ranges.map(|range| ("ip_range", range.first, range.last));
    for (key, first, last) in gateways.chain(ranges) {
        let mut subnets = network.subnet.iter();
        if is_whole && !subnets.any(|subnet| subnet.contains(first) && subnet.contains(last)) {
            let message = format!("`{key}` lies in none of the network's subnets");
            mistakes.push(Mistake::error(
                key,
                message,
                "give a `subnet` that holds it",
            ));
        }
    }
    mistakes
}

fn secret_mistakes(secret: &Resource, is_whole: bool) -> Vec<Mistake> {
    let mut mistakes = Vec::new();
    let name = &secret.id.name;
    if name.len() > LONGEST_SECRET_NAME || !name.ends_with(|c: char| c.is_ascii_alphanumeric()) {
        let message = "Podman does not take this name for a secret".to_owned();
        let remedy = "use up to 64 characters, and end in a letter or a digit";
        mistakes.push(Mistake::error("name", message, remedy));
    }
    if is_whole && secret.file.is_some() == secret.value.is_some() {
        let message = "a secret needs either `file` or `value`".to_owned();
        mistakes.push(Mistake::error("file", message, "give one of the two"));
    }
    mistakes
}

/// The resources that are defined twice, or after a step that uses them. Each mistake comes with
/// the place of its step in the list, and its entry's name.
pub fn check_across(steps: &[Step]) -> Vec<(usize, String, Mistake)> {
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
                Mistake::error("name", message, "keep one of the two")
            } else if let Some(user) = earlier_users.get(id) {
                let message = format!("`{user}` uses this {} in an earlier step", id.kind);
                Mistake::error("kind", message, "move this file to that step")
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
