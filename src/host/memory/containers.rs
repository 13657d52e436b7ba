//! How Podman behaves.

use std::collections::BTreeMap;
use std::rc::Rc;
use std::time::Duration;

use chrono::SubsecRound;

use super::data::volume_dir;
use super::script::{self, KILLED};
use super::world::{Event, ImageSpec, Probing, StoredContainer, World};
use crate::host::container::{Container, ContainerState, Health, Labels};
use crate::host::engine::{self, Details, ExecResult, SET_BY_THE_ENGINE};
use crate::host::init::SystemState;
use crate::host::unit::UnitState;
use crate::host::{Error, ErrorKind, Result};
use crate::spec::blueprint::Blueprint;
use crate::spec::options::Limit;
use crate::spec::settings::Settings;
use crate::spec::values::{ImageVolume, MountSource, Namespace, Network, Port};

/// Even a command that ends at once is seen running by whoever started it.
const SHORTEST_RUN: Duration = Duration::from_millis(10);
const FIRST_PROBE: Duration = Duration::from_millis(100);
const DEFAULT_STOP_TIMEOUT: u64 = 10;
/// The exit code of a container that conmon killed for its timeout.
const TIMED_OUT: i32 = -1;

/// What Podman answers 500 to.
pub fn fault(message: impl Into<String>) -> Error {
    Error::of_kind(ErrorKind::Fault, message)
}

fn no_such_container(name: &str) -> Error {
    Error::of_kind(ErrorKind::NotFound, format!("no such container {name}"))
}

impl StoredContainer {
    /// What is common to a listing and an inspection.
    pub fn container(&self) -> &Container {
        &self.details.container
    }

    /// As a listing shows it.
    pub fn listed(&self) -> Container {
        let mut container = self.container().clone();
        container.started = container.started.trunc_subsecs(0);
        if !container.is_running() {
            container.health = Health::None;
        }
        container.was_healthy = container.health == Health::Healthy;
        container
    }

    /// As an inspection shows it.
    pub fn inspected(&self) -> Details {
        let mut container = self.listed();
        if self.has_lost_layer {
            container.state = ContainerState::Broken;
            return Details {
                container,
                ..Details::default()
            };
        }
        container.started = self.container().started;
        if !container.is_running() {
            let last_probe = self.details.last_probe.as_ref();
            container.was_healthy = last_probe.is_some_and(|probe| probe.exit_code == 0);
        }
        Details {
            container,
            ..self.details.clone()
        }
    }
}

impl World {
    /// The container with this ID.
    pub fn get(&mut self, id: &str) -> Result<&mut StoredContainer> {
        let found = self.containers.get_mut(id);
        found.ok_or_else(|| no_such_container(id))
    }

    /// The container with this name.
    pub fn named(&self, name: &str) -> Option<&StoredContainer> {
        let mut containers = self.containers.values();
        containers.find(|stored| stored.container().name == name)
    }

    /// The ID of the container with this name.
    pub fn id_of(&self, name: &str) -> Option<String> {
        Some(self.named(name)?.container().id.clone())
    }

    /// Fails unless a name is free. A create that was still going on gets there first.
    pub fn claim(&mut self, name: &str) -> Result<()> {
        self.finish_create(name);
        if self.named(name).is_some() || self.remnants.contains_key(name) {
            let message = format!("{name}: that name is already in use");
            return Err(Error::of_kind(ErrorKind::NameInUse, message));
        }
        Ok(())
    }

    /// Works out a new container, which `add` then puts on the node.
    pub fn build(&mut self, blueprint: &Blueprint<'_>) -> Result<StoredContainer> {
        let definition = blueprint.definition();
        let settings = &definition.settings;
        let image_name = definition.image().unwrap_or_default();
        let reference = blueprint.image_id.as_deref().unwrap_or(image_name);
        let Some(image_id) = self.image_id(reference).cloned() else {
            let message = format!("{reference}: image not known");
            return Err(Error::of_kind(ErrorKind::NotFound, message));
        };
        let image = Rc::clone(&self.images[&image_id]);
        let mut owners = BTreeMap::new();
        for owner in settings.namespace_owners() {
            owners.insert(self.shared(blueprint, owner)?.container().id.clone(), 0);
        }
        let mounts = self.mounts(blueprint, &image)?;
        self.claim(blueprint.name)?;

        let mut command = [&settings.entrypoint.0[..], &settings.command.0].concat();
        command.retain(|word| !word.is_empty());
        if command.is_empty() {
            command.clone_from(&image.command);
        }
        let container = Container {
            id: self.next_id(),
            name: blueprint.name.to_owned(),
            image: image_name.to_owned(),
            image_id,
            created: self.now(),
            labels: Labels::from_labels(blueprint.labels()),
            ..Container::default()
        };
        let timeout = definition.timeout().and_then(Limit::duration);
        let mut stored = StoredContainer {
            details: Details {
                owners: owners.keys().cloned().collect(),
                ..details(blueprint, container, &mounts)
            },
            command,
            image,
            mounts,
            owners,
            ports: published_ports(settings),
            addresses: BTreeMap::new(),
            secret_variables: BTreeMap::new(),
            delivered: BTreeMap::new(),
            removes_itself: blueprint.revision.removes_itself(),
            timeout: timeout.filter(|_| blueprint.revision.is_unattended_job()),
            probing: probing(settings),
            starts: 0,
            reloads: 0,
            outcome: None,
            is_on_disk: false,
            has_lost_layer: false,
            has_sockets: false,
        };
        self.equip(&mut stored, blueprint)?;
        Ok(stored)
    }

