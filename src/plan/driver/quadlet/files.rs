//! Which files a Quadlet unit is to have, and how those on the node get there.

use std::collections::BTreeSet;
use std::path::Path;
use std::rc::Rc;

use super::drift;
use crate::observe::Snapshot;
use crate::plan::operation::{Operations, QuadletOperation, UnitOperation};
use crate::spec::quadlet::{
    File, Files, Form, Quadlet, Runner, drop_in_dirs, form_of, installed_path, is_addition,
    is_drop_in_for, pin,
};
use crate::spec::revision::Revision;
use crate::spec::step::Step;
use crate::spec::unit_file;
use crate::state::Former;

/// The files for a return to a revision. They name its very image, if they might get another otherwise.
pub fn to_return_to(revision: &Revision, quadlet: &Quadlet, snapshot: &Snapshot) -> Files {
    let id = &revision.image_id;
    let name = revision.definition.image();
    let may_differ = name
        .is_some_and(|name| snapshot.images.get(name) != Some(id) || quadlet.may_change_image());
    quadlet.files_to_install(
        revision.config_hash.as_deref(),
        (may_differ && !id.is_empty()).then_some(id),
    )
}

/// What an installed unit was applied as, unless it is being replaced. Nor if it has been edited in place: nobody has
/// written that file for the old image or the old inputs, and a database could start on an empty volume.
pub fn settled_revision(unit: &str, snapshot: &Snapshot) -> Option<Rc<Revision>> {
    let record = snapshot.state.quadlet_named(unit)?;
    let is_settled = !snapshot.state.transactions.contains_key(record.name())
        && snapshot.unit(unit).loaded
        && !snapshot.is_edited_in_place(record.definition().quadlet()?);
    is_settled.then(|| Rc::clone(&record.revision))
}

/// The pin without which an applied unit's next start would take another image with no gate, with its path. That
/// image's name has moved, or is about to go back since the image has failed elsewhere.
/// The next start of a unit with `AutoUpdate=` is left to Podman, unless a run `is_stopping` it.
pub fn missing_pin(unit: &str, is_stopping: bool, snapshot: &Snapshot) -> Option<(String, File)> {
    let revision = settled_revision(unit, snapshot)?;
    let quadlet = revision.definition.quadlet()?;
    let named = snapshot.images.get(revision.definition.image()?)?;
    let running = drift::steady_container(&quadlet.runner, snapshot).map(|it| &it.image_id);
    let id = running.unwrap_or(&revision.image_id);
    let is_leaving = !revision.definition.stays_up() && snapshot.state.has_rejected_image(id);

    let is_due = (named != id || (is_leaving && snapshot.state.follows_images()))
        && !id.is_empty()
        && (!quadlet.updates_itself()
            || (is_stopping && running.is_some())
            || snapshot.state.has_rejected_image(named))
        && !snapshot.quadlet_files.contains_key(&quadlet.pin_path());
    is_due.then(|| (quadlet.pin_path(), pin(id)))
}

/// The files that a step wants for a revision.
pub fn wanted(step: &Step, revision: &Revision, quadlet: &Quadlet, snapshot: &Snapshot) -> Files {
    let is_as_it_was = quadlet.may_change_image()
        && step.is_bystander(revision.name())
        && !snapshot.quadlet_files.contains_key(&quadlet.pin_path());
    if step.goal.goes_back() && !is_as_it_was {
        return to_return_to(revision, quadlet, snapshot);
    }
    quadlet.files_to_install(revision.config_hash.as_deref(), None)
}

/// What the node has at the paths of any version of an entry's files.
pub fn installed(name: &str, snapshot: &Snapshot) -> Files {
    let mut found = Files::new();
    for quadlet in snapshot.quadlets.get(name).into_iter().flatten() {
        for path in quadlet.files.keys().cloned().chain([quadlet.pin_path()]) {
            let mut file = snapshot.quadlet_files.get(&path).cloned();
            // A definition's socket may have the same name.
            // So may a mask, which stays for as long as what it hides.
            file.take_if(|file| {
                form_of(&path).is_some() && unit_file::is_ours(&file.content.text())
            });
            found.extend(file.map(|file| (path, file)));
        }
    }
    found
}

