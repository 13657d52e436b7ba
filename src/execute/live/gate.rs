//! Waits until a container has shown that it works, or that it does not.

use std::cell::{Cell, OnceCell};
use std::time::Duration;

use chrono::{DateTime, Utc};
use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use tokio::time::{Instant, sleep, timeout};

use super::session::Session;
use super::{death, sockets};
use crate::execute::failure::Failure;
use crate::execute::slots::{Loan, Slots};
use crate::host::container::{Container, ContainerState, Health};
use crate::host::engine::{Details, ExecRequest, ExecResult};
use crate::host::{Poll, Result};
use crate::plan::Cause;
use crate::plan::operation::Check;

/// How long a trial of the probe may take, and the longest pause between two.
const TRIAL_LIMIT: Duration = Duration::from_secs(5);

/// Podman probes once by itself just after a start. A container that must settle anyway is given
/// this long for that, which usually spares two execs.
const OWN_PROBE_WAIT: Duration = Duration::from_millis(700);

/// How often a container that only has to stay up is looked at. Each look costs Podman some work.
const SETTLE_POLL: Duration = Duration::from_millis(250);

/// The shortest pause between two looks at one that is not healthy yet.
const HEALTH_POLL: Duration = Duration::from_millis(100);

/// How long a wait goes unexplained.
pub const SILENT_WAIT: Duration = Duration::from_secs(2);

/// Has containers pass their gates side by side. One's own failure ends the wait at once, and
/// outweighs whatever it has done to the others.
pub async fn pass_all(
    session: &Session<'_>,
    checks: &[Check],
    is_interruptible: bool,
) -> Result<(), Failure> {
    let lender = &Lender::new(session, checks.len());
    let mut gates = FuturesUnordered::new();
    for check in checks {
        let unit = check.unit.as_deref();
        let listening = unit.filter(|unit| sockets::are_defined(session, unit));
        let gate = pass(session, check, listening, is_interruptible, lender);
        gates.push(async move { (check, gate.await) });
    }
    let mut result = Ok(());
    while let Some((check, verdict)) = gates.next().await {
        let Err(mut failure) = verdict else {
            continue;
        };
        if checks.len() > 1 || check.is_named {
            failure = failure.of(&check.name);
        }
        if matches!(failure.cause, Cause::Itself | Cause::Removed) {
            return Err(failure);
        }
        result = result.and(Err(failure));
    }
    result
}

/// Lends a turn's slot once all of its containers are up, and as healthy as they have to be.
pub struct Lender<'a> {
    slots: &'a Slots,
    not_up_yet: Cell<usize>,
    loan: OnceCell<Loan<'a>>,
}

impl<'a> Lender<'a> {
    /// For a turn that has this many containers at their gates.
    pub fn new(session: &Session<'a>, containers: usize) -> Self {
        Self {
            slots: &session.context.slots,
            not_up_yet: Cell::new(containers),
            loan: OnceCell::new(),
        }
    }

    fn count_one_up(&self) {
        self.not_up_yet.set(self.not_up_yet.get() - 1);
        if self.not_up_yet.get() == 0 {
            self.loan.get_or_init(|| self.slots.lend());
        }
    }
}

/// Has one container pass its gate. `listening` is its unit, if that has just started it and has
/// sockets to give it.
pub async fn pass(
    session: &Session<'_>,
    check: &Check,
    listening: Option<&str>,
    is_interruptible: bool,
    lender: &Lender<'_>,
) -> Result<(), Failure> {
    let container = session.container(&check.name)?;
    let mut watch = Watch {
        session,
        check,
        listening,
        began: Instant::now(),
        entered: session.host.init.now(),
        first_start: None,
        trial: Trial::after(check.gate.settle.min(OWN_PROBE_WAIT)),
        has_explained: false,
        stopping_since: None,
    };
    let mut poll = Poll::default();
    // After another entry's container, the turn may go on to stop something.
    let mut may_lend = !check.is_named;
    let mut is_first_look = true;
    loop {
        let details = session.inspect(&container).await;
        let details = details.map_err(Failure::left_running)?;
        let details = details.ok_or_else(Failure::removed)?;
        let finding = watch.judge(&details);
        // The first look spares the wait for a probe that cannot pass. But it may come before the
        // runtime has run the server, which is when the kernel takes a descriptor away.
        let is_due = std::mem::take(&mut is_first_look) || matches!(finding, Finding::Passed);
        if let Some(unit) = listening.filter(|_| is_due && !matches!(finding, Finding::Dead)) {
            sockets::check(session, unit, &details).await?;
        }
        match finding {
            Finding::Dead => return Err(watch.died(&details).await),
            Finding::Passed => return watch.confirm(&details).await,
            Finding::Settling(left) => {
                if std::mem::take(&mut may_lend) {
                    lender.count_one_up();
                }
                sleep(left.min(SETTLE_POLL)).await;
            }
            Finding::Stopping => poll.pause().await,
            Finding::NotHealthyYet => {
                if !watch.trial.passes(session, &details).await {
                    watch.may_wait_on(&details, is_interruptible)?;
                    tokio::join!(poll.pause(), sleep(HEALTH_POLL));
                }
            }
        }
    }
}

/// What one look at a container shows.
enum Finding {
    /// It has exited, or has started anew since the first look.
    Dead,
    /// Somebody is stopping it, and the end will tell why.
    Stopping,
    NotHealthyYet,
    /// It must stay up for this much longer.
    Settling(Duration),
    Passed,
}

