//! A node in memory, for tests on tokio's paused clock. `host::contract` keeps it true to the real
//! one.
//!
//! A [`Node`] is the machine, and has the test's controls. A [`Process`] is one run of this program
//! on it, and has the faults. What containers do is written in the language of [`script`].
//!
//! It has no threads, no tasks and no randomness. What happens by itself waits in a queue, and
//! each call first catches up with the clock. Calls take no time: a container stops at once,
//! whatever its grace period.

mod containers;
mod data;
mod engine;
mod files;
mod images;
mod init;
mod inspectors;
mod node;
mod process;
mod quadlet;
mod resources;
pub mod script;
mod store;
mod tests;
mod traffic;
mod unit_file;
mod units;
mod world;

pub use inspectors::ContainerView;
pub use node::{Damage, Node};
pub use process::{Fault, Process};
pub use quadlet::MemoryGenerator;
pub use world::{Action, ImageSpec};
