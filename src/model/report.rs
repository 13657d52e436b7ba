//! What a run did, or would do. The serialised names are a public interface.

use serde::Serialize;

use super::record::HoldReason;
use crate::input::diagnostic::{Diagnostic, count_errors};
use crate::spec::definition::Kind;

#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, strum::Display,
)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Action {
    #[default]
    None,
    Recover,
    Pull,
    Remove,
    Create,
    Replace,
    Adopt,
    UpdateUnit,
    Start,
    Stop,
    Run,
    Exec,
    /// For a job or an exec that an earlier run left running.
    Wait,
    Restart,
    Reload,
    Install,
    Conflict,
}

impl Action {
    /// What an entry of this kind does when it runs.
    pub fn for_kind(kind: Kind) -> Self {
        match kind {
            Kind::Service => Self::Start,
            Kind::Job => Self::Run,
            Kind::Exec => Self::Exec,
            Kind::Restart => Self::Restart,
            Kind::Reload => Self::Reload,
            Kind::Flush => Self::None,
        }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, strum::Display)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Verdict {
    #[default]
    Ok,
    Failed,
    RolledBack,
    Rescued,
    Skipped,
    Planned,
}

#[derive(Clone, Debug, Default, Serialize)]
pub struct Entry {
    pub name: String,
    pub config_id: String,
    pub kind: Option<Kind>,
    pub action: Action,
    pub reason: String,
    pub result: Verdict,
    pub changed: bool,
    pub seconds: f64,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub exit_code: Option<i32>,
    /// The last lines of the log, or the output of the probe or the exec.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub output: Vec<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub commands: Vec<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub diff: Option<Diff>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub after: Vec<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub notifies: Vec<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub hold: Option<HoldReason>,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Diff {
    pub before: String,
    pub after: String,
}

impl Entry {
    pub fn new(name: &str, config_id: &str, action: Action, reason: impl Into<String>) -> Self {
        Self {
            name: name.to_owned(),
            config_id: config_id.to_owned(),
            action,
            reason: reason.into(),
            ..Self::default()
        }
    }

    pub fn has_failed(&self) -> bool {
        matches!(self.result, Verdict::Failed | Verdict::RolledBack)
    }

    pub fn planned(self, commands: Vec<String>) -> Self {
        Self {
            result: Verdict::Planned,
            changed: true,
            commands,
            ..self
        }
    }

    pub fn failed(self, error: impl ToString) -> Self {
        Self {
            result: Verdict::Failed,
            error: Some(error.to_string()),
            ..self
        }
    }
}

#[derive(Clone, Debug, Default)]
pub struct Report {
    pub check: bool,
    pub entries: Vec<Entry>,
    /// Pulls, each under its image's name.
    pub images: Vec<Entry>,
    pub diagnostics: Vec<Diagnostic>,
    pub warnings: Vec<String>,
    /// Failures that belong to no one entry.
    pub errors: Vec<String>,
    pub seconds: f64,
}

impl Report {
    pub fn all_entries(&self) -> impl Iterator<Item = &Entry> {
        self.images.iter().chain(&self.entries)
    }

    pub fn changed(&self) -> bool {
        self.all_entries().any(|entry| entry.changed)
    }

    pub fn has_bad_input(&self) -> bool {
        count_errors(&self.diagnostics) > 0
    }

    pub fn failed(&self) -> bool {
        self.has_bad_input() || !self.errors.is_empty() || self.all_entries().any(Entry::has_failed)
    }

    pub fn warn(&mut self, warning: String) {
        if !self.warnings.contains(&warning) {
            self.warnings.push(warning);
        }
    }
}
