//! Prometheus's text format, for node_exporter's textfile collector.

use std::fmt::Write;

use crate::host::container::ContainerState;
use crate::model::status::{Condition, Row, Status};
use crate::spec::definition::Kind;

/// What the daemon has done since it started.
#[derive(Default)]
pub struct Counters {
    pub passes: u64,
    pub changes: u64,
    pub failures: u64,
    pub input_errors: u64,
}

type Gauge = (&'static str, &'static str, fn(&Row) -> Option<u32>);

const PER_CONTAINER: [Gauge; 6] = [
    ("running", "Whether the service is running.", |row| {
        (row.kind == Kind::Service).then_some((row.state == Some(ContainerState::Running)).into())
    }),
    (
        "unhealthy",
        "Whether its healthcheck says unhealthy.",
        |row| {
            (row.health != Condition::None).then_some((row.health == Condition::Unhealthy).into())
        },
    ),
    (
        "restarts",
        "Automatic restarts since it was last started on purpose.",
        |row| row.restarts,
    ),
    (
        "problem",
        "Whether it is down, unhealthy, failed or half replaced.",
        |row| Some(row.problem.is_some().into()),
    ),
    ("held", "Whether the daemon leaves it alone.", |row| {
        Some(row.hold.is_some().into())
    }),
    ("drift", "Whether it differs from its file.", |row| {
        Some(row.drift.is_some().into())
    }),
];

pub fn render(status: &Status, counters: Option<&Counters>) -> String {
    let mut text = String::new();
    let mut family = |name: &str, help: &str, samples: Vec<(String, u64)>| {
        let kind = if name.ends_with("_total") {
            "counter"
        } else {
            "gauge"
        };
        let _ = writeln!(
            text,
            "# HELP container_manage_{name} {help}\n# TYPE container_manage_{name} {kind}"
        );
        for (labels, value) in samples {
            let _ = writeln!(text, "container_manage_{name}{labels} {value}");
        }
    };
    let escape = |text: &str| {
        text.replace('\\', "\\\\")
            .replace('"', "\\\"")
            .replace('\n', "\\n")
    };
    for (name, help, value) in PER_CONTAINER {
        let labels = |row: &Row| {
            format!(
                "{{name=\"{}\",config_id=\"{}\"}}",
                escape(&row.name),
                escape(&row.config_id)
            )
        };
        family(
            name,
            help,
            status
                .containers
                .iter()
                .filter_map(|row| Some((labels(row), value(row)?.into())))
                .collect(),
        );
    }
    let mut single = |name, help, value: u64| family(name, help, vec![(String::new(), value)]);
    single(
        "paused",
        "Whether the daemon is paused.",
        status.paused.into(),
    );
    single(
        "queued_handlers",
        "Handlers that are owed a run.",
        status.queued_handlers.len() as u64,
    );
    single(
        "observed_timestamp_seconds",
        "When the node was last looked at.",
        chrono::Utc::now().timestamp().unsigned_abs(),
    );
    if let Some(counters) = counters {
        single(
            "input_errors",
            "Errors in the definitions.",
            counters.input_errors,
        );
        single("passes_total", "Passes of the daemon.", counters.passes);
        single(
            "changes_total",
            "Entries that the daemon has changed.",
            counters.changes,
        );
        single(
            "failures_total",
            "Runs of the daemon that failed.",
            counters.failures,
        );
    }
    text
}
