//! How far the daemon may go with each step.

use std::path::{Path, PathBuf};

use crate::compat::flavor::FlavorName;
use crate::input::diagnostic::{Diagnostic, Severity};
use crate::observe::Snapshot;
use crate::render::diagnostic::diagnostic_line;
use crate::spec::step::{Step, is_inline, step_number};
use crate::state::{FrontEnd, Refusal, State, StepRecord};

/// What the daemon does about a difference.
#[derive(Clone, Copy, Debug, PartialEq, clap::ValueEnum)]
pub enum DaemonMode {
    /// Apply the files
    Converge,
    /// Restore what was last applied, and only report newer files
    Heal,
    /// Change nothing
    Report,
}

/// Why the daemon is doing less than it might.
#[derive(Clone, Debug, PartialEq, strum::Display)]
pub enum Restraint {
    #[strum(to_string = "paused")]
    Paused,
    #[strum(to_string = "only reporting")]
    Reporting,
    #[strum(to_string = "only reporting until one `apply`: there is no state")]
    NoState,
    #[strum(to_string = "a part of the state cannot be read, so the files are not applied")]
    UnreadableState,
    #[strum(to_string = "the files are missing, broken or half-written, and are not applied")]
    BadFiles,
    #[strum(to_string = "a step is only healed: `apply` was given other options than the daemon")]
    OtherOptions,
}

/// What the daemon was told to look after.
pub struct Scope {
    pub dir: PathBuf,
    pub flavor: FlavorName,
    /// `None` leaves it to who last applied each step.
    pub mode: Option<DaemonMode>,
    /// Whether no other scope is served beside it. It then heals the stacks below its directory too,
    /// and the steps that have no files.
    pub is_alone: bool,
}

impl Scope {
    /// Why the daemon may change nothing at all, if that is so.
    pub(super) fn restraint(&self, snapshot: &Snapshot) -> Option<Restraint> {
        if snapshot.state.paused {
            return Some(Restraint::Paused);
        }
        if self.mode == Some(DaemonMode::Report) {
            return Some(Restraint::Reporting);
        }
        let mut containers = snapshot.containers.values();
        let has_managed = containers.any(|found| found.is_managed_by(self.flavor.table()));
        (has_managed && snapshot.state.steps.is_empty()).then_some(Restraint::NoState)
    }

    /// A deployment writes every step's files long before it runs them, so a playbook's steps, and
    /// new steps beside them, wait for the playbook.
    pub(super) fn follows_files(&self, step: &Step, state: &State) -> bool {
        if let Some(mode) = self.mode {
            return mode == DaemonMode::Converge;
        }
        let applied = state.steps.iter();
        let mut evidence: Vec<&StepRecord> = applied.filter(|was| was.is_of(step)).collect();
        // Nobody has named this directory, so only what an operator has applied is followed.
        if !self.is_alone && (evidence.is_empty() || evidence.iter().any(|was| was.is_partial)) {
            return false;
        }
        if evidence.is_empty() {
            evidence.extend(state.steps.iter().filter(|was| {
                step_number(&was.dir).is_some() && was.dir.parent() == step.dir.parent()
            }));
        }
        evidence
            .iter()
            .all(|was| was.front_end != FrontEnd::Ansible)
    }

    /// Whether following the files with its own options would undo what an operator chose.
    pub(super) fn is_at_odds(&self, step: &Step, state: &State) -> bool {
        self.mode.is_none()
            && state.steps.iter().any(|was| {
                was.is_of(step)
                    && was.front_end == FrontEnd::Cli
                    && !step.has_same_outcome(&was.options)
            })
    }

    /// What `status` is to say of these mistakes in the files. They are no refusal where the daemon
    /// would not apply sound files either.
    pub(super) fn refusal(&self, diagnostics: &[Diagnostic], state: &State) -> Refusal {
        let applied = self.applied_steps(state);
        let follows = match self.mode {
            Some(mode) => mode == DaemonMode::Converge,
            None => applied
                .iter()
                .all(|was| was.front_end != FrontEnd::Ansible || is_inline(&was.dir)),
        };
        let mut messages = Vec::new();
        if follows && self.dir.exists() {
            let errors = diagnostics
                .iter()
                .filter(|one| one.severity == Severity::Error);
            messages.extend(errors.map(diagnostic_line));
        }
        Refusal {
            dir: std::path::absolute(&self.dir).unwrap_or_else(|_| self.dir.clone()),
            messages,
        }
    }

    /// The applied steps that are the daemon's to heal, in order.
    pub(super) fn applied_steps<'a>(&self, state: &'a State) -> Vec<&'a StepRecord> {
        let mut steps: Vec<&StepRecord> = state.steps.iter().collect();
        steps.retain(|applied| {
            if self.is_alone {
                self.includes(&applied.dir, state)
            } else {
                applied.stack() == self.dir
            }
        });
        steps.sort_by_key(|applied| (step_number(&applied.dir), &applied.dir));
        steps
    }

    /// Records hold resolved paths, and the directory or a step in it may be a link.
    fn includes(&self, dir: &Path, state: &State) -> bool {
        let given = std::path::absolute(&self.dir).unwrap_or_else(|_| self.dir.clone());
        let is_linked_from_here = state.steps.iter().any(|applied| {
            let link = applied.link.as_ref();
            applied.dir == dir && link.is_some_and(|link| link.starts_with(&given))
        });
        if is_inline(dir)
            || is_linked_from_here
            || dir.starts_with(given.canonicalize().as_ref().unwrap_or(&given))
        {
            return true;
        }
        let mut children = given.read_dir().into_iter().flatten().flatten();
        children.any(|child| child.path().canonicalize().is_ok_and(|real| real == dir))
    }
}
