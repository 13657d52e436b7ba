//! Queues systemd's jobs, and waits for them to end.

use std::time::Duration;

use futures_util::StreamExt;
use serde::Deserialize;
use tokio::sync::broadcast::error::RecvError;
use tokio::sync::{Mutex, broadcast};
use tokio::task::JoinHandle;
use tokio::time::{Instant, sleep, timeout};
use zbus::MessageStream;
use zbus::wire::{OwnedObjectPath, Type};

use super::{Bus, Systemd};
use crate::host::error::optional;
use crate::host::real::Access;
use crate::host::unit::UnitState;
use crate::host::{Error, ErrorKind, Result};
use crate::spec::realm::Realm;

const MOST_CANCELLATIONS: usize = 20;
/// A waiter that falls further behind than this asks systemd instead.
const MOST_UNREAD_SIGNALS: usize = 256;
const SIGNAL_WAIT: Duration = Duration::from_secs(1);
const START_WAIT: Duration = Duration::from_secs(10);
const LONGEST_UNIT_TIMEOUT: Duration = Duration::from_secs(86_400);

/// What a job does to a unit.
#[derive(Clone, Copy, PartialEq, strum::Display)]
pub enum JobKind {
    Start,
    /// Starts none of the units that it needs or wants.
    #[strum(to_string = "Start")]
    StartAlone,
    /// Nor does it wait for those that it is ordered after.
    #[strum(to_string = "Start")]
    StartAtOnce,
    Stop,
    /// Leaves the units that are `PartOf` it running.
    #[strum(to_string = "Stop")]
    StopAlone,
    Restart,
    Reload,
}

impl JobKind {
    fn is_stop(self) -> bool {
        matches!(self, Self::Stop | Self::StopAlone)
    }

    fn mode(self) -> &'static str {
        match self {
            Self::StartAlone | Self::StopAlone => "ignore-requirements",
            Self::StartAtOnce => "ignore-dependencies",
            _ => "replace",
        }
    }
}

/// The signal that a job has ended.
#[derive(Clone, Deserialize, Type)]
struct Ended {
    id: u32,
    job: OwnedObjectPath,
    unit: String,
    /// `done`, `failed`, `canceled` and so on.
    result: String,
}

/// A task that always drains the signals, and passes each to those who are waiting at the time.
struct Listener {
    sender: broadcast::Sender<Ended>,
    task: JoinHandle<()>,
}

impl Listener {
    fn spawn(mut signals: MessageStream) -> Self {
        let sender = broadcast::Sender::new(MOST_UNREAD_SIGNALS);
        let waiters = sender.clone();
        let task = tokio::spawn(async move {
            while let Some(Ok(signal)) = signals.next().await {
                if let Ok(ended) = signal.body().deserialize() {
                    let _ = waiters.send(ended);
                }
            }
        });
        Self { sender, task }
    }
}

impl Drop for Listener {
    fn drop(&mut self) {
        self.task.abort();
    }
}

/// Runs jobs. It listens for their ends from the first one on.
#[derive(Default)]
pub struct Jobs {
    listener: Mutex<Option<Listener>>,
}

impl Jobs {
    /// Queues a job and waits for it to end, for as long as the unit's own timeouts could take.
    pub async fn run(&self, bus: &Bus, kind: JobKind, unit: &str, realm: &Realm) -> Result<()> {
        let what = format!("{} {unit}", kind.to_string().to_lowercase());
        let mut result = self.queue_and_await(bus, &what, kind, unit).await?;
        // A neighbour's automatic restart brings a job for this unit too, which takes the place of
        // ours.
        for _ in 0..MOST_CANCELLATIONS {
            if result != "canceled" || !kind.is_stop() {
                break;
            }
            result = self.queue_and_await(bus, &what, kind, unit).await?;
        }
        let error_kind = match result.as_str() {
            "done" => return Ok(()),
            "failed" | "timeout" => ErrorKind::UnitFailed,
            "canceled" | "still waiting" => ErrorKind::Transient,
            _ => ErrorKind::Lasting,
        };
        let message = format!(
            "cannot {what} (systemd says: {result}); {}",
            realm.see_journal(unit)
        );
        Err(Error::of_kind(error_kind, message))
    }

    /// The jobs that end from now on.
    async fn subscribe(&self, bus: &Bus) -> Result<broadcast::Receiver<Ended>> {
        let mut listener = self.listener.lock().await;
        // The task ends when the bus restarts.
        if let Some(running) = &*listener
            && !running.task.is_finished()
        {
            return Ok(running.sender.subscribe());
        }
        let started = Listener::spawn(bus.signals("JobRemoved").await?);
        Ok(listener.insert(started).sender.subscribe())
    }

