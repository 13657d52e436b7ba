//! The node's own files, which definitions refer to. They are only ever read.

use std::path::{Path, PathBuf};

use async_trait::async_trait;
use chrono::{DateTime, Utc};

use super::error::Result;
use crate::spec::fingerprint::Content;

/// The most that `Files::read` reads.
pub(super) const MAX_SMALL_FILE_BYTES: u64 = 1 << 20;

/// Why `Files::read` refuses something that exists.
pub(super) const NOT_SMALL: &str = "it is not a regular file of up to 1 MiB";

/// Reads env files, watched paths and the sources of mounts. An error's message is its cause alone,
/// without the path.
#[async_trait(?Send)]
pub trait Files {
    /// Whether there is anything at this path.
    fn exists(&self, path: &Path) -> bool;

    /// Whether this path leads to a regular file.
    fn is_file(&self, path: &Path) -> bool;

    /// Whether it leads to a directory.
    fn is_dir(&self, path: &Path) -> bool;

    /// The path without links, if there is anything at it.
    fn real_path(&self, path: &Path) -> Option<PathBuf>;

    /// Whether two paths lead to one file or directory.
    fn are_same(&self, one: &Path, other: &Path) -> bool;

    /// The bytes in a file, if there is one.
    fn size(&self, path: &Path) -> Option<u64>;

    /// The bytes that can still be written in a directory, if that is known.
    fn free_space(&self, dir: &Path) -> Option<u64>;

    /// Whether this process is known not to be able to write in a directory.
    fn is_read_only(&self, dir: &Path) -> bool;

    /// A regular file of up to 1 MiB.
    fn read(&self, path: &Path) -> Result<SmallFile>;

    /// The digest of a file or a tree, less what is excluded. A path that does not exist has a
    /// digest too. The thread stays free meanwhile, and dropping the call ends the work.
    async fn digest(&self, recipe: Recipe, path: &Path, excluded: &[String]) -> Result<Content>;

    /// One of these files that some process has open for writing, if there is one.
    fn open_for_writing(&self, paths: &[PathBuf]) -> Option<PathBuf>;
}

/// How the digest of a tree is made.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Recipe {
    /// From names, modes and content. An exclusion is the end of a path.
    Own,
    /// As the edpm role does, from content alone. An exclusion may also be a path within the tree.
    Edpm,
}

/// A file's whole content.
pub struct SmallFile {
    pub bytes: Vec<u8>,
    pub modified: DateTime<Utc>,
}
