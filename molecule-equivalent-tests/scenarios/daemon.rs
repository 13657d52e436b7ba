//! The daemon, under its own hardened unit.

use crate::harness::*;

scenarios![
    it_follows_files_heals_and_never_repeats_a_job,
    it_respects_every_kind_of_hold,
    it_tells_an_operators_stop_from_any_other,
    it_ignores_broken_files_and_tries_a_bad_update_once,
    it_heals_a_playbooks_step_and_only_reports_without_state,
    its_mode_says_how_far_it_goes on TRIXIE,
    what_comes_after_a_rolled_back_update_waits_for_it on TRIXIE,
    it_restarts_the_unhealthy_and_holds_the_flapping,
    its_watchdog_ends_only_a_stuck_daemon on TRIXIE,
    it_outlives_podman_and_the_bus_and_its_end_disturbs_nothing,
    it_does_not_race_the_shutdown_or_the_boot,
];

fn start(node: &Node, flags: &str) {
    node.sh(&format!(
        "cp /project/systemd/container-manage.service /etc/systemd/system
         mkdir -p /etc/container-manage metrics; rm -f metrics/*
         printf 'DIR=/lab/steps\\nOPTIONS=\"--settle 100ms {flags}\"\\nDAEMON_OPTIONS=\"--metrics-file /lab/metrics/m\"\\n' >/etc/container-manage/options.env
         systemctl restart container-manage; await test -e metrics/m"
    ));
}

const PASSES: &str = "$(sed -n 's/^container_manage_passes_total //p' /lab/metrics/m)";

/// Waits until a whole pass has begun and ended since now.
fn after_a_pass(node: &Node) {
    node.sh("for _ in 1 2; do rm -f metrics/m; systemctl reload container-manage; await test -e metrics/m; done");
}

fn await_version(node: &Node, name: &str, version: &str) {
    node.sh(&format!("await 'test $(podman exec {name} cat /version) = {version} && ! podman container exists {name}.cm-old && systemctl is-active tripleo_{name}'"));
}

fn journal(node: &Node) -> String {
    node.sh("journalctl --sync; journalctl -o cat _SYSTEMD_INVOCATION_ID=$(systemctl show -P InvocationID container-manage)")
}

fn version(number: u32, more: Json) -> Json {
    service(
        "",
        merged(json!({"image": format!("localhost/lab:{number}")}), more),
    )
}

fn it_follows_files_heals_and_never_repeats_a_job(node: &Node) {
    node.define("db", version(1, json!({"recreate": true})));
    node.define(
        "always",
        job("echo x >>/lab/runs", json!({"run": "always"})),
    );
    node.define(
        "removed",
        job("echo x >>/lab/runs", json!({"remove": true})),
    );
    node.define(
        "failing",
        job("echo x >>/lab/runs; exit 1", json!({"detach": true})),
    );
    start(node, "");
    await_version(node, "db", "1");
    node.define("db", version(2, json!({"recreate": true})));
    node.define("step_2/web", version(1, json!({})));
    await_version(node, "db", "2");
    await_version(node, "web", "1");
    node.sh("podman rm -f db always");
    await_version(node, "db", "2");
    after_a_pass(node);
    let before = node.identity("db web");
    after_a_pass(node);
    assert_eq!(
        (node.identity("db web"), node.sh("wc -l <runs")),
        (before, "3".to_owned())
    );
    node.sh("journalctl -o cat CONTAINER_NAME=db ACTION=replace RESULT=ok | grep 'image changed'; container-manage history db | grep daemon");
    assert_contains(
        node.sh("systemctl show -P StatusText container-manage"),
        "2 of 2 services running",
    );

    node.sh("gone=$(date +%s%3N); mv steps/step_1/{db,renamed}.json; await podman container exists renamed
             fails podman container exists db; test $(($(date +%s%3N) - gone)) -ge 5000");
}

fn it_respects_every_kind_of_hold(node: &Node) {
    let names = [
        "deleted",
        "disabled",
        "hotfixed",
        "paused",
        "removed",
        "stopped",
        "stopped_by_hand",
    ];
    names
        .iter()
        .for_each(|name| node.define(name, version(1, json!({}))));
    node.define("stopped_by_hand", service("trap 'exit 1' TERM", json!({})));
    node.converge();
    start(node, "");
    node.sh("container-manage apply steps --settle 0 --override hotfixed.image=localhost/lab:2
             container-manage stop stopped; container-manage remove removed; systemctl stop tripleo_stopped_by_hand
             podman pause paused; systemctl disable --now tripleo_disabled; rm /etc/systemd/system/tripleo_deleted.service");
    after_a_pass(node);
    let holds = || {
        node.sh(
            "container-manage status --json | jq -r '.containers[] | .hold // \"none\"' | xargs",
        )
    };
    assert_eq!(
        holds(),
        "unit_deleted unit_disabled overridden container_paused removed stopped unit_stopped"
    );
    assert_eq!(
        node.sh(
            "podman ps --filter status=running --format '{{.Names}} {{.Image}}' | sort | xargs"
        ),
        "deleted localhost/lab:1 hotfixed localhost/lab:2"
    );
    node.sh("podman rm -f hotfixed");
    await_version(node, "hotfixed", "2");

    node.define("stopped", version(2, json!({})));
    await_version(node, "stopped", "2");
    node.sh("container-manage pause");
    node.define("stopped", version(1, json!({})));
    after_a_pass(node);
    assert_eq!(
        node.sh("podman exec stopped cat /version; systemctl show -P StatusText container-manage | grep -o paused"),
        "2\npaused"
    );
    node.sh("container-manage resume");
    await_version(node, "stopped", "1");
    node.converge();
    assert_eq!(holds(), "none none none none none none none");
}

fn it_ignores_broken_files_and_tries_a_bad_update_once(node: &Node) {
    let whole = "image: localhost/lab:1\nrestart: always\nnet: host\nstop_grace_period: 0\ncommand: sleep 3600\n";
    node.write("steps/step_1/db.yml", &format!("{whole}user: nobody\n"));
    start(node, "--settle 3");
    await_version(node, "db", "1");
    let before = node.identity("db");
    node.write("steps/step_1/db.yml", "image: [");
    node.define("new", job("true", json!({})));
    after_a_pass(node);
    assert_contains(journal(node), "db.yml:");
    node.assert_holds("db", "db");

    // The first half is a valid definition by itself.
    node.write("half", whole);
    node.sh("systemd-run -q --unit test-writer sh -c 'cd /lab; (cat half; touch begun; until [ -e go ]; do sleep 0.1; done; echo user: nobody) >steps/step_1/db.yml'
             await test -e begun");
    after_a_pass(node);
    node.sh("fails podman container exists new; touch go; await podman container exists new");
    assert_eq!(node.identity("db"), before);

    node.write("steps/step_1/db.yml", &whole.replace("sleep 3600", "false"));
    node.sh("await 'container-manage history db | grep rolled_back'");
    after_a_pass(node);
    for command in ["stop", "start"] {
        node.sh(&format!("container-manage {command} db"));
        after_a_pass(node);
    }
    assert_eq!(
        node.sh("container-manage history db | grep -c replace"),
        "1"
    );
    node.sh("podman rm -f db");
    await_version(node, "db", "1");
    assert_eq!(node.inspect("db")["Config"]["User"], "nobody");
}

fn it_heals_a_playbooks_step_and_only_reports_without_state(node: &Node) {
    node.sh("podman tag localhost/lab:1 localhost/healed");
    node.define("db", service("", json!({"image": "localhost/healed"})));
    node.write(
        "args",
        r#"{"config_dir": "/lab/steps/step_1", "config_id": "mine", "log_path": "/lab/logs"}"#,
    );
    node.sh("container-manage module args; podman tag localhost/lab:2 localhost/healed");
    node.define("db", version(2, json!({})));
    node.define("step_2/early", job("true", json!({})));
    start(node, "");
    assert_contains(journal(node), "db: drift, to replace");
    node.sh("podman rm -f db");
    await_version(node, "db", "1");
    node.assert_holds("db", "db");
    node.write(
        "args",
        r#"{"config_dir": "/lab/steps/step_1", "state": "restarted"}"#,
    );
    node.sh("container-manage module args | jq -e .changed");
    assert_eq!(
        node.inspect("db")["HostConfig"]["LogConfig"]["Path"],
        "/lab/logs/db.log"
    );

    let before = node.identity("db");
    node.sh("systemctl stop container-manage; rm -r /var/lib/container-manage; podman untag localhost/lab:2 localhost/healed");
    start(node, "--mode converge --take-over");
    assert_contains(journal(node), "until one `apply`");
    assert_eq!(node.identity("db"), before);
}

fn its_mode_says_how_far_it_goes(node: &Node) {
    node.define("db", version(1, json!({})));
    node.converge();
    node.define("db", version(2, json!({})));
    node.sh("podman rm -f db; await systemctl is-failed tripleo_db");
    start(node, "--mode report");
    after_a_pass(node);
    assert_contains(journal(node), "db: drift");
    node.sh("fails podman container exists db");
    start(node, "--mode heal");
    after_a_pass(node);
    assert_eq!(node.sh("podman exec db cat /version"), "1");
    start(node, "--mode converge");
    await_version(node, "db", "2");

    node.sh("systemctl stop container-manage");
    node.define("step_1/other", job("true", json!({})));
    node.undefine("db");
    node.apply("--no-clean-orphans").is(0, "other:run");
    node.define("new", job("true", json!({})));
    start(node, "");
    after_a_pass(node);
    assert_contains(journal(node), "`apply` was given other options");
    node.assert_holds("db other", "db");
}

fn its_watchdog_ends_only_a_stuck_daemon(node: &Node) {
    node.define(
        "slow",
        job(
            "touch /lab/began; until [ -e /lab/go ]; do sleep 0.1; done",
            json!({}),
        ),
    );
    // The first pass lasts until the job ends, and the watchdog is fed meanwhile.
    node.sh("sed 's,^WatchdogSec=.*,WatchdogSec=9\\nWatchdogSignal=KILL,; s,DIR=/etc/.*,DIR=/lab/steps,' \\
                 /project/systemd/container-manage.service >/etc/systemd/system/container-manage.service
             show() { systemctl show -P $1 container-manage; }
             systemctl start container-manage; await test -e began; show StatusText | grep 'busy: run slow'; fed=$(show WatchdogTimestampMonotonic)
             await 'test $(show WatchdogTimestampMonotonic) -gt $fed'; test $(show NRestarts) = 0
             kill -STOP $(show MainPID); await 'test $(show NRestarts) = 1'; touch go
             await 'show StatusText | grep services.running'");
}

fn it_restarts_the_unhealthy_and_holds_the_flapping(node: &Node) {
    let healthcheck = json!({"test": "test ! -e /tmp/sick", "interval": 1, "retries": 1});
    node.define(
        "restarted",
        service(
            "rm -f /tmp/sick",
            json!({"healthcheck": healthcheck, "on_unhealthy": "restart"}),
        ),
    );
    node.define("reported", service("", json!({"healthcheck": healthcheck})));
    node.define(
        "flapping",
        service("", json!({"watch": ["/lab/watched/file"]})),
    );
    node.write("watched/file", "0");
    node.apply("--wait healthy")
        .is(0, "flapping:create reported:create restarted:create");
    start(node, "");
    let before = node.identity("reported");
    node.sh("podman exec reported touch /tmp/sick; podman exec restarted touch /tmp/sick
             await 'container-manage history restarted | grep unhealthy'; await 'grep -q unhealthy.name=.reported.*1$ metrics/m'");
    assert_contains(journal(node), "reported: it is unhealthy");
    assert_eq!(node.identity("reported"), before);

    // Routine probes wake nothing: there comes a time of several probes with no pass.
    let probes = "$(journalctl -o cat PODMAN_EVENT=health_status | wc -l)";
    node.sh(&format!("quiet() {{ before={PASSES}; goal=$(({probes} + 6)); until [ {probes} -ge $goal ]; do sleep 0.2; done; test {PASSES} = $before; }}; await quiet"));
    for round in 1..=3 {
        node.sh(&format!(
            "echo {round} >watched/file; await 'test $(container-manage history flapping | grep -c replace) = {round}'"
        ));
    }
    node.write("watched/file", "4");
    after_a_pass(node);
    assert_eq!(
        node.sh("container-manage history flapping | grep -c replace"),
        "3"
    );
    assert_eq!(node.run("status").entry("flapping")["hold"], "flapping");
}

fn it_outlives_podman_and_the_bus_and_its_end_disturbs_nothing(node: &Node) {
    node.never_reuse();
    node.define("db", version(1, json!({})));
    node.define("detached", version(1, json!({"restart": "no"})));
    start(node, "--interval 1h");
    await_version(node, "db", "1");
    let pid = node.sh("systemctl show -P MainPID container-manage");
    node.sh("systemctl stop podman.socket podman.service; systemctl restart dbus; await systemctl is-active podman.socket; podman rm -f db");
    await_version(node, "db", "1");
    assert_eq!(node.sh("systemctl show -P MainPID container-manage"), pid);

    let before = node.identity("db detached");
    node.sh(&format!(
        "test \"$(cat /sys/fs/cgroup/system.slice/container-manage.service/cgroup.procs)\" = {pid}
         systemctl kill -s KILL container-manage; await 'systemctl is-active container-manage && test $(systemctl show -P MainPID container-manage) != {pid}'
         cp --remove-destination /build/container-manage /usr/local/bin; systemctl restart container-manage"
    ));
    after_a_pass(node);
    assert_eq!(
        node.sh("systemctl stop container-manage; systemctl show -P Result container-manage"),
        "success"
    );
    assert_eq!(node.identity("db detached"), before);
}

fn it_does_not_race_the_shutdown_or_the_boot(node: &Node) {
    node.sh("printf '[Service]\\nType=oneshot\\nRemainAfterExit=yes\\nExecStart=/bin/true\\n' >/etc/systemd/system/test-slow.service");
    node.define(
        "db",
        service("echo x >>/lab/starts", json!({"depends_on": ["test-slow"]})),
    );
    start(node, "");
    await_version(node, "db", "1");
    // The boot goes on only once the daemon has seen it under way.
    node.write(
        "slow",
        "until systemctl show -P StatusText container-manage | grep 'system is starting'; do sleep 0.1; done",
    );
    node.sh("sed -i 's,/bin/true,/bin/sh /lab/slow,' /etc/systemd/system/test-slow.service; systemctl enable container-manage");
    // The shutdown stops the service while the daemon still runs, and goes on once the daemon has noticed.
    node.write("linger", "until grep -aq 'system is stopping' /lab/told; do systemctl show -P StatusText container-manage >/lab/told; sleep 0.1; done");
    node.sh("systemd-run -q --unit test-linger -p After=container-manage.service -p Before=tripleo_db.service -p RemainAfterExit=yes \
                 -p 'ExecStop=/bin/sh /lab/linger' true");
    node.control("reboot", &[]);
    node.sh("grep 'system is stopping' told");
    after_a_pass(node);
    assert_eq!(
        node.sh("wc -l <starts; container-manage history --json | jq '.history | length'"),
        "2\n1"
    );
}

fn what_comes_after_a_rolled_back_update_waits_for_it(node: &Node) {
    let define = |round: u32, db: &str| {
        node.define("db", service(db, json!({})));
        node.define(
            "migrate",
            job(&format!("echo {round} >>/lab/ran"), json!({"after": "db"})),
        );
        node.define(
            "later",
            job(
                &format!("echo {round} >>/lab/ran"),
                json!({"start_order": 1}),
            ),
        );
        node.define("step_2/app", version(round, json!({})));
    };
    define(1, "");
    node.converge();
    define(2, "exit 1");
    start(node, "--settle 3");
    node.sh("container-manage history db | grep rolled_back");
    for command in ["stop", "start"] {
        node.sh(&format!("container-manage {command} db"));
        after_a_pass(node);
    }
    node.sh("podman rm -f app");
    await_version(node, "app", "1");
    assert_eq!(node.sh("xargs <ran"), "1 1");
    define(2, "");
    await_version(node, "app", "2");
    assert!(node.run("status").entry("db")["hold"].is_null());

    node.sh("container-manage stop db");
    node.define("migrate", job("echo 3 >>/lab/ran", json!({"after": "db"})));
    after_a_pass(node);
    assert_eq!(node.sh("xargs <ran"), "1 1 2 2");
    node.sh("systemctl start tripleo_db; await grep 3 ran; podman rm -f db");
    await_version(node, "db", "1");
}

fn it_tells_an_operators_stop_from_any_other(node: &Node) {
    let unlimited = json!({"systemd_exec_flags": {"StartLimitInterval": "0"}});
    node.define(
        "crashed",
        service("trap 'exit 1' TERM; echo x >>/lab/starts", unlimited),
    );
    node.define(
        "limited",
        service(
            "",
            json!({"systemd_exec_flags": {"StartLimitBurst": "1", "StartLimitInterval": "1h"}}),
        ),
    );
    node.define(
        "mounted",
        service(
            "",
            json!({"volumes": ["/lab/mnt:/mnt"], "systemd_exec_flags": {"RestartSec": "1h"}}),
        ),
    );
    node.sh("mkdir mnt");
    node.converge();
    node.sh("for n in 1 2 3 4; do await test '$(wc -l <starts)' = $n; await systemctl is-active tripleo_crashed; podman kill crashed; done
             await test '$(wc -l <starts)' = 5; await systemctl is-active tripleo_crashed; systemctl stop tripleo_crashed
             await fails systemctl restart tripleo_limited; podman rm -f mounted; rmdir mnt");
    node.define("unborn", service("", json!({})));
    node.sh(
        "CONTAINER_MANAGE_FAILPOINT=kill:3 fails container-manage apply steps --pattern unborn
             podman container exists unborn; fails systemctl is-active tripleo_unborn",
    );
    start(node, "--mode heal");
    node.sh("container-manage history mounted | grep 'mnt does not exist'; mkdir mnt");
    after_a_pass(node);
    node.identity("limited mounted unborn");
    assert_eq!(node.run("status").entry("crashed")["hold"], "unit_stopped");
}
