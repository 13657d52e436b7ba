//! Podman, over its REST socket. podman-api makes the calls that it gets right, and `http` makes
//! the rest.

mod bridges;
mod build;
mod data;
pub mod data_helper;
mod defaults;
mod errors;
mod events;
mod http;
mod output;
mod privacy;
mod process;
pub mod program;
mod read;
mod request;
mod resources;
mod secret_store;
mod traffic;
mod wire;
mod write;

use std::cell::OnceCell;
use std::path::PathBuf;
use std::rc::Rc;
use std::time::Duration;

pub use events::{Event, follow};

use super::access::Access;
use super::systemd::Bus;
use crate::host::{Error, Result};
use crate::spec::realm::Realm;

/// A client of Podman's service. It keeps no connection open between calls.
pub struct Podman {
    realm: Rc<Realm>,
    api: podman_api::Podman,
    http: http::Client,
    /// The bus of the systemd that runs Podman's service.
    bus: Rc<Bus>,
    socket: PathBuf,
    is_sandboxed: bool,
    call_timeout: Duration,
    pull_timeout: Duration,
    /// Where Podman keeps images and containers, once an answer has shown that.
    storage_dir: OnceCell<PathBuf>,
    /// The key of the labels, once it has been found. Each run and each pass has a new client.
    label_key: OnceCell<privacy::LabelKey>,
    /// The warnings about containers.conf, once it has been read.
    unapplied_defaults: OnceCell<Vec<String>>,
    building: tokio::sync::Mutex<()>,
}

impl Podman {
    /// Makes no call yet.
    pub fn new(access: &Access, bus: Rc<Bus>) -> Self {
        Self {
            realm: Rc::clone(&access.realm),
            api: podman_api::Podman::unix(&access.podman_socket),
            http: http::Client::new(access),
            bus,
            socket: access.podman_socket.clone(),
            is_sandboxed: access.is_sandboxed,
            call_timeout: access.call_timeout,
            pull_timeout: access.pull_timeout,
            storage_dir: OnceCell::new(),
            label_key: OnceCell::new(),
            unapplied_defaults: OnceCell::new(),
            building: tokio::sync::Mutex::default(),
        }
    }
}

/// Bytes that nobody can guess.
fn random<const COUNT: usize>() -> Result<[u8; COUNT]> {
    let mut bytes = [0; COUNT];
    getrandom::fill(&mut bytes)
        .map_err(|cause| Error::new(format!("the kernel gives no random bytes: {cause}")))?;
    Ok(bytes)
}
