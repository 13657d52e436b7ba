//! systemd, over D-Bus and through its unit directory.

mod allowance;
mod bus;
mod files;
mod jobs;
mod launch;
mod pending;
mod quadlet;
mod read;
mod requirements;
mod seeds;
mod sockets;
mod timers;
mod write;

use std::cell::RefCell;
use std::path::Path;
use std::rc::Rc;

pub use bus::Bus;
use files::UnitDirs;
pub use jobs::follow;
use jobs::{JobKind, Jobs};
use pending::PendingReload;
use tokio::sync::Mutex;

use crate::host::real::Access;
use crate::host::unit::UnitState;
use crate::host::{Error, Result};
use crate::spec::realm::Realm;

/// A client of the realm's service manager.
pub struct Systemd {
    pub bus: Rc<Bus>,
    realm: Rc<Realm>,
    files: UnitDirs,
    jobs: Jobs,
    pending: PendingReload,
    /// Held during a reload. One takes a third of a second, so callers share it where they can.
    reloading: Mutex<()>,
    /// The flags with which a unit has this program reach the same node and state.
    own_flags: Vec<String>,
    /// The unit of this process's guard, while it has one.
    guard: RefCell<Option<String>>,
}

impl Systemd {
    /// Fails, with the remedy, if there is no systemd, or it would not find our units.
    pub async fn connect(access: &Access) -> Result<Self> {
        let realm = &access.realm;
        if !Path::new(&realm.systemd_runtime_dir).is_dir() {
            return Err(Error::new(
                "this machine does not run systemd: use a node that does \
                 (`validate` and `show` need none)",
            ));
        }
        let bus = Bus::connect(realm.user_bus(), access.call_timeout).await?;
        let unit_dir = &realm.unit_dir;
        let search_path = async || bus.manager().get::<Vec<String>>("UnitPath").await;
        if realm.is_rootless() && !search_path().await?.contains(unit_dir) {
            return Err(Error::new(format!(
                "your systemd reads no units from {unit_dir}: give XDG_CONFIG_HOME the value that \
                 it has in `systemctl --user show-environment`, or unset it"
            )));
        }
        Ok(Self {
            bus: Rc::new(bus),
            realm: Rc::clone(realm),
            files: UnitDirs {
                realm: Rc::clone(realm),
            },
            jobs: Jobs::default(),
            pending: PendingReload::new(Path::new(&realm.runtime_dir)),
            reloading: Mutex::new(()),
            own_flags: access.flags(),
            guard: RefCell::default(),
        })
    }

    /// Has Podman's socket listen. A restart also mends a socket that systemd holds active after
    /// its file was deleted.
    pub async fn activate_podman_socket(&self) -> Result<()> {
        self.bus.reset_failed("podman.service").await?;
        self.bus.reset_failed("podman.socket").await?;
        let socket = "podman.socket";
        self.jobs
            .run(&self.bus, JobKind::Restart, socket, &self.realm)
            .await
    }

    /// Whether the latest run of Podman's service has ended badly, or its socket has given up.
    pub async fn has_podman_failed(&self) -> Result<bool> {
        let bus = &self.bus;
        let result: String = bus.service("podman.service").get("Result").await?;
        Ok(result != "success" || bus.find("podman.socket").await?.state == UnitState::Failed)
    }

    /// The process ID of the latest run of Podman's service, if there has been one.
    pub async fn podman_process(&self) -> Result<Option<u32>> {
        let id: u32 = self
            .bus
            .service("podman.service")
            .get("ExecMainPID")
            .await?;
        Ok((id != 0).then_some(id))
    }
}
