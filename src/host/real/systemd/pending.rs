//! The changes to unit files that systemd has not read yet.
//!
//! They are listed in a file, so that the reload that a killed process owed is not forgotten. Each
//! change adds its line before it begins, and a reload strikes out only the lines that were there
//! when it began. An empty file stands for changes to any unit.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use crate::host::real::atomic;
use crate::host::{Error, Result};

/// The line that an empty or unreadable list stands for.
const UNKNOWN: &str = "?";

/// Lines of the form `PROCESS SERIAL UNIT`. The unit is left out if none became stale.
pub type Changes = BTreeSet<String>;

/// The list of changes that wait for a reload, which all of our processes share.
pub struct PendingReload {
    path: PathBuf,
}

impl PendingReload {
    /// The list in this runtime directory.
    pub fn new(dir: &Path) -> Self {
        Self {
            path: dir.join("reload-pending"),
        }
    }

    /// Whether any change waits.
    pub fn exists(&self) -> bool {
        self.path.exists()
    }

    /// Whether systemd may hold an old definition of this unit. After another process's change,
    /// that may be so of any unit.
    pub fn is_stale(&self, unit: &str) -> bool {
        let own_start = format!("{} ", std::process::id());
        let ending = format!(" {unit}");
        self.read()
            .iter()
            .any(|line| !line.starts_with(&own_start) || line.ends_with(&ending))
    }

    /// Lists a change, and then makes it. `stale` is the loaded unit whose definition it alters.
    pub fn record(&self, stale: Option<&str>, change: impl FnOnce() -> Result<()>) -> Result<()> {
        // Without the lock, a reload could count the line and yet miss the change.
        let _lock = self.lock()?;
        let serial = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
        let mut changes = self.read();
        changes.insert(format!(
            "{} {} {}",
            std::process::id(),
            serial.as_nanos(),
            stale.unwrap_or_default()
        ));
        self.write(&changes)?;
        change()
    }

    /// Lists a change to any unit.
    pub fn doubt(&self) -> Result<()> {
        let _lock = self.lock()?;
        let mut changes = self.read();
        changes.insert(UNKNOWN.to_owned());
        self.write(&changes)
    }

    /// The changes that a reload will cover if it begins now.
    pub fn snapshot(&self) -> Result<Changes> {
        if !self.exists() {
            return Ok(Changes::new());
        }
        let _lock = self.lock()?;
        Ok(self.read())
    }

    /// Strikes out the changes that a reload has covered.
    pub fn clear(&self, covered: &Changes) -> Result<()> {
        let _lock = self.lock()?;
        let left = &self.read() - covered;
        if left.is_empty() {
            return atomic::remove(&self.path);
        }
        self.write(&left)
    }

    fn lock(&self) -> Result<File> {
        atomic::create_dirs(atomic::parent_of(&self.path), 0o755)?;
        let path = self.path.with_extension("lock");
        atomic::open_locked(&path).map_err(|cause| Error::io("lock", &path, cause))
    }

    fn read(&self) -> Changes {
        match atomic::if_found(fs::read_to_string(&self.path)) {
            Ok(None) => Changes::new(),
            Ok(Some(text)) if !text.is_empty() => text.lines().map(str::to_owned).collect(),
            _ => Changes::from([UNKNOWN.to_owned()]),
        }
    }

    fn write(&self, changes: &Changes) -> Result<()> {
        let text = Vec::from_iter(changes.iter().map(String::as_str)).join("\n");
        // An empty list needs no space, so a full `/run` does not stop a rollback.
        fs::write(&self.path, text)
            .or_else(|_| fs::write(&self.path, ""))
            .map_err(|cause| Error::io("write", &self.path, cause))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_change_during_a_reload_still_waits_after_it() {
        let dir = tempfile::tempdir().unwrap();
        let pending = PendingReload::new(dir.path());
        pending.record(Some("a.service"), || Ok(())).unwrap();
        let covered = pending.snapshot().unwrap();
        pending.record(Some("b.service"), || Ok(())).unwrap();
        pending.clear(&covered).unwrap();
        assert!(!pending.is_stale("a.service"));
        assert!(pending.is_stale("b.service"));

        pending.clear(&pending.snapshot().unwrap()).unwrap();
        assert!(!pending.exists());
    }

    #[test]
    fn what_another_process_or_release_left_makes_every_unit_stale() {
        for left in ["", "0 1 other.service"] {
            let dir = tempfile::tempdir().unwrap();
            let pending = PendingReload::new(dir.path());
            fs::write(&pending.path, left).unwrap();
            pending.record(None, || Ok(())).unwrap();
            assert!(pending.is_stale("a.service"));

            pending.clear(&pending.snapshot().unwrap()).unwrap();
            assert!(!pending.is_stale("a.service"));
        }
    }
}
