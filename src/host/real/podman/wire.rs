//! The parts of Podman's answers that are used. Any list or mapping in them may be null.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use chrono::{DateTime, Utc};
use serde::Deserialize;
use serde::de::IgnoredAny;

use super::{errors, process};
use crate::host::container::{Container, ContainerState, Health, Labels};
use crate::host::engine::{self, Details, ExecResult, ExecState, SET_BY_THE_ENGINE};
use crate::spec::blueprint::{Addresses, Blueprint, Endpoint, IdMaps, Volumes};
use crate::spec::compose;
use crate::spec::revision::Variables;
use crate::spec::values::{Port, Scalar};

/// A container in a listing.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub struct Listed {
    pub id: String,
    names: Option<Vec<String>>,
    command: Option<Vec<String>>,
    image: String,
    #[serde(rename = "ImageID")]
    image_id: String,
    pub labels: Option<BTreeMap<String, String>>,
    state: String,
    /// Its health.
    status: String,
    exit_code: i32,
    exited: bool,
    pid: u32,
    created: DateTime<Utc>,
    started_at: i64,
    networks: Option<Vec<String>>,
    pod_name: String,
    is_infra: bool,
}

/// A container in full.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub struct Inspected {
    id: String,
    name: String,
    image: String,
    image_name: String,
    created: DateTime<Utc>,
    state: InspectedState,
    process_label: String,
    config: Config,
    mounts: Option<Vec<Mount>>,
    graph_driver: Option<GraphDriver>,
    dependencies: Option<Vec<String>>,
    host_config: HostConfig,
    network_settings: Option<NetworkSettings>,
    pub is_infra: bool,
    /// The ID of its pod.
    pub pod: String,
}

/// A pod.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub struct Pod {
    pub create_command: Vec<String>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
struct NetworkSettings {
    networks: Option<BTreeMap<String, Option<InspectedEndpoint>>>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct InspectedEndpoint {
    #[serde(rename = "IPAddress")]
    ipv4: String,
    #[serde(rename = "GlobalIPv6Address")]
    ipv6: String,
    #[serde(rename = "MacAddress")]
    mac: String,
}

impl NetworkSettings {
    fn addresses(self) -> Addresses {
        let mut all = Addresses::new();
        for (network, endpoint) in self.networks.unwrap_or_default() {
            let InspectedEndpoint { ipv4, ipv6, mac } = endpoint.unwrap_or_default();
            let ips = Vec::from_iter([ipv4, ipv6].iter().flat_map(|it| it.parse()));
            if !ips.is_empty() {
                let mac = Some(mac).filter(|it| !it.is_empty());
                all.insert(network, Endpoint { ips, mac });
            }
        }
        all
    }
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
struct HostConfig {
    memory: i64,
    network_mode: String,
    #[serde(rename = "IDMappings")]
    id_mappings: Option<IdMappings>,
    /// By the container's port, as in `80/tcp`.
    port_bindings: Option<BTreeMap<String, Option<Vec<PortBinding>>>>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
struct PortBinding {
    host_ip: String,
    host_port: String,
}

impl HostConfig {
    fn published(&self) -> Vec<Port> {
        let mut ports = Vec::new();
        for (inner, bindings) in self.port_bindings.iter().flatten() {
            for PortBinding { host_ip, host_port } in bindings.iter().flatten() {
                ports.extend(Port::read(&match host_ip.as_str() {
                    "" => format!("{host_port}:{inner}"),
                    ip => format!("{ip}:{host_port}:{inner}"),
                }));
            }
        }
        ports
    }
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
struct IdMappings {
    uid_map: Option<Vec<String>>,
    gid_map: Option<Vec<String>>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
struct InspectedState {
    status: String,
    exit_code: i32,
    started_at: DateTime<Utc>,
    finished_at: DateTime<Utc>,
    pid: u32,
    health: Option<HealthLog>,
    error: String,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
struct HealthLog {
    status: String,
    log: Option<Vec<Probe>>,
}

impl HealthLog {
    /// Podman 4 carries the count of failures over a restart, so that one more makes a container unhealthy while it
    /// is still starting. Says whether that may have happened. The log has only the last five probes.
    fn counts_earlier_failures(&self, started: DateTime<Utc>, retries: u32) -> bool {
        let probes = self.log.as_deref().unwrap_or_default();
        let is_earlier = |it: &Probe| {
            it.start
                .parse::<DateTime<Utc>>()
                .is_ok_and(|time| time < started)
        };
        let own = probes.iter().rev().position(is_earlier);
        own.is_some_and(|own| own < retries as usize)
    }
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
struct Probe {
    start: String,
    exit_code: i32,
    output: String,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
struct Config {
    labels: Option<BTreeMap<String, String>>,
    env: Option<Vec<String>>,
    stop_timeout: u64,
    create_command: Option<Vec<String>>,
    healthcheck: Option<Healthcheck>,
    secrets: Option<Vec<MountedSecret>>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
struct MountedSecret {
    name: String,
}

/// A container's or an image's healthcheck. Its times are in nanoseconds, and zero is no value.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub struct Healthcheck {
    pub test: Option<Vec<String>>,
    pub interval: u64,
    pub timeout: u64,
    pub start_period: u64,
    pub retries: u32,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
struct Mount {
    name: String,
    source: String,
    destination: String,
    #[serde(rename = "RW")]
    is_writable: bool,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
struct GraphDriver {
    name: String,
    data: Option<BTreeMap<String, PathBuf>>,
}

/// An image, listed or in full.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub struct Image {
    pub id: String,
    names: Option<Vec<String>>,
    /// An inspection has these in place of `names`.
    repo_tags: Option<Vec<String>>,
    repo_digests: Option<Vec<String>>,
    config: Option<ImageConfig>,
    pub healthcheck: Option<Healthcheck>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
struct ImageConfig {
    volumes: Option<BTreeMap<String, IgnoredAny>>,
}

/// An exec session.
#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct Exec {
    running: bool,
    exit_code: i32,
}

/// What Podman says of itself.
#[derive(Deserialize)]
pub struct Info {
    pub store: StoreInfo,
}

/// What Podman says of its storage.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct StoreInfo {
    pub graph_root: PathBuf,
}

impl Listed {
    /// Its one name.
    pub fn name(&self) -> &str {
        self.names
            .iter()
            .flatten()
            .next()
            .map_or("", String::as_str)
    }

