//! Reads and writes the folder `generations`. Only a run that holds the run lock writes there, and
//! one that changes nothing reads no generation.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::generation::{
    Generation, Heading, Inventory, OwedUndo, Records, SeenHealthy, Setback, UnderWay, WayBack,
};
use super::images::Ledger;
use super::item::Table;
use super::snapshots::Snapshots;
use super::{directory, long_texts, migrate};
use crate::host::Result;
use crate::host::store::Store;
use crate::spec::entry_id::EntryId;

const FOLDER: &str = "generations";
const PREVIOUS: &str = "generations/previous.json";
const WAY_BACK: &str = "generations/way-back.json";
const OWED_UNDO: &str = "generations/owed-undo.json";
const UNDER_WAY: &str = "generations/under-way.json";
const SEEN_HEALTHY: &str = "generations/seen-healthy.json";
const SETBACKS: &str = "generations/setbacks.json";
const SNAPSHOTS: &str = "generations/snapshots.json";
const LEDGER: &str = "generations/ledger.json";

/// A generation without its definitions.
#[derive(Deserialize)]
pub struct Outline {
    pub heading: Heading,
    records: Vec<ImageOfRecord>,
    /// As in its inventory.
    pub unknown: BTreeSet<String>,
}

#[derive(Deserialize)]
struct ImageOfRecord {
    image_id: String,
}

/// The generations and revisions of one state directory. A damaged file counts as absent.
pub struct Archive<'a>(pub &'a dyn Store);

fn file_of(number: u32) -> PathBuf {
    Path::new(FOLDER).join(format!("{number}.json"))
}

