//! Which words of a file a diagnostic may show.
//!
//! In a broken file a secret can be anywhere: an unclosed quote moves it into another key's value,
//! and lost indentation makes it a key. So every word is hidden unless it is known to be safe. Our
//! own key names always are. Other words are safe only in a file that parses, and only where the
//! tree shows that they cannot be part of a variable's value.

use std::collections::HashSet;

use super::habits;
use crate::spec::keys::{IGNORED, KEYS, NOT_BUILT};
use crate::spec::resource::{RESOURCE_KEYS, Resource};
use crate::spec::secrets::HIDDEN;
use crate::spec::settings::{Key, near_miss};
use crate::spec::values::Shape;
use crate::syntax::{Member, Node, Value};

/// How the structure of a text is written.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Nesting {
    /// With brackets, as in JSON. If it parses, no part of a value has become a key.
    Brackets,
    /// With indentation, as in YAML. A line that lost it still parses, one level further out.
    Indentation,
}

/// The words that may be shown. The default, for a file that does not parse, has none.
#[derive(Default)]
pub struct SafeWords {
    allowed: HashSet<String>,
    /// The words of values that are, or may be, variables. An alias may repeat them anywhere.
    secret: HashSet<String>,
    /// Whether any key so far is `environment`, a note or unknown, and so may hold a secret.
    has_seen_secret: bool,
    /// Whether any key so far is unknown. It may be the first of variables that lost their heading.
    has_seen_unknown_key: bool,
}

/// Whether this character is punctuation between words.
pub fn is_separator(c: char) -> bool {
    " \t\n{}[],:\"'".contains(c)
}

/// Whether this is the name of a key that we know, supported or not.
pub fn is_key_name(word: &str) -> bool {
    Key::named(word).is_some()
        || IGNORED.contains(&word)
        || NOT_BUILT.split_whitespace().any(|option| option == word)
        || habits::remedy_for_key(word).is_some()
        || word == "kind"
        || RESOURCE_KEYS.iter().any(|key| key.name == word)
}

impl SafeWords {
    /// The safe words of one definition.
    pub fn of_definition(tree: &Node, nesting: Nesting) -> Self {
        let mut words = Self::default();
        if Resource::is_meant(tree) {
            words.add_resource(tree, nesting);
        } else {
            words.add_definition(tree, nesting);
        }
        words
    }

    /// Takes in the keys of a definition, in the order written.
    pub fn add_definition(&mut self, tree: &Node, nesting: Nesting) {
        for member in tree.members().unwrap_or_default() {
            match member.value.members() {
                Some(parts) if member.key == "healthcheck" => {
                    for part in parts.iter().filter(|part| part.key != "test") {
                        let key = format!("healthcheck_{}", part.key);
                        self.add_key(&key, &part.value, nesting);
                    }
                }
                _ => self.add_key(&member.key, &member.value, nesting),
            }
        }
    }

    /// Takes in the keys of a resource. Only a value, options, labels and unknown keys may be
    /// secret.
    fn add_resource(&mut self, tree: &Node, nesting: Nesting) {
        for Member { key, value, .. } in tree.members().unwrap_or_default() {
            let may_be_stray = nesting == Nesting::Indentation && self.has_seen_secret;
            let is_public =
                is_key_name(key) && !["value", "options", "labels"].contains(&key.as_str());
            if is_identifier(key) && !may_be_stray {
                self.allow(key);
            }
            if is_public && !may_be_stray {
                self.add_plain(value);
            } else {
                self.add_secret(value);
                self.has_seen_secret = true;
            }
        }
    }

    /// Takes in `files`, whose content may be secret.
    fn add_files(&mut self, files: &Node) {
        for file in files.members().unwrap_or_default() {
            self.add_plain(&Node::unplaced(Value::Text(file.key.clone())));
            for part in file.value.members().unwrap_or_default() {
                if ["source", "mode", "owner"].contains(&part.key.as_str()) {
                    self.add_plain(&part.value);
                } else {
                    self.add_secret(&part.value);
                    self.has_seen_secret = true;
                }
            }
        }
    }

    /// Takes in one key and its value.
    pub fn add_key(&mut self, name: &str, value: &Node, nesting: Nesting) {
        // A line that lost its indentation turns up as a key after the place where it belongs.
        let may_be_stray = nesting == Nesting::Indentation && self.has_seen_secret;
        let key = Key::named(name);
        if let Some(key) = key
            && key.name != "environment"
        {
            // A variable may happen to be named like a key. Its value is then a scalar.
            let may_be_variable = may_be_stray || self.has_seen_unknown_key;
            if !(may_be_variable && value.scalar().is_some()) {
                self.add_value(key, value);
            }
            return;
        }
        if IGNORED.contains(&name) {
            return;
        }
        if is_identifier(name) && (!may_be_stray || is_misspelt_key(name)) {
            self.allow(name);
        }
        self.add_secret(value);
        self.has_seen_secret = true;
        self.has_seen_unknown_key |= key.is_none() && !name.starts_with("x-");
    }

