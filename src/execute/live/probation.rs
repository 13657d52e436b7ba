//! Watches a new version through its probation. The judgement is the same for every format: systemd
//! counts a crash, and does not count a stop or a restart that somebody has asked for.

use std::collections::BTreeMap;
use std::time::Duration;

use chrono::{DateTime, Utc};
use futures_util::future::try_join_all;
use tokio::time::{Instant, sleep};

use super::session::Session;
use super::{death, gate};
use crate::execute::failure::Failure;
use crate::host::container::{ContainerState, Health};
use crate::host::engine::{Details, ExecResult};
use crate::host::unit::{UnitFailure, UnitState};
use crate::host::{ErrorKind, Result};
use crate::plan::Cause;
use crate::plan::operation::Check;
use crate::spec::gate::{Gate, PROBATION};
use crate::state::directory;

/// How often a unit is looked at. Its count of restarts keeps what happens in between.
const POLL: Duration = Duration::from_millis(500);
/// How often Podman is asked for its health, which costs far more. The last look always asks.
const HEALTH_POLL: Duration = Duration::from_secs(2);
/// How long past its probation a unit may be starting or stopping before that counts as neither.
const TRANSITION_WAIT: Duration = Duration::from_secs(10);

/// How often in a row the probe must fail at the end of a probation, as by Podman's default.
const LAST_TRIALS: usize = 3;
const TRIAL_PAUSE: Duration = Duration::from_secs(1);
/// Podman's default for a probe.
const PROBE_TIMEOUT: Duration = Duration::from_secs(30);

/// A restart that somebody asks for begins a probation anew, until it has lasted this many times as long.
const MOST_LENGTHS: u32 = 3;

/// A unit on probation.
pub struct Watched<'a> {
    pub unit: &'a str,
    /// The name of its container. `None` if it runs several, which carry its name in a label.
    pub container: Option<&'a str>,
    pub gate: Gate,
    /// Whether only a stop leaves it inactive.
    pub always_restarts: bool,
    /// Whether another unit's end stops it just as an operator would.
    pub stops_with_others: bool,
}

/// Awaits named watches until one fails or all are through. Among several, a failure names its own.
pub async fn side_by_side<'a>(
    watches: impl ExactSizeIterator<Item = (&'a str, impl Future<Output = Result<(), Failure>>)>,
) -> Result<(), Failure> {
    let are_several = watches.len() > 1;
    let named = watches.map(async |(name, watch)| {
        watch.await.map_err(|failure| {
            if are_several {
                failure.of(name)
            } else {
                failure
            }
        })
    });
    try_join_all(named).await.map(drop)
}

/// Watches definitions' containers side by side.
pub async fn watch_containers(session: &Session<'_>, checks: &[Check]) -> Result<(), Failure> {
    let watches = checks.iter().map(|check| {
        let unit = check.unit.as_deref().unwrap_or_default();
        let watched = Watched {
            unit,
            container: Some(&check.name),
            gate: check.gate,
            always_restarts: death::always_restarts(session, unit),
            stops_with_others: false,
        };
        (
            check.name.as_str(),
            watch(session, watched, async || {
                why_dead(session, &check.name).await
            }),
        )
    });
    side_by_side(watches).await
}

async fn why_dead(session: &Session<'_>, name: &str) -> Failure {
    let Some(container) = session.context.container(name) else {
        return Failure::removed();
    };
    match session.inspect(&container).await {
        Ok(Some(details)) => death::died(session, &details, None).await,
        Ok(None) => Failure::removed(),
        // Its unit has told of the death, and Podman answers nothing on a full disk.
        Err(error) if error.kind == ErrorKind::NoSpace => Failure::new(Cause::Itself, "it exited"),
        Err(error) => Failure::left_running(error),
    }
}

