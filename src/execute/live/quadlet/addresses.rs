//! Keeps a unit's addresses through the restarts that a run makes, since nginx and others resolve a name once.
//!
//! The drop-in lasts only for the run. So an address that is taken, or no longer fits its network, can
//! fail no start but one of ours, which is then tried without it.

use super::install::write_if_changed;
use crate::execute::failure::Failure;
use crate::execute::live::session::Session;
use crate::execute::live::{addresses, resources};
use crate::host::Result;
use crate::host::unit::UnitState;
use crate::spec::quadlet::{Quadlet, Role, entry_name};
use crate::spec::resource::{ResourceId, ResourceKind};
use crate::state::Record;

/// An entry's name, with one version of its file.
type Version = (String, Quadlet);

/// The applied version of a unit, and that of its pod, if they have addresses to keep.
fn applied(session: &Session<'_>, unit: &str) -> Vec<Version> {
    let snapshot = session.context.snapshot();
    let own = snapshot.state.quadlet_named(unit);
    let pod = own.and_then(|it| it.definition().footprint().joined_pod());
    let pod = pod.and_then(|file_name| snapshot.state.quadlet_named(&entry_name(file_name)?));
    let version = |record: &Record| {
        let quadlet = record.definition().quadlet().filter(|it| has_any(it))?;
        Some((record.name().to_owned(), quadlet.clone()))
    };
    own.into_iter().chain(pod).filter_map(version).collect()
}

/// Stores the addresses of a unit that is about to stop, and those of its pod. A run loses nothing if that fails.
pub async fn note(session: &Session<'_>, unit: &str) {
    for (name, quadlet) in applied(session, unit) {
        if let Some(container) = quadlet.addressed_container()
            && let Ok(Some(container)) = session.find(container).await
            && let Ok(Some(details)) = session.host.engine.inspect(&container.id).await
            && details.container.is_live()
        {
            addresses::store(session, &name, details.addresses);
        }
    }
}

fn has_any(quadlet: &Quadlet) -> bool {
    quadlet.runner.role == Role::Service && !quadlet.networks_with_free_address().is_empty()
}

/// Fits the drop-in to the version that is about to run.
pub async fn give(session: &Session<'_>, name: &str, quadlet: &Quadlet) {
    let stored = addresses::kept_for(session, name);
    let mut kept = stored
        .filter(|_| has_any(quadlet))
        .map(|it| it.addresses)
        .unwrap_or_default();
    if !kept.is_empty() {
        let claimed = addresses::claimed(session);
        kept.retain(|_, it| it.ips.iter().all(|ip| !claimed.contains(ip)));
    }
    let file = quadlet.addresses_drop_in(&kept, &session.host.realm);
    let (unit, path) = (&quadlet.runner.unit, quadlet.addresses_path());
    if file.is_some() {
        session
            .addressed_units
            .borrow_mut()
            .insert(name.to_owned(), (unit.clone(), path.clone()));
    }
    if let Err(failure) = write_if_changed(session, unit, path, file).await {
        session.context.warn(format!(
            "{}; {name} may get another address",
            failure.message
        ));
    }
}

/// The same for a unit and its pod, unless a replacement sees to them.
pub async fn give_applied(session: &Session<'_>, unit: &str) {
    for (name, quadlet) in applied(session, unit) {
        if !session.has_transaction(|it| it.name == name) {
            give(session, &name, &quadlet).await;
            if quadlet.runner.unit != unit {
                // A start loads only its own unit anew.
                let _ = session
                    .host
                    .init
                    .writer()
                    .load_generated(&quadlet.runner.unit)
                    .await;
            }
        }
    }
}

/// Lets go of the addresses that this run has given, and that cannot be had. Says whether there were any.
pub async fn release_lost(session: &Session<'_>) -> Result<bool> {
    let given = session.addressed_units.borrow().clone();
    let mut has_released = false;
    for (name, (unit, path)) in given {
        if session.host.init.state(&unit).await? != UnitState::Active
            && is_lost(session, &name, &unit).await?
        {
            addresses::forget(session, &name);
            session.addressed_units.borrow_mut().remove(&name);
            has_released |= write_if_changed(session, &unit, path, None).await.is_ok();
        }
    }
    if has_released {
        session.host.init.writer().reload().await?;
    }
    Ok(has_released)
}

/// Whether one of an entry's kept addresses is outside its network, or another unit's container has it.
async fn is_lost(session: &Session<'_>, name: &str, unit: &str) -> Result<bool> {
    let stored = addresses::kept_for(session, name);
    let mut others = session.host.engine.containers().await?;
    others.retain(|it| it.is_live() && it.labels.unit.as_deref() != Some(unit));
    for (network, kept) in stored.map(|it| it.addresses).unwrap_or_default() {
        let id = ResourceId::new(ResourceKind::Network, &network);
        resources::refresh(session, &id).await?;
        let subnets = session
            .context
            .snapshot()
            .resources
            .get(&id)
            .map(|it| it.resource.subnet.clone());
        if subnets.is_some_and(|all| {
            kept.ips
                .iter()
                .any(|ip| !all.iter().any(|it| it.contains(*ip)))
        }) {
            return Ok(true);
        }
        for other in others.iter().filter(|it| it.is_attached_to(&network)) {
            let details = session.host.engine.inspect(&other.id).await?;
            let theirs = details.and_then(|mut it| it.addresses.remove(&network));
            if theirs.is_some_and(|it| it.ips.iter().any(|ip| kept.ips.contains(ip))) {
                return Ok(true);
            }
        }
    }
    Ok(false)
}

/// Removes the drop-ins of a run that has ended.
pub async fn withdraw_all(session: &Session<'_>) -> Result<(), Failure> {
    for (unit, path) in session.addressed_units.take().into_values() {
        write_if_changed(session, &unit, path, None).await?;
    }
    Ok(())
}
