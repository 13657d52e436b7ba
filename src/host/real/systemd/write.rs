//! Changes to units. Each leaves a state that the next run can finish from.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use async_trait::async_trait;

use super::jobs::JobKind;
use super::sockets::decoy_text;
use super::{Systemd, files, quadlet, seeds};
use crate::compat::flavor::is_container_unit;
use crate::compat::shutdown_units::HostUnit;
use crate::compat::timers::legacy_healthcheck;
use crate::host::error::optional;
use crate::host::init::{InitWriter, Launch};
use crate::host::real::{atomic, failpoint};
use crate::host::{Error, Result};
use crate::spec::names::{socket_of, timer_of};
use crate::spec::quadlet::{Data, File};
use crate::spec::unit_file;
use crate::spec::unit_file::socket::decoy_of;
use crate::spec::unit_file::{KEEP_DOWN, ScheduleFiles};

const FILE_MODE: u32 = 0o644;

/// The links that systemd made or removed: the kind of change, the link and its target.
type Links = Vec<(String, String, String)>;

impl Systemd {
    /// `stale` is the loaded unit whose definition this alters.
    pub(super) fn change_files(
        &self,
        stale: Option<&str>,
        change: impl FnOnce() -> Result<()>,
    ) -> Result<()> {
        self.pending.record(stale, change)?;
        failpoint::passed();
        Ok(())
    }

    fn write_file(&self, path: &Path, text: &str, stale: Option<&str>) -> Result<()> {
        tracing::debug!("write {}", path.display());
        self.change_files(stale, || {
            atomic::create_dirs(atomic::parent_of(path), self.realm.dir_mode)?;
            atomic::write_file(path, text.as_bytes(), FILE_MODE)
        })
    }

    /// As `write_file`, but a file that has this text already keeps its time, and needs no reload.
    pub(super) fn update_file(&self, path: &Path, text: &str, stale: &str) -> Result<()> {
        if files::has_text(path, text) {
            return Ok(());
        }
        self.write_file(path, text, Some(stale))
    }

    fn expect_reload(&self) -> Result<()> {
        self.pending.record(None, || Ok(()))
    }

    /// Has systemd change links. The change is listed before, in case this process is killed, and
    /// after, in case a reload came between.
    async fn change_links<T>(&self, call: impl Future<Output = Result<T>>) -> Result<()> {
        self.expect_reload()?;
        let result = call.await;
        failpoint::passed();
        result?;
        self.expect_reload()
    }

    async fn run_job(&self, kind: JobKind, unit: &str) -> Result<()> {
        let result = self.jobs.run(&self.bus, kind, unit, &self.realm).await;
        failpoint::passed();
        result
    }

    /// Runs a job once systemd's idea of the unit is current, and its start limit and its count of
    /// restarts are forgotten.
    pub(super) async fn run_afresh(&self, kind: JobKind, unit: &str) -> Result<()> {
        self.reload_if_stale(unit).await?;
        self.forget_failure(unit).await?;
        self.run_job(kind, unit).await
    }

    pub(super) async fn reload_if_stale(&self, unit: &str) -> Result<()> {
        if self.pending.is_stale(unit) {
            let _turn = self.reloading.lock().await;
            // The reload that this call waited for may have covered the unit.
            if self.pending.is_stale(unit) {
                self.reload_in_turn().await?;
            }
        }
        Ok(())
    }

    /// The caller holds `reloading`.
    async fn reload_in_turn(&self) -> Result<()> {
        let covered = self.pending.snapshot()?;
        if covered.is_empty() {
            return Ok(());
        }
        let result = self.bus.call::<()>("reload systemd", "Reload", &()).await;
        failpoint::passed();
        result?;
        self.pending.clear(&covered)
    }

    /// Writes or deletes the drop-in that keeps a unit down. `stale` is as for `change_files`.
    fn keep_one_down(&self, unit: &str, stale: &str, is_kept_down: bool) -> Result<()> {
        let drop_in = self.files.keep_down_drop_in(unit);
        if is_kept_down {
            return self.write_file(&drop_in, KEEP_DOWN, Some(stale));
        }
        if drop_in.exists() {
            self.change_files(Some(stale), || atomic::remove_with_dir(&drop_in))?;
        }
        Ok(())
    }

    /// Closes a unit's socket, and leaves the unit as it is. Its next start opens the socket again.
    async fn close_socket(&self, unit: &str) -> Result<()> {
        self.stop_alone(&socket_of(unit)).await?;
        self.stop(&decoy_of(unit)).await
    }

