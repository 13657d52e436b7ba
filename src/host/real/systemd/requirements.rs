//! Starts a unit together with those that it requires.

use std::collections::{BTreeMap, BTreeSet};

use super::Systemd;
use super::jobs::JobKind;
use crate::host::init::Init;
use crate::host::unit::{UnitFailure, UnitState};
use crate::host::{Error, ErrorKind, Result};

/// A unit that is down, and that another's start brings up.
struct Requirement {
    unit: String,
    /// Whether the other depends on it, and does not merely want it.
    is_needed: bool,
    is_earlier: bool,
}

impl Systemd {
    /// As `InitWriter::start_sparing`. Each unit whose requirements are seen to is started by a job of this `kind`.
    pub(super) async fn start_with_requirements(
        &self,
        kind: JobKind,
        unit: &str,
        finished: &BTreeSet<String>,
    ) -> Result<()> {
        let result = self.start_once(kind, unit, finished).await;
        if !result
            .as_ref()
            .is_err_and(|error| error.kind == ErrorKind::Lasting)
        {
            return result;
        }
        // Each start of the unit runs its oneshots, so an update and its rollback can use their starts up.
        let mut is_worth_a_try = false;
        for other in self.failed_requirements(unit).await? {
            if self.failure(&other).await? == Some(UnitFailure::StartLimit) {
                self.bus.reset_failed(&other).await?;
                is_worth_a_try = true;
            }
        }
        if is_worth_a_try && self.start_once(kind, unit, finished).await.is_ok() {
            return Ok(());
        }
        match self.failed_requirements(unit).await?.first() {
            Some(other) => Err(requirement_failed(other, &self.realm.see_journal(other))),
            None => result,
        }
    }

    async fn start_once(
        &self,
        kind: JobKind,
        unit: &str,
        finished: &BTreeSet<String>,
    ) -> Result<()> {
        if finished.is_empty() {
            return self.run_afresh(JobKind::Start, unit).await;
        }
        self.reload_if_stale(unit).await?;
        let Some(missing) = self.missing_requirements(unit, finished).await? else {
            return self.run_afresh(JobKind::Start, unit).await;
        };
        let (earlier, later): (Vec<_>, Vec<_>) = missing.into_iter().partition(|it| it.is_earlier);
        for Requirement {
            unit: other,
            is_needed,
            ..
        } in earlier
        {
            let result = Box::pin(self.start_once(kind, &other, finished)).await;
            if is_needed && result.is_err() {
                return Err(requirement_failed(&other, &self.realm.see_journal(&other)));
            }
        }
        self.run_afresh(kind, unit).await?;
        // Their failures are not the target's, with systemd either.
        for other in later {
            let _ = Box::pin(self.start_once(kind, &other.unit, finished)).await;
        }
        Ok(())
    }

    /// The units that a start would bring up too. `None` if only
    /// systemd can see to them, because one starts beside the unit, or must stop for it.
    async fn missing_requirements(
        &self,
        unit: &str,
        finished: &BTreeSet<String>,
    ) -> Result<Option<Vec<Requirement>>> {
        let properties = self.bus.unit(unit);
        let earlier: Vec<String> = properties.get("After").await?;
        let mut missing = Vec::new();
        for key in ["Conflicts", "Requisite", "Requires", "BindsTo", "Wants"] {
            let names: Vec<String> = properties.get(key).await?;
            let mut others = self.bus.list_loading(&names).await?;
            others.retain(|it| {
                (it.state == UnitState::Active) == (key == "Conflicts")
                    && !finished.contains(&it.name)
            });
            for other in others.into_iter().filter(|it| it.loaded || key != "Wants") {
                let is_earlier = earlier.contains(&other.name);
                let may_follow = unit.ends_with(".target") && key != "BindsTo";
                if ["Conflicts", "Requisite"].contains(&key) || !(is_earlier || may_follow) {
                    return Ok(None);
                }
                missing.push(Requirement {
                    unit: other.name,
                    is_needed: key != "Wants",
                    is_earlier,
                });
            }
        }
        Ok(Some(missing))
    }

    /// As `Init::oneshots_before`.
    pub(super) async fn awaited_oneshots(&self, unit: &str) -> Result<BTreeMap<String, bool>> {
        self.reload_if_stale(unit).await?;
        let (mut pending, mut seen) = (vec![unit.to_owned()], BTreeSet::from([unit.to_owned()]));
        let mut found = BTreeMap::new();
        while let Some(name) = pending.pop() {
            let properties = self.bus.unit(&name);
            let mut names = Vec::new();
            for key in ["Requires", "BindsTo", "Wants"] {
                names.extend(properties.get::<Vec<String>>(key).await?);
            }
            let earlier: Vec<String> = properties.get("After").await?;
            names.retain(|it| earlier.contains(it) && seen.insert(it.clone()));
            let mut others = self.bus.list_loading(&names).await?;
            others.retain(|it| it.loaded && it.state != UnitState::Active);
            for other in others {
                let service = self.bus.service(&other.name);
                if other.name.ends_with(".service")
                    && service.get::<String>("Type").await? == "oneshot"
                {
                    found.insert(other.name.clone(), service.get("RemainAfterExit").await?);
                }
                pending.push(other.name);
            }
        }
        Ok(found)
    }

    /// The failed units among all that one requires, however indirectly.
    async fn failed_requirements(&self, unit: &str) -> Result<Vec<String>> {
        let (mut pending, mut seen) = (vec![unit.to_owned()], BTreeSet::new());
        while let Some(name) = pending.pop() {
            for key in ["Requires", "BindsTo"] {
                let names: Vec<String> = self.bus.unit(&name).get(key).await?;
                pending.extend(
                    names
                        .into_iter()
                        .filter(|it| it != unit && seen.insert(it.clone())),
                );
            }
        }
        let listed = self.bus.list(&Vec::from_iter(seen)).await?.into_iter();
        Ok(listed
            .filter(|it| it.state == UnitState::Failed)
            .map(|it| it.name)
            .collect())
    }
}

fn requirement_failed(unit: &str, advice: &str) -> Error {
    Error::of_kind(
        ErrorKind::RequirementFailed,
        format!("it requires {unit}, which has failed; {advice}"),
    )
}
