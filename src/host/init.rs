//! The init system, which runs each service's container under a unit.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::time::Duration;

use async_trait::async_trait;
use chrono::{DateTime, Utc};

use super::allowance::Allowance;
use super::engine::Details;
use super::error::Result;
use super::unit::{Unit, UnitFailure, UnitState};
use crate::compat::shutdown_units::HostUnit;
use crate::spec::quadlet::{Data, File, Files};
use crate::spec::unit_file::ScheduleFiles;

/// What can be asked of the init system without changing anything. Every call has a deadline.
#[async_trait(?Send)]
pub trait Init {
    /// The node's time of day.
    fn now(&self) -> DateTime<Utc>;

    /// Whether the node is booting, up or going down.
    async fn system_state(&self) -> Result<SystemState>;

    /// What the realm's owner may do. For root that takes no call.
    async fn allowance(&self) -> Result<Allowance>;

    /// Every unit that has a flavor's prefix, in one call and one for each timer. `restarts` and
    /// `failure` are not read.
    async fn units(&self) -> Result<Units>;

    /// One unit, as `units` would give it. One that does not exist is the default.
    async fn unit(&self, unit: &str) -> Result<Unit>;

    /// The units with these names, as `unit` would give each, in one call.
    async fn units_named(&self, units: &[String]) -> Result<BTreeMap<String, Unit>>;

    /// Those of these files that the node has, and every drop-in that the generator finds.
    async fn quadlet_files(&self, paths: &BTreeSet<String>) -> Result<Files>;

    /// The end of what a unit has logged since a time.
    async fn journal(&self, unit: &str, since: DateTime<Utc>) -> Result<String>;

    /// When the init system has restarted any of these units after a crash, as far as its journal
    /// goes back. The oldest comes first.
    fn crashes(&self, units: &[String]) -> Vec<Crash>;

    /// The state of any unit. One that does not exist is inactive.
    async fn state(&self, unit: &str) -> Result<UnitState>;

    /// A unit's automatic restarts since it was last started on purpose.
    async fn restarts(&self, unit: &str) -> Result<u32>;

    /// Whether another unit has systemd start this one whenever it is down. Such a start counts as no restart.
    async fn is_upheld(&self, unit: &str) -> Result<bool>;

    /// How a failed unit came to fail, where that can be told.
    async fn failure(&self, unit: &str) -> Result<Option<UnitFailure>>;

    /// Why a container cannot have got the sockets of its unit, where that can be told. A server
    /// that has moved or closed one did get it. Of a container that does not run, only the policy
    /// tells.
    async fn withheld_sockets(&self, unit: &str, details: &Details) -> Result<Option<Withheld>>;

    /// When a scheduled job's timer will next start its unit, if it will.
    async fn next_run(&self, unit: &str) -> Result<Option<DateTime<Utc>>>;

    /// The first time after `since` at which a scheduled job was or is due, counted from when its
    /// timer got this calendar.
    fn first_due(&self, unit: &str, calendar: &str, since: DateTime<Utc>) -> Option<DateTime<Utc>>;

    /// The first time after `since` that a calendar event names.
    fn next_time(&self, calendar: &str, since: DateTime<Utc>) -> Option<DateTime<Utc>>;

    /// Whether systemd would start a unit that has these `Condition` lines. If that cannot be told,
    /// it would.
    fn conditions_hold(&self, lines: &[String]) -> bool;

    /// Whether any unit is up, or would be started by a boot, a timer or another unit.
    async fn may_start(&self, unit: &str) -> Result<bool>;

    /// The units that a stop of this one stops directly, ours and the host's, with their states.
    async fn dependants(&self, unit: &str) -> Result<BTreeMap<String, UnitState>>;

    /// The oneshots that a start of this unit would run and wait for, however indirectly, each with whether it
    /// remains active afterwards.
    async fn oneshots_before(&self, unit: &str) -> Result<BTreeMap<String, bool>>;

    /// Whether a unit that serves the whole node is in place, enabled and, if it must, running.
    async fn is_installed(&self, unit: &HostUnit) -> Result<bool>;

