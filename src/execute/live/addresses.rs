//! Keeps a service's addresses, since nginx and others resolve a name once.
//!
//! Podman gives a container a new address at each start, unless it was attached with one. So a
//! container is attached with addresses before a run starts it: those that its service was last seen
//! with, or else new ones (`plan::addresses`). That must never
//! prevent a start: if one fails, the addresses are let go, by us or by the unit.

use crate::spec::start_first::holder_unit;
use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;
use std::net::Ipv4Addr;

use super::session::Session;
use super::{death, holder, resources};
use crate::host::container::Container;
use crate::host::version::Version;
use crate::host::{Error, ErrorKind, Result};
use crate::plan::replacement::Pair;
use crate::plan::{addresses, inventory};
use crate::spec::blueprint::Addresses;
use crate::spec::definition::Definition;
use crate::spec::resource::{ResourceId, ResourceKind};
use crate::spec::settings::Settings;
use crate::spec::unit_file;
use crate::spec::values::HOST_GATEWAY;
use crate::spec::values::Subnet;
use crate::state::{Edit, Item, KeptAddresses, Phase, Transaction, directory};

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
    store(session, container.base_name(), seen);
}

/// The MAC addresses that go with a service's fixed IP addresses on bridges: those of the container that it
/// replaces, or else ones that are the same for whoever has the IP address.
pub async fn macs(
    session: &Session<'_>,
    definition: &Definition,
) -> Result<BTreeMap<String, String>> {
    let settings = &definition.settings;
    let mut macs = BTreeMap::new();
    let fixed = settings.networks_with_fixed_address();
    if fixed.is_empty() || settings.has_fixed_mac() || !definition.stays_up() {
        return Ok(macs);
    }
    let mut had = Addresses::new();
    if let Some(old) = session.context.container(&definition.name)
        && let Some(details) = session.inspect(&old).await?
    {
        had = details.addresses;
    }
    for (network, ip) in fixed {
        let id = ResourceId::new(ResourceKind::Network, network);
        resources::refresh(session, &id).await?;
        let snapshot = session.context.snapshot();
        if snapshot.resources.get(&id).is_some_and(|it| {
            it.resource
                .driver
                .as_deref()
                .is_none_or(|driver| driver == "bridge")
        }) {
            let own = had
                .remove(network)
                .filter(|it| it.ips.contains(&ip))
                .and_then(|it| it.mac);
            macs.insert(
                network.clone(),
                own.unwrap_or_else(|| addresses::new_mac(&ip.to_string())),
            );
        }
    }
    Ok(macs)
}

/// What `host-gateway` stands for, where Podman is too old to know that word: the gateway of the container's network.
/// A user's bridge leads only to a namespace of Podman's own, so there it is an address of the host itself.
pub async fn host_gateway(session: &Session<'_>, settings: &Settings) -> Result<Option<IpAddr>> {
    let is_named = settings
        .extra_hosts
        .iter()
        .any(|it| it.0.ends_with(HOST_GATEWAY));
    if !is_named || session.host.engine.version().await? >= Version(4, 7) {
        return Ok(None);
    }
    let found = if session.host.realm.is_rootless() {
        let routes = session
            .host
            .files
            .read("/proc/net/fib_trie".as_ref())?
            .bytes;
        let routes = String::from_utf8_lossy(&routes);
        // Each of the host's own addresses is on the line before this mark.
        let own = routes
            .split("/32 host LOCAL")
            .filter_map(|it| it.split_whitespace().next_back()?.parse::<IpAddr>().ok());
        own.into_iter().find(|it| !it.is_loopback())
    } else {
        let name = settings
            .networks()
            .find(|it| *it != "bridge")
            .map_or("podman", String::as_str);
        let id = ResourceId::new(ResourceKind::Network, name);
        resources::refresh(session, &id).await?;
        session
            .context
            .snapshot()
            .resources
            .get(&id)
            .and_then(|it| it.resource.gateway.first().copied())
    };
    Ok(found.or(Some(Ipv4Addr::LOCALHOST.into())))
}

/// Stores the addresses at which a service has been seen.
pub fn store(session: &Session<'_>, name: &str, addresses: Addresses) {
    let edits = addresses::keep(name, addresses, &session.context.snapshot().state);
    for edit in edits {
        if directory::save(session.host.store.as_ref(), &edit).is_err() {
            tracing::debug!("the addresses of {name} are kept in memory alone");
        }
        session.context.snapshot_mut().state.apply(edit);
    }
}

/// The addresses that are stored for a service.
pub fn kept_for(session: &Session<'_>, name: &str) -> Option<KeptAddresses> {
    let snapshot = session.context.snapshot();
    snapshot.state.addresses.get(name).cloned()
}

/// Forgets a service's addresses, so that Podman chooses them again.
pub fn forget(session: &Session<'_>, name: &str) {
    let kept = kept_for(session, name);
    if let Some(kept) = kept {
        let _ = session.store(Edit::Delete(Item::KeptAddresses(kept)), false);
    }
}

/// Gives a replacement's containers their addresses. In `Exchanging` the old ones still run, so this
/// adds nothing to the time for which a service is down.
pub async fn hand_over(session: &Session<'_>, transaction: &Transaction) {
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
            // On a network that is made again, it gets them at its start.
            if transaction.network().is_none() {
                give(session, &new, &member.unit()).await;
            }
        }
    }
}

