//! The units with which systemd listens for a service.
//!
//! A socket starts its service whenever a client comes, and could do so between the stop of the old
//! container and the exchange of names. So ours starts a *decoy* that does nothing. The service
//! names the socket in `Sockets=`, which gives it the descriptors all the same. Clients wait in the
//! kernel's queue until we start it.

use super::{HEADER, Section};
use crate::compat::flavor::Flavor;
use crate::spec::definition::Definition;
use crate::spec::names::socket_of;

/// The name of the decoy for a service's unit. With its `@` it is no container's unit.
pub fn decoy_of(unit: &str) -> String {
    format!("container-manage-decoy@{unit}")
}

/// The decoy's file. It stops with the socket, which could not start beside a running decoy.
pub fn render_decoy(unit: &str) -> String {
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
    service.add("ExecStart", "/bin/true");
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
    // At boot the address may not be on an interface yet.
    section.add("FreeBind", "yes");
    // A socket that reached the limit would close.
    section.add("TriggerLimitIntervalSec", "0");
    Some(section)
}
