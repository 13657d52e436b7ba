//! Adds secrets to Podman's store, and takes them out, without Podman.
//!
//! The store is two JSON files: an index, and the values of the `file` driver. For every change,
//! Podman empties each file and writes it again. A full disk, a kill or a power cut in between
//! loses every secret on the node, those of other programs too. So we never ask Podman for such a
//! change. We take its own locks, and replace each file whole or not at all.
//!
//! A value is written before the index names it, and deleted after the index has forgotten it. An
//! interruption can thus leave a value that nothing names, and never a name without a value.
//! Whatever else the files hold is kept as it is. Podman reads the index again when its time of
//! modification changes.

use std::fs::{File, OpenOptions};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use chrono::Utc;
use rustix::fs::{FlockOperation, fcntl_lock};
use rustix::io::Errno;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value as Json, json};

use super::random;
use crate::host::real::atomic;
use crate::host::{Error, Poll, Result};
use crate::spec::resource::Resource;
use crate::spec::values::Sensitive;

const INDEX: &str = "secrets.json";
const INDEX_LOCK: &str = "secrets.lock";
/// Where the `file` driver keeps every value, by ID.
pub const VALUES: &str = "secretsdata.json";
const VALUES_LOCK: &str = "secretsdata.lock";

/// The length of Podman's own IDs, in hexadecimal digits.
const ID_LENGTH: usize = 25;

type Table = Map<String, Json>;

#[derive(Default, Deserialize, Serialize)]
struct Index {
    /// By ID.
    secrets: Table,
    #[serde(rename = "nameToID")]
    ids: Table,
    #[serde(rename = "idToName")]
    names: Table,
    #[serde(flatten)]
    rest: Table,
}

impl Index {
    /// Forgets the secret with this name, and gives its entry.
    fn take(&mut self, name: &str) -> Option<Json> {
        let id = self.ids.remove(name)?;
        self.names.remove(id.as_str()?);
        Some(self.secrets.remove(id.as_str()?).unwrap_or_default())
    }
}

/// The store, locked against Podman's processes.
///
/// The lock is the process's, and does not keep our own tasks apart. So no `await` comes between
/// taking it and dropping it. For the same reason the driver's lock is never waited for, which
/// Podman takes only while it holds this one.
pub struct SecretStore {
    dir: PathBuf,
    index: Index,
    _lock: File,
}

impl SecretStore {
    /// Waits for the store of the Podman whose storage is in this directory.
    pub async fn lock(storage_dir: &Path) -> Result<Self> {
        let dir = storage_dir.join("secrets");
        let mut poll = Poll::default();
        loop {
            if let Some(lock) = try_lock(&dir.join(INDEX_LOCK))? {
                return Ok(Self {
                    index: read(&dir.join(INDEX))?,
                    dir,
                    _lock: lock,
                });
            }
            poll.pause().await;
        }
    }

    /// Adds a secret, which takes the place of any that has its name. `values_dir` is where
    /// containers.conf has the `file` driver keep values.
    pub fn add(
        mut self,
        secret: &Resource,
        value: &Sensitive,
        values_dir: Option<PathBuf>,
    ) -> Result<()> {
        let name = &secret.id.name;
        let replaced = self.index.take(name);
        let mut id = hex::encode(random::<16>()?);
        id.truncate(ID_LENGTH);
        let values_dir = values_dir.unwrap_or_else(|| self.dir.join("filedriver"));
        set_value(&values_dir, &id, Some(value))?;

        let now = Utc::now();
        let entry = json!({
            "name": name,
            "id": id,
            "labels": secret.labels.0,
            "createdAt": now,
            "updatedAt": now,
            "driver": "file",
            "driverOptions": {"path": values_dir},
        });
        self.index.secrets.insert(id.clone(), entry);
        self.index.ids.insert(name.clone(), json!(id));
        self.index.names.insert(id.clone(), json!(name));
        write(&self.dir.join(INDEX), &self.index).inspect_err(|_| {
            let _ = set_value(&values_dir, &id, None);
        })?;
        replaced.as_ref().map_or(Ok(()), delete_value)
    }

    /// Removes the secret with exactly this name, if there is one.
    pub fn remove(mut self, name: &str) -> Result<()> {
        let Some(entry) = self.index.take(name) else {
            return Ok(());
        };
        write(&self.dir.join(INDEX), &self.index)?;
        delete_value(&entry)
    }
}

