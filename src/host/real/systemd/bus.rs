//! Calls to systemd's manager, each with a deadline.

use std::cell::RefCell;
use std::time::Duration;

use serde::Serialize;
use serde::de::DeserializeOwned;
use zbus::connection::Builder;
use zbus::message::Type as MessageType;
use zbus::wire::{DynamicType, OwnedObjectPath, OwnedVariant, Type};
use zbus::{Connection, MatchRule, MessageStream};

use crate::host::error::optional;
use crate::host::real::retry::{repeating, within};
use crate::host::unit::UnitState;
use crate::host::{Error, ErrorKind, Result};

const SERVICE: &str = "org.freedesktop.systemd1";
const MANAGER_PATH: &str = "/org/freedesktop/systemd1";
const MANAGER: &str = "org.freedesktop.systemd1.Manager";
const PROPERTIES: &str = "org.freedesktop.DBus.Properties";

/// A unit that systemd has in memory.
#[derive(Default)]
pub struct Listed {
    pub name: String,
    /// False for one that is only referred to.
    pub loaded: bool,
    pub state: UnitState,
}

/// A unit's name, description, load state, active state, sub-state, leader and object, and then
/// its job's ID, type and object.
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

/// A connection to a bus, which is opened again if the bus restarts.
pub struct Bus {
    /// That of a user's bus. `None` stands for the system's.
    address: Option<String>,
    connection: RefCell<Connection>,
    pub call_timeout: Duration,
}

impl Bus {
    /// Fails, with the remedy, if there is no such bus.
    pub async fn connect(address: Option<String>, call_timeout: Duration) -> Result<Self> {
        let remedy = match address {
            Some(_) => "install dbus-user-session and run `systemctl --user start dbus.socket`",
            None => "install D-Bus and run `systemctl start dbus`",
        };
        let connection = open(address.as_deref(), call_timeout).await;
        let connection = connection.map_err(|cause| Error::new(format!("{cause}; {remedy}")))?;
        Ok(Self {
            address,
            connection: RefCell::new(connection),
            call_timeout,
        })
    }

    async fn connection(&self) -> Result<Connection> {
        if self.connection.borrow().is_closed() {
            let reopened = open(self.address.as_deref(), self.call_timeout).await?;
            *self.connection.borrow_mut() = reopened;
        }
        Ok(self.connection.borrow().clone())
    }

    async fn call_object<R: DeserializeOwned + Type>(
        &self,
        what: &str,
        path: &str,
        interface: &str,
        method: &str,
        arguments: &(impl Serialize + DynamicType),
    ) -> Result<R> {
        repeating(what, async || {
            let connection = self.connection().await?;
            let call =
                connection.call_method(Some(SERVICE), path, Some(interface), method, arguments);
            within(self.call_timeout, async {
                Ok(call.await?.body().deserialize()?)
            })
            .await
        })
        .await
    }

    /// Calls a method of the manager. `what` says what for, in the log and in an error.
    pub async fn call<R: DeserializeOwned + Type>(
        &self,
        what: &str,
        method: &str,
        arguments: &(impl Serialize + DynamicType),
    ) -> Result<R> {
        self.call_object(what, MANAGER_PATH, MANAGER, method, arguments)
            .await
    }

