//! One entry of a step, validated.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::options::{Limit, Options};
use super::settings::Settings;
use super::values::{Restart, Verb, When};

/// The original's stop timeout for services.
const DEFAULT_GRACE: Duration = Duration::from_secs(42);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, strum::Display)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Kind {
    Service,
    Job,
    Exec,
    Restart,
    Reload,
    Flush,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Definition {
    pub name: String,
    /// After overrides, and without the config hash variable.
    pub settings: Settings,
    /// The config hash that the file itself carries: the original wrote it there.
    pub declared_hash: Option<String>,
    /// The services that `after` leads to, directly or through jobs.
    pub boot_after: Vec<String>,
    /// Identifies what the file says, before overrides. A hold lasts until this changes.
    pub file_digest: String,
    pub overridden: bool,
    /// The keys and variables that overrides have changed. Release 1.0 did not store them.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub overridden_keys: Vec<String>,
    /// The file as a Python literal, in the order written. Kept only for `--legacy-labels`.
    pub as_written: Option<String>,
}

impl Settings {
    pub fn kind(&self) -> Kind {
        match (self.action, self.restart) {
            (Some(Verb::Exec), _) => Kind::Exec,
            (Some(Verb::Restart), _) => Kind::Restart,
            (Some(Verb::Reload), _) => Kind::Reload,
            (Some(Verb::Flush), _) => Kind::Flush,
            (_, Some(Restart::Always)) => Kind::Service,
            _ => Kind::Job,
        }
    }

    pub fn is_detached(&self) -> bool {
        self.detach.unwrap_or(true)
    }
}

impl Definition {
    pub fn kind(&self) -> Kind {
        self.settings.kind()
    }

    pub fn is_container(&self) -> bool {
        matches!(self.kind(), Kind::Service | Kind::Job)
    }

    pub fn is_handler(&self) -> bool {
        self.settings.handler || !self.settings.listen.is_empty()
    }

    pub fn hears(&self, topic: &str) -> bool {
        self.is_handler()
            && (self.name == topic || self.settings.listen.iter().any(|heard| heard == topic))
    }

    /// Whether it is a rescue or a clean-up.
    pub fn is_conditional(&self) -> bool {
        self.settings
            .after
            .0
            .iter()
            .any(|dependency| matches!(dependency.when, When::Failure | When::Always))
    }

    pub fn image(&self) -> Option<&str> {
        self.settings
            .image
            .as_ref()
            .filter(|_| self.is_container())
            .map(|image| image.0.as_str())
    }

    /// The container that an exec, a restart or a reload acts on.
    pub fn target(&self) -> Option<&str> {
        match self.kind() {
            Kind::Exec => self.settings.command.0.first().map(String::as_str),
            Kind::Restart | Kind::Reload => {
                self.settings.target.as_ref().map(|name| name.0.as_str())
            }
            _ => None,
        }
    }

    pub fn is_detached(&self) -> bool {
        self.settings.is_detached()
    }

    /// Whether a run waits for this job and checks its exit code.
    pub fn is_awaited(&self, options: &Options) -> bool {
        !self.is_detached() || !options.valid_exit_codes.is_empty()
    }

    pub fn accepts_exit_code(&self, code: i32, options: &Options) -> bool {
        let from_options = if self.kind() == Kind::Job {
            &options.valid_exit_codes[..]
        } else {
            &[]
        };
        let codes = [&self.settings.exit_codes[..], from_options]
            .into_iter()
            .find(|codes| !codes.is_empty());
        codes
            .unwrap_or(&[0])
            .iter()
            .any(|valid| i32::from(*valid) == code)
    }

    /// The entry's own time limit, or `None` if it has no `timeout` key.
    ///
    /// `timeout: 0` gives `Some(Limit::None)`, which also lifts the run's limit for this entry.
    #[expect(dead_code, reason = "the executor still reads the raw timeouts")]
    pub fn timeout(&self) -> Option<Limit> {
        let span = self.settings.timeout?;
        Some(Limit::from_timeout(span.0))
    }

    pub fn grace_seconds(&self) -> u64 {
        self.settings
            .stop_grace_period
            .map_or(DEFAULT_GRACE, |span| span.0)
            .as_secs_f64()
            .ceil() as u64
    }
}
