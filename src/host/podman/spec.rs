//! The body of a create request. Podman ignores keys that it does not know, so a node test reads them back.

use std::collections::BTreeMap;
use std::time::Duration;

use serde_json::{Value as Json, json};

use crate::spec::blueprint::Blueprint;
use crate::spec::names::pid_file;
use crate::spec::settings::Settings;
use crate::spec::values::{
    Attachment, IdMap, Mount, MountSource, Namespace, Network, Scalar, Size, Span,
};

pub fn build(blueprint: &Blueprint<'_>, name: &str) -> Json {
    let mut spec = serde_json::Map::new();
    let settings = &blueprint.definition().settings;
    for part in [
        basics(blueprint, name),
        storage(blueprint),
        namespaces(blueprint),
        security(settings),
        limits(settings),
    ] {
        if let Some(Json::Object(part)) = without_empty(part) {
            spec.extend(part);
        }
    }
    spec.into()
}

/// Podman tells an absent key from an empty one, and applies the node's defaults only to the first.
fn without_empty(json: Json) -> Option<Json> {
    match json {
        Json::Null => None,
        Json::Array(items) if items.is_empty() => None,
        Json::Object(map) => {
            let kept: serde_json::Map<_, _> = map
                .into_iter()
                .filter_map(|(k, v)| Some((k, without_empty(v)?)))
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

fn security_values<'a>(settings: &'a Settings, key: &str) -> Vec<&'a str> {
    settings
        .security_opt
        .iter()
        .filter(|option| option.key == key)
        .map(|option| option.value.as_str())
        .collect()
}

fn basics(blueprint: &Blueprint<'_>, name: &str) -> Json {
    let (definition, s) = (blueprint.definition(), &blueprint.definition().settings);
    let is_unattended_job = blueprint.revision.is_unattended_job();
    let mut annotations = s.annotations.0.clone();
    annotations.extend([blueprint.shutdown_annotation()]);
    // Inspect, and systemd mode's choice of SELinux type, read these and not the options themselves.
    for key in ["label", "seccomp", "apparmor"] {
        let joined = Some(security_values(s, key).join(&format!(",{key}=")))
            .filter(|joined| !joined.is_empty());
        annotations.extend(joined.map(|joined| (format!("io.podman.annotations.{key}"), joined)));
    }
    // An explicit healthcheck gets no defaults from Podman, and a timeout of zero fails every probe.
    let nanoseconds = |span: Option<Span>, default| {
        span.map_or(Duration::from_secs(default), |s| s.0)
            .as_nanos() as u64
    };
    let healthcheck = blueprint.has_healthcheck().then(|| {
        json!({
            "Test": s.healthcheck.0,
            "Interval": nanoseconds(s.healthcheck_interval, 30),
            "Timeout": nanoseconds(s.healthcheck_timeout.filter(|span| !span.0.is_zero()), 30),
            "StartPeriod": nanoseconds(s.healthcheck_start_period, 0),
            "Retries": s.healthcheck_retries.unwrap_or(3),
        })
    });
    json!({
        "name": name,
        "image": blueprint.image_id.as_deref().or(definition.image()),
        "raw_image_name": definition.image(),
        "entrypoint": s.entrypoint.0,
        "command": s.command.0,
        "env": blueprint.revision.environment(),
        "work_dir": text(&s.workdir),
        "terminal": s.tty,
        "stdin": s.interactive,
        "labels": blueprint.labels(),
        "annotations": annotations,
        "stop_signal": s.stop_signal.map(|signal| signal.0),
        "stop_timeout": blueprint.stop_timeout(),
        "conmon_pid_file": pid_file(&definition.name),
        "systemd": text(&s.systemd).unwrap_or("true".to_owned()),
        "timezone": s.timezone,
        "init": s.init,
        "init_path": text(&s.init_path),
        // A job that is awaited is removed after its exit code and its log have been read.
        "remove": blueprint.revision.removes_itself(),
        "timeout": s.timeout.filter(|_| is_unattended_job).map(|span| span.0.as_secs().max(1)),
        "healthconfig": healthcheck,
        "log_configuration": {
            "driver": blueprint.log_driver().to_string(),
            "path": blueprint.log_file().map(|path| path.display().to_string()),
            "size": s.log_opt.0.get("max_size").and_then(|size| Size::read(size)).map(|size| size.0),
            "options": {"tag": s.log_opt.0.get("tag")},
        },
    })
}

fn storage(blueprint: &Blueprint<'_>) -> Json {
    let s = &blueprint.definition().settings;
    let (mut mounts, mut volumes, mut overlays) = (Vec::new(), Vec::new(), Vec::new());
    let mut inherited = blueprint.inherited_volumes.clone();
    let mut all = s.all_mounts();
    if s.read_only && s.read_only_tmpfs != Some(false) {
        let free = ["/run", "/tmp", "/var/tmp"].map(str::to_owned).into_iter();
        let free: Vec<_> = free
            .filter(|path| all.iter().all(|mount| mount.destination != *path))
            .collect();
        let options = ["rw", "rprivate", "nosuid", "nodev", "tmpcopyup"]
            .map(str::to_owned)
            .to_vec();
        all.extend(free.into_iter().map(|destination| Mount {
            source: MountSource::Tmpfs,
            destination,
            options: options.clone(),
        }));
    }
    for Mount {
        source,
        destination,
        options,
    } in all
    {
        let old_volume = inherited.remove(&destination);
        match source {
            MountSource::Host(path) if options.iter().any(|option| option == "O") => {
                overlays
                    .push(json!({"source": path, "destination": destination, "options": options}));
            }
            MountSource::Host(path) => {
                mounts.push(json!({"type": "bind", "source": path, "destination": destination, "options": options}));
            }
            MountSource::Tmpfs => {
                mounts
                    .push(json!({"type": "tmpfs", "source": "tmpfs", "destination": destination, "options": options}));
            }
            MountSource::Named(name) => {
                volumes.push(json!({"Name": name, "Dest": destination, "Options": options}))
            }
            MountSource::Anonymous => {
                volumes.push(json!({"Name": old_volume.unwrap_or_default(), "Dest": destination, "Options": options}));
            }
        }
    }
    // What is left came from the image's own VOLUME lines.
    volumes.extend(
        inherited
            .iter()
            .map(|(destination, name)| json!({"Name": name, "Dest": destination})),
    );
    let volumes_from = s.volumes_from.iter().map(|from| {
        let source = shared(blueprint, &from.container);
        if from.options.is_empty() {
            source.to_owned()
        } else {
            format!("{source}:{}", from.options)
        }
    });
    let (variables, files): (Vec<_>, Vec<_>) =
        s.secrets.iter().partition(|secret| secret.as_environment);
    let variables = variables.iter().map(|secret| {
        (
            secret.target.as_ref().unwrap_or(&secret.source),
            &secret.source,
        )
    });
    let files = files
        .iter()
        .map(|f| json!({"Source": f.source, "Target": f.target, "UID": f.uid, "GID": f.gid, "Mode": f.mode}));
    json!({
        "mounts": mounts,
        "volumes": volumes,
        "overlay_volumes": overlays,
        "volumes_from": volumes_from.collect::<Json>(),
        "image_volume_mode": text(&s.image_volume),
        "devices": s.devices.iter().map(|device| json!({"path": device.0})).collect::<Json>(),
        "shm_size": s.shm_size.map(|size| size.0),
        "read_only_filesystem": s.read_only.then_some(true),
        "secret_env": variables.collect::<BTreeMap<_, _>>(),
        "secrets": files.collect::<Json>(),
    })
}

fn shared<'a>(blueprint: &'a Blueprint<'_>, name: &'a str) -> &'a str {
    blueprint.shared_ids.get(name).map_or(name, String::as_str)
}

