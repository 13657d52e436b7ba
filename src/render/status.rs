//! `status`, `health` and `history`, for a person.

use anstyle::Style;

use super::{BAD, CHANGE, GOOD, STRONG, counted, paint};
use crate::host::container::ContainerState;
use crate::model::record::HistoryEntry;
use crate::model::status::{Condition, HealthRow, Row, Status};
use crate::spec::definition::Kind;
use crate::spec::secrets::printable;

fn table<const N: usize>(
    header: [&str; N],
    rows: impl Iterator<Item = (Style, [String; N])>,
) -> String {
    let rows = [(STRONG, header.map(str::to_owned))]
        .into_iter()
        .chain(rows);
    let rows: Vec<_> = rows
        .map(|(style, cells)| (style, cells.map(|cell| printable(&cell))))
        .collect();
    let widths: [usize; N] = std::array::from_fn(|column| {
        rows.iter()
            .map(|(_, cells)| cells[column].chars().count())
            .max()
            .unwrap_or(0)
    });
    let line = |(style, cells): &(Style, [String; N])| {
        let padded: Vec<String> = cells
            .iter()
            .zip(widths)
            .map(|(cell, width)| format!("{cell:width$}"))
            .collect();
        paint(*style, padded.join("  ").trim_end()) + "\n"
    };
    rows.iter().map(line).collect()
}

fn or_dash(value: Option<impl ToString>) -> String {
    value.map_or("-".to_owned(), |value| value.to_string().replace('_', " "))
}

fn uptime(seconds: i64) -> String {
    let units = [(86_400, "d"), (3600, "h"), (60, "min")];
    units
        .iter()
        .find(|(size, _)| seconds >= 2 * size)
        .map_or(format!("{seconds} s"), |(size, unit)| {
            format!("{} {unit}", seconds / size)
        })
}

pub fn notes(row: &Row) -> Vec<String> {
    let hold = row.hold.map(|hold| format!("held: {}", hold.explanation()));
    let drift = row.drift.as_ref().map(|drift| {
        format!(
            "drift, to {}: {}",
            drift.action.to_string().replace('_', " "),
            drift.reason
        )
    });
    [row.problem.clone(), hold, drift]
        .into_iter()
        .flatten()
        .collect()
}

pub fn status(status: &Status) -> String {
    // A job that ended well needs no look, and a controller has dozens.
    let is_shown = |row: &&Row| {
        row.kind == Kind::Service
            || row.state != Some(ContainerState::Exited)
            || !notes(row).is_empty()
    };
    let cells = |row: &Row| {
        let style = if row.problem.is_some() {
            BAD
        } else {
            if notes(row).is_empty() {
                Style::new()
            } else {
                CHANGE
            }
        };
        let state = row
            .exit_code
            .map_or_else(|| or_dash(row.state), |code| format!("exited ({code})"));
        let health = or_dash(Some(row.health).filter(|health| *health != Condition::None));
        let image = row.image.rsplit('/').next().unwrap_or_default().to_owned();
        let (up, restarts) = (
            or_dash(row.uptime_seconds.map(uptime)),
            or_dash(row.restarts),
        );
        (
            style,
            [
                row.config_id.clone(),
                row.name.clone(),
                state,
                or_dash(row.unit_state),
                health,
                up,
                restarts,
                image,
                notes(row).join("; "),
            ],
        )
    };
    let header = [
        "STEP", "NAME", "STATE", "UNIT", "HEALTH", "UP", "RESTARTS", "IMAGE", "NOTES",
    ];
    let rows = if status.containers.is_empty() {
        String::new()
    } else {
        table(header, status.containers.iter().filter(is_shown).map(cells))
    };
    let queued = status.queued_handlers.iter().map(|queued| {
        let by = crate::plan::describe::notified_by(&queued.notifiers);
        printable(&format!(
            "queued handler {} in {}, {by}",
            queued.handler, queued.config_id
        )) + "\n"
    });
    let style = if status.has_problems() {
        BAD
    } else {
        if status.has_drift() || status.paused {
            CHANGE
        } else {
            GOOD
        }
    };
    let paused = if status.paused {
        " The daemon is paused."
    } else {
        ""
    };
    format!(
        "{rows}{}{}\n",
        queued.collect::<String>(),
        paint(style, format!("{}.{paused}", summary(status)))
    )
}

pub fn summary(status: &Status) -> String {
    let services = status
        .count(|row| row.unit.is_some() || (row.kind == Kind::Service && row.state.is_none()));
    let running =
        status.count(|row| row.unit.is_some() && row.state == Some(ContainerState::Running));
    let finished = status.count(|row| {
        row.kind == Kind::Job && row.state == Some(ContainerState::Exited) && row.problem.is_none()
    });
    let others = [
        (finished, "job finished", "jobs finished"),
        (
            status.count(|row| row.problem.is_some()),
            "problem",
            "problems",
        ),
        (status.count(|row| row.hold.is_some()), "held", "held"),
        (
            status.count(|row| row.drift.is_some()),
            "drifted",
            "drifted",
        ),
    ];
    let others = others
        .into_iter()
        .filter(|(count, ..)| *count > 0)
        .map(|(count, one, many)| format!(", {}", counted(count, one, many)));
    format!(
        "{running} of {} running{}",
        counted(services, "service", "services"),
        others.collect::<String>()
    )
}

pub fn health(rows: &[HealthRow]) -> String {
    let line = |row: &HealthRow| {
        let word = if row.health == Condition::None {
            "no healthcheck".to_owned()
        } else {
            or_dash(Some(row.health))
        };
        let code = row
            .exit_code
            .map(|code| format!(": the probe exited with code {code}"))
            .unwrap_or_default();
        let timer = if row.never_probed {
            " (never probed before now: its timer has not run)"
        } else {
            ""
        };
        let output: String = row
            .output
            .iter()
            .map(|line| format!("    | {}\n", printable(line)))
            .collect();
        format!(
            "{} {}{code}{timer}\n{output}",
            paint(
                if row.is_well() { GOOD } else { BAD },
                format!("{word:<14}")
            ),
            printable(&row.name)
        )
    };
    let unwell = rows.iter().filter(|row| !row.is_well()).count();
    format!(
        "{}{} checked, {unwell} not well.\n",
        rows.iter().map(line).collect::<String>(),
        rows.len()
    )
}

pub fn history(entries: &[HistoryEntry]) -> String {
    let cells = |entry: &HistoryEntry| {
        let HistoryEntry {
            time,
            front_end,
            name,
            config_id,
            action,
            reason,
            result,
            error,
        } = entry.clone();
        let reason = [Some(reason), error]
            .into_iter()
            .flatten()
            .collect::<Vec<_>>()
            .join("; ");
        let style = if result == "ok" { Style::new() } else { BAD };
        (
            style,
            [
                time.format("%F %T").to_string(),
                front_end.to_string(),
                config_id,
                name,
                action,
                result,
                reason,
            ],
        )
    };
    match entries {
        [] => "Nothing is on record.\n".to_owned(),
        _ => table(
            [
                "TIME (UTC)",
                "BY",
                "STEP",
                "NAME",
                "ACTION",
                "RESULT",
                "REASON",
            ],
            entries.iter().map(cells),
        ),
    }
}
