//! Whose containers a process manages: the system's, or one user's. This is the one table of the
//! paths and names that differ between the two.
//!
//! A front end finds the realm before it reads any definition, and passes it on.

use crate::compat::flavor::Flavor;

/// The system's default of `--log-path`.
pub const SYSTEM_LOG_DIR: &str = "/var/log/containers/stdouts";

/// An account, with its XDG directories.
#[derive(Debug)]
pub struct User {
    pub name: String,
    pub uid: u32,
    pub gid: u32,
    pub home: String,
    pub config_home: String,
    pub state_home: String,
}

/// One Podman, one systemd instance, and the places that belong to them.
#[derive(Debug)]
pub struct Realm {
    /// `None` for the system's.
    pub user: Option<User>,
    /// Where our units are written.
    pub unit_dir: String,
    /// The directories that systemd searches before that, in its order.
    pub outranking_unit_dirs: [String; 4],
    /// Where the generator puts the units that it makes of Quadlet files.
    pub generated_unit_dir: String,
    /// Where Quadlet files are installed.
    pub quadlet_dir: String,
    /// The directories that the generator searches, each with all below it, in its order.
    pub quadlet_roots: Vec<String>,
    /// Where the files go that Quadlet files only read by relative paths.
    pub inputs_dir: String,
    /// The same for those that their containers can write to.
    pub data_dir: String,
    /// Podman's generator. Its name tells it which realm it is for.
    pub quadlet_generator: &'static str,
    /// The runtime directory that all programs share. A reboot empties it.
    pub run_dir: String,
    /// Our own within it, for the locks and the list of pending reloads.
    pub runtime_dir: String,
    /// A directory that exists only while this systemd instance runs.
    pub systemd_runtime_dir: String,
    /// The default of `--podman-socket`.
    pub podman_socket: String,
    /// Where Podman keeps images and containers, unless it is told otherwise.
    pub podman_storage: String,
    /// The secret that keys labels and the IDs of plans.
    pub key_file: String,
    /// The default of `--state-dir`.
    pub state_dir: String,
    /// The default of `--log-path`.
    pub log_dir: String,
    /// The mode of the directories that we make for units and logs.
    pub dir_mode: u32,
    /// Podman's configuration files and their drop-in directories, in the order that it reads them.
    pub containers_conf: Vec<String>,
    /// The target that a boot starts.
    pub boot_target: &'static str,
    /// How an operator, or a unit's script, reaches this systemd instance.
    pub systemctl: &'static str,
    /// How an operator reads its units' logs.
    pub journalctl: &'static str,
    /// What systemd's specifiers stand for, as far as that is the same in every version.
    pub specifiers: Vec<(char, String)>,
}

/// The configuration that root and users have in common.
const SHARED_CONF: [&str; 4] = [
    "/usr/share/containers/containers.conf",
    "/etc/containers/containers.conf",
    "/usr/share/containers/containers.conf.d",
    "/etc/containers/containers.conf.d",
];

impl Default for Realm {
    fn default() -> Self {
        Self::system()
    }
}

impl Realm {
    /// Root's.
    pub fn system() -> Self {
        let mut containers_conf = SHARED_CONF.map(str::to_owned).to_vec();
        containers_conf.push("/etc/containers/containers.rootful.conf.d".to_owned());
        let specifiers = [
            ('t', "/run"),
            ('h', "/root"),
            ('E', "/etc"),
            ('S', "/var/lib"),
            ('C', "/var/cache"),
            ('L', "/var/log"),
            ('u', "root"),
            ('g', "root"),
            ('U', "0"),
            ('G', "0"),
        ];
        Self {
            user: None,
            unit_dir: "/etc/systemd/system".to_owned(),
            outranking_unit_dirs: outranking_unit_dirs("/etc", "/run", "system"),
            generated_unit_dir: "/run/systemd/generator".to_owned(),
            quadlet_dir: "/etc/containers/systemd".to_owned(),
            quadlet_roots: ["/run", "/etc", "/usr/share"]
                .map(|top| format!("{top}/containers/systemd"))
                .to_vec(),
            inputs_dir: "/etc/containers/container-manage-inputs".to_owned(),
            data_dir: "/var/lib/containers/container-manage-data".to_owned(),
            quadlet_generator: "/usr/lib/systemd/system-generators/podman-system-generator",
            run_dir: "/run".to_owned(),
            runtime_dir: "/run/container-manage".to_owned(),
            systemd_runtime_dir: "/run/systemd/system".to_owned(),
            podman_socket: "/run/podman/podman.sock".to_owned(),
            podman_storage: "/var/lib/containers/storage".to_owned(),
            key_file: "/var/lib/containers/container-manage.key".to_owned(),
            state_dir: "/var/lib/container-manage".to_owned(),
            log_dir: SYSTEM_LOG_DIR.to_owned(),
            dir_mode: 0o755,
            containers_conf,
            boot_target: "multi-user.target",
            systemctl: "systemctl",
            journalctl: "journalctl",
            specifiers: specifiers
                .map(|(key, value)| (key, value.to_owned()))
                .to_vec(),
        }
    }

