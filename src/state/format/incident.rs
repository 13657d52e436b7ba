//! The stored shapes of what only `status` reads.

use std::path::PathBuf;

use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};

use crate::spec::definition::Kind;
use crate::state::Refusal;
use crate::state::incident::{Incident, Setback};

/// A file in `troubles`.
#[derive(Serialize, Deserialize)]
pub struct StoredIncident {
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

impl From<&Incident> for StoredIncident {
    fn from(incident: &Incident) -> Self {
        Self {
            name: incident.name.clone(),
            config_id: incident.config_id.clone(),
            dir: incident.dir.clone(),
            kind: incident.kind,
            setback: incident.setback,
            message: incident.message.clone(),
            is_from_healing: incident.is_from_healing,
            since: incident.since,
            count: incident.count,
        }
    }
}

impl From<StoredIncident> for Incident {
    fn from(stored: StoredIncident) -> Self {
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
