//! What a Quadlet unit needs of the node. Its container is created only after the old one has gone,
//! so whatever is not looked for beforehand costs a restart.

use std::collections::BTreeSet;
use std::net::IpAddr;

use super::syntax::{Document, expand};
use super::{ENVIRONMENT, Files, Form, Quadlet, form_of};
use crate::spec::fingerprint::sha256;
use crate::spec::footprint::Footprint;
use crate::spec::realm::Realm;
use crate::spec::values::{Listener, LongMount, Mount, Network, Port, Scalar, Volume};
use crate::syntax::yaml;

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

impl Footprint for Quadlet {
    fn joined_pod(&self) -> Option<&str> {
        self.references
            .iter()
            .map(String::as_str)
            .find(|name| name.ends_with(".pod"))
    }

    fn mounts(&self) -> Vec<Mount> {
        let short = self.command.values(&["--volume", "-v"]).into_iter();
        let long = self.command.values(&["--mount"]).into_iter();
        let short = short.filter_map(|text| Some(Volume::read(text)?.0));
        short
            .chain(long.filter_map(|text| Some(LongMount::read(text)?.mount)))
            .collect()
    }

    fn published_ports(&self) -> Vec<Port> {
        let values = self.command.values(&["--publish", "-p"]).into_iter();
        values.filter_map(Port::read).collect()
    }

    fn fixed_ips(&self) -> Vec<IpAddr> {
        let mut values = self.command.values(&["--ip", "--ip6"]);
        let options = self
            .command
            .values(&["--network"])
            .into_iter()
            .flat_map(|it| it.split([':', ',']));
        values.extend(options.filter_map(|it| it.strip_prefix("ip=")));
        values
            .into_iter()
            .filter_map(|it| it.parse().ok())
            .collect()
    }

    fn listeners(&self) -> Vec<Listener> {
        let mut listeners = Vec::new();
        for (key, is_udp) in [("ListenStream", false), ("ListenDatagram", true)] {
            for address in self.socket_values(key) {
                // They are only compared, so the system's runtime directory stands for a user's too.
                let address = address.replace("%t", "/run");
                listeners.extend(Listener::read(&address).map(|it| Listener { is_udp, ..it }));
            }
        }
        listeners
    }

    fn pods(&self) -> Vec<String> {
        if self.form == Form::Pod {
            return Vec::from_iter(self.command.values(&["--name"]).pop().map(str::to_owned));
        }
        let mut pods = self.kube_objects(&["Pod"]);
        let controllers = self.kube_objects(&["Deployment", "DaemonSet", "Job"]);
        pods.extend(controllers.iter().map(|name| format!("{name}-pod")));
        pods
    }

    fn inner_volumes(&self) -> Vec<String> {
        self.kube_objects(&["PersistentVolumeClaim"])
    }

    fn variable_values(&self) -> Vec<String> {
        let document = self.document_in(&self.files);
        let mut pairs = document.words("Service", ENVIRONMENT);
        pairs.extend(
            self.command
                .values(&["--env", "-e"])
                .into_iter()
                .map(str::to_owned),
        );
        let env_files = self.command.values(&["--env-file"]);
        for (path, file) in &self.files {
            if env_files
                .iter()
                .any(|named| named.ends_with(&format!("/{}", path.trim_start_matches('/'))))
            {
                pairs.extend(file.content.text().lines().map(str::to_owned));
            }
        }
        let values = pairs.iter().filter_map(|pair| pair.split_once('='));
        values.map(|(_, value)| value.to_owned()).collect()
    }

    fn prepares_itself(&self) -> bool {
        let document = self.document_in(&self.files);
        PREPARING_KEYS
            .iter()
            .any(|key| document.last("Service", key).is_some())
    }

    fn needed_paths(&self, realm: &Realm) -> Vec<String> {
        let document = self.document_in(&self.files);
        // Without these, systemd runs none of the unit's commands.
        let mut paths = self.required(document.all("Service", "EnvironmentFile"), realm);
        if self.prepares_itself() {
            return paths;
        }
        let directory = document.last("Service", "WorkingDirectory");
        paths.extend(self.required(Vec::from_iter(directory), realm));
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
        paths.extend(
            sources
                .into_iter()
                .filter(|path| self.is_host_path(path, realm)),
        );
        paths
    }

