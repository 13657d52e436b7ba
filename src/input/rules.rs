//! What must hold between the keys of one definition.

use std::collections::{BTreeSet, HashMap};
use std::path::Path;

use super::links::Mistake;
use crate::spec::copies::FILE_PREFIX;
use crate::spec::definition::{Definition, Kind};
use crate::spec::names::{CANDIDATE_SUFFIX, PREVIOUS_SUFFIX, label};
use crate::spec::settings::{Findings, Key, Settings};
use crate::spec::step::is_inline;
use crate::spec::unit_file::socket;
use crate::spec::values::{Network, Origin, Pairs, Payload, RunPolicy, Scalar, Size, is_name};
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

/// Where each key of a definition is written.
pub struct Positions<'a> {
    keys: HashMap<&'a str, usize>,
    start: usize,
}

impl<'a> Positions<'a> {
    /// Indexes the keys of this tree by their canonical names.
    pub fn new(tree: &'a Node) -> Self {
        let mut keys = HashMap::new();
        for member in tree.members().unwrap_or_default() {
            let name = Key::named(&member.key).map_or(member.key.as_str(), |key| key.name);
            keys.entry(name).or_insert(member.at);
        }
        Self {
            keys,
            start: tree.at,
        }
    }

    /// Where a key is written, under any of its spellings; or else where the definition starts.
    pub fn of(&self, key: &str) -> usize {
        self.keys.get(key).copied().unwrap_or(self.start)
    }
}

/// Adds to `findings` what is wrong with a definition whose keys were each read already.
pub fn check(definition: &Definition, tree: &Node, findings: &mut Findings) {
    let mut rules = Rules {
        definition,
        settings: &definition.settings,
        positions: Positions::new(tree),
        findings,
    };
    // A key that failed to parse reads as unset, and to call it missing would mislead.
    if rules.findings.errors.is_empty() {
        rules.check_required_keys();
    }
    rules.check_name(tree);
    rules.check_role();
    rules.check_labels();
    rules.check_unit_settings();
    rules.check_log_options();
    rules.check_networks();
    rules.check_sockets();
    rules.check_mounts();
    rules.check_schedule();
    rules.check_healthcheck();
    rules.warn_of_templates();
}

struct Rules<'a> {
    definition: &'a Definition,
    settings: &'a Settings,
    positions: Positions<'a>,
    findings: &'a mut Findings,
}

