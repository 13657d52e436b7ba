//! The variables that a project's files may name, and the `${NAME}` that names them.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::rc::Rc;

use super::texts::Texts;
use crate::spec::revision::Variables;
use crate::spec::secrets::HIDDEN;
use crate::syntax::{MAX_DEPTH, Node, Value};

/// The kernel's limit for one variable. It also ends a chain of variables that each double the last.
const MAX_VALUE_BYTES: usize = 128 << 10;

/// Variables by name, and which of them have been asked for.
#[derive(Clone, Default)]
pub struct Scope {
    pub values: Variables,
    /// Shared with every scope that is made from this one.
    pub used: Rc<RefCell<BTreeSet<(String, String)>>>,
    /// What the files' strings have asked for. It is shared in the same way.
    pub mentions: Rc<RefCell<Vec<Mention>>>,
}

/// A variable that a string names.
#[derive(Clone)]
pub struct Mention {
    /// The string's position.
    pub at: usize,
    pub name: String,
    /// False if it is unset or empty.
    pub has_value: bool,
}

impl Scope {
    /// A variable's value, if it is set.
    pub fn get(&self, name: &str) -> Option<String> {
        let value = self.values.get(name)?;
        self.used
            .borrow_mut()
            .insert((name.to_owned(), value.clone()));
        Some(value.clone())
    }

    /// The same with more variables, which yield to its own.
    pub fn over(&self, mut values: Variables) -> Self {
        values.extend(self.values.clone());
        Self {
            values,
            used: Rc::clone(&self.used),
            mentions: Rc::clone(&self.mentions),
        }
    }

    /// Fills in the variables in every string of a tree. Keys stay as they are.
    pub fn fill_tree(&self, node: &mut Node, texts: &mut Texts) {
        let at = node.at;
        let mention = |name: &str| {
            let value = self.get(name);
            self.mentions.borrow_mut().push(Mention {
                at,
                name: name.to_owned(),
                has_value: value.as_ref().is_some_and(|it| !it.is_empty()),
            });
            value
        };
        match &mut node.value {
            Value::Text(text) => *text = fill(text, at, &mention, texts),
            Value::List(items) => items.iter_mut().for_each(|it| self.fill_tree(it, texts)),
            Value::Map(members) => members
                .iter_mut()
                .for_each(|it| self.fill_tree(&mut it.value, texts)),
            _ => {}
        }
    }
}

/// Fills in the variables of one string, which is written at this position.
pub fn fill(
    text: &str,
    at: usize,
    lookup: &dyn Fn(&str) -> Option<String>,
    texts: &mut Texts,
) -> String {
    Filler { at, lookup, texts }.fill(text, 0)
}

struct Filler<'a> {
    at: usize,
    lookup: &'a dyn Fn(&str) -> Option<String>,
    texts: &'a mut Texts,
}

impl Filler<'_> {
    fn fill(&mut self, mut rest: &str, depth: usize) -> String {
        let mut filled = String::new();
        while let Some((before, after)) = rest.split_once('$') {
            filled += before;
            let (name, after_name) = split_name(after);
            rest = if !name.is_empty() {
                filled += &self.expand(name, depth);
                after_name
            } else if let Some(inner) = after.strip_prefix('{') {
                let Some(end) = closing_brace(inner) else {
                    return self.malformed();
                };
                filled += &self.expand(&inner[..end], depth);
                &inner[end + 1..]
            } else {
                filled.push('$');
                after.strip_prefix('$').unwrap_or(after)
            };
            if filled.len() > MAX_VALUE_BYTES {
                self.texts.error(
                    self.at,
                    "this value grows to more than 128 KiB",
                    "mount large data as a file",
                );
                return String::new();
            }
        }
        filled + rest
    }

    /// The value of what stands between the braces.
    fn expand(&mut self, expression: &str, depth: usize) -> String {
        let (name, rest) = split_name(expression);
        if name.is_empty() || depth > MAX_DEPTH {
            return self.malformed();
        }
        let mut value = (self.lookup)(name);
        if rest.is_empty() {
            if value.is_none() {
                // What looks unlike a variable's name is often the rest of a password.
                let shown = if name.contains(char::is_lowercase) {
                    HIDDEN
                } else {
                    name
                };
                self.texts.warn(
                    self.at,
                    format!("the variable {shown} is not set, and counts as empty"),
                    "set it in .env, or write $$ for a dollar sign",
                );
            }
            return value.unwrap_or_default();
        }
        // With a colon, an empty variable counts as unset.
        value.take_if(|it| it.is_empty() && rest.starts_with(':'));
        match (
            rest.strip_prefix(':').unwrap_or(rest).split_at_checked(1),
            value,
        ) {
            (Some(("-" | "?", _)), Some(value)) => value,
            (Some(("-", other)), None) | (Some(("+", other)), Some(_)) => {
                self.fill(other, depth + 1)
            }
            (Some(("+", _)), None) => String::new(),
            (Some(("?", why)), None) => {
                let why = if why.is_empty() {
                    String::new()
                } else {
                    format!(": {why}")
                };
                self.texts.error(
                    self.at,
                    format!("the variable {name} is required{why}"),
                    "set it in .env, or in the environment",
                );
                String::new()
            }
            _ => self.malformed(),
        }
    }

    fn malformed(&mut self) -> String {
        self.texts.error(
            self.at,
            "this names a variable wrongly",
            "write ${NAME} or ${NAME:-DEFAULT}, or $$ for a dollar sign",
        );
        String::new()
    }
}

/// The variable's name that a text starts with, which may be empty, and the rest.
fn split_name(text: &str) -> (&str, &str) {
    if text.starts_with(|c: char| c.is_ascii_digit()) {
        return ("", text);
    }
    text.split_at(
        text.find(|c: char| !c.is_ascii_alphanumeric() && c != '_')
            .unwrap_or(text.len()),
    )
}

/// A default may hold braces of its own. If those do not pair, the last brace closes it.
fn closing_brace(text: &str) -> Option<usize> {
    let mut open = 0;
    for (index, brace) in text.match_indices(['{', '}']) {
        if brace == "{" {
            open += 1;
        } else if open == 0 {
            return Some(index);
        } else {
            open -= 1;
        }
    }
    text.rfind('}')
}