    /// A user's systemd is always in `/run/user`, whatever a caller's `XDG_RUNTIME_DIR` says.
    pub fn of(user: User) -> Self {
        let run = format!("/run/user/{}", user.uid);
        let config = &user.config_home;
        let state = &user.state_home;
        let containers = format!("{}/.local/share/containers", user.home);
        let mut containers_conf = SHARED_CONF.map(str::to_owned).to_vec();
        containers_conf.extend([
            "/etc/containers/containers.rootless.conf.d".to_owned(),
            format!("{config}/containers/containers.conf"),
            format!("{config}/containers/containers.conf.d"),
        ]);
        Self {
            unit_dir: format!("{config}/systemd/user"),
            outranking_unit_dirs: outranking_unit_dirs(config, &run, "user"),
            generated_unit_dir: format!("{run}/systemd/generator"),
            quadlet_dir: format!("{config}/containers/systemd"),
            quadlet_roots: vec![
                format!("{run}/containers/systemd"),
                format!("{config}/containers/systemd"),
                "/etc/containers/systemd/users".to_owned(),
                format!("/etc/containers/systemd/users/{}", user.uid),
            ],
            inputs_dir: format!("{config}/containers/container-manage-inputs"),
            data_dir: format!("{containers}/container-manage-data"),
            quadlet_generator: "/usr/lib/systemd/user-generators/podman-user-generator",
            runtime_dir: format!("{run}/container-manage"),
            systemd_runtime_dir: format!("{run}/systemd"),
            podman_socket: format!("{run}/podman/podman.sock"),
            podman_storage: format!("{containers}/storage"),
            key_file: format!("{containers}/container-manage.key"),
            state_dir: format!("{state}/container-manage"),
            log_dir: format!("{state}/log/containers/stdouts"),
            dir_mode: 0o700,
            containers_conf,
            boot_target: "default.target",
            systemctl: "systemctl --user",
            journalctl: "journalctl --user",
            specifiers: vec![
                ('t', run.clone()),
                ('h', user.home.clone()),
                ('E', config.clone()),
                ('u', user.name.clone()),
                ('U', user.uid.to_string()),
                ('G', user.gid.to_string()),
            ],
            run_dir: run,
            user: Some(user),
        }
    }

    /// Whether it is a user's.
    pub fn is_rootless(&self) -> bool {
        self.user.is_some()
    }

    /// The address of its D-Bus, unless that is the system bus.
    pub fn user_bus(&self) -> Option<String> {
        self.is_rootless()
            .then(|| format!("unix:path={}/bus", self.run_dir))
    }

    /// Where systemd links the units that a target starts.
    pub fn wants_dir(&self, target: &str) -> String {
        format!("{}/{target}.wants", self.unit_dir)
    }

    /// Where conmon writes a new container's process ID, and its unit reads it. The roles' flavors
    /// keep the roles' path, which a host's daemon of the same name may have too.
    pub fn pid_file(&self, name: &str, flavor: &Flavor) -> String {
        if flavor.is_plain {
            return self.bare_pid_file(flavor.unit(name).trim_end_matches(".service"));
        }
        self.bare_pid_file(name)
    }

    /// The same for a container whose labels name no file.
    pub fn bare_pid_file(&self, name: &str) -> String {
        format!("{}/{name}.pid", self.run_dir)
    }

    /// The rest of a path that leads into Quadlet's directory.
    pub fn within_quadlet_dir<'a>(&self, path: &'a str) -> Option<&'a str> {
        path.strip_prefix(&self.quadlet_dir)?.strip_prefix('/')
    }

    /// Advice to read a unit's log.
    pub fn see_journal(&self, unit: &str) -> String {
        format!("see `{} -u {unit}`", self.journalctl)
    }
}

fn outranking_unit_dirs(config: &str, run: &str, instance: &str) -> [String; 4] {
    [
        format!("{config}/systemd/{instance}.control"),
        format!("{run}/systemd/{instance}.control"),
        format!("{run}/systemd/transient"),
        format!("{run}/systemd/generator.early"),
    ]
}
