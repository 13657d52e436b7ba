//! The checksum that the edpm role gives a directory: the bytes of its files, end to end, in the
//! order that the file system lists them. Names, modes and hidden files do not count.

use std::fs::File;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::time::SystemTime;

use sha2::{Digest, Sha256};

use super::file_digest;
use crate::host::real::background::Cancellation;
use crate::spec::fingerprint::{Content, hex};

/// The checksum of `root`, less what is excluded. Anything but a directory has that of an empty one.
pub fn of(root: &Path, excluded: &[String], cancellation: &Cancellation) -> io::Result<Content> {
    let mut walk = Walk {
        root,
        excluded,
        cancellation,
        hasher: Sha256::new(),
        modified: SystemTime::UNIX_EPOCH,
        ancestors: Vec::new(),
    };
    if root.is_dir() {
        walk.visit(root)?;
    }
    Ok(Content {
        digest: hex(&walk.hasher.finalize()),
        modified: walk.modified.into(),
    })
}

/// A checksum in the making.
struct Walk<'a> {
    root: &'a Path,
    excluded: &'a [String],
    cancellation: &'a Cancellation,
    hasher: Sha256,
    /// When the newest file so far was written.
    modified: SystemTime,
    /// The device and inode of each directory above the present one. Links are followed, and may
    /// lead back to one.
    ancestors: Vec<(u64, u64)>,
}

impl Walk<'_> {
    /// Takes a directory's files, and then its directories.
    fn visit(&mut self, dir: &Path) -> io::Result<()> {
        self.cancellation.check()?;
        let metadata = dir.metadata()?;
        let identity = (metadata.dev(), metadata.ino());
        if self.ancestors.contains(&identity) {
            return Ok(());
        }
        let mut subdirectories = Vec::new();
        for entry in dir.read_dir()? {
            let entry = entry?;
            if entry.file_name().as_bytes().starts_with(b".") {
                continue;
            }
            let path = entry.path();
            if self.is_excluded(&path) {
                continue;
            }
            if path.is_dir() {
                subdirectories.push(path);
            } else if path.is_file() {
                let file = File::open(path)?;
                self.modified = self.modified.max(file.metadata()?.modified()?);
                file_digest::feed(&mut self.hasher, file, self.cancellation)?;
            }
        }
        self.ancestors.push(identity);
        for subdirectory in subdirectories {
            self.visit(&subdirectory)?;
        }
        self.ancestors.pop();
        Ok(())
    }

    /// The role knows only a file's path from the root, with a leading slash. A whole path and an
    /// ending without that slash mean nothing to it, and count here too.
    fn is_excluded(&self, path: &Path) -> bool {
        let relative = Path::new("/").join(path.strip_prefix(self.root).unwrap_or(path));
        self.excluded.iter().any(|one| {
            if !one.starts_with('/') {
                return path.as_os_str().as_bytes().ends_with(one.as_bytes());
            }
            path == Path::new(one) || (relative == Path::new(one) && path.is_file())
        })
    }
}

#[cfg(test)]
mod tests {
    use std::fs;
    use std::os::unix::fs::symlink;

    use super::*;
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
            of(path, &excluded, &Cancellation::default())
                .unwrap()
                .digest
        };
        assert_eq!(checksum(root), sha256("123"));
        assert_eq!(checksum(&root.join("z")), sha256(""));
        assert_eq!(checksum(&root.join("absent")), sha256(""));
    }
}
