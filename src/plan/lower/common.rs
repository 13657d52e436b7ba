//! The parts that the plans of several kinds of entry have in common.

use std::rc::Rc;
use std::time::Duration;

use crate::compat::flavor::FLAVORS;
use crate::host::container::{Container, ContainerState, Health};
use crate::observe::Snapshot;
use crate::plan::action::Action;
use crate::plan::decide::{Change, Decision, UnitWork, decide};
use crate::plan::entry_plan::{Plan, Summary};
use crate::plan::operation::{
    self, Check, ContainerOperation, Creation, Note, Operations, UnitOperation,
};
use crate::plan::reason::Reason;
use crate::plan::{driver, records};
use crate::spec::definition::{Definition, Kind};
use crate::spec::entry_id::EntryId;
use crate::spec::gate::{Gate, START_SETTLE};
use crate::spec::names::socket_of;
use crate::spec::options::{Wait as Awaited, Wait};
use crate::spec::revision::Revision;
use crate::spec::step::{Asker, Step};
use crate::spec::values::When;
use crate::state::{Notice, Transaction};

/// An entry, and where it stands in a run.
#[derive(Clone, Copy)]
pub struct Position<'a> {
    /// Every step of the run.
    pub steps: &'a [Step],
    pub step: &'a Step,
    pub definition: &'a Definition,
}

/// A decision that is being lowered.
pub struct Lowering<'a> {
    pub at: Position<'a>,
    pub decision: &'a Decision,
    pub snapshot: &'a Snapshot,
}

impl Lowering<'_> {
    /// What the entry is to be.
    pub fn revision(&self) -> &Rc<Revision> {
        &self.decision.revision
    }

    /// The entry's name.
    pub fn name(&self) -> String {
        self.at.definition.name.clone()
    }

    /// The container that has that name now.
    pub fn container(&self) -> Option<&Container> {
        self.snapshot.containers.get(&self.at.definition.name)
    }

    /// The transaction that the entry begins, with nothing to replace yet.
    pub fn transaction(&self) -> Transaction {
        Transaction::new(&self.name(), &self.at.step.config_id)
    }

    /// The operation that creates the container under the entry's own name.
    pub fn create(&self) -> ContainerOperation {
        let is_restored = !self.at.step.goal.reads_files();
        ContainerOperation::Create(Creation::new(self.revision(), is_restored))
    }

    /// The calls that the change makes on handlers.
    pub fn notices(&self) -> Vec<Notice> {
        if !self.decision.notifies() {
            return Vec::new();
        }
        records::notices(self.revision(), self.snapshot)
    }

    /// Queues the handlers. It comes before the change, so that a kill cannot lose them.
    pub fn notify(&self) -> Operations {
        let new = self.notices().into_iter().filter(|notice| notice.is_new);
        Operations(new.map(|notice| Note::Notify(notice).into()).collect())
    }

    /// Undoes `notify`.
    pub fn withdraw(&self) -> Operations {
        let new = self.notices().into_iter().filter(|notice| notice.is_new);
        Operations(new.map(|notice| Note::Withdraw(notice).into()).collect())
    }

    /// Whether an entry that has something to do waits for this one to be healthy.
    pub fn is_awaited_healthy(&self) -> bool {
        let step = self.at.step;
        let mut children = step.children_of(&self.at.definition.name);
        children.any(|(child, when)| {
            when == When::Healthy
                && (self.decision.changes_something()
                    || decide(step, child, self.snapshot, None).changes_something())
        })
    }

    /// Has a kept container show that it got its unit's sockets, or a run that failed for want of
    /// them would pass by being repeated. The daemon and a rollback check only what they start.
    pub fn check_sockets(&self, container: &Container, unit: &str, plan: &mut Plan) {
        if self.at.step.goal.is_for(Asker::Operator) && container.is_running() {
            plan.then(Operations::of(operation::Wait::Sockets {
                name: container.name.clone(),
                unit: unit.to_owned(),
            }));
        }
    }

    /// Has a container that the change does not start under a unit show its health, if that
    /// matters.
    pub fn await_health(&self, plan: &mut Plan) {
        // `--wait healthy` holds for a kept service too, or a failed run would pass by being
        // repeated.
        let step = self.at.step;
        let is_in_doubt = self.container().is_some_and(|container| {
            matches!(container.health, Health::Starting | Health::Unhealthy)
        });
        let is_gated = step.options.wait == Wait::Healthy
            && !step.goal.is_healing()
            && self.revision().kind() == Kind::Service;
        if (is_gated && is_in_doubt) || self.is_awaited_healthy() {
            let gate = Gate::new(self.at.definition, Duration::ZERO, true);
            plan.then(Operations::of(Check::new(&self.name(), None, gate)));
        }
    }

    /// Removes the units that earlier services of this name have left, which would start the new
    /// container. `own` is the one to keep.
    pub fn remove_stale_units(&self, own: Option<&str>) -> Operations {
        let mut operations = Operations::default();
        let name = &self.at.definition.name;
        let applied = self.snapshot.state.with_unit(name);
        for flavor in FLAVORS {
            let unit = flavor.unit(name);
            let is_ours = flavor == self.revision().flavor()
                || applied.is_some_and(|record| record.revision.flavor() == flavor);
            let found = self.snapshot.unit(&unit);
            let is_stale_service = own != Some(&unit) && found.text.is_some();
            let is_stale_schedule = unit != self.revision().unit() && found.schedule.is_some();
            if is_ours && (is_stale_service || is_stale_schedule) {
                operations.add(UnitOperation::Remove(unit));
            }
        }
        operations
    }
}

