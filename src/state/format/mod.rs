//! The stored shapes, and their conversions.
//!
//! Every later release must read these. Add a field with a default, and change none. Release 1.0
//! ignores the fields and folders that it does not know, so the version is still 1.

mod generation;
mod incident;
mod intent;

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::rc::Rc;

use serde::{Deserialize, Serialize};

use crate::compat::config_hash::EdpmRelease;
use crate::compat::flavor::FlavorName;
use crate::spec::blueprint::IdMaps;
use crate::spec::definition::Definition;
use crate::spec::options::Options;
use crate::spec::resource::ResourceKind;
use crate::spec::revision::{Conventions, Handler, Revision};
use crate::spec::step::Reading;
use crate::spec::values::Payload;
use crate::state::hold::{Hold, HoldReason};
use crate::state::intent::{OwedStarts, Swap};
use crate::state::notification::Notification;
use crate::state::record::{FrontEnd, Outcome, Record, StepRecord};

pub use generation::{StoredGeneration, StoredOutline, StoredPrevious, StoredRecords};
pub use incident::{StoredIncident, StoredRefusal};
pub use intent::StoredIntent;

/// The newest format that this release reads, and the one that it writes.
pub const VERSION: u32 = 1;

type Texts = BTreeMap<String, String>;

/// A file in `steps`.
#[derive(Serialize, Deserialize)]
pub struct StoredStep {
    config_id: String,
    dir: PathBuf,
    #[serde(default)]
    link: Option<PathBuf>,
    front_end: FrontEnd,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    reading: Option<Reading>,
    options: Options,
    #[serde(default)]
    unaccounted: BTreeSet<String>,
    #[serde(default)]
    resource_kinds: BTreeSet<ResourceKind>,
}

impl From<&StepRecord> for StoredStep {
    fn from(step: &StepRecord) -> Self {
        Self {
            config_id: step.config_id.clone(),
            dir: step.dir.clone(),
            link: step.link.clone(),
            front_end: step.front_end,
            reading: step.reading.clone(),
            options: step.options.clone(),
            unaccounted: step.unaccounted.clone(),
            resource_kinds: step.resource_kinds.clone(),
        }
    }
}

impl From<StoredStep> for StepRecord {
    fn from(stored: StoredStep) -> Self {
        Self {
            config_id: stored.config_id,
            dir: stored.dir,
            link: stored.link,
            front_end: stored.front_end,
            reading: stored.reading,
            options: stored.options,
            unaccounted: stored.unaccounted,
            resource_kinds: stored.resource_kinds,
        }
    }
}

/// A file in `entries`. It is also how an intent holds a revision.
#[derive(Serialize, Deserialize)]
pub struct StoredRecord {
    config_id: String,
    dir: PathBuf,
    definition: Definition,
    fingerprint: String,
    digests: Texts,
    config_hash: Option<String>,
    container_id: String,
    image_id: String,
    created_here: bool,
    outcome: Option<Outcome>,
    exec_session: Option<String>,
    #[serde(default)]
    is_start_owed: bool,
    #[serde(default)]
    file_environment: Option<Texts>,
    #[serde(default)]
    secrets: Texts,
    #[serde(default)]
    contents: BTreeMap<String, Payload>,
    #[serde(default)]
    is_hash_computed: bool,
    #[serde(default)]
    edition: u32,
    #[serde(default)]
    conventions: Option<StoredConventions>,
    #[serde(default)]
    handlers: Vec<StoredHandler>,
    #[serde(default)]
    volumes: Option<Texts>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    id_maps: Option<IdMaps>,
    #[serde(default)]
    partners: Texts,
}

#[derive(Serialize, Deserialize)]
struct StoredConventions {
    flavor: FlavorName,
    #[serde(default)]
    edpm_release: EdpmRelease,
    log_path: PathBuf,
    #[serde(default)]
    log_max_size: Option<i64>,
    healthcheck_disabled: bool,
    #[serde(default)]
    keeps_legacy_timers: bool,
    is_awaited: bool,
}

#[derive(Serialize, Deserialize)]
struct StoredHandler {
    name: String,
    follows_restarts: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    definition: Option<Definition>,
}

impl From<&Handler> for StoredHandler {
    fn from(handler: &Handler) -> Self {
        Self {
            name: handler.name.clone(),
            follows_restarts: handler.follows_restarts,
            definition: handler.definition.as_deref().cloned(),
        }
    }
}

impl From<StoredHandler> for Handler {
    fn from(stored: StoredHandler) -> Self {
        Self {
            name: stored.name,
            follows_restarts: stored.follows_restarts,
            definition: stored.definition.map(Rc::new),
        }
    }
}

impl From<&Record> for StoredRecord {
    fn from(record: &Record) -> Self {
        let revision = &record.revision;
        let conventions = &revision.conventions;
        Self {
            config_id: revision.config_id.clone(),
            dir: revision.dir.clone(),
            definition: revision.definition.clone(),
            fingerprint: revision.fingerprint.clone(),
            digests: revision.digests.clone(),
            config_hash: revision.config_hash.clone(),
            container_id: record.container_id.clone(),
            image_id: revision.image_id.clone(),
            created_here: record.created_here,
            outcome: record.outcome,
            exec_session: record.exec_session.clone(),
            is_start_owed: record.is_start_owed,
            file_environment: revision.file_environment.clone(),
            secrets: revision.secrets.clone(),
            contents: revision.contents.clone(),
            is_hash_computed: revision.is_hash_computed,
            edition: revision.edition,
            conventions: Some(StoredConventions {
                flavor: conventions.flavor,
                edpm_release: conventions.edpm_release,
                log_path: conventions.log_path.clone(),
                log_max_size: conventions.log_max_size,
                healthcheck_disabled: conventions.healthcheck_disabled,
                keeps_legacy_timers: conventions.keeps_legacy_timers,
                is_awaited: conventions.is_awaited,
            }),
            handlers: revision.handlers.iter().map(StoredHandler::from).collect(),
            volumes: record.volumes.clone(),
            id_maps: record.id_maps.clone(),
            partners: record.partners.clone(),
        }
    }
}

