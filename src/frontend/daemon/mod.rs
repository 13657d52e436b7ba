//! The daemon: wait for something to happen, wait for quiet, run a pass, and say what came of it.

mod reporter;
mod stacks;
mod wake;

use std::cell::RefCell;
use std::path::Path;
use std::process::ExitCode;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use reporter::Reporter;
use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio::sync::watch;
use tokio::time::{Instant, sleep, sleep_until};
use wake::Waker;

use self::stacks::Stacks;
use super::options::DaemonArgs;
use super::process::{self, Refusal};
use crate::execute::Author;
use crate::host::init::SystemState;
use crate::host::real::{self, Access};
use crate::host::{Error, Result};
use crate::input::{Loaded, Selection};
use crate::pipeline::Request;
use crate::render::report::View;
use crate::render::{Audience, Progress};
use crate::state::{FrontEnd, directory};

/// A pass that lasts longer than this is waiting for something, and healing goes on beside it.
const LONG_PASS: Duration = Duration::from_secs(1);

/// How many runs of healing may be under way beside a pass.
const MOST_HEALS: usize = 4;

/// How often to ask whether the boot has ended.
const BOOT_POLL: Duration = Duration::from_millis(500);

/// How long a boot may keep an unfinished update from its verdict. A bad version that never gets ready holds the boot up itself.
const BOOT_PATIENCE: Duration = Duration::from_secs(30);

/// Runs the daemon until a signal ends it. `load` reads the files of one stack.
pub async fn run(
    mut access: Access,
    arguments: &DaemonArgs,
    selection: &Selection,
    load: &dyn Fn(&Path) -> Loaded,
) -> Result<ExitCode, Refusal> {
    access.is_sandboxed = true;
    real::require_rights(&access.realm)?;

    let reloads = signal(SignalKind::hangup())
        .map_err(|cause| Error::new(format!("cannot handle signals: {cause}")))?;
    let view = View::plain(&access.realm);
    let daemon = Daemon {
        stacks: Stacks::new(arguments, selection.options.flavor, load),
        waker: Waker::new(
            arguments.dir(),
            &access.state_dir,
            selection.override_file.as_deref(),
        ),
        reporter: RefCell::new(Reporter::new(arguments.metrics_file.clone(), view.clone())),
        request: Request {
            access,
            front_end: FrontEnd::Daemon,
            author: Author::default(),
            progress: Progress::new(Audience::Log, view.clone()).watched_by(reporter::busy_with),
            view,
            interrupt: process::interrupt_on(&[SignalKind::interrupt(), SignalKind::terminate()]),
        },
        is_in_pass: watch::Sender::new(false),
    };
    let access = &daemon.request.access;
    let work = async {
        tokio::join!(
            daemon.run_passes(arguments.interval, reloads),
            daemon.heal_beside_passes()
        )
    };
    let saw_job = |number, unit: &str| daemon.stacks.saw_job(number, unit);
    reporter::ready();
    tokio::select! {
        _ = work => {}
        () = daemon.waker.follow_podman(access) => {}
        () = daemon.waker.follow_systemd(access, &saw_job) => {}
        () = reporter::feed_watchdog() => {}
    }
    reporter::stopping();
    for supervisor in daemon.stacks.all().values() {
        supervisor.withdraw_refusal(real::open_store(access).as_ref());
    }
    Ok(ExitCode::SUCCESS)
}

/// What the daemon's two loops share.
struct Daemon<'a> {
    stacks: Stacks<'a>,
    request: Request,
    waker: Waker,
    reporter: RefCell<Reporter>,
    is_in_pass: watch::Sender<bool>,
}