/// Whether another entry has this file too, as several may have one template.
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

/// Whether some container can write to this path. An earlier version may have brought it along.
fn is_data(path: &str, snapshot: &Snapshot) -> bool {
    let location = installed_path(path, &snapshot.realm);
    let mut data = snapshot.quadlets.values().flatten().flat_map(|it| &it.data);
    form_of(path).is_none() && data.any(|data| Path::new(&location).starts_with(&data.path))
}

/// Whether a file on the node will do for one that is wanted. One that is managed in place keeps
/// its mode and its line ends.
fn will_do(found: &File, wanted: &File, is_in_place: bool) -> bool {
    if is_in_place {
        return found.content.text().replace("\r\n", "\n")
            == wanted.content.text().replace("\r\n", "\n");
    }
    found.content == wanted.content
        && found.mode == wanted.mode
        && (wanted.owner.is_none() || found.owner == wanted.owner)
}

/// Whether the node has this file elsewhere now, where its relative paths lead astray.
pub fn has_left_home(path: &str, file: &File, snapshot: &Snapshot) -> bool {
    let found = snapshot.quadlet_files.get(path);
    found.is_some_and(|it| it.dir != file.dir)
        && snapshot
            .left_homes
            .contains(&file.location(path, &snapshot.realm))
}

/// The operations that leave an entry with exactly these files. The unit file itself is written
/// after all that it needs, and is deleted before. A file of the user's own is only ever renamed.
pub fn install(name: &str, unit: &str, wanted: &Files, snapshot: &Snapshot) -> Operations {
    let versions = snapshot.quadlets.get(name).map_or(&[][..], Vec::as_slice);
    let is_users = |path: &str| {
        !is_addition(path)
            && versions
                .iter()
                .any(|it| it.is_in_place && it.is_unit_file(path))
    };
    // An earlier release took what lay beside such a file for its own copies.
    let is_in_place = versions.iter().any(|it| it.is_in_place);
    let is_untouchable = |path: &str| {
        is_data(path, snapshot)
            || (is_in_place && form_of(path).is_none() && !path.starts_with('/'))
    };
    let mut writes = Vec::new();
    for (path, file) in wanted.iter().filter(|(path, _)| !is_untouchable(path)) {
        let found = snapshot.quadlet_files.get(path);
        if has_left_home(path, file, snapshot)
            || !found.is_some_and(|found| will_do(found, file, is_users(path)))
        {
            writes.push((path.clone(), Some(file.clone())));
        }
    }
    writes.sort_by_key(|(path, _)| Form::split_any(path).is_some());

    let mut spare = Vec::from_iter(installed(name, snapshot).into_keys());
    spare.retain(|path| !wanted.contains_key(path) && !is_untouchable(path));
    let masks = if wanted.is_empty() {
        Vec::new()
    } else {
        masks(&spare, wanted, name, versions, snapshot)
    };
    spare.retain(|path| match is_users(path) {
        // Without their unit, drop-ins do no harm.
        true => !wanted.is_empty() || Form::split(path).is_some(),
        false => !is_shared(path, name, snapshot) && masks.iter().all(|(mask, _)| mask != path),
    });
    // While the unit stays, only `MatchInputs` knows whether it needs this.
    let drop_ins = BTreeSet::from_iter(
        versions
            .iter()
            .filter(|_| wanted.is_empty())
            .map(|it| it.inputs_path()),
    );
    spare.extend(
        drop_ins
            .into_iter()
            .filter(|it| snapshot.quadlet_files.contains_key(it)),
    );
    spare.sort_by_key(|path| Form::split_any(path).is_none());

    // A file may have become a directory, or a directory a file.
    let is_in_the_way = |path: &String| {
        wanted
            .keys()
            .any(|it| Path::new(it).starts_with(path) || Path::new(path).starts_with(it))
    };
    let (first, last): (Vec<_>, Vec<_>) = spare
        .into_iter()
        .map(|path| (path, None))
        .partition(|(path, _)| is_in_the_way(path));
    let mut operations = Operations::default();
    for (path, file) in [first, masks, writes, last].concat() {
        let unit = unit.to_owned();
        let users = snapshot
            .quadlet_files
            .get(&path)
            .filter(|_| is_users(&path));
        let stays = file
            .as_ref()
            .is_none_or(|it| !has_left_home(&path, it, snapshot));
        if let Some(found) = users {
            let ending = if wanted.is_empty() {
                "removed"
            } else {
                "rejected"
            };
            let location = found.location(&path, &snapshot.realm);
            operations.add(QuadletOperation::SetAside {
                unit: unit.clone(),
                path: path.clone(),
                location,
                ending,
                next: file.clone().filter(|_| stays),
            });
        }
        let dir = users.filter(|_| stays).map(|found| found.dir.clone());
        let file = file.map(|file| File {
            dir: dir.unwrap_or(file.dir.clone()),
            ..file
        });
        if users.is_none() || file.is_some() {
            operations.add(QuadletOperation::Install { unit, path, file });
        }
    }
    operations
}

