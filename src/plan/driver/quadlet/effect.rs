//! What each operation on a Quadlet unit does to a snapshot when it succeeds.

use std::rc::Rc;

use super::files;
use crate::host::container::{Container, ContainerState};
use crate::host::unit::UnitState;
use crate::observe::Snapshot;
use crate::plan::effect::{add_resource, next_moment, unit_mut};
use crate::plan::operation::QuadletOperation;
use crate::spec::quadlet::{Quadlet, Role, Runner, made_image};
use crate::spec::resource::Resource;

/// Applies a change to a Quadlet unit.
pub fn apply(operation: &QuadletOperation, snapshot: &mut Snapshot) {
    match operation {
        QuadletOperation::Install { path, file, .. } => {
            snapshot.quadlet_files.remove(path);
            snapshot
                .quadlet_files
                .extend(file.clone().map(|file| (path.clone(), file)));
        }
        QuadletOperation::SetAside { path, .. } => {
            snapshot.quadlet_files.remove(path);
        }
        QuadletOperation::Prepare(_)
        | QuadletOperation::Seed(_)
        | QuadletOperation::KeepVolumes(_)
        | QuadletOperation::AwaitWave { .. } => {}
        QuadletOperation::MatchInputs(revision) => {
            if let Some(quadlet) = revision.definition.quadlet() {
                snapshot.quadlet_files.remove(&quadlet.inputs_path());
            }
        }
        // One reload loads every file that is installed.
        QuadletOperation::Load(unit) => {
            let installed = snapshot.installed_quadlets();
            let mut units = Vec::from_iter(installed.map(|it| it.runner.unit.clone()));
            units.push(unit.clone());
            for unit in units {
                unit_mut(&unit, snapshot).loaded = true;
            }
        }
        QuadletOperation::Start { runner, .. } => {
            start_runner(runner, snapshot);
            // What a build or a pull gives is not known ahead, and may be new to its users.
            let maker = snapshot.quadlets_of(&runner.unit).next().cloned();
            if let Some(maker) = maker
                && let Some(name) = made_image(maker.form, &maker.document_in(&maker.files))
            {
                let id = format!("planned-{}", next_moment(snapshot));
                snapshot.images.insert(name.to_owned(), id);
            }
        }
        QuadletOperation::Stop { runner, .. } => stop_runner(runner, snapshot),
    }
}

/// A generated service has stopped along with another unit. A real run sees that for itself.
pub fn stop_service(unit: &str, snapshot: &mut Snapshot) {
    let pin = files::missing_pin(unit, true, snapshot);
    snapshot.quadlet_files.extend(pin);
    for quadlet in installed_services(snapshot)
        .iter()
        .filter(|it| it.runner.unit == unit)
    {
        stop_runner(&quadlet.runner, snapshot);
    }
}

/// A generated service that is down starts on the image that its name means now, unless it is pinned.
pub fn start_service(unit: &str, snapshot: &mut Snapshot) {
    let Some(quadlet) = installed_services(snapshot)
        .into_iter()
        .find(|it| it.runner.unit == unit)
    else {
        return;
    };
    if snapshot
        .container_of(&quadlet.runner)
        .is_some_and(Container::is_live)
    {
        return;
    }
    let pin = files::missing_pin(unit, false, snapshot);
    snapshot.quadlet_files.extend(pin);
    stop_runner(&quadlet.runner, snapshot);
    start_runner(&quadlet.runner, snapshot);
    let record = snapshot.state.quadlet_named(unit);
    let image = record
        .and_then(|it| snapshot.images.get(it.definition().image()?))
        .cloned();
    if !snapshot.quadlet_files.contains_key(&quadlet.pin_path())
        && let Some(container) = quadlet
            .runner
            .container
            .as_ref()
            .and_then(|it| snapshot.containers.get_mut(it))
    {
        container.image_id = image.unwrap_or_default();
    }
}

fn installed_services(snapshot: &Snapshot) -> Vec<Rc<Quadlet>> {
    snapshot
        .installed_quadlets()
        .filter(|it| it.runner.role == Role::Service)
        .cloned()
        .collect()
}

fn stop_runner(runner: &Runner, snapshot: &mut Snapshot) {
    unit_mut(&runner.unit, snapshot).state = UnitState::Inactive;
    if let Some(name) = snapshot.container_of(runner).map(|one| one.name.clone()) {
        snapshot.containers.remove(&name);
    }
    // A pod's own containers go with its unit too.
    if runner.container.is_none() {
        snapshot
            .containers
            .retain(|_, it| it.labels.unit.as_ref() != Some(&runner.unit));
    }
}

fn start_runner(runner: &Runner, snapshot: &mut Snapshot) {
    let unit = unit_mut(&runner.unit, snapshot);
    unit.state = UnitState::Active;
    unit.restarts = 0;
    unit.failure = None;
    if let Some(id) = runner
        .resource_id()
        .filter(|id| !snapshot.resources.contains_key(id))
    {
        add_resource(Resource::new(id), None, snapshot);
    }
    if let Some(name) = &runner.container
        && runner.role == Role::Service
        && snapshot.container_of(runner).is_none()
    {
        let mut container = Container {
            id: format!("planned-{}", next_moment(snapshot)),
            name: name.clone(),
            state: ContainerState::Running,
            started: snapshot.now,
            ..Container::default()
        };
        container.labels.unit = Some(runner.unit.clone());
        snapshot.containers.insert(name.clone(), container);
    }
}
