//! Resolves a definition into the revision that it is to be on this node.

use std::collections::BTreeMap;

use super::ownership::{Owner, owner};
use crate::host::container::{ConfigData, Container};
use crate::observe::Snapshot;
use crate::observe::inputs::{FormerHash, HEALTHCHECK_DISABLED, Inputs};
use crate::spec::copies::{FILE_PREFIX, secret_key};
use crate::spec::definition::Definition;
use crate::spec::fingerprint::fingerprint;
use crate::spec::revision::Revision;
use crate::spec::step::Step;

/// A definition, with what it is resolved against.
pub struct Resolver<'a> {
    pub step: &'a Step,
    pub definition: &'a Definition,
    pub inputs: &'a Inputs,
    pub snapshot: &'a Snapshot,
}

/// What the node has under a name: a fingerprint, and the revision on record for it.
type InEffect<'a> = (&'a String, Option<&'a Revision>);

impl<'a> Resolver<'a> {
    /// The revision.
    pub fn resolve(&self) -> Revision {
        let image = self.definition.image();
        let image_id = image.and_then(|image| self.snapshot.images.get(image));
        let computed = self.inputs.config_hash.as_ref();
        let is_readable = self.inputs.problems.is_empty();
        let mut revision = Revision {
            digests: self.inputs.digests(self.definition, &self.step.options),
            config_hash: self.config_hash(computed.map(|hash| hash.digest.clone())),
            is_hash_computed: self.step.options.config_hash && computed.is_some(),
            image_id: image_id.cloned().unwrap_or_default(),
            file_environment: is_readable.then(|| self.inputs.environment.clone()),
            contents: self.inputs.contents.clone(),
            ..Revision::unresolved(self.step, self.definition)
        };
        if self.definition.is_container() {
            self.add_secrets(&mut revision);
        } else if self.definition.quadlet().is_some() {
            // Its container gets each secret itself, and no copy.
            self.add_secrets(&mut revision);
            revision.contents.clear();
        }
        revision.fingerprint = revision.computed_fingerprint();
        if self.definition.resource().is_none() && self.definition.quadlet().is_none() {
            self.keep_fingerprint(&mut revision);
        }
        revision
    }

    /// Adds the version of each secret that it uses, and the value of each that is declared. A
    /// secret that is gone, or was made again with the same value, leaves its users as they are.
    fn add_secrets(&self, revision: &mut Revision) {
        let state = &self.snapshot.state;
        let record = state.record(&self.step.config_id, &self.definition.name);
        let applied = record.map(|record| &record.revision);
        for secret in &self.definition.settings.secrets {
            let name = &secret.source;
            let key = secret_key(name);
            let mut version = applied.and_then(|applied| applied.secrets.get(name));
            let mut value = applied.and_then(|applied| applied.contents.get(&key));
            if let Some(found) = self.snapshot.secret(name)
                && (value.is_none() || value != found.content.as_ref())
            {
                let is_declared =
                    found.entry().is_some() || self.snapshot.is_declared(&found.resource.id);
                version = Some(&found.version);
                value = found.content.as_ref().filter(|_| is_declared);
            }
            revision
                .secrets
                .extend(version.map(|version| (name.clone(), version.clone())));
            revision
                .contents
                .extend(value.map(|value| (key, value.clone())));
        }
    }

    /// An upgrade restarts nothing. So what an earlier release made of the same files keeps its
    /// fingerprint, until something changes.
    fn keep_fingerprint(&self, revision: &mut Revision) {
        let in_effect = self.in_effect();
        let mut fingerprints = in_effect.iter().map(|(found, _)| *found);
        if in_effect.is_empty() || fingerprints.any(|found| *found == revision.fingerprint) {
            return;
        }
        let with_images_entrypoint = Definition {
            settings: self.definition.settings.without_empty_entrypoint(),
            ..self.definition.clone()
        };
        let digests = &revision.digests;
        let hash = revision.config_hash.as_deref();
        let present = fingerprint(self.definition, digests, hash);
        let unheeded = fingerprint(&with_images_entrypoint, digests, hash);
        for (found, recorded) in &in_effect {
            let is_same = match recorded {
                _ if **found == present => true,
                None if **found == unheeded => true,
                Some(it) if it.edition < 2 && it.computed_fingerprint() == unheeded => true,
                // It has been kept before, and the record says for what.
                Some(recorded) if recorded.edition > 0 => {
                    recorded.computed_fingerprint() == present
                        || self.has_hash_of_release_1_0(recorded, digests)
                }
                _ => self.is_from_release_1_0(found, digests, recorded.is_some()),
            };
            if is_same {
                revision.fingerprint.clone_from(found);
                return;
            }
        }
    }

