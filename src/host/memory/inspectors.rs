//! What a test can see of the node in memory, with no process and no `await`.

use std::collections::{BTreeMap, BTreeSet};

use super::node::Node;
use super::world::{Call, StoredContainer, World};
use crate::host::container::Container;
use crate::host::resource::Existing;
use crate::host::unit::Unit;
use crate::spec::resource::ResourceId;
use crate::spec::revision::Variables;

/// All there is to know of a container.
#[derive(Clone, Debug)]
pub struct ContainerView {
    /// As an inspection gives it.
    pub container: Container,
    pub environment: Variables,
    /// Its image's `/version`.
    pub version: String,
    /// Its volumes, named and anonymous, by mount point.
    pub volumes: BTreeMap<String, String>,
    /// What it has of secrets and `files`, by the variable or the file that holds each.
    pub delivered: BTreeMap<String, String>,
    pub starts: u32,
    /// How often its unit has sent it the reload signal.
    pub reloads: u32,
    /// It runs in the namespaces of a container that has since stopped or restarted.
    pub is_cut_off: bool,
    /// Whether it would outlive a power cut.
    pub is_on_disk: bool,
}

fn view(world: &World, stored: &StoredContainer) -> ContainerView {
    let mounts = stored.mounts.iter();
    let volumes = mounts.filter_map(|(path, volume)| Some((path.clone(), volume.clone()?)));
    let mut owners = stored.owners.iter();
    let has_lost_owner = owners.any(|(owner, run)| !world.is_in_run(owner, *run));
    ContainerView {
        container: stored.inspected().container,
        environment: stored.details.environment.clone(),
        version: stored.image.version.clone(),
        volumes: volumes.collect(),
        delivered: stored.delivered.clone(),
        starts: stored.starts,
        reloads: stored.reloads,
        is_cut_off: stored.container().is_live() && has_lost_owner,
        is_on_disk: stored.is_on_disk,
    }
}

impl Node {
    /// Every container, by name.
    pub fn containers(&self) -> BTreeMap<String, ContainerView> {
        let world = self.world();
        let all = world.containers.values();
        all.map(|stored| (stored.container().name.clone(), view(&world, stored)))
            .collect()
    }

    /// The container with this name.
    pub fn container(&self, name: &str) -> Option<ContainerView> {
        let world = self.world();
        Some(view(&world, world.named(name)?))
    }

    /// The names that are in storage alone.
    pub fn remnants(&self) -> BTreeSet<String> {
        self.world().remnants.keys().cloned().collect()
    }

    /// Every unit, ours and the host's, with `restarts` and `failure` filled in.
    pub fn units(&self) -> BTreeMap<String, Unit> {
        let mut units = BTreeMap::new();
        for (name, stored) in &self.world().units {
            if stored.exists() {
                let unit = Unit {
                    restarts: stored.restarts,
                    failure: stored.failure,
                    ..stored.listed()
                };
                units.insert(name.clone(), unit);
            }
        }
        units
    }

    /// The networks and secrets, and the volumes that were created on purpose.
    pub fn resources(&self) -> BTreeMap<ResourceId, Existing> {
        self.world().resources.clone()
    }

    /// The names of the volumes that exist.
    pub fn volumes(&self) -> BTreeSet<String> {
        self.world().volumes.clone()
    }

    /// How often an entry's containers have started, under its name or a swap container's. An exec
    /// goes by its container and its command, as in `web echo hello`.
    pub fn runs(&self, name: &str) -> u32 {
        self.world().runs.get(name).copied().unwrap_or(0)
    }

    /// The names, as `runs` takes them, of which two copies have ever run at once.
    pub fn overlaps(&self) -> BTreeSet<String> {
        self.world().overlaps.clone()
    }

    /// The files of the state directory, by relative path.
    pub fn state_files(&self) -> BTreeMap<String, Vec<u8>> {
        self.world().state_files.clone()
    }

    /// The changes that processes have asked for since this was last called, failed ones too. One
    /// that an injected fault prevented is left out.
    pub fn take_calls(&self) -> Vec<Call> {
        std::mem::take(&mut self.world().calls)
    }

    /// The alerts since this was last asked, each as `event:name`.
    pub fn take_alerts(&self) -> String {
        let launched = std::mem::take(&mut self.world().launched);
        let objects = launched
            .iter()
            .map(|it| serde_json::from_str::<serde_json::Value>(&it.input).unwrap());
        Vec::from_iter(objects.map(|it| format!("{}:{}", it["event"], it["name"]).replace('"', "")))
            .join(" ")
    }

    /// Whether a process has left a guard.
    pub fn has_guard(&self) -> bool {
        !self.world().guarded.is_empty()
    }
}
