//! How the value of a key is read from a tree, and how it is spelled.

use std::collections::HashSet;
use std::fmt::Display;

use serde_json::Value as Json;

use crate::syntax::{Member, Node, Problem};

/// A message quotes at most this many characters of a bad value.
const MAX_QUOTED: usize = 200;

/// The forms that a value may be written in, for the schema and the reference.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Shape {
    Text,
    Number,
    Boolean,
    Duration,
    Size,
    /// One of these words.
    Choice(&'static [&'static str]),
    /// A list, or one item alone.
    List,
    ListOrMap,
    /// A command, as a list of arguments or as one string.
    Words,
    /// A healthcheck.
    Probe,
    /// The value of `after`.
    Dependencies,
    /// The value of `files`.
    Files,
    /// A boolean, or a list.
    SwitchOrList,
}

/// The value of one key. The default value means that the key is not set.
pub trait Setting: Clone + Default + PartialEq {
    /// The forms that it may be written in.
    const SHAPE: Shape;

    /// Reads what it can of `node`, and adds what it cannot to `problems`.
    fn parse(node: &Node, problems: &mut Vec<Problem>) -> Self;

    /// A spelling that `parse` reads back to an equal value.
    fn canonical(&self) -> Json;

    /// The value of each repetition of the key's Podman flag.
    fn arguments(&self) -> Vec<String> {
        match self.canonical() {
            Json::Array(items) => items.iter().map(unquoted).collect(),
            Json::Object(map) => map
                .iter()
                .map(|(key, value)| format!("{key}={}", unquoted(value)))
                .collect(),
            other => vec![unquoted(&other)],
        }
    }
}

fn unquoted(json: &Json) -> String {
    match json {
        Json::String(text) => text.clone(),
        other => other.to_string(),
    }
}

/// A value written as one string, number or boolean. `Display` is its canonical spelling.
pub trait Scalar: Clone + PartialEq + Display {
    /// The form that it is written in.
    const SHAPE: Shape = Shape::Text;
    /// Completes "`x` is not ...".
    const WHAT: &'static str;
    /// Tells the user how to write a valid one.
    const REMEDY: &'static str;
    /// Whether a list of these may be written as a mapping, each entry meaning `KEY:VALUE`.
    const FROM_MAP: bool = false;

    /// The value that `text` spells, if it is valid.
    fn read(text: &str) -> Option<Self>;
}

/// Reads one scalar. Null and the empty string both mean "not set".
pub(super) fn read_scalar<T: Scalar>(node: &Node, problems: &mut Vec<Problem>) -> Option<T> {
    if node.is_null() {
        return None;
    }
    let Some(text) = node.scalar() else {
        let message = format!("expected {}, found {}", T::WHAT, node.describe());
        problems.push(Problem::new(node.at, message, T::REMEDY));
        return None;
    };
    read_text(text, node.at, problems)
}

fn read_text<T: Scalar>(text: &str, at: usize, problems: &mut Vec<Problem>) -> Option<T> {
    let text = text.trim();
    if text.is_empty() {
        return None;
    }
    if is_template(text) {
        problems.push(Problem::template(at));
        return None;
    }
    if text.contains(char::is_control) {
        let message = "this value holds a control character";
        problems.push(Problem::new(at, message, "keep it on one line"));
        return None;
    }
    let value = T::read(text);
    if value.is_none() {
        let quoted: String = text.chars().take(MAX_QUOTED).collect();
        let message = format!("`{quoted}` is not {}", T::WHAT);
        problems.push(Problem::new(at, message, T::REMEDY));
    }
    value
}

/// Whether the text holds Jinja that was never rendered.
fn is_template(text: &str) -> bool {
    // `{{.Name}}` is Podman's own syntax in log tags.
    let is_for_podman = text.contains("{{.") || text.contains("{{ .");
    text.contains("{%") || (text.contains("{{") && !is_for_podman)
}

/// Reads each entry of a mapping as `KEY:VALUE`, in the order of the keys.
fn read_entries<T: Scalar>(members: &[Member], problems: &mut Vec<Problem>) -> Vec<T> {
    let mut sorted: Vec<&Member> = members.iter().collect();
    sorted.sort_by_key(|member| &member.key);
    let mut values = Vec::new();
    for member in sorted {
        let value = member.value.scalar().unwrap_or_default();
        let text = format!("{}:{value}", member.key);
        values.extend(read_text(&text, member.at, problems));
    }
    values
}

impl<T: Scalar> Setting for Option<T> {
    const SHAPE: Shape = T::SHAPE;

    fn parse(node: &Node, problems: &mut Vec<Problem>) -> Self {
        read_scalar(node, problems)
    }

    fn canonical(&self) -> Json {
        self.as_ref().map(T::to_string).into()
    }
}

impl Scalar for bool {
    const SHAPE: Shape = Shape::Boolean;
    const WHAT: &'static str = "a boolean";
    const REMEDY: &'static str = "write true or false";

    /// Takes the spellings that Ansible takes.
    fn read(text: &str) -> Option<Self> {
        match text.to_ascii_lowercase().as_str() {
            "true" | "yes" | "on" | "y" | "t" | "1" | "1.0" => Some(true),
            "false" | "no" | "off" | "n" | "f" | "0" | "0.0" => Some(false),
            _ => None,
        }
    }
}

impl Setting for bool {
    const SHAPE: Shape = Shape::Boolean;

    fn parse(node: &Node, problems: &mut Vec<Problem>) -> Self {
        read_scalar(node, problems).unwrap_or(false)
    }

    fn canonical(&self) -> Json {
        self.to_string().into()
    }
}

impl<T: Scalar> Setting for Vec<T> {
    const SHAPE: Shape = if T::FROM_MAP {
        Shape::ListOrMap
    } else {
        Shape::List
    };

    fn parse(node: &Node, problems: &mut Vec<Problem>) -> Self {
        let mut values: Vec<T> = match node.members() {
            Some(members) if T::FROM_MAP => read_entries(members, problems),
            _ => node
                .items()
                .iter()
                .filter_map(|item| read_scalar(item, problems))
                .collect(),
        };
        // Podman's command line takes a repeated item; its API refuses some.
        let mut seen = HashSet::new();
        values.retain(|value| seen.insert(value.to_string()));
        values
    }

    fn canonical(&self) -> Json {
        self.iter().map(T::to_string).collect()
    }
}
