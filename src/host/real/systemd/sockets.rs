//! The labels of the sockets that systemd holds, and whether a container was given those sockets.
//!
//! That a container lacks a descriptor proves nothing, since its server may have moved or closed it.
//! So only what shows that a socket cannot have arrived counts here.

use std::fs;
use std::path::Path;
use std::time::{Duration, SystemTime};

use super::Systemd;
use crate::host::Result;
use crate::host::engine::Details;
use crate::host::init::Withheld;
use crate::host::paths::USER_SLICE;
use crate::host::real::selinux;
use crate::host::unit::UnitState;
use crate::spec::names::socket_of;
use crate::spec::realm::Realm;
use crate::spec::unit_file::PODMAN;
use crate::spec::unit_file::socket::{Labelling, decoy_of, render_decoy};

/// The descriptor of the first socket that systemd passes.
const FIRST_DESCRIPTOR: usize = 3;

/// What SELinux and AppArmor put in the place of a descriptor that a new program may not inherit.
/// Each has a null device of its own, which a server that opens `/dev/null` does not get.
const STAND_INS: [&str; 3] = ["/null", "/sys/fs/selinux/null", "/apparmor/.null"];

/// A command of a unit: its program, its words, whether it may fail, four times, and the process
/// ID, the kind of end and the status of its latest run.
type Command = (String, Vec<String>, bool, u64, u64, u64, u64, u32, i32, i32);

/// The decoy's file that suits this node.
pub fn decoy_text(unit: &str) -> String {
    render_decoy(unit, labelling())
}

/// The two families of policies are told apart by the type that they give Podman's program.
fn labelling() -> Labelling {
    if !selinux::is_enabled() {
        return Labelling::None;
    }
    match selinux::label_of_file(PODMAN) {
        Some(label) if label.contains(":podman_exec_t:") => Labelling::AsContainer,
        _ => Labelling::AsPodman,
    }
}

impl Systemd {
    /// As `Init::withheld_sockets`.
    pub(super) async fn find_withheld(
        &self,
        unit: &str,
        details: &Details,
    ) -> Result<Option<Withheld>> {
        let socket = self.bus.unit_as("Socket", &socket_of(unit));
        let listeners: Vec<(String, String)> = socket.get("Listen").await?;
        // The policy tells even of a server that has died of it, or has closed the stand-in. But
        // what label a stale socket has is not known.
        if selinux::is_enabled()
            && !self.has_stale_label(unit).await?
            && let Some(label) = self.socket_label(unit).await?
            && let Some(class) = forbidden_class(&details.process_label, &label, &listeners)
        {
            return Ok(Some(Withheld::Forbidden { label, class }));
        }
        if !details.container.is_running() {
            return Ok(None);
        }
        // Podman adds the variable to what it gives the runtime, which no server can change.
        let passed = details.environment.get("LISTEN_FDS");
        if passed.and_then(|count| count.parse().ok()).unwrap_or(0) < listeners.len() {
            return Ok(Some(Withheld::NotPassed));
        }
        Ok(has_stand_in(details.pid, listeners.len()).then_some(Withheld::Replaced))
    }

    /// The label that systemd gives a unit's sockets, worked out as it does. systemd does not
    /// say which of its descriptors they are, and they may be closed already.
    async fn socket_label(&self, unit: &str) -> Result<Option<String>> {
        let decoy = decoy_of(unit);
        let has_decoy = self.files.path(&decoy).exists();
        let started = self.bus.service(if has_decoy { &decoy } else { unit });
        let (_, context): (bool, String) = started.get("SELinuxContext").await?;
        if !context.is_empty() {
            return Ok(Some(context));
        }
        let commands: Vec<Command> = started.get("ExecStart").await?;
        let found = manager_pid(&self.realm).zip(commands.first());
        Ok(found.and_then(|(pid, (program, ..))| selinux::label_after_exec(pid, program)))
    }

    /// Whether a unit's socket was opened before its decoy last changed, and so may have a label
    /// that the decoy would no longer give it.
    pub(super) async fn has_stale_label(&self, unit: &str) -> Result<bool> {
        let (socket, decoy) = (socket_of(unit), decoy_of(unit));
        if !selinux::is_enabled()
            || !self.files.path(&decoy).exists()
            || self.bus.find(&socket).await?.state != UnitState::Active
        {
            return Ok(false);
        }
        let opened: u64 = self.bus.unit(&socket).get("ActiveEnterTimestamp").await?;
        let opened = SystemTime::UNIX_EPOCH + Duration::from_micros(opened);
        let is_later = |path: &Path| {
            let modified = path.metadata().and_then(|found| found.modified());
            modified.is_ok_and(|modified| modified > opened)
        };
        let drop_ins: Vec<String> = self.bus.unit(&decoy).get("DropInPaths").await?;
        Ok(is_later(&self.files.path(&decoy))
            || drop_ins.iter().any(|path| is_later(Path::new(path))))
    }
}

/// Whether a process has a stand-in where one of its first `count` sockets should be. One for a
/// standard stream may have been copied there, so then nothing is proved.
fn has_stand_in(pid: u32, count: usize) -> bool {
    let is_stand_in = |descriptor| {
        let target = fs::read_link(format!("/proc/{pid}/fd/{descriptor}"));
        target.is_ok_and(|target| STAND_INS.iter().any(|one| target == Path::new(one)))
    };
    (FIRST_DESCRIPTOR..FIRST_DESCRIPTOR + count).any(is_stand_in)
        && !(0..FIRST_DESCRIPTOR).any(is_stand_in)
}

/// The class of the first of these listeners, each a type and an address, that a process may not use.
fn forbidden_class(
    process: &str,
    label: &str,
    listeners: &[(String, String)],
) -> Option<&'static str> {
    const STREAM: &[&str] = &["read", "write", "accept"];
    const DATAGRAM: &[&str] = &["read", "write"];
    listeners.iter().find_map(|(kind, address)| {
        let is_unix = address.starts_with(['/', '@']);
        let (class, permissions) = match kind.as_str() {
            _ if address.starts_with("vsock") => return None,
            "Stream" | "SequentialPacket" if is_unix => ("unix_stream_socket", STREAM),
            "Datagram" if is_unix => ("unix_dgram_socket", DATAGRAM),
            "Stream" => ("tcp_socket", STREAM),
            "Datagram" => ("udp_socket", DATAGRAM),
            _ => return None,
        };
        selinux::forbids(process, label, class, permissions)?.then_some(class)
    })
}

/// The process ID of the realm's systemd. A user's shares its scope with a helper for PAM.
fn manager_pid(realm: &Realm) -> Option<u32> {
    let Some(user) = &realm.user else {
        return Some(1);
    };
    let uid = user.uid;
    let scope = format!("{USER_SLICE}/user-{uid}.slice/user@{uid}.service/init.scope");
    let members = fs::read_to_string(format!("{scope}/cgroup.procs")).ok()?;
    let mut members = members.lines().filter_map(|line| line.parse().ok());
    members.find(|pid: &u32| {
        fs::read_to_string(format!("/proc/{pid}/comm")).is_ok_and(|name| name == "systemd\n")
    })
}
