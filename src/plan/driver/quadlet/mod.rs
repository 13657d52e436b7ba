//! The driver of Quadlet files. Podman's generator makes the unit, and each start of that makes a
//! new container. So no old container is kept, and the way back is the old files.

mod changes;
mod command;
mod conflicts;
mod decide;
pub mod drift;
pub mod effect;
pub mod files;
mod limits;
mod lower;
mod phases;
pub mod predecessor;
pub mod quiet;
mod removal;

use std::rc::Rc;

use crate::plan::operation::{Operations, UnitOperation};
use crate::spec::command_line::OneOff;

pub use drift::members_of;

use super::Driver;
use crate::host::container::ContainerState;
use crate::host::unit::{UnitFailure, UnitState};
use crate::observe::Snapshot;
use crate::plan::command::Command;
use crate::plan::decide::{Decision, Resolver, Subject, wanted_revision};
use crate::plan::entry_plan::{Comparison, Plan, Summary};
use crate::plan::inventory;
use crate::plan::lower::Lowering;
use crate::plan::operation::Wait;
use crate::plan::reason::Reason;
use crate::plan::targets::Target;
use crate::spec::copies::FILE_PREFIX;
use crate::spec::definition::Definition;
use crate::spec::gate::Gate;
use crate::spec::quadlet::{Quadlet, REQUIREMENTS, Role, differing};
use crate::spec::revision::Revision;
use crate::spec::step::Step;
use crate::state::generation::Inventory;
use crate::state::{HoldReason, Record, State};

impl Driver for Quadlet {
    fn bring_up(&self, _: &Revision, gate: Gate) -> Operations {
        let mut operations =
            Operations::of(UnitOperation::StartDependant(self.runner.unit.clone()));
        operations.add(Wait::Units {
            runners: vec![self.runner.clone()],
            gate,
            is_interruptible: false,
        });
        operations
    }

    fn one_off(&self, _: &Revision) -> Option<OneOff> {
        self.command.one_off()
    }

    fn probation(&self, _: &Revision, gate: Gate) -> Wait {
        Wait::UnitsOnProbation {
            runners: vec![self.runner.clone()],
            gate,
        }
    }

    fn resolve(&self, resolver: &Resolver<'_>, revision: &mut Revision) {
        revision.config_hash = if resolver.step.options.config_hash {
            resolver
                .inputs
                .config_hash
                .as_ref()
                .map(|it| it.digest.clone())
        } else {
            let record = resolver
                .snapshot
                .state
                .record(&revision.config_id, revision.name());
            record.and_then(|it| it.revision.config_hash.clone())
        };
        resolver.add_secrets(revision);
        // Its container gets each secret itself. The values tell a rollback which goes with it.
        revision
            .contents
            .retain(|key, _| !key.starts_with(FILE_PREFIX));
    }

    fn decide(&self, subject: &Subject<'_>) -> Decision {
        decide::decide(subject, self)
    }

    fn obstacle(&self, _: &Definition, snapshot: &Snapshot) -> Option<String> {
        limits::of_user(self, &snapshot.allowance)
    }

    fn comparison(&self, decision: &Decision, snapshot: &Snapshot) -> Comparison {
        let revision = &decision.revision;
        Comparison {
            creates_container: decision.change.creates_container(),
            ..drift::comparison(&revision.config_id, revision.name(), self, snapshot)
        }
    }

    fn lower(&self, lowering: &Lowering<'_>, plan: &mut Plan) {
        lower::lower(lowering, self, plan);
    }

    fn command(&self, command: &Command, target: &Target, snapshot: &Snapshot) -> Plan {
        let plan = command::plan(command, target, self, snapshot);
        command.with_hold(target, plan, snapshot)
    }

    fn removal(&self, record: &Record, reason: Reason, snapshot: &Snapshot) -> Option<Plan> {
        Some(removal::plan(
            record.name(),
            record.config_id(),
            self,
            reason,
            snapshot,
        ))
    }