    fn needed_networks(&self) -> Vec<String> {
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

    fn hashed_paths(&self) -> Vec<&str> {
        self.mounted_paths.iter().map(String::as_str).collect()
    }

    fn file_names(&self, _: &str) -> Vec<String> {
        vec![self.source.as_ref().unwrap_or(&self.file_name).clone()]
    }

    fn data_paths(&self) -> Vec<String> {
        self.data.iter().map(|data| data.path.clone()).collect()
    }

    fn carried_files(&self, entry: &str) -> Vec<(String, String)> {
        let own = format!("-inputs/{entry}/");
        let copies = self
            .files
            .iter()
            .filter(|(path, _)| form_of(path).is_none());
        let source = |path: &str| {
            path.split_once(&own)
                .map_or(path, |(_, rest)| rest)
                .to_owned()
        };
        copies
            .map(|(path, file)| (source(path), sha256(&file.content.0)))
            .collect()
    }

    fn may_lack(&self, path: &str, realm: &Realm) -> bool {
        let document = self.document_in(&self.files);
        let values = document.all("Service", "EnvironmentFile").into_iter();
        let mut optional = values.filter_map(|it| self.resolve(it.strip_prefix('-')?, realm));
        optional.any(|it| it == path)
            && !self
                .mounts()
                .iter()
                .any(|it| it.is_read_only() && it.overlaps(path))
    }
}

impl Quadlet {
    /// Whether its `[Install]` has another unit start it.
    pub fn is_enabled(&self) -> bool {
        let document = self.document_in(&self.files);
        super::INSTALL_KEYS
            .iter()
            .any(|(key, _)| !document.words("Install", key).is_empty())
    }

    /// Whether it is a job that only an operator starts, such as a restore.
    pub fn is_run_by_hand(&self) -> bool {
        self.is_unwanted && self.runner.role == super::Role::Job
    }

    /// Whether systemd keeps it up only while a unit that needs it is.
    pub fn stops_when_unneeded(&self) -> bool {
        let document = self.document_in(&self.files);
        document
            .last("Unit", "StopWhenUnneeded")
            .and_then(super::syntax::boolean)
            == Some(true)
    }

    /// Its `Condition` lines, or none if one of them can only be read by its own unit.
    pub fn conditions(&self, realm: &Realm) -> Vec<String> {
        let document = self.document_in(&self.files);
        let keys = document.assignments.iter().map(|found| found.key.as_str());
        let mut lines = Vec::new();
        for key in BTreeSet::from_iter(keys.filter(|key| key.starts_with("Condition"))) {
            let values = document.all("Unit", key).into_iter();
            lines.extend(values.map(|value| {
                Some(format!(
                    "{key}={}",
                    expand(value, &self.runner.unit, realm)?.replace('%', "%%")
                ))
            }));
        }
        lines.into_iter().collect::<Option<_>>().unwrap_or_default()
    }

    /// The containers whose namespaces it joins, or that it has Podman require.
    pub fn hosts(&self) -> Vec<&str> {
        let mut names = self.command.values(&["--requires"]);
        let joined = self.command.values(&[
            "--network",
            "--net",
            "--pid",
            "--ipc",
            "--uts",
            "--userns",
            "--cgroupns",
        ]);
        names.extend(
            joined
                .into_iter()
                .filter_map(|value| value.strip_prefix("container:")),
        );
        names
    }

    /// Whether its next start may get another image than the name on record means now.
    pub fn may_change_image(&self) -> bool {
        let word = self.command.image_at.map(|at| &self.command.words[at]);
        self.has_own_image
            || self.pulls_at_each_start()
            || word.is_some_and(|word| word.contains('$'))
    }

    /// Whether it asks its registry at each start.
    pub fn pulls_at_each_start(&self) -> bool {
        ["newer", "always"].contains(&self.pull_policy())
    }

    /// The value of its `Pull=`, or of the flag.
    pub fn pull_policy(&self) -> &str {
        self.command.values(&["--pull"]).pop().unwrap_or("missing")
    }

    /// Whether a run fetches its image before it stops anything.
    pub fn is_pulled_ahead(&self) -> bool {
        !self.has_own_image && self.pull_policy() != "never"
    }

    /// Whether a stop might go otherwise under these files than under those.
    pub fn stops_differently(&self, these: &Files, those: &Files) -> bool {
        // A `.kube` file's stop takes down what its YAML says by then.
        self.form == Form::Kube && self.shape_in(these) != self.shape_in(those)
            || stop_settings(&self.document_in(these)) != stop_settings(&self.document_in(those))
    }

    /// The names of the objects of these kinds in the YAML that a `.kube` file brings along.
    fn kube_objects(&self, kinds: &[&str]) -> Vec<String> {
        let mut names = Vec::new();
        for file in self.files.values().filter(|_| self.form == Form::Kube) {
            let text = file.content.text();
            let objects = text.split("\n---").filter_map(|it| yaml::read(it).ok());
            names.extend(objects.filter_map(|object| {
                let kind = object.get("kind")?.scalar()?;
                let name = object.get("metadata")?.get("name")?.scalar()?;
                kinds.contains(&kind).then(|| name.to_owned())
            }));
        }
        names
    }

    /// Those of systemd's paths that are neither optional nor patterns.
    fn required(&self, values: Vec<&str>, realm: &Realm) -> Vec<String> {
        let mut paths = Vec::new();
        for value in values {
            let path = expand(value, &self.runner.unit, realm);
            paths.extend(
                path.filter(|path| {
                    self.is_host_path(path, realm) && !super::paths::is_pattern(path)
                }),
            );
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
