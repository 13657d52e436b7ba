//! Values with a structure of their own: commands, mappings, probes and dependencies.

use std::collections::BTreeMap;

use serde_json::{Value as Json, json};

use super::{Name, Setting, Shape, When, read_scalar};
use crate::syntax::{Node, Problem, Value, python};

/// An argument list. `split` says what a lone string means.
fn words(
    node: &Node,
    problems: &mut Vec<Problem>,
    split: impl Fn(&str) -> Option<Vec<String>>,
) -> Vec<String> {
    let mut fail = |at, message: &str, remedy: &str| {
        problems.push(Problem::new(at, message, remedy));
        Vec::new()
    };
    let words = match (
        &node.value,
        node.items().iter().find(|item| item.scalar().is_none()),
    ) {
        (_, Some(item)) => {
            return fail(
                item.at,
                &format!("expected a string, found {}", item.describe()),
                "put it in quotes",
            );
        }
        // In YAML, `command: true` is a boolean; the program of that name is what was meant.
        (Value::Bool(value), _) => vec![value.to_string()],
        (Value::Text(text), _) => match split(text) {
            Some(words) => words,
            None => {
                return fail(
                    node.at,
                    "a quote is never closed",
                    "close it, or write a list of arguments",
                );
            }
        },
        _ => node.items().iter().map(argument).collect(),
    };
    if words.iter().any(|word| word.contains('\0')) {
        return fail(node.at, "an argument holds a NUL character", "remove it");
    }
    words
}

fn argument(node: &Node) -> String {
    match node.value {
        Value::Bool(value) => value.to_string(),
        _ => python::str(node),
    }
}

fn json_list(text: &str) -> Option<Vec<String>> {
    serde_json::from_str(text).ok()
}

