//! What a container needs of the node, and would not find.

use std::collections::BTreeMap;
use std::path::Path;

use super::Snapshot;
use crate::host::{Host, Result};
use crate::spec::definition::Definition;
use crate::spec::resource::{ResourceId, ResourceKind};
use crate::spec::revision::Revision;
use crate::spec::values::Mount;
use crate::state::{State, Transaction};

/// A message for each host path that a container needs and that does not exist.
pub fn missing_paths(host: &Host, definition: &Definition) -> Vec<String> {
    missing_paths_but(host, definition, &[])
}

/// Those of a container's missing paths that its creation makes.
pub fn paths_to_make(host: &Host, definition: &Definition) -> Vec<String> {
    let mut paths = definition.footprint().needed_paths(&host.realm);
    paths.retain(|path| definition.makes_path(path) && !host.files.exists(Path::new(path)));
    paths
}

/// The same for a revision that is restored, and so needs nothing that has a stored copy or has moved.
pub fn missing_paths_to_restore(host: &Host, revision: &Revision, state: &State) -> Vec<String> {
    let mut stored = revision.config_inputs();
    stored.retain(|(_, digest)| state.stored_inputs.contains(*digest));
    let moved = moved_sources(host, revision, state);
    let spared = stored
        .into_iter()
        .map(|(path, _)| path)
        .chain(moved.keys().map(String::as_str));
    missing_paths_but(host, &revision.definition, &Vec::from_iter(spared))
}

/// The bind sources of a Compose service's earlier version that are gone, each with what the later version mounts
/// in its place. A project's paths are relative, so all of them change when its directory is renamed.
pub fn moved_sources(host: &Host, earlier: &Revision, state: &State) -> BTreeMap<String, String> {
    let exists = |path: &&str| host.files.exists(Path::new(path));
    let tried = state
        .transaction_of(earlier.name())
        .into_iter()
        .flat_map(Transaction::services);
    let applied = state
        .record(&earlier.config_id, earlier.name())
        .map(|it| &it.revision);
    let later = tried
        .chain(applied)
        .filter(|it| it.name() == earlier.name() && it.definition.service.is_some());
    let later = Vec::from_iter(later.flat_map(|it| it.definition.settings.all_mounts()));
    let mut moved = BTreeMap::new();
    for mount in earlier.definition.settings.all_mounts() {
        let mut successors = later
            .iter()
            .filter(|it| it.destination == mount.destination)
            .filter_map(Mount::host_path);
        if let Some(lost) = mount.host_path().filter(|it| !exists(it))
            && let Some(now) = successors.find(exists)
        {
            moved.insert(lost.to_owned(), now.to_owned());
        }
    }
    moved
}

/// The same, but for what is at or below these paths.
pub fn missing_paths_but(host: &Host, definition: &Definition, spared: &[&str]) -> Vec<String> {
    let paths = definition.footprint().needed_paths(&host.realm).into_iter();
    paths
        .filter(|path| {
            !host.files.exists(Path::new(path))
                && !spared.iter().any(|it| Path::new(path).starts_with(it))
        })
        .map(|path| {
            format!("the host path {path} does not exist: create it, or correct the definition")
        })
        .collect()
}

/// The secrets that a container names and that the node lacks.
pub fn missing_secrets(definition: &Definition, snapshot: &Snapshot) -> Vec<ResourceId> {
    let mut missing = Vec::new();
    for secret in &definition.settings.secrets {
        if snapshot.secret(&secret.source).is_none() {
            missing.push(ResourceId::new(ResourceKind::Secret, &secret.source));
        }
    }
    missing
}

/// The networks that a container names and that the node lacks.
pub async fn missing_networks(host: &Host, definition: &Definition) -> Result<Vec<ResourceId>> {
    let mut missing = Vec::new();
    for name in definition.footprint().needed_networks() {
        if lacks_network(host, &name).await? {
            missing.push(ResourceId::new(ResourceKind::Network, &name));
        }
    }
    Ok(missing)
}

/// Whether no network of the node answers to this name.
pub async fn lacks_network(host: &Host, name: &str) -> Result<bool> {
    // These two stand for the node's default network.
    let is_default = name == "bridge" || name == "default";
    Ok(!is_default && !host.engine.has_network(name).await?)
}

/// What to say of a network or a secret that this definition needs, and that is missing.
pub fn absence(id: &ResourceId, definition: &Definition) -> String {
    let ResourceId { kind, name } = id;
    let remedy = match definition.generated_unit() {
        Some(_) => format!("create it with `podman {kind} create`, or correct the name"),
        None => format!("give it a file that says `kind: {kind}`"),
    };
    format!("there is no {kind} {name}: {remedy}")
}

/// What a new container needs of the engine's storage, with a margin.
const ROOM_TO_START: u64 = 4 << 20;

/// The problem, if the engine has no room for a container.
pub async fn full_storage(host: &Host) -> Result<Option<String>> {
    let is_full = host.engine.free_space().await? < ROOM_TO_START;
    Ok(is_full.then(|| "Podman's storage is full: make room, and try again".to_owned()))
}
