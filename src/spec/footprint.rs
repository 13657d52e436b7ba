//! What an entry takes and needs of the node, whichever format it was written in.

use std::net::IpAddr;

use super::realm::Realm;
use super::settings::Settings;
use super::values::{Listener, Mount, Port};
use crate::spec::values::Network;

/// The questions that code outside a driver may ask about an entry's container.
pub trait Footprint {
    /// What it mounts.
    fn mounts(&self) -> Vec<Mount>;

    /// The mounted paths of the host, as the config hash takes them.
    fn hashed_paths(&self) -> Vec<&str>;

    /// The ports that it publishes.
    fn published_ports(&self) -> Vec<Port>;

    /// The IP addresses that it names.
    fn fixed_ips(&self) -> Vec<IpAddr>;

    /// The ports and paths at which systemd listens for it.
    fn listeners(&self) -> Vec<Listener>;

    /// The pods that its start makes, in the place of any with their names.
    fn pods(&self) -> Vec<String> {
        Vec::new()
    }

    /// The file of the pod that it joins.
    fn joined_pod(&self) -> Option<&str> {
        None
    }

    /// The volumes that it declares inside its own files.
    fn inner_volumes(&self) -> Vec<String> {
        Vec::new()
    }

    /// The paths of its stack's own that hold its data.
    fn data_paths(&self) -> Vec<String> {
        Vec::new()
    }

    /// The digests of the files of its step of which this entry gets copies, by their paths there.
    fn carried_files(&self, _entry: &str) -> Vec<(String, String)> {
        Vec::new()
    }

    /// Whether a path is that of an env file which its unit starts without.
    fn may_lack(&self, _path: &str, _realm: &Realm) -> bool {
        false
    }

    /// The host's paths that must be there before it starts.
    fn needed_paths(&self, realm: &Realm) -> Vec<String>;

    /// The networks that it joins, and that its own start does not make.
    fn needed_networks(&self) -> Vec<String>;

    /// Whether its unit may itself make what its container needs.
    fn prepares_itself(&self) -> bool;

    /// The values of the variables that its file sets.
    fn variable_values(&self) -> Vec<String>;

    /// The names that its file may have, given the entry's.
    fn file_names(&self, entry: &str) -> Vec<String>;
}

impl Footprint for Settings {
    fn mounts(&self) -> Vec<Mount> {
        self.all_mounts()
    }

    fn hashed_paths(&self) -> Vec<&str> {
        let volumes = self.volumes.iter();
        volumes.filter_map(|volume| volume.0.host_path()).collect()
    }

    fn published_ports(&self) -> Vec<Port> {
        if self.can_publish_ports() {
            self.ports.clone()
        } else {
            Vec::new()
        }
    }

    fn fixed_ips(&self) -> Vec<IpAddr> {
        let named = self.net.iter().flat_map(|network| match network {
            Network::Named(_, attachment) => attachment.ips.as_slice(),
            Network::Namespace(_) => &[],
        });
        named.copied().chain(self.ip).collect()
    }

    fn listeners(&self) -> Vec<Listener> {
        self.sockets.clone()
    }

    fn needed_paths(&self, _: &Realm) -> Vec<String> {
        let mounts = self.all_mounts();
        let mounted = mounts.iter().filter_map(Mount::host_path);
        let devices = self
            .devices
            .iter()
            .filter_map(|it| it.0.split(':').next())
            .filter(|it| it.starts_with('/'));
        mounted.chain(devices).map(str::to_owned).collect()
    }

    fn needed_networks(&self) -> Vec<String> {
        self.networks().cloned().collect()
    }

    fn prepares_itself(&self) -> bool {
        false
    }

    fn variable_values(&self) -> Vec<String> {
        self.environment.0.values().cloned().collect()
    }

    fn file_names(&self, entry: &str) -> Vec<String> {
        Vec::from(["json", "yml", "yaml"].map(|end| format!("{entry}.{end}")))
    }
}
