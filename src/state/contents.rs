//! The whole state directory in memory.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::rc::Rc;

use super::Alert;
use super::hold::{Hold, HoldReason, Holds};
use super::images::Staging;
use super::incident::{Incident, Refusal};
use super::item::{Edit, Item};
use super::notification::Notification;
use super::record::{KeptAddresses, LeftVolumes, Outcome, Record, StepRecord};
use super::transaction::{OwedStarts, Phase, Transaction};
use crate::spec::definition::Definition;
use crate::spec::entry_id::EntryId;
use crate::spec::revision::Revision;
use crate::spec::step::{Step, is_inline, stack_dir};

/// Everything that is remembered. Maps are by the entry's name unless they say otherwise.
#[derive(Clone, Debug, Default)]
pub struct State {
    pub steps: Vec<StepRecord>,
    /// By name and then by `config_id`, since a job's name may recur in several steps.
    pub records: BTreeMap<String, BTreeMap<String, Rc<Record>>>,
    pub transactions: BTreeMap<String, Transaction>,

    pub owed_starts: BTreeMap<String, OwedStarts>,
    pub holds: BTreeMap<String, Vec<Hold>>,
    /// By the handler.
    pub notifications: BTreeMap<EntryId, Notification>,

    pub incidents: BTreeMap<EntryId, Incident>,
    /// By the daemon's directory.
    pub refusals: BTreeMap<PathBuf, Refusal>,
    /// By the image's name.
    pub stagings: BTreeMap<String, Staging>,

    pub left_volumes: BTreeMap<EntryId, LeftVolumes>,
    pub addresses: BTreeMap<String, KeptAddresses>,
    /// By their keys.
    pub alerts: BTreeMap<String, Alert>,
    /// The digests of the config inputs that have stored copies.
    pub stored_inputs: BTreeSet<String>,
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

    /// The record of the entry with this name that has a unit, of ours or generated.
    pub fn with_any_unit(&self, name: &str) -> Option<&Record> {
        self.records_named(name)
            .find(|it| it.has_unit() || it.definition().generated_unit().is_some())
    }

    /// When the version that this hold is for failed and went back, if it did and that is over.
    pub fn undone_at(&self, hold: &Hold) -> Option<chrono::DateTime<chrono::Utc>> {
        let is_over = self.transaction_of(&hold.name).is_none();
        hold.since
            .filter(|_| is_over && hold.reason == HoldReason::RolledBack)
    }

    /// Whether this very version of a service, a scheduled job or a resource is on record.
    pub fn has_applied(&self, revision: &Revision) -> bool {
        let record = self.record(&revision.config_id, revision.name());
        revision.is_restorable()
            && record.is_some_and(|it| it.revision.version() == revision.version())
    }

