//! Podman ignores keys that it does not know, so every key is read back from a created container.

use crate::harness::node::PROJECT;
use crate::harness::*;

pub const SCENARIOS: &[Scenario] = &[
    scenario!(every_key_reaches_podman)
        .quick()
        .needs(Need::Failpoints),
    scenario!(the_rarer_keys_reach_podman)
        .quick()
        .needs(Need::Failpoints),
    scenario!(values_arrive_intact).quick(),
    scenario!(carriage_returns_in_an_env_file_end_lines_or_are_refused),
];

/// As `created_from`, for one of the fixtures.
fn created(node: &Node, name: &str) -> Json {
    let path = format!("{PROJECT}/tests/fixtures/definitions-1/{name}.json");
    created_from(node, name, &std::fs::read_to_string(path).unwrap())
}

/// Prints every container's configuration. The file itself splits a long one over several pages.
const READ_SQLITE: &str = r#"python3 -c '
import sqlite3
database = sqlite3.connect("/var/lib/containers/storage/db.sql")
for (text,) in database.execute("SELECT CAST(JSON AS TEXT) FROM ContainerConfig"):
    print(text)
'"#;

/// Has a container created but not started, since a nested node cannot apply every limit. Gives
/// what Podman's inspect says of it, with the text of Podman's database under `stored`.
fn created_from(node: &Node, name: &str, text: &str) -> Json {
    node.write(&format!("steps/step_1/{name}.json"), text);
    // With a state directory of its own, no run finishes what the one before it began.
    let apply = format!("apply steps --pattern {name} --state-dir /lab/state-{name}");
    node.freeze_after(Call::Create, &apply).kill();
    let mut found = node.inspect(name);
    // Inspect lists some settings only after a start. The database has them all.
    let stored = match node.suite {
        Bookworm => node
            .sh("find /var/lib/containers -name bolt_state.db -exec cat {} + | tr -cd '[:print:]'"),
        _ => node.sh(READ_SQLITE),
    };
    found["stored"] = stored.into();
    found
}

/// Asserts that the value at each JSON pointer contains its text, and lists all that do not.
#[track_caller]
fn assert_has(found: &Json, expectations: &[(&str, &str)]) {
    let mut unmet = Vec::new();
    for (pointer, part) in expectations {
        let text = match found.pointer(pointer) {
            Some(Json::String(text)) => text.clone(),
            Some(value) => value.to_string(),
            None => String::new(),
        };
        if !text.contains(part) {
            unmet.push(format!("{pointer}: {part} is not in {text:.600}"));
        }
    }
    assert!(unmet.is_empty(), "{}", unmet.join("\n"));
}

