//! The text of a service's unit, and of a scheduled job's.
//!
//! A service's unit calls Podman and never this program, so a node boots without it.

mod comeback;
pub mod export;
pub mod holder;
pub mod schedule;
pub mod socket;
mod words;

use crate::spec::start_first::{holder_name, holder_unit};
use std::collections::BTreeSet;

pub use comeback::release_addresses;
pub use schedule::render as render_schedule;
pub use words::PODMAN;

use crate::compat::flavor::Flavor;
use crate::spec::definition::Definition;
use crate::spec::names::socket_of;
use crate::spec::realm::Realm;
use crate::spec::values::KillMode;

pub const HEADER: &str = "# Written by container-manage. Put local changes in a drop-in.";

/// Tells a scheduled job's unit from a service's, which has the same name.
const JOB_HEADER: &str =
    "# Written by container-manage for a timer. Put local changes in a drop-in.";

/// The exit codes of a container that a stop has ended with a signal. They are no failure.
const STOPPED_BY_SIGNAL: &str = "137 142 143";

/// A drop-in that has systemd pass over every start of its unit.
pub const KEEP_DOWN: &str = "\
# Written by `container-manage stop --persist`, and removed by `container-manage start`.
[Unit]
ConditionPathExists=!/
";

/// The two unit files of a scheduled job.
#[derive(Clone, Debug, Default, PartialEq, serde::Serialize)]
pub struct ScheduleFiles {
    pub service: String,
    pub timer: String,
}

/// Whether this program wrote a service's unit file.
pub fn is_ours(text: &str) -> bool {
    text.starts_with(HEADER)
}

/// Whether a unit file is one of ours for a scheduled job.
pub fn is_for_schedule(text: &str) -> bool {
    text.starts_with(JOB_HEADER)
}

/// One section of a unit file, as it is being written.
struct Section(String);

impl Section {
    fn new(name: &str) -> Self {
        Self(format!("[{name}]\n"))
    }

    fn add(&mut self, key: &str, value: &str) {
        self.0.push_str(&format!("{key}={value}\n"));
    }

    /// Adds those of `systemd_exec_flags` that `belongs` picks. They come last, and so win.
    fn add_flags(&mut self, definition: &Definition, belongs: impl Fn(&str) -> bool) {
        for (key, value) in &definition.settings.systemd_exec_flags.0 {
            if belongs(key) {
                self.add(key, &value.replace('%', "%%"));
            }
        }
    }
}

/// The whole unit file for a service that gets a new container.
pub fn render(definition: &Definition, flavor: &Flavor, realm: &Realm) -> String {
    let pid_file = realm.pid_file(&definition.name, flavor);
    render_with(definition, flavor, &pid_file, realm)
}

/// The same for a container that has this PID file.
pub fn render_with(
    definition: &Definition,
    flavor: &Flavor,
    pid_file: &str,
    realm: &Realm,
) -> String {
    let unit = unit_section(definition, flavor, realm);
    let service = service_section(definition, flavor, pid_file, realm);
    let mut install = Section::new("Install");
    install.add("WantedBy", realm.boot_target);
    format!("{HEADER}\n{}\n{}\n{}", unit.0, service.0, install.0)
}

fn unit_section(definition: &Definition, flavor: &Flavor, realm: &Realm) -> Section {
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
    // But a job that stopped with another unit would be started with it too, and so run untimely.
    if !definition.is_scheduled() {
        for owner in settings.namespace_owners().collect::<BTreeSet<_>>() {
            section.add("PartOf", &flavor.unit(owner));
        }
        for unit in &settings.part_of {
            section.add("PartOf", &unit.0);
        }
    }
    // With `Requires=`, a holder that fails to start would end the unit's tries for good.
    if let Some(holder) = holder_name(definition) {
        for key in ["Wants", "After", "PartOf"] {
            section.add(key, &holder_unit(&holder));
        }
    }
    if !settings.sockets.is_empty() {
        section.add("Requires", &socket_of(&flavor.unit(&definition.name)));
    }
    for (key, value) in comeback::unit_lines(settings, realm)
        .into_iter()
        .chain(comeback::limit_lines(definition))
    {
        section.add(key, &value);
    }
    section.add_flags(definition, is_for_unit_section);
    section
}

