//! A network, a volume or a secret as found on the node.

use std::path::PathBuf;

use chrono::{DateTime, Utc};

use super::container::Labels;
use crate::spec::names::label;
use crate::spec::resource::Resource;
use crate::spec::values::Sensitive;

/// A resource that the engine has.
#[derive(Clone, Debug)]
pub struct Existing {
    /// With all of its labels, and with what the engine chose for keys that were not set.
    pub resource: Resource,
    /// For a secret, this changes whenever the content may have.
    pub version: String,
    pub updated: DateTime<Utc>,
    /// A secret's value, where its driver lets that be read.
    pub content: Option<Sensitive>,
    /// Where a volume has its files.
    pub dir: Option<PathBuf>,
}

impl Existing {
    /// A resource that has no content, and whose version does not matter.
    pub fn new(resource: Resource) -> Self {
        Self {
            resource,
            version: String::new(),
            updated: DateTime::UNIX_EPOCH,
            content: None,
            dir: None,
        }
    }

    /// Its management labels.
    pub fn labels(&self) -> Labels {
        Labels::from_labels(self.resource.labels.0.clone())
    }

    /// The name of the entry that made it, if one did.
    pub fn entry(&self) -> Option<&String> {
        self.resource.labels.0.get(label::CONTAINER_NAME)
    }

    /// The name of the entry whose container it is for, if it is a copy.
    pub fn copy_for(&self) -> Option<&String> {
        self.resource.labels.0.get(label::COPY_FOR)
    }

    /// Whether it was made from a definition with this fingerprint.
    pub fn has_fingerprint(&self, fingerprint: &str) -> bool {
        self.labels().has_fingerprint(fingerprint)
    }
}
