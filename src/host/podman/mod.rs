//! Podman, over its REST socket. podman-api makes the calls that it gets right; `http` makes the rest.

mod auth;
pub mod command_line;
mod http;
mod output;
mod read;
mod spec;
mod wire;
mod write;

use std::path::PathBuf;
use std::time::Duration;

pub use read::Event;
pub use wire::Details;
pub use write::{ExecRequest, PodmanWriter};

use super::lock::Lock;
use super::{Access, Error, ErrorKind};

pub const DEFAULT_SOCKET: &str = "/run/podman/podman.sock";

pub struct Podman {
    api: podman_api::Podman,
    http: http::Client,
    socket: PathBuf,
    call_timeout: Duration,
    pull_timeout: Duration,
}

impl Podman {
    pub fn new(access: &Access) -> Self {
        Self {
            api: podman_api::Podman::unix(&access.podman_socket),
            http: http::Client::new(&access.podman_socket),
            socket: access.podman_socket.clone(),
            call_timeout: access.call_timeout,
            pull_timeout: access.pull_timeout,
        }
    }

    pub(super) async fn is_listening(&self) -> std::io::Result<()> {
        tokio::net::UnixStream::connect(&self.socket)
            .await
            .map(drop)
    }

    pub(super) fn writer<'a>(&'a self, _: &'a Lock) -> PodmanWriter<'a> {
        PodmanWriter(self)
    }
}

/// Podman answers 500 to a locked database and to a bad request alike, so every 5xx is worth another look.
fn answer(status: u16, message: String) -> Error {
    let kind = match status {
        404 => ErrorKind::NotFound,
        500.. => ErrorKind::Fault,
        _ => ErrorKind::Lasting,
    };
    Error { kind, message }
}

/// podman-api's errors overflow the stack when cloned, so none leaves this module.
impl From<podman_api::Error> for Error {
    fn from(error: podman_api::Error) -> Self {
        match error {
            podman_api::Error::Fault { code, message } => answer(code.as_u16(), message),
            other => Self::transient(format!("Podman did not answer: {other}")),
        }
    }
}
