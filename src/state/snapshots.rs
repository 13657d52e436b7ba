//! The copies of data that the node has, and the updates that they were made for. Only a run that holds the run
//! lock changes these.

use std::collections::BTreeSet;
use std::path::PathBuf;

use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};

use crate::spec::entry_id::EntryId;

/// All that is stored of them.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Snapshots {
    /// No ID is used twice.
    pub last_id: u32,
    /// From the oldest on.
    pub copies: Vec<DataCopy>,
    /// The same.
    pub updates: Vec<DataUpdate>,
}

/// A snapshot, or data that was set aside.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct DataCopy {
    pub id: u32,
    pub kind: CopyKind,
    /// The volume's name, or the directory as its entry names it.
    pub source: String,
    /// Where the data is that containers use.
    pub dir: PathBuf,
    pub path: PathBuf,
    /// That of the copy's own directory. `None` until the copy is whole and on disk.
    pub inode: Option<u64>,
    pub time: DateTime<Utc>,
    /// In bytes. What is set aside is measured only once its users run again.
    pub size: Option<u64>,
    /// The generation that the node had when this was its data.
    pub generation: Option<u32>,
    /// The entry that has asked for it.
    pub owner: EntryId,
}

/// Why a copy is there.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, strum::Display)]
#[serde(rename_all = "snake_case")]
pub enum CopyKind {
    /// The data before an update. Only the last few are kept.
    #[strum(to_string = "snapshot")]
    Snapshot,
    /// What a restore has replaced. Only an operator deletes it.
    #[strum(to_string = "set aside")]
    SetAside,
}

/// An update that some data is part of, with all that is needed to take both back.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct DataUpdate {
    pub owner: EntryId,
    pub stage: Stage,
    /// The IDs of its snapshots.
    pub copies: Vec<u32>,
    /// Where their data is, which is still known when they are gone.
    #[serde(default)]
    pub dirs: BTreeSet<PathBuf>,
    /// The generation that it has begun from, and that its entries return to.
    pub origin: Option<u32>,
    /// The owner and all that comes after it. A failure of any takes the data back.
    pub judged: BTreeSet<EntryId>,
    /// The services among those that must have their new versions for the update to stand.
    pub expected: BTreeSet<EntryId>,
    /// The entries that go back with the data if they have changed. One that had changed before the copy stays.
    pub returning: BTreeSet<EntryId>,
    /// The units that must run afterwards.
    pub units: BTreeSet<String>,
    /// False under `--no-rollback`, and if one of those entries says `rollback: false`.
    pub may_go_back: bool,
    /// Whether an operator has asked for the restore. Whoever finishes it then keeps the daemon from the newer files.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_rollback: bool,
    /// Whether it stands only because it could not go back. Its data then fits no version.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub has_failed: bool,
}

/// How far an update has come. `execute/data` says where each leads.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Stage {
    /// The users are down, and nothing new has touched the data.
    Copying,
    /// The owner is a job, and has not been seen to succeed.
    Working,
    /// The rest of the run decides.
    Judging,
    /// The data and the entries go back, whoever finishes that.
    Restoring,
    /// It has succeeded, in this generation. A rollback to an earlier one crosses it.
    Standing(u32),
    /// It stood from the first of these generations through the second, and then its data went back.
    Undone(u32, u32),
}

impl Snapshots {
    /// The ID for another copy.
    pub fn next_id(&mut self) -> u32 {
        self.last_id += 1;
        self.last_id
    }

    /// The copy with this ID, if it is whole.
    pub fn copy(&self, id: u32) -> Option<&DataCopy> {
        self.copies
            .iter()
            .find(|it| it.id == id && it.inode.is_some())
    }

    /// Whether a snapshot is still kept. The first of some failed tries is the last sound data, so it stays until
    /// enough updates have succeeded, however often the failure is repeated.
    pub fn keeps(&self, copy: &DataCopy) -> bool {
        const KEPT: usize = 3;
        let update_of =
            |copy: &DataCopy| self.updates.iter().find(|it| it.copies.contains(&copy.id));
        let has_failed = |copy: &DataCopy| update_of(copy).is_some_and(|it| it.has_failed);
        let same_place = self
            .copies
            .iter()
            .filter(|it| it.kind == CopyKind::Snapshot && it.inode.is_some() && it.dir == copy.dir);
        let (earlier, mut later): (Vec<_>, Vec<_>) = same_place
            .filter(|it| it.id != copy.id)
            .partition(|it| it.id < copy.id);
        if has_failed(copy) && !earlier.last().is_some_and(|it| has_failed(it)) {
            later.retain(|it| !has_failed(it));
        }
        later.len() < KEPT || update_of(copy).is_some_and(DataUpdate::is_open)
    }

    /// The updates that have no verdict yet, or whose verdict is not carried out.
    pub fn open(&self) -> impl Iterator<Item = &DataUpdate> {
        self.updates.iter().filter(|it| it.is_open())
    }
}

impl DataUpdate {
    /// Makes a later update a part of this one, so that both go back together.
    pub fn absorb(&mut self, later: &Self) {
        self.copies.extend(&later.copies);
        self.dirs.extend(later.dirs.iter().cloned());
        self.judged.extend(later.judged.iter().cloned());
        self.returning.extend(later.returning.iter().cloned());
        self.units.extend(later.units.iter().cloned());
    }

    /// See [`Snapshots::open`].
    pub fn is_open(&self) -> bool {
        !matches!(self.stage, Stage::Standing(_) | Stage::Undone(..))
    }
}
