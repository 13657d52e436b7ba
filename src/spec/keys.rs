//! Every key that a definition may have.
//!
//! The parser, fingerprints, printed commands, the schema and the reference all come from this
//! table. A key that reaches Podman must also be put into the create request, in
//! `host::real::podman`.

use std::net::IpAddr;

use serde_json::Value as Json;

use super::values::{
    AbsolutePath, Calendar, Capability, CgroupsMode, Command, ConfigFiles, Converge, CpuSet, Cpus,
    DataSource, Dependencies, Device, Entrypoint, HealthLog, HostEntry, HostsFile, IdMap, Image,
    ImageVolume, KillMode, Listener, LogDriver, LongMount, MacAddress, Name, Namespace, Network,
    OnUnhealthy, Pairs, Port, Probe, QuotedCommand, Restart, RunPolicy, Secret, SecurityOption,
    Setting, Shape, Signal, Size, Span, SystemdMode, Tmpfs, Ulimit, UnitName, Update, Verb, Volume,
    VolumesFrom,
};
use crate::syntax::{Node, Problem};

/// What a change to a key leads to.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Effect {
    /// The container is replaced.
    Container,
    /// As `Container`, and the key applies to an exec as well.
    Process,
    /// The key names files; their content decides.
    Input,
    /// The unit is rewritten.
    Unit,
    /// Nothing on the node changes.
    Schedule,
}

/// One row of the table: a key, and the means to reach its field of [`Settings`].
pub struct Key {
    pub name: &'static str,
    /// Other spellings of the name.
    pub aliases: &'static [&'static str],
    pub shape: Shape,
    pub effect: Effect,
    /// Podman's flag. Empty if the key has none, or one that needs more than the key's own value.
    pub flag: &'static str,
    /// What the reference and the schema say of it.
    pub description: &'static str,
    /// Sets the field from a tree.
    pub(super) read: fn(&mut Settings, &Node, &mut Vec<Problem>),
    /// The field's canonical spelling, if it is set.
    pub(super) value: fn(&Settings) -> Option<Json>,
    /// The value of each repetition of `flag`.
    pub arguments: fn(&Settings) -> Vec<String>,
}

impl Key {
    /// The key that has this name or alias.
    pub fn named(name: &str) -> Option<&'static Key> {
        KEYS.iter()
            .find(|key| key.name == name || key.aliases.contains(&name))
    }

    /// Whether `settings` gives this key a value.
    pub fn is_set(&self, settings: &Settings) -> bool {
        (self.value)(settings).is_some()
    }

    /// Whether a change to this key replaces any container.
    pub fn shapes_container(&self) -> bool {
        matches!(self.effect, Effect::Container | Effect::Process)
    }
}

/// A value's canonical spelling, unless it is the default.
pub(super) fn canonical_if_set<T: Setting>(value: &T) -> Option<Json> {
    (*value != T::default()).then(|| value.canonical())
}