    /// Whether it is in storage alone. For one of Buildah's, the command is `buildah`.
    pub fn is_remnant(&self) -> bool {
        self.state == "storage" && self.command.iter().flatten().eq(["storage"])
    }

    /// Whether it is as a create from this blueprint leaves a container. The labels hold the
    /// fingerprint or the whole definition.
    pub fn is_fresh_from(&self, blueprint: &Blueprint<'_>) -> bool {
        let Some(labels) = &self.labels else {
            return false;
        };
        let has_labels = blueprint
            .labels()
            .iter()
            .all(|(key, value)| labels.get(key) == Some(value));
        let image_id = blueprint.image_id.as_ref();
        has_labels && self.started_at <= 0 && image_id.is_none_or(|id| *id == self.image_id)
    }
}

impl From<Listed> for Container {
    fn from(listed: Listed) -> Self {
        // After a boot, Podman 5 says that whatever was running exited with 0. Podman 4.3 says
        // `created`, and so does this.
        let was_cut_off = listed.state == "exited" && listed.exit_code == 0 && !listed.exited;
        let state = if was_cut_off {
            ContainerState::Created
        } else {
            state(&listed.state)
        };
        let health = health_in(state, &listed.status);
        let name = listed.name().to_owned();
        Self {
            name,
            id: listed.id,
            state,
            exit_code: listed.exit_code,
            health,
            was_healthy: health == Health::Healthy,
            image: listed.image,
            image_id: listed.image_id,
            created: listed.created,
            started: DateTime::from_timestamp(listed.started_at, 0).unwrap_or_default(),
            start_tick: process::start_tick(listed.pid),
            networks: listed.networks.unwrap_or_default(),
            pod: Some(listed.pod_name).filter(|name| !name.is_empty() && !listed.is_infra),
            labels: labels(listed.labels, listed.pid),
        }
    }
}

impl Inspected {
    /// Its labels, as Podman has them.
    pub fn labels_mut(&mut self) -> Option<&mut BTreeMap<String, String>> {
        self.config.labels.as_mut()
    }

    /// The directory of its own layer, which is `STORAGE/overlay/LAYER`.
    fn layer_dir(&self) -> Option<&Path> {
        let driver = self.graph_driver.as_ref()?;
        if driver.name != "overlay" {
            return None;
        }
        driver.data.as_ref()?.get("UpperDir")?.parent()
    }

    /// Where Podman keeps images and containers, if this answer shows that.
    pub fn storage_dir(&self) -> Option<&Path> {
        self.layer_dir()?.parent()?.parent()
    }

    /// Whether a power cut has taken the files that tie its layer to its image.
    fn has_lost_its_layer(&self) -> bool {
        // Podman fails on a directory that is gone, so one that is not here is only out of view.
        let Some(dir) = self.layer_dir().filter(|dir| dir.is_dir()) else {
            return false;
        };
        ["lower", "link"]
            .iter()
            .any(|name| match dir.join(name).metadata() {
                Ok(file) => file.len() == 0,
                Err(cause) => cause.kind() == std::io::ErrorKind::NotFound,
            })
    }

