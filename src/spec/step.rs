//! One directory of definitions, ready to plan.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::rc::Rc;

use serde::{Deserialize, Serialize};

use super::blueprint::Volumes;
use super::compose::ProjectReading;
use super::definition::{Definition, Kind};
use super::graph::Graph;
use super::options::{OnOtherConfigId, Options};
use super::resource::ResourceId;
use super::revision::Revision;
use super::values::When;
use crate::compat::flavor::Flavor;

const INLINE: &str = "inline:";

/// The definitions of one directory, with what links them and how they are to be applied.
#[derive(Clone, Debug, Default)]
pub struct Step {
    /// The label that marks this step's containers.
    pub config_id: String,
    /// Whether the `config_id` comes from the directory's name, and not from the caller.
    pub config_id_is_default: bool,
    /// The directory, with links resolved.
    pub dir: PathBuf,
    /// The path as it was given, if that leads through a link.
    pub link: Option<PathBuf>,
    /// The selected entries, sorted by name.
    pub definitions: Vec<Definition>,
    pub graph: Graph,
    /// Every name that has a file here, selected or not.
    pub names: BTreeSet<String>,
    /// Every name that has a file in a sibling step.
    pub sibling_names: BTreeSet<String>,
    /// The default `config_id` of each sibling step, by its number.
    pub sibling_ids: BTreeMap<u32, String>,

    /// Those of `names` that only another Compose profile runs.
    pub dormant_names: BTreeSet<String>,

    /// How its files were picked and read.
    pub reading: Reading,
    /// The variables that its files have from an earlier caller.
    pub recalled: Vec<String>,
    pub options: Options,
    pub goal: Goal,
}

/// What a step of a rollback has in place of files.
#[derive(Clone, Debug, Default)]
pub struct Restoration {
    /// What each entry is to be, by name. A handler has none.
    pub revisions: BTreeMap<String, Rc<Revision>>,
    /// The entries that are something else now. The others are only healed.
    pub changed: BTreeSet<String>,
    /// The anonymous volumes that the entries had, by name.
    pub volumes: BTreeMap<String, Volumes>,
    /// The containers to remove, each before those that it shares with.
    pub dropped: Vec<String>,
    /// The networks and secrets to remove.
    pub dropped_resources: Vec<ResourceId>,
}

/// What a step's entries are to be. Healing and rollbacks are runs like any other, with another goal.
#[derive(Clone, Debug)]
pub enum Goal {
    /// What their files say, resolved against the node as it is.
    Resolve(Asker),
    /// What was last applied, whatever the files say now. Only what is lost comes back.
    AsApplied,
    /// Exactly these earlier revisions, and without what has come since.
    Exactly(Rc<Restoration>),
}

/// Who wants a step's files in effect.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Asker {
    /// An operator or a playbook. That ends the holds on what is selected.
    Operator,
    /// The daemon, which respects holds and repeats nothing.
    Daemon,
    /// `status`, which wants an operator's plan without the work that every run repeats.
    Status,
}

impl Default for Goal {
    fn default() -> Self {
        Self::Resolve(Asker::Operator)
    }
}

impl Goal {
    /// Whether the definitions come from files, and not from what was applied.
    pub fn reads_files(&self) -> bool {
        matches!(self, Self::Resolve(_))
    }

    /// Whether the files are to be applied for this asker.
    pub fn is_for(&self, asker: Asker) -> bool {
        matches!(self, Self::Resolve(own) if *own == asker)
    }

    /// Whether it only brings back what is lost.
    pub fn is_healing(&self) -> bool {
        matches!(self, Self::AsApplied)
    }

    /// Whether nobody has asked for it, so that more is left alone.
    pub fn is_unattended(&self) -> bool {
        self.is_healing() || self.is_for(Asker::Daemon)
    }

    /// What a rollback returns to.
    pub fn restoration(&self) -> Option<&Restoration> {
        match self {
            Self::Exactly(restoration) => Some(restoration),
            _ => None,
        }
    }

    /// Whether it is a rollback's.
    pub fn goes_back(&self) -> bool {
        self.restoration().is_some()
    }

    /// Whether it is a rollback's, and that changes the entry with this name.
    pub fn returns(&self, name: &str) -> bool {
        self.restoration()
            .is_some_and(|it| it.changed.contains(name))
    }
}

impl Step {
    /// Whether only some of its files are picked.
    pub fn is_partial(&self) -> bool {
        self.definitions.len() + self.dormant_names.len() < self.names.len()
    }

