//! A container as found on the node, and the labels that say whose it is.

use std::collections::BTreeMap;

use chrono::{DateTime, Utc};
use serde::Serialize;

use crate::compat::flavor::Flavor;
use crate::spec::compose;
use crate::spec::fingerprint;
use crate::spec::names::{self, label};
use crate::spec::realm::Realm;
use crate::spec::settings::{Findings, Settings};
use crate::syntax::literal;

/// The label in which Podman names the unit that created a container.
pub const UNIT_LABEL: &str = "PODMAN_SYSTEMD_UNIT";

/// What a listing tells of a container.
#[derive(Clone, Debug, Default)]
pub struct Container {
    pub id: String,
    pub name: String,
    pub state: ContainerState,
    pub exit_code: i32,
    pub health: Health,
    /// Whether it runs and is healthy. An inspection also sets it for a container that no longer
    /// runs, if its last probe passed.
    pub was_healthy: bool,
    /// The name that its image had when it was created.
    pub image: String,
    pub image_id: String,
    pub created: DateTime<Utc>,
    /// Its latest start. A listing gives whole seconds.
    pub started: DateTime<Utc>,
    /// When its process began, counted from the boot. Setting the clock does not change this.
    pub start_tick: Option<u64>,
    /// The networks that it is attached to, running or not. A guest has none.
    pub networks: Vec<String>,
    /// The pod that it is a member of. Only a listing tells.
    pub pod: Option<String>,
    pub labels: Labels,
}

/// Where a container is in its life.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, strum::Display)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum ContainerState {
    /// It has never run, or it was running when the node lost power.
    #[default]
    Created,
    Running,
    Paused,
    Exited,
    /// Also where Podman 4.3 leaves a container for good once its conmon has been killed.
    Stopping,
    /// In a state that Podman cannot leave. Only an inspection sees that its files are lost.
    Broken,
}

/// What a container's healthcheck says.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, strum::Display)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Health {
    /// It has no healthcheck, or is not running.
    #[default]
    None,
    Starting,
    Healthy,
    Unhealthy,
}

/// The management labels.
#[derive(Clone, Debug, Default)]
pub struct Labels {
    pub managed_by: Option<String>,
    /// The flavor that recognises `managed_by`.
    pub flavor: Option<&'static Flavor>,
    pub config_id: String,
    pub config_data: ConfigData,
    pub config_dir: Option<String>,
    pub config_hash: Option<String>,
    /// The ID of the stranger that `--take-over` replaced, which makes that swap container ours to
    /// remove.
    pub took_over: Option<String>,
    /// The copies of secrets that it needs in order to start.
    pub copies: Vec<String>,
    pub pid_file: Option<String>,
    /// Whether it mounts stored copies in place of some of its config inputs.
    pub has_stored_inputs: bool,
    /// The unit that runs a stranger, such as a Quadlet file's.
    pub unit: Option<String>,
    /// Whether it is a service that may exit with 0.
    pub may_end: bool,
    /// The place of a stranger in the project of another Compose program.
    pub replica: Option<Replica>,
    /// The directory from which that program has read its project.
    pub project_dir: Option<String>,
    /// The container that holds a start-first service's network namespace.
    pub holder: Option<String>,
    /// The service whose holder or stand-in it is.
    pub helps: Option<String>,
}

/// Which container of which service of which project one is.
#[derive(Clone, Debug, PartialEq)]
pub struct Replica {
    pub project: String,
    pub service: String,
    pub number: String,
}

impl Replica {
    /// The one that these labels stand for. What `compose run` has left is none.
    pub fn of(labels: &BTreeMap<String, String>) -> Option<Self> {
        let get = |key: &str| labels.get(key).cloned();
        let is_service = get(compose::label::ONE_OFF).is_none_or(|it| it != "True");
        Some(Self {
            project: get(compose::label::PROJECT).filter(|_| is_service)?,
            service: get(compose::label::SERVICE)?,
            number: get(compose::label::NUMBER).unwrap_or("1".to_owned()),
        })
    }
}

/// What the `config_data` label holds.
#[derive(Clone, Debug, Default)]
pub enum ConfigData {
    /// Absent, or not readable.
    #[default]
    Missing,
    Fingerprint(String),
    /// The whole definition, as the original, paunch and `--legacy-labels` write it.
    Legacy(Box<Settings>),
}

impl Labels {
    /// Whether they say that it was made from a revision with this fingerprint.
    pub fn has_fingerprint(&self, fingerprint: &str) -> bool {
        matches!(&self.config_data, ConfigData::Fingerprint(own) if own == fingerprint)
    }

