//! Changes to units. Each leaves a state that the next run can finish from.

use std::cell::{Cell, RefCell};
use std::collections::BTreeSet;
use std::fs;
use std::ops::Deref;
use std::path::Path;

use tokio::sync::Mutex;

use super::bus::JobKind;
use super::{Systemd, files};
use crate::host::failpoint::{self, Service};
use crate::host::{Error, Result, atomic, optional};

type Links = Vec<(String, String, String)>;

pub struct SystemdWriter<'a> {
    systemd: &'a Systemd,
    /// Units whose files have changed since the last reload.
    stale: RefCell<BTreeSet<String>>,
    /// An earlier run ended before its reload, so any unit may be stale.
    all_stale: Cell<bool>,
    changes: Cell<u64>,
    reloading: Mutex<()>,
}

impl Deref for SystemdWriter<'_> {
    type Target = Systemd;

    fn deref(&self) -> &Systemd {
        self.systemd
    }
}

impl<'a> SystemdWriter<'a> {
    pub(super) fn new(systemd: &'a Systemd) -> Self {
        let all_stale = Cell::new(files::reload_marker().exists());
        Self {
            systemd,
            stale: RefCell::default(),
            all_stale,
            changes: Cell::new(0),
            reloading: Mutex::new(()),
        }
    }

    fn expect_reload(&self) -> Result<()> {
        self.changes.set(self.changes.get() + 1);
        let marker = files::reload_marker();
        fs::write(&marker, "").map_err(|cause| Error::file("write", &marker, cause))
    }

    fn change_files(&self, change: impl FnOnce() -> Result<()>) -> Result<()> {
        self.expect_reload()?;
        change()?;
        failpoint::passed();
        Ok(())
    }

    pub(super) fn write(&self, path: &Path, text: &str) -> Result<()> {
        tracing::debug!("write {}", path.display());
        self.change_files(|| {
            let dir = path.parent().unwrap_or(path);
            fs::create_dir_all(dir).map_err(|cause| Error::file("create", dir, cause))?;
            atomic::write_file(path, text.as_bytes(), 0o644)
        })
    }

    /// Reloads if any file has changed. A reload takes a third of a second, so callers share one where they can.
    pub async fn reload(&self) -> Result<()> {
        let _turn = self.reloading.lock().await;
        if !files::reload_marker().exists() {
            return Ok(());
        }
        let (covered, changes) = (self.stale.borrow().clone(), self.changes.get());
        failpoint::around(
            Service::Other,
            self.bus.call::<_, ()>("reload systemd", "Reload", &()),
        )
        .await?;
        self.all_stale.set(false);
        self.stale
            .borrow_mut()
            .retain(|unit| !covered.contains(unit));
        if changes == self.changes.get() {
            atomic::remove(&files::reload_marker())
        } else {
            Ok(())
        }
    }

    /// systemd reads a unit that it does not have in memory without a reload.
    pub fn write_unit(&self, unit: &str, text: &str, is_loaded: bool) -> Result<()> {
        self.stale
            .borrow_mut()
            .extend(is_loaded.then(|| unit.to_owned()));
        self.write(&files::path(unit), text)
    }

    /// Keeps the present file for a rollback. An empty copy says that there was none.
    pub fn save_unit(&self, unit: &str, text: Option<&str>) -> Result<()> {
        atomic::write_file(
            &files::saved_path(unit),
            text.unwrap_or_default().as_bytes(),
            0o644,
        )?;
        failpoint::passed();
        Ok(())
    }

    /// Puts a saved file back, which needs no free space.
    pub async fn restore_unit(&self, unit: &str) -> Result<()> {
        let saved = files::saved_path(unit);
        match saved.metadata() {
            Err(_) => Ok(()),
            Ok(metadata) if metadata.len() == 0 => self.remove_unit(unit).await,
            Ok(_) => {
                self.stale.borrow_mut().insert(unit.to_owned());
                self.change_files(|| atomic::rename(&saved, &files::path(unit)))
            }
        }
    }

    pub fn discard_saved_unit(&self, unit: &str) -> Result<()> {
        atomic::remove(&files::saved_path(unit))
    }

    pub async fn enable(&self, unit: &str) -> Result<()> {
        self.expect_reload()?;
        let (what, arguments) = (format!("enable {unit}"), (vec![unit], false, true));
        let enable = self
            .bus
            .call::<_, (bool, Links)>(&what, "EnableUnitFiles", &arguments);
        failpoint::around(Service::Other, enable).await.map(drop)
    }

    async fn disable(&self, unit: &str) -> Result<()> {
        self.expect_reload()?;
        let (what, arguments) = (format!("disable {unit}"), (vec![unit], false));
        let disable = self
            .bus
            .call::<_, Links>(&what, "DisableUnitFiles", &arguments);
        optional(failpoint::around(Service::Other, disable).await).map(drop)
    }

