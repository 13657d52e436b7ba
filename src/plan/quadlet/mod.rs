//! What is particular to Quadlet units, for the rest of the planner.
//!
//! `files` says what to install, `drift` how the node differs from a revision, and `removal` what
//! goes with a unit. `decide`, `lower`, `replacement` and `command` each have a file that uses
//! them.

pub mod drift;
pub mod files;
pub mod removal;