    fn shared(&self, blueprint: &Blueprint<'_>, name: &str) -> Result<&StoredContainer> {
        let found = match blueprint.shared_ids.get(name) {
            Some(id) => self.containers.get(id),
            None => self.named(name),
        };
        found.ok_or_else(|| fault(format!("looking up {name}: no such container")))
    }

    /// A definition's mounts outrank those of `volumes_from`, and those outrank the image's.
    fn mounts(
        &mut self,
        blueprint: &Blueprint<'_>,
        image: &ImageSpec,
    ) -> Result<BTreeMap<String, Option<String>>> {
        let settings = &blueprint.definition().settings;
        let inherited = &blueprint.inherited_volumes;
        let mut mounts = BTreeMap::new();
        for source in &settings.volumes_from {
            mounts.extend(self.shared(blueprint, &source.container)?.mounts.clone());
        }
        for (destination, volume) in inherited {
            mounts.insert(destination.clone(), Some(volume.clone()));
        }
        for mount in settings.all_mounts() {
            let volume = match mount.source {
                MountSource::Host(path) if !self.has_path(&path) => {
                    return Err(fault(format!("statfs {path}: no such file or directory")));
                }
                MountSource::Host(_) | MountSource::Tmpfs => None,
                MountSource::Named(name) => Some(name),
                MountSource::Anonymous => {
                    let old = inherited.get(&mount.destination).cloned();
                    Some(old.unwrap_or_else(|| self.next_id()))
                }
            };
            mounts.insert(mount.destination, volume);
        }
        if matches!(settings.image_volume, None | Some(ImageVolume::Anonymous)) {
            for path in &image.volumes {
                let entry = mounts.entry(path.clone());
                entry.or_insert_with(|| Some(self.next_id()));
            }
        }
        Ok(mounts)
    }

    /// Puts a container on the node, and makes its volumes.
    pub fn add(&mut self, stored: StoredContainer) {
        self.volumes
            .extend(stored.mounts.values().flatten().cloned());
        self.containers
            .insert(stored.container().id.clone(), stored);
    }

    /// Finishes a create whose client has gone, if there is one for this name.
    pub fn finish_create(&mut self, name: &str) {
        if let Some(stored) = self.unfinished.remove(name) {
            self.add(stored);
        }
    }

    /// Why the runtime would not start a container now.
    pub fn refusal(&self, stored: &StoredContainer) -> Option<Error> {
        if stored.has_lost_layer {
            return Some(fault("mounting storage: no such file or directory"));
        }
        if self.system_state == SystemState::Stopping {
            return Some(fault("creating its scope: the transaction is destructive"));
        }
        let others = self.containers.values();
        let live = others.filter(|other| other.container().is_live());
        for taken in live.flat_map(|other| &other.ports) {
            if stored.ports.iter().any(|port| clash(port, taken)) {
                return Some(fault(format!("{taken}: bind: address already in use")));
            }
        }
        if !script::can_start(&stored.command) {
            let program = &stored.command[0];
            return Some(fault(format!("executable file `{program}` not found")));
        }
        self.prepare_start(stored).err()
    }

