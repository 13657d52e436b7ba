//! A run, for a person.

use std::collections::BTreeMap;

use anstyle::Style;
use similar::TextDiff;

use super::diagnostic::diagnostics;
use super::diff::Diff;
use super::report::{Entry, Report, Verdict};
use super::{BAD, CHANGE, GOOD, QUIET, STRONG, counted, in_words, paint};
use crate::input::diagnostic::count_errors;
use crate::plan::{Action, Proof};
use crate::spec::secrets::printable;

/// Shorter times are not shown.
const NOTICEABLE_SECONDS: f64 = 0.05;

/// How many characters of a command fit a line of 120.
const LONGEST_COMMAND: usize = 113;

/// Whether an entry did something, or failed to.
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
        Action::Reconnect => "reconnected",
        Action::Undo => "undone",
        Action::Conflict => "in conflict",
    }
}

/// The line above a step's entries.
pub fn heading(config_id: &str) -> String {
    format!("{}\n", paint(STRONG, printable(config_id)))
}

/// What follows the reason of a replacement that only has to stay up.
pub fn gate_remark(entry: &Entry) -> &'static str {
    match entry.gate {
        Some(Proof::Running) => "; no health gate",
        _ => "",
    }
}

/// What a check has found: first one line for each change, and then the commands and the diffs.
/// With `cuts`, a command takes no more than a line.
pub fn plan(report: &Report, cuts: bool) -> String {
    let mut overview = String::new();
    if let Some(number) = report.returns_to {
        overview += &format!("Back to generation {number}\n");
    }
    let mut particulars = String::new();
    let mut step = "";
    for entry in report.all_entries().filter(|entry| is_worth_a_line(entry)) {
        if !entry.config_id.is_empty() && entry.config_id != step {
            step = &entry.config_id;
            overview += &heading(step);
        }
        overview += &headline(entry);
        let details = details(entry, cuts);
        if !details.is_empty() {
            particulars += &format!("  {}\n{details}", printable(&entry.name));
        }
    }
    let mut text = overview;
    if !particulars.is_empty() {
        text += &format!("\n{}{particulars}", heading("In detail"));
    }
    if let Some(id) = report.plan_id.as_ref().filter(|_| report.changed()) {
        text += &format!("Plan ID: {id}\n");
    }
    text
}

/// One entry of a run that is under way.
pub fn entry(entry: &Entry) -> String {
    headline(entry) + &details(entry, false)
}

fn headline(entry: &Entry) -> String {
    let (style, word) = status_word(entry);
    let word = paint(style, format!("{word:<12}"));
    let reason = match &entry.error {
        // The whole error follows at the end of the run.
        Some(error) => printable(error.split("; ").next().unwrap_or(error)),
        None => printable(&entry.reason) + gate_remark(entry),
    };
    let mut text = format!("  {word} {}: {reason}", printable(&entry.name));
    if entry.seconds >= NOTICEABLE_SECONDS {
        text += &paint(QUIET, format!(" ({:.1} s)", entry.seconds));
    }
    text + "\n"
}

fn status_word(entry: &Entry) -> (Style, String) {
    match entry.result {
        Verdict::Planned => (CHANGE, in_words(entry.action)),
        Verdict::Ok => {
            let style = if entry.changed { CHANGE } else { GOOD };
            (style, past_tense(entry.action).to_owned())
        }
        Verdict::Skipped => (QUIET, "skipped".to_owned()),
        Verdict::RolledBack => (BAD, "ROLLED BACK".to_owned()),
        Verdict::Failed | Verdict::Rescued => (BAD, "FAILED".to_owned()),
    }
}

fn details(entry: &Entry, cuts: bool) -> String {
    let mut lines = Vec::new();
    if entry.result == Verdict::Planned {
        for (label, names) in [("after", &entry.after), ("notifies", &entry.notifies)] {
            if !names.is_empty() {
                lines.push(format!("{label}: {}", printable(&names.join(", "))));
            }
        }
        for command in &entry.commands {
            let shown = match command.char_indices().nth(LONGEST_COMMAND) {
                Some((end, _)) if cuts => format!("{}…", &command[..end]),
                _ => command.clone(),
            };
            lines.push(paint(QUIET, shown));
        }
    }
    if let Some(diff) = &entry.diff {
        lines.extend(diff_lines(diff));
    }
    lines.iter().map(|line| format!("      {line}\n")).collect()
}