/// Watches one unit. `why_dead` tells the story if it has died.
pub async fn watch(
    session: &Session<'_>,
    watched: Watched<'_>,
    why_dead: impl AsyncFn() -> Failure,
) -> Result<(), Failure> {
    let began = Instant::now();
    let length = watched.gate.probation;
    let mut end = length;
    let mut has_explained = false;
    let mut watch = Watch {
        session,
        watched: &watched,
        may_have_probe: watched.gate.must_keep_health,
        health_due: began,
        starts: BTreeMap::new(),
        is_upheld: session
            .host
            .init
            .is_upheld(watched.unit)
            .await
            .unwrap_or(false),
        is_over: false,
        failed_trials: 0,
    };
    loop {
        if began.elapsed() >= end && end < length.saturating_mul(MOST_LENGTHS) {
            let owed = length.saturating_sub(watch.uptime().await.unwrap_or(length));
            if owed > POLL {
                end = began.elapsed().saturating_add(owed);
            }
        }
        let is_over = began.elapsed() >= end;
        if is_over {
            watch.health_due = began;
            watch.is_over = true;
        }
        let finding = match watch.look().await {
            Ok(finding) => finding,
            Err(error) => {
                return Err(session
                    .shutdown()
                    .await
                    .unwrap_or(Failure::left_running(error)));
            }
        };
        let mut failure = match finding {
            Finding::Dead => why_dead().await,
            Finding::Unhealthy(details) => unhealthy(session, &details),
            Finding::InTransition if began.elapsed() < end.saturating_add(TRANSITION_WAIT) => {
                sleep(POLL).await;
                continue;
            }
            Finding::NotHealthyYet(_) if session.context.caller.interrupt.is_requested() => {
                return Err(Failure::left_running(
                    "the run was interrupted before it was healthy",
                ));
            }
            Finding::NotHealthyYet(details) => {
                if watched
                    .gate
                    .timeout
                    .duration()
                    .is_none_or(|limit| began.elapsed() < limit)
                {
                    if !std::mem::replace(&mut has_explained, true) {
                        session.context.progress(format!(
                            "waiting for {} to be healthy",
                            details.container.name
                        ));
                    }
                    sleep(TRIAL_PAUSE).await;
                    continue;
                }
                Failure {
                    message: "it has not passed its probe at its timeout".to_owned(),
                    ..unhealthy(session, &details)
                }
            }
            Finding::Stopped if is_over => {
                session.shutdown().await.map_or(Ok(()), Err)?;
                session.context.warn(format!("{} was stopped during its probation, so its new version is kept unproven: `rollback` returns to the old one", watched.container.unwrap_or(watched.unit)));
                return Ok(());
            }
            _ if is_over => return session.shutdown().await.map_or(Ok(()), Err),
            _ => {
                let left = end.saturating_sub(began.elapsed());
                // A signal lets a probation of the usual length end, as it lets a swap.
                if left > PROBATION && session.context.caller.interrupt.is_requested() {
                    return Err(Failure::left_running(
                        "the run was interrupted during its probation",
                    ));
                }
                sleep(left.min(POLL)).await;
                continue;
            }
        };
        if failure.cause == Cause::Itself {
            failure.message += &format!(", {} s into its probation", began.elapsed().as_secs());
        }
        return Err(failure);
    }
}

fn unhealthy(session: &Session<'_>, details: &Details) -> Failure {
    let output = details
        .last_probe
        .as_ref()
        .map_or("", |probe| &probe.output);
    Failure {
        output: session.last_lines(output, details),
        ..Failure::new(Cause::Itself, "it turned unhealthy")
    }
}

/// What one look at a unit shows.
enum Finding {
    Blameless,
    /// Somebody has stopped it.
    Stopped,
    /// It is starting or stopping, and the end will tell why.
    InTransition,
    Dead,
    /// Its probation is over, and it has yet to pass its probe since its start.
    NotHealthyYet(Box<Details>),
    Unhealthy(Box<Details>),
}

struct Watch<'a> {
    session: &'a Session<'a>,
    watched: &'a Watched<'a>,
    /// False once there is no point in asking Podman for its health.
    may_have_probe: bool,
    health_due: Instant,
    /// Then no count tells of its crashes.
    is_upheld: bool,
    is_over: bool,
    failed_trials: usize,
    /// When each of its several containers was first seen to have started, by ID.
    starts: BTreeMap<String, DateTime<Utc>>,
}

