//! The daemon, under its own hardened unit.

use crate::harness::*;

pub const SCENARIOS: &[Scenario] = &[
    scenario!(it_follows_files_heals_and_never_repeats_a_job).quick_on(Bookworm),
    scenario!(it_respects_every_kind_of_hold),
    scenario!(it_tells_an_operators_stop_from_any_other),
    scenario!(it_ignores_broken_files_and_tries_a_bad_update_once).quick_on(Bookworm),
    scenario!(it_heals_a_playbooks_step_and_only_reports_without_state),
    scenario!(its_mode_says_how_far_it_goes),
    scenario!(what_comes_after_a_rolled_back_update_waits_for_it),
    scenario!(it_restarts_the_unhealthy_and_holds_the_flapping),
    scenario!(its_watchdog_ends_only_a_stuck_daemon).root_only(),
    scenario!(it_outlives_podman_and_the_bus_and_its_end_disturbs_nothing).root_only(),
    scenario!(it_does_not_race_the_shutdown_or_the_boot).root_only(),
];

fn it_follows_files_heals_and_never_repeats_a_job(node: &Node) {
    node.define("dbms", version(1, json!({"recreate": true})));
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
    node.start_daemon("");
    node.await_version("dbms", "1");
    node.define("dbms", version(2, json!({"recreate": true})));
    node.define("step_2/web", version(1, json!({})));
    node.await_version("dbms", "2");
    node.await_version("web", "1");
    node.sh("podman rm -f dbms always");
    node.await_version("dbms", "2");
    node.await_pass();
    let before = node.identity("dbms web");
    node.await_pass();
    assert_eq!(node.identity("dbms web"), before);
    assert_eq!(node.sh("wc -l <runs"), "3");
    node.sh(
        "journalctl -o cat CONTAINER_NAME=dbms ACTION=replace RESULT=ok | grep 'image changed'
         container-manage history dbms | grep daemon",
    );
    assert_contains(
        node.sh("systemctl show -P StatusText container-manage"),
        "2 of 2 services running",
    );

    node.sh("gone=$(date +%s%3N)
             mv steps/step_1/{dbms,renamed}.json
             await podman container exists renamed
             fails podman container exists dbms
             test $(($(date +%s%3N) - gone)) -ge 5000");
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
    for name in names {
        node.define(name, version(1, json!({})));
    }
    node.define("stopped_by_hand", service("trap 'exit 1' TERM", json!({})));
    node.converge();
    node.start_daemon("");
    node.sh(
        "container-manage apply steps --settle 0 --override hotfixed.image=localhost/lab:2
         container-manage stop stopped
         container-manage remove removed
         systemctl stop tripleo_stopped_by_hand
         podman pause paused
         systemctl disable --now tripleo_disabled
         rm $UNITS/tripleo_deleted.service",
    );
    node.await_pass();

    assert_eq!(
        node.holds(),
        "deleted:unit_deleted disabled:unit_disabled hotfixed:overridden paused:container_paused \
         removed:removed stopped:stopped stopped_by_hand:unit_stopped"
    );
    assert_eq!(
        node.sh(
            "podman ps --filter status=running --format '{{.Names}} {{.Image}}' | sort | xargs"
        ),
        "deleted localhost/lab:1 hotfixed localhost/lab:2"
    );
    node.sh("podman rm -f hotfixed");
    node.await_version("hotfixed", "2");

    node.define("stopped", version(2, json!({})));
    node.await_version("stopped", "2");
    node.sh("container-manage pause");
    node.define("stopped", version(1, json!({})));
    node.await_pass();
    assert_eq!(node.version_of("stopped"), "2");
    assert_contains(
        node.sh("systemctl show -P StatusText container-manage"),
        "paused",
    );
    node.sh("container-manage resume");
    node.await_version("stopped", "1");
    node.converge();
    assert_eq!(node.holds(), "");
    assert_eq!(node.run("status").entries().len(), names.len());
}

fn it_ignores_broken_files_and_tries_a_bad_update_once(node: &Node) {
    let whole = "image: localhost/lab:1\n\
                 restart: always\n\
                 net: host\n\
                 stop_grace_period: 0\n\
                 command: sleep 3600\n";
    node.write("steps/step_1/dbms.yml", &format!("{whole}user: nobody\n"));
    node.start_daemon("--settle 3");
    node.await_version("dbms", "1");
    let before = node.identity("dbms");
    node.write("steps/step_1/dbms.yml", "image: [");
    node.define("new", job("true", json!({})));
    node.await_pass();
    assert_contains(node.daemon_log(), "dbms.yml:");
    node.assert_only("dbms", "dbms");

    // The first half is a valid definition by itself.
    node.write("half", whole);
    let script = "exec >/lab/steps/step_1/dbms.yml
                  cat /lab/half
                  touch /lab/begun
                  until [ -e /lab/go ]; do sleep 0.1; done
                  echo user: nobody";
    node.write("writer", script);
    node.sh("systemd-run -q --unit test-writer sh /lab/writer
             await test -e begun");
    node.await_pass();
    node.sh("fails podman container exists new
             touch go
             await podman container exists new");
    assert_eq!(node.identity("dbms"), before);

    node.write(
        "steps/step_1/dbms.yml",
        &whole.replace("sleep 3600", "false"),
    );
    node.sh("await 'container-manage history dbms | grep rolled_back'");
    node.await_pass();
    for command in ["stop", "start"] {
        node.sh(&format!("container-manage {command} dbms"));
        node.await_pass();
    }
    assert_eq!(
        node.sh("container-manage history dbms | grep -c replace"),
        "1"
    );
    node.sh("podman rm -f dbms");
    node.await_version("dbms", "1");
    assert_eq!(node.inspect("dbms")["Config"]["User"], "nobody");
}

fn it_heals_a_playbooks_step_and_only_reports_without_state(node: &Node) {
    node.sh("podman tag localhost/lab:1 localhost/healed");
    node.define("dbms", service("", json!({"image": "localhost/healed"})));
    node.write(
        "args",
        r#"{"config_dir": "/lab/steps/step_1", "config_id": "mine", "log_path": "/lab/logs"}"#,
    );
    node.sh("container-manage module args
             podman tag localhost/lab:2 localhost/healed");
    node.define("dbms", version(2, json!({})));
    node.define("step_2/early", job("true", json!({})));
    node.start_daemon("");
    assert_contains(node.daemon_log(), "dbms: drift, to replace");
    node.sh("podman rm -f dbms");
    node.await_version("dbms", "1");
    node.assert_only("dbms", "dbms");
    node.write(
        "args",
        r#"{"config_dir": "/lab/steps/step_1", "state": "restarted"}"#,
    );
    node.sh("container-manage module args | jq -e .changed");
    assert_eq!(
        node.inspect("dbms")["HostConfig"]["LogConfig"]["Path"],
        "/lab/logs/dbms.log"
    );

    let before = node.identity("dbms");
    node.sh("systemctl stop container-manage
             rm -r $STATE
             podman untag localhost/lab:2 localhost/healed");
    node.start_daemon("--mode converge --take-over");
    assert_contains(node.daemon_log(), "until one `apply`");
    assert_eq!(node.identity("dbms"), before);
}

fn its_mode_says_how_far_it_goes(node: &Node) {
    node.define("dbms", version(1, json!({})));
    node.converge();
    node.define("dbms", version(2, json!({})));
    node.sh("podman rm -f dbms
             await 'test $(systemctl show -P NRestarts tripleo_dbms) -gt 0'");
    node.start_daemon("--mode report");
    node.await_pass();
    assert_contains(node.daemon_log(), "dbms: drift");
    node.sh("fails podman container exists dbms");
    node.start_daemon("--mode heal");
    node.await_pass();
    assert_eq!(node.version_of("dbms"), "1");
    node.start_daemon("--mode converge");
    node.await_version("dbms", "2");

    node.sh("systemctl stop container-manage");
    node.define("step_1/other", job("true", json!({})));
    node.undefine("dbms");
    node.apply("--no-clean-orphans").is(0, "other:run");
    node.define("new", job("true", json!({})));
    node.start_daemon("--flavor tripleo");
    node.await_pass();
    assert_contains(node.daemon_log(), "`apply` was given other options");
    node.assert_only("dbms other", "dbms");
}

fn its_watchdog_ends_only_a_stuck_daemon(node: &Node) {
    let script = "touch /lab/began
                  until [ -e /lab/go ]; do sleep 0.1; done";
    node.define("slow", job(script, json!({})));
    // The first pass lasts until the job ends, and the watchdog is fed meanwhile.
    node.sh(
        "sed -e 's,^WatchdogSec=.*,WatchdogSec=9\\nWatchdogSignal=KILL,' \
             -e 's,DIR=/etc/.*,DIR=/lab/steps,' /project/systemd/container-manage.service \
             >$UNITS/container-manage.service
         show() {
             systemctl show -P $1 container-manage
         }
         systemctl start container-manage
         await test -e began
         show StatusText | grep 'busy: run slow'
         fed=$(show WatchdogTimestampMonotonic)
         await 'test $(show WatchdogTimestampMonotonic) -gt $fed'
         test $(show NRestarts) = 0
         kill -STOP $(show MainPID)
         await 'test $(show NRestarts) = 1'
         touch go
         await 'show StatusText | grep services.running'",
    );
}

fn it_restarts_the_unhealthy_and_holds_the_flapping(node: &Node) {
    let healthcheck = json!({"test": "test ! -e /tmp/sick", "interval": 1, "retries": 1});
    let more = json!({"healthcheck": healthcheck, "on_unhealthy": "restart"});
    node.define("restarted", service("rm -f /tmp/sick", more));
    node.define("reported", service("", json!({"healthcheck": healthcheck})));
    node.define(
        "flapping",
        service("", json!({"watch": ["/lab/watched/file"]})),
    );
    node.write("watched/file", "0");
    node.apply("--wait healthy")
        .is(0, "flapping:create reported:create restarted:create");
    node.start_daemon("");
    let before = node.identity("reported");
    node.sh("podman exec reported touch /tmp/sick
             podman exec restarted touch /tmp/sick
             await 'container-manage history restarted | grep unhealthy'
             await 'grep -q unhealthy.name=.reported.*1$ metrics/m'");
    assert_contains(node.daemon_log(), "reported: it is unhealthy");
    assert_eq!(node.identity("reported"), before);

    // Routine probes wake nothing: there comes a time of several probes with no pass.
    node.sh("passes() {
             sed -n 's/^container_manage_passes_total //p' metrics/m
         }
         probes() {
             journalctl -o cat PODMAN_EVENT=health_status | wc -l
         }
         quiet() {
             before=$(passes)
             goal=$(($(probes) + 6))
             until [ $(probes) -ge $goal ]; do sleep 0.2; done
             test $(passes) = $before
         }
         await quiet");
    for round in 1..=3 {
        node.sh(&format!(
            "echo {round} >watched/file
             await 'test $(container-manage history flapping | grep -c replace) = {round}'"
        ));
    }
    node.write("watched/file", "4");
    node.await_pass();
    assert_eq!(
        node.sh("container-manage history flapping | grep -c replace"),
        "3"
    );
    assert_eq!(node.run("status").entry("flapping")["hold"], "flapping");
}

fn it_outlives_podman_and_the_bus_and_its_end_disturbs_nothing(node: &Node) {
    node.never_reuse();
    node.define("dbms", version(1, json!({})));
    node.define("detached", version(1, json!({"restart": "no"})));
    node.start_daemon("--interval 1h");
    node.await_version("dbms", "1");
    let pid = node.sh("systemctl show -P MainPID container-manage");
    node.sh("systemctl stop podman.socket podman.service
             systemctl restart dbus
             await systemctl is-active podman.socket
             podman rm -f dbms");
    node.await_version("dbms", "1");
    assert_eq!(node.sh("systemctl show -P MainPID container-manage"), pid);

    let before = node.identity("dbms detached");
    let processes = "/sys/fs/cgroup/system.slice/container-manage.service/cgroup.procs";
    assert_eq!(node.sh(&format!("cat {processes}")), pid);
    node.sh(&format!(
        "systemctl kill -s KILL container-manage
         await 'systemctl is-active container-manage &&
             test $(systemctl show -P MainPID container-manage) != {pid}'
         cp --remove-destination /build/container-manage /usr/local/bin
         systemctl restart container-manage"
    ));
    node.await_pass();
    node.sh("systemctl stop container-manage");
    assert_eq!(
        node.sh("systemctl show -P Result container-manage"),
        "success"
    );
    assert_eq!(node.identity("dbms detached"), before);
}

fn it_does_not_race_the_shutdown_or_the_boot(node: &Node) {
    node.sh(
        "printf '[Service]\\nType=oneshot\\nRemainAfterExit=yes\\nExecStart=/bin/true\\n' \
             >$UNITS/test-slow.service",
    );
    node.define(
        "dbms",
        service("echo x >>/lab/starts", json!({"depends_on": ["test-slow"]})),
    );
    node.start_daemon("");
    node.await_version("dbms", "1");
    // The boot goes on only once the daemon has seen it under way.
    let script = "until systemctl show -P StatusText container-manage |
                      grep 'system is starting'; do
                      sleep 0.1
                  done";
    node.write("slow", script);
    node.sh(
        "sed -i 's,/bin/true,/bin/sh /lab/slow,' $UNITS/test-slow.service
         systemctl enable container-manage",
    );
    // The shutdown stops the service while the daemon runs, and goes on once that has noticed.
    let script = "until grep -aq 'system is stopping' /lab/told; do
                      systemctl show -P StatusText container-manage >/lab/told
                      sleep 0.1
                  done";
    node.write("linger", script);
    node.sh(
        "systemd-run -q --unit test-linger -p After=container-manage.service \
             -p Before=tripleo_dbms.service -p RemainAfterExit=yes \
             -p 'ExecStop=/bin/sh /lab/linger' true",
    );
    node.reboot();
    node.sh("grep 'system is stopping' told");
    node.await_pass();
    assert_eq!(node.sh("wc -l <starts"), "2");
    let history = node.run("history").json;
    assert_eq!(history["history"].as_array().unwrap().len(), 1);
}

/// Defines `dbms`, and three entries that come after it: by an edge, by order and by step.
fn define_round(node: &Node, round: u32, db_script: &str) {
    let log_round = format!("echo {round} >>/lab/ran");
    node.define("dbms", service(db_script, json!({})));
    node.define("migrate", job(&log_round, json!({"after": "dbms"})));
    node.define("later", job(&log_round, json!({"start_order": 1})));
    node.define("step_2/app", version(round, json!({})));
}

fn what_comes_after_a_rolled_back_update_waits_for_it(node: &Node) {
    define_round(node, 1, "");
    node.converge();
    define_round(node, 2, "exit 1");
    node.start_daemon("--settle 3");
    node.sh("container-manage history dbms | grep rolled_back");
    for command in ["stop", "start"] {
        node.sh(&format!("container-manage {command} dbms"));
        node.await_pass();
    }
    node.sh("podman rm -f app");
    node.await_version("app", "1");
    assert_eq!(node.sh("xargs <ran"), "1 1");
    define_round(node, 2, "");
    node.await_version("app", "2");
    assert!(node.run("status").entry("dbms")["hold"].is_null());

    node.sh("container-manage stop dbms");
    node.define(
        "migrate",
        job("echo 3 >>/lab/ran", json!({"after": "dbms"})),
    );
    node.await_pass();
    assert_eq!(node.sh("xargs <ran"), "1 1 2 2");
    node.sh("systemctl start tripleo_dbms
             await grep 3 ran
             podman rm -f dbms");
    node.await_version("dbms", "1");
}

/// Leaves a new service as a run would that was killed just before it started the unit.
fn deploy_all_but_the_start(node: &Node, name: &str) {
    let blocker = "[Service]\n\
                   Type=oneshot\n\
                   ExecStart=/bin/sh -c 'until [ -e /lab/unblocked ]; do sleep 0.1; done'\n";
    node.write("test-blocker.service", blocker);
    node.sh("cp test-blocker.service $UNITS");
    node.define(name, service("", json!({"depends_on": ["test-blocker"]})));
    let apply = node.spawn(&format!("apply steps --pattern {name}"));
    let start_job = format!("systemctl show -P Job tripleo_{name}");
    node.sh(&format!("await '{start_job} | grep .'"));
    apply.kill();
    node.sh(&format!(
        "systemctl cancel $({start_job})
         touch unblocked
         podman container exists {name}
         fails systemctl is-active tripleo_{name}"
    ));
}

fn it_tells_an_operators_stop_from_any_other(node: &Node) {
    node.define(
        "crashed",
        service("trap 'exit 1' TERM; echo x >>/lab/starts", json!({})),
    );
    let more = json!({"systemd_exec_flags": {"StartLimitBurst": "1", "StartLimitInterval": "1h"}});
    node.define("limited", service("", more));
    let more = json!({"volumes": ["/lab/mnt:/mnt"], "systemd_exec_flags": {"RestartSec": "1h"}});
    node.define("mounted", service("", more));
    node.sh("mkdir mnt");
    node.converge();
    node.sh("for n in 1 2 3 4; do
                 await test '$(wc -l <starts)' = $n
                 await systemctl is-active tripleo_crashed
                 podman kill crashed
             done
             await test '$(wc -l <starts)' = 5
             await systemctl is-active tripleo_crashed
             systemctl stop tripleo_crashed
             await fails systemctl restart tripleo_limited
             podman rm -f mounted
             rmdir mnt");
    deploy_all_but_the_start(node, "unborn");
    node.start_daemon("--mode heal");
    node.sh(
        "container-manage history mounted | grep 'mnt does not exist'
         mkdir mnt",
    );
    node.await_pass();
    node.assert_running("limited mounted unborn");
    assert_eq!(node.run("status").entry("crashed")["hold"], "unit_stopped");
}
