//! Everything that a new container is made from.

use std::collections::BTreeMap;
use std::path::PathBuf;

use super::container::label;
use super::definition::{Definition, Kind};
use super::step::Step;
use super::values::LogDriver;
use crate::syntax::{Member, Node, Value, literal, python};

pub struct Blueprint<'a> {
    pub step: &'a Step,
    pub definition: &'a Definition,
    pub fingerprint: String,
    pub config_hash: Option<String>,
    /// What the env files set.
    pub file_environment: BTreeMap<String, String>,
    /// Set when the image's name no longer means the image that was applied.
    pub image_id: Option<String>,
    /// The IDs of the containers that it shares with, by name.
    pub shared_ids: BTreeMap<String, String>,
    /// The anonymous volumes of the container that it replaces, by destination.
    pub inherited_volumes: BTreeMap<String, String>,
    pub took_over: Option<String>,
}

impl<'a> Blueprint<'a> {
    pub fn new(step: &'a Step, definition: &'a Definition, fingerprint: String, config_hash: Option<String>) -> Self {
        Self {
            step,
            definition,
            fingerprint,
            config_hash,
            file_environment: BTreeMap::new(),
            image_id: None,
            shared_ids: BTreeMap::new(),
            inherited_volumes: BTreeMap::new(),
            took_over: None,
        }
    }

    pub fn environment(&self) -> BTreeMap<String, String> {
        let mut environment = self.file_environment.clone();
        environment.extend(self.definition.settings.environment.0.clone());
        environment.extend(self.config_hash.clone().map(|hash| (self.step.flavor().hash_variable.to_owned(), hash)));
        environment
    }

    pub fn labels(&self) -> BTreeMap<String, String> {
        let mut labels = self.definition.settings.labels.0.clone();
        let mut set = |key: &str, value: Option<String>| labels.extend(value.map(|value| (key.to_owned(), value)));
        set(label::CONFIG_ID, Some(self.step.config_id.clone()));
        set(label::CONTAINER_NAME, Some(self.definition.name.clone()));
        set(label::MANAGED_BY, Some(self.step.flavor().managed_by.to_owned()));
        set(label::TOOK_OVER, self.took_over.clone());
        match self.definition.as_written.as_deref().and_then(|written| literal::read_python(written).ok()) {
            Some(written) => set(label::CONFIG_DATA, Some(self.legacy_config_data(written))),
            None => {
                set(label::CONFIG_DATA, Some(self.fingerprint.clone()));
                set(label::CONFIG_DIR, Some(self.step.dir.display().to_string()));
                set(label::CONFIG_HASH, self.config_hash.clone());
            }
        }
        labels
    }

    /// The original compares this as text, so the order of keys matters.
    fn legacy_config_data(&self, mut node: Node) -> String {
        if let Value::Map(members) = &mut node.value {
            members.retain(|member| member.key != "retries" && member.key != "retry_sleep");
        }
        if let Some(hash) = &self.config_hash {
            node.set_within(
                "environment",
                Member::unplaced(self.step.flavor().hash_variable, Value::Text(hash.clone())),
            );
        }
        if let Some(volume) = self.definition.settings.probe_volume() {
            let mut volumes = node.get("volumes").map(Node::items).unwrap_or_default().to_vec();
            volumes.push(Node::unplaced(Value::Text(volume.to_string())));
            node.set(Member::unplaced("volumes", Value::List(volumes)));
        }
        python::repr(&node)
    }

    pub fn log_driver(&self) -> LogDriver {
        self.definition.settings.log_driver.unwrap_or(self.step.flavor().log_driver)
    }

    pub fn log_file(&self) -> Option<PathBuf> {
        let default = || self.step.options.log_path.join(format!("{}.log", self.definition.name));
        let own = self.definition.settings.log_opt.0.get("path");
        (self.log_driver() == LogDriver::File).then(|| own.map_or_else(default, PathBuf::from))
    }

    pub fn stop_timeout(&self) -> Option<u64> {
        let is_set = self.definition.kind() == Kind::Service || self.definition.settings.stop_grace_period.is_some();
        is_set.then(|| self.definition.grace_seconds())
    }

    pub fn has_healthcheck(&self) -> bool {
        !self.definition.settings.healthcheck.0.is_empty() && !self.step.options.healthcheck_disabled
    }

    /// Orders the container's scope against its unit. Without that, shutdown signals every container at once.
    /// The quotes are single because Podman 4.3's command line reads an annotation as CSV.
    pub fn shutdown_annotation(&self) -> (String, String) {
        let unit = self.step.flavor().unit(&self.definition.name);
        ("org.systemd.property.Before".to_owned(), format!("['{unit}']"))
    }
}

/// Where conmon writes its process ID, and the unit reads it.
pub fn pid_file(name: &str) -> String {
    format!("/run/{name}.pid")
}
