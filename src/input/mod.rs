//! Files to typed, validated steps. It needs no Podman, systemd or root, and reports every mistake
//! at once.
//!
//! [`load`] finds the steps (`layout`), reads each file (`source`), applies `overrides`, checks
//! each definition (`rules`, `resources`, `habits`) and then what joins them (`links`).
//! `quadlet` and `compose` read those formats. Diagnostics quote only what `safe_words` allows.

mod boot_order;
mod compose;
pub mod diagnostic;
pub mod excerpt;
mod habits;
mod idle_keys;
mod layout;
mod links;
mod load;
mod options_file;
mod overrides;
mod quadlet;
mod reader;
mod resources;
mod review;
mod rootless;
mod rules;
pub mod safe_words;
mod selection;
mod source;
mod suggestions;
#[cfg(test)]
mod tests;

pub use compose::{is_meant as is_project, is_project_dir};
#[cfg(test)]
pub use load::load_with;
pub use load::{Loaded, default_flavor, defines, file_digest, has_files, load};
pub use options_file::OptionsFile;
pub use overrides::Override;
pub use selection::Selection;