    /// Allows the words of a text that is known to be no secret, such as a file's name.
    pub fn allow(&mut self, text: &str) {
        self.allowed.extend(words(text).map(str::to_owned));
    }

    /// Allows a key that is one plain word.
    pub fn allow_identifier(&mut self, key: &str) {
        if is_identifier(key) {
            self.allow(key);
        }
    }

    /// Whether this word may be shown.
    pub fn allows(&self, word: &str) -> bool {
        self.allowed.contains(word) && !self.secret.contains(word)
    }

    fn add_value(&mut self, key: &Key, value: &Node) {
        // Commands often carry passwords.
        if matches!(key.shape, Shape::Words | Shape::Probe) {
            return;
        }
        if key.shape == Shape::Files {
            return self.add_files(value);
        }
        if key.shape == Shape::ListOrMap
            && let Some(members) = value.members()
        {
            for member in members {
                if is_identifier(&member.key) {
                    self.allow(&member.key);
                }
                self.add_secret(&member.value);
            }
            return;
        }
        self.add_plain(value);
    }

    /// Allows a value or a list, unless something in it looks like a secret.
    pub fn add_plain(&mut self, value: &Node) {
        let scalars: Vec<&str> = value.items().iter().flat_map(scalars_of_item).collect();
        if scalars.iter().all(|text| is_plain(text)) {
            for text in scalars {
                self.allow(text);
            }
        } else {
            self.add_secret(value);
        }
    }

    /// Hides the words of a value, wherever else they stand. The parsers bound the depth of this recursion.
    pub fn add_secret(&mut self, node: &Node) {
        match &node.value {
            Value::List(items) => {
                for item in items {
                    self.add_secret(item);
                }
            }
            Value::Map(members) => {
                for member in members {
                    self.secret.extend(words(&member.key).map(str::to_owned));
                    self.add_secret(&member.value);
                }
            }
            _ => {
                let text = node.scalar().unwrap_or_default();
                let after_name = text.split_once('=').map_or("", |(_, value)| value);
                let all = words(text).chain(words(after_name));
                self.secret.extend(all.map(str::to_owned));
            }
        }
    }
}

/// Hides what a message quotes between backticks, unless one of the `sources` allows all of it.
///
/// A secret may hold backticks of its own, so everything from the first to the last goes together.
pub fn redact(message: &str, sources: &[&SafeWords]) -> String {
    let Some((before, rest)) = message.split_once('`') else {
        return message.to_owned();
    };
    let is_paired = message.matches('`').count().is_multiple_of(2);
    let mut quotations = rest.split('`').step_by(2);
    if is_paired && quotations.all(|quotation| may_quote(quotation, sources)) {
        return message.to_owned();
    }
    let after = rest.rsplit_once('`').map_or("", |(_, after)| after);
    format!("{before}`{HIDDEN}`{after}")
}

fn may_quote(text: &str, sources: &[&SafeWords]) -> bool {
    if words(text).next().is_none() {
        // The parsers name the one punctuation mark that they expected.
        return text.len() == 1;
    }
    is_key_name(text) || words(text).all(|word| sources.iter().any(|safe| safe.allows(word)))
}

fn words(text: &str) -> impl Iterator<Item = &str> {
    text.split(is_separator).filter(|word| !word.is_empty())
}

/// A list item itself, or the `name` and `when` of one in `after`.
fn scalars_of_item(item: &Node) -> Vec<&str> {
    let Some(members) = item.members() else {
        return item.scalar().into_iter().collect();
    };
    members
        .iter()
        .filter(|member| member.key == "name" || member.key == "when")
        .filter_map(|member| member.value.scalar())
        .collect()
}

/// Whether a value cannot be a `NAME=VALUE`, a URL with a password, or lines that were swallowed.
fn is_plain(text: &str) -> bool {
    !text.contains(|c: char| c.is_whitespace() || "=@`".contains(c))
}

fn is_identifier(text: &str) -> bool {
    text.chars()
        .all(|c| c.is_ascii_alphanumeric() || "_-.".contains(c))
}

fn is_misspelt_key(name: &str) -> bool {
    let spellings = KEYS
        .iter()
        .flat_map(|key| key.aliases.iter().chain([&key.name]));
    near_miss(name, spellings.copied()).is_some()
}