impl Daemon<'_> {
    async fn run_passes(&self, interval: Duration, mut reloads: Signal) {
        let interrupt = &self.request.interrupt;
        let mut failures = 0;
        while !interrupt.is_requested() {
            let mut next = Instant::now() + interval;
            match self.pass().await {
                Ok(due) => {
                    failures = 0;
                    next = due
                        .into_iter()
                        .fold(Instant::now() + interval, Instant::min);
                }
                Err(_) if interrupt.is_requested() => return,
                Err(error) => {
                    self.reporter.borrow_mut().failed(&error);
                    failures = (failures + 1).min(6);
                    next = next.min(Instant::now() + Duration::from_millis(500 << failures));
                }
            }
            tokio::select! {
                () = self.waker.next_quiet() => {}
                () = sleep_until(next) => self.waker.quiet().await,
                _ = reloads.recv() => {
                    self.reporter.borrow_mut().reloaded();
                    for supervisor in self.stacks.all().values() { supervisor.forget_failures(); }
                }
                () = interrupt.wait() => {}
            }
        }
    }

    /// Gives the time at which another pass is due.
    async fn pass(&self) -> Result<Option<Instant>> {
        let access = &self.request.access;
        // At boot the units are starting by themselves, and at shutdown they are meant to stop.
        let began = Instant::now();
        loop {
            let state = real::system_state(access).await?;
            let is_overdue = state == SystemState::Starting && began.elapsed() > BOOT_PATIENCE;
            if state == SystemState::Running || (is_overdue && self.has_unfinished_update().await) {
                break;
            }
            reporter::status(&format!("waiting: the system is {state}"));
            if self
                .request
                .interrupt
                .unless(sleep(BOOT_POLL))
                .await
                .is_none()
            {
                return Ok(None);
            }
        }
        self.waker.begin_pass();
        let host = real::connect(access).await?;
        let caller = self.request.caller();
        let acted = || self.waker.forget_node_events();
        self.is_in_pass.send_replace(true);
        self.stacks.find(host.store.as_ref());
        let pass = Box::pin(self.stacks.pass(&host, &caller, &acted)).await;
        self.is_in_pass.send_replace(false);
        let pass = pass?;
        self.waker.watch_inputs(&pass.inputs);
        self.reporter.borrow_mut().passed(&pass);
        Ok(pass.due)
    }

    async fn has_unfinished_update(&self) -> bool {
        let host = real::connect(&self.request.access).await;
        let state = host.and_then(|host| directory::load(host.store.as_ref()));
        state.is_ok_and(|it| !it.transactions.is_empty())
    }

    /// Heals whenever a pass is kept waiting. Once begun, a run of healing is seen through.
    async fn heal_beside_passes(&self) {
        let mut heals = FuturesUnordered::new();
        let mut wish = Box::pin(self.until_healing_is_due(true));
        loop {
            tokio::select! {
                () = &mut wish, if heals.len() < MOST_HEALS => {
                    heals.push(Box::pin(self.heal()));
                    wish = Box::pin(self.until_healing_is_due(false));
                }
                Some(()) = heals.next() => {}
                () = self.request.interrupt.wait() => break,
            }
        }
        while heals.next().await.is_some() {}
    }

    /// Returns when a pass has become long, and from then on whenever the node changes or a
    /// back-off ends. `is_first` says that no long pass is under way.
    async fn until_healing_is_due(&self, is_first: bool) {
        let mut in_pass = self.is_in_pass.subscribe();
        if !is_first && *in_pass.borrow_and_update() {
            tokio::select! {
                () = self.waker.next_node_change() => return,
                () = self.backoff_ends() => return,
                _ = in_pass.changed() => {}
            }
        }
        loop {
            let _ = in_pass.wait_for(|is_in_pass| *is_in_pass).await;
            tokio::select! {
                () = sleep(LONG_PASS) => return,
                _ = in_pass.changed() => {}
            }
        }
    }

    /// A run of healing that is under way may add a back-off, so this looks again now and then.
    async fn backoff_ends(&self) {
        loop {
            let next_look = Instant::now() + LONG_PASS;
            let deadlines = self
                .stacks
                .all()
                .into_values()
                .filter_map(|it| it.next_deadline());
            match deadlines.min() {
                Some(deadline) if deadline <= next_look => return sleep_until(deadline).await,
                _ => sleep_until(next_look).await,
            }
        }
    }

    async fn heal(&self) {
        let access = &self.request.access;
        let healing = async {
            if real::system_state(access).await? != SystemState::Running {
                return Ok(Vec::new());
            }
            let host = real::connect(access).await?;
            let mut runs = Vec::new();
            for supervisor in self.stacks.all().values() {
                runs.extend(supervisor.heal_aside(&host, &self.request.caller()).await?);
            }
            Ok(runs)
        };
        let result = healing.await;
        let mut reporter = self.reporter.borrow_mut();
        match result {
            Ok(runs) => reporter.healed(&runs),
            Err(error) => reporter.failed(&error),
        }
    }
}
