//! What must hold between the keys of one definition.

use std::collections::BTreeMap;
use std::path::Path;

use super::Diagnostics;
use crate::spec::definition::{Definition, Kind};
use crate::spec::keys::KEYS;
use crate::spec::names::{NEW_TWIN, OLD_TWIN, label};
use crate::spec::settings::{Effect, Findings, Key};
use crate::spec::values::{Network, Scalar, Size, is_name};
use crate::syntax::{Node, Problem};

pub fn check_name(name: &str, path: &Path, diagnostics: &mut Diagnostics) -> Option<()> {
    let remedy = if !is_name(name) {
        "rename the file: up to 180 letters, digits, `_`, `.` and `-`, starting with a letter or a digit"
    } else if name.ends_with(NEW_TWIN) || name.ends_with(OLD_TWIN) {
        "rename the file: that ending marks a container that is being replaced"
    } else {
        return Some(());
    };
    diagnostics.error(
        path,
        format!("`{name}` cannot be a container's name"),
        remedy,
    );
    None
}

/// Where a key is written, under any of its spellings; or else where the definition starts.
pub fn position(tree: &Node, key: &str) -> usize {
    let mut members = tree.members().unwrap_or_default().iter();
    members
        .find(|member| {
            member.key == key || Key::named(&member.key).is_some_and(|known| known.name == key)
        })
        .map_or(tree.at, |m| m.at)
}

pub fn check(definition: &Definition, tree: &Node, findings: &mut Findings) {
    // A key that failed to parse reads as unset, and saying so again would mislead.
    let parsed_cleanly = findings.errors.is_empty();
    let mut require = |holds: bool, key: &str, message: &str, remedy: &str| {
        findings
            .errors
            .extend((!holds).then(|| Problem::new(position(tree, key), message, remedy)));
    };
    let (s, kind) = (&definition.settings, definition.kind());
    match kind {
        _ if !parsed_cleanly => {}
        Kind::Service | Kind::Job => require(
            s.image.is_some(),
            "image",
            "a container needs an `image`",
            "add one",
        ),
        Kind::Exec => {
            let is_whole = s.command.0.len() >= 2 && is_name(&s.command.0[0]);
            require(
                is_whole,
                "command",
                "an exec needs a target and a command",
                "write [CONTAINER, PROGRAM, ARGUMENT...]",
            );
        }
        Kind::Restart | Kind::Reload => {
            require(
                s.target.is_some(),
                "action",
                "this action needs a `target`",
                "name the service that it acts on",
            );
            require(
                definition.is_handler(),
                "action",
                "only a handler can restart or reload",
                "add `handler: true`",
            );
        }
        Kind::Flush => require(
            !definition.is_handler(),
            "action",
            "a flush cannot be a handler",
            "remove `handler`",
        ),
    }
    let has_own_name = tree
        .get("name")
        .and_then(Node::scalar)
        .is_none_or(|name| name == definition.name);
    require(
        has_own_name,
        "name",
        "`name` differs from the file's name",
        "a container is named after its file: rename that",
    );
    if kind == Kind::Service {
        require(
            !s.remove,
            "remove",
            "a service's container must outlive a stop",
            "remove `remove`, or `restart`",
        );
        let remedy = "use a handler with `action: restart` and this service as its `target`";
        require(
            !definition.is_handler(),
            "handler",
            "a service cannot be a handler",
            remedy,
        );
    }
    let remedy = "order handlers with `start_order`, or chain them with `notify`";
    require(
        !definition.is_handler() || s.after.0.is_empty(),
        "after",
        "a handler cannot have `after`",
        remedy,
    );

    for reserved in label::RESERVED
        .iter()
        .filter(|reserved| s.labels.0.contains_key(**reserved))
    {
        require(
            false,
            "labels",
            &format!("the label `{reserved}` marks managed containers"),
            "use another name",
        );
    }
    for (key, value) in &s.systemd_exec_flags.0 {
        let is_setting = key.chars().all(|c| c.is_ascii_alphanumeric());
        let is_one_line = !value.contains(char::is_control) && !value.trim_end().ends_with('\\');
        let remedy = "write a [Service] setting on one line that does not end in a backslash";
        require(
            is_setting && is_one_line,
            "systemd_exec_flags",
            &format!("`{key}` would break the unit"),
            remedy,
        );
    }
    for (key, value) in &s.log_opt.0 {
        let is_valid = key == "tag"
            || (key == "path" && value.starts_with('/'))
            || (key == "max_size" && Size::read(value).is_some());
        require(
            is_valid,
            "log_opt",
            &format!("the log option `{key}` is not usable"),
            "use an absolute `path`, a `max_size` or a `tag`",
        );
    }
    let has_mode = s
        .net
        .iter()
        .any(|network| matches!(network, Network::Namespace(_)));
    require(
        !has_mode || s.net.len() == 1,
        "net",
        "this network mode excludes any other network",
        "keep one",
    );

    let (mounts, mut seen) = (s.all_mounts(), BTreeMap::new());
    for mount in &mounts {
        let clashes = seen.insert(&mount.destination, mount).is_some();
        require(
            !clashes,
            "volumes",
            &format!("two mounts have the destination {}", mount.destination),
            "keep one",
        );
    }
    warn(definition, tree, &mut findings.warnings);
}

fn warn(definition: &Definition, tree: &Node, warnings: &mut Vec<Problem>) {
    let s = &definition.settings;
    if definition.kind() == Kind::Exec {
        for key in KEYS
            .iter()
            .filter(|key| key.effect == Effect::Container && key.is_set(s))
        {
            warnings.push(Problem::new(
                position(tree, key.name),
                format!("an exec ignores `{}`", key.name),
                "remove it",
            ));
        }
    }
    // Only a warning: a program's own templates are a fair thing to pass.
    let looks_unrendered = |text: &String| {
        text.starts_with("{{ ") && text.ends_with(" }}") && !text.starts_with("{{ .")
    };
    let places = [
        (
            "environment",
            s.environment.0.values().any(looks_unrendered),
        ),
        ("command", s.command.0.iter().any(looks_unrendered)),
    ];
    warnings.extend(
        places
            .into_iter()
            .filter(|(_, found)| *found)
            .map(|(key, _)| Problem::template(position(tree, key))),
    );
}
