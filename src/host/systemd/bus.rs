//! Calls to systemd's manager, each with a deadline, and the wait for a job to end.

use std::cell::RefCell;
use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures_util::StreamExt;
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::sync::{Notify, OnceCell};
use tokio::time::{Instant, timeout};
use zbus::message::Type as MessageType;
use zbus::wire::{DynamicType, OwnedObjectPath, OwnedVariant, Type};
use zbus::{Connection, MatchRule, MessageStream};

use crate::host::retry::{repeating, within};
use crate::host::unit::UnitState;
use crate::host::{Error, ErrorKind, Result, optional};

const SERVICE: &str = "org.freedesktop.systemd1";
const MANAGER_PATH: &str = "/org/freedesktop/systemd1";
const MANAGER: &str = "org.freedesktop.systemd1.Manager";
const MOST_CANCELLATIONS: usize = 20;
const START_WAIT: Duration = Duration::from_secs(10);

#[derive(Clone, Copy, PartialEq, strum::Display)]
pub enum JobKind {
    Start,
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
}

pub struct Listed {
    pub name: String,
    pub loaded: bool,
    pub state: UnitState,
}

pub struct Bus {
    connection: RefCell<Connection>,
    call_timeout: Duration,
    ended_jobs: OnceCell<EndedJobs>,
}

/// One task always drains the signals: a stream that nobody polls stalls the whole connection.
struct EndedJobs {
    results: Arc<(Mutex<HashMap<OwnedObjectPath, String>>, Notify)>,
    task: tokio::task::AbortHandle,
}

impl Drop for EndedJobs {
    fn drop(&mut self) {
        self.task.abort();
    }
}

type JobRemoved = (u32, OwnedObjectPath, String, String);

impl From<zbus::Error> for Error {
    fn from(error: zbus::Error) -> Self {
        let zbus::Error::MethodError(name, message, _) = error else {
            return Self::transient(format!("systemd did not answer: {error}"));
        };
        let kind = match name.as_str().rsplit('.').next().unwrap_or_default() {
            "NoSuchUnit" | "NoSuchJob" | "FileNotFound" => ErrorKind::NotFound,
            "NoReply" | "Timeout" | "TimedOut" | "ServiceUnknown" | "Disconnected" => {
                ErrorKind::Transient
            }
            _ => ErrorKind::Lasting,
        };
        Self {
            kind,
            message: message.unwrap_or_else(|| name.to_string()),
        }
    }
}

async fn open(limit: Duration) -> Result<Connection> {
    within(limit, async { Ok(Connection::system().await?) }).await
}

/// A unit's object, which systemd loads on demand.
fn unit_path(unit: &str) -> String {
    let escape = |byte: u8| {
        if byte.is_ascii_alphabetic() {
            char::from(byte).to_string()
        } else {
            format!("_{byte:02x}")
        }
    };
    format!(
        "{MANAGER_PATH}/unit/{}",
        unit.bytes().map(escape).collect::<String>()
    )
}

impl Bus {
    pub async fn connect(call_timeout: Duration) -> Result<Self> {
        if !std::path::Path::new("/run/systemd/system").is_dir() {
            return Err(Error::new(
                "this machine does not run systemd: use a node that does (`validate` and `show` need none)",
            ));
        }
        let remedy = |cause| {
            Error::new(format!(
                "{cause}; install D-Bus and run `systemctl start dbus`"
            ))
        };
        let connection = RefCell::new(open(call_timeout).await.map_err(remedy)?);
        Ok(Self {
            connection,
            call_timeout,
            ended_jobs: OnceCell::new(),
        })
    }

    async fn call_once<A, R>(
        &self,
        path: &str,
        interface: &str,
        method: &str,
        arguments: &A,
    ) -> Result<R>
    where
        A: Serialize + DynamicType,
        R: DeserializeOwned + Type,
    {
        let mut connection = self.connection.borrow().clone();
        if connection.is_closed() {
            connection = open(self.call_timeout).await?;
            *self.connection.borrow_mut() = connection.clone();
        }
        let call = async {
            let reply = connection
                .call_method(Some(SERVICE), path, Some(interface), method, arguments)
                .await?;
            Ok(reply.body().deserialize()?)
        };
        within(self.call_timeout, call).await
    }

