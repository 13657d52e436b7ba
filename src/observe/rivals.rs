//! What would run on a Compose project's data beside it, or would lose its data to it.
//!
//! Projects that other programs have started are known only by their labels and mounts. Directories are compared by
//! their inodes, since a link or a rename gives one directory several paths.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use super::Snapshot;
use super::projects::taken_over;
use crate::host::container::{Container, Replica};
use crate::host::engine::{Details, Mounted};
use crate::host::{Host, Result};
use crate::spec::compose::PODMAN_COMPOSE_UNIT;
use crate::spec::definition::Definition;
use crate::spec::step::{Reading, Step};
use crate::spec::values::MountSource;

/// Why a project cannot be applied as it is.
#[derive(Clone, Debug, PartialEq, strum::Display)]
pub enum Rival {
    #[strum(
        to_string = "{0} would start the project a second time, on the same data: disable and stop that unit first"
    )]
    Unit(String),
    #[strum(
        to_string = "another Compose program seems to have run these files as the project {0}: pass `--project-name {0} --take-over` to keep its data, or another name for a second project"
    )]
    OtherName(String),
    #[strum(
        to_string = "another Compose program runs a project called {name} from {dir}: pass --project-name with another name, or `--project-name {name} --take-over` if that is this very project"
    )]
    OtherDirectory { name: String, dir: String },
    #[strum(
        to_string = "{container} has data in an anonymous volume at {place}, which another image may not keep: move in with the image that it runs, or list {place} under `volumes`"
    )]
    OtherImage { container: String, place: String },
    #[strum(
        to_string = "{container} writes to {path} too: stop it first, or give each its own directory"
    )]
    Writer { container: String, path: String },
    #[strum(
        to_string = "{container} has its data at {place} from {source}, and these files do not: give the files and variables that it was started with, or remove that container"
    )]
    OtherData {
        container: String,
        place: String,
        source: String,
    },
    #[strum(
        to_string = "these files have none of the project's services, which would all be removed: pass --project-name for a second project, or `remove --dir` this one first"
    )]
    OtherFiles,
}

/// The rival of each of these projects that has one.
pub async fn find(
    host: &Host,
    steps: &[Step],
    snapshot: &Snapshot,
) -> Result<BTreeMap<String, Rival>> {
    let mut found = BTreeMap::new();
    for step in steps
        .iter()
        .filter(|it| it.reading.project.is_some() && it.goal.reads_files())
    {
        let project = Project {
            host,
            step,
            snapshot,
        };
        let mut rival = project.other_files().or_else(|| project.other_name());
        if rival.is_none() {
            rival = project.among_taken_over().await?;
        }
        if rival.is_none() {
            rival = project.other_writer().await?;
        }
        found.extend(rival.map(|it| (step.config_id.clone(), it)));
    }
    Ok(found)
}

/// The containers that another Compose program has made for services which the project no longer has.
pub fn leftovers(step: &Step, snapshot: &Snapshot) -> Vec<String> {
    let is_left = |it: &&Container| {
        let Some(Replica {
            project, service, ..
        }) = it
            .labels
            .replica
            .as_ref()
            .filter(|it| it.project == step.config_id)
        else {
            return false;
        };
        let is_selected = step
            .definitions
            .iter()
            .filter_map(|it| it.service.as_ref())
            .any(|it| it.name == *service);
        !is_selected
            && !step.names.contains(&it.name)
            && !step.names.contains(&format!("{project}-{service}-1"))
    };
    snapshot
        .containers
        .values()
        .filter(is_left)
        .map(|it| it.name.clone())
        .collect()
}

struct Project<'a> {
    host: &'a Host,
    step: &'a Step,
    snapshot: &'a Snapshot,
}

