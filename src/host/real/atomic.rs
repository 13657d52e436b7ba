//! File changes that survive a power loss whole or not at all.

use std::fs::{self, File, OpenOptions, Permissions};
use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};

use rustix::fs::OFlags;
use tempfile::NamedTempFile;

use crate::host::{Error, Result};
use crate::spec::fingerprint::sha256;

const TEMPORARY_PREFIX: &str = ".container-manage";
const TEMPORARY_ENDING: &str = ".tmp";

/// Replaces a file. A killed process leaves at most one temporary file for each target, which the
/// next write or removal of that target clears.
pub fn write_file(path: &Path, content: &[u8], mode: u32) -> Result<()> {
    write_owned(path, content, mode, None)
}

/// The same, with this user and group if any are given.
pub fn write_owned(
    path: &Path,
    content: &[u8],
    mode: u32,
    owner: Option<(u32, u32)>,
) -> Result<()> {
    replace(path, content, mode, owner).map_err(|cause| Error::io("write", path, cause))
}

fn replace(path: &Path, content: &[u8], mode: u32, owner: Option<(u32, u32)>) -> io::Result<()> {
    let temporary = temporary_for(path);
    let mut file = open_locked(&temporary)?;
    let (user, group) = owner.unzip();
    let renamed = std::os::unix::fs::fchown(&file, user, group)
        .and_then(|()| fill(&mut file, content, mode))
        .and_then(|()| fs::rename(&temporary, path));
    if renamed.is_err() {
        let _ = fs::remove_file(&temporary);
    }
    renamed?;
    sync_parent(path)
}

/// Writes a private file, unless there is one. Of several processes that try, the first wins.
pub fn write_new(path: &Path, content: &[u8]) -> Result<()> {
    let write = || match stage(path, content, 0o600)?.persist_noclobber(path) {
        Err(failed) if failed.error.kind() != io::ErrorKind::AlreadyExists => Err(failed.error),
        _ => sync_parent(path),
    };
    write().map_err(|cause| Error::io("write", path, cause))
}

/// A filled file beside `path`, with a name of its own, which is deleted unless it is persisted.
fn stage(path: &Path, content: &[u8], mode: u32) -> io::Result<NamedTempFile> {
    let mut temporary = NamedTempFile::new_in(parent_of(path))?;
    fill(temporary.as_file_mut(), content, mode)?;
    Ok(temporary)
}

fn fill(file: &mut File, content: &[u8], mode: u32) -> io::Result<()> {
    file.set_len(0)?;
    file.write_all(content)?;
    file.set_permissions(Permissions::from_mode(mode))?;
    file.sync_all()
}

/// It holds a digest of the target's name, which may itself be as long as a name can be.
fn temporary_for(path: &Path) -> PathBuf {
    let digest = sha256(path.file_name().unwrap_or_default().as_bytes());
    let digest = &digest[..16];
    path.with_file_name(format!("{TEMPORARY_PREFIX}-{digest}{TEMPORARY_ENDING}"))
}

/// Whether a name is that of a write that has not finished.
pub fn is_temporary(name: &str) -> bool {
    name.starts_with(TEMPORARY_PREFIX) && name.ends_with(TEMPORARY_ENDING)
}

/// Opens or creates a private file for appending, and waits for its lock. Holders of such a lock
/// only write a file or two, so the wait is short.
pub fn open_locked(path: &Path) -> io::Result<File> {
    loop {
        let file = OpenOptions::new()
            .append(true)
            .create(true)
            .mode(0o600)
            .custom_flags(OFlags::NOFOLLOW.bits().cast_signed())
            .open(path)?;
        file.lock()?;
        // The last holder may have renamed or replaced the file.
        let opened = file.metadata()?;
        if let Some(named) = if_found(path.metadata())?
            && named.ino() == opened.ino()
        {
            return Ok(file);
        }
    }
}

/// Writes a file for anyone to read, in a directory that other programs may be writing to.
pub fn publish(path: &Path, content: &str) -> Result<()> {
    let written = stage(path, content.as_bytes(), 0o644).and_then(|file| Ok(file.persist(path)?));
    // The error leaves the temporary name out. It is new each time, and the daemon logs a lasting
    // error only once.
    written
        .map(drop)
        .map_err(|cause| Error::io("write", path, cause.kind().into()))
}

/// Makes a directory and its missing parents. Those that exist keep their modes.
pub fn create_dirs(dir: &Path, mode: u32) -> Result<()> {
    if dir.is_dir() {
        return Ok(());
    }
    let parent = parent_of(dir);
    if parent != dir && !parent.exists() {
        create_dirs(parent, mode)?;
    }
    fs::DirBuilder::new()
        .recursive(true)
        .mode(mode)
        .create(dir)
        .and_then(|()| sync_parent(dir))
        .map_err(|cause| Error::io("create", dir, cause))
}

