//! What was last applied.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::rc::Rc;

use serde::{Deserialize, Serialize};

use crate::spec::blueprint::{Addresses, IdMaps, Volumes};
use crate::spec::definition::{Definition, Kind};
use crate::spec::entry_id::EntryId;
use crate::spec::options::Options;
use crate::spec::quadlet::Files;
use crate::spec::resource::ResourceKind;
use crate::spec::revision::Revision;
use crate::spec::step::{Reading, Step, stack_dir};

/// Who asked for a run. The serialised names are a public interface.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, strum::Display)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum FrontEnd {
    Cli,
    Ansible,
    Daemon,
    /// Only for the crashes that a history shows.
    Systemd,
}

/// How a directory was last applied.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct StepRecord {
    pub config_id: String,
    pub dir: PathBuf,
    /// The path that led to `dir` through a link, if one did.
    pub link: Option<PathBuf>,
    pub front_end: FrontEnd,
    pub reading: Reading,
    pub options: Options,
    /// The names that had files when the state was found lost, and have had no record since. They
    /// have probably run, so running them again is no news for a handler.
    #[serde(default)]
    pub unaccounted: BTreeSet<String>,
    /// Whether no run has yet selected all of its files.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_partial: bool,
    /// The kinds of resource that it has ever had made. Only those are looked for when it has no
    /// file for one.
    #[serde(default)]
    pub resource_kinds: BTreeSet<ResourceKind>,
    /// The units that only an operator starts. One stays here when its file goes, since that may come back.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub manual_units: BTreeSet<String>,
}

impl StepRecord {
    /// Whether it is about this step. A link such as `current` that has moved on to the next
    /// release still means the same step.
    pub fn is_of(&self, step: &Step) -> bool {
        // One directory can hold several Compose projects.
        let is_other_project = self.reading.project.is_some()
            && step.reading.project.is_some()
            && self.config_id != step.config_id;
        !is_other_project
            && (self.dir == step.dir || (self.link.is_some() && self.link == step.link))
    }

    /// As [`Step::given_dir`].
    pub fn given_dir(&self) -> &Path {
        self.link.as_ref().unwrap_or(&self.dir)
    }

    /// As [`Step::stack`].
    pub fn stack(&self) -> &Path {
        stack_dir(self.given_dir())
    }

    /// Whether the step's link led somewhere else when this was stored.
    pub fn has_moved_to(&self, step: &Step) -> bool {
        self.is_of(step) && self.dir != step.dir
    }
}

/// An entry's applied revision, and what became of it on the node.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Record {
    #[serde(flatten)]
    pub revision: Rc<Revision>,
    /// For an exec, its target's.
    pub container_id: String,
    /// False for a container that was found in place.
    pub created_here: bool,
    /// The container's own anonymous volumes. `None` until it has been inspected.
    pub volumes: Option<Volumes>,
    /// Those that earlier containers had at other places. Each returns with its place.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub idle_volumes: Volumes,
    /// The IDs that `userns: auto` has given it.
    pub id_maps: Option<IdMaps>,
    /// The IDs of the containers that it was made to share with, by name.
    pub partners: BTreeMap<String, String>,
    /// How a job or an exec went. `None` for a service, and for work that is about to start.
    pub outcome: Option<Outcome>,
    /// An exec that was started and not seen to end.
    pub exec_session: Option<String>,
    /// A run has created or stopped this service in order to start it, so no operator meant it to
    /// be down.
    pub is_start_owed: bool,
    /// The unit that its container ran under when it was first given another without a restart.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub proven_unit: Option<String>,
    /// The same for a Quadlet unit's files.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub proven_files: Option<Files>,
}

impl Record {
    /// The entry's name.
    pub fn name(&self) -> &str {
        self.revision.name()
    }

    /// The step that applied it.
    pub fn config_id(&self) -> &str {
        &self.revision.config_id
    }

    /// The entry that it is about.
    pub fn id(&self) -> EntryId {
        EntryId::new(self.config_id(), self.name())
    }

    /// The definition that was applied.
    pub fn definition(&self) -> &Definition {
        &self.revision.definition
    }

    /// Whether it has a unit: it was applied as a service, or as a scheduled job.
    pub fn has_unit(&self) -> bool {
        self.definition().has_unit()
    }

    /// Whether it was applied as a service.
    pub fn is_service(&self) -> bool {
        self.revision.kind() == Kind::Service
    }
}

/// The anonymous volumes of an entry whose file has gone, and the IDs that own its data. It gets
/// them back if the file returns.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct LeftVolumes {
    pub name: String,
    pub config_id: String,
    pub dir: PathBuf,
    pub volumes: Volumes,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub id_maps: Option<IdMaps>,
    /// The digest of its last file, by which another stack knows that the file has moved there.
    #[serde(default)]
    pub file_digest: Option<String>,
}

impl LeftVolumes {
    /// What a record leaves, if anything.
    pub fn of(record: &Record, file_digest: Option<String>) -> Option<Self> {
        let left = Self {
            file_digest,
            name: record.name().to_owned(),
            config_id: record.config_id().to_owned(),
            dir: record.revision.dir.clone(),
            volumes: record.volumes.clone().unwrap_or_default(),
            id_maps: record.id_maps.clone(),
        };
        (!left.is_empty()).then_some(left)
    }

    /// Whether there is nothing to give back.
    pub fn is_empty(&self) -> bool {
        self.volumes.is_empty() && self.id_maps.is_none()
    }
}

/// How a job or an exec went.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Outcome {
    /// It was seen to start, and not to end.
    Started,
    Succeeded,
    Failed,
    /// It succeeded for an update that then went back, and whose rescue may have undone its work.
    Undone,
}

/// The addresses that a service was last seen with. They outlast its container and its record, so
/// that its clients find it again after a rollback has brought it back.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct KeptAddresses {
    pub name: String,
    pub addresses: Addresses,
}
