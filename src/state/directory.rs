//! Reads and writes the state directory. Each item has a small file of its own, so that damage to
//! one loses only that one, and so that runs on different entries do not meet.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::contents::{Edit, State, Unreadable};
use super::format::{
    StoredHold, StoredIncident, StoredIntent, StoredNotification, StoredOwedStarts, StoredRecord,
    StoredRefusal, StoredStep, StoredSwap, VERSION,
};
use super::intent::Swap;
use super::notification::Notification;
use super::record::StepRecord;
use crate::host::store::Store;
use crate::host::{Error, ErrorKind, Result};
use crate::spec::fingerprint::sha256;

/// The file that exists while the daemon is paused.
pub const PAUSE_MARKER: &str = "paused";

const VERSION_FILE: &str = "version";

/// Keeps room for the holds, the intents and the records of a few changes.
const RESERVE_FILE: &str = "reserve";
const RESERVE_BYTES: usize = 64 << 10;

/// The folders of the state directory.
#[derive(Clone, Copy, PartialEq, strum::IntoStaticStr)]
#[strum(serialize_all = "snake_case")]
enum Folder {
    Steps,
    Entries,
    Intents,
    Swaps,
    Starts,
    Holds,
    Notifications,
    #[strum(serialize = "troubles")]
    Incidents,
    Refusals,
    Pulls,
    Volumes,
}

impl Folder {
    fn path(self) -> &'static Path {
        Path::new(<&str>::from(self))
    }

    fn file(self, stem: &str) -> PathBuf {
        self.path().join(format!("{stem}.json"))
    }

    /// The file of something whose name may recur in several steps.
    fn file_in_step(self, name: &str, config_id: &str) -> PathBuf {
        self.file(&format!("{name}@{}", digest(config_id)))
    }
}

/// A `config_id` or a path is any text, and a file name is not.
fn digest(text: &str) -> String {
    sha256(text)[..16].to_owned()
}

fn step_file(step: &StepRecord) -> PathBuf {
    let key = format!("{}\0{}", step.config_id, step.dir.display());
    Folder::Steps.file(&digest(&key))
}

/// Reads everything. What is missing counts as absent; the state lists what is damaged and what
/// could not be read.
pub fn load(store: &dyn Store) -> Result<State> {
    version(store)?;
    let mut state = State {
        paused: is_paused(store)?,
        ..State::default()
    };
    // Records come after steps, which release 1.0's records need.
    for folder in [
        Folder::Steps,
        Folder::Entries,
        Folder::Intents,
        Folder::Swaps,
        Folder::Starts,
        Folder::Holds,
        Folder::Notifications,
        Folder::Incidents,
        Folder::Refusals,
        Folder::Pulls,
        Folder::Volumes,
    ] {
        read_folder(store, folder, &mut state);
    }
    Ok(state)
}

fn read_folder(store: &dyn Store, folder: Folder, state: &mut State) {
    match store.list(folder.path()) {
        Ok(names) => {
            for name in names.iter().filter(|name| name.ends_with(".json")) {
                read_item(store, folder, &folder.path().join(name), state);
            }
        }
        Err(error) => state.unreadable.push(Unreadable {
            name: None,
            message: error.message,
        }),
    }
}

/// How each directory was last applied, as far as that can be read.
pub fn steps(store: &dyn Store) -> Vec<StepRecord> {
    let mut state = State::default();
    read_folder(store, Folder::Steps, &mut state);
    state.steps
}

/// Reads again what another process may have changed about one name.
pub fn reload(store: &dyn Store, name: &str, state: &mut State) -> Result<()> {
    state.paused = is_paused(store)?;
    let known = state.records.remove(name).unwrap_or_default();
    let mut config_ids: BTreeSet<String> = known.into_keys().collect();
    config_ids.extend(state.steps.iter().map(|step| step.config_id.clone()));
    for config_id in config_ids {
        let path = Folder::Entries.file_in_step(name, &config_id);
        read_item(store, Folder::Entries, &path, state);
    }
    // An intent is filed under its leader, which may be another name.
    if let Some(leader) = state.intent_of(name).map(|intent| intent.name.clone()) {
        state.intents.remove(&leader);
    }
    for file in store.list(Folder::Intents.path())? {
        let leader = file.strip_suffix(".json");
        if let Some(leader) = leader.filter(|leader| !state.intents.contains_key(*leader)) {
            read_item(store, Folder::Intents, &Folder::Intents.file(leader), state);
        }
    }
    state.owed_starts.remove(name);
    state.holds.remove(name);
    for folder in [Folder::Starts, Folder::Holds] {
        read_item(store, folder, &folder.file(name), state);
    }
    Ok(())
}

