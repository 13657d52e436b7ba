//! Text to located trees and back: JSON, YAML and Python literals. Nothing here knows about containers.

pub mod literal;
pub mod python;
pub mod yaml;

#[cfg(test)]
mod tests;

/// Lists and mappings may nest this deep. Real definitions use three levels.
pub const MAX_DEPTH: usize = 32;

/// The position of a value that did not come from the file being read, such as an override.
pub const NOWHERE: usize = usize::MAX;

/// A value and the byte offset at which it starts.
#[derive(Clone, Debug)]
pub struct Node {
    pub at: usize,
    pub value: Value,
}

#[derive(Clone, Debug)]
pub enum Value {
    Null,
    Bool(bool),
    /// Spelled as Python prints it, since that spelling reaches environments and labels.
    Number(String),
    Text(String),
    List(Vec<Node>),
    /// In the order written, which the original's labels depend on.
    Map(Vec<Member>),
}

#[derive(Clone, Debug)]
pub struct Member {
    pub key: String,
    pub at: usize,
    pub value: Node,
}

/// Something wrong at a byte offset, and what to do about it.
#[derive(Clone, Debug, PartialEq)]
pub struct Problem {
    pub at: usize,
    pub message: String,
    pub remedy: String,
}

impl Problem {
    pub fn new(at: usize, message: impl Into<String>, remedy: impl Into<String>) -> Self {
        Self {
            at,
            message: message.into(),
            remedy: remedy.into(),
        }
    }

    pub fn template(at: usize) -> Self {
        Self::new(
            at,
            "this is an unrendered template",
            "render the file first, such as with Ansible's template module",
        )
    }

    pub fn non_breaking_space(at: usize) -> Self {
        Self::new(
            at,
            "this is a non-breaking space",
            "replace it with a plain space",
        )
    }

    fn too_deep(at: usize) -> Self {
        Self::new(
            at,
            format!("nested more than {MAX_DEPTH} levels deep"),
            "flatten the value",
        )
    }

    fn duplicate(at: usize, key: &str) -> Self {
        Self::new(at, format!("duplicate key `{key}`"), "keep one of the two")
    }
}

impl Member {
    pub fn unplaced(key: &str, value: Value) -> Self {
        Self {
            key: key.to_owned(),
            at: NOWHERE,
            value: Node::unplaced(value),
        }
    }
}

impl Node {
    pub fn unplaced(value: Value) -> Self {
        Self { at: NOWHERE, value }
    }

    /// Drops every position, so that the value can be merged into another file's tree.
    pub fn forget_positions(&mut self) {
        self.at = NOWHERE;
        match &mut self.value {
            Value::List(items) => items.iter_mut().for_each(Self::forget_positions),
            Value::Map(members) => members.iter_mut().for_each(|member| {
                member.at = NOWHERE;
                member.value.forget_positions();
            }),
            _ => {}
        }
    }

    pub fn is_null(&self) -> bool {
        matches!(self.value, Value::Null)
    }

    pub fn members(&self) -> Option<&[Member]> {
        match &self.value {
            Value::Map(members) => Some(members),
            _ => None,
        }
    }

    pub fn get(&self, key: &str) -> Option<&Node> {
        self.members()?
            .iter()
            .find(|member| member.key == key)
            .map(|member| &member.value)
    }

    /// Sets a key of a mapping, in its present place if it has one.
    pub fn set(&mut self, member: Member) {
        if let Value::Map(members) = &mut self.value {
            match members.iter_mut().find(|other| other.key == member.key) {
                Some(other) => *other = member,
                None => members.push(member),
            }
        }
    }

    /// Sets one variable in the mapping, or the list of `KEY=VALUE`, under `key`.
    pub fn set_within(&mut self, key: &str, member: Member) {
        let present = self.get(key).filter(|node| !node.is_null()).cloned();
        let mut inner = present.unwrap_or(Self::unplaced(Value::Map(Vec::new())));
        if inner.members().is_some() {
            inner.set(member);
        } else {
            let pair = Self::unplaced(Value::Text(format!(
                "{}={}",
                member.key,
                python::str(&member.value)
            )));
            inner.value = Value::List(inner.items().iter().cloned().chain([pair]).collect());
        }
        self.set(Member {
            key: key.to_owned(),
            at: inner.at,
            value: inner,
        });
    }

    /// The items of a list; any other value counts as a list of one.
    pub fn items(&self) -> &[Node] {
        match &self.value {
            Value::List(items) => items,
            Value::Null => &[],
            _ => std::slice::from_ref(self),
        }
    }

    /// A string, number or boolean as Python's `str` spells it.
    pub fn scalar(&self) -> Option<&str> {
        match &self.value {
            Value::Text(text) | Value::Number(text) => Some(text),
            Value::Bool(true) => Some("True"),
            Value::Bool(false) => Some("False"),
            _ => None,
        }
    }

    pub fn describe(&self) -> &'static str {
        match self.value {
            Value::Null => "null",
            Value::Bool(_) => "a boolean",
            Value::Number(_) => "a number",
            Value::Text(_) => "a string",
            Value::List(_) => "a list",
            Value::Map(_) => "a mapping",
        }
    }
}

impl From<&serde_json::Value> for Node {
    fn from(json: &serde_json::Value) -> Self {
        use serde_json::Value as Json;
        Self::unplaced(match json {
            Json::Null => Value::Null,
            Json::Bool(value) => Value::Bool(*value),
            Json::Number(number) => Value::Number(number.to_string()),
            Json::String(text) => Value::Text(text.clone()),
            Json::Array(items) => Value::List(items.iter().map(Self::from).collect()),
            Json::Object(map) => Value::Map(
                map.iter()
                    .map(|(k, v)| Member::unplaced(k, Self::from(v).value))
                    .collect(),
            ),
        })
    }
}
