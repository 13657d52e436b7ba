//! The text of a service's unit.
//!
//! A unit calls Podman and never this program, so a node boots without it.

use std::collections::BTreeSet;

use crate::compat::flavor::Flavor;
use crate::spec::definition::Definition;
use crate::spec::names::pid_file;
use crate::spec::values::KillMode;

const PODMAN: &str = "/usr/bin/podman";
const HEADER: &str = "# Written by container-manage. Put local changes in a drop-in.";

/// One section of a unit file, as it is being written.
struct Section(String);

impl Section {
    fn new(name: &str) -> Self {
        Self(format!("[{name}]\n"))
    }

    fn add(&mut self, key: &str, value: &str) {
        self.0.push_str(&format!("{key}={value}\n"));
    }
}

/// The whole unit file for a service.
pub fn render(definition: &Definition, flavor: &Flavor) -> String {
    let unit = unit_section(definition, flavor);
    let service = service_section(definition);
    let mut install = Section::new("Install");
    install.add("WantedBy", "multi-user.target");
    format!("{HEADER}\n{}\n{}\n{}", unit.0, service.0, install.0)
}

fn unit_section(definition: &Definition, flavor: &Flavor) -> Section {
    let settings = &definition.settings;
    let mut section = Section::new("Unit");
    section.add("Description", &format!("{} container", definition.name));
    section.add("After", &flavor.shutdown_unit());
    for unit in &settings.depends_on {
        section.add("Wants", &unit.0);
        section.add("After", &unit.0);
    }
    for parent in &definition.boot_after {
        section.add("After", &flavor.unit(parent));
    }
    // Podman would otherwise start the owner of a namespace itself, outside that container's unit.
    for owner in settings.shares().collect::<BTreeSet<_>>() {
        section.add("After", &flavor.unit(owner));
    }
    // An owner gets new namespaces at each start, and a sharer that kept running would be cut off
    // in the old ones.
    for owner in settings.namespace_owners().collect::<BTreeSet<_>>() {
        section.add("PartOf", &flavor.unit(owner));
    }
    for unit in &settings.part_of {
        section.add("PartOf", &unit.0);
    }
    section
}

fn service_section(definition: &Definition) -> Section {
    let name = &definition.name;
    let settings = &definition.settings;
    let selector = selector(name);
    let grace = definition.grace_seconds();

    let mut section = Section::new("Service");
    section.add("Type", "forking");
    section.add("PIDFile", &pid_file(name));
    section.add("Restart", "always");
    section.add("ExecStart", &format!("{PODMAN} start {selector}"));
    if !settings.no_reload {
        let signal = match settings.reload_signal {
            Some(signal) => signal.to_string(),
            None => "HUP".to_owned(),
        };
        section.add(
            "ExecReload",
            &format!("{PODMAN} kill --signal {signal} {name}"),
        );
    }
    if !settings.pre_stop_exec.0.is_empty() {
        let command = command_line(&settings.pre_stop_exec.0);
        section.add("ExecStop", &format!("-{PODMAN} exec {name} {command}"));
    }
    let stop = format!("{PODMAN} stop -t {grace} {selector}");
    section.add("ExecStop", &stop);
    section.add("ExecStopPost", &format!("-{stop}"));
    section.add("SuccessExitStatus", "137 142 143");
    section.add("TimeoutStopSec", &(grace * 2).max(20).to_string());
    let kill_mode = settings.kill_mode.unwrap_or(KillMode::ControlGroup);
    section.add("KillMode", &kill_mode.to_string());
    for (key, value) in &settings.systemd_exec_flags.0 {
        section.add(key, &value.replace('%', "%%"));
    }
    section
}

/// The arguments that make `podman start` and `podman stop` pick this container and no other.
fn selector(name: &str) -> String {
    // When no container has such a name, Podman takes hexadecimal digits for the start of some
    // other container's ID.
    if name.bytes().all(|byte| byte.is_ascii_hexdigit()) {
        format!("--filter name=^{name}$$")
    } else {
        name.to_owned()
    }
}

fn command_line(words: &[String]) -> String {
    let quoted: Vec<String> = words.iter().map(|word| quote(word)).collect();
    quoted.join(" ")
}

/// Spells one word of an `Exec` line so that it reaches the program as it is.
fn quote(word: &str) -> String {
    let is_plain = word
        .chars()
        .all(|c| c.is_ascii_alphanumeric() || "_-./=:,+@".contains(c));
    if is_plain && !word.is_empty() {
        return word.to_owned();
    }
    let mut quoted = String::from('"');
    for c in word.chars() {
        match c {
            '%' | '$' => quoted.extend([c, c]),
            '"' | '\\' => quoted.extend(['\\', c]),
            '\0'..='\x1f' | '\x7f' => quoted.push_str(&format!("\\x{:02x}", u32::from(c))),
            _ => quoted.push(c),
        }
    }
    quoted.push('"');
    quoted
}
