//! Networks, volumes and secrets, to and from the shapes that Podman's service has for them.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::path::{Path, PathBuf};

use chrono::{DateTime, Utc};
use serde::Deserialize;
use serde_json::{Map, Value as Json, json};

use super::secret_store;
use crate::host::resource::Existing;
use crate::spec::resource::{Resource, ResourceId, ResourceKind};
use crate::spec::values::{Dns, IpRange, Pairs, Scalar, Sensitive, Subnet};

type Texts = BTreeMap<String, String>;

/// The option that names a macvlan or ipvlan network's interface. The service has a field for it.
const PARENT: &str = "parent";
/// That field, which for a bridge is the bridge's own name.
pub(super) const INTERFACE: &str = "network_interface";
/// What Podman adds to a volume's options, from among its mount options.
const DERIVED_OPTIONS: [&str; 5] = ["UID", "GID", "SIZE", "INODES", "NOQUOTA"];

/// A network in a listing.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Network {
    name: String,
    driver: String,
    network_interface: String,
    subnets: Option<Vec<NetworkSubnet>>,
    internal: bool,
    dns_enabled: bool,
    network_dns_servers: Option<Vec<IpAddr>>,
    labels: Option<Texts>,
    options: Option<Texts>,
    #[serde(flatten)]
    rest: Map<String, Json>,
}

#[derive(Deserialize)]
struct NetworkSubnet {
    subnet: String,
    gateway: Option<IpAddr>,
    lease_range: Option<LeaseRange>,
}

#[derive(Deserialize)]
struct LeaseRange {
    start_ip: Option<IpAddr>,
    end_ip: Option<IpAddr>,
}

/// A volume in a listing.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub struct Volume {
    name: String,
    mountpoint: Option<PathBuf>,
    driver: String,
    labels: Option<Texts>,
    options: Option<Texts>,
}

/// A secret in a listing.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub struct Secret {
    #[serde(rename = "ID")]
    pub id: String,
    updated_at: DateTime<Utc>,
    spec: SecretSpec,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
struct SecretSpec {
    name: String,
    driver: SecretDriver,
    labels: Option<Texts>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
struct SecretDriver {
    options: Option<BTreeMap<String, PathBuf>>,
}

impl From<Network> for Existing {
    fn from(found: Network) -> Self {
        let mut network = Resource::new(ResourceId::new(ResourceKind::Network, &found.name));
        for one in found.subnets.unwrap_or_default() {
            network.subnet.extend(Subnet::read(&one.subnet));
            network.gateway.extend(one.gateway);
            let ends = one.lease_range.and_then(|it| it.start_ip.zip(it.end_ip));
            let range = ends.map(|(first, last)| IpRange { first, last });
            network.ip_range.extend(range);
        }
        network.internal = found.internal;
        network.dns = Dns {
            is_off: !found.dns_enabled,
            servers: found.network_dns_servers.unwrap_or_default(),
        };
        network.labels = Pairs(found.labels.unwrap_or_default());
        network.options = Pairs(found.options.unwrap_or_default());
        network.unkeyed = found.rest;
        // Podman chooses these anew.
        network
            .unkeyed
            .retain(|key, _| !["id", "created", "containers"].contains(&key.as_str()));
        if found.driver == "bridge" {
            network
                .unkeyed
                .insert(INTERFACE.to_owned(), found.network_interface.into());
        } else if !found.network_interface.is_empty() {
            let options = &mut network.options.0;
            options.insert(PARENT.to_owned(), found.network_interface);
        }
        network.driver = Some(found.driver);
        Self::new(network)
    }
}

impl From<Volume> for Existing {
    fn from(found: Volume) -> Self {
        let mut volume = Resource::new(ResourceId::new(ResourceKind::Volume, &found.name));
        let mut options = found.options.unwrap_or_default();
        options.retain(|key, _| !DERIVED_OPTIONS.contains(&key.as_str()));
        volume.driver = Some(found.driver).filter(|driver| !driver.is_empty());
        volume.labels = Pairs(found.labels.unwrap_or_default());
        volume.options = Pairs(options);
        volume.take_owner_from_options();
        Self {
            dir: found.mountpoint,
            ..Self::new(volume)
        }
    }
}

/// The listed secrets, with the values that can be read.
pub fn with_values(listed: Vec<Secret>) -> Vec<Existing> {
    let mut stores = BTreeMap::new();
    let mut secrets = Vec::new();
    for found in listed {
        let dir = found.spec.driver.options.unwrap_or_default().remove("path");
        let values = dir.map(|dir| stores.entry(dir).or_insert_with_key(|dir| read_values(dir)));
        let mut secret = Resource::new(ResourceId::new(ResourceKind::Secret, &found.spec.name));
        secret.labels = Pairs(found.spec.labels.unwrap_or_default());
        secrets.push(Existing {
            dir: None,
            resource: secret,
            // Some versions keep the ID when a secret is replaced.
            version: format!("{} {}", found.id, found.updated_at.timestamp_micros()),
            updated: found.updated_at,
            content: values.and_then(|values| values.remove(&found.id)),
        });
    }
    secrets
}

/// Podman 4.3 has no call that tells a value. Another driver has no such file, and then no value is
/// known.
fn read_values(dir: &Path) -> BTreeMap<String, Sensitive> {
    let bytes = std::fs::read(dir.join(secret_store::VALUES)).unwrap_or_default();
    serde_json::from_slice(&bytes).unwrap_or_default()
}

/// The body of the request that creates a network or a volume.
pub fn creation(resource: &Resource) -> Json {
    if resource.id.kind == ResourceKind::Network {
        return network_request(resource);
    }
    json!({
        "Name": resource.id.name,
        "Driver": resource.driver,
        "Labels": resource.labels.0,
        "Options": resource.driver_options(),
    })
}

fn network_request(network: &Resource) -> Json {
    let mut options = network.options.0.clone();
    let parent = options.remove(PARENT);
    let subnets = network.subnet.iter().map(|subnet| {
        let gateway = network.gateway.iter().find(|one| subnet.contains(**one));
        let mut ranges = network.ip_range.iter();
        let range = ranges.find(|range| subnet.contains(range.first));
        json!({
            "subnet": subnet.to_string(),
            "gateway": gateway,
            "lease_range": range.map(|range| json!({"start_ip": range.first, "end_ip": range.last})),
        })
    });
    let mut request = json!({
        "name": network.id.name,
        "driver": network.driver.as_deref().unwrap_or("bridge"),
        INTERFACE: parent,
        "subnets": subnets.collect::<Json>(),
        "internal": network.internal,
        "ipv6_enabled": network.ipv6,
        "dns_enabled": !network.dns.is_off,
        "network_dns_servers": network.dns.servers,
        "labels": network.labels.0,
        "options": options,
    });
    for (key, value) in &network.unkeyed {
        request[key] = value.clone();
    }
    request
}
