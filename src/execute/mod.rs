//! Carries plans out. This is the only stage that changes the node.
//!
//! A run gives each entry its turn, and hands the operations to a `Performer`. `live` performs them
//! on a host. `rehearsal` only assumes that they succeed, and that is check mode.

mod attempt;
mod context;
mod event;
mod failure;
mod handlers;
mod interrupt;
mod live;
mod locks;
mod machine;
mod performer;
mod recover;
mod rehearsal;
mod run;
mod runs;
pub mod schedule;
mod step;
mod troubles;
mod turn;

pub use context::Caller;
pub use event::{Completion, Event, Finished, Listener, Pull};
pub use interrupt::Interrupt;
pub use locks::{await_entries, lock_run};
pub use runs::{Forecast, Orders, apply, forecast, heal_services, obey, store_edits};