    /// Starts a container, and first those whose namespaces it uses.
    pub fn start_container(&mut self, id: &str) -> Result<()> {
        let stored = self.get(id)?;
        match stored.container().state {
            ContainerState::Running => return Ok(()),
            ContainerState::Paused => return Err(fault("container state improper")),
            _ => {}
        }
        let mut owners = stored.owners.clone();
        for (owner, run) in &mut owners {
            let started = self.start_container(owner);
            started.map_err(|error| fault(format!("starting a dependency: {error}")))?;
            *run = self.containers[owner].starts;
        }
        if let Some(error) = self.refusal(&self.containers[id]) {
            if self.containers[id].removes_itself {
                self.remove_with_volumes(id);
                return Err(Error::new(error.message));
            }
            return Err(error);
        }
        let variables = self.prepare_start(&self.containers[id])?;
        self.get(id)?.delivered.extend(variables);
        self.get(id)?.owners = owners;
        self.begin_run(id);
        Ok(())
    }

    fn begin_run(&mut self, id: &str) {
        let stored = &self.containers[id];
        let outcome = self.judge(stored, &stored.command);
        let name = stored.container().base_name();
        let mut all = self.containers.values().map(StoredContainer::container);
        let overlaps = all.any(|other| other.is_live() && other.base_name() == name);
        let run = stored.starts + 1;
        let timeout = stored.timeout;
        let has_probe = !stored.details.probe.is_empty();
        let (name, volumes) = (name.to_owned(), stored.details.written_volumes.clone());
        let version = stored
            .details
            .environment
            .get("VERSION")
            .cloned()
            .unwrap_or_default();
        for volume in volumes {
            self.tree(&volume_dir(&volume))
                .writers
                .push(format!("{name}@{version}"));
        }
        self.count_run(name, overlaps);

        // Whichever of the two ends comes second lapses.
        for (delay, code) in [(outcome.duration, outcome.exit_code), (timeout, TIMED_OUT)] {
            if let Some(delay) = delay {
                let id = id.to_owned();
                self.schedule(delay.max(SHORTEST_RUN), Event::Exit { id, run, code });
            }
        }
        if has_probe {
            let id = id.to_owned();
            self.schedule(FIRST_PROBE, Event::Probe { id, run });
        }

        self.ticks += 1;
        let now = self.now();
        let stored = self.containers.get_mut(id).expect("it was there just now");
        stored.starts = run;
        stored.has_sockets = false;
        stored.outcome = Some(outcome);
        stored.probing.failures = 0;
        stored.probing.counts_from = self.time + stored.probing.start_period;
        let container = &mut stored.details.container;
        container.state = ContainerState::Running;
        container.exit_code = 0;
        container.started = now;
        container.start_tick = Some(self.ticks);
        if has_probe {
            container.health = Health::Starting;
        }
    }

    /// Whether a container is still in this run.
    pub fn is_in_run(&self, id: &str, run: u32) -> bool {
        let stored = self.containers.get(id);
        stored.is_some_and(|stored| stored.starts == run && stored.container().is_live())
    }

    /// Sends a container its stop signal.
    pub fn stop_container(&mut self, id: &str) {
        let outcome = self.containers.get(id).and_then(|c| c.outcome.as_ref());
        if let Some(outcome) = outcome {
            self.end_run(id, outcome.exit_code_when_stopped);
        }
    }

    /// Ends a container's processes, if it has any, and tells the unit that watches it.
    pub fn end_run(&mut self, id: &str, exit_code: i32) {
        let Some(stored) = self.containers.get_mut(id) else {
            return;
        };
        let container = &mut stored.details.container;
        if !container.is_live() {
            return;
        }
        container.state = ContainerState::Exited;
        container.exit_code = exit_code;
        container.start_tick = None;
        if stored.removes_itself {
            self.remove_with_volumes(id);
        }
        self.sessions.retain(|_, session| session.container != id);
        let watcher = self
            .units
            .iter()
            .find(|(_, unit)| unit.state == UnitState::Active && unit.main.as_deref() == Some(id));
        if let Some((name, _)) = watcher {
            self.unit_ended(&name.clone(), exit_code);
        }
    }

    /// Removes a container by force, and leaves its volumes.
    pub fn remove_container(&mut self, id: &str) -> Result<()> {
        let mut all = self.containers.values();
        if let Some(guest) = all.find(|other| other.owners.contains_key(id)) {
            return Err(fault(format!(
                "it has dependent containers which must be removed before it: {}",
                guest.container().id
            )));
        }
        if let Some(stored) = self.containers.get_mut(id) {
            stored.removes_itself = false;
        }
        self.end_run(id, KILLED);
        self.containers.remove(id);
        Ok(())
    }

    /// Removes a container, and the anonymous volumes that no other uses.
    pub fn remove_with_volumes(&mut self, id: &str) {
        let Some(removed) = self.containers.remove(id) else {
            return;
        };
        for volume in removed.details.anonymous_volumes.values() {
            let mut used = self.containers.values().flat_map(|c| c.mounts.values());
            if !used.any(|other| other.as_ref() == Some(volume)) {
                self.volumes.remove(volume);
            }
        }
    }

