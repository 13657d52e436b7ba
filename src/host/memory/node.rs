//! The node in memory, and what a test can do to it.

use std::cell::{RefCell, RefMut};
use std::collections::BTreeMap;
use std::rc::Rc;
use std::time::Duration;

use chrono::TimeDelta;

use super::images::source_of;
use super::process::Process;
use super::script::KILLED;
use super::world::{Event, HostFile, ImageSpec, World};
use crate::host::container::{ContainerState, Labels};
use crate::host::init::SystemState;
use crate::host::unit::UnitState;
use crate::host::{Host, Result};
use crate::spec::blueprint::Blueprint;
use crate::spec::quadlet::{File, Files};
use crate::spec::realm::{Realm, User};
use crate::spec::resource::{Resource, ResourceId, ResourceKind};
use crate::spec::values::Sensitive;

/// How long after a shutdown begins it stops units and containers.
const SHUTDOWN_DELAY: Duration = Duration::from_millis(200);

/// What a power cut does to a container that was not yet on disk.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Damage {
    /// It had been written after all.
    None,
    /// It is listed as before, cannot start, and is `Broken` when inspected.
    LostLayer,
    /// Only its name is left, in storage.
    Remnant,
}

/// A machine with Podman and systemd. Its clones are the same machine.
///
/// Containers are given by name here. An operator's command on one that does not exist does
/// nothing.
#[derive(Clone)]
pub struct Node(Rc<RefCell<World>>);

impl Default for Node {
    fn default() -> Self {
        Self::of(Realm::system())
    }
}

impl Node {
    fn of(realm: Realm) -> Self {
        Self(Rc::new(RefCell::new(World::new(realm))))
    }

    /// A machine whose Podman and systemd are those of the user `alice`.
    pub fn rootless() -> Self {
        Self::of(Realm::of(User {
            name: "alice".to_owned(),
            uid: 1000,
            gid: 1000,
            home: "/home/alice".to_owned(),
            config_home: "/home/alice/.config".to_owned(),
            state_home: "/home/alice/.local/state".to_owned(),
        }))
    }

    /// Whose Podman and systemd it has.
    pub fn realm(&self) -> Rc<Realm> {
        Rc::clone(&self.0.borrow().realm)
    }

    /// Starts a process, to inject faults into or to kill.
    pub fn process(&self) -> Process {
        Process::start(&self.0)
    }

    /// The node as a new process sees it.
    pub fn host(&self) -> Host {
        self.process().host()
    }

