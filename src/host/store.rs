//! The state directory as plain files, and the locks. `state` gives the files their meaning.

use std::any::Any;
use std::path::{Path, PathBuf};

use super::error::Result;
use crate::spec::realm::Realm;

/// The most that `StoreWriter::copy_in` copies.
pub(super) const MAX_COPY_BYTES: u64 = 8 << 20;
pub(super) const MAX_COPY_FILES: usize = 1000;

/// Reads the state directory. Every path is relative to it.
pub trait Store {
    /// Whose state it is.
    fn realm(&self) -> &Realm;

    /// Where a file is, for messages.
    fn locate(&self, path: &Path) -> PathBuf;

    /// The names in a folder, sorted. A folder that does not exist is empty.
    fn list(&self, folder: &Path) -> Result<Vec<String>>;

    /// `None` if there is no such file. One that cannot be read is an error.
    fn read(&self, path: &Path) -> Result<Option<Vec<u8>>>;

    /// The calls that change something.
    fn writer(&self) -> &dyn StoreWriter;
}

/// Changes the state directory. Several processes may do so at once, in different files.
pub trait StoreWriter {
    /// Replaces a file, whole or not at all, also across a power cut. Only root can read it.
    /// Missing folders are made, and those that exist keep their modes.
    fn write(&self, path: &Path, content: &[u8]) -> Result<()>;

    /// Adds a line to a log. Past `limit` bytes, the older half of its lines is dropped.
    fn append_line(&self, path: &Path, line: &str, limit: u64) -> Result<()>;

    /// Deletes a file, which needs no free space. One that is gone is no error.
    fn remove(&self, path: &Path) -> Result<()>;

    /// Copies a file or a tree of the node's, with its modes and owners, whole or not at all. Says
    /// false, and copies nothing, past `MAX_COPY_BYTES` or `MAX_COPY_FILES`.
    fn copy_in(&self, source: &Path, path: &Path) -> Result<bool>;

    /// Deletes what `copy_in` has made.
    fn remove_copy(&self, path: &Path) -> Result<()>;

    /// Gives a file another name.
    fn rename(&self, from: &Path, to: &Path) -> Result<()>;

    /// Takes a lock if it is free. `purpose` is what others are told. Two attempts exclude each
    /// other within one process too.
    fn try_lock(&self, name: &LockName, purpose: &str) -> Result<Attempt>;

    /// The names of the entries whose locks have been taken since the boot, held now or not.
    fn entry_locks(&self) -> Result<Vec<String>>;
}

/// What a lock protects.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum LockName {
    /// Held for the whole of a run that applies files, so that such runs queue.
    Run,
    /// Held while the container, the unit or the records of one name are changed.
    Entry(String),
}

/// What came of trying for a lock.
pub enum Attempt {
    Taken(Lock),
    /// `holder` is the purpose that the holder gave, with its process and its time.
    Busy {
        holder: String,
    },
}

/// A lock, which is released when this is dropped or the process ends.
pub struct Lock {
    _guard: Box<dyn Any>,
}

impl Lock {
    /// A lock that lasts as long as `guard`.
    pub fn new(guard: impl Any) -> Self {
        Self {
            _guard: Box::new(guard),
        }
    }
}

/// The lines that begin in the second half of a log, or else its last line.
pub(super) fn newer_half(log: &[u8]) -> &[u8] {
    let is_break = |index: &usize| log[*index] == b'\n';
    let middle = log.len() / 2;
    let start = (middle..log.len())
        .find(is_break)
        .or_else(|| (0..middle).rfind(is_break));
    &log[start.unwrap_or(0)..]
}
