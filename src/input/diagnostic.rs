//! Mistakes in the input. The serialised names are a public interface.

use std::path::{Path, PathBuf};

use serde::Serialize;

/// Whether a mistake stops the run.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, strum::Display)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Severity {
    Warning,
    Error,
}

/// Something wrong with the input, and what to do about it.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Diagnostic {
    pub severity: Severity,
    pub file: PathBuf,
    /// `None` if the mistake is in an override, or concerns the whole file.
    #[serde(flatten)]
    pub place: Option<Place>,
    pub message: String,
    pub remedy: String,
}

/// Where in a file a mistake is. Lines and columns count from 1.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Place {
    pub line: usize,
    pub column: usize,
    /// The offending line, with all that might be a secret masked.
    pub excerpt: String,
    /// Where the column falls in the excerpt.
    #[serde(skip)]
    pub caret: usize,
}

/// How many of these are errors, and not warnings.
pub fn count_errors(diagnostics: &[Diagnostic]) -> usize {
    diagnostics
        .iter()
        .filter(|diagnostic| diagnostic.severity == Severity::Error)
        .count()
}

/// The diagnostics of a load, as they are found.
#[derive(Default)]
pub(super) struct Diagnostics {
    all: Vec<Diagnostic>,
    has_errors: bool,
}

impl Diagnostics {
    /// Adds a diagnostic.
    pub fn push(&mut self, diagnostic: Diagnostic) {
        self.has_errors |= diagnostic.severity == Severity::Error;
        self.all.push(diagnostic);
    }

    /// Adds a diagnostic that has no place within its file.
    pub fn add(
        &mut self,
        severity: Severity,
        file: &Path,
        message: impl Into<String>,
        remedy: impl Into<String>,
    ) {
        self.push(Diagnostic {
            severity,
            file: file.to_owned(),
            place: None,
            message: message.into(),
            remedy: remedy.into(),
        });
    }

    /// Adds an error about a whole file or directory.
    pub fn error(&mut self, file: &Path, message: impl Into<String>, remedy: impl Into<String>) {
        self.add(Severity::Error, file, message, remedy);
    }

    /// Adds a warning about a whole file or directory.
    pub fn warning(&mut self, file: &Path, message: impl Into<String>, remedy: impl Into<String>) {
        self.add(Severity::Warning, file, message, remedy);
    }

    /// Whether any so far is an error.
    pub fn has_errors(&self) -> bool {
        self.has_errors
    }

    /// All of them, in the order found.
    pub fn into_vec(self) -> Vec<Diagnostic> {
        self.all
    }
}
