//! Which files a Quadlet unit is to have, and how those on the node get there.

use std::collections::BTreeSet;

use crate::observe::Snapshot;
use crate::plan::operation::{Operations, QuadletOperation, UnitOperation};
use crate::spec::quadlet::{Files, Form, Quadlet, Runner, is_socket};
use crate::spec::revision::Revision;
use crate::spec::unit_file;

/// A revision's files as they are installed. With `pins`, they name its very image, if its name has
/// come to mean another.
pub fn of_revision(
    revision: &Revision,
    quadlet: &Quadlet,
    pins: bool,
    snapshot: &Snapshot,
) -> Files {
    let name = revision.definition.image();
    let id = &revision.image_id;
    let has_moved = name.is_some_and(|name| snapshot.images.get(name) != Some(id));
    let pinned = (pins && has_moved && !id.is_empty()).then_some(id.as_str());
    quadlet.files_to_install(revision.config_hash.as_deref(), pinned)
}

/// What the node has at the paths of any version of an entry's files.
pub fn installed(name: &str, snapshot: &Snapshot) -> Files {
    let mut found = Files::new();
    for quadlet in snapshot.quadlets.get(name).into_iter().flatten() {
        for path in quadlet.files.keys().cloned().chain([quadlet.pin_path()]) {
            let mut file = snapshot.quadlet_files.get(&path).cloned();
            // A definition's socket may have the same name.
            file.take_if(|file| is_socket(&path) && unit_file::is_ours(&file.content.text()));
            found.extend(file.map(|file| (path, file)));
        }
    }
    found
}

/// Whether another entry has this file too, as several may have one drop-in.
fn is_shared(path: &str, name: &str, snapshot: &Snapshot) -> bool {
    let others = snapshot
        .state
        .all_records()
        .filter(|one| one.name() != name);
    let mut quadlets = others.filter_map(|record| record.definition().quadlet());
    quadlets.any(|one| {
        one.files.contains_key(path) && snapshot.quadlet_files.contains_key(&one.file_name)
    })
}

/// The operations that leave an entry with exactly these files. The Quadlet file itself is written
/// after all that it needs, and is deleted before.
pub fn install(name: &str, unit: &str, wanted: &Files, snapshot: &Snapshot) -> Operations {
    let mut writes = Vec::new();
    for (path, file) in wanted {
        let found = snapshot.quadlet_files.get(path);
        if found.is_none_or(|found| found.content != file.content) {
            writes.push((path.clone(), Some(file.clone())));
        }
    }
    writes.sort_by_key(|(path, _)| Form::split(path).is_some());
    let mut spare = Vec::from_iter(installed(name, snapshot).into_keys());
    spare.retain(|path| !wanted.contains_key(path) && !is_shared(path, name, snapshot));
    // While the unit stays, only `MatchInputs` knows whether it needs this.
    let versions = snapshot
        .quadlets
        .get(name)
        .into_iter()
        .flatten()
        .filter(|_| wanted.is_empty());
    let drop_ins = BTreeSet::from_iter(versions.map(|it| it.inputs_path()));
    spare.extend(
        drop_ins
            .into_iter()
            .filter(|it| snapshot.quadlet_files.contains_key(it)),
    );
    spare.sort_by_key(|path| Form::split(path).is_none());

    let mut operations = Operations::default();
    for (path, file) in writes
        .into_iter()
        .chain(spare.into_iter().map(|path| (path, None)))
    {
        operations.add(QuadletOperation::Install {
            unit: unit.to_owned(),
            path,
            file,
        });
    }
    operations
}

/// The same, and then the reload if the unit needs one.
pub fn install_and_load(name: &str, unit: &str, wanted: &Files, snapshot: &Snapshot) -> Operations {
    let mut operations = install(name, unit, wanted, snapshot);
    if !operations.is_empty() || !snapshot.unit(unit).loaded {
        operations.add(QuadletOperation::Load(unit.to_owned()));
    }
    operations
}

/// Has systemd stop listening for a unit. It comes before the unit's stop, which the next client
/// would otherwise undo.
pub fn close_socket(runner: &Runner) -> Operations {
    let stop = runner.socket.clone().map(UnitOperation::StopAlone);
    Operations(Vec::from_iter(stop.map(Into::into)))
}
