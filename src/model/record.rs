//! What the state directory remembers. Later releases must read all of this: add fields with defaults, change none.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::sync::Arc;

use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};

use crate::spec::definition::{Definition, Kind};
use crate::spec::graph::Graph;
use crate::spec::options::Options;
use crate::spec::step::{Mode, Step};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, strum::Display)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum FrontEnd {
    Cli,
    Ansible,
    Daemon,
}

/// How a directory was last applied.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct StepRecord {
    pub config_id: String,
    pub dir: PathBuf,
    /// The path that led to `dir` through a link, if one did.
    #[serde(default)]
    pub link: Option<PathBuf>,
    pub front_end: FrontEnd,
    pub options: Options,
}

impl StepRecord {
    /// A link such as `current` that has moved on to the next release still means the same step.
    pub fn is_of(&self, step: &Step) -> bool {
        self.dir == step.dir || (self.link.is_some() && self.link == step.link)
    }

    pub fn has_moved_to(&self, step: &Step) -> bool {
        self.is_of(step) && self.dir != step.dir
    }
}

/// An entry as it was last applied.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Record {
    pub config_id: String,
    pub dir: PathBuf,
    pub definition: Definition,
    pub fingerprint: String,
    pub digests: BTreeMap<String, String>,
    pub config_hash: Option<String>,
    /// For an exec, its target's.
    pub container_id: String,
    pub image_id: String,
    /// False for a container that was found in place.
    pub created_here: bool,
    pub outcome: Option<Outcome>,
    /// An exec that was started and not seen to end.
    pub exec_session: Option<String>,
    /// A run has created or stopped this service in order to start it, so no operator meant it to be down.
    #[serde(default)]
    pub is_start_owed: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Outcome {
    /// A detached job that nobody waited for.
    Started,
    Succeeded,
    Failed,
}

/// A replacement that has not been committed. The twins' names say how far it got; this says what it was.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Swap {
    /// The new container's record, once it has passed its gate.
    pub record: Record,
    pub options: Options,
    /// Whether the old container was running.
    pub was_live: bool,
}

/// Tells the daemon to leave a container alone.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Hold {
    pub name: String,
    pub reason: HoldReason,
    /// The hold ends when the file says something else. `None` if the file was not known: only an apply ends it.
    pub file_digest: Option<String>,
    /// For a rolled-back update, its fingerprint and image ID. A change to either is worth a new try.
    pub attempt: Option<String>,
}

impl Hold {
    /// What is left of a stop once the service has been started: a rolled-back update stays held.
    pub fn after_start(&self) -> Option<Self> {
        self.attempt.is_some().then(|| Self {
            reason: HoldReason::RolledBack,
            ..self.clone()
        })
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, strum::Display)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum HoldReason {
    Stopped,
    Removed,
    Overridden,
    UnitStopped,
    UnitDisabled,
    UnitDeleted,
    ContainerPaused,
    RolledBack,
    Flapping,
}

impl HoldReason {
    pub fn explanation(self) -> &'static str {
        match self {
            Self::Stopped => "it was stopped with `stop`",
            Self::Removed => "it was removed with `remove`",
            Self::Overridden => "it runs with an override",
            Self::UnitStopped => "its unit was stopped",
            Self::UnitDisabled => "its unit was disabled or masked",
            Self::UnitDeleted => "its unit was deleted",
            Self::ContainerPaused => "it was paused",
            Self::RolledBack => "this update was rolled back",
            Self::Flapping => "it was replaced three times in ten minutes",
        }
    }
}

/// A handler that is owed a run.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Notification {
    pub config_id: String,
    pub handler: String,
    pub notifiers: BTreeSet<String>,
}

