//! The init system's calls, on the node in memory. One that takes several steps on a real node
//! takes several here, so that a fault can strike between them.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;

use async_trait::async_trait;
use chrono::{DateTime, TimeDelta, Utc};

use super::process::Process;
use super::world::{Action, StoredUnit};
use crate::compat::flavor::is_container_unit;
use crate::compat::shutdown_units::HostUnit;
use crate::host::allowance::Allowance;
use crate::host::engine::Details;
use crate::host::init::{Crash, Init, InitWriter, Launch, SystemState, Units, Withheld};
use crate::host::unit::{SavedCopy, Unit, UnitFailure, UnitState};
use crate::host::{Error, ErrorKind, Poll, Result};
use crate::spec::quadlet::{Data, File, Files};
use crate::spec::unit_file::ScheduleFiles;

impl StoredUnit {
    /// Whether there is a trace of it on disk or in memory.
    pub(super) fn exists(&self) -> bool {
        let is_on_disk = self.text.is_some()
            || self.saved.is_some()
            || self.enabled
            || self.masked
            || self.has_legacy_timer
            || self.socket.is_some()
            || self.schedule.is_some();
        is_on_disk || self.loaded.is_some() || self.state != UnitState::Inactive
    }

    /// As `Init::unit` shows it.
    pub(super) fn listed(&self) -> Unit {
        Unit {
            text: self.text.clone(),
            enabled: self.enabled,
            masked: self.masked,
            has_legacy_timer: self.has_legacy_timer,
            schedule: self.schedule.clone(),
            socket: self.socket.clone(),
            is_kept_down: self.is_kept_down,
            saved_copy: self.saved.clone().map(SavedCopy::from_content),
            loaded: self.loaded.is_some(),
            state: self.state,
            ..Unit::default()
        }
    }
}

impl Process {
    async fn read_unit<T: Default>(&self, unit: &str, read: impl FnOnce(&StoredUnit) -> T) -> T {
        self.look()
            .await
            .units
            .get(unit)
            .map(read)
            .unwrap_or_default()
    }

    /// A change that systemd need not be told of.
    async fn change_unit(
        &self,
        action: Action,
        unit: &str,
        effect: impl FnOnce(&mut StoredUnit),
    ) -> Result<()> {
        self.change(action, unit, |world| {
            effect(world.unit(unit));
            Ok(())
        })
        .await
    }

    /// A change that calls for a reload. `is_stale` says that it must come before the next start.
    async fn change_files(
        &self,
        action: Action,
        unit: &str,
        is_stale: bool,
        effect: impl FnOnce(&mut StoredUnit),
    ) -> Result<()> {
        self.change(action, unit, |world| {
            let stale = is_stale.then(|| unit.to_owned());
            world.pending_reload.push((self.id(), stale));
            effect(world.unit(unit));
            Ok(())
        })
        .await
    }

    async fn reload_if_stale(&self, unit: &str) -> Result<()> {
        let is_stale = self
            .world()
            .pending_reload
            .iter()
            .any(|(process, stale)| *process != self.id() || stale.as_deref() == Some(unit));
        if is_stale {
            self.reload().await?;
        }
        Ok(())
    }
}

#[async_trait(?Send)]
impl Init for Process {
    fn now(&self) -> DateTime<Utc> {
        self.world().now()
    }

    async fn system_state(&self) -> Result<SystemState> {
        Ok(self.look().await.system_state)
    }

    async fn allowance(&self) -> Result<Allowance> {
        Ok(Allowance::default())
    }

    async fn units(&self) -> Result<Units> {
        let world = self.look().await;
        let units = world
            .units
            .iter()
            .filter(|(name, unit)| unit.exists() && is_container_unit(name))
            .map(|(name, unit)| (name.clone(), unit.listed()));
        Ok(Units {
            units: units.collect(),
            ordered_scopes: world.ordered_scopes.clone(),
        })
    }

    async fn unit(&self, unit: &str) -> Result<Unit> {
        Ok(self.read_unit(unit, StoredUnit::listed).await)
    }

    async fn units_named(&self, units: &[String]) -> Result<BTreeMap<String, Unit>> {
        let mut found = BTreeMap::new();
        for name in units {
            let unit = self.read_unit(name, |unit| Unit {
                // Asking for a unit by its name loads it.
                loaded: unit.text.is_some() || unit.generated.is_some(),
                ..unit.listed()
            });
            found.insert(name.clone(), unit.await);
        }
        Ok(found)
    }

