//! What would run on a Compose project's data beside it, or would lose its data to it.
//!
//! Projects that other programs have started are known only by their labels and mounts. Directories are compared by
//! their inodes, since a link or a rename gives one directory several paths.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use super::Snapshot;
use super::projects::taken_over;
use crate::host::container::{Container, Replica};
use crate::host::engine::Mounted;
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
            rival = project.writer().await?;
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
        let is_this = |name: &&&String| {
            let mut own = theirs.iter().filter(|(it, _)| it.project == ***name);
            let dir = own.clone().find_map(|(_, dir)| *dir);
            let may_have_moved =
                step.options.take_over || dir.is_some_and(|it| !self.host.files.exists(it));
            dir.is_some_and(|it| self.host.files.are_same(it, &step.dir))
                || (may_have_moved && own.all(|(it, _)| self.service_named(&it.service).is_some()))
        };
        let other = names
            .iter()
            .find(is_this)
            .filter(|_| !names.contains(&step.config_id))?;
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
        }
        Ok(None)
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

    /// A new service must not start on a directory that its like in another project writes to, or that a service
    /// writes to which this project has lost. Projects share directories outside their own on purpose.
    async fn writer(&self) -> Result<Option<Rival>> {
        let step = self.step;
        let left = leftovers(step, self.snapshot);
        for definition in step.definitions.iter().filter(|it| self.is_new(it)) {
            let mounts = definition.settings.all_mounts();
            let written = Vec::from_iter(
                mounts
                    .iter()
                    .filter(|it| !it.is_read_only())
                    .filter_map(|it| it.host_path()),
            );
            for other in self
                .snapshot
                .containers
                .values()
                .filter(|it| it.is_live() && !written.is_empty())
            {
                let is_left = left.contains(&other.name);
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
                    mounted
                        .iter()
                        .any(|it| it.is_writable && self.is_same_directory(path, it))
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
