//! systemd, over the system bus and through its unit directory.

mod bus;
mod files;
mod jobs;
mod pending;
mod read;
mod write;

use std::path::Path;
use std::time::Duration;

use tokio::sync::Mutex;

use crate::host::Result;
use crate::host::error::optional;
use crate::host::paths::RUNTIME_DIR;
use crate::host::unit::UnitState;
use bus::Bus;
use jobs::{JobKind, Jobs};
use pending::PendingReload;

/// A client of the system's service manager.
pub struct Systemd {
    bus: Bus,
    jobs: Jobs,
    pending: PendingReload,
    /// Held during a reload. One takes a third of a second, so callers share it where they can.
    reloading: Mutex<()>,
}

impl Systemd {
    /// Connects to the system bus.
    pub async fn connect(call_timeout: Duration) -> Result<Self> {
        Ok(Self {
            bus: Bus::connect(call_timeout).await?,
            jobs: Jobs::default(),
            pending: PendingReload::new(Path::new(RUNTIME_DIR)),
            reloading: Mutex::new(()),
        })
    }

    /// Has Podman's socket listen. A restart also mends a socket that systemd holds active after
    /// its file was deleted.
    pub async fn activate_podman_socket(&self) -> Result<()> {
        optional(self.bus.reset_failed("podman.service").await)?;
        optional(self.bus.reset_failed("podman.socket").await)?;
        let socket = "podman.socket";
        self.jobs.run(&self.bus, JobKind::Restart, socket).await
    }

    /// Whether the latest run of Podman's service has ended badly, or its socket has given up.
    pub async fn has_podman_failed(&self) -> Result<bool> {
        let bus = &self.bus;
        let result: String = bus.service_property("podman.service", "Result").await?;
        Ok(result != "success" || bus.find("podman.socket").await?.state == UnitState::Failed)
    }

    /// The process ID of the latest run of Podman's service, if there has been one.
    pub async fn podman_process(&self) -> Result<Option<u32>> {
        let id: u32 = self
            .bus
            .service_property("podman.service", "ExecMainPID")
            .await?;
        Ok((id != 0).then_some(id))
    }

    /// As `events::follow_systemd`.
    pub async fn follow_jobs(
        &self,
        connected: impl FnOnce(),
        handle: impl FnMut(Option<&str>),
    ) -> Result<()> {
        jobs::follow(&self.bus, connected, handle).await
    }
}
