//! The node as `status` and `health` show it. The serialised names are a public interface.

use std::path::PathBuf;

use chrono::{DateTime, Utc};
use serde::Serialize;

use crate::host::container::{ContainerState, Health};
use crate::host::unit::UnitState;
use crate::plan::Action;
use crate::spec::definition::Kind;
use crate::state::{HoldReason, Setback};

/// The whole node.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Status {
    /// This program's version.
    pub release: &'static str,
    /// The number of the newest generation.
    pub generation: Option<u32>,
    pub paused: bool,
    pub containers: Vec<Row>,
    pub queued_handlers: Vec<QueuedHandler>,
    /// The parts of the state that cannot be read.
    pub errors: Vec<String>,
    /// The directories whose files a daemon will not apply.
    pub refused: Vec<Refused>,
    /// The directories that were applied, and whose files have mistakes now.
    pub invalid: Vec<Refused>,
}

/// A directory, and what is wrong with its files.
#[derive(Clone, Debug, Serialize)]
pub struct Refused {
    pub dir: PathBuf,
    pub messages: Vec<String>,
}

/// A handler that is owed a run.
#[derive(Clone, Debug, Serialize)]
pub struct QueuedHandler {
    pub config_id: String,
    pub handler: String,
    pub notifiers: Vec<String>,
}

/// One container or resource, or one entry that has none.
#[derive(Clone, Debug, Serialize)]
pub struct Row {
    pub name: String,
    pub config_id: String,
    pub kind: Kind,
    pub id: Option<String>,
    /// `None` if there is no container.
    pub state: Option<ContainerState>,
    pub exit_code: Option<i32>,
    pub unit: Option<String>,
    pub unit_state: Option<UnitState>,
    pub health: Condition,
    pub uptime_seconds: Option<i64>,
    pub restarts: Option<u32>,
    pub image: String,
    /// The ID of its container's image.
    pub image_id: Option<String>,
    /// The ID of the image that its image's name means now, if that is another.
    pub newer_image: Option<String>,
    /// The ID of the newer image that `pull` has staged for that name.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub staged_image: Option<String>,
    /// Whether that has failed when the daemon took it.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub staged_image_rejected: bool,
    pub hold: Option<HoldReason>,
    pub drift: Option<Drift>,
    /// Whether it was compared with its file. If not, nothing is known of its drift.
    pub compared: bool,
    pub problem: Option<String>,
    /// Whether it is a new version whose probation has yet to be ended.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub on_probation: bool,
    /// For a network, a volume or a secret, whether the node has it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub present: Option<bool>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub schedule: Option<ScheduleRow>,
    /// Why the latest run left it undone, if it did.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub undone: Option<Undone>,
    /// The size of its log file, if that is large.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub log_bytes: Option<u64>,
    /// The directory that it was applied from, if that is known.
    #[serde(skip)]
    pub dir: Option<PathBuf>,
}

/// When a scheduled job runs.
#[derive(Clone, Debug, Serialize)]
pub struct ScheduleRow {
    pub calendar: String,
    /// When its present container last started.
    pub last_run: Option<DateTime<Utc>>,
    /// Whether that run ended well. `None` if it has not ended.
    pub succeeded: Option<bool>,
    pub next_run: Option<DateTime<Utc>>,
    /// The first time since then at which it was due and did not run.
    pub missed_run: Option<DateTime<Utc>>,
}

/// What has kept an entry from being applied.
#[derive(Clone, Debug, Serialize)]
pub struct Undone {
    pub why: Setback,
    pub message: String,
    pub since: DateTime<Utc>,
    /// How many runs in a row have met it.
    pub attempts: u32,
}

/// What an `apply` would do to an entry.
#[derive(Clone, Debug, Serialize)]
pub struct Drift {
    pub action: Action,
    pub reason: String,
}

/// A container's health, in more detail than Podman gives.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, strum::Display)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Condition {
    None,
    NeverProbed,
    Starting,
    Healthy,
    /// The probe fails, and has not yet used up its retries.
    Failing,
    Unhealthy,
    NotRunning,
    Missing,
}

/// What one container's healthcheck has said.
#[derive(Clone, Debug, Serialize)]
pub struct HealthRow {
    pub name: String,
    pub health: Condition,
    /// Until this check, its timer had never run the probe.
    pub never_probed: bool,
    pub exit_code: Option<i32>,
    pub output: Vec<String>,
}

impl From<Health> for Condition {
    fn from(health: Health) -> Self {
        match health {
            Health::None => Self::None,
            Health::Starting => Self::Starting,
            Health::Healthy => Self::Healthy,
            Health::Unhealthy => Self::Unhealthy,
        }
    }
}

impl HealthRow {
    /// Whether it gives no cause for alarm.
    pub fn is_well(&self) -> bool {
        matches!(
            self.health,
            Condition::None | Condition::Healthy | Condition::Starting
        )
    }
}

impl Row {
    /// The row of an entry that has no container.
    pub fn new(name: &str, config_id: &str, kind: Kind) -> Self {
        Self {
            name: name.to_owned(),
            config_id: config_id.to_owned(),
            kind,
            id: None,
            state: None,
            exit_code: None,
            unit: None,
            unit_state: None,
            health: Condition::None,
            uptime_seconds: None,
            restarts: None,
            image: String::new(),
            image_id: None,
            newer_image: None,
            staged_image: None,
            staged_image_rejected: false,
            hold: None,
            drift: None,
            compared: false,
            problem: None,
            on_probation: false,
            present: None,
            schedule: None,
            undone: None,
            log_bytes: None,
            dir: None,
        }
    }
}

impl Status {
    /// How many rows pass a test.
    pub fn count(&self, test: impl Fn(&Row) -> bool) -> usize {
        self.containers.iter().filter(|row| test(row)).count()
    }

    /// Whether something is down, has failed or cannot be read.
    pub fn has_problems(&self) -> bool {
        self.count(|row| row.problem.is_some()) > 0
            || !self.errors.is_empty()
            || !self.refused.is_empty()
    }

    /// Whether the files differ from the node, or a handler is queued.
    pub fn has_drift(&self) -> bool {
        self.count(|row| row.drift.is_some()) > 0
            || !self.queued_handlers.is_empty()
            || !self.invalid.is_empty()
    }
}
