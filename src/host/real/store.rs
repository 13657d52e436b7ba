//! The state directory on disk.

use std::fs::File;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::rc::Rc;

use super::{atomic, failpoint, lock};
use crate::host::real::copies;
use crate::host::store::{
    Attempt, LockName, MAX_COPY_BYTES, MAX_COPY_FILES, Store, StoreWriter, newer_half,
};
use crate::host::{Error, Result};
use crate::spec::realm::Realm;

const FILE_MODE: u32 = 0o600;
const FOLDER_MODE: u32 = 0o700;

/// A state directory, which need not exist until something is written to it.
pub struct StateDir {
    dir: PathBuf,
    realm: Rc<Realm>,
}

impl StateDir {
    /// Touches nothing.
    pub fn new(dir: &Path, realm: Rc<Realm>) -> Self {
        Self {
            dir: dir.to_owned(),
            realm,
        }
    }

    /// Makes the folder of a file, and gives the file's whole path.
    fn prepare(&self, path: &Path) -> Result<PathBuf> {
        let path = self.locate(path);
        atomic::create_dirs(atomic::parent_of(&path), FOLDER_MODE)?;
        Ok(path)
    }
}

impl Store for StateDir {
    fn realm(&self) -> &Realm {
        &self.realm
    }

    fn locate(&self, path: &Path) -> PathBuf {
        if path.as_os_str().is_empty() {
            // Joining would add a slash.
            return self.dir.clone();
        }
        self.dir.join(path)
    }

    fn list(&self, folder: &Path) -> Result<Vec<String>> {
        let mut names = atomic::names_in(&self.locate(folder))?;
        names.retain(|name| !atomic::is_temporary(name));
        names.sort();
        Ok(names)
    }

    fn read(&self, path: &Path) -> Result<Option<Vec<u8>>> {
        atomic::read(&self.locate(path))
    }

    fn writer(&self) -> &dyn StoreWriter {
        self
    }
}

impl StoreWriter for StateDir {
    fn write(&self, path: &Path, content: &[u8]) -> Result<()> {
        atomic::write_file(&self.prepare(path)?, content, FILE_MODE)?;
        failpoint::passed();
        Ok(())
    }

    fn append_line(&self, path: &Path, line: &str, limit: u64) -> Result<()> {
        let path = self.prepare(path)?;
        let failed = |cause| Error::io("write", &path, cause);
        // The lock lasts until the log has been trimmed, so that no other line is lost to that.
        let mut log = atomic::open_locked(&path).map_err(failed)?;
        if append(&mut log, line).map_err(failed)? <= limit {
            return Ok(());
        }
        let bytes = atomic::read(&path)?.unwrap_or_default();
        atomic::write_file(&path, newer_half(&bytes), FILE_MODE)
    }

    fn remove(&self, path: &Path) -> Result<()> {
        atomic::remove(&self.locate(path))?;
        failpoint::passed();
        Ok(())
    }

    fn copy_in(&self, source: &Path, path: &Path) -> Result<bool> {
        if !is_small(source).map_err(|cause| Error::io("read", source, cause))? {
            return Ok(false);
        }
        let unfinished = path.with_extension("new");
        self.remove_copy(&unfinished)?;
        copies::copy(&self.realm, source, &self.prepare(&unfinished)?)?;
        self.rename(&unfinished, path).map(|()| true)
    }

    fn remove_copy(&self, path: &Path) -> Result<()> {
        let path = self.locate(path);
        if path.is_dir() {
            return copies::remove_tree(&self.realm, &path);
        }
        atomic::remove(&path)
    }

    fn rename(&self, from: &Path, to: &Path) -> Result<()> {
        atomic::rename(&self.locate(from), &self.prepare(to)?)?;
        failpoint::passed();
        Ok(())
    }

    fn try_lock(&self, name: &LockName, purpose: &str) -> Result<Attempt> {
        lock::try_lock(name, purpose, &self.realm)
    }

    fn entry_locks(&self) -> Result<Vec<String>> {
        lock::entry_names(&self.realm)
    }
}

/// Gives the log's new size.
fn append(log: &mut File, line: &str) -> io::Result<u64> {
    // The line break comes first, so that a line cut short does not spoil the next.
    log.write_all(format!("\n{line}").as_bytes())?;
    Ok(log.metadata()?.len())
}

/// Whether a file or a tree is within the limits of a copy.
fn is_small(root: &Path) -> io::Result<bool> {
    let mut pending = vec![(root.to_owned(), root.metadata()?)];
    let (mut files, mut bytes) = (0, 0);
    while let Some((path, metadata)) = pending.pop() {
        if metadata.is_dir() {
            for entry in path.read_dir()?.take(MAX_COPY_FILES + 1) {
                let entry = entry?;
                pending.push((entry.path(), entry.metadata()?));
            }
        }
        files += 1;
        bytes += metadata.len();
        if files > MAX_COPY_FILES || bytes > MAX_COPY_BYTES {
            return Ok(false);
        }
    }
    Ok(true)
}

#[cfg(test)]
mod tests {
    use std::fs::{self, Permissions};
    use std::os::unix::fs::PermissionsExt;

    use super::*;

    fn mode(path: &Path) -> u32 {
        path.metadata().unwrap().permissions().mode() & 0o7777
    }

    #[test]
    fn what_we_make_is_private_and_what_exists_keeps_its_mode() {
        let dir = tempfile::tempdir().unwrap();
        fs::set_permissions(dir.path(), Permissions::from_mode(0o1777)).unwrap();
        let store = StateDir::new(dir.path(), Rc::default());
        store.write(Path::new("entries/a.json"), b"{}").unwrap();
        store.append_line(Path::new("log"), "line", 100).unwrap();
        assert_eq!(mode(dir.path()), 0o1777);
        assert_eq!(mode(&dir.path().join("entries")), 0o700);
        assert_eq!(mode(&dir.path().join("entries/a.json")), 0o600);
        assert_eq!(mode(&dir.path().join("log")), 0o600);
    }

    #[test]
    fn trimming_a_log_loses_none_of_another_writers_newer_lines() {
        let dir = tempfile::tempdir().unwrap();
        let open = || StateDir::new(dir.path(), Rc::default());
        let path = Path::new("log");
        std::thread::scope(|scope| {
            for writer in ["a", "b"] {
                scope.spawn(move || {
                    let store = open();
                    for number in 0..200 {
                        let line = format!("{writer} {number}");
                        store.append_line(path, &line, 400).unwrap();
                    }
                });
            }
        });
        let log = fs::read_to_string(open().locate(path)).unwrap();
        assert!(log.ends_with(" 199"));
        for writer in ["a ", "b "] {
            let numbers = log.lines().filter_map(|line| line.strip_prefix(writer));
            for (kept, expected) in numbers.rev().zip((0..200).rev()) {
                assert_eq!(kept, expected.to_string());
            }
        }
    }
}
