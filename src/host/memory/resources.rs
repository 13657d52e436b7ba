//! How Podman's networks, volumes and secrets behave.

use std::collections::BTreeMap;

use super::containers::fault;
use super::world::{StoredContainer, World};
use crate::host::resource::Existing;
use crate::host::{Error, Result};
use crate::spec::blueprint::Blueprint;
use crate::spec::copies::{Delivery, deliveries};
use crate::spec::resource::{Resource, ResourceId, ResourceKind};
use crate::spec::settings::Settings;
use crate::spec::values::Sensitive;

impl World {
    /// Every resource of a kind. A volume that a container has brought about has no key set.
    pub fn resources_of(&self, kind: ResourceKind) -> Vec<Existing> {
        let mut found = self.resources.clone();
        for name in &self.volumes {
            let id = ResourceId::new(ResourceKind::Volume, name);
            let plain = Existing::new(Resource::new(id.clone()));
            found.entry(id).or_insert(plain);
        }
        found.retain(|id, _| id.kind == kind);
        found.into_values().collect()
    }

    /// Creates a resource, unless its name or its subnet is taken. A secret is replaced.
    pub fn create_resource(
        &mut self,
        resource: &Resource,
        content: Option<&Sensitive>,
    ) -> Result<Existing> {
        let id = &resource.id;
        for other in self.resources_of(id.kind) {
            let mut subnets = other.resource.subnet.iter();
            let overlaps = subnets.any(|taken| resource.subnet.iter().any(|it| it.overlaps(taken)));
            if (other.resource.id == *id && id.kind != ResourceKind::Secret) || overlaps {
                return Err(Error::new(format!("cannot create {id}: it is in use")));
            }
        }
        let existing = Existing {
            dir: None,
            resource: resource.clone(),
            version: self.next_id(),
            updated: self.now(),
            content: content.cloned(),
        };
        if id.kind == ResourceKind::Volume {
            self.volumes.insert(id.name.clone());
        }
        self.resources.insert(id.clone(), existing.clone());
        Ok(existing)
    }

    /// Removes a secret, or a network that has no container.
    pub fn remove_resource(&mut self, id: &ResourceId) -> Result<()> {
        let mut containers = self.containers.values().chain(self.unfinished.values());
        let is_used = id.kind == ResourceKind::Network
            && containers.any(|stored| stored.container().is_attached_to(&id.name));
        if is_used || id.kind == ResourceKind::Volume {
            return Err(fault(format!("{id} is being used")));
        }
        self.resources.remove(id);
        Ok(())
    }

    /// Whether a container could join a network of this name.
    pub fn has_network(&self, name: &str) -> bool {
        name == "bridge" || self.resource(ResourceKind::Network, name).is_some()
    }

    fn resource(&self, kind: ResourceKind, name: &str) -> Option<&Existing> {
        self.resources.get(&ResourceId::new(kind, name))
    }

    fn secret_value(&self, name: &str) -> Result<String> {
        let secret = self.resource(ResourceKind::Secret, name);
        let content = secret.and_then(|secret| secret.content.as_ref());
        let missing = || fault(format!("{name}: no such secret"));
        content.map(Sensitive::text).ok_or_else(missing)
    }

    /// Gives a new container its networks and its secrets.
    pub fn equip(&self, stored: &mut StoredContainer, blueprint: &Blueprint<'_>) -> Result<()> {
        let settings = &blueprint.definition().settings;
        for network in settings.networks() {
            if !self.has_network(network) {
                return Err(fault(format!("{network}: network not found")));
            }
            stored.attach(network, settings);
        }
        for Delivery { secret, .. } in deliveries(blueprint.revision) {
            let value = self.secret_value(&secret.source)?;
            let target = secret.target.unwrap_or_else(|| secret.source.clone());
            if secret.as_environment {
                stored.secret_variables.insert(target, secret.source);
            } else {
                stored.delivered.insert(target, value);
            }
        }
        Ok(())
    }

    /// The variables that a container would get from secrets if it started now. It fails if the
    /// container could not start, for want of a secret or of its address.
    pub fn prepare_start(&self, stored: &StoredContainer) -> Result<BTreeMap<String, String>> {
        for (name, address) in &stored.addresses {
            let network = self.resource(ResourceKind::Network, name);
            let mut subnets = network.into_iter().flat_map(|found| &found.resource.subnet);
            if !subnets.any(|subnet| subnet.contains(*address)) {
                return Err(fault(format!("{address} is not in any subnet of {name}")));
            }
        }
        let mut variables = BTreeMap::new();
        for (variable, secret) in &stored.secret_variables {
            variables.insert(variable.clone(), self.secret_value(secret)?);
        }
        Ok(variables)
    }
}

impl StoredContainer {
    /// Attaches it to a network. Of the ways to ask for an address, only `ip` counts.
    pub fn attach(&mut self, network: &str, settings: &Settings) {
        self.detach(network);
        self.details.container.networks.push(network.to_owned());
        if let Some(address) = settings.ip.filter(|_| network != "bridge") {
            self.addresses.insert(network.to_owned(), address);
        }
    }

    /// Detaches it from a network.
    pub fn detach(&mut self, network: &str) {
        self.details.container.networks.retain(|own| own != network);
        self.addresses.remove(network);
    }
}
