//! Replaces whole keys of a definition, or single variables, without touching its file.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::path::Path;

use regex_lite::Regex;

use super::diagnostic::{Diagnostics, Severity};
use super::safe_words::{Nesting, SafeWords, is_key_name, redact};
use super::source::Source;
use super::suggestions::Suggestions;
use crate::compat::flavor::Flavor;
use crate::spec::settings::Key;
use crate::syntax::{Member, Node, Problem, Value, literal};

/// Stands for the file in a diagnostic about an override, which may have come from none.
const NO_FILE: &str = "overrides";

const MALFORMED_TEXT: &str = "write an override as NAME.KEY=VALUE, such as db.image=registry/db:2";
const MALFORMED_TREE: &str =
    "overrides are a mapping of container names, each to a mapping of keys";

/// A new value for one key or variable of the definitions that `name` matches.
#[derive(Clone, Debug)]
pub struct Override {
    name: String,
    key: String,
    variable: Option<String>,
    value: Node,
}

impl Override {
    /// Reads `NAME.KEY=VALUE`. The error never quotes the value, which may be a password.
    pub fn parse(text: &str) -> Result<Self, String> {
        let (path, value) = text.split_once('=').ok_or(MALFORMED_TEXT)?;
        let as_text = Node::unplaced(Value::Text(value.to_owned()));
        if let Some((name, variable)) = path.split_once(".environment.") {
            return Ok(Self {
                variable: Some(variable.to_owned()),
                ..Self::new(name, "environment", as_text)
            });
        }
        let (name, key) = path.rsplit_once('.').ok_or(MALFORMED_TEXT)?;
        if !value.starts_with(['[', '{']) {
            return Ok(Self::new(name, key, as_text));
        }
        match literal::read_python(value) {
            Ok(tree) => Ok(Self::new(name, key, tree)),
            Err(problem) => {
                let message = redact(&problem.message, &[]);
                Err(format!("the override of {path}: {message}"))
            }
        }
    }

    /// Reads `{NAME: {KEY: VALUE}}`.
    pub fn from_tree(tree: &Node) -> Result<Vec<Self>, String> {
        let mut overrides = Vec::new();
        for container in tree.members().ok_or(MALFORMED_TREE)? {
            for member in container.value.members().ok_or(MALFORMED_TREE)? {
                overrides.push(Self::new(&container.key, &member.key, member.value.clone()));
            }
        }
        Ok(overrides)
    }

    fn new(name: &str, key: &str, mut value: Node) -> Self {
        value.forget_positions();
        Self {
            name: name.to_owned(),
            key: key.to_owned(),
            variable: None,
            value,
        }
    }

    fn apply(&self, tree: &mut Node) {
        let key = self.key_as_spelled_in(tree).to_owned();
        let value = self.value.value.clone();
        match &self.variable {
            Some(variable) => tree.set_within(&key, Member::unplaced(variable, value)),
            None => tree.set(Member::unplaced(&key, value)),
        }
    }

    /// The file may use another spelling of the key, and that is the one to replace.
    fn key_as_spelled_in<'a>(&'a self, tree: &'a Node) -> &'a str {
        let Some(key) = Key::named(&self.key) else {
            return &self.key;
        };
        let members = tree.members().unwrap_or_default();
        members
            .iter()
            .map(|member| member.key.as_str())
            .find(|written| *written == key.name || key.aliases.contains(written))
            .unwrap_or(&self.key)
    }
}

/// All the overrides of a load, indexed by what they match.
#[derive(Default)]
pub struct Overrides {
    /// In the order in which they are applied.
    all: Vec<Override>,
    /// For each name, its places in `all`.
    by_name: BTreeMap<String, Vec<usize>>,
    /// Whether a name also matches every name that starts with it.
    matches_prefixes: bool,
    /// The names that are more than a prefix. Only these are tried on every definition.
    patterns: HashMap<String, Regex>,
    /// What a diagnostic may quote of the overrides.
    pub safe_words: SafeWords,
}

impl Overrides {
    /// Reads the overrides file, if there is one, and adds those that were given directly.
    pub fn new(
        file: Option<&Path>,
        given: &[Override],
        flavor: &Flavor,
        diagnostics: &mut Diagnostics,
    ) -> Self {
        let mut overrides = Self {
            matches_prefixes: flavor.overrides_are_patterns,
            ..Self::default()
        };
        if let Some(path) = file
            && let Some(source) = Source::read(path, diagnostics)
        {
            overrides.add_file(&source, diagnostics);
        }
        for entry in given {
            overrides.add(entry.clone(), Nesting::Brackets);
        }
        if flavor.overrides_are_patterns {
            overrides.compile_patterns(diagnostics);
        }
        overrides
    }

