//! Keeps a bridge's MAC address from changing under its containers.
//!
//! A bridge that was given no address takes the lowest of its ports'. So a container that comes or
//! goes can change it, and the others then cannot reach their gateway for up to half a minute. The
//! netavark of Podman 5 sets an address itself.

use super::Podman;
use super::program::read_lines;
use super::resources::INTERFACE;
use crate::host::engine::Engine;
use crate::host::version::Version;
use crate::spec::resource::{ResourceId, ResourceKind};
use crate::spec::settings::Settings;

/// Sets the address of each bridge to the one that it has.
const SCRIPT: &str = r#"PATH=$PATH:/usr/sbin:/sbin
for bridge; do
    ip -brief link show dev "$bridge" | while read -r _ _ mac _; do ip link set dev "$bridge" address "$mac"; done
done"#;

/// What the kernel says of an interface whose address has been set.
const ADDRESS_WAS_SET: &str = "3";

impl Podman {
    /// Does that for the networks of a container that is about to start. It works without, so a
    /// failure is only logged.
    pub(super) async fn steady_bridges(&self, settings: &Settings) {
        // A user's bridges are left alone: to enter their namespace could start or end it.
        if self.realm.is_rootless()
            || !self
                .version()
                .await
                .is_ok_and(|version| version < Version(5, 0))
        {
            return;
        }
        let mut bridges = Vec::new();
        for name in settings.networks() {
            let id = ResourceId::new(ResourceKind::Network, name);
            if let Ok(Some(found)) = self.resource(&id).await
                && let Some(bridge) = found
                    .resource
                    .unkeyed
                    .get(INTERFACE)
                    .and_then(|it| it.as_str())
                && follows_its_ports(bridge)
            {
                bridges.push(bridge.to_owned());
            }
        }
        if bridges.is_empty() {
            return;
        }
        // The daemon's sandbox may not touch an interface.
        let script = SCRIPT.replace('$', "$$");
        let words = [
            "--quiet",
            "--wait",
            "--collect",
            "--property=RuntimeMaxSec=10",
            "sh",
            "-c",
            &script,
            "sh",
        ];
        let arguments = Vec::from_iter(words.map(str::to_owned).into_iter().chain(bridges));
        if let Err(error) = read_lines(&self.realm, "systemd-run", &arguments, &mut |_| true).await
        {
            tracing::debug!("{error}");
        }
    }
}

/// Whether a bridge is up, and has not been given an address.
fn follows_its_ports(bridge: &str) -> bool {
    let kind = std::fs::read_to_string(format!("/sys/class/net/{bridge}/addr_assign_type"));
    kind.is_ok_and(|it| it.trim() != ADDRESS_WAS_SET)
}
