//! A container's networks, ports, sockets and host names.

use std::net::{IpAddr, SocketAddr};

use derive_more::Display;

use super::runtime::Namespace;
use super::scalars::{MacAddress, is_name};
use super::setting::Scalar;

/// One value of `--network`.
#[derive(Clone, Debug, Display, PartialEq)]
pub enum Network {
    /// A whole network namespace, which excludes any other network.
    Namespace(Namespace),
    /// Networks to join, by name.
    #[display("{}{}", _0.join(","), _1.text)]
    Named(Vec<String>, Attachment),
}

/// What may follow one network's name, as in `backend:ip=10.89.0.5,alias=db`.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Attachment {
    /// As written, with the leading colon. Empty if there are no options.
    text: String,
    pub ips: Vec<IpAddr>,
    pub mac: Option<MacAddress>,
    pub aliases: Vec<String>,
    /// The interface's name in the container. Empty if Podman chooses it.
    pub interface: String,
}

impl Attachment {
    fn read(options: &str) -> Option<Self> {
        let mut attachment = Self {
            text: format!(":{options}"),
            ..Self::default()
        };
        for option in options.split(',') {
            match option.split_once('=')? {
                ("ip" | "ip6", address) => attachment.ips.push(address.parse().ok()?),
                ("mac", address) => attachment.mac = Some(MacAddress::read(address)?),
                ("alias", name) if is_name(name) => attachment.aliases.push(name.to_owned()),
                ("interface_name", name) if is_name(name) => attachment.interface = name.to_owned(),
                _ => return None,
            }
        }
        Some(attachment)
    }
}

impl Scalar for Network {
    const WHAT: &'static str = "a network";
    const REMEDY: &'static str = "write host, none, bridge, container:NAME, ns:/path, \
        or a network's name with any of :ip=,ip6=,mac=,alias=,interface_name=";

    fn read(text: &str) -> Option<Self> {
        const MODES: [&str; 5] = ["slirp4netns", "pasta", "host", "none", "private"];
        if MODES.contains(&text) {
            return Some(Self::Namespace(Namespace::Mode(text.to_owned())));
        }
        match text.split_once(':') {
            Some(("container" | "ns", _)) => Namespace::read(text).map(Self::Namespace),
            Some((mode @ ("pasta" | "slirp4netns"), options)) if !options.is_empty() => {
                Some(Self::Namespace(Namespace::tuned(mode, options)))
            }
            Some((name, options)) => {
                if MODES.contains(&name) || !is_name(name) {
                    return None;
                }
                Some(Self::Named(
                    vec![name.to_owned()],
                    Attachment::read(options)?,
                ))
            }
            None => {
                if !text.split(',').all(is_name) {
                    return None;
                }
                let names = text.split(',').map(str::to_owned).collect();
                Some(Self::Named(names, Attachment::default()))
            }
        }
    }
}

/// A port or a range of ports, for `--publish` and `--expose`. It is spelled as it was written.
#[derive(Clone, Debug, Display, PartialEq)]
#[display("{text}")]
pub struct Port {
    text: String,
    pub host_ip: Option<IpAddr>,
    /// The first port on the host, unless Podman chooses it.
    pub host_port: Option<u16>,
    /// The first port in the container.
    pub container_port: u16,
    /// How many ports the range has.
    pub count: u16,
    pub protocol: String,
}

/// Reads `PORT` or `FIRST-LAST` as the first port and the number of ports.
fn port_range(text: &str) -> Option<(u16, u16)> {
    let (first, last) = text.split_once('-').unwrap_or((text, text));
    let first: u16 = first.parse().ok()?;
    let last: u16 = last.parse().ok()?;
    if first == 0 || last < first {
        return None;
    }
    Some((first, last - first + 1))
}

impl Scalar for Port {
    const WHAT: &'static str = "a port";
    const REMEDY: &'static str = "write it as 8080:80, 127.0.0.1:8080:80 or 53:53/udp";

