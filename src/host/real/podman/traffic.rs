//! Reads a container's sockets from `/proc`, and has `traffic.sh` steer them. That runs as Podman would: in a user's
//! namespace, and outside the daemon's sandbox.

use std::net::IpAddr;
use std::path::Path;

use async_trait::async_trait;
use containers_api::conn::http::Method;
use serde::Deserialize;

use super::Podman;
use super::program::new_log;
use crate::host::container::Container;
use crate::host::engine::Details;
use crate::host::real::retry::within;
use crate::host::real::{atomic, failpoint};
use crate::host::traffic::{Sockets, Traffic, TrafficWriter};
use crate::host::{Error, Result};
use crate::spec::revision::Variables;
use crate::spec::start_first::HOLDER_IMAGE;

const SCRIPT: &str = include_str!("traffic.sh");

/// Podman's init, which is linked statically.
const INIT: &str = "catatonit";

/// The kernel's numbers for TCP states.
const LISTEN: &str = "0A";
/// FIN_WAIT2, TIME_WAIT and CLOSE, in which a server has said all that it had to say.
const FINISHED: [&str; 3] = ["05", "06", "07"];

/// What an inspection tells of a container's network files.
#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Inspected {
    resolv_conf_path: String,
    hosts_path: String,
    state: serde_json::Value,
    config: serde_json::Value,
}

impl Podman {
    async fn inspect_network(&self, container: &Container) -> Result<Inspected> {
        let path = format!("/containers/{}/json", container.id);
        self.get("inspect a container", &path).await
    }

    async fn run_script(&self, verb: &str, holder: &Details, more: &[&str]) -> Result<()> {
        let pid = holder.pid.to_string();
        let words = [&["unshare", "sh", "-c", SCRIPT, "sh", verb, &pid], more].concat();
        let (program, words) = if self.realm.is_rootless() {
            ("podman", &words[..])
        } else {
            ("sh", &words[2..])
        };
        let (log, variables) = (new_log(&self.realm)?, Variables::new());
        let result = self
            .run_program(program, &log, words, &variables, self.call_timeout)
            .await;
        failpoint::passed();
        result.map_err(|error| error.during(&format!("{verb} a stand-in's connections")))
    }
}

#[async_trait(?Send)]
impl Traffic for Podman {
    fn missing_program(&self) -> Option<&'static str> {
        ["nft", "ip", "nsenter", "tar", INIT]
            .into_iter()
            .find(|it| dir_of(it).is_none())
    }

    fn sockets(&self, container: &Details) -> Result<Sockets> {
        let read = |file: &str| {
            let bytes = atomic::read(format!("/proc/{}/net/{file}", container.pid).as_ref())?;
            Ok::<_, Error>(String::from_utf8_lossy(&bytes.unwrap_or_default()).into_owned())
        };
        Ok(Sockets {
            paths: read("unix")?.lines().filter_map(listening_path).collect(),
            ..read_sockets(&(read("tcp")? + &read("tcp6")?))
        })
    }

    async fn resolv_conf(&self, container: &Container) -> Result<String> {
        Ok(self.inspect_network(container).await?.resolv_conf_path)
    }

    fn writer(&self) -> &dyn TrafficWriter {
        self
    }
}

#[async_trait(?Send)]
impl TrafficWriter for Podman {
    async fn make_holder_image(&self) -> Result<()> {
        let dir = dir_of(INIT)
            .ok_or_else(|| Error::new(format!("the node has no `{INIT}`: install that")))?;
        let (archive, log) = (new_log(&self.realm)?, new_log(&self.realm)?);
        let path = archive.path().to_string_lossy();
        let words = [
            "--create",
            "--dereference",
            "--file",
            &path,
            "--directory",
            dir,
            INIT,
        ];
        self.run_program("tar", &log, &words, &Variables::new(), self.call_timeout)
            .await?;
        self.run(&["import", "--quiet", &path, HOLDER_IMAGE]).await
    }

