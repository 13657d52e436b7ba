//! The data of the node in memory. A directory holds the names and versions of the containers that have started on it.

use std::path::{Path, PathBuf};

use async_trait::async_trait;

use super::process::Process;
use super::world::{Action, World};
use crate::host::data::{Data, DataWriter, Extent};
use crate::host::{Error, Result};

/// One directory of data.
#[derive(Clone, Debug, Default)]
pub struct Tree {
    inode: u64,
    pub writers: Vec<String>,
}

/// Where a volume has its files.
pub fn volume_dir(name: &str) -> PathBuf {
    Path::new("/volumes").join(name).join("_data")
}

impl World {
    /// The directory at this path, which is made if there is none.
    pub fn tree(&mut self, path: &Path) -> &mut Tree {
        let inode = self.trees.values().map(|it| it.inode).max().unwrap_or(0) + 1;
        self.trees.entry(path.to_owned()).or_insert(Tree {
            inode,
            writers: Vec::new(),
        })
    }
}

#[async_trait(?Send)]
impl Data for Process {
    async fn measure(&self, _: &Path) -> Result<Extent> {
        Ok(Extent {
            size: 1,
            needed: 1,
            free: u64::MAX,
            device: 0,
        })
    }

    fn writer(&self) -> &dyn DataWriter {
        self
    }
}

#[async_trait(?Send)]
impl DataWriter for Process {
    async fn prepare(&self, _: &Path) -> Result<()> {
        Ok(())
    }

    async fn copy(&self, dir: &Path, copy: &Path, _: &dyn Fn(u64) -> bool) -> Result<u64> {
        self.change(Action::CopyData, &copy.to_string_lossy(), |world| {
            world.tree(copy).writers = world.tree(dir).writers.clone();
            Ok(world.tree(copy).inode)
        })
        .await
    }

    async fn exchange(&self, dir: &Path, copy: &Path, inode: u64) -> Result<Option<u64>> {
        self.change(Action::ExchangeData, &copy.to_string_lossy(), |world| {
            if world.tree(dir).inode != inode {
                let (newer, older) = (world.tree(dir).clone(), world.tree(copy).clone());
                world
                    .trees
                    .extend([(dir.to_owned(), older), (copy.to_owned(), newer)]);
            }
            Ok(Some(world.tree(copy).inode))
        })
        .await
    }

    async fn remove(&self, copy: &Path, inode: Option<u64>) -> Result<()> {
        self.change(Action::RemoveData, &copy.to_string_lossy(), |world| {
            if world
                .trees
                .get(copy)
                .zip(inode)
                .is_some_and(|(found, inode)| found.inode != inode)
            {
                return Err(Error::new("it is no longer the copy that was made"));
            }
            world.trees.remove(copy);
            Ok(())
        })
        .await
    }
}
