//! How what runs differs from a Quadlet file, whatever has been copied to the node.

use std::collections::BTreeSet;

use crate::host::container::Container;
use crate::host::unit::UnitState;
use crate::observe::Snapshot;
use crate::plan::entry_plan::Comparison;
use crate::spec::definition::Definition;
use crate::spec::quadlet::{
    Files, Form, Quadlet, Role, Runner, entry_name, is_addition, is_drop_in_for,
};
use crate::spec::step::Step;
use crate::spec::values::{Scalar, Subnet};

/// Whether its container was created by another command than this file gives. That is known only of
/// one that is not on record, and not where somebody else's drop-in has a say.
pub fn runs_other_command(quadlet: &Quadlet, snapshot: &Snapshot) -> bool {
    let container = snapshot.witness_of(quadlet);
    let found = container.and_then(|container| snapshot.created_by.get(&container.id));
    let is_other = found.and_then(|found| quadlet.command.has_created(found)) == Some(false);
    is_other
        && !snapshot.quadlet_files.keys().any(|path| {
            is_drop_in_for(path, &quadlet.file_name) && !quadlet.files.contains_key(path)
        })
}

/// Whether its container is known to have been created by this very file's command.
pub fn runs_its_command(quadlet: &Quadlet, snapshot: &Snapshot) -> bool {
    let container = snapshot.container_of(&quadlet.runner);
    let found = container.and_then(|container| snapshot.created_by.get(&container.id));
    found.and_then(|found| quadlet.command.has_created(found)) == Some(true)
}

/// A drop-in that reaches it, and is none of its stack's.
pub fn foreign_drop_in(quadlet: &Quadlet, snapshot: &Snapshot) -> Option<String> {
    let (path, file) = snapshot.quadlet_files.iter().find(|(path, _)| {
        is_drop_in_for(path, &quadlet.file_name)
            && !quadlet.files.contains_key(*path)
            && !is_addition(path)
    })?;
    Some(file.location(path, &snapshot.realm))
}

/// The drop-ins that have been put beside a file that is managed in place, and that no run has applied.
pub fn added_drop_ins(quadlet: &Quadlet, snapshot: &Snapshot) -> Files {
    let Some(own) = quadlet
        .files
        .get(&quadlet.file_name)
        .filter(|_| quadlet.is_in_place)
    else {
        return Files::new();
    };
    let is_applied = |path: &String| {
        let mut applied = snapshot
            .state
            .all_records()
            .filter_map(|it| it.definition().quadlet());
        applied.any(|it| it.files.contains_key(path))
    };
    let added = snapshot.quadlet_files.iter().filter(|(path, file)| {
        file.dir == own.dir
            && is_drop_in_for(path, &quadlet.file_name)
            && !is_addition(path)
            && !is_applied(path)
    });
    added
        .map(|(path, file)| (path.clone(), file.clone()))
        .collect()
}

/// Whether its network lacks a subnet that the file gives. Podman keeps a network that exists.
pub fn has_other_subnet(quadlet: &Quadlet, snapshot: &Snapshot) -> bool {
    let id = quadlet.runner.resource_id();
    let Some(found) = id.and_then(|id| snapshot.resources.get(&id)) else {
        return false;
    };
    let written = quadlet.command.values(&["--subnet"]).into_iter();
    let mut wanted = written.filter_map(Subnet::read);
    // A rehearsal does not know the subnets of a network that it has made.
    !found.resource.subnet.is_empty()
        && wanted.any(|subnet| !found.resource.subnet.contains(&subnet))
}

/// Whether it is as a start leaves it. A network or a volume needs only to exist.
pub fn is_up(quadlet: &Quadlet, snapshot: &Snapshot) -> bool {
    let runner = &quadlet.runner;
    if let Some(id) = runner.resource_id() {
        return snapshot.resources.contains_key(&id);
    }
    let is_active = snapshot.unit(&runner.unit).state == UnitState::Active;
    if runner.role != Role::Service || runner.container.is_none() {
        return is_active;
    }
    is_active
        && snapshot
            .container_of(runner)
            .is_some_and(|one| one.is_running())
}

