//! The body of a create request. Podman ignores keys that it does not know, so a node test reads
//! them back.

use std::collections::BTreeMap;
use std::time::Duration;

use serde_json::{Value as Json, json};

use crate::spec::blueprint::Blueprint;
use crate::spec::names::pid_file;
use crate::spec::options::Limit;
use crate::spec::settings::Settings;
use crate::spec::values::{
    Attachment, IdMap, Mount, MountSource, Namespace, Network, Scalar, Size, Span,
};

/// The microseconds that `cpus` is a share of, unless `cpu_period` says otherwise.
const DEFAULT_CPU_PERIOD: u32 = 100_000;

/// What to send to have this container made.
pub fn build(blueprint: &Blueprint<'_>) -> Json {
    let settings = &blueprint.definition().settings;
    let parts = [
        basics(blueprint),
        mounts(blueprint),
        storage(blueprint),
        secrets(settings),
        network(blueprint),
        namespaces(blueprint),
        security(settings),
        limits(settings),
    ];
    let mut body = serde_json::Map::new();
    for part in parts {
        if let Some(Json::Object(part)) = without_empty(part) {
            body.extend(part);
        }
    }
    body.into()
}

/// Podman tells an absent key from an empty one, and applies the node's defaults only to the first.
fn without_empty(json: Json) -> Option<Json> {
    match json {
        Json::Null => None,
        Json::Array(items) if items.is_empty() => None,
        Json::Object(map) => {
            let kept: serde_json::Map<_, _> = map
                .into_iter()
                .filter_map(|(key, value)| Some((key, without_empty(value)?)))
                .collect();
            (!kept.is_empty()).then(|| kept.into())
        }
        other => Some(other),
    }
}

fn text<T: Scalar>(value: &Option<T>) -> Option<String> {
    value.as_ref().map(T::to_string)
}

fn texts<T: Scalar>(values: &[T]) -> Vec<String> {
    values.iter().map(T::to_string).collect()
}

fn basics(blueprint: &Blueprint<'_>) -> Json {
    let definition = blueprint.definition();
    let settings = &definition.settings;
    let revision = blueprint.revision;
    let timeout = definition.timeout().and_then(Limit::duration);
    let timeout = timeout.filter(|_| revision.is_unattended_job());
    let log_size = settings.log_opt.0.get("max_size");
    json!({
        "name": blueprint.name,
        "image": blueprint.image_id.as_deref().or(definition.image()),
        "raw_image_name": definition.image(),
        "entrypoint": settings.entrypoint.0,
        "command": settings.command.0,
        "env": revision.environment(),
        "work_dir": text(&settings.workdir),
        "terminal": settings.tty,
        "stdin": settings.interactive,
        "labels": blueprint.labels(),
        "annotations": annotations(blueprint),
        "stop_signal": settings.stop_signal.map(|signal| signal.0),
        "stop_timeout": blueprint.stop_timeout(),
        "conmon_pid_file": pid_file(&definition.name),
        "systemd": text(&settings.systemd).unwrap_or("true".to_owned()),
        "timezone": settings.timezone,
        "init": settings.init,
        "init_path": text(&settings.init_path),
        // A job that is awaited is removed after its exit code and its log have been read.
        "remove": revision.removes_itself(),
        "timeout": timeout.map(|limit| limit.as_secs().max(1)),
        "healthconfig": blueprint.has_healthcheck().then(|| healthcheck(settings)),
        "log_configuration": {
            "driver": blueprint.log_driver().to_string(),
            "path": blueprint.log_file().map(|path| path.display().to_string()),
            "size": log_size.and_then(|size| Size::read(size)).map(|size| size.0),
            "options": {"tag": settings.log_opt.0.get("tag")},
        },
    })
}

fn annotations(blueprint: &Blueprint<'_>) -> BTreeMap<String, String> {
    let settings = &blueprint.definition().settings;
    let mut annotations = settings.annotations.0.clone();
    let (key, units) = blueprint.shutdown_annotation();
    annotations.insert(key, units);
    // Inspect, and systemd mode's choice of SELinux type, read these and not the options.
    for key in ["label", "seccomp", "apparmor"] {
        let joined = security_values(settings, key).join(&format!(",{key}="));
        if !joined.is_empty() {
            annotations.insert(format!("io.podman.annotations.{key}"), joined);
        }
    }
    annotations
}