fn service_section(
    definition: &Definition,
    flavor: &Flavor,
    pid_file: &str,
    realm: &Realm,
) -> Section {
    let name = &definition.name;
    let settings = &definition.settings;
    let selector = selector(name);
    let grace = definition.grace_seconds();

    let mut section = Section::new("Service");
    section.add("Type", "forking");
    section.add("PIDFile", pid_file);
    if !settings.sockets.is_empty() {
        section.add("Sockets", &socket_of(&flavor.unit(name)));
    }
    for (key, value) in comeback::restart_lines(definition, realm) {
        section.add(key, &value);
    }
    for (key, value) in comeback::service_lines(definition, flavor, realm) {
        section.add(key, &value);
    }
    // Podman would otherwise start the holder itself, inside this unit.
    if let Some(holder) = holder_name(definition) {
        let test = format!("{} -q is-active {}", realm.systemctl, holder_unit(&holder));
        section.add("ExecStartPre", &words::shell(&test));
    }
    section.add("ExecStart", &format!("{PODMAN} start {selector}"));
    add_reload_and_pre_stop(&mut section, definition);
    let stop = format!("{PODMAN} stop -t {grace} {selector}");
    section.add("ExecStop", &stop);
    section.add("ExecStopPost", &format!("-{stop}"));
    section.add("SuccessExitStatus", STOPPED_BY_SIGNAL);
    section.add("TimeoutStopSec", &stop_timeout(definition));
    let kill_mode = settings.kill_mode.unwrap_or(KillMode::ControlGroup);
    section.add("KillMode", &kill_mode.to_string());
    section.add_flags(definition, |key| !is_for_unit_section(key));
    section
}

/// The unit that runs a guard at boot. podman-restart waits for it, or would start the containers that a take-over has
/// set aside beside those that have taken their place.
pub fn boot_guard(command: &[String]) -> String {
    format!(
        "[Unit]\nDescription=Finish an interrupted run of container-manage\nBefore=podman-restart.service\n\n\
         [Service]\nType=oneshot\nExecStart={}\nTimeoutStartSec=15min\n",
        words::command_line(command)
    )
}

/// A drop-in that lets a unit start only while there is a file at this path.
pub fn only_with(flag: &str) -> String {
    format!("[Unit]\nConditionPathExists={flag}\n")
}

/// A drop-in that runs a command before each start, which goes on even if that fails.
pub fn before_start(command: &[String]) -> String {
    format!(
        "[Service]\nExecStartPre=-{}\n",
        words::command_line(command)
    )
}

/// The seconds that systemd gives a stop. Podman's own grace period must run out first.
fn stop_timeout(definition: &Definition) -> String {
    (definition.grace_seconds() * 2).max(20).to_string()
}

fn add_reload_and_pre_stop(section: &mut Section, definition: &Definition) {
    let name = &definition.name;
    let settings = &definition.settings;
    if !settings.no_reload {
        let signal = match settings.reload_signal {
            Some(signal) => signal.to_string(),
            None => "HUP".to_owned(),
        };
        let kill = format!("kill --signal {signal}");
        section.add("ExecReload", &on_container(&kill, name, &[]));
    }
    if !settings.pre_stop_exec.0.is_empty() {
        let command = on_container("exec", name, &settings.pre_stop_exec.0);
        section.add("ExecStop", &format!("-{command}"));
    }
}

/// Whether a setting of `systemd_exec_flags` belongs in `[Unit]`. Under `[Service]`, systemd would
/// ignore it.
pub fn is_for_unit_section(key: &str) -> bool {
    const KEYS: &str = "\
        After AllowIsolate Before BindsTo CollectMode Conflicts DefaultDependencies Description \
        Documentation FailureAction FailureActionExitStatus IgnoreOnIsolate JobRunningTimeoutSec \
        JoinsNamespaceOf OnFailure OnFailureJobMode OnSuccess OnSuccessJobMode PartOf \
        PropagatesReloadTo PropagatesStopTo RebootArgument RefuseManualStart RefuseManualStop \
        ReloadPropagatedFrom Requires RequiresMountsFor Requisite SourcePath StopPropagatedFrom \
        StopWhenUnneeded SuccessAction SuccessActionExitStatus SurviveFinalKillSignal Upholds \
        Wants WantsMountsFor";
    let families = ["Assert", "Condition", "JobTimeout", "StartLimit"];
    KEYS.split_whitespace().any(|known| known == key)
        || families.iter().any(|family| key.starts_with(family))
}

/// When no container has such a name, Podman takes it for the start of some other container's ID.
/// With SQLite it does so by a pattern, in which `_` matches any digit.
fn could_be_an_id(name: &str) -> bool {
    name.chars().all(|c| c.is_ascii_hexdigit() || c == '_')
}

/// The arguments that make `podman start` and `podman stop` pick this container and no other.
fn selector(name: &str) -> String {
    if could_be_an_id(name) {
        format!("--filter {}$", words::name_filter(name))
    } else {
        name.to_owned()
    }
}

/// A command of Podman's that takes no filter, on this container and no other.
fn on_container(command: &str, name: &str, arguments: &[String]) -> String {
    let mut line = format!("{PODMAN} {command} {name}");
    if could_be_an_id(name) {
        let filter = words::name_filter(name);
        let script = format!(
            "id=$({PODMAN} ps -q --no-trunc --filter '{filter}'); \
             exec {PODMAN} {command} \"${{id:?}}\" \"$@\""
        );
        line = format!("{} sh", words::shell(&script));
    }
    if arguments.is_empty() {
        return line;
    }
    format!("{line} {}", words::command_line(arguments))
}

#[cfg(test)]
mod tests;
