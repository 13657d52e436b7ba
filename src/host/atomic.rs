//! File changes that survive a power loss whole or not at all.

use std::fs::{self, File, OpenOptions};
use std::io::{self, Write};
use std::os::unix::fs::{OpenOptionsExt, PermissionsExt};
use std::path::Path;

use super::{Error, Result};

/// For holders of the node lock. The temporary name is fixed, so a killed run leaves at most one file, which the next reuses.
pub fn write_file(path: &Path, content: &[u8], mode: u32) -> Result<()> {
    let temporary = path.with_file_name(".container-manage.tmp");
    let write = || -> io::Result<()> {
        let mut file = OpenOptions::new()
            .write(true)
            .create(true)
            .truncate(true)
            .mode(mode)
            .open(&temporary)?;
        file.set_permissions(fs::Permissions::from_mode(mode))?;
        file.write_all(content)?;
        file.sync_all()?;
        fs::rename(&temporary, path)?;
        sync_parent(path)
    };
    write().map_err(|cause| {
        let _ = fs::remove_file(&temporary);
        Error::file("write", path, cause)
    })
}

/// Writes a file for anyone to read, in a directory that other processes may be writing to.
pub fn publish(path: &Path, content: &str) -> Result<()> {
    let write = || -> io::Result<()> {
        let mut file = tempfile::NamedTempFile::new_in(parent_of(path))?;
        file.as_file()
            .set_permissions(fs::Permissions::from_mode(0o644))?;
        file.write_all(content.as_bytes())?;
        file.as_file().sync_all()?;
        file.persist(path)
            .map(drop)
            .map_err(|failure| failure.error)
    };
    // The temporary name is left out: it is new each time, and the daemon logs a lasting error only once.
    write().map_err(|cause| Error::file("write", path, cause.kind()))
}

/// Removes a file or a tree. One that is already gone is no error.
pub fn remove(path: &Path) -> Result<()> {
    let removal = match path.symlink_metadata() {
        Err(cause) if cause.kind() == io::ErrorKind::NotFound => return Ok(()),
        Ok(metadata) if metadata.is_dir() => fs::remove_dir_all(path),
        _ => fs::remove_file(path),
    };
    removal
        .and_then(|()| sync_parent(path))
        .map_err(|cause| Error::file("remove", path, cause))
}

pub fn rename(from: &Path, to: &Path) -> Result<()> {
    fs::rename(from, to)
        .and_then(|()| sync_parent(to))
        .map_err(|cause| Error::file("rename", from, cause))
}

fn parent_of(path: &Path) -> &Path {
    path.parent()
        .filter(|parent| !parent.as_os_str().is_empty())
        .unwrap_or(Path::new("."))
}

fn sync_parent(path: &Path) -> io::Result<()> {
    File::open(parent_of(path))?.sync_all()
}

/// The names in a directory. One that does not exist is empty; any other failure is an error.
pub fn names_in(dir: &Path) -> Result<Vec<String>> {
    let entries = match fs::read_dir(dir) {
        Err(cause) if cause.kind() == io::ErrorKind::NotFound => return Ok(Vec::new()),
        entries => entries.and_then(|entries| entries.collect::<io::Result<Vec<_>>>()),
    };
    let entries = entries.map_err(|cause| Error::file("read", dir, cause))?;
    Ok(entries
        .into_iter()
        .filter_map(|entry| entry.file_name().into_string().ok())
        .collect())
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
}
