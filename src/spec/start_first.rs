//! The three containers of a service that says `update: start-first`.
//!
//! Podman tears a container's network down when the container stops, and only one container can have a published
//! port. So such a service is a *guest* in the network namespace of a *holder*, which has its ports, addresses and
//! names, and does nothing else. A replacement of the service leaves the holder running. Meanwhile a *stand-in*
//! answers: a temporary copy of the service, on a private link to the holder, to which the holder steers new
//! connections. Holders and stand-ins are *helpers*. They are in no record, and are derived from their service's
//! revision by this module.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use super::definition::Definition;
use super::names::label;
use super::revision::Revision;
use super::settings::Settings;
use super::values::{Command, Image, LogDriver, Namespace, Network, Pairs, Scalar};

/// An image that is made on the node, and whose one file is Podman's init, `/catatonit`. A mounted init would do,
/// but Debian's SELinux policy lets no container run that.
pub const HOLDER_IMAGE: &str = "localhost/container-manage/holder:1";

/// A stand-in's addresses on its link to the holder.
pub const STAND_IN_ADDRESSES: [IpAddr; 2] = [
    IpAddr::V4(Ipv4Addr::new(169, 254, 77, 2)),
    IpAddr::V6(Ipv6Addr::new(0xfd63, 0x6d73, 0x7469, 0, 0, 0, 0, 2)),
];

/// The name of a service's stand-in.
pub fn stand_in_name(service: &str) -> String {
    format!("{service}.cm-stand-in")
}

/// The name of a service's holder, if it has one. Two versions share a holder if they ask the same of the network.
pub fn holder_name(definition: &Definition) -> Option<String> {
    let Definition { name, settings, .. } = definition;
    settings.starts_first().then(|| {
        let digest = network_settings(name, settings).digest();
        format!("{name}.cm-holder-{digest:.8}")
    })
}

/// The unit that runs a holder. With its `@` it is no entry's unit.
pub fn holder_unit(holder: &str) -> String {
    format!("container-manage-holder@{holder}.service")
}

/// The unit that keeps a holder running for a stand-in, while the service's own unit is down.
pub fn stand_in_unit(holder: &str) -> String {
    format!("container-manage-stand-in@{holder}.service")
}

/// The part of a service's settings that its holder takes over. Units name a holder by a digest of these, so what
/// this gives for some settings must never change.
pub fn network_settings(service: &str, settings: &Settings) -> Settings {
    let own = settings.clone();
    let mut network = Settings {
        net: own.net,
        network_aliases: own.network_aliases,
        ip: own.ip,
        mac_address: own.mac_address,
        ports: own.ports,
        dns: own.dns,
        dns_search: own.dns_search,
        dns_option: own.dns_option,
        extra_hosts: own.extra_hosts,
        no_hosts: own.no_hosts,
        hosts_file: own.hosts_file,
        hostname: hostname(service, settings),
        sysctl: own.sysctl,
        ..Settings::default()
    };
    network.sysctl.0.retain(|key, _| is_of_network(key));
    if settings.networks().next().is_some() {
        network.network_aliases.push(service.to_owned());
    }

    network
}

/// A guest's host name means its real address only if the holder has the same. Otherwise it means 127.0.0.1.
fn hostname(service: &str, settings: &Settings) -> Option<String> {
    let own = settings.hostname.clone();
    own.or_else(|| settings.uts.is_none().then(|| format!("{service:.63}")))
}

/// The names by which a service's neighbours know it.
pub fn names<'a>(service: &'a str, settings: &'a Settings) -> Vec<&'a str> {
    let mut names = vec![service];
    names.extend(settings.network_aliases.iter().map(String::as_str));
    for network in &settings.net {
        if let Network::Named(_, attachment) = network {
            names.extend(attachment.aliases.iter().map(String::as_str));
        }
    }
    names
}

fn is_of_network(sysctl: &str) -> bool {
    sysctl.starts_with("net.")
}

/// What a service's holder is made from. Its program is told only to wait.
pub fn holder(service: &Revision) -> Revision {
    let settings = Settings {
        image: Some(Image(HOLDER_IMAGE.to_owned())),

        command: Command(["/catatonit", "-P"].map(str::to_owned).to_vec()),
        cap_drop: Vec::from_iter(Scalar::read("ALL")),
        log_driver: Some(LogDriver::None),
        labels: helper_labels(service),
        restart: service.definition.settings.restart,
        ..network_settings(service.name(), &service.definition.settings)
    };
    Revision {
        definition: Definition {
            name: service.name().to_owned(),
            settings,
            ..Definition::default()
        },
        conventions: service.conventions.clone(),
        ..Revision::default()
    }
}