impl Notification {
    pub fn new(step: &Step, handler: &Definition, notifiers: BTreeSet<String>) -> Self {
        Self {
            config_id: step.config_id.clone(),
            handler: handler.name.clone(),
            notifiers,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct HistoryEntry {
    pub time: DateTime<Utc>,
    pub front_end: FrontEnd,
    pub name: String,
    pub config_id: String,
    pub action: String,
    pub reason: String,
    pub result: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
}

#[derive(Clone, Debug, Default)]
pub struct State {
    pub steps: Vec<StepRecord>,
    /// By name, then `config_id`: a job's name may recur in several steps.
    /// A map reserves room for eleven values and a record is large, so they are held by reference.
    pub records: BTreeMap<String, BTreeMap<String, Arc<Record>>>,
    pub swaps: BTreeMap<String, Swap>,
    pub holds: BTreeMap<String, Hold>,
    pub notifications: Vec<Notification>,
    pub paused: bool,
    /// Files that could not be read, and count as absent.
    pub damaged: Vec<PathBuf>,
}

impl State {
    pub fn record(&self, config_id: &str, name: &str) -> Option<&Record> {
        self.records.get(name)?.get(config_id).map(Arc::as_ref)
    }

    pub fn records_named(&self, name: &str) -> impl Iterator<Item = &Record> {
        self.records
            .get(name)
            .into_iter()
            .flat_map(BTreeMap::values)
            .map(Arc::as_ref)
    }

    pub fn all_records(&self) -> impl Iterator<Item = &Record> {
        self.records
            .values()
            .flat_map(BTreeMap::values)
            .map(Arc::as_ref)
    }

    /// The other steps' records of this name that no longer hold. Only a job's results live side by side, and those
    /// last as long as some container of that name does.
    pub fn superseded_by(&self, record: &Record, container_was_gone: bool) -> Vec<Record> {
        let is_over = |other: &Record| {
            let either_is_service = [other, record]
                .iter()
                .any(|r| r.definition.kind() == Kind::Service);
            either_is_service
                || other.container_id == record.container_id
                || (container_was_gone
                    && !other.definition.settings.remove
                    && !record.definition.settings.remove)
        };
        let others = self
            .records_named(&record.definition.name)
            .filter(|other| other.config_id != record.config_id);
        others
            .filter(|other| {
                record.definition.is_container()
                    && other.definition.is_container()
                    && is_over(other)
            })
            .cloned()
            .collect()
    }

    pub fn insert(&mut self, record: Record) {
        self.records
            .entry(record.definition.name.clone())
            .or_default()
            .insert(record.config_id.clone(), record.into());
    }

    pub fn remove(&mut self, config_id: &str, name: &str) -> Option<Arc<Record>> {
        self.records.get_mut(name)?.remove(config_id)
    }

    /// Whether `stop` holds it.
    pub fn is_stopped(&self, name: &str) -> bool {
        self.holds
            .get(name)
            .is_some_and(|hold| hold.reason == HoldReason::Stopped)
    }

    pub fn notifiers(&self, config_id: &str, handler: &str) -> BTreeSet<String> {
        let found = self
            .notifications
            .iter()
            .find(|n| n.config_id == config_id && n.handler == handler);
        found
            .map(|notification| notification.notifiers.clone())
            .unwrap_or_default()
    }

    /// Replaces a handler's notification. One with no notifiers is removed.
    pub fn set_notification(&mut self, notification: Notification) {
        self.notifications
            .retain(|n| n.config_id != notification.config_id || n.handler != notification.handler);
        self.notifications
            .extend(Some(notification).filter(|notification| !notification.notifiers.is_empty()));
    }
}

impl Step {
    /// The step as it was last applied.
    pub fn from_records(applied: &StepRecord, state: &State) -> Self {
        let records = state
            .all_records()
            .filter(|r| r.config_id == applied.config_id && r.dir == applied.dir);
        let definitions: Vec<Definition> =
            records.map(|record| record.definition.clone()).collect();
        // Records from different runs can form a cycle that no set of files had. Order matters less than healing.
        let graph = Graph::build(&definitions, &applied.options)
            .unwrap_or_else(|_| Graph::unordered(&definitions));
        Self {
            config_id: applied.config_id.clone(),
            dir: applied.dir.clone(),
            names: definitions
                .iter()
                .map(|definition| definition.name.clone())
                .collect(),
            definitions,
            graph,
            options: Options {
                keep_going: true,
                clean_orphans: false,
                ..applied.options.clone()
            },
            mode: Mode::Heal,
            ..Self::default()
        }
    }
}
