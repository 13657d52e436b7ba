//! One directory of definitions, ready to plan.

use std::collections::BTreeSet;
use std::path::PathBuf;

use super::definition::Definition;
use super::graph::Graph;
use super::options::Options;
use crate::compat::flavor::Flavor;

#[derive(Clone, Debug, Default)]
pub struct Step {
    pub config_id: String,
    pub config_id_is_default: bool,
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
    /// The default `config_id` of each sibling step.
    pub sibling_ids: BTreeSet<String>,
    pub options: Options,
    pub mode: Mode,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Mode {
    /// Somebody asked for this run. It ends the holds on what it selects.
    #[default]
    Requested,
    /// The daemon follows the files. It respects holds and repeats nothing.
    Converge,
    /// The definitions are the ones last applied. What is lost comes back, and nothing else changes.
    Heal,
    /// Only to report drift: as `Converge`, but a hold hides nothing.
    Survey,
}

impl Step {
    pub fn flavor(&self) -> &'static Flavor {
        self.options.flavor()
    }

    pub fn definition(&self, name: &str) -> Option<&Definition> {
        let index = self
            .definitions
            .binary_search_by(|definition| definition.name.as_str().cmp(name))
            .ok()?;
        Some(&self.definitions[index])
    }

    pub fn order_of(&self, name: &str) -> Option<i64> {
        let index = self
            .definitions
            .iter()
            .position(|definition| definition.name == name)?;
        self.graph.vertices.get(index).map(|vertex| vertex.order)
    }

    /// The handlers that a change to this entry queues.
    pub fn handlers_notified_by<'a>(
        &'a self,
        notifier: &'a Definition,
    ) -> impl Iterator<Item = &'a Definition> {
        let handlers = self
            .graph
            .handlers
            .iter()
            .map(|index| &self.definitions[*index]);
        handlers.filter(|handler| {
            notifier
                .settings
                .notify
                .iter()
                .any(|topic| handler.hears(topic))
        })
    }
}

/// N, for a directory named `step_N`.
pub fn step_number(dir: &std::path::Path) -> Option<u32> {
    let digits = dir.file_name()?.to_str()?.strip_prefix("step_")?;
    digits
        .bytes()
        .all(|byte| byte.is_ascii_digit())
        .then(|| digits.parse().ok())?
}
