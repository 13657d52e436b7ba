//! Starts services again that stopped with a mount, once that is back.
//!
//! systemd stops whatever requires a mount before the mount itself, and keeps no trace of why. So
//! such a service would pass for one that an operator has stopped. The numbers of the jobs tell: its
//! stop was queued after the mount's, and ended before it. A hold then keeps that across restarts.

use std::cell::RefCell;
use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use tokio::time::Instant;

use super::pass::Pass;
use super::scope::Scope;
use crate::execute::{self, Caller};
use crate::host::unit::UnitState;
use crate::host::{Host, Result};
use crate::observe::{Snapshot, node};
use crate::pipeline::command;
use crate::plan::command::Command;
use crate::plan::targets::{Target, Verb};
use crate::plan::{Reason, holds};
use crate::state::{Edit, Hold, HoldReason};

/// How many jobs may end while a mount's services stop.
const JOBS_KEPT: usize = 1024;

/// `mount` brings one back with no job, and so with no news.
const POLL: Duration = Duration::from_secs(5);

/// What systemd's jobs have shown.
#[derive(Default)]
pub struct Mounts {
    /// The number and the unit of the latest jobs.
    recent: RefCell<VecDeque<(u32, String)>>,
    /// The units that may have stopped with a mount since the last pass, each with that mount.
    stopped: RefCell<BTreeMap<String, String>>,
}

impl Mounts {
    /// Takes note of a job that has ended. Says whether it is a mount's that may have stopped a
    /// service.
    pub fn saw_job(&self, number: u32, unit: &str) -> bool {
        let (mut recent, mut stopped) = (self.recent.borrow_mut(), self.stopped.borrow_mut());
        if unit.ends_with(".mount") {
            for (_, service) in recent.iter().filter(|(other, _)| *other > number) {
                stopped
                    .entry(service.clone())
                    .or_insert_with(|| unit.to_owned());
            }
            return !stopped.is_empty();
        }
        // Whoever has asked for this has had the last word.
        stopped.remove(unit);
        recent.push_front((number, unit.to_owned()));
        recent.truncate(JOBS_KEPT);
        false
    }

    /// Holds the services that have stopped with a mount, and starts those whose mounts are back.
    /// Says whether it has done either.
    pub(super) async fn mind(
        &self,
        host: &Host,
        caller: &Caller<'_>,
        scope: &Scope,
        snapshot: &Snapshot,
        pass: &mut Pass,
    ) -> Result<bool> {
        let state = &snapshot.state;
        let in_scope = scope.applied_steps(state);
        let mut suspects = self.stopped.take();
        let mut targets = Vec::new();
        let mut has_held = false;
        for record in state.all_records().filter(|it| it.definition().stays_up()) {
            let (name, unit) = (record.name(), record.revision.unit());
            if !snapshot.unit(&unit).state.is_down()
                || !state
                    .step_of(record)
                    .is_some_and(|it| in_scope.contains(&it))
            {
                continue;
            }
            let mut mount = state
                .holds_named(name)
                .stopped
                .and_then(|it| it.mount.clone());
            if let Some(suspect) = suspects.remove(&unit).filter(|_| !state.is_held_down(name))
                && node::dependants(host, &suspect, |_, _| ())
                    .await?
                    .iter()
                    .any(|(it, _)| *it == unit)
            {
                mount = Some(suspect);
                let hold = Hold {
                    mount: mount.clone(),
                    ..holds::on(&record.revision, HoldReason::MountStopped)
                };
                let edits = |now: &Snapshot| {
                    Vec::from_iter(
                        (!now.state.is_held_down(name)).then(|| Edit::hold(hold.clone())),
                    )
                };
                pass.runs
                    .push(execute::store_edits(host, name, &edits, snapshot.clone(), caller).await);
                has_held = true;
            }
            match mount {
                Some(mount) if host.init.state(&mount).await? == UnitState::Active => {
                    targets.push(Target::new(name))
                }
                Some(_) => pass.look_again_at(Some(Instant::now() + POLL)),
                None => {}
            }
        }
        if targets.is_empty() {
            return Ok(has_held);
        }
        let command = Command {
            verb: Verb::Start,
            targets,
            reason: Reason::MountIsBack,
        };
        pass.runs
            .push(command::run_command(host, &command, snapshot.clone(), caller, false).await);
        Ok(true)
    }
}
