//! What tells one entry from all others on a node.

/// An entry, by its step and its file. A name alone is not enough: a job's may recur in another
/// step, and a service may have that of another step's volume. Two stacks may share a `config_id`,
/// so the first to use an ID claims it, as it does a port.
#[derive(
    Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, serde::Serialize, serde::Deserialize,
)]
pub struct EntryId {
    pub config_id: String,
    pub name: String,
}

impl EntryId {
    /// The entry with this name in the step with this `config_id`.
    pub fn new(config_id: &str, name: &str) -> Self {
        Self {
            config_id: config_id.to_owned(),
            name: name.to_owned(),
        }
    }
}
