//! The items of the state directory. Each has a small file of its own, so that damage to one loses
//! only that one, and so that runs on different entries do not meet.

use std::path::{Path, PathBuf};
use std::rc::Rc;

use serde::Serialize;
use serde_json::from_slice;

use super::Alert;
use super::hold::Hold;
use super::images::Staging;
use super::incident::{Incident, Refusal};
use super::notification::Notification;
use super::record::{KeptAddresses, LeftVolumes, Record, StepRecord};
use super::transaction::{OwedStarts, Transaction};
use crate::spec::fingerprint::sha256;

/// What one file holds.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(untagged)]
pub enum Item {
    Step(Box<StepRecord>),
    Record(Rc<Record>),
    Transaction(Box<Transaction>),
    OwedStarts(OwedStarts),
    Hold(Hold),
    Notification(Notification),
    Incident(Incident),
    Refusal(Refusal),
    Staging(Staging),
    LeftVolumes(LeftVolumes),
    KeptAddresses(KeptAddresses),
    Alert(Alert),
}

/// One change to the state, which is one file written or deleted.
#[derive(Clone, Debug, PartialEq)]
pub enum Edit {
    Save(Item),
    /// Deletes whatever has this item's place.
    Delete(Item),
    /// Adds its notifiers and its urgency to what the handler is owed already.
    Notify(Notification),
}

impl Edit {
    /// Deletes this record.
    pub fn forget(record: &Record) -> Self {
        Self::Delete(Item::Record(Rc::new(record.clone())))
    }

    /// Stores this record.
    pub fn record(record: Record) -> Self {
        Self::Save(Item::Record(Rc::new(record)))
    }

    /// Stores this hold, in the place of any of its sort on the same entry.
    pub fn hold(hold: Hold) -> Self {
        Self::Save(Item::Hold(hold))
    }

    /// Ends this hold.
    pub fn release(hold: &Hold) -> Self {
        Self::Delete(Item::Hold(hold.clone()))
    }

    /// Stores what a handler is owed, which may be nothing.
    pub fn owe(notification: Notification) -> Self {
        if notification.notifiers.is_empty() {
            return Self::Delete(Item::Notification(notification));
        }
        Self::Save(Item::Notification(notification))
    }
}

/// The folder of each sort of item.
#[derive(Clone, Copy, PartialEq, strum::IntoStaticStr, strum::VariantArray)]
#[strum(serialize_all = "snake_case")]
pub(super) enum Table {
    Steps,
    Entries,
    Transactions,
    Starts,
    Holds,
    Notifications,
    Incidents,
    Refusals,
    Pulls,
    Volumes,
    Addresses,
    Alerts,
}

impl Table {
    pub fn folder(self) -> &'static Path {
        Path::new(<&str>::from(self))
    }

    /// The file for an entry's name, and for a `config_id` where that name may recur in others.
    pub fn file(self, name: &str, config_id: Option<&str>) -> PathBuf {
        let step = config_id
            .map(|id| format!("@{}", digest(id)))
            .unwrap_or_default();
        self.folder().join(format!("{name}{step}.json"))
    }

    /// The item that one of its files holds, unless that is damaged.
    pub fn parse(self, bytes: &[u8]) -> Option<Item> {
        let item = match self {
            Self::Steps => from_slice(bytes).map(Item::Step),
            Self::Entries => from_slice(bytes).map(Item::Record),
            Self::Transactions => from_slice(bytes).map(Item::Transaction),
            Self::Starts => from_slice(bytes).map(Item::OwedStarts),
            Self::Holds => from_slice(bytes).map(Item::Hold),
            Self::Notifications => from_slice(bytes).map(Item::Notification),
            Self::Incidents => from_slice(bytes).map(Item::Incident),
            Self::Refusals => from_slice(bytes).map(Item::Refusal),
            Self::Pulls => from_slice(bytes).map(Item::Staging),
            Self::Volumes => from_slice(bytes).map(Item::LeftVolumes),
            Self::Addresses => from_slice(bytes).map(Item::KeptAddresses),
            Self::Alerts => from_slice(bytes).map(Item::Alert),
        };
        item.ok()
    }

    /// Whether the loss of one of its items casts no doubt on the rest.
    pub fn is_dispensable(self) -> bool {
        matches!(
            self,
            Self::Incidents | Self::Refusals | Self::Pulls | Self::Addresses | Self::Alerts
        )
    }
}

impl Item {
    /// Where it is stored. Two items with one path are versions of the same thing.
    pub(super) fn path(&self) -> PathBuf {
        match self {
            Self::Step(it) => {
                let key = format!("{}\0{}", it.config_id, it.dir.display());
                Table::Steps.file(&digest(&key), None)
            }
            Self::Record(it) => Table::Entries.file(it.name(), Some(it.config_id())),
            Self::Transaction(it) => Table::Transactions.file(&it.name, None),
            Self::OwedStarts(it) => Table::Starts.file(&it.name, None),
            Self::Hold(it) => {
                let sort = if it.reason.stops_healing() {
                    "stopped"
                } else {
                    "rejected"
                };
                Table::Holds.file(&format!("{}@{sort}", it.name), it.config_id.as_deref())
            }
            Self::Notification(it) => Table::Notifications.file(&it.handler, Some(&it.config_id)),
            Self::Incident(it) => Table::Incidents.file(&it.name, Some(&it.config_id)),
            Self::Refusal(it) => Table::Refusals.file(&digest(&it.dir.to_string_lossy()), None),
            Self::KeptAddresses(it) => Table::Addresses.file(&it.name, None),
            Self::Alert(it) => Table::Alerts.file(&digest(&it.key()), None),
            Self::Staging(it) => Table::Pulls.file(&digest(&it.reference), None),
            Self::LeftVolumes(it) => Table::Volumes.file(&it.name, Some(&it.config_id)),
        }
    }
}

/// The entry's name that starts a file's name.
pub(super) fn name_in(path: &Path) -> String {
    let stem = path.file_stem().unwrap_or_default().to_string_lossy();
    stem.split('@').next().unwrap_or_default().to_owned()
}

/// A `config_id` or a path is any text, and a file name is not.
fn digest(text: &str) -> String {
    sha256(text)[..16].to_owned()
}
