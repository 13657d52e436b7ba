//! What a container must show before a run relies on it.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::definition::Definition;
use super::options::{Limit, Options};

/// How long a container has to become healthy, unless its definition says otherwise.
const DEFAULT_TIMEOUT: Limit = Limit::After(Duration::from_secs(300));

/// How long a container must stay up if nothing watches it afterwards.
pub const START_SETTLE: Duration = Duration::from_secs(1);
/// The same for a replacement, which later entries wait for.
const REPLACEMENT_SETTLE: Duration = Duration::from_millis(250);
/// How long a run waits to learn whether an old version is healthy again.
const RETURN_TIMEOUT: Duration = Duration::from_secs(30);
/// The default of `--probation`.
pub const PROBATION: Duration = Duration::from_secs(10);

/// The conditions that a container must meet after a start.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Gate {
    /// How long it must stay up.
    pub settle: Duration,
    /// Whether it must pass its healthcheck, if it has one.
    pub needs_health: bool,
    /// How long it has to become healthy.
    pub timeout: Limit,
    /// How long a replacement must go on working once it has passed.
    #[serde(default, skip_serializing_if = "Duration::is_zero")]
    pub probation: Duration,
    /// Whether it fails its probation by turning unhealthy.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub must_keep_health: bool,
    /// Whether an exit with 0 is a failure too, although its restart policy lets it end.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub must_keep_running: bool,
}

impl Gate {
    /// It must stay up for this long.
    pub fn running(settle: Duration) -> Self {
        Self {
            settle,
            needs_health: false,
            timeout: DEFAULT_TIMEOUT,
            probation: Duration::ZERO,
            must_keep_health: false,
            must_keep_running: false,
        }
    }

    /// A gate with the definition's timeout.
    pub fn new(definition: &Definition, settle: Duration, needs_health: bool) -> Self {
        Self {
            needs_health,
            timeout: definition.timeout().unwrap_or(DEFAULT_TIMEOUT),
            ..Self::running(settle)
        }
    }

    /// What the old version must show when a replacement with this gate has gone back. The report
    /// waits for that, and nothing else does.
    pub fn for_return(self) -> Self {
        let timeout = self
            .timeout
            .duration()
            .map_or(RETURN_TIMEOUT, |it| it.min(RETURN_TIMEOUT));
        Self {
            needs_health: self.needs_health,
            timeout: Limit::After(timeout),
            ..Self::running(self.settle)
        }
    }

    /// The gate after a first start, a repair or a handler.
    pub fn of_start(definition: &Definition, options: &Options, needs_health: bool) -> Self {
        let settle = settle(definition, options).unwrap_or(START_SETTLE);
        Self::new(definition, settle, needs_health)
    }

    /// The gate and the probation of a replacement.
    pub fn of_replacement(definition: &Definition, options: &Options, needs_health: bool) -> Self {
        let settle = settle(definition, options).unwrap_or(REPLACEMENT_SETTLE);
        let own = definition.settings.probation;
        Self {
            probation: own.map_or(options.probation, |span| span.0),
            ..Self::new(definition, settle, needs_health)
        }
    }
}

fn settle(definition: &Definition, options: &Options) -> Option<Duration> {
    let own = definition.settings.settle;
    own.map(|span| span.0).or(options.settle)
}
