//! Lays one tree over another, as an override file, `include` and `extends` do.

use super::long_form::PAIRS;
use super::nodes::spelled;
use crate::syntax::yaml::{OVERRIDE, RESET};
use crate::syntax::{Node, Value};

/// The keys on the way to a value.
pub type KeyPath = Vec<String>;

/// The keys whose lists are one value.
const WHOLE: [&str; 3] = ["command", "entrypoint", "test"];

/// Takes `!reset` and `!override` out of a tree. Gives the places at which nothing earlier counts.
pub fn take_tags(node: &mut Node) -> Vec<KeyPath> {
    let mut found = Vec::new();
    match &mut node.value {
        Value::Map(members) => members.retain_mut(|member| {
            let is_reset = member.value.get(RESET).is_some();
            if is_reset || member.value.get(OVERRIDE).is_some() {
                found.push(vec![member.key.clone()]);
            }
            if let Some(value) = member.value.get(OVERRIDE) {
                member.value = value.clone();
            }
            found.extend(
                take_tags(&mut member.value)
                    .into_iter()
                    .map(|rest| [vec![member.key.clone()], rest].concat()),
            );
            !is_reset
        }),
        Value::List(items) => items.retain_mut(|item| {
            let is_reset = item.get(RESET).is_some();
            take_tags(item);
            !is_reset
        }),
        _ => {}
    }
    found
}

/// Deletes the value at this place, if there is one.
pub fn remove(node: &mut Node, path: &[String]) {
    let (Value::Map(members), Some((key, rest))) = (&mut node.value, path.split_first()) else {
        return;
    };
    members.retain(|it| it.key != *key || !rest.is_empty());
    members
        .iter_mut()
        .filter(|it| it.key == *key)
        .for_each(|it| remove(&mut it.value, rest));
}

/// Merges a whole document into another.
pub fn merge_documents(base: &mut Node, over: Node) {
    merge(base, over, &[]);
}

/// Merges one service into the one that it extends.
pub fn merge_services(base: &mut Node, over: Node) {
    merge(base, over, &["services", ""]);
}

fn merge(base: &mut Node, over: Node, path: &[&str]) {
    // The first two are a section and a name, which the user chooses.
    let keys = path.get(2..).unwrap_or_default();
    let is_whole = match keys {
        ["ulimits", _] => true,
        ["logging"] => base
            .get("driver")
            .zip(over.get("driver"))
            .is_some_and(|(a, b)| spelled(a) != spelled(b)),
        [.., pairs, _] if PAIRS.contains(pairs) => true,
        [.., key] => WHOLE.contains(key),
        [] => false,
    };
    match (&mut base.value, over.value) {
        (Value::Map(members), Value::Map(others)) if !is_whole => {
            for other in others {
                match members.iter_mut().find(|it| it.key == other.key) {
                    Some(member) => merge(
                        &mut member.value,
                        other.value,
                        &[path, &[&other.key]].concat(),
                    ),
                    None => members.push(other),
                }
            }
        }
        (Value::List(items), Value::List(others)) if !is_whole => items.extend(others),
        (_, Value::Null) if !is_whole => {}
        (_, value) => *base = Node { at: over.at, value },
    }
}

/// Keeps one item for each identity: the last, in the place of the first.
pub fn unique<T>(items: impl IntoIterator<Item = T>, identity: impl Fn(&T) -> String) -> Vec<T> {
    let mut places = std::collections::HashMap::new();
    let mut kept = Vec::new();
    for item in items {
        let place = *places.entry(identity(&item)).or_insert(kept.len());
        match kept.get_mut(place) {
            Some(earlier) => *earlier = item,
            None => kept.push(item),
        }
    }
    kept
}
