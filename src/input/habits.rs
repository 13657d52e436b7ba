//! Habits from Compose files, each answered with what to write here.
//!
//! Nothing here makes a valid definition invalid. It rewords a mistake that was found already, or
//! adds a warning where a key is accepted and means something else than in Compose.

use std::collections::HashMap;

use crate::spec::definition::Definition;
use crate::spec::settings::{Findings, Key};
use crate::spec::step::Step;
use crate::spec::values::{Restart, Shape};
use crate::syntax::{Member, NOWHERE, Node, Problem, Value};

const CONDITIONS: &str = "write `after: [{name: NAME, when: healthy}]` for service_healthy, and \
    `after: [NAME]` for service_started or service_completed_successfully";
const INTERPOLATION: &str =
    "write the value out, or pass it with --override; variables can also come from an `env_file`";

/// What to write for a key of Compose's that is not ours.
pub fn remedy_for_key(name: &str) -> Option<&'static str> {
    Some(match name {
        "blkio_config" => "remove it: limits on block devices are not supported",
        "build" => "build the image beforehand, and name it in `image`",
        "cgroup" => "write `cgroupns`",
        "configs" => "write `files: {/PATH: {source: FILE}}`",
        "container_name" => "remove it: a container is named after its file",
        "cpu_count" | "cpu_percent" => "write `cpus`",
        "cpuset" => "write `cpuset_cpus`",
        "deploy" => "write limits as `cpus` and `mem_limit`, and a file for each replica",
        "develop" => "remove it; `watch` replaces a container when host files change",
        "dns_opt" => "write `dns_option`",
        "domainname" => "write the whole name in `hostname`",
        "extends" => "write the shared keys out in this file",
        "external_links" => "put both containers on one network with `net`",
        "healthcheck_start_interval" => "remove it: `interval` applies from the start",
        "include" => "put each container's file in this directory",
        "links" => "put both containers on one network with `net`, and order them with `after`",
        "logging" => "write `log_driver` and `log_opt`",
        "mem_reservation" => "write `memory_reservation`",
        "networks" => "list them in `net`, and give each a file that says `kind: network`",
        "post_start" => "write a file with `action: exec` that has this one in its `after`",
        "pre_stop" => "write `pre_stop_exec`",
        "profiles" => "pick files with --pattern, or keep each profile in its own directory",
        "pull_policy" => "remove it: an image is pulled if the node lacks it",
        "runtime" => "remove it, and choose the runtime in containers.conf",
        "scale" => "write a file for each replica",
        "services" => "put each service in a file of its own, NAME.yml",
        "stdin_open" => "write `interactive`",
        "storage_opt" => "remove it, and set storage options in storage.conf",
        "sysctls" => "write `sysctl`",
        "version" => "remove it, or keep it as a note named `x-version`",
        _ => return None,
    })
}

/// The one error for a file that holds services by name, where one definition should be.
pub fn whole_file(tree: &Node) -> Option<Problem> {
    if tree.get("image").is_some() || tree.get("action").is_some() {
        return None;
    }
    let members = tree.members()?;
    if let Some(services) = members.iter().find(|member| member.key == "services") {
        return Some(Problem::new(
            services.at,
            "this is a Compose file, among definitions",
            "give it a directory of its own, and call it compose.yaml or pass its path to `apply`",
        ));
    }
    // Compose's first format had no `services`, and a service is often pasted with its name.
    let service = members.iter().find(|member| {
        let is_unknown = Key::named(&member.key).is_none() && !member.key.starts_with("x-");
        is_unknown && (member.value.get("image").is_some() || member.value.get("build").is_some())
    })?;
    Some(Problem::new(
        service.at,
        "this holds a container under its name, as a Compose file does",
        "put the keys of each container at the top of a file of its own, NAME.yml",
    ))
}

/// Rewords the `findings` that a Compose habit explains, and warns of the habits that are valid.
pub fn advise(definition: &Definition, tree: &Node, step: &Step, findings: &mut Findings) {
    for member in tree.members().unwrap_or_default() {
        let Some(key) = Key::named(&member.key) else {
            reword_unknown_key(&member.key, member.at, findings);
            continue;
        };
        match key.name {
            "depends_on" => {
                reword_conditions(member, findings);
                warn_of_siblings(&definition.name, member, step, findings);
            }
            "after" => reword_conditions(member, findings),
            "restart" => warn_of_on_failure(definition, member, findings),
            "healthcheck" => {
                for part in member.value.members().unwrap_or_default() {
                    reword_unknown_key(&format!("healthcheck_{}", part.key), part.at, findings);
                }
            }
            _ => {}
        }
        advise_on_values(key, member, findings);
    }
}

