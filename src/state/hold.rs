//! What the daemon must leave alone.
//!
//! An entry can have two holds at once, and neither replaces the other. One says that an operator
//! wants it down. The other says that the version in its file is bad, which is still so after a
//! `stop` and a `start`.

use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};

/// Keeps the daemon from applying one entry's file.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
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
    /// What else the held version was made of. A new version of that ends some holds too.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub inputs: Option<HeldInputs>,
    /// The unit of the mount that it has stopped with.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub mount: Option<String>,
    /// When the update failed, for one that was rolled back.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub since: Option<DateTime<Utc>>,
}

/// What a version takes from outside its own file.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct HeldInputs {
    /// Of the files that it is given.
    pub digest: String,
    pub image_id: String,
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
            inputs: None,
            since: None,
            mount: None,
        }
    }

    /// Whether the two are on the same entry and of the same sort, so that only one can stand.
    pub fn has_place_of(&self, other: &Self) -> bool {
        self.name == other.name
            && self.config_id == other.config_id
            && self.reason.stops_healing() == other.reason.stops_healing()
    }
}

/// The holds on one entry.
#[derive(Clone, Copy, Debug, Default)]
pub struct Holds<'a> {
    /// An operator wants it down.
    pub stopped: Option<&'a Hold>,
    /// The version in its file is bad.
    pub rejected: Option<&'a Hold>,
}

impl<'a> Holds<'a> {
    /// Those that there are, the operator's first.
    pub fn iter(self) -> impl Iterator<Item = &'a Hold> {
        self.stopped.into_iter().chain(self.rejected)
    }

    /// Whether one has this reason.
    pub fn has(self, reason: HoldReason) -> bool {
        self.iter().any(|hold| hold.reason == reason)
    }
}

impl<'a> FromIterator<&'a Hold> for Holds<'a> {
    fn from_iter<I: IntoIterator<Item = &'a Hold>>(all: I) -> Self {
        let mut holds = Self::default();
        for hold in all {
            if hold.reason.stops_healing() {
                holds.stopped = Some(hold);
            } else {
                holds.rejected = Some(hold);
            }
        }
        holds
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
    MountStopped,
    PastReturn,
}

impl HoldReason {
    /// Whether an operator wants the container to stay as it is. Any other hold is on the entry's
    /// file alone, and what was applied is still healed.
    pub fn stops_healing(self) -> bool {
        !matches!(
            self,
            Self::Overridden
                | Self::RolledBack
                | Self::Flapping
                | Self::Rescued
                | Self::Reverted
                | Self::PastReturn
        )
    }

    /// Completes "held: ...".
    pub fn explanation(self) -> &'static str {
        match self {
            Self::Stopped => "it was stopped with `stop`",
            Self::Removed => "it was removed on purpose",
            Self::Overridden => "it runs with an override",
            Self::UnitStopped => "its unit was stopped",
            Self::MountStopped => "it stopped with a mount that it needs",
            Self::UnitDisabled => "its unit was disabled or masked",
            Self::UnitDeleted => "its unit was deleted",
            Self::ContainerPaused => "it was paused",
            Self::RolledBack => "this update was rolled back",
            Self::Reverted => "a rollback returned it to an earlier revision",
            Self::PastReturn => "it was removed during an update that says `rollback: false`",
            Self::Flapping => "it was replaced three times in ten minutes",
            Self::Rescued => "its work was undone, by a rescue or with its data",
            Self::KeptDown => "it was stopped with `stop --persist`, until `start`",
        }
    }
}