    fn in_effect(&self) -> Vec<InEffect<'a>> {
        let snapshot = self.snapshot;
        let name = &self.definition.name;
        if let Some(container) = snapshot.containers.get(name)
            && let ConfigData::Fingerprint(found) = &container.labels.config_data
            && owner(self.step, container, snapshot) == Owner::Us
        {
            let record = snapshot.record_of(container);
            return vec![(found, record.map(|record| &*record.revision))];
        }
        let records = snapshot.state.records_named(name);
        let revisions = records.map(|record| &*record.revision);
        revisions.map(|one| (&one.fingerprint, Some(one))).collect()
    }

    /// Whether release 1.0 would have given this fingerprint to the files as they are. Without its
    /// record, a key that it ignored may as well have been added since.
    fn is_from_release_1_0(
        &self,
        found: &str,
        digests: &BTreeMap<String, String>,
        has_record: bool,
    ) -> bool {
        let mut computed = self.inputs.config_hash.as_ref().map(|it| it.digest.clone());
        if let Some(former) = &self.inputs.former_hash {
            if self.has_missed_a_change(former) && self.step.options.config_hash {
                return false;
            }
            computed.clone_from(&former.digest);
        }
        let hash = self.config_hash(computed);
        let mut definition = self.definition.clone();
        let mut digests = digests.clone();
        if has_record && !self.is_edited_since_creation() {
            definition.settings = definition.settings.as_release_1_0_read_them();
            digests.retain(|name, _| !name.starts_with(FILE_PREFIX));
        }
        // Its roles gave `--healthcheck-disabled` where they now give `--keep-legacy-timers`.
        let mut unprobed = digests.clone();
        if self.step.options.keep_legacy_timers {
            unprobed.insert(HEALTHCHECK_DISABLED.to_owned(), "true".to_owned());
        }
        [&digests, &unprobed]
            .iter()
            .any(|digests| fingerprint(&definition, digests, hash.as_deref()) == found)
    }

    /// Whether a run without `--config-hash` has carried release 1.0's hash over into this record,
    /// and the files still give that.
    fn has_hash_of_release_1_0(
        &self,
        recorded: &Revision,
        digests: &BTreeMap<String, String>,
    ) -> bool {
        let Some(former) = &self.inputs.former_hash else {
            return false;
        };
        let with_former = fingerprint(self.definition, digests, former.digest.as_deref());
        !recorded.is_hash_computed
            && !self.has_missed_a_change(former)
            && recorded.computed_fingerprint() == with_former
    }

    /// Whether a file that release 1.0 did not hash is newer than the container's start.
    fn has_missed_a_change(&self, former: &FormerHash) -> bool {
        let container = self.snapshot.containers.get(&self.definition.name);
        container.is_some_and(|it| former.overlooked > it.read_its_files())
    }

    /// Whether a key that release 1.0 ignored may have been added after the container was made.
    fn is_edited_since_creation(&self) -> bool {
        let name = &self.definition.name;
        let container = self.snapshot.containers.get(name);
        let times = self.step.written.get(name).zip(container);
        times.is_some_and(|(written, container)| *written > container.created)
    }

    /// The config hash that the container is to have. Leaving `--config-hash` out is no reason to
    /// restart, so then it is the one that the container has.
    fn config_hash(&self, computed: Option<String>) -> Option<String> {
        let step = self.step;
        let snapshot = self.snapshot;
        let name = &self.definition.name;
        if self.definition.quadlet().is_some() && step.options.config_hash {
            return computed;
        }
        if self.definition.quadlet().is_some() {
            return snapshot
                .state
                .record(&step.config_id, name)?
                .revision
                .config_hash
                .clone();
        }
        if !self.definition.is_container() {
            return None;
        }
        let declared = self.definition.declared_hash.clone();
        let record = snapshot.state.record(&step.config_id, name);
        let container = snapshot.containers.get(name);
        let container =
            container.filter(|found| record.is_none() || owner(step, found, snapshot) == Owner::Us);
        let existing = match container {
            Some(container) => present_hash(container, snapshot),
            None => record.and_then(|record| record.revision.config_hash.clone()),
        };
        if step.options.config_hash {
            computed.or(declared).or(existing)
        } else if computed.is_none() || computed == declared {
            declared.or(existing)
        } else {
            // The file's hash is stale: only the original keeps it up to date.
            existing.or(declared)
        }
    }
}

/// The config hash that a container counts as having. Its record overrules its label, which may be
/// by another recipe.
pub fn present_hash(container: &Container, snapshot: &Snapshot) -> Option<String> {
    match snapshot.record_of(container) {
        Some(record) => record.revision.config_hash.clone(),
        None => container.labels.config_hash.clone(),
    }
}
