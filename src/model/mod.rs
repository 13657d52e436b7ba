//! The types that several stages share. Nothing here does I/O.

pub mod record;
pub mod report;
pub mod snapshot;
pub mod status;
