//! The daemon's passes: which steps follow their files, which are only healed, and what must wait.

mod following;
mod memory;
mod mounts;
mod pass;
mod scope;
mod supervisor;
mod vigil;

pub use pass::Pass;
pub use scope::{DaemonMode, Scope};
pub use supervisor::Supervisor;
