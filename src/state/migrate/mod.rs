//! Brings what an earlier release stored to the present format. No other code knows of one.
//!
//! `format_1` says what each file is to be, and converting a converted file changes nothing. A
//! marker is stored first and deleted last, and an old file goes only after its successors have
//! been written. So a migration that a kill or a full disk cuts short loses nothing: readers
//! convert what is left in memory, and the next writer goes on. `fingerprints` has what can be
//! settled only beside an entry's present files.

mod fingerprints;
mod format_1;
mod swaps;

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::time::Duration;

pub use fingerprints::{copy_named, revise};
pub use format_1::generation;

use crate::host::store::{Attempt, Lock, LockName, Store, StoreWriter};
use crate::host::{Error, Result};
use crate::spec::realm::Realm;

/// The newest format that this release reads, and the one that it writes.
const FORMAT: u32 = 2;
const VERSION_FILE: &str = "version";
/// Exists while files of two formats may lie side by side.
const MARKER: &str = "migrating";

/// What files are to hold, or `None` for those that are to go.
type Changes = BTreeMap<PathBuf, Option<Vec<u8>>>;

/// Whether every file has the present format. A newer format is an error.
fn is_current(store: &dyn Store) -> Result<bool> {
    let bytes = store.read(Path::new(VERSION_FILE))?.unwrap_or_default();
    match String::from_utf8_lossy(&bytes).trim().parse() {
        Ok(FORMAT) => Ok(store.read(Path::new(MARKER))?.is_none()),
        Ok(newer) if newer > FORMAT => Err(Error::new(format!(
            "{} has format {newer}, and this release reads {FORMAT}: upgrade container-manage",
            store.locate(Path::new("")).display()
        ))),
        _ => Ok(false),
    }
}

/// Makes the directory fit for this release to write to.
pub(super) fn run(store: &dyn Store) -> Result<()> {
    if is_current(store)? {
        return Ok(());
    }
    let writer = store.writer();
    let (changes, unreadable) = format_1::changes(store);
    let _alone = (!changes.is_empty()).then(|| lock(store)).transpose()?;
    if is_current(store)? {
        return Ok(());
    }
    if let Some(error) = unreadable.into_values().next() {
        return Err(error);
    }
    if !changes.is_empty() {
        writer.write(Path::new(MARKER), b"")?;
    }
    // From here on an earlier release refuses the directory.
    writer.write(Path::new(VERSION_FILE), format!("{FORMAT}\n").as_bytes())?;
    for (path, content) in &changes {
        if let Some(content) = content {
            writer.write(path, content)?;
        }
    }
    for (path, _) in changes.iter().filter(|(_, content)| content.is_none()) {
        writer.remove(path)?;
    }
    writer.remove(Path::new(MARKER))
}

/// Keeps a second migration from writing over what has been stored since the first ended. Its
/// holder only writes files, so the wait is short.
fn lock(store: &dyn Store) -> Result<Lock> {
    // No entry's name starts with a dot.
    let name = LockName::Entry(".migration".to_owned());
    loop {
        if let Attempt::Taken(lock) = store.writer().try_lock(&name, "a migration")? {
            return Ok(lock);
        }
        std::thread::sleep(Duration::from_millis(20));
    }
}

/// A directory as it will read after its migration.
pub(super) struct Converted<'a> {
    store: &'a dyn Store,
    changes: Changes,
    /// The files and folders that could not be converted, by the paths that they are to have.
    unreadable: BTreeMap<PathBuf, Error>,
}

/// The directory in the present format, without a change to it.
pub(super) fn as_current(store: &dyn Store) -> Result<Converted<'_>> {
    let (mut changes, mut unreadable) = Default::default();
    if !is_current(store)? {
        (changes, unreadable) = format_1::changes(store);
    }
    Ok(Converted {
        store,
        changes,
        unreadable,
    })
}

impl Converted<'_> {
    fn require_readable(&self, path: &Path) -> Result<()> {
        self.unreadable.get(path).cloned().map_or(Ok(()), Err)
    }
}

impl Store for Converted<'_> {
    fn realm(&self) -> &Realm {
        self.store.realm()
    }

    fn locate(&self, path: &Path) -> PathBuf {
        self.store.locate(path)
    }

    fn list(&self, folder: &Path) -> Result<Vec<String>> {
        self.require_readable(folder)?;
        let mut names = BTreeSet::from_iter(self.store.list(folder)?);
        let paths = self.changes.keys().chain(self.unreadable.keys());
        let inside = paths.filter_map(|path| path.strip_prefix(folder).ok());
        names.extend(inside.map(|name| name.to_string_lossy().into_owned()));
        Ok(Vec::from_iter(names))
    }

    fn read(&self, path: &Path) -> Result<Option<Vec<u8>>> {
        self.require_readable(path)?;
        match self.changes.get(path) {
            Some(content) => Ok(content.clone()),
            None => self.store.read(path),
        }
    }

    fn writer(&self) -> &dyn StoreWriter {
        self.store.writer()
    }
}
