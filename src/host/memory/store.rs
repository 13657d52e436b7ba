//! The state directory and the locks, on the node in memory.

use std::collections::BTreeSet;
use std::io;
use std::path::{Path, PathBuf};

use super::process::Process;
use super::world::{Action, Holder, World, with_prefix};
use crate::host::store::{Attempt, Lock, LockName, Store, StoreWriter, newer_half};
use crate::host::{Error, Result};
use crate::spec::realm::Realm;

/// Frees a lock when it is dropped.
struct Guard {
    process: Process,
    name: LockName,
}

impl Drop for Guard {
    fn drop(&mut self) {
        // A dead process has lost its locks already, and another may hold this one.
        if !self.process.is_dead() {
            self.process.world().locks.insert(self.name.clone(), None);
        }
    }
}

/// A path as the node in memory keeps it.
pub fn key(path: &Path) -> &str {
    path.to_str().expect("a test's paths are text")
}

fn failure(verb: &str, path: &Path, cause: io::ErrorKind, realm: &Realm) -> Error {
    Error::io(verb, &Path::new(&realm.state_dir).join(path), cause.into())
}

impl World {
    fn require_readable(&self, path: &Path) -> Result<()> {
        if self.unreadable.contains(key(path)) {
            return Err(failure(
                "read",
                path,
                io::ErrorKind::PermissionDenied,
                &self.realm,
            ));
        }
        Ok(())
    }

    /// Takes room for new bytes. A file that is replaced gives its own back only afterwards.
    fn take_space(&mut self, path: &Path, bytes: usize) -> Result<()> {
        if let Some(free) = &mut self.free_state_bytes {
            let left = free.checked_sub(bytes.max(1));
            *free = left
                .ok_or_else(|| failure("write", path, io::ErrorKind::StorageFull, &self.realm))?;
        }
        Ok(())
    }

    fn give_space(&mut self, file: Option<Vec<u8>>) {
        if let Some((free, file)) = self.free_state_bytes.as_mut().zip(file) {
            *free += file.len().max(1);
        }
    }
}

impl Store for Process {
    fn realm(&self) -> &Realm {
        &self.0.realm
    }

    fn locate(&self, path: &Path) -> PathBuf {
        Path::new(&self.realm().state_dir)
            .join(path)
            .components()
            .collect()
    }

    fn list(&self, folder: &Path) -> Result<Vec<String>> {
        let world = self.world();
        world.require_readable(folder)?;
        // Joining nothing adds a slash to any folder but the top one.
        let prefix = folder.join("");
        let names: BTreeSet<&str> = with_prefix(&world.state_files, key(&prefix))
            .filter_map(|(rest, _)| rest.split('/').next())
            .collect();
        Ok(names.into_iter().map(str::to_owned).collect())
    }

    fn read(&self, path: &Path) -> Result<Option<Vec<u8>>> {
        let world = self.world();
        world.require_readable(path)?;
        Ok(world.state_files.get(key(path)).cloned())
    }

    fn writer(&self) -> &dyn StoreWriter {
        self
    }
}

impl StoreWriter for Process {
    fn write(&self, path: &Path, content: &[u8]) -> Result<()> {
        self.change_at_once(Action::WriteFile, key(path), |world| {
            world.take_space(path, content.len())?;
            let replaced = world
                .state_files
                .insert(key(path).to_owned(), content.to_vec());
            world.give_space(replaced);
            Ok(())
        })
    }

    fn append_line(&self, path: &Path, line: &str, limit: u64) -> Result<()> {
        self.require_life()?;
        let mut world = self.world();
        world.take_space(path, line.len())?;
        let log = world.state_files.entry(key(path).to_owned()).or_default();
        log.push(b'\n');
        log.extend_from_slice(line.as_bytes());
        if log.len() as u64 > limit {
            *log = newer_half(log).to_vec();
        }
        Ok(())
    }

    fn remove(&self, path: &Path) -> Result<()> {
        self.change_at_once(Action::RemoveFile, key(path), |world| {
            let removed = world.state_files.remove(key(path));
            world.give_space(removed);
            Ok(())
        })
    }

    fn copy_in(&self, source: &Path, path: &Path) -> Result<bool> {
        self.write(path, b"")?;
        let mut world = self.world();
        let copy = self.locate(path);
        let files = Vec::from_iter(
            world
                .files_at(key(source))
                .map(|(rest, file)| (format!("{}{rest}", key(&copy)), file.clone())),
        );
        world.host_files.extend(files);
        Ok(true)
    }

    fn remove_copy(&self, path: &Path) -> Result<()> {
        self.world()
            .host_files
            .retain(|it, _| !Path::new(it).starts_with(self.locate(path)));
        self.remove(path)
    }

    fn rename(&self, from: &Path, to: &Path) -> Result<()> {
        self.change_at_once(Action::RenameFile, key(from), |world| {
            let Some(content) = world.state_files.remove(key(from)) else {
                return Err(failure(
                    "rename",
                    from,
                    io::ErrorKind::NotFound,
                    self.realm(),
                ));
            };
            world.state_files.insert(key(to).to_owned(), content);
            Ok(())
        })
    }

    fn try_lock(&self, name: &LockName, purpose: &str) -> Result<Attempt> {
        self.require_life()?;
        let mut world = self.world();
        let lock = world.locks.entry(name.clone()).or_default();
        if let Some(holder) = lock {
            let holder = holder.note.clone();
            return Ok(Attempt::Busy { holder });
        }
        *lock = Some(Holder {
            process: self.id(),
            note: format!("{purpose} (process {})", self.id()),
        });
        Ok(Attempt::Taken(Lock::new(Guard {
            process: self.clone(),
            name: name.clone(),
        })))
    }

    fn entry_locks(&self) -> Result<Vec<String>> {
        let world = self.world();
        let names = world.locks.keys().filter_map(|name| match name {
            LockName::Entry(entry) => Some(entry.clone()),
            LockName::Run => None,
        });
        Ok(names.collect())
    }
}
