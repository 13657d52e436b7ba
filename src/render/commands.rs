//! Operations as an operator would type them.

use super::quadlet;
use crate::compat::timers::legacy_healthcheck;
use crate::plan::operation::{
    Check, ContainerOperation, Creation, Leftover, Operation, ResourceOperation, UnitOperation,
    Wait,
};
use crate::spec::blueprint::Blueprint;
use crate::spec::command_line;
use crate::spec::gate::Gate;
use crate::spec::names::{socket_of, timer_of};
use crate::spec::realm::Realm;
use crate::spec::revision::Revision;
use crate::spec::secrets::{Secrets, is_terminal_control};
use crate::spec::start_first;

/// The verb that stops a unit, and none of those that require it.
pub const STOP_ALONE: &str = "stop --job-mode=ignore-requirements";

/// A command that a shell reads back word for word, on one line.
pub fn shell<S: AsRef<str>>(words: impl IntoIterator<Item = S>) -> String {
    let quoted: Vec<String> = words.into_iter().map(|word| quote(word.as_ref())).collect();
    quoted.join(" ")
}

/// One word of such a command.
pub fn quote(word: &str) -> String {
    if !word.is_empty() && word.chars().all(needs_no_quotes) {
        return word.to_owned();
    }
    if !word.contains(is_terminal_control) {
        return format!("'{}'", word.replace('\'', "'\\''"));
    }
    let mut escaped = String::new();
    for character in word.chars() {
        if character == '\n' {
            escaped += "\\n";
        } else if matches!(character, '\'' | '\\') {
            escaped.extend(['\\', character]);
        } else if is_terminal_control(character) {
            for byte in character.to_string().bytes() {
                escaped += &format!("\\x{byte:02x}");
            }
        } else {
            escaped.push(character);
        }
    }
    format!("$'{escaped}'")
}

fn needs_no_quotes(character: char) -> bool {
    character.is_ascii_alphanumeric() || "_-./=:,+@%".contains(character)
}

/// The commands for these operations. What no command does is a comment, and the keeping of records
/// is left out.
pub fn lines(operations: &[Operation], secrets: Secrets, realm: &Realm) -> Vec<String> {
    let mut lines = Vec::new();
    let mut previous = None;
    for operation in operations {
        // A unit's stop stops its container, and the operation after it only makes sure.
        let is_repetition = matches!(
            (previous, operation),
            (
                Some(&Operation::Unit(
                    UnitOperation::Stop(_) | UnitOperation::StopAlone(_)
                )),
                Operation::Container(ContainerOperation::Stop(_))
            )
        );
        previous = Some(operation);
        if is_repetition {
            continue;
        }
        match operation {
            Operation::Container(change) => lines.extend(of_container(change, secrets, realm)),
            Operation::Unit(change) => lines.extend(of_unit(change, realm)),
            Operation::Resource(change) => lines.extend(of_resource(change, secrets)),
            Operation::Quadlet(change) => lines.extend(quadlet::line(change, realm)),
            Operation::Discard(Leftover::Image(id)) => lines.push(shell(["podman", "rmi", id])),
            Operation::Discard(Leftover::Log(path)) => {
                lines.push(shell(["rm", &path.to_string_lossy()]))
            }
            Operation::Wait(wait) => lines.extend(of_wait(wait, secrets, realm)),
            Operation::Note(_) => {}
        }
    }
    lines
}

