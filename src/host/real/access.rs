//! What it takes to reach the node.

use std::path::PathBuf;
use std::time::Duration;

use crate::host::{Error, Result};

/// Where the node's services are, and how long each may take to answer.
#[derive(Clone, Debug)]
pub struct Access {
    pub podman_socket: PathBuf,
    pub state_dir: PathBuf,
    pub call_timeout: Duration,
    pub pull_timeout: Duration,
    /// Whether this process may be in a unit that forbids what `podman` needs, as the daemon's does.
    pub is_sandboxed: bool,
}

/// Fails, with the remedy, unless this process is root.
pub fn require_root() -> Result<()> {
    if rustix::process::geteuid().is_root() {
        return Ok(());
    }
    Err(Error::new(
        "this needs root: run it with sudo, or with `become: true` in Ansible",
    ))
}