    fn user<'a>(&self, going: &dyn Fn(&str) -> bool, snapshot: &'a Snapshot) -> Option<&'a str> {
        removal::user_of(self, going, snapshot)
    }

    /// Forms sort so that a file comes before those that it may name.
    fn removal_rank(&self) -> u8 {
        1 + self.form as u8
    }

    /// A Quadlet unit's image is the one that runs, whatever its name means.
    fn complete(&self, record: &mut Record, snapshot: &Snapshot) {
        let Some(container) = snapshot
            .container_of(&self.runner)
            .filter(|_| self.runner.role == Role::Service)
        else {
            return;
        };
        record.container_id = container.id.clone();
        if let Some((known, old)) = snapshot
            .state
            .applied_quadlet(record.name())
            .filter(|(it, _)| it.container_id == container.id)
        {
            let is_untried = differing(&old.keys(), &self.keys())
                .iter()
                .any(|key| key.starts_with("Service."));
            record.proven_files = known
                .proven_files
                .clone()
                .or(is_untried.then(|| old.files.clone()));
        }
        let id = &container.image_id;
        if !id.is_empty() && record.revision.image_id != *id {
            record.revision = Rc::new(Revision {
                image_id: id.clone(),
                ..Revision::clone(&record.revision)
            });
        }
    }

    fn is_up(&self, _: &str, snapshot: &Snapshot) -> bool {
        drift::is_up(self, snapshot)
    }

    fn should_run(&self, name: &str, snapshot: &Snapshot) -> bool {
        let applied = snapshot.state.applied_quadlet(name);
        self.runner.role == Role::Service
            && self.runner.container.is_some()
            && !snapshot.is_passed_over(self)
            && applied.is_some_and(|(record, _)| !inventory::is_removed(record, snapshot))
    }

    fn is_installed(&self, _: &Record, snapshot: &Snapshot) -> bool {
        snapshot.has_had(self)
    }

    fn is_edited_in_place(&self, _: &Record, snapshot: &Snapshot) -> bool {
        let mut own = snapshot.quadlet_files.clone();
        own.retain(|path, _| self.files.contains_key(path));
        own.extend(drift::added_drop_ins(self, snapshot));
        let has_moved = self
            .files
            .iter()
            .any(|(path, file)| files::has_left_home(path, file, snapshot));
        if own.contains_key(&self.file_name) {
            return self.is_in_place && (has_moved || self.keys_in(&own) != self.keys());
        }
        // No unit that names a deleted file can be generated.
        let mut applied = snapshot
            .state
            .all_records()
            .filter_map(|it| it.definition().quadlet());
        self.is_in_place
            && !snapshot.unit(&self.runner.unit).state.is_down()
            && applied
                .any(|it| it.references.contains(&self.file_name) || it.names(self, &REQUIREMENTS))
    }

    fn is_retired(&self, record: &Record, snapshot: &Snapshot) -> bool {
        self.hold_by_hand(record, snapshot) == Some(HoldReason::Removed)
    }

    fn hold_by_hand(&self, record: &Record, snapshot: &Snapshot) -> Option<HoldReason> {
        let runner = &self.runner;
        let unit = snapshot.unit(&runner.unit);
        if unit.masked {
            return Some(HoldReason::UnitDisabled);
        }
        if record.is_start_owed || snapshot.state.owes_start(&runner.unit) {
            return None;
        }
        if !snapshot.quadlet_files.contains_key(&self.file_name) {
            return Some(if unit.state.is_down() {
                HoldReason::Removed
            } else {
                HoldReason::UnitDeleted
            });
        }
        let was_stopped =
            unit.state == UnitState::Inactive || unit.failure == Some(UnitFailure::WhileStopping);
        if runner.role == Role::Service
            && was_stopped
            && unit.loaded
            && !snapshot.is_passed_over(self)
        {
            return Some(HoldReason::UnitStopped);
        }
        let state = snapshot
            .container_of(runner)
            .map(|container| container.state);
        (state == Some(ContainerState::Paused)).then_some(HoldReason::ContainerPaused)
    }

    fn takes_over(&self, _: &Revision, _: &Summary, snapshot: &Snapshot) -> bool {
        let name = self.runner.container.as_ref();
        let holder = name.and_then(|name| snapshot.containers.get(name));
        holder.is_some_and(|it| it.labels.flavor.is_none() && it.labels.unit.is_none())
    }
}

/// Adds to an inventory the installed units that have no record. One that a run adopts is there
/// already, as the state that is `foreseen` has it. Of the others nothing is known.
pub fn add_unrecorded(found: &mut Inventory, foreseen: &State, snapshot: &Snapshot) {
    for record in foreseen.all_records() {
        let running = record
            .definition()
            .runner()
            .and_then(|it| snapshot.container_of(it));
        if running.is_some_and(|it| it.id == record.container_id)
            && inventory::counterpart(record, &found.records).is_none()
        {
            found.records.insert(record.id(), Rc::new(record.clone()));
        }
    }
    for (name, versions) in &snapshot.quadlets {
        let is_installed = versions.iter().any(|it| snapshot.has_had(it));
        if is_installed && found.records.values().all(|record| record.name() != name) {
            found.unknown.insert(name.clone());
        }
    }
}

/// A record for a file that has been added in place, if it is still there and has none.
pub fn record_if_unreached(
    step: &Step,
    definition: &Definition,
    snapshot: &Snapshot,
) -> Option<Record> {
    let quadlet = definition.quadlet()?;
    let is_unreached = snapshot.added_in_place.contains(&quadlet.runner.unit)
        && snapshot.quadlet_files.contains_key(&quadlet.file_name)
        && snapshot.state.applied_quadlet(&definition.name).is_none();
    is_unreached.then(|| Record {
        revision: wanted_revision(step, definition, snapshot),
        is_start_owed: true,
        ..Record::default()
    })
}

/// Has the drop-ins that were added in place count as a version's, so that going back sets them aside.
pub fn note_added_drop_ins(snapshot: &mut Snapshot) {
    let mut edited = Vec::new();
    for record in snapshot.state.all_records() {
        if let Some(applied) = record.definition().quadlet() {
            let added = drift::added_drop_ins(applied, snapshot);
            edited.extend(
                (!added.is_empty()).then(|| (record.name().to_owned(), applied.clone(), added)),
            );
        }
    }
    for (name, mut version, added) in edited {
        version.files.extend(added);
        snapshot
            .quadlets
            .entry(name)
            .or_default()
            .push(Rc::new(version));
    }
}
