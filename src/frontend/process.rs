//! What every front end needs of its process: a runtime, signals and a log.

use std::process::ExitCode;

use tokio::signal::unix::{SignalKind, signal};
use tracing::Level;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

use crate::execute::Interrupt;
use crate::render::eprint;

pub const FAILED: u8 = 1;
pub const BAD_INPUT: u8 = 2;
pub const CHANGED: u8 = 3;

/// One thread is enough: the work is Podman's and systemd's.
pub fn block_on(work: impl Future<Output = ExitCode>) -> ExitCode {
    match tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()
    {
        Ok(runtime) => runtime.block_on(Box::pin(work)),
        Err(cause) => {
            eprint(&format!("error: cannot start: {cause}\n"));
            FAILED.into()
        }
    }
}

/// The first of these signals asks the run to stop. A second Ctrl-C ends it at once, which the next run recovers from.
pub fn interrupt_on(kinds: &[SignalKind]) -> Interrupt {
    let interrupt = Interrupt::default();
    for (kind, mut signals) in kinds
        .iter()
        .filter_map(|kind| Some((*kind, signal(*kind).ok()?)))
    {
        let interrupt = interrupt.clone();
        tokio::spawn(async move {
            while signals.recv().await.is_some() {
                match (kind == SignalKind::interrupt(), interrupt.is_requested()) {
                    (true, true) => std::process::exit(FAILED.into()),
                    (true, false) => eprint(
                        "stopping once any swap has ended; press Ctrl-C again to leave it to the next run\n",
                    ),
                    _ => {}
                }
                interrupt.request();
            }
        });
    }
    interrupt
}

pub fn interrupt_on_any_signal() -> Interrupt {
    interrupt_on(&[
        SignalKind::interrupt(),
        SignalKind::terminate(),
        SignalKind::hangup(),
    ])
}

/// Only our own events are logged: a library's could hold a request's body.
pub fn start_logging(verbose: bool, is_daemon: bool) {
    if !verbose && !is_daemon {
        return;
    }
    let filter = Targets::new().with_target(
        env!("CARGO_CRATE_NAME"),
        if verbose { Level::DEBUG } else { Level::INFO },
    );
    let under_systemd = is_daemon && std::env::var_os("JOURNAL_STREAM").is_some();
    let journal = under_systemd
        .then(tracing_journald::layer)
        .and_then(Result::ok)
        .map(|layer| layer.with_field_prefix(None));
    let journal = journal.map(|layer| {
        let info = tracing_journald::Priority::Informational;
        layer.with_priority_mappings(tracing_journald::PriorityMappings {
            info,
            debug: tracing_journald::Priority::Debug,
            ..Default::default()
        })
    });
    let stderr = journal.is_none().then(|| {
        tracing_subscriber::fmt::layer()
            .with_writer(std::io::stderr)
            .with_target(false)
            .log_internal_errors(false)
    });
    let _ = tracing_subscriber::registry()
        .with(filter)
        .with(journal)
        .with(stderr)
        .try_init();
}
