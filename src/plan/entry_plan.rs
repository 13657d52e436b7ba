//! The plan for one entry: what a report says of it, and the work.

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use serde::Serialize;

use super::action::Action;
use super::operation::{Operation, Operations};
use super::reason::Reason;
use crate::observe::Snapshot;
use crate::spec::copies::OWN_VALUE;
use crate::spec::definition::Kind;
use crate::spec::entry_id::EntryId;
use crate::spec::quadlet::Keys;
use crate::spec::resource::{Resource, ResourceId};
use crate::spec::revision::Revision;
use crate::spec::settings::Settings;
use crate::spec::values::Sensitive;
use crate::state::{Edit, HoldReason, Transaction};

/// Everything that is to be done at one turn.
#[derive(Clone, Debug, Default)]
pub struct Plan {
    pub summary: Summary,
    /// The other entries that are replaced with this one.
    pub followers: Vec<Summary>,
    /// Entries that must have their turns first, because they hold an address that this one takes.
    pub preceded_by: Vec<EntryId>,
    /// Further names whose containers the work changes.
    pub also_locks: Vec<String>,
    /// Whether the work only clears the way, so that the entry is planned again after it.
    pub is_provisional: bool,
    pub warnings: Vec<String>,
    /// The work. If one stage fails, the rest are left out.
    pub stages: Vec<Stage>,
}

/// What a report says of an entry.
#[derive(Clone, Debug, Default)]
pub struct Summary {
    pub name: String,
    pub config_id: String,
    pub kind: Option<Kind>,
    pub action: Action,
    pub reason: Reason,
    /// Whether carrying it out changes the node. Keeping records does not count.
    pub is_change: bool,
    pub hold: Option<HoldReason>,
    /// What the entry is to be, if it has a definition.
    pub revision: Option<Rc<Revision>>,
    /// The handlers that the change queues.
    pub notifies: Vec<String>,
    /// For a replacement, what the new container has to show.
    pub proof: Option<Proof>,
    pub comparison: Option<Rc<Comparison>>,
}

/// What a replacement has to show. The serialised names are a public interface.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Proof {
    /// Only that it stays up.
    Running,
    Healthy,
}

/// What was there before a change, for a diff against the summary's revision.
#[derive(Clone, Debug, Default)]
pub struct Comparison {
    /// `None` if there was nothing, or if it was not recorded.
    pub settings: Option<Settings>,
    /// The values of variables within those.
    pub filled_in_values: Vec<String>,
    /// The image of the container that was there, if one was.
    pub image_id: Option<String>,
    pub config_hash: Option<String>,
    pub digests: BTreeMap<String, String>,
    /// The resource that was there, if one was.
    pub resource: Option<Resource>,
    /// What it had as `files`, or as its value if it is a secret.
    pub contents: BTreeMap<String, Sensitive>,
    /// What the Quadlet file that was installed set, if one was.
    pub quadlet: Option<Keys>,
    /// Whether the change makes a container.
    pub creates_container: bool,
    pub old_unit: Option<String>,
    /// The unit's new text, if the change writes it.
    pub new_unit: Option<String>,
}

/// A piece of work, and what to do if it fails.
#[derive(Clone, Debug)]
pub struct Stage {
    pub work: Work,
    /// Left out if the work is unfinished, since it may yet succeed.
    pub on_failure: Operations,
}

/// What a stage does.
#[derive(Clone, Debug)]
pub enum Work {
    /// These, in order, until one fails.
    Operations(Operations),
    /// Whatever the replacement machine makes of this transaction.
    Replace(Box<Transaction>),
}

impl Summary {
    /// An entry that changes the node unless its action is none or a conflict.
    pub fn new(name: &str, config_id: &str, action: Action, reason: Reason) -> Self {
        Self {
            name: name.to_owned(),
            config_id: config_id.to_owned(),
            is_change: !matches!(action, Action::None | Action::Conflict),
            action,
            reason,
            ..Self::default()
        }
    }

    /// The entry that it is about.
    pub fn id(&self) -> EntryId {
        EntryId::new(&self.config_id, &self.name)
    }
}

