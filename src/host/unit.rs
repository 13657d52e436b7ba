//! A container's unit as found on the node.

use std::path::PathBuf;

use serde::Serialize;

#[derive(Clone, Debug, Default)]
pub struct Unit {
    /// The unit file in `/etc/systemd/system`.
    pub text: Option<String>,
    pub enabled: bool,
    pub masked: bool,
    /// A file of the same name that systemd would load instead.
    pub outranked_by: Option<PathBuf>,
    pub has_legacy_timer: bool,
    /// A swap has saved the file for a rollback.
    pub has_saved_copy: bool,
    /// Whether systemd has a definition of it in memory, from any file.
    pub loaded: bool,
    pub state: UnitState,
    /// Automatic restarts since it was last started on purpose. Read only where it is needed.
    pub restarts: u32,
    /// How a failed unit came to fail, where systemd can tell.
    pub failure: Option<UnitFailure>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum UnitFailure {
    StartLimit,
    /// It was asked to stop, and its container then exited with an error code.
    WhileStopping,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, strum::Display)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum UnitState {
    #[default]
    Inactive,
    /// Starting, or queued to.
    Starting,
    Active,
    Stopping,
    /// Waiting for an automatic restart.
    Restarting,
    Failed,
}

impl UnitState {
    pub fn is_down(self) -> bool {
        matches!(self, Self::Inactive | Self::Failed)
    }
}
