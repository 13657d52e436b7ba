//! How a container gets its `files` and its declared secrets.
//!
//! Each reaches it through a Podman secret of its own, a *copy*, which never changes. So an old
//! container keeps its old values whatever has become of the files and the secrets since.

use super::fingerprint::sha256;
use super::names::label;
use super::resource::{Resource, ResourceId, ResourceKind};
use super::revision::Revision;
use super::values::{Payload, Secret};

/// What starts the name of each item of `files` among a revision's digests and contents.
pub const FILE_PREFIX: &str = "file ";
/// The name of a secret's own value among its revision's contents.
pub const OWN_VALUE: &str = "value";

/// The name of an item of `files` among a revision's digests and contents.
pub fn file_key(path: &str) -> String {
    format!("{FILE_PREFIX}{path}")
}

/// The name of a secret's value among the contents of a revision that uses it.
pub fn secret_key(name: &str) -> String {
    format!("secret {name}")
}

/// A Podman secret that a container is made with.
pub struct Delivery {
    pub secret: Secret,
    /// What to put in it, if it is a copy.
    pub content: Option<Payload>,
}

impl Delivery {
    /// The Podman secret.
    pub fn id(&self) -> ResourceId {
        ResourceId::new(ResourceKind::Secret, &self.secret.source)
    }

    /// Whether it is a copy that must last as long as its container. Podman puts a file in place
    /// when it creates the container, and looks a variable up at each start.
    pub fn is_lasting_copy(&self) -> bool {
        self.content.is_some() && self.secret.as_environment
    }

    /// The copy, labelled as that of this entry.
    pub fn copy_for(&self, entry: &str) -> Resource {
        let mut copy = Resource::new(self.id());
        let labels = &mut copy.labels.0;
        labels.insert(label::COPY_FOR.to_owned(), entry.to_owned());
        copy
    }
}

/// All the secrets of a revision's container.
pub fn deliveries(revision: &Revision) -> Vec<Delivery> {
    [secret_deliveries(revision), file_deliveries(revision)]
        .into_iter()
        .flatten()
        .collect()
}

fn secret_deliveries(revision: &Revision) -> Vec<Delivery> {
    let mut found = Vec::new();
    for written in &revision.definition.settings.secrets {
        let name = &written.source;
        let content = revision.contents.get(&secret_key(name)).cloned();
        let mut secret = written.clone();
        if let Some(content) = &content {
            // The version is random, so the copy's name tells nothing of the value.
            let version = revision.secrets.get(name).map_or("", String::as_str);
            secret.source = copy_name(revision, &format!("{written} {version}"), content);
            secret.target.get_or_insert_with(|| name.clone());
        }
        found.push(Delivery { secret, content });
    }
    found
}

/// Those of its `files` alone.
pub fn file_deliveries(revision: &Revision) -> Vec<Delivery> {
    let mut found = Vec::new();
    for (path, file) in &revision.definition.settings.files.0 {
        let content = revision.contents.get(&file_key(path)).cloned();
        let name = copy_name(revision, path, &content.clone().unwrap_or_default());
        let secret = Secret::as_file(&name, path, file);
        found.push(Delivery { secret, content });
    }
    found
}

fn copy_name(revision: &Revision, purpose: &str, content: &Payload) -> String {
    let heading = format!("{}\0{purpose}\0", revision.name());
    let digest = sha256([heading.as_bytes(), &content.0].concat());
    format!("cm-copy-{digest:.24}")
}