    /// Picks ours out of all of a container's labels. Of a stranger's, only whose it is.
    pub fn from_labels(mut labels: BTreeMap<String, String>) -> Self {
        let managed_by = labels.remove(label::MANAGED_BY);
        // edpm's Quadlet files give their containers its label too.
        let is_generated =
            labels.contains_key(UNIT_LABEL) && !labels.contains_key(label::CONFIG_DATA);
        let flavor = managed_by.as_deref().and_then(Flavor::recognising);
        let Some(flavor) = flavor.filter(|_| !is_generated) else {
            return Self {
                managed_by,
                helps: labels.remove(label::HELPS),
                replica: Replica::of(&labels),
                project_dir: labels.remove(compose::label::WORKING_DIR),
                // podman-compose names its unit on every container, whether or not there is one.
                unit: labels
                    .remove(UNIT_LABEL)
                    .filter(|it| !it.starts_with(compose::PODMAN_COMPOSE_UNIT)),
                ..Self::default()
            };
        };
        let mut config_hash = labels.remove(label::CONFIG_HASH);
        let config_data = match labels.remove(label::CONFIG_DATA) {
            Some(text) if text.starts_with(fingerprint::PREFIX) => ConfigData::Fingerprint(text),
            Some(text) => match literal::read_python(&text) {
                Ok(node) if node.members().is_some() => {
                    // A key that is refused today was in effect, or dropped, then. Neither is a
                    // reason to restart.
                    let mut settings = Settings::parse(&node, &mut Findings::default());
                    config_hash = settings
                        .environment
                        .0
                        .remove(flavor.hash_variable)
                        .filter(|hash| !hash.is_empty());
                    ConfigData::Legacy(Box::new(settings))
                }
                _ => ConfigData::Missing,
            },
            None => ConfigData::Missing,
        };
        let copies = labels.remove(label::COPIES).unwrap_or_default();
        Self {
            managed_by,
            copies: copies.split_whitespace().map(str::to_owned).collect(),
            flavor: Some(flavor),
            config_id: labels.remove(label::CONFIG_ID).unwrap_or_default(),
            config_data,
            config_dir: labels.remove(label::CONFIG_DIR),
            config_hash,
            took_over: labels.remove(label::TOOK_OVER),
            pid_file: labels.remove(label::PID_FILE),
            has_stored_inputs: labels.contains_key(label::STORED_INPUTS),
            may_end: labels.contains_key(label::MAY_END),
            holder: labels.remove(label::HOLDER),
            helps: None,
            replica: None,
            project_dir: None,
            unit: None,
        }
    }
}

impl Container {
    /// Whether it runs, and is not paused.
    pub fn is_running(&self) -> bool {
        self.state == ContainerState::Running
    }

    /// Whether it is a service that has ended as it may.
    pub fn has_finished(&self) -> bool {
        self.labels.may_end && self.state == ContainerState::Exited && self.exit_code == 0
    }

    /// Whether it has processes, running or not.
    pub fn is_live(&self) -> bool {
        matches!(self.state, ContainerState::Running | ContainerState::Paused)
    }

    /// Whether it has ever run. Unlike its state, this outlasts a reboot.
    pub fn was_started(&self) -> bool {
        // Podman gives the year 1 for a start that never was.
        self.started > DateTime::UNIX_EPOCH
    }

    /// When it last had the chance to read its mounted configuration. A listing rounds a start
    /// down.
    pub fn read_its_files(&self) -> DateTime<Utc> {
        self.created.max(self.started)
    }

    /// Whether its latest start was within the last ten seconds.
    pub fn has_just_started(&self, now: DateTime<Utc>) -> bool {
        (now - self.started).abs() < chrono::TimeDelta::seconds(10)
    }

    /// Whether it is in a crash loop. Between two crashes it looks well, and only its unit's count
    /// of automatic restarts tells.
    pub fn keeps_restarting(&self, restarts: u32, now: DateTime<Utc>) -> bool {
        restarts >= 3 && self.has_just_started(now)
    }

    /// Whether Podman can neither start it again nor stop it.
    pub fn is_stuck(&self) -> bool {
        matches!(
            self.state,
            ContainerState::Stopping | ContainerState::Broken
        )
    }

    /// Whether its labels say that it is ours under this flavor.
    pub fn is_managed_by(&self, flavor: &Flavor) -> bool {
        self.labels.flavor == Some(flavor)
    }

    /// Whether it is attached to the network with this name.
    pub fn is_attached_to(&self, network: &str) -> bool {
        self.networks.iter().any(|own| own == network)
    }

    /// Whether it has one of the temporary names that a replacement uses.
    pub fn has_temporary_name(&self) -> bool {
        self.base_name() != self.name
    }

    /// Its name without a swap container's ending.
    pub fn base_name(&self) -> &str {
        names::base_name(&self.name)
    }

    /// Where its conmon writes its process ID, which was settled when it was created.
    pub fn pid_file(&self, realm: &Realm) -> String {
        let named = self.labels.pid_file.clone();
        named.unwrap_or_else(|| realm.bare_pid_file(self.base_name()))
    }

    /// Its definition, if its labels hold the whole of it.
    pub fn legacy_settings(&self) -> Option<&Settings> {
        match &self.labels.config_data {
            ConfigData::Legacy(settings) => Some(settings),
            _ => None,
        }
    }
}

/// An ID as Podman prints it.
pub fn short_id(id: &str) -> &str {
    id.get(..12).unwrap_or(id)
}
