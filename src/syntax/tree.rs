//! The tree that every reader makes. Each part knows where in the text it began.

use serde_json::Value as Json;

/// The position of a value that did not come from the file being read, such as an override.
pub const NOWHERE: usize = usize::MAX;

/// A value and the byte offset at which it starts.
#[derive(Clone, Debug)]
pub struct Node {
    pub at: usize,
    pub value: Value,
}

/// A value of JSON, YAML or Python.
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

/// One entry of a mapping.
#[derive(Clone, Debug)]
pub struct Member {
    pub key: String,
    /// The byte offset of the key.
    pub at: usize,
    pub value: Node,
}

impl Member {
    /// An entry that comes from no file.
    pub fn unplaced(key: &str, value: Value) -> Self {
        Self {
            key: key.to_owned(),
            at: NOWHERE,
            value: Node::unplaced(value),
        }
    }
}

impl Node {
    /// A value that comes from no file.
    pub fn unplaced(value: Value) -> Self {
        Self { at: NOWHERE, value }
    }

    /// Whether this is `null`, or Python's `None`.
    pub fn is_null(&self) -> bool {
        matches!(self.value, Value::Null)
    }

    /// The entries, if this is a mapping.
    pub fn members(&self) -> Option<&[Member]> {
        match &self.value {
            Value::Map(members) => Some(members),
            _ => None,
        }
    }

    /// The value under `key`, if this is a mapping that has it.
    pub fn get(&self, key: &str) -> Option<&Node> {
        self.members()?
            .iter()
            .find(|member| member.key == key)
            .map(|member| &member.value)
    }

    /// The items of a list. Null has none, and any other value counts as a list of one.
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

    /// The kind of value, for a message such as "expected a string, found a list".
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

impl From<&Json> for Node {
    fn from(json: &Json) -> Self {
        Self::unplaced(Value::from(json))
    }
}

impl From<&Json> for Value {
    fn from(json: &Json) -> Self {
        match json {
            Json::Null => Self::Null,
            Json::Bool(value) => Self::Bool(*value),
            Json::Number(number) => Self::Number(number.to_string()),
            Json::String(text) => Self::Text(text.clone()),
            Json::Array(items) => Self::List(items.iter().map(Node::from).collect()),
            Json::Object(map) => {
                let members = map
                    .iter()
                    .map(|(key, value)| Member::unplaced(key, value.into()));
                Self::Map(members.collect())
            }
        }
    }
}
