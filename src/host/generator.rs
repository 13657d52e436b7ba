//! The programs that know what a Quadlet file means. Asking them changes nothing, and needs no
//! root.

use std::collections::BTreeMap;
use std::path::PathBuf;

use super::Result;
use crate::spec::quadlet::Files;

/// What the generator has made of some files. Paths in it are as if they were installed.
#[derive(Default)]
pub struct Generated {
    /// Each unit's name and text, by the name of its Quadlet file.
    pub units: BTreeMap<String, (String, String)>,
    /// Why a file has no unit, by its name.
    pub refusals: BTreeMap<String, String>,
}

/// For each section of a unit, its keys. The flag says that a key takes a boolean.
pub type KnownKeys = BTreeMap<String, BTreeMap<String, bool>>;

/// Podman's generator, with systemd and Podman for what that lets through.
pub trait Generator {
    /// Tries files on a copy. `None` if there is no generator.
    fn generate(&self, files: &Files) -> Result<Option<Generated>>;

    /// The directories in which it finds files on this node, in its order.
    fn search_path(&self) -> Vec<PathBuf>;

    /// The keys that systemd knows. `None` if it cannot be asked.
    fn known_keys(&self) -> Option<&KnownKeys>;

    /// Whether `podman run` is known not to have this flag.
    fn lacks_flag(&self, flag: &str) -> bool;
}