fn every_key_reaches_podman(node: &Node) {
    node.sh("echo -n hush | podman secret create token -");
    let stop_signal = match node.suite {
        Bookworm => "10",
        _ => "SIGUSR1",
    };
    let healthcheck = json!({
        "Interval": 5_000_000_000_u64,
        "Retries": 7,
        "StartPeriod": 9_000_000_000_u64,
        "Test": ["CMD-SHELL", "/openstack/healthcheck 80"],
        "Timeout": 2_000_000_000,
    });
    let everything = created(node, "everything");
    assert_has(
        &everything,
        &[
            ("/ImageName", "localhost/lab:1"),
            ("/Config/Cmd", r#"["sleep","3600"]"#),
            ("/Config/Entrypoint", "/bin/env"),
            ("/Config/User", "nobody:nobody"),
            ("/Config/Env", r#""FLAG=True""#),
            ("/Config/WorkingDir", "/tmp"),
            ("/Config/Hostname", "box"),
            ("/Config/Timezone", "UTC"),
            ("/Config/Tty", "true"),
            ("/Config/OpenStdin", "true"),
            ("/Config/Labels/team", "db"),
            ("/Config/Annotations/note", "kept"),
            ("/Config/StopSignal", stop_signal),
            ("/Config/StopTimeout", "60"),
            ("/Config/Healthcheck", &healthcheck.to_string()),
            ("/ConmonPidFile", "/run/everything.pid"),
            ("/HostConfig/GroupAdd", "10"),
            ("/HostConfig/Binds", "/srv:/srv:"),
            ("/HostConfig/Binds", "rslave"),
            ("/HostConfig/Binds", "named:/named"),
            ("/HostConfig/Binds", ":/anonymous"),
            ("/HostConfig/Binds", "/mnt:/mounted:ro"),
            ("/HostConfig/Binds", "/opt:/openstack:ro"),
            ("/HostConfig/Tmpfs/~1scratch", "size=1m"),
            ("/HostConfig/Devices", "/dev/void"),
            ("/HostConfig/ReadonlyRootfs", "true"),
            ("/HostConfig/ShmSize", "33554432"),
            ("/HostConfig/NetworkMode", "bridge"),
            ("/NetworkSettings/Networks", "other"),
            (
                "/HostConfig/PortBindings/80~1tcp",
                r#"{"HostIp":"127.0.0.1","HostPort":"8080"}"#,
            ),
            ("/HostConfig/PortBindings/53~1udp", "53"),
            ("/HostConfig/PortBindings/9000~1tcp", "HostPort"),
            ("/HostConfig/Dns", "192.0.2.1"),
            ("/HostConfig/DnsSearch", "example.org"),
            ("/HostConfig/DnsOptions", "ndots:2"),
            ("/HostConfig/ExtraHosts", "db:192.0.2.2"),
            ("/HostConfig/PidMode", "private"),
            ("/HostConfig/IpcMode", "shareable"),
            ("/HostConfig/UTSMode", "private"),
            ("/HostConfig/CgroupMode", "host"),
            ("/HostConfig/CapAdd", "CAP_NET_ADMIN"),
            ("/HostConfig/CapDrop", "CAP_CHOWN"),
            ("/HostConfig/SecurityOpt", "label=disable"),
            ("/HostConfig/SecurityOpt", "no-new-privileges"),
            (
                "/HostConfig/Ulimits",
                r#"{"Hard":2048,"Name":"RLIMIT_NOFILE","Soft":1024}"#,
            ),
            ("/HostConfig/PidsLimit", "65536"),
            ("/HostConfig/Memory", "1073741824"),
            ("/HostConfig/MemorySwap", "3221225472"),
            ("/HostConfig/MemoryReservation", "536870912"),
            ("/HostConfig/OomScoreAdj", "100"),
            ("/HostConfig/CpuQuota", "150000"),
            ("/HostConfig/CpuShares", "512"),
            ("/HostConfig/CpusetCpus", "0"),
            ("/HostConfig/CpusetMems", "0"),
            ("/Path", "/run/podman-init"),
            ("/HostConfig/LogConfig/Type", "k8s-file"),
            (
                "/HostConfig/LogConfig/Path",
                "/var/log/containers/stdouts/everything.log",
            ),
            ("/HostConfig/LogConfig/Size", "1MB"),
            ("/stored", r#""static_ips":["10.88.0.9"]"#),
            ("/stored", r#""static_mac":"92:d0:c6:0a:29:33""#),
            ("/stored", r#""net.ipv4.ip_forward":"1""#),
            ("/stored", r#""/proc/cpuinfo""#),
            ("/stored", r#""cgroupParent":"machine.slice""#),
        ],
    );
    let rest = created(node, "the_rest");
    assert_has(
        &rest,
        &[
            ("/HostConfig/Privileged", "true"),
            ("/HostConfig/NetworkMode", "host"),
            ("/HostConfig/Binds", "named:/named"),
            ("/HostConfig/IDMappings/UidMap", "0:100000:65536"),
            ("/HostConfig/IDMappings/GidMap", "0:200000:65536"),
            ("/HostConfig/CpuPeriod", "50000"),
            ("/HostConfig/CpuQuota", "25000"),
            ("/HostConfig/LogConfig/Type", "journald"),
            ("/Config/Secrets", r#""Name":"token""#),
            ("/Config/Healthcheck/Test", "NONE"),
            ("/stored", r#""secret_env":{"TOKEN""#),
            ("/stored", r#""cgroupsMode":"no-conmon""#),
            ("/stored", r#""source":"/usr/bin/catatonit""#),
            ("/stored", r#"UseImageHosts":true"#),
        ],
    );
    assert_has(&created(node, "db"), &[("/HostConfig/PidMode", "host")]);
    node.sh("podman secret rm token");
    assert!(rest["HostConfig"]["PortBindings"]["80/tcp"].is_null());
}

fn the_rarer_keys_reach_podman(node: &Node) {
    node.never_reuse();
    node.sh("podman network create --subnet 10.89.0.0/24 backend");
    node.write("seccomp.json", r#"{"defaultAction": "SCMP_ACT_LOG"}"#);
    let rare = json!({
        "image": "localhost/lab:1",
        "command": "true",
        "systemd": "always",
        "mem_swappiness": 7,
        "net": "backend:ip=10.89.0.5,mac=92:d0:c6:0a:29:34,alias=primary,interface_name=back0",
        "userns": "ns:/proc/1/ns/user",
        "ulimit": ["RLIMIT_NOFILE=99"],
        "security_opt": [
            "seccomp=/lab/seccomp.json",
            "apparmor=unconfined",
            "unmask=/proc/keys",
            "proc-opts=hidepid=2",
        ],
    });
    let found = created_from(node, "rare", &rare.to_string());
    assert_has(
        &found,
        &[
            ("/NetworkSettings/Networks/backend/Aliases", "primary"),
            ("/Config/SystemdMode", "true"),
            ("/HostConfig/MemorySwappiness", "7"),
            ("/HostConfig/UsernsMode", "ns:/proc/1/ns/user"),
            (
                "/HostConfig/Ulimits",
                r#"{"Hard":99,"Name":"RLIMIT_NOFILE","Soft":99}"#,
            ),
            ("/HostConfig/SecurityOpt", "seccomp=/lab/seccomp.json"),
            ("/HostConfig/SecurityOpt", "apparmor=unconfined"),
            ("/stored", r#""static_ips":["10.89.0.5"]"#),
            ("/stored", r#""static_mac":"92:d0:c6:0a:29:34""#),
            ("/stored", r#""interface_name":"back0""#),
            ("/stored", "SCMP_ACT_LOG"),
            ("/stored", r#""hidepid=2""#),
        ],
    );
    // The database may still hold earlier scenarios' containers, none of which unmasks anything.
    let lists = found["stored"]
        .as_str()
        .unwrap()
        .split(r#""maskedPaths":["#)
        .skip(1);
    let mut masked = lists.filter_map(|rest| Some(rest.split_once(']')?.0));
    assert!(masked.any(|paths| paths.contains("/proc/kcore") && !paths.contains("/proc/keys")));
}

fn values_arrive_intact(node: &Node) {
    const AWKWARD: &str = "a b%h$X\\ \"é' ;";
    node.write(
        "env",
        "\u{feff}# note\r\nFROM_FILE=1 2\r\nBOTH=file\r\nHOME\r\n",
    );
    let pre_stop = [
        "sh",
        "-c",
        "printf %s \"$1\" >/lab/pre_stop; date +%s >/lab/date",
        "-",
        AWKWARD,
    ];
    let more = json!({
        "environment": {"AWKWARD": AWKWARD, "BOTH": "definition", "EMPTY": "", "FLAG": false},
        "env_file": "/lab/env",
        "pre_stop_exec": pre_stop,
        "systemd_exec_flags": {"SyslogIdentifier": "100%h"},
        "kill_mode": "mixed",
        "reload_signal": "USR1",
    });
    let script = "trap 'touch /lab/reloaded' USR1
                  touch /lab/up";
    node.define("dbms", service(script, more));
    node.converge();
    let environment = node.sh("podman exec dbms env") + "\n";
    for variable in [
        &format!("AWKWARD={AWKWARD}"),
        "BOTH=definition",
        "EMPTY=",
        "FLAG=False",
        "FROM_FILE=1 2",
    ] {
        assert_contains(&environment, &format!("{variable}\n"));
    }
    assert_eq!(
        node.sh("systemctl show -P SyslogIdentifier tripleo_dbms
                 systemctl show -P KillMode tripleo_dbms"),
        "100%h\nmixed"
    );
    node.sh("await test -e up
             systemctl reload tripleo_dbms
             await test -e reloaded
             systemctl stop tripleo_dbms
             grep -x '[0-9]*' date");
    assert_eq!(node.sh("cat pre_stop"), AWKWARD);
    assert_eq!(
        node.sh("systemd-analyze verify tripleo_dbms.service 2>&1"),
        ""
    );
}

fn carriage_returns_in_an_env_file_end_lines_or_are_refused(node: &Node) {
    node.write("env", "# from an old Mac\rFIRST=1\rSECOND=2\r");
    let more = json!({"env_file": "/lab/env"});
    node.define("job", job("echo $FIRST $SECOND >/lab/seen", more));
    let report = node.apply("");
    if report.code == 0 {
        assert_eq!(node.sh("cat seen"), "1 2");
    } else {
        let said = report.json.to_string();
        assert_contains(&said, "/lab/env");
        assert!(
            said.contains("line end") || said.contains("carriage return"),
            "{said}"
        );
        node.assert_only("", "");
    }
}
