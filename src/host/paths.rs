//! The paths that are the same for root and for a user. [`realm`](crate::spec::realm) has the rest.

/// A file that exists only while SELinux is on.
pub const SELINUX_SWITCH: &str = "/sys/fs/selinux/enforce";

/// Holds what tells this node from every other, and is known to no other.
pub const MACHINE_ID: &str = "/etc/machine-id";

/// systemd's own program, which can list the keys that it knows.
pub const SYSTEMD_PROGRAM: &str = "/usr/lib/systemd/systemd";

/// Has a file for each user whose systemd runs with nobody logged in.
pub const LINGER_DIR: &str = "/var/lib/systemd/linger";

/// Holds the lowest port that needs no root.
pub const LOWEST_PORT: &str = "/proc/sys/net/ipv4/ip_unprivileged_port_start";

/// Holds each user's cgroups.
pub const USER_SLICE: &str = "/sys/fs/cgroup/user.slice";
