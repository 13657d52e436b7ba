//! What on the node is in the way of a Quadlet unit.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use super::decide::Unit;
use super::limits;
use super::predecessor::predecessor;
use crate::plan::decide::has_moved_here;
use crate::plan::inventory;
use crate::plan::reason::{Holder, Reason, Shown};
use crate::spec::definition::Definition;
use crate::spec::footprint::Footprint;
use crate::spec::quadlet::volumes::KeptVolumes;
use crate::spec::quadlet::{Form, Quadlet, Seed};
use crate::spec::step::stack_dir;
use crate::spec::unit_file;
use crate::spec::values::{Mount, MountSource};
use crate::state::{Predecessor, Record};

impl Unit<'_> {
    /// Why it cannot be applied at all, if it cannot.
    pub(super) fn conflict(&self) -> Option<Reason> {
        let subject = self.subject;
        let unit = subject.unit();
        let runner = &self.quadlet.runner;
        if self.quadlet.form.is_generated() && self.quadlet.command.words.is_empty() {
            return Some(Reason::NoQuadlet);
        }
        if let Some(obstacle) = limits::of_podman(subject.snapshot) {
            return Some(Reason::NotAllowed(obstacle));
        }
        if unit.masked {
            return Some(Reason::masked(runner.unit.clone(), &subject.snapshot.realm));
        }
        if let Some(path) = &unit.outranked_by {
            return Some(Reason::Outranked(Shown(path.clone())));
        }
        let mut data = self.quadlet.data.iter();
        if let Some(old) = data.find_map(|data| subject.snapshot.stranded_data.get(&data.path)) {
            return Some(Reason::DataElsewhere(old.clone()));
        }
        if let Some(reason) = self
            .place_conflict()
            .or_else(|| self.pod_conflict())
            .or_else(|| self.moved_mount())
        {
            return Some(reason);
        }
        let predecessor = predecessor(self.quadlet, subject.snapshot);
        let is_shadowed = unit.text.is_some() || unit.schedule.is_some();
        if is_shadowed
            && predecessor
                .as_ref()
                .is_none_or(|old| old.unit != runner.unit || old.unit_text.is_none())
        {
            return Some(Reason::Shadowed {
                unit: runner.unit.clone(),
                dir: subject.snapshot.realm.unit_dir.clone(),
            });
        }
        if let Some(reason) = self.name_conflict() {
            return Some(reason);
        }
        if let Some(reason) = predecessor.as_ref().and_then(|old| self.lost_ids(old)) {
            return Some(reason);
        }
        if subject.step.options.take_over || subject.step.goal.goes_back() {
            return None;
        }
        predecessor
            .and_then(|old| self.predecessor_conflict(&old))
            .or_else(|| self.ownership_conflict())
            .or_else(|| self.data_conflict())
            .or_else(|| self.left_data())
    }

    /// A pod whose file is gone stays for as long as its members name that, and they could move to this
    /// one only once it is up.
    fn pod_conflict(&self) -> Option<Reason> {
        let (step, snapshot) = (self.subject.step, self.subject.snapshot);
        if self.quadlet.form != Form::Pod || self.applied.is_some() || !step.goal.reads_files() {
            return None;
        }
        let ports = self.quadlet.published_ports();
        let mut gone = snapshot
            .state
            .all_records()
            .filter(|it| it.config_id() == step.config_id && !step.stack_defines(it.name()));
        let old = gone.find_map(|record| {
            let old = record.definition().quadlet().filter(|it| {
                it.form == Form::Pod && !snapshot.unit(&it.runner.unit).state.is_down()
            })?;
            (old.pods() == self.quadlet.pods()
                || old.published_ports().iter().any(|it| ports.contains(it)))
            .then_some(old)
        })?;
        Some(Reason::PodRenamed(old.file_name.clone()))
    }

    /// A pod and its members are replaced one after the other. So if a mount moves between the two, or to
    /// another place that only the next version of a member knows, that member would run for a
    /// while without it, and lose what it writes there.
    fn moved_mount(&self) -> Option<Reason> {
        let (step, snapshot) = (self.subject.step, self.subject.snapshot);
        let (_, old_pod) = self.applied.filter(|_| self.quadlet.form == Form::Pod)?;
        let places = |it: &Quadlet| {
            BTreeSet::from_iter(it.mounts().into_iter().map(|mount| mount.destination))
        };
        let moved = &places(old_pod) ^ &places(self.quadlet);
        let lost = &places(old_pod) - &places(self.quadlet);
        step.definitions.iter().find_map(|member| {
            let new = member
                .quadlet()
                .filter(|it| it.references.contains(&self.quadlet.file_name))?;
            let mut kept = old_pod
                .mounts()
                .into_iter()
                .filter(|it| it.source == MountSource::Anonymous);
            if let Some(mount) = kept.find(|it| places(new).contains(&it.destination)) {
                return Some(Reason::PodHasVolume {
                    place: mount.destination,
                    member: member.name.clone(),
                });
            }
            let (record, old) = snapshot.state.applied_quadlet(&member.name)?;
            let traded = (&places(old) ^ &places(new))
                .into_iter()
                .find(|it| moved.contains(it));
            let is_changing = step.goal.reads_files() && old.shape() != new.shape();
            let place = traded.or_else(|| lost.first().filter(|_| is_changing).cloned())?;
            (!inventory::is_removed(record, snapshot)).then(|| Reason::MountMoves {
                place,
                member: member.name.clone(),
            })
        })
    }

    /// Data is a copy of its relative path. To mount the original too, or in its place, would give two
    /// containers or two versions different data. What is applied so already is left as it is.
    fn data_conflict(&self) -> Option<Reason> {
        let (step, snapshot) = (self.subject.step, self.subject.snapshot);
        let (own, stack) = (self.subject.definition(), stack_dir(&step.dir));
        let had = self
            .applied
            .map(|(record, _)| record.definition().footprint().mounts());
        if had == Some(self.quadlet.mounts()) || !step.goal.reads_files() {
            return None;
        }
        let mut others = inventory::remaining_records(snapshot)
            .map(Record::definition)
            .chain(&step.definitions);
        others.find_map(|other| {
            mounts_original(own, other, stack)
                .or_else(|| mounts_original(other, own, stack))
                .or_else(|| mounts_original(other, self.applied?.0.definition(), stack))
        })
    }

    /// The data that the applied version has at some place, if this one mounts something else there.
    /// The copy is out of sight, so whoever renames or respells its path expects it to come along.
    fn left_data(&self) -> Option<Reason> {
        let (_, old) = self
            .applied
            .filter(|_| self.subject.step.goal.reads_files())?;
        let document = self.quadlet.document_in(&self.quadlet.files);
        let (mounts, realm) = (self.quadlet.mounts(), &self.subject.snapshot.realm);
        // The path as it is written. Both directories have one folder for each stack or entry.
        let written = |path: &str, dir: &str| {
            Some(PathBuf::from_iter(
                Path::new(path).strip_prefix(dir).ok()?.iter().skip(1),
            ))
        };
        old.mounts().into_iter().find_map(|had| {
            let path = had.host_path().filter(|_| !had.is_read_only())?;
            let is_copy = old
                .data
                .iter()
                .any(|it| Path::new(path).starts_with(&it.path))
                && path.starts_with(&realm.data_dir);
            // With `:ro` a path that no container has written to becomes an input.
            let is_input_now = mounts
                .iter()
                .filter(|it| it.destination == had.destination)
                .filter_map(|it| written(it.host_path()?, &realm.inputs_dir))
                .any(|it| Some(it) == written(path, &realm.data_dir));
            let is_left = !is_input_now
                && !mounts.iter().any(|it| it.overlaps(path))
                && !KeptVolumes::is_mounted_at(&had.destination, &document);
            (is_copy && is_left).then(|| Reason::LeavesData {
                copy: path.to_owned(),
                place: had.destination.clone(),
            })
        })
    }

    /// Another file of the same name that would hide this one, or that this one would hide.
    fn place_conflict(&self) -> Option<Reason> {
        let (step, snapshot) = (self.subject.step, self.subject.snapshot);
        let (name, realm) = (&self.quadlet.file_name, &snapshot.realm);
        let own = self.files.get(name).filter(|_| step.goal.reads_files())?;
        let hidden = match snapshot.quadlet_files.get(name) {
            Some(found) if found.dir.is_some() && found.dir != own.dir => {
                let location = found.location(name, realm);
                if location.starts_with(&realm.run_dir) {
                    return Some(Reason::Outranked(Shown(location.into())));
                }
                location
            }
            Some(_) => return None,
            None => self.subject.unit().packaged.as_ref()?.display().to_string(),
        };
        (!step.options.take_over).then_some(Reason::WouldHide(hidden))
    }

    /// The unit's `--replace` would remove whatever has its container's name.
    fn name_conflict(&self) -> Option<Reason> {
        let snapshot = self.subject.snapshot;
        let runner = &self.quadlet.runner;
        let holder = snapshot.containers.get(runner.container.as_ref()?)?;
        if holder.labels.flavor.is_some() || self.container.is_some() {
            return None;
        }
        let is_former = self
            .applied
            .is_some_and(|(_, old)| holder.labels.unit.as_ref() == Some(&old.runner.unit));
        match &holder.labels.unit {
            Some(unit) if !is_former && holder.is_live() => {
                Some(Reason::UnitWouldFight(unit.clone()))
            }
            Some(_) => None,
            None => {
                let manager = holder.labels.managed_by.clone();
                let reason = Reason::NameTaken(manager.map_or(Holder::Nobody, Holder::Manager));
                (!self.subject.step.options.take_over).then_some(reason)
            }
        }
    }

    /// While no container has its name, `--replace` takes that for the start of an ID.
    pub(super) fn id_conflict(&self) -> Option<Reason> {
        let name = self.quadlet.runner.container.as_ref()?;
        let mut containers = self.subject.snapshot.containers.values();
        let other = containers.find(|it| it.name != *name && it.id.starts_with(name))?;
        Some(Reason::NamedLikeId(name.clone(), other.name.clone()))
    }

    /// Podman chooses automatic IDs anew for each of a Quadlet unit's containers.
    fn lost_ids(&self, old: &Predecessor) -> Option<Reason> {
        let record = self.subject.snapshot.state.service(&old.name)?;
        let is_mapped = !self.quadlet.command.values(&["--uidmap"]).is_empty();
        let mounts = self.quadlet.mounts();
        let mount = mounts.iter().find(|it| it.needs_same_ids())?;
        (record.id_maps.is_some() && !is_mapped && self.subject.step.goal.reads_files())
            .then(|| Reason::LosesIds(mount.destination.clone()))
    }

    fn predecessor_conflict(&self, old: &Predecessor) -> Option<Reason> {
        let step = self.subject.step;
        let snapshot = self.subject.snapshot;
        let container = snapshot.containers.get(&old.name)?;
        let config_id = snapshot.config_id_of(container);
        if config_id != step.config_id
            && !has_moved_here(step, &old.name, config_id, snapshot.dir_of(container))
        {
            return Some(Reason::NameTaken(Holder::Step(config_id.to_owned())));
        }
        let record = snapshot
            .record_of(container)
            .filter(|record| record.is_service())?;
        let mounts = self.quadlet.command.values(&["-v", "--volume"]);
        let (place, _) = record.volumes.iter().flatten().find(|(place, _)| {
            !mounts
                .iter()
                .any(|mount| mount.split(':').nth(1) == Some(place))
        })?;
        Some(Reason::LosesVolume {
            name: old.name.clone(),
            place: place.clone(),
        })
    }

    /// Only what this program has installed or adopted is overwritten.
    fn ownership_conflict(&self) -> Option<Reason> {
        let step = self.subject.step;
        let snapshot = self.subject.snapshot;
        if let Some((record, _)) = self.applied
            && record.config_id() != step.config_id
            && self.is_installed()
            && !has_moved_here(
                step,
                record.name(),
                record.config_id(),
                Some(&record.revision.dir),
            )
        {
            return Some(Reason::NameTaken(Holder::Step(
                record.config_id().to_owned(),
            )));
        }
        let says_the_same = self.quadlet.keys_in(&snapshot.quadlet_files) == self.quadlet.keys();
        for (path, file) in &self.files {
            // A predecessor's socket goes with its unit.
            let is_other = snapshot.quadlet_files.get(path).is_some_and(|found| {
                found.content != file.content && !unit_file::is_ours(&found.content.text())
            });
            let is_unit_file = self.quadlet.is_unit_file(path);
            if !is_other || (is_unit_file && (says_the_same || self.quadlet.is_in_place)) {
                continue;
            }
            let own = snapshot.state.all_records().filter(|record| {
                record.config_id() == step.config_id
                    || step.is_sibling_id(record.config_id())
                    || record.name() == self.subject.wanted.name()
            });
            let mut quadlets = own.filter_map(|record| record.definition().quadlet());
            if !quadlets.any(|one| one.files.contains_key(path)) {
                return Some(Reason::ForeignUnit(file.location(path, &snapshot.realm)));
            }
        }
        None
    }
}

/// Whether one entry mounts a path of which the other's data is a copy.
fn mounts_original(one: &Definition, other: &Definition, stack: &Path) -> Option<Reason> {
    let mounts = one.footprint().mounts();
    other.quadlet()?.data.iter().find_map(|data| {
        let Some(Seed::Copy(original)) = data.seed.as_ref() else {
            return None;
        };
        // Above the original, a mount of the stack or a read-only one is likely a backup's.
        let shows_it = |mount: &Mount, path: &Path| {
            path.starts_with(original)
                || (original.starts_with(path) && (mount.is_read_only() || path.starts_with(stack)))
        };
        let is_original = |mount: &&Mount| {
            mount
                .host_path()
                .is_some_and(|it| shows_it(mount, Path::new(it)))
                && !mount.overlaps(&data.path)
        };
        let path = mounts.iter().find(is_original)?.host_path()?;
        Some(Reason::DataTwice {
            path: path.to_owned(),
            original: Shown(original.clone()),
            copy: data.path.clone(),
        })
    })
}
