//! Resolves a definition into the revision that it is to be on this node.

use std::rc::Rc;

use super::ownership::{Owner, owner};
use crate::host::container::Container;
use crate::observe::Snapshot;
use crate::observe::inputs::Inputs;
use crate::plan::driver;
use crate::spec::copies::secret_key;
use crate::spec::definition::Definition;
use crate::spec::revision::Revision;
use crate::spec::step::Step;
use crate::spec::values::Image;

/// A definition, with what it is resolved against.
pub struct Resolver<'a> {
    pub step: &'a Step,
    pub definition: &'a Definition,
    pub inputs: &'a Inputs,
    pub snapshot: &'a Snapshot,
}

impl Resolver<'_> {
    /// The revision.
    pub fn resolve(&self) -> Revision {
        let local_image = self.snapshot.local_image(self.definition);
        let image = local_image.map(String::as_str).or(self.definition.image());
        let image_id = image.and_then(|image| self.snapshot.images.get(image));
        let is_readable = self.inputs.problems.is_empty();
        let mut revision = Revision {
            digests: self.inputs.digests(self.definition, &self.step.options),

            is_hash_computed: self.step.options.config_hash && self.inputs.config_hash.is_some(),
            image_id: image_id.cloned().unwrap_or_default(),
            file_environment: is_readable.then(|| self.inputs.environment.clone()),
            contents: self.inputs.contents.clone(),
            ..Revision::unresolved(self.step, self.definition)
        };
        if let Some(name) = local_image {
            revision.definition.settings.image = Some(Image(name.clone()));
        }
        driver::of(self.definition).resolve(self, &mut revision);
        revision.fingerprint = revision.computed_fingerprint();
        self.keep_fingerprint(&mut revision);
        revision
    }

    /// Adds the version of each secret that it uses, and the value of each that is declared. A
    /// secret that is gone, or was made again with the same value, leaves its users as they are.
    pub fn add_secrets(&self, revision: &mut Revision) {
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

    /// A container's label cannot change. So where a migration has revised a record, what matches
    /// that record keeps the fingerprint that it was given.
    fn keep_fingerprint(&self, revision: &mut Revision) {
        let records = self.snapshot.state.records_named(&self.definition.name);
        let mut applied = records.map(|record| &record.revision);
        let is_same = |it: &&Rc<Revision>| {
            it.fingerprint == revision.fingerprint
                || it.computed_fingerprint() == revision.fingerprint
        };
        if let Some(same) = applied.find(is_same) {
            revision.fingerprint.clone_from(&same.fingerprint);
        }
    }

    /// The config hash that the container is to have. Leaving `--config-hash` out is no reason to
    /// restart, so then it is the one that the container has.
    pub fn config_hash(&self) -> Option<String> {
        let step = self.step;
        let snapshot = self.snapshot;
        let name = &self.definition.name;
        let computed = self.inputs.config_hash.as_ref().map(|it| it.digest.clone());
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
