//! What goes when a Quadlet unit is removed.

use std::collections::BTreeSet;
use std::rc::Rc;

use super::{drift, files};
use crate::host::unit::UnitState;
use crate::observe::Snapshot;
use crate::plan::action::Action;
use crate::plan::entry_plan::{Plan, Summary};
use crate::plan::operation::{Operations, QuadletOperation, ResourceOperation, UnitOperation};
use crate::plan::reason::Reason;
use crate::plan::removal::end_transaction;
use crate::spec::definition::Kind;
use crate::spec::quadlet::volumes::KeptVolumes;
use crate::spec::quadlet::{File, Files, Quadlet, UNSEEDED, paths};
use crate::spec::resource::ResourceKind;
use crate::state::Record;

/// An installed Quadlet file that names this one or its container, and could not start without it.
pub fn user_of<'a>(
    quadlet: &Quadlet,
    going: impl Fn(&str) -> bool,
    snapshot: &'a Snapshot,
) -> Option<&'a str> {
    let user = snapshot.state.all_records().find(|record| {
        record.definition().quadlet().is_some_and(|other| {
            let is_guest = quadlet
                .runner
                .container
                .as_deref()
                .is_some_and(|name| other.hosts().contains(&name));
            (is_guest || other.references.contains(&quadlet.file_name))
                && snapshot.quadlet_files.contains_key(&other.file_name)
                && !going(record.name())
        })
    });
    user.map(Record::name)
}

/// The plan that stops a unit and deletes its files. The files go last, so that an interrupted
/// removal still has a unit to stop. It has no work if neither is left.
pub fn plan(
    name: &str,
    config_id: &str,
    quadlet: &Quadlet,
    reason: Reason,
    snapshot: &Snapshot,
) -> Plan {
    let runner = &quadlet.runner;
    let unit = snapshot.unit(&runner.unit);
    let unfinished = snapshot.state.transactions.get(name);
    // One of ours that names this unit cannot start without it.
    let is_hosts = |unit: &String| snapshot.entry_of_unit(unit).is_none();
    let (mut operations, restart) = end_transaction(name, unfinished, is_hosts);
    let mut warnings = Vec::new();
    // A unit of the other format may have taken the name since.
    if unit.text.is_none() && snapshot.quadlet_files.contains_key(&quadlet.file_name) {
        operations.append(files::close_socket(runner));
    }
    if unit.text.is_none() && (!unit.state.is_down() || unit.state == UnitState::Failed) {
        operations.add(QuadletOperation::Stop {
            runner: runner.clone(),
            is_alone: true,
        });
    }
    if unit.text.is_none() && unit.is_kept_down {
        operations.add(UnitOperation::KeepDown {
            unit: runner.unit.clone(),
            is_kept_down: false,
        });
    }
    let deletions = files::install(name, &runner.unit, &Files::new(), snapshot);
    if let Some(id) = runner
        .resource_id()
        .filter(|id| snapshot.resources.contains_key(id))
        && !deletions.is_empty()
    {
        let is_wanted = snapshot.wanted_resources.contains(&id)
            && !snapshot.claimed_by_quadlets.contains(&runner.unit);
        if id.kind == ResourceKind::Volume {
            warnings.push(format!(
                "{id} is kept with its data: `podman volume rm {}` deletes that",
                id.name
            ));
        } else if let Some(user) = snapshot.attached_to(&id.name).next() {
            warnings.push(format!("{id} is kept, because {} is attached", user.name));
        } else if !is_wanted {
            operations.add(ResourceOperation::Remove(id));
        }
    }
    let record = snapshot.state.record(config_id, name);
    if let Some((record, base)) = record
        .zip(quadlet.base.as_ref())
        .filter(|_| !deletions.is_empty())
    {
        operations.append(forwarding(record, quadlet, base, snapshot));
        let wanted = Vec::from_iter(
            snapshot
                .quadlets
                .iter()
                .filter(|(other, _)| *other != name)
                .flat_map(|(_, it)| it)
                .flat_map(|it| &it.data)
                .map(|it| &it.path),
        );
        let left = quadlet
            .data
            .iter()
            .map(|data| &data.path)
            .filter(|path| !path.ends_with(UNSEEDED) && !wanted.contains(path));
        warnings.extend(
            left.map(|path| format!("the data in {path} is kept, and returns with its file")),
        );
    }
    let kept = KeptVolumes::read(
        snapshot
            .quadlet_files
            .get(&quadlet.volumes_path())
            .filter(|_| !deletions.is_empty() || !operations.is_empty()),
    );
    for (place, volume) in kept.volumes {
        warnings.push(format!("the volume that {name} had at {place} is kept, and returns with its file or its container's name: `podman volume rm {volume}` deletes it"));
    }
    operations.append(deletions);
    operations.append(restart);

    let action = if operations.is_empty() {
        Action::None
    } else {
        Action::Remove
    };
    let mut plan = Plan::new(Summary {
        kind: Some(Kind::Quadlet),
        comparison: Some(Rc::new(drift::comparison(
            config_id, name, quadlet, snapshot,
        ))),
        ..Summary::new(name, config_id, action, reason)
    });
    plan.warnings = warnings;
    plan.then(operations);
    plan
}

/// Leaves word of where an entry's data is, which only its installed file has said so far.
fn forwarding(record: &Record, quadlet: &Quadlet, base: &str, snapshot: &Snapshot) -> Operations {
    let folder = quadlet.folder();
    let given = snapshot.state.step_of(record).map(|step| step.given_dir());
    let dirs = BTreeSet::from_iter(given.into_iter().chain([record.revision.dir.as_path()]));
    let notes = dirs.into_iter().map(|dir| QuadletOperation::Install {
        unit: quadlet.runner.unit.clone(),
        path: paths::forwarding_file(dir, &folder, &snapshot.realm),
        file: Some(File::of_text(base.to_owned())),
    });
    notes.collect()
}
