//! What must hold between the keys of one definition.

use crate::spec::start_first;
use std::collections::BTreeSet;
use std::path::Path;

use super::review::Review;
use crate::spec::copies::FILE_PREFIX;
use crate::spec::definition::{Definition, Kind};
use crate::spec::names::{CANDIDATE_SUFFIX, PREVIOUS_SUFFIX, label};
use crate::spec::settings::Settings;
use crate::spec::step::is_inline;
use crate::spec::unit_file::socket;
use crate::spec::values::{Network, Origin, Pairs, RunPolicy, Scalar, Sensitive, Size, is_name};
use crate::syntax::{Node, Problem};

/// The remedy, if a file's name cannot be a container's.
pub fn remedy_for_name(name: &str) -> Option<&'static str> {
    if !is_name(name) {
        return Some(
            "rename the file: up to 180 letters, digits, `_`, `.` and `-`, \
             starting with a letter or a digit",
        );
    }
    if name.ends_with(CANDIDATE_SUFFIX) || name.ends_with(PREVIOUS_SUFFIX) {
        return Some("rename the file: that ending marks a container that is being replaced");
    }
    None
}

/// Checks a definition whose keys were each read already.
pub fn check(definition: &Definition, review: &mut Review<'_>) {
    let settings = &definition.settings;
    // A key that failed to parse reads as unset, and to call it missing would mislead.
    if review.findings.errors.is_empty() {
        check_required_keys(definition, review);
    }
    check_name(definition, review);
    check_role(definition, review);
    check_labels(&settings.labels, review);
    check_unit_settings(settings, review);
    check_log_options(settings, review);
    check_networks(settings, review);
    check_sockets(definition, review);
    if settings.starts_first()
        && let Some((key, why)) = start_first::obstacle(settings)
    {
        let remedy = "change this, or leave the service at `stop-first`";
        review.error(key, format!("start-first {why}"), remedy);
    }
    check_mounts(settings, review);
    check_schedule(definition, review);
    if !settings.snapshot.is_empty()
        && (definition.is_scheduled()
            || !(definition.is_container() || definition.kind() == Kind::Exec))
    {
        review.error(
            "snapshot",
            "only a service, a job without a `schedule` or an exec can take a `snapshot`",
            "remove it",
        );
    }
    check_healthcheck(settings, review);
    warn_of_templates(settings, review);
}

fn check_required_keys(definition: &Definition, review: &mut Review<'_>) {
    match definition.kind() {
        Kind::Service | Kind::Job => {
            if definition.settings.image.is_none() {
                review.error("image", "a container needs an `image`", "add one");
            }
        }
        Kind::Exec => {
            let command = &definition.settings.command.0;
            if command.len() < 2 || !is_name(&command[0]) {
                let remedy = "write [CONTAINER, PROGRAM, ARGUMENT...]";
                review.error("command", "an exec needs a target and a command", remedy);
            }
        }
        Kind::Restart | Kind::Reload => {
            if definition.settings.target.is_none() {
                let remedy = "name the service that it acts on";
                review.error("action", "this action needs a `target`", remedy);
            }
            if !definition.is_handler() {
                let message = "only a handler can restart or reload";
                review.error("action", message, "add `handler: true`");
            }
        }
        Kind::Network | Kind::Volume | Kind::Secret | Kind::Quadlet => {}
        Kind::Flush => {
            if definition.is_handler() {
                review.error("action", "a flush cannot be a handler", "remove `handler`");
            }
        }
    }
}

fn check_name(definition: &Definition, review: &mut Review<'_>) {
    if let Some(name) = review.tree.get("name").and_then(Node::scalar)
        && name != definition.name
    {
        let remedy = "a container is named after its file: rename that";
        review.error("name", "`name` differs from the file's name", remedy);
    }
}

fn check_role(definition: &Definition, review: &mut Review<'_>) {
    let is_service = definition.kind() == Kind::Service;
    let is_handler = definition.is_handler();
    if is_service && definition.settings.remove {
        let message = "a service's container must outlive a stop";
        review.error("remove", message, "remove `remove`, or `restart`");
    }
    if is_service && is_handler {
        let remedy = "use a handler with `action: restart` and this service as its `target`";
        review.error("handler", "a service cannot be a handler", remedy);
    }
    if is_handler && !definition.settings.after.0.is_empty() {
        let remedy = "order handlers with `start_order`, or chain them with `notify`";
        review.error("after", "a handler cannot have `after`", remedy);
    }
}

fn check_unit_settings(settings: &Settings, review: &mut Review<'_>) {
    for (key, value) in &settings.systemd_exec_flags.0 {
        let is_setting = key.chars().all(|c| c.is_ascii_alphanumeric());
        let is_one_line = !value.contains(char::is_control) && !value.trim_end().ends_with('\\');
        if !is_setting || !is_one_line {
            review.error(
                "systemd_exec_flags",
                format!("`{key}` would break the unit"),
                "write a [Service] setting on one line that does not end in a backslash",
            );
        }
    }
}

fn check_log_options(settings: &Settings, review: &mut Review<'_>) {
    for (key, value) in &settings.log_opt.0 {
        let is_usable = match key.as_str() {
            "tag" => true,
            "path" => value.starts_with('/'),
            "max_size" => Size::read(value).is_some(),
            _ => false,
        };
        if !is_usable {
            review.error(
                "log_opt",
                format!("the log option `{key}` is not usable"),
                "use an absolute `path`, a `max_size` or a `tag`",
            );
        }
    }
}