fn read_item(store: &dyn Store, folder: Folder, path: &Path, state: &mut State) {
    match store.read(path) {
        // A reader holds no lock, so a file may go between the listing and the read.
        Ok(None) => {}
        Ok(Some(bytes)) => {
            // The loss of these casts no doubt on the rest.
            let is_dispensable =
                matches!(folder, Folder::Incidents | Folder::Refusals | Folder::Pulls);
            let is_sound = add_item(folder, &bytes, state).is_some() || is_dispensable;
            if !is_sound && !state.damaged.iter().any(|known| known == path) {
                state.damaged.push(path.to_owned());
            }
        }
        Err(error) => {
            let stem = path.file_stem().unwrap_or_default().to_string_lossy();
            let name = stem.split('@').next().unwrap_or_default().to_owned();
            state.unreadable.push(Unreadable {
                name: Some(name),
                message: error.message,
            });
        }
    }
}

fn add_item(folder: Folder, bytes: &[u8], state: &mut State) -> Option<()> {
    fn parse<T: DeserializeOwned>(bytes: &[u8]) -> Option<T> {
        serde_json::from_slice(bytes).ok()
    }
    let edit = match folder {
        Folder::Steps => Edit::SaveStep(parse::<StoredStep>(bytes)?.into()),
        Folder::Entries => {
            let record = parse::<StoredRecord>(bytes)?.into_record(&state.steps);
            Edit::SaveRecord(Rc::new(record))
        }
        Folder::Intents => Edit::SaveIntent(Box::new(parse::<StoredIntent>(bytes)?.into())),
        Folder::Starts => Edit::SaveOwedStarts(parse::<StoredOwedStarts>(bytes)?.into()),
        Folder::Holds => Edit::SaveHold(parse::<StoredHold>(bytes)?.into()),
        Folder::Notifications => Edit::SetNotification(parse::<StoredNotification>(bytes)?.into()),
        Folder::Incidents => Edit::SaveIncident(parse::<StoredIncident>(bytes)?.into()),
        Folder::Refusals => Edit::SetRefusal(parse::<StoredRefusal>(bytes)?.into()),
        Folder::Pulls => Edit::SaveStaging(parse(bytes)?),
        Folder::Volumes => Edit::SetLeftVolumes(parse(bytes)?),
        Folder::Swaps => {
            let swap = Swap::from(parse::<StoredSwap>(bytes)?);
            state.swaps.insert(swap.revision.name().to_owned(), swap);
            return Some(());
        }
    };
    state.apply(edit);
    Some(())
}

/// Why a change could not be stored.
#[derive(Debug)]
pub enum WriteError {
    /// The change is lost, and nothing that is stored contradicts it.
    Lost(Error),
    /// An older record is still there, and a later run could act on it.
    Stale(Error),
}

impl WriteError {
    /// What went wrong.
    pub fn into_error(self) -> Error {
        let (Self::Lost(error) | Self::Stale(error)) = self;
        error
    }
}

/// Sets room aside for [`save`], if there is any.
pub fn keep_reserve(store: &dyn Store) {
    let path = Path::new(RESERVE_FILE);
    if matches!(store.read(path), Ok(None)) {
        let _ = store.writer().write(path, &vec![0; RESERVE_BYTES]);
    }
}

/// Makes a change on disk. On a full disk it gives up the reserve for that.
pub fn save(store: &dyn Store, edit: &Edit) -> Result<(), WriteError> {
    let reserve = Path::new(RESERVE_FILE);
    match try_save(store, edit) {
        Err(WriteError::Lost(error))
            if error.kind == ErrorKind::NoSpace && matches!(store.read(reserve), Ok(Some(_))) =>
        {
            store.writer().remove(reserve).map_err(WriteError::Lost)?;
            try_save(store, edit)
        }
        result => result,
    }
}