/// An explicit healthcheck gets no defaults from Podman, and a timeout of zero fails every probe.
fn healthcheck(settings: &Settings) -> Json {
    let timeout = settings
        .healthcheck_timeout
        .filter(|span| !span.0.is_zero());
    json!({
        "Test": settings.healthcheck.0,
        "Interval": nanoseconds(settings.healthcheck_interval, 30),
        "Timeout": nanoseconds(timeout, 30),
        "StartPeriod": nanoseconds(settings.healthcheck_start_period, 0),
        "Retries": settings.healthcheck_retries.unwrap_or(3),
    })
}

fn nanoseconds(span: Option<Span>, default_seconds: u64) -> u64 {
    let duration = span.map_or(Duration::from_secs(default_seconds), |span| span.0);
    duration.as_nanos() as u64
}

/// The definition's mounts, and the scratch space that the command line gives a read-only root.
fn all_mounts(settings: &Settings) -> Vec<Mount> {
    let mut mounts = settings.all_mounts();
    if !settings.read_only || settings.read_only_tmpfs == Some(false) {
        return mounts;
    }
    for destination in ["/run", "/tmp", "/var/tmp"] {
        if mounts.iter().all(|mount| mount.destination != destination) {
            let options = ["rw", "rprivate", "nosuid", "nodev", "tmpcopyup"];
            mounts.push(Mount {
                source: MountSource::Tmpfs,
                destination: destination.to_owned(),
                options: options.map(str::to_owned).to_vec(),
            });
        }
    }
    mounts
}

fn mounts(blueprint: &Blueprint<'_>) -> Json {
    let mut mounts = Vec::new();
    let mut volumes = Vec::new();
    let mut overlays = Vec::new();
    let mut inherited = blueprint.inherited_volumes.clone();
    for mount in all_mounts(&blueprint.definition().settings) {
        let destination = mount.destination;
        let options = mount.options;
        let old_volume = inherited.remove(&destination);
        match mount.source {
            MountSource::Host(path) if options.iter().any(|option| option == "O") => {
                overlays.push(json!({
                    "source": path,
                    "destination": destination,
                    "options": options,
                }));
            }
            MountSource::Host(path) => mounts.push(json!({
                "type": "bind",
                "source": path,
                "destination": destination,
                "options": options,
            })),
            MountSource::Tmpfs => mounts.push(json!({
                "type": "tmpfs",
                "source": "tmpfs",
                "destination": destination,
                "options": options,
            })),
            MountSource::Named(name) => {
                volumes.push(json!({"Name": name, "Dest": destination, "Options": options}));
            }
            MountSource::Anonymous => {
                let name = old_volume.unwrap_or_default();
                volumes.push(json!({"Name": name, "Dest": destination, "Options": options}));
            }
        }
    }
    // What is left came from the image's own VOLUME lines.
    for (destination, name) in inherited {
        volumes.push(json!({"Name": name, "Dest": destination}));
    }
    json!({"mounts": mounts, "volumes": volumes, "overlay_volumes": overlays})
}

fn storage(blueprint: &Blueprint<'_>) -> Json {
    let settings = &blueprint.definition().settings;
    let volumes_from = settings.volumes_from.iter().map(|from| {
        let source = shared(blueprint, &from.container);
        if from.options.is_empty() {
            source.to_owned()
        } else {
            format!("{source}:{}", from.options)
        }
    });
    let devices = settings.devices.iter();
    json!({
        "volumes_from": volumes_from.collect::<Json>(),
        "image_volume_mode": text(&settings.image_volume),
        "devices": devices.map(|device| json!({"path": device.0})).collect::<Json>(),
        "shm_size": settings.shm_size.map(|size| size.0),
        "read_only_filesystem": settings.read_only.then_some(true),
    })
}

fn secrets(settings: &Settings) -> Json {
    let mut variables = BTreeMap::new();
    let mut files = Vec::new();
    for secret in &settings.secrets {
        if secret.as_environment {
            let variable = secret.target.as_ref().unwrap_or(&secret.source);
            variables.insert(variable, &secret.source);
        } else {
            files.push(json!({
                "Source": secret.source,
                "Target": secret.target,
                "UID": secret.uid,
                "GID": secret.gid,
                "Mode": secret.mode,
            }));
        }
    }
    json!({"secret_env": variables, "secrets": files})
}

