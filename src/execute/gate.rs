//! Waits until a container has shown that it works, or that it does not.

use std::time::Duration;

use chrono::{DateTime, Utc};
use tokio::time::{Instant, timeout};

use super::failure::Failure;
use super::run::Run;
use crate::host::container::{Container, ContainerState, Health};
use crate::host::podman::{Details, ExecRequest};
use crate::host::{Error, Poll};
use crate::spec::definition::Definition;

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(300);
const TRIAL_PROBE_LIMIT: Duration = Duration::from_secs(5);

#[derive(Clone)]
pub struct Gate {
    /// How long it must stay up.
    pub settle: Duration,
    pub needs_health: bool,
    pub timeout: Duration,
    /// The unit that was just started, and so has no automatic restarts unless the container has died.
    pub unit: Option<String>,
    /// A swap is seen through, whatever signal comes.
    pub is_interruptible: bool,
    /// Log lines from before this are another container's.
    pub since: DateTime<Utc>,
}

impl Gate {
    pub fn running(definition: &Definition) -> Self {
        let timeout = definition
            .settings
            .timeout
            .map_or(DEFAULT_TIMEOUT, |span| span.0);
        Self {
            settle: Duration::ZERO,
            needs_health: false,
            timeout,
            unit: None,
            is_interruptible: true,
            since: Utc::now(),
        }
    }

    pub fn healthy(definition: &Definition) -> Self {
        Self {
            needs_health: true,
            ..Self::running(definition)
        }
    }

    /// A failure that leaves it running is no verdict on the container: it is still starting, or could not be seen.
    pub async fn pass(&self, run: &Run<'_>, container: &Container) -> Result<(), Failure> {
        let undecided = |error: Error| Failure::left_running(error);
        let (began, mut poll, mut first_start) = (Instant::now(), Poll::default(), None);
        let mut trial = Trial {
            next: Some(began),
            pause: Duration::from_millis(200),
            output: String::new(),
        };
        let (entered, mut is_noted) = (Utc::now(), false);
        loop {
            let details = run.inspect(container).await.map_err(undecided)?;
            let details = details.ok_or_else(|| Failure::new("its container was removed"))?;
            let now = &details.container;
            if !now.is_running() || *first_start.get_or_insert(now.started) != now.started {
                return Err(self.died(run, &details).await);
            }
            let awaits_health =
                self.needs_health && !details.probe.is_empty() && now.health != Health::Healthy;
            if !awaits_health {
                // It has been up since before its unit's start ended.
                let head_start = (entered - now.started.max(self.since))
                    .to_std()
                    .unwrap_or_default();
                let Some(left) = self.settle.checked_sub(began.elapsed() + head_start) else {
                    return self.confirm(run, &details).await;
                };
                let _ = timeout(left, poll.pause()).await;
                continue;
            }
            if trial.passes(run, &details).await {
                continue;
            }
            let output = details
                .last_probe
                .as_ref()
                .map_or(&trial.output, |probe| &probe.output);
            let output = run
                .request
                .view
                .secrets
                .last_lines(output, &details.environment_values);
            if now.health == Health::Unhealthy {
                return Err(Failure {
                    output,
                    ..Failure::new("it is unhealthy")
                });
            }
            if began.elapsed() >= self.timeout {
                let state = if details.last_probe.is_some() {
                    "is still starting"
                } else {
                    "has never been probed by its timer"
                };
                return Err(Failure {
                    output,
                    ..Failure::left_running(format!("it {state} at its timeout"))
                });
            }
            if self.is_interruptible && run.request.interrupt.is_requested() {
                return Err(Failure::left_running(
                    "the run was interrupted before it was healthy",
                ));
            }
            if began.elapsed() > Duration::from_secs(2) && !std::mem::replace(&mut is_noted, true) {
                run.request
                    .progress
                    .note(&format!("waiting for {} to be healthy", container.name));
            }
            poll.pause().await;
        }
    }

    /// It may have died and been restarted before the first look.
    async fn confirm(&self, run: &Run<'_>, details: &Details) -> Result<(), Failure> {
        let Some(unit) = self
            .unit
            .as_ref()
            .filter(|_| !self.settle.is_zero() || self.needs_health)
        else {
            return Ok(());
        };
        match run
            .node
            .systemd
            .restarts(unit)
            .await
            .map_err(Failure::left_running)?
        {
            0 => Ok(()),
            _ => Err(self.died(run, details).await),
        }
    }

    pub async fn died(&self, run: &Run<'_>, details: &Details) -> Failure {
        let (container, output) = (&details.container, run.logs(details, self.since).await);
        let failure = match container.state {
            ContainerState::Exited => Failure {
                exit_code: Some(container.exit_code),
                ..Failure::new(format!("it exited with code {}", container.exit_code))
            },
            ContainerState::Created if container.started < self.since => {
                Failure::new("it did not start")
            }
            _ => Failure::new("it exited, and systemd is restarting it"),
        };
        Failure { output, ..failure }
    }
}

/// Podman's timer may not probe again for half a minute, and running its check early would use up its retries. So the
/// probe's command is tried on the side, where failures do not count, and the real check is run once that passes.
struct Trial {
    next: Option<Instant>,
    pause: Duration,
    output: String,
}

impl Trial {
    async fn passes(&mut self, run: &Run<'_>, details: &Details) -> bool {
        if self.next.is_none_or(|next| Instant::now() < next) {
            return false;
        }
        let podman = &run.node.podman;
        let attempt = async {
            let request = ExecRequest {
                command: &details.probe,
                ..ExecRequest::default()
            };
            podman
                .run_exec(
                    &podman.create_exec(&details.container, &request).await?,
                    || {},
                )
                .await
        };
        // A probe that hangs is left to the timer, so that copies of it do not pile up.
        let result = timeout(TRIAL_PROBE_LIMIT, attempt).await;
        self.pause = self.pause.mul_f32(1.3).min(TRIAL_PROBE_LIMIT);
        let has_passed = matches!(result, Ok(Ok((0, _))))
            && podman.run_healthcheck(&details.container).await.is_ok();
        self.next = result.is_ok().then(|| Instant::now() + self.pause);
        if let Ok(Ok((_, output))) = result {
            self.output = output;
        }
        has_passed
    }
}
