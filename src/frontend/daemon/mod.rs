//! The daemon: wait for something to happen, wait for quiet, run a pass, and say what came of it.

mod voice;
mod wake;

use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use tokio::signal::unix::{SignalKind, signal};
use tokio::time::{Instant, sleep, sleep_until};
use voice::Voice;
use wake::Waker;

use super::cli::Refusal;
use super::cli::options::{DefinitionArgs, RunArgs, positive_duration};
use super::process;
use crate::host::systemd::Systemd;
use crate::host::{Access, Error, Result, require_root};
use crate::model::record::FrontEnd;
use crate::pipeline::Request;
use crate::pipeline::supervise::{DaemonMode, Supervisor};
use crate::render::{Audience, Progress};

#[derive(clap::Args, Debug)]
pub struct DaemonArgs {
    /// One step, or a tree of step_N directories
    dir: PathBuf,
    /// What to do about a difference [default: converge, but heal for a step that a playbook last applied]
    #[arg(long)]
    mode: Option<DaemonMode>,
    /// How often to look when nothing has happened
    #[arg(long, value_name = "TIME", default_value = "60s", value_parser = positive_duration)]
    interval: Duration,
    /// Write Prometheus metrics to this file after each pass
    #[arg(long, value_name = "FILE")]
    metrics_file: Option<PathBuf>,
    #[command(flatten)]
    definitions: DefinitionArgs,
    #[command(flatten)]
    run: RunArgs,
}

pub async fn run(access: Access, arguments: DaemonArgs) -> Result<ExitCode, Refusal> {
    require_root()?;
    let mut supervisor = Supervisor::new(
        arguments
            .definitions
            .selection(arguments.dir.clone(), &arguments.run)?,
        arguments.mode,
    );
    let request = Request {
        access: access.clone(),
        front_end: FrontEnd::Daemon,
        check: false,
        view: Default::default(),
        progress: Progress::new(Audience::Log).watched_by(voice::busy_with),
        interrupt: process::interrupt_on(&[SignalKind::interrupt(), SignalKind::terminate()]),
    };
    let mut reloads = signal(SignalKind::hangup())
        .map_err(|cause| Error::new(format!("cannot handle signals: {cause}")))?;
    let (waker, mut voice) = (
        Waker::new(&arguments.dir, &access.state_dir),
        Voice::new(arguments.metrics_file),
    );
    voice.ready();

    let passes = async {
        let mut failures = 0;
        while !request.interrupt.is_requested() {
            let due = match pass(&mut supervisor, &request, &waker, &mut voice).await {
                Ok(due) => {
                    failures = 0;
                    due
                }
                Err(error) => {
                    voice.failed(&error);
                    failures = (failures + 1).min(6);
                    Some(Instant::now() + Duration::from_millis(500 << failures))
                }
            };
            let timer = Instant::now() + arguments.interval;
            tokio::select! {
                () = waker.next_quiet() => {}
                () = sleep_until(due.map_or(timer, |due| due.min(timer))) => waker.quiet().await,
                _ = reloads.recv() => {
                    voice.reloaded();
                    supervisor.forget_failures();
                }
                () = request.interrupt.wait() => {}
            }
        }
    };
    tokio::select! {
        () = passes => {}
        () = waker.follow_podman(&access) => {}
        () = waker.follow_systemd(&access) => {}
        () = voice::feed_watchdog() => {}
    }
    voice::stopping();
    Ok(ExitCode::SUCCESS)
}

/// Gives the time at which another pass is due.
async fn pass(
    supervisor: &mut Supervisor,
    request: &Request,
    waker: &Waker,
    voice: &mut Voice,
) -> Result<Option<Instant>> {
    // At boot the units are starting by themselves, and at shutdown they are meant to stop.
    let systemd = Systemd::connect(request.access.call_timeout).await?;
    while let state = systemd.system_state().await?
        && !["running", "degraded"].contains(&state.as_str())
    {
        voice.status(&format!("waiting: the system is {state}"));
        if request
            .interrupt
            .unless(sleep(Duration::from_millis(500)))
            .await
            .is_none()
        {
            return Ok(None);
        }
    }
    waker.begin_pass();
    let being_written = waker.file_being_written_until();
    let pass = Box::pin(supervisor.pass(request, being_written.is_none(), || {
        waker.forget_node_events()
    }))
    .await?;
    let Some(pass) = pass else { return Ok(None) };
    waker.watch_inputs(&pass.inputs);
    voice.passed(&pass);
    Ok(pass.due.into_iter().chain(being_written).min())
}
