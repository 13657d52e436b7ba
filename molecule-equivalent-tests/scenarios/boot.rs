//! A service comes back by itself: at boot, after a late start of what it needs, and after a crash.

use crate::harness::*;

pub const SCENARIOS: &[Scenario] = &[
    scenario!(a_boot_waits_for_health_through_a_job).quick_on(Bookworm),
    scenario!(a_boot_waits_for_a_mount_and_the_network),
    scenario!(a_crash_loop_backs_off_is_seen_and_ends_by_itself),
    scenario!(the_first_start_may_take_the_timeout),
    scenario!(no_line_of_a_unit_reaches_a_stranger).quick_on(Bookworm),
];

fn a_boot_waits_for_health_through_a_job(node: &Node) {
    node.never_reuse();
    // The database is ready at the third probe after each start.
    let probe = "echo x >>/tmp/probes; test $(wc -l </tmp/probes) -ge 3 && touch /lab/ready";
    let more = json!({
        "healthcheck": {"test": probe, "interval": 1, "start_period": 100},
        "tmpfs": ["/tmp"],
    });
    node.define("my.dbms", service("", more));
    let more = json!({"after": [{"name": "my.dbms", "when": "healthy"}]});
    node.define("migrate", job("true", more));
    let script = "test -e /lab/ready && echo ready >>/lab/found || echo early >>/lab/found";
    node.define("app", service(script, json!({"after": ["migrate"]})));
    node.converge();
    node.sh("await test -s found
             systemctl stop tripleo_app tripleo_my.dbms.service
             rm ready found /usr/local/bin/container-manage");
    node.reboot();
    assert_eq!(node.sh("await test -s found; cat found"), "ready");

    // Outside a boot, a start waits for nothing.
    node.sh("systemctl stop tripleo_my.dbms.service
             systemctl restart tripleo_app");
}

/// A mount and a network that each come only when something waits for them.
const LATE_THINGS: &str = r#"
cd /etc/systemd/system
printf '[Unit]\nDefaultDependencies=no\nAfter=network-online.target\n' >'srv-my\x20nas.mount'
printf '[Mount]\nWhat=tmpfs\nWhere=/srv/my nas\nType=tmpfs\n' >>'srv-my\x20nas.mount'
printf '[Unit]\nBefore=network-online.target\n[Install]\nWantedBy=network-online.target\n' >test-link.service
printf '[Service]\nType=oneshot\nExecStart=/bin/touch /run/link/up\n' >>test-link.service
echo 'd /run/link' >/etc/tmpfiles.d/link.conf
mkdir -p /run/link '/srv/my nas'
systemctl enable test-link
"#;

fn a_boot_waits_for_a_mount_and_the_network(node: &Node) {
    node.never_reuse();
    node.sh(LATE_THINGS);
    let more = json!({"volumes": ["/srv/my nas:/data", "/run/link:/link"]});
    node.define("dbms", service("ls /link >/data/row", more));
    node.converge();
    node.reboot();
    node.sh("await 'grep -q up /srv/my*/row'
             mountpoint '/srv/my nas'
             umount -l '/srv/my nas'
             fails test -e '/srv/my nas/row'");
}

fn a_crash_loop_backs_off_is_seen_and_ends_by_itself(node: &Node) {
    let script = "cut -d. -f1 /proc/uptime >>/lab/starts; test ! -e /lab/broken || exit 1";
    node.define("dbms", service(script, json!({})));
    node.converge();
    node.sh("await test -s starts
             touch broken
             podman kill dbms
             await 'test $(wc -l <starts) -ge 7'");
    let last_pause = node.sh("echo $(( $(sed -n 7p starts) - $(sed -n 6p starts) ))");
    assert!(last_pause.parse::<u32>().unwrap() >= 5, "{last_pause}");
    let status = node.run("status");
    assert_eq!(status.entry("dbms")["problem"], "it keeps restarting");

    node.sh("rm broken
             await 'test $(wc -l <starts) -ge 8'
             await podman exec dbms true");
    node.sh("touch broken
             podman kill dbms
             await 'test $(systemctl show -P SubState tripleo_dbms) = start-pre'");
    node.apply("--settle 10").is(1, "dbms:start:failed");
    node.sh("systemctl stop tripleo_dbms");
    assert_eq!(node.holds(), "dbms:unit_stopped");
}

fn the_first_start_may_take_the_timeout(node: &Node) {
    node.define("slow", service("", json!({"timeout": "20m"})));
    let flags = json!({"TimeoutStartSec": "7", "StartLimitBurst": "2", "After": "other.service"});
    let more = json!({"timeout": "20m", "systemd_exec_flags": flags});
    node.define("own", service("", more));
    node.converge();
    let shown = node.sh("systemctl show -P TimeoutStartUSec tripleo_slow
                         systemctl show -P TimeoutStartUSec tripleo_own
                         systemctl show -P StartLimitBurst tripleo_own
                         systemctl show -P After tripleo_own | grep -o other.service
                         systemd-analyze verify tripleo_own.service 2>&1");
    assert_eq!(shown, "20min\n7s\n2\nother.service");
}

fn no_line_of_a_unit_reaches_a_stranger(node: &Node) {
    let script = "trap 'touch /hit' HUP TERM; while true; do sleep 3600 & wait; done";
    let id = node.sh(&format!(
        "podman run -d --name stranger --net none localhost/lab:1 sh -c \"{script}\""
    ));
    let name = &id[..4];
    let more = json!({"pre_stop_exec": ["sh", "-c", "touch /hit; echo \"$0\" >/lab/said", "a $b"]});
    node.define_id_like(
        name,
        service("trap 'touch /lab/reloaded' HUP; touch /lab/up", more),
    );
    node.converge();
    node.sh(&format!(
        "await test -e up
         systemctl reload tripleo_{name}
         await test -e reloaded
         systemctl restart tripleo_{name}
         test \"$(cat said)\" = 'a $b'"
    ));
    let before = node.identity("stranger");

    // Each command is run as systemd would run it, now that the name is the stranger's ID alone.
    node.sh(&format!(
        "systemctl stop tripleo_{name}
         podman rm {name}
         unit=/etc/systemd/system/test-commands.service
         printf '[Service]\\nType=oneshot\\n' >$unit
         sed -En 's/^Exec(Start|Reload|Stop|StopPost)=-?/ExecStart=-/p' \\
             /etc/systemd/system/tripleo_{name}.service >>$unit
         test $(grep -c ^ExecStart $unit) = 5
         systemctl start test-commands
         fails podman exec stranger test -e /hit"
    ));
    assert_eq!(node.identity("stranger"), before);
}
