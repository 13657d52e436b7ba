//! Whose a container is, and whether it must be replaced.

use super::Decision;
use crate::compat::flavor::HashSource;
use crate::host::container::{ConfigData, Container, short_id};
use crate::model::snapshot::Snapshot;
use crate::spec::definition::Definition;
use crate::spec::fingerprint::Inputs;
use crate::spec::options::OnNewImage;
use crate::spec::settings::differing_keys;
use crate::spec::step::{Step, step_number};

#[derive(PartialEq)]
pub enum Owner<'a> {
    Us,
    /// Another step of this flavor.
    Step(&'a str),
    Stranger,
}

/// One entry, and all that is known about it.
pub struct Subject<'a> {
    pub step: &'a Step,
    pub definition: &'a Definition,
    pub snapshot: &'a Snapshot,
    pub inputs: Inputs,
}

impl<'a> Subject<'a> {
    pub fn container(&self) -> Option<&'a Container> {
        self.snapshot.containers.get(&self.definition.name)
    }

    pub fn owner(&self, container: &'a Container) -> Owner<'a> {
        let (step, config_id) = (self.step, self.snapshot.config_id_of(container));
        let is_sibling_dir =
            |dir: &std::path::Path| step_number(dir).is_some() && dir.parent() == step.dir.parent();
        let came_from_sibling = step.sibling_ids.contains(config_id)
            || self
                .snapshot
                .dir_of(container)
                .is_some_and(|dir| dir != step.dir && is_sibling_dir(dir));
        if !container.is_managed_by(step.flavor()) {
            Owner::Stranger
        } else if config_id == step.config_id
            || (came_from_sibling && !step.sibling_names.contains(&container.name))
        {
            Owner::Us
        } else {
            Owner::Step(config_id)
        }
    }

    /// The config hash that the container is to have. Leaving `--config-hash` out is no reason to restart.
    pub fn config_hash(&self) -> Option<String> {
        let (declared, computed) = (
            self.definition.declared_hash.clone(),
            self.inputs.config_hash.as_ref().map(|c| c.digest.clone()),
        );
        let recorded = self
            .snapshot
            .state
            .record(&self.step.config_id, &self.definition.name);
        let existing = match self
            .container()
            .filter(|container| self.owner(container) == Owner::Us || recorded.is_none())
        {
            Some(container) => self.hash_of(container),
            None => recorded.and_then(|record| record.config_hash.clone()),
        };
        if !self.definition.is_container() {
            None
        } else if self.step.options.config_hash {
            computed.or(declared).or(existing)
        } else if computed.is_none() || computed == declared {
            declared.or(existing)
        } else {
            // The file's hash is stale: only the original keeps it up to date.
            existing.or(declared)
        }
    }

    fn hash_of(&self, container: &Container) -> Option<String> {
        let recorded = self
            .snapshot
            .record_of(container)
            .filter(|_| container.legacy_settings().is_some());
        recorded
            .map_or(&container.labels.config_hash, |record| &record.config_hash)
            .clone()
    }

    /// Says how the image has changed, if its name now means another.
    pub fn new_image(&self, present_id: &str) -> Option<String> {
        let image = self.definition.image()?;
        let id = self
            .snapshot
            .images
            .get(image)
            .filter(|id| *id != present_id)?;
        Some(format!(
            "{image} is now image {}, not {}",
            short_id(id),
            short_id(present_id)
        ))
    }

    /// Why the container cannot stay, if it cannot.
    pub fn needs_delete(&self, container: &Container, wanted: &Decision) -> Option<String> {
        let replaces_image = self.step.options.on_new_image == OnNewImage::Replace;
        self.differences(container, wanted)
            .or_else(|| {
                self.new_image(&container.image_id)
                    .filter(|_| replaces_image)
            })
            .or_else(|| self.replaced_partner(container))
    }

    /// How the container's definition and inputs differ from the wanted ones, if they do.
    pub fn differences(&self, container: &Container, wanted: &Decision) -> Option<String> {
        let record = self.snapshot.record_of(container);
        let settings = &self.definition.settings;
        let mut changed = match &container.labels.config_data {
            ConfigData::Missing => return Some("it has no readable config_data label".to_owned()),
            ConfigData::Fingerprint(found) if *found == wanted.fingerprint => return None,
            ConfigData::Fingerprint(_) => match record {
                Some(record) => record.definition.settings.differences(settings),
                None if container.labels.config_hash != wanted.config_hash => Vec::new(),
                None => return Some("its definition or its files changed".to_owned()),
            },
            ConfigData::Legacy(_)
                if record.is_some_and(|record| record.fingerprint == wanted.fingerprint) =>
            {
                return None;
            }
            ConfigData::Legacy(labelled) => labelled.differences(settings),
        };
        let is_adopted = self.snapshot.is_adopted(container);
        if is_adopted {
            // Nothing says what these files held when it was created, but one written since then is a change.
            let has_changed =
                |name: &String| match record.and_then(|record| record.digests.get(name)) {
                    Some(digest) => *digest != self.inputs.files[name].digest,
                    None => self.inputs.files[name].modified > container.created,
                };
            changed.extend(
                self.inputs
                    .files
                    .keys()
                    .filter(|name| has_changed(name))
                    .cloned(),
            );
        } else if let Some(record) = record {
            changed.extend(
                differing_keys(&record.digests, &wanted.digests)
                    .into_iter()
                    .cloned(),
            );
        }
        if self.hash_has_changed(container, wanted, is_adopted) {
            changed.push("config hash".to_owned());
        }
        match changed.is_empty() {
            true => container
                .legacy_settings()
                .is_none()
                .then(|| "its fingerprint changed".to_owned()),
            false => Some(format!("{} changed", changed.join(", "))),
        }
    }

    fn hash_has_changed(&self, container: &Container, wanted: &Decision, is_adopted: bool) -> bool {
        let found = self.hash_of(container);
        let is_reproducible = matches!(
            self.step.flavor().hash_source,
            HashSource::ChecksumFiles { .. }
        );
        // The original hashed only the definitions in its own directory, so a container from it may have no hash at all.
        let is_the_originals = is_adopted
            && (!is_reproducible || found.is_none())
            && found == container.labels.config_hash;
        match self
            .inputs
            .config_hash
            .as_ref()
            .filter(|_| is_the_originals && self.step.options.config_hash)
        {
            Some(content) => found != wanted.config_hash && content.modified > container.created,
            None => found != wanted.config_hash,
        }
    }

    /// An owner gets new namespaces at each start. An adopted guest is spared: adoption restarts nothing.
    pub fn restarted_owner(&self, guest: &Container) -> Option<&'a str> {
        let since = guest
            .start_tick
            .filter(|_| guest.is_running() && !self.snapshot.is_adopted(guest))?;
        let is_newer = |owner: &Container| owner.is_running() && owner.start_tick > Some(since);
        let mut owners = self.definition.settings.namespace_owners();
        owners.find(|name| self.snapshot.containers.get(*name).is_some_and(is_newer))
    }

    /// A container keeps the namespaces and volumes of the partner that it was created with.
    fn replaced_partner(&self, container: &Container) -> Option<String> {
        let partners = self
            .definition
            .settings
            .shares()
            .filter_map(|name| self.snapshot.containers.get(name));
        let is_ours = |partner: &Container| {
            matches!(partner.labels.config_data, ConfigData::Fingerprint(_))
                || self.snapshot.was_created_here(partner)
        };
        let newer = partners
            .into_iter()
            .find(|partner| is_ours(partner) && partner.created > container.created)?;
        Some(shares_with(&newer.name))
    }
}

pub fn shares_with(partner: &str) -> String {
    format!("it shares with {partner}, which is replaced")
}
