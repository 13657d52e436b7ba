//! Indexes of what uses what, so that planning one entry never scans all the others.

use std::collections::{BTreeMap, BTreeSet};
use std::net::{IpAddr, SocketAddr};
use std::path::{Path, PathBuf};

use crate::compat::flavor::container_of;
use crate::spec::footprint::Footprint;
use crate::spec::settings::Settings;
use crate::spec::values::{Listener, Port};

/// Something that only one running container can have.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Address {
    /// A published port. `ip` is `None` for every address of the node.
    Port {
        protocol: String,
        number: u16,
        ip: Option<IpAddr>,
    },
    /// A fixed address on a container network.
    Ip(IpAddr),
    /// The path of a socket. Paths are compared part by part.
    Path(PathBuf),
}

impl Address {
    /// Whether two containers cannot have these at once.
    pub fn clashes_with(&self, other: &Self) -> bool {
        let ips_overlap = match (self, other) {
            (
                Self::Port { ip: Some(own), .. },
                Self::Port {
                    ip: Some(theirs), ..
                },
            ) => own == theirs,
            _ => true,
        };
        ips_overlap && self.on_any_ip() == other.on_any_ip()
    }

    pub(super) fn on_any_ip(&self) -> Self {
        let mut address = self.clone();
        if let Self::Port { ip, .. } = &mut address {
            *ip = None;
        }
        address
    }
}

impl std::fmt::Display for Address {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Port {
                protocol, number, ..
            } => write!(formatter, "port {number}/{protocol}"),
            Self::Ip(ip) => write!(formatter, "the address {ip}"),
            Self::Path(path) => write!(formatter, "the socket {}", path.display()),
        }
    }
}

/// The ports, the sockets and the fixed addresses that a container with these settings takes.
pub fn addresses(settings: &Settings) -> BTreeSet<Address> {
    let mut found: BTreeSet<Address> = settings.fixed_ips().into_iter().map(Address::Ip).collect();
    found.extend(settings.sockets.iter().map(listener_address));
    if !settings.can_publish_ports() {
        return found;
    }
    found.extend(settings.ports.iter().flat_map(port_addresses));
    found
}

/// What systemd listens on for one socket.
pub fn listener_address(listener: &Listener) -> Address {
    let Some(number) = listener.port else {
        let path = Path::new(&listener.address);
        let in_run = path
            .strip_prefix("/var/run")
            .map(|rest| Path::new("/run").join(rest));
        return Address::Path(in_run.unwrap_or_else(|_| path.to_owned()));
    };
    let ip = listener.address.parse().ok().map(|it: SocketAddr| it.ip());
    Address::Port {
        protocol: if listener.is_udp { "udp" } else { "tcp" }.to_owned(),
        number,
        ip: ip.filter(|ip| !ip.is_unspecified()),
    }
}

/// The node's ports that one published port or range takes, unless Podman chooses them.
pub fn port_addresses(port: &Port) -> Vec<Address> {
    let Some(first) = port.host_port else {
        return Vec::new();
    };
    Vec::from_iter((0..port.count).map(|offset| Address::Port {
        protocol: port.protocol.clone(),
        number: first.saturating_add(offset),
        ip: port.host_ip.filter(|ip| !ip.is_unspecified()),
    }))
}

/// Built once for a run. The sets may name too much, so a caller checks what it is given.
#[derive(Debug, Default)]
pub struct Links {
    users: BTreeMap<String, BTreeSet<String>>,
    holders: BTreeMap<Address, BTreeSet<String>>,
    first_ids: BTreeMap<String, String>,
}

impl Links {
    /// Notes which container has a name when the run begins.
    pub fn add_present(&mut self, name: &str, id: &str) {
        self.first_ids.insert(name.to_owned(), id.to_owned());
    }

    /// Notes the containers that these settings share with or are part of.
    pub fn add_uses(&mut self, name: &str, settings: &Settings) {
        let wholes = settings.part_of.iter();
        let wholes = wholes.filter_map(|unit| container_of(&unit.0));
        for used in settings.shares().chain(wholes) {
            self.add_use(name, used);
        }
    }

    /// Notes one container that this one may use.
    pub fn add_use(&mut self, name: &str, used: &str) {
        let users = self.users.entry(used.to_owned()).or_default();
        users.insert(name.to_owned());
    }

    /// As `add_uses`, for settings that are in effect, and so hold their addresses.
    pub fn add_applied(&mut self, name: &str, settings: &Settings) {
        self.add_uses(name, settings);
        for address in addresses(settings) {
            let holders = self.holders.entry(address.on_any_ip()).or_default();
            holders.insert(name.to_owned());
        }
    }

    /// The ID that `add_present` last noted.
    pub fn first_id(&self, name: &str) -> Option<&str> {
        self.first_ids.get(name).map(String::as_str)
    }

    /// The names that may use this one.
    pub fn users(&self, name: &str) -> impl Iterator<Item = &str> + use<'_> {
        let users = self.users.get(name).into_iter().flatten();
        users.map(String::as_str)
    }

    /// The names that may hold this address.
    pub fn holders(&self, address: &Address) -> impl Iterator<Item = &str> + use<'_> {
        let holders = self.holders.get(&address.on_any_ip()).into_iter().flatten();
        holders.map(String::as_str)
    }
}
