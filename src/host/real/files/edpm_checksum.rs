//! The checksum that the edpm role gives a directory: the bytes of its files, end to end, in the
//! order that the file system lists them. Names, modes and hidden files do not count.

use std::fs::File;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use super::{Walk, file_digest};

/// Adds the root, less what is excluded. Anything but a directory counts as an empty one.
pub fn add_root(walk: &mut Walk) -> io::Result<()> {
    if walk.root.is_dir() {
        visit(walk, walk.root, &mut Vec::new())?;
    }
    Ok(())
}

/// Takes a directory's files, and then its directories. `ancestors` has the device and inode of
/// each directory above this one. Links are followed, and may lead back to one.
fn visit(walk: &mut Walk, dir: &Path, ancestors: &mut Vec<(u64, u64)>) -> io::Result<()> {
    (walk.checkpoint)()?;
    let metadata = dir.metadata()?;
    let identity = (metadata.dev(), metadata.ino());
    if ancestors.contains(&identity) {
        return Ok(());
    }
    let mut subdirectories = Vec::new();
    for entry in dir.read_dir()? {
        let entry = entry?;
        if entry.file_name().as_bytes().starts_with(b".") {
            continue;
        }
        let path = entry.path();
        if is_excluded(walk, &path) {
            continue;
        }
        if path.is_dir() {
            subdirectories.push(path);
        } else if path.is_file() {
            let file = File::open(path)?;
            walk.modified = walk.modified.max(file.metadata()?.modified()?);
            file_digest::feed(&mut walk.hasher, file, walk.checkpoint)?;
        }
    }
    ancestors.push(identity);
    for subdirectory in subdirectories {
        visit(walk, &subdirectory, ancestors)?;
    }
    ancestors.pop();
    Ok(())
}

/// The role knows only a file's path from the root, with a leading slash. A whole path and an
/// ending without that slash mean nothing to it, and count here too.
fn is_excluded(walk: &Walk, path: &Path) -> bool {
    let relative = Path::new("/").join(path.strip_prefix(walk.root).unwrap_or(path));
    walk.excluded.iter().any(|one| {
        if !one.starts_with('/') {
            return path.as_os_str().as_bytes().ends_with(one.as_bytes());
        }
        path == Path::new(one) || (relative == Path::new(one) && path.is_file())
    })
}

#[cfg(test)]
mod tests {
    use std::fs;
    use std::os::unix::fs::symlink;

    use super::*;
    use crate::host::files::Recipe;
    use crate::host::real::files::digest;
    use crate::spec::fingerprint::sha256;

    #[test]
    fn files_come_before_directories_and_hidden_or_excluded_ones_not_at_all() {
        let dir = tempfile::tempdir().unwrap();
        let root = dir.path();
        fs::create_dir_all(root.join("a/b")).unwrap();
        for (name, text) in [
            ("z", "1"),
            ("a/z", "2"),
            ("a/b/z", "3"),
            (".x", "4"),
            ("a/x", "5"),
            ("a/b/run.pid", "6"),
            ("whole", "7"),
        ] {
            fs::write(root.join(name), text).unwrap();
        }
        symlink(root, root.join("a/loop")).unwrap();
        let checksum = |path: &Path| {
            let whole = root.join("whole").display().to_string();
            let excluded = [
                "/a/x".to_owned(),
                "/b/z".to_owned(),
                ".pid".to_owned(),
                whole,
            ];
            digest(Recipe::Edpm, path, &excluded, &|| Ok(()))
                .unwrap()
                .digest
        };
        assert_eq!(checksum(root), sha256("123"));
        assert_eq!(checksum(&root.join("z")), sha256(""));
        assert_eq!(checksum(&root.join("absent")), sha256(""));
    }
}
