//! The calls to systemd that change nothing.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use async_trait::async_trait;
use chrono::{DateTime, Utc};

use super::{Systemd, allowance, files, quadlet, timers};
use crate::compat::flavor::{FLAVORS, is_container_unit};
use crate::compat::shutdown_units::HostUnit;
use crate::host::Result;
use crate::host::allowance::Allowance;
use crate::host::engine::Details;
use crate::host::init::{Crash, Init, InitWriter, SystemState, Units, Withheld};
use crate::host::real::journal;
use crate::host::real::podman::program;
use crate::host::unit::{Unit, UnitFailure, UnitState};
use crate::spec::names::{socket_of, timer_of};
use crate::spec::quadlet::Files;

impl Systemd {
    /// Adds to a unit whether its timer or its socket is started, if it has one.
    async fn read_companions(&self, name: &str, unit: &mut Unit) -> Result<()> {
        if let Some(schedule) = &mut unit.schedule {
            schedule.is_waiting = !self.state(&timer_of(name)).await?.is_down();
        }
        if unit.socket.is_some() {
            unit.is_listening = !self.state(&socket_of(name)).await?.is_down();
        }
        Ok(())
    }
}

#[async_trait(?Send)]
impl Init for Systemd {
    fn now(&self) -> DateTime<Utc> {
        Utc::now()
    }

    async fn system_state(&self) -> Result<SystemState> {
        let state: String = self.bus.manager().get("SystemState").await?;
        Ok(match state.as_str() {
            "initializing" | "starting" => SystemState::Starting,
            "maintenance" => SystemState::Maintenance,
            "stopping" => SystemState::Stopping,
            _ => SystemState::Running,
        })
    }

    async fn allowance(&self) -> Result<Allowance> {
        match &self.realm.user {
            Some(user) => allowance::read(user, &self.bus, &self.realm).await,
            None => Ok(Allowance::default()),
        }
    }

    async fn units(&self) -> Result<Units> {
        let patterns: Vec<String> = FLAVORS.iter().map(|flavor| flavor.unit("*")).collect();
        let in_memory = self.bus.list_matching(&patterns).await?;
        let mut found = self.files.read_all()?;
        for listed in in_memory {
            if !is_container_unit(&listed.name) {
                continue;
            }
            let unit = found.units.entry(listed.name).or_default();
            unit.loaded = listed.loaded;
            unit.state = listed.state;
        }
        for (name, unit) in &mut found.units {
            self.read_companions(name, unit).await?;
        }
        Ok(found)
    }

    async fn unit(&self, unit: &str) -> Result<Unit> {
        let listed = self.bus.find(unit).await?;
        let mut found = Unit {
            loaded: listed.loaded,
            state: listed.state,
            ..self.files.read(unit)?
        };
        self.read_companions(unit, &mut found).await?;
        Ok(found)
    }

    async fn units_named(&self, units: &[String]) -> Result<BTreeMap<String, Unit>> {
        let mut found = BTreeMap::new();
        for listed in self.bus.list_loading(units).await? {
            let unit = Unit {
                loaded: listed.loaded,
                state: listed.state,
                packaged: self.files.packaged(&listed.name),
                ..self.files.read(&listed.name)?
            };
            found.insert(listed.name, unit);
        }
        Ok(found)
    }

    async fn quadlet_files(&self, paths: &BTreeSet<String>) -> Result<Files> {
        quadlet::read(paths, &self.realm)
    }

    async fn journal(&self, unit: &str, since: DateTime<Utc>) -> Result<String> {
        program::journal(&self.realm, unit, since, self.bus.call_timeout).await
    }

    fn crashes(&self, units: &[String]) -> Vec<Crash> {
        journal::crashes(&self.realm, units)
    }

    async fn state(&self, unit: &str) -> Result<UnitState> {
        Ok(self.bus.find(unit).await?.state)
    }

    async fn is_upheld(&self, unit: &str) -> Result<bool> {
        // A systemd before 249 has no such thing.
        let upholders: Vec<String> = self
            .bus
            .unit(unit)
            .get("UpheldBy")
            .await
            .unwrap_or_default();
        let upholders = self.bus.list(&upholders).await?;
        Ok(upholders.iter().any(|it| it.state == UnitState::Active))
    }

    async fn restarts(&self, unit: &str) -> Result<u32> {
        if !unit.ends_with(".service") {
            return Ok(0);
        }
        self.bus.service(unit).get("NRestarts").await
    }

