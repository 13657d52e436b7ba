//! The bounded history of changes, one JSON object per line.

use std::fs::{self, OpenOptions};
use std::io::Write;
use std::os::unix::fs::OpenOptionsExt;
use std::path::PathBuf;

use super::{Store, StoreWriter};
use crate::host::{Error, Result, atomic};
use crate::model::record::HistoryEntry;

/// Past this size the older half is dropped. That keeps several hundred changes.
pub(super) const MAX_BYTES: u64 = 256 << 10;

impl Store {
    fn history_path(&self) -> PathBuf {
        self.dir.join("history.jsonl")
    }

    /// Oldest first. A line that a crash cut short is skipped.
    pub fn history(&self) -> Result<Vec<HistoryEntry>> {
        let bytes = match fs::read(self.history_path()) {
            Err(cause) if cause.kind() == std::io::ErrorKind::NotFound => Vec::new(),
            bytes => bytes.map_err(|cause| Error::file("read", &self.history_path(), cause))?,
        };
        Ok(bytes
            .split(|byte| *byte == b'\n')
            .filter_map(|line| serde_json::from_slice(line).ok())
            .collect())
    }
}

impl StoreWriter<'_> {
    pub fn add_history(&self, entry: &HistoryEntry) -> Result<()> {
        self.prepare(&self.0.dir)?;
        let path = self.0.history_path();
        let append = || -> std::io::Result<u64> {
            let mut file = OpenOptions::new()
                .append(true)
                .create(true)
                .mode(0o600)
                .open(&path)?;
            // The line break comes first, so that a line cut short does not spoil the next.
            file.write_all(format!("\n{}", serde_json::to_string(entry)?).as_bytes())?;
            Ok(file.metadata()?.len())
        };
        if append().map_err(|cause| Error::file("write", &path, cause))? <= MAX_BYTES {
            return Ok(());
        }
        let bytes = fs::read(&path).map_err(|cause| Error::file("read", &path, cause))?;
        let newer = &bytes[bytes.len() / 2..];
        atomic::write_file(
            &path,
            &newer[newer.iter().position(|byte| *byte == b'\n').unwrap_or(0)..],
            0o600,
        )
    }
}
