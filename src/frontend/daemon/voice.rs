//! What the daemon tells systemd, its log and the metrics file.

use std::collections::BTreeSet;
use std::path::PathBuf;

use sd_notify::NotifyState;

use crate::host::{Error, publish};
use crate::input::diagnostic::count_errors;
use crate::pipeline::supervise::Pass;
use crate::render::diagnostic::diagnostic_line;
use crate::render::metrics::{self, Counters};
use crate::render::status;
use crate::spec::secrets::printable;

pub struct Voice {
    metrics_file: Option<PathBuf>,
    counters: Counters,
    /// What the log has already been told, so that a lasting condition is one line.
    said: BTreeSet<String>,
}

fn tell_systemd(states: &[NotifyState<'_>]) {
    let _ = sd_notify::notify(states);
}

pub fn busy_with(running: &str) {
    tell_systemd(&[NotifyState::Status(
        format!("busy: {running}").trim_end_matches([':', ' ']),
    )]);
}

pub fn stopping() {
    tell_systemd(&[NotifyState::Stopping]);
}

/// Every wait in a pass has a deadline of its own, so the watchdog guards against the one thread being stuck.
pub async fn feed_watchdog() {
    let Some(limit) = sd_notify::watchdog_enabled() else {
        return std::future::pending().await;
    };
    loop {
        tell_systemd(&[NotifyState::Watchdog]);
        tokio::time::sleep(limit / 3).await;
    }
}

impl Voice {
    pub fn new(metrics_file: Option<PathBuf>) -> Self {
        Self {
            metrics_file,
            counters: Counters::default(),
            said: BTreeSet::new(),
        }
    }

    pub fn ready(&self) {
        tell_systemd(&[NotifyState::Ready, NotifyState::Status("starting")]);
    }

    pub fn reloaded(&mut self) {
        self.said.clear();
        tracing::info!("reloading: back-offs are forgotten");
    }

    pub fn status(&self, line: &str) {
        tell_systemd(&[NotifyState::Status(&printable(line))]);
    }

    pub fn failed(&mut self, error: &Error) {
        self.counters.failures += 1;
        self.status(&error.message);
        if self.said.insert(error.message.clone()) {
            tracing::error!("{}", printable(&error.message));
        }
    }

    pub fn passed(&mut self, pass: &Pass) {
        let counters = &mut self.counters;
        counters.passes += 1;
        counters.changes += pass
            .reports
            .iter()
            .flat_map(|report| &report.entries)
            .filter(|entry| entry.changed)
            .count() as u64;
        counters.failures += pass.reports.iter().filter(|report| report.failed()).count() as u64;
        counters.input_errors = count_errors(&pass.diagnostics) as u64;

        let mut conditions: Vec<(&str, String)> = pass
            .diagnostics
            .iter()
            .map(|d| ("", diagnostic_line(d)))
            .collect();
        let remarks = pass
            .reports
            .iter()
            .flat_map(|report| report.warnings.iter().chain(&report.errors));
        conditions.extend(
            remarks
                .cloned()
                .chain(pass.restraint.map(str::to_owned))
                .map(|remark| ("", remark)),
        );
        for row in &pass.status.containers {
            conditions.extend(
                status::notes(row)
                    .into_iter()
                    .map(|note| (row.name.as_str(), format!("{}: {note}", row.name))),
            );
        }
        if let Some(path) = &self.metrics_file {
            let written = publish(path, &metrics::render(&pass.status, Some(counters)));
            conditions.extend(written.err().map(|error| ("", error.message)));
        }
        for (name, condition) in conditions
            .iter()
            .filter(|(_, condition)| !self.said.contains(condition))
        {
            tracing::warn!(
                container_name = Some(*name).filter(|name| !name.is_empty()),
                "{}",
                printable(condition)
            );
        }
        self.said = conditions
            .into_iter()
            .map(|(_, condition)| condition)
            .collect();
        let summary = status::summary(&pass.status);
        self.status(&pass.restraint.map_or(summary.clone(), |restraint| {
            format!("{summary}; {restraint}")
        }));
    }
}
