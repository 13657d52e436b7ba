//! What each operation does to a snapshot when it succeeds.
//!
//! A rehearsal knows the node through these alone. A real run applies them too, and then corrects
//! the snapshot with what it sees.

use crate::spec::start_first;
use chrono::TimeDelta;

use super::operation::{ContainerOperation, Creation, ResourceOperation, UnitOperation, Wait};
use crate::compat::flavor::container_of;
use crate::host::container::{Container, ContainerState, Labels};
use crate::host::resource::Existing;
use crate::host::unit::{SavedCopy, Schedule, Unit, UnitState};
use crate::observe::Snapshot;
use crate::spec::blueprint::{Blueprint, Volumes};
use crate::spec::copies::{OWN_VALUE, deliveries};
use crate::spec::names::timer_of;
use crate::spec::resource::Resource;
use crate::spec::values::Sensitive;

/// Applies a change to a container.
pub fn of_container(operation: &ContainerOperation, snapshot: &mut Snapshot) {
    match operation {
        ContainerOperation::Create(creation) => create(creation, snapshot),
        ContainerOperation::Start(name) | ContainerOperation::Unpause(name) => {
            start(name, snapshot);
        }
        ContainerOperation::Stop(name) => stop(name, snapshot),
        ContainerOperation::Rename { from, to } => {
            if let Some(mut container) = snapshot.containers.remove(from) {
                container.name.clone_from(to);
                snapshot.containers.insert(to.clone(), container);
            }
        }
        ContainerOperation::Remove(name)
        | ContainerOperation::Retire(name)
        | ContainerOperation::RemoveIfEnded(name) => {
            if let Some(container) = snapshot.containers.remove(name) {
                snapshot.ordered_scopes.remove(&container.id);
            }
        }
        ContainerOperation::Cover(cover) => {
            let name = start_first::stand_in_name(cover.revision.name());
            snapshot.helpers.insert(name, Container::default());
        }
        ContainerOperation::Uncover { name, .. } => {
            snapshot.helpers.remove(&start_first::stand_in_name(name));
        }
        ContainerOperation::RemoveHolder(name) => {
            snapshot.helpers.remove(name);
        }
        ContainerOperation::Remake(_)
        | ContainerOperation::Reconnect(_)
        | ContainerOperation::Sync => {}
    }
}

/// Applies a change to a unit.
pub fn of_unit(operation: &UnitOperation, snapshot: &mut Snapshot) {
    match operation {
        UnitOperation::Write { unit, text } => unit_mut(unit, snapshot).text = Some(text.clone()),
        UnitOperation::Save(unit) => {
            let unit = unit_mut(unit, snapshot);
            let text = unit.text.clone();
            unit.saved_copy = Some(SavedCopy { text });
        }
        UnitOperation::Restore(unit) => {
            let unit = unit_mut(unit, snapshot);
            if let Some(copy) = unit.saved_copy.take() {
                unit.enabled &= copy.text.is_some();
                unit.text = copy.text;
            }
        }
        UnitOperation::DiscardSaved(unit) => unit_mut(unit, snapshot).saved_copy = None,
        UnitOperation::Disable(unit) => unit_mut(unit, snapshot).enabled = false,
        UnitOperation::Enable(unit) => unit_mut(unit, snapshot).enabled = true,
        UnitOperation::Start(unit)
        | UnitOperation::StartDependant(unit)
        | UnitOperation::TryStart(unit) => {
            start_unit(unit, snapshot);
        }
        UnitOperation::Stop(unit) => stop_with_parts(unit, snapshot),
        UnitOperation::StopAlone(unit) => stop_unit(unit, snapshot),
        UnitOperation::Restart(unit) => {
            stop_with_parts(unit, snapshot);
            start_unit(unit, snapshot);
        }
        UnitOperation::Remove(unit) => {
            stop_unit(unit, snapshot);
            // A timer that `export` has written has the same name.
            if snapshot
                .units
                .remove(unit)
                .is_some_and(|it| it.schedule.is_some())
            {
                snapshot.quadlet_files.remove(&timer_of(unit));
                snapshot.units.remove(&timer_of(unit));
            }
        }
        UnitOperation::RemoveLegacyTimer(unit) => unit_mut(unit, snapshot).has_legacy_timer = false,
        UnitOperation::OrderScope(unit) => {
            let name = container_of(unit).unwrap_or_default();
            if let Some(container) = snapshot.containers.get(name) {
                snapshot.ordered_scopes.insert(container.id.clone());
            }
        }
        UnitOperation::ForgetScope(id) => {
            snapshot.ordered_scopes.remove(id);
        }
        UnitOperation::Schedule { unit, files } => {
            unit_mut(unit, snapshot).schedule = Some(Schedule::in_effect(files.clone()));
        }
        UnitOperation::Socket { unit, text } => unit_mut(unit, snapshot).socket.clone_from(text),
        UnitOperation::SwitchTimer { unit, is_on } => {
            if let Some(schedule) = &mut unit_mut(unit, snapshot).schedule {
                schedule.is_waiting = *is_on;
            }
        }
        UnitOperation::KeepDown { unit, is_kept_down } => {
            unit_mut(unit, snapshot).is_kept_down = *is_kept_down;
        }
        UnitOperation::Reload(_)
        | UnitOperation::ForgetFailure(_)
        | UnitOperation::RemoveSpareTimer(_)
        | UnitOperation::Install(_) => {}
    }
}

