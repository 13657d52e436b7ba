//! The text of a service's unit. It calls Podman and never this program, so a node boots without it.

use std::collections::BTreeSet;
use std::fmt::Write;

use crate::compat::flavor::Flavor;
use crate::spec::definition::Definition;
use crate::spec::names::pid_file;

const PODMAN: &str = "/usr/bin/podman";

pub fn render(definition: &Definition, flavor: &Flavor) -> String {
    let (name, settings) = (&definition.name, &definition.settings);
    let mut text =
        String::from("# Written by container-manage. Put local changes in a drop-in.\n[Unit]\n");
    let mut line = |key: &str, value: &str| {
        let _ = if key.is_empty() {
            writeln!(text, "\n[{value}]")
        } else {
            writeln!(text, "{key}={value}")
        };
    };
    line("Description", &format!("{name} container"));
    line("After", &flavor.shutdown_unit());
    for unit in &settings.depends_on {
        line("Wants", &unit.0);
        line("After", &unit.0);
    }
    definition
        .boot_after
        .iter()
        .for_each(|parent| line("After", &flavor.unit(parent)));
    // Podman would otherwise start the owner of a namespace itself, outside that container's unit.
    for owner in settings.shares().collect::<BTreeSet<_>>() {
        line("After", &flavor.unit(owner));
    }
    // An owner gets new namespaces at each start, and a sharer that kept running would be cut off in the old ones.
    for owner in settings.namespace_owners().collect::<BTreeSet<_>>() {
        line("PartOf", &flavor.unit(owner));
    }
    settings
        .part_of
        .iter()
        .for_each(|unit| line("PartOf", &unit.0));

    // When no container has such a name, Podman takes hexadecimal digits for the start of some other container's ID.
    let selector = match name.bytes().all(|byte| byte.is_ascii_hexdigit()) {
        true => format!("--filter name=^{name}$$"),
        false => name.clone(),
    };
    let stop = format!("{PODMAN} stop -t {} {selector}", definition.grace_seconds());
    line("", "Service");
    line("Type", "forking");
    line("PIDFile", &pid_file(name));
    line("Restart", "always");
    line("ExecStart", &format!("{PODMAN} start {selector}"));
    if !settings.no_reload {
        let signal = settings
            .reload_signal
            .map_or("HUP".to_owned(), |signal| signal.to_string());
        line(
            "ExecReload",
            &format!("{PODMAN} kill --signal {signal} {name}"),
        );
    }
    if !settings.pre_stop_exec.0.is_empty() {
        let words: Vec<String> = settings
            .pre_stop_exec
            .0
            .iter()
            .map(|word| argument(word))
            .collect();
        line(
            "ExecStop",
            &format!("-{PODMAN} exec {name} {}", words.join(" ")),
        );
    }
    line("ExecStop", &stop);
    line("ExecStopPost", &format!("-{stop}"));
    line("SuccessExitStatus", "137 142 143");
    line(
        "TimeoutStopSec",
        &(definition.grace_seconds() * 2).max(20).to_string(),
    );
    line(
        "KillMode",
        &settings
            .kill_mode
            .map_or("control-group".to_owned(), |mode| mode.to_string()),
    );
    settings
        .systemd_exec_flags
        .0
        .iter()
        .for_each(|(key, value)| line(key, &value.replace('%', "%%")));
    line("", "Install");
    line("WantedBy", "multi-user.target");
    text
}

/// One word of an `Exec` line, which reaches the program as it is.
fn argument(word: &str) -> String {
    if !word.is_empty()
        && word
            .chars()
            .all(|c| c.is_ascii_alphanumeric() || "_-./=:,+@".contains(c))
    {
        return word.to_owned();
    }
    let escaped = word.chars().map(|c| match c {
        '%' | '$' => format!("{c}{c}"),
        '"' | '\\' => format!("\\{c}"),
        _ if c.is_ascii_control() => format!("\\x{:02x}", u32::from(c)),
        _ => c.to_string(),
    });
    format!("\"{}\"", escaped.collect::<String>())
}