macro_rules! argument_list {
    ($(#[$doc:meta])* $name:ident, $split:expr) => {
        $(#[$doc])*
        #[derive(Clone, Debug, Default, PartialEq)]
        pub struct $name(pub Vec<String>);

        impl Setting for $name {
            const SHAPE: Shape = Shape::Words;

            fn parse(node: &Node, problems: &mut Vec<Problem>) -> Self {
                Self(words(node, problems, $split))
            }

            fn canonical(&self) -> Json {
                json!(self.0)
            }

            fn arguments(&self) -> Vec<String> {
                match &self.0[..] {
                    [only] => vec![only.clone()],
                    _ => vec![self.canonical().to_string()],
                }
            }
        }
    };
}

argument_list!(
    /// A string is split on whitespace alone. Real definitions depend on quotes staying literal.
    Command,
    |text| Some(text.split_whitespace().map(str::to_owned).collect())
);
argument_list!(
    /// As for Podman, a string is one word unless it is a JSON list.
    Entrypoint,
    |text| json_list(text).or_else(|| Some(if text.is_empty() { Vec::new() } else { vec![text.to_owned()] }))
);
argument_list!(
    /// A string honours quotes, as it did when it was pasted into a unit.
    QuotedCommand,
    shlex::split
);

/// A healthcheck's test in Podman's form: `CMD`, `CMD-SHELL` or `NONE`, then its arguments.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Probe(pub Vec<String>);

impl Probe {
    pub fn disabled() -> Self {
        Self(vec!["NONE".to_owned()])
    }

    pub fn is_active(&self) -> bool {
        self.0.first().is_some_and(|mode| mode != "NONE")
    }
}

impl Setting for Probe {
    const SHAPE: Shape = Shape::Probe;

    fn parse(node: &Node, problems: &mut Vec<Problem>) -> Self {
        let mut test = words(node, problems, |text| {
            let text = text.trim();
            json_list(text).or_else(|| match text.split_once(' ') {
                _ if text.is_empty() => Some(Vec::new()),
                _ if text.eq_ignore_ascii_case("none") => Some(vec!["NONE".to_owned()]),
                Some(("CMD", _)) => Some(text.split_whitespace().map(str::to_owned).collect()),
                Some(("CMD-SHELL", script)) => {
                    Some(vec!["CMD-SHELL".to_owned(), script.to_owned()])
                }
                _ => Some(vec!["CMD-SHELL".to_owned(), text.to_owned()]),
            })
        });
        if test
            .first()
            .is_some_and(|mode| !["CMD", "CMD-SHELL", "NONE"].contains(&mode.as_str()))
        {
            test.insert(
                0,
                if test.len() == 1 { "CMD-SHELL" } else { "CMD" }.to_owned(),
            );
        }
        Self(test)
    }

    fn canonical(&self) -> Json {
        json!(self.0)
    }

    fn arguments(&self) -> Vec<String> {
        match &self.0[..] {
            [mode, script] if mode == "CMD-SHELL" => vec![script.clone()],
            [mode] if mode == "NONE" => vec!["none".to_owned()],
            _ => vec![self.canonical().to_string()],
        }
    }
}

/// A mapping, or a list of `KEY=VALUE`. Problems never quote a value: environments hold passwords.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Pairs(pub BTreeMap<String, String>);

impl Setting for Pairs {
    const SHAPE: Shape = Shape::ListOrMap;

    fn parse(node: &Node, problems: &mut Vec<Problem>) -> Self {
        let mut pairs = BTreeMap::new();
        let mut add = |at, pair: Option<(&str, String)>| match pair {
            Some((key, value))
                if !key.is_empty() && !key.contains(|c: char| c == '=' || c.is_control()) =>
            {
                if value.contains('\0') {
                    problems.push(Problem::new(
                        at,
                        format!("the value of `{key}` holds a NUL character"),
                        "remove it",
                    ));
                }
                pairs.insert(key.to_owned(), value);
            }
            _ => problems.push(Problem::new(
                at,
                "expected a name and a value",
                "write NAME: VALUE, or NAME=VALUE",
            )),
        };
        match node.members() {
            Some(members) => members
                .iter()
                .for_each(|m| add(m.at, Some((&m.key, python::str(&m.value))))),
            None => node
                .items()
                .iter()
                .filter(|item| !item.is_null() && item.scalar() != Some(""))
                .for_each(|item| {
                    add(
                        item.at,
                        item.scalar()
                            .and_then(|text| text.split_once('='))
                            .map(|(k, v)| (k, v.to_owned())),
                    );
                }),
        }
        Self(pairs)
    }

    fn canonical(&self) -> Json {
        json!(self.0)
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Dependency {
    pub name: String,
    pub when: When,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Dependencies(pub Vec<Dependency>);

impl Setting for Dependencies {
    const SHAPE: Shape = Shape::Dependencies;

    fn parse(node: &Node, problems: &mut Vec<Problem>) -> Self {
        const REMEDY: &str = "write a name, or {name: NAME, when: success|healthy|failure|always}";
        let dependency = |item: &Node| {
            for member in item
                .members()
                .unwrap_or_default()
                .iter()
                .filter(|m| m.key != "name" && m.key != "when")
            {
                problems.push(Problem::new(
                    member.at,
                    format!("unknown key `{}` in `after`", member.key),
                    REMEDY,
                ));
            }
            let when = item
                .get("when")
                .and_then(|when| read_scalar(when, problems))
                .unwrap_or(When::Success);
            let name = if item.members().is_some() {
                item.get("name").filter(|n| !n.is_null())
            } else {
                Some(item)
            };
            if name.is_none() {
                problems.push(Problem::new(
                    item.at,
                    "this dependency has no `name`",
                    REMEDY,
                ));
            }
            read_scalar::<Name>(name?, problems).map(|name| Dependency { name: name.0, when })
        };
        Self(node.items().iter().filter_map(dependency).collect())
    }

    fn canonical(&self) -> Json {
        self.0
            .iter()
            .map(|dependency| json!({"name": dependency.name, "when": dependency.when.to_string()}))
            .collect()
    }
}
