//! What runs in a container, and within which limits.

use std::collections::BTreeMap;
use std::path::Path;

use super::Translator;
use crate::input::compose::merge::unique;
use crate::input::compose::nodes::{Fields, list, map, members, resolved, spelled, text};
use crate::input::compose::{dotenv, words};
use crate::syntax::{Node, Value};

/// The keys that take one value, each with a definition's name for it.
const SCALARS: [(&str, &str); 21] = [
    ("cgroup", "cgroupns"),
    ("cgroup_parent", "cgroup_parent"),
    ("cpu_period", "cpu_period"),
    ("cpu_quota", "cpu_quota"),
    ("cpu_shares", "cpu_shares"),
    ("cpus", "cpus"),
    ("cpuset", "cpuset_cpus"),
    ("hostname", "hostname"),
    ("mem_limit", "mem_limit"),
    ("mem_reservation", "memory_reservation"),
    ("mem_swappiness", "mem_swappiness"),
    ("memswap_limit", "memswap_limit"),
    ("oom_score_adj", "oom_score_adj"),
    ("pids_limit", "pids_limit"),
    ("shm_size", "shm_size"),
    ("stop_grace_period", "stop_grace_period"),
    ("stop_signal", "stop_signal"),
    ("user", "user"),
    ("userns_mode", "userns"),
    ("uts", "uts"),
    ("working_dir", "workdir"),
];

/// The same for booleans.
const SWITCHES: [(&str, &str); 5] = [
    ("init", "init"),
    ("privileged", "privileged"),
    ("read_only", "read_only"),
    ("stdin_open", "interactive"),
    ("tty", "tty"),
];

/// The same for lists.
const LISTS: [(&str, &str); 8] = [
    ("cap_add", "cap_add"),
    ("cap_drop", "cap_drop"),
    ("dns", "dns"),
    ("dns_opt", "dns_option"),
    ("dns_search", "dns_search"),
    ("expose", "expose"),
    ("group_add", "group_add"),
    ("tmpfs", "tmpfs"),
];

/// The keys for which zero means that there is no limit.
const LIMITS: [&str; 5] = [
    "cpus",
    "mem_limit",
    "memory_reservation",
    "memswap_limit",
    "pids_limit",
];

