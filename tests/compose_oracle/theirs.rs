//! The facts in what `docker-compose config` prints, worded as Podman's flags.

use std::path::{Path, PathBuf};

use serde_json::Value as Json;

use super::Facts;

/// Keys whose one value, or each of whose items, is a flag's.
const FLAGS: &str = "cap_add:cap-add cap_drop:cap-drop cgroup:cgroupns cpu_shares:cpu-shares cpus:cpus dns:dns dns_opt:dns-option \
    dns_search:dns-search expose:expose group_add:group-add hostname:hostname mem_limit:memory mem_reservation:memory-reservation \
    pid:pid ipc:ipc pids_limit:pids-limit platform:platform runtime:runtime shm_size:shm-size tmpfs:tmpfs user:user working_dir:workdir \
    environment:env labels:label sysctls:sysctl annotations:annotation init:init privileged:privileged read_only:read-only \
    stdin_open:interactive tty:tty";

/// `config` writes each `$` twice, so that its output can be read again.
fn text(value: &Json) -> String {
    match value {
        Json::Null => String::new(),
        Json::String(text) => text.replace("$$", "$"),
        other => other.to_string(),
    }
}

fn items(value: &Json) -> Vec<String> {
    match value {
        Json::Null => Vec::new(),
        Json::Array(items) => items.iter().map(text).collect(),
        Json::Object(pairs) => pairs
            .iter()
            .filter(|(_, it)| !it.is_null())
            .map(|(key, it)| format!("{}={}", key.replace("$$", "$"), text(it)))
            .collect(),
        one => vec![text(one)],
    }
}

fn members(value: &Json) -> impl Iterator<Item = (&String, &Json)> {
    value.as_object().into_iter().flatten()
}

fn list(value: &Json) -> impl Iterator<Item = &Json> {
    value.as_array().into_iter().flatten()
}

pub fn facts(config: &Json) -> Facts {
    let project = text(&config["name"]);
    let mut facts = Facts::new();
    for (name, service) in members(&config["services"]) {
        let count = service["scale"]
            .as_u64()
            .or(service["deploy"]["replicas"].as_u64())
            .unwrap_or(1);
        for number in 1..=count {
            let mut own = Service {
                config,
                name,
                service,
                facts: Vec::new(),
            };
            for (key, value) in
                members(service).filter(|(key, value)| !value.is_null() && !key.starts_with("x-"))
            {
                own.add(key, value);
            }
            own.add_defaults();
            let marks = [
                format!("project={project}"),
                format!("service={name}"),
                format!("container-number={number}"),
                "oneoff=False".to_owned(),
            ];
            own.facts
                .extend(marks.map(|it| format!("--label=com.docker.compose.{it}")));
            let container = container(config, name, number);
            facts.extend(own.facts.iter().map(|fact| format!("{container} {fact}")));
        }
    }
    for kind in ["network", "volume"] {
        for (key, declared) in
            members(&config[format!("{kind}s")]).filter(|(_, it)| it["external"] != true)
        {
            let mut own = vec![
                format!("--label=com.docker.compose.project={project}"),
                format!("--label=com.docker.compose.{kind}={key}"),
            ];
            for (theirs, flag) in [
                ("labels", "label"),
                ("driver_opts", "opt"),
                ("driver", "driver"),
            ] {
                own.extend(
                    items(&declared[theirs])
                        .iter()
                        .map(|it| format!("--{flag}={it}")),
                );
            }
            own.extend(
                [("internal", "--internal"), ("enable_ipv6", "--ipv6")]
                    .iter()
                    .filter(|(key, _)| declared[key] == true)
                    .map(|(_, it)| (*it).to_owned()),
            );
            own.extend(
                list(&declared["ipam"]["config"])
                    .flat_map(items)
                    .map(|it| format!("--{}", it.replace('_', "-"))),
            );
            facts.extend(
                own.iter()
                    .map(|fact| format!("{kind} {} {fact}", text(&declared["name"]))),
            );
        }
    }
    facts
}

fn container(config: &Json, service: &str, number: u64) -> String {
    let own = config["services"][service]["container_name"].as_str();
    own.map_or_else(
        || format!("{}-{service}-{number}", text(&config["name"])),
        str::to_owned,
    )
}

struct Service<'a> {
    config: &'a Json,
    name: &'a str,
    service: &'a Json,
    facts: Vec<String>,
}

