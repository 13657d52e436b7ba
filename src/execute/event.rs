//! What a run tells of itself. Every report is built from these.

use std::rc::Rc;
use std::time::Duration;

use serde::Serialize;

use super::failure::Failure;
use crate::plan::operation::Operation;
use crate::plan::{Action, Summary};

/// Why a missing image is not fetched under `--pull never`.
pub const PULL_FORBIDDEN: &str = "the node does not have it, and `--pull never` forbids a \
                                  pull: run `container-manage pull` first";

/// Something that has happened in a run.
#[derive(Clone, Debug)]
pub enum Event {
    /// Work on an entry or an image has begun.
    Began {
        name: String,
        action: Action,
    },
    /// A pull has begun to copy this many layers.
    Advanced {
        image: String,
        layers: usize,
    },
    /// That work is over.
    Ended {
        name: String,
        action: Action,
    },
    /// A replacement is on probation for this long, or with `None` no longer.
    Probation {
        name: String,
        length: Option<Duration>,
    },
    /// Something that explains a wait.
    Progress(String),
    Warning(String),
    /// A failure that belongs to no one entry.
    Error(String),
    Pulled(Pull),
    /// An entry has had its turn, or will have none.
    Finished(Rc<Finished>),
    /// What was last said of an entry no longer holds, and this does.
    Revised(Rc<Finished>),
    /// A check has given its plan this ID.
    Identified(String),
    /// The run has recorded a generation. `previous` is the one that it began from.
    Recorded {
        generation: u32,
        previous: Option<u32>,
    },
    /// What follows returns the node to this generation.
    ReturningTo(u32, Vec<String>),
}

/// What became of one entry.
#[derive(Clone, Debug)]
pub struct Finished {
    pub summary: Summary,
    pub completion: Completion,
    /// Whether it changed the node. That may be so after a failure too.
    pub changed: bool,
    /// The operations that were performed or tried, in order.
    pub operations: Vec<Operation>,
    pub failure: Option<Failure>,
    pub exit_code: Option<i32>,
    pub duration: Duration,
}

/// How an entry's turn went. The history stores these words.
#[derive(Clone, Copy, Debug, PartialEq, strum::Display)]
#[strum(serialize_all = "snake_case")]
pub enum Completion {
    #[strum(to_string = "ok")]
    Done,
    /// It has passed its gate. This is always revised before the run ends.
    OnProbation,
    Failed,
    RolledBack,
    /// It failed, and another entry dealt with that.
    Rescued,
    Skipped,
}

/// An image that was fetched, or was to be.
#[derive(Clone, Debug)]
pub struct Pull {
    pub image: String,
    pub outcome: PullOutcome,
    pub error: Option<String>,
    pub duration: Duration,
}

/// What a pull was for, or what it found.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub enum PullOutcome {
    /// The node did not have the image.
    Missing,
    /// The registry has no other image under that name, or the image has no registry.
    Current,
    /// A newer image waits for `--pull newer`. `is_new` is false if it did so before.
    Staged {
        id: String,
        is_new: bool,
        /// The services and scheduled jobs that it would replace.
        replaces: Vec<String>,
    },
    /// The name moves to the staged image with this ID.
    Taken(String),
}

impl Pull {
    /// A pull that took no time, and did not fail.
    pub fn new(image: &str, outcome: PullOutcome) -> Self {
        Self {
            image: image.to_owned(),
            outcome,
            error: None,
            duration: Duration::ZERO,
        }
    }
}

/// Hears of each event as it happens.
pub trait Listener {
    /// Is told of one event.
    fn hear(&self, event: &Event);
}

/// Nobody listens.
impl Listener for () {
    fn hear(&self, _: &Event) {}
}

impl Finished {
    /// An entry for which no operation was performed.
    pub fn new(summary: Summary, completion: Completion) -> Self {
        Self {
            changed: matches!(completion, Completion::Done | Completion::OnProbation)
                && summary.is_change,
            summary,
            completion,
            operations: Vec::new(),
            failure: None,
            exit_code: None,
            duration: Duration::ZERO,
        }
    }

    /// Whether it fails the run.
    pub fn has_failed(&self) -> bool {
        matches!(self.completion, Completion::Failed | Completion::RolledBack)
    }
}

impl Event {
    /// The entry that it reports, if it reports one.
    pub fn entry(&self) -> Option<&Finished> {
        match self {
            Self::Finished(finished) | Self::Revised(finished) => Some(finished),
            _ => None,
        }
    }

    /// Whether it tells of a failure.
    pub fn is_failure(&self) -> bool {
        match self {
            Self::Error(_) => true,
            Self::Pulled(pull) => pull.error.is_some(),
            _ => self.entry().is_some_and(Finished::has_failed),
        }
    }
}
