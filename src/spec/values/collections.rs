//! Values with a structure of their own: commands, mappings, probes and dependencies.

use std::collections::BTreeMap;

use serde_json::{Value as Json, json};

use super::choices::When;
use super::scalars::Name;
use super::setting::{Setting, Shape, read_scalar};
use crate::syntax::{Node, Problem, Value, python};

/// Turns a lone string into arguments. `None` means that a quote is never closed.
type Split = fn(&str) -> Option<Vec<String>>;

/// Reads an argument list. A faulty one is reported, and read as empty.
fn read_words(node: &Node, problems: &mut Vec<Problem>, split: Split) -> Vec<String> {
    words(node, split).unwrap_or_else(|problem| {
        problems.push(problem);
        Vec::new()
    })
}

fn words(node: &Node, split: Split) -> Result<Vec<String>, Problem> {
    if let Some(item) = node.items().iter().find(|item| item.scalar().is_none()) {
        let message = format!("expected a string, found {}", item.describe());
        return Err(Problem::new(item.at, message, "put it in quotes"));
    }
    let words = match &node.value {
        Value::Text(text) => split(text).ok_or_else(|| {
            let remedy = "close it, or write a list of arguments";
            Problem::new(node.at, "a quote is never closed", remedy)
        })?,
        _ => node.items().iter().map(argument).collect(),
    };
    if words.iter().any(|word| word.contains('\0')) {
        return Err(Problem::new(
            node.at,
            "an argument holds a NUL character",
            "remove it",
        ));
    }
    Ok(words)
}

fn argument(node: &Node) -> String {
    match node.value {
        // In YAML, `command: true` is a boolean; the program of that name is what was meant.
        Value::Bool(value) => value.to_string(),
        _ => python::str(node),
    }
}

fn split_on_whitespace(text: &str) -> Option<Vec<String>> {
    Some(text.split_whitespace().map(str::to_owned).collect())
}

fn split_entrypoint(text: &str) -> Option<Vec<String>> {
    Some(serde_json::from_str(text).unwrap_or_else(|_| vec![text.to_owned()]))
}

fn split_probe(text: &str) -> Option<Vec<String>> {
    let text = text.trim();
    if let Ok(list) = serde_json::from_str(text) {
        return Some(list);
    }
    if text.is_empty() {
        return Some(Vec::new());
    }
    if text.eq_ignore_ascii_case("none") {
        return Some(Probe::disabled().0);
    }
    if text.starts_with("CMD ") {
        return split_on_whitespace(text);
    }
    let script = text.strip_prefix("CMD-SHELL ").unwrap_or(text);
    Some(vec!["CMD-SHELL".to_owned(), script.to_owned()])
}

