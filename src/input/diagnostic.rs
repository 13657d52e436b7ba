//! Mistakes in the input. The serialised names are a public interface.

use std::path::PathBuf;

use serde::Serialize;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, strum::Display)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Severity {
    Warning,
    Error,
}

/// Something wrong with the input.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Diagnostic {
    pub severity: Severity,
    pub file: PathBuf,
    #[serde(flatten)]
    pub place: Option<Place>,
    pub message: String,
    pub remedy: String,
}

pub fn count_errors(diagnostics: &[Diagnostic]) -> usize {
    diagnostics
        .iter()
        .filter(|diagnostic| diagnostic.severity == Severity::Error)
        .count()
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Place {
    pub line: usize,
    pub column: usize,
    /// The offending line, with environment values masked.
    pub excerpt: String,
    /// Where the column falls in the excerpt.
    #[serde(skip)]
    pub caret: usize,
}