    async fn failure(&self, unit: &str) -> Result<Option<UnitFailure>> {
        if !unit.ends_with(".service") {
            return Ok(None);
        }
        let (common, service) = (self.bus.unit(unit), self.bus.service(unit));
        match service.get::<String>("Result").await?.as_str() {
            "start-limit-hit" => return Ok(Some(UnitFailure::StartLimit)),
            "exec-condition" => return Ok(Some(UnitFailure::Declined)),
            _ => {}
        }
        // A unit that always restarts and has no limit comes to rest only when it is stopped.
        let limit_interval: u64 = common.get("StartLimitIntervalUSec").await?;
        let restart: String = service.get("Restart").await?;
        if limit_interval == 0 && restart == "always" {
            return Ok(Some(UnitFailure::WhileStopping));
        }
        let stop_began: u64 = common.get("ActiveExitTimestampMonotonic").await?;
        let began: u64 = service.get("ExecMainStartTimestampMonotonic").await?;
        let ended: u64 = service.get("ExecMainExitTimestampMonotonic").await?;
        if stop_began <= began || ended <= stop_began {
            return Ok(None);
        }
        // A pod ends with its last member, and systemd then stops that member before it has seen the crash.
        let bound: Vec<String> = common.get("BindsTo").await?;
        for other in bound.iter().filter(|it| it.ends_with(".service")) {
            let its_end: u64 = self
                .bus
                .service(other)
                .get("ExecMainExitTimestampMonotonic")
                .await?;
            if began < its_end && its_end <= stop_began {
                return Ok(None);
            }
        }
        Ok(Some(UnitFailure::WhileStopping))
    }

    async fn withheld_sockets(&self, unit: &str, details: &Details) -> Result<Option<Withheld>> {
        self.find_withheld(unit, details).await
    }

    async fn next_run(&self, unit: &str) -> Result<Option<DateTime<Utc>>> {
        let timer = self.bus.unit_as("Timer", &timer_of(unit));
        // Zero and the largest number both stand for never.
        let microseconds: u64 = timer.get("NextElapseUSecRealtime").await?;
        let microseconds = i64::try_from(microseconds).ok().filter(|time| *time > 0);
        Ok(microseconds.and_then(DateTime::from_timestamp_micros))
    }

    fn first_due(&self, unit: &str, calendar: &str, since: DateTime<Utc>) -> Option<DateTime<Utc>> {
        timers::first_due(&self.files, unit, calendar, since)
    }

    fn next_time(&self, calendar: &str, since: DateTime<Utc>) -> Option<DateTime<Utc>> {
        timers::next_time(&self.realm, calendar, since)
    }

    fn conditions_hold(&self, lines: &[String]) -> bool {
        let mut words = vec!["condition", "--"];
        words.extend(lines.iter().map(String::as_str));
        let said = program::ask(
            &self.realm,
            "systemd-analyze",
            &words,
            &[("SYSTEMD_LOG_TARGET", Path::new("console"))],
        );
        !said.is_some_and(|said| (said.output + &said.errors).contains("Conditions failed"))
    }

    async fn may_start(&self, unit: &str) -> Result<bool> {
        if !self.state(unit).await?.is_down() {
            return Ok(true);
        }
        let load_state: String = self.bus.unit(unit).get("LoadState").await?;
        if load_state != "loaded" {
            return Ok(false);
        }
        for property in ["WantedBy", "RequiredBy", "TriggeredBy"] {
            let starters: Vec<String> = self.bus.unit(unit).get(property).await?;
            if !starters.is_empty() {
                return Ok(true);
            }
        }
        Ok(false)
    }

    async fn dependants(&self, unit: &str) -> Result<BTreeMap<String, UnitState>> {
        let properties = self.bus.unit(unit);
        let mut names = Vec::new();
        for name in ["ConsistsOf", "RequiredBy", "RequisiteOf", "BoundBy"] {
            names.extend(properties.get::<Vec<String>>(name).await?);
        }
        // systemd has this dependency from version 249 on.
        match properties.get::<Vec<String>>("PropagatesStopTo").await {
            Ok(more) => names.extend(more),
            Err(error) if error.is_transient() => return Err(error),
            Err(_) => {}
        }
        let listed = self.bus.list(&names).await?.into_iter();
        Ok(listed.map(|found| (found.name, found.state)).collect())
    }

    async fn oneshots_before(&self, unit: &str) -> Result<BTreeMap<String, bool>> {
        self.awaited_oneshots(unit).await
    }

    async fn is_installed(&self, unit: &HostUnit) -> Result<bool> {
        let is_current = unit
            .files
            .iter()
            .all(|(path, text)| files::has_text(path, text));
        if !is_current || !self.files.enabling_link(&unit.name).is_symlink() {
            return Ok(false);
        }
        Ok(!unit.must_run || !self.state(&unit.name).await?.is_down())
    }

    #[cfg(test)]
    fn needs_reload(&self) -> bool {
        self.pending.exists()
    }

    fn writer(&self) -> &dyn InitWriter {
        self
    }
}
