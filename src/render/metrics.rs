//! Prometheus's text format, for node_exporter's textfile collector.

use super::rows::{Condition, Row, Status};
use crate::host::container::ContainerState;
use crate::spec::definition::Kind;

/// What the daemon has done since it started.
#[derive(Default)]
pub struct Counters {
    pub passes: u64,
    /// Entries that it has changed.
    pub changes: u64,
    /// Runs that failed.
    pub failures: u64,
    /// Errors in the definitions as they are now. Unlike the others, this can fall.
    pub input_errors: u64,
}

/// A metric with one sample for each container that it applies to.
struct ContainerGauge {
    name: &'static str,
    help: &'static str,
    value: fn(&Row) -> Option<u32>,
}

const CONTAINER_GAUGES: [ContainerGauge; 6] = [
    ContainerGauge {
        name: "running",
        help: "Whether the service is running.",
        value: running,
    },
    ContainerGauge {
        name: "unhealthy",
        help: "Whether its healthcheck says unhealthy.",
        value: unhealthy,
    },
    ContainerGauge {
        name: "restarts",
        help: "Automatic restarts since it was last started on purpose.",
        value: |row| row.restarts,
    },
    ContainerGauge {
        name: "problem",
        help: "Whether it is down, unhealthy, failed or half replaced.",
        value: |row| Some(row.problem.is_some().into()),
    },
    ContainerGauge {
        name: "held",
        help: "Whether the daemon leaves it alone.",
        value: |row| Some(row.hold.is_some().into()),
    },
    ContainerGauge {
        name: "drift",
        help: "Whether it differs from its file. Absent if no file could be compared.",
        value: |row| row.compared.then_some(row.drift.is_some().into()),
    },
];

fn running(row: &Row) -> Option<u32> {
    if row.kind != Kind::Service {
        return None;
    }
    Some(u32::from(row.state == Some(ContainerState::Running)))
}

fn unhealthy(row: &Row) -> Option<u32> {
    if row.health == Condition::None {
        return None;
    }
    Some(u32::from(row.health == Condition::Unhealthy))
}

/// The whole metrics file. Only the daemon has `counters`.
pub fn render(status: &Status, counters: Option<&Counters>) -> String {
    let mut file = MetricsFile::default();
    for gauge in CONTAINER_GAUGES {
        file.describe(gauge.name, gauge.help);
        for row in &status.containers {
            if let Some(value) = (gauge.value)(row) {
                file.sample(gauge.name, &names_of(row), value.into());
            }
        }
    }
    file.describe("image_info", "The image that its container has.");
    for row in &status.containers {
        if let Some(id) = &row.image_id {
            let image = [("image", row.image.as_str()), ("image_id", id)];
            file.sample("image_info", &[names_of(row), image].concat(), 1);
        }
    }
    file.describe("build_info", "The version of container-manage.");
    file.sample("build_info", &[("version", status.release)], 1);
    if let Some(number) = status.generation {
        file.single("generation", "The newest generation.", number.into());
    }
    file.single(
        "invalid_directories",
        "Applied directories whose files have mistakes.",
        status.invalid.len() as u64,
    );
    let queued = status.queued_handlers.len() as u64;
    let now = chrono::Utc::now().timestamp().unsigned_abs();
    file.single(
        "paused",
        "Whether the daemon is paused.",
        status.paused.into(),
    );
    file.single("queued_handlers", "Handlers that are owed a run.", queued);
    file.single(
        "observed_timestamp_seconds",
        "When the node was last looked at.",
        now,
    );
    if let Some(counters) = counters {
        file.single(
            "input_errors",
            "Errors in the definitions.",
            counters.input_errors,
        );
        file.single("passes_total", "Passes of the daemon.", counters.passes);
        file.single(
            "changes_total",
            "Entries that the daemon has changed.",
            counters.changes,
        );
        file.single(
            "failures_total",
            "Runs of the daemon that failed.",
            counters.failures,
        );
    }
    file.text
}

/// The text of the file, as it is being written.
#[derive(Default)]
struct MetricsFile {
    text: String,
}

impl MetricsFile {
    /// Writes the lines that come before a metric's samples.
    fn describe(&mut self, name: &str, help: &str) {
        let kind = if name.ends_with("_total") {
            "counter"
        } else {
            "gauge"
        };
        self.text += &format!("# HELP container_manage_{name} {help}\n");
        self.text += &format!("# TYPE container_manage_{name} {kind}\n");
    }

    fn sample(&mut self, name: &str, labels: &[(&str, &str)], value: u64) {
        let pairs = labels
            .iter()
            .map(|(key, text)| format!("{key}=\"{}\"", escape(text)));
        let mut labels = Vec::from_iter(pairs).join(",");
        if !labels.is_empty() {
            labels = format!("{{{labels}}}");
        }
        self.text += &format!("container_manage_{name}{labels} {value}\n");
    }

    /// Writes a metric that has one sample, with no labels.
    fn single(&mut self, name: &str, help: &str, value: u64) {
        self.describe(name, help);
        self.sample(name, &[], value);
    }
}

fn names_of(row: &Row) -> [(&str, &str); 2] {
    [("name", &row.name), ("config_id", &row.config_id)]
}

fn escape(text: &str) -> String {
    text.replace('\\', "\\\\")
        .replace('"', "\\\"")
        .replace('\n', "\\n")
}
