//! How a step is applied. Stored with the step, so that the daemon can heal it the same way.

use std::path::PathBuf;
use std::time::Duration;

use clap::ValueEnum;
use serde::{Deserialize, Serialize};

use crate::compat::flavor::{Flavor, FlavorName};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Options {
    pub flavor: FlavorName,
    pub concurrency: usize,
    pub strategy: Strategy,
    pub keep_going: bool,
    pub force_handlers: bool,
    pub clean_orphans: bool,
    pub allow_empty: bool,
    pub take_over: bool,
    pub config_hash: bool,
    pub legacy_labels: bool,
    pub healthcheck_disabled: bool,
    pub log_path: PathBuf,
    pub rerun: Rerun,
    pub wait: Wait,
    pub settle: Duration,
    pub rollback: bool,
    pub on_new_image: OnNewImage,
    pub on_other_config_id: OnOtherConfigId,
    pub on_timeout: OnTimeout,
    pub valid_exit_codes: Vec<u8>,
    pub retries: u32,
    pub retry_sleep: Duration,
    pub job_timeout: Duration,
    pub exec_timeout: Duration,
    pub pull_retries: u32,
}

macro_rules! option_values {
    ($($name:ident { $($variant:ident),* })*) => {$(
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ValueEnum)]
        #[serde(rename_all = "snake_case")]
        pub enum $name { $($variant),* }
    )*};
}

option_values! {
    Strategy { Linear, Free }
    Rerun { None, Execs, All }
    Wait { Auto, Running, Healthy }
    OnNewImage { Replace, Report }
    OnOtherConfigId { Conflict, Replace }
    OnTimeout { Fail, Warn }
}

impl Default for Options {
    fn default() -> Self {
        Self {
            flavor: FlavorName::Tripleo,
            // The standard library's count reads the mount table, which on a full node takes milliseconds.
            concurrency: rustix::thread::sched_getaffinity(None)
                .map_or(2, |cpus| cpus.count() as usize)
                .clamp(2, 8),
            strategy: Strategy::Linear,
            keep_going: false,
            force_handlers: false,
            clean_orphans: true,
            allow_empty: false,
            take_over: false,
            config_hash: false,
            legacy_labels: false,
            healthcheck_disabled: false,
            log_path: PathBuf::from("/var/log/containers/stdouts"),
            rerun: Rerun::None,
            wait: Wait::Auto,
            settle: Duration::from_secs(1),
            rollback: true,
            on_new_image: OnNewImage::Replace,
            on_other_config_id: OnOtherConfigId::Conflict,
            on_timeout: OnTimeout::Fail,
            valid_exit_codes: Vec::new(),
            retries: 0,
            retry_sleep: Duration::from_secs(30),
            job_timeout: Duration::from_secs(600),
            exec_timeout: Duration::from_secs(600),
            pull_retries: 3,
        }
    }
}

impl Options {
    /// The defaults that deployments made for the original rely on.
    pub fn compat() -> Self {
        Self {
            rerun: Rerun::All,
            wait: Wait::Running,
            rollback: false,
            on_new_image: OnNewImage::Report,
            on_other_config_id: OnOtherConfigId::Replace,
            on_timeout: OnTimeout::Warn,
            ..Self::default()
        }
    }

    /// Whether the two would make the same containers of the same files, and keep the same ones.
    pub fn has_same_outcome(&self, other: &Self) -> bool {
        let decisive = |it: &Self| {
            (
                it.flavor,
                it.healthcheck_disabled,
                it.log_path.clone(),
                it.legacy_labels,
                it.clean_orphans,
                it.on_new_image,
            )
        };
        decisive(self) == decisive(other)
    }

    pub fn flavor(&self) -> &'static Flavor {
        self.flavor.table()
    }
}
