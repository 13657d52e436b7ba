//! The digest of a file or a directory: names, modes and content, in sorted order and in constant
//! memory. Fingerprints include it, so the recipe never changes.

use std::fs::{self, Metadata};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::time::SystemTime;

use sha2::{Digest, Sha256};

use super::file_digest;
use crate::host::real::atomic::if_found;
use crate::host::real::background::Cancellation;
use crate::spec::fingerprint::{Content, hex};

/// The digest of `root`, less the paths that end in one of `excluded`.
pub fn digest(
    root: &Path,
    excluded: &[String],
    cancellation: &Cancellation,
) -> io::Result<Content> {
    let mut walk = Walk {
        root,
        excluded,
        cancellation,
        hasher: Sha256::new(),
        modified: SystemTime::UNIX_EPOCH,
    };
    match if_found(root.metadata())? {
        Some(metadata) => walk.visit(root, &metadata)?,
        None => walk.field(b"absent"),
    }
    Ok(Content {
        digest: hex(&walk.hasher.finalize()),
        modified: walk.modified.into(),
    })
}

/// A digest in the making.
struct Walk<'a> {
    root: &'a Path,
    excluded: &'a [String],
    cancellation: &'a Cancellation,
    hasher: Sha256,
    /// When the newest file so far was written.
    modified: SystemTime,
}

impl Walk<'_> {
    fn field(&mut self, bytes: &[u8]) {
        self.hasher.update((bytes.len() as u64).to_be_bytes());
        self.hasher.update(bytes);
    }

    fn is_excluded(&self, path: &Path) -> bool {
        let path = path.as_os_str().as_bytes();
        self.excluded
            .iter()
            .any(|ending| path.ends_with(ending.as_bytes()))
    }

    fn visit(&mut self, path: &Path, metadata: &Metadata) -> io::Result<()> {
        self.cancellation.check()?;
        // Sockets and pipes come and go with the service, and are not configuration.
        let is_ordinary = metadata.is_dir() || metadata.is_file() || metadata.is_symlink();
        if !is_ordinary || self.is_excluded(path) {
            return Ok(());
        }
        let relative = path.strip_prefix(self.root).unwrap_or(path);
        self.field(relative.as_os_str().as_bytes());
        self.field(&metadata.mode().to_be_bytes());
        if metadata.is_dir() {
            let mut entries = path.read_dir()?.collect::<io::Result<Vec<_>>>()?;
            entries.sort_by_cached_key(fs::DirEntry::file_name);
            for entry in entries {
                self.visit(&entry.path(), &entry.metadata()?)?;
            }
            return Ok(());
        }
        if metadata.is_symlink() {
            self.field(fs::read_link(path)?.as_os_str().as_bytes());
        }
        // A link to a file counts with that file's content. One to a directory is not followed, so
        // there are no loops.
        if let Ok(target) = path.metadata()
            && target.is_file()
        {
            self.modified = self.modified.max(target.modified()?);
            self.field(&file_digest::of(path, self.cancellation)?);
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::PermissionsExt;

    use super::*;

    fn tree(files: &[(&str, &str, u32)]) -> String {
        let dir = tempfile::tempdir().unwrap();
        fs::set_permissions(dir.path(), fs::Permissions::from_mode(0o755)).unwrap();
        for (name, content, mode) in files {
            fs::write(dir.path().join(name), content).unwrap();
            fs::set_permissions(dir.path().join(name), fs::Permissions::from_mode(*mode)).unwrap();
        }
        digest(
            dir.path(),
            &["skip.conf".to_owned()],
            &Cancellation::default(),
        )
        .unwrap()
        .digest
    }

    #[test]
    fn names_modes_content_and_dotfiles_count_but_order_and_exclusions_do_not() {
        let base = tree(&[("a", "1", 0o644), ("b", "2", 0o644)]);
        assert_eq!(
            base, "95ef3d674589a434589c1e9c253030dc54d757220f853680f143a50f41e25367",
            "stored fingerprints depend on this value"
        );
        assert_eq!(
            base,
            tree(&[
                ("b", "2", 0o644),
                ("a", "1", 0o644),
                ("skip.conf", "x", 0o644)
            ])
        );
        assert_ne!(base, tree(&[("a", "1", 0o644), ("c", "2", 0o644)]));
        assert_ne!(base, tree(&[("a", "1", 0o600), ("b", "2", 0o644)]));
        assert_ne!(base, tree(&[("a", "12", 0o644), ("b", "", 0o644)]));
        assert_ne!(
            base,
            tree(&[("a", "1", 0o644), ("b", "2", 0o644), (".c", "", 0o644)])
        );
    }
}
