//! The node as some run left it, which a rollback can return to.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::rc::Rc;

use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};

use super::record::{FrontEnd, Record};
use super::stacks::Stacks;
use crate::spec::definition::Kind;
use crate::spec::entry_id::EntryId;
use crate::spec::revision::Revision;

/// Records, by their entries.
pub type Records = BTreeMap<EntryId, Rc<Record>>;

/// What was applied on the whole node at one time.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Inventory {
    #[serde(with = "as_list")]
    pub records: Records,
    /// The names of what was there too, and of which no revision was known: managed containers, and
    /// whatever a run was about to take over.
    #[serde(default)]
    pub unknown: BTreeSet<String>,
}

impl Inventory {
    /// The service, the scheduled job or else the resource with this name, whichever step has it.
    pub fn restorable(&self, name: &str) -> Option<&Rc<Record>> {
        let records = self.records.values();
        let named = records.filter(|it| it.name() == name && it.revision.is_restorable());
        named.min_by_key(|record| record.definition().resource().is_some())
    }

    /// Whether it has an entry with this name that is no resource, and that a rollback can return to.
    pub fn has_service(&self, name: &str) -> bool {
        self.restorable(name)
            .is_some_and(|it| it.definition().resource().is_none())
    }
}

/// A numbered inventory.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Generation {
    pub heading: Heading,
    /// The names of the services and resources whose updates its run has failed or skipped.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub left_undone: BTreeSet<String>,
    #[serde(flatten)]
    pub inventory: Inventory,
}

/// Who made a generation, when and why, and what it changed. The serialised names are a public
/// interface.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Heading {
    pub number: u32,
    pub time: DateTime<Utc>,
    pub front_end: FrontEnd,
    pub user: Option<String>,
    /// What was asked for, such as `apply /etc/stack`.
    pub reason: String,
    pub message: Option<String>,
    /// Whether the run that made it failed, and so may have done only a part of its work.
    pub failed: bool,
    pub changes: Vec<Difference>,
}

/// The reason of a generation that no run has left so.
pub const AS_FOUND: &str = "as found";

impl Generation {
    /// Whether it is what a killed run had done, with some of its updates undone or not begun. Nobody has
    /// asked for that mixture.
    pub fn is_left_by_killed_run(&self) -> bool {
        self.heading.reason == AS_FOUND && !self.left_undone.is_empty()
    }
}

impl Heading {
    /// Whether a rollback has made it.
    pub fn is_rollback(&self) -> bool {
        is_rollback(&self.reason)
    }
}

/// Whether this is the reason of a rollback.
pub fn is_rollback(reason: &str) -> bool {
    reason.starts_with("rollback")
}

/// How one entry differs from the generation before. The serialised names are a public interface.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Difference {
    pub name: String,
    pub config_id: String,
    pub kind: Kind,
    pub change: Alteration,
    /// The keys, variables and files that differ, without their values.
    pub keys: Vec<String>,
    pub old_image: Option<NamedImage>,
    pub new_image: Option<NamedImage>,
}

/// What has become of an entry between two generations.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, strum::Display)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Alteration {
    Added,
    Changed,
    Removed,
}

/// An image as a definition names it, and the one that this meant.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct NamedImage {
    pub name: String,
    pub id: String,
}

impl NamedImage {
    /// The image of a revision that has a container.
    pub fn of(revision: &Revision) -> Option<Self> {
        Some(Self {
            name: revision.definition.image()?.to_owned(),
            id: revision.image_id.clone(),
        })
    }
}

/// The generation that an unfinished rollback or atomic run was to return to.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct WayBack {
    pub generation: u32,
    pub is_atomic: bool,
    /// The stacks that were to go there. `None` for the whole node.
    #[serde(default)]
    pub stacks: Option<Stacks>,
}

/// A run that has yet to record what it has left. Whoever finds one knows that it was killed.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct UnderWay {
    /// As in a heading.
    pub reason: String,
    /// The services and resources that it has set out to change.
    pub names: BTreeSet<String>,
    /// Those of its changes that have no transaction to take them back, until they are judged.
    pub renames: Vec<Rename>,
    /// The projects that it is taking over from another Compose program.
    #[serde(default)]
    pub moving_in: BTreeSet<String>,
}

impl UnderWay {
    /// The names that it has yet to change, if these are all the differences that it has made.
    pub fn unreached(&self, made: &[Difference]) -> BTreeSet<String> {
        let names = self.names.iter();
        names
            .filter(|name| made.iter().all(|it| it.name != **name))
            .cloned()
            .collect()
    }
}

/// A service that is no longer defined, and what takes its place.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Rename {
    pub old: EntryId,
    pub heirs: Vec<EntryId>,
    /// The entries that were in its namespaces or required its unit, and whose files no longer say so.
    pub guests: Vec<EntryId>,
    /// Whether one of those says `rollback: false`.
    pub is_final: bool,
    /// Whether the old container had passed its healthcheck, so that its heir must too.
    pub was_healthy: bool,
}

impl Rename {
    /// The entries that must all come up.
    pub fn members(&self) -> impl Iterator<Item = &EntryId> {
        self.heirs.iter().chain(&self.guests)
    }
}

/// The updates that have gone back in a run which has yet to take back what depended on them.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct OwedUndo {
    /// The node as that run found it.
    pub generation: u32,
    pub failed: BTreeSet<EntryId>,
}

/// A stack's latest `apply`, if it has failed. One that leaves the services as they were makes no generation.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Setback {
    pub stack: PathBuf,
    pub time: DateTime<Utc>,
    /// The services and resources whose updates it has not made, or has taken back.
    pub names: BTreeSet<String>,
}

/// When a run last began with a service healthy, and which file that was made from.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct SeenHealthy {
    pub time: DateTime<Utc>,
    pub file_digest: String,
}

/// Records are stored as a list, since each says what its key is.
mod as_list {
    use super::{Deserialize, Rc, Record, Records};

    pub fn serialize<S: serde::Serializer>(records: &Records, to: S) -> Result<S::Ok, S::Error> {
        to.collect_seq(records.values())
    }

    pub fn deserialize<'de, D: serde::Deserializer<'de>>(from: D) -> Result<Records, D::Error> {
        let records = Vec::<Rc<Record>>::deserialize(from)?.into_iter();
        Ok(records.map(|record| (record.id(), record)).collect())
    }
}