fn try_save(store: &dyn Store, edit: &Edit) -> Result<(), WriteError> {
    let writer = store.writer();
    let result = match edit {
        Edit::SaveRecord(record) => {
            let path = Folder::Entries.file_in_step(record.name(), record.config_id());
            return supersede(store, &path, &StoredRecord::from(record.as_ref()));
        }
        Edit::SaveIntent(intent) => {
            let path = Folder::Intents.file(&intent.name);
            // The swap containers' names overrule a stale intent, so that is no worse than a lost
            // one.
            supersede(store, &path, &StoredIntent::from(intent.as_ref()))
                .map_err(WriteError::into_error)
        }
        Edit::DeleteRecord { config_id, name } => {
            let path = Folder::Entries.file_in_step(name, config_id);
            return writer.remove(&path).map_err(WriteError::Stale);
        }
        Edit::DeleteIntent(name) => writer.remove(&Folder::Intents.file(name)),
        Edit::SaveStep(step) => write(store, &step_file(step), &StoredStep::from(step)),
        Edit::DeleteStep(step) => writer.remove(&step_file(step)),
        Edit::DeleteSwap(name) => writer.remove(&Folder::Swaps.file(name)),
        Edit::SaveOwedStarts(owed) => {
            let path = Folder::Starts.file(&owed.name);
            write(store, &path, &StoredOwedStarts::from(owed))
        }
        Edit::DeleteOwedStarts(name) => writer.remove(&Folder::Starts.file(name)),
        Edit::SaveHold(hold) => {
            let path = Folder::Holds.file(&hold.name);
            write(store, &path, &StoredHold::from(hold))
        }
        Edit::DeleteHold(name) => writer.remove(&Folder::Holds.file(name)),
        Edit::SetNotification(notification) => {
            let handler = &notification.handler;
            let path = Folder::Notifications.file_in_step(handler, &notification.config_id);
            if notification.notifiers.is_empty() {
                writer.remove(&path)
            } else {
                write(store, &path, &StoredNotification::from(notification))
            }
        }
        Edit::AddNotification(more) => add_notification(store, more),
        Edit::SaveIncident(incident) => {
            let path = Folder::Incidents.file_in_step(&incident.name, &incident.config_id);
            write(store, &path, &StoredIncident::from(incident))
        }
        Edit::DeleteIncident { config_id, name } => {
            writer.remove(&Folder::Incidents.file_in_step(name, config_id))
        }
        Edit::SaveStaging(staging) => write(
            store,
            &Folder::Pulls.file(&digest(&staging.reference)),
            staging,
        ),
        Edit::DeleteStaging(reference) => writer.remove(&Folder::Pulls.file(&digest(reference))),
        Edit::SetLeftVolumes(left) => {
            let path = Folder::Volumes.file_in_step(&left.name, &left.config_id);
            if left.is_empty() {
                writer.remove(&path)
            } else {
                write(store, &path, left)
            }
        }
        Edit::SetRefusal(refusal) => {
            let path = Folder::Refusals.file(&digest(&refusal.dir.to_string_lossy()));
            if refusal.messages.is_empty() {
                writer.remove(&path)
            } else {
                write(store, &path, &StoredRefusal::from(refusal))
            }
        }
    };
    result.map_err(WriteError::Lost)
}

fn add_notification(store: &dyn Store, more: &Notification) -> Result<()> {
    let path = Folder::Notifications.file_in_step(&more.handler, &more.config_id);
    let bytes = store.read(&path)?.unwrap_or_default();
    let mut notification = more.clone();
    if let Ok(queued) = serde_json::from_slice::<StoredNotification>(&bytes) {
        notification.add(queued.into());
    }
    write(store, &path, &StoredNotification::from(&notification))
}

/// Writes something whose older version must not outlive it. On a full disk the older one is
/// deleted, which may also make room.
fn supersede(store: &dyn Store, path: &Path, item: &impl Serialize) -> Result<(), WriteError> {
    let Err(error) = write(store, path, item) else {
        return Ok(());
    };
    if matches!(store.read(path), Ok(None)) {
        return Err(WriteError::Lost(error));
    }
    store.writer().remove(path).map_err(WriteError::Stale)?;
    write(store, path, item).map_err(WriteError::Lost)
}

/// Writes one item as JSON.
pub(super) fn write(store: &dyn Store, path: &Path, item: &impl Serialize) -> Result<()> {
    let json = serde_json::to_vec(item)
        .map_err(|cause| Error::file("write", &store.locate(path), cause))?;
    prepare(store)?;
    store.writer().write(path, &json)
}

/// Makes sure that the directory has its version, and that this release may write to it.
pub(super) fn prepare(store: &dyn Store) -> Result<()> {
    if version(store)?.is_some() {
        return Ok(());
    }
    let text = format!("{VERSION}\n");
    let path = Path::new(VERSION_FILE);
    store.writer().write(path, text.as_bytes())
}

/// The directory's format, if it says. A newer one than ours is an error.
fn version(store: &dyn Store) -> Result<Option<u32>> {
    let bytes = store.read(Path::new(VERSION_FILE))?.unwrap_or_default();
    let version: Option<u32> = String::from_utf8_lossy(&bytes).trim().parse().ok();
    match version {
        Some(newer) if newer > VERSION => Err(Error::new(format!(
            "{} has format {newer}, and this release reads {VERSION}: upgrade container-manage",
            store.locate(Path::new("")).display()
        ))),
        _ => Ok(version),
    }
}

/// Keeps a damaged file for inspection, under a name that is no longer read.
pub fn set_aside(store: &dyn Store, damaged: &Path) -> Result<()> {
    let aside = damaged.with_extension("damaged");
    store.writer().rename(damaged, &aside)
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
    prepare(store)?;
    store.writer().write(path, b"")
}
