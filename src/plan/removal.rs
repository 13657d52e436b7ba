//! What goes when a name is removed.

use super::stand_ins;
use std::rc::Rc;

use super::action::Action;
use super::entry_plan::{Comparison, Plan, Summary};
use super::lower::stop;
use super::operation::{ContainerOperation, Note, Operations, UnitOperation};
use super::reason::Reason;
use super::swap_containers::SwapContainers;
use crate::compat::flavor::Flavor;
use crate::host::container::Container;
use crate::observe::Snapshot;
use crate::plan::holds::NO_FILE;
use crate::spec::definition::Kind;
use crate::state::{Edit, Hold, HoldReason, Item, LeftVolumes, OwedStarts, Transaction};

/// Everything on the node that belongs to one name.
pub struct Installation<'a> {
    pub name: &'a str,
    pub config_id: &'a str,
    pub container: Option<&'a Container>,
    pub unit: Option<String>,
    /// What an unfinished replacement left.
    pub swap_containers: Vec<&'a Container>,
    /// Whether the unit is a scheduled job's.
    pub is_scheduled: bool,
}

impl<'a> Installation<'a> {
    /// What a step has under a name. The container with that name must be its own, if there is one.
    pub fn of(name: &'a str, config_id: &'a str, flavor: &Flavor, snapshot: &'a Snapshot) -> Self {
        let unit_name = flavor.unit(name);
        let unit = snapshot.unit(&unit_name);
        let has_unit = unit.text.is_some()
            || unit.schedule.is_some()
            || unit.socket.is_some()
            || unit.enabled
            || unit.has_legacy_timer
            || !unit.state.is_down();
        let swap_containers = SwapContainers::of(name, flavor, snapshot);
        Self {
            name,
            config_id,
            container: swap_containers.current,
            is_scheduled: unit.schedule.is_some(),
            unit: has_unit.then_some(unit_name),
            swap_containers: swap_containers
                .new
                .into_iter()
                .chain(swap_containers.old)
                .collect(),
        }
    }

    /// Whether there is more than a record.
    pub fn exist(&self) -> bool {
        self.container.is_some() || self.unit.is_some()
    }

    /// What a report says of an action on them.
    pub fn summary(&self, action: Action, reason: Reason) -> Summary {
        let is_service = self.unit.is_some() && !self.is_scheduled;
        let kind = if is_service { Kind::Service } else { Kind::Job };
        Summary {
            kind: Some(kind),
            ..Summary::new(self.name, self.config_id, action, reason)
        }
    }

    /// Keeps a scheduled job's timer from starting it again.
    pub fn stop_timer(&self) -> Operations {
        match self.unit.clone().filter(|_| self.is_scheduled) {
            Some(unit) => Operations::of(UnitOperation::SwitchTimer { unit, is_on: false }),
            None => Operations::default(),
        }
    }

    /// The plan that removes them. The container goes last, so an interrupted removal is found
    /// again.
    pub fn removal(&self, reason: Reason, snapshot: &Snapshot) -> Plan {
        let mut plan = Plan::new(self.summary(Action::Remove, reason));
        if self.container.is_some() {
            let present = Comparison::with_present(self.config_id, self.name, snapshot);
            plan.summary.comparison = Some(Rc::new(present));
        }
        // A transaction or a swap container that outlived the container would put it back.
        let transaction = snapshot.state.transaction_of(self.name);
        let (mut operations, restart) = end_transaction(self.name, transaction, |_| true);
        operations.append(stand_ins::uncover(self.name, None, snapshot));
        for swap_container in &self.swap_containers {
            operations.add(ContainerOperation::Retire(swap_container.name.clone()));
        }
        operations.append(self.stop_timer());
        if let Some(container) = self.container
            && (container.is_live() || self.unit.is_some())
        {
            let stop_unit = self.unit.clone().map(UnitOperation::StopAlone);
            operations.append(stop(container, stop_unit));
        }
        if let Some(unit) = &self.unit {
            operations.add(UnitOperation::Remove(unit.clone()));
        }
        if self.container.is_some() {
            let name = self.name.to_owned();
            // Podman keeps it until those in its namespaces have gone, later in the run.
            if snapshot.guests_of(self.name).is_empty() {
                operations.add(ContainerOperation::Remove(name));
            } else {
                operations.add(ContainerOperation::Retire(name));
            }
        }
        let holders = stand_ins::holders(self.name, snapshot).cloned();
        operations.extend(holders.map(ContainerOperation::RemoveHolder));
        operations.append(restart);
        plan.then(operations);
        plan
    }
}

/// The operations that begin the removal of an entry whose replacement is unfinished, and those that end
/// it. The replacement may have stopped dependants, which a removal would not have. Those that
/// `is_owed` picks are started again.
pub fn end_transaction(
    name: &str,
    transaction: Option<&Transaction>,
    is_owed: impl Fn(&String) -> bool,
) -> (Operations, Operations) {
    let (mut first, mut last) = (Operations::default(), Operations::default());
    let Some(transaction) = transaction else {
        return (first, last);
    };
    let units = Vec::from_iter(
        transaction
            .dependants
            .iter()
            .filter(|it| is_owed(it))
            .cloned(),
    );
    if !units.is_empty() {
        let name = name.to_owned();
        last.add(Note::StartDependants(name.clone()));
        first.add(Edit::Save(Item::OwedStarts(OwedStarts { name, units })));
    }
    if transaction.is_past_return(name) {
        first.add(Edit::hold(Hold::new(
            name,
            HoldReason::PastReturn,
            Some(NO_FILE.to_owned()),
        )));
    }
    first.add(Edit::Delete(Item::Transaction(Box::new(
        transaction.clone(),
    ))));
    (first, last)
}

/// Drops what the state holds about a step's entry that is no longer defined there.
pub fn forget(config_id: &str, name: &str, snapshot: &Snapshot) -> Operations {
    let state = &snapshot.state;
    let mut operations = Operations::default();
    let notification = state.notification(config_id, name);
    if !notification.notifiers.is_empty() {
        operations.add(Edit::Delete(Item::Notification(notification)));
    }
    if let Some(record) = state.record(config_id, name) {
        let file_digest = Some(record.definition().file_digest.clone());
        // Those that a service takes along to its new name must not wait under the old one too.
        let is_taken_along = |it: &LeftVolumes| {
            snapshot
                .former_volumes
                .iter()
                .any(|(heir, volumes)| heir != name && *volumes == it.volumes)
        };
        let left = LeftVolumes::of(record, file_digest)
            .filter(|it| record.definition().service.is_none() || !is_taken_along(it));
        operations.extend(left.map(|it| Edit::Save(Item::LeftVolumes(it))));
        operations.add(Edit::forget(record));
    }
    let is_last = state
        .records_named(name)
        .all(|record| record.config_id() == config_id);
    for hold in state.holds.get(name).into_iter().flatten() {
        if is_last || hold.config_id.as_deref() == Some(config_id) {
            operations.add(Edit::release(hold));
        }
    }
    operations
}
