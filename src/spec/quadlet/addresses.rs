//! The drop-in with which a unit's next container gets the addresses of its last one.

use super::{File, Form, Quadlet, is_resolved};
use crate::spec::blueprint::Addresses;
use crate::spec::realm::Realm;

impl Quadlet {
    /// The container that has its addresses, which for a pod is the infra container.
    pub fn addressed_container(&self) -> Option<&str> {
        match self.form {
            Form::Pod => self.command.values(&["--infra-name"]).pop(),
            _ => self.runner.container.as_deref(),
        }
    }

    /// The named networks on which Podman chooses its addresses, each with its value of `--network`.
    pub fn networks_with_free_address(&self) -> Vec<(&str, &str)> {
        let chooses = ["--ip", "--ip6", "--mac-address"];
        if self.addressed_container().is_none() || !self.command.values(&chooses).is_empty() {
            return Vec::new();
        }
        let mut found = Vec::new();
        for value in self.command.values(&["--network", "--net"]) {
            let (name, options) = value.split_once(':').unwrap_or((value, ""));
            let is_mode = [
                "host",
                "none",
                "bridge",
                "private",
                "pasta",
                "slirp4netns",
                "container",
                "ns",
            ]
            .contains(&name);
            let is_fixed = options
                .split(',')
                .any(|it| it.starts_with("ip") || it.starts_with("mac="));
            if !is_mode
                && !is_fixed
                && is_resolved(value)
                && !value.contains([' ', '"', '\'', '\\'])
            {
                found.push((name, value));
            }
        }
        found
    }

    /// The drop-in, if any of these addresses is for it. Podman takes the last `--network` that names a network.
    /// It lies in the runtime directory, so that no boot finds it.
    pub fn addresses_drop_in(&self, kept: &Addresses, realm: &Realm) -> Option<File> {
        let mut flags = String::new();
        for (name, value) in self.networks_with_free_address() {
            let Some(endpoint) = kept.get(name).filter(|it| !it.ips.is_empty()) else {
                continue;
            };
            let mut options = Vec::from_iter(endpoint.ips.iter().map(|ip| format!("ip={ip}")));
            options.extend(endpoint.mac.iter().map(|mac| format!("mac={mac}")));
            let joint = if value.contains(':') { ',' } else { ':' };
            flags += &format!("PodmanArgs=--network={value}{joint}{}\n", options.join(","));
        }
        let text = format!(
            "# Written by container-manage, and removed when its run ends.\n[{}]\n{flags}",
            self.form.section()
        );
        (!flags.is_empty()).then(|| File {
            dir: realm.quadlet_roots.first().cloned(),
            ..File::of_text(text)
        })
    }
}