fn diff_lines(diff: &Diff) -> Vec<String> {
    let compared = TextDiff::from_lines(&diff.before, &diff.after);
    let unified = compared.unified_diff().context_radius(2).to_string();
    unified
        .lines()
        .map(|line| match line.chars().next() {
            Some('-') => paint(BAD, line),
            Some('+') => paint(GOOD, line),
            Some('@') => paint(QUIET, "@@"),
            _ => line.to_owned(),
        })
        .collect()
}

/// An entry's error, and what its container printed.
pub fn failure(entry: &Entry) -> String {
    let error = entry.error.as_deref().unwrap_or_default();
    let mut text = format!("{}: {}", printable(&entry.name), printable(error));
    for line in &entry.output {
        text += &format!("\n    | {line}");
    }
    text
}

/// What went wrong, for standard error.
pub fn problems(report: &Report) -> String {
    let mut text = diagnostics(&report.diagnostics);
    for warning in &report.warnings {
        text += &labelled(CHANGE, "warning", &printable(warning));
    }
    for entry in report.all_entries().filter(|entry| entry.error.is_some()) {
        text += &match entry.result {
            Verdict::Rescued => labelled(CHANGE, "rescued", &failure(entry)),
            _ => labelled(BAD, "error", &failure(entry)),
        };
    }
    for error in &report.errors {
        text += &labelled(BAD, "error", &printable(error));
    }
    text
}

fn labelled(style: Style, label: &str, text: &str) -> String {
    format!("{}: {text}\n", paint(style, label))
}

/// The whole run in one line, without colour.
pub fn summary(report: &Report) -> String {
    let errors = count_errors(&report.diagnostics);
    if errors > 0 {
        let errors = counted(errors, "error", "errors");
        return format!("Nothing was changed: {errors} in the input.");
    }
    let verdict = overall_verdict(report);
    let counts = counts(report);
    if counts.is_empty() {
        return verdict;
    }
    format!("{verdict} {}.", counts.join(", "))
}

fn overall_verdict(report: &Report) -> String {
    if !report.failed() {
        let verdict = match (report.changed(), report.check) {
            (false, _) if report.all_entries().any(|it| it.action == Action::Adopt) => {
                "No container changes."
            }
            (false, _) => "Nothing to change.",
            (true, true) => "Check only, nothing was changed.",
            (true, false) => "Done.",
        };
        return verdict.to_owned();
    }
    let mut names = Vec::new();
    for entry in report.all_entries().filter(|entry| entry.has_failed()) {
        let is_rolled_back = entry.result == Verdict::RolledBack;
        let remark = if is_rolled_back { " (rolled back)" } else { "" };
        names.push(printable(&entry.name) + remark);
    }
    let mut verdict = if names.is_empty() {
        "FAILED.".to_owned()
    } else {
        format!("FAILED: {}.", names.join(", "))
    };
    if report.check || !report.changed() {
        verdict += " Nothing was changed.";
    }
    verdict
}

/// How many entries had each action, such as `2 replaced`.
fn counts(report: &Report) -> Vec<String> {
    let mut done: BTreeMap<Action, usize> = BTreeMap::new();
    let mut rescued = 0;
    let mut skipped = 0;
    for entry in report.all_entries() {
        match entry.result {
            Verdict::Ok | Verdict::Planned => *done.entry(entry.action).or_default() += 1,
            Verdict::Rescued => rescued += 1,
            Verdict::Skipped => skipped += usize::from(entry.action != Action::None),
            Verdict::Failed | Verdict::RolledBack => {}
        }
    }
    let unchanged = done.remove(&Action::None).unwrap_or(0);
    let mut counts = Vec::new();
    for (action, count) in done {
        if report.check {
            counts.push(format!("{count} to {}", in_words(action)));
        } else {
            counts.push(format!("{count} {}", past_tense(action)));
        }
    }
    for (count, word) in [
        (rescued, "rescued"),
        (skipped, "skipped"),
        (unchanged, "up to date"),
    ] {
        if count > 0 {
            counts.push(format!("{count} {word}"));
        }
    }
    counts
}

/// The summary with its colour and the run's time.
pub fn last_line(report: &Report) -> String {
    let style = if report.failed() {
        BAD
    } else if report.changed() {
        CHANGE
    } else {
        GOOD
    };
    let generation = generation_remark(report.generation);
    let took = paint(QUIET, format!("({generation}{:.2} s)", report.seconds));
    format!("{} {took}\n", paint(style, summary(report)))
}

/// What a last line says of a generation, ahead of its other remarks.
pub fn generation_remark(number: Option<u32>) -> String {
    number.map_or_else(String::new, |number| format!("generation {number}, "))
}