    /// Whether a unit file has changed since the last reload, in this process or another.
    #[cfg(test)]
    fn needs_reload(&self) -> bool;

    /// The calls that change something.
    fn writer(&self) -> &dyn InitWriter;
}

/// The init system's calls that change something. Each can be repeated, and each leaves a state
/// that a later run can finish from. Several processes may use them at once, on different units.
#[async_trait(?Send)]
pub trait InitWriter {
    /// Writes a unit's file. `is_loaded` says that the unit needs a reload before it next starts.
    async fn write_unit(&self, unit: &str, text: &str, is_loaded: bool) -> Result<()>;

    /// Keeps a copy of a unit's file for a rollback. `None` says that it has no file.
    async fn save_unit(&self, unit: &str, text: Option<&str>) -> Result<()>;

    /// Puts the saved copy back, which needs no free space, or removes a unit that had no file.
    /// Without a saved copy it does nothing.
    async fn restore_unit(&self, unit: &str) -> Result<()>;

    /// Deletes the saved copy.
    async fn discard_saved_unit(&self, unit: &str) -> Result<()>;

    /// Has the unit start at boot.
    async fn enable(&self, unit: &str) -> Result<()>;

    /// Undoes that.
    async fn disable(&self, unit: &str) -> Result<()>;

    /// Starts any unit, after forgetting its failure and its count of restarts.
    async fn start(&self, unit: &str) -> Result<()>;

    /// As `start`, but those of its requirements that are `finished` do not run again.
    async fn start_sparing(&self, unit: &str, finished: &BTreeSet<String>) -> Result<()>;

    /// As `start_sparing`, and it does not wait for a spared unit that is running now.
    async fn start_overtaking(&self, unit: &str, spared: &BTreeSet<String>) -> Result<()>;

    /// Has the next start of any unit reload first.
    fn doubt_units(&self) -> Result<()>;

    /// As `start`, for a unit that we wrote. It makes sure that it is our file that runs.
    async fn start_own(&self, unit: &str) -> Result<()>;

    /// Restarts a unit and its running dependants, and forgets its count of restarts.
    async fn restart(&self, unit: &str) -> Result<()>;

    /// Sends a unit its reload signal, and forgets its count of restarts.
    async fn reload_unit(&self, unit: &str) -> Result<()>;

    /// Stops a unit and its dependants. One that does not exist is no error.
    async fn stop(&self, unit: &str) -> Result<()>;

    /// Stops a unit and leaves its dependants running.
    async fn stop_alone(&self, unit: &str) -> Result<()>;

    /// Turns a failed unit into an inactive one.
    async fn forget_failure(&self, unit: &str) -> Result<()>;

    /// Has every start of a unit do nothing, also after a boot, or ends that.
    async fn keep_down(&self, unit: &str, is_kept_down: bool) -> Result<()>;

    /// Writes a scheduled job's unit and timer, and enables and starts the timer.
    async fn write_schedule(&self, unit: &str, files: &ScheduleFiles) -> Result<()>;

    /// Writes the socket unit for a service's unit, or with `None` deletes it. A socket that
    /// listens goes on as it is.
    async fn write_socket(&self, unit: &str, text: Option<&str>) -> Result<()>;

    /// Starts or stops a scheduled job's timer. A start makes up no time that has passed.
    async fn switch_timer(&self, unit: &str, is_on: bool) -> Result<()>;

    /// Starts a scheduled job's unit, unless it is running, and waits for it to end. Dropping the
    /// call leaves it running.
    async fn run_scheduled(&self, unit: &str) -> Result<()>;

    /// Stops, disables and deletes a unit, with its timers, its socket, its saved copy and what
    /// keeps it down. Its dependants keep running, and an operator's drop-ins and mask stay.
    async fn remove_unit(&self, unit: &str) -> Result<()>;

    /// Removes the timer that ran a unit's healthcheck, and leaves the unit running.
    async fn remove_legacy_timer(&self, unit: &str) -> Result<()>;

