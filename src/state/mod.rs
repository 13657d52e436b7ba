//! What the state directory remembers: revisions, generations, intents, holds and history.
//!
//! The types here are those in memory. `format` has the stored ones, which never change shape.

pub mod archive;
mod contents;
pub mod directory;
mod format;
pub mod generation;
pub mod history;
mod hold;
pub mod images;
mod incident;
mod intent;
mod long_texts;
mod notification;
mod record;
pub mod stacks;
#[cfg(test)]
mod tests;

pub use contents::{Edit, State};
pub use hold::{Hold, HoldReason};
pub use incident::{Incident, Refusal, Setback};
pub use intent::{
    Former, Intent, Member, NetworkChange, Old, OwedStarts, Phase, Predecessor, QuadletChange,
};
pub use notification::{Notice, Notification};
pub use record::{FrontEnd, LeftVolumes, Outcome, Record, StepRecord};
