//! Starts services again that stopped with a mount, once that is back.
//!
//! systemd stops whatever requires a mount before the mount itself, and keeps no trace of why. So
//! such a service would pass for one that an operator has stopped. The numbers of the jobs tell: its
//! stop was queued after the mount's, and ended before it.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::time::Duration;

use tokio::time::Instant;

use super::stacks::Stacks;
use crate::execute::{Caller, Event};
use crate::host::unit::UnitState;
use crate::host::{Host, Result};
use crate::observe::node;

/// How many jobs may end while a mount's services stop.
const JOBS_KEPT: usize = 1024;

/// `mount` brings one back with no job, and so with no news.
const POLL: Duration = Duration::from_secs(5);

/// What systemd's jobs have shown.
#[derive(Default)]
pub struct Mounts {
    /// The number and the unit of the services' latest jobs.
    recent: RefCell<VecDeque<(u32, String)>>,
    /// The units that may have stopped with a mount, each with that mount.
    stopped: RefCell<BTreeMap<String, String>>,
}

impl Mounts {
    /// Takes note of a job that has ended. Says whether it is a mount's that services wait for.
    pub fn saw_job(&self, number: u32, unit: &str) -> bool {
        let (mut recent, mut stopped) = (self.recent.borrow_mut(), self.stopped.borrow_mut());
        if unit.ends_with(".mount") {
            for (_, service) in recent.iter().filter(|(other, _)| *other > number) {
                stopped
                    .entry(service.clone())
                    .or_insert_with(|| unit.to_owned());
            }
            return stopped.values().any(|mount| mount == unit);
        }
        // Whoever has asked for this has had the last word.
        stopped.remove(unit);
        recent.push_front((number, unit.to_owned()));
        recent.truncate(JOBS_KEPT);
        false
    }

    /// When to look whether a mount is back.
    pub fn next_look(&self) -> Option<Instant> {
        (!self.stopped.borrow().is_empty()).then(|| Instant::now() + POLL)
    }

    /// Starts the services whose mounts are back. Gives each run's events.
    pub async fn start_returned(
        &self,
        host: &Host,
        stacks: &Stacks<'_>,
        caller: &Caller<'_>,
    ) -> Result<Vec<Vec<Event>>> {
        let mounts = BTreeSet::from_iter(self.stopped.borrow().values().cloned());
        let mut units = Vec::new();
        for mount in mounts {
            let dependants = node::dependants(host, &mount, |_, _| ()).await?;
            let is_back = host.init.state(&mount).await? == UnitState::Active;
            let mut stopped = self.stopped.borrow_mut();
            stopped
                .retain(|unit, its| *its != mount || dependants.iter().any(|(it, _)| it == unit));
            units.extend(
                stopped
                    .extract_if(.., |_, its| is_back && *its == mount)
                    .map(|(unit, _)| unit),
            );
        }
        let mut runs = Vec::new();
        for supervisor in stacks.all().values().filter(|_| !units.is_empty()) {
            runs.push(supervisor.start_after_mount(host, caller, &units).await?);
        }
        Ok(runs)
    }
}
