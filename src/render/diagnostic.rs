//! Mistakes in the input, for a person or a log.

use super::{BAD, CHANGE, paint};
use crate::input::diagnostic::{Diagnostic, Place, Severity};
use crate::spec::secrets::printable;

/// A diagnostic on one line, as a log or Ansible takes it.
pub fn diagnostic_line(diagnostic: &Diagnostic) -> String {
    format!(
        "{}: {}; {}",
        location(diagnostic),
        printable(&diagnostic.message),
        printable(&diagnostic.remedy)
    )
}

/// The diagnostics of one severity, each on one line.
pub fn lines(diagnostics: &[Diagnostic], severity: Severity) -> Vec<String> {
    let chosen = diagnostics.iter().filter(|it| it.severity == severity);
    chosen.map(diagnostic_line).collect()
}

/// Diagnostics for a terminal, each with its remedy. An error also shows the offending line.
pub fn diagnostics(diagnostics: &[Diagnostic]) -> String {
    diagnostics.iter().map(paragraph).collect()
}

fn paragraph(diagnostic: &Diagnostic) -> String {
    let style = match diagnostic.severity {
        Severity::Error => BAD,
        Severity::Warning => CHANGE,
    };
    let mut text = format!(
        "{}: {}: {}\n",
        paint(style, diagnostic.severity),
        location(diagnostic),
        printable(&diagnostic.message)
    );
    // A warning goes on to a log at every run, so it quotes nothing of the file.
    if diagnostic.severity == Severity::Error
        && let Some(place) = &diagnostic.place
    {
        text += &excerpt(place);
    }
    text + &format!("  help: {}\n", printable(&diagnostic.remedy))
}

fn location(diagnostic: &Diagnostic) -> String {
    let file = printable(&diagnostic.file.to_string_lossy());
    match &diagnostic.place {
        Some(place) => format!("{file}:{}:{}", place.line, place.column),
        None => file,
    }
}

fn excerpt(place: &Place) -> String {
    let number = place.line.to_string();
    let margin = " ".repeat(number.len());
    let indent = " ".repeat(place.caret);
    let caret = paint(BAD, "^");
    format!(
        "  {number} | {}\n  {margin} | {indent}{caret}\n",
        place.excerpt
    )
}
