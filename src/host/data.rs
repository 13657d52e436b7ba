//! Copies of the directories in which containers keep their data.

use std::path::Path;

use async_trait::async_trait;
use serde::{Deserialize, Serialize};

use super::Result;

/// What a copy of a directory would take.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Extent {
    /// The bytes that the directory has on disk.
    pub size: u64,
    /// Those that a copy adds, which are few if the file system has reflinks.
    pub needed: u64,
    pub free: u64,
    /// Tells one file system from another.
    pub device: u64,
}

/// Looks at data, with the rights of the containers that own it.
#[async_trait(?Send)]
pub trait Data {
    /// Fails, with the reason, for a directory that could not be copied whole, or not be exchanged with its copy.
    async fn measure(&self, dir: &Path) -> Result<Extent>;

    /// The calls that change something.
    fn writer(&self) -> &dyn DataWriter;
}

/// A copy is known by its path and its inode. An exchange moves the inode, so the two together say what a path
/// holds, also after a kill that no record has seen.
#[async_trait(?Send)]
pub trait DataWriter {
    /// Makes the place for a copy, and tries whether directories can be exchanged there.
    async fn prepare(&self, copy: &Path) -> Result<()>;

    /// Copies a directory with all that its files have, puts the copy on disk, and gives its inode. `goes_on` hears
    /// now and then how many bytes are written, and can end the work. A failure may leave a part.
    async fn copy(&self, dir: &Path, copy: &Path, goes_on: &dyn Fn(u64) -> bool) -> Result<u64>;

    /// Gives a directory and its copy each other's places at once, unless that is done already. Gives the inode
    /// that is at the copy's path then, which is none if the directory was gone.
    async fn exchange(&self, dir: &Path, copy: &Path, inode: u64) -> Result<Option<u64>>;

    /// Deletes a copy. With an inode, it fails if the path holds another.
    async fn remove(&self, copy: &Path, inode: Option<u64>) -> Result<()>;
}
