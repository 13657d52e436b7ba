//! What only the Ansible roles that this program replaces make necessary.

pub mod config_hash;
pub mod flavor;
pub mod labels;
pub mod shutdown_units;
pub mod timers;