/// One container at its gate.
struct Watch<'a> {
    session: &'a Session<'a>,
    check: &'a Check,
    listening: Option<&'a str>,
    began: Instant,
    /// `began`, by the clock that containers' start times use.
    entered: DateTime<Utc>,
    /// Its start time at the first look.
    first_start: Option<DateTime<Utc>>,
    trial: Trial,
    has_explained: bool,
    stopping_since: Option<Instant>,
}

impl Watch<'_> {
    fn judge(&mut self, details: &Details) -> Finding {
        let container = &details.container;
        if container.state == ContainerState::Stopping {
            let since = self.stopping_since.get_or_insert_with(Instant::now);
            if since.elapsed() <= Duration::from_secs(details.stop_timeout + 1) {
                return Finding::Stopping;
            }
        }
        let has_run_since = self
            .session
            .since(container)
            .is_none_or(|since| container.started >= since);
        if container.has_finished() && has_run_since && !self.check.gate.must_keep_running {
            return Finding::Passed;
        }
        let first_start = *self.first_start.get_or_insert(container.started);
        if !container.is_running() || first_start != container.started {
            return Finding::Dead;
        }
        let gate = &self.check.gate;
        if gate.needs_health && !details.probe.is_empty() && container.health != Health::Healthy {
            return Finding::NotHealthyYet;
        }
        match gate.settle.checked_sub(self.uptime(container)) {
            Some(left) if !left.is_zero() => Finding::Settling(left),
            _ => Finding::Passed,
        }
    }

    /// How long it has been seen up, and before that since its start or its signal.
    fn uptime(&self, container: &Container) -> Duration {
        let since = self.session.since(container).unwrap_or(self.entered);
        let head_start = self.entered - container.started.max(since);
        self.began.elapsed() + head_start.to_std().unwrap_or_default()
    }

    async fn died(&self, details: &Details) -> Failure {
        let failure = death::died(self.session, details, self.check.unit.as_deref()).await;
        // `death` has the same hint, but knows only a definition's unit.
        match self.listening.filter(|_| self.check.unit.is_none()) {
            Some(unit) => sockets::with_hint(self.session, unit, details, failure).await,
            None => failure,
        }
    }

    /// It may have died and been restarted before the first look.
    async fn confirm(&self, details: &Details) -> Result<(), Failure> {
        let gate = &self.check.gate;
        let asks_nothing = gate.settle.is_zero() && !gate.needs_health;
        let Some(unit) = self.check.unit.as_ref().filter(|_| !asks_nothing) else {
            return Ok(());
        };
        let restarts = self.session.host.init.restarts(unit).await;
        if restarts.map_err(Failure::left_running)? > 0 {
            return Err(self.died(details).await);
        }
        Ok(())
    }

    /// Fails if a container that is not healthy yet is not worth waiting for any longer.
    fn may_wait_on(&mut self, details: &Details, is_interruptible: bool) -> Result<(), Failure> {
        let context = self.session.context;
        let waited = self.began.elapsed();
        let limit = self.check.gate.timeout.duration();
        let mut failure = if details.container.health == Health::Unhealthy {
            Failure::new(Cause::Itself, "it is unhealthy")
        } else if limit.is_some_and(|limit| waited >= limit) {
            Failure::left_running(match details.last_probe {
                Some(_) => "it is still starting at its timeout",
                None => "it has never been probed by its timer at its timeout",
            })
        } else if is_interruptible && context.caller.interrupt.is_requested() {
            Failure::left_running("the run was interrupted before it was healthy")
        } else {
            if waited > SILENT_WAIT && !self.has_explained {
                self.has_explained = true;
                context.progress(format!("waiting for {} to be healthy", self.check.name));
            }
            return Ok(());
        };
        let probe = details.last_probe.as_ref();
        let output = probe.map_or(&self.trial.output, |probe| &probe.output);
        failure.output = self.session.last_lines(output, details);
        Err(failure)
    }
}

/// Podman's timer may not probe again for half a minute, and running its check early would use up
/// its retries. So the probe's command is tried on the side, where failures do not count, and the
/// real check is run once that passes.
struct Trial {
    /// `None` once the probe has hung. It is then left to the timer, so that copies do not pile up.
    next: Option<Instant>,
    pause: Duration,
    output: String,
}

impl Trial {
    fn after(delay: Duration) -> Self {
        Self {
            next: Some(Instant::now() + delay),
            pause: Duration::from_millis(200),
            output: String::new(),
        }
    }

    /// Tries the probe if that is due. Says whether the real check has run since.
    async fn passes(&mut self, session: &Session<'_>, details: &Details) -> bool {
        if self.next.is_none_or(|next| Instant::now() < next) {
            return false;
        }
        let container = &details.container;
        let Some(result) = try_probe(session, details, TRIAL_LIMIT).await else {
            self.next = None;
            return false;
        };
        let mut has_passed = false;
        if let Ok(result) = result {
            let engine = &session.host.engine;
            has_passed =
                result.exit_code == 0 && engine.run_healthcheck(&container.id).await.is_ok();
            self.output = result.output;
        }
        self.pause = self.pause.mul_f32(1.3).min(TRIAL_LIMIT);
        self.next = Some(Instant::now() + self.pause);
        has_passed
    }
}

/// Runs a container's probe where Podman does not count the result. `None` if it outlasts the limit.
pub async fn try_probe(
    session: &Session<'_>,
    details: &Details,
    limit: Duration,
) -> Option<Result<ExecResult>> {
    let request = ExecRequest {
        command: &details.probe,
        ..ExecRequest::default()
    };
    let attempt = async {
        let exec = session
            .engine()
            .create_exec(&details.container, &request)
            .await?;
        session.engine().run_exec(&exec, &|| {}).await
    };
    timeout(limit, attempt).await.ok()
}