fn of_container(operation: &ContainerOperation, secrets: Secrets, realm: &Realm) -> Vec<String> {
    let create = |revision: &Revision, name: &str| {
        shell(command_line::create(
            &Blueprint::new(revision, name, realm),
            secrets,
        ))
    };
    vec![match operation {
        ContainerOperation::Create(Creation { revision, name, .. }) => {
            let guest = start_first::guest(revision, None);
            match start_first::holder_name(&revision.definition).zip(guest) {
                Some((holder, guest)) => {
                    return vec![
                        format!(
                            "# create {holder} with its ports and networks, unless that exists"
                        ),
                        create(&guest, name),
                    ];
                }
                None => create(revision, name),
            }
        }
        ContainerOperation::Cover(cover) => {
            let name = cover.revision.name();
            let stand_in = start_first::stand_in_name(name);
            return vec![
                format!(
                    "# start {stand_in}, a copy of {}, and wait until it is ready",
                    cover.model
                ),
                format!("# send new connections to {stand_in}, and let those of {name} end"),
            ];
        }
        ContainerOperation::Uncover { name, .. } => {
            let stand_in = start_first::stand_in_name(name);
            return vec![
                format!("# send new connections to {name}, and let those of {stand_in} end"),
                shell(["podman", "rm", "--force", &stand_in]),
            ];
        }
        ContainerOperation::Start(name) => shell(["podman", "start", name]),
        ContainerOperation::Stop(name) => shell(["podman", "stop", name]),
        ContainerOperation::Unpause(name) => shell(["podman", "unpause", name]),
        ContainerOperation::Rename { from, to } => shell(["podman", "rename", from, to]),
        ContainerOperation::Remove(name)
        | ContainerOperation::Retire(name)
        | ContainerOperation::RemoveHolder(name)
        | ContainerOperation::RemoveIfEnded(name) => shell(["podman", "rm", name]),
        ContainerOperation::Reconnect(name) => shell(["podman", "network", "reload", name]),
        ContainerOperation::Remake(it) => format!(
            "# make {} again, on the stored copies of its files",
            it.revision.name()
        ),
        ContainerOperation::Sync => "sync".to_owned(),
    }]
}

fn of_resource(operation: &ResourceOperation, secrets: Secrets) -> Option<String> {
    Some(match operation {
        ResourceOperation::Create(revision) => shell(command_line::create_resource(
            &revision.labelled_resource()?,
            secrets,
        )),
        ResourceOperation::Rotate(revision) => {
            let mut words = command_line::create_resource(&revision.labelled_resource()?, secrets);
            words.insert(3, "--replace".to_owned());
            shell(words)
        }
        ResourceOperation::Restore { resource, .. } => {
            shell(command_line::create_resource(resource, secrets))
        }
        ResourceOperation::Remove(id) => shell(["podman", &id.kind.to_string(), "rm", &id.name]),
        ResourceOperation::Attach {
            container, network, ..
        } => shell(["podman", "network", "connect", network, container]),
        ResourceOperation::Detach { container, network } => {
            shell(["podman", "network", "disconnect", network, container])
        }
    })
}

