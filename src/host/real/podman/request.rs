//! The body of a create request. Podman ignores keys that it does not know, and its command line
//! does some of the work itself, so a node test compares the two.

use std::collections::{BTreeMap, BTreeSet};
use std::net::Ipv4Addr;
use std::time::Duration;

use serde_json::{Value as Json, json};

use super::wire::Healthcheck;
use crate::host::real::selinux;
use crate::host::version::Version;
use crate::spec::blueprint::{Blueprint, with_stored_inputs};
use crate::spec::command_line;
use crate::spec::copies::{Delivery, deliveries};
use crate::spec::settings::Settings;
use crate::spec::values::HOST_GATEWAY;
use crate::spec::values::{
    Attachment, IdMap, Mount, MountSource, Namespace, Network, Scalar, Size, Span,
};

/// The microseconds that `cpus` is a share of.
const CPU_PERIOD: u32 = 100_000;

/// Stands among the groups for those of the calling process.
const KEEP_GROUPS: &str = "keep-groups";

/// What to send to have this container made, but for its labels.
/// `of_image` is the image's healthcheck, if the definition only changes its times.
pub fn build(blueprint: &Blueprint<'_>, of_image: Option<Healthcheck>, version: Version) -> Json {
    let settings = &blueprint.definition().settings;
    let parts = [
        basics(blueprint),
        json!({"annotations": annotations(blueprint, version)}),
        health(blueprint, of_image),
        mounts(blueprint, version),
        storage(blueprint),
        secrets(blueprint),
        network(blueprint, version),
        namespaces(blueprint),
        security(settings),
        limits(settings, version),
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
    let log_size = blueprint.log_max_size();
    json!({
        "name": blueprint.name,
        "image": blueprint.image_id.as_deref().or(definition.image()),
        "raw_image_name": definition.image(),
        "oci_runtime": definition.service.as_ref().and_then(|it| it.runtime.as_ref()),
        "entrypoint": settings.entrypoint.0,
        "command": settings.command.0,
        "env": revision.environment(),
        "unsetenv": settings.unsetenv,
        "unsetenvall": settings.unsetenv_all,
        "work_dir": text(&settings.workdir),
        "terminal": settings.tty,
        "stdin": settings.interactive,
        "containerCreateCommand": blueprint
            .has_legacy_labels()
            .then(|| command_line::create_as_the_original(blueprint)),
        "stop_signal": settings.stop_signal.map(|signal| signal.0),
        "stop_timeout": blueprint.stop_timeout(),
        "conmon_pid_file": blueprint.pid_file(),
        "systemd": text(&settings.systemd).unwrap_or("true".to_owned()),
        "timezone": settings.timezone,
        "init": settings.init,
        "init_path": text(&settings.init_path),
        // A job that is awaited is removed after its exit code and its log have been read.
        "remove": revision.removes_itself(),
        "volatile": revision.removes_itself(),
        "timeout": blueprint.timeout(),
        "sdnotifyMode": "container",
        "log_configuration": {
            "driver": blueprint.log_driver().to_string(),
            "path": blueprint.log_file().map(|path| path.display().to_string()),
            "size": log_size.and_then(|size| Size::read_decimal(&size)).map(|size| size.0),
            "options": {"tag": blueprint.log_tag()},
        },
    })
}

fn annotations(blueprint: &Blueprint<'_>, version: Version) -> BTreeMap<String, String> {
    let settings = &blueprint.definition().settings;
    let mut annotations = settings.annotations.0.clone();
    let (key, units) = blueprint.shutdown_annotation();
    annotations.insert(key, units);
    // Inspect, and systemd mode's choice of SELinux type, read these and not the options.
    for key in ["label", "seccomp", "apparmor"] {
        let value = match key {
            "label" => selinux_options(settings).join(",label="),
            _ => last_security_value(settings, key).unwrap_or("").to_owned(),
        };
        if !value.is_empty() {
            annotations.insert(format!("io.podman.annotations.{key}"), value);
        }
    }
    if let Some(userns) = user_namespace(settings).filter(|_| version >= Version(5, 0)) {
        let key = "io.podman.annotations.userns".to_owned();
        annotations.insert(key, userns.to_string());
    }
    if settings.group_add.iter().any(|group| group == KEEP_GROUPS) {
        annotations.insert("run.oci.keep_original_groups".to_owned(), "1".to_owned());
    }
    if nests_labels(settings) {
        let key = "run.oci.mount_context_type".to_owned();
        annotations.insert(key, "rootcontext".to_owned());
    }
    annotations
}

/// Podman 5.3.0 to 5.4.1 have no defaults for the health log here, and let it grow for ever.
fn health(blueprint: &Blueprint<'_>, of_image: Option<Healthcheck>) -> Json {
    let settings = &blueprint.definition().settings;
    let own = blueprint.has_healthcheck().then(|| Healthcheck {
        test: Some(settings.healthcheck.0.clone()),
        ..Healthcheck::default()
    });
    let destination = text(&settings.health_log_destination);
    json!({
        "healthconfig": own.or(of_image).map(|base| healthcheck(settings, base)),
        "healthLogDestination": destination.as_deref().unwrap_or("local"),
        "healthMaxLogCount": settings.health_max_log_count.unwrap_or(5),
        "healthMaxLogSize": settings.health_max_log_size.unwrap_or(500),
    })
}

/// An explicit healthcheck gets no defaults from Podman, and a timeout of zero fails every probe.
fn healthcheck(settings: &Settings, base: Healthcheck) -> Json {
    let timeout = settings
        .healthcheck_timeout
        .filter(|span| !span.0.is_zero());
    let retries = Some(base.retries).filter(|count| *count > 0);
    json!({
        "Test": base.test,
        "Interval": nanoseconds(settings.healthcheck_interval, base.interval, 30),
        "Timeout": nanoseconds(timeout, base.timeout, 30),
        "StartPeriod": nanoseconds(settings.healthcheck_start_period, base.start_period, 0),
        "Retries": settings.healthcheck_retries.or(retries).unwrap_or(3),
    })
}

fn nanoseconds(own: Option<Span>, of_image: u64, default_seconds: u64) -> u64 {
    let duration = match own {
        Some(span) => span.0,
        None if of_image > 0 => Duration::from_nanos(of_image),
        None => Duration::from_secs(default_seconds),
    };
    duration.as_nanos() as u64
}

fn has_scratch_space(settings: &Settings) -> bool {
    settings.read_only && settings.read_only_tmpfs != Some(false)
}

/// The definition's mounts, and those that the command line adds.
fn all_mounts(settings: &Settings, version: Version) -> Vec<Mount> {
    let mut mounts = settings.all_mounts();
    if nests_labels(settings) {
        mounts.push(Mount {
            source: MountSource::Host(selinux::ROOT.to_owned()),
            destination: selinux::ROOT.to_owned(),
            options: Vec::new(),
        });
    }
    // From 4.4 on the service adds scratch space itself, where no image or partner has a volume.
    if !has_scratch_space(settings) || version >= Version(4, 4) {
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

fn mounts(blueprint: &Blueprint<'_>, version: Version) -> Json {
    let mut mounts = Vec::new();
    let mut volumes = Vec::new();
    let mut overlays = Vec::new();
    let mut inherited = blueprint.inherited_volumes.clone();
    for mount in with_stored_inputs(
        all_mounts(&blueprint.definition().settings, version),
        &blueprint.stored_inputs,
    ) {
        let destination = mount.destination;
        let options = mount.options;
        let old_volume = inherited.remove(&destination);
        let plain = |kind: &str, source: &str| json!({"type": kind, "source": source, "destination": destination, "options": options});
        let volume = |name| json!({"Name": name, "Dest": destination, "Options": options});
        match mount.source {
            MountSource::Host(path) if options.iter().any(|option| option == "O") => {
                overlays.push(json!({
                    "source": path,
                    "destination": destination,
                    "options": options,
                }));
            }
            MountSource::Host(path) => mounts.push(plain("bind", &path)),
            MountSource::Tmpfs => mounts.push(plain("tmpfs", "tmpfs")),
            MountSource::Named(name) => volumes.push(volume(name)),
            MountSource::Anonymous => volumes.push(volume(old_volume.unwrap_or_default())),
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
        "read_write_tmpfs": has_scratch_space(settings),
    })
}

fn secrets(blueprint: &Blueprint<'_>) -> Json {
    let mut variables = BTreeMap::new();
    let mut files = Vec::new();
    for Delivery { secret, .. } in deliveries(blueprint.revision) {
        if secret.as_environment {
            let variable = secret.target.unwrap_or_else(|| secret.source.clone());
            variables.insert(variable, secret.source);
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

fn network(blueprint: &Blueprint<'_>, version: Version) -> Json {
    let settings = &blueprint.definition().settings;
    let mut netns = Json::Null;
    let mut networks = Vec::new();
    let mut helper_options = BTreeMap::new();
    if let Some(Network::Namespace(Namespace::Tuned(helper, options))) = settings.net.first() {
        netns = json!({"nsmode": helper});
        helper_options.insert(helper, options);
    } else if let Some(Network::Namespace(mode)) = settings.net.first() {
        netns = namespace(blueprint, mode);
    } else {
        networks = joined_networks(settings, version);
        for (name, options) in &mut networks {
            if let Some(mac) = blueprint.macs.get(*name) {
                options["static_mac"] = mac.as_str().into();
            }
        }
        if !networks.is_empty() {
            netns = json!({"nsmode": "bridge"});
        }
    }
    // The command line drops ports where they mean nothing. The API refuses them.
    let can_publish = settings.can_publish_ports();
    let mut hosts = texts(&settings.extra_hosts);
    for entry in &mut hosts {
        if let Some((name, address)) = entry.strip_suffix(HOST_GATEWAY).zip(blueprint.host_gateway)
        {
            *entry = format!("{name}{address}");
        }
    }
    json!({
        "netns": netns,
        "network_options": helper_options,
        "networkOrder": networks.iter().map(|(name, _)| *name).collect::<Json>(),
        "Networks": BTreeMap::from_iter(networks),
        "portmappings": can_publish.then(|| port_mappings(settings)),
        "publish_image_ports": settings.publish_all && can_publish,
        "expose": exposed_ports(settings),
        "dns_server": settings.dns,
        "dns_search": settings.dns_search,
        "dns_option": settings.dns_option,
        "hostadd": hosts,
        "use_image_hosts": settings.no_hosts.then_some(true),
        "base_hosts_file": text(&settings.hosts_file),
        "use_image_hostname": settings.no_hostname.then_some(true),
        "hostname": settings.hostname,
    })
}

fn port_mappings(settings: &Settings) -> Json {
    let mappings = settings.ports.iter().map(|port| {
        // Podman takes no address for every address, and `0.0.0.0` literally.
        let host_ip = port.host_ip.filter(|ip| *ip != Ipv4Addr::UNSPECIFIED);
        json!({
            "host_ip": host_ip,
            "host_port": port.host_port,
            "container_port": port.container_port,
            "range": port.count,
            "protocol": port.protocol,
        })
    });
    mappings.collect()
}

fn exposed_ports(settings: &Settings) -> Json {
    let mut protocols: BTreeMap<u16, Vec<&str>> = BTreeMap::new();
    for ports in &settings.expose {
        for offset in 0..ports.count {
            let port = ports.container_port + offset;
            protocols.entry(port).or_default().push(&ports.protocol);
        }
    }
    let pairs = protocols.into_iter();
    pairs
        .map(|(port, protocols)| (port.to_string(), protocols.join(",")))
        .collect()
}

/// The options with which a container that has these settings joins one of its networks.
pub fn attachment(settings: &Settings, network: &str, version: Version) -> Json {
    let mut joined = joined_networks(settings, version).into_iter();
    let options = joined.find(|(name, _)| *name == network);
    options
        .and_then(|(_, options)| without_empty(options))
        .unwrap_or(json!({}))
}

/// The options for each network that the container joins, in the order written.
fn joined_networks(settings: &Settings, version: Version) -> Vec<(&str, Json)> {
    let mut joined = Vec::new();
    for network in &settings.net {
        let Network::Named(names, attachment) = network else {
            continue;
        };
        for name in names {
            let name = if name == "bridge" { "default" } else { name };
            let options = network_options(settings, attachment, joined.is_empty(), version);
            joined.push((name, options));
        }
    }
    let has_options = settings.ip.is_some()
        || settings.mac_address.is_some()
        || !settings.network_aliases.is_empty();
    if joined.is_empty() && has_options {
        let options = network_options(settings, &Attachment::default(), true, version);
        joined.push(("default", options));
    }
    joined
}

/// `ip` and `mac_address` are for the first network, and `network_aliases` for all.
fn network_options(
    settings: &Settings,
    attachment: &Attachment,
    is_first: bool,
    version: Version,
) -> Json {
    let mut ips: Vec<_> = attachment.ips.iter().collect();
    let mut mac = text(&attachment.mac);
    if is_first {
        ips.extend(&settings.ip);
        mac = mac.or(text(&settings.mac_address));
    }
    // A name that is given twice is answered twice. nginx takes that for two servers, and gives up on both for ten
    // seconds after one lost connection. From 4.7 on, Podman adds the host name itself.
    let mut known = BTreeSet::from_iter(
        settings
            .hostname
            .iter()
            .filter(|_| version >= Version(4, 7)),
    );
    let aliases = attachment
        .aliases
        .iter()
        .chain(&settings.network_aliases)
        .filter(|it| known.insert(it));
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
        Namespace::Tuned(mode, options) => json!({"nsmode": mode, "value": options.join(",")}),
        Namespace::Container(name) => {
            json!({"nsmode": "container", "value": shared(blueprint, name)})
        }
        Namespace::Path(path) => json!({"nsmode": "path", "value": path}),
    }
}

/// ID mappings call for a namespace of the container's own.
fn user_namespace(settings: &Settings) -> Option<Namespace> {
    let is_mapped = !settings.uidmap.is_empty() || !settings.gidmap.is_empty();
    let implied = is_mapped.then(|| Namespace::Mode("private".to_owned()));
    settings.userns.clone().or(implied)
}

fn namespaces(blueprint: &Blueprint<'_>) -> Json {
    let settings = &blueprint.with_inherited_ids();
    let is_automatic = |userns: &&Namespace| userns.mode() == Some("auto");
    let automatic = settings.userns.as_ref().filter(is_automatic);
    json!({
        "pidns": settings.pid.as_ref().map(|mode| namespace(blueprint, mode)),
        "ipcns": settings.ipc.as_ref().map(|mode| namespace(blueprint, mode)),
        "utsns": settings.uts.as_ref().map(|mode| namespace(blueprint, mode)),
        "cgroupns": settings.cgroupns.as_ref().map(|mode| namespace(blueprint, mode)),
        "userns": user_namespace(settings).map(|mode| namespace(blueprint, &mode)),
        "idmappings": {
            "UIDMap": id_maps(&settings.uidmap, &settings.gidmap),
            "GIDMap": id_maps(&settings.gidmap, &settings.uidmap),
            "AutoUserNs": automatic.map(|_| true),
            "AutoUserNsOpts": automatic.map(automatic_mapping),
        },
        "sysctl": settings.sysctl.0,
    })
}

fn automatic_mapping(userns: &Namespace) -> Json {
    let maps = |key| {
        let maps = userns.values_of(key).into_iter().filter_map(IdMap::read);
        id_maps(&maps.collect::<Vec<_>>(), &[])
    };
    json!({
        "Size": userns.values_of("size").pop().and_then(u32::read),
        "AdditionalUIDMappings": maps("uidmapping"),
        "AdditionalGIDMappings": maps("gidmapping"),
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

fn last_security_value<'a>(settings: &'a Settings, key: &str) -> Option<&'a str> {
    security_values(settings, key).pop()
}

/// Whether the container may label containers of its own.
fn nests_labels(settings: &Settings) -> bool {
    security_values(settings, "label").contains(&"nested")
}

fn selinux_options(settings: &Settings) -> Vec<&str> {
    let mut options = security_values(settings, "label");
    options.retain(|option| *option != "nested");
    options
}

fn security(settings: &Settings) -> Json {
    let mut unmasked = security_values(settings, "unmask");
    if !security_values(settings, "systempaths").is_empty() {
        unmasked.push("ALL");
    }
    if nests_labels(settings) {
        unmasked.extend([selinux::ROOT, "/proc"]);
    }
    let masked = security_values(settings, "mask").into_iter();
    let proc_options = last_security_value(settings, "proc-opts");
    let groups = settings.group_add.iter();
    json!({
        "user": settings.user,
        "groups": groups.filter(|group| *group != KEEP_GROUPS).collect::<Vec<_>>(),
        "privileged": settings.privileged.then_some(true),
        "cap_add": texts(&settings.cap_add),
        "cap_drop": texts(&settings.cap_drop),
        "selinux_opts": selinux_options(settings),
        "label_nested": nests_labels(settings).then_some(true),
        "seccomp_profile_path": last_security_value(settings, "seccomp"),
        "apparmor_profile": last_security_value(settings, "apparmor"),
        "no_new_privileges": last_security_value(settings, "no-new-privileges") == Some("true"),
        "mask": masked.flat_map(|paths| paths.split(':')).collect::<Json>(),
        "unmask": unmasked,
        "procfs_opts": proc_options.map(|options| options.split(',').collect::<Json>()),
    })
}

/// A size of zero sets no limit.
fn bytes(size: Option<Size>) -> Option<i64> {
    size.map(|size| size.0).filter(|bytes| *bytes != 0)
}

fn limits(settings: &Settings, version: Version) -> Json {
    let memory = bytes(settings.mem_limit);
    // The command line allows as much swap as memory unless told otherwise. So does the service, to
    // which "no limit" must therefore be sent as -1.
    let default_swap = memory
        .filter(|bytes| *bytes > 0)
        .map(|bytes| bytes.saturating_mul(2));
    let cpus = settings.cpus.filter(|cpus| cpus.0 > 0.0);
    let period = settings.cpu_period.filter(|period| *period > 0);
    let share = cpus.map(|cpus| (cpus.0 * f64::from(period.unwrap_or(CPU_PERIOD))) as i64);
    let swap = bytes(settings.memswap_limit).or(default_swap);
    // Podman 4 spells "no limit" as zero.
    let lowest_pids = if version < Version(5, 0) { 0 } else { -1 };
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
            "pids": {"limit": settings.pids_limit.map(|limit| limit.max(lowest_pids))},
            "memory": {
                "limit": memory,
                "swap": swap,
                "reservation": bytes(settings.memory_reservation),
                "swappiness": settings.mem_swappiness,
            },
            "cpu": {
                "shares": settings.cpu_shares.filter(|shares| *shares > 0),
                "period": period.or(cpus.map(|_| CPU_PERIOD)),
                "quota": settings.cpu_quota.filter(|quota| *quota > 0).or(share),
                "cpus": text(&settings.cpuset_cpus),
                "mems": text(&settings.cpuset_mems),
            },
        },
    })
}
