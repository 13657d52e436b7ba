//! What a node lets the realm's owner do.

use std::collections::BTreeSet;

/// The bounds on a user's containers. The default has none, and is root's.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Allowance {
    /// Whose bounds they are, for the remedies.
    pub user_name: String,
    /// Ports below this one are for root.
    pub lowest_port: u16,
    /// The cgroup controllers that are not delegated to the user.
    pub missing_controllers: BTreeSet<Controller>,
    /// Whether Podman can map only the user's own ID.
    pub lacks_subordinate_ids: bool,
    /// Whether the start of a Quadlet unit would wait for a target that nothing starts.
    pub waits_for_network_in_vain: bool,
    /// Whether the user's systemd runs only while somebody is logged in.
    pub ends_at_logout: bool,
}

/// The part of a cgroup that enforces one kind of limit, under the kernel's name.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, strum::Display, strum::EnumIter)]
#[strum(serialize_all = "snake_case")]
pub enum Controller {
    Cpu,
    Cpuset,
    Memory,
    Pids,
}
