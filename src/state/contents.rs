//! The whole state directory in memory, and the changes that can be made to it.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::rc::Rc;

use super::hold::{Hold, HoldReason};
use super::images::Staging;
use super::incident::{Incident, Refusal};
use super::intent::{Intent, OwedStarts, Swap};
use super::notification::Notification;
use super::record::{LeftVolumes, Record, StepRecord};
use crate::spec::quadlet::Quadlet;
use crate::spec::step::{Step, is_inline, stack_dir};

/// Everything that is remembered. Maps are by the entry's name unless they say otherwise.
#[derive(Clone, Debug, Default)]
pub struct State {
    pub steps: Vec<StepRecord>,
    /// By name and then by `config_id`, since a job's name may recur in several steps.
    pub records: BTreeMap<String, BTreeMap<String, Rc<Record>>>,
    pub intents: BTreeMap<String, Intent>,
    pub swaps: BTreeMap<String, Swap>,
    pub owed_starts: BTreeMap<String, OwedStarts>,
    pub holds: BTreeMap<String, Hold>,
    /// By `config_id` and handler.
    pub notifications: BTreeMap<(String, String), Notification>,
    /// By `config_id` and name.
    pub incidents: BTreeMap<(String, String), Incident>,
    /// By the daemon's directory.
    pub refusals: BTreeMap<PathBuf, Refusal>,
    /// By the image's name.
    pub stagings: BTreeMap<String, Staging>,
    /// By `config_id` and name.
    pub left_volumes: BTreeMap<(String, String), LeftVolumes>,
    /// Whether `pause` holds the daemon.
    pub paused: bool,
    /// Files that hold nonsense. They count as absent.
    pub damaged: Vec<PathBuf>,
    /// Files and folders that could not be read. They may be sound, so nothing is concluded.
    pub unreadable: Vec<Unreadable>,
}

/// A part of the state that could not be read.
#[derive(Clone, Debug)]
pub struct Unreadable {
    /// The entry that it is about. `None` if it may be about any.
    pub name: Option<String>,
    pub message: String,
}

/// One change to the state, which is one file written or deleted.
#[derive(Clone, Debug, PartialEq)]
pub enum Edit {
    SaveStep(StepRecord),
    DeleteStep(StepRecord),
    SaveRecord(Rc<Record>),
    DeleteRecord {
        config_id: String,
        name: String,
    },
    SaveIntent(Box<Intent>),
    DeleteIntent(String),
    DeleteSwap(String),
    SaveOwedStarts(OwedStarts),
    DeleteOwedStarts(String),
    SaveHold(Hold),
    DeleteHold(String),
    /// Deletes it if it has no notifiers.
    SetNotification(Notification),
    /// Adds its notifiers and its urgency to what the handler is owed already.
    AddNotification(Notification),
    SaveIncident(Incident),
    DeleteIncident {
        config_id: String,
        name: String,
    },
    /// Deletes it if it has no messages.
    SetRefusal(Refusal),
    SaveStaging(Staging),
    DeleteStaging(String),
    /// Deletes it if it is empty.
    SetLeftVolumes(LeftVolumes),
}

impl Edit {
    /// Deletes this record.
    pub fn forget(record: &Record) -> Self {
        Self::DeleteRecord {
            config_id: record.config_id().to_owned(),
            name: record.name().to_owned(),
        }
    }
}

impl State {
    /// What a step last applied under a name.
    pub fn record(&self, config_id: &str, name: &str) -> Option<&Record> {
        self.records.get(name)?.get(config_id).map(Rc::as_ref)
    }

