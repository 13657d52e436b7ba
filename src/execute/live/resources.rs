//! Changes to networks, volumes and secrets, and the copies that containers get of secrets.

use super::holder;
use std::collections::{BTreeMap, BTreeSet};

use super::session::Session;
use crate::execute::failure::Failure;
use crate::host::store::{Attempt, LockName};
use crate::host::{ErrorKind, Result};
use crate::observe::Snapshot;
use crate::plan::operation::ResourceOperation;
use crate::plan::{Cause, effect};
use crate::spec::copies::{OWN_VALUE, deliveries};
use crate::spec::resource::{Resource, ResourceId, ResourceKind};
use crate::spec::revision::Revision;
use crate::spec::values::{Sensitive, is_name};

/// Performs one.
pub async fn change(session: &Session<'_>, operation: &ResourceOperation) -> Result<(), Failure> {
    let context = session.context;
    match operation {
        ResourceOperation::Create(revision) | ResourceOperation::Rotate(revision) => {
            return create_defined(session, revision).await;
        }
        ResourceOperation::Restore { resource, content } => {
            refresh(session, &resource.id).await?;
            if !context.snapshot().resources.contains_key(&resource.id) {
                create(session, resource, content.as_ref()).await?;
            }
            return Ok(());
        }
        ResourceOperation::Remove(id) => session.engine().remove_resource(id).await?,
        ResourceOperation::Attach {
            container,
            network,
            settings,
        } => {
            let container = session.container(container)?;
            session.addressed.borrow_mut().remove(&container.id);
            // One that runs has only lost its network, and its clients know it by its address.
            let stored = context
                .snapshot()
                .state
                .addresses
                .get(&container.name)
                .cloned();
            let is_free = settings
                .networks_with_free_address()
                .iter()
                .any(|(name, _)| *name == network);
            let kept = stored
                .as_ref()
                .and_then(|it| it.addresses.get(network))
                .filter(|_| is_free && container.is_live());
            let engine = session.engine();
            let settings = &holder::network_settings(&container, settings);
            let container = holder::network_owner(session, &container).await?;
            if kept.is_none()
                || engine
                    .attach(&container, network, settings, kept)
                    .await
                    .is_err()
            {
                engine.attach(&container, network, settings, None).await?;
            }
        }
        ResourceOperation::Detach { container, network } => {
            if let Some(container) = context.container(container) {
                let owner = holder::network_owner(session, &container).await?;
                session.engine().detach(&owner, network).await?;
            }
        }
    }
    effect::of_resource(operation, &mut context.snapshot_mut());
    Ok(())
}

/// Looks again at one resource. Others of its kind may be in the middle of another turn's change.
pub async fn refresh(session: &Session<'_>, id: &ResourceId) -> Result<()> {
    let listed = session.host.engine.resources(id.kind).await?;
    let mut snapshot = session.context.snapshot_mut();
    snapshot.resources.remove(id);
    if let Some(found) = listed.into_iter().find(|found| found.resource.id == *id) {
        snapshot.add_resource(found);
    }
    Ok(())
}

async fn create_defined(session: &Session<'_>, revision: &Revision) -> Result<(), Failure> {
    let Some(resource) = revision.labelled_resource() else {
        return Ok(());
    };
    let value = revision.contents.get(OWN_VALUE);
    if resource.id.kind == ResourceKind::Secret && value.is_none() {
        let inputs = session
            .context
            .snapshot()
            .inputs(&revision.config_id, revision.name());
        return Err(Failure::new(Cause::Refused, inputs.problems.join("; ")));
    }
    create(session, &resource, value).await
}

async fn create(
    session: &Session<'_>,
    resource: &Resource,
    content: Option<&Sensitive>,
) -> Result<(), Failure> {
    session.needs_sync.set(true);
    match session.engine().create_resource(resource, content).await {
        Ok(created) => {
            session.context.snapshot_mut().add_resource(created);
            Ok(())
        }
        Err(error) if error.kind == ErrorKind::Lasting => {
            Err(Failure::new(Cause::Itself, error.message))
        }
        Err(error) => Err(error.into()),
    }
}

/// Creates the copies that a new container is made with. The snapshot cannot tell which exist,
/// since another run may have swept them away.
pub async fn provide_copies(session: &Session<'_>, revision: &Revision) -> Result<()> {
    let mut copies = deliveries(revision);
    copies.retain(|delivery| delivery.content.is_some());
    if copies.is_empty() {
        return Ok(());
    }
    let listed = session.host.engine.resources(ResourceKind::Secret).await?;
    for delivery in copies {
        let copy = delivery.copy_for(revision.name());
        let content = delivery.content.as_ref();
        let found = match listed.iter().find(|found| found.resource.id == copy.id) {
            Some(found) if found.content.as_ref() == content => found.clone(),
            _ => session.engine().create_resource(&copy, content).await?,
        };
        session.context.snapshot_mut().add_resource(found);
    }
    Ok(())
}

/// Removes the copies that no container needs. Those of an entry that another run is changing stay.
pub async fn sweep_copies(session: &Session<'_>) -> Result<()> {
    let host = session.host;
    let spare = spare_copies(&session.context.snapshot());
    for (entry, copies) in spare {
        let name = LockName::Entry(entry.clone());
        let Attempt::Taken(_lock) = host.store.writer().try_lock(&name, "a sweep of secrets")?
        else {
            continue;
        };
        let family = host.engine.containers_named(&[entry]).await?;
        for id in copies {
            if family
                .iter()
                .all(|one| !one.labels.copies.contains(&id.name))
            {
                session.engine().remove_resource(&id).await?;
            }
        }
    }
    Ok(())
}

/// The copies that no known container needs, by the entry that they were made for.
fn spare_copies(snapshot: &Snapshot) -> BTreeMap<String, Vec<ResourceId>> {
    let containers = snapshot.containers.values();
    let needed: BTreeSet<&String> = containers.flat_map(|one| &one.labels.copies).collect();
    let mut spare: BTreeMap<String, Vec<ResourceId>> = BTreeMap::new();
    for (id, found) in &snapshot.resources {
        if let Some(entry) = found.copy_for().filter(|entry| is_name(entry))
            && !needed.contains(&id.name)
        {
            spare.entry(entry.clone()).or_default().push(id.clone());
        }
    }
    spare
}
