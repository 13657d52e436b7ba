//! What a container must show before a run relies on it.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::definition::Definition;
use super::options::Limit;

/// How long a container has to become healthy, unless its definition says otherwise.
const DEFAULT_TIMEOUT: Limit = Limit::After(Duration::from_secs(300));

/// The conditions that a container must meet after a start.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Gate {
    /// How long it must stay up.
    pub settle: Duration,
    /// Whether it must pass its healthcheck, if it has one.
    pub needs_health: bool,
    /// How long it has to become healthy.
    pub timeout: Limit,
}

impl Gate {
    /// It must stay up for this long.
    pub fn running(settle: Duration) -> Self {
        Self {
            settle,
            needs_health: false,
            timeout: DEFAULT_TIMEOUT,
        }
    }

    /// A gate with the definition's timeout.
    pub fn new(definition: &Definition, settle: Duration, needs_health: bool) -> Self {
        Self {
            settle,
            needs_health,
            timeout: definition.timeout().unwrap_or(DEFAULT_TIMEOUT),
        }
    }
}
