//! A run, for a person.

use std::collections::BTreeMap;

use similar::TextDiff;

use super::diagnostic::diagnostics;
use super::{BAD, CHANGE, GOOD, QUIET, STRONG, counted, paint};
use crate::input::diagnostic::count_errors;
use crate::model::report::{Action, Diff, Entry, Report, Verdict};
use crate::spec::secrets::printable;

pub fn is_worth_a_line(entry: &Entry) -> bool {
    entry.action != Action::None || entry.has_failed()
}

fn past_tense(action: Action) -> &'static str {
    match action {
        Action::None => "unchanged",
        Action::Recover => "recovered",
        Action::Pull => "pulled",
        Action::Remove => "removed",
        Action::Create => "created",
        Action::Replace => "replaced",
        Action::Adopt => "adopted",
        Action::UpdateUnit => "unit updated",
        Action::Start => "started",
        Action::Stop => "stopped",
        Action::Run => "ran",
        Action::Exec => "executed",
        Action::Wait => "awaited",
        Action::Restart => "restarted",
        Action::Reload => "reloaded",
        Action::Install => "installed",
        Action::Conflict => "in conflict",
    }
}

fn verb(action: Action) -> String {
    action.to_string().replace('_', " ")
}

pub fn heading(config_id: &str) -> String {
    format!("{}\n", paint(STRONG, printable(config_id)))
}

pub fn entry(entry: &Entry) -> String {
    let (style, word) = match entry.result {
        Verdict::Planned => (CHANGE, verb(entry.action)),
        Verdict::Ok => (
            if entry.changed { CHANGE } else { GOOD },
            past_tense(entry.action).to_owned(),
        ),
        Verdict::Skipped => (QUIET, "skipped".to_owned()),
        Verdict::RolledBack => (BAD, "ROLLED BACK".to_owned()),
        Verdict::Failed | Verdict::Rescued => (BAD, "FAILED".to_owned()),
    };
    let took = if entry.seconds >= 0.05 {
        paint(QUIET, format!(" ({:.1} s)", entry.seconds))
    } else {
        String::new()
    };
    // The whole error follows at the end of the run.
    let reason = printable(
        entry
            .error
            .as_deref()
            .and_then(|error| error.split("; ").next())
            .unwrap_or(&entry.reason),
    );
    let mut lines = vec![format!(
        "  {} {}: {reason}{took}",
        paint(style, format!("{word:<12}")),
        printable(&entry.name)
    )];
    if entry.result == Verdict::Planned {
        let links = [("after", &entry.after), ("notifies", &entry.notifies)]
            .into_iter()
            .filter(|(_, names)| !names.is_empty());
        lines.extend(
            links.map(|(label, names)| format!("      {label}: {}", printable(&names.join(", ")))),
        );
        lines.extend(
            entry
                .commands
                .iter()
                .map(|command| format!("      {}", paint(QUIET, command))),
        );
    }
    lines.extend(
        entry
            .diff
            .iter()
            .flat_map(diff_lines)
            .map(|line| format!("      {line}")),
    );
    lines.join("\n") + "\n"
}

fn diff_lines(diff: &Diff) -> Vec<String> {
    let compared = TextDiff::from_lines(&diff.before, &diff.after);
    let unified = compared.unified_diff().context_radius(2).to_string();
    let line = |line: &str| match line.chars().next() {
        Some('-') => paint(BAD, line),
        Some('+') => paint(GOOD, line),
        Some('@') => paint(QUIET, "@@"),
        _ => line.to_owned(),
    };
    unified.lines().map(line).collect()
}

pub fn failure(entry: &Entry) -> String {
    let output: String = entry
        .output
        .iter()
        .map(|line| format!("\n    | {line}"))
        .collect();
    format!(
        "{}: {}{output}",
        printable(&entry.name),
        printable(entry.error.as_deref().unwrap_or_default())
    )
}

/// What went wrong, for standard error.
pub fn problems(report: &Report) -> String {
    let labelled = |style, label: &str, text: String| format!("{}: {text}\n", paint(style, label));
    let warnings = report
        .warnings
        .iter()
        .map(|warning| labelled(CHANGE, "warning", printable(warning)));
    let failures = report
        .all_entries()
        .filter(|entry| entry.error.is_some())
        .map(|entry| match entry.result {
            Verdict::Rescued => labelled(CHANGE, "rescued", failure(entry)),
            _ => labelled(BAD, "error", failure(entry)),
        });
    let errors = report
        .errors
        .iter()
        .map(|error| labelled(BAD, "error", printable(error)));
    diagnostics(&report.diagnostics) + &warnings.chain(failures).chain(errors).collect::<String>()
}

/// The whole run in one line, without colour.
pub fn summary(report: &Report) -> String {
    let errors = count_errors(&report.diagnostics);
    if errors > 0 {
        return format!(
            "Nothing was changed: {} in the input.",
            counted(errors, "error", "errors")
        );
    }
    let mut done: BTreeMap<Action, usize> = BTreeMap::new();
    let went_well = report
        .all_entries()
        .filter(|entry| matches!(entry.result, Verdict::Ok | Verdict::Planned));
    went_well.for_each(|entry| *done.entry(entry.action).or_default() += 1);
    let unchanged = done.remove(&Action::None).unwrap_or(0);
    let part = |(action, count): (&Action, &usize)| match report.check {
        true => format!("{count} to {}", verb(*action)),
        false => format!("{count} {}", past_tense(*action)),
    };
    let mut parts: Vec<String> = done.iter().map(part).collect();
    let count =
        |test: fn(&Entry) -> bool| report.entries.iter().filter(|entry| test(entry)).count();
    let skipped = count(|entry| entry.result == Verdict::Skipped && entry.action != Action::None);
    let others = [
        (count(|entry| entry.result == Verdict::Rescued), "rescued"),
        (skipped, "skipped"),
        (unchanged, "up to date"),
    ];
    parts.extend(
        others
            .iter()
            .filter(|(count, _)| *count > 0)
            .map(|(count, word)| format!("{count} {word}")),
    );

    let named = |entry: &Entry| {
        printable(&entry.name)
            + if entry.result == Verdict::RolledBack {
                " (rolled back)"
            } else {
                ""
            }
    };
    let failed: Vec<String> = report
        .all_entries()
        .filter(|entry| entry.has_failed())
        .map(named)
        .collect();
    let head = match (report.failed(), report.changed()) {
        (true, changed) => {
            let names = if failed.is_empty() {
                String::new()
            } else {
                format!(": {}", failed.join(", "))
            };
            format!(
                "FAILED{names}.{}",
                if changed && !report.check {
                    ""
                } else {
                    " Nothing was changed."
                }
            )
        }
        (_, true) if report.check => "Check only, nothing was changed.".to_owned(),
        (_, true) => "Done.".to_owned(),
        (_, false) => "Nothing to change.".to_owned(),
    };
    if parts.is_empty() {
        head
    } else {
        format!("{head} {}.", parts.join(", "))
    }
}

pub fn last_line(report: &Report) -> String {
    let style = match (report.failed(), report.changed()) {
        (true, _) => BAD,
        (_, true) => CHANGE,
        _ => GOOD,
    };
    format!(
        "{} {}\n",
        paint(style, summary(report)),
        paint(QUIET, format!("({:.2} s)", report.seconds))
    )
}
