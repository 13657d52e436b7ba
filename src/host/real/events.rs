//! News from Podman and systemd. It is a hint to look at the node, and never a fact to act on.

pub use super::podman::{Event, follow as follow_podman};
pub use super::systemd::follow as follow_systemd;
