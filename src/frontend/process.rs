//! What every front end needs of its process: a runtime, signals, a log and its exit statuses.

use std::process::ExitCode;

use tokio::signal::unix::{Signal, SignalKind, signal};
use tracing::Level;
use tracing_journald::{Priority, PriorityMappings};
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

use super::options::first_paragraph;
use crate::execute::Interrupt;
use crate::host;
use crate::input::diagnostic::Diagnostic;
use crate::render::eprint;
use crate::render::report::Report;

/// The run failed.
pub const FAILED: u8 = 1;
/// Bad usage or input, and nothing changed.
pub const BAD_INPUT: u8 = 2;
/// Something changed or has drifted, where the caller asks to be told.
pub const CHANGED: u8 = 3;

/// Why a command ended before it had a report.
#[derive(Debug)]
pub enum Refusal {
    /// clap has the help or the version to print, or has found a mistake.
    Arguments(clap::Error),
    Usage(String),
    Input(Vec<Diagnostic>),
    Node(host::Error),
}

impl Refusal {
    /// The report of a run that has ended so.
    pub fn into_report(self) -> Report {
        match self {
            Self::Arguments(error) => Report::of_error(first_paragraph(&error)),
            Self::Usage(message) => Report::of_error(message),
            Self::Node(error) => Report::of_error(error.message),
            Self::Input(diagnostics) => Report {
                diagnostics,
                ..Report::default()
            },
        }
    }
}

impl From<String> for Refusal {
    fn from(message: String) -> Self {
        Self::Usage(message)
    }
}

impl From<host::Error> for Refusal {
    fn from(error: host::Error) -> Self {
        Self::Node(error)
    }
}

/// Runs the program's work. One thread is enough, since the work is Podman's and systemd's.
pub fn block_on(work: impl Future<Output = ExitCode>) -> ExitCode {
    let mut builder = tokio::runtime::Builder::new_current_thread();
    let runtime = match builder.enable_all().build() {
        Ok(runtime) => runtime,
        Err(cause) => {
            eprint(&format!("error: cannot start: {cause}\n"));
            return FAILED.into();
        }
    };
    let status = runtime.block_on(Box::pin(work));
    // A read that hangs on a lost mount must not keep the process from ending.
    runtime.shutdown_background();
    status
}

/// An interrupt that the first of these signals requests.
pub fn interrupt_on(kinds: &[SignalKind]) -> Interrupt {
    let interrupt = Interrupt::default();
    for kind in kinds {
        if let Ok(signals) = signal(*kind) {
            let is_ctrl_c = *kind == SignalKind::interrupt();
            tokio::spawn(relay(signals, is_ctrl_c, interrupt.clone()));
        }
    }
    interrupt
}

/// A second Ctrl-C ends the process at once, which the next run recovers from.
async fn relay(mut signals: Signal, is_ctrl_c: bool, interrupt: Interrupt) {
    while signals.recv().await.is_some() {
        if is_ctrl_c && interrupt.is_requested() {
            std::process::exit(FAILED.into());
        }
        if is_ctrl_c {
            eprint(
                "stopping once any replacement has ended; \
                 press Ctrl-C again to leave it to the next run\n",
            );
        }
        interrupt.request();
    }
}

/// An interrupt that SIGINT, SIGTERM or SIGHUP requests.
pub fn interrupt_on_any_signal() -> Interrupt {
    interrupt_on(&[
        SignalKind::interrupt(),
        SignalKind::terminate(),
        SignalKind::hangup(),
    ])
}

/// Where the log goes.
pub struct Log {
    pub on_stderr: bool,
    pub in_journal: bool,
    /// Whether it has each decision and each call.
    pub verbose: bool,
}

impl Log {
    /// That of a command. The daemon always has one, which under systemd is the journal.
    pub fn of_command(verbose: bool, is_daemon: bool) -> Self {
        let in_journal = is_daemon && std::env::var_os("JOURNAL_STREAM").is_some();
        Self {
            on_stderr: (verbose || is_daemon) && !in_journal,
            in_journal,
            verbose,
        }
    }
}

/// Starts the log. It has only our own events: a library's could hold a request's body.
pub fn start_logging(log: Log) {
    // The first log to be started stays, and the module's comes after the command line's.
    if !log.on_stderr && !log.in_journal {
        return;
    }
    let level = if log.verbose {
        Level::DEBUG
    } else {
        Level::INFO
    };
    let filter = Targets::new().with_target(env!("CARGO_CRATE_NAME"), level);
    let priorities = PriorityMappings {
        info: Priority::Informational,
        debug: Priority::Debug,
        ..PriorityMappings::default()
    };
    let journal = log.in_journal.then(tracing_journald::layer);
    let journal = journal.and_then(Result::ok).map(|layer| {
        let layer = layer
            .with_field_prefix(None)
            .with_priority_mappings(priorities);
        // As a module, the program may have any name.
        layer.with_syslog_identifier(env!("CARGO_PKG_NAME").to_owned())
    });
    let stderr = log.on_stderr.then(|| {
        let layer = tracing_subscriber::fmt::layer().with_writer(std::io::stderr);
        layer.with_target(false).log_internal_errors(false)
    });
    let registry = tracing_subscriber::registry().with(filter);
    let _ = registry.with(journal).with(stderr).try_init();
}