/// What a report says of a decision.
pub fn summary(decision: &Decision, snapshot: &Snapshot) -> Summary {
    let revision = &decision.revision;
    let action = decision.action();
    let mut summary = Summary {
        kind: Some(revision.kind()),
        is_change: decision.changes_something(),
        hold: decision.hold,
        revision: Some(Rc::clone(revision)),
        ..Summary::new(
            revision.name(),
            &revision.config_id,
            action,
            decision.reason.clone(),
        )
    };
    if decision.notifies() {
        let names = revision.handlers.iter().map(|handler| handler.name.clone());
        summary.notifies = names.collect();
    }
    if summary.is_change && !matches!(decision.change, Change::Restart | Change::Reload) {
        summary.comparison = Some(Rc::new(
            driver::of(&revision.definition).comparison(decision, snapshot),
        ));
    }
    summary
}

/// Turns a plan into a conflict, which does nothing.
pub fn refuse(plan: &mut Plan, reason: Reason) {
    // The holder may be in mid-swap. A wait for its lock shows how that ends.
    let awaited = match &reason {
        Reason::AddressKept(holder) => Some(holder.clone()),
        _ => None,
    };
    let summary = &plan.summary;
    *plan = Plan::new(Summary {
        kind: summary.kind,
        revision: summary.revision.clone(),
        ..Summary::new(&summary.name, &summary.config_id, Action::Conflict, reason)
    });
    plan.also_locks.extend(awaited);
}

/// The operations that give a unit what it needs, but for the removal of a legacy timer.
pub fn unit_operations(unit: &str, work: &UnitWork) -> Operations {
    let mut operations = socket_operations(unit, work);
    if let Some(text) = &work.text {
        operations.add(UnitOperation::Write {
            unit: unit.to_owned(),
            text: text.clone(),
        });
    }
    if let Some(files) = &work.schedule {
        operations.add(UnitOperation::Schedule {
            unit: unit.to_owned(),
            files: files.clone(),
        });
    }
    if work.enable {
        operations.add(UnitOperation::Enable(unit.to_owned()));
    }
    if work.order_scope {
        operations.add(UnitOperation::OrderScope(unit.to_owned()));
    }
    operations
}

/// The part of [`unit_operations`] that is about the unit's socket.
pub fn socket_operations(unit: &str, work: &UnitWork) -> Operations {
    let mut operations = Operations::default();
    let Some(socket) = &work.socket else {
        return operations;
    };
    if socket.closes {
        operations.add(UnitOperation::Stop(socket_of(unit)));
    }
    operations.add(UnitOperation::Socket {
        unit: unit.to_owned(),
        text: socket.text.clone(),
    });
    operations
}

/// Has systemd stop listening for a unit that is down, so that its clients do not wait in vain.
pub fn close_socket(unit: &str, snapshot: &Snapshot) -> Operations {
    match snapshot.unit(unit).socket {
        Some(_) => Operations::of(UnitOperation::Stop(socket_of(unit))),
        None => Operations::default(),
    }
}

/// Stops a container with its full grace. Its unit goes first, so that systemd does not start it
/// again, but it may have been running outside that.
pub fn stop(container: &Container, stop_unit: Option<UnitOperation>) -> Operations {
    let mut operations = Operations::default();
    if container.state == ContainerState::Paused {
        operations.add(ContainerOperation::Unpause(container.name.clone()));
    }
    if let Some(stop_unit) = stop_unit {
        operations.add(stop_unit);
    }
    operations.add(ContainerOperation::Stop(container.name.clone()));
    operations
}

impl Lowering<'_> {
    /// The gate for a first start, if a rename is undone when that fails. The old service has gone, so no
    /// probation can go on beside later work, and the gate lasts as long as one.
    pub fn gate_of_heir(&self, needs_health: bool) -> Option<Gate> {
        let Position {
            step, definition, ..
        } = self.at;
        let id = EntryId::new(&step.config_id, &definition.name);
        let mut renames = self.snapshot.claims.renames.iter();
        let rename = renames.find(|it| {
            !it.is_final && definition.stays_up() && it.members().any(|member| *member == id)
        })?;
        let needs_health =
            needs_health || (step.options.wait == Awaited::Auto && rename.was_healthy);
        let gate = Gate::of_replacement(definition, &step.options, needs_health);
        Some(Gate::new(
            definition,
            (gate.settle + gate.probation).max(START_SETTLE),
            needs_health,
        ))
    }
}