    /// Applies the overrides for this name to its tree. Returns whether there were any.
    pub fn apply(&self, name: &str, tree: &mut Node) -> bool {
        let places: BTreeSet<usize> = self
            .names_matching(name)
            .into_iter()
            .flat_map(|matching| &self.by_name[matching])
            .copied()
            .collect();
        for &place in &places {
            self.all[place].apply(tree);
        }
        !places.is_empty()
    }

    /// Reports each override that matches no `selected` name, since a hotfix that silently does
    /// nothing is worse than an error. If it matches a name that is `defined`, it is a warning.
    pub fn report_unused(
        &self,
        selected: &BTreeSet<&str>,
        defined: &BTreeSet<&str>,
        diagnostics: &mut Diagnostics,
    ) {
        let used = self.names_matching_any(selected);
        let meaningful = self.names_matching_any(defined);
        let mut suggestions = Suggestions::default();
        for name in self.by_name.keys() {
            if used.contains(name.as_str()) {
                continue;
            }
            let file = Path::new(NO_FILE);
            let message = format!("the override for `{name}` matches no selected definition");
            if meaningful.contains(name.as_str()) || defined.contains(name.as_str()) {
                diagnostics.warning(file, message, "check DIR and --pattern");
            } else {
                let otherwise = "use a file's name without its ending";
                let remedy = suggestions.remedy(name, defined.iter().copied(), otherwise);
                diagnostics.error(file, redact(&message, &[&self.safe_words]), remedy);
            }
        }
    }

    fn add_file(&mut self, source: &Source, diagnostics: &mut Diagnostics) {
        match Override::from_tree(&source.tree) {
            Ok(entries) => {
                for entry in entries {
                    self.add(entry, source.nesting());
                }
            }
            Err(message) => {
                let containers = source.tree.members().unwrap_or_default();
                let culprit = containers.iter().find(|c| c.value.members().is_none());
                let at = culprit.map_or(source.tree.at, |container| container.at);
                let problem = Problem::new(at, message, r#"write {"NAME": {"KEY": VALUE}}"#);
                let nothing = SafeWords::default();
                diagnostics
                    .0
                    .push(source.diagnostic(Severity::Error, problem, &nothing));
            }
        }
    }

    fn add(&mut self, entry: Override, nesting: Nesting) {
        // In YAML, what looks like a name may be a line of a secret that lost its indentation.
        if nesting == Nesting::Brackets || is_key_name(&entry.key) {
            self.safe_words.allow(&entry.name);
        }
        self.safe_words.add_key(&entry.key, &entry.value, nesting);
        let places = self.by_name.entry(entry.name.clone()).or_default();
        places.push(self.all.len());
        self.all.push(entry);
    }

    /// Compiles the names that have any special character, and drops those that are invalid.
    fn compile_patterns(&mut self, diagnostics: &mut Diagnostics) {
        self.by_name.retain(|name, _| {
            if name
                .chars()
                .all(|c| c.is_alphanumeric() || "_-".contains(c))
            {
                return true;
            }
            // The original anchors a pattern at the start of the name only.
            match Regex::new(&format!("^(?:{name})")) {
                Ok(pattern) => {
                    self.patterns.insert(name.clone(), pattern);
                    true
                }
                Err(cause) => {
                    let message = format!("`{name}` is not a regular expression: {cause}");
                    diagnostics.error(
                        Path::new(NO_FILE),
                        redact(&message, &[&self.safe_words]),
                        "correct it, or write the container's name",
                    );
                    false
                }
            }
        });
    }

    /// The keys of `by_name` that match a definition's name.
    fn names_matching(&self, name: &str) -> Vec<&str> {
        let shortest = if self.matches_prefixes { 0 } else { name.len() };
        let literal = (shortest..=name.len())
            .filter_map(|length| self.by_name.get_key_value(name.get(..length)?))
            .map(|(matching, _)| matching)
            .filter(|matching| !self.patterns.contains_key(*matching));
        let patterns = self
            .patterns
            .iter()
            .filter(|(_, pattern)| pattern.is_match(name))
            .map(|(matching, _)| matching);
        literal.chain(patterns).map(String::as_str).collect()
    }

    fn names_matching_any(&self, names: &BTreeSet<&str>) -> BTreeSet<&str> {
        names
            .iter()
            .flat_map(|name| self.names_matching(name))
            .collect()
    }
}