/// What the service's own container is made from, if that is a guest. `level` is the holder's SELinux level.
pub fn guest(service: &Revision, level: Option<&str>) -> Option<Revision> {
    let holder = holder_name(&service.definition)?;
    let mut guest = without_network(service, Namespace::Container(holder.clone()), level);
    let settings = &mut guest.definition.settings;
    settings.sysctl.0.retain(|key, _| !is_of_network(key));
    settings.hostname = hostname(service.name(), settings);

    settings.labels.0.insert(label::HOLDER.to_owned(), holder);
    Some(guest)
}

/// What a stand-in is made from. Podman gives it no resolver, so it mounts the holder's `resolv_conf`.
pub fn stand_in(service: &Revision, level: Option<&str>, resolv_conf: &str) -> Revision {
    const PLACE: &str = "/etc/resolv.conf";
    let mut copy = without_network(service, Namespace::Mode("none".to_owned()), level);
    copy.definition.as_written = None;
    let settings = &mut copy.definition.settings;
    settings.labels = helper_labels(service);
    let has_own = settings
        .all_mounts()
        .iter()
        .any(|it| it.destination == PLACE);
    if !has_own && !resolv_conf.is_empty() {
        let mount = Scalar::read(&format!("{resolv_conf}:{PLACE}:ro"));
        settings.volumes.extend(mount);
    }
    copy
}

fn helper_labels(service: &Revision) -> Pairs {
    Pairs([(label::HELPS.to_owned(), service.name().to_owned())].into())
}

fn without_network(service: &Revision, namespace: Namespace, level: Option<&str>) -> Revision {
    let mut revision = service.clone();
    let mut settings = Settings {
        net: vec![Network::Namespace(namespace)],
        update: None,
        network_aliases: Vec::new(),
        ip: None,
        mac_address: None,
        ports: Vec::new(),
        expose: Vec::new(),
        dns: Vec::new(),
        dns_search: Vec::new(),
        dns_option: Vec::new(),
        extra_hosts: Vec::new(),
        hosts_file: None,
        ..revision.definition.settings
    };
    // With a level of its own, each copy would take the others' access to a volume that says `Z`.
    let chooses_level = settings
        .security_opt
        .iter()
        .any(|it| it.key == "label" && (it.value == "disable" || it.value.starts_with("level:")));
    if let Some(level) = level.filter(|_| !chooses_level && !settings.privileged) {
        let option = Scalar::read(&format!("label=level:{level}"));
        settings.security_opt.extend(option);
    }
    revision.definition.settings = settings;
    revision
}

/// The key that keeps a service from starting first, and why.
pub fn obstacle(settings: &Settings) -> Option<(&'static str, &'static str)> {
    let has_own_network = match settings.net.first() {
        Some(Network::Namespace(Namespace::Path(_))) => false,
        _ => settings.can_publish_ports(),
    };
    // runc cannot run a healthcheck in a container whose network belongs to another user namespace.
    let has_own_users = settings
        .userns
        .as_ref()
        .is_some_and(|it| it.mode() != Some("host"))
        || !settings.uidmap.is_empty()
        || !settings.gidmap.is_empty();
    let routes = settings.sysctl.0.keys().any(|it| it.contains("forward"));
    let obstacles = [
        (
            settings.rollback == Some(false),
            "rollback",
            "leaves the old version running beside the new, and so needs rollback",
        ),
        (
            has_own_users,
            "userns",
            "cannot have a user namespace of its own",
        ),
        (
            !has_own_network,
            "net",
            "needs a network of the container's own",
        ),
        (
            settings.namespace_owners().next().is_some(),
            "update",
            "cannot share another container's namespace",
        ),
        (
            !settings.part_of.is_empty(),
            "part_of",
            "cannot be told to stop and restart whenever another service does",
        ),
        (
            !settings.snapshot.is_empty(),
            "snapshot",
            "runs two copies, and a snapshot needs both stopped",
        ),
        (
            !settings.sockets.is_empty(),
            "sockets",
            "cannot steer the clients of sockets",
        ),
        (
            settings.publish_all,
            "publish_all",
            "needs the published ports listed in ports",
        ),
        (routes, "sysctl", "switches forwarding on and off itself"),
    ];
    let found = obstacles.into_iter().find(|(applies, ..)| *applies);
    found.map(|(_, key, why)| (key, why))
}
