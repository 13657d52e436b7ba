//! Carries plans out. This is the only stage that changes the node.
//!
//! A run gives each entry its turn, and hands the operations to a `Performer`. `live` performs them
//! on a host. `rehearsal` only assumes that they succeed, and that is check mode.

mod alerts;
mod apply;
mod attempt;
mod context;
pub mod data;
mod event;
mod failure;
mod forecast;
mod generations;
mod handlers;
mod incidents;
mod interrupt;
mod keeper;
mod keeping;
mod live;
mod locks;
mod machine;
mod performer;
mod plan_id;
mod probation;
mod probations;
mod recover;
mod rehearsal;
pub mod rollback;
mod run;
mod runs;
pub mod schedule;
mod slots;
mod step;
mod turn;

pub use alerts::Alerts;
pub use apply::{apply, apply_after, is_undo_owed, undo_killed_run};
pub use context::{Author, Caller};
pub use event::{Completion, Event, Finished, Listener, Pull, PullOutcome};
pub use forecast::{Forecast, forecast};
pub use interrupt::Interrupt;
pub use locks::{await_entries, lock_run};
pub use plan_id::plan_id;
pub use runs::{Orders, heal_services, pull, restore_inputs, run_command, store_edits};
