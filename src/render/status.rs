//! `status` and `health`, for a person.

use anstyle::Style;
use chrono::{DateTime, Utc};

use super::rows::{Condition, HealthRow, Row, ScheduleRow, Status, Undone};
use super::table::Table;
use super::text::generation_remark;
use super::{BAD, CHANGE, GOOD, counted, in_words, paint};
use crate::host::container::{ContainerState, short_id};
use crate::spec::definition::Kind;
use crate::spec::secrets::printable;
use crate::state::Setback;

fn or_dash(value: Option<impl ToString>) -> String {
    value.map_or("-".to_owned(), in_words)
}

/// The time in the largest unit of which it holds at least two.
fn uptime(seconds: i64) -> String {
    for (size, unit) in [(86_400, "d"), (3600, "h"), (60, "min")] {
        if seconds >= 2 * size {
            return format!("{} {unit}", seconds / size);
        }
    }
    format!("{seconds} s")
}

/// What an operator should know of a container: its problem, its hold and its drift.
pub fn notes(row: &Row) -> Vec<String> {
    let mut notes = Vec::new();
    if let Some(problem) = &row.problem {
        notes.push(problem.clone());
    }
    if row.on_probation {
        notes.push("on probation".to_owned());
    }
    notes.extend(row.undone.as_ref().map(undone));
    if let Some(bytes) = row.log_bytes {
        notes.push(format!(
            "its log file is over {} GB: see --log-max-size",
            bytes / 1_000_000_000
        ));
    }
    if let Some(hold) = row.hold {
        notes.push(format!("held: {}", hold.explanation()));
    }
    if let Some(drift) = &row.drift {
        let action = in_words(drift.action);
        notes.push(format!("drift, to {action}: {}", drift.reason));
    } else if let Some(id) = &row.newer_image {
        notes.push(format!("its image's name now means {}", short_id(id)));
    }
    if let Some(id) = &row.staged_image {
        let fate = if row.staged_image_rejected {
            "has failed, and is rejected"
        } else {
            "is staged"
        };
        notes.push(format!("the newer image {} {fate}", short_id(id)));
    }
    notes
}

fn undone(undone: &Undone) -> String {
    let what = match undone.why {
        Setback::Skipped => return format!("skipped: {}", undone.message),
        Setback::Failed => "failing",
        Setback::PullFailed => "its pull is failing",
    };
    format!("{what} since {}: {}", minute(undone.since), undone.message)
}

fn minute(time: DateTime<Utc>) -> String {
    time.format("%F %R UTC").to_string()
}

fn schedule_remark(schedule: &ScheduleRow) -> String {
    let mut last = match (schedule.last_run.map(minute), schedule.succeeded) {
        (None, _) => "no run yet".to_owned(),
        (Some(time), None) => format!("started {time}"),
        (Some(time), Some(true)) => format!("succeeded {time}"),
        (Some(time), Some(false)) => format!("failed {time}"),
    };
    if let Some(time) = schedule.missed_run {
        last += &format!(", missed {}", minute(time));
    }
    match schedule.next_run {
        Some(time) => format!("{last}, next {}", minute(time)),
        None => last,
    }
}

/// The output of `status`: a table of containers, the queued handlers and a summary.
pub fn status(status: &Status) -> String {
    let mut text = String::new();
    if !status.containers.is_empty() {
        text += &container_table(&status.containers);
    }
    for queued in &status.queued_handlers {
        let by = queued.notifiers.join(", ");
        let line = format!(
            "queued handler {} in {}, notified by {by}",
            queued.handler, queued.config_id
        );
        text += &printable(&line);
        text.push('\n');
    }
    let refused = status
        .refused
        .iter()
        .map(|it| ("the daemon is refusing", it));
    let invalid = status.invalid.iter().map(|it| ("`apply` would refuse", it));
    for (start, refused) in refused.chain(invalid) {
        let line = format!("{start} the files in {}:", refused.dir.display());
        text += &format!("{}\n", paint(BAD, printable(&line)));
        for message in &refused.messages {
            text += &format!("  {}\n", printable(message));
        }
    }
    for error in &status.errors {
        text += &paint(BAD, printable(error));
        text.push('\n');
    }
    let style = if status.has_problems() {
        BAD
    } else if status.has_drift() || status.paused {
        CHANGE
    } else {
        GOOD
    };
    let generation = generation_remark(status.generation);
    let release = status.release;
    let mut last_line = format!(
        "{}. ({generation}container-manage {release})",
        summary(status)
    );
    if status.paused {
        last_line += " The daemon is paused.";
    }
    text + &paint(style, last_line) + "\n"
}

