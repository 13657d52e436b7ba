//! `history` and `generations`, for a person.

use anstyle::Style;

use super::table::Table;
use super::{BAD, STRONG, paint};
use crate::host::container::short_id;
use crate::spec::secrets::printable;
use crate::state::FrontEnd;
use crate::state::generation::{Alteration, Heading, NamedImage};
use crate::state::history::HistoryEntry;

/// How many changed entries a line of `generations` names.
const NAMES_IN_A_LINE: usize = 4;

/// The output of `history`: a table with one line for each change.
pub fn history(entries: &[HistoryEntry]) -> String {
    if entries.is_empty() {
        return "Nothing is on record.\n".to_owned();
    }
    let mut table = Table::new([
        "TIME (UTC)",
        "BY",
        "STEP",
        "NAME",
        "ACTION",
        "RESULT",
        "REASON",
    ]);
    for entry in entries {
        let style = if entry.result == "ok" {
            Style::new()
        } else {
            BAD
        };
        let cells = [
            entry.time.format("%F %T").to_string(),
            by(entry.front_end, entry.particulars.user.as_deref()),
            entry.config_id.clone(),
            entry.name.clone(),
            entry.action.clone(),
            entry.result.clone(),
            account(entry),
        ];
        table.add(style, cells);
    }
    table.render()
}

fn by(front_end: FrontEnd, user: Option<&str>) -> String {
    match user {
        Some(user) => format!("{front_end} ({user})"),
        None => front_end.to_string(),
    }
}

/// An entry's reason, with all else that is known of the change.
fn account(entry: &HistoryEntry) -> String {
    let particulars = &entry.particulars;
    let mut parts = vec![entry.reason.clone()];
    if particulars.old_image != particulars.new_image {
        parts.push(images(
            particulars.old_image.as_ref(),
            particulars.new_image.as_ref(),
        ));
    }
    if !particulars.overrides.is_empty() {
        parts.push(format!("overrides {}", particulars.overrides.join(", ")));
    }
    if particulars.killed {
        parts.push("a container had to be killed".to_owned());
    }
    parts.extend(
        particulars
            .message
            .as_ref()
            .map(|text| format!("\"{text}\"")),
    );
    parts.extend(entry.error.clone());
    parts.join("; ")
}

fn images(old: Option<&NamedImage>, new: Option<&NamedImage>) -> String {
    let mut shown = Vec::new();
    for image in old.into_iter().chain(new) {
        shown.push(format!("{} ({})", image.name, short_id(&image.id)));
    }
    shown.dedup();
    shown.join(" -> ")
}

/// The output of `generations`: a table with one line for each.
pub fn generations(headings: &[Heading]) -> String {
    if headings.is_empty() {
        return "There is no generation yet. The first run that changes something records one.\n"
            .to_owned();
    }
    let mut table = Table::new(["NUMBER", "TIME (UTC)", "BY", "WHY", "CHANGED"]);
    for heading in headings {
        let names = heading.changes.iter().map(|change| change.name.as_str());
        let mut changed = Vec::from_iter(names.take(NAMES_IN_A_LINE)).join(", ");
        if heading.changes.len() > NAMES_IN_A_LINE {
            changed += &format!(" and {} more", heading.changes.len() - NAMES_IN_A_LINE);
        }
        let style = if heading.failed { BAD } else { Style::new() };
        let cells = [
            heading.number.to_string(),
            heading.time.format("%F %T").to_string(),
            by(heading.front_end, heading.user.as_deref()),
            why(heading),
            changed,
        ];
        table.add(style, cells);
    }
    table.render()
}

fn why(heading: &Heading) -> String {
    let mut text = heading.reason.clone();
    if heading.failed {
        text += " (failed)";
    }
    if let Some(message) = &heading.message {
        text += &format!(": {message}");
    }
    text
}

/// The output of `generations N`: what that one changed.
pub fn generation(heading: &Heading) -> String {
    let title = format!(
        "Generation {}, {} UTC, by {}: {}",
        heading.number,
        heading.time.format("%F %T"),
        by(heading.front_end, heading.user.as_deref()),
        why(heading)
    );
    let mut table = Table::new(["STEP", "NAME", "KIND", "CHANGE", "IMAGE"]);
    for change in &heading.changes {
        let mut what = change.change.to_string();
        if change.change == Alteration::Changed && !change.keys.is_empty() {
            what = format!("{} changed", change.keys.join(", "));
        }
        let cells = [
            change.config_id.clone(),
            change.name.clone(),
            change.kind.to_string(),
            what,
            images(change.old_image.as_ref(), change.new_image.as_ref()),
        ];
        table.add(Style::new(), cells);
    }
    format!("{}\n{}", paint(STRONG, printable(&title)), table.render())
}
