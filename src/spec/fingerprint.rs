//! What shapes a container, as one digest. Containers carry it in a label, so the recipe never changes.

use std::collections::BTreeMap;

use chrono::{DateTime, Utc};
use serde_json::json;
use sha2::{Digest, Sha256};

use super::definition::Definition;
use super::options::Options;

pub const PREFIX: &str = "sha256:";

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
    pub config_hash: Option<Content>,
    /// The variables that the env files set.
    pub environment: BTreeMap<String, String>,
    /// Why the container could not be made now. An earlier job may yet put that right.
    pub problems: Vec<String>,
}

impl Inputs {
    /// Everything beside the definition and the config hash that goes into a fingerprint.
    pub fn digests(&self, definition: &Definition, options: &Options) -> BTreeMap<String, String> {
        let files = self
            .files
            .iter()
            .map(|(name, content)| (name.clone(), content.digest.clone()));
        let disabled = options.healthcheck_disabled && definition.settings.healthcheck.is_active();
        files
            .chain(disabled.then(|| ("--healthcheck-disabled".to_owned(), "true".to_owned())))
            .collect()
    }
}

pub fn fingerprint(
    definition: &Definition,
    digests: &BTreeMap<String, String>,
    config_hash: Option<&str>,
) -> String {
    let settings = &definition.settings;
    let recipe = json!([
        1,
        settings.canonical(|key| settings.is_shaped_by(key)),
        digests,
        config_hash
    ]);
    format!("{PREFIX}{}", sha256(recipe.to_string()))
}

pub fn sha256(bytes: impl AsRef<[u8]>) -> String {
    hex(&Sha256::digest(bytes))
}

pub fn hex(bytes: &[u8]) -> String {
    bytes
        .iter()
        .flat_map(|byte| [byte >> 4, byte & 15])
        .filter_map(|digit| char::from_digit(digit.into(), 16))
        .collect()
}