    /// Gives the job's result.
    async fn queue_and_await(
        &self,
        bus: &Bus,
        what: &str,
        kind: JobKind,
        unit: &str,
    ) -> Result<String> {
        // A job's signal is lost unless the stream is open before the job is queued.
        let mut ended = self.subscribe(bus).await?;
        if kind.is_stop() || kind == JobKind::Restart {
            let_start_finish(bus, unit).await?;
        }
        let method = format!("{kind}Unit");
        let job: OwnedObjectPath = bus.call(what, &method, &(unit, kind.mode())).await?;
        let began = Instant::now();
        let mut limit = None;
        loop {
            if let Ok(result) = timeout(SIGNAL_WAIT, result_of(&job, &mut ended)).await {
                return Ok(result);
            }
            // The bus may have restarted and taken the signal with it.
            if !is_queued(bus, what, &job).await? {
                let state = bus.find(unit).await?.state;
                let late = timeout(Duration::ZERO, result_of(&job, &mut ended)).await;
                return Ok(late.unwrap_or_else(|_| result_from(kind, state).to_owned()));
            }
            if limit.is_none() {
                limit = Some(job_limit(bus, unit).await);
            }
            if limit.is_some_and(|limit| began.elapsed() > limit) {
                return Ok("still waiting".to_owned());
            }
        }
    }
}

/// Waits for a job's signal, which may never come.
async fn result_of(job: &OwnedObjectPath, ended: &mut broadcast::Receiver<Ended>) -> String {
    loop {
        match ended.recv().await {
            Ok(signal) if signal.job == *job => return signal.result,
            Ok(_) | Err(RecvError::Lagged(_)) => {}
            Err(RecvError::Closed) => std::future::pending().await,
        }
    }
}

/// The result of a job whose signal was lost, as its unit's state shows it.
fn result_from(kind: JobKind, state: UnitState) -> &'static str {
    if kind.is_stop() {
        return if state.is_down() { "done" } else { "canceled" };
    }
    match state {
        UnitState::Active => "done",
        UnitState::Failed | UnitState::Restarting => "failed",
        _ => "canceled",
    }
}

async fn is_queued(bus: &Bus, what: &str, job: &OwnedObjectPath) -> Result<bool> {
    let (_, id) = job.as_str().rsplit_once('/').unwrap_or_default();
    let id: u32 = id.parse().unwrap_or_default();
    let found: Result<OwnedObjectPath> = bus.call(what, "GetJob", &(id,)).await;
    Ok(optional(found)?.is_some())
}

/// A `podman start` that is signalled half-way can hang until the unit's stop timeout, and a crash
/// loop is mostly starts.
async fn let_start_finish(bus: &Bus, unit: &str) -> Result<()> {
    let began = Instant::now();
    while began.elapsed() < START_WAIT {
        let sub_state: String = bus.unit(unit).get("SubState").await?;
        if sub_state != "start" {
            break;
        }
        sleep(Duration::from_millis(20)).await;
    }
    Ok(())
}

/// Each of a unit's stop commands, and then its kill, may take the whole stop timeout.
async fn job_limit(bus: &Bus, unit: &str) -> Duration {
    let start = unit_timeout(bus, unit, "TimeoutStartUSec").await;
    let stop = unit_timeout(bus, unit, "TimeoutStopUSec").await;
    bus.call_timeout.saturating_add(start + stop * 4)
}

async fn unit_timeout(bus: &Bus, unit: &str, name: &str) -> Duration {
    let microseconds = bus.service(unit).get(name).await.unwrap_or(0);
    Duration::from_micros(microseconds).min(LONGEST_UNIT_TIMEOUT)
}

/// Gives the number and the unit of each job that ends, until the connection breaks. `None` stands for a change to unit
/// files, which names no unit. `connected` is called once the signals flow.
pub async fn follow(
    access: &Access,
    connected: impl FnOnce(),
    mut handle: impl FnMut(Option<(u32, &str)>),
) -> Result<()> {
    let bus = Systemd::connect(access).await?.bus;
    let mut ended_jobs = bus.signals("JobRemoved").await?;
    let mut file_changes = bus.signals("UnitFilesChanged").await?;
    bus.call::<()>("subscribe to systemd", "Subscribe", &())
        .await?;
    connected();
    loop {
        tokio::select! {
            signal = ended_jobs.next() => match signal {
                Some(signal) => {
                    let ended: Ended = signal?.body().deserialize()?;
                    handle(Some((ended.id, &ended.unit)));
                }
                None => return Ok(()),
            },
            Some(Ok(_)) = file_changes.next() => handle(None),
        }
    }
}