/// Gives a container that is down its service's addresses, unless this run has done so.
pub async fn give(session: &Session<'_>, container: &Container, unit: &str) {
    let Some(settings) = free_settings(session, container).filter(|_| !container.is_live()) else {
        return;
    };
    if !session.addressed.borrow_mut().insert(container.id.clone()) {
        return;
    }
    let name = container.base_name();
    let giving = async {
        let owner = holder::network_owner(session, container).await?;
        if owner.is_live() {
            return Ok(());
        }
        let unit = &container
            .labels
            .holder
            .as_deref()
            .map_or(unit.to_owned(), holder_unit);
        let chosen = choose(session, name, &settings, claimed(session)).await?;
        if chosen.is_empty() {
            return Ok(());
        }
        store(session, name, chosen.clone());
        let release = unit_file::release_addresses(
            &owner.id,
            &holder::network_settings(container, &settings),
            &chosen,
            &subnets(session, &chosen),
        );
        session
            .host
            .init
            .writer()
            .write_address_release(unit, &release)
            .await?;
        let attached = attach_again(session, container, &settings, &chosen).await;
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

/// Moves the stopped services out of the way that have kept an address which a definition now names.
/// They could take it first at a boot.
pub async fn make_way(session: &Session<'_>) {
    if session.context.snapshot().state.addresses.is_empty() {
        return;
    }
    let claimed = claimed(session);
    let mut displaced = Vec::new();
    {
        let snapshot = session.context.snapshot();
        for kept in snapshot.state.addresses.values() {
            if kept
                .addresses
                .values()
                .flat_map(|it| &it.ips)
                .any(|ip| claimed.contains(ip))
                && let Some(record) = snapshot.state.service(&kept.name)
                && snapshot.unit(&record.revision.unit()).state.is_down()
                && snapshot.state.transaction_of(&kept.name).is_none()
            {
                displaced.extend(
                    snapshot
                        .containers
                        .get(&kept.name)
                        .map(|it| (it.clone(), record.revision.unit())),
                );
            }
        }
    }
    for (container, unit) in displaced {
        give(session, &container, &unit).await;
    }
}

/// The addresses that definitions name: the applied ones, and those of the run.
pub fn claimed(session: &Session<'_>) -> BTreeSet<IpAddr> {
    let snapshot = session.context.snapshot();
    let applied = inventory::remaining_records(&snapshot)
        .flat_map(|it| it.definition().footprint().fixed_ips());
    applied.chain(snapshot.wanted_ips.iter().copied()).collect()
}

/// The subnets of these networks.
fn subnets(session: &Session<'_>, chosen: &Addresses) -> Vec<Subnet> {
    let snapshot = session.context.snapshot();
    let networks = chosen.keys().filter_map(|name| {
        snapshot
            .resources
            .get(&ResourceId::new(ResourceKind::Network, name))
    });
    networks.flat_map(|it| it.resource.subnet.clone()).collect()
}

async fn choose(
    session: &Session<'_>,
    name: &str,
    settings: &Settings,
    claimed: BTreeSet<IpAddr>,
) -> Result<Addresses> {
    for (network, _) in settings.networks_with_free_address() {
        let id = ResourceId::new(ResourceKind::Network, network);
        if !session.context.snapshot().resources.contains_key(&id) {
            resources::refresh(session, &id).await?;
        }
    }
    Ok(addresses::choose(
        name,
        settings,
        &claimed,
        &session.context.snapshot(),
    ))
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

/// Tries the start of a container again that has failed before it ran, unless Podman names another cause
/// than its addresses. The unit may have let go of those by now, so they get one more try. Then come
/// other addresses, and last any that Podman has free.
pub async fn start_elsewhere(
    session: &Session<'_>,
    container: &Container,
    unit: &str,
    error: Error,
) -> Result<()> {
    let Some(settings) = free_settings(session, container) else {
        return Err(error);
    };
    let name = container.base_name();
    let mut avoided = claimed(session);
    let kept = kept_for(session, name);
    avoided.extend(
        kept.iter()
            .flat_map(|it| it.addresses.values())
            .flat_map(|it| &it.ips),
    );
    let init = session.host.init.writer();
    let mut result = Err(error);
    let own = kept.map(|it| it.addresses).unwrap_or_default();
    for addresses in [
        own,
        choose(session, name, &settings, avoided).await?,
        Addresses::new(),
    ] {
        let details = session.inspect(container).await?;
        let has_run =
            details.is_none_or(|it| Some(it.container.started) >= session.since(container));
        if has_run
            || !result
                .as_ref()
                .is_err_and(|error| error.kind == ErrorKind::UnitFailed)
        {
            break;
        }
        init.stop_alone(unit).await?;
        let refusal = death::start_error(session, container).await;
        if refusal.is_some_and(|it| {
            !["IPAM", "subnet"]
                .iter()
                .any(|word| it.message.contains(word))
        }) {
            // Its unit goes on trying, as after any failed start.
            return init.start_own(unit).await;
        }
        attach_again(session, container, &settings, &addresses).await?;
        result = init.start_own(unit).await;
    }
    note(session, container).await;
    result
}

async fn attach_again(
    session: &Session<'_>,
    container: &Container,
    settings: &Settings,
    addresses: &Addresses,
) -> Result<()> {
    let settings = &holder::network_settings(container, settings);
    let container = &holder::network_owner(session, container).await?;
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
