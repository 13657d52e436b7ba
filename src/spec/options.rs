//! How a step is applied. Stored with the step, so that the daemon can heal it the same way.

use std::path::PathBuf;
use std::time::Duration;

use clap::ValueEnum;
use serde::{Deserialize, Serialize};

use super::gate::{PROBATION, START_SETTLE};
use crate::compat::config_hash::EdpmRelease;
use crate::compat::flavor::{Flavor, FlavorName};
use crate::spec::realm::{Realm, SYSTEM_LOG_DIR};

/// How long something may take.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(untagged)]
pub enum Limit {
    /// It may take as long as it needs.
    None,
    /// Its time is up after this long.
    After(Duration),
}

impl Limit {
    /// The limit that a timeout stands for. Zero means none, as it does for Podman and systemd.
    pub fn from_timeout(timeout: Duration) -> Self {
        if timeout.is_zero() {
            Self::None
        } else {
            Self::After(timeout)
        }
    }

    /// The time allowed, if there is a limit.
    pub fn duration(self) -> Option<Duration> {
        match self {
            Self::None => None,
            Self::After(duration) => Some(duration),
        }
    }
}

/// The choices that hold for a whole step. Each comes from the flag of the same name.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Options {
    pub flavor: FlavorName,
    /// How many entries run at once.
    pub concurrency: usize,
    pub strategy: Strategy,
    /// Whether to carry on after a failure.
    pub keep_going: bool,
    /// Whether queued handlers run even after a failure.
    pub force_handlers: bool,
    /// Whether containers whose files are gone are removed.
    pub clean_orphans: bool,
    /// Whether an empty directory may remove all of its step's containers.
    pub allow_empty: bool,
    /// Whether a container that something else manages may be replaced for its name.
    pub take_over: bool,
    /// Whether a change to a container's mounted configuration replaces it.
    pub config_hash: bool,
    /// Whether new containers carry their whole definition in a label, as the original's do.
    pub legacy_labels: bool,
    /// Whose config hash to reproduce, for the edpm flavor.
    pub edpm_release: EdpmRelease,
    pub healthcheck_disabled: bool,
    pub keep_legacy_timers: bool,
    /// The directory of containers' log files.
    pub log_path: PathBuf,
    /// The bytes at which a log file starts anew, unless its definition says otherwise.
    pub log_max_size: Option<i64>,
    pub rerun: Rerun,
    pub wait: Wait,
    /// How long a container must stay up at its gate. `None` leaves that to [`Gate`](super::gate::Gate).
    pub settle: Option<Duration>,
    /// How long a replacement is watched after its gate, while its old container is kept.
    pub probation: Duration,
    /// Whether the old container comes back when its replacement fails.
    pub rollback: bool,
    pub on_new_image: OnNewImage,
    pub on_other_config_id: OnOtherConfigId,
    pub on_timeout: OnTimeout,
    pub on_restart_never: OnRestartNever,
    /// The exit codes that count as a job's success. If there are any, detached jobs are awaited.
    pub valid_exit_codes: Vec<u8>,
    /// How often a failed entry is tried again, unless it says otherwise.
    pub retries: u32,
    pub retry_sleep: Duration,
    /// As given and as stored. [`Options::job_limit`] says what it means.
    pub job_timeout: Duration,
    /// As given and as stored. [`Options::exec_limit`] says what it means.
    pub exec_timeout: Duration,
    pub pull_retries: u32,
    pub pull: PullPolicy,
    /// Whether a failure undoes all that the run has changed.
    pub atomic: bool,
    /// How many generations are kept.
    pub keep_generations: usize,
    /// The command that is told of events, if there is one.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub alert: Vec<String>,
    /// When the daemon asks the registry for newer images, as a calendar event.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub follow: Option<String>,
    /// How long this node must have known such an image before the daemon takes it.
    #[serde(skip_serializing_if = "Duration::is_zero")]
    pub min_age: Duration,
}

// The variants below have no doc comments, because clap would print them in `--help`.

/// Whether an entry with `after` also waits for every lower order (`Linear`) or not (`Free`).
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ValueEnum)]
#[serde(rename_all = "snake_case")]
pub enum Strategy {
    Linear,
    Free,
}

/// Which jobs and execs run again although nothing about them has changed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ValueEnum)]
#[serde(rename_all = "snake_case")]
pub enum Rerun {
    None,
    Execs,
    All,
}

/// What a new container must reach. `Auto` asks for health if the old container was healthy.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ValueEnum)]
#[serde(rename_all = "snake_case")]
pub enum Wait {
    Auto,
    Running,
    Healthy,
}

/// What to do when a tag has come to mean another image.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ValueEnum)]
#[serde(rename_all = "snake_case")]
pub enum OnNewImage {
    Replace,
    Report,
}

