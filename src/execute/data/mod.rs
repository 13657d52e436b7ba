//! Makes data a part of an update.
//!
//! ```text
//!            copy fails or is killed
//! Copying ─────────────────────────────> the part is deleted, and the users start again
//!    │ a job                 a service
//! Working ──────> Judging <──────────┘
//!    │ fails         ├─ all that is expected has come up ─> Standing
//!    └───────────────┴─ otherwise ─> Restoring ─> the newer data is set aside
//! ```
//!
//! Each stage is stored before its work begins, and that work can be done twice. So the guard, the guard at boot or
//! the next run ends whatever a kill has left. Three rules keep data and code together:
//!
//! - The copy is on disk before the new version has its name, so no boot starts that version on unsaved data.
//! - A failed replacement leaves its old version down, which so never sees the newer data.
//! - While data goes back, a boot starts none of its users, which may have either version then.

pub mod commands;
pub mod crossing;
pub mod forecast;
pub mod ledger;
mod restore;
mod survey;
pub mod take;
mod users;
pub mod verdict;
