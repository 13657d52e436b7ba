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

/// Something wrong with the input, before it is known where.
#[derive(Clone)]
pub(super) struct Mistake {
    pub severity: Severity,
    pub message: String,
    pub remedy: String,
}

impl Mistake {
    /// A mistake that stops the run.
    pub fn error(message: impl Into<String>, remedy: impl Into<String>) -> Self {
        Self {
            severity: Severity::Error,
            message: message.into(),
            remedy: remedy.into(),
        }
    }

    /// A likely mistake that does not.
    pub fn warning(message: impl Into<String>, remedy: impl Into<String>) -> Self {
        Self {
            severity: Severity::Warning,
            ..Self::error(message, remedy)
        }
    }
}

/// The diagnostics of a load, in the order found.
#[derive(Default)]
pub(super) struct Diagnostics(pub Vec<Diagnostic>);

impl Diagnostics {
    /// Adds a mistake in a file. Without a place, it concerns the whole file.
    pub fn add(&mut self, file: &Path, place: Option<Place>, mistake: Mistake) {
        self.0.push(Diagnostic {
            severity: mistake.severity,
            file: file.to_owned(),
            place,
            message: mistake.message,
            remedy: mistake.remedy,
        });
    }

    /// Adds an error about a whole file or directory.
    pub fn error(&mut self, file: &Path, message: impl Into<String>, remedy: impl Into<String>) {
        self.add(file, None, Mistake::error(message, remedy));
    }

    /// Adds a warning about a whole file or directory.
    pub fn warning(&mut self, file: &Path, message: impl Into<String>, remedy: impl Into<String>) {
        self.add(file, None, Mistake::warning(message, remedy));
    }

    /// Whether any so far is an error.
    pub fn has_errors(&self) -> bool {
        self.0.iter().any(|found| found.severity == Severity::Error)
    }
}
