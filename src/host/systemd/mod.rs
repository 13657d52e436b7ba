//! systemd, over the system bus and through its unit directory.

mod bus;
mod files;
pub mod shutdown_units;
mod write;

use std::collections::BTreeMap;
use std::time::Duration;

use bus::{Bus, JobKind};
pub use files::{UNIT_DIR, UnitFiles};
pub use write::SystemdWriter;

use super::lock::Lock;
use super::{Result, optional};
use crate::compat::flavor::FLAVORS;
use crate::host::unit::{Unit, UnitFailure, UnitState};

pub struct Systemd {
    bus: Bus,
}

impl Systemd {
    pub async fn connect(call_timeout: Duration) -> Result<Self> {
        Ok(Self {
            bus: Bus::connect(call_timeout).await?,
        })
    }

    pub(super) fn writer<'a>(&'a self, _: &'a Lock) -> SystemdWriter<'a> {
        SystemdWriter::new(self)
    }

    /// A restart also mends a socket that systemd holds active after its file was deleted.
    pub(super) async fn activate_podman_socket(&self) -> Result<()> {
        optional(self.bus.reset_failed("podman.service").await)?;
        optional(self.bus.reset_failed("podman.socket").await)?;
        self.bus.run_job(JobKind::Restart, "podman.socket").await
    }

    /// Every unit that has a flavor's prefix, in one call.
    pub async fn units(&self) -> Result<UnitFiles> {
        let patterns: Vec<String> = FLAVORS.iter().map(|flavor| flavor.unit("*")).collect();
        let (in_memory, mut found) = (self.bus.list(&patterns).await?, files::read()?);
        for listed in in_memory {
            let unit = found.units.entry(listed.name.clone()).or_default();
            (unit.loaded, unit.state) = (listed.loaded, listed.state);
        }
        Ok(found)
    }

    pub fn has_unit_file(&self, unit: &str) -> bool {
        files::path(unit).is_file()
    }

    pub async fn state(&self, unit: &str) -> Result<UnitState> {
        Ok(self
            .states(&[unit.to_owned()])
            .await?
            .remove(unit)
            .unwrap_or_default())
    }

    /// A unit that is not in memory is left out, and is inactive.
    pub async fn states(&self, units: &[String]) -> Result<BTreeMap<String, UnitState>> {
        if units.is_empty() {
            return Ok(BTreeMap::new());
        }
        let patterns: Vec<String> = units.iter().map(|unit| unit.replace('\\', "?")).collect();
        Ok(self
            .bus
            .list(&patterns)
            .await?
            .into_iter()
            .map(|listed| (listed.name, listed.state))
            .collect())
    }

    pub async fn refresh(&self, name: &str, unit: &mut Unit) -> Result<()> {
        let listed = self.bus.list(&[name.to_owned()]).await?.pop();
        (unit.loaded, unit.state) = listed
            .map(|listed| (listed.loaded, listed.state))
            .unwrap_or_default();
        Ok(())
    }

    pub async fn restarts(&self, unit: &str) -> Result<u32> {
        self.bus.unit_property(unit, "Service", "NRestarts").await
    }

    pub async fn failure(&self, unit: &str) -> Result<Option<UnitFailure>> {
        if self
            .bus
            .unit_property::<String>(unit, "Service", "Result")
            .await?
            == "start-limit-hit"
        {
            return Ok(Some(UnitFailure::StartLimit));
        }
        let stop_began: u64 = self
            .bus
            .unit_property(unit, "Unit", "ActiveExitTimestampMonotonic")
            .await?;
        let began: u64 = self
            .bus
            .unit_property(unit, "Service", "ExecMainStartTimestampMonotonic")
            .await?;
        let ended: u64 = self
            .bus
            .unit_property(unit, "Service", "ExecMainExitTimestampMonotonic")
            .await?;
        Ok((began < stop_began && stop_began < ended).then_some(UnitFailure::WhileStopping))
    }

    pub async fn running_dependants(&self, unit: &str) -> Result<Vec<String>> {
        self.dependants(unit, |_, state| !state.is_down()).await
    }

    /// The units that stopping this one stops too, however indirectly, and that `counts` picks.
    pub async fn dependants(
        &self,
        unit: &str,
        counts: impl Fn(&str, UnitState) -> bool,
    ) -> Result<Vec<String>> {
        let (mut found, mut next) = (vec![unit.to_owned()], 0);
        while let Some(unit) = found.get(next).cloned() {
            next += 1;
            let mut direct = Vec::new();
            for property in ["ConsistsOf", "RequiredBy", "BoundBy"] {
                direct.extend(
                    self.bus
                        .unit_property::<Vec<String>>(&unit, "Unit", property)
                        .await?,
                );
            }
            for (name, state) in self.states(&direct).await? {
                if counts(&name, state) && !found.contains(&name) {
                    found.push(name);
                }
            }
        }
        Ok(found.split_off(1))
    }

    /// `starting`, `running`, `degraded`, `stopping` and so on.
    pub async fn system_state(&self) -> Result<String> {
        self.bus.system_state().await
    }

    /// Names each unit whose job ends, until the connection breaks. `connected` is called once they flow.
    pub async fn follow_jobs(
        &self,
        connected: impl FnOnce(),
        handle: impl FnMut(Option<&str>),
    ) -> Result<()> {
        self.bus.follow(connected, handle).await
    }
}
