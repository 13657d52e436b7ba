//! The lines that bring a service back by itself, at boot and after a crash.

use std::collections::BTreeSet;
use std::path::Path;

use super::words::{self, PODMAN};
use crate::compat::flavor::Flavor;
use crate::spec::blueprint::Addresses;
use crate::spec::compose::RestartPolicy;
use crate::spec::definition::{Definition, HealthWait};
use crate::spec::options::Limit;
use crate::spec::realm::Realm;
use crate::spec::settings::Settings;
use crate::spec::values::{Network, Subnet};

/// A setting and its value.
pub type Line = (&'static str, String);

const NETWORK_TARGET: &str = "network-online.target";

/// systemd's own limit on a start, in seconds. A definition only ever lengthens it.
const DEFAULT_START_TIMEOUT: u64 = 90;

/// How much longer than a wait for health its unit may take to start, in seconds.
const WAIT_MARGIN: u64 = 10;

/// How long a user's service waits for the network during a boot, in seconds.
const NETWORK_WAIT: u64 = 60;

/// A script's test for whether the systemd that `systemctl` reaches is still starting.
fn is_booting(systemctl: &str) -> String {
    format!("[ $({systemctl} is-system-running) = starting ]")
}

/// For `[Unit]`: what the service waits for, and that it never gives up.
pub fn unit_lines(settings: &Settings, realm: &Realm) -> Vec<Line> {
    let mut lines = Vec::new();
    if uses_the_network(settings) && !realm.is_rootless() {
        lines.push(("Wants", NETWORK_TARGET.to_owned()));
        lines.push(("After", NETWORK_TARGET.to_owned()));
    }
    let mounts = settings.all_mounts();
    let sources: BTreeSet<&str> = mounts.iter().filter_map(|one| one.host_path()).collect();
    for source in sources {
        // Some systems ship a `tmp.mount` that is off. To require it would hide what is in /tmp.
        if !Path::new(source).starts_with("/tmp") {
            lines.push(("RequiresMountsFor", words::path(source)));
        }
    }
    let flags = &settings.systemd_exec_flags.0;
    // systemd cannot reset a dependency, so an empty value leaves ours out.
    lines.retain(|(key, _)| flags.get(*key).is_none_or(|value| !value.is_empty()));
    if !flags.keys().any(|key| key.starts_with("StartLimit")) {
        lines.push(("StartLimitIntervalSec", "0".to_owned()));
    }
    lines
}

/// For `[Unit]`, after those: when a service with a limit on its restarts gives up.
pub fn limit_lines(definition: &Definition) -> Vec<Line> {
    match definition.restart_policy() {
        RestartPolicy::OnFailure { most } if most > 0 => {
            vec![
                ("StartLimitIntervalSec", "1h".to_owned()),
                ("StartLimitBurst", most.saturating_add(1).to_string()),
            ]
        }
        _ => Vec::new(),
    }
}

/// For `[Service]`: whether it comes back after an exit, and at boot.
pub fn restart_lines(definition: &Definition, realm: &Realm) -> Vec<Line> {
    let mut lines = match definition.restart_policy() {
        RestartPolicy::Always => return vec![("Restart", "always".to_owned())],
        // These exit codes are no failure after a stop, and are one otherwise.
        RestartPolicy::OnFailure { .. } => vec![
            ("Restart", "on-failure".to_owned()),
            (
                "RestartForceExitStatus",
                super::STOPPED_BY_SIGNAL.to_owned(),
            ),
        ],
        RestartPolicy::Never => vec![("Restart", "no".to_owned())],
    };
    // Every unit is enabled alike. A boot passes this one over, unless a run within that boot has only just made its container.
    let has_never_run = format!(
        "{PODMAN} container inspect -f '{{{{.State.StartedAt.IsZero}}}}' {} | grep -q true",
        definition.name
    );
    lines.push((
        "ExecCondition",
        words::shell(&format!(
            "! {} || {has_never_run}",
            is_booting(realm.systemctl)
        )),
    ));
    lines
}

/// A guest waits through the owner of its namespace.
fn uses_the_network(settings: &Settings) -> bool {
    match settings.net.first() {
        Some(Network::Namespace(namespace)) => namespace.mode().is_some_and(|mode| mode != "none"),
        _ => true,
    }
}

/// For `[Service]`: the pauses before a start, and how long it may take.
pub fn service_lines(definition: &Definition, flavor: &Flavor, realm: &Realm) -> Vec<Line> {
    let mut lines = Vec::new();
    let flags = &definition.settings.systemd_exec_flags.0;
    if !flags.contains_key("RestartSec") {
        lines.push(("RestartSec", "1".to_owned()));
        lines.push((
            "ExecStartPre",
            back_off(&flavor.unit(&definition.name), realm.systemctl),
        ));
    }
    if uses_the_network(&definition.settings) && realm.is_rootless() {
        lines.push(("ExecStartPre", await_network()));
    }
    for wait in &definition.boot_healthy {
        lines.push(("ExecStartPre", await_health(wait, flavor, realm.systemctl)));
    }
    if let Some(timeout) = start_timeout(definition) {
        lines.push(("TimeoutStartSec", timeout));
    }
    lines
}

/// Makes the pause before the Nth restart N seconds, up to ten. systemd can do that itself only
/// from version 254. During a boot the pause would hold up whatever comes after the unit.
fn back_off(unit: &str, systemctl: &str) -> String {
    let is_booting = is_booting(systemctl);
    let script = format!(
        "n=$({systemctl} show -P NRestarts {unit}); \
         [ $n -lt 2 ] || {is_booting} || sleep $((n < 10 ? n - 1 : 9))"
    );
    format!("-{}", words::shell(&script))
}

/// A user's unit cannot be ordered after one of the system's, and pasta copies the host's addresses
/// only when it starts. The wait ends with the boot, since many nodes never start that target.
pub fn await_network() -> String {
    let script = format!(
        "while {} && ! systemctl -q is-active {NETWORK_TARGET}; do sleep 1; done",
        is_booting("systemctl")
    );
    format!("-/usr/bin/timeout {NETWORK_WAIT} {}", words::shell(&script))
}

/// Waits during a boot until the parent runs and passes its probe, if it has one. When the time is
/// up the service starts all the same: it may work, and then nobody need be woken. A parent that is
/// disabled or kept down has met no condition, and is not waited for.
fn await_health(wait: &HealthWait, flavor: &Flavor, systemctl: &str) -> String {
    let unit = flavor.unit(&wait.name);
    let filter = words::name_filter(&wait.name);
    let is_booting = is_booting(systemctl);
    let script = format!(
        "while {is_booting} && [ $({systemctl} show -P ConditionResult {unit}) = yes ] && \
         ! {PODMAN} ps --filter '{filter}' --format '{{{{.Status}}}}' | \
         grep -qv -e starting -e unhealthy; do sleep 1; done"
    );
    let seconds = wait.seconds;
    format!("-/usr/bin/timeout {seconds} {}", words::shell(&script))
}

/// `None` leaves it to the node. The limit holds for each command of a start.
fn start_timeout(definition: &Definition) -> Option<String> {
    let mut needs = Vec::new();
    match definition.timeout() {
        Some(Limit::None) => return Some("infinity".to_owned()),
        Some(Limit::After(own)) => needs.push(own.as_secs_f64().ceil() as u64),
        None => {}
    }
    for wait in &definition.boot_healthy {
        if wait.seconds == 0 {
            return Some("infinity".to_owned());
        }
        needs.push(wait.seconds + WAIT_MARGIN);
    }
    let longest = needs.into_iter().max()?;
    Some(longest.max(DEFAULT_START_TIMEOUT).to_string())
}

/// The drop-in that lets go of a container's kept addresses when its start fails because another
/// container has one of them, or because a network has lost one of these subnets. systemd's next try
/// then succeeds. Only a container that has run leaves an exit code.
pub fn release_addresses(
    container_id: &str,
    settings: &Settings,
    kept: &Addresses,
    subnets: &[Subnet],
) -> String {
    let mut text = "[Service]\n".to_owned();
    for (network, options) in settings.networks_with_free_address() {
        let ips = kept
            .get(network)
            .map(|it| it.ips.as_slice())
            .unwrap_or_default();
        let patterns = String::from_iter(ips.iter().map(|ip| format!(" -e {ip}")));
        let in_use =
            "{{range .NetworkSettings.Networks}}{{.IPAddress}} {{.GlobalIPv6Address}} {{end}}";
        let mut reasons = vec![format!(
            "{PODMAN} ps -q | xargs -r {PODMAN} inspect -f '{in_use}' | grep -qwF{patterns}"
        )];
        for subnet in subnets
            .iter()
            .filter(|it| ips.iter().any(|ip| it.contains(*ip)))
        {
            reasons.push(format!(
                "! {PODMAN} network inspect {network} | grep -qF {subnet}"
            ));
        }
        let script = format!(
            "[ $SERVICE_RESULT != success ] && [ -z \"$EXIT_CODE\" ] && {{ {}; }} || exit 0; \
             {PODMAN} network disconnect {network} {container_id}; \
             {PODMAN} network connect \"$@\" {network} {container_id}",
            reasons.join(" || ")
        );
        if !ips.is_empty() {
            text += &format!(
                "ExecStopPost=-{} sh {}\n",
                words::shell(&script),
                words::command_line(&options)
            );
        }
    }
    text
}