    /// The manager's own properties.
    pub fn manager(&self) -> Properties<'_> {
        Properties {
            bus: self,
            path: MANAGER_PATH.to_owned(),
            interface: MANAGER.to_owned(),
        }
    }

    /// The properties that every unit has.
    pub fn unit(&self, unit: &str) -> Properties<'_> {
        self.unit_as("Unit", unit)
    }

    /// The properties that only a service has.
    pub fn service(&self, unit: &str) -> Properties<'_> {
        self.unit_as("Service", unit)
    }

    /// The properties that a unit has for its type, such as `Timer` or `Socket`.
    pub fn unit_as(&self, unit_type: &str, unit: &str) -> Properties<'_> {
        Properties {
            bus: self,
            path: unit_path(unit),
            interface: format!("{SERVICE}.{unit_type}"),
        }
    }

    /// The units in memory whose names match one of these shell patterns.
    pub async fn list_matching(&self, patterns: &[String]) -> Result<Vec<Listed>> {
        // No pattern at all would match every unit.
        if patterns.is_empty() {
            return Ok(Vec::new());
        }
        let any_state: Vec<String> = Vec::new();
        let rows: Vec<Row> = self
            .call("list units", "ListUnitsByPatterns", &(any_state, patterns))
            .await?;
        Ok(rows.into_iter().map(Listed::from).collect())
    }

    /// Those of these units that are in memory.
    pub async fn list(&self, units: &[String]) -> Result<Vec<Listed>> {
        // A name may hold a backslash, which a pattern would take for an escape.
        let patterns: Vec<String> = units.iter().map(|unit| unit.replace('\\', "?")).collect();
        let mut listed = self.list_matching(&patterns).await?;
        listed.retain(|found| units.contains(&found.name));
        Ok(listed)
    }

    /// These units, which are loaded if they are not in memory.
    pub async fn list_loading(&self, units: &[String]) -> Result<Vec<Listed>> {
        let rows: Vec<Row> = self
            .call("list units", "ListUnitsByNames", &(units,))
            .await?;
        Ok(rows.into_iter().map(Listed::from).collect())
    }

    /// One unit. If it is not in memory, it is inactive and not loaded.
    pub async fn find(&self, unit: &str) -> Result<Listed> {
        let mut listed = self.list(&[unit.to_owned()]).await?;
        Ok(listed.pop().unwrap_or_default())
    }

    /// Forgets a unit's failure, its start limit and its count of restarts, if it is in memory.
    pub async fn reset_failed(&self, unit: &str) -> Result<()> {
        let what = format!("reset {unit}");
        optional(self.call::<()>(&what, "ResetFailedUnit", &(unit,)).await).map(drop)
    }

    /// One of the manager's signals. A stream that nobody polls stalls the whole connection.
    pub async fn signals(&self, member: &'static str) -> Result<MessageStream> {
        let connection = self.connection().await?;
        within(self.call_timeout, async {
            let rule = MatchRule::builder()
                .msg_type(MessageType::Signal)
                .path(MANAGER_PATH)
                .interface(MANAGER)
                .member(member)
                .build()?;
            Ok(MessageStream::for_match_rule(rule, &connection, None).await?)
        })
        .await
    }
}

/// The properties in one interface of one of systemd's objects.
pub struct Properties<'a> {
    bus: &'a Bus,
    path: String,
    interface: String,
}

impl Properties<'_> {
    /// Asks systemd for a property's present value.
    pub async fn get<T: TryFrom<OwnedVariant>>(&self, name: &str) -> Result<T> {
        let what = format!("read {name}");
        let arguments = (&self.interface, name);
        let call = self
            .bus
            .call_object(&what, &self.path, PROPERTIES, "Get", &arguments);
        T::try_from(call.await?)
            .map_err(|_| Error::new(format!("systemd's {name} has an unexpected type")))
    }
}

async fn open(address: Option<&str>, limit: Duration) -> Result<Connection> {
    let builder = match address {
        Some(address) => Builder::address(address),
        None => Builder::system(),
    };
    within(limit, async { Ok(builder.build().await?) }).await
}

/// A unit's object, which systemd loads on demand.
fn unit_path(unit: &str) -> String {
    let mut path = format!("{MANAGER_PATH}/unit/");
    for byte in unit.bytes() {
        if byte.is_ascii_alphabetic() {
            path.push(byte.into());
        } else {
            path.push_str(&format!("_{byte:02x}"));
        }
    }
    path
}

impl From<Row> for Listed {
    fn from((name, _, load, active, sub, _, _, _, job, _): Row) -> Self {
        Self {
            name,
            loaded: load != "not-found",
            state: state(&active, &sub, &job),
        }
    }
}

fn state(active: &str, sub: &str, job: &str) -> UnitState {
    if sub.starts_with("auto-restart") {
        return UnitState::Restarting;
    }
    match (active, job) {
        ("deactivating", _) => UnitState::Stopping,
        ("activating", _) => UnitState::Starting,
        ("active" | "reloading" | "refreshing", "stop") => UnitState::Stopping,
        ("active" | "reloading" | "refreshing", _) => UnitState::Active,
        (_, "start" | "restart") => UnitState::Starting,
        ("failed", _) => UnitState::Failed,
        _ => UnitState::Inactive,
    }
}

impl From<zbus::Error> for Error {
    fn from(error: zbus::Error) -> Self {
        let zbus::Error::MethodError(name, message, _) = error else {
            let message = format!("systemd did not answer: {error}");
            return Self::of_kind(ErrorKind::Transient, message);
        };
        let kind = match name.as_str().rsplit('.').next().unwrap_or_default() {
            "NoSuchUnit" | "NoSuchJob" | "FileNotFound" => ErrorKind::NotFound,
            "NoReply" | "Timeout" | "TimedOut" | "ServiceUnknown" | "Disconnected" => {
                ErrorKind::Transient
            }
            "BadUnitSetting" | "LoadFailed" => ErrorKind::UnitFailed,
            "DiskFull" | "ENOSPC" => ErrorKind::NoSpace,
            _ => ErrorKind::Lasting,
        };
        Self::of_kind(kind, message.unwrap_or_else(|| name.to_string()))
    }
}