/// Gives a Compose key its own remedy. It stays an error or a warning, as it was found.
fn reword_unknown_key(name: &str, at: usize, findings: &mut Findings) {
    let Some(remedy) = remedy_for_key(name) else {
        return;
    };
    let quoted = format!("`{name}`");
    let verdicts = [
        (&mut findings.errors, "is not supported"),
        (&mut findings.warnings, "is ignored"),
    ];
    for (problems, verdict) in verdicts {
        for problem in problems {
            if problem.at == at && problem.message.contains(&quoted) {
                problem.message = format!("{quoted} is a Compose key, and {verdict}");
                problem.remedy = remedy.to_owned();
            }
        }
    }
}

/// Replaces the errors that Compose's `NAME: {condition: ...}` leads to with one.
fn reword_conditions(member: &Member, findings: &mut Findings) {
    let items = member.value.items();
    let has_conditions = if member.key == "after" {
        items.iter().any(has_compose_condition)
    } else {
        items.iter().any(|item| item.members().is_some())
    };
    let prefix = format!("{}: ", member.key);
    let known_errors = findings.errors.len();
    if has_conditions {
        findings.errors.retain(|e| !e.message.starts_with(&prefix));
    }
    if findings.errors.len() < known_errors {
        let message = format!("`{}` does not take Compose's conditions", member.key);
        let problem = Problem::new(member.at, message, CONDITIONS);
        findings.errors.push(problem);
    }
}

fn has_compose_condition(item: &Node) -> bool {
    item.members().unwrap_or_default().iter().any(|member| {
        let text = member.value.scalar().unwrap_or_default();
        member.key == "condition"
            || member.value.get("condition").is_some()
            || (member.key == "when" && text.starts_with("service_"))
    })
}

/// Warns of each item of `depends_on` that is the name of a definition.
///
/// A name with `.service` is left alone: a host's unit and a container may well share a name.
fn warn_of_siblings(own_name: &str, member: &Member, step: &Step, findings: &mut Findings) {
    for item in member.value.items() {
        let name = item.scalar().unwrap_or_default().trim();
        if name == own_name {
            continue;
        }
        let for_container = if step.names.contains(name) {
            format!("to wait for that definition, move it to `after`: `after: [{name}]`")
        } else if step.sibling_names.contains(name) {
            let unit = step.flavor().unit(name);
            format!("steps already run in order, and that container's unit is `{unit}`")
        } else {
            continue;
        };
        findings.warnings.push(Problem::new(
            item.at,
            format!("`depends_on` names systemd units, so this is not the definition `{name}`"),
            format!("{for_container}; for a unit of the host, write `{name}.service`"),
        ));
    }
}

fn warn_of_on_failure(definition: &Definition, member: &Member, findings: &mut Findings) {
    if definition.is_container() && definition.settings.restart == Some(Restart::OnFailure) {
        findings.warnings.push(Problem::new(
            member.at,
            "with on-failure, `restart` makes a job, which nothing restarts and no boot starts",
            "write `restart: always` for a service, or `detach: false` and `retries: N` for a job",
        ));
    }
}

/// Gives a refused value the remedy for its habit, and warns of an accepted `${NAME}`.
fn advise_on_values(key: &Key, member: &Member, findings: &mut Findings) {
    let values: Vec<&Node> = match member.value.members() {
        Some(members) => members.iter().map(|member| &member.value).collect(),
        None => member.value.items().iter().collect(),
    };
    let remedies: HashMap<usize, &str> = values
        .iter()
        .filter(|value| value.at != NOWHERE)
        .filter_map(|value| Some((value.at, remedy_for_value(key, value)?)))
        .collect();
    let mut is_refused = false;
    for error in &mut findings.errors {
        if let Some(remedy) = remedies.get(&error.at) {
            error.remedy = (*remedy).to_owned();
            is_refused = true;
        }
    }
    if !is_refused && let Some(value) = values.iter().find(|value| is_interpolated(key, value)) {
        let message = "${...} is passed on as it is written, and not filled in as by Compose";
        let problem = Problem::new(value.at, message, INTERPOLATION);
        findings.warnings.push(problem);
    }
}