    fn read(text: &str) -> Option<Self> {
        let (ports, protocol) = text.split_once('/').unwrap_or((text, "tcp"));
        if !["tcp", "udp", "sctp"].contains(&protocol) {
            return None;
        }
        // From the right, because an IPv6 address has colons of its own.
        let mut parts = ports.rsplitn(3, ':');
        let (container_port, count) = port_range(parts.next()?)?;
        let host_port = match parts.next() {
            None | Some("") => None,
            Some(range) => {
                let (first, host_count) = port_range(range)?;
                if host_count != count {
                    return None;
                }
                Some(first)
            }
        };
        let host_ip = match parts.next() {
            None => None,
            Some(address) => Some(address.trim_matches(['[', ']']).parse().ok()?),
        };
        Some(Self {
            text: text.to_owned(),
            host_ip,
            host_port,
            container_port,
            count,
            protocol: protocol.to_owned(),
        })
    }
}

/// Stands for an address of the host, in an entry for `/etc/hosts`.
pub const HOST_GATEWAY: &str = "host-gateway";

/// An entry for `/etc/hosts`, as `--add-host` takes it: `NAME:ADDRESS`.
#[derive(Clone, Debug, Display, PartialEq)]
pub struct HostEntry(pub String);

impl Scalar for HostEntry {
    const WHAT: &'static str = "a host entry";
    const REMEDY: &'static str = "write NAME:ADDRESS";
    const FROM_MAP: bool = true;

    fn read(text: &str) -> Option<Self> {
        let (name, address) = text.split_once(':')?;
        let is_address = address == HOST_GATEWAY || address.parse::<IpAddr>().is_ok();
        (is_address && !name.is_empty()).then(|| Self(text.to_owned()))
    }
}

/// What `/etc/hosts` starts from, as `--hosts-file` takes it.
#[derive(Clone, Debug, Display, PartialEq)]
pub struct HostsFile(pub String);

impl Scalar for HostsFile {
    const WHAT: &'static str = "a hosts file";
    const REMEDY: &'static str = "write an absolute path, image or none";

    fn read(text: &str) -> Option<Self> {
        let is_valid = text.starts_with('/') || text == "image" || text == "none";
        is_valid.then(|| Self(text.to_owned()))
    }
}

/// The most bytes that the kernel takes for a socket's path.
const LONGEST_SOCKET_PATH: usize = 107;

/// An address at which systemd listens for a service.
#[derive(Clone, Debug, Display, PartialEq)]
#[display("{address}{}", if *is_udp { "/udp" } else { "" })]
pub struct Listener {
    /// As systemd takes it: a port, an address with a port, or a path.
    pub address: String,
    /// `None` for a path.
    pub port: Option<u16>,
    pub is_udp: bool,
}

impl Scalar for Listener {
    const WHAT: &'static str = "an address to listen at";
    const REMEDY: &'static str = "write 8080, 127.0.0.1:8080, [::1]:53/udp, or a path of up to 107 \
                                  characters with no space or backslash";

    fn read(text: &str) -> Option<Self> {
        if text.starts_with('/') {
            let is_odd = |c: char| c.is_whitespace() || c.is_control() || c == '\\';
            let is_usable =
                text.len() <= LONGEST_SOCKET_PATH && !text.ends_with('/') && !text.contains(is_odd);
            return is_usable.then(|| Self {
                address: text.to_owned(),
                port: None,
                is_udp: false,
            });
        }
        let (address, protocol) = text.split_once('/').unwrap_or((text, "tcp"));
        let (address, port) = match address.parse::<SocketAddr>() {
            Ok(whole) => (whole.to_string(), whole.port()),
            Err(_) => {
                let port: u16 = address.parse().ok()?;
                (port.to_string(), port)
            }
        };
        (port > 0 && ["tcp", "udp"].contains(&protocol)).then_some(Self {
            address,
            port: Some(port),
            is_udp: protocol == "udp",
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_listener_has_one_spelling_and_cannot_break_a_unit() {
        for (text, spelt) in [
            ("080/tcp", "80"),
            ("[0::1]:53/udp", "[::1]:53/udp"),
            ("127.0.0.1:80", "127.0.0.1:80"),
            ("/run/a%.sock", "/run/a%.sock"),
        ] {
            assert_eq!(Listener::read(text).unwrap().to_string(), spelt);
        }
        for bad in [
            "0", "65536", "80:80", "web:80", "80/sctp", "/a\nB=c", "/a\\", "/", "a.sock",
        ] {
            assert_eq!(Listener::read(bad), None, "{bad}");
        }
    }
}