    async fn run(&self, kind: JobKind, unit: &str) -> Result<()> {
        failpoint::around(Service::Other, self.bus.run_job(kind, unit)).await
    }

    /// Makes systemd's idea of the unit current, and forgets its start limit and its count of restarts.
    async fn prepare(&self, unit: &str) -> Result<()> {
        if self.all_stale.get() || self.stale.borrow().contains(unit) {
            self.reload().await?;
        }
        self.forget_failure(unit).await
    }

    pub async fn start(&self, unit: &str) -> Result<()> {
        self.prepare(unit).await?;
        self.run(JobKind::Start, unit).await
    }

    /// Starts a unit that we wrote, and makes sure that it is our file that runs.
    pub async fn start_own(&self, unit: &str) -> Result<()> {
        let fragment = async || {
            self.bus
                .unit_property::<String>(unit, "Unit", "FragmentPath")
                .await
        };
        if Path::new(&fragment().await?) != files::path(unit) {
            self.expect_reload()?;
            self.reload().await?;
            let loaded = fragment().await?;
            if Path::new(&loaded) != files::path(unit) {
                return Err(Error::new(format!(
                    "systemd loads {unit} from `{loaded}`, not from our file; remove that one"
                )));
            }
        }
        self.start(unit).await
    }

    pub async fn restart(&self, unit: &str) -> Result<()> {
        self.prepare(unit).await?;
        self.run(JobKind::Restart, unit).await
    }

    pub async fn reload_unit(&self, unit: &str) -> Result<()> {
        self.prepare(unit).await?;
        self.run(JobKind::Reload, unit).await
    }

    pub async fn stop(&self, unit: &str) -> Result<()> {
        optional(self.run(JobKind::Stop, unit).await).map(drop)
    }

    /// For a unit that is going for good, and so must not take those that are part of it down.
    pub async fn stop_alone(&self, unit: &str) -> Result<()> {
        optional(self.run(JobKind::StopAlone, unit).await).map(drop)
    }

    /// A container that exits non-zero on its stop signal leaves its unit failed, which is not what happened.
    pub async fn forget_failure(&self, unit: &str) -> Result<()> {
        optional(self.bus.reset_failed(unit).await).map(drop)
    }

    /// Stops, disables and deletes a unit, with its legacy healthcheck. An operator's drop-ins and mask stay.
    pub async fn remove_unit(&self, unit: &str) -> Result<()> {
        self.stop_alone(unit).await?;
        self.delete_legacy_timer(unit).await?;
        atomic::remove(&files::path(&format!("{unit}.requires")))?;
        self.delete(unit).await?;
        self.discard_saved_unit(unit)
    }

    async fn delete(&self, unit: &str) -> Result<()> {
        let path = files::path(unit);
        if path.is_file() {
            self.disable(unit).await?;
        }
        self.forget_failure(unit).await?;
        self.stale.borrow_mut().insert(unit.to_owned());
        self.change_files(|| {
            atomic::remove(&files::enabling_link(unit))?;
            if path.is_file() {
                atomic::remove(&path)
            } else {
                Ok(())
            }
        })
    }

    /// The unit requires its timer, so stopping the timer before systemd has forgotten that would stop the service.
    pub async fn remove_legacy_timer(&self, unit: &str) -> Result<()> {
        let ([timer, _], requires) = (
            files::legacy_healthcheck(unit),
            files::path(&format!("{unit}.requires")),
        );
        self.change_files(|| atomic::remove(&requires.join(&timer)))?;
        let _ = fs::remove_dir(&requires);
        self.reload().await?;
        self.delete_legacy_timer(unit).await
    }

    /// The timer's file goes last: it is what tells the next run that there is work left.
    async fn delete_legacy_timer(&self, unit: &str) -> Result<()> {
        let [timer, service] = files::legacy_healthcheck(unit);
        if !files::path(&timer).exists() {
            return Ok(());
        }
        let required_by: Vec<String> = self.bus.unit_property(&timer, "Unit", "RequiredBy").await?;
        if self
            .states(&required_by)
            .await?
            .values()
            .all(|state| state.is_down())
        {
            self.stop(&timer).await?;
        }
        self.stop(&service).await?;
        self.delete(&service).await?;
        self.delete(&timer).await
    }

    /// Gives a container that was created without our annotation its place in the shutdown order.
    pub fn order_scope(&self, container_id: &str, unit: &str) -> Result<()> {
        self.write(
            &files::scope_drop_in(container_id),
            &format!("[Unit]\nBefore={unit}\n"),
        )
    }

    pub fn forget_scope(&self, container_id: &str) -> Result<()> {
        let drop_in = files::scope_drop_in(container_id);
        atomic::remove(&drop_in)?;
        let _ = drop_in.parent().map(fs::remove_dir);
        Ok(())
    }
}
