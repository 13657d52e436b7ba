//! The stored shape of a generation.

use std::collections::BTreeSet;
use std::rc::Rc;

use serde::{Deserialize, Serialize};

use super::StoredRecord;
use crate::state::generation::{Generation, Heading, Inventory, Records};

/// A numbered file in `generations`.
#[derive(Serialize, Deserialize)]
pub struct StoredGeneration {
    heading: Heading,
    records: StoredRecords,
    unknown: BTreeSet<String>,
}

/// The same file, as far as it can be read without parsing a definition.
#[derive(Deserialize)]
pub struct StoredOutline {
    pub heading: Heading,
    pub records: Vec<StoredImageId>,
    pub unknown: BTreeSet<String>,
    #[serde(default)]
    pub texts: BTreeSet<String>,
}

/// The file of previous revisions.
#[derive(Serialize, Deserialize)]
pub struct StoredPrevious {
    pub records: StoredRecords,
}

/// What an outline has of a record.
#[derive(Deserialize)]
pub struct StoredImageId {
    pub image_id: String,
}

/// The records of a generation, or each service's previous one.
#[derive(Serialize, Deserialize)]
pub struct StoredRecords(Vec<StoredRecord>);

impl From<&Records> for StoredRecords {
    fn from(records: &Records) -> Self {
        Self(
            records
                .values()
                .map(|record| record.as_ref().into())
                .collect(),
        )
    }
}

impl From<StoredRecords> for Records {
    fn from(stored: StoredRecords) -> Self {
        let records = stored.0.into_iter().map(|one| one.with_options(None));
        records
            .map(|record| (record.key(), Rc::new(record)))
            .collect()
    }
}

impl From<&Generation> for StoredGeneration {
    fn from(generation: &Generation) -> Self {
        Self {
            heading: generation.heading.clone(),
            records: StoredRecords::from(&generation.inventory.records),
            unknown: generation.inventory.unknown.clone(),
        }
    }
}

impl From<StoredGeneration> for Generation {
    fn from(stored: StoredGeneration) -> Self {
        Self {
            heading: stored.heading,
            inventory: Inventory {
                records: stored.records.into(),
                unknown: stored.unknown,
            },
        }
    }
}
