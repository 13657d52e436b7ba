//! The daemon's passes: which steps follow their files, which are only healed, and what must wait.

mod memory;
mod scope;
mod supervisor;

pub use scope::{DaemonMode, Scope};
pub use supervisor::{Pass, Supervisor};