    /// The conventions for labels and unit names that this step follows.
    pub fn flavor(&self) -> &'static Flavor {
        self.options.flavor()
    }

    /// Its directory as it was given: the link, if it was reached through one.
    pub fn given_dir(&self) -> &Path {
        self.link.as_ref().unwrap_or(&self.dir)
    }

    /// Its stack's directory as it was given, which outlasts a link's move to the next release.
    pub fn stack(&self) -> &Path {
        stack_dir(self.given_dir())
    }

    /// Whether it keeps apart from other stacks. Under the roles' rules, directories share a node
    /// freely, and a container belongs to whichever `config_id` last asked for it.
    pub fn keeps_apart(&self) -> bool {
        self.goal.reads_files()
            && !self.reading.compat
            && self.options.on_other_config_id == OnOtherConfigId::Conflict
    }

    /// Whether its stack has a file with this name.
    pub fn stack_defines(&self, name: &str) -> bool {
        self.names.contains(name) || self.sibling_names.contains(name)
    }

    /// Whether other options would make the same containers of its files, and keep the same ones.
    pub fn has_same_outcome(&self, other: &Options) -> bool {
        let own = &self.options;
        let mut jobs = self
            .definitions
            .iter()
            .filter(|one| one.kind() == Kind::Job);
        let may_place_jobs = jobs.any(|job| job.settings.restart.is_some());
        own.flavor == other.flavor
            && own.healthcheck_disabled == other.healthcheck_disabled
            && own.log_path == other.log_path
            && own.log_max_size == other.log_max_size
            && own.legacy_labels == other.legacy_labels
            && own.clean_orphans == other.clean_orphans
            && own.on_new_image == other.on_new_image
            && own.edpm_release == other.edpm_release
            && (own.on_restart_never == other.on_restart_never || !may_place_jobs)
    }

    /// Whether this is a step of a rollback, which has nothing to change about this entry.
    pub fn is_bystander(&self, name: &str) -> bool {
        let restoration = self.goal.restoration();
        restoration.is_some_and(|it| it.revisions.contains_key(name) && !it.changed.contains(name))
    }

    /// The selected entry of this name.
    pub fn definition(&self, name: &str) -> Option<&Definition> {
        Some(&self.definitions[self.index_of(name)?])
    }

    /// Whether this is the default `config_id` of a sibling step.
    pub fn is_sibling_id(&self, config_id: &str) -> bool {
        self.sibling_ids.values().any(|id| id == config_id)
    }

    /// An entry's `start_order`, raised to that of its latest parent.
    pub fn order_of(&self, name: &str) -> Option<i64> {
        Some(self.graph.vertices.get(self.index_of(name)?)?.order)
    }

    /// The handlers that a change to this entry queues, in the order of a flush.
    /// The entry need not be one of this step's.
    pub fn handlers_notified_by<'a>(
        &'a self,
        notifier: &'a Definition,
    ) -> impl Iterator<Item = &'a Definition> {
        let handlers = self.graph.listeners_of(&notifier.settings.notify);
        handlers.map(|index| &self.definitions[index])
    }

    /// The entries whose `after` has this name, each with its condition.
    pub fn children_of<'a>(
        &'a self,
        name: &str,
    ) -> impl Iterator<Item = (&'a Definition, When)> + use<'a> {
        let children = self.graph.children_of(name).iter();
        children.map(|(index, when)| (&self.definitions[*index], *when))
    }

    fn index_of(&self, name: &str) -> Option<usize> {
        self.definitions
            .binary_search_by(|definition| definition.name.as_str().cmp(name))
            .ok()
    }
}

/// What stands for the directory of a step that was given without files.
pub fn inline_dir(config_id: &str) -> PathBuf {
    PathBuf::from(format!("{INLINE}{}", config_id.replace('/', "_")))
}

/// Whether [`inline_dir`] made this. Any real directory is known by an absolute path.
pub fn is_inline(dir: &Path) -> bool {
    dir.to_str().is_some_and(|text| text.starts_with(INLINE))
}

/// How a directory's files were picked and read, which lets `status` read them alike. It is stored
/// as it is.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Reading {
    /// Empty for every file.
    pub patterns: BTreeSet<String>,
    /// Empty for every name.
    pub only: BTreeSet<String>,
    pub compat: bool,
    pub prefers_quadlet: bool,
    /// Set for a Compose project.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub project: Option<ProjectReading>,
}

impl Reading {
    /// Also picks what an earlier reading did. Roles apply one directory in several calls.
    pub fn widen(&mut self, earlier: &Self) {
        let pairs = [
            (&mut self.patterns, &earlier.patterns),
            (&mut self.only, &earlier.only),
        ];
        for (own, other) in pairs {
            if other.is_empty() {
                own.clear();
            } else if !own.is_empty() {
                own.extend(other.iter().cloned());
            }
        }
    }
}

/// N, for a directory named `step_N`.
pub fn step_number(dir: &Path) -> Option<u32> {
    let digits = dir.file_name()?.to_str()?.strip_prefix("step_")?;
    if !digits.bytes().all(|byte| byte.is_ascii_digit()) {
        return None;
    }
    digits.parse().ok()
}

/// The directory of the stack that a step is in: its tree for a `step_N`, and otherwise its own.
pub fn stack_dir(step_dir: &Path) -> &Path {
    let tree = step_number(step_dir).and(step_dir.parent());
    tree.unwrap_or(step_dir)
}

/// Whether `dir` is the directory `stack`, or one of the steps in it.
pub fn is_in_stack(dir: &Path, stack: &Path) -> bool {
    dir == stack || (step_number(dir).is_some() && dir.parent() == Some(stack))
}
