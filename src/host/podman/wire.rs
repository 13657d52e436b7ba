//! The parts of Podman's answers that are used. Any list or mapping in them may be null.

use std::collections::BTreeMap;

use chrono::{DateTime, Utc};
use serde::Deserialize;

use crate::host::container::{Container, ContainerState, Health, Labels};

type LabelMap = Option<BTreeMap<String, String>>;

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub struct Listed {
    id: String,
    names: Option<Vec<String>>,
    image: String,
    #[serde(rename = "ImageID")]
    image_id: String,
    labels: LabelMap,
    state: String,
    status: String,
    exit_code: i32,
    exited: bool,
    pid: u32,
    created: DateTime<Utc>,
    started_at: i64,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub struct Inspected {
    id: String,
    name: String,
    image: String,
    image_name: String,
    created: DateTime<Utc>,
    state: InspectedState,
    config: Config,
    mounts: Option<Vec<Mount>>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
struct InspectedState {
    status: String,
    exit_code: i32,
    started_at: DateTime<Utc>,
    pid: u32,
    health: Option<HealthLog>,
    error: String,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
struct HealthLog {
    status: String,
    log: Option<Vec<ProbeResult>>,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub struct ProbeResult {
    pub exit_code: i32,
    pub output: String,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
struct Config {
    labels: LabelMap,
    env: Option<Vec<String>>,
    stop_timeout: u64,
    healthcheck: Option<Healthcheck>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
struct Healthcheck {
    test: Option<Vec<String>>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
struct Mount {
    name: String,
    destination: String,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub struct Image {
    pub id: String,
    pub names: Option<Vec<String>>,
    pub repo_digests: Option<Vec<String>>,
}

/// What only an inspection tells.
pub struct Details {
    pub container: Container,
    /// The healthcheck as a command; empty if there is none.
    pub probe: Vec<String>,
    pub last_probe: Option<ProbeResult>,
    pub stop_timeout: u64,
    /// Why the runtime could not start it, where Podman records that.
    pub start_error: String,
    /// Anonymous volumes, by destination.
    pub anonymous_volumes: BTreeMap<String, String>,
    pub mount_points: Vec<String>,
    /// For masking what the container prints.
    pub environment_values: Vec<String>,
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

/// The 22nd field of a process's `stat`. The second is its name, which may hold anything.
fn start_tick(pid: u32) -> Option<u64> {
    let stat =
        std::fs::read_to_string(format!("/proc/{}/stat", std::num::NonZero::new(pid)?)).ok()?;
    stat.rsplit_once(')')?
        .1
        .split_whitespace()
        .nth(19)?
        .parse()
        .ok()
}

fn health(state_word: &str, word: &str) -> Health {
    match word {
        _ if state_word != "running" => Health::None,
        "starting" => Health::Starting,
        "healthy" => Health::Healthy,
        "unhealthy" => Health::Unhealthy,
        _ => Health::None,
    }
}

impl From<Listed> for Container {
    fn from(listed: Listed) -> Self {
        // After a boot, Podman 5 says that whatever was running exited with 0. Podman 4.3 says `created`, and so does this.
        let was_cut_off = listed.state == "exited" && listed.exit_code == 0 && !listed.exited;
        Self {
            id: listed.id,
            name: listed
                .names
                .into_iter()
                .flatten()
                .next()
                .unwrap_or_default(),
            state: if was_cut_off {
                ContainerState::Created
            } else {
                state(&listed.state)
            },
            exit_code: listed.exit_code,
            health: health(&listed.state, &listed.status),
            image: listed.image,
            image_id: listed.image_id,
            created: listed.created,
            started: DateTime::from_timestamp(listed.started_at, 0).unwrap_or_default(),
            start_tick: start_tick(listed.pid),
            labels: Labels::from_labels(listed.labels.unwrap_or_default()),
        }
    }
}

impl From<Inspected> for Details {
    fn from(found: Inspected) -> Self {
        let log = found.state.health.unwrap_or_default();
        let test = found
            .config
            .healthcheck
            .and_then(|check| check.test)
            .unwrap_or_default();
        let probe = match test.split_first() {
            Some((mode, script)) if mode == "CMD-SHELL" => {
                vec!["/bin/sh".into(), "-c".into(), script.join(" ")]
            }
            Some((mode, command)) if mode == "CMD" => command.to_vec(),
            Some((mode, _)) if mode == "NONE" => Vec::new(),
            _ => test,
        };
        // Podman names an anonymous volume with 64 hexadecimal digits.
        let is_anonymous = |mount: &Mount| {
            mount.name.len() == 64 && mount.name.bytes().all(|b| b.is_ascii_hexdigit())
        };
        let mount_points = found
            .mounts
            .iter()
            .flatten()
            .map(|mount| mount.destination.clone())
            .collect();
        let anonymous = found.mounts.into_iter().flatten().filter(is_anonymous);
        let variables = found.config.env.unwrap_or_default();
        let variables = variables.iter().filter_map(|pair| pair.split_once('='));
        const SET_BY_PODMAN: [&str; 5] = ["PATH", "HOME", "HOSTNAME", "TERM", "container"];
        Self {
            container: Container {
                id: found.id,
                name: found.name,
                state: state(&found.state.status),
                exit_code: found.state.exit_code,
                health: health(&found.state.status, &log.status),
                image: found.image_name,
                image_id: found.image,
                created: found.created,
                started: found.state.started_at,
                start_tick: start_tick(found.state.pid),
                labels: Labels::from_labels(found.config.labels.unwrap_or_default()),
            },
            probe,
            stop_timeout: found.config.stop_timeout,
            start_error: found.state.error,
            last_probe: log.log.unwrap_or_default().pop(),
            anonymous_volumes: anonymous
                .map(|mount| (mount.destination, mount.name))
                .collect(),
            mount_points,
            environment_values: variables
                .filter(|(k, _)| !SET_BY_PODMAN.contains(k))
                .map(|(_, v)| v.into())
                .collect(),
        }
    }
}
