//! The types that a definition's values take.
//!
//! Each reads itself from a tree and has one canonical spelling. Fingerprints and stored state are
//! made of those spellings, so they never change.

mod addresses;
mod calendar;
mod choices;
mod collections;
mod duration;
mod files;
mod mounts;
mod networking;
mod runtime;
mod scalars;
mod setting;

pub use addresses::*;
pub use calendar::*;
pub use choices::*;
pub use collections::*;
pub use duration::*;
pub use files::*;
pub use mounts::*;
pub use networking::*;
pub use runtime::*;
pub use scalars::*;
pub use setting::*;