    async fn quadlet_files(&self, paths: &BTreeSet<String>) -> Result<Files> {
        let mut files = self.look().await.quadlet_files.clone();
        files.retain(|path, _| paths.contains(path) || path.contains(".d/"));
        Ok(files)
    }

    /// No journal is modelled.
    async fn journal(&self, _: &str, _: DateTime<Utc>) -> Result<String> {
        Ok(String::new())
    }

    /// It keeps no journal.
    fn crashes(&self, _: &[String]) -> Vec<Crash> {
        Vec::new()
    }

    async fn state(&self, unit: &str) -> Result<UnitState> {
        Ok(self.read_unit(unit, |unit| unit.state).await)
    }

    async fn is_upheld(&self, _: &str) -> Result<bool> {
        Ok(false)
    }

    async fn restarts(&self, unit: &str) -> Result<u32> {
        Ok(self.read_unit(unit, |unit| unit.restarts).await)
    }

    async fn failure(&self, unit: &str) -> Result<Option<UnitFailure>> {
        Ok(self.read_unit(unit, |unit| unit.failure).await)
    }

    async fn withheld_sockets(&self, unit: &str, details: &Details) -> Result<Option<Withheld>> {
        let world = self.look().await;
        let container = &details.container;
        let is_passed = |unit: &StoredUnit| {
            let stored = world.containers.get(&container.id);
            unit.socket.is_none() || stored.is_none_or(|stored| stored.has_sockets)
        };
        let is_withheld = container.is_running() && !world.units.get(unit).is_none_or(is_passed);
        Ok(is_withheld.then_some(Withheld::NotPassed))
    }

    /// Calendars are not modelled, so a timer that is started is always a day from its next run.
    async fn next_run(&self, unit: &str) -> Result<Option<DateTime<Utc>>> {
        let schedule = self.read_unit(unit, |unit| unit.schedule.clone()).await;
        let is_waiting = schedule.is_some_and(|schedule| schedule.is_waiting);
        Ok(is_waiting.then(|| self.now() + TimeDelta::days(1)))
    }

    fn first_due(&self, _: &str, _: &str, _: DateTime<Utc>) -> Option<DateTime<Utc>> {
        Some(self.now() + TimeDelta::days(1))
    }

    /// Every calendar here is `minutely`.
    fn next_time(&self, _: &str, since: DateTime<Utc>) -> Option<DateTime<Utc>> {
        DateTime::from_timestamp(since.timestamp() / 60 * 60 + 60, 0)
    }

    /// Conditions are not modelled.
    fn conditions_hold(&self, _: &[String]) -> bool {
        true
    }

    async fn may_start(&self, unit: &str) -> Result<bool> {
        let may_start = |unit: &StoredUnit| !unit.state.is_down() || (unit.enabled && !unit.masked);
        Ok(self.read_unit(unit, may_start).await)
    }

    async fn dependants(&self, unit: &str) -> Result<BTreeMap<String, UnitState>> {
        let world = self.look().await;
        let dependants = world.dependants(unit);
        Ok(dependants
            .map(|(name, unit)| (name.clone(), unit.state))
            .collect())
    }

    /// Units here stop with one another, and start alone.
    async fn oneshots_before(&self, _: &str) -> Result<BTreeMap<String, bool>> {
        Ok(BTreeMap::new())
    }

    async fn is_installed(&self, unit: &HostUnit) -> Result<bool> {
        let [(_, text), _preset] = &unit.files;
        let is_installed = self.read_unit(&unit.name, |stored| {
            let runs = !unit.must_run || !stored.state.is_down();
            stored.text.as_ref() == Some(text) && stored.enabled && runs
        });
        Ok(is_installed.await)
    }

    fn needs_reload(&self) -> bool {
        !self.world().pending_reload.is_empty()
    }

    fn writer(&self) -> &dyn InitWriter {
        self
    }
}

#[async_trait(?Send)]
impl InitWriter for Process {
    async fn write_unit(&self, unit: &str, text: &str, is_loaded: bool) -> Result<()> {
        self.change_files(Action::WriteUnit, unit, is_loaded, |unit| {
            unit.text = Some(text.to_owned());
            unit.masked = false;
        })
        .await
    }

    async fn save_unit(&self, unit: &str, text: Option<&str>) -> Result<()> {
        let copy = text.unwrap_or_default().to_owned();
        self.change_unit(Action::SaveUnit, unit, |unit| unit.saved = Some(copy))
            .await
    }

