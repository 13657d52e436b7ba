//! The host's own files, on the node in memory. A directory exists while a file is below it.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::{Path, PathBuf};

use async_trait::async_trait;
use chrono::DateTime;

use super::process::Process;
use super::store::key;
use crate::host::files::{Files, MAX_SMALL_FILE_BYTES, NOT_SMALL, Recipe, SmallFile};
use crate::host::{Error, ErrorKind, Result};
use crate::spec::fingerprint::Content;

#[async_trait(?Send)]
impl Files for Process {
    fn exists(&self, path: &Path) -> bool {
        let world = self.world();
        world.has_path(key(path)) || world.trees.contains_key(path)
    }

    fn is_file(&self, path: &Path) -> bool {
        self.world().host_files.contains_key(key(path))
    }

    fn is_dir(&self, path: &Path) -> bool {
        self.exists(path) && !self.is_file(path)
    }

    fn are_same(&self, one: &Path, other: &Path) -> bool {
        one == other && self.exists(one)
    }

    fn real_path(&self, path: &Path) -> Option<PathBuf> {
        self.exists(path).then(|| path.to_owned())
    }

    fn size(&self, path: &Path) -> Option<u64> {
        Some(self.world().host_files.get(key(path))?.bytes.len() as u64)
    }

    fn free_space(&self, _: &Path) -> Option<u64> {
        None
    }

    fn is_read_only(&self, _: &Path) -> bool {
        false
    }

    fn read(&self, path: &Path) -> Result<SmallFile> {
        let world = self.world();
        if !world.has_path(key(path)) {
            let message = "No such file or directory (os error 2)";
            return Err(Error::of_kind(ErrorKind::NotFound, message));
        }
        match world.host_files.get(key(path)) {
            Some(file) if file.bytes.len() as u64 <= MAX_SMALL_FILE_BYTES => Ok(SmallFile {
                bytes: file.bytes.clone(),
                modified: file.modified,
            }),
            _ => Err(Error::new(NOT_SMALL)),
        }
    }

    async fn digest(&self, recipe: Recipe, path: &Path, excluded: &[String]) -> Result<Content> {
        let world = self.look().await;
        // It changes when the real digest would, and is much quicker in a debug build.
        let mut hasher = DefaultHasher::new();
        let mut modified = DateTime::UNIX_EPOCH;
        for (rest, file) in world.files_at(key(path)) {
            let whole = PathBuf::from(format!("{}{rest}", key(path)));
            let is_excluded = whole
                .ancestors()
                .take_while(|part| part.starts_with(path))
                .any(|part| excluded.iter().any(|ending| key(part).ends_with(ending)));
            let is_overlooked = recipe == Recipe::Edpm && rest.is_empty();
            if !is_excluded && !is_overlooked {
                if recipe == Recipe::Own {
                    rest.hash(&mut hasher);
                }
                file.bytes.hash(&mut hasher);
                modified = modified.max(file.modified);
            }
        }
        Ok(Content {
            digest: format!("{:064x}", hasher.finish()),
            modified,
        })
    }

    fn open_for_writing(&self, paths: &[PathBuf]) -> Option<PathBuf> {
        let world = self.world();
        let open = paths.iter().find(|path| {
            let file = world.host_files.get(key(path));
            file.is_some_and(|file| file.is_open_for_writing)
        });
        open.cloned()
    }
}