fn container_table(rows: &[Row]) -> String {
    let mut table = Table::new([
        "STEP", "NAME", "STATE", "UNIT", "HEALTH", "UP", "RESTARTS", "IMAGE", "IMAGE ID", "NOTES",
    ]);
    for row in rows {
        let has_notes = !notes(row).is_empty();
        // A job that ended well needs no look, and a controller has dozens.
        if row.unit.is_none()
            && row.kind != Kind::Service
            && row.state == Some(ContainerState::Exited)
            && !has_notes
        {
            continue;
        }
        let style = if row.problem.is_some() {
            BAD
        } else if has_notes {
            CHANGE
        } else {
            Style::new()
        };
        table.add(style, container_cells(row));
    }
    table.render()
}

fn container_cells(row: &Row) -> [String; 10] {
    let state = match row.exit_code {
        Some(code) => format!("exited ({code})"),
        None if row.present == Some(true) => row.kind.to_string(),
        None => or_dash(row.state),
    };
    let mut notes = notes(row);
    notes.extend(row.schedule.as_ref().map(schedule_remark));
    let health = match row.health {
        Condition::None => "-".to_owned(),
        other => in_words(other),
    };
    let short_image = row.image.rsplit('/').next().unwrap_or_default();
    [
        row.config_id.clone(),
        row.name.clone(),
        state,
        or_dash(row.unit_state),
        health,
        or_dash(row.uptime_seconds.map(uptime)),
        or_dash(row.restarts),
        short_image.to_owned(),
        or_dash(row.image_id.as_deref().map(short_id)),
        notes.join("; "),
    ]
}

/// The node in one line, such as `3 of 4 services running, 1 problem`.
pub fn summary(status: &Status) -> String {
    let services = status
        .count(|row| row.kind == Kind::Service && (row.unit.is_some() || row.state.is_none()));
    let running = status.count(|row| {
        row.kind == Kind::Service
            && row.unit.is_some()
            && row.state == Some(ContainerState::Running)
    });
    let finished = status.count(|row| {
        row.kind == Kind::Job
            && row.schedule.is_none()
            && row.state == Some(ContainerState::Exited)
            && row.problem.is_none()
    });
    let problems = status.count(|row| row.problem.is_some()) + status.refused.len();
    let held = status.count(|row| row.hold.is_some());
    let drifted = status.count(|row| row.drift.is_some()) + status.invalid.len();

    let services = counted(services, "service", "services");
    let mut parts = vec![format!("{running} of {services} running")];
    for (count, one, many) in [
        (finished, "job finished", "jobs finished"),
        (problems, "problem", "problems"),
        (held, "held", "held"),
        (drifted, "drifted", "drifted"),
    ] {
        if count > 0 {
            parts.push(counted(count, one, many));
        }
    }
    parts.join(", ")
}

/// The output of `health`: each container's verdict and its probe's output, then a count.
pub fn health(rows: &[HealthRow]) -> String {
    let verdicts: String = rows.iter().map(health_verdict).collect();
    format!("{verdicts}{}.\n", health_summary(rows))
}

/// The count that ends the output of `health`.
pub fn health_summary(rows: &[HealthRow]) -> String {
    let unwell = rows.iter().filter(|row| !row.is_well()).count();
    format!("{} checked, {unwell} not well", rows.len())
}

fn health_verdict(row: &HealthRow) -> String {
    let condition = match row.health {
        Condition::None => "no healthcheck".to_owned(),
        other => in_words(other),
    };
    let style = if row.is_well() { GOOD } else { BAD };
    let condition = paint(style, format!("{condition:<14}"));
    let mut text = format!("{condition} {}", printable(&row.name));
    if let Some(code) = row.exit_code {
        text += &format!(": the probe exited with code {code}");
    }
    if row.never_probed {
        text += " (never probed before now: its timer has not run)";
    }
    text.push('\n');
    for line in &row.output {
        text += &format!("    | {}\n", printable(line));
    }
    text
}