    pub async fn call<A, R>(&self, what: &str, method: &str, arguments: &A) -> Result<R>
    where
        A: Serialize + DynamicType,
        R: DeserializeOwned + Type,
    {
        repeating(what, async || {
            self.call_once(MANAGER_PATH, MANAGER, method, arguments)
                .await
        })
        .await
    }

    async fn property<T: TryFrom<OwnedVariant>>(
        &self,
        path: &str,
        interface: &str,
        name: &str,
    ) -> Result<T> {
        let get = async || {
            self.call_once(
                path,
                "org.freedesktop.DBus.Properties",
                "Get",
                &(interface, name),
            )
            .await
        };
        let value: OwnedVariant = repeating(&format!("read {name}"), get).await?;
        T::try_from(value)
            .map_err(|_| Error::new(format!("systemd's {name} has an unexpected type")))
    }

    pub async fn unit_property<T: TryFrom<OwnedVariant>>(
        &self,
        unit: &str,
        interface: &str,
        name: &str,
    ) -> Result<T> {
        self.property(&unit_path(unit), &format!("{SERVICE}.{interface}"), name)
            .await
    }

    pub async fn system_state(&self) -> Result<String> {
        self.property(MANAGER_PATH, MANAGER, "SystemState").await
    }

    pub async fn list(&self, patterns: &[String]) -> Result<Vec<Listed>> {
        type Row = (
            String,
            String,
            String,
            String,
            String,
            String,
            OwnedObjectPath,
            u32,
            String,
            OwnedObjectPath,
        );
        let rows: Vec<Row> = self
            .call(
                "list units",
                "ListUnitsByPatterns",
                &(Vec::<String>::new(), patterns),
            )
            .await?;
        let listed = |(name, _, load, active, sub, _, _, _, job, _): Row| {
            let state = match active.as_str() {
                _ if sub.starts_with("auto-restart") => UnitState::Restarting,
                "deactivating" => UnitState::Stopping,
                "activating" => UnitState::Starting,
                "active" | "reloading" | "refreshing" if job == "stop" => UnitState::Stopping,
                "active" | "reloading" | "refreshing" => UnitState::Active,
                _ if job == "start" || job == "restart" => UnitState::Starting,
                "failed" => UnitState::Failed,
                _ => UnitState::Inactive,
            };
            Listed {
                name,
                loaded: load != "not-found",
                state,
            }
        };
        Ok(rows.into_iter().map(listed).collect())
    }

    pub async fn reset_failed(&self, unit: &str) -> Result<()> {
        self.call(&format!("reset {unit}"), "ResetFailedUnit", &(unit,))
            .await
    }

    async fn signals(&self, member: &'static str) -> Result<MessageStream> {
        let connection = self.connection.borrow().clone();
        let subscribe = async {
            let rule = MatchRule::builder()
                .msg_type(MessageType::Signal)
                .path(MANAGER_PATH)
                .interface(MANAGER);
            Ok(
                MessageStream::for_match_rule(rule.member(member).build()?, &connection, None)
                    .await?,
            )
        };
        within(self.call_timeout, subscribe).await
    }

    async fn collect_ended_jobs(&self) -> Result<EndedJobs> {
        let mut signals = self.signals("JobRemoved").await?;
        let results = Arc::new((Mutex::new(HashMap::new()), Notify::new()));
        let shared = Arc::clone(&results);
        let task = tokio::spawn(async move {
            while let Some(Ok(signal)) = signals.next().await {
                if let (Ok((_, job, _, result)), Ok(mut ended)) =
                    (signal.body().deserialize::<JobRemoved>(), shared.0.lock())
                {
                    ended.insert(job, result);
                    shared.1.notify_waiters();
                }
            }
        });
        Ok(EndedJobs {
            results,
            task: task.abort_handle(),
        })
    }