/// What to do when another step's container holds a wanted name.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ValueEnum)]
#[serde(rename_all = "snake_case")]
pub enum OnOtherConfigId {
    Conflict,
    Replace,
}

/// What to do when a job or an exec outlasts the run's limit.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ValueEnum)]
#[serde(rename_all = "snake_case")]
pub enum OnTimeout {
    Fail,
    Warn,
}

/// What to do with a job that has a `restart` key. `Create` leaves its start to somebody else.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ValueEnum)]
#[serde(rename_all = "snake_case")]
pub enum OnRestartNever {
    Run,
    Create,
}

/// Which images a run fetches.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ValueEnum)]
#[serde(rename_all = "snake_case")]
pub enum PullPolicy {
    Missing,
    Newer,
    Never,
}

/// The number of CPUs that this process may use, from 2 to 8.
fn default_concurrency() -> usize {
    // The standard library's count reads the mount table, which takes milliseconds on a full node.
    match rustix::thread::sched_getaffinity(None) {
        Ok(cpus) => (cpus.count() as usize).clamp(2, 8),
        Err(_) => 2,
    }
}

/// The system's defaults. Options that may shape a container start from [`Options::default_in`].
impl Default for Options {
    fn default() -> Self {
        Self {
            flavor: FlavorName::Tripleo,
            concurrency: default_concurrency(),
            strategy: Strategy::Linear,
            keep_going: false,
            force_handlers: false,
            clean_orphans: true,
            allow_empty: false,
            take_over: false,
            config_hash: false,
            legacy_labels: false,
            edpm_release: EdpmRelease::Any,
            healthcheck_disabled: false,
            keep_legacy_timers: false,
            log_path: PathBuf::from(SYSTEM_LOG_DIR),
            log_max_size: None,
            rerun: Rerun::None,
            wait: Wait::Auto,
            settle: None,
            probation: PROBATION,
            rollback: true,
            on_new_image: OnNewImage::Replace,
            on_other_config_id: OnOtherConfigId::Conflict,
            on_timeout: OnTimeout::Fail,
            on_restart_never: OnRestartNever::Run,
            valid_exit_codes: Vec::new(),
            retries: 0,
            retry_sleep: Duration::from_secs(30),
            job_timeout: Duration::from_secs(600),
            exec_timeout: Duration::from_secs(600),
            pull_retries: 3,
            pull: PullPolicy::Missing,
            atomic: false,
            keep_generations: 10,
            alert: Vec::new(),
            follow: None,
            min_age: Duration::ZERO,
        }
    }
}

impl Options {
    /// The defaults in a realm, which has its own place for logs.
    pub fn default_in(realm: &Realm) -> Self {
        Self {
            log_path: PathBuf::from(&realm.log_dir),
            ..Self::default()
        }
    }

    /// The defaults that deployments made for the original rely on.
    pub fn compat(flavor: FlavorName) -> Self {
        Self {
            flavor,
            on_restart_never: match flavor {
                FlavorName::Tripleo | FlavorName::Plain => OnRestartNever::Run,
                FlavorName::Edpm => OnRestartNever::Create,
            },
            rerun: Rerun::All,
            wait: Wait::Running,
            settle: Some(START_SETTLE),
            probation: Duration::ZERO,
            rollback: false,
            on_new_image: OnNewImage::Report,
            on_other_config_id: OnOtherConfigId::Replace,
            on_timeout: OnTimeout::Warn,
            ..Self::default()
        }
    }

    /// The conventions of the chosen flavor.
    pub fn flavor(&self) -> &'static Flavor {
        self.flavor.table()
    }

    /// How long a run waits for a job that has no `timeout` of its own. Where outlasting that is
    /// only warned of, zero does no harm, and means what the roles' zero retries do: not to wait.
    pub fn job_limit(&self) -> Limit {
        match self.on_timeout {
            OnTimeout::Fail => Limit::from_timeout(self.job_timeout),
            OnTimeout::Warn => Limit::After(self.job_timeout),
        }
    }

    /// How long a run waits for an exec that has no `timeout` of its own.
    pub fn exec_limit(&self) -> Limit {
        Limit::from_timeout(self.exec_timeout)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_job_is_not_waited_for_at_zero_where_that_only_warns() {
        let options = Options {
            job_timeout: Duration::ZERO,
            ..Options::compat(FlavorName::Tripleo)
        };
        assert_eq!(options.job_limit().duration(), Some(Duration::ZERO));
    }

    #[test]
    fn a_timeout_of_zero_is_no_limit() {
        let options = Options {
            job_timeout: Duration::ZERO,
            exec_timeout: Duration::from_millis(1),
            ..Options::default()
        };
        assert_eq!(options.job_limit().duration(), None);
        assert_eq!(
            options.exec_limit().duration(),
            Some(Duration::from_millis(1))
        );
    }
}
