//! Gives each key that has several forms its longest, and makes paths absolute. Two files can then be merged
//! without a look at how either was written, or where it lies.

use std::path::Path;

use super::nodes::{list, map, members, resolved, set, spelled, text};
use super::variables::Scope;
use crate::syntax::{Member, Node, Value};

/// The keys that take a mapping, or a list of `NAME=VALUE`.
pub const PAIRS: [&str; 6] = [
    "environment",
    "labels",
    "annotations",
    "sysctls",
    "args",
    "additional_contexts",
];

/// Where a file's relative paths start.
pub struct Base<'a> {
    pub dir: &'a Path,
    pub scope: &'a Scope,
}

fn members_mut(node: &mut Node) -> &mut [Member] {
    match &mut node.value {
        Value::Map(members) => members,
        _ => &mut [],
    }
}

impl Base<'_> {
    /// Rewrites one document.
    pub fn rewrite(&self, document: &mut Node) {
        for section in members_mut(document)
            .iter_mut()
            .filter(|it| !it.key.starts_with("x-"))
        {
            for entry in members_mut(&mut section.value) {
                for Member { key, value, .. } in members_mut(&mut entry.value)
                    .iter_mut()
                    .filter(|it| !it.value.is_null())
                {
                    match (section.key.as_str(), key.as_str()) {
                        ("services", key) => self.rewrite_service_key(key, value),
                        ("secrets" | "configs", "file") => self.make_absolute(value),
                        ("volumes", "driver_opts")
                            if value.get("o").and_then(spelled) == Some("bind") =>
                        {
                            self.make_absolute_at(value, "device")
                        }
                        (_, "labels") => into_pairs(value),
                        _ => {}
                    }
                }
            }
        }
    }

    fn rewrite_service_key(&self, key: &str, value: &mut Node) {
        let at = value.at;
        match key {
            // An included project has variables of its own, so a bare name gets its value here.
            "environment" => {
                into_pairs(value);
                for pair in members_mut(value)
                    .iter_mut()
                    .filter(|it| it.value.is_null())
                {
                    if let Some(found) = self.scope.get(&pair.key) {
                        pair.value = text(pair.at, found);
                    }
                }
            }
            _ if PAIRS.contains(&key) => into_pairs(value),
            "build" => {
                lengthen(value, "context");
                if !value
                    .get("context")
                    .and_then(spelled)
                    .is_some_and(is_remote)
                {
                    self.make_absolute_at(value, "context");
                }
                members_mut(value)
                    .iter_mut()
                    .filter(|it| PAIRS.contains(&it.key.as_str()))
                    .for_each(|it| into_pairs(&mut it.value));
                let others = members_mut(value)
                    .iter_mut()
                    .filter(|it| it.key == "additional_contexts")
                    .flat_map(|it| members_mut(&mut it.value));
                for other in others.filter(|it| {
                    !spelled(&it.value)
                        .is_some_and(|it| is_remote(it) || it.starts_with("service:"))
                }) {
                    self.make_absolute(&mut other.value);
                }
            }
            "extends" => {
                lengthen(value, "service");
                self.make_absolute_at(value, "file");
            }
            "depends_on" | "networks" if matches!(value.value, Value::List(_)) => {
                let details = |at| match key {
                    "depends_on" => map(at, [("condition", text(at, "service_started"))]),
                    _ => Node {
                        at,
                        value: Value::Null,
                    },
                };
                *value = map(
                    at,
                    value
                        .items()
                        .iter()
                        .map(|it| (spelled(it).unwrap_or_default(), details(it.at))),
                );
            }
            "extra_hosts" if value.members().is_some() => {
                let entries = members(Some(value)).iter().flat_map(|host| {
                    host.value.items().iter().map(|ip| {
                        text(
                            ip.at,
                            format!("{}={}", host.key, spelled(ip).unwrap_or_default()),
                        )
                    })
                });
                *value = list(at, entries);
            }
            "dns" | "dns_search" | "dns_opt" | "tmpfs" => for_items(value, |_| {}),
            "label_file" => for_items(value, |it| self.make_absolute(it)),
            "env_file" => for_items(value, |it| {
                lengthen(it, "path");
                self.make_absolute_at(it, "path");
            }),
            "secrets" | "configs" => for_items(value, |it| lengthen(it, "source")),
            "volumes" => for_items(value, |it| {
                if let Some(short) = spelled(it) {
                    *it = long_volume(it.at, short);
                }
                if it.get("type").and_then(spelled) == Some("bind") {
                    self.make_absolute_at(it, "source");
                }
            }),
            "x-container-manage" => {
                for own in members_mut(value)
                    .iter_mut()
                    .filter(|it| it.key == "snapshot")
                {
                    for_items(&mut own.value, |it| {
                        if spelled(it).is_some_and(|it| it.starts_with(['.', '~'])) {
                            self.make_absolute(it)
                        }
                    });
                }
                for own in members_mut(value)
                    .iter_mut()
                    .filter(|it| ["watch", "authfile"].contains(&it.key.as_str()))
                {
                    match own.value.value {
                        Value::List(_) => for_items(&mut own.value, |it| self.make_absolute(it)),
                        _ => self.make_absolute(&mut own.value),
                    }
                }
            }
            _ => {}
        }
    }

    fn make_absolute_at(&self, node: &mut Node, key: &str) {
        members_mut(node)
            .iter_mut()
            .filter(|it| it.key == key)
            .for_each(|it| self.make_absolute(&mut it.value));
    }

    fn make_absolute(&self, node: &mut Node) {
        let Some(path) = spelled(node).filter(|it| !it.is_empty()) else {
            return;
        };
        let whole = match path.strip_prefix('~') {
            Some(rest) => resolved(
                Path::new(&self.scope.get("HOME").unwrap_or("/root".to_owned())),
                rest.trim_start_matches('/'),
            ),
            None => resolved(self.dir, path),
        };
        *node = text(node.at, whole.display().to_string());
    }
}

