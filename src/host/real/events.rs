//! News from Podman and systemd. It is a hint to look at the node, and never a fact to act on.

use super::access::Access;
use super::podman::Podman;
use super::systemd::Systemd;
use crate::host::Result;

pub use super::podman::Event;

/// Follows Podman's events until the connection breaks. `connected` is called once they flow.
pub async fn follow_podman(
    access: &Access,
    connected: impl FnOnce(),
    handle: impl FnMut(Event),
) -> Result<()> {
    Podman::new(access).follow_events(connected, handle).await
}

/// Names each unit whose job ends, until the connection breaks. `None` stands for a change to unit
/// files, which names no unit. `connected` is called once the signals flow.
pub async fn follow_systemd(
    access: &Access,
    connected: impl FnOnce(),
    handle: impl FnMut(Option<&str>),
) -> Result<()> {
    let systemd = Systemd::connect(access).await?;
    systemd.follow_jobs(connected, handle).await
}