impl Service<'_> {
    fn flags(&mut self, flag: &str, values: impl IntoIterator<Item = String>) {
        self.facts
            .extend(values.into_iter().map(|it| format!("--{flag}={it}")));
    }

    /// A key that is not known here fails the test, so none goes unchecked.
    fn add(&mut self, key: &str, value: &Json) {
        if let Some(flag) = FLAGS
            .split_whitespace()
            .find_map(|it| it.strip_prefix(key)?.strip_prefix(':'))
        {
            return match value {
                Json::Bool(is_on) => self.facts.extend(is_on.then(|| format!("--{flag}"))),
                _ => self.flags(flag, items(value)),
            };
        }
        match key {
            "entrypoint" => self.flags(key, [words(&items(value))]),
            "stop_signal" => self.flags("stop-signal", [text(value).replace("SIG", "")]),
            "extra_hosts" => self.flags(
                "add-host",
                items(value).iter().map(|it| it.replacen('=', ":", 1)),
            ),
            "security_opt" => self.flags(
                "security-opt",
                items(value).into_iter().map(|it| {
                    if it.contains('=') {
                        it
                    } else {
                        it.replacen(':', "=", 1)
                    }
                }),
            ),
            "devices" => self.flags(
                "device",
                list(value).map(|it| format!("{}:{}", text(&it["source"]), text(&it["target"]))),
            ),
            "ulimits" => self.flags(
                "ulimit",
                members(value).map(|(name, it)| {
                    format!(
                        "{name}={}:{}",
                        it.get("soft").unwrap_or(it),
                        it.get("hard").unwrap_or(it)
                    )
                }),
            ),
            "logging" => self.flags(
                "log-opt",
                items(&value["options"])
                    .into_iter()
                    .filter(|it| it.starts_with("max-size=") || it.starts_with("tag=")),
            ),
            "volumes_from" => self.flags(
                "volumes-from",
                items(value).iter().map(|it| container(self.config, it, 1)),
            ),
            "network_mode" => {
                let mode = text(value);
                let owner = mode
                    .strip_prefix("service:")
                    .map(|it| format!("container:{}", container(self.config, it, 1)));
                self.flags("network", [owner.unwrap_or(mode)]);
            }
            "deploy" => {
                let resources = &value["resources"];
                self.flags("cpus", items(&resources["limits"]["cpus"]));
                self.flags("memory", items(&resources["limits"]["memory"]));
                self.flags(
                    "memory-reservation",
                    items(&resources["reservations"]["memory"]),
                );
            }
            "ports" => list(value).for_each(|it| self.port(it)),
            "volumes" => list(value).for_each(|it| self.volume(it)),
            "networks" => members(value).for_each(|(key, it)| self.network(key, it)),
            "healthcheck" => self.healthcheck(value),
            "secrets" | "configs" => list(value).for_each(|it| self.file(key, it)),
            "attach" | "build" | "command" | "container_name" | "depends_on" | "image"
            | "links" | "profiles" | "pull_policy" | "restart" | "scale" | "stop_grace_period"
            | "develop" => {}
            _ => self
                .facts
                .push(format!("has the key {key}, which this test does not know")),
        }
    }

    /// What every container has, whether or not its file says so.
    fn add_defaults(&mut self) {
        let Self {
            config, service, ..
        } = *self;
        let image = text(&service["image"]);
        let builds = |other: &Json| {
            other.get("build").is_some()
                && (other == service || (!image.is_empty() && other["image"] == service["image"]))
        };
        let has_source = |other: &Json| {
            image.is_empty()
                || Path::new(&text(&other["build"]["context"]))
                    .join(text(&other["build"]["dockerfile"]))
                    .is_file()
        };
        self.facts.push(match image.split_once('/') {
            _ if members(&config["services"]).any(|(_, it)| builds(it) && has_source(it)) => {
                "image built".to_owned()
            }
            None => format!("image docker.io/library/{image}"),
            Some((host, _)) if host.contains(['.', ':']) || host == "localhost" => {
                format!("image {image}")
            }
            Some(_) => format!("image docker.io/{image}"),
        });
        self.facts
            .push(format!("command {:?}", items(&service["command"])));
        let grace =
            humantime::parse_duration(service["stop_grace_period"].as_str().unwrap_or("10s"))
                .unwrap();
        self.flags("stop-timeout", [grace.as_secs().to_string()]);

        let is_job = members(&config["services"]).any(|(_, it)| {
            it["depends_on"][self.name]["condition"] == "service_completed_successfully"
        });
        let written = service["deploy"]["restart_policy"]["condition"]
            .as_str()
            .or(service["restart"].as_str());
        let restart = match written.unwrap_or("no").split(':').next().unwrap() {
            _ if is_job => "job",
            "unless-stopped" | "any" => "always",
            other => other,
        };
        self.facts.push(format!("restart {restart}"));
    }

    fn port(&mut self, port: &Json) {
        let ip = text(&port["host_ip"]).replace("0.0.0.0", "");
        let published = text(&port["published"])
            .split('-')
            .next()
            .unwrap()
            .parse()
            .unwrap_or(0);
        self.facts.push(format!(
            "port {ip} {published} {} {}",
            port["target"],
            text(&port["protocol"])
        ));
    }

    fn volume(&mut self, volume: &Json) {
        let [source, target] = ["source", "target"].map(|key| {
            PathBuf::from_iter(Path::new(&text(&volume[key])).components())
                .display()
                .to_string()
        });
        let source = match text(&volume["type"]).as_str() {
            "tmpfs" => {
                return self.flags(
                    "tmpfs",
                    [[vec![target], items(&volume["tmpfs"])].concat().join(":")],
                );
            }
            "volume" if source.is_empty() => return self.flags("volume", [target]),
            "volume" => text(&self.config["volumes"][source]["name"]),
            _ if source.ends_with("/run/docker.sock") => "/run/podman/podman.sock".to_owned(),
            _ => source,
        };
        let mut options = Vec::from_iter((volume["read_only"] == true).then(|| "ro".to_owned()));
        options.extend(
            ["selinux", "propagation"]
                .iter()
                .flat_map(|key| items(&volume["bind"][key])),
        );
        options.extend((volume["volume"]["nocopy"] == true).then(|| "nocopy".to_owned()));
        self.flags(
            "volume",
            [format!("{source}:{target}:{}", options.join(","))
                .trim_end_matches(':')
                .to_owned()],
        );
    }

    fn network(&mut self, key: &str, details: &Json) {
        let name = text(&self.config["networks"][key]["name"]);
        let links = members(&self.config["services"]).flat_map(|(_, it)| items(&it["links"]));
        let linked =
            links.filter_map(|it| Some(it.strip_prefix(self.name)?.strip_prefix(':')?.to_owned()));
        let aliases = items(&details["aliases"])
            .into_iter()
            .chain(linked)
            .chain([self.name.to_owned()]);
        self.flags(
            "network",
            Vec::from_iter(aliases.map(|it| format!("{name} alias={it}"))),
        );
        self.flags(
            "network",
            items(&details["ipv4_address"])
                .iter()
                .map(|it| format!("{name} ip={it}")),
        );
    }

    fn healthcheck(&mut self, check: &Json) {
        let test = items(&check["test"]);
        match test.first().map(String::as_str) {
            _ if check["disable"] == true => self.flags("health-cmd", ["none".to_owned()]),
            Some("NONE") => self.flags("health-cmd", ["none".to_owned()]),
            Some("CMD") if test.len() > 2 => self.flags("health-cmd", [words(&test[1..])]),
            Some("CMD") => self.flags("health-cmd", [test.join(" ")]),
            Some(_) => self.flags("health-cmd", [test[1..].join(" ")]),
            None => {}
        }
        self.flags("health-retries", items(&check["retries"]));
        for key in ["interval", "timeout", "start_period"] {
            let spans = items(&check[key])
                .into_iter()
                .map(|it| format!("{:?}", humantime::parse_duration(&it).unwrap()));
            self.flags(
                &format!("health-{}", key.replace('_', "-")),
                spans.filter(|it| it != "0ns"),
            );
        }
    }

    /// A secret or a config. One whose variable is not set has no value to deliver.
    fn file(&mut self, section: &str, item: &Json) {
        let declared = &self.config[section][text(&item["source"])];
        let dir = if section == "secrets" {
            "/run/secrets"
        } else {
            "/"
        };
        let target = Path::new(dir).join(text(item.get("target").unwrap_or(&item["source"])));
        if declared["environment"]
            .as_str()
            .is_none_or(|name| super::ENVIRONMENT.iter().any(|(set, _)| *set == name))
        {
            self.facts
                .push(format!("--secret target={}", target.display()));
        }
    }
}

/// A list of arguments, as Podman's command line takes it.
fn words(words: &[String]) -> String {
    match words {
        [] => String::new(),
        [only] => only.clone(),
        _ => Json::from(words).to_string(),
    }
}
