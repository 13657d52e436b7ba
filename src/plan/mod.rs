//! Says what must change, why, and by which operations. Nothing here does I/O.
//!
//! `decide` gives an entry a typed change and a reason, and `lower` turns that into a [`Plan`] of
//! operations. Both ask the entry's `driver` about its format. `replacement` is the state machine
//! of a transaction, and `effect` says what each operation does to a snapshot.

mod action;
pub mod addresses;
pub mod allowance;
mod cause;
pub mod command;
mod decide;
pub mod driver;
pub mod effect;
mod entry_plan;
pub mod healing;
pub mod held_back;
pub mod holds;
pub mod inventory;
mod lost_swaps;
mod lower;
pub mod operation;
pub mod orphans;
pub mod prune;

mod reason;
pub mod records;
pub mod recovery;

pub mod removal;
pub mod replacement;
pub mod resource_orphans;
pub mod rollback;
pub mod sequence;
mod sharing;
pub mod stand_ins;
pub mod step_record;
pub mod strays;
mod swap_containers;
pub mod targets;
mod versions;
pub mod walk;

pub use action::Action;
pub use cause::Cause;
pub use decide::{Trigger, wanted_revision};
pub use entry_plan::{Comparison, Plan, Proof, Stage, Summary, Work};
pub use lower::{Position, plan_entry, refuse, skipped_entry};
pub use reason::Reason;
