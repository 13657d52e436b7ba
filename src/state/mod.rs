//! What the state directory remembers: revisions, generations, transactions, holds and history.
//!
//! These types, and those of `spec` inside them, are stored as they serialise. The fixtures in
//! `tests/fixtures` pin that shape. A new field needs a default; any other change needs a new
//! format, and a conversion in `migrate`.

mod alert;
pub mod archive;
mod contents;
pub mod directory;
pub mod generation;
pub mod history;
mod hold;
pub mod images;
mod incident;
mod item;
mod long_texts;
pub mod migrate;
mod notification;
mod record;
pub mod snapshots;
pub mod stacks;
#[cfg(test)]
mod tests;
mod transaction;

pub use alert::{Alert, AlertEvent};
pub use contents::State;
pub use hold::{HeldInputs, Hold, HoldReason, Holds};
pub use incident::{Incident, Refusal, Setback};
pub use item::{Edit, Item};
pub use notification::{Notice, Notification};
pub use record::{FrontEnd, KeptAddresses, LeftVolumes, Outcome, Record, StepRecord};
pub use transaction::{
    Former, Lead, Member, NetworkChange, Old, OwedStarts, Phase, Predecessor, QuadletChange,
    Transaction,
};