    async fn restore_unit(&self, unit: &str) -> Result<()> {
        let Some(saved) = self.read_unit(unit, |unit| unit.saved.clone()).await else {
            return Ok(());
        };
        if saved.is_empty() {
            return self.remove_unit(unit).await;
        }
        self.change_files(Action::RestoreUnit, unit, true, |unit| {
            unit.text = Some(saved);
            unit.saved = None;
            unit.masked = false;
        })
        .await
    }

    async fn discard_saved_unit(&self, unit: &str) -> Result<()> {
        self.change_unit(Action::DiscardSavedUnit, unit, |unit| unit.saved = None)
            .await
    }

    async fn disable(&self, unit: &str) -> Result<()> {
        self.change(Action::Enable, unit, |world| {
            world.unit(unit).enabled = false;
            Ok(())
        })
        .await
    }

    async fn enable(&self, unit: &str) -> Result<()> {
        self.change(Action::Enable, unit, |world| {
            world.pending_reload.push((self.id(), None));
            let stored = world.unit(unit);
            if stored.text.is_none() {
                return Err(stored.why_it_has_no_file(unit));
            }
            stored.enabled = true;
            Ok(())
        })
        .await
    }

    async fn start(&self, unit: &str) -> Result<()> {
        self.reload_if_stale(unit).await?;
        self.change(Action::StartUnit, unit, |world| {
            world.unit(unit).reset_failed();
            world.start_unit(unit)
        })
        .await
    }

    /// Its units do not start what has run already.
    async fn start_sparing(&self, unit: &str, _: &BTreeSet<String>) -> Result<()> {
        self.start(unit).await
    }

    async fn start_overtaking(&self, unit: &str, _: &BTreeSet<String>) -> Result<()> {
        self.start(unit).await
    }

    /// Whoever edits a file here reloads too.
    fn doubt_units(&self) -> Result<()> {
        Ok(())
    }

    async fn start_own(&self, unit: &str) -> Result<()> {
        let is_ours = self.read_unit(unit, |unit| unit.text.is_some() || unit.loaded.is_some());
        if !is_ours.await {
            return Err(Error::new(format!(
                "systemd does not load {unit} from our file"
            )));
        }
        self.start(unit).await
    }

    async fn restart(&self, unit: &str) -> Result<()> {
        self.reload_if_stale(unit).await?;
        self.change(Action::RestartUnit, unit, |world| {
            world.unit(unit).reset_failed();
            world.restart_unit(unit)
        })
        .await
    }

    async fn reload_unit(&self, unit: &str) -> Result<()> {
        self.reload_if_stale(unit).await?;
        self.change(Action::ReloadUnit, unit, |world| {
            let stored = world.unit(unit);
            stored.reset_failed();
            let can_reload = stored.loaded.as_ref().is_some_and(|file| file.can_reload);
            if !can_reload || stored.state != UnitState::Active {
                return Err(Error::new(format!(
                    "cannot reload {unit} (systemd says: invalid)"
                )));
            }
            if let Some(id) = stored.main.clone() {
                world.get(&id)?.reloads += 1;
            }
            Ok(())
        })
        .await
    }

    async fn stop(&self, unit: &str) -> Result<()> {
        self.change(Action::StopUnit, unit, |world| {
            world.stop_unit(unit);
            Ok(())
        })
        .await
    }

    async fn stop_alone(&self, unit: &str) -> Result<()> {
        self.change(Action::StopUnitAlone, unit, |world| {
            world.stop_unit_alone(unit);
            Ok(())
        })
        .await
    }

    async fn forget_failure(&self, unit: &str) -> Result<()> {
        self.change_unit(Action::ForgetFailure, unit, StoredUnit::reset_failed)
            .await
    }

    async fn keep_down(&self, unit: &str, is_kept_down: bool) -> Result<()> {
        self.change_files(Action::KeepDown, unit, true, |unit| {
            unit.is_kept_down = is_kept_down
        })
        .await
    }

    async fn write_schedule(&self, unit: &str, files: &ScheduleFiles) -> Result<()> {
        self.switch_timer(unit, false).await?;
        self.change_files(Action::WriteSchedule, unit, true, |unit| {
            unit.text = None;
            unit.schedule.get_or_insert_default().files = files.clone();
        })
        .await?;
        self.change_files(Action::Enable, unit, false, |unit| {
            unit.schedule.get_or_insert_default().is_enabled = true;
        })
        .await?;
        self.reload().await?;
        self.switch_timer(unit, true).await
    }

    async fn write_socket(&self, unit: &str, text: Option<&str>) -> Result<()> {
        self.change_files(Action::WriteSocket, unit, true, |unit| {
            unit.socket = text.map(str::to_owned);
        })
        .await
    }

