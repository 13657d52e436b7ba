//! The check that a started container has got its sockets. One that has not may well stay up and
//! look healthy, while its clients wait for ever.

use super::session::Session;
use crate::execute::failure::Failure;
use crate::host::engine::Details;
use crate::host::init::Withheld;
use crate::plan::Cause;
use crate::spec::names::socket_of;
use crate::spec::unit_file::socket::decoy_of;

/// Fails if a running container was not given the sockets of its unit.
pub async fn check(session: &Session<'_>, unit: &str, details: &Details) -> Result<(), Failure> {
    let withheld = session.host.init.withheld_sockets(unit, details).await;
    match withheld.map_err(Failure::left_running)? {
        Some(why) => Err(Failure::new(
            Cause::Itself,
            describe(session, unit, details, &why),
        )),
        None => Ok(()),
    }
}

/// The same for a container that this run has not started. It may have ended since it was listed.
pub async fn check_kept(session: &Session<'_>, name: &str, unit: &str) -> Result<(), Failure> {
    let Some(container) = session.context.container(name) else {
        return Ok(());
    };
    match session.inspect(&container).await? {
        Some(details) if details.container.is_running() => check(session, unit, &details).await,
        _ => Ok(()),
    }
}

/// Whether a definition's unit has `sockets`.
pub fn are_defined(session: &Session<'_>, unit: &str) -> bool {
    session.context.snapshot().unit(unit).socket.is_some()
}

/// Adds to a container's own failure that the policy keeps its sockets from it, if that is so.
/// Most servers exit when they find something else in a socket's place.
pub async fn with_hint(
    session: &Session<'_>,
    unit: &str,
    details: &Details,
    failure: Failure,
) -> Failure {
    if failure.cause != Cause::Itself {
        return failure;
    }
    match session.host.init.withheld_sockets(unit, details).await {
        Ok(Some(why @ Withheld::Forbidden { .. })) => {
            failure.and(describe(session, unit, details, &why))
        }
        _ => failure,
    }
}

/// What is wrong, and the remedy.
fn describe(session: &Session<'_>, unit: &str, details: &Details, why: &Withheld) -> String {
    let socket = socket_of(unit);
    match why {
        Withheld::NotPassed => format!(
            "it was not given the sockets of {socket}, so its clients would wait for ever; \
             restart it if it was started outside {unit}, or else remove what keeps LISTEN_FDS \
             from Podman in `systemctl cat {unit}`"
        ),
        Withheld::Replaced => format!(
            "the node's security policy gave it a null device in place of a socket of {socket}; \
             `container-manage stop` and then `start` open that afresh, and if they do not help, \
             allow what the audit log shows as denied (for SELinux, after `semodule -DB`)"
        ),
        Withheld::Forbidden { label, class } => {
            let process = type_in(&details.process_label);
            let object = type_in(label);
            let way_round = if are_defined(session, unit) {
                format!(
                    "set `SELinuxContext=system_u:system_r:{process}:s0` in a drop-in for {}",
                    decoy_of(unit)
                )
            } else {
                "use a definition with `sockets`".to_owned()
            };
            let accept = if ["tcp_socket", "unix_stream_socket"].contains(class) {
                " accept"
            } else {
                ""
            };
            format!(
                "SELinux keeps the sockets of {socket} from it, since {process} may not use a \
                 {class} that is labelled {label}; {way_round}, or put `(allow {process} {object} \
                 ({class} (read write getattr getopt setopt ioctl shutdown{accept})))` in a .cil \
                 file and load it with `semodule -i`"
            )
        }
    }
}

/// A label is a user, a role, a type and a level.
fn type_in(label: &str) -> &str {
    label.split(':').nth(2).unwrap_or(label)
}
