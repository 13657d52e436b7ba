//! The keys that cannot work without root on any node. What depends on the node is for
//! [`plan::allowance`](crate::plan::allowance).

use super::links::Mistake;
use super::rules::Positions;
use crate::spec::definition::Definition;
use crate::spec::realm::realm;
use crate::spec::resource::{Resource, ResourceKind};
use crate::spec::settings::{Findings, Settings};
use crate::syntax::{Node, Problem};

const REMOVE: &str = "remove it, or apply this as root";

/// The `[Service]` keys that only the system's systemd can follow.
const ACCOUNT_KEYS: [&str; 4] = ["User", "Group", "SupplementaryGroups", "DynamicUser"];

/// The network drivers that attach to one of the host's own interfaces.
const HOST_DRIVERS: [&str; 2] = ["macvlan", "ipvlan"];

/// The file systems that the kernel lets a user mount, beside FUSE.
const USER_FILE_SYSTEMS: [&str; 5] = ["bind", "none", "overlay", "ramfs", "tmpfs"];

/// Adds an error for each such key of a definition, in a user's realm.
pub fn check(definition: &Definition, tree: &Node, findings: &mut Findings) {
    if !realm().is_rootless() {
        return;
    }
    let positions = Positions::new(tree);
    let mut mistakes = of_container(&definition.settings);
    mistakes.extend(definition.resource().and_then(of_resource));
    for mistake in mistakes {
        let problem = Problem::new(positions.of(mistake.key), mistake.message, mistake.remedy);
        findings.errors.push(problem);
    }
}

fn of_container(settings: &Settings) -> Vec<Mistake> {
    let mut mistakes = Vec::new();
    if settings.oom_score_adj.is_some_and(|score| score < 0) {
        let message = "only root can lower an out-of-memory score".to_owned();
        mistakes.push(Mistake::error("oom_score_adj", message, REMOVE));
    }
    let attachments = [
        ("ip", settings.ip.is_some()),
        ("mac_address", settings.mac_address.is_some()),
    ];
    for (key, is_set) in attachments {
        if is_set && settings.net.is_empty() {
            let message =
                format!("a user's containers join no network by default, so `{key}` has none");
            mistakes.push(Mistake::error(key, message, "name one in `net`"));
        }
    }
    for (key, value) in &settings.systemd_exec_flags.0 {
        if let Some((message, remedy)) = in_assignment("Service", key, value) {
            mistakes.push(Mistake::error("systemd_exec_flags", message, remedy));
        }
    }
    mistakes
}

fn of_resource(resource: &Resource) -> Option<Mistake> {
    let (key, mistake) = match resource.id.kind {
        ResourceKind::Network => (
            "driver",
            in_assignment("Network", "Driver", resource.driver.as_ref()?),
        ),
        ResourceKind::Volume => (
            "options",
            in_assignment("Volume", "Type", resource.options.0.get("type")?),
        ),
        ResourceKind::Secret => return None,
    };
    mistake.map(|(message, remedy)| Mistake::error(key, message, remedy))
}

/// The message and the remedy for a line of a unit or of a Quadlet file, if it needs root.
pub fn in_assignment(section: &str, key: &str, value: &str) -> Option<(String, &'static str)> {
    if !realm().is_rootless() || value.is_empty() {
        return None;
    }
    match (section, key) {
        ("Service", _) if ACCOUNT_KEYS.contains(&key) => Some((
            format!("a user's systemd cannot follow `{key}`"),
            "remove it: the unit runs as you",
        )),
        ("Network", "Driver") if HOST_DRIVERS.contains(&value) => Some((
            format!("only root can attach a {value} network to the host's interfaces"),
            "use a bridge network with published ports, or apply this as root",
        )),
        ("Volume", "Type") if !USER_FILE_SYSTEMS.contains(&value) && !value.starts_with("fuse") => {
            Some((
                "only root can mount this kind of file system".to_owned(),
                "have root mount it on the host, and give the container that path",
            ))
        }
        _ => None,
    }
}