    async fn switch_timer(&self, unit: &str, is_on: bool) -> Result<()> {
        self.change_unit(Action::SwitchTimer, unit, |unit| {
            if let Some(schedule) = &mut unit.schedule {
                schedule.is_waiting = is_on;
            }
        })
        .await
    }

    async fn run_scheduled(&self, unit: &str) -> Result<()> {
        let id = self
            .change(Action::StartUnit, unit, |world| world.start_scheduled(unit))
            .await?;
        let mut poll = Poll::default();
        loop {
            let job = self.look().await.get(&id)?.container().clone();
            if !job.is_live() {
                let failure = Error::of_kind(ErrorKind::UnitFailed, format!("{unit} failed"));
                return if job.exit_code == 0 {
                    Ok(())
                } else {
                    Err(failure)
                };
            }
            poll.pause().await;
        }
    }

    async fn remove_unit(&self, unit: &str) -> Result<()> {
        self.stop_alone(unit).await?;
        self.change_files(Action::DeleteUnit, unit, true, |unit| {
            unit.reset_failed();
            unit.has_legacy_timer = false;
            unit.schedule = None;
            unit.socket = None;
            unit.is_kept_down = false;
            unit.enabled = false;
            unit.text = None;
        })
        .await?;
        self.discard_saved_unit(unit).await
    }

    async fn remove_legacy_timer(&self, unit: &str) -> Result<()> {
        self.change_files(Action::RemoveLegacyTimer, unit, false, |unit| {
            unit.has_legacy_timer = false;
        })
        .await
    }

    async fn order_scope(&self, container_id: &str, _unit: &str) -> Result<()> {
        self.change(Action::OrderScope, container_id, |world| {
            world.pending_reload.push((self.id(), None));
            world.ordered_scopes.insert(container_id.to_owned());
            Ok(())
        })
        .await
    }

    /// Its containers have no addresses but those that are asked for.
    async fn write_address_release(&self, _: &str, _: &str) -> Result<()> {
        Ok(())
    }

    async fn forget_scope(&self, container_id: &str) -> Result<()> {
        self.change(Action::ForgetScope, container_id, |world| {
            world.ordered_scopes.remove(container_id);
            Ok(())
        })
        .await
    }

    async fn install(&self, unit: &HostUnit) -> Result<()> {
        let [(_, text), _preset] = &unit.files;
        self.write_unit(&unit.name, text, true).await?;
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
        self.change(Action::InstallQuadletFile, path, |world| {
            world
                .pending_reload
                .push((self.id(), Some(unit.to_owned())));
            world.quadlet_files.remove(path);
            world
                .quadlet_files
                .extend(file.map(|file| (path.to_owned(), file.clone())));
            Ok(())
        })
        .await
    }

    async fn set_quadlet_file_aside(
        &self,
        unit: &str,
        path: &str,
        _: &str,
        _: Option<&File>,
    ) -> Result<Option<PathBuf>> {
        self.install_quadlet_file(unit, path, None).await?;
        Ok(Some(PathBuf::from(path)))
    }

    /// Its containers mount nothing.
    async fn seed(&self, _: &Data) -> Result<()> {
        Ok(())
    }

    async fn load_generated(&self, unit: &str) -> Result<()> {
        self.reload_if_stale(unit).await?;
        let is_generated =
            self.read_unit(unit, |unit| unit.generated.is_some() && unit.text.is_none());
        if !is_generated.await {
            return Err(Error::new(format!("systemd has no generated {unit}")));
        }
        Ok(())
    }

    async fn launch(&self, launch: &Launch) -> Result<()> {
        self.look().await.launched.push(launch.clone());
        Ok(())
    }

    /// No history has another Compose program, whose project alone needs this.
    async fn guard_boot(&self, _: bool) -> Result<()> {
        Ok(())
    }

    /// A unit in memory runs no program of ours.
    async fn restore_inputs_at_start(&self, _: &str, _: &str, _: bool) -> Result<()> {
        Ok(())
    }

    async fn keep_from_boot(&self, _: &str, _: bool) -> Result<()> {
        Ok(())
    }

    async fn post_guard(&self) -> Result<()> {
        self.look().await.guarded.insert(self.id());
        Ok(())
    }

    async fn dismiss_guard(&self) -> Result<()> {
        self.look().await.guarded.remove(&self.id());
        Ok(())
    }

    async fn reload(&self) -> Result<()> {
        if !self.needs_reload() {
            return Ok(());
        }
        self.change(Action::ReloadInit, "", |world| {
            world.pending_reload.clear();
            world.reload_units();
            Ok(())
        })
        .await
    }
}