/// `ip` and `mac_address` are for the first network, and `network_aliases` for all.
fn joined_networks(s: &Settings) -> BTreeMap<&str, Json> {
    let (mut joined, plain) = (Vec::new(), Attachment::default());
    for network in &s.net {
        if let Network::Named(names, attachment) = network {
            joined.extend(
                names
                    .iter()
                    .map(|name| (if name == "bridge" { "default" } else { name }, attachment)),
            );
        }
    }
    if joined.is_empty()
        && (s.ip.is_some() || s.mac_address.is_some() || !s.network_aliases.is_empty())
    {
        joined.push(("default", &plain));
    }
    let options = |is_first: bool, attachment: &Attachment| {
        let ips: Vec<_> = attachment
            .ips
            .iter()
            .chain(s.ip.iter().filter(|_| is_first))
            .collect();
        json!({
            "interface_name": attachment.interface,
            "aliases": attachment.aliases.iter().chain(&s.network_aliases).collect::<Vec<_>>(),
            "static_ips": ips,
            "static_mac": text(&attachment.mac).or(text(&s.mac_address).filter(|_| is_first)),
        })
    };
    joined
        .into_iter()
        .enumerate()
        .map(|(index, (name, attachment))| (name, options(index == 0, attachment)))
        .collect()
}

