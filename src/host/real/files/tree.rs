//! The digest of a file or a directory: names, modes and content, in sorted order and in constant
//! memory. Fingerprints include it, so the recipe never changes.

use std::fs::{self, Metadata};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use sha2::Digest;

use super::{Walk, file_digest};
use crate::host::real::atomic::if_found;

/// Adds the root, less the paths that end in one of those excluded.
pub fn add_root(walk: &mut Walk) -> io::Result<()> {
    match if_found(walk.root.metadata())? {
        Some(metadata) => visit(walk, walk.root, &metadata)?,
        None => field(walk, b"absent"),
    }
    Ok(())
}

fn field(walk: &mut Walk, bytes: &[u8]) {
    walk.hasher.update((bytes.len() as u64).to_be_bytes());
    walk.hasher.update(bytes);
}

fn is_excluded(walk: &Walk, path: &Path) -> bool {
    let path = path.as_os_str().as_bytes();
    walk.excluded
        .iter()
        .any(|ending| path.ends_with(ending.as_bytes()))
}

fn visit(walk: &mut Walk, path: &Path, metadata: &Metadata) -> io::Result<()> {
    (walk.checkpoint)()?;
    // Sockets and pipes come and go with the service, and are not configuration.
    let is_ordinary = metadata.is_dir() || metadata.is_file() || metadata.is_symlink();
    if !is_ordinary || is_excluded(walk, path) {
        return Ok(());
    }
    let relative = path.strip_prefix(walk.root).unwrap_or(path);
    field(walk, relative.as_os_str().as_bytes());
    field(walk, &metadata.mode().to_be_bytes());
    if metadata.is_dir() {
        let mut entries = path.read_dir()?.collect::<io::Result<Vec<_>>>()?;
        entries.sort_by_cached_key(fs::DirEntry::file_name);
        for entry in entries {
            visit(walk, &entry.path(), &entry.metadata()?)?;
        }
        return Ok(());
    }
    if metadata.is_symlink() {
        field(walk, fs::read_link(path)?.as_os_str().as_bytes());
    }
    // A link to a file counts with that file's content. One to a directory is not followed, so
    // there are no loops.
    if let Ok(target) = path.metadata()
        && target.is_file()
    {
        walk.modified = walk.modified.max(target.modified()?);
        field(walk, &file_digest::of(path, walk.checkpoint)?);
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::PermissionsExt;

    use super::*;
    use crate::host::files::Recipe;
    use crate::host::real::files::digest;

    fn tree(files: &[(&str, &str, u32)]) -> String {
        let dir = tempfile::tempdir().unwrap();
        fs::set_permissions(dir.path(), fs::Permissions::from_mode(0o755)).unwrap();
        for (name, content, mode) in files {
            fs::write(dir.path().join(name), content).unwrap();
            fs::set_permissions(dir.path().join(name), fs::Permissions::from_mode(*mode)).unwrap();
        }
        digest(Recipe::Own, dir.path(), &["skip.conf".to_owned()], &|| {
            Ok(())
        })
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
