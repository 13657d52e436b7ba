//! What only the Ansible roles that this program replaces make necessary.

pub mod flavor;
pub mod labels;