fn check_networks(settings: &Settings, review: &mut Review<'_>) {
    let networks = &settings.net;
    let has_mode = networks.iter().any(|n| matches!(n, Network::Namespace(_)));
    if has_mode && networks.len() > 1 {
        let message = "this network mode excludes any other network";
        review.error("net", message, "keep one");
    }
}

fn check_sockets(definition: &Definition, review: &mut Review<'_>) {
    let sockets = &definition.settings.sockets;
    if !sockets.is_empty() && definition.kind() != Kind::Service {
        let remedy = "remove it, or add `restart: always`";
        review.error("sockets", "only a service can have `sockets`", remedy);
    }
    let is_ipv6_only = socket::needs_ipv6_only(sockets);
    for (index, one) in sockets.iter().enumerate() {
        let mut ports = definition.settings.ports.iter();
        let mut earlier = sockets[..index].iter();
        if ports.any(|port| socket::is_published(one, port)) {
            let message = format!("{one} is listened at twice");
            review.error("sockets", message, "keep one, in `sockets` or in `ports`");
        } else if let Some(other) = earlier.find(|other| socket::overlap(one, other)) {
            let message = format!("{one} is listened at twice, since {other} overlaps it");
            review.error("sockets", message, "keep one");
        } else if is_ipv6_only && socket::needs_dual_stack(one) {
            review.error(
                "sockets",
                format!(
                    "{one} would get no IPv4 client beside a port with a socket for each family"
                ),
                "write it with an address for each family too, as in 0.0.0.0:80 and [::]:80",
            );
        }
    }
}

fn check_mounts(settings: &Settings, review: &mut Review<'_>) {
    let mut destinations = BTreeSet::new();
    for mount in settings.all_mounts() {
        if let Some(destination) = destinations.replace(mount.destination) {
            let message = format!("two mounts have the destination `{destination}`");
            review.error("volumes", message, "keep one");
        }
    }
    for path in settings.files.0.keys() {
        if destinations.contains(path) {
            let message = format!("`{path}` is also the destination of a mount");
            review.error("files", message, "keep one");
        }
    }
}

fn check_schedule(definition: &Definition, review: &mut Review<'_>) {
    if !definition.is_scheduled() {
        return;
    }
    let conflicts = [
        ("remove", definition.settings.remove),
        ("run", definition.settings.run == Some(RunPolicy::Always)),
        ("handler", definition.is_handler()),
        ("after", definition.is_conditional()),
    ];
    for (key, is_set) in conflicts {
        if is_set {
            let message = "a scheduled job keeps its container, and only its timer runs it";
            review.error(key, message, &format!("remove `{key}`, or `schedule`"));
        }
    }
}

fn check_healthcheck(settings: &Settings, review: &mut Review<'_>) {
    if settings.no_healthcheck {
        let message = "`no_healthcheck` contradicts `healthcheck`";
        review.error("no_healthcheck", message, "keep one");
    }
}

/// Only a warning, because a program's own templates are a fair thing to pass.
fn warn_of_templates(settings: &Settings, review: &mut Review<'_>) {
    let mut variables = settings.environment.0.values();
    if variables.any(|value| looks_unrendered(value)) {
        let problem = Problem::template(review.position("environment"));
        review.findings.warnings.push(problem);
    }
    let mut arguments = settings.command.0.iter();
    if arguments.any(|argument| looks_unrendered(argument)) {
        let problem = Problem::template(review.position("command"));
        review.findings.warnings.push(problem);
    }
}

/// Adds an error for each of these labels that is ours to set.
pub fn check_labels(labels: &Pairs, review: &mut Review<'_>) {
    for reserved in label::RESERVED {
        if labels.0.contains_key(reserved) {
            let message = format!("the label {reserved} marks managed containers");
            review.error("labels", message, "use another name");
        }
    }
}

/// Adds an error for each file beside the definition that it names and that cannot be used. A host
/// path is not looked at, since it may be on another machine, or be made by an earlier job.
pub fn check_sources(definition: &Definition, dir: &Path, review: &mut Review<'_>) {
    let tree = review.tree;
    for (key, origin) in definition.origins() {
        let Origin::Path(path) = origin else {
            continue;
        };
        if path.starts_with('/') {
            continue;
        }
        let in_container = key.strip_prefix(FILE_PREFIX);
        let written = in_container.and_then(|path| tree.get("files")?.get(path)?.get("source"));
        let at = written.map_or(review.position("file"), |node| node.at);
        if is_inline(dir) {
            let message = "a definition without a file has no directory for a relative path";
            let remedy = "give the content itself, or an absolute path on the node";
            review
                .findings
                .errors
                .push(Problem::new(at, message, remedy));
        } else if let Err(cause) = check_source(&dir.join(&path)) {
            let message = format!("cannot use `{path}`: {cause}");
            let remedy = "name a file of up to 500 kB, by its path from the definition's directory";
            review
                .findings
                .errors
                .push(Problem::new(at, message, remedy));
        }
    }
}

fn check_source(path: &Path) -> Result<(), String> {
    let metadata = path.metadata().map_err(|cause| cause.to_string())?;
    if !metadata.is_file() {
        return Err("it is not a regular file".to_owned());
    }
    Ok(Sensitive::check_size(metadata.len())?)
}

/// Whether this is a whole Jinja expression. `{{ .Name }}` is Go's, which Podman uses.
pub fn looks_unrendered(text: &str) -> bool {
    text.starts_with("{{ ") && text.ends_with(" }}") && !text.starts_with("{{ .")
}
