//! Keeps a service's addresses, since nginx and others resolve a name once.
//!
//! Podman gives a container a new address at each start, unless it was attached with one. So a
//! service's addresses are stored whenever a run has started it or is about to stop it, and a
//! container that is about to start under that name is attached again, with those. That must never
//! prevent a start: if one fails, the addresses are let go, by us or by the unit.

use super::session::Session;
use crate::host::Result;
use crate::host::container::Container;
use crate::plan::records;
use crate::plan::replacement::Pair;
use crate::spec::blueprint::Addresses;
use crate::spec::settings::Settings;
use crate::spec::unit_file;
use crate::state::{Phase, Transaction, directory};

/// Stores the addresses of a service's container, if it runs. A run loses nothing if that fails.
pub async fn note(session: &Session<'_>, container: &Container) {
    let Some(settings) = free_settings(session, container) else {
        return;
    };
    let Ok(Some(details)) = session.host.engine.inspect(&container.id).await else {
        return;
    };
    if !details.container.is_live() {
        return;
    }
    let mut seen = details.addresses;
    // A MAC address that a file has chosen may be for another service next time.
    if settings.has_fixed_mac() {
        for endpoint in seen.values_mut() {
            endpoint.mac = None;
        }
    }
    let edits = records::keep_addresses(
        container.base_name(),
        seen,
        &session.context.snapshot().state,
    );
    for edit in edits {
        if directory::save(session.host.store.as_ref(), &edit).is_err() {
            tracing::debug!(
                "the addresses of {} are kept in memory alone",
                container.name
            );
        }
        session.context.snapshot_mut().state.apply(edit);
    }
}

/// Gives them to the containers that a phase leads to the start of. In `Exchanging` the old ones
/// still run, so this adds nothing to the time for which a service is down.
pub async fn hand_over(session: &Session<'_>, transaction: &Transaction) {
    // A network that is made again has other addresses.
    if transaction.network().is_some() {
        return;
    }
    for member in transaction.members.iter().filter(|it| it.gate.is_some()) {
        let (old, new, current) = {
            let snapshot = session.context.snapshot();
            let pair = Pair::of(member, &snapshot);
            (pair.old.cloned(), pair.new.cloned(), pair.current.cloned())
        };
        if transaction.phase != Phase::Exchanging {
            if let Some(current) = current {
                give(session, &current, &member.old.unit).await;
            }
        } else if let Some(new) = new.filter(Container::has_temporary_name) {
            if let Some(old) = old {
                note(session, &old).await;
            }
            give(session, &new, &member.unit()).await;
        }
    }
}

/// Gives a container that is about to start the addresses that its service last had.
pub async fn give(session: &Session<'_>, container: &Container, unit: &str) {
    let name = container.base_name();
    let kept = session
        .context
        .snapshot()
        .state
        .addresses
        .get(name)
        .cloned();
    let Some((kept, settings)) = kept.zip(free_settings(session, container)) else {
        return;
    };
    if container.is_live() {
        return;
    }
    let giving = async {
        let release = unit_file::release_addresses(&container.id, &settings);
        session
            .host
            .init
            .writer()
            .write_address_release(unit, &release)
            .await?;
        let attached = attach_again(session, container, &settings, &kept.addresses).await;
        if attached.is_err() {
            attach_again(session, container, &settings, &Addresses::new()).await?;
        }
        attached
    };
    if let Err(error) = giving.await {
        session
            .context
            .warn(format!("{error}; {name} may get another address"));
    }
}

/// What a container was made from, if Podman chooses any of its addresses.
fn free_settings(session: &Session<'_>, container: &Container) -> Option<Settings> {
    let snapshot = session.context.snapshot();
    let transaction = snapshot.state.transaction_of(container.base_name());
    let mut members = transaction.into_iter().flat_map(|it| &it.members);
    let member = members.find(|it| it.new_id.as_ref() == Some(&container.id));
    let settings = member
        .map(|it| &it.revision.definition.settings)
        .or(snapshot.settings_of(container))?;
    (!settings.networks_with_free_address().is_empty()).then(|| settings.clone())
}

/// Lets go of the addresses of a container that has not started. Says whether it may have had any.
pub async fn release(session: &Session<'_>, container: &Container, unit: &str) -> Result<bool> {
    let Some(settings) = free_settings(session, container) else {
        return Ok(false);
    };
    let details = session.inspect(container).await?;
    if details.is_none_or(|it| Some(it.container.started) >= session.since(container)) {
        return Ok(false);
    }
    session.host.init.writer().stop_alone(unit).await?;
    attach_again(session, container, &settings, &Addresses::new()).await?;
    Ok(true)
}

async fn attach_again(
    session: &Session<'_>,
    container: &Container,
    settings: &Settings,
    addresses: &Addresses,
) -> Result<()> {
    for (network, _) in settings.networks_with_free_address() {
        let kept = addresses.get(network);
        session.engine().detach(container, network).await?;
        session
            .engine()
            .attach(container, network, settings, kept)
            .await?;
    }
    Ok(())
}
