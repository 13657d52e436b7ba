//! Whose fault a failure is.

/// Why an operation failed. Only the first makes an update bad.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cause {
    /// The container or the command failed: it exited, could not start, or is unhealthy.
    Itself,
    /// It goes on, or could not be seen. There is no verdict, and a retry would run it twice.
    Unfinished,
    /// Somebody stopped or paused it.
    Stopped,
    /// Somebody removed it.
    Removed,
    /// The node is going down.
    Shutdown,
    /// Podman, systemd or a disk failed.
    Host,
    /// It cannot be tried as things stand, as with a missing path or a conflict.
    Refused,
}