impl Translator<'_> {
    pub(super) fn process(&mut self) {
        self.set("stop_grace_period", text(self.fields.node.at, "10s"));
        for (theirs, ours) in SCALARS {
            if let Some(value) = self.fields.word(theirs, self.texts) {
                self.set_scalar(ours, text(self.fields.at(theirs), value));
            }
        }
        for (theirs, ours) in SWITCHES {
            if self.fields.flag(theirs, self.texts) == Some(true) {
                self.set(ours, text(self.fields.at(theirs), "true"));
            }
        }
        for (theirs, ours) in LISTS {
            let items = self
                .fields
                .items(theirs)
                .iter()
                .filter(|it| spelled(it) != Some(""))
                .cloned();
            self.set(
                ours,
                list(
                    self.fields.at(theirs),
                    unique(items, |it| spelled(it).unwrap_or_default().to_owned()),
                ),
            );
        }
        for key in ["command", "entrypoint"] {
            if let Some(node) = self.fields.get(key) {
                let words = words::arguments(node, self.texts);
                self.set(key, words);
            }
        }
        for key in ["pid", "ipc"] {
            if let Some(mode) = self.fields.word(key, self.texts) {
                let node = self.namespace(mode, self.fields.at(key));
                self.set(key, node);
            }
        }
        let annotations = self.pairs("annotations");
        self.set("annotations", annotations);
        self.environment();
        self.kernel();
        self.fields
            .items("gpus")
            .iter()
            .for_each(|it| self.reserve_device(it));
        self.healthcheck();
        self.logging();
    }

    pub(super) fn set_scalar(&mut self, key: &str, value: Node) {
        if !LIMITS.contains(&key) || spelled(&value).and_then(|it| it.parse().ok()) != Some(0.0) {
            self.set(key, value);
        }
    }

    /// A namespace's mode, with a container in the place of a service.
    pub(super) fn namespace(&mut self, mode: &str, at: usize) -> Node {
        match mode.strip_prefix("service:") {
            Some(service) => text(at, format!("container:{}", self.partner(service, at))),
            None => text(at, mode),
        }
    }

    /// The env files are read here, by Compose's rules. So a revision has their values, and can go back to them.
    fn environment(&mut self) {
        let scope = &self.around.project.scope;
        let values = self.pairs("environment");
        let mut own = BTreeMap::new();
        for (written, value) in members(self.fields.get("environment"))
            .iter()
            .zip(members(Some(&values)))
        {
            let given = if written.value.is_null() {
                scope.get(&written.key)
            } else {
                spelled(&value.value).map(str::to_owned)
            };
            own.insert(written.key.clone(), given);
        }
        let scope = scope.over(
            own.iter()
                .filter_map(|(name, value)| Some((name.clone(), value.clone()?)))
                .collect(),
        );

        let mut variables = BTreeMap::new();
        for file in unique(self.fields.items("env_file"), |it| {
            it.get("path")
                .and_then(spelled)
                .unwrap_or_default()
                .to_owned()
        }) {
            let mut fields = Fields::of(file, self.texts);
            let path = Path::new(fields.word("path", self.texts).unwrap_or_default());
            let read = if fields.word("format", self.texts) == Some("raw") {
                dotenv::read_raw
            } else {
                dotenv::read
            };
            self.texts.paths.insert(path.to_owned());
            if fields.flag("required", self.texts) != Some(false) || path.exists() {
                read(path, file.at, &scope, &mut variables, self.texts);
            }
            fields.finish(self.texts);
        }
        for (name, value) in own {
            match value {
                Some(value) => variables.insert(name, value),
                None => variables.remove(&name),
            };
        }
        let at = self.fields.at("environment");
        self.set(
            "environment",
            map(
                at,
                variables
                    .into_iter()
                    .map(|(name, value)| (name, text(at, value))),
            ),
        );
    }

    fn kernel(&mut self) {
        let mut sysctls = self.pairs("sysctls");
        if let Some(name) = self.fields.get("domainname") {
            crate::input::compose::nodes::set(&mut sysctls, "kernel.domainname", name.clone());
        }
        self.set("sysctl", sysctls);

        for limit in members(self.fields.get("ulimits")) {
            let [soft, hard] = ["soft", "hard"].map(|key| {
                spelled(limit.value.get(key).unwrap_or(&limit.value)).unwrap_or_default()
            });
            self.push(
                "ulimit",
                text(limit.at, format!("{}={soft}:{hard}", limit.key)),
            );
        }
        for option in self.fields.items("security_opt") {
            let profile = spelled(option)
                .and_then(|it| it.strip_prefix("seccomp")?.get(1..))
                .filter(|it| *it != "unconfined");
            let whole = profile.map(|path| {
                format!(
                    "seccomp={}",
                    resolved(&self.around.project.dir, path).display()
                )
            });
            self.push(
                "security_opt",
                whole.map_or(option.clone(), |it| text(option.at, it)),
            );
        }
        let devices = self.fields.items("devices").iter().map(|device| {
            let parts = ["source", "target", "permissions"]
                .into_iter()
                .filter_map(|key| spelled(device.get(key)?));
            text(
                device.at,
                spelled(device).map_or_else(|| Vec::from_iter(parts).join(":"), str::to_owned),
            )
        });
        let target = |device: &Node| {
            spelled(device)
                .and_then(|it| it.split(':').take(2).last())
                .unwrap_or_default()
                .to_owned()
        };
        self.set(
            "devices",
            list(self.fields.at("devices"), unique(devices, target)),
        );
    }

    /// Podman reaches a GPU through the Container Device Interface, which NVIDIA's toolkit sets up.
    pub(super) fn reserve_device(&mut self, request: &Node) {
        let everything = map::<&str>(request.at, []);
        let mut fields = Fields::of(
            if spelled(request) == Some("all") {
                &everything
            } else {
                request
            },
            self.texts,
        );
        let kind = match fields.word("driver", self.texts) {
            Some("cdi") => "",
            None | Some("nvidia") => "nvidia.com/gpu=",
            Some(_) => {
                return self.texts.error(
                    fields.at("driver"),
                    "this driver is not supported",
                    "write the device's CDI name under `devices`",
                );
            }
        };
        let mut names = Vec::from_iter(
            fields
                .items("device_ids")
                .iter()
                .filter_map(spelled)
                .map(str::to_owned),
        );
        match fields
            .word("count", self.texts)
            .and_then(|it| it.parse::<u8>().ok())
        {
            Some(count) => names.extend((0..count).map(|it| it.to_string())),
            None if names.is_empty() => names.push("all".to_owned()),
            None => {}
        }
        // A CDI device comes with all that it can do.
        fields.pass("capabilities");
        fields.refuse("options", self.texts);
        fields.finish(self.texts);
        names
            .iter()
            .for_each(|name| self.push("devices", text(request.at, format!("{kind}{name}"))));
    }

    fn healthcheck(&mut self) {
        let Some(node) = self.fields.get("healthcheck") else {
            return;
        };
        let mut fields = Fields::of(node, self.texts);
        if let Some(test) = fields.get("test") {
            let words = match test.value {
                Value::List(_) => words::arguments(test, self.texts),
                _ => list(
                    test.at,
                    [
                        text(test.at, "CMD-SHELL"),
                        text(test.at, spelled(test).unwrap_or_default()),
                    ],
                ),
            };
            self.set("healthcheck", words);
        }
        for key in ["interval", "timeout", "retries", "start_period"] {
            // Zero asks for the default.
            if let Some(value) = fields
                .word(key, self.texts)
                .filter(|it| !["0", "0s"].contains(it))
            {
                self.set(&format!("healthcheck_{key}"), text(fields.at(key), value));
            }
        }
        if fields.flag("disable", self.texts) == Some(true) {
            self.set("healthcheck", list(node.at, [text(node.at, "NONE")]));
        }
        // A gate tries the probe this early in any case.
        fields.pass("start_interval");
        fields.finish(self.texts);
    }

    fn logging(&mut self) {
        let Some(node) = self.fields.get("logging") else {
            return;
        };
        let mut fields = Fields::of(node, self.texts);
        let mut driver = fields
            .word("driver", self.texts)
            .map(|it| if it == "local" { "json-file" } else { it });
        let mut options = Vec::new();
        for option in members(fields.get("options")) {
            match option.key.as_str() {
                "max-size" => {
                    driver.get_or_insert("json-file");
                    options.push(("max_size", option.value.clone()));
                }
                "tag" => options.push(("tag", option.value.clone())),
                _ => self.texts.warn(
                    option.at,
                    "Podman has no such log option, and keeps one file of `max-size`",
                    "it can stay",
                ),
            }
        }
        if let Some(driver) = driver {
            self.set("log_driver", text(fields.at("driver"), driver));
        }
        self.set("log_opt", map(node.at, options));
        fields.finish(self.texts);
    }
}
