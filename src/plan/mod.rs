//! Decides what must change, and why. Nothing here does I/O.
//!
//! `apply` asks [`decide`] again at each entry's turn, since an earlier job may have changed its inputs. A plan is that
//! same walk over a copy of the snapshot, on the assumption that everything succeeds.

mod decide;
mod decision;
pub mod describe;
pub mod holds;
mod needs_delete;
pub mod operation;
pub mod orphans;
pub mod removal;
mod simulate;
pub mod swaps;
#[cfg(test)]
mod tests;
pub mod walk;

pub use decide::{decide, replacement};
pub use decision::{Decision, UnitWork};
pub use simulate::{Plan, plan};