/// Declares a list of arguments. Such lists differ only in how a lone string is split.
macro_rules! argument_list {
    ($(#[$doc:meta])* $name:ident, $split:path) => {
        $(#[$doc])*
        #[derive(Clone, Debug, Default, PartialEq)]
        pub struct $name(pub Vec<String>);

        impl Setting for $name {
            const SHAPE: Shape = Shape::Words;

            fn parse(node: &Node, problems: &mut Vec<Problem>) -> Self {
                Self(read_words(node, problems, $split))
            }

            fn canonical(&self) -> Json {
                json!(self.0)
            }

            fn arguments(&self) -> Vec<String> {
                match &self.0[..] {
                    [only] if !only.starts_with('[') => vec![only.clone()],
                    _ => vec![self.canonical().to_string()],
                }
            }
        }
    };
}

argument_list!(
    /// The command of a container or an exec. A string is split on whitespace alone, because real
    /// definitions depend on quotes staying literal.
    Command,
    split_on_whitespace
);
argument_list!(
    /// A container's entrypoint. As for Podman, a string is one word unless it is a JSON list.
    Entrypoint,
    split_entrypoint
);
argument_list!(
    /// A command for a unit. A string honours quotes, as it did when it was pasted into the unit.
    QuotedCommand,
    shlex::split
);

/// A healthcheck's test in Podman's form: `CMD`, `CMD-SHELL` or `NONE`, then its arguments.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Probe(pub Vec<String>);

impl Probe {
    /// The test that turns the image's own healthcheck off.
    pub fn disabled() -> Self {
        Self(vec!["NONE".to_owned()])
    }

    /// Whether there is a test to run.
    pub fn is_active(&self) -> bool {
        self.0.first().is_some_and(|mode| mode != "NONE")
    }
}

impl Setting for Probe {
    const SHAPE: Shape = Shape::Probe;

    fn parse(node: &Node, problems: &mut Vec<Problem>) -> Self {
        let mut test = read_words(node, problems, split_probe);
        if let Some(first) = test.first()
            && !["CMD", "CMD-SHELL", "NONE"].contains(&first.as_str())
        {
            let mode = if test.len() == 1 { "CMD-SHELL" } else { "CMD" };
            test.insert(0, mode.to_owned());
        }
        Self(test)
    }

    fn canonical(&self) -> Json {
        json!(self.0)
    }

    fn arguments(&self) -> Vec<String> {
        let Some((mode, words)) = self.0.split_first() else {
            return Vec::new();
        };
        // Podman mangles a list that starts with a mode, and takes a list of one word for a script.
        let argument = match mode.as_str() {
            "NONE" => "none".to_owned(),
            "CMD" if words.len() > 1 => json!(words).to_string(),
            "CMD" => self.0.join(" "),
            _ => {
                let script = words.join(" ");
                let start = script.to_ascii_uppercase();
                let has_mode = start.starts_with("CMD") || start.starts_with("NONE");
                let is_list = serde_json::from_str::<Vec<String>>(&script).is_ok();
                if has_mode || is_list {
                    format!("{mode} {script}")
                } else {
                    script
                }
            }
        };
        vec![argument]
    }
}

/// Names with values, written as a mapping or as a list of `KEY=VALUE`.
///
/// Problems never quote a value, because environments hold passwords.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Pairs(pub BTreeMap<String, String>);

impl Pairs {
    fn add(&mut self, at: usize, key: &str, value: String, problems: &mut Vec<Problem>) {
        if key.is_empty() || key.contains(|c: char| c == '=' || c.is_control()) {
            problems.push(not_a_pair(at));
            return;
        }
        if value.contains('\0') {
            let message = format!("the value of `{key}` holds a NUL character");
            problems.push(Problem::new(at, message, "remove it"));
        }
        self.0.insert(key.to_owned(), value);
    }
}

fn not_a_pair(at: usize) -> Problem {
    Problem::new(
        at,
        "expected a name and a value",
        "write NAME: VALUE, or NAME=VALUE",
    )
}

impl Setting for Pairs {
    const SHAPE: Shape = Shape::ListOrMap;

    fn parse(node: &Node, problems: &mut Vec<Problem>) -> Self {
        let mut pairs = Self::default();
        if let Some(members) = node.members() {
            for member in members {
                pairs.add(member.at, &member.key, python::str(&member.value), problems);
            }
            return pairs;
        }
        for item in node.items() {
            if item.is_null() || item.scalar() == Some("") {
                continue;
            }
            match item.scalar().and_then(|text| text.split_once('=')) {
                Some((key, value)) => pairs.add(item.at, key, value.to_owned(), problems),
                None => problems.push(not_a_pair(item.at)),
            }
        }
        pairs
    }

    fn canonical(&self) -> Json {
        json!(self.0)
    }
}

/// One edge of `after`.
#[derive(Clone, Debug, PartialEq)]
pub struct Dependency {
    /// The entry to wait for.
    pub name: String,
    pub when: When,
}

impl Dependency {
    /// Reads a name, or a mapping of `name` and `when`.
    fn parse(item: &Node, problems: &mut Vec<Problem>) -> Option<Self> {
        const REMEDY: &str = "write a name, or {name: NAME, when: success|healthy|failure|always}";
        let Some(members) = item.members() else {
            let Name(name) = read_scalar(item, problems)?;
            return Some(Self {
                name,
                when: When::Success,
            });
        };
        for member in members {
            if member.key != "name" && member.key != "when" {
                let message = format!("unknown key `{}` in `after`", member.key);
                problems.push(Problem::new(member.at, message, REMEDY));
            }
        }
        let when = item
            .get("when")
            .and_then(|when| read_scalar(when, problems))
            .unwrap_or(When::Success);
        let Some(name) = item.get("name").filter(|name| !name.is_null()) else {
            problems.push(Problem::new(
                item.at,
                "this dependency has no `name`",
                REMEDY,
            ));
            return None;
        };
        let Name(name) = read_scalar(name, problems)?;
        Some(Self { name, when })
    }
}

/// The value of `after`, in the order written.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Dependencies(pub Vec<Dependency>);

impl Setting for Dependencies {
    const SHAPE: Shape = Shape::Dependencies;

    fn parse(node: &Node, problems: &mut Vec<Problem>) -> Self {
        let items = node.items().iter();
        Self(
            items
                .filter_map(|item| Dependency::parse(item, problems))
                .collect(),
        )
    }

    fn canonical(&self) -> Json {
        self.0
            .iter()
            .map(|edge| json!({"name": edge.name, "when": edge.when.to_string()}))
            .collect()
    }
}
