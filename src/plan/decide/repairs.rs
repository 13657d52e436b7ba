//! What a container that is kept has lost of the resources that it was made with.

use std::rc::Rc;

use crate::host::container::Container;
use crate::observe::Snapshot;
use crate::plan::operation::{Operations, ResourceOperation};
use crate::spec::copies::deliveries;
use crate::spec::resource::{ResourceId, ResourceKind};
use crate::spec::revision::Revision;
use crate::spec::settings::Settings;
use crate::state::migrate;

/// Gives a container its networks and its copies of secrets back. `revision` is what it is to be.
pub fn repairs(revision: &Revision, container: &Container, snapshot: &Snapshot) -> Operations {
    let mut operations = Operations::default();
    let settings = &revision.definition.settings;
    for network in settings.networks() {
        let id = ResourceId::new(ResourceKind::Network, network);
        if snapshot.is_declared(&id) && snapshot.resources.contains_key(&id) {
            operations.append(attach(container, network, settings));
        }
    }
    for name in &container.labels.copies {
        if snapshot.secret(name).is_some() {
            continue;
        }
        let own = deliveries(revision)
            .into_iter()
            .find(|it| it.secret.source == *name);
        if let Some(delivery) = own.or_else(|| migrate::copy_named(revision, name)) {
            operations.add(ResourceOperation::Restore {
                resource: Rc::new(delivery.copy_for(revision.name())),
                content: delivery.content,
            });
        }
    }
    operations
}

/// As `repairs`, for the container with this name as it was applied. One that has lost a copy runs
/// on, and could not start again.
pub fn repairs_on_record(name: &str, snapshot: &Snapshot) -> Operations {
    let Some(container) = snapshot.containers.get(name) else {
        return Operations::default();
    };
    match snapshot.record_of(container) {
        Some(record) => repairs(&record.revision, container, snapshot),
        None => Operations::default(),
    }
}

/// Attaches a container to a network, if its settings ask for that and it is not attached.
pub fn attach(container: &Container, network: &str, settings: &Settings) -> Operations {
    if container.is_attached_to(network) || settings.networks().all(|own| own != network) {
        return Operations::default();
    }
    Operations::of(ResourceOperation::Attach {
        container: container.name.clone(),
        network: network.to_owned(),
        settings: Rc::new(settings.clone()),
    })
}
