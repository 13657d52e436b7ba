//! The one table of the node's paths. No other file under `host` spells one, apart from `/proc`
//! and `/dev/null`, so a rootless mode needs only another table.

/// Where our units are written.
pub const UNIT_DIR: &str = "/etc/systemd/system";

/// Where systemd links the units that start at boot.
pub const ENABLED_DIR: &str = "/etc/systemd/system/multi-user.target.wants";

/// Where it links the timers that do.
pub const ENABLED_TIMERS_DIR: &str = "/etc/systemd/system/timers.target.wants";

/// The directories that systemd searches before `UNIT_DIR`, in its order.
pub const OUTRANKING_UNIT_DIRS: [&str; 4] = [
    "/etc/systemd/system.control",
    "/run/systemd/system.control",
    "/run/systemd/transient",
    "/run/systemd/generator.early",
];

/// A directory that exists only while systemd is the init system.
pub const SYSTEMD_RUNTIME_DIR: &str = "/run/systemd/system";

/// Holds the locks and the list of pending reloads. A reboot empties it.
pub const RUNTIME_DIR: &str = "/run/container-manage";

/// Podman's socket, unless `--podman-socket` names another.
pub const DEFAULT_SOCKET: &str = "/run/podman/podman.sock";

/// The state directory, unless `--state-dir` names another.
pub const DEFAULT_STATE_DIR: &str = "/var/lib/container-manage";

/// Podman's configuration files and their drop-in directories, in the order that it reads them.
pub const CONTAINERS_CONF: [&str; 5] = [
    "/usr/share/containers/containers.conf",
    "/etc/containers/containers.conf",
    "/usr/share/containers/containers.conf.d",
    "/etc/containers/containers.conf.d",
    "/etc/containers/containers.rootful.conf.d",
];

/// A file that exists only while SELinux is on.
pub const SELINUX_SWITCH: &str = "/sys/fs/selinux/enforce";

/// Holds what tells this node from every other, and is known to no other.
pub const MACHINE_ID: &str = "/etc/machine-id";

/// Where Quadlet files are installed.
pub const QUADLET_DIR: &str = "/etc/containers/systemd";

/// Where the generator puts the units that it makes of them.
pub const GENERATED_UNIT_DIR: &str = "/run/systemd/generator";

/// Podman's generator.
pub const QUADLET_GENERATOR: &str = "/usr/lib/systemd/system-generators/podman-system-generator";

/// systemd's own program, which can list the keys that it knows.
pub const SYSTEMD_PROGRAM: &str = "/usr/lib/systemd/systemd";

/// The rest of a path that leads into Quadlet's directory.
pub fn within_quadlet_dir(path: &str) -> Option<&str> {
    path.strip_prefix(QUADLET_DIR)?.strip_prefix('/')
}
