//! What is to be done about one entry.

use std::collections::BTreeMap;

use crate::host::container::{Container, ContainerState};
use crate::model::record::{HoldReason, Outcome, Record};
use crate::model::report::{Action, Entry};
use crate::model::snapshot::Snapshot;
use crate::spec::definition::{Definition, Kind};
use crate::spec::revision::Revision;
use crate::spec::step::Step;
use crate::spec::values::When;

#[derive(Clone, Debug, Default)]
pub struct Decision {
    pub action: Action,
    pub reason: String,
    pub warning: Option<String>,
    pub hold: Option<HoldReason>,
    pub unit: UnitWork,
    pub fingerprint: String,
    pub digests: BTreeMap<String, String>,
    pub config_hash: Option<String>,
    /// The container on the node is this entry's, and matches it.
    pub keeps_container: bool,
    /// The container on the node is a job that must end before it is replaced.
    pub awaits_container: bool,
    /// The service runs in namespaces that their owner has left, and must be stopped before it is started.
    pub is_cut_off: bool,
    /// The work is only repeated because its result was lost, which is no news for a handler.
    pub is_quiet: bool,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct UnitWork {
    /// The text to write, if the file says something else.
    pub text: Option<String>,
    pub enable: bool,
    pub remove_legacy_timer: bool,
    pub order_scope: bool,
    /// The container was a service and is now a job.
    pub remove: bool,
}

impl UnitWork {
    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }
}

impl Decision {
    pub fn changes_something(&self) -> bool {
        match self.action {
            Action::None | Action::Conflict => false,
            Action::Adopt => !self.unit.is_empty(),
            _ => true,
        }
    }

    pub fn creates_container(&self) -> bool {
        matches!(self.action, Action::Create | Action::Replace)
            || (self.action == Action::Run && !self.keeps_container)
    }

    pub fn handlers<'a>(&self, step: &'a Step, definition: &'a Definition) -> Vec<&'a Definition> {
        let notifies = self.changes_something()
            && !self.is_quiet
            && !matches!(self.action, Action::Adopt | Action::Wait);
        step.handlers_notified_by(definition)
            .filter(|_| notifies)
            .collect()
    }

    pub fn entry(&self, step: &Step, definition: &Definition) -> Entry {
        let edge = |name: &String, when| {
            if when == When::Success {
                name.clone()
            } else {
                format!("{name} ({when})")
            }
        };
        Entry {
            kind: Some(definition.kind()),
            hold: self.hold,
            after: definition
                .settings
                .after
                .0
                .iter()
                .map(|parent| edge(&parent.name, parent.when))
                .collect(),
            notifies: self
                .handlers(step, definition)
                .iter()
                .map(|handler| handler.name.clone())
                .collect(),
            ..Entry::new(
                &definition.name,
                &step.config_id,
                self.action,
                self.reason.clone(),
            )
        }
    }

    /// What a new container is made from.
    pub fn revision(&self, step: &Step, definition: &Definition) -> Revision {
        Revision {
            fingerprint: self.fingerprint.clone(),
            config_hash: self.config_hash.clone(),
            ..Revision::unresolved(step, definition)
        }
    }

    /// For an exec, `container` is its target.
    pub fn record(
        &self,
        step: &Step,
        definition: &Definition,
        container: &Container,
        outcome: Option<Outcome>,
    ) -> Record {
        Record {
            config_id: step.config_id.clone(),
            dir: step.dir.clone(),
            definition: definition.clone(),
            fingerprint: self.fingerprint.clone(),
            digests: self.digests.clone(),
            config_hash: self.config_hash.clone(),
            container_id: container.id.clone(),
            image_id: container.image_id.clone(),
            created_here: self.creates_container(),
            outcome,
            exec_session: None,
            is_start_owed: false,
        }
    }

    /// The record of a container that is kept. It is what rebuilds a lost state directory.
    pub fn record_of_kept(
        &self,
        step: &Step,
        definition: &Definition,
        snapshot: &Snapshot,
    ) -> Option<Record> {
        let container = snapshot
            .containers
            .get(&definition.name)
            .filter(|_| self.keeps_container)?;
        let outcome = if container.state == ContainerState::Exited {
            Outcome::Succeeded
        } else {
            Outcome::Started
        };
        let record = self.record(
            step,
            definition,
            container,
            (definition.kind() == Kind::Job).then_some(outcome),
        );
        Some(Record {
            created_here: snapshot.was_created_here(container),
            ..record
        })
    }
}
