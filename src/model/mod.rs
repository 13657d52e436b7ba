//! The vocabulary that every stage and adapter shares. Nothing here does I/O.

pub mod blueprint;
pub mod container;
pub mod definition;
pub mod fingerprint;
pub mod flavor;
pub mod graph;
pub mod keys;
pub mod options;
pub mod record;
pub mod report;
pub mod secrets;
pub mod settings;
pub mod snapshot;
pub mod status;
pub mod step;
pub mod unit;
pub mod values;