/// Whether a build's context is fetched, and is no directory.
pub fn is_remote(context: &str) -> bool {
    context.contains("://") || context.starts_with("git@") || context.starts_with("github.com/")
}

/// Makes a string a mapping with this one key.
fn lengthen(node: &mut Node, key: &str) {
    if spelled(node).is_some() {
        *node = map(node.at, [(key, node.clone())]);
    }
}

fn for_items(node: &mut Node, rewrite: impl Fn(&mut Node)) {
    let mut items = node.items().to_vec();
    items.iter_mut().for_each(rewrite);
    *node = list(node.at, items);
}

/// A name without `=` gets null, and so whatever value the project has for it.
fn into_pairs(node: &mut Node) {
    if !matches!(&node.value, Value::List(items) if items.iter().all(|it| spelled(it).is_some())) {
        return;
    }
    let mut pairs = map::<&str>(node.at, []);
    for item in node.items() {
        let pair = spelled(item).unwrap_or_default();
        match pair.split_once('=') {
            Some((name, value)) => set(&mut pairs, name, text(item.at, value)),
            None if pair.is_empty() => {}
            None => set(
                &mut pairs,
                pair,
                Node {
                    at: item.at,
                    value: Value::Null,
                },
            ),
        }
    }
    *node = pairs;
}

/// `[SOURCE:]TARGET[:OPTIONS]` in the long syntax. What is malformed stays a string, and is refused later.
fn long_volume(at: usize, short: &str) -> Node {
    let word = |word: &str| text(at, word);
    let parts = Vec::from_iter(short.split(':'));
    let (source, target, options) = match parts[..] {
        _ if parts.contains(&"") => return word(short),
        [target] => return map(at, [("type", word("volume")), ("target", word(target))]),
        [source, target] => (source, target, ""),
        [source, target, options] => (source, target, options),
        _ => return word(short),
    };
    let kind = if source.starts_with(['.', '/', '~']) {
        "bind"
    } else {
        "volume"
    };
    let mut long = map(
        at,
        [
            ("type", word(kind)),
            ("source", word(source)),
            ("target", word(target)),
        ],
    );
    let mut bind = map(at, [("create_host_path", word("true"))]);
    let mut others = Vec::new();
    for option in options.split(',') {
        match option {
            "ro" | "rw" => set(&mut long, "read_only", word(&(option == "ro").to_string())),
            "nocopy" => set(&mut long, "volume", map(at, [("nocopy", word("true"))])),
            "z" | "Z" => set(&mut bind, "selinux", word(option)),
            // The last three are for Docker Desktop.
            "" | "cached" | "delegated" | "consistent" => {}
            // A propagation, or an option of Podman's own.
            _ => others.push(option),
        }
    }
    set(&mut bind, "propagation", word(&others.join(",")));
    set(&mut long, "bind", bind);
    long
}
