//! Compares what an entry asks with what a user may do. Podman would find out only at the start,
//! when the old container is down.

use crate::host::allowance::{Allowance, Controller};
use crate::spec::definition::Definition;
use crate::spec::keys::KEYS;
use crate::spec::values::{Listener, Port, Scalar};

/// Podman's flags and systemd's keys that set a limit, each with what enforces it.
pub const LIMITS: [(&str, Controller); 17] = [
    ("--memory", Controller::Memory),
    ("-m", Controller::Memory),
    ("--memory-swap", Controller::Memory),
    ("--memory-reservation", Controller::Memory),
    ("MemoryMax", Controller::Memory),
    ("MemoryHigh", Controller::Memory),
    ("--cpus", Controller::Cpu),
    ("--cpu-shares", Controller::Cpu),
    ("--cpu-period", Controller::Cpu),
    ("--cpu-quota", Controller::Cpu),
    ("CPUQuota", Controller::Cpu),
    ("CPUWeight", Controller::Cpu),
    ("--cpuset-cpus", Controller::Cpuset),
    ("--cpuset-mems", Controller::Cpuset),
    ("AllowedCPUs", Controller::Cpuset),
    ("--pids-limit", Controller::Pids),
    ("TasksMax", Controller::Pids),
];

/// The values with which those set none.
const NO_LIMIT: [&str; 4] = ["", "-1", "all", "infinity"];

/// Stands for a flag, for an address at which systemd listens.
pub const SOCKET: &str = "Listen";

/// One thing that an entry asks for.
pub struct Demand {
    /// What its file calls it.
    written: String,
    /// Podman's flag, or systemd's key.
    flag: String,
    value: String,
}

impl Demand {
    /// A demand under the name that its file gives it.
    pub fn new(written: &str, flag: &str, value: &str) -> Self {
        Self {
            written: written.to_owned(),
            flag: flag.to_owned(),
            value: value.to_owned(),
        }
    }
}

/// What holds for every entry, and is worth a warning.
pub fn cautions(allowance: &Allowance) -> Vec<String> {
    let mut cautions = Vec::new();
    if allowance.ends_at_logout {
        cautions.push(format!(
            "these containers stop at your last logout, and no boot starts them: \
             run `sudo loginctl enable-linger {}`",
            allowance.user_name
        ));
    }
    if allowance.lacks_subordinate_ids {
        cautions.push(format!(
            "most images cannot be pulled or run: {}",
            about_ids(allowance)
        ));
    }
    cautions
}

/// Why the node could not start a definition, with the remedy.
pub fn obstacle(definition: &Definition, allowance: &Allowance) -> Option<String> {
    if *allowance == Allowance::default() {
        return None;
    }
    let refusals = refusals(&demands(definition), allowance);
    (!refusals.is_empty()).then(|| refusals.join("; "))
}

/// Why each demand that the node could not meet is refused.
pub fn refusals(demands: &[Demand], allowance: &Allowance) -> Vec<String> {
    Vec::from_iter(demands.iter().filter_map(|it| refusal(it, allowance)))
}

fn demands(definition: &Definition) -> Vec<Demand> {
    let mut demands = Vec::new();

    let settings = &definition.settings;
    for listener in &settings.sockets {
        demands.push(Demand::new("sockets", SOCKET, &listener.address));
    }
    for key in KEYS.iter().filter(|key| key.is_set(settings)) {
        if key.flag == "--publish" && !settings.can_publish_ports() {
            continue;
        }
        for value in (key.arguments)(settings) {
            demands.push(Demand::new(key.name, key.flag, &value));
        }
    }
    demands
}

fn refusal(demand: &Demand, allowance: &Allowance) -> Option<String> {
    let Demand {
        written,
        flag,
        value,
    } = demand;
    let port = match flag.as_str() {
        "--publish" | "-p" => Port::read(value)?.host_port,
        SOCKET => Listener::read(value)?.port,
        _ => None,
    };
    if let Some(port) = port {
        return (port < allowance.lowest_port).then(|| about_port(port, allowance.lowest_port));
    }
    if allowance.lacks_subordinate_ids && needs_other_ids(flag, value) {
        return Some(format!(
            "`{written}` needs more IDs: {}",
            about_ids(allowance)
        ));
    }
    let (_, controller) = LIMITS.iter().find(|(limit, _)| limit == flag)?;
    // In a set of CPUs, 0 is the first one.
    let is_unlimited =
        NO_LIMIT.contains(&value.as_str()) || (value == "0" && *controller != Controller::Cpuset);
    let is_refused = allowance.missing_controllers.contains(controller) && !is_unlimited;
    is_refused.then(|| {
        format!(
            "your cgroup has no {controller} controller to enforce `{written}`: remove it, or have \
             root put `Delegate=cpu cpuset io memory pids` in a drop-in for user@.service, and \
             restart that"
        )
    })
}

fn needs_other_ids(flag: &str, value: &str) -> bool {
    match flag {
        "--uidmap" | "--gidmap" => true,
        "--userns" => value != "host",
        "--user" | "-u" => value.split(':').any(|part| part != "0" && part != "root"),
        _ => false,
    }
}

fn about_port(port: u16, lowest: u16) -> String {
    format!(
        "port {port} needs root here: take one from {lowest} up, or have root set \
         `net.ipv4.ip_unprivileged_port_start={port}` in /etc/sysctl.d and run `sysctl --system`"
    )
}

fn about_ids(allowance: &Allowance) -> String {
    format!(
        "Podman has no subordinate IDs for you; have root give {} a free range with `usermod \
         --add-subuids FIRST-LAST --add-subgids FIRST-LAST`, and run `podman system migrate`",
        allowance.user_name
    )
}

#[cfg(test)]
mod tests {
    use serde_json::{Value as Json, json};

    use super::*;

    fn obstacle_to(settings: Json, allowance: &Allowance) -> String {
        let definition = Definition {
            settings: serde_json::from_value(settings).unwrap(),
            ..Definition::default()
        };
        obstacle(&definition, allowance).unwrap_or_default()
    }

    #[test]
    fn only_what_the_node_lacks_is_refused() {
        let allowance = Allowance {
            lowest_port: 1024,
            missing_controllers: [Controller::Cpuset, Controller::Memory].into(),
            lacks_subordinate_ids: true,
            ..Allowance::default()
        };
        for (settings, expected) in [
            (json!({"ports": ["1023:80"]}), "port 1023 needs root"),
            (json!({"ports": ["[::1]:53:53/udp"]}), "port 53 needs root"),
            (json!({"sockets": ["[::1]:443"]}), "port 443 needs root"),
            (
                json!({"mem_limit": "1g"}),
                "no memory controller to enforce `mem_limit`",
            ),
            (json!({"cpuset_cpus": "0"}), "no cpuset controller"),
            (json!({"userns": "keep-id"}), "`userns` needs more IDs"),
            (json!({"user": "0:33"}), "`user` needs more IDs"),
        ] {
            let found = obstacle_to(settings.clone(), &allowance);
            assert!(found.contains(expected), "{settings}: {found}");
            assert_eq!(obstacle_to(settings, &Allowance::default()), "");
        }
        for settings in [
            json!({"ports": ["1024:80", "80"]}),
            json!({"ports": ["80:80"], "net": "host"}),
            json!({"mem_limit": "0", "cpus": "2", "pids_limit": "9"}),
            json!({"user": "root", "userns": "host"}),
        ] {
            assert_eq!(obstacle_to(settings, &allowance), "");
        }
    }
}
