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

/// The whole metrics file. Only the daemon has `counters`.
pub fn render(status: &Status, counters: Option<&Counters>) -> String {
    let mut file = MetricsFile::default();
    add_containers(&mut file, &status.containers);
    add_node(&mut file, status);
    if let Some(counters) = counters {
        add_daemon(&mut file, counters);
    }
    file.text
}

fn add_containers(file: &mut MetricsFile, rows: &[Row]) {
    let mut gauge = |name, help, value: fn(&Row) -> Option<u32>| {
        file.describe(name, help);
        for row in rows {
            if let Some(value) = value(row) {
                file.sample(name, &names_of(row), value.into());
            }
        }
    };
    gauge("running", "Whether the service is running.", |row| {
        let is_running = row.state == Some(ContainerState::Running);
        (row.kind == Kind::Service).then_some(is_running.into())
    });
    let help = "Whether its healthcheck says unhealthy.";
    gauge("unhealthy", help, |row| {
        let is_unhealthy = row.health == Condition::Unhealthy;
        (row.health != Condition::None).then_some(is_unhealthy.into())
    });
    let help = "Automatic restarts since it was last started on purpose.";
    gauge("restarts", help, |row| row.restarts);
    let help = "Whether it is down, unhealthy, failed or half replaced.";
    gauge("problem", help, |row| Some(row.problem.is_some().into()));
    let help = "Whether the daemon leaves it alone.";
    gauge("held", help, |row| Some(row.hold.is_some().into()));
    let help = "Whether it differs from its file. Absent if no file could be compared.";
    gauge("drift", help, |row| {
        row.compared.then_some(row.drift.is_some().into())
    });
    file.describe("image_info", "The image that its container has.");
    for row in rows {
        if let Some(id) = &row.image_id {
            let image = [("image", row.image.as_str()), ("image_id", id)];
            file.sample("image_info", &[names_of(row), image].concat(), 1);
        }
    }
}

fn add_node(file: &mut MetricsFile, status: &Status) {
    file.describe("build_info", "The version of container-manage.");
    file.sample("build_info", &[("version", status.release)], 1);
    if let Some(number) = status.generation {
        file.single("generation", "The newest generation.", number.into());
    }
    let help = "Applied directories whose files have mistakes.";
    file.single("invalid_directories", help, status.invalid.len() as u64);
    let help = "Whether the daemon is paused.";
    file.single("paused", help, status.paused.into());
    let help = "Handlers that are owed a run.";
    file.single("queued_handlers", help, status.queued_handlers.len() as u64);
    let help = "When the node was last looked at.";
    let now = chrono::Utc::now().timestamp().unsigned_abs();
    file.single("observed_timestamp_seconds", help, now);
}

fn add_daemon(file: &mut MetricsFile, counters: &Counters) {
    let help = "Errors in the definitions.";
    file.single("input_errors", help, counters.input_errors);
    file.single("passes_total", "Passes of the daemon.", counters.passes);
    let help = "Entries that the daemon has changed.";
    file.single("changes_total", help, counters.changes);
    let help = "Runs of the daemon that failed.";
    file.single("failures_total", help, counters.failures);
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