    /// Gives a container that was created without our annotation its place in the shutdown order.
    async fn order_scope(&self, container_id: &str, unit: &str) -> Result<()>;

    /// Writes a unit's drop-in that lets go of kept addresses. No start waits for its reload.
    async fn write_address_release(&self, unit: &str, text: &str) -> Result<()>;

    /// Has each start of a service's unit first give its container the stored copies of its config inputs, or ends that.
    async fn restore_inputs_at_start(&self, unit: &str, name: &str, is_on: bool) -> Result<()>;

    /// Has every boot pass this unit over, or ends that. It can still start in this boot, or after another call.
    async fn keep_from_boot(&self, unit: &str, is_on: bool) -> Result<()>;

    /// Undoes `order_scope`.
    async fn forget_scope(&self, container_id: &str) -> Result<()>;

    /// Writes, enables and starts a unit that serves the whole node.
    async fn install(&self, unit: &HostUnit) -> Result<()>;

    /// Writes a file of a Quadlet step, or with `None` deletes it. It bears on `unit`. A plain unit
    /// is enabled as its file says.
    async fn install_quadlet_file(&self, unit: &str, path: &str, file: Option<&File>)
    -> Result<()>;

    /// Adds an ending to the name of a Quadlet file or a drop-in, so that the generator passes it over.
    /// A link stays one if `next` is to take its place: what it leads to is renamed and written, since later
    /// edits go there. Gives the path that was renamed.
    async fn set_quadlet_file_aside(
        &self,
        unit: &str,
        path: &str,
        ending: &str,
        next: Option<&File>,
    ) -> Result<Option<PathBuf>>;

    /// Gives data its seed, if the node has nothing at its path.
    async fn seed(&self, data: &Data) -> Result<()>;

    /// Reloads if that is due, and fails unless systemd then has this unit from a generator.
    async fn load_generated(&self, unit: &str) -> Result<()>;

    /// Has the init system run a command, and does not wait for it.
    async fn launch(&self, launch: &Launch) -> Result<()>;

    /// Starts another process of this program, which finishes this one's work if that is killed.
    /// It does nothing if there is one already.
    async fn post_guard(&self) -> Result<()>;

    /// Ends that process.
    async fn dismiss_guard(&self) -> Result<()>;

    /// Has each boot start such a process, or ends that.
    async fn guard_boot(&self, is_on: bool) -> Result<()>;

    /// Reads the unit files again, if `needs_reload`.
    async fn reload(&self) -> Result<()>;
}

/// The containers' units.
#[derive(Clone, Debug, Default)]
pub struct Units {
    /// By the unit's name.
    pub units: BTreeMap<String, Unit>,
    /// The IDs of the containers that `order_scope` has been called for.
    pub ordered_scopes: BTreeSet<String>,
}

/// The end of a service that nobody had asked for.
#[derive(Clone, Debug)]
pub struct Crash {
    pub unit: String,
    pub time: DateTime<Utc>,
}

/// A command that runs by itself, and whose output goes to the journal.
#[derive(Clone, Debug, Default)]
pub struct Launch {
    /// The word that its unit is named after.
    pub purpose: &'static str,
    pub command: Vec<String>,
    /// Where it runs, if that exists.
    pub dir: PathBuf,
    pub input: String,
    /// When it is killed.
    pub limit: Duration,
}

/// Why a container is without its sockets.
#[derive(Clone, Debug, PartialEq)]
pub enum Withheld {
    /// Podman had none to pass on when it started the container, or too few.
    NotPassed,
    /// SELinux does not let the container use sockets with this label and of this class.
    Forbidden { label: String, class: &'static str },
    /// The kernel has put a null device in the place of one.
    Replaced,
}

/// How far the node is through its boot or its shutdown.
#[derive(Clone, Copy, Debug, PartialEq, strum::Display)]
#[strum(serialize_all = "snake_case")]
pub enum SystemState {
    Starting,
    /// Up, even if some unit has failed.
    Running,
    /// In the rescue or the emergency target.
    Maintenance,
    Stopping,
}
