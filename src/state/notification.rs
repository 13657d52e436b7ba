//! Handlers that are owed a run.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use crate::spec::revision::Handler;

/// A handler that is owed a run. It is stored before the change that causes it, and deleted when
/// the handler has succeeded.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Notification {
    pub config_id: String,
    pub handler: String,
    /// The entries that notified it. With none, there is no notification.
    pub notifiers: BTreeSet<String>,
    /// A rollback has restarted one of them, so the handler runs although the run has failed.
    #[serde(default)]
    pub is_urgent: bool,
}

impl Notification {
    /// Takes in further calls on the same handler.
    pub fn add(&mut self, more: Self) {
        self.notifiers.extend(more.notifiers);
        self.is_urgent |= more.is_urgent;
    }
}

/// One entry's call on one handler.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Notice {
    pub config_id: String,
    pub handler: Handler,
    pub notifier: String,
    /// False if an earlier change had made the same call, which this one may not withdraw.
    pub is_new: bool,
}