/// Deletes the value of an entry that the index has forgotten. Another driver, such as `pass`,
/// keeps its own.
fn delete_value(entry: &Json) -> Result<()> {
    match (
        entry["driverOptions"]["path"].as_str(),
        entry["id"].as_str(),
    ) {
        (Some(dir), Some(id)) if entry["driver"] == "file" => set_value(Path::new(dir), id, None),
        _ => Ok(()),
    }
}

fn set_value(dir: &Path, id: &str, value: Option<&Sensitive>) -> Result<()> {
    let path = dir.join(VALUES);
    let Some(_lock) = try_lock(&dir.join(VALUES_LOCK))? else {
        return Err(Error::file("write", &path, "another Podman is using it"));
    };
    let mut values: Table = read(&path)?;
    match value {
        Some(value) => values.insert(id.to_owned(), json!(value)),
        None => values.remove(id),
    };
    write(&path, &values)
}

/// Takes a lock as Podman does, with `fcntl`. `None` if another process has it.
fn try_lock(path: &Path) -> Result<Option<File>> {
    atomic::create_dirs(atomic::parent_of(path), 0o700)?;
    let mut options = OpenOptions::new();
    let file = options.append(true).create(true).mode(0o600).open(path);
    let file = file.map_err(|cause| Error::io("lock", path, cause))?;
    match fcntl_lock(&file, FlockOperation::NonBlockingLockExclusive) {
        Ok(()) => Ok(Some(file)),
        Err(Errno::AGAIN | Errno::ACCESS) => Ok(None),
        Err(cause) => Err(Error::io("lock", path, cause.into())),
    }
}

fn read<T: DeserializeOwned + Default>(path: &Path) -> Result<T> {
    let Some(bytes) = atomic::read(path)? else {
        return Ok(T::default());
    };
    // The parser's own message may quote a value.
    serde_json::from_slice(&bytes)
        .map_err(|_| Error::file("read", path, "it is damaged: restore it from a backup"))
}

fn write(path: &Path, content: &impl Serialize) -> Result<()> {
    atomic::write_file(path, json!(content).to_string().as_bytes(), 0o600)?;
    // The kernel's stamp is coarse, and Podman would not notice two changes within one tick.
    let stamped = File::open(path).and_then(|file| file.set_modified(SystemTime::now()));
    stamped.map_err(|cause| Error::io("write", path, cause))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::spec::resource::{ResourceId, ResourceKind};

    async fn add(storage: &Path, name: &str) -> Result<()> {
        let secret = Resource::new(ResourceId::new(ResourceKind::Secret, name));
        let store = SecretStore::lock(storage).await?;
        store.add(&secret, &Sensitive(b"value".to_vec()), None)
    }

    #[tokio::test]
    async fn what_a_later_podman_adds_to_the_index_is_kept() {
        let storage = tempfile::tempdir().unwrap();
        let path = storage.path().join("secrets").join(INDEX);
        add(storage.path(), "theirs").await.unwrap();
        let mut before: Json = read(&path).unwrap();
        before["novelty"] = json!([1]);
        write(&path, &before).unwrap();

        add(storage.path(), "ours").await.unwrap();
        add(storage.path(), "ours").await.unwrap();
        let store = SecretStore::lock(storage.path()).await.unwrap();
        store.remove("ours").unwrap();

        assert_eq!(read::<Json>(&path).unwrap(), before);
        let values: Table = read(&storage.path().join("secrets/filedriver").join(VALUES)).unwrap();
        assert_eq!(Vec::from_iter(values.values()), [&json!("dmFsdWU=")]);
    }

    #[tokio::test]
    async fn a_damaged_file_is_never_overwritten() {
        let storage = tempfile::tempdir().unwrap();
        add(storage.path(), "first").await.unwrap();
        let path = storage.path().join("secrets/filedriver").join(VALUES);
        std::fs::write(&path, "{\"half\": \"aHVudGVy").unwrap();

        let error = add(storage.path(), "second").await.unwrap_err();
        assert!(error.message.contains("damaged") && !error.message.contains("aHVudGVy"));
        assert_eq!(std::fs::read(&path).unwrap(), b"{\"half\": \"aHVudGVy");
    }
}
