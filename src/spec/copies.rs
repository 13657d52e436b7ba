//! How a container gets its `files` and its declared secrets.
//!
//! Each reaches it through a Podman secret of its own, a *copy*. So an old container keeps its old
//! values whatever has become of the files and the secrets since.
//!
//! Any user can read a copy's name in `/proc`, so the content has no part in it. A secret's copies
//! are told apart by its version. A file's copy is needed only until its container is created, and
//! the next one takes its name.

use super::fingerprint::sha256;
use super::names::label;
use super::resource::{Resource, ResourceId, ResourceKind};
use super::revision::Revision;
use super::values::{Secret, Sensitive};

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
    pub content: Option<Sensitive>,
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
        let mut content = revision.contents.get(&secret_key(name)).cloned();
        let mut secret = written.clone();
        if let Some(content) = &mut content {
            if written.as_environment {
                drop_line_break(content);
            }
            secret.source = copy_name(revision, purpose_of(written, revision).as_bytes());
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
        let secret = Secret::as_file(&copy_name(revision, path.as_bytes()), path, file);
        found.push(Delivery { secret, content });
    }
    found
}

/// What tells one copy of a secret from another for the same entry.
pub fn purpose_of(written: &Secret, revision: &Revision) -> String {
    let version = revision.secrets.get(&written.source);
    format!("{written} {}", version.map_or("", String::as_str))
}

/// The name of an entry's copy that has this purpose.
pub fn copy_name(revision: &Revision, purpose: &[u8]) -> String {
    let digest = sha256([revision.name().as_bytes(), b"\0", purpose].concat());
    format!("cm-copy-{digest:.24}")
}

/// An editor ends a file with a line break, which is no part of a password in a variable. A value
/// of several lines, such as a certificate, keeps its own.
fn drop_line_break(value: &mut Sensitive) {
    let Some(line) = value.0.strip_suffix(b"\n") else {
        return;
    };
    let line = line.strip_suffix(b"\r").unwrap_or(line);
    if !line.is_empty() && !line.contains(&b'\n') {
        value.0.truncate(line.len());
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_variable_loses_only_the_break_that_ends_its_one_line() {
        for (value, expected) in [
            ("pw\n", "pw"),
            ("pw\r\n", "pw"),
            ("pw ", "pw "),
            ("\n", "\n"),
            ("a\nb\n", "a\nb\n"),
        ] {
            let mut found = Sensitive(value.into());
            drop_line_break(&mut found);
            assert_eq!(found.text(), expected);
        }
    }
}
