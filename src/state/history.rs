//! The bounded history of changes, one JSON object to a line. It is for people, and no run reads
//! it.

use std::path::Path;

use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};

use super::generation::NamedImage;
use super::migrate;
use super::record::FrontEnd;
use crate::host::store::Store;
use crate::host::{Error, Result};

const FILE: &str = "history.jsonl";

/// Past this size the older half is dropped. That keeps several hundred changes.
pub(super) const MAX_BYTES: u64 = 256 << 10;

/// One change or failure. The serialised names are a public interface.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct HistoryEntry {
    pub time: DateTime<Utc>,
    pub front_end: FrontEnd,
    pub name: String,
    pub config_id: String,
    pub action: String,
    pub reason: String,
    pub result: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
    #[serde(flatten)]
    pub particulars: Particulars,
}

/// What an entry says beside that, where it applies.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Particulars {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub user: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub message: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub old_image: Option<NamedImage>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub new_image: Option<NamedImage>,
    /// The keys and variables that were overridden, without their values.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub overrides: Vec<String>,
    /// Whether a container outlasted its grace period, and was killed.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub killed: bool,
    /// For a pull, the entries that have that image.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub needed_by: Vec<String>,
}

impl HistoryEntry {
    /// Whether it is about the entry with this name, or about its image.
    pub fn concerns(&self, name: &str) -> bool {
        self.name == name || self.particulars.needed_by.iter().any(|user| user == name)
    }
}

/// Every entry, oldest first. A line that a crash cut short is skipped.
pub fn read(store: &dyn Store) -> Result<Vec<HistoryEntry>> {
    let bytes = store.read(Path::new(FILE))?.unwrap_or_default();
    let lines = bytes.split(|byte| *byte == b'\n');
    let entries = lines.filter_map(|line| serde_json::from_slice(line).ok());
    Ok(entries.collect())
}

/// Adds an entry at the end.
pub fn add(store: &dyn Store, entry: &HistoryEntry) -> Result<()> {
    let path = Path::new(FILE);
    let line = serde_json::to_string(entry)
        .map_err(|cause| Error::file("write", &store.locate(path), cause))?;
    migrate::run(store)?;
    store.writer().append_line(path, &line, MAX_BYTES)
}
