//! The units with which systemd listens for a service.
//!
//! A socket starts its service whenever a client comes, and could do so between the stop of the old
//! container and the exchange of names. So ours starts a *decoy* that does nothing. The service
//! names the socket in `Sockets=`, which gives it the descriptors all the same. Clients wait in the
//! kernel's queue until we start it.

use std::net::{IpAddr, SocketAddr};

use super::{HEADER, PODMAN, Section};
use crate::compat::flavor::Flavor;
use crate::spec::definition::Definition;
use crate::spec::names::socket_of;
use crate::spec::values::{Listener, Port};

/// The name of the decoy for a service's unit. With its `@` it is no container's unit.
pub fn decoy_of(unit: &str) -> String {
    format!("container-manage-decoy@{unit}")
}

/// The SELinux label of a confined container, less the categories that set it apart from others.
pub const CONTAINER_LABEL: &str = "system_u:system_r:container_t:s0";

/// Which SELinux label a decoy has systemd give the sockets. That is the decoy's own, and the
/// kernel takes a socket from a container that may not use its label.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Labelling {
    /// The node has no SELinux.
    None,
    /// For container-selinux, as on RHEL. A container may use Podman's sockets, and systemd may not
    /// make one with a container's label.
    AsPodman,
    /// For the reference policy, as on Debian. A container may use only sockets of its own type.
    AsContainer,
}

/// The decoy's file. It stops with the socket, which could not start beside a running decoy.
pub fn render_decoy(unit: &str, labelling: Labelling) -> String {
    let socket = socket_of(unit);
    let mut about = Section::new("Unit");
    about.add(
        "Description",
        &format!("Keeps {socket} from starting {unit}"),
    );
    about.add("PartOf", &socket);
    let mut service = Section::new("Service");
    service.add("Type", "oneshot");
    service.add("RemainAfterExit", "yes");
    match labelling {
        Labelling::None => service.add("ExecStart", "/bin/true"),
        Labelling::AsPodman => service.add("ExecStart", &format!("{PODMAN} --version")),
        Labelling::AsContainer => {
            service.add("SELinuxContext", CONTAINER_LABEL);
            // No program of the host's may run with that label, and the `+` leaves it out.
            service.add("ExecStart", "+/bin/true");
        }
    }
    format!("{HEADER}\n{}\n{}", about.0, service.0)
}

/// The socket's file, if the definition has `sockets`. Its service starts it.
pub fn render(definition: &Definition, flavor: &Flavor) -> Option<String> {
    let mut socket = socket_section(definition)?;
    socket.add("Service", &decoy_of(&flavor.unit(&definition.name)));
    let mut about = Section::new("Unit");
    about.add("Description", &format!("{} sockets", definition.name));
    Some(format!("{HEADER}\n{}\n{}", about.0, socket.0))
}

/// What a socket says of its addresses.
pub(super) fn socket_section(definition: &Definition) -> Option<Section> {
    let listeners = &definition.settings.sockets;
    if listeners.is_empty() {
        return None;
    }
    let mut section = Section::new("Socket");
    for listener in listeners {
        let key = if listener.is_udp {
            "ListenDatagram"
        } else {
            "ListenStream"
        };
        section.add(key, &listener.address.replace('%', "%%"));
    }
    if needs_ipv6_only(listeners) {
        section.add("BindIPv6Only", "ipv6-only");
    }
    // At boot the address may not be on an interface yet.
    section.add("FreeBind", "yes");
    // A socket that reached the limit would close.
    section.add("TriggerLimitIntervalSec", "0");
    Some(section)
}

/// The IP address in a listener, as it is written. A bare port and a path have none.
fn ip_of(listener: &Listener) -> Option<IpAddr> {
    let address: SocketAddr = listener.address.parse().ok()?;
    Some(address.ip())
}

fn share_a_port(one: &Listener, other: &Listener) -> bool {
    one.port.is_some() && one.port == other.port && one.is_udp == other.is_udp
}

/// Whether `[::]` has the port of an IPv4 address. It would take IPv4 too, and so find that port
/// in use. The setting that prevents this holds for all of a unit's sockets.
pub fn needs_ipv6_only(listeners: &[Listener]) -> bool {
    let is_any_ipv6 =
        |one: &&Listener| ip_of(one).is_some_and(|ip| ip.is_ipv6() && ip.is_unspecified());
    let is_ipv4 = |one: &&Listener| ip_of(one).is_some_and(|ip| ip.to_canonical().is_ipv4());
    listeners.iter().filter(is_any_ipv6).any(|any| {
        let mut on_ipv4 = listeners.iter().filter(is_ipv4);
        on_ipv4.any(|other| share_a_port(any, other))
    })
}

/// Whether a listener gets its IPv4 clients through an IPv6 socket, as a bare port does.
pub fn needs_dual_stack(listener: &Listener) -> bool {
    match ip_of(listener) {
        Some(ip) => ip != ip.to_canonical(),
        None => listener.port.is_some(),
    }
}

/// Whether two listeners claim the same address. A bare port claims all, and `[::]` those of IPv6.
pub fn overlap(one: &Listener, other: &Listener) -> bool {
    if !share_a_port(one, other) {
        return one == other;
    }
    let Some((first, second)) = ip_of(one).zip(ip_of(other)) else {
        return true;
    };
    let (first, second) = (first.to_canonical(), second.to_canonical());
    let has_wildcard = first.is_unspecified() || second.is_unspecified();
    // One link-local address can be on two interfaces, which only the whole address tells apart.
    let is_same = one == other || (first.is_ipv4() && first == second);
    is_same || (has_wildcard && first.is_ipv4() == second.is_ipv4())
}

/// Whether Podman would publish a port at a listener's address.
pub fn is_published(listener: &Listener, port: &Port) -> bool {
    let Some((number, first)) = listener.port.zip(port.host_port) else {
        return false;
    };
    let is_in_range = number >= first && number - first < port.count;
    let is_elsewhere = ip_of(listener)
        .zip(port.host_ip)
        .is_some_and(|(one, other)| {
            !one.is_unspecified() && !other.is_unspecified() && one.to_canonical() != other
        });
    is_in_range && listener.is_udp == (port.protocol == "udp") && !is_elsewhere
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A decoy that differs is written again, and closes its socket if a replacement comes with that.
    #[test]
    fn without_selinux_a_decoy_is_as_earlier_releases_wrote_it() {
        let earlier = "\
# Written by container-manage. Put local changes in a drop-in.
[Unit]
Description=Keeps web.socket from starting web.service
PartOf=web.socket

[Service]
Type=oneshot
RemainAfterExit=yes
ExecStart=/bin/true
";
        assert_eq!(render_decoy("web.service", Labelling::None), earlier);
    }

    #[test]
    fn under_container_selinux_a_decoy_takes_its_label_from_podman() {
        let text = render_decoy("web.service", Labelling::AsPodman);
        assert!(text.contains("\nExecStart=/usr/bin/podman "), "{text}");
        assert!(!text.contains("SELinuxContext"), "{text}");
    }
}