    /// The node as it is now.
    pub(super) fn world(&self) -> RefMut<'_, World> {
        let mut world = self.0.borrow_mut();
        world.catch_up();
        world
    }

    fn with_container(&self, name: &str, act: impl FnOnce(&mut World, &str)) {
        let mut world = self.world();
        if let Some(id) = world.id_of(name) {
            act(&mut world, &id);
        }
    }

    /// Puts an image on the node under a name. An image that had the name stays, without it.
    pub fn tag(&self, reference: &str, image: ImageSpec) {
        self.world().tag(reference, image);
    }

    /// Creates a secret, or gives it new content.
    pub fn rotate_secret(&self, name: &str) {
        let mut world = self.world();
        let secret = Resource::new(ResourceId::new(ResourceKind::Secret, name));
        let content = Sensitive(world.next_id().into_bytes());
        world.resources.remove(&secret.id);
        world.create_resource(&secret, Some(&content)).unwrap();
    }

    /// Creates a resource as another program would.
    pub fn plant_resource(&self, resource: &Resource, content: Option<&Sensitive>) {
        self.world().create_resource(resource, content).unwrap();
    }

    /// `podman network prune`, which removes those that have no container, or `podman secret rm --all`.
    pub fn remove_unused(&self, kind: ResourceKind) {
        let mut world = self.world();
        for found in world.resources_of(kind) {
            let _ = world.remove_resource(&found.resource.id);
        }
    }

    /// Has each timer that is started go off.
    pub fn fire_timers(&self) {
        let mut world = self.world();
        for name in Vec::from_iter(world.units.keys().cloned()) {
            let unit = world.unit(&name);
            if unit.schedule.as_ref().is_some_and(|it| it.is_waiting) && !unit.is_kept_down {
                let _ = world.start_scheduled(&name);
            }
        }
    }

    /// Puts an image in the registry.
    pub fn publish(&self, reference: &str, image: ImageSpec) {
        let registry = &mut self.world().registry;
        registry.insert(source_of(reference, &image), image.clone());
        registry.insert(reference.to_owned(), image);
    }

    /// Has every pull fail, or work again.
    pub fn set_registry_down(&self, is_down: bool) {
        self.world().is_registry_down = is_down;
    }

    /// The ID of the image that a name or an ID means on the node.
    pub fn image_id(&self, reference: &str) -> Option<String> {
        self.world().image_id(reference).cloned()
    }

    /// Writes one of the host's files.
    pub fn write_file(&self, path: &str, content: impl Into<Vec<u8>>) {
        let mut world = self.world();
        let file = HostFile {
            bytes: content.into(),
            modified: world.now(),
            is_open_for_writing: false,
        };
        world.host_files.insert(path.to_owned(), file);
    }

    /// Writes a file in Quadlet's directory or deletes it, and reloads, as an operator would.
    pub fn install_quadlet(&self, path: &str, text: Option<&str>) {
        let mut world = self.world();
        world.quadlet_files.remove(path);
        if let Some(text) = text {
            world
                .quadlet_files
                .insert(path.to_owned(), File::of_text(text.to_owned()));
        }
        world.reload_units();
    }

    /// The files in Quadlet's directory.
    pub fn quadlet_files(&self) -> Files {
        self.world().quadlet_files.clone()
    }

    /// Deletes one of the host's files.
    pub fn delete_file(&self, path: &str) {
        self.world().host_files.remove(path);
    }

    /// Has some program open one of the host's files for writing, or close it.
    pub fn set_open_for_writing(&self, path: &str, is_open: bool) {
        let mut world = self.world();
        let file = world.host_files.get_mut(path).expect("the file exists");
        file.is_open_for_writing = is_open;
    }

    /// While the state directory's disk is full, writes fail, and removals and renames work.
    pub fn set_state_disk_full(&self, is_full: bool) {
        self.world().free_state_bytes = is_full.then_some(0);
    }

    /// Makes reads of a file or a folder of the state directory fail, or work again.
    pub fn set_unreadable(&self, path: &str, is_unreadable: bool) {
        if is_unreadable {
            self.world().unreadable.insert(path.to_owned());
        } else {
            self.world().unreadable.remove(path);
        }
    }

    /// Sets the time of day forward or back. Timers are not affected.
    pub fn step_clock(&self, step: TimeDelta) {
        self.world().clock_offset += step;
    }

    /// Creates a container as another program would, with these labels in place of ours, and gives
    /// its ID. It is not started.
    pub fn plant_container(
        &self,
        blueprint: &Blueprint<'_>,
        labels: BTreeMap<String, String>,
    ) -> Result<String> {
        let mut world = self.world();
        let mut stored = world.build(blueprint)?;
        stored.details.container.labels = Labels::from_labels(labels);
        stored.is_on_disk = true;
        let id = stored.container().id.clone();
        world.add(stored);
        Ok(id)
    }

    /// Leaves a free name in storage alone.
    pub fn plant_remnant(&self, name: &str) -> Result<()> {
        let mut world = self.world();
        world.claim(name)?;
        let id = world.next_id();
        world.remnants.insert(name.to_owned(), id);
        Ok(())
    }

    /// Writes and enables a unit, reloads, and starts it. Of its text, `Wants=`, `Requires=`,
    /// `BindsTo=`, `PartOf=`, `After=`, `Restart=always` and `podman start` count.
    pub fn plant_unit(&self, name: &str, text: &str) -> Result<()> {
        let mut world = self.world();
        world.unit(name).text = Some(text.to_owned());
        world.unit(name).enabled = true;
        world.reload_units();
        world.start_unit(name)
    }

    /// Gives a unit the timer with which the original ran its healthcheck.
    pub fn plant_legacy_timer(&self, unit: &str) {
        self.world().unit(unit).has_legacy_timer = true;
    }

    /// Stops a container, and takes its layer as a power cut would.
    pub fn lose_layer(&self, name: &str) {
        self.with_container(name, |world, id| {
            world.end_run(id, KILLED);
            if let Ok(stored) = world.get(id) {
                stored.has_lost_layer = true;
            }
        });
    }

    /// `podman start`, which may fail.
    pub fn podman_start(&self, name: &str) {
        self.with_container(name, |world, id| drop(world.start_container(id)));
    }

    /// `podman kill`.
    pub fn podman_kill(&self, name: &str) {
        self.with_container(name, |world, id| world.end_run(id, KILLED));
    }

    /// `podman pause`.
    pub fn podman_pause(&self, name: &str) {
        self.with_container(name, |world, id| {
            if let Ok(stored) = world.get(id)
                && stored.container().is_running()
            {
                stored.details.container.state = ContainerState::Paused;
            }
        });
    }

    /// `podman rm -f`, which leaves a container whose namespaces another uses.
    pub fn podman_rm(&self, name: &str) {
        self.with_container(name, |world, id| drop(world.remove_container(id)));
    }

    /// `podman container prune`, which removes those that do not run.
    pub fn prune_containers(&self) {
        let mut world = self.world();
        let ids = Vec::from_iter(world.containers.keys().cloned());
        // A guest is newer than its owner, and must go first.
        for id in ids.iter().rev() {
            if !world.containers[id].container().is_live() {
                let _ = world.remove_container(id);
            }
        }
    }

    /// `podman image prune --all`, which removes those that no container uses.
    pub fn prune_images(&self) {
        let mut world = self.world();
        let used = world.used_images();
        world.images.retain(|id, _| used.contains(id));
        world.tags.retain(|_, id| used.contains(id));
    }

    /// `podman image prune`, which removes those that have neither a name nor a container.
    pub fn prune_unnamed_images(&self) {
        let mut world = self.world();
        let mut spared = world.used_images();
        spared.extend(world.tags.values().cloned());
        world.images.retain(|id, _| spared.contains(id));
    }

    /// `systemctl start`.
    pub fn systemctl_start(&self, unit: &str) -> Result<()> {
        self.world().start_unit(unit)
    }

    /// `systemctl stop`.
    pub fn systemctl_stop(&self, unit: &str) {
        self.world().stop_unit(unit);
    }

    /// `systemctl disable`.
    pub fn systemctl_disable(&self, unit: &str) {
        let mut world = self.world();
        world.unit(unit).enabled = false;
        world.reload_units();
    }

    /// Puts a link to `/dev/null` in place of a unit's file, and reloads.
    pub fn mask(&self, unit: &str) {
        let mut world = self.world();
        world.unit(unit).text = None;
        world.unit(unit).masked = true;
        world.reload_units();
    }

    /// Sets what `Init::system_state` says. Only `Stopping` has an effect: nothing starts.
    pub fn set_system_state(&self, state: SystemState) {
        self.world().system_state = state;
    }

    /// From now on nothing starts, and soon everything is stopped. Processes live until `reboot`.
    pub fn begin_shutdown(&self) {
        self.set_system_state(SystemState::Stopping);
        self.world().schedule(SHUTDOWN_DELAY, Event::StopEverything);
    }

    /// The containers that have started on what a volume holds now, as `name@VERSION`.
    pub fn writers_of(&self, volume: &str) -> Vec<String> {
        self.world()
            .tree(&super::data::volume_dir(volume))
            .writers
            .clone()
    }

    /// Kills every process, shuts down in order, and boots.
    pub fn reboot(&self) {
        self.world().stop_everything();
        self.power_cut(|_| Damage::None);
    }

    /// Ends everything at once, and boots. `damage` is asked, by name, about each container that
    /// was created since the last sync.
    pub fn power_cut(&self, mut damage: impl FnMut(&str) -> Damage) {
        let mut world = self.world();
        for stored in std::mem::take(&mut world.unfinished).into_values() {
            world.add(stored);
        }
        for (id, mut stored) in std::mem::take(&mut world.containers) {
            let container = &mut stored.details.container;
            // Podman's first command after the boot removes what a generated unit had running.
            if stored.removes_itself && container.labels.flavor.is_none() {
                continue;
            }
            if container.is_live() {
                container.state = ContainerState::Created;
                container.start_tick = None;
            }
            if !stored.is_on_disk {
                match damage(&container.name) {
                    Damage::None => {}
                    Damage::LostLayer => stored.has_lost_layer = true,
                    Damage::Remnant => {
                        world.remnants.insert(container.name.clone(), id);
                        continue;
                    }
                }
            }
            stored.is_on_disk = true;
            world.containers.insert(id, stored);
        }
        boot(&mut world);
    }
}

fn boot(world: &mut World) {
    world.processes.clear();
    world.locks.clear();
    world.pending_reload.clear();
    world.events.clear();
    world.sessions.clear();
    world.ticks = 0;
    world.system_state = SystemState::Running;
    let mut enabled = Vec::new();
    for (name, unit) in &mut world.units {
        unit.reset_failed();
        unit.state = UnitState::Inactive;
        unit.main = None;
        if let Some(schedule) = &mut unit.schedule {
            schedule.is_waiting = schedule.is_enabled;
        }
        if unit.enabled {
            enabled.push(name.clone());
        }
    }
    world.reload_units();
    for (name, unit) in &world.units {
        if unit.is_generated_for_boot() && unit.text.is_none() {
            enabled.push(name.clone());
        }
    }
    world.start_units(enabled);
}
