//! What shapes a container, as one digest.
//!
//! Containers carry it in a label, so the recipe never changes.

use std::collections::BTreeMap;

use chrono::{DateTime, Utc};
use serde_json::json;
use sha2::{Digest, Sha256};

use super::definition::Definition;
use super::options::Options;

/// Starts every fingerprint, which tells it from a legacy label.
pub const PREFIX: &str = "sha256:";

const RECIPE_VERSION: u32 = 1;

/// The content of a file or a tree on the host.
#[derive(Clone, Debug, PartialEq)]
pub struct Content {
    pub digest: String,
    /// When its newest file was written.
    pub modified: DateTime<Utc>,
}

/// What a definition takes from the host's files.
#[derive(Clone, Debug, Default)]
pub struct Inputs {
    /// Env files and watched paths, under names such as `watch /etc/app`.
    pub files: BTreeMap<String, Content>,
    /// The hash of the mounted configuration, with `--config-hash`.
    pub config_hash: Option<Content>,
    /// The variables that the env files set.
    pub environment: BTreeMap<String, String>,
    /// Why the container could not be made now. An earlier job may yet put that right.
    pub problems: Vec<String>,
}

impl Inputs {
    /// Everything beside the definition and the config hash that goes into a fingerprint.
    pub fn digests(&self, definition: &Definition, options: &Options) -> BTreeMap<String, String> {
        let mut digests = BTreeMap::new();
        for (name, content) in &self.files {
            digests.insert(name.clone(), content.digest.clone());
        }
        if options.healthcheck_disabled && definition.settings.healthcheck.is_active() {
            digests.insert("--healthcheck-disabled".to_owned(), "true".to_owned());
        }
        digests
    }
}

/// The digest of everything that shapes a container. `digests` comes from [`Inputs::digests`].
pub fn fingerprint(
    definition: &Definition,
    digests: &BTreeMap<String, String>,
    config_hash: Option<&str>,
) -> String {
    let settings = &definition.settings;
    let shaping_keys = settings.canonical(|key| settings.is_shaped_by(key));
    let recipe = json!([RECIPE_VERSION, shaping_keys, digests, config_hash]);
    format!("{PREFIX}{}", sha256(recipe.to_string()))
}

/// The SHA-256 digest of `bytes`, in hexadecimal.
pub fn sha256(bytes: impl AsRef<[u8]>) -> String {
    hex(&Sha256::digest(bytes))
}

/// Two lower-case hexadecimal digits for each byte.
pub fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}
