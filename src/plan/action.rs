//! The word for what is done to an entry.

use serde::Serialize;

use crate::spec::definition::Kind;

/// What is done to an entry. The serialised names are a public interface.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, strum::Display,
)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Action {
    #[default]
    None,
    Recover,
    Pull,
    Remove,
    Create,
    Replace,
    Adopt,
    UpdateUnit,
    Start,
    Stop,
    Run,
    Exec,
    /// For a job or an exec that an earlier run left running.
    Wait,
    Restart,
    Reload,
    Install,
    Reconnect,
    /// For any change by which an atomic run takes back its own.
    Undo,
    Conflict,
}

impl Action {
    /// What an entry of this kind does when it runs.
    pub fn for_kind(kind: Kind) -> Self {
        match kind {
            Kind::Service | Kind::Quadlet => Self::Start,
            Kind::Job => Self::Run,
            Kind::Exec => Self::Exec,
            Kind::Restart => Self::Restart,
            Kind::Reload => Self::Reload,
            Kind::Flush => Self::None,
            Kind::Network | Kind::Volume | Kind::Secret => Self::Create,
        }
    }
}