    /// Queues a job and waits for it to end, for as long as the unit's own timeouts could take.
    pub async fn run_job(&self, kind: JobKind, unit: &str) -> Result<()> {
        let what = format!("{} {unit}", kind.to_string().to_lowercase());
        let mut result = self.queue_and_await(&what, kind, unit).await?;
        // A neighbour's automatic restart brings a job for this unit too, which takes the place of ours.
        for _ in 0..MOST_CANCELLATIONS {
            if result != "canceled" || !kind.is_stop() {
                break;
            }
            result = self.queue_and_await(&what, kind, unit).await?;
        }
        match result.as_str() {
            "done" => Ok(()),
            _ => Err(Error::new(format!(
                "cannot {what} (systemd says: {result}); see `journalctl -u {unit}`"
            ))),
        }
    }

    /// A `podman start` that is signalled half-way can hang until the unit's stop timeout, and a crash loop is mostly starts.
    async fn let_start_finish(&self, unit: &str) -> Result<()> {
        let began = Instant::now();
        while self
            .unit_property::<String>(unit, "Unit", "SubState")
            .await?
            == "start"
            && began.elapsed() < START_WAIT
        {
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
        Ok(())
    }

    /// Gives the job's result.
    async fn queue_and_await(&self, what: &str, kind: JobKind, unit: &str) -> Result<String> {
        // A job's signal is lost unless the stream is open before the job is queued.
        let ended = &self
            .ended_jobs
            .get_or_try_init(|| self.collect_ended_jobs())
            .await?
            .results;
        if kind.is_stop() || kind == JobKind::Restart {
            self.let_start_finish(unit).await?;
        }
        let mode = if kind == JobKind::StopAlone {
            "ignore-requirements"
        } else {
            "replace"
        };
        let job: OwnedObjectPath = self
            .call(what, &format!("{kind}Unit"), &(unit, mode))
            .await?;
        let id: u32 = job
            .as_str()
            .rsplit('/')
            .next()
            .and_then(|id| id.parse().ok())
            .unwrap_or_default();
        let (began, mut limit) = (Instant::now(), None);
        let take = || {
            ended
                .0
                .lock()
                .ok()
                .and_then(|results| results.get(&job).cloned())
        };
        loop {
            let signal = ended.1.notified();
            if let Some(result) = take() {
                return Ok(result);
            }
            if timeout(Duration::from_secs(1), signal).await.is_ok() {
                continue;
            }
            // The bus may have restarted and taken the signal with it.
            if optional(
                self.call::<_, OwnedObjectPath>(what, "GetJob", &(id,))
                    .await,
            )?
            .is_none()
            {
                let state = self
                    .list(&[unit.to_owned()])
                    .await?
                    .pop()
                    .map(|listed| listed.state)
                    .unwrap_or_default();
                let reached = if kind.is_stop() {
                    state.is_down()
                } else {
                    state == UnitState::Active
                };
                return Ok(
                    take().unwrap_or_else(|| if reached { "done" } else { "failed" }.to_owned())
                );
            }
            if limit.is_none() {
                limit = Some(self.job_limit(unit).await);
            }
            if limit.is_some_and(|limit| began.elapsed() > limit) {
                return Ok("still waiting".to_owned());
            }
        }
    }

    /// Each of a unit's stop commands, and then its kill, may take the whole stop timeout.
    async fn job_limit(&self, unit: &str) -> Duration {
        let read = async |name| {
            let microseconds = self.unit_property(unit, "Service", name).await.unwrap_or(0);
            Duration::from_micros(microseconds).min(Duration::from_secs(86_400))
        };
        self.call_timeout + read("TimeoutStartUSec").await + read("TimeoutStopUSec").await * 4
    }

    /// `None` stands for a change to unit files, which names no unit.
    pub async fn follow(
        &self,
        connected: impl FnOnce(),
        mut handle: impl FnMut(Option<&str>),
    ) -> Result<()> {
        let mut signals = self.signals("JobRemoved").await?;
        let mut file_changes = self.signals("UnitFilesChanged").await?;
        self.call::<_, ()>("subscribe to systemd", "Subscribe", &())
            .await?;
        connected();
        loop {
            tokio::select! {
                signal = signals.next() => match signal {
                    Some(signal) => handle(Some(&signal?.body().deserialize::<JobRemoved>()?.2)),
                    None => return Ok(()),
                },
                Some(Ok(_)) = file_changes.next() => handle(None),
            }
        }
    }
}
