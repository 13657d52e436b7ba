//! The state directory: one small JSON file per item, so that damage to one loses only that one.

mod history;
#[cfg(test)]
mod tests;

use std::fs::{self, DirBuilder, Permissions};
use std::os::unix::fs::{DirBuilderExt, PermissionsExt};
use std::path::{Path, PathBuf};

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::lock::Lock;
use super::{Error, Result, atomic, failpoint};
use crate::model::record::{Hold, Notification, Record, State, StepRecord, Swap};
use crate::spec::fingerprint::sha256;

pub const DEFAULT_DIR: &str = "/var/lib/container-manage";
const VERSION: u32 = 1;

pub fn pause_marker(state_dir: &Path) -> PathBuf {
    state_dir.join("paused")
}

#[derive(Clone)]
pub struct Store {
    dir: PathBuf,
}

pub struct StoreWriter<'a>(&'a Store);

/// Something that is stored in a file of its own.
pub trait Item: Serialize + DeserializeOwned {
    const FOLDER: &'static str;

    fn stem(&self) -> String;
}

/// A `config_id` or a path is any text, and a file name is not.
fn digest(text: &str) -> String {
    sha256(text)[..16].to_owned()
}

impl Item for StepRecord {
    const FOLDER: &'static str = "steps";

    fn stem(&self) -> String {
        digest(&format!("{}\0{}", self.config_id, self.dir.display()))
    }
}

impl Item for Record {
    const FOLDER: &'static str = "entries";

    fn stem(&self) -> String {
        format!("{}@{}", self.definition.name, digest(&self.config_id))
    }
}

impl Item for Swap {
    const FOLDER: &'static str = "swaps";

    fn stem(&self) -> String {
        self.record.definition.name.clone()
    }
}

impl Item for Hold {
    const FOLDER: &'static str = "holds";

    fn stem(&self) -> String {
        self.name.clone()
    }
}

impl Item for Notification {
    const FOLDER: &'static str = "notifications";

    fn stem(&self) -> String {
        format!("{}@{}", self.handler, digest(&self.config_id))
    }
}

impl Store {
    pub fn new(dir: &Path) -> Self {
        Self {
            dir: dir.to_owned(),
        }
    }

    pub fn writer<'a>(&'a self, _: &'a Lock) -> StoreWriter<'a> {
        StoreWriter(self)
    }

    fn version(&self) -> Option<u32> {
        fs::read_to_string(self.dir.join("version"))
            .ok()?
            .trim()
            .parse()
            .ok()
    }

    fn refuse_newer(&self) -> Result<()> {
        match self.version() {
            Some(version) if version > VERSION => Err(Error::new(format!(
                "{} has format {version}, and this release reads {VERSION}: upgrade container-manage",
                self.dir.display()
            ))),
            _ => Ok(()),
        }
    }

    /// What is missing or damaged counts as absent.
    pub fn load(&self) -> Result<State> {
        self.refuse_newer()?;
        let mut state = State {
            paused: pause_marker(&self.dir).exists(),
            ..State::default()
        };
        state.steps = self.all(&mut state.damaged);
        state.swaps = self
            .all::<Swap>(&mut state.damaged)
            .into_iter()
            .map(|swap| (swap.stem(), swap))
            .collect();
        state.notifications = self.all(&mut state.damaged);
        state.holds = self
            .all::<Hold>(&mut state.damaged)
            .into_iter()
            .map(|hold| (hold.name.clone(), hold))
            .collect();
        self.all(&mut state.damaged)
            .into_iter()
            .for_each(|record| state.insert(record));
        Ok(state)
    }

    fn all<T: Item>(&self, damaged: &mut Vec<PathBuf>) -> Vec<T> {
        let folder = self.dir.join(T::FOLDER);
        let mut names = atomic::names_in(&folder)
            .inspect_err(|_| damaged.push(folder.clone()))
            .unwrap_or_default();
        names.sort();
        let paths = names
            .iter()
            .filter(|name| name.ends_with(".json"))
            .map(|name| folder.join(name));
        let read = |path: PathBuf| match fs::read(&path).map(|bytes| serde_json::from_slice(&bytes))
        {
            Ok(Ok(item)) => Some(item),
            // A reader holds no lock, so a file may go between the listing and the read.
            Err(cause) if cause.kind() == std::io::ErrorKind::NotFound => None,
            _ => {
                damaged.push(path);
                None
            }
        };
        paths.filter_map(read).collect()
    }

    fn path_of<T: Item>(&self, item: &T) -> PathBuf {
        self.dir
            .join(T::FOLDER)
            .join(format!("{}.json", item.stem()))
    }
}

impl StoreWriter<'_> {
    fn prepare(&self, folder: &Path) -> Result<()> {
        self.0.refuse_newer()?;
        let failed = |cause| Error::file("create", folder, cause);
        DirBuilder::new()
            .recursive(true)
            .mode(0o700)
            .create(folder)
            .map_err(failed)?;
        if self.0.version().is_none() {
            fs::set_permissions(&self.0.dir, Permissions::from_mode(0o700)).map_err(failed)?;
            atomic::write_file(
                &self.0.dir.join("version"),
                format!("{VERSION}\n").as_bytes(),
                0o600,
            )?;
        }
        Ok(())
    }

    pub fn save<T: Item>(&self, item: &T) -> Result<()> {
        let path = self.0.path_of(item);
        self.prepare(&self.0.dir.join(T::FOLDER))?;
        let json = serde_json::to_vec(item).map_err(|cause| Error::file("write", &path, cause))?;
        atomic::write_file(&path, &json, 0o600)?;
        failpoint::passed();
        Ok(())
    }

    pub fn delete<T: Item>(&self, item: &T) -> Result<()> {
        atomic::remove(&self.0.path_of(item))?;
        failpoint::passed();
        Ok(())
    }

    /// Keeps a damaged file for inspection, under a name that is no longer read.
    pub fn set_aside(&self, damaged: &Path) -> Result<()> {
        atomic::rename(damaged, &damaged.with_extension("damaged"))
    }

    pub fn set_paused(&self, paused: bool) -> Result<()> {
        let path = pause_marker(&self.0.dir);
        self.prepare(&self.0.dir)?;
        if paused {
            atomic::write_file(&path, b"", 0o600)
        } else {
            atomic::remove(&path)
        }
    }
}
