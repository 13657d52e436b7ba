//! What the daemon tells systemd, its log and the metrics file.

use std::collections::BTreeSet;
use std::path::PathBuf;

use sd_notify::NotifyState;

use crate::execute::Event;
use crate::host::Error;
use crate::host::real::publish;
use crate::input::diagnostic::count_errors;
use crate::pipeline::supervise::Pass;
use crate::render::diagnostic::diagnostic_line;
use crate::render::metrics::{self, Counters};
use crate::render::report::{Report, View};
use crate::render::status::{notes, summary};
use crate::spec::secrets::printable;

fn tell_systemd(states: &[NotifyState<'_>]) {
    // Without systemd there is nobody to tell.
    let _ = sd_notify::notify(states);
}

/// Tells systemd that the daemon has started.
pub fn ready() {
    tell_systemd(&[NotifyState::Ready, NotifyState::Status("starting")]);
}

/// Sets the line that `systemctl status` shows.
pub fn status(line: &str) {
    tell_systemd(&[NotifyState::Status(&printable(line))]);
}

/// Says in that line what is running.
pub fn busy_with(running: &str) {
    if running.is_empty() {
        status("busy");
    } else {
        status(&format!("busy: {running}"));
    }
}

/// Tells systemd that the daemon is ending.
pub fn stopping() {
    tell_systemd(&[NotifyState::Stopping]);
}

/// Never returns. Every wait has a deadline of its own, so the watchdog only guards against the one
/// thread being stuck.
pub async fn feed_watchdog() {
    let Some(limit) = sd_notify::watchdog_enabled() else {
        return std::future::pending().await;
    };
    loop {
        tell_systemd(&[NotifyState::Watchdog]);
        tokio::time::sleep(limit / 3).await;
    }
}

/// Something that is worth a warning for as long as it lasts.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
struct Condition {
    /// The container that it is about, if it is about one.
    container: Option<String>,
    text: String,
}

impl Condition {
    fn general(text: String) -> Self {
        Self {
            container: None,
            text,
        }
    }
}

/// Logs what passes have found, and counts them.
pub struct Reporter {
    metrics_file: Option<PathBuf>,
    view: View,
    counters: Counters,
    /// What the log has already been told, so that a lasting condition is one line.
    said: BTreeSet<Condition>,
}

impl Reporter {
    /// A reporter that has said nothing yet.
    pub fn new(metrics_file: Option<PathBuf>, view: View) -> Self {
        Self {
            metrics_file,
            view,
            counters: Counters::default(),
            said: BTreeSet::new(),
        }
    }

    /// Takes note of a reload, after which everything is said anew.
    pub fn reloaded(&mut self) {
        self.said.clear();
        tracing::info!("reloading: back-offs are forgotten");
    }

    /// Reports a pass that could not see the node.
    pub fn failed(&mut self, error: &Error) {
        self.counters.failures += 1;
        status(&error.message);
        if self.said.insert(Condition::general(error.message.clone())) {
            tracing::error!("{}", printable(&error.message));
        }
    }

    /// Reports healing that went on beside a pass.
    pub fn healed(&mut self, runs: &[Vec<Event>]) {
        let conditions = self.count(runs);
        self.say(&conditions);
    }

    /// Reports a pass.
    pub fn passed(&mut self, pass: &Pass) {
        self.counters.passes += 1;
        self.counters.input_errors = count_errors(&pass.diagnostics) as u64;
        let mut texts: Vec<String> = pass.diagnostics.iter().map(diagnostic_line).collect();
        texts.extend(pass.status.errors.iter().cloned());
        let mut line = summary(&pass.status);
        if let Some(restraint) = &pass.restraint {
            texts.push(restraint.to_string());
            line += &format!("; {restraint}");
        }
        let mut conditions = self.count(&pass.runs);
        for row in &pass.status.containers {
            conditions.extend(notes(row).into_iter().map(|note| Condition {
                container: Some(row.name.clone()),
                text: format!("{}: {note}", row.name),
            }));
        }
        if let Some(path) = &self.metrics_file
            && let Err(error) = publish(path, &metrics::render(&pass.status, Some(&self.counters)))
        {
            texts.push(error.message);
        }
        conditions.extend(texts.into_iter().map(Condition::general));
        self.say(&conditions);
        self.said = conditions.into_iter().collect();
        status(&line);
    }

    /// Counts the runs' changes and failures, and gives their warnings and errors.
    fn count(&mut self, runs: &[Vec<Event>]) -> Vec<Condition> {
        let mut conditions = Vec::new();
        for events in runs {
            let report = Report::of(events, self.view.clone());
            let changes = report.entries.iter().filter(|entry| entry.changed);
            self.counters.changes += changes.count() as u64;
            self.counters.failures += u64::from(report.failed());
            let remarks = report.warnings.into_iter().chain(report.errors);
            conditions.extend(remarks.map(Condition::general));
        }
        conditions
    }

    fn say(&mut self, conditions: &[Condition]) {
        for condition in conditions {
            if self.said.insert(condition.clone()) {
                let container_name = condition.container.as_deref();
                tracing::warn!(container_name, "{}", printable(&condition.text));
            }
        }
    }
}
