//! The node's own files on disk.

mod edpm_checksum;
mod file_digest;
mod tree;
mod writers;

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::SystemTime;
use std::{fs, io};

use async_trait::async_trait;
use rustix::io::Errno;
use sha2::{Digest, Sha256};

use super::background::{self, Checkpoint};
use crate::host::files::{Files, MAX_SMALL_FILE_BYTES, NOT_SMALL, Recipe, SmallFile};
use crate::host::{Error, ErrorKind, Result};
use crate::spec::fingerprint::Content;

/// The file system as this process sees it.
pub struct HostFiles;

#[async_trait(?Send)]
impl Files for HostFiles {
    fn exists(&self, path: &Path) -> bool {
        path.exists()
    }

    fn is_file(&self, path: &Path) -> bool {
        path.is_file()
    }

    fn is_dir(&self, path: &Path) -> bool {
        path.is_dir()
    }

    fn are_same(&self, one: &Path, other: &Path) -> bool {
        let inode = |path: &Path| path.metadata().ok().map(|it| (it.dev(), it.ino()));
        inode(one).is_some_and(|it| inode(other) == Some(it))
    }

    fn real_path(&self, path: &Path) -> Option<PathBuf> {
        path.canonicalize().ok()
    }

    fn size(&self, path: &Path) -> Option<u64> {
        Some(path.metadata().ok()?.len())
    }

    fn free_space(&self, dir: &Path) -> Option<u64> {
        let found = rustix::fs::statvfs(dir).ok()?;
        let blocks = if rustix::process::geteuid().is_root() {
            found.f_bfree
        } else {
            found.f_bavail
        };
        (found.f_blocks > 0).then_some(blocks.saturating_mul(found.f_frsize))
    }

    fn is_read_only(&self, dir: &Path) -> bool {
        matches!(
            rustix::fs::access(dir, rustix::fs::Access::WRITE_OK),
            Err(Errno::ROFS | Errno::ACCESS)
        )
    }

    fn read(&self, path: &Path) -> Result<SmallFile> {
        read_small(path).map_err(cause_alone)
    }

    async fn digest(&self, recipe: Recipe, path: &Path, excluded: &[String]) -> Result<Content> {
        let path = path.to_owned();
        let excluded = excluded.to_vec();
        background::run(move |checkpoint| digest(recipe, &path, &excluded, checkpoint))
            .await
            .map_err(cause_alone)
    }

    fn open_for_writing(&self, paths: &[PathBuf]) -> Option<PathBuf> {
        writers::find(paths)
    }
}

/// A digest in the making, by either recipe.
struct Walk<'a> {
    root: &'a Path,
    excluded: &'a [String],
    checkpoint: Checkpoint<'a>,
    hasher: Sha256,
    /// When the newest file so far was written.
    modified: SystemTime,
}

fn digest(
    recipe: Recipe,
    root: &Path,
    excluded: &[String],
    checkpoint: Checkpoint,
) -> io::Result<Content> {
    let mut walk = Walk {
        root,
        excluded,
        checkpoint,
        hasher: Sha256::new(),
        modified: SystemTime::UNIX_EPOCH,
    };
    match recipe {
        Recipe::Own => tree::add_root(&mut walk)?,
        Recipe::Edpm => edpm_checksum::add_root(&mut walk)?,
    }
    Ok(Content {
        digest: hex::encode(walk.hasher.finalize()),
        modified: walk.modified.into(),
    })
}

fn read_small(path: &Path) -> io::Result<SmallFile> {
    // Opening a pipe would wait for a writer, so the look comes first.
    let metadata = path.metadata()?;
    if !metadata.is_file() || metadata.len() > MAX_SMALL_FILE_BYTES {
        return Err(io::Error::other(NOT_SMALL));
    }
    Ok(SmallFile {
        bytes: fs::read(path)?,
        modified: metadata.modified()?.into(),
    })
}

fn cause_alone(cause: io::Error) -> Error {
    let kind = match cause.kind() {
        io::ErrorKind::NotFound => ErrorKind::NotFound,
        _ => ErrorKind::Lasting,
    };
    Error::of_kind(kind, cause.to_string())
}

/// The SHA-256 of a file's content.
pub fn file_digest(path: &Path) -> io::Result<[u8; 32]> {
    file_digest::of(path, &|| Ok(()))
}