fn remedy_for_value(key: &Key, value: &Node) -> Option<&'static str> {
    if is_interpolated(key, value) {
        return Some(INTERPOLATION);
    }
    let is_long_form = value.members().is_some();
    let is_relative = value.scalar().is_some_and(|t| t.starts_with(['.', '~']));
    match key.name {
        "volumes" | "env_file" if is_relative => {
            Some("write an absolute path: none is taken as relative to this file")
        }
        "volumes" if is_long_form => {
            Some("write SOURCE:TARGET[:ro], or put type=bind,source=...,target=... in `mounts`")
        }
        "ports" if is_long_form => Some("write [HOST_IP:]PUBLISHED:TARGET[/PROTOCOL]"),
        "env_file" if is_long_form => Some("write the absolute path alone"),
        "secrets" if is_long_form => {
            Some("write NAME,target=PATH, and give it a file that says `kind: secret`")
        }
        _ => None,
    }
}

/// A shell or systemd may expand a command, and a variable may hold a program's own template. So
/// commands never count, and a variable counts only if `${...}` is its whole value.
fn is_interpolated(key: &Key, value: &Node) -> bool {
    let text = value.scalar().unwrap_or_default();
    if key.name == "environment" {
        // In a list, a variable is written NAME=VALUE.
        let text = text.find("=$").map_or(text, |equals| &text[equals + 1..]);
        return text.starts_with("${") && text.find('}') == Some(text.len() - 1);
    }
    !matches!(key.shape, Shape::Words | Shape::Probe | Shape::ListOrMap) && text.contains("${")
}

/// Warns of each value that is valid both here and in a Compose file, and means something else here. The meaning
/// cannot change, since that would replace the containers of whoever has such a file.
pub fn warn_of_other_meanings(tree: &Node, findings: &mut Findings) {
    for member in tree.members().unwrap_or_default() {
        let Some(key) = Key::named(&member.key) else {
            continue;
        };
        let pairs = member
            .value
            .members()
            .filter(|_| key.shape == Shape::ListOrMap)
            .unwrap_or_default();
        let mut warn = |at, (message, remedy): (&str, &str)| {
            findings.warnings.push(Problem::new(at, message, remedy))
        };
        for pair in pairs {
            match pair.value.value {
                Value::Bool(_) => warn(
                    pair.at,
                    (
                        "this is passed on as True or False, with a capital",
                        "put the value in quotes, spelled as the program wants it",
                    ),
                ),
                Value::Null => warn(
                    pair.at,
                    (
                        "this is passed on as the word None, and not taken from the environment",
                        "write the value out, or \"\" for an empty one",
                    ),
                ),
                _ => {}
            }
        }
        match (key.name, member.value.scalar()) {
            ("command", Some(line)) if line.contains(['"', '\'', '\\']) => {
                warn(
                    member.value.at,
                    (
                        "this is split at each space, and its quotes and backslashes stay in the arguments",
                        "write a list of arguments",
                    ),
                );
            }
            ("entrypoint", Some(line)) if line.trim().contains(' ') && !line.starts_with('[') => {
                warn(
                    member.value.at,
                    (
                        "this is taken whole as the name of a program",
                        "write a list of arguments",
                    ),
                );
            }
            _ => {}
        }
        let texts = pairs
            .iter()
            .map(|it| &it.value)
            .chain(member.value.items())
            .chain(
                member
                    .value
                    .get("test")
                    .map(Node::items)
                    .unwrap_or_default(),
            );
        if matches!(key.shape, Shape::Words | Shape::Probe | Shape::ListOrMap)
            && let Some(text) = texts.into_iter().find(|it| has_escaped_dollar(it))
        {
            warn(
                text.at,
                (
                    "$$ is passed on as it is written, and not as one $ as by Compose",
                    "write a single $",
                ),
            );
        }
    }
}

/// A bare `$$` is a shell's own process ID.
fn has_escaped_dollar(node: &Node) -> bool {
    let mut rests = node.scalar().unwrap_or_default().split("$$").skip(1);
    rests.any(|rest| rest.starts_with(|c: char| c.is_alphanumeric() || "{(".contains(c)))
}
