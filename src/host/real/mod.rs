//! The real node: Podman over its socket, systemd over D-Bus, and the disk.

mod access;
mod atomic;
mod background;
mod copies;
pub mod events;
mod failpoint;
mod files;
mod generator;
mod journal;
mod lock;
mod podman;
mod retry;
mod selinux;
mod store;
mod systemd;

use std::collections::BTreeSet;
use std::path::Path;
use std::rc::Rc;
use std::time::Duration;

pub use access::{Access, current_user, require_rights};
pub use atomic::publish;
pub use files::{HostFiles, file_digest};
pub use generator::{HostGenerator, write_files};
pub use journal::crashes;
use podman::Podman;
pub use podman::data_helper;
pub use podman::program::run_attached;
use systemd::Systemd;
use tokio::time::Instant;

use super::engine::Engine;
use super::error::optional;
use super::init::{Init, SystemState};
use super::store::Store;
use super::version::Version;
use super::{Error, Host, Poll, Result};

/// How long Podman may be silent before its service is looked at. A slow one is still waited for.
const FIRST_ANSWER: Duration = Duration::from_secs(5);

/// Reaches the node, and starts `podman.socket` if Podman does not answer. That is the one change
/// that check mode makes too.
pub async fn connect(access: &Access) -> Result<Host> {
    require_rights(&access.realm)?;
    let systemd = Systemd::connect(access).await?;
    if let Err(cause) = tokio::net::UnixStream::connect(&access.podman_socket).await {
        if access.podman_socket != Path::new(&access.realm.podman_socket) {
            return Err(Error::new(format!(
                "cannot reach Podman at {}: {cause}; check --podman-socket",
                access.podman_socket.display()
            )));
        }
        if optional(systemd.activate_podman_socket().await)?.is_none() {
            return Err(Error::new(
                "Podman is not installed (there is no podman.socket): install Podman 4.3 or later",
            ));
        }
    }
    let podman = Podman::new(access, systemd.bus.clone());
    if access.podman_socket == Path::new(&access.realm.podman_socket) {
        require_service(&podman, &systemd, access).await?;
    }
    let version = podman.version().await?;
    if version < Version::OLDEST {
        return Err(Error::new(format!(
            "Podman {version} is too old: install Podman {} or later",
            Version::OLDEST
        )));
    }
    let data = Podman::new(access, systemd.bus.clone());
    let traffic = Podman::new(access, systemd.bus.clone());
    Ok(Host {
        realm: Rc::clone(&access.realm),
        engine: Box::new(podman),
        init: Box::new(systemd),
        store: open_store(access),
        files: Box::new(HostFiles),
        data: Box::new(data),
        traffic: Box::new(traffic),
    })
}

/// The socket takes connections even while the service behind it crashes at each start.
async fn require_service(podman: &Podman, systemd: &Systemd, access: &Access) -> Result<()> {
    let began = Instant::now();
    let mut poll = Poll::default();
    // systemd forgets a failure at each new start, so a crash loop may show only in its processes.
    let mut processes = BTreeSet::new();
    loop {
        if podman
            .ping(FIRST_ANSWER.min(access.call_timeout))
            .await
            .is_ok()
        {
            return Ok(());
        }
        processes.extend(systemd.podman_process().await?);
        if processes.len() > 2 || systemd.has_podman_failed().await? {
            break;
        }
        if began.elapsed() >= access.call_timeout {
            return Ok(());
        }
        poll.pause().await;
    }
    let cause = match podman.complaint().await {
        Some(error) => error.message,
        None => access.realm.see_journal("podman.service"),
    };
    let message = format!("podman.service fails whenever it starts: {cause}");
    Err(Error::new(message))
}

/// How far the node is through its boot or its shutdown. Unlike `connect`, this starts nothing.
pub async fn system_state(access: &Access) -> Result<SystemState> {
    let systemd = Systemd::connect(access).await?;
    systemd.system_state().await
}

/// The state directory alone, for commands that need neither Podman nor systemd.
pub fn open_store(access: &Access) -> Box<dyn Store> {
    Box::new(store::StateDir::new(
        &access.state_dir,
        Rc::clone(&access.realm),
    ))
}

/// The path of this program.
fn own_program() -> Result<String> {
    let path = std::env::current_exe()
        .map_err(|cause| Error::new(format!("cannot find this program: {cause}")))?;
    // The kernel marks the path of a program that has been replaced since it started, as by an upgrade.
    Ok(path
        .display()
        .to_string()
        .trim_end_matches(" (deleted)")
        .to_owned())
}
