//! Every key that a definition may have. The parser, fingerprints, printed commands, the schema and the reference
//! all come from this table. A key that reaches Podman also needs a line in `adapter::podman::spec`.

use std::net::IpAddr;

use super::settings::define_keys;
use super::values::*;

define_keys! {
    // key [aliases]: type, effect, Podman flag, description
    image []: Option<Image>, Container, "", "The image. It is pulled only if the node lacks it.";
    command []: Command, Process, "", "The command. A string is split on whitespace, with no quote handling. For an exec, the first word is the target container.";
    entrypoint []: Entrypoint, Container, "--entrypoint", "Replaces the image's entrypoint. A string is one word.";
    environment [env]: Pairs, Process, "--env", "Variables. Values are spelled as Python spells them: `True`, `None`, `1`.";
    env_file []: Vec<AbsolutePath>, Process, "--env-file", "Files of `NAME=VALUE` lines. Their content is part of the fingerprint.";
    user []: Option<String>, Process, "--user", "The user, and optionally `:group`. An exec defaults to root.";
    workdir [working_dir]: Option<AbsolutePath>, Process, "--workdir", "The working directory.";
    privileged []: bool, Process, "--privileged", "Lifts the container's isolation.";
    group_add [groups]: Vec<String>, Container, "--group-add", "Extra groups.";
    volumes [volume]: Vec<Volume>, Container, "--volume", "Host paths, named volumes and anonymous volumes.";
    mounts [mount]: Vec<LongMount>, Container, "--mount", "Bind, volume and tmpfs mounts in `--mount` syntax.";
    tmpfs []: Vec<Tmpfs>, Container, "--tmpfs", "Memory-backed directories.";
    volumes_from []: Vec<VolumesFrom>, Container, "--volumes-from", "Containers whose volumes are mounted. This one is replaced with them.";
    image_volume []: Option<ImageVolume>, Container, "--image-volume", "What becomes of the image's own volumes.";
    devices [device]: Vec<AbsolutePath>, Container, "--device", "Host devices, as `/source[:/destination[:permissions]]`.";
    read_only []: bool, Container, "--read-only", "Makes the root file system read-only.";
    read_only_tmpfs []: Option<bool>, Container, "--read-only-tmpfs", "With `read_only`, keeps `/run`, `/tmp` and `/var/tmp` writable. Default: true.";
    secrets []: Vec<Secret>, Container, "--secret", "Podman secrets, as files or variables.";
    net [network, network_mode]: Vec<Network>, Container, "--network", "`host`, `none`, `container:NAME`, `ns:PATH`, or networks to join. Each may have options, as in `backend:ip=10.89.0.5,alias=db`.";
    network_aliases []: Vec<String>, Container, "--network-alias", "Extra names on the joined networks.";
    ip []: Option<IpAddr>, Container, "--ip", "A fixed address.";
    mac_address []: Option<MacAddress>, Container, "--mac-address", "A fixed MAC address.";
    ports [publish, published, published_ports]: Vec<Port>, Container, "--publish", "Published ports. Ignored on the host's network.";
    publish_all []: bool, Container, "--publish-all", "Publishes every exposed port.";
    expose [exposed, exposed_ports]: Vec<Port>, Container, "--expose", "Exposed ports.";
    dns [dns_servers]: Vec<IpAddr>, Container, "--dns", "Name servers.";
    dns_search [dns_search_domains]: Vec<String>, Container, "--dns-search", "Search domains.";
    dns_option [dns_opts]: Vec<String>, Container, "--dns-option", "Resolver options.";
    extra_hosts [etc_hosts, add_hosts]: Vec<HostEntry>, Container, "--add-host", "Entries for `/etc/hosts`.";
    no_hosts []: bool, Container, "--no-hosts", "Leaves the image's `/etc/hosts` alone.";
    hostname []: Option<String>, Container, "--hostname", "The host name.";
    pid [pid_mode]: Option<Namespace>, Container, "--pid", "The PID namespace.";
    ipc [ipc_mode]: Option<Namespace>, Container, "--ipc", "The IPC namespace.";
    uts []: Option<Namespace>, Container, "--uts", "The UTS namespace.";
    cgroupns []: Option<Namespace>, Container, "--cgroupns", "The cgroup namespace.";
    userns [userns_mode]: Option<Namespace>, Container, "--userns", "The user namespace.";
    uidmap []: Vec<IdMap>, Container, "--uidmap", "User ID mappings.";
    gidmap []: Vec<IdMap>, Container, "--gidmap", "Group ID mappings.";
    cgroups []: Option<CgroupsMode>, Container, "--cgroups", "Whether Podman makes cgroups.";
    cgroup_parent []: Option<String>, Container, "--cgroup-parent", "The parent slice.";
    cap_add [capabilities]: Vec<Capability>, Container, "--cap-add", "Capabilities to add.";
    cap_drop []: Vec<Capability>, Container, "--cap-drop", "Capabilities to drop.";
    security_opt []: Vec<SecurityOption>, Container, "--security-opt", "SELinux, seccomp, AppArmor and related options.";
    sysctl []: Pairs, Container, "--sysctl", "Kernel parameters.";
    ulimit [ulimits]: Vec<Ulimit>, Container, "--ulimit", "Resource limits.";
    pids_limit []: Option<i64>, Container, "--pids-limit", "The most processes; -1 for no limit.";
    mem_limit [memory]: Option<Size>, Container, "--memory", "The memory limit.";
    memswap_limit [memory_swap]: Option<Size>, Container, "--memory-swap", "The limit on memory and swap together.";
    mem_swappiness [memory_swappiness]: Option<u8>, Container, "--memory-swappiness", "Swappiness. Podman discards it under cgroups v2.";
    memory_reservation []: Option<Size>, Container, "--memory-reservation", "The soft memory limit.";
    shm_size []: Option<Size>, Container, "--shm-size", "The size of `/dev/shm`.";
    oom_score_adj []: Option<i64>, Container, "--oom-score-adj", "The out-of-memory score adjustment.";
    cpus []: Option<Cpus>, Container, "--cpus", "The CPU time, in CPUs.";
    cpu_shares []: Option<u32>, Container, "--cpu-shares", "The relative CPU weight.";
    cpu_period []: Option<u32>, Container, "--cpu-period", "The scheduler period, in microseconds.";
    cpu_quota []: Option<i64>, Container, "--cpu-quota", "The CPU time per period, in microseconds.";
    cpuset_cpus []: Option<CpuSet>, Container, "--cpuset-cpus", "The CPUs to run on. `all` sets no limit.";
    cpuset_mems []: Option<CpuSet>, Container, "--cpuset-mems", "The memory nodes to use.";
    init []: bool, Container, "--init", "Runs an init process as PID 1.";
    init_path []: Option<AbsolutePath>, Container, "--init-path", "The init program on the host.";
    systemd []: Option<SystemdMode>, Container, "--systemd", "Podman's systemd mode.";
    tty []: bool, Container, "--tty", "Allocates a terminal.";
    interactive []: bool, Container, "--interactive", "Keeps standard input open.";
    timezone []: Option<String>, Container, "--tz", "The time zone.";
    labels [label]: Pairs, Container, "--label", "Labels, beside those that mark the container as managed.";
    annotations [annotation]: Pairs, Container, "--annotation", "OCI annotations.";
    log_driver []: Option<LogDriver>, Container, "", "Replaces the flavor's log driver.";
    log_opt [log_options]: Pairs, Container, "", "`path`, `max_size` and `tag`.";
    log_tag []: Option<String>, Container, "", "Short for `log_opt.tag`.";
    stop_signal []: Option<Signal>, Container, "--stop-signal", "The signal that stops the container.";
    stop_grace_period [stop_timeout]: Option<Span>, Container, "", "The time between that signal and SIGKILL. Default for a service: 42 s.";
    remove [rm, auto_remove]: bool, Container, "--rm", "Removes a job's container when it ends. The recorded result counts from then on.";
    healthcheck []: Probe, Container, "--health-cmd", "A command, or a mapping of `test`, `interval`, `timeout`, `retries`, `start_period`, `mount` and `disable`.";
    healthcheck_interval [check_interval]: Option<Span>, Container, "--health-interval", "The time between probes. Default: 30 s.";
    healthcheck_timeout []: Option<Span>, Container, "--health-timeout", "The time that a probe may take. Default: 30 s.";
    healthcheck_retries []: Option<u32>, Container, "--health-retries", "Failed probes in a row that make it unhealthy. Default: 3.";
    healthcheck_start_period []: Option<Span>, Container, "--health-start-period", "The time after a start in which failed probes do not count.";
    healthcheck_mount []: Option<AbsolutePath>, Container, "", "A host directory, mounted read-only over the directory of the probe's program.";

    watch []: Vec<AbsolutePath>, Input, "", "Host files and directories whose content is part of the fingerprint.";
    edpm_exclude_files_from_hash []: Vec<String>, Input, "", "Paths, or their endings, that the edpm config hash leaves out.";

    restart []: Option<Restart>, Unit, "", "`always` or `unless-stopped` makes a service. Anything else makes a job.";
    depends_on []: Vec<UnitName>, Unit, "", "systemd units to start first: `Wants=` and `After=`.";
    part_of []: Vec<UnitName>, Unit, "", "systemd units that stop and restart this one: `PartOf=`.";
    pre_stop_exec []: QuotedCommand, Unit, "", "A command to run in the container before it is stopped. A string honours quotes.";
    reload_signal []: Option<Signal>, Unit, "", "The signal that a reload sends. Default: HUP.";
    no_reload []: bool, Unit, "", "Gives the unit no reload.";
    kill_mode []: Option<KillMode>, Unit, "", "The unit's `KillMode=`.";
    systemd_exec_flags []: Pairs, Unit, "", "Further `[Service]` settings. `%` is literal.";

    action []: Option<Verb>, Schedule, "", "What the entry does. Default: run a container.";
    start_order []: Option<i64>, Schedule, "", "Lower orders end before higher ones begin. Default: 0, or the highest order in `after`.";
    detach []: Option<bool>, Schedule, "", "`false` waits for a job and checks its exit code. Default: true.";
    exit_codes []: Vec<u8>, Schedule, "", "The exit codes that count as success. Default: 0.";
    retries []: Option<u32>, Schedule, "", "How often a failure is tried again.";
    retry_sleep []: Option<Span>, Schedule, "", "The pause before each retry.";
    timeout []: Option<Span>, Schedule, "", "A job is killed after this long, and an exec is given up on. A service has this long to become healthy (default: 5 min).";
    run []: Option<RunPolicy>, Schedule, "", "`always` repeats a job or exec on every apply.";
    recreate []: bool, Schedule, "", "Replaces the container on every apply.";
    rollback []: Option<bool>, Schedule, "", "`false` keeps a failed update in place, as after a schema migration.";
    on_unhealthy []: Option<OnUnhealthy>, Schedule, "", "`restart` has the daemon restart an unhealthy service, with back-off.";
    authfile []: Option<AbsolutePath>, Schedule, "", "A file of registry credentials for the pull.";
    after []: Dependencies, Schedule, "", "Entries of the same step to wait for.";
    converge []: Option<Converge>, Schedule, "", "Whether all (default) or any of the `after` edges must be met.";
    notify []: Vec<String>, Schedule, "", "Handlers or topics to queue when this entry changes something.";
    handler []: bool, Schedule, "", "Runs only when notified.";
    listen []: Vec<String>, Schedule, "", "Topics that notify this handler.";
    target []: Option<Name>, Schedule, "", "The service that a `restart` or `reload` handler acts on.";
}