    /// What every step last applied under a name.
    pub fn records_named(&self, name: &str) -> impl Iterator<Item = &Record> + use<'_> {
        let by_step = self.records.get(name).into_iter();
        by_step.flat_map(BTreeMap::values).map(Rc::as_ref)
    }

    /// The present record of an entry that a step once had. A service may have moved since.
    pub fn successor(&self, config_id: &str, name: &str) -> Option<&Record> {
        self.record(config_id, name)
            .or_else(|| self.with_unit(name))
    }

    /// The record of the service with this name. There is at most one.
    pub fn service(&self, name: &str) -> Option<&Record> {
        self.records_named(name).find(|record| record.is_service())
    }

    /// The record of the service or the scheduled job with this name.
    pub fn with_unit(&self, name: &str) -> Option<&Record> {
        self.records_named(name).find(|record| record.has_unit())
    }

    /// What was last applied under an entry's name, in any step, if that was a Quadlet file.
    pub fn applied_quadlet(&self, name: &str) -> Option<(&Record, &Quadlet)> {
        let mut records = self.records_named(name);
        records.find_map(|record| Some((record, record.definition().quadlet()?)))
    }

    /// The record of the Quadlet file whose entry, unit or container has this name.
    pub fn quadlet_named(&self, name: &str) -> Option<&Record> {
        let own = self.applied_quadlet(name).map(|(record, _)| record);
        own.or_else(|| {
            self.all_records().find(|record| {
                record.definition().runner().is_some_and(|runner| {
                    runner.container.as_deref() == Some(name)
                        || runner.unit.trim_end_matches(".service")
                            == name.trim_end_matches(".service")
                })
            })
        })
    }

    /// Every record, by name.
    pub fn all_records(&self) -> impl Iterator<Item = &Record> {
        let by_step = self.records.values();
        by_step.flat_map(BTreeMap::values).map(Rc::as_ref)
    }

    /// How a record's step was last applied.
    pub fn step_of(&self, record: &Record) -> Option<&StepRecord> {
        self.steps
            .iter()
            .find(|step| step.config_id == record.config_id() && step.dir == record.revision.dir)
    }

    /// Whether a record was applied from this step's stack. Definitions from variables have no
    /// directory, and are known by their `config_id` alone.
    pub fn is_in_stack_of(&self, record: &Record, step: &Step) -> bool {
        let dir = &record.revision.dir;
        if is_inline(dir) || is_inline(&step.dir) {
            return record.config_id() == step.config_id;
        }
        stack_dir(dir) == stack_dir(&step.dir)
            || self
                .step_of(record)
                .is_some_and(|it| it.stack() == step.stack())
    }

    /// The unfinished replacement that this name has a part in.
    pub fn intent_of(&self, name: &str) -> Option<&Intent> {
        self.intents.values().find(|intent| {
            intent.name == name
                || intent.members.iter().any(|member| member.name == name)
                || intent.predecessor().is_some_and(|old| old.name == name)
        })
    }

    /// Whether a run has stopped this unit, or may have, and has yet to start it again.
    pub fn owes_start(&self, unit: &str) -> bool {
        let in_place = self.owed_starts.values().flat_map(|owed| &owed.units);
        let replaced = self.intents.values().flat_map(|intent| &intent.dependants);
        in_place.chain(replaced).any(|owed| owed == unit)
    }

    /// Whether `stop` holds this name.
    pub fn is_stopped(&self, name: &str) -> bool {
        self.holds
            .get(name)
            .is_some_and(|hold| hold.reason == HoldReason::Stopped)
    }

    /// What could not be read that may be about this name, if anything.
    pub fn unreadable_about(&self, name: &str) -> Option<&Unreadable> {
        let mut parts = self.unreadable.iter();
        parts.find(|part| part.name.as_ref().is_none_or(|about| about == name))
    }

    /// A handler's notification, which has no notifiers if the handler is owed nothing.
    pub fn notification(&self, config_id: &str, handler: &str) -> Notification {
        let key = (config_id.to_owned(), handler.to_owned());
        match self.notifications.get(&key) {
            Some(notification) => notification.clone(),
            None => Notification {
                config_id: key.0,
                handler: key.1,
                ..Notification::default()
            },
        }
    }

    /// Makes a change in memory alone.
    pub fn apply(&mut self, edit: Edit) {
        match edit {
            Edit::SaveStep(step) => {
                self.remove_step(&step);
                self.steps.push(step);
            }
            Edit::DeleteStep(step) => self.remove_step(&step),
            Edit::SaveRecord(record) => {
                let by_step = self.records.entry(record.name().to_owned()).or_default();
                by_step.insert(record.config_id().to_owned(), record);
            }
            Edit::DeleteRecord { config_id, name } => {
                if let Some(by_step) = self.records.get_mut(&name) {
                    by_step.remove(&config_id);
                }
            }
            Edit::SaveIntent(intent) => {
                self.intents.insert(intent.name.clone(), *intent);
            }
            Edit::DeleteIntent(name) => {
                self.intents.remove(&name);
            }
            Edit::DeleteSwap(name) => {
                self.swaps.remove(&name);
            }
            Edit::SaveOwedStarts(owed) => {
                self.owed_starts.insert(owed.name.clone(), owed);
            }
            Edit::DeleteOwedStarts(name) => {
                self.owed_starts.remove(&name);
            }
            Edit::SaveHold(hold) => {
                self.holds.insert(hold.name.clone(), hold);
            }
            Edit::DeleteHold(name) => {
                self.holds.remove(&name);
            }
            Edit::SetNotification(notification) => {
                let key = (notification.config_id.clone(), notification.handler.clone());
                if notification.notifiers.is_empty() {
                    self.notifications.remove(&key);
                } else {
                    self.notifications.insert(key, notification);
                }
            }
            Edit::SaveIncident(incident) => {
                let key = (incident.config_id.clone(), incident.name.clone());
                self.incidents.insert(key, incident);
            }
            Edit::DeleteIncident { config_id, name } => {
                self.incidents.remove(&(config_id, name));
            }
            Edit::SetRefusal(refusal) => {
                if refusal.messages.is_empty() {
                    self.refusals.remove(&refusal.dir);
                } else {
                    self.refusals.insert(refusal.dir.clone(), refusal);
                }
            }
            Edit::SaveStaging(staging) => {
                self.stagings.insert(staging.reference.clone(), staging);
            }
            Edit::DeleteStaging(reference) => {
                self.stagings.remove(&reference);
            }
            Edit::SetLeftVolumes(left) => {
                let key = (left.config_id.clone(), left.name.clone());
                if left.is_empty() {
                    self.left_volumes.remove(&key);
                } else {
                    self.left_volumes.insert(key, left);
                }
            }
            Edit::AddNotification(more) => {
                let key = (more.config_id.clone(), more.handler.clone());
                match self.notifications.get_mut(&key) {
                    Some(queued) => queued.add(more),
                    None => self.apply(Edit::SetNotification(more)),
                }
            }
        }
    }

    fn remove_step(&mut self, step: &StepRecord) {
        self.steps
            .retain(|other| other.config_id != step.config_id || other.dir != step.dir);
    }
}
