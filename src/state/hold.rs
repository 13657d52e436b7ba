//! What the daemon has been told to leave alone.

use serde::{Deserialize, Serialize};

use crate::spec::revision::EDITION;

/// Keeps the daemon from applying one entry's file.
#[derive(Clone, Debug, PartialEq)]
pub struct Hold {
    pub name: String,
    pub reason: HoldReason,
    /// The hold ends when the file says something else. `None` if the file was not known, and then
    /// only an apply ends it.
    pub file_digest: Option<String>,
    /// Identifies the work that failed. Work that differs is worth a new try.
    pub attempt: Option<String>,
    /// The step that it is about, where the name may recur in others.
    pub config_id: Option<String>,
    /// The `file_digest` of the rollback's hold whose place this stop has taken.
    pub reverted_file: Option<String>,
    /// The [`EDITION`] in which its digest and its attempt were worked out.
    pub edition: u32,
}

impl Hold {
    /// A hold that lasts until the file changes.
    pub fn new(name: &str, reason: HoldReason, file_digest: Option<String>) -> Self {
        Self {
            name: name.to_owned(),
            reason,
            file_digest,
            attempt: None,
            config_id: None,
            reverted_file: None,
            edition: EDITION,
        }
    }

    /// The digest of the file that a rollback has left behind, also while the service is stopped.
    pub fn reverted_from(&self) -> Option<&String> {
        match self.reason {
            HoldReason::Reverted => self.file_digest.as_ref(),
            _ => self.reverted_file.as_ref(),
        }
    }

    /// What is left of a stop once the service has been started: what a rollback or a failed update
    /// has held stays held.
    pub fn after_start(&self) -> Option<Self> {
        if let Some(digest) = &self.reverted_file {
            let file_digest = Some(digest.clone());
            return Some(Self::new(&self.name, HoldReason::Reverted, file_digest));
        }
        self.attempt.as_ref()?;
        Some(Self {
            reason: HoldReason::RolledBack,
            ..self.clone()
        })
    }
}

/// Why an entry is held. The serialised names are a public interface.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, strum::Display)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum HoldReason {
    Stopped,
    Removed,
    Overridden,
    UnitStopped,
    UnitDisabled,
    UnitDeleted,
    ContainerPaused,
    RolledBack,
    Flapping,
    Rescued,
    KeptDown,
    Reverted,
}

impl HoldReason {
    /// Whether an operator wants the container to stay as it is. Any other hold is on the entry's
    /// file alone, and what was applied is still healed.
    pub fn stops_healing(self) -> bool {
        !matches!(
            self,
            Self::Overridden | Self::RolledBack | Self::Flapping | Self::Rescued | Self::Reverted
        )
    }

    /// Completes "held: ...".
    pub fn explanation(self) -> &'static str {
        match self {
            Self::Stopped => "it was stopped with `stop`",
            Self::Removed => "it was removed on purpose",
            Self::Overridden => "it runs with an override",
            Self::UnitStopped => "its unit was stopped",
            Self::UnitDisabled => "its unit was disabled or masked",
            Self::UnitDeleted => "its unit was deleted",
            Self::ContainerPaused => "it was paused",
            Self::RolledBack => "this update was rolled back",
            Self::Reverted => "a rollback returned it to an earlier revision",
            Self::Flapping => "it was replaced three times in ten minutes",
            Self::Rescued => "it failed and was rescued",
            Self::KeptDown => "it was stopped with `stop --persist`, until `start`",
        }
    }
}