impl StoredRecord {
    fn of_revision(revision: &Rc<Revision>) -> Self {
        Self::from(&Record {
            revision: Rc::clone(revision),
            ..Record::default()
        })
    }

    /// The record. Release 1.0 kept the conventions with the step, so they may come from `steps`.
    pub fn into_record(self, steps: &[StepRecord]) -> Record {
        let step = steps
            .iter()
            .find(|step| step.config_id == self.config_id && step.dir == self.dir);
        self.with_options(step.map(|step| &step.options))
    }

    fn with_options(self, options: Option<&Options>) -> Record {
        let conventions = match (self.conventions, options) {
            (Some(stored), _) => Conventions {
                flavor: stored.flavor,
                edpm_release: stored.edpm_release,
                log_path: stored.log_path,
                log_max_size: stored.log_max_size,
                healthcheck_disabled: stored.healthcheck_disabled,
                keeps_legacy_timers: stored.keeps_legacy_timers,
                is_awaited: stored.is_awaited,
            },
            (None, Some(options)) => Conventions::new(&self.definition, options),
            (None, None) => Conventions::new(&self.definition, &Options::default()),
        };
        let mut file_environment = self.file_environment;
        if self.definition.settings.env_file.is_empty() {
            file_environment = Some(Texts::new());
        }
        Record {
            revision: Rc::new(Revision {
                config_id: self.config_id,
                dir: self.dir,
                definition: self.definition,
                fingerprint: self.fingerprint,
                digests: self.digests,
                config_hash: self.config_hash,
                image_id: self.image_id,
                file_environment,
                secrets: self.secrets,
                contents: self.contents,
                is_hash_computed: self.is_hash_computed,
                edition: self.edition,
                conventions,
                handlers: self.handlers.into_iter().map(Handler::from).collect(),
            }),
            container_id: self.container_id,
            created_here: self.created_here,
            volumes: self.volumes,
            id_maps: self.id_maps,
            partners: self.partners,
            outcome: self.outcome,
            exec_session: self.exec_session,
            is_start_owed: self.is_start_owed,
        }
    }
}

/// A file in `holds`.
#[derive(Serialize, Deserialize)]
pub struct StoredHold {
    name: String,
    reason: HoldReason,
    file_digest: Option<String>,
    attempt: Option<String>,
    #[serde(default)]
    config_id: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    reverted_file: Option<String>,
    #[serde(default)]
    edition: u32,
}

impl From<&Hold> for StoredHold {
    fn from(hold: &Hold) -> Self {
        Self {
            name: hold.name.clone(),
            reason: hold.reason,
            file_digest: hold.file_digest.clone(),
            attempt: hold.attempt.clone(),
            config_id: hold.config_id.clone(),
            reverted_file: hold.reverted_file.clone(),
            edition: hold.edition,
        }
    }
}

impl From<StoredHold> for Hold {
    fn from(stored: StoredHold) -> Self {
        Self {
            name: stored.name,
            reason: stored.reason,
            file_digest: stored.file_digest,
            attempt: stored.attempt,
            reverted_file: stored.reverted_file,
            edition: stored.edition,
            config_id: stored.config_id,
        }
    }
}

/// A file in `notifications`.
#[derive(Serialize, Deserialize)]
pub struct StoredNotification {
    config_id: String,
    handler: String,
    notifiers: BTreeSet<String>,
    #[serde(default)]
    is_urgent: bool,
}

impl From<&Notification> for StoredNotification {
    fn from(notification: &Notification) -> Self {
        Self {
            config_id: notification.config_id.clone(),
            handler: notification.handler.clone(),
            notifiers: notification.notifiers.clone(),
            is_urgent: notification.is_urgent,
        }
    }
}

impl From<StoredNotification> for Notification {
    fn from(stored: StoredNotification) -> Self {
        Self {
            config_id: stored.config_id,
            handler: stored.handler,
            notifiers: stored.notifiers,
            is_urgent: stored.is_urgent,
        }
    }
}

/// A file in `starts`.
#[derive(Serialize, Deserialize)]
pub struct StoredOwedStarts {
    name: String,
    units: Vec<String>,
}

impl From<&OwedStarts> for StoredOwedStarts {
    fn from(owed: &OwedStarts) -> Self {
        Self {
            name: owed.name.clone(),
            units: owed.units.clone(),
        }
    }
}

impl From<StoredOwedStarts> for OwedStarts {
    fn from(stored: StoredOwedStarts) -> Self {
        Self {
            name: stored.name,
            units: stored.units,
        }
    }
}

/// A file in `swaps`, which only release 1.0 writes.
#[derive(Deserialize)]
pub struct StoredSwap {
    record: StoredRecord,
    options: Options,
    was_live: bool,
}

impl From<StoredSwap> for Swap {
    fn from(stored: StoredSwap) -> Self {
        let record = stored.record.with_options(Some(&stored.options));
        Self {
            revision: record.revision,
            new_id: record.container_id,
            options: stored.options,
            was_live: stored.was_live,
        }
    }
}
