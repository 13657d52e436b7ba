//! Keeps a service's addresses through a replacement, since nginx and others resolve a name once.
//!
//! Podman gives a container a new address at each start, unless it was attached with one. So the
//! container that is about to start is attached again, with the addresses that the old one had. That
//! must never prevent a start: if one fails, the addresses are let go, by us or by the unit.

use super::session::Session;
use crate::host::Result;
use crate::host::container::Container;
use crate::plan::replacement::Pair;
use crate::spec::blueprint::Addresses;
use crate::spec::settings::Settings;
use crate::spec::unit_file;
use crate::state::{Member, Phase, Transaction};

/// Notes the addresses of the old containers that still run. A new network has other addresses.
pub async fn note(session: &Session<'_>, transaction: &mut Transaction) {
    if transaction.network().is_some() {
        return;
    }
    for member in &mut transaction.members {
        let is_wanted = member.gate.is_some()
            && !member
                .revision
                .definition
                .settings
                .networks_with_free_address()
                .is_empty();
        if is_wanted
            && member.old.addresses.is_empty()
            && let Ok(Some(details)) = session.host.engine.inspect(&member.old.id).await
            && details.container.is_live()
        {
            member.old.addresses = details.addresses;
            // A MAC address that a file has chosen may be for another service now.
            let snapshot = session.context.snapshot();
            if snapshot
                .settings_of(&details.container)
                .is_some_and(Settings::has_fixed_mac)
            {
                for endpoint in member.old.addresses.values_mut() {
                    endpoint.mac = None;
                }
            }
        }
    }
}

/// Gives them to the containers that the phase leads to the start of.
pub async fn hand_over(session: &Session<'_>, transaction: &Transaction) {
    for member in transaction
        .members
        .iter()
        .filter(|it| !it.old.addresses.is_empty())
    {
        if let Err(error) = hand_over_to(session, member, transaction.phase).await {
            session
                .context
                .warn(format!("{error}; {} may get another address", member.name));
        }
    }
}

async fn hand_over_to(session: &Session<'_>, member: &Member, phase: Phase) -> Result<()> {
    let found = {
        let snapshot = session.context.snapshot();
        let pair = Pair::of(member, &snapshot);
        if phase == Phase::Exchanging {
            let new = pair.new.filter(|it| it.has_temporary_name());
            new.map(|it| {
                (
                    it.clone(),
                    member.revision.definition.settings.clone(),
                    member.unit(),
                )
            })
        } else {
            pair.current.and_then(|it| {
                Some((
                    it.clone(),
                    snapshot.settings_of(it)?.clone(),
                    member.old.unit.clone(),
                ))
            })
        }
    };
    let Some((container, settings, unit)) = found.filter(|(it, ..)| !it.is_live()) else {
        return Ok(());
    };
    let release = unit_file::release_addresses(&container.id, &settings);
    session
        .host
        .init
        .writer()
        .write_address_release(&unit, &release)
        .await?;
    if let Err(error) = attach_again(session, &container, &settings, &member.old.addresses).await {
        attach_again(session, &container, &settings, &Addresses::new()).await?;
        return Err(error);
    }
    Ok(())
}

/// Lets go of the addresses of a container that has not started. Says whether it may have had any.
pub async fn release(session: &Session<'_>, container: &Container, unit: &str) -> Result<bool> {
    let settings = {
        let snapshot = session.context.snapshot();
        let members = snapshot
            .state
            .transaction_of(&container.name)
            .into_iter()
            .flat_map(|it| &it.members);
        let mut own = members.filter(|it| it.new_id.as_ref() == Some(&container.id));
        own.next()
            .map(|it| &it.revision.definition.settings)
            .or(snapshot.settings_of(container))
            .cloned()
    };
    let Some(settings) = settings.filter(|it| !it.networks_with_free_address().is_empty()) else {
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
