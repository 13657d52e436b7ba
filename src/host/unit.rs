//! A container's unit as found on the node.

use std::path::PathBuf;

use serde::Serialize;

use crate::spec::unit_file::ScheduleFiles;

/// A unit's files, and its state in systemd.
#[derive(Clone, Debug, Default)]
pub struct Unit {
    /// Its file in the unit directory, unless that is a scheduled job's.
    pub text: Option<String>,
    pub enabled: bool,
    pub masked: bool,
    /// A file of the same name that systemd would load instead.
    pub outranked_by: Option<PathBuf>,
    /// A package's file of the same name. Only `units_named` looks for one.
    pub packaged: Option<PathBuf>,
    pub has_legacy_timer: bool,
    /// What there is of a scheduled job's units under its name.
    pub schedule: Option<Schedule>,
    /// The text of our socket unit for it. It is empty if only a part of that is there, or if its
    /// decoy does not suit the node.
    pub socket: Option<String>,
    /// Whether that socket is open. It stays so after a `systemctl stop` of the service.
    pub is_listening: bool,
    /// Whether `stop --persist` keeps it from starting.
    pub is_kept_down: bool,
    /// What a replacement has saved of the file, for a rollback.
    pub saved_copy: Option<SavedCopy>,
    /// Whether systemd has a definition of it in memory, from any file.
    pub loaded: bool,
    pub state: UnitState,
    /// Automatic restarts since it was last started on purpose. Read only where it is needed.
    pub restarts: u32,
    /// How a failed unit came to fail, where systemd can tell.
    pub failure: Option<UnitFailure>,
}

impl Unit {
    /// Whether it has a timer that will start it.
    pub fn is_timer_on(&self) -> bool {
        !self.is_kept_down && self.schedule.as_ref().is_some_and(|it| it.is_waiting)
    }

    /// Whether a stop would find something to end: the unit itself, its timer or its socket.
    pub fn has_part_up(&self) -> bool {
        let is_waiting = self.schedule.as_ref().is_some_and(|it| it.is_waiting);
        !self.state.is_down() || is_waiting || self.is_listening
    }
}

/// A scheduled job's timer and unit.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Schedule {
    /// One that is missing is empty.
    pub files: ScheduleFiles,
    /// Whether the timer starts at boot.
    pub is_enabled: bool,
    /// Whether the timer is started.
    pub is_waiting: bool,
}

impl Schedule {
    /// A timer that has these files, and is enabled and started.
    pub fn in_effect(files: ScheduleFiles) -> Self {
        Self {
            files,
            is_enabled: true,
            is_waiting: true,
        }
    }
}

/// A unit file as it was before a replacement.
#[derive(Clone, Debug, PartialEq)]
pub struct SavedCopy {
    /// `None` if there was no file.
    pub text: Option<String>,
}

impl SavedCopy {
    /// The copy that a file holds. An empty one says that there was no unit file.
    pub fn from_content(content: String) -> Self {
        let text = Some(content).filter(|text| !text.is_empty());
        Self { text }
    }
}

/// How a unit came to fail.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum UnitFailure {
    /// It was started too often in a short time.
    StartLimit,
    /// It was asked to stop, and its container then exited with an error code.
    WhileStopping,
    /// Its `ExecCondition=` has declined the start, which leaves it inactive.
    Declined,
}

/// Where a unit is in its life, counting the job that is queued for it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, strum::Display)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum UnitState {
    #[default]
    Inactive,
    /// Starting, or queued to.
    Starting,
    Active,
    Stopping,
    /// Waiting for an automatic restart.
    Restarting,
    Failed,
}

impl UnitState {
    /// Whether it neither runs nor is about to.
    pub fn is_down(self) -> bool {
        matches!(self, Self::Inactive | Self::Failed)
    }
}
