//! What a Quadlet unit needs of the node. Its container is created only after the old one has gone,
//! so whatever is not looked for beforehand costs a restart.

use super::syntax::{Document, expand};
use super::{Files, Form, Quadlet, is_host_path};
use crate::spec::values::{LongMount, Network, Scalar};

/// The keys of `[Service]` with which a unit makes something before it runs Podman.
const PREPARING_KEYS: [&str; 6] = [
    "ExecStartPre",
    "RuntimeDirectory",
    "StateDirectory",
    "CacheDirectory",
    "LogsDirectory",
    "ConfigurationDirectory",
];

/// How the keys of `[Service]` begin that have no bearing on the commands of a stop.
const NO_BEARING_ON_A_STOP: [&str; 9] = [
    "Type",
    "Restart",
    "RemainAfterExit",
    "StartLimit",
    "SuccessExitStatus",
    "TimeoutStartSec",
    "ExecCondition",
    "ExecStart",
    "ExecReload",
];

impl Quadlet {
    /// Whether its unit may itself make what its container needs.
    pub fn prepares_itself(&self) -> bool {
        let document = self.document_in(&self.files);
        PREPARING_KEYS
            .iter()
            .any(|key| document.last("Service", key).is_some())
    }

    /// The host's paths that must be there before its unit starts.
    pub fn needed_paths(&self) -> Vec<String> {
        let document = self.document_in(&self.files);
        // Without these, systemd runs none of the unit's commands.
        let mut paths = self.required(document.all("Service", "EnvironmentFile"));
        if self.prepares_itself() {
            return paths;
        }
        let directory = document.last("Service", "WorkingDirectory");
        paths.extend(self.required(Vec::from_iter(directory)));
        paths.extend(self.mounted_paths.iter().cloned());

        let mut sources = Vec::new();
        for value in self.command.values(&["--mount"]) {
            if let Some(long) = LongMount::read(value) {
                sources.extend(long.mount.host_path().map(str::to_owned));
            }
        }
        for value in self.command.values(&["--device"]) {
            sources.extend(value.split(':').next().map(str::to_owned));
        }
        paths.extend(sources.into_iter().filter(|path| is_host_path(path)));
        paths
    }

    /// The networks that it joins and that no Quadlet file makes.
    pub fn needed_networks(&self) -> Vec<String> {
        let document = self.document_in(&self.files);
        let mut networks = Vec::new();
        for value in document.all(self.form.section(), "Network") {
            let Some(Network::Named(names, _)) = Network::read(value) else {
                continue;
            };
            networks.extend(names.into_iter().filter(|name| Form::split(name).is_none()));
        }
        networks
    }

    /// Whether a stop might go otherwise under these files than under those.
    pub fn stops_differently(&self, these: &Files, those: &Files) -> bool {
        stop_settings(&self.document_in(these)) != stop_settings(&self.document_in(those))
    }

    /// Those of systemd's paths that are neither optional nor patterns.
    fn required(&self, values: Vec<&str>) -> Vec<String> {
        let mut paths = Vec::new();
        for value in values {
            let path = expand(value, &self.runner.unit);
            paths.extend(path.filter(|path| is_host_path(path) && !path.contains(['*', '?', '['])));
        }
        paths
    }
}

/// What a document says under `[Service]` that may decide how a stop's commands are run.
fn stop_settings(document: &Document) -> Vec<(&str, &str)> {
    let mut settings = Vec::new();
    for found in &document.assignments {
        let is_harmless = NO_BEARING_ON_A_STOP
            .iter()
            .any(|start| found.key.starts_with(start));
        if found.section == "Service" && !is_harmless {
            settings.push((found.key.as_str(), found.value.as_str()));
        }
    }
    settings
}