/// The ID of a container that this one shares with, or else its name.
fn shared<'a>(blueprint: &'a Blueprint<'_>, name: &'a str) -> &'a str {
    blueprint.shared_ids.get(name).map_or(name, String::as_str)
}

fn network(blueprint: &Blueprint<'_>) -> Json {
    let settings = &blueprint.definition().settings;
    let mut netns = Json::Null;
    let mut networks = BTreeMap::new();
    if let Some(Network::Namespace(mode)) = settings.net.first() {
        netns = namespace(blueprint, mode);
    } else {
        networks = joined_networks(settings);
        if !networks.is_empty() {
            netns = json!({"nsmode": "bridge"});
        }
    }
    // The command line drops ports where they mean nothing. The API refuses them.
    let can_publish = settings.can_publish_ports();
    json!({
        "netns": netns,
        "Networks": networks,
        "portmappings": can_publish.then(|| port_mappings(settings)),
        "publish_image_ports": settings.publish_all && can_publish,
        "expose": exposed_ports(settings),
        "dns_server": settings.dns,
        "dns_search": settings.dns_search,
        "dns_option": settings.dns_option,
        "hostadd": texts(&settings.extra_hosts),
        "use_image_hosts": settings.no_hosts.then_some(true),
        "hostname": settings.hostname,
    })
}

fn port_mappings(settings: &Settings) -> Json {
    let mappings = settings.ports.iter().map(|port| {
        json!({
            "host_ip": port.host_ip,
            "host_port": port.host_port,
            "container_port": port.container_port,
            "range": port.count,
            "protocol": port.protocol,
        })
    });
    mappings.collect()
}

fn exposed_ports(settings: &Settings) -> Json {
    let mut protocols = BTreeMap::new();
    for ports in &settings.expose {
        for offset in 0..ports.count {
            protocols.insert((ports.container_port + offset).to_string(), &ports.protocol);
        }
    }
    json!(protocols)
}

/// The options for each network that the container joins, by the network's name.
fn joined_networks(settings: &Settings) -> BTreeMap<&str, Json> {
    let mut joined = BTreeMap::new();
    for network in &settings.net {
        let Network::Named(names, attachment) = network else {
            continue;
        };
        for name in names {
            let name = if name == "bridge" { "default" } else { name };
            let options = network_options(settings, attachment, joined.is_empty());
            joined.insert(name, options);
        }
    }
    let has_options = settings.ip.is_some()
        || settings.mac_address.is_some()
        || !settings.network_aliases.is_empty();
    if joined.is_empty() && has_options {
        let options = network_options(settings, &Attachment::default(), true);
        joined.insert("default", options);
    }
    joined
}

/// `ip` and `mac_address` are for the first network, and `network_aliases` for all.
fn network_options(settings: &Settings, attachment: &Attachment, is_first: bool) -> Json {
    let mut ips: Vec<_> = attachment.ips.iter().collect();
    let mut mac = text(&attachment.mac);
    if is_first {
        ips.extend(&settings.ip);
        mac = mac.or(text(&settings.mac_address));
    }
    let aliases = attachment.aliases.iter().chain(&settings.network_aliases);
    json!({
        "interface_name": attachment.interface,
        "aliases": aliases.collect::<Vec<_>>(),
        "static_ips": ips,
        "static_mac": mac,
    })
}

fn namespace(blueprint: &Blueprint<'_>, namespace: &Namespace) -> Json {
    match namespace {
        Namespace::Mode(mode) if mode == "nomap" => json!({"nsmode": "no-map"}),
        Namespace::Mode(mode) => json!({"nsmode": mode}),
        Namespace::Container(name) => {
            json!({"nsmode": "container", "value": shared(blueprint, name)})
        }
        Namespace::Path(path) => json!({"nsmode": "path", "value": path}),
    }
}