    /// The file that systemd has read a unit from.
    async fn fragment(&self, unit: &str) -> Result<String> {
        self.bus.unit(unit).get("FragmentPath").await
    }

    /// Disables a unit and deletes its file. A mask is no file, and stays.
    pub(super) async fn delete(&self, unit: &str) -> Result<()> {
        let path = self.files.path(unit);
        if path.is_file() {
            self.disable(unit).await?;
        }
        self.forget_failure(unit).await?;
        self.change_files(Some(unit), || {
            atomic::remove(&self.files.enabling_link(unit))?;
            if path.is_symlink() && !path.is_file() {
                return Ok(());
            }
            atomic::remove(&path)
        })
    }

    /// The timer's file goes last, because it is what tells the next run that there is work left.
    async fn delete_legacy_timer(&self, unit: &str) -> Result<()> {
        let [timer, service] = legacy_healthcheck(unit);
        if !self.files.path(&timer).exists() {
            return Ok(());
        }
        let required_by: Vec<String> = self.bus.unit(&timer).get("RequiredBy").await?;
        let required_by = self.bus.list(&required_by).await?;
        if required_by.iter().all(|other| other.state.is_down()) {
            self.stop(&timer).await?;
        }
        self.stop(&service).await?;
        self.delete(&service).await?;
        self.delete(&timer).await
    }

    /// Has a target start one of our units.
    pub(super) fn link_into(&self, target: &str, unit: &str) -> Result<()> {
        let link = self.files.wants_link(target, unit);
        atomic::create_dirs(atomic::parent_of(&link), self.realm.dir_mode)?;
        atomic::link(&self.files.path(unit), &link)
    }
}

#[async_trait(?Send)]
impl InitWriter for Systemd {
    async fn write_unit(&self, unit: &str, text: &str, is_loaded: bool) -> Result<()> {
        // systemd reads a unit that it does not have in memory without a reload.
        self.write_file(&self.files.path(unit), text, is_loaded.then_some(unit))
    }

    async fn save_unit(&self, unit: &str, text: Option<&str>) -> Result<()> {
        // An empty copy says that there was no file.
        let content = text.unwrap_or_default().as_bytes();
        atomic::create_dirs(Path::new(&self.realm.unit_dir), self.realm.dir_mode)?;
        atomic::write_file(&self.files.saved_path(unit), content, FILE_MODE)?;
        failpoint::passed();
        Ok(())
    }

    async fn restore_unit(&self, unit: &str) -> Result<()> {
        let saved = self.files.saved_path(unit);
        match atomic::read(&saved)? {
            None => Ok(()),
            Some(text) if text.is_empty() => self.remove_unit(unit).await,
            Some(_) => self.change_files(Some(unit), || {
                atomic::rename(&saved, &self.files.path(unit))
            }),
        }
    }

    async fn discard_saved_unit(&self, unit: &str) -> Result<()> {
        atomic::remove(&self.files.saved_path(unit))?;
        failpoint::passed();
        Ok(())
    }

    async fn enable(&self, unit: &str) -> Result<()> {
        // We know what our own file says, and systemd would search every unit directory.
        if is_container_unit(unit) && self.files.path(unit).is_file() {
            return self.change_files(None, || self.link_into(self.realm.boot_target, unit));
        }
        let what = format!("enable {unit}");
        let until_reboot = false;
        let force = true;
        let arguments = (vec![unit], until_reboot, force);
        let call = self
            .bus
            .call::<(bool, Links)>(&what, "EnableUnitFiles", &arguments);
        self.change_links(call).await
    }

    async fn disable(&self, unit: &str) -> Result<()> {
        let what = format!("disable {unit}");
        let until_reboot = false;
        let arguments = (vec![unit], until_reboot);
        let call = self
            .bus
            .call::<Links>(&what, "DisableUnitFiles", &arguments);
        optional(self.change_links(call).await).map(drop)
    }

    async fn start(&self, unit: &str) -> Result<()> {
        self.run_afresh(JobKind::Start, unit).await
    }

    async fn start_sparing(&self, unit: &str, finished: &BTreeSet<String>) -> Result<()> {
        self.start_with_requirements(JobKind::StartAlone, unit, finished)
            .await
    }

