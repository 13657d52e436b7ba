//! The locks, as files in the runtime directory. The kernel releases one however its holder ends.

use std::fs::{self, File, OpenOptions, TryLockError};
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use super::access::require_rights;
use super::atomic;
use crate::host::store::{Attempt, Lock, LockName};
use crate::host::{Error, Result};
use crate::spec::realm::Realm;

/// Takes a lock if it is free, and leaves a note of `purpose` in its file.
pub fn try_lock(name: &LockName, purpose: &str, realm: &Realm) -> Result<Attempt> {
    require_rights(realm)?;
    let path = prepare(name, realm)?;
    let file = OpenOptions::new()
        .write(true)
        .create(true)
        .truncate(false)
        .mode(0o600)
        .open(&path)
        .map_err(|cause| Error::io("lock", &path, cause))?;
    match file.try_lock() {
        Ok(()) => {
            leave_note(&file, purpose);
            Ok(Attempt::Taken(Lock::new(file)))
        }
        Err(TryLockError::WouldBlock) => Ok(Attempt::Busy {
            holder: read_note(&path),
        }),
        Err(TryLockError::Error(cause)) => Err(Error::io("lock", &path, cause)),
    }
}

/// The entries that have a lock file, sorted. The files are never deleted, since two processes
/// could then lock different files of one name.
pub fn entry_names(realm: &Realm) -> Result<Vec<String>> {
    let mut names = atomic::names_in(&entry_dir(realm))?;
    names.sort();
    Ok(names)
}

fn entry_dir(realm: &Realm) -> PathBuf {
    Path::new(&realm.runtime_dir).join("locks")
}

/// Makes the directory of a lock's file, and gives the file's path.
fn prepare(name: &LockName, realm: &Realm) -> Result<PathBuf> {
    atomic::create_dirs(Path::new(&realm.runtime_dir), 0o755)?;
    let LockName::Entry(entry) = name else {
        return Ok(Path::new(&realm.runtime_dir).join("lock"));
    };
    if entry.contains('/') {
        return Err(Error::new(format!("`{entry}` is not an entry's name")));
    }
    atomic::create_dirs(&entry_dir(realm), 0o700)?;
    Ok(entry_dir(realm).join(entry))
}

/// The note is a courtesy, so a full `/run` must not stop a repair.
fn leave_note(file: &File, purpose: &str) {
    let since = chrono::Utc::now().format("%H:%M:%S UTC");
    let note = format!("{purpose} (process {}, since {since})", std::process::id());
    let _ = file.set_len(0);
    let _ = file.write_all_at(note.as_bytes(), 0);
}

fn read_note(path: &Path) -> String {
    let note = fs::read_to_string(path).unwrap_or_default();
    if note.is_empty() {
        return "another run".to_owned();
    }
    note
}
