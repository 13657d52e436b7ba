//! The `config_data` label as the original roles write it: the whole definition, as Python prints
//! it.

use super::flavor::Flavor;
use crate::syntax::{Member, Node, Value, literal, python};

/// The label for a definition, given as a Python literal. The original compares the label as text,
/// so the order of keys is kept.
pub fn config_data(
    as_written: &str,
    flavor: &Flavor,
    config_hash: Option<&str>,
    probe_volume: Option<String>,
) -> Option<String> {
    let mut tree = literal::read_python(as_written).ok()?;
    if let Value::Map(members) = &mut tree.value {
        members.retain(|member| member.key != "retries" && member.key != "retry_sleep");
    }
    if let Some(hash) = config_hash {
        let variable = Member::unplaced(flavor.hash_variable, Value::Text(hash.to_owned()));
        tree.set_within("environment", variable);
    }
    if let Some(volume) = probe_volume {
        let mut volumes = tree
            .get("volumes")
            .map(Node::items)
            .unwrap_or_default()
            .to_vec();
        volumes.push(Node::unplaced(Value::Text(volume)));
        tree.set(Member::unplaced("volumes", Value::List(volumes)));
    }
    Some(python::repr(&tree))
}
