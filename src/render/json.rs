//! Results for programs, and for Ansible.

use serde::Serialize;
use serde_json::{Value as Json, json};

use super::diagnostic::diagnostic_line;
use super::text;
use crate::input::diagnostic::{Diagnostic, Severity};
use crate::model::report::Report;
use crate::spec::secrets::printable;

const VERSION: u32 = 1;

/// Adds the version to an object.
pub fn versioned(body: impl Serialize) -> Json {
    let mut json = json!(body);
    json["version"] = VERSION.into();
    json
}

pub fn line(json: &Json) -> String {
    // serde_json leaves C1 controls as they are, and a terminal would act on them.
    let escape = |c: char| {
        if crate::spec::secrets::is_terminal_control(c) {
            format!("\\u{:04x}", u32::from(c))
        } else {
            c.to_string()
        }
    };
    json.to_string()
        .chars()
        .map(escape)
        .chain(["\n".to_owned()])
        .collect()
}

pub fn report(report: &Report) -> Json {
    // As in text, a warning has no excerpt.
    let diagnostic = |diagnostic: &Diagnostic| {
        let mut json = json!(diagnostic);
        json.as_object_mut()
            .filter(|_| diagnostic.severity == Severity::Warning)
            .map(|object| object.remove("excerpt"));
        json
    };
    versioned(json!({
        "changed": report.changed(),
        "failed": report.failed(),
        "check": report.check,
        "summary": text::summary(report),
        "containers": report.entries,
        "images": report.images,
        "diagnostics": report.diagnostics.iter().map(diagnostic).collect::<Json>(),
        "warnings": report.warnings,
        "errors": report.errors,
        "seconds": report.seconds,
    }))
}

pub fn for_ansible(run: &Report) -> Json {
    let diagnostics = |severity| {
        run.diagnostics
            .iter()
            .filter(move |d| d.severity == severity)
            .map(diagnostic_line)
    };
    let failures = run
        .all_entries()
        .filter(|entry| entry.has_failed())
        .map(text::failure);
    let message = [text::summary(run)]
        .into_iter()
        .chain(diagnostics(Severity::Error))
        .chain(failures)
        .chain(run.errors.clone());
    let diffs = run.entries.iter().filter_map(|entry| {
        let header = format!("{} ({})", entry.name, entry.action);
        entry.diff.as_ref().map(
            |diff| json!({"before": diff.before, "after": diff.after, "before_header": header, "after_header": header}),
        )
    });
    let mut json = report(run);
    json["msg"] = message.collect::<Vec<_>>().join("\n").into();
    json["warnings"] = diagnostics(Severity::Warning)
        .chain(run.warnings.iter().map(|warning| printable(warning)))
        .collect();
    json["commands"] = run
        .all_entries()
        .flat_map(|entry| entry.commands.clone())
        .collect();
    json["diff"] = diffs.collect();
    json
}
