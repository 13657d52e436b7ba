//! The stored shapes of what only `status` reads.

use std::path::PathBuf;

use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};

use crate::spec::definition::Kind;
use crate::state::Refusal;
use crate::state::trouble::{Setback, Trouble};

/// A file in `troubles`.
#[derive(Serialize, Deserialize)]
pub struct StoredTrouble {
    name: String,
    config_id: String,
    dir: PathBuf,
    kind: Kind,
    setback: Setback,
    message: String,
    is_from_healing: bool,
    since: DateTime<Utc>,
    count: u32,
}

impl From<&Trouble> for StoredTrouble {
    fn from(trouble: &Trouble) -> Self {
        Self {
            name: trouble.name.clone(),
            config_id: trouble.config_id.clone(),
            dir: trouble.dir.clone(),
            kind: trouble.kind,
            setback: trouble.setback,
            message: trouble.message.clone(),
            is_from_healing: trouble.is_from_healing,
            since: trouble.since,
            count: trouble.count,
        }
    }
}

impl From<StoredTrouble> for Trouble {
    fn from(stored: StoredTrouble) -> Self {
        Self {
            name: stored.name,
            config_id: stored.config_id,
            dir: stored.dir,
            kind: stored.kind,
            setback: stored.setback,
            message: stored.message,
            is_from_healing: stored.is_from_healing,
            since: stored.since,
            count: stored.count,
        }
    }
}

/// A file in `refusals`.
#[derive(Serialize, Deserialize)]
pub struct StoredRefusal {
    dir: PathBuf,
    messages: Vec<String>,
}

impl From<&Refusal> for StoredRefusal {
    fn from(refusal: &Refusal) -> Self {
        Self {
            dir: refusal.dir.clone(),
            messages: refusal.messages.clone(),
        }
    }
}

impl From<StoredRefusal> for Refusal {
    fn from(stored: StoredRefusal) -> Self {
        Self {
            dir: stored.dir,
            messages: stored.messages,
        }
    }
}
