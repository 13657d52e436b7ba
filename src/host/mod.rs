//! The only code that knows Podman's API, systemd's API and the state directory.
//!
//! A [`Node`] can only read. Every call that changes something is on a [`WritableNode`], which holds the node lock.

mod atomic;
pub mod container;
mod failpoint;
pub mod lock;
pub mod podman;
mod retry;
pub mod state;
pub mod systemd;
pub mod unit;

use std::path::{Path, PathBuf};
use std::time::Duration;

pub use atomic::publish;
use lock::Lock;
use podman::{Podman, PodmanWriter};
pub use retry::Poll;
use state::{Store, StoreWriter};
use systemd::{Systemd, SystemdWriter};

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Clone, Debug, thiserror::Error)]
#[error("{message}")]
pub struct Error {
    pub kind: ErrorKind,
    pub message: String,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum ErrorKind {
    NotFound,
    /// The call may or may not have taken effect, and may work if tried again.
    Transient,
    /// The call was answered with a fault that may pass.
    Fault,
    Lasting,
}

impl Error {
    pub fn new(message: impl Into<String>) -> Self {
        Self {
            kind: ErrorKind::Lasting,
            message: message.into(),
        }
    }

    fn transient(message: impl Into<String>) -> Self {
        Self {
            kind: ErrorKind::Transient,
            message: message.into(),
        }
    }

    pub fn file(verb: &str, path: &Path, cause: impl std::fmt::Display) -> Self {
        Self::new(format!("cannot {verb} {}: {cause}", path.display()))
    }

    pub fn is_transient(&self) -> bool {
        matches!(self.kind, ErrorKind::Transient | ErrorKind::Fault)
    }

    fn during(self, what: &str) -> Self {
        Self {
            message: format!("cannot {what}: {}", self.message),
            ..self
        }
    }
}

/// Turns "no such thing" into `None`, and leaves every other error an error.
fn optional<T>(result: Result<T>) -> Result<Option<T>> {
    match result {
        Err(error) if error.kind == ErrorKind::NotFound => Ok(None),
        other => other.map(Some),
    }
}

/// Where the node's services are, and how long each may take to answer.
#[derive(Clone, Debug)]
pub struct Access {
    pub podman_socket: PathBuf,
    pub state_dir: PathBuf,
    pub call_timeout: Duration,
    pub pull_timeout: Duration,
}

pub struct Node {
    pub podman: Podman,
    pub systemd: Systemd,
    pub store: Store,
}

pub struct WritableNode<'a> {
    pub read: &'a Node,
    pub podman: PodmanWriter<'a>,
    pub systemd: SystemdWriter<'a>,
    pub store: StoreWriter<'a>,
}

pub fn require_root() -> Result<()> {
    match rustix::process::geteuid().is_root() {
        true => Ok(()),
        false => Err(Error::new(
            "this needs root: run it with sudo, or with `become: true` in Ansible",
        )),
    }
}

impl Node {
    /// Starts `podman.socket` if Podman does not answer. That alone happens in check mode too.
    pub async fn connect(access: &Access) -> Result<Self> {
        require_root()?;
        let systemd = Systemd::connect(access.call_timeout).await?;
        let podman = Podman::new(access);
        if let Err(cause) = podman.is_listening().await {
            let socket = access.podman_socket.display();
            if access.podman_socket != Path::new(podman::DEFAULT_SOCKET) {
                return Err(Error::new(format!(
                    "cannot reach Podman at {socket}: {cause}; check --podman-socket"
                )));
            }
            optional(systemd.activate_podman_socket().await)?.ok_or_else(|| {
                Error::new("Podman is not installed (there is no podman.socket): install Podman 4.3 or later")
            })?;
        }
        Ok(Self {
            podman,
            systemd,
            store: Store::new(&access.state_dir),
        })
    }

    pub fn writable<'a>(&'a self, lock: &'a Lock) -> WritableNode<'a> {
        WritableNode {
            read: self,
            podman: self.podman.writer(lock),
            systemd: self.systemd.writer(lock),
            store: self.store.writer(lock),
        }
    }
}