/// Makes a field of [`Settings`] and an item of [`KEYS`] from each row.
macro_rules! define_keys {
    ($(
        $(#[doc = $line:literal])+
        $name:ident [$($alias:ident),*]: $type:ty, $effect:ident, $flag:literal;
    )*) => {
        /// The value of every key of one definition. A key that is not set has its type's default.
        #[derive(Clone, Debug, Default, PartialEq)]
        pub struct Settings {
            $($(#[doc = $line])+ pub $name: $type,)*
        }

        /// Every key, in the order of the reference and of printed commands.
        pub static KEYS: &[Key] = &[$(Key {
            name: stringify!($name),
            aliases: &[$(stringify!($alias)),*],
            shape: <$type as Setting>::SHAPE,
            effect: Effect::$effect,
            flag: $flag,
            description: concat!($($line),+).trim_ascii_start(),
            read: |settings, node, problems| settings.$name = Setting::parse(node, problems),
            value: |settings| canonical_if_set(&settings.$name),
            arguments: |settings| settings.$name.arguments(),
        }),*];
    };
}

// Each row is `key [aliases]: type, effect, Podman's flag`. Its doc comment is what users read in
// the reference and the schema, so run `make docs` after a change.
define_keys! {
    /// The image. It is pulled only if the node lacks it.
    image []: Option<Image>, Container, "";
    /// The command. A string is split on whitespace, with no quote handling. For an exec, the first
    /// word is the target container.
    command []: Command, Process, "";
    /// Replaces the image's entrypoint. A string is one word, and an empty one clears it.
    entrypoint []: Entrypoint, Container, "--entrypoint";
    /// Variables. Values are spelled as Python spells them: `True`, `None`, `1`.
    environment [env]: Pairs, Process, "--env";
    /// Files of `NAME=VALUE` lines. Their content is part of the fingerprint.
    env_file []: Vec<AbsolutePath>, Process, "--env-file";
    /// Variables of the image and of Podman's defaults to leave out.
    unsetenv []: Vec<String>, Container, "--unsetenv";
    /// Leaves all of those out.
    unsetenv_all []: bool, Container, "--unsetenv-all";
    /// The user, and optionally `:group`. An exec defaults to root.
    user []: Option<String>, Process, "--user";
    /// The working directory.
    workdir [working_dir]: Option<AbsolutePath>, Process, "--workdir";
    /// Lifts the container's isolation.
    privileged []: bool, Process, "--privileged";
    /// Extra groups.
    group_add [groups]: Vec<String>, Container, "--group-add";
    /// Host paths, named volumes and anonymous volumes.
    volumes [volume]: Vec<Volume>, Container, "--volume";
    /// Bind, volume and tmpfs mounts in `--mount` syntax.
    mounts [mount]: Vec<LongMount>, Container, "--mount";
    /// Memory-backed directories.
    tmpfs []: Vec<Tmpfs>, Container, "--tmpfs";
    /// Containers whose volumes are mounted. This one is replaced with them.
    volumes_from []: Vec<VolumesFrom>, Container, "--volumes-from";
    /// What becomes of the image's own volumes.
    image_volume []: Option<ImageVolume>, Container, "--image-volume";
    /// Host devices, as `/source[:/destination[:permissions]]`, or by a CDI name such as `nvidia.com/gpu=all`.
    devices [device]: Vec<Device>, Container, "--device";
    /// Makes the root file system read-only.
    read_only []: bool, Container, "--read-only";
    /// With `read_only`, keeps `/run`, `/tmp` and `/var/tmp` writable. Default: true.
    read_only_tmpfs []: Option<bool>, Container, "--read-only-tmpfs";
    /// Podman secrets, as files or variables. The container is replaced when one is rotated.
    secrets []: Vec<Secret>, Container, "--secret";
    /// `host`, `none`, `container:NAME`, `ns:PATH`, or networks to join. Each may have options, as
    /// in `backend:ip=10.89.0.5,alias=db`, and so may `pasta` and `slirp4netns`.
    net [network, network_mode]: Vec<Network>, Container, "--network";
    /// Extra names on the joined networks.
    network_aliases []: Vec<String>, Container, "--network-alias";
    /// A fixed address.
    ip []: Option<IpAddr>, Container, "--ip";
    /// A fixed MAC address.
    mac_address []: Option<MacAddress>, Container, "--mac-address";
    /// Published ports. Ignored on the host's network.
    ports [publish, published, published_ports]: Vec<Port>, Container, "--publish";
    /// Addresses at which [systemd listens](../no-downtime.md#with-one-copy-at-a-time) for a service, so that a replacement
    /// refuses no connection. The server must take its sockets from systemd.
    sockets []: Vec<Listener>, Container, "";
    /// `start-first` has a service's new version [start beside the old one](../no-downtime.md), so that
    /// an update fails no request. Default: `stop-first`.
    update []: Option<Update>, Container, "";
    /// Publishes every exposed port.
    publish_all []: bool, Container, "--publish-all";
    /// Exposed ports.
    expose [exposed, exposed_ports]: Vec<Port>, Container, "--expose";
    /// Name servers.
    dns [dns_servers]: Vec<IpAddr>, Container, "--dns";
    /// Search domains.
    dns_search [dns_search_domains]: Vec<String>, Container, "--dns-search";
    /// Resolver options.
    dns_option [dns_opts]: Vec<String>, Container, "--dns-option";
    /// Entries for `/etc/hosts`.
    extra_hosts [etc_hosts, add_hosts]: Vec<HostEntry>, Container, "--add-host";
    /// Leaves the image's `/etc/hosts` alone.
    no_hosts []: bool, Container, "--no-hosts";
    /// The file that `/etc/hosts` starts from: a path, `image` or `none`. Needs Podman 5.3.
    hosts_file []: Option<HostsFile>, Container, "--hosts-file";
    /// Leaves the image's `/etc/hostname` alone. Needs Podman 5.4.
    no_hostname []: bool, Container, "--no-hostname";
    /// The host name.
    hostname []: Option<String>, Container, "--hostname";
    /// The PID namespace.
    pid [pid_mode]: Option<Namespace>, Container, "--pid";
    /// The IPC namespace.
    ipc [ipc_mode]: Option<Namespace>, Container, "--ipc";
    /// The UTS namespace.
    uts []: Option<Namespace>, Container, "--uts";
    /// The cgroup namespace.
    cgroupns []: Option<Namespace>, Container, "--cgroupns";
    /// The user namespace. `auto` and `keep-id` may have options, as in `auto:size=4096`.
    userns [userns_mode]: Option<Namespace>, Container, "--userns";
    /// User ID mappings.
    uidmap []: Vec<IdMap>, Container, "--uidmap";
    /// Group ID mappings.
    gidmap []: Vec<IdMap>, Container, "--gidmap";
    /// Whether Podman makes cgroups.
    cgroups []: Option<CgroupsMode>, Container, "--cgroups";
    /// The parent slice.
    cgroup_parent []: Option<String>, Container, "--cgroup-parent";
    /// Capabilities to add.
    cap_add [capabilities]: Vec<Capability>, Container, "--cap-add";
    /// Capabilities to drop.
    cap_drop []: Vec<Capability>, Container, "--cap-drop";
    /// SELinux, seccomp, AppArmor and related options.
    security_opt []: Vec<SecurityOption>, Container, "--security-opt";
    /// Kernel parameters.
    sysctl []: Pairs, Container, "--sysctl";
    /// Resource limits.
    ulimit [ulimits]: Vec<Ulimit>, Container, "--ulimit";
    /// The most processes; -1 for no limit.
    pids_limit []: Option<i64>, Container, "--pids-limit";
    /// The memory limit.
    mem_limit [memory]: Option<Size>, Container, "--memory";
    /// The limit on memory and swap together.
    memswap_limit [memory_swap]: Option<Size>, Container, "--memory-swap";
    /// Swappiness. Podman discards it under cgroups v2.
    mem_swappiness [memory_swappiness]: Option<u8>, Container, "--memory-swappiness";
    /// The soft memory limit.
    memory_reservation []: Option<Size>, Container, "--memory-reservation";
    /// The size of `/dev/shm`.
    shm_size []: Option<Size>, Container, "--shm-size";
    /// The out-of-memory score adjustment.
    oom_score_adj []: Option<i64>, Container, "--oom-score-adj";
    /// The CPU time, in CPUs.
    cpus []: Option<Cpus>, Container, "--cpus";
    /// The relative CPU weight.
    cpu_shares []: Option<u32>, Container, "--cpu-shares";
    /// The scheduler period, in microseconds.
    cpu_period []: Option<u32>, Container, "--cpu-period";
    /// The CPU time per period, in microseconds.
    cpu_quota []: Option<i64>, Container, "--cpu-quota";
    /// The CPUs to run on. `all` sets no limit.
    cpuset_cpus []: Option<CpuSet>, Container, "--cpuset-cpus";
    /// The memory nodes to use.
    cpuset_mems []: Option<CpuSet>, Container, "--cpuset-mems";
    /// Runs an init process as PID 1.
    init []: bool, Container, "--init";
    /// The init program on the host.
    init_path []: Option<AbsolutePath>, Container, "--init-path";
    /// Podman's systemd mode.
    systemd []: Option<SystemdMode>, Container, "--systemd";
    /// Allocates a terminal.
    tty []: bool, Container, "--tty";
    /// Keeps standard input open.
    interactive []: bool, Container, "--interactive";
    /// The time zone.
    timezone []: Option<String>, Container, "--tz";
    /// Labels, beside those that mark the container as managed.
    labels [label]: Pairs, Container, "--label";
    /// OCI annotations.
    annotations [annotation]: Pairs, Container, "--annotation";
    /// Replaces the flavor's log driver.
    log_driver []: Option<LogDriver>, Container, "";
    /// `path`, `max_size` and `tag`. Only the journal has a tag. A size counts in thousands.
    log_opt [log_options]: Pairs, Container, "";
    /// Short for `log_opt.tag`.
    log_tag []: Option<String>, Container, "";
    /// The signal that stops the container.
    stop_signal []: Option<Signal>, Container, "--stop-signal";
    /// The time between that signal and SIGKILL; 0 kills without waiting. Default for a service: 42
    /// s.
    stop_grace_period [stop_timeout]: Option<Span>, Container, "";
    /// Removes a job's container when it ends. The recorded result counts from then on.
    remove [rm, auto_remove]: bool, Container, "--rm";
    /// A command, or a mapping of `test`, `interval`, `timeout`, `retries`, `start_period`, `mount`
    /// and `disable`.
    healthcheck []: Probe, Container, "--health-cmd";
    /// The time between probes, also of an image's own healthcheck; `disable` or 0 sets no timer. Default: 30 s.
    healthcheck_interval [check_interval]: Option<Span>, Container, "--health-interval";
    /// The time that a probe may take. Default, and with 0: 30 s.
    healthcheck_timeout []: Option<Span>, Container, "--health-timeout";
    /// Failed probes in a row that make it unhealthy. Default: 3.
    healthcheck_retries []: Option<u32>, Container, "--health-retries";
    /// The time after a start in which failed probes do not count.
    healthcheck_start_period []: Option<Span>, Container, "--health-start-period";
    /// A host directory, mounted read-only over the directory of the probe's program.
    healthcheck_mount []: Option<AbsolutePath>, Container, "";
    /// Short for `healthcheck: {disable: true}`.
    no_healthcheck []: bool, Container, "";
    /// Where probes' results go: `local`, `events_logger` or a directory. Needs Podman 5.3.
    health_log_destination []: Option<HealthLog>, Container, "--health-log-destination";
    /// How many results are kept; 0 keeps all. Default: 5. Needs Podman 5.3.
    health_max_log_count []: Option<u32>, Container, "--health-max-log-count";
    /// How many characters of each are kept; 0 keeps all. Default: 500. Needs Podman 5.3.
    health_max_log_size []: Option<u32>, Container, "--health-max-log-size";

    /// [Files that travel with the container](../secrets-and-config.md), as `PATH: {source or content, mode,
    /// owner}`. Each has 1 byte to 500 kB, and by default the mode `"0644"` and the owner `"0:0"`. A rollback
    /// restores them.
    files []: ConfigFiles, Input, "";
    /// Host files and directories whose content is part of the fingerprint.
    watch []: Vec<AbsolutePath>, Input, "";
    /// What the edpm config hash leaves out: a file's path within the hashed directory, such as
    /// `/run.pid`, a whole path, or an ending with no leading slash.
    edpm_exclude_files_from_hash []: Vec<String>, Input, "";

    /// `always` or `unless-stopped` makes a service. Anything else makes a job.
    restart []: Option<Restart>, Unit, "";
    /// Has a systemd timer [run the job](../scheduled-jobs.md) at these times, and not `apply`.
    schedule []: Option<Calendar>, Unit, "";
    /// systemd units to start first: `Wants=` and `After=`.
    depends_on []: Vec<UnitName>, Unit, "";
    /// systemd units that stop and restart this one: `PartOf=`.
    part_of []: Vec<UnitName>, Unit, "";
    /// A command to run in the container before it is stopped. A string honours quotes.
    pre_stop_exec []: QuotedCommand, Unit, "";
    /// The signal that a reload sends. Default: HUP.
    reload_signal []: Option<Signal>, Unit, "";
    /// Gives the unit no reload.
    no_reload []: bool, Unit, "";
    /// The unit's `KillMode=`.
    kill_mode []: Option<KillMode>, Unit, "";
    /// Further settings of `[Unit]` and `[Service]`. `%` is literal.
    systemd_exec_flags []: Pairs, Unit, "";

    /// What the entry does. Default: run a container.
    action []: Option<Verb>, Schedule, "";
    /// Lower orders end before higher ones begin. Default: 0, or the highest order in `after`.
    start_order []: Option<i64>, Schedule, "";
    /// `false` waits for a job and checks its exit code. Default: true.
    detach []: Option<bool>, Schedule, "";
    /// The exit codes that count as success. Default: 0.
    exit_codes []: Vec<u8>, Schedule, "";
    /// How often a failure is tried again.
    retries []: Option<u32>, Schedule, "";
    /// The pause before each retry.
    retry_sleep []: Option<Span>, Schedule, "";
    /// A job is killed after this long, and an exec is given up on. A service has this long to
    /// become healthy (default: 5 min), and to start if that is more than 90 s. 0 means no limit.
    timeout []: Option<Span>, Schedule, "";
    /// `always` repeats a job or exec on every apply.
    run []: Option<RunPolicy>, Schedule, "";
    /// Replaces the container on every apply.
    recreate []: bool, Schedule, "";
    /// Volumes and directories that are [copied before an update](../protect-data.md), and go back if it fails.
    snapshot []: Vec<DataSource>, Schedule, "";
    /// `false` keeps a failed update in place, as after a schema migration that has no `snapshot`.
    rollback []: Option<bool>, Schedule, "";
    /// How long a service must stay up before later entries go on. Default: `--settle`.
    settle []: Option<Span>, Schedule, "";
    /// How long an update is [watched](../how-updates-work.md#probation) after that, and undone if it
    /// fails. Default: `--probation`.
    probation []: Option<Span>, Schedule, "";
    /// `restart` has the daemon restart an unhealthy service, with back-off.
    on_unhealthy []: Option<OnUnhealthy>, Schedule, "";
    /// A file of registry credentials for the pull.
    authfile []: Option<AbsolutePath>, Schedule, "";
    /// `false` lets the pull use plain HTTP, or a certificate that cannot be verified.
    tls_verify []: Option<bool>, Schedule, "";
    /// Entries of the same step to wait for.
    after []: Dependencies, Schedule, "";
    /// Whether all (default) or any of the `after` edges must be met.
    converge []: Option<Converge>, Schedule, "";
    /// Handlers or topics to queue when this entry changes something.
    notify []: Vec<String>, Schedule, "";
    /// Runs only when notified.
    handler []: bool, Schedule, "";
    /// Topics that notify this handler.
    listen []: Vec<String>, Schedule, "";
    /// The service that a `restart` or `reload` handler acts on.
    target []: Option<Name>, Schedule, "";
}

/// Keys that real files carry and that have no bearing on a container.
pub const IGNORED: [&str; 5] = ["$schema", "config_volume", "debug", "log_level", "name"];

/// The options of Ansible's `podman_container` that are not supported, with spaces between them.
/// They are errors, because dropping one in silence could weaken a container.
pub const NOT_BUILT: &str = "\
    arch attach blkio_weight blkio_weight_device cgroup_conf chrootdirs cidfile cmd_args \
    conmon_pidfile cpu_rt_period cpu_rt_runtime decryption_key delete_depend delete_time \
    delete_volumes detach_keys device_cgroup_rule device_read_bps device_read_iops \
    device_write_bps device_write_iops env_host env_merge executable force_delete force_restart \
    generate_systemd gpus group_entry health_startup_cmd health_startup_interval \
    health_startup_retries health_startup_success health_startup_timeout \
    healthcheck_failure_action hooks_dir hostuser http_proxy image_strict init_ctr ip6 \
    kernel_memory label_file oom_kill_disable os passwd passwd_entry personality \
    pid_file platform pod pod_id_file preserve_fd preserve_fds pull quadlet_dir quadlet_file_mode \
    quadlet_filename quadlet_options rdt_class requires restart_policy restart_time retry \
    retry_delay rmi rootfs sdnotify seccomp_policy shm_size_systemd sig_proxy state stop_time \
    subgidname subuidname umask variant";
