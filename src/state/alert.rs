//! What a stack's `alert` command has been told, so that it hears of each thing once.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

/// Something that has been told, and is not known to be over.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Alert {
    pub stack: PathBuf,
    /// An entry's name or an image's. It is empty for the stack's files.
    pub name: String,
    pub event: AlertEvent,
    /// What tells it from the next event of its sort, where that may come before this one is over.
    pub about: String,
}

/// What an alert is of. The serialised names are a public interface.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, strum::Display,
)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum AlertEvent {
    RolledBack,
    Down,
    Unhealthy,
    JobFailed,
    PullFailed,
    FilesRefused,
    /// The end of any other but the first.
    Recovered,
}

impl Alert {
    /// Only one stands under each key.
    pub fn key(&self) -> String {
        format!("{}\0{}\0{}", self.stack.display(), self.name, self.event)
    }
}