impl Watch<'_> {
    async fn look(&mut self) -> Result<Finding> {
        let init = &self.session.host.init;
        let state = init.state(self.watched.unit).await?;
        if state == UnitState::Restarting || init.restarts(self.watched.unit).await? > 0 {
            return Ok(Finding::Dead);
        }
        if self.is_upheld && self.has_started_anew(state).await? {
            if !self.is_stopped_by_a_run()? {
                return Ok(Finding::Dead);
            }
            self.starts.clear();
            return Ok(Finding::Stopped);
        }
        match (state, self.watched.container) {
            (UnitState::Active, Some(name)) => self.look_at_health(name).await,
            (UnitState::Active, None) => self.look_at_containers().await,
            _ if !state.is_down() => Ok(Finding::InTransition),
            _ if !self.watched.gate.must_keep_running && self.has_finished().await? => {
                Ok(Finding::Blameless)
            }
            _ if self.was_stopped(state).await? => Ok(Finding::Stopped),
            _ => Ok(Finding::Dead),
        }
    }

    /// Whether it is down, or its container is not the one that was first seen.
    async fn has_started_anew(&mut self, state: UnitState) -> Result<bool> {
        let Some(name) = self.watched.container else {
            return Ok(false);
        };
        let found = self.session.find(name).await?;
        let Some(found) = found.filter(|_| state == UnitState::Active) else {
            return Ok(true);
        };
        self.starts.entry(found.id).or_insert(found.started);
        Ok(self.starts.len() > 1)
    }

    /// How long its container has been up, if it has one that runs.
    async fn uptime(&self) -> Option<Duration> {
        let found = self.session.find(self.watched.container?).await.ok()??;
        let uptime = (self.session.host.init.now() - found.started).to_std().ok();
        uptime.filter(|_| found.is_running())
    }

    async fn has_finished(&self) -> Result<bool> {
        let Some(name) = self.watched.container else {
            return Ok(false);
        };
        Ok(self
            .session
            .find(name)
            .await?
            .is_some_and(|it| it.has_finished()))
    }

    async fn was_stopped(&self, state: UnitState) -> Result<bool> {
        let (host, unit) = (self.session.host, self.watched.unit);
        let looks_stopped = (state == UnitState::Inactive && self.watched.always_restarts)
            || host.init.failure(unit).await? == Some(UnitFailure::WhileStopping);
        Ok((looks_stopped && !self.watched.stops_with_others) || self.is_stopped_by_a_run()?)
    }

    fn is_stopped_by_a_run(&self) -> Result<bool> {
        let Session { host, context, .. } = self.session;
        let unit = self.watched.unit;
        // `stop` makes systemd forget how the unit ended, and leaves a hold.
        let stored = directory::load(host.store.as_ref())?;
        let snapshot = context.snapshot();
        let is_held = snapshot
            .entry_of_unit(unit)
            .is_some_and(|name| stored.is_held_down(name));
        // Or it has stopped with another unit, and a run is about to start it again.
        let mut others = stored
            .transactions
            .values()
            .filter(|it| !it.phase.is_judging());
        Ok(is_held
            || others.any(|it| it.dependants.iter().any(|owed| owed == unit))
            || stored
                .owed_starts
                .values()
                .any(|it| it.units.iter().any(|owed| owed == unit)))
    }

    async fn look_at_health(&mut self, name: &str) -> Result<Finding> {
        if !self.may_have_probe || Instant::now() < self.health_due {
            return Ok(Finding::Blameless);
        }
        self.health_due = Instant::now() + HEALTH_POLL;
        let Some(found) = self.session.find(name).await? else {
            return Ok(Finding::InTransition);
        };
        self.may_have_probe = found.health != Health::None || !found.is_running();
        if self.is_over
            && matches!(found.health, Health::Healthy | Health::Starting)
            && found.is_running()
        {
            return self.try_probe(&found.id).await;
        }
        self.judge_health(&found.id, found.health).await
    }

    /// By default Podman takes a minute and a half to call a container unhealthy, so its word says
    /// little of a probation. And it waits for ever for a probe that hangs.
    async fn try_probe(&mut self, id: &str) -> Result<Finding> {
        let Some(mut details) = self.session.host.engine.inspect(id).await? else {
            return Ok(Finding::InTransition);
        };
        let limit = Some(details.probe_timeout)
            .filter(|it| !it.is_zero())
            .unwrap_or(PROBE_TIMEOUT);
        let Some(result) = gate::try_probe(self.session, &details, limit + TRIAL_PAUSE).await
        else {
            let output = format!(
                "its probe gave no answer within {}",
                humantime::format_duration(limit)
            );
            details.last_probe = Some(ExecResult {
                exit_code: 1,
                output,
            });
            return Ok(Finding::Unhealthy(Box::new(details)));
        };
        details.last_probe = result.ok().filter(|it| it.exit_code != 0);
        if details.last_probe.is_none() {
            return Ok(Finding::Blameless);
        }
        if details.container.health == Health::Starting {
            return Ok(Finding::NotHealthyYet(Box::new(details)));
        }
        self.failed_trials += 1;
        if self.failed_trials >= LAST_TRIALS {
            return Ok(Finding::Unhealthy(Box::new(details)));
        }
        sleep(TRIAL_PAUSE).await;
        Ok(Finding::InTransition)
    }

    async fn judge_health(&self, id: &str, health: Health) -> Result<Finding> {
        if health != Health::Unhealthy || !self.watched.gate.must_keep_health {
            return Ok(Finding::Blameless);
        }
        let details = self.session.host.engine.inspect(id).await?;
        Ok(details.map_or(Finding::InTransition, |it| Finding::Unhealthy(Box::new(it))))
    }

    /// Podman itself restarts the containers of a `.kube` file, and their unit never learns of it.
    async fn look_at_containers(&mut self) -> Result<Finding> {
        let mut containers = self.session.host.engine.containers().await?;
        containers
            .retain(|it| it.labels.unit.as_deref() == Some(self.watched.unit) && it.was_started());
        for container in containers {
            let first_start = *self
                .starts
                .entry(container.id.clone())
                .or_insert(container.started);
            let has_failed = container.state == ContainerState::Exited && container.exit_code != 0;
            // A stop of the unit may have begun since it was looked at.
            if (has_failed || first_start != container.started)
                && self.session.host.init.state(self.watched.unit).await? == UnitState::Active
            {
                return Ok(Finding::Dead);
            }
            if container.health == Health::Unhealthy {
                return self.judge_health(&container.id, container.health).await;
            }
            let has_probe = container.health != Health::None && container.is_running();
            if self.is_over && self.may_have_probe && has_probe {
                match self.try_probe(&container.id).await? {
                    Finding::Blameless => {}
                    finding => return Ok(finding),
                }
            }
        }
        Ok(Finding::Blameless)
    }
}