impl Archive<'_> {
    /// The numbers that have a file, sound or not, from the oldest on.
    pub fn numbers(&self) -> Result<Vec<u32>> {
        let mut numbers = Vec::new();
        for name in self.0.list(Path::new(FOLDER))? {
            numbers.extend(
                name.strip_suffix(".json")
                    .and_then(|stem| stem.parse::<u32>().ok()),
            );
        }
        numbers.sort_unstable();
        Ok(numbers)
    }

    /// The generation with this number.
    pub fn generation(&self, number: u32) -> Result<Option<Generation>> {
        self.read_records(&file_of(number))
    }

    /// The newest generation.
    pub fn latest(&self) -> Result<Option<Generation>> {
        for number in self.numbers()?.into_iter().rev() {
            if let Some(generation) = self.generation(number)? {
                return Ok(Some(generation));
            }
        }
        Ok(None)
    }

    /// Every generation, from the oldest on.
    pub fn generations(&self) -> Result<Vec<Generation>> {
        let mut all = Vec::new();
        for number in self.numbers()? {
            all.extend(self.generation(number)?);
        }
        Ok(all)
    }

    /// The same without their revisions, which is much quicker.
    pub fn outlines(&self) -> Result<Vec<Outline>> {
        let mut all = Vec::new();
        for number in self.numbers()? {
            all.extend(self.read(&file_of(number))?);
        }
        Ok(all)
    }

    /// The IDs of the images that a rollback may need.
    pub fn needed_images(&self) -> Result<BTreeSet<String>> {
        let mut needed = BTreeSet::new();
        for outline in self.outlines()? {
            needed.extend(outline.records.into_iter().map(|it| it.image_id));
        }
        for record in self.previous()?.values() {
            needed.insert(record.revision.image_id.clone());
        }
        Ok(needed)
    }

    /// Stores a generation.
    pub fn add(&self, generation: &Generation) -> Result<()> {
        directory::write(self.0, &file_of(generation.heading.number), generation)
    }

    /// Deletes all generations but those that `choose` gives, and the one that is the way back.
    pub fn trim(&self, choose: impl Fn(&[Outline]) -> BTreeSet<u32>) -> Result<()> {
        let mut kept = choose(&self.outlines()?);
        kept.extend(self.way_back()?.map(|way| way.generation));
        let numbers = self.numbers()?;
        // The next number follows from the last, even if that file is damaged.
        kept.extend(numbers.last());
        for number in numbers.into_iter().filter(|it| !kept.contains(it)) {
            self.0.writer().remove(&file_of(number))?;
        }
        let users = [
            Table::Entries.folder(),
            Table::Transactions.folder(),
            Path::new(FOLDER),
        ];
        long_texts::sweep(self.0, &users)
    }

    /// What each entry of the newest generation was before it last changed, however long ago.
    pub fn previous(&self) -> Result<Records> {
        let stored: Option<Inventory> = self.read_records(Path::new(PREVIOUS))?;
        Ok(stored.unwrap_or_default().records)
    }

    /// Stores what `previous` gives.
    pub fn set_previous(&self, records: Records) -> Result<()> {
        let stored = Inventory {
            records,
            ..Inventory::default()
        };
        directory::write(self.0, Path::new(PREVIOUS), &stored)
    }

    /// Where an unfinished run was to return to, if there is one.
    pub fn way_back(&self) -> Result<Option<WayBack>> {
        self.read(Path::new(WAY_BACK))
    }

    /// Stores what `way_back` gives.
    pub fn set_way_back(&self, way_back: Option<WayBack>) -> Result<()> {
        self.replace(WAY_BACK, way_back)
    }

    /// What a killed run has left to be taken back, if anything.
    pub fn owed_undo(&self) -> Option<OwedUndo> {
        self.read(Path::new(OWED_UNDO)).ok()?
    }

    /// Adds an update that has just gone back to what `owed_undo` gives.
    pub fn owe_undo(&self, failed: EntryId) -> Result<()> {
        let first = self.numbers()?.pop().map(|generation| OwedUndo {
            generation,
            failed: BTreeSet::new(),
        });
        let Some(mut owed) = self.owed_undo().or(first) else {
            return Ok(());
        };
        owed.failed.insert(failed);
        directory::write(self.0, Path::new(OWED_UNDO), &owed)
    }

    /// Says that nothing is left to be taken back.
    pub fn settle_undo(&self) -> Result<()> {
        self.replace(OWED_UNDO, None::<OwedUndo>)
    }

    /// The services that recent runs have found healthy, by name.
    pub fn seen_healthy(&self) -> BTreeMap<String, SeenHealthy> {
        self.read(Path::new(SEEN_HEALTHY))
            .ok()
            .flatten()
            .unwrap_or_default()
    }

    /// Stores what `seen_healthy` gives.
    pub fn set_seen_healthy(&self, all: BTreeMap<String, SeenHealthy>) -> Result<()> {
        self.replace(SEEN_HEALTHY, Some(all).filter(|it| !it.is_empty()))
    }

    /// One for each stack whose latest `apply` has failed.
    pub fn setbacks(&self) -> Vec<Setback> {
        self.read(Path::new(SETBACKS))
            .ok()
            .flatten()
            .unwrap_or_default()
    }

    /// Stores how a stack's `apply` has ended. Without `names` it was no setback.
    pub fn note_setback(&self, setback: Setback) -> Result<()> {
        let mut all = self.setbacks();
        if setback.names.is_empty() && all.iter().all(|it| it.stack != setback.stack) {
            return Ok(());
        }
        all.retain(|it| it.stack != setback.stack);
        all.extend(Some(setback).filter(|it| !it.names.is_empty()));
        directory::write(self.0, Path::new(SETBACKS), &all)
    }

    /// The run that has begun to change the node, if it could leave that half done.
    pub fn under_way(&self) -> Option<UnderWay> {
        self.read(Path::new(UNDER_WAY)).ok()?
    }

    /// Stores what `under_way` gives.
    pub fn set_under_way(&self, run: Option<UnderWay>) -> Result<()> {
        self.replace(UNDER_WAY, run)
    }

    /// The copies of data.
    pub fn snapshots(&self) -> Result<Snapshots> {
        Ok(self.read(Path::new(SNAPSHOTS))?.unwrap_or_default())
    }

    /// Stores what `snapshots` gives.
    pub fn set_snapshots(&self, snapshots: &Snapshots) -> Result<()> {
        directory::write(self.0, Path::new(SNAPSHOTS), snapshots)
    }

    /// What this program has used.
    pub fn ledger(&self) -> Result<Ledger> {
        Ok(self.read(Path::new(LEDGER))?.unwrap_or_default())
    }

    /// Stores what `ledger` gives.
    pub fn set_ledger(&self, ledger: &Ledger) -> Result<()> {
        directory::write(self.0, Path::new(LEDGER), ledger)
    }

    /// Writes a file, or removes it for `None`, unless it says that already.
    fn replace<T: Serialize + DeserializeOwned + PartialEq>(
        &self,
        path: &str,
        value: Option<T>,
    ) -> Result<()> {
        let path = Path::new(path);
        if self.read(path)? == value {
            return Ok(());
        }
        match value {
            Some(value) => directory::write(self.0, path, &value),
            None => self.0.writer().remove(path),
        }
    }

    /// Generations are many and large, so those of an earlier format are converted as they are read.
    fn read_records<T: DeserializeOwned>(&self, path: &Path) -> Result<Option<T>> {
        let converted = self
            .read(path)?
            .map(|json| migrate::generation(json, self.0.realm()));
        Ok(converted.and_then(|json| serde_json::from_value(json).ok()))
    }

    fn read<T: DeserializeOwned>(&self, path: &Path) -> Result<Option<T>> {
        let bytes = directory::read(self.0, path)?;
        Ok(bytes.and_then(|bytes| serde_json::from_slice(&bytes).ok()))
    }
}