/// Keys that real files carry and that have no bearing on a container.
pub const IGNORED: [&str; 5] = ["$schema", "config_volume", "debug", "log_level", "name"];

/// Options of Ansible's `podman_container` that are not built. Dropping one in silence could weaken a container.
pub const NOT_BUILT: &str = "arch attach blkio_weight blkio_weight_device cgroup_conf chrootdirs cidfile cmd_args \
    conmon_pidfile cpu_rt_period cpu_rt_runtime decryption_key delete_depend delete_time delete_volumes detach_keys \
    device_cgroup_rule device_read_bps device_read_iops device_write_bps device_write_iops env_host env_merge \
    executable force_delete force_restart generate_systemd gpus group_entry health_startup_cmd health_startup_interval \
    health_startup_retries health_startup_success health_startup_timeout healthcheck_failure_action hooks_dir hostuser \
    http_proxy image_strict init_ctr ip6 kernel_memory label_file no_healthcheck oom_kill_disable os passwd \
    passwd_entry personality pid_file platform pod pod_id_file preserve_fd preserve_fds pull quadlet_dir \
    quadlet_file_mode quadlet_filename quadlet_options rdt_class requires restart_policy restart_time retry \
    retry_delay rmi rootfs sdnotify seccomp_policy shm_size_systemd sig_proxy state stop_time subgidname subuidname \
    tls_verify umask unsetenv unsetenv_all variant";
