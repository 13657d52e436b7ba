//! What shapes a container, as one digest.
//!
//! Containers carry it in a label, so the recipe never changes.

use std::collections::BTreeMap;

use chrono::{DateTime, Utc};
use serde_json::json;
use sha2::{Digest, Sha256};

use super::definition::{Definition, Spec};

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

/// The digest of everything that shapes a container. `digests` are those of its files.
pub fn fingerprint(
    definition: &Definition,
    digests: &BTreeMap<String, String>,
    config_hash: Option<&str>,
) -> String {
    let settings = &definition.settings;
    let recipe = match &definition.spec {
        Spec::Settings => {
            let shaping_keys = settings.canonical(|key| settings.is_shaped_by(key));
            json!([RECIPE_VERSION, shaping_keys, digests, config_hash])
        }
        Spec::Quadlet(it) => json!([it.file_name, it.shape(), digests, config_hash]),
        Spec::Resource(resource) => return resource.fingerprint(),
    };
    format!("{PREFIX}{}", sha256(recipe.to_string()))
}

/// The SHA-256 digest of `bytes`, in hexadecimal.
pub fn sha256(bytes: impl AsRef<[u8]>) -> String {
    hex::encode(Sha256::digest(bytes))
}
