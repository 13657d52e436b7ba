//! Everything that a new container is made from.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::compose::{self, RestartPolicy};
use super::copies::{Delivery, deliveries};
use super::definition::{Definition, Kind};
use super::names::label;
use super::realm::Realm;
use super::revision::Revision;
use super::settings::Settings;
use super::values::{IdMap, LogDriver, Mount, MountSource, Scalar};
use crate::compat::labels::config_data;

/// The names of anonymous volumes, by where they are mounted.
pub type Volumes = BTreeMap<String, String>;

/// A container's addresses, by the name of their network.
pub type Addresses = BTreeMap<String, Endpoint>;

/// Its addresses on one network. The MAC address goes with the others: a neighbour remembers it, and
/// Podman 4.3 announces no new one.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Endpoint {
    pub ips: Vec<IpAddr>,
    pub mac: Option<String>,
}

/// The host's IDs that a user namespace has, each as `CONTAINER:HOST:SIZE`. It is stored as it is.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct IdMaps {
    pub users: Vec<String>,
    pub groups: Vec<String>,
}

/// A revision, with the things on this node that its container is to use.
pub struct Blueprint<'a> {
    pub revision: &'a Revision,
    /// The container's name, which may be a swap container's.
    pub name: &'a str,
    pub realm: &'a Realm,
    /// Set when the image's name no longer means the revision's image.
    pub image_id: Option<String>,
    /// The IDs of the containers that it shares with, by name.
    pub shared_ids: BTreeMap<String, String>,
    /// Anonymous volumes to mount in place of new ones.
    pub inherited_volumes: Volumes,
    /// The IDs that `userns: auto` gave to its forerunner, and that own the files in its volumes.
    pub inherited_ids: Option<IdMaps>,
    /// The ID of the stranger that it replaces.
    pub took_over: Option<String>,
    /// The config inputs that have changed since the revision was applied, each with its stored copy.
    pub stored_inputs: BTreeMap<PathBuf, PathBuf>,
    /// Its MAC address on each network where its definition fixes the IP address alone.
    pub macs: BTreeMap<String, String>,
    /// What to write for `host-gateway`, unless Podman knows that word.
    pub host_gateway: Option<IpAddr>,
}

impl<'a> Blueprint<'a> {
    /// A container that inherits nothing.
    pub fn new(revision: &'a Revision, name: &'a str, realm: &'a Realm) -> Self {
        Self {
            revision,
            name,
            realm,
            image_id: None,
            shared_ids: BTreeMap::new(),
            inherited_volumes: Volumes::new(),
            inherited_ids: None,
            took_over: None,
            stored_inputs: BTreeMap::new(),
            macs: BTreeMap::new(),
            host_gateway: None,
        }
    }

