//! The keys that cannot work without root on any node. What depends on the node is for
//! [`plan::allowance`](crate::plan::allowance).

use super::diagnostic::Mistake;
use super::review::Review;
use crate::spec::definition::Definition;
use crate::spec::resource::{Resource, ResourceKind};
use crate::spec::settings::Settings;

/// The `[Service]` keys that only the system's systemd can follow.
const ACCOUNT_KEYS: [&str; 4] = ["User", "Group", "SupplementaryGroups", "DynamicUser"];

/// The network drivers that attach to one of the host's own interfaces.
const HOST_DRIVERS: [&str; 2] = ["macvlan", "ipvlan"];

/// The file systems that the kernel lets a user mount, beside FUSE.
const USER_FILE_SYSTEMS: [&str; 5] = ["bind", "none", "overlay", "ramfs", "tmpfs"];

/// Adds an error for each such key of a user's definition.
pub fn check(definition: &Definition, review: &mut Review<'_>) {
    check_container(&definition.settings, review);
    if let Some((key, mistake)) = definition.resource().and_then(in_resource) {
        review.add(key, mistake);
    }
}

fn check_container(settings: &Settings, review: &mut Review<'_>) {
    if settings.oom_score_adj.is_some_and(|score| score < 0) {
        let message = "only root can lower an out-of-memory score";
        review.error("oom_score_adj", message, "remove it, or apply this as root");
    }
    let attachments = [
        ("ip", settings.ip.is_some()),
        ("mac_address", settings.mac_address.is_some()),
    ];
    for (key, is_set) in attachments {
        if is_set && settings.net.is_empty() {
            let message =
                format!("a user's containers join no network by default, so `{key}` has none");
            review.error(key, message, "name one in `net`");
        }
    }
    for (key, value) in &settings.systemd_exec_flags.0 {
        if let Some(mistake) = in_assignment("Service", key, value) {
            review.add("systemd_exec_flags", mistake);
        }
    }
}

fn in_resource(resource: &Resource) -> Option<(&'static str, Mistake)> {
    match resource.id.kind {
        ResourceKind::Network => {
            let driver = resource.driver.as_ref()?;
            Some(("driver", in_assignment("Network", "Driver", driver)?))
        }
        ResourceKind::Volume => {
            let file_system = resource.options.0.get("type")?;
            Some(("options", in_assignment("Volume", "Type", file_system)?))
        }
        ResourceKind::Secret => None,
    }
}

/// The mistake in a line of a user's unit or Quadlet file, if the line needs root.
pub fn in_assignment(section: &str, key: &str, value: &str) -> Option<Mistake> {
    if value.is_empty() {
        return None;
    }
    match (section, key) {
        ("Service", _) if ACCOUNT_KEYS.contains(&key) => Some(Mistake::error(
            format!("a user's systemd cannot follow `{key}`"),
            "remove it: the unit runs as you",
        )),
        ("Network", "Driver") if HOST_DRIVERS.contains(&value) => Some(Mistake::error(
            format!("only root can attach a {value} network to the host's interfaces"),
            "use a bridge network with published ports, or apply this as root",
        )),
        ("Volume", "Type") if !USER_FILE_SYSTEMS.contains(&value) && !value.starts_with("fuse") => {
            Some(Mistake::error(
                "only root can mount this kind of file system",
                "have root mount it on the host, and give the container that path",
            ))
        }
        _ => None,
    }
}