    /// Whether what is on record for a new record's entry is another version, or a success that the new
    /// one is not.
    pub fn contradicts(&self, new: &Record) -> bool {
        self.record(new.config_id(), new.name()).is_some_and(|old| {
            let has_run = matches!(old.outcome, Some(Outcome::Started | Outcome::Succeeded));
            // A generated unit starts on whatever its image's name means, whichever is on record.
            let is_same = match new.definition().generated_unit() {
                Some(_) => old.revision.fingerprint == new.revision.fingerprint,
                None => old.revision.version() == new.revision.version(),
            };
            !is_same || (has_run && new.outcome != Some(Outcome::Succeeded))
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
    pub fn transaction_of(&self, name: &str) -> Option<&Transaction> {
        self.transactions.values().find(|transaction| {
            transaction.name == name
                || transaction.members.iter().any(|member| member.name == name)
                || transaction
                    .predecessor()
                    .is_some_and(|old| old.name == name)
        })
    }

    /// Whether this name has a new version that is on probation.
    pub fn is_on_probation(&self, name: &str) -> bool {
        self.transaction_of(name)
            .is_some_and(|it| it.phase == Phase::Probation)
    }

    /// Whether a run has stopped this unit, or may have, and has yet to start it again.
    pub fn owes_start(&self, unit: &str) -> bool {
        let in_place = self.owed_starts.values().flat_map(|owed| &owed.units);
        let replaced = self
            .transactions
            .values()
            .flat_map(|transaction| &transaction.dependants);
        in_place.chain(replaced).any(|owed| owed == unit)
    }

    /// Whether an update to this image has been rolled back, and is still held.
    pub fn has_rejected_image(&self, image_id: &str) -> bool {
        let holds = self.holds.values().flatten();
        let mut tried = holds
            .filter(|it| it.reason == HoldReason::RolledBack)
            .flat_map(|it| &it.inputs);
        tried.any(|it| it.image_id == image_id)
    }

    /// Whether any stack follows its images' names.
    pub fn follows_images(&self) -> bool {
        self.steps.iter().any(|it| it.options.follow.is_some())
    }

    /// The holds on the container or the unit with this name, whichever step has it.
    pub fn holds_named(&self, name: &str) -> Holds<'_> {
        let all = self.holds.get(name).into_iter().flatten();
        all.filter(|hold| hold.config_id.is_none()).collect()
    }

    /// The holds on an entry. A resource has none of those on a container of its name.
    pub fn holds_on(&self, entry: &Revision) -> Holds<'_> {
        let all = self.holds.get(entry.name()).into_iter().flatten();
        let is_about_it = |hold: &&Hold| match &hold.config_id {
            Some(config_id) => *config_id == entry.config_id,
            None => entry.definition.resource().is_none(),
        };
        all.filter(is_about_it).collect()
    }

    /// Whether a definition's file is the one that a record's entry last had: the one that was applied,
    /// or a later one that was rolled back.
    pub fn had_file(&self, record: &Record, definition: &Definition) -> bool {
        let digest = &definition.file_digest;
        let mut holds = self.holds_on(&record.revision).iter();
        record.definition().file_digest == *digest
            || holds.any(|it| it.file_digest.as_ref() == Some(digest))
    }

    /// Whether `stop`, `remove` or a rollback has taken this name down.
    pub fn is_held_down(&self, name: &str) -> bool {
        self.holds_named(name).stopped.is_some()
    }

    /// Whether `stop` holds this name.
    pub fn is_stopped(&self, name: &str) -> bool {
        self.holds_named(name).has(HoldReason::Stopped)
    }

    /// What could not be read that may be about this name, if anything.
    pub fn unreadable_about(&self, name: &str) -> Option<&Unreadable> {
        let mut parts = self.unreadable.iter();
        parts.find(|part| part.name.as_ref().is_none_or(|about| about == name))
    }

    /// A handler's notification, which has no notifiers if the handler is owed nothing.
    pub fn notification(&self, config_id: &str, handler: &str) -> Notification {
        let key = EntryId::new(config_id, handler);
        match self.notifications.get(&key) {
            Some(notification) => notification.clone(),
            None => Notification {
                config_id: key.config_id,
                handler: key.name,
                ..Notification::default()
            },
        }
    }

    /// Makes a change in memory alone.
    pub fn apply(&mut self, edit: Edit) {
        match edit {
            Edit::Save(item) => self.set(item, true),
            Edit::Delete(item) => self.set(item, false),
            Edit::Notify(more) => {
                let key = EntryId::new(&more.config_id, &more.handler);
                let queued = self.notifications.entry(key);
                queued.and_modify(|it| it.add(more.clone())).or_insert(more);
            }
        }
    }

    /// Takes out what has an item's place, and if it `stays`, puts the item there.
    fn set(&mut self, item: Item, stays: bool) {
        fn set<K: Ord, V>(table: &mut BTreeMap<K, V>, key: K, value: V, stays: bool) {
            table.remove(&key);
            table.extend(stays.then_some((key, value)));
        }
        match item {
            Item::Step(it) => {
                self.steps
                    .retain(|other| other.config_id != it.config_id || other.dir != it.dir);
                self.steps.extend(stays.then_some(*it));
            }
            Item::Record(it) => {
                let by_step = self.records.entry(it.name().to_owned()).or_default();
                set(by_step, it.config_id().to_owned(), it, stays);
            }
            Item::Hold(it) => {
                let name = it.name.clone();
                let mut holds = self.holds.remove(&name).unwrap_or_default();
                holds.retain(|other| !other.has_place_of(&it));
                holds.extend(stays.then_some(it));
                self.holds
                    .extend((!holds.is_empty()).then_some((name, holds)));
            }
            Item::Transaction(it) => set(&mut self.transactions, it.name.clone(), *it, stays),
            Item::OwedStarts(it) => set(&mut self.owed_starts, it.name.clone(), it, stays),
            Item::Notification(it) => {
                let key = EntryId::new(&it.config_id, &it.handler);
                set(&mut self.notifications, key, it, stays);
            }
            Item::Incident(it) => {
                let key = EntryId::new(&it.config_id, &it.name);
                set(&mut self.incidents, key, it, stays);
            }
            Item::KeptAddresses(it) => set(&mut self.addresses, it.name.clone(), it, stays),
            Item::Alert(it) => set(&mut self.alerts, it.key(), it, stays),
            Item::Refusal(it) => set(&mut self.refusals, it.dir.clone(), it, stays),
            Item::Staging(it) => set(&mut self.stagings, it.reference.clone(), it, stays),
            Item::LeftVolumes(it) => {
                let key = EntryId::new(&it.config_id, &it.name);
                set(&mut self.left_volumes, key, it, stays);
            }
        }
    }
}