    async fn start_overtaking(&self, unit: &str, spared: &BTreeSet<String>) -> Result<()> {
        self.start_with_requirements(JobKind::StartAtOnce, unit, spared)
            .await
    }

    fn doubt_units(&self) -> Result<()> {
        self.pending.doubt()
    }

    async fn start_own(&self, unit: &str) -> Result<()> {
        let ours = self.files.path(unit);
        if Path::new(&self.fragment(unit).await?) != ours {
            self.expect_reload()?;
            self.reload().await?;
            let loaded = self.fragment(unit).await?;
            if Path::new(&loaded) != ours {
                return Err(Error::new(format!(
                    "systemd loads {unit} from `{loaded}`, not from our file; remove that one"
                )));
            }
        }
        // A container that runs already may hold the socket, whose address would stay taken.
        if self.has_stale_label(unit).await? && self.bus.find(unit).await?.state.is_down() {
            self.close_socket(unit).await?;
        }
        self.start(unit).await
    }

    async fn restart(&self, unit: &str) -> Result<()> {
        if self.has_stale_label(unit).await? {
            self.close_socket(unit).await?;
        }
        self.run_afresh(JobKind::Restart, unit).await
    }

    async fn reload_unit(&self, unit: &str) -> Result<()> {
        self.run_afresh(JobKind::Reload, unit).await
    }

    async fn stop(&self, unit: &str) -> Result<()> {
        optional(self.run_job(JobKind::Stop, unit).await).map(drop)
    }

    async fn stop_alone(&self, unit: &str) -> Result<()> {
        optional(self.run_job(JobKind::StopAlone, unit).await).map(drop)
    }

    async fn forget_failure(&self, unit: &str) -> Result<()> {
        self.bus.reset_failed(unit).await
    }

    async fn keep_down(&self, unit: &str, is_kept_down: bool) -> Result<()> {
        // A boot would open its socket, and nobody would answer.
        let socket = socket_of(unit);
        self.keep_one_down(
            &socket,
            unit,
            is_kept_down && self.files.path(&socket).exists(),
        )?;
        self.keep_one_down(unit, unit, is_kept_down)
    }

    async fn write_socket(&self, unit: &str, text: Option<&str>) -> Result<()> {
        let socket = self.files.path(&socket_of(unit));
        let decoy = self.files.path(&decoy_of(unit));
        let Some(text) = text else {
            self.forget_failure(&socket_of(unit)).await?;
            return self.change_files(Some(unit), || {
                atomic::remove(&decoy)?;
                atomic::remove(&socket)
            });
        };
        // A newer file would have the socket taken for stale.
        self.update_file(&decoy, &decoy_text(unit), unit)?;
        self.write_file(&socket, text, Some(&socket_of(unit)))
    }

    async fn write_schedule(&self, unit: &str, texts: &ScheduleFiles) -> Result<()> {
        self.stop(&timer_of(unit)).await?;
        self.write_schedule_files(unit, texts)?;
        self.start_timer(unit).await
    }

    async fn switch_timer(&self, unit: &str, is_on: bool) -> Result<()> {
        if is_on {
            return self.start_timer(unit).await;
        }
        self.stop(&timer_of(unit)).await
    }

    async fn run_scheduled(&self, unit: &str) -> Result<()> {
        self.start_own(unit).await
    }

    async fn remove_unit(&self, unit: &str) -> Result<()> {
        let found = self.files.read(unit)?;
        if found.schedule.is_some() {
            self.remove_timer(unit).await?;
        }
        self.stop_alone(unit).await?;
        if found.socket.is_some() {
            self.close_socket(unit).await?;
            self.write_socket(unit, None).await?;
        }
        self.delete_legacy_timer(unit).await?;
        atomic::remove(&self.files.requires_dir(unit))?;
        self.keep_down(unit, false).await?;
        self.restore_inputs_at_start(unit, "", false).await?;
        atomic::remove_with_dir(&self.files.address_drop_in(unit))?;
        self.delete(unit).await?;
        self.discard_saved_unit(unit).await
    }

    async fn remove_legacy_timer(&self, unit: &str) -> Result<()> {
        // The unit requires its timer, so stopping the timer before systemd has forgotten that
        // would stop the service.
        let [timer, _] = legacy_healthcheck(unit);
        let link = self.files.requires_dir(unit).join(timer);
        self.change_files(Some(unit), || atomic::remove_with_dir(&link))?;
        self.reload().await?;
        self.delete_legacy_timer(unit).await
    }

