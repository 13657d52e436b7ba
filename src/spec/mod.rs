//! What the user asks for, as typed values. Nothing here does I/O.

pub mod blueprint;
pub mod command_line;
pub mod compose;
pub mod copies;
pub mod definition;
pub mod entry_id;
pub mod fingerprint;
pub mod footprint;
pub mod gate;
pub mod graph;
pub mod keys;
pub mod names;
pub mod options;
pub mod quadlet;
pub mod realm;
pub mod resource;
pub mod revision;
mod search;
pub mod secrets;
pub mod settings;
pub mod start_first;
pub mod step;
pub mod unit_file;
pub mod values;