impl Comparison {
    /// What is on the node, or on record, under a name.
    pub fn with_present(config_id: &str, name: &str, snapshot: &Snapshot) -> Self {
        let container = snapshot.containers.get(name);
        let record = container.and_then(|container| snapshot.record_of(container));
        let record = record.or(snapshot.state.record(config_id, name));
        let settings = container.and_then(|container| snapshot.settings_of(container));
        Self {
            settings: settings
                .or(record.map(|record| &record.definition().settings))
                .cloned(),
            filled_in_values: record
                .map(|it| it.definition().filled_in_values().to_vec())
                .unwrap_or_default(),
            image_id: container.map(|container| container.image_id.clone()),
            config_hash: container.and_then(|container| container.labels.config_hash.clone()),
            digests: record
                .map(|record| record.revision.digests.clone())
                .unwrap_or_default(),
            contents: record
                .map(|record| record.revision.contents.clone())
                .unwrap_or_default(),
            ..Self::default()
        }
    }

    /// The resource that `wanted` would replace: as it was applied if the node has that one, and
    /// otherwise as it is found.
    pub fn with_resource(id: &ResourceId, wanted: &Revision, snapshot: &Snapshot) -> Self {
        let Some(found) = snapshot.resources.get(id) else {
            return Self::default();
        };
        let record = snapshot.state.record(&wanted.config_id, wanted.name());
        let record = record.filter(|record| found.has_fingerprint(&record.revision.fingerprint));
        let applied = record.and_then(|record| record.definition().resource().cloned());
        let value = found
            .content
            .clone()
            .map(|value| (OWN_VALUE.to_owned(), value));
        Self {
            resource: applied.or(Some(found.resource.clone())),
            contents: value.into_iter().collect(),
            ..Self::default()
        }
    }
}

impl Plan {
    /// A plan with no work yet.
    pub fn new(summary: Summary) -> Self {
        Self {
            summary,
            ..Self::default()
        }
    }

    /// A plan that only changes what is remembered about a name.
    pub fn of_edits(name: &str, edits: Vec<Edit>) -> Self {
        let mut plan = Self::new(Summary::new(name, "", Action::None, Reason::UpToDate));
        plan.then(Operations(edits.into_iter().map(Operation::from).collect()));
        plan
    }

    /// Adds a stage that needs nothing done if it fails.
    pub fn then(&mut self, operations: Operations) {
        self.then_or(operations, Operations::default());
    }

    /// Puts an operation before all the others.
    pub fn begin_with(&mut self, operation: impl Into<Operation>) {
        let work = Work::Operations(Operations::of(operation));
        self.stages.insert(
            0,
            Stage {
                work,
                on_failure: Operations::default(),
            },
        );
    }

    /// Adds a stage, and what to do if it fails.
    pub fn then_or(&mut self, operations: Operations, on_failure: Operations) {
        if !operations.is_empty() {
            let work = Work::Operations(operations);
            self.stages.push(Stage { work, on_failure });
        }
    }

    /// Adds a replacement, and what to do if it fails.
    pub fn then_replace(&mut self, transaction: Transaction, on_failure: Operations) {
        let work = Work::Replace(Box::new(transaction));
        self.stages.push(Stage { work, on_failure });
    }

    /// The revision that it must be sure of recording before it begins. What was applied before can
    /// be healed on a full disk, and a transaction is stored with all that it will record.
    pub fn needs_room_for(&self, snapshot: &Snapshot) -> Option<&Revision> {
        let revision = self.summary.revision.as_deref()?;
        let is_transaction = self
            .stages
            .iter()
            .any(|it| matches!(it.work, Work::Replace(_)));
        let needs_room = match self.summary.action {
            Action::Run | Action::Exec => true,
            Action::Create | Action::Replace => {
                !(is_transaction && revision.is_restorable()
                    || snapshot.state.has_applied(revision))
            }
            _ => false,
        };
        needs_room.then_some(revision)
    }

    /// The names whose locks it needs. A plan that only waits or prunes needs none.
    pub fn names_to_lock(&self) -> BTreeSet<String> {
        let mut names: BTreeSet<String> = self.also_locks.iter().cloned().collect();
        for stage in &self.stages {
            match &stage.work {
                Work::Replace(transaction) => names.extend(transaction.names()),
                Work::Operations(operations) => {
                    let mut all = operations.0.iter();
                    if !all.all(|operation| {
                        matches!(operation, Operation::Wait(_) | Operation::Discard(_))
                    }) {
                        names.insert(self.summary.name.clone());
                    }
                }
            }
        }
        names
    }
}
