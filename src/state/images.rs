//! What is remembered about images. These types are stored as they are.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;

use chrono::{DateTime, Utc};
use serde::{Deserialize, Serialize};

/// An image's name for which the registry has been asked, and that must not move yet.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Staging {
    /// The name, as definitions write it.
    pub reference: String,
    /// The same in full, as the engine has it.
    pub names: BTreeSet<String>,
    /// The ID of the image that the name keeps meaning.
    pub in_effect: String,
    /// The ID of the newer image. `None` until the pull has ended and the name is back in its
    /// place.
    pub newer: Option<String>,
}

/// The images and log files that this program has used, which are all that `prune` may remove.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Ledger {
    /// By ID.
    pub images: BTreeMap<String, UsedImage>,
    /// The ID of the image that each entry was last made from, or was to be. After a failure its file
    /// may still want that, and no registry may have it.
    pub last_tried: BTreeMap<String, String>,
    /// The images that the daemon has taken and that have no verdict yet, by name. A kill must not lose the way back
    /// for the name.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub on_trial: BTreeMap<String, Staging>,
    /// Each with the name of its entry.
    pub logs: BTreeMap<PathBuf, String>,
    /// The values that the containers of each name have been given. Their log outlives them, and
    /// `logs` masks these in it.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub logged_values: BTreeMap<String, Vec<String>>,
}

/// What is known of an image that was used.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct UsedImage {
    /// Its names in definitions. Any other was given to it by somebody who wants it.
    pub references: BTreeSet<String>,
    /// The digests by which a registry may serve this very image.
    pub digests: BTreeSet<String>,
    /// When it was first staged on this node.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub known_since: Option<DateTime<Utc>>,
    /// Whether it has failed when the daemon took it.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub is_rejected: bool,
}