    async fn link(&self, holder: &Details, stand_in: &Container, names: &[&str]) -> Result<()> {
        // This makes its namespaces, so that it has its network from its first instruction on.
        let path = format!("/containers/{}/init", stand_in.id);
        let init = self.http.send(Method::POST, &path, None);
        within(self.call_timeout, init).await.map(drop)?;
        let near = self.inspect_network(&holder.container).await?;
        let far = self.inspect_network(stand_in).await?;
        let pid = far.state["Pid"].to_string();
        let hostname = far.config["Hostname"].as_str().unwrap_or_default();
        let names = [&[hostname], names].concat().join(" ");
        let more = [&*pid, &near.hosts_path, &far.hosts_path, &names];
        self.run_script("link", holder, &more).await
    }

    async fn steer(&self, holder: &Details, is_to_stand_in: bool) -> Result<()> {
        let verb = if is_to_stand_in { "steer" } else { "release" };
        self.run_script(verb, holder, &[]).await
    }

    async fn unlink(&self, holder: &Details) -> Result<()> {
        self.run_script("unlink", holder, &[]).await
    }
}

/// The directory that has a program. A user's `PATH` lacks most of these.
fn dir_of(program: &str) -> Option<&'static str> {
    let dirs = [
        "/usr/libexec/podman",
        "/usr/lib/podman",
        "/usr/sbin",
        "/usr/bin",
        "/sbin",
        "/bin",
    ];
    dirs.into_iter()
        .find(|dir| Path::new(dir).join(program).exists())
}

fn read_sockets(tables: &str) -> Sockets {
    let mut all = Vec::from_iter(tables.lines().filter_map(read_socket));
    all.retain(|(address, _, state)| !address.is_loopback() && !FINISHED.contains(state));
    let (listeners, others): (Vec<_>, Vec<_>) = all.into_iter().partition(|it| it.2 == LISTEN);
    let ports = listeners.iter().map(|it| it.1).collect();
    let mut sockets = Sockets {
        ports,
        ..Sockets::default()
    };
    for (address, port, _) in others {
        if sockets.ports.contains(&port) {
            sockets.connections.push(address);
        }
    }
    sockets
}

/// The path of a Unix socket, if its line has the flag of a listener. An abstract socket is no file.
fn listening_path(line: &str) -> Option<String> {
    let mut fields = line.split_whitespace();
    fields.nth(3).filter(|flags| *flags == "00010000")?;
    fields
        .nth(3)
        .filter(|it| !it.starts_with('@'))
        .map(str::to_owned)
}

/// A line's local address, port and state. The kernel prints an address as 32-bit words of the machine's byte order.
fn read_socket(line: &str) -> Option<(IpAddr, u16, &str)> {
    let mut fields = line.split_whitespace();
    let (address, port) = fields.nth(1)?.split_once(':')?;
    let mut bytes = hex::decode(address).ok()?;
    if cfg!(target_endian = "little") {
        bytes.chunks_mut(4).for_each(<[u8]>::reverse);
    }
    let address = match <[u8; 4]>::try_from(&*bytes) {
        Ok(short) => IpAddr::from(short),
        Err(_) => IpAddr::from(<[u8; 16]>::try_from(&*bytes).ok()?).to_canonical(),
    };
    Some((address, u16::from_str_radix(port, 16).ok()?, fields.nth(1)?))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_unfinished_connections_from_outside_count() {
        let tables = "sl local_address rem_address st
            0: 00000000:0050 00000000:0000 0A
            1: 0100007F:1F90 00000000:0000 0A
            2: 0200590A:0050 0100590A:9000 01
            3: 0200590A:0050 0100590A:9001 06
            4: 0200590A:9002 0300590A:1538 01
            5: 0000000000000000FFFF00000100007F:0050 0000000000000000FFFF00000100007F:9003 01
            6: 000000FD000000000000000002000000:0050 000000FD000000000000000001000000:9004 08";
        let connections = ["10.89.0.2", "fd00::2"]
            .map(|it| it.parse().unwrap())
            .to_vec();
        let ports = [80].into();
        assert_eq!(
            read_sockets(tables),
            Sockets {
                ports,
                connections,
                paths: Vec::new()
            }
        );
    }
}