    async fn order_scope(&self, container_id: &str, unit: &str) -> Result<()> {
        let text = format!("[Unit]\nBefore={unit}\n");
        self.write_file(&self.files.scope_drop_in(container_id), &text, None)
    }

    async fn write_address_release(&self, unit: &str, text: &str) -> Result<()> {
        self.write_file(&self.files.address_drop_in(unit), text, None)
    }

    async fn restore_inputs_at_start(&self, unit: &str, name: &str, is_on: bool) -> Result<()> {
        let path = self.files.inputs_drop_in(unit);
        if is_on {
            let command = self.own_command(&["restore-inputs", name])?;
            self.update_file(&path, &unit_file::before_start(&command), unit)
        } else if path.exists() {
            self.change_files(Some(unit), || atomic::remove_with_dir(&path))
        } else {
            Ok(())
        }
    }

    async fn keep_from_boot(&self, unit: &str, is_on: bool) -> Result<()> {
        let path = self
            .files
            .path(&format!("{unit}.d"))
            .join("container-manage-data.conf");
        // A boot empties that directory. The file stays, since systemd may still have the drop-in loaded.
        let flag = format!("{}/container-manage-data-seen", self.realm.run_dir);
        atomic::write_file(flag.as_ref(), b"", FILE_MODE)?;
        if is_on {
            return self.write_file(&path, &unit_file::only_with(&flag), None);
        }
        self.change_files(None, || atomic::remove_with_dir(&path))
    }

    async fn forget_scope(&self, container_id: &str) -> Result<()> {
        atomic::remove_with_dir(&self.files.scope_drop_in(container_id))?;
        failpoint::passed();
        Ok(())
    }

    async fn install(&self, unit: &HostUnit) -> Result<()> {
        for (path, text) in &unit.files {
            self.update_file(path, text, &unit.name)?;
        }
        self.enable(&unit.name).await?;
        self.reload().await?;
        self.start(&unit.name).await
    }

    async fn install_quadlet_file(
        &self,
        unit: &str,
        path: &str,
        file: Option<&File>,
    ) -> Result<()> {
        self.change_files(Some(unit), || quadlet::install(path, file, &self.realm))
    }

    async fn set_quadlet_file_aside(
        &self,
        unit: &str,
        path: &str,
        ending: &str,
        next: Option<&File>,
    ) -> Result<Option<PathBuf>> {
        let mut renamed = None;
        self.change_files(Some(unit), || {
            quadlet::set_aside(path, ending, next, &self.realm).map(|it| renamed = it)
        })?;
        Ok(renamed)
    }

    async fn seed(&self, data: &Data) -> Result<()> {
        seeds::seed(data, &self.realm)?;
        failpoint::passed();
        Ok(())
    }

    async fn load_generated(&self, unit: &str) -> Result<()> {
        let is_generated = async || {
            let state: String = self.bus.unit(unit).get("LoadState").await?;
            let fragment = self.fragment(unit).await?;
            let fragment = Path::new(&fragment);
            let is_own = fragment == self.files.path(unit) && fragment.is_file();
            Ok::<_, Error>(
                state == "loaded"
                    && (is_own || fragment.starts_with(&self.realm.generated_unit_dir)),
            )
        };
        self.reload_if_stale(unit).await?;
        if is_generated().await? {
            return Ok(());
        }
        // Whoever installed its file may not have reloaded.
        self.expect_reload()?;
        self.reload().await?;
        if is_generated().await? {
            return Ok(());
        }
        if self.files.path(unit).is_file() {
            return Err(Error::new(format!(
                "systemd does not accept {unit}; {}",
                self.realm.see_journal(unit)
            )));
        }
        Err(Error::new(format!(
            "systemd has no generated {unit}, which any broken file in {} can cause: \
             see `{} -dryrun`",
            self.realm.quadlet_dir, self.realm.quadlet_generator
        )))
    }

    async fn launch(&self, launch: &Launch) -> Result<()> {
        self.start_transient(launch).await
    }

    async fn guard_boot(&self, is_on: bool) -> Result<()> {
        self.set_boot_guard(is_on)
    }

    async fn post_guard(&self) -> Result<()> {
        self.start_guard().await
    }

    async fn dismiss_guard(&self) -> Result<()> {
        self.stop_guard().await
    }

    async fn reload(&self) -> Result<()> {
        let _turn = self.reloading.lock().await;
        self.reload_in_turn().await
    }
}
