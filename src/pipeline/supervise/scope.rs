//! How far the daemon may go with each step.

use std::path::Path;

use super::{DaemonMode, Supervisor};
use crate::model::record::{FrontEnd, State, StepRecord};
use crate::model::snapshot::Snapshot;
use crate::spec::step::{Step, step_number};

impl Supervisor {
    pub(super) fn restraint(&self, snapshot: &Snapshot) -> Option<&'static str> {
        let has_managed = snapshot
            .containers
            .values()
            .any(|container| container.is_managed_by(self.selection.options.flavor()));
        match self.mode {
            _ if snapshot.state.paused => Some("paused"),
            Some(DaemonMode::Report) => Some("only reporting"),
            _ => (snapshot.state.steps.is_empty() && has_managed)
                .then_some("only reporting until one `apply`: there is no state"),
        }
    }

    /// A deployment writes every step's files long before it runs them, so a playbook's steps wait for the playbook.
    pub(super) fn follows_files(&self, step: &Step, state: &State) -> bool {
        let here: Vec<&StepRecord> = state
            .steps
            .iter()
            .filter(|applied| applied.is_of(step))
            .collect();
        let siblings = state.steps.iter().filter(|applied| {
            step_number(&applied.dir).is_some() && applied.dir.parent() == step.dir.parent()
        });
        let evidence = if here.is_empty() {
            siblings.collect()
        } else {
            here
        };
        self.mode.map_or_else(
            || {
                evidence
                    .iter()
                    .all(|applied| applied.front_end != FrontEnd::Ansible)
            },
            |mode| mode == DaemonMode::Converge,
        )
    }

    /// Following the files with its own options, the daemon would undo what an operator chose.
    pub(super) fn is_at_odds(&self, step: &Step, state: &State) -> bool {
        let by_hand = state
            .steps
            .iter()
            .filter(|applied| applied.is_of(step) && applied.front_end == FrontEnd::Cli);
        self.mode.is_none()
            && by_hand
                .into_iter()
                .any(|applied| !applied.options.has_same_outcome(&step.options))
    }

    /// Records hold resolved paths, and a step may be a link to somewhere else.
    pub(super) fn is_in_scope(&self, dir: &Path, state: &State) -> bool {
        let given = &self.selection.dir;
        let links = state
            .steps
            .iter()
            .filter(|applied| applied.dir == dir)
            .filter_map(|applied| applied.link.as_ref());
        if std::path::absolute(given)
            .is_ok_and(|given| links.into_iter().any(|link| link.starts_with(&given)))
        {
            return true;
        }
        let children = given
            .read_dir()
            .into_iter()
            .flatten()
            .flatten()
            .map(|entry| entry.path())
            .filter(|path| path.is_symlink());
        dir.starts_with(
            given
                .canonicalize()
                .or_else(|_| std::path::absolute(given))
                .unwrap_or_else(|_| given.clone()),
        ) || children
            .filter_map(|link| link.canonicalize().ok())
            .any(|target| target == dir)
    }
}