fn of_unit(operation: &UnitOperation, realm: &Realm) -> Vec<String> {
    let reload = daemon_reload(realm);
    let dir = &realm.unit_dir;
    match operation {
        UnitOperation::Write { unit, .. } => vec![format!("# write {dir}/{unit}"), reload],
        UnitOperation::Restore(unit) => vec![format!("# restore {dir}/{unit}"), reload],
        UnitOperation::OrderScope(unit) => {
            vec![
                format!("# order its scope before {unit} with a drop-in"),
                reload,
            ]
        }
        UnitOperation::Disable(unit) => vec![systemctl("disable", unit, realm)],
        UnitOperation::Enable(unit) => vec![systemctl("enable", unit, realm)],
        UnitOperation::Start(unit)
        | UnitOperation::StartDependant(unit)
        | UnitOperation::TryStart(unit) => {
            vec![systemctl("start", unit, realm)]
        }
        UnitOperation::Stop(unit) => vec![systemctl("stop", unit, realm)],
        UnitOperation::StopAlone(unit) => {
            vec![systemctl(STOP_ALONE, unit, realm)]
        }
        UnitOperation::Restart(unit) => vec![systemctl("restart", unit, realm)],
        UnitOperation::Reload(unit) => vec![systemctl("reload", unit, realm)],
        UnitOperation::Remove(unit) => vec![
            systemctl("disable --now", unit, realm),
            shell(["rm", &format!("{dir}/{unit}")]),
        ],
        UnitOperation::RemoveLegacyTimer(unit) => {
            let [timer, _] = legacy_healthcheck(unit);
            vec![systemctl("disable --now", &timer, realm)]
        }
        UnitOperation::RemoveSpareTimer(unit) => {
            let [timer, _] = legacy_healthcheck(unit);
            vec![format!(
                "# remove {timer} if the container has its own probe"
            )]
        }
        UnitOperation::Install(unit) => vec![systemctl("enable --now", &unit.name, realm)],
        UnitOperation::Schedule { unit, .. } => vec![
            format!("# write {dir}/{unit} and its timer"),
            reload,
            systemctl("enable --now", &timer_of(unit), realm),
        ],
        UnitOperation::Socket { unit, text } => {
            let verb = if text.is_some() { "write" } else { "delete" };
            vec![
                format!("# {verb} {dir}/{} and its decoy", socket_of(unit)),
                reload,
            ]
        }
        UnitOperation::SwitchTimer { unit, is_on } => vec![systemctl(
            if *is_on { "start" } else { "stop" },
            &timer_of(unit),
            realm,
        )],
        UnitOperation::KeepDown { unit, is_kept_down } => {
            let verb = if *is_kept_down { "write" } else { "delete" };
            vec![
                format!("# {verb} the drop-in that keeps {unit} down"),
                reload,
            ]
        }
        UnitOperation::Save(_)
        | UnitOperation::DiscardSaved(_)
        | UnitOperation::ForgetFailure(_)
        | UnitOperation::ForgetScope(_) => Vec::new(),
    }
}

/// The command that has this realm's systemd act on a unit.
pub fn systemctl(verb: &str, unit: &str, realm: &Realm) -> String {
    format!("{} {verb} {}", realm.systemctl, quote(unit))
}

/// The command that has it read its units again.
pub fn daemon_reload(realm: &Realm) -> String {
    format!("{} daemon-reload", realm.systemctl)
}

fn of_wait(wait: &Wait, secrets: Secrets, realm: &Realm) -> Vec<String> {
    match wait {
        Wait::Gates { checks, .. } => checks.iter().filter_map(of_check).collect(),
        Wait::Units { runners, gate, .. } => {
            let checks = runners
                .iter()
                .map(|runner| Check::new(&runner.unit, None, *gate));
            checks.filter_map(|check| of_check(&check)).collect()
        }
        Wait::Probation(checks) => checks
            .iter()
            .map(|it| on_probation(&it.name, it.gate))
            .collect(),
        Wait::UnitsOnProbation { runners, gate } => runners
            .iter()
            .map(|it| on_probation(&it.unit, *gate))
            .collect(),
        Wait::EarlierJob(task) | Wait::Job(task) => {
            vec![shell(["podman", "wait", task.revision.name()])]
        }
        Wait::Exec { task, resumes } => {
            if *resumes {
                return vec!["# wait for the copy that is running".to_owned()];
            }
            vec![shell(command_line::exec(
                &task.revision.definition,
                secrets,
            ))]
        }
        Wait::Scheduled { unit, .. } => vec![systemctl("start", unit, realm)],
        Wait::Target(_) | Wait::Sockets { .. } => Vec::new(),
    }
}

fn of_check(check: &Check) -> Option<String> {
    let name = &check.name;
    if check.gate.needs_health {
        return Some(format!(
            "# wait until {name} is healthy, if it has a healthcheck"
        ));
    }
    let settle = humantime::format_duration(check.gate.settle);
    (!check.gate.settle.is_zero()).then(|| format!("# {name} must stay up for {settle}"))
}

fn on_probation(name: &str, gate: Gate) -> String {
    let length = humantime::format_duration(gate.probation);
    format!("# {name} is on probation for {length}")
}
