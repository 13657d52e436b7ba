//! Replaces whole keys of a definition, or single variables, without touching its file.

use std::collections::BTreeSet;
use std::path::Path;

use regex_lite::Regex;

use super::source::Source;
use super::{Diagnostics, Selection};
use crate::spec::settings::{Key, near_miss};
use crate::spec::step::Step;
use crate::syntax::{Member, Node, Value, literal};

#[derive(Clone, Debug)]
pub struct Override {
    name: String,
    key: String,
    variable: Option<String>,
    value: Node,
}

impl Override {
    /// Reads `NAME.KEY=VALUE`. The error never quotes the text, which may hold a password.
    pub fn parse(text: &str) -> Result<Self, String> {
        let malformed =
            || "write an override as NAME.KEY=VALUE, such as db.image=registry/db:2".to_owned();
        let (path, text) = text.split_once('=').ok_or_else(malformed)?;
        let (name, key, variable) = match path.split_once(".environment.") {
            Some((name, variable)) => (name, "environment", Some(variable.to_owned())),
            None => path
                .rsplit_once('.')
                .map(|(name, key)| (name, key, None))
                .ok_or_else(malformed)?,
        };
        let mut value = match variable.is_none() && text.starts_with(['[', '{']) {
            true => literal::read_python(text)
                .map_err(|problem| format!("the override of {path}: {}", problem.message))?,
            false => Node::unplaced(Value::Text(text.to_owned())),
        };
        value.forget_positions();
        Ok(Self {
            name: name.to_owned(),
            key: key.to_owned(),
            variable,
            value,
        })
    }

    /// Reads `{NAME: {KEY: VALUE}}`.
    pub fn from_tree(tree: &Node) -> Result<Vec<Self>, String> {
        let malformed =
            || "overrides are a mapping of container names, each to a mapping of keys".to_owned();
        let mut overrides = Vec::new();
        for container in tree.members().ok_or_else(malformed)? {
            for member in container.value.members().ok_or_else(malformed)? {
                let mut value = member.value.clone();
                value.forget_positions();
                overrides.push(Self {
                    name: container.key.clone(),
                    key: member.key.clone(),
                    variable: None,
                    value,
                });
            }
        }
        Ok(overrides)
    }

    fn apply(&self, tree: &mut Node) {
        // The file may use another spelling of the key, and that is the one to replace.
        let canonical = |key: &str| Key::named(key).map(|key| key.name);
        let mut keys = tree
            .members()
            .unwrap_or_default()
            .iter()
            .map(|member| &member.key);
        let key = keys
            .find(|key| canonical(key).is_some() && canonical(key) == canonical(&self.key))
            .unwrap_or(&self.key)
            .clone();
        match &self.variable {
            Some(variable) => {
                tree.set_within(&key, Member::unplaced(variable, self.value.value.clone()))
            }
            None => tree.set(Member::unplaced(&key, self.value.value.clone())),
        }
    }
}

pub struct Overrides {
    all: Vec<(Override, Option<Regex>)>,
    used: BTreeSet<String>,
}

impl Overrides {
    pub fn new(selection: &Selection, diagnostics: &mut Diagnostics) -> Self {
        let from_file = selection.override_file.as_deref().and_then(|path| {
            let overrides = Override::from_tree(&Source::read(path, diagnostics)?.tree);
            overrides
                .map_err(|message| {
                    diagnostics.error(path, message, "write {\"NAME\": {\"KEY\": VALUE}}")
                })
                .ok()
        });
        let with_pattern = |entry: Override| {
            // The original anchors a pattern at the start of the name only.
            let pattern = selection
                .options
                .flavor()
                .overrides_are_patterns
                .then(|| Regex::new(&format!("^(?:{})", entry.name)));
            let invalid = |cause| {
                let message = format!("`{}` is not a regular expression: {cause}", entry.name);
                diagnostics.error(
                    Path::new("overrides"),
                    message,
                    "correct it, or write the container's name",
                );
            };
            let pattern = pattern.transpose().map_err(invalid).ok()?;
            Some((entry, pattern))
        };
        let all = from_file
            .into_iter()
            .flatten()
            .chain(selection.overrides.iter().cloned());
        Self {
            all: all.filter_map(with_pattern).collect(),
            used: BTreeSet::new(),
        }
    }

    /// Says whether any override was for this name.
    pub fn apply(&mut self, name: &str, tree: &mut Node) -> bool {
        let mut any = false;
        for (entry, pattern) in &self.all {
            if pattern
                .as_ref()
                .map_or(entry.name == name, |pattern| pattern.is_match(name))
            {
                entry.apply(tree);
                self.used.insert(entry.name.clone());
                any = true;
            }
        }
        any
    }

    /// A hotfix that silently does nothing is worse than an error.
    pub fn report_unused(&self, steps: &[Step], diagnostics: &mut Diagnostics) {
        let names = || {
            steps
                .iter()
                .flat_map(|step| step.names.iter().chain(&step.sibling_names))
                .map(String::as_str)
        };
        let unused: BTreeSet<&String> = self
            .all
            .iter()
            .map(|(entry, _)| &entry.name)
            .filter(|n| !self.used.contains(*n))
            .collect();
        for name in unused {
            let message = format!("the override for `{name}` matches no selected definition");
            match near_miss(name, names()) {
                Some(meant) if meant == name => {
                    diagnostics.warning(Path::new("overrides"), message, "check DIR and --pattern")
                }
                Some(meant) => diagnostics.error(
                    Path::new("overrides"),
                    message,
                    format!("did you mean `{meant}`?"),
                ),
                None => diagnostics.error(
                    Path::new("overrides"),
                    message,
                    "use a file's name without its ending",
                ),
            }
        }
    }
}