/// Its container, unless that has only just followed a crash. Its image is then nothing to go back
/// to.
pub fn steady_container<'a>(runner: &Runner, snapshot: &'a Snapshot) -> Option<&'a Container> {
    let restarts = snapshot.unit(&runner.unit).restarts;
    let container = snapshot.container_of(runner);
    container.filter(|one| one.is_live() && !(restarts > 0 && one.has_just_started(snapshot.now)))
}

/// The applied services that have failed, or that systemd keeps starting again.
pub fn failing_units(snapshot: &Snapshot) -> BTreeSet<String> {
    let records = snapshot.state.all_records();
    let runners = records.filter_map(|record| record.definition().runner());
    runners
        .filter(|runner| runner.role == Role::Service && runner.container.is_some())
        .filter(|runner| {
            let unit = snapshot.unit(&runner.unit);
            unit.restarts > 0 || matches!(unit.state, UnitState::Restarting | UnitState::Failed)
        })
        .filter(|runner| steady_container(runner, snapshot).is_none())
        .map(|runner| runner.unit.clone())
        .collect()
}

/// A container on a file's network that would not go when the network's unit stops, and so would
/// keep Podman from making that network again.
pub fn clinging_to<'a>(quadlet: &Quadlet, snapshot: &'a Snapshot) -> Option<&'a Container> {
    let id = quadlet.runner.resource_id()?;
    // The next reload cuts the ties of a unit whose file has been renamed or deleted in place.
    let has_file = |unit: &str| {
        snapshot
            .installed_quadlets()
            .any(|it| it.runner.unit == unit)
    };
    let stops_with_it = |unit: &String| {
        snapshot.unit(unit).loaded && has_file(unit) && names(unit, &quadlet.file_name, snapshot)
    };
    let mut containers = snapshot.containers.values();
    containers.find(|one| {
        one.is_attached_to(&id.name) && !one.labels.unit.as_ref().is_some_and(stops_with_it)
    })
}

/// Whether an applied unit names this file, itself or through its pod.
pub fn names(unit: &str, file_name: &str, snapshot: &Snapshot) -> bool {
    let references_of = |name: &str| {
        let record = snapshot.state.quadlet_named(name);
        let quadlet = record.and_then(|record| record.definition().quadlet());
        quadlet.into_iter().flat_map(|one| &one.references)
    };
    let pods = references_of(unit).filter(|name| name.ends_with(".pod"));
    let pods: Vec<String> = pods.filter_map(|name| entry_name(name)).collect();
    references_of(unit)
        .chain(pods.iter().flat_map(|pod| references_of(pod)))
        .any(|name| name == file_name)
}

/// What is installed and what runs of a Quadlet file.
pub fn comparison(
    config_id: &str,
    name: &str,
    quadlet: &Quadlet,
    snapshot: &Snapshot,
) -> Comparison {
    let record = snapshot.state.record(config_id, name);
    let applied = record.and_then(|record| record.definition().quadlet());
    let files = &snapshot.quadlet_files;
    let mut keys = quadlet.keys_in(files);
    keys.extend(applied.unwrap_or(quadlet).shape_in(files));
    Comparison {
        quadlet: files.contains_key(&quadlet.file_name).then_some(keys),
        settings: record.map(|record| record.definition().settings.clone()),
        image_id: snapshot
            .container_of(&quadlet.runner)
            .map(|one| one.image_id.clone()),
        digests: record
            .map(|record| record.revision.digests.clone())
            .unwrap_or_default(),
        config_hash: record.and_then(|record| record.revision.config_hash.clone()),
        ..Comparison::default()
    }
}

/// The entries of a step that name this one, if it is a pod or a volume.
pub fn members_of<'a>(pod: &Definition, step: &'a Step) -> Vec<&'a Definition> {
    let pod = pod
        .quadlet()
        .filter(|it| matches!(it.form, Form::Pod | Form::Volume));
    let is_member = |it: &&Definition| {
        it.quadlet()
            .zip(pod)
            .is_some_and(|(own, pod)| own.references.contains(&pod.file_name))
    };
    step.definitions.iter().filter(is_member).collect()
}