/// Empty drop-ins in the place of those that a unit no longer has, where the node has a shared one
/// of the same name that would reach it instead.
fn masks(
    spare: &[String],
    wanted: &Files,
    name: &str,
    versions: &[Rc<Quadlet>],
    snapshot: &Snapshot,
) -> Vec<(String, Option<File>)> {
    let Some(quadlet) = versions
        .iter()
        .find(|it| !it.is_in_place && wanted.contains_key(&it.file_name))
    else {
        return Vec::new();
    };
    let mut masks = Vec::new();
    for path in spare
        .iter()
        .filter(|path| is_drop_in_for(path, &quadlet.file_name))
    {
        let (_, base_name) = path.split_once('/').unwrap_or_default();
        let dirs = drop_in_dirs(&quadlet.file_name).into_iter();
        let namesakes = Vec::from_iter(dirs.map(|dir| format!("{dir}/{base_name}")));
        let stays = |it: &String| {
            snapshot.quadlet_files.contains_key(it)
                && (!spare.contains(it) || is_shared(it, name, snapshot))
        };
        let mask = File::of_text(format!("{}\n", unit_file::HEADER.trim_end()));
        let is_masked = snapshot
            .quadlet_files
            .get(&namesakes[0])
            .is_some_and(|it| it.content == mask.content);
        if namesakes[1..].iter().any(stays)
            && namesakes.iter().all(|it| !wanted.contains_key(it))
            && !is_masked
        {
            masks.push((namesakes[0].clone(), Some(mask)));
        }
    }
    masks
}

/// The operations that seed the data that the node may lack.
pub fn seed(quadlet: &Quadlet) -> Operations {
    let seeded = quadlet.data.iter().filter(|data| data.seed.is_some());
    seeded.cloned().map(QuadletOperation::Seed).collect()
}

/// The same, and then the reload if the unit needs one.
pub fn install_and_load(name: &str, unit: &str, wanted: &Files, snapshot: &Snapshot) -> Operations {
    let mut operations = install(name, unit, wanted, snapshot);
    if !operations.is_empty() || !snapshot.unit(unit).loaded {
        await_wave(&mut operations, false);
        operations.add(QuadletOperation::Load(unit.to_owned()));
    }
    operations
}

/// Has systemd stop listening for a unit. It comes before the unit's stop, which the next client
/// would otherwise undo.
pub fn close_socket(runner: &Runner) -> Operations {
    runner
        .sockets
        .iter()
        .cloned()
        .map(UnitOperation::StopAlone)
        .collect()
}

/// The operations that put a unit's former files back, however many of `tried` were written.
pub fn restore(name: &str, old: &Former, tried: &Files, snapshot: &Snapshot) -> Operations {
    let mut after = snapshot.clone();
    after.quadlet_files.extend(tried.clone());
    install(name, &old.runner.unit, &old.files, &after)
}

/// Has a turn that has written files wait for the rest of its wave, before its reload. Nothing may be
/// down meanwhile that was up.
pub fn await_wave(written: &mut Operations, may_give_up: bool) {
    if !written.is_empty() {
        written.add(QuadletOperation::AwaitWave { may_give_up });
    }
}