impl Rules<'_> {
    fn error(&mut self, key: &str, message: impl Into<String>, remedy: &str) {
        let problem = Problem::new(self.positions.of(key), message, remedy);
        self.findings.errors.push(problem);
    }

    fn check_required_keys(&mut self) {
        match self.definition.kind() {
            Kind::Service | Kind::Job => {
                if self.settings.image.is_none() {
                    self.error("image", "a container needs an `image`", "add one");
                }
            }
            Kind::Exec => {
                let command = &self.settings.command.0;
                if command.len() < 2 || !is_name(&command[0]) {
                    let remedy = "write [CONTAINER, PROGRAM, ARGUMENT...]";
                    self.error("command", "an exec needs a target and a command", remedy);
                }
            }
            Kind::Restart | Kind::Reload => {
                if self.settings.target.is_none() {
                    let remedy = "name the service that it acts on";
                    self.error("action", "this action needs a `target`", remedy);
                }
                if !self.definition.is_handler() {
                    let message = "only a handler can restart or reload";
                    self.error("action", message, "add `handler: true`");
                }
            }
            Kind::Network | Kind::Volume | Kind::Secret | Kind::Quadlet => {}
            Kind::Flush => {
                if self.definition.is_handler() {
                    self.error("action", "a flush cannot be a handler", "remove `handler`");
                }
            }
        }
    }

    fn check_name(&mut self, tree: &Node) {
        if let Some(name) = tree.get("name").and_then(Node::scalar)
            && name != self.definition.name
        {
            let remedy = "a container is named after its file: rename that";
            self.error("name", "`name` differs from the file's name", remedy);
        }
    }

    fn check_role(&mut self) {
        let is_service = self.definition.kind() == Kind::Service;
        let is_handler = self.definition.is_handler();
        if is_service && self.settings.remove {
            let message = "a service's container must outlive a stop";
            self.error("remove", message, "remove `remove`, or `restart`");
        }
        if is_service && is_handler {
            let remedy = "use a handler with `action: restart` and this service as its `target`";
            self.error("handler", "a service cannot be a handler", remedy);
        }
        if is_handler && !self.settings.after.0.is_empty() {
            let remedy = "order handlers with `start_order`, or chain them with `notify`";
            self.error("after", "a handler cannot have `after`", remedy);
        }
    }

    fn check_labels(&mut self) {
        for mistake in reserved_labels(&self.settings.labels) {
            self.error(mistake.key, mistake.message, &mistake.remedy);
        }
    }

    fn check_unit_settings(&mut self) {
        for (key, value) in &self.settings.systemd_exec_flags.0 {
            let is_setting = key.chars().all(|c| c.is_ascii_alphanumeric());
            let is_one_line =
                !value.contains(char::is_control) && !value.trim_end().ends_with('\\');
            if !is_setting || !is_one_line {
                self.error(
                    "systemd_exec_flags",
                    format!("`{key}` would break the unit"),
                    "write a [Service] setting on one line that does not end in a backslash",
                );
            }
        }
    }

    fn check_log_options(&mut self) {
        for (key, value) in &self.settings.log_opt.0 {
            let is_usable = match key.as_str() {
                "tag" => true,
                "path" => value.starts_with('/'),
                "max_size" => Size::read(value).is_some(),
                _ => false,
            };
            if !is_usable {
                self.error(
                    "log_opt",
                    format!("the log option `{key}` is not usable"),
                    "use an absolute `path`, a `max_size` or a `tag`",
                );
            }
        }
    }

    fn check_networks(&mut self) {
        let networks = &self.settings.net;
        let has_mode = networks.iter().any(|n| matches!(n, Network::Namespace(_)));
        if has_mode && networks.len() > 1 {
            let message = "this network mode excludes any other network";
            self.error("net", message, "keep one");
        }
    }

    fn check_sockets(&mut self) {
        let sockets = &self.settings.sockets;
        if !sockets.is_empty() && self.definition.kind() != Kind::Service {
            let remedy = "remove it, or add `restart: always`";
            self.error("sockets", "only a service can have `sockets`", remedy);
        }
        let is_ipv6_only = socket::needs_ipv6_only(sockets);
        for (index, one) in sockets.iter().enumerate() {
            let mut ports = self.settings.ports.iter();
            let mut earlier = sockets[..index].iter();
            if ports.any(|port| socket::is_published(one, port)) {
                let message = format!("{one} is listened at twice");
                self.error("sockets", message, "keep one, in `sockets` or in `ports`");
            } else if let Some(other) = earlier.find(|other| socket::overlap(one, other)) {
                let message = format!("{one} is listened at twice, since {other} overlaps it");
                self.error("sockets", message, "keep one");
            } else if is_ipv6_only && socket::needs_dual_stack(one) {
                self.error(
                    "sockets",
                    format!(
                        "{one} would get no IPv4 client beside a port with a socket for each family"
                    ),
                    "write it with an address for each family too, as in 0.0.0.0:80 and [::]:80",
                );
            }
        }
    }

    fn check_mounts(&mut self) {
        let mut destinations = BTreeSet::new();
        for mount in self.settings.all_mounts() {
            if let Some(destination) = destinations.replace(mount.destination) {
                let message = format!("two mounts have the destination `{destination}`");
                self.error("volumes", message, "keep one");
            }
        }
        for path in self.settings.files.0.keys() {
            if destinations.contains(path) {
                let message = format!("`{path}` is also the destination of a mount");
                self.error("files", message, "keep one");
            }
        }
    }

    fn check_schedule(&mut self) {
        if !self.definition.is_scheduled() {
            return;
        }
        let conflicts = [
            ("remove", self.settings.remove),
            ("run", self.settings.run == Some(RunPolicy::Always)),
            ("handler", self.definition.is_handler()),
            ("after", self.definition.is_conditional()),
        ];
        for (key, is_set) in conflicts {
            if is_set {
                let message = "a scheduled job keeps its container, and only its timer runs it";
                self.error(key, message, &format!("remove `{key}`, or `schedule`"));
            }
        }
    }

    fn check_healthcheck(&mut self) {
        if self.settings.no_healthcheck {
            let message = "`no_healthcheck` contradicts `healthcheck`";
            self.error("no_healthcheck", message, "keep one");
        }
    }

    /// Only a warning, because a program's own templates are a fair thing to pass.
    fn warn_of_templates(&mut self) {
        let mut variables = self.settings.environment.0.values();
        if variables.any(|value| looks_unrendered(value)) {
            let problem = Problem::template(self.positions.of("environment"));
            self.findings.warnings.push(problem);
        }
        let mut arguments = self.settings.command.0.iter();
        if arguments.any(|argument| looks_unrendered(argument)) {
            let problem = Problem::template(self.positions.of("command"));
            self.findings.warnings.push(problem);
        }
    }
}

/// A mistake for each of these labels that is ours to set.
pub fn reserved_labels(labels: &Pairs) -> Vec<Mistake> {
    let mut mistakes = Vec::new();
    for reserved in label::RESERVED {
        if labels.0.contains_key(reserved) {
            let message = format!("the label {reserved} marks managed containers");
            mistakes.push(Mistake::error("labels", message, "use another name"));
        }
    }
    mistakes
}

/// Adds an error for each file beside the definition that it names and that cannot be used. A host
/// path is not looked at, since it may be on another machine, or be made by an earlier job.
pub fn check_sources(definition: &Definition, tree: &Node, dir: &Path, findings: &mut Findings) {
    let positions = Positions::new(tree);
    for (key, origin) in definition.origins() {
        let Origin::Path(path) = origin else {
            continue;
        };
        if path.starts_with('/') {
            continue;
        }
        let in_container = key.strip_prefix(FILE_PREFIX);
        let written = in_container.and_then(|path| tree.get("files")?.get(path)?.get("source"));
        let at = written.map_or(positions.of("file"), |node| node.at);
        if is_inline(dir) {
            let message = "a definition without a file has no directory for a relative path";
            let remedy = "give the content itself, or an absolute path on the node";
            findings.errors.push(Problem::new(at, message, remedy));
        } else if let Err(cause) = check_source(&dir.join(&path)) {
            let message = format!("cannot use `{path}`: {cause}");
            let remedy = "name a file of up to 500 kB, by its path from the definition's directory";
            findings.errors.push(Problem::new(at, message, remedy));
        }
    }
}

fn check_source(path: &Path) -> Result<(), String> {
    let metadata = path.metadata().map_err(|cause| cause.to_string())?;
    if !metadata.is_file() {
        return Err("it is not a regular file".to_owned());
    }
    Ok(Payload::check_size(metadata.len())?)
}

/// Whether this is a whole Jinja expression. `{{ .Name }}` is Go's, which Podman uses.
pub fn looks_unrendered(text: &str) -> bool {
    text.starts_with("{{ ") && text.ends_with(" }}") && !text.starts_with("{{ .")
}
