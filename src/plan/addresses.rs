//! Which addresses a service has on the networks where its definition names none.
//!
//! Podman hands addresses out from the bottom of a subnet, and a new one at each start. So a service
//! gets its own from the top, where a job or a stranger seldom takes it while the service is down.

use std::collections::BTreeSet;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use crate::observe::Snapshot;
use crate::spec::blueprint::{Addresses, Endpoint};
use crate::spec::fingerprint::sha256;
use crate::spec::resource::{Resource, ResourceId, ResourceKind};
use crate::spec::settings::Settings;
use crate::spec::values::Subnet;
use crate::state::{Edit, Item, KeptAddresses, State};

/// How many of a subnet's addresses are considered.
const MOST_CANDIDATES: u128 = 0xffff;

/// The addresses for a service: those that it has had, as far as they still fit, and else new ones.
/// `claimed` are those that definitions ask for, or that have turned out to be taken. A network is
/// left out if only Podman can choose there.
pub fn choose(
    name: &str,
    settings: &Settings,
    claimed: &BTreeSet<IpAddr>,
    snapshot: &Snapshot,
) -> Addresses {
    let stored = &snapshot.state.addresses;
    let mut chosen = Addresses::new();
    for (network, _) in settings.networks_with_free_address() {
        let Some(found) = snapshot
            .resources
            .get(&ResourceId::new(ResourceKind::Network, network))
        else {
            continue;
        };
        let mut kept = predecessor(name, snapshot)
            .into_iter()
            .chain([name])
            .find_map(|it| stored.get(it)?.addresses.get(network))
            .cloned()
            .unwrap_or_default();
        kept.ips.retain(|ip| !claimed.contains(ip));
        let mut taken = claimed.clone();
        taken.extend(
            stored
                .values()
                .filter_map(|it| it.addresses.get(network))
                .flat_map(|it| &it.ips),
        );
        chosen
            .extend(endpoint(name, kept, &found.resource, &taken).map(|it| (network.clone(), it)));
    }
    chosen
}

/// The service whose place this one takes in a rename, once that has gone. Its clients may know it by an alias.
fn predecessor<'a>(name: &str, snapshot: &'a Snapshot) -> Option<&'a str> {
    let mut renames = snapshot.claims.renames.iter();
    let rename = renames.find(|it| matches!(&it.heirs[..], [heir] if heir.name == name))?;
    let is_new = snapshot.state.transaction_of(name).is_none();
    let is_gone = snapshot
        .containers
        .get(&rename.old.name)
        .is_none_or(|it| !it.is_live());
    (is_new && is_gone).then_some(&rename.old.name)
}

/// An address in each of a network's subnets: the kept one, or else a new one.
fn endpoint(
    name: &str,
    kept: Endpoint,
    network: &Resource,
    taken: &BTreeSet<IpAddr>,
) -> Option<Endpoint> {
    // Any other driver's subnet is a real network's, whose other hosts Podman does not know.
    let is_bridge = network.driver.as_deref().is_none_or(|it| it == "bridge");
    let is_free = |ip: &IpAddr| is_bridge && !taken.contains(ip) && !network.gateway.contains(ip);
    let ips = network.subnet.iter().map(|subnet| {
        let own = kept.ips.iter().copied().find(|ip| subnet.contains(*ip));
        own.or_else(|| from_the_top(subnet, network).find(is_free))
    });
    let ips: Vec<IpAddr> = ips.collect::<Option<_>>()?;
    let mac = kept
        .mac
        .unwrap_or(new_mac(&format!("{name} {}", ips.first()?)));
    Some(Endpoint {
        ips,
        mac: Some(mac),
    })
}

/// A MAC address that follows from this text.
pub fn new_mac(seed: &str) -> String {
    let digest = sha256(seed);
    let bytes = Vec::from_iter((0..5).map(|index| &digest[index * 2..][..2]));
    // The first byte marks it as one that no manufacturer has given out.
    format!("02:{}", bytes.join(":"))
}

/// A subnet's addresses that containers may have, from the highest on.
fn from_the_top(subnet: &Subnet, network: &Resource) -> impl Iterator<Item = IpAddr> {
    let number = |ip: IpAddr| match ip {
        IpAddr::V4(ip) => u128::from(ip.to_bits()),
        IpAddr::V6(ip) => ip.to_bits(),
    };
    let (bottom, top) = subnet.ends();
    let (mut first, mut last) = (number(bottom) + 2, number(top) - 1);
    if let Some(range) = network.ip_range.iter().find(|it| subnet.contains(it.first)) {
        (first, last) = (first.max(number(range.first)), last.min(number(range.last)));
    }
    let is_ipv6 = subnet.is_ipv6();
    (first..=last.min(first.saturating_add(MOST_CANDIDATES)))
        .rev()
        .map(move |it| match u32::try_from(it) {
            Ok(bits) if !is_ipv6 => Ipv4Addr::from_bits(bits).into(),
            _ => Ipv6Addr::from_bits(it).into(),
        })
}
/// The edits that store the addresses at which a service has been seen. It keeps those on its other
/// networks, for a rollback, and any other service that was last seen at one of them loses that.
pub fn keep(name: &str, seen: Addresses, state: &State) -> Vec<Edit> {
    let mut changed = Vec::new();
    for other in state.addresses.values().filter(|it| it.name != name) {
        let mut kept = other.clone();
        kept.addresses.retain(|network, it| {
            seen.get(network).is_none_or(|own| {
                is_inherited(own, it) || own.ips.iter().all(|ip| !it.ips.contains(ip))
            })
        });
        changed.push(kept);
    }
    let mut addresses = state
        .addresses
        .get(name)
        .map(|it| it.addresses.clone())
        .unwrap_or_default();
    for (network, endpoint) in seen {
        // Podman shows one address of each family, and a network may have more subnets.
        if addresses
            .get(&network)
            .is_none_or(|known| endpoint.ips.iter().any(|ip| !known.ips.contains(ip)))
        {
            addresses.insert(network, endpoint);
        }
    }
    changed.push(KeptAddresses {
        name: name.to_owned(),
        addresses,
    });
    changed.retain(|it| state.addresses.get(&it.name) != Some(it));
    Vec::from_iter(
        changed
            .into_iter()
            .map(|it| Edit::Save(Item::KeptAddresses(it))),
    )
}

/// Only an heir has both addresses of another service, which gets them back in a rollback.
fn is_inherited(own: &Endpoint, other: &Endpoint) -> bool {
    own.mac.is_some() && own == other
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::spec::values::{IpRange, Scalar};

    #[test]
    fn new_addresses_come_from_the_top_of_what_is_free() {
        let mut network = Resource::new(ResourceId::new(ResourceKind::Network, "lan"));
        network.subnet = Vec::from_iter(
            ["10.0.0.0/24", "fd00::/64"]
                .into_iter()
                .filter_map(Subnet::read),
        );
        network.gateway = vec!["10.0.0.254".parse().unwrap()];
        let taken = BTreeSet::from(["10.0.0.253".parse().unwrap()]);
        let ips = |network: &Resource| {
            endpoint("web", Endpoint::default(), network, &taken).map(|it| format!("{:?}", it.ips))
        };
        assert_eq!(ips(&network).unwrap(), "[10.0.0.252, fd00::1:1]");
        network.ip_range.extend(IpRange::read("10.0.0.16/28"));
        assert_eq!(ips(&network).unwrap(), "[10.0.0.31, fd00::1:1]");
        network.driver = Some("macvlan".to_owned());
        assert_eq!(ips(&network), None);
    }
}