    /// Runs a container's healthcheck once.
    pub fn probe(&mut self, id: &str) {
        let stored = &self.containers[id];
        let outcome = self.judge(stored, &stored.details.probe);
        let stored = self.containers.get_mut(id).expect("it was there just now");
        let health = &mut stored.details.container.health;
        if outcome.exit_code == 0 {
            stored.probing.failures = 0;
            *health = Health::Healthy;
        } else if self.time >= stored.probing.counts_from {
            stored.probing.failures += 1;
            if stored.probing.failures >= stored.probing.retries {
                *health = Health::Unhealthy;
            }
        }
        stored.details.last_probe = Some(ExecResult {
            exit_code: outcome.exit_code,
            output: outcome.output,
        });
    }

    /// Starts a prepared command.
    pub fn start_exec(&mut self, id: &str) -> Result<()> {
        let Some(session) = self.sessions.get(id) else {
            return Err(Error::new("cannot run the command: no such exec session"));
        };
        let stored = &self.containers[&session.container];
        let outcome = self.judge(stored, &session.command);
        let name = format!(
            "{} {}",
            stored.container().base_name(),
            session.command.join(" ")
        );
        let overlaps = self.sessions.values().any(|other| {
            other.is_running
                && other.container == session.container
                && other.command == session.command
        });
        self.count_run(name, overlaps);
        let duration = outcome.duration.map(|duration| duration.max(SHORTEST_RUN));
        if let Some(duration) = duration {
            let session = id.to_owned();
            self.schedule(duration, Event::ExecEnd { session });
        }
        let session = self.sessions.get_mut(id).expect("it was there just now");
        session.is_running = true;
        session.ends_at = duration.map(|duration| self.time + duration);
        session.result = ExecResult {
            exit_code: outcome.exit_code,
            output: outcome.output,
        };
        Ok(())
    }
}

fn details(
    blueprint: &Blueprint<'_>,
    container: Container,
    mounts: &BTreeMap<String, Option<String>>,
) -> Details {
    let mut details = Details {
        container,
        stop_timeout: blueprint.stop_timeout().unwrap_or(DEFAULT_STOP_TIMEOUT),
        mount_points: mounts.keys().cloned().collect(),
        written_volumes: mounts.values().flatten().cloned().collect(),
        mounted: Vec::from_iter(mounts.iter().filter_map(|(place, volume)| {
            Some(engine::Mounted {
                source: volume_dir(volume.as_ref()?).display().to_string(),
                volume: volume.clone(),
                destination: place.clone(),
                is_writable: true,
                seen_at: None,
            })
        })),
        published: published_ports(&blueprint.definition().settings),
        environment: blueprint.revision.environment(),
        memory_limit: blueprint.definition().settings.mem_limit.map(|size| size.0),
        ..Details::default()
    };
    for name in SET_BY_THE_ENGINE {
        details.environment.remove(name);
    }
    if blueprint.has_healthcheck() {
        details.probe = engine::probe_command(&blueprint.definition().settings.healthcheck.0);
    }
    for (path, volume) in mounts {
        if let Some(volume) = volume
            && engine::is_anonymous_volume(volume)
        {
            details
                .anonymous_volumes
                .insert(path.clone(), volume.clone());
        }
    }
    details
}

fn probing(settings: &Settings) -> Probing {
    let interval = settings.healthcheck_interval;
    let start_period = settings.healthcheck_start_period;
    Probing {
        interval: interval.map_or(Duration::from_secs(30), |span| span.0),
        start_period: start_period.map_or(Duration::ZERO, |span| span.0),
        retries: settings.healthcheck_retries.unwrap_or(3),
        ..Probing::default()
    }
}

/// Ports mean nothing in the host's network, in another container's, or in none.
fn published_ports(settings: &Settings) -> Vec<Port> {
    match settings.net.first() {
        Some(Network::Namespace(Namespace::Container(_))) => Vec::new(),
        Some(Network::Namespace(Namespace::Mode(mode))) if mode == "host" || mode == "none" => {
            Vec::new()
        }
        _ => settings.ports.clone(),
    }
}

fn clash(one: &Port, other: &Port) -> bool {
    let Some((first, second)) = one.host_port.zip(other.host_port) else {
        return false;
    };
    let overlap = first.max(second) - first < one.count && first.max(second) - second < other.count;
    let addresses = one.host_ip.zip(other.host_ip);
    overlap && one.protocol == other.protocol && addresses.is_none_or(|(a, b)| a == b)
}