/// Makes a symbolic link, unless there is one of that name.
pub fn link(target: &Path, path: &Path) -> Result<()> {
    if path.is_symlink() {
        return Ok(());
    }
    let linked = std::os::unix::fs::symlink(target, path).and_then(|()| sync_parent(path));
    linked.map_err(|cause| Error::io("write", path, cause))
}

/// Removes a file or a tree. One that is already gone is no error.
pub fn remove(path: &Path) -> Result<()> {
    let _ = fs::remove_file(temporary_for(path));
    // A read-only directory refuses the removal even of what it does not have.
    let Some(found) =
        if_found(path.symlink_metadata()).map_err(|cause| Error::io("remove", path, cause))?
    else {
        return Ok(());
    };
    let removal = if found.is_dir() {
        fs::remove_dir_all(path)
    } else {
        fs::remove_file(path)
    };
    if_found(removal.and_then(|()| sync_parent(path)))
        .map_err(|cause| Error::io("remove", path, cause))?;
    Ok(())
}

/// Removes a file, and then its directory unless that has other files, such as an operator's.
pub fn remove_with_dir(path: &Path) -> Result<()> {
    remove(path)?;
    let _ = fs::remove_dir(parent_of(path));
    Ok(())
}

/// Gives a file another name, in place of any file that has it.
pub fn rename(from: &Path, to: &Path) -> Result<()> {
    let _ = fs::remove_file(temporary_for(to));
    fs::rename(from, to)
        .and_then(|()| sync_parent(to))
        .map_err(|cause| Error::io("rename", from, cause))
}

/// A file's content. `None` if it does not exist, and any other failure is an error.
pub fn read(path: &Path) -> Result<Option<Vec<u8>>> {
    if_found(fs::read(path)).map_err(|cause| Error::io("read", path, cause))
}

/// The names in a directory. One that does not exist is empty, and any other failure is an error.
pub fn names_in(dir: &Path) -> Result<Vec<String>> {
    let entries = fs::read_dir(dir).and_then(Iterator::collect::<io::Result<Vec<_>>>);
    let entries = if_found(entries).map_err(|cause| Error::io("read", dir, cause))?;
    let names = entries
        .into_iter()
        .flatten()
        .filter_map(|entry| entry.file_name().into_string().ok());
    Ok(names.collect())
}

/// Turns "no such file" into `None`.
pub fn if_found<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Ok(value) => Ok(Some(value)),
        Err(cause) if cause.kind() == io::ErrorKind::NotFound => Ok(None),
        Err(cause) => Err(cause),
    }
}

/// The directory that holds a path.
pub fn parent_of(path: &Path) -> &Path {
    path.parent()
        .filter(|parent| !parent.as_os_str().is_empty())
        .unwrap_or(Path::new("."))
}

fn sync_parent(path: &Path) -> io::Result<()> {
    File::open(parent_of(path))?.sync_all()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn files_published_side_by_side_keep_their_own_content() {
        let dir = tempfile::tempdir().unwrap();
        std::thread::scope(|scope| {
            for name in ["daemon.prom", "status.prom"] {
                let path = dir.path().join(name);
                scope.spawn(move || {
                    for _ in 0..50 {
                        publish(&path, name).unwrap();
                        assert_eq!(fs::read_to_string(&path).unwrap(), name);
                    }
                });
            }
        });
        assert_eq!(names_in(dir.path()).unwrap().len(), 2);
    }

    #[test]
    fn writers_of_one_file_never_mix_their_content() {
        let dir = tempfile::tempdir().unwrap();
        let path = &dir.path().join("version");
        std::thread::scope(|scope| {
            for content in ["short", "much longer"] {
                scope.spawn(move || {
                    for _ in 0..20 {
                        write_file(path, content.as_bytes(), 0o600).unwrap();
                        let found = fs::read_to_string(path).unwrap();
                        assert!(found == "short" || found == "much longer", "{found}");
                    }
                });
            }
        });
        assert_eq!(names_in(dir.path()).unwrap(), ["version"]);
    }

    #[test]
    fn what_a_killed_write_left_goes_with_the_next_write_or_removal() {
        let dir = tempfile::tempdir().unwrap();
        let name = "n".repeat(255);
        let path = dir.path().join(&name);

        fs::write(temporary_for(&path), "half of something").unwrap();
        write_file(&path, b"new", 0o600).unwrap();
        assert_eq!(fs::read(&path).unwrap(), b"new");
        assert_eq!(names_in(dir.path()).unwrap(), [name]);

        fs::write(temporary_for(&path), "half of something").unwrap();
        remove(&path).unwrap();
        assert!(names_in(dir.path()).unwrap().is_empty());
    }
}
