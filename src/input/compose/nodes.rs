//! Makes trees, and reads their values as Compose does.

use std::path::{Component, Path, PathBuf};

use super::texts::Texts;
use crate::spec::settings::near_miss;
use crate::syntax::{Member, Node, Value};

/// A string that stands at this position.
pub fn text(at: usize, text: impl Into<String>) -> Node {
    Node {
        at,
        value: Value::Text(text.into()),
    }
}

/// A list that stands at this position.
pub fn list(at: usize, items: impl IntoIterator<Item = Node>) -> Node {
    Node {
        at,
        value: Value::List(Vec::from_iter(items)),
    }
}

/// A mapping that stands at this position. Each key stands where its value does.
pub fn map<K: Into<String>>(at: usize, pairs: impl IntoIterator<Item = (K, Node)>) -> Node {
    let members = pairs.into_iter().map(|(key, value)| Member {
        key: key.into(),
        at: value.at,
        value,
    });
    Node {
        at,
        value: Value::Map(members.collect()),
    }
}

/// Sets a key of a mapping.
pub fn set(node: &mut Node, key: &str, value: Node) {
    node.set(Member {
        key: key.to_owned(),
        at: value.at,
        value,
    });
}

/// The entries of a mapping. Anything else has none.
pub fn members(node: Option<&Node>) -> &[Member] {
    node.and_then(Node::members).unwrap_or_default()
}

/// A string, a number or a boolean, as Compose spells it.
pub fn spelled(node: &Node) -> Option<&str> {
    match node.value {
        Value::Bool(true) => Some("true"),
        Value::Bool(false) => Some("false"),
        _ => node.scalar(),
    }
}

/// Every string and key in a tree, each on a line.
pub fn all_text(node: &Node) -> String {
    match &node.value {
        Value::List(items) => items.iter().map(all_text).collect(),
        Value::Map(members) => members
            .iter()
            .map(|it| format!("{}\n{}", it.key, all_text(&it.value)))
            .collect(),
        _ => format!("{}\n", spelled(node).unwrap_or_default()),
    }
}

/// A boolean, in any of YAML 1.1's spellings, which a variable may hold too.
pub fn boolean(node: &Node) -> Option<bool> {
    match spelled(node)?.to_ascii_lowercase().as_str() {
        "true" | "y" | "yes" | "on" => Some(true),
        "false" | "n" | "no" | "off" => Some(false),
        _ => None,
    }
}

/// A path from a directory, without `.` and `..`. Links are not followed, as by Compose.
pub fn resolved(dir: &Path, path: impl AsRef<Path>) -> PathBuf {
    let mut whole = PathBuf::new();
    for part in dir.join(path).components() {
        if part == Component::ParentDir {
            whole.pop();
        } else {
            whole.push(part);
        }
    }
    whole
}

/// The keys of one mapping. It notes which were asked for, so that no other is dropped in silence.
pub struct Fields<'a> {
    pub node: &'a Node,
    asked: Vec<&'static str>,
}

impl<'a> Fields<'a> {
    /// Begins to read a value that must be a mapping, or null.
    pub fn of(node: &'a Node, texts: &mut Texts) -> Self {
        if node.members().is_none() && !node.is_null() {
            texts.error(
                node.at,
                format!("expected a mapping, found {}", node.describe()),
                "write keys with their values, each on an indented line",
            );
        }
        Self {
            node,
            asked: Vec::new(),
        }
    }

    /// The value of a key, unless that is null.
    pub fn get(&mut self, key: &'static str) -> Option<&'a Node> {
        self.asked.push(key);
        self.node.get(key).filter(|it| !it.is_null())
    }

    /// The items of a key that takes a list.
    pub fn items(&mut self, key: &'static str) -> &'a [Node] {
        self.get(key).map(Node::items).unwrap_or_default()
    }

    /// The value of a key that takes a string. An empty one counts as unset.
    pub fn word(&mut self, key: &'static str, texts: &mut Texts) -> Option<&'a str> {
        word(self.get(key)?, texts).filter(|it| !it.is_empty())
    }

    /// The value of a key that takes a boolean.
    pub fn flag(&mut self, key: &'static str, texts: &mut Texts) -> Option<bool> {
        let node = self.get(key)?;
        if boolean(node).is_none() {
            texts.error(
                node.at,
                format!("`{key}` is no boolean"),
                "write true or false",
            );
        }
        boolean(node)
    }

    /// The value of a key that takes a whole number.
    pub fn count(&mut self, key: &'static str, texts: &mut Texts) -> Option<u32> {
        let count = self.word(key, texts)?.parse().ok();
        if count.is_none() {
            texts.error(
                self.at(key),
                format!("`{key}` is no whole number"),
                "write a number such as 2",
            );
        }
        count
    }

    /// Where a key is written, or else the mapping.
    pub fn at(&self, key: &str) -> usize {
        members(Some(self.node))
            .iter()
            .find(|it| it.key == key)
            .map_or(self.node.at, |it| it.at)
    }

    /// Refuses each of these keys that asks for something.
    pub fn refuse(&mut self, keys: &'static str, texts: &mut Texts) {
        for key in keys.split_whitespace() {
            if self
                .get(key)
                .is_some_and(|it| boolean(it) != Some(false) && !it.items().is_empty())
            {
                texts.error(
                    self.at(key),
                    format!("`{key}` is not supported"),
                    "remove it, or reset it in compose.override.yaml with `!reset`",
                );
            }
        }
    }

    /// Says of each of these keys that it has no effect, and why.
    pub fn note(&mut self, keys: &'static str, why: &str, texts: &mut Texts) {
        for key in keys.split_whitespace() {
            if self.get(key).is_some() {
                texts.warn(
                    self.at(key),
                    format!("`{key}` has no effect: {why}"),
                    "it can stay",
                );
            }
        }
    }

    /// Accepts keys that are read elsewhere, or that bear only on another of Compose's commands.
    pub fn pass(&mut self, keys: &'static str) {
        self.asked.extend(keys.split_whitespace());
    }

    /// Reports the keys that nothing has asked for.
    pub fn finish(self, texts: &mut Texts) {
        for Member { key, at, .. } in members(Some(self.node)) {
            if !key.starts_with("x-") && !self.asked.contains(&key.as_str()) {
                let remedy = match near_miss(key, self.asked.iter().copied()) {
                    Some(meant) => format!("did you mean `{meant}`?"),
                    None => {
                        "check its indentation, or start its name with `x-` to keep it as a note"
                            .to_owned()
                    }
                };
                texts.error(*at, "Compose has no such key here", remedy);
            }
        }
    }
}

/// A value that must be a string.
pub fn word<'a>(node: &'a Node, texts: &mut Texts) -> Option<&'a str> {
    if spelled(node).is_none() {
        texts.error(
            node.at,
            format!("expected a string, found {}", node.describe()),
            "put it in quotes",
        );
    }
    spelled(node)
}
