//! The digest of a file or a directory: names, modes and content, in sorted order and in constant memory.
//! Fingerprints include it, so the recipe never changes.

use std::fs::{self, Metadata};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use sha2::{Digest, Sha256};

use super::file_digest;
use crate::spec::fingerprint::{Content, hex};

pub fn digest(root: &Path, excluded: &[String]) -> io::Result<Content> {
    let mut walk = Walk {
        root,
        excluded,
        hasher: Sha256::new(),
        modified: std::time::UNIX_EPOCH,
    };
    match root.metadata() {
        Ok(metadata) => walk.visit(root, &metadata)?,
        Err(cause) if cause.kind() == io::ErrorKind::NotFound => walk.field(b"absent"),
        Err(cause) => return Err(cause),
    }
    Ok(Content {
        digest: hex(&walk.hasher.finalize()),
        modified: walk.modified.into(),
    })
}

struct Walk<'a> {
    root: &'a Path,
    excluded: &'a [String],
    hasher: Sha256,
    modified: std::time::SystemTime,
}

impl Walk<'_> {
    fn field(&mut self, bytes: &[u8]) {
        self.hasher.update((bytes.len() as u64).to_be_bytes());
        self.hasher.update(bytes);
    }

    fn visit(&mut self, path: &Path, metadata: &Metadata) -> io::Result<()> {
        let is_excluded = self
            .excluded
            .iter()
            .any(|ending| path.as_os_str().as_bytes().ends_with(ending.as_bytes()));
        // Sockets and pipes come and go with the service, and are not configuration.
        if is_excluded || !(metadata.is_dir() || metadata.is_file() || metadata.is_symlink()) {
            return Ok(());
        }
        self.field(
            path.strip_prefix(self.root)
                .unwrap_or(path)
                .as_os_str()
                .as_bytes(),
        );
        self.field(&metadata.mode().to_be_bytes());
        if metadata.is_dir() {
            let mut entries = path.read_dir()?.collect::<io::Result<Vec<_>>>()?;
            entries.sort_by_key(fs::DirEntry::file_name);
            return entries
                .iter()
                .try_for_each(|entry| self.visit(&entry.path(), &entry.metadata()?));
        }
        if metadata.is_symlink() {
            self.field(fs::read_link(path)?.as_os_str().as_bytes());
        }
        // A link to a file counts with that file's content. One to a directory is not followed, so there are no loops.
        match path.metadata() {
            Ok(target) if target.is_file() => self.content(path, &target),
            _ => Ok(()),
        }
    }

    fn content(&mut self, path: &Path, metadata: &Metadata) -> io::Result<()> {
        self.modified = self.modified.max(metadata.modified()?);
        self.field(&file_digest::of(path)?);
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
        digest(dir.path(), &["skip.conf".to_owned()])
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
