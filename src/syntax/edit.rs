//! Changes to a tree, such as overrides make.

use super::python;
use super::tree::{Member, NOWHERE, Node, Value};

impl Node {
    /// Drops every position, so that the value can be merged into another file's tree.
    pub fn forget_positions(&mut self) {
        self.at = NOWHERE;
        match &mut self.value {
            Value::List(items) => {
                for item in items {
                    item.forget_positions();
                }
            }
            Value::Map(members) => {
                for member in members {
                    member.at = NOWHERE;
                    member.value.forget_positions();
                }
            }
            _ => {}
        }
    }

    /// Sets a key of a mapping, in its present place if it has one.
    pub fn set(&mut self, member: Member) {
        let Value::Map(members) = &mut self.value else {
            return;
        };
        match members.iter_mut().find(|other| other.key == member.key) {
            Some(other) => *other = member,
            None => members.push(member),
        }
    }

    /// Sets one variable in the mapping, or the list of `KEY=VALUE`, under `key`.
    pub fn set_within(&mut self, key: &str, member: Member) {
        let mut inner = match self.get(key) {
            Some(node) if !node.is_null() => node.clone(),
            _ => Self::unplaced(Value::Map(Vec::new())),
        };
        if inner.members().is_some() {
            inner.set(member);
        } else {
            let pair = format!("{}={}", member.key, python::str(&member.value));
            let mut items = inner.items().to_vec();
            items.push(Self::unplaced(Value::Text(pair)));
            inner.value = Value::List(items);
        }
        self.set(Member {
            key: key.to_owned(),
            at: inner.at,
            value: inner,
        });
    }
}
