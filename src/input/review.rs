//! Gathers the mistakes of one definition, each at the key that it concerns.

use std::collections::HashMap;

use super::diagnostic::{Mistake, Severity};
use crate::spec::settings::{Findings, Key};
use crate::syntax::{Node, Problem};

/// One definition under review.
pub struct Review<'a> {
    pub tree: &'a Node,
    pub findings: Findings,
    /// Where each key is written, by its canonical name.
    positions: HashMap<&'a str, usize>,
}

impl<'a> Review<'a> {
    /// Begins with the findings that the reading of its keys has made.
    pub fn new(tree: &'a Node, findings: Findings) -> Self {
        let mut positions = HashMap::new();
        for member in tree.members().unwrap_or_default() {
            let name = Key::named(&member.key).map_or(member.key.as_str(), |key| key.name);
            positions.entry(name).or_insert(member.at);
        }
        Self {
            tree,
            findings,
            positions,
        }
    }

    /// Where a key is written, under any of its spellings; or else where the definition starts.
    pub fn position(&self, key: &str) -> usize {
        self.positions.get(key).copied().unwrap_or(self.tree.at)
    }

    /// Adds a mistake at a key.
    pub fn add(&mut self, key: &str, mistake: Mistake) {
        let problem = Problem::new(self.position(key), mistake.message, mistake.remedy);
        match mistake.severity {
            Severity::Error => self.findings.errors.push(problem),
            Severity::Warning => self.findings.warnings.push(problem),
        }
    }

    /// Adds an error at a key.
    pub fn error(&mut self, key: &str, message: impl Into<String>, remedy: &str) {
        self.add(key, Mistake::error(message, remedy));
    }
}