/// Applies a change to a resource.
pub fn of_resource(operation: &ResourceOperation, snapshot: &mut Snapshot) {
    match operation {
        ResourceOperation::Create(revision) | ResourceOperation::Rotate(revision) => {
            if let Some(resource) = revision.labelled_resource() {
                add_resource(
                    resource,
                    revision.contents.get(OWN_VALUE).cloned(),
                    snapshot,
                );
            }
        }
        ResourceOperation::Restore { resource, content } => {
            add_resource(Resource::clone(resource), content.clone(), snapshot);
        }
        ResourceOperation::Remove(id) => {
            snapshot.resources.remove(id);
        }
        ResourceOperation::Attach {
            container, network, ..
        } => {
            if let Some(container) = snapshot.containers.get_mut(container) {
                container.networks.push(network.clone());
            }
        }
        ResourceOperation::Detach { container, network } => {
            if let Some(container) = snapshot.containers.get_mut(container) {
                container.networks.retain(|own| own != network);
            }
        }
    }
}

/// Notes a resource that has been made.
pub(super) fn add_resource(
    resource: Resource,
    content: Option<Sensitive>,
    snapshot: &mut Snapshot,
) {
    let version = format!("planned-{}", next_moment(snapshot));
    snapshot.add_resource(Existing {
        dir: None,
        resource,
        version,
        updated: snapshot.now,
        content,
    });
}

/// Applies what a wait has seen by its end.
pub fn of_wait(wait: &Wait, snapshot: &mut Snapshot) {
    let (Wait::Job(task) | Wait::EarlierJob(task)) = wait else {
        return;
    };
    if let Some(container) = snapshot.containers.get_mut(task.revision.name()) {
        container.state = ContainerState::Exited;
        container.exit_code = task.valid_exit_codes.first().copied().unwrap_or(0).into();
    }
}

/// A moment that is later than every other in the snapshot, as a count of nanoseconds. That is also
/// more than any real container's start tick.
pub(super) fn next_moment(snapshot: &mut Snapshot) -> u64 {
    snapshot.now += TimeDelta::nanoseconds(1);
    let nanoseconds = snapshot.now.timestamp_nanos_opt().unwrap_or_default();
    nanoseconds.unsigned_abs()
}

fn create(creation: &Creation, snapshot: &mut Snapshot) {
    let revision = &creation.revision;
    for delivery in deliveries(revision) {
        if delivery.is_lasting_copy() {
            add_resource(
                delivery.copy_for(revision.name()),
                delivery.content,
                snapshot,
            );
        }
    }
    let labels = Blueprint::new(revision, &creation.name, &snapshot.realm).labels();
    let labels = Labels {
        holder: start_first::holder_name(&revision.definition),
        ..Labels::from_labels(labels)
    };
    let container = Container {
        id: format!("planned-{}", next_moment(snapshot)),
        name: creation.name.clone(),
        image_id: revision.image_id.clone(),
        networks: revision.definition.settings.networks().cloned().collect(),
        created: snapshot.now,
        labels,
        ..Container::default()
    };
    snapshot
        .volumes
        .insert(container.id.clone(), Volumes::new());
    snapshot.containers.insert(creation.name.clone(), container);
}

fn start(name: &str, snapshot: &mut Snapshot) {
    let moment = next_moment(snapshot);
    let Some(container) = snapshot.containers.get_mut(name) else {
        return;
    };
    if !container.is_live() {
        container.start_tick = Some(moment);
        container.started = snapshot.now;
    }
    container.state = ContainerState::Running;
}

fn stop(name: &str, snapshot: &mut Snapshot) {
    if let Some(container) = snapshot.containers.get_mut(name)
        && container.is_live()
    {
        container.state = ContainerState::Exited;
    }
}

/// A unit, which need not have been known.
pub(super) fn unit_mut<'a>(unit: &str, snapshot: &'a mut Snapshot) -> &'a mut Unit {
    snapshot.units.entry(unit.to_owned()).or_default()
}

fn start_unit(unit: &str, snapshot: &mut Snapshot) {
    if snapshot.is_generated(unit) && snapshot.unit(unit).text.is_none() {
        unit_mut(unit, snapshot).state = UnitState::Active;
        return;
    }
    // Of the others, the snapshot has only the containers' units.
    let Some(name) = container_of(unit) else {
        return;
    };
    if snapshot.unit(unit).is_kept_down {
        return;
    }
    let container = snapshot.containers.get(name);
    let state = if container.is_some_and(|found| found.state != ContainerState::Broken) {
        start(name, snapshot);
        UnitState::Active
    } else {
        UnitState::Restarting
    };
    let unit = unit_mut(unit, snapshot);
    unit.state = state;
    unit.loaded = true;
    unit.restarts = 0;
    unit.failure = None;
}

fn stop_with_parts(unit: &str, snapshot: &mut Snapshot) {
    for part in snapshot.parts_of(unit) {
        stop_unit(&part, snapshot);
    }
    stop_unit(unit, snapshot);
}

fn stop_unit(unit: &str, snapshot: &mut Snapshot) {
    if snapshot.unit(unit).state.is_down() {
        return;
    }
    unit_mut(unit, snapshot).state = UnitState::Inactive;
    stop(container_of(unit).unwrap_or_default(), snapshot);
}
