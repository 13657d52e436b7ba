//! Takes a snapshot of the node. Nothing here changes anything.

pub mod claims;
pub mod env_file;
pub mod health;
pub mod inputs;
mod links;
pub mod needs;
pub mod node;
pub mod projects;
pub mod quadlet;
pub mod renames;
pub mod rivals;
mod snapshot;

pub use links::{Address, addresses};
pub use snapshot::Snapshot;