fn namespaces(blueprint: &Blueprint<'_>) -> Json {
    let s = &blueprint.definition().settings;
    let namespace = |namespace: &Namespace| match namespace {
        Namespace::Mode(mode) => json!({"nsmode": if mode == "nomap" { "no-map" } else { mode }}),
        Namespace::Container(name) => {
            json!({"nsmode": "container", "value": shared(blueprint, name)})
        }
        Namespace::Path(path) => json!({"nsmode": "path", "value": path}),
    };
    let netns = match s.net.first() {
        Some(Network::Namespace(mode)) => namespace(mode),
        _ => Json::Null,
    };
    let networks = if netns.is_null() {
        joined_networks(s)
    } else {
        BTreeMap::new()
    };
    // The command line drops ports where they mean nothing; the API refuses them.
    let can_publish = !["host", "container", "none"]
        .iter()
        .any(|mode| netns["nsmode"] == *mode);
    let ports = s.ports.iter().filter(|_| can_publish).map(|port| {
        json!({"host_ip": port.host_ip, "host_port": port.host_port, "container_port": port.container_port,
               "range": port.count, "protocol": port.protocol})
    });
    let exposed = s
        .expose
        .iter()
        .flat_map(|p| (0..p.count).map(|n| ((p.container_port + n).to_string(), &p.protocol)));
    let id_map = |own: &[IdMap], other: &[IdMap]| -> Json {
        let maps = if own.is_empty() { other } else { own };
        maps.iter()
            .map(
                |map| json!({"container_id": map.container, "host_id": map.host, "size": map.size}),
            )
            .collect()
    };
    let is_mapped = !s.uidmap.is_empty() || !s.gidmap.is_empty();
    let is_automatic = s.userns == Some(Namespace::Mode("auto".to_owned()));
    json!({
        "netns": if networks.is_empty() { netns.clone() } else { json!({"nsmode": "bridge"}) },
        "Networks": networks,
        "portmappings": ports.collect::<Json>(),
        "publish_image_ports": s.publish_all && can_publish,
        "expose": exposed.collect::<BTreeMap<_, _>>(),
        "dns_server": s.dns,
        "dns_search": s.dns_search,
        "dns_option": s.dns_option,
        "hostadd": texts(&s.extra_hosts),
        "use_image_hosts": s.no_hosts.then_some(true),
        "hostname": s.hostname,
        "pidns": s.pid.as_ref().map(namespace),
        "ipcns": s.ipc.as_ref().map(namespace),
        "utsns": s.uts.as_ref().map(namespace),
        "cgroupns": s.cgroupns.as_ref().map(namespace),
        "userns": s.userns.as_ref().map(namespace).or(is_mapped.then(|| json!({"nsmode": "private"}))),
        "idmappings": {
            "UIDMap": id_map(&s.uidmap, &s.gidmap),
            "GIDMap": id_map(&s.gidmap, &s.uidmap),
            "AutoUserNs": is_automatic.then_some(true),
        },
        "sysctl": s.sysctl.0,
    })
}

fn security(s: &Settings) -> Json {
    let split = |key, separator| -> Vec<&str> {
        security_values(s, key)
            .into_iter()
            .flat_map(|value| value.split(separator))
            .collect()
    };
    let unconfined = security_values(s, "systempaths").into_iter().map(|_| "ALL");
    json!({
        "user": s.user,
        "groups": s.group_add,
        "privileged": s.privileged,
        "cap_add": texts(&s.cap_add),
        "cap_drop": texts(&s.cap_drop),
        "selinux_opts": security_values(s, "label"),
        "seccomp_profile_path": security_values(s, "seccomp").last(),
        "apparmor_profile": security_values(s, "apparmor").last(),
        "no_new_privileges": security_values(s, "no-new-privileges").last() == Some(&"true"),
        "mask": split("mask", ':'),
        "unmask": split("unmask", ':').into_iter().chain(unconfined).collect::<Json>(),
        "procfs_opts": split("proc-opts", ','),
    })
}

fn limits(s: &Settings) -> Json {
    const PERIOD: u32 = 100_000;
    let bytes = |size: Option<Size>| size.map(|size| size.0).filter(|bytes| *bytes != 0);
    let cpus = s.cpus.filter(|cpus| cpus.0 > 0.0);
    json!({
        "cgroups_mode": text(&s.cgroups),
        "cgroup_parent": s.cgroup_parent,
        "oom_score_adj": s.oom_score_adj,
        "r_limits": s.ulimit.iter().map(|u| json!({"type": u.name, "soft": u.soft, "hard": u.hard})).collect::<Json>(),
        "resource_limits": {
            "pids": {"limit": s.pids_limit},
            "memory": {
                "limit": bytes(s.mem_limit),
                // The command line allows as much swap as memory unless told otherwise.
                "swap": bytes(s.memswap_limit).or(bytes(s.mem_limit).filter(|n| *n > 0).map(|n| n * 2)),
                "reservation": bytes(s.memory_reservation),
                "swappiness": s.mem_swappiness,
            },
            "cpu": {
                "shares": s.cpu_shares,
                "period": s.cpu_period.or(cpus.map(|_| PERIOD)),
                "quota": s.cpu_quota.or(cpus.map(|cpus| (cpus.0 * f64::from(s.cpu_period.unwrap_or(PERIOD))) as i64)),
                "cpus": text(&s.cpuset_cpus),
                "mems": text(&s.cpuset_mems),
            },
        },
    })
}
