//! What `status` could not tell from the node: why something is not there. No plan depends on it.

use std::path::PathBuf;

use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};

use crate::spec::definition::Kind;

/// Why the latest run to select an entry has left it undone.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Incident {
    pub name: String,
    pub config_id: String,
    pub dir: PathBuf,
    pub kind: Kind,
    pub setback: Setback,
    pub message: String,
    /// Whether it was healing that failed, and not a change to the entry's file.
    pub is_from_healing: bool,
    /// When the first of the runs in a row that met it did so.
    pub since: DateTime<Utc>,
    /// How many they are.
    pub count: u32,
}

/// What kept an entry from being applied.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Setback {
    /// Its own turn failed.
    Failed,
    /// Its image could not be pulled.
    PullFailed,
    /// Another's failure held it back.
    Skipped,
}

/// The files that a daemon will not apply.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Refusal {
    /// The daemon's directory.
    pub dir: PathBuf,
    /// What is wrong with them.
    pub messages: Vec<String>,
}