    /// The revision's definition.
    pub fn definition(&self) -> &'a Definition {
        &self.revision.definition
    }

    /// Where its conmon is to write its process ID.
    pub fn pid_file(&self) -> String {
        if self.is_helper() {
            return self.realm.bare_pid_file(self.name);
        }
        self.revision.pid_file(self.realm)
    }

    fn is_helper(&self) -> bool {
        self.definition()
            .settings
            .labels
            .0
            .contains_key(label::HELPS)
    }

    /// The definition's settings, with the inherited IDs in place of `userns: auto`.
    pub fn with_inherited_ids(&self) -> Settings {
        let mut settings = self.definition().settings.clone();
        if let Some(ids) = &self.inherited_ids {
            let read = |maps: &[String]| maps.iter().filter_map(|map| IdMap::read(map)).collect();
            settings.userns = None;
            settings.uidmap = read(&ids.users);
            settings.gidmap = read(&ids.groups);
        }
        settings
    }

    /// The definition's labels, and those that mark the container as managed.
    pub fn labels(&self) -> BTreeMap<String, String> {
        let revision = self.revision;
        if self.is_helper() {
            return self.definition().settings.labels.0.clone();
        }
        let mut ours = revision.management_labels();
        if let Some(stranger) = &self.took_over {
            ours.insert(label::TOOK_OVER.to_owned(), stranger.clone());
        }
        if let Some(definition) = self.legacy_config_data() {
            ours.insert(label::CONFIG_DATA.to_owned(), definition);
            ours.remove(label::CONFIG_DIR);
        } else if let Some(hash) = &revision.config_hash {
            ours.insert(label::CONFIG_HASH.to_owned(), hash.clone());
        }
        if !self.stored_inputs.is_empty() {
            ours.insert(label::STORED_INPUTS.to_owned(), "true".to_owned());
        }
        if self.definition().service.is_some() {
            ours.insert(
                compose::label::WORKING_DIR.to_owned(),
                revision.dir.display().to_string(),
            );
        }
        if self.definition().restart_policy() != RestartPolicy::Always {
            ours.insert(label::MAY_END.to_owned(), "true".to_owned());
        }
        if revision.flavor().is_plain {
            ours.insert(label::PID_FILE.to_owned(), self.pid_file());
        }
        let mut copies = deliveries(revision);
        copies.retain(Delivery::is_lasting_copy);
        if !copies.is_empty() {
            let names: Vec<String> = copies.into_iter().map(|copy| copy.secret.source).collect();
            ours.insert(label::COPIES.to_owned(), names.join(" "));
        }
        let mut labels = self.definition().settings.labels.0.clone();
        labels.extend(ours);
        labels
    }

    /// Whether its `config_data` label holds the whole definition, passwords included.
    pub fn has_legacy_labels(&self) -> bool {
        self.definition().as_written.is_some()
    }

    fn legacy_config_data(&self) -> Option<String> {
        let definition = self.definition();
        let probe_volume = definition.settings.probe_volume();
        config_data(
            definition.as_written.as_deref()?,
            self.revision.flavor(),
            self.revision.config_hash.as_deref(),
            probe_volume.map(|volume| volume.to_string()),
        )
    }

    /// The definition's log driver, or else the flavor's.
    pub fn log_driver(&self) -> LogDriver {
        let default = if self.revision.flavor().logs_to_journal {
            LogDriver::Journald
        } else {
            LogDriver::File
        };
        self.definition().settings.log_driver.unwrap_or(default)
    }

    /// Where its log goes, if that is a file.
    pub fn log_file(&self) -> Option<PathBuf> {
        if self.log_driver() != LogDriver::File {
            return None;
        }
        if let Some(path) = self.definition().settings.log_opt.0.get("path") {
            return Some(PathBuf::from(path));
        }
        let file_name = format!("{}.log", self.revision.name());
        Some(self.revision.conventions.log_path.join(file_name))
    }

    /// The size at which its log file starts anew: its own, or else the run's.
    pub fn log_max_size(&self) -> Option<String> {
        let own = self.definition().settings.log_opt.0.get("max_size");
        let common = self.log_file().and(self.revision.conventions.log_max_size);
        own.cloned().or(common.map(|bytes| bytes.to_string()))
    }

    /// The tag of its lines in the journal. With any other log, conmon refuses a tag.
    pub fn log_tag(&self) -> Option<&'a String> {
        let tag = self.definition().settings.log_opt.0.get("tag");
        tag.filter(|_| self.log_driver() == LogDriver::Journald)
    }

    /// The seconds after which Podman kills it, which is for a job that no run waits for.
    pub fn timeout(&self) -> Option<u64> {
        let limit = self.definition().timeout()?.duration()?;
        let seconds = limit.as_secs().max(1);
        self.revision.is_unattended_job().then_some(seconds)
    }

    /// The seconds between the stop signal and SIGKILL. `None` leaves that to Podman.
    pub fn stop_timeout(&self) -> Option<u64> {
        let definition = self.definition();
        let is_set =
            definition.kind() == Kind::Service || definition.settings.stop_grace_period.is_some();
        is_set.then(|| definition.grace_seconds())
    }

    /// Whether the definition's healthcheck takes the place of the image's.
    pub fn has_healthcheck(&self) -> bool {
        !self.definition().settings.healthcheck.0.is_empty()
            && !self.revision.conventions.healthcheck_disabled
    }

    /// Whether the definition has no healthcheck, and sets the times or the retries of its image's.
    pub fn times_images_healthcheck(&self) -> bool {
        let settings = &self.definition().settings;
        let is_timed = settings.healthcheck_interval.is_some()
            || settings.healthcheck_timeout.is_some()
            || settings.healthcheck_start_period.is_some()
            || settings.healthcheck_retries.is_some();
        is_timed
            && settings.healthcheck.0.is_empty()
            && !self.revision.conventions.healthcheck_disabled
    }

    /// The annotation that orders the container's scope against its unit. Without it, a shutdown
    /// signals every container at once.
    pub fn shutdown_annotation(&self) -> (String, String) {
        // The quotes are single because Podman 4.3's command line reads an annotation as CSV.
        let units = format!("['{}']", self.revision.unit());
        ("org.systemd.property.Before".to_owned(), units)
    }
}

/// These mounts, with the stored copies in place of what has changed, and new paths in place of what has moved.
pub fn with_stored_inputs(
    mut mounts: Vec<Mount>,
    copies: &BTreeMap<PathBuf, PathBuf>,
) -> Vec<Mount> {
    let joined = |base: &Path, rest: &Path| {
        PathBuf::from_iter(base.components().chain(rest.components()))
            .display()
            .to_string()
    };
    for (path, copy) in copies {
        let mut inner = Vec::new();
        for mount in &mut mounts {
            let source = mount.host_path().map(PathBuf::from);
            let Some(source) = source.filter(|it| mount.is_read_only() || it == path) else {
                continue;
            };
            if let Ok(rest) = source.strip_prefix(path) {
                mount.source = MountSource::Host(joined(copy, rest));
            } else if let Ok(rest) = path.strip_prefix(&source) {
                inner.push(Mount {
                    source: MountSource::Host(copy.display().to_string()),
                    destination: joined(Path::new(&mount.destination), rest),
                    options: mount.options.clone(),
                });
            }
        }
        inner.retain(|one| mounts.iter().all(|it| it.destination != one.destination));
        mounts.extend(inner);
    }
    mounts
}
