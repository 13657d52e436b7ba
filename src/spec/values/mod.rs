//! The types that a definition's values take. Each reads itself from a tree and has one canonical spelling.
//! Fingerprints and stored state are made of those spellings, so they never change.

mod collections;
mod mounts;
mod runtime;
mod scalars;

use std::fmt::Display;

pub use collections::*;
pub use mounts::*;
pub use runtime::*;
pub use scalars::*;
use serde_json::Value as Json;

use crate::syntax::{Node, Problem};

/// The forms that a value may be written in, for the schema and the reference.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Shape {
    Text,
    Number,
    Boolean,
    Duration,
    Size,
    Choice(&'static [&'static str]),
    List,
    ListOrMap,
    Words,
    Probe,
    Dependencies,
}

/// The value of one key. The default value means that the key is not set.
pub trait Setting: Clone + Default + PartialEq {
    const SHAPE: Shape;

    fn parse(node: &Node, problems: &mut Vec<Problem>) -> Self;

    /// A spelling that `parse` reads back to an equal value.
    fn canonical(&self) -> Json;

    /// The value of each repetition of the key's Podman flag.
    fn arguments(&self) -> Vec<String> {
        let text = |json: &Json| {
            json.as_str()
                .map_or_else(|| json.to_string(), str::to_owned)
        };
        match self.canonical() {
            Json::Array(items) => items.iter().map(text).collect(),
            Json::Object(map) => map
                .iter()
                .map(|(key, value)| format!("{key}={}", text(value)))
                .collect(),
            other => vec![text(&other)],
        }
    }
}

/// A value written as one string, number or boolean. `Display` is its canonical spelling.
pub trait Scalar: Clone + PartialEq + Display {
    const SHAPE: Shape = Shape::Text;
    /// Completes "`x` is not ...".
    const WHAT: &'static str;
    const REMEDY: &'static str;
    /// Whether a list of these may be written as a mapping, each entry meaning `KEY:VALUE`.
    const FROM_MAP: bool = false;

    fn read(text: &str) -> Option<Self>;
}

/// Null and the empty string both mean "not set".
fn read_scalar<T: Scalar>(node: &Node, problems: &mut Vec<Problem>) -> Option<T> {
    match node.scalar() {
        None if node.is_null() => None,
        None => {
            problems.push(Problem::new(
                node.at,
                format!("expected {}, found {}", T::WHAT, node.describe()),
                T::REMEDY,
            ));
            None
        }
        Some(text) => read_text(text, node.at, problems),
    }
}

fn read_text<T: Scalar>(text: &str, at: usize, problems: &mut Vec<Problem>) -> Option<T> {
    let text = text.trim();
    let problem = if text.is_empty() {
        return None;
    } else if text.contains("{%")
        || (text.contains("{{") && !text.contains("{{.") && !text.contains("{{ ."))
    {
        // `{{.Name}}` is Podman's own syntax in log tags.
        Problem::template(at)
    } else if text.contains(char::is_control) {
        Problem::new(
            at,
            "this value holds a control character",
            "keep it on one line",
        )
    } else if let Some(value) = T::read(text) {
        return Some(value);
    } else {
        Problem::new(
            at,
            format!(
                "`{}` is not {}",
                text.chars().take(200).collect::<String>(),
                T::WHAT
            ),
            T::REMEDY,
        )
    };
    problems.push(problem);
    None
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
            Some(members) if T::FROM_MAP => {
                let mut members: Vec<_> = members.iter().collect();
                members.sort_by_key(|member| &member.key);
                let joined = |m: &crate::syntax::Member| {
                    format!("{}:{}", m.key, m.value.scalar().unwrap_or_default())
                };
                members
                    .into_iter()
                    .filter_map(|m| read_text(&joined(m), m.at, problems))
                    .collect()
            }
            _ => node
                .items()
                .iter()
                .filter_map(|item| read_scalar(item, problems))
                .collect(),
        };
        // Podman's command line takes a repeated item; its API refuses some.
        let mut seen = std::collections::HashSet::new();
        values.retain(|value| seen.insert(value.to_string()));
        values
    }

    fn canonical(&self) -> Json {
        self.iter().map(T::to_string).collect()
    }
}

/// Implements `Display` with an expression over the value.
macro_rules! spelled {
    ($type:ty, |$this:ident| $text:expr) => {
        impl std::fmt::Display for $type {
            fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                let $this = self;
                write!(formatter, "{}", $text)
            }
        }
    };
}
use spelled;