    /// A guest is shown with its owner's networks, and any other mode as a network of that name.
    fn networks(&self) -> Vec<String> {
        let settings = self.network_settings.as_ref();
        match settings.and_then(|settings| settings.networks.as_ref()) {
            Some(networks) if self.host_config.network_mode == "bridge" => {
                networks.keys().cloned().collect()
            }
            _ => Vec::new(),
        }
    }

    fn container_state(&self) -> ContainerState {
        let state = state(&self.state.status);
        let is_live = matches!(state, ContainerState::Running | ContainerState::Paused);
        if !is_live && self.has_lost_its_layer() {
            return ContainerState::Broken;
        }
        // As in a listing, a first run that a power cut ended is not an exit with 0. After a later
        // run only the listing tells, since an end may be stamped before its own start.
        let has_ever_ended = self.state.finished_at > DateTime::UNIX_EPOCH;
        if self.state.status == "exited" && self.state.exit_code == 0 && !has_ever_ended {
            return ContainerState::Created;
        }
        state
    }
}

impl From<Inspected> for Details {
    fn from(found: Inspected) -> Self {
        let state = found.container_state();
        let networks = found.networks();
        let log = found.state.health.unwrap_or_default();
        let Healthcheck {
            test,
            timeout,
            retries,
            ..
        } = found.config.healthcheck.unwrap_or_default();
        let health = match health_in(state, &log.status) {
            Health::Unhealthy if log.counts_earlier_failures(found.state.started_at, retries) => {
                Health::Starting
            }
            other => other,
        };
        let last_probe = log.log.unwrap_or_default().pop().map(|probe| ExecResult {
            exit_code: probe.exit_code,
            output: probe.output,
        });
        let was_healthy = if state == ContainerState::Running {
            health == Health::Healthy
        } else {
            last_probe.as_ref().is_some_and(|last| last.exit_code == 0)
        };
        let start_error = Some(found.state.error).filter(|message| !message.is_empty());
        let mounts = found.mounts.unwrap_or_default();
        let written = mounts
            .iter()
            .filter(|it| it.is_writable && !it.name.is_empty());
        Self {
            container: Container {
                id: found.id,
                name: found.name,
                state,
                exit_code: found.state.exit_code,
                health,
                was_healthy,
                image: found.image_name,
                image_id: found.image,
                created: found.created,
                started: found.state.started_at,
                start_tick: process::start_tick(found.state.pid),
                pod: None,
                networks,
                labels: labels(found.config.labels, found.state.pid),
            },
            pid: found.state.pid,
            process_label: found.process_label,
            created_by: found.config.create_command.unwrap_or_default(),
            mounted_secrets: Vec::from_iter(
                found.config.secrets.into_iter().flatten().map(|it| it.name),
            ),
            probe: engine::probe_command(&test.unwrap_or_default()),
            probe_timeout: std::time::Duration::from_nanos(timeout),
            last_probe,
            owners: found.dependencies.unwrap_or_default(),
            addresses: found.network_settings.unwrap_or_default().addresses(),
            published: found.host_config.published(),
            mounted: Vec::from_iter(mounts.iter().map(|it| it.as_seen_by(found.state.pid))),
            written_volumes: Vec::from_iter(written.map(|mount| mount.name.clone())),
            id_maps: found.host_config.id_mappings.and_then(|maps| {
                Some(IdMaps {
                    users: maps.uid_map?,
                    groups: maps.gid_map?,
                })
            }),
            memory_limit: Some(found.host_config.memory).filter(|bytes| *bytes > 0),
            stop_timeout: found.config.stop_timeout,
            start_error: start_error.map(errors::reported),
            anonymous_volumes: anonymous_volumes(&mounts),
            mount_points: mounts.into_iter().map(|mount| mount.destination).collect(),
            environment: environment(&found.config.env.unwrap_or_default()),
        }
    }
}

impl Image {
    /// Every text that names it exactly.
    pub fn references(&self) -> impl Iterator<Item = &String> {
        let names = self.names.iter().chain(&self.repo_digests).flatten();
        names.chain([&self.id])
    }
}

impl From<Image> for engine::Image {
    fn from(image: Image) -> Self {
        let volumes = image.config.and_then(|config| config.volumes);
        let paths = volumes.unwrap_or_default().into_keys();
        let names = image.names.or(image.repo_tags).unwrap_or_default();
        let references = image.repo_digests.iter().flatten();
        let digests = references.filter_map(|reference| reference.split_once('@'));
        Self {
            id: image.id,
            names: names.into_iter().collect(),
            digests: digests.map(|(_, digest)| digest.to_owned()).collect(),
            volumes: paths.map(|path| clean(&path)).collect(),
        }
    }
}

impl From<Exec> for ExecState {
    fn from(exec: Exec) -> Self {
        if exec.running {
            return Self::Running;
        }
        Self::Ended {
            exit_code: exec.exit_code,
        }
    }
}

/// A path without doubled and trailing slashes, as Podman mounts it.
fn clean(path: &str) -> String {
    let path: PathBuf = Path::new(path).components().collect();
    path.display().to_string()
}

fn state(word: &str) -> ContainerState {
    match word {
        "created" | "configured" | "initialized" => ContainerState::Created,
        "running" => ContainerState::Running,
        "paused" => ContainerState::Paused,
        "exited" | "stopped" => ContainerState::Exited,
        "stopping" => ContainerState::Stopping,
        _ => ContainerState::Broken,
    }
}

/// Reads Podman's word for a container's health.
pub fn health(word: &str) -> Health {
    match word {
        "starting" => Health::Starting,
        "healthy" => Health::Healthy,
        "unhealthy" => Health::Unhealthy,
        _ => Health::None,
    }
}

/// Podman keeps the last word on a container that has stopped.
fn health_in(state: ContainerState, word: &str) -> Health {
    if state == ContainerState::Running {
        health(word)
    } else {
        Health::None
    }
}

/// A unit that only starts and stops a stranger leaves no label on it.
fn labels(all: Option<BTreeMap<String, String>>, pid: u32) -> Labels {
    let mut labels = Labels::from_labels(all.unwrap_or_default());
    if labels.flavor.is_none() && labels.unit.is_none() {
        labels.unit = process::supervising_unit(pid);
    }
    labels
}

impl Mount {
    fn as_seen_by(&self, pid: u32) -> engine::Mounted {
        engine::Mounted {
            source: self.source.clone(),
            volume: Some(self.name.clone()).filter(|it| !it.is_empty()),
            destination: self.destination.clone(),
            is_writable: self.is_writable,
            seen_at: (pid != 0).then(|| format!("/proc/{pid}/root{}", self.destination).into()),
        }
    }
}

fn anonymous_volumes(mounts: &[Mount]) -> Volumes {
    mounts
        .iter()
        .filter(|mount| {
            engine::is_anonymous_volume(&mount.name)
                || mount
                    .name
                    .ends_with(&compose::volume_suffix(&mount.destination))
        })
        .map(|mount| (mount.destination.clone(), mount.name.clone()))
        .collect()
}

fn environment(pairs: &[String]) -> Variables {
    pairs
        .iter()
        .filter_map(|pair| pair.split_once('='))
        .filter(|(name, _)| !SET_BY_THE_ENGINE.contains(name))
        .map(|(name, value)| (name.to_owned(), value.to_owned()))
        .collect()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_job_that_a_power_cut_ended_has_not_exited() {
        let cases = [
            ("0001-01-01T00:00:00Z", ContainerState::Created),
            ("2026-01-01T00:00:00Z", ContainerState::Exited),
        ];
        for (finished, expected) in cases {
            let answer = json!({"State": {
                "Status": "exited",
                "StartedAt": "2026-01-01T00:00:01Z",
                "FinishedAt": finished,
            }});
            let found: Inspected = serde_json::from_value(answer).unwrap();
            let container = Details::from(found).container;
            assert_eq!(container.state, expected);
            assert!(container.was_started());
        }
    }

    #[test]
    fn failures_from_before_a_restart_make_nothing_unhealthy() {
        let cases = [
            (&[1, 2, 3, 6][..], Health::Starting),
            (&[2, 3, 6, 7], Health::Starting),
            (&[3, 6, 7, 8], Health::Unhealthy),
            (&[6, 7, 8], Health::Unhealthy),
        ];
        for (seconds, expected) in cases {
            let log = seconds.iter().map(
                |it| json!({"Start": format!("2026-01-01T01:00:0{it}.5+01:00"), "ExitCode": 1}),
            );
            let answer = json!({
                "Config": {"Healthcheck": {"Retries": 3}},
                "State": {
                    "Status": "running",
                    "StartedAt": "2026-01-01T00:00:05Z",
                    "Health": {"Status": "unhealthy", "Log": Vec::from_iter(log)},
                },
            });
            let found: Inspected = serde_json::from_value(answer).unwrap();
            assert_eq!(
                Details::from(found).container.health,
                expected,
                "{seconds:?}"
            );
        }
    }

    #[test]
    fn only_podmans_own_leftover_is_a_remnant() {
        let cases = [
            ("storage", "storage", true),
            ("storage", "buildah", false),
            ("created", "storage", false),
        ];
        for (state, command, is_remnant) in cases {
            let answer = json!({"State": state, "Command": [command]});
            let listed: Listed = serde_json::from_value(answer).unwrap();
            assert_eq!(listed.is_remnant(), is_remnant, "{state} {command}");
        }
    }
}