fn namespaces(blueprint: &Blueprint<'_>) -> Json {
    let settings = &blueprint.definition().settings;
    let is_mapped = !settings.uidmap.is_empty() || !settings.gidmap.is_empty();
    let userns = match &settings.userns {
        Some(mode) => namespace(blueprint, mode),
        None if is_mapped => json!({"nsmode": "private"}),
        None => Json::Null,
    };
    let is_automatic = settings.userns == Some(Namespace::Mode("auto".to_owned()));
    json!({
        "pidns": settings.pid.as_ref().map(|mode| namespace(blueprint, mode)),
        "ipcns": settings.ipc.as_ref().map(|mode| namespace(blueprint, mode)),
        "utsns": settings.uts.as_ref().map(|mode| namespace(blueprint, mode)),
        "cgroupns": settings.cgroupns.as_ref().map(|mode| namespace(blueprint, mode)),
        "userns": userns,
        "idmappings": {
            "UIDMap": id_maps(&settings.uidmap, &settings.gidmap),
            "GIDMap": id_maps(&settings.gidmap, &settings.uidmap),
            "AutoUserNs": is_automatic.then_some(true),
        },
        "sysctl": settings.sysctl.0,
    })
}

/// Users and groups are mapped alike unless each has its own maps.
fn id_maps(own: &[IdMap], other: &[IdMap]) -> Json {
    let maps = if own.is_empty() { other } else { own };
    maps.iter()
        .map(|map| json!({"container_id": map.container, "host_id": map.host, "size": map.size}))
        .collect()
}

fn security_values<'a>(settings: &'a Settings, key: &str) -> Vec<&'a str> {
    settings
        .security_opt
        .iter()
        .filter(|option| option.key == key)
        .map(|option| option.value.as_str())
        .collect()
}

/// The items of a security option whose values are lists.
fn security_items<'a>(settings: &'a Settings, key: &str, separator: char) -> Vec<&'a str> {
    security_values(settings, key)
        .into_iter()
        .flat_map(|value| value.split(separator))
        .collect()
}

fn security(settings: &Settings) -> Json {
    let mut unmasked = security_items(settings, "unmask", ':');
    if !security_values(settings, "systempaths").is_empty() {
        unmasked.push("ALL");
    }
    let no_new_privileges = security_values(settings, "no-new-privileges");
    json!({
        "user": settings.user,
        "groups": settings.group_add,
        "privileged": settings.privileged,
        "cap_add": texts(&settings.cap_add),
        "cap_drop": texts(&settings.cap_drop),
        "selinux_opts": security_values(settings, "label"),
        "seccomp_profile_path": security_values(settings, "seccomp").last(),
        "apparmor_profile": security_values(settings, "apparmor").last(),
        "no_new_privileges": no_new_privileges.last() == Some(&"true"),
        "mask": security_items(settings, "mask", ':'),
        "unmask": unmasked,
        "procfs_opts": security_items(settings, "proc-opts", ','),
    })
}

/// A size of zero sets no limit.
fn bytes(size: Option<Size>) -> Option<i64> {
    size.map(|size| size.0).filter(|bytes| *bytes != 0)
}

fn limits(settings: &Settings) -> Json {
    let memory = bytes(settings.mem_limit);
    // The command line allows as much swap as memory unless told otherwise.
    let default_swap = memory
        .filter(|bytes| *bytes > 0)
        .map(|bytes| bytes.saturating_mul(2));
    let cpus = settings.cpus.filter(|cpus| cpus.0 > 0.0);
    let period = settings.cpu_period.unwrap_or(DEFAULT_CPU_PERIOD);
    let quota = cpus.map(|cpus| (cpus.0 * f64::from(period)) as i64);
    let ulimits = settings
        .ulimit
        .iter()
        .map(|limit| json!({"type": limit.name, "soft": limit.soft, "hard": limit.hard}));
    json!({
        "cgroups_mode": text(&settings.cgroups),
        "cgroup_parent": settings.cgroup_parent,
        "oom_score_adj": settings.oom_score_adj,
        "r_limits": ulimits.collect::<Json>(),
        "resource_limits": {
            "pids": {"limit": settings.pids_limit},
            "memory": {
                "limit": memory,
                "swap": bytes(settings.memswap_limit).or(default_swap),
                "reservation": bytes(settings.memory_reservation),
                "swappiness": settings.mem_swappiness,
            },
            "cpu": {
                "shares": settings.cpu_shares,
                "period": settings.cpu_period.or(cpus.map(|_| period)),
                "quota": settings.cpu_quota.or(quota),
                "cpus": text(&settings.cpuset_cpus),
                "mems": text(&settings.cpuset_mems),
            },
        },
    })
}
