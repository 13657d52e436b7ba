//! What the phases have in common: a member's two containers, and the operations of both ways.

use crate::host::container::Container;
use crate::observe::Snapshot;
use crate::plan::decide::repairs_on_record;
use crate::plan::operation::{ContainerOperation, Operations, UnitOperation};
use crate::plan::swap_containers::SwapContainers;
use crate::spec::definition::Kind;
use crate::state::{Member, Record};

/// How a run stands to a replacement.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Relation {
    /// This run began it.
    Own,
    /// An earlier run began it, and this one would make the same.
    Wanted,
    /// This run wants something else under that name.
    Superseded,
    /// This run has no say on that name.
    Unrelated,
}

/// A member's two containers, under whichever names they have now.
pub struct Pair<'a> {
    pub new: Option<&'a Container>,
    pub old: Option<&'a Container>,
    /// The container that has the name itself.
    pub current: Option<&'a Container>,
    /// Whether that is a third container.
    pub is_usurped: bool,
}

impl<'a> Pair<'a> {
    /// Finds them by their IDs.
    pub fn of(member: &Member, snapshot: &'a Snapshot) -> Self {
        let swap_containers = SwapContainers::of(&member.name, member.revision.flavor(), snapshot);
        let new = match &member.new_id {
            Some(id) => snapshot.family(&member.name).find(|one| one.id == *id),
            None => swap_containers.new,
        };
        let mut family = snapshot.family(&member.name);
        let old = family.find(|one| one.id == member.old.id);
        let is_usurped = swap_containers.current.is_some_and(|current| {
            current.id != member.old.id && Some(&current.id) != member.new_id.as_ref()
        });
        Self {
            new,
            old,
            current: swap_containers.current,
            is_usurped,
        }
    }

    /// Whether the old container has the name itself.
    pub fn is_old_in_place(&self) -> bool {
        self.old.is_some_and(|old| !old.has_temporary_name())
    }

    /// Whether the new container has the name itself.
    pub fn is_new_in_place(&self) -> bool {
        self.new.is_some_and(|new| !new.has_temporary_name())
    }
}

/// Whether the new container is a service.
pub fn is_service(member: &Member) -> bool {
    member.revision.kind() == Kind::Service
}

/// The record from which a lost old container can be made again.
pub fn old_record<'a>(member: &Member, snapshot: &'a Snapshot) -> Option<&'a Record> {
    let record = snapshot.state.service(&member.name);
    record.filter(|record| record.container_id == member.old.id)
}

/// Frees a name. A stuck container may still hold its ports, and could never be started again,
/// so it goes at once unless its guests hold on to it.
pub fn set_aside(
    container: &Container,
    swap_container: String,
    snapshot: &Snapshot,
) -> ContainerOperation {
    if container.is_stuck() && snapshot.guests_of(&container.name).is_empty() {
        return ContainerOperation::Remove(container.name.clone());
    }
    rename(container.name.clone(), swap_container)
}

/// Gives a container another name.
pub fn rename(from: String, to: String) -> ContainerOperation {
    ContainerOperation::Rename { from, to }
}

/// Starts units that a run has stopped, but for those that an operator has stopped or removed
/// since.
pub fn start_dependants(units: &[String], snapshot: &Snapshot) -> Operations {
    let mut operations = Operations::default();
    for unit in units {
        let name = snapshot.entry_of_unit(unit);
        if name.is_some_and(|name| snapshot.state.is_held_down(name)) {
            continue;
        }
        let container = name.and_then(|name| snapshot.containers.get(name));
        let found = snapshot.unit(unit);
        if name.is_some() && container.is_none() && found.text.is_none() && !found.loaded {
            continue;
        }
        // It has lost its container, or that has never started.
        let was_failing = found.text.is_some() && !container.is_some_and(Container::was_started);
        operations.append(repairs_on_record(name.unwrap_or_default(), snapshot));
        if was_failing {
            operations.add(UnitOperation::TryStart(unit.clone()));
        } else {
            operations.add(UnitOperation::StartDependant(unit.clone()));
        }
    }
    operations
}