impl Project<'_> {
    fn is_new(&self, definition: &Definition) -> bool {
        self.snapshot
            .state
            .record(&self.step.config_id, &definition.name)
            .is_none()
    }

    fn service_named(&self, name: &str) -> Option<&Definition> {
        self.step
            .definitions
            .iter()
            .find(|it| it.service.as_ref().is_some_and(|it| it.name == name))
    }

    /// A directory often has a second Compose file for something else, which gets the same project name.
    fn other_files(&self) -> Option<Rival> {
        let (step, state) = (self.step, &self.snapshot.state);
        let files = |it: &Reading| it.project.as_ref().map(|it| it.files.clone());
        let applied = state
            .steps
            .iter()
            .find(|it| it.config_id == step.config_id && it.dir == step.dir)?;
        let mut running = state
            .all_records()
            .filter(|it| {
                it.config_id() == step.config_id && self.snapshot.containers.contains_key(it.name())
            })
            .peekable();
        let is_other = files(&applied.reading) != files(&step.reading)
            && step.options.clean_orphans
            && running.peek().is_some();
        (is_other && running.all(|it| !step.names.contains(it.name()))).then_some(Rival::OtherFiles)
    }

    /// A first run must not start on empty volumes because the project had another name.
    fn other_name(&self) -> Option<Rival> {
        let step = self.step;
        if step.reading.project.as_ref()?.is_name_given
            || !step.definitions.iter().all(|it| self.is_new(it))
        {
            return None;
        }
        let theirs = Vec::from_iter(self.snapshot.containers.values().filter_map(|it| {
            Some((
                it.labels.replica.as_ref()?,
                it.labels.project_dir.as_deref().map(Path::new),
            ))
        }));
        let names = BTreeSet::from_iter(theirs.iter().map(|(it, _)| &it.project));
        let files = &self.host.files;
        let dir_of = |name: &String| {
            theirs
                .iter()
                .find(|(it, _)| it.project == *name)
                .and_then(|(_, dir)| *dir)
        };
        let is_here =
            |name: &&&String| dir_of(name).is_some_and(|it| files.are_same(it, &step.dir));
        // Its directory has been renamed, or `--project-directory` has named one above.
        let may_be_here = |name: &&&String| {
            let mut own = theirs.iter().filter(|(it, _)| it.project == ***name);
            dir_of(name).is_some_and(|it| {
                !files.exists(it) || (step.options.take_over && step.dir.starts_with(it))
            }) && own.all(|(it, _)| self.service_named(&it.service).is_some())
        };
        if names.contains(&step.config_id)
            && names
                .iter()
                .filter(is_here)
                .all(|it| **it == step.config_id)
        {
            let elsewhere = dir_of(&step.config_id).filter(|it| {
                files.exists(it) && !files.are_same(it, &step.dir) && !step.dir.starts_with(it)
            })?;
            return Some(Rival::OtherDirectory {
                name: step.config_id.clone(),
                dir: elsewhere.display().to_string(),
            });
        }
        let other = names
            .iter()
            .find(is_here)
            .or_else(|| names.iter().find(may_be_here))
            .filter(|_| !is_here(&&&step.config_id))?;
        Some(Rival::OtherName((*other).clone()))
    }

    async fn among_taken_over(&self) -> Result<Option<Rival>> {
        let step = self.step;
        for (old, heir) in taken_over(std::slice::from_ref(step), self.snapshot) {
            let unit = old
                .labels
                .unit
                .clone()
                .unwrap_or(format!("{PODMAN_COMPOSE_UNIT}{}.service", step.config_id));
            // After a `docker compose up`, our own unit starts the container that has the name.
            if unit != step.flavor().unit(&old.name) && self.host.init.may_start(&unit).await? {
                return Ok(Some(Rival::Unit(unit)));
            }
            if heir.is_none()
                && let Some(rival) = self.abandoned_data(&old).await?
            {
                return Ok(Some(rival));
            }
            let Some((heir, details)) = heir.zip(self.host.engine.inspect(&old.id).await?) else {
                continue;
            };
            let mut data = details.mounted.iter().filter(|it| {
                it.is_writable && !details.anonymous_volumes.contains_key(&it.destination)
            });
            // What comes from a partner is compared there.
            if let Some(lost) =
                data.find(|it| heir.settings.volumes_from.is_empty() && !self.has_mount(heir, it))
            {
                let source = lost.volume.clone().unwrap_or(lost.source.clone());
                return Ok(Some(Rival::OtherData {
                    container: old.name,
                    place: lost.destination.clone(),
                    source,
                }));
            }
            if let Some(place) = self.dropped_volume(heir, &details).await? {
                return Ok(Some(Rival::OtherImage {
                    container: old.name,
                    place,
                }));
            }
        }
        // A service that has been renamed since would start empty, beside its old container.
        let old = taken_over(std::slice::from_ref(step), self.snapshot);
        let is_first = self
            .snapshot
            .state
            .all_records()
            .all(|it| it.config_id() != step.config_id);
        let is_new = |it: &Definition| {
            it.is_workload()
                && old
                    .iter()
                    .all(|(_, heir)| heir.is_none_or(|heir| heir.name != it.name))
        };
        if is_first && step.definitions.iter().any(is_new) {
            for left in leftovers(step, self.snapshot)
                .iter()
                .filter_map(|it| self.snapshot.containers.get(it))
            {
                if let Some(rival) = self.abandoned_data(left).await? {
                    return Ok(Some(rival));
                }
            }
        }
        Ok(None)
    }

    /// The data in the anonymous volumes of a container that no service succeeds.
    async fn abandoned_data(&self, old: &Container) -> Result<Option<Rival>> {
        let details = self.host.engine.inspect(&old.id).await?;
        for (place, source) in details.into_iter().flat_map(|it| it.anonymous_volumes) {
            if !self.host.engine.is_volume_empty(&source).await? {
                return Ok(Some(Rival::OtherData {
                    container: old.name.clone(),
                    place,
                    source,
                }));
            }
        }
        Ok(None)
    }

    /// The place of an anonymous volume with data that only the old container's image declares.
    async fn dropped_volume(&self, heir: &Definition, old: &Details) -> Result<Option<String>> {
        let name = self
            .snapshot
            .local_image(heir)
            .map(String::as_str)
            .or(heir.image())
            .unwrap_or_default();
        let image = self.host.engine.image(name).await?;
        // What is yet to be built is what the old container was built from, as a rule.
        if !heir.settings.volumes_from.is_empty()
            || (image.is_none() && heir.service.as_ref().is_some_and(|it| it.build.is_some()))
        {
            return Ok(None);
        }
        let (declared, mounts) = (
            image.map(|it| it.volumes).unwrap_or_default(),
            heir.settings.all_mounts(),
        );
        for (place, volume) in &old.anonymous_volumes {
            let is_kept = match mounts.iter().find(|it| it.destination == *place) {
                Some(mount) => mount.source == MountSource::Anonymous,
                None => declared.contains(place),
            };
            if !is_kept && !self.host.engine.is_volume_empty(volume).await? {
                return Ok(Some(place.clone()));
            }
        }
        Ok(None)
    }

    /// The paths of the host that a definition writes to, also through volumes that are bound to them.
    fn written_paths(&self, definition: &Definition) -> Vec<String> {
        let device = |name: &String| {
            let volume = self
                .step
                .definitions
                .iter()
                .filter_map(Definition::resource)
                .find(|it| it.id.name == *name)?;
            volume
                .options
                .0
                .get("device")
                .filter(|it| it.starts_with('/'))
                .cloned()
        };
        let mounts = definition
            .settings
            .all_mounts()
            .into_iter()
            .filter(|it| !it.is_read_only());
        mounts
            .filter_map(|it| match it.source {
                MountSource::Host(path) => Some(path),
                MountSource::Named(name) => device(&name),
                _ => None,
            })
            .collect()
    }

    /// Whether the one directory is the other, or lies in it.
    fn overlaps(&self, path: &str, theirs: &Mounted) -> bool {
        let (own, files) = (Path::new(path), &self.host.files);
        let is_within = |inner: &Path, outer: &Path| {
            files.is_dir(inner) && inner.ancestors().any(|it| files.are_same(it, outer))
        };
        self.is_same_directory(path, theirs)
            || is_within(own, theirs.source.as_ref())
            || is_within(theirs.source.as_ref(), own)
    }

    /// Whether a definition keeps what another container has mounted. Single files and sockets are no store of data.
    fn has_mount(&self, definition: &Definition, theirs: &Mounted) -> bool {
        let files = &self.host.files;
        let has_moved = !files.exists(theirs.source.as_ref());
        let is_same = |source: &MountSource| match source {
            MountSource::Named(name) => theirs.volume.as_ref() == Some(name),
            MountSource::Host(path) => {
                self.is_same_directory(path, theirs) || (has_moved && files.exists(path.as_ref()))
            }
            _ => false,
        };
        let is_data = theirs.volume.is_some()
            || files.is_dir(theirs.source.as_ref())
            || theirs.seen_at.as_deref().is_some_and(|it| files.is_dir(it));
        !is_data
            || definition
                .settings
                .all_mounts()
                .iter()
                .any(|it| is_same(&it.source))
    }

    fn is_same_directory(&self, path: &str, theirs: &Mounted) -> bool {
        let mut their_paths = theirs
            .seen_at
            .as_deref()
            .into_iter()
            .chain([theirs.source.as_ref()]);
        self.host.files.is_dir(path.as_ref())
            && their_paths.any(|it| self.host.files.are_same(it, path.as_ref()))
    }

    /// A new service must not start on a directory that its like in another project writes to, or an old container of
    /// this project that is not taken over. Projects share directories outside their own on purpose.
    async fn other_writer(&self) -> Result<Option<Rival>> {
        let step = self.step;
        for definition in step.definitions.iter().filter(|it| self.is_new(it)) {
            let written = self.written_paths(definition);
            for other in self
                .snapshot
                .containers
                .values()
                .filter(|it| it.is_live() && !written.is_empty())
            {
                let is_left = other.labels.replica.as_ref().is_some_and(|it| {
                    it.project == step.config_id && self.service_named(&it.service).is_none()
                });
                let own = self
                    .snapshot
                    .record_of(other)
                    .and_then(|it| Replica::of(&it.definition().settings.labels.0));
                let is_alike = other.labels.replica.clone().or(own).is_some_and(|it| {
                    it.project != step.config_id
                        && self.service_named(&it.service) == Some(definition)
                });
                if !is_left && !is_alike {
                    continue;
                }
                let mounted = self
                    .host
                    .engine
                    .inspect(&other.id)
                    .await?
                    .map(|it| it.mounted)
                    .unwrap_or_default();
                let mut paths = written
                    .iter()
                    .filter(|it| is_left || Path::new(it).starts_with(step.given_dir()));
                if let Some(path) = paths.find(|path| {
                    mounted.iter().any(|it| {
                        it.is_writable
                            && if is_left {
                                self.overlaps(path, it)
                            } else {
                                self.is_same_directory(path, it)
                            }
                    })
                }) {
                    return Ok(Some(Rival::Writer {
                        container: other.name.clone(),
                        path: (*path).to_owned(),
                    }));
                }
            }
        }
        Ok(None)
    }
}
