//! Reads and writes the state directory.
//!
//! A file is replaced whole or not at all. A directory of an earlier format is read as if it had
//! been migrated, and the first write migrates it. So a command that only looks changes nothing.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use serde::Serialize;
use strum::VariantArray;

use super::contents::{State, Unreadable};
use super::item::{Edit, Item, Table, name_in};
use super::record::StepRecord;
use super::{Alert, long_texts, migrate};
use crate::host::store::Store;
use crate::host::{Error, ErrorKind, Result};
use crate::spec::revision::Revision;

/// The file that exists while the daemon is paused.
pub const PAUSE_MARKER: &str = "paused";
/// The folder of the stored copies of config inputs. Each is named after its digest.
pub const CONFIGS: &str = "configs";

/// Keeps room for the holds, the transactions and the records of a few changes.
const RESERVE_FILE: &str = "reserve";
const RESERVE_BYTES: usize = 64 << 10;

/// Reads everything. What is missing counts as absent; the state lists what is damaged and what
/// could not be read.
pub fn load(store: &dyn Store) -> Result<State> {
    let current = migrate::as_current(store)?;
    let mut state = State {
        paused: is_paused(store)?,
        stored_inputs: store
            .list(Path::new(CONFIGS))
            .unwrap_or_default()
            .into_iter()
            .collect(),
        ..State::default()
    };
    for table in Table::VARIANTS {
        read_table(&current, *table, |_| true, &mut state);
    }
    Ok(state)
}

/// How each directory was last applied, as far as that can be read.
pub fn steps(store: &dyn Store) -> Vec<StepRecord> {
    only_table(store, Table::Steps).steps
}

/// The alerts that stand, as far as they can be read.
pub fn alerts(store: &dyn Store) -> Vec<Alert> {
    only_table(store, Table::Alerts)
        .alerts
        .into_values()
        .collect()
}

fn only_table(store: &dyn Store, table: Table) -> State {
    let mut state = State::default();
    if let Ok(current) = migrate::as_current(store) {
        read_table(&current, table, |_| true, &mut state);
    }
    state
}

/// Reads again what another process may have changed about one name.
pub fn reload(store: &dyn Store, name: &str, state: &mut State) -> Result<()> {
    let store = &migrate::as_current(store)?;
    state.paused = is_paused(store)?;
    let known = state.records.remove(name).unwrap_or_default();
    let mut config_ids: BTreeSet<String> = known.into_keys().collect();
    config_ids.extend(state.steps.iter().map(|step| step.config_id.clone()));
    for config_id in config_ids {
        let path = Table::Entries.file(name, Some(&config_id));
        read_item(store, Table::Entries, path, state);
    }
    // A transaction is filed under its leader, which may be another name.
    if let Some(leader) = state.transaction_of(name).map(|it| it.name.clone()) {
        state.transactions.remove(&leader);
    }
    let known = BTreeSet::from_iter(state.transactions.keys().cloned());
    read_table(store, Table::Transactions, |it| !known.contains(it), state);
    state.owed_starts.remove(name);
    state.holds.remove(name);
    for table in [Table::Starts, Table::Holds, Table::Addresses] {
        read_table(store, table, |it| it == name, state);
    }
    Ok(())
}

/// Reads the items whose entries' names `picks` accepts.
fn read_table(store: &dyn Store, table: Table, picks: impl Fn(&str) -> bool, state: &mut State) {
    match store.list(table.folder()) {
        Ok(files) => {
            for file in files.iter().filter(|file| file.ends_with(".json")) {
                let path = table.folder().join(file);
                if picks(&name_in(&path)) {
                    read_item(store, table, path, state);
                }
            }
        }
        Err(error) => state.unreadable.push(Unreadable {
            name: None,
            message: error.message,
        }),
    }
}

fn read_item(store: &dyn Store, table: Table, path: PathBuf, state: &mut State) {
    match read(store, &path) {
        // A reader holds no lock, so a file may go between the listing and the read.
        Ok(None) => {}
        Ok(Some(bytes)) => match table.parse(&bytes) {
            Some(item) => state.apply(Edit::Save(item)),
            None if table.is_dispensable() || state.damaged.contains(&path) => {}
            None => state.damaged.push(path),
        },
        Err(error) => state.unreadable.push(Unreadable {
            name: Some(name_in(&path)),
            message: error.message,
        }),
    }
}

/// Sets room aside for [`save`], unless that has been done.
pub fn keep_reserve(store: &dyn Store) -> Result<()> {
    let path = Path::new(RESERVE_FILE);
    if store.read(path)?.is_some() {
        return Ok(());
    }
    migrate::run(store)?;
    store.writer().write(path, &vec![0; RESERVE_BYTES])
}

/// Makes sure that this revision can be recorded, even if the disk fills before then.
pub fn make_room(store: &dyn Store, revision: &Revision) -> Result<()> {
    keep_reserve(store)?;
    long_texts::take_out(
        store,
        &mut serde_json::to_value(revision).unwrap_or_default(),
    )
}

/// Makes a change on disk. On a full disk it gives up the reserve for that.
pub fn save(store: &dyn Store, edit: &Edit) -> Result<()> {
    match try_save(store, edit) {
        Err(error) if error.kind == ErrorKind::NoSpace => {
            store.writer().remove(Path::new(RESERVE_FILE))?;
            try_save(store, edit)
        }
        result => result,
    }
}

fn try_save(store: &dyn Store, edit: &Edit) -> Result<()> {
    match edit {
        Edit::Save(item) => write(store, &item.path(), item),
        Edit::Delete(item) => {
            migrate::run(store)?;
            store.writer().remove(&item.path())
        }
        Edit::Notify(more) => {
            let path = Item::Notification(more.clone()).path();
            let mut notification = more.clone();
            if let Ok(queued) = serde_json::from_slice(&read(store, &path)?.unwrap_or_default()) {
                notification.add(queued);
            }
            write(store, &path, &notification)
        }
    }
}

/// The JSON that [`write`] was given.
pub(super) fn read(store: &dyn Store, path: &Path) -> Result<Option<Vec<u8>>> {
    let stored = store.read(path)?;
    stored.map(|it| long_texts::put_back(store, it)).transpose()
}

/// Writes one file as JSON.
pub(super) fn write(store: &dyn Store, path: &Path, item: &impl Serialize) -> Result<()> {
    let mut json = serde_json::to_value(item)
        .map_err(|cause| Error::file("write", &store.locate(path), cause))?;
    migrate::run(store)?;
    long_texts::take_out(store, &mut json)?;
    store.writer().write(path, json.to_string().as_bytes())
}

/// Keeps a damaged file for inspection, under a name that is no longer read.
pub fn set_aside(store: &dyn Store, damaged: &Path) -> Result<()> {
    migrate::run(store)?;
    store
        .writer()
        .rename(damaged, &damaged.with_extension("damaged"))
}

fn is_paused(store: &dyn Store) -> Result<bool> {
    Ok(store.read(Path::new(PAUSE_MARKER))?.is_some())
}

/// Pauses the daemon, or lets it act again.
pub fn set_paused(store: &dyn Store, paused: bool) -> Result<()> {
    let path = Path::new(PAUSE_MARKER);
    if !paused {
        return store.writer().remove(path);
    }
    migrate::run(store)?;
    store.writer().write(path, b"")
}
