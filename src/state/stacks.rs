//! Which of the node's stacks a command is about.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::contents::State;
use super::record::StepRecord;
use crate::host::{Error, Result};
use crate::spec::revision::Revision;
use crate::spec::step::{is_in_stack, is_inline, stack_dir};

/// How an operator names stacks.
#[derive(Clone, Debug, PartialEq)]
pub enum StackName {
    /// A step, a stack, or a directory above several stacks. It need not exist any more.
    Dir(PathBuf),
    /// The name of a stack's directory, or a `config_id`.
    Word(String),
}

/// Some of the applied steps, by `config_id` and directory.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Stacks(BTreeSet<(String, PathBuf)>);

impl Stacks {
    /// The steps that a name stands for. It is an error if there are none, or if a word fits
    /// several stacks.
    pub fn named(name: &StackName, state: &State) -> Result<Self> {
        let (steps, shown) = match name {
            StackName::Dir(dir) => {
                let own = applied_from(dir, &state.steps);
                let steps = if own.is_empty() {
                    below(dir, &state.steps)
                } else {
                    own
                };
                (steps, dir.display().to_string())
            }
            StackName::Word(word) => (called(word, state)?, format!("a stack called {word}")),
        };
        if steps.is_empty() {
            let remedy = if matches!(name, StackName::Dir(_)) {
                "path"
            } else {
                "name"
            };
            return Err(Error::new(format!(
                "nothing has been applied from {shown}: check the {remedy}"
            )));
        }
        let keys = steps
            .iter()
            .map(|it| (it.config_id.clone(), it.dir.clone()));
        Ok(Self(keys.collect()))
    }

    /// Whether it has the step with this `config_id` and directory.
    pub fn has_step(&self, config_id: &str, dir: &Path) -> bool {
        self.0.contains(&(config_id.to_owned(), dir.to_owned()))
    }

    /// Whether it has a step in this directory.
    pub fn has_dir(&self, dir: &Path) -> bool {
        self.0.iter().any(|(_, own)| own == dir)
    }

    /// Whether this directory is a step of one of its stacks, applied or not.
    pub fn has_stack_of(&self, dir: &Path) -> bool {
        self.0
            .iter()
            .any(|(_, own)| stack_dir(own) == stack_dir(dir))
    }

    /// Whether a revision was applied from one of its steps.
    pub fn has(&self, revision: &Revision) -> bool {
        self.has_step(&revision.config_id, &revision.dir)
    }

    /// Whether an entry that a history names is one of its own. The present record tells, since
    /// the directory may have moved. Without a record only the `config_id` does.
    pub fn has_entry(&self, config_id: &str, name: &str, state: &State) -> bool {
        match state.successor(config_id, name) {
            Some(record) => self.has(&record.revision),
            None => self.0.iter().any(|(own, _)| own == config_id),
        }
    }
}

/// The steps that were applied from a directory, or from the `step_N` in it.
pub fn applied_from<'a>(dir: &Path, steps: &'a [StepRecord]) -> Vec<&'a StepRecord> {
    matching(dir, steps, is_in_stack)
}

/// A Compose file stands for its directory.
pub fn stack_of_file(path: &Path) -> &Path {
    let is_yaml = path
        .extension()
        .is_some_and(|it| it == "yaml" || it == "yml");
    match path.parent().filter(|_| is_yaml && path.is_file()) {
        Some(dir) if dir.as_os_str().is_empty() => Path::new("."),
        dir => dir.unwrap_or(path),
    }
}

fn below<'a>(dir: &Path, steps: &'a [StepRecord]) -> Vec<&'a StepRecord> {
    matching(dir, steps, |step, above| step.starts_with(above))
}

/// Records hold resolved paths, and the directory may be a link that has moved on since.
fn matching<'a>(
    dir: &Path,
    steps: &'a [StepRecord],
    is_match: fn(&Path, &Path) -> bool,
) -> Vec<&'a StepRecord> {
    let Ok(given) = std::path::absolute(stack_of_file(dir)) else {
        return Vec::new();
    };
    let real = given.canonicalize().unwrap_or_else(|_| given.clone());
    let matches = |step: &&StepRecord| {
        is_match(&step.dir, &real) || step.link.as_ref().is_some_and(|it| is_match(it, &given))
    };
    steps.iter().filter(matches).collect()
}

fn called<'a>(word: &str, state: &'a State) -> Result<Vec<&'a StepRecord>> {
    let is_called = |step: &&StepRecord| {
        let has_name = !is_inline(&step.dir) && step.stack().ends_with(word);
        let is_in_use = state
            .all_records()
            .any(|it| state.step_of(it) == Some(step));
        (has_name || step.config_id == word) && is_in_use
    };
    let steps = Vec::from_iter(state.steps.iter().filter(is_called));
    let dirs = BTreeSet::from_iter(steps.iter().map(|it| it.stack().display().to_string()));
    if dirs.len() > 1 {
        let dirs = Vec::from_iter(dirs).join(", ");
        return Err(Error::new(format!(
            "{word} could be any of {dirs}: give the directory"
        )));
    }
    Ok(steps)
}
