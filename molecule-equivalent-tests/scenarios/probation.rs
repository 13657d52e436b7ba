//! Updates that fail after their gates, and runs that are killed with nobody to run the next.

use super::interruption::sweep;
use crate::harness::load::install_stand_ins;
use crate::harness::*;

pub const SCENARIOS: &[Scenario] = &[
    scenario!(bad_releases_of_a_real_server_end_on_the_last_good_one).root_only(),
    scenario!(the_default_catches_a_death_after_three_seconds).quick_on(Bookworm),
    scenario!(a_quadlet_is_on_probation_too).only_on(Trixie),
    scenario!(a_killed_run_leaves_nothing_down)
        .quick_on(Trixie)
        .needs(Need::Failpoints),
    scenario!(a_program_that_has_been_upgraded_still_has_a_guard).needs(Need::Failpoints),
    scenario!(a_run_killed_at_every_operation_leaves_nothing_down)
        .needs(Need::Failpoints)
        .root_only(),
    scenario!(a_stop_that_outlives_its_run_leaves_nothing_down),
    scenario!(later_services_go_back_after_a_signal_too),
    scenario!(a_quadlet_goes_back_on_a_full_disk)
        .only_on(Trixie)
        .root_only(),
    scenario!(what_a_killed_run_has_left_is_no_release),
    scenario!(a_crash_before_the_guard_looks_counts),
    scenario!(a_failed_versions_own_volume_waits_for_the_next_try),
    scenario!(an_update_that_its_guard_finishes_has_its_inputs_stored),
    scenario!(a_unit_that_never_started_it_is_no_way_back),
    scenario!(the_daemon_tries_each_new_value_of_a_secret),
    scenario!(a_probe_that_never_passes_fails_a_probation_without_a_health_gate),
    scenario!(a_handlers_restart_begins_a_probation_anew),
    scenario!(a_guest_that_may_not_go_back_does_not_keep_its_owner_from_it),
    scenario!(a_watched_directory_goes_back_without_the_data_in_it),
    scenario!(a_probe_that_podman_runs_seldom_is_asked_at_the_end),
    scenario!(a_volume_that_a_rollback_drops_returns_with_its_path),
    scenario!(the_report_says_whether_the_old_version_is_well),
    scenario!(a_rollback_fails_if_the_old_version_is_unwell_too),
    scenario!(a_rollback_does_not_cross_a_version_that_forbade_it),
    scenario!(a_stop_in_probation_is_told_of),
    scenario!(an_unfinished_migration_does_not_go_back),
    scenario!(a_rotation_that_is_cut_short_goes_back),
    scenario!(a_removal_or_a_late_key_does_not_let_a_migration_go_back),
    scenario!(a_rollback_fails_if_what_it_makes_again_dies),
];

/// `apply`, with the real default of probation.
fn apply_by_default(node: &Node) -> Report {
    Report::parse(
        &node.attempt("env -u CONTAINER_MANAGE_PROBATION container-manage apply steps --json"),
    )
}

/// PHP's server, whose page says `release`, and which runs `script` beside it.
fn php(release: &str, script: &str) -> Json {
    let script =
        format!("echo starting-$0; echo $0 >/tmp/index.php; php -S 0.0.0.0:80 -t /tmp & {script}");
    json!({
        "image": "docker.io/library/adminer:5",
        "command": ["bash", "-c", script, release],
        "stop_signal": "SIGKILL",
        "net": "lan",
        "restart": "always",
        "healthcheck": {"test": "php -r 'exit(file_get_contents(\"http://127.0.0.1/\") ? 0 : 1);'", "interval": 1, "retries": 2},
    })
}

fn bad_releases_of_a_real_server_end_on_the_last_good_one(node: &Node) {
    node.never_reuse();
    install_stand_ins(node);
    node.alert_in("steps", "flavor: plain");
    node.define("lan", json!({"kind": "network"}));
    node.define("app", php("first", "wait"));
    // nginx resolves the name once.
    node.write(
        "nginx.conf",
        "events {} http { server { location / { proxy_pass http://app; } } }",
    );
    node.define(
        "proxy",
        json!({
            "image": "docker.io/library/nginx:stable",
            "command": ["nginx", "-c", "/lab/nginx.conf", "-g", "daemon off;"],
            "volumes": ["/lab:/lab"], "net": "lan", "ports": ["8080:80"], "restart": "always",
            "after": [{"name": "app", "when": "healthy"}],
        }),
    );
    apply_by_default(node).is(0, "app:create lan:create proxy:create");
    node.define("app", php("good", "wait"));
    apply_by_default(node).is(0, "app:replace");

    let bad = [
        ("at-once", "exit 1"),
        ("later", "sleep 3; exit 1"),
        ("sick", "sleep 3; rm /tmp/index.php; wait"),
    ];
    for (release, script) in bad {
        node.define("app", php(release, script));
        let report = apply_by_default(node).is(1, "app:replace:rolled_back");
        assert_contains(&report.entry("app")["error"], "is back and healthy");
        assert_eq!(node.sh("curl -fsm5 127.0.0.1:8080"), "good");
        assert_eq!(node.alerts(), "rolled_back:steps:app");
        node.sh(&format!(
            "rm alerts; await 'container-manage logs app | grep starting-{release}'"
        ));
    }
}

fn the_default_catches_a_death_after_three_seconds(node: &Node) {
    node.define("dbms", version(1, json!({})));
    node.define("web", version(1, json!({"start_order": 1})));
    node.converge();
    node.define("dbms", service("sleep 3; exit 1", json!({})));
    node.define("web", version(2, json!({"start_order": 1})));
    let report = apply_by_default(node).is(1, "dbms:replace:rolled_back web:replace web:undo");
    assert_contains(&report.entry("dbms")["error"], "into its probation");
    assert_eq!(node.version_of("web"), "1");
    node.assert_only("dbms web", "dbms web");
    assert_contains(
        &node.run("rollback").is(0, "").json["warnings"],
        "has gone back already",
    );
}

fn a_quadlet_is_on_probation_too(node: &Node) {
    node.define_quadlet("web.container", &quadlet("web", ""));
    node.converge();
    let dying = "Image=localhost/lab:2\nExec=sh -c 'echo doomed; sleep 3; exit 1'";
    node.define_quadlet("web.container", &quadlet("web", dying));
    apply_by_default(node).is(1, "web:replace:rolled_back");
    assert_eq!(node.version_of("web"), "1");
    node.as_root().sh("journalctl --sync");
    assert_contains(node.sh("container-manage logs web"), "doomed");
}

const AWAIT_GUARD: &str =
    "await 'test -z \"$(systemctl list-units --no-legend container-manage-guard-*)\"'";

fn a_killed_run_leaves_nothing_down(node: &Node) {
    node.define("dbms", version(1, json!({})));
    node.converge();
    node.define("dbms", version(2, json!({})));
    node.freeze_after(Call::RenameOld, "apply steps")
        .signal("KILL");
    node.await_version("dbms", "2");
    node.sh(AWAIT_GUARD);
    node.assert_only("dbms", "dbms");
    node.converge().is(0, "");
}

fn a_program_that_has_been_upgraded_still_has_a_guard(node: &Node) {
    node.define("dbms", version(1, json!({})));
    node.converge();
    node.define("dbms", version(2, json!({})));
    node.sh(&format!(
        "install() {{ cp --remove-destination $(command -v container-manage) program; }}
         install; exec 3<program; install
         CONTAINER_MANAGE_FAILPOINT=freeze:{} /proc/self/fd/3 apply steps >/dev/null 2>&1 &
         await grep ^State:.T /proc/$!/status; kill -9 $!",
        Call::RenameOld as u32
    ));
    node.await_version("dbms", "2");
}

fn a_run_killed_at_every_operation_leaves_nothing_down(node: &Node) {
    node.define("dbms", service("", json!({})));
    node.converge();
    for script in ["", "exit 1"] {
        sweep(&["kill"], 10, |fault, call| {
            node.define("dbms", service(script, json!({"environment": {"V": call}})));
            let output = node.attempt(&format!(
                "CONTAINER_MANAGE_FAILPOINT={fault}:{call} container-manage apply steps"
            ));
            node.sh(&format!("AWAIT_SECONDS=20; {AWAIT_GUARD}"));
            assert_lacks(&node.inspect("dbms")["Config"]["Cmd"], "exit 1");
            node.assert_running("dbms");
            // The next round must find no more to do than this one did.
            node.define("dbms", service("", json!({})));
            node.converge();
            output.stderr.contains("failpoint")
        });
    }
}

fn a_stop_that_outlives_its_run_leaves_nothing_down(node: &Node) {
    let slow = |release: &str| {
        let script = "trap 'touch /lab/stopping; until [ -e /lab/go ]; do sleep 0.1; done; exit 0' TERM; \
                      sleep 2147483647 & wait";
        let keys = json!({"command": ["sh", "-c", script], "environment": {"V": release}, "stop_timeout": 60});
        node.define("dbms", service("", keys));
    };
    // The next run is of another stack, and then of the same with its file as it was.
    node.write("other/web.json", &service("", json!({})).to_string());
    node.sh("container-manage apply other");
    slow("first");
    node.converge();
    for (killed, next) in [("second", "other"), ("third", "steps")] {
        slow(killed);
        node.sh("rm -f stopping go");
        let run = node.spawn("apply steps");
        node.sh("await test -e stopping");
        run.kill();
        slow("second");
        let run = node.spawn(&format!("apply {next} --verbose"));
        node.sh("await grep 'begin:.*dbms' background/stderr; touch go");
        assert_eq!(run.wait().code, 0);
        node.assert_running("dbms");
        assert_contains(&node.inspect("dbms")["Config"]["Env"], "V=second");
    }
}

/// A script that ends badly once the scenario says so.
const DOOMED: &str = "until [ -e /lab/die ]; do sleep 0.1 & wait; done; exit 1";

fn later_services_go_back_after_a_signal_too(node: &Node) {
    node.define("dbms", version(1, json!({})));
    node.define("web", version(1, json!({"start_order": 1})));
    node.converge();
    node.define("dbms", service(DOOMED, json!({})));
    node.define("web", version(2, json!({"start_order": 1})));
    for signal in ["TERM", "KILL"] {
        let run = node.spawn("apply steps --probation 10s");
        node.sh("await 'container-manage status | grep \"web.*on probation\"'");
        run.signal(signal);
        node.sh("touch die");
        run.wait();
        node.sh(AWAIT_GUARD);
        assert_lacks(&node.inspect("dbms")["Config"]["Cmd"], "die");
        assert_eq!(node.version_of("web"), "1", "after {signal}");
        node.sh("rm die");
    }
}

fn what_a_killed_run_has_left_is_no_release(node: &Node) {
    let release = |dbms: Json, web: u32| {
        node.define("dbms", dbms);
        node.define("web", version(web, json!({"start_order": 1})));
    };
    release(version(1, json!({})), 1);
    node.converge();
    release(service(DOOMED, json!({})), 2);
    let run = node.spawn("apply steps --probation 10s");
    node.sh("await 'container-manage status | grep \"web.*on probation\"'");
    run.kill();
    node.sh("touch die");
    assert_eq!(node.apply("").code, 1);
    node.run("rollback").is(0, "");
    assert_eq!(node.version_of("web"), "1");

    release(version(2, json!({})), 2);
    node.converge();
    assert_eq!(node.run("rollback").code, 0);
    assert_eq!(
        [node.version_of("dbms"), node.version_of("web")],
        ["1", "1"]
    );
}

fn a_quadlet_goes_back_on_a_full_disk(node: &Node) {
    node.never_reuse();
    node.sh(
        "mkdir -p /etc/containers/systemd; mount -t tmpfs -o size=1m none /etc/containers/systemd",
    );
    node.define_quadlet("web.container", &quadlet("web", ""));
    node.converge();
    let dying = format!("Image=localhost/lab:2\nExec=sh -c '{DOOMED}'");
    node.define_quadlet("web.container", &quadlet("web", &dying));
    let run = node.spawn("apply steps --probation 1m");
    node.sh("await 'container-manage status | grep \"on probation\"'
             cat /dev/zero >/etc/containers/systemd/filler || touch die");
    run.report().is(1, "web:replace:rolled_back");
    assert_eq!(node.version_of("web"), "1");
}

fn the_report_says_whether_the_old_version_is_well(node: &Node) {
    let probe =
        json!({"healthcheck": {"test": "test ! -e /lab/migrated", "interval": 10, "retries": 1}});
    node.define("app", version(1, probe.clone()));
    node.apply("--wait healthy").is(0, "app:create");
    node.define("migrate", job("touch /lab/migrated", json!({})));
    node.define(
        "app",
        version(2, merged(probe, json!({"after": ["migrate"]}))),
    );
    let report = node
        .apply("--wait healthy")
        .is(1, "app:replace:rolled_back migrate:run");
    assert_contains(&report.entry("app")["error"], "NOT well either");
}

fn a_probe_that_podman_runs_seldom_is_asked_at_the_end(node: &Node) {
    let probed = json!({"healthcheck": {"test": "test ! -e /deaf", "interval": 600}});
    node.define("web", service("", probed.clone()));
    assert_eq!(node.apply("--wait healthy").code, 0);
    node.define("web", service("(sleep 3; touch /deaf) & true", probed));
    node.apply("--probation 5s")
        .is(1, "web:replace:rolled_back");

    let hanging = json!({"healthcheck": {"test": "test ! -e /deaf || sleep inf", "interval": 600, "timeout": 1}});
    node.define("web", service("(sleep 3; touch /deaf) & true", hanging));
    let report = node
        .apply("--probation 5s")
        .is(1, "web:replace:rolled_back");
    assert_contains(report.entry("web"), "no answer within 1s");
}

fn a_guest_that_may_not_go_back_does_not_keep_its_owner_from_it(node: &Node) {
    node.define("owner", service("", json!({"net": "none"})));
    node.define(
        "guest",
        service(
            "",
            json!({"net": "container:owner", "rollback": false, "start_order": 1}),
        ),
    );
    node.converge();
    node.define("owner", service("exit 1", json!({"net": "none"})));
    assert_eq!(
        node.apply("--probation 3s").entry("owner")["result"],
        "rolled_back"
    );
    node.assert_running("guest owner");
}

fn a_watched_directory_goes_back_without_the_data_in_it(node: &Node) {
    node.sh("mkdir -p conf/data; echo good >conf/app");
    let mounts = json!({"volumes": ["/lab/conf:/conf:ro", "/lab/conf/data:/conf/data"], "watch": ["/lab/conf"]});
    node.define("web", service("grep good /conf/app || exit 1", mounts));
    node.converge();
    node.sh("echo bad >conf/app; podman exec web touch /conf/data/row");
    node.apply("--probation 3s")
        .is(1, "web:replace:rolled_back");
    node.sh("podman exec web sh -c 'grep good /conf/app && rm /conf/data/row'; fails test -e conf/data/row");
}

fn a_volume_that_a_rollback_drops_returns_with_its_path(node: &Node) {
    node.define("dbms", service("", json!({})));
    node.converge();
    node.define("dbms", service("", json!({"volumes": ["/data"]})));
    node.converge();
    node.sh("podman exec dbms touch /data/row");
    node.run("rollback").is(0, "dbms:replace");
    node.converge().is(0, "dbms:replace");
    node.sh("podman exec dbms test -e /data/row");
}

fn a_probe_that_never_passes_fails_a_probation_without_a_health_gate(node: &Node) {
    node.define("web", service("", json!({})));
    node.converge();
    let probed = json!({"healthcheck": {"test": "test -e /ready", "interval": 600}, "timeout": 5});
    node.define("web", service("", probed.clone()));
    let report = node
        .apply("--probation 1s")
        .is(1, "web:replace:rolled_back");
    assert_contains(report.entry("web"), "has not passed its probe");
    node.define("web", service("sleep 3; touch /ready", probed));
    node.apply("--probation 1s").is(0, "web:replace");
}

fn a_handlers_restart_begins_a_probation_anew(node: &Node) {
    node.define("web", service("", json!({})));
    node.converge();
    node.define("web", service("sleep 5 & wait; exit 1", json!({})));
    node.define(
        "slow",
        job("sleep 2", json!({"after": ["web"], "notify": "bounce"})),
    );
    node.define(
        "bounce",
        json!({"action": "restart", "target": "web", "handler": true}),
    );
    assert_eq!(
        node.apply("--probation 6s").entry("web")["result"],
        "rolled_back"
    );
}

fn a_unit_that_never_started_it_is_no_way_back(node: &Node) {
    node.define("dbms", service("", json!({})));
    node.converge();
    let broken = json!({"systemd_exec_flags": {"ExecStartPre": "/bin/false"}});
    node.define("dbms", service("", broken.clone()));
    node.converge().is(0, "dbms:update_unit");
    node.define("dbms", version(2, broken));
    node.apply("").is(1, "dbms:replace:rolled_back");
    node.assert_running("dbms");
}

fn the_daemon_tries_each_new_value_of_a_secret(node: &Node) {
    let has = |value: &str| {
        node.sh(&format!(
            "await podman exec web grep {value} /run/secrets/pw"
        ))
    };
    node.define("pw", json!({"kind": "secret", "file": "/lab/pw"}));
    node.define(
        "web",
        service(
            "grep -q bad /run/secrets/pw && exit 1",
            json!({"secrets": ["pw"]}),
        ),
    );
    node.sh("echo one >pw; container-manage apply steps; echo two >pw; container-manage apply steps; container-manage rollback");
    node.start_daemon("");
    node.sh("echo three >pw");
    has("three");
    node.await_pass();
    node.sh("echo bad >pw; await 'container-manage history web | grep -i rolled'");
    node.await_pass();
    has("three");
    node.sh("echo four >pw");
    has("four");
}

fn a_failed_versions_own_volume_waits_for_the_next_try(node: &Node) {
    node.define("dbms", service("", json!({"volumes": ["/old"]})));
    node.converge();
    node.sh("podman exec dbms touch /old/row");
    let both = json!({"volumes": ["/old", "/new"]});
    node.define("dbms", service("mv /old/row /new; exit 1", both.clone()));
    node.apply("--settle 2s").is(1, "dbms:replace:rolled_back");
    node.define("dbms", service("", both));
    node.converge().is(0, "dbms:replace");
    node.sh("podman exec dbms ls /new/row");
}

fn an_update_that_its_guard_finishes_has_its_inputs_stored(node: &Node) {
    let watching = json!({"volumes": ["/lab/conf:/conf:ro"], "watch": ["/lab/conf"]});
    node.define(
        "web",
        service("cp /conf /seen; grep -v bad /seen || exit 1", watching),
    );
    node.sh("echo one >conf; container-manage apply steps; echo two >conf");
    let update = node.spawn("apply steps --probation 3s");
    node.sh("await podman exec web grep two /seen");
    update.signal("KILL");
    node.sh(AWAIT_GUARD);
    node.sh("echo bad >conf");
    node.apply("--settle 2s").is(1, "web:replace:rolled_back");
    assert_eq!(node.sh("podman exec web cat /seen"), "two");
}

fn a_crash_before_the_guard_looks_counts(node: &Node) {
    node.define("web", version(1, json!({})));
    node.converge();
    let once = "if [ ! -e /lab/crashed ]; then until [ -e /lab/go ]; do sleep 0.1; done; touch /lab/crashed; exit 1; fi";
    node.define("web", service(once, json!({"image": "localhost/lab:2"})));
    let update = node.spawn("apply steps --probation 1m");
    node.sh("await podman exec web grep 2 /version");
    update.signal("KILL");
    node.sh("touch go");
    node.sh(AWAIT_GUARD);
    assert_eq!(node.version_of("web"), "1");
}

fn a_rollback_fails_if_the_old_version_is_unwell_too(node: &Node) {
    let probed =
        json!({"healthcheck": {"test": "test ! -e /lab/sick", "interval": 1, "retries": 1}});
    for number in [1, 2] {
        node.define("web", version(number, probed.clone()));
        assert_eq!(node.apply("--wait healthy").code, 0);
    }
    node.sh("touch sick; await 'podman ps | grep unhealthy'");
    let report = node.run("rollback --wait auto").is(1, "web:replace");
    assert_contains(&report.json["errors"], "web is back and is NOT well");
    assert_eq!(node.version_of("web"), "1");
}

fn a_rollback_does_not_cross_a_version_that_forbade_it(node: &Node) {
    for more in [
        json!({}),
        json!({"rollback": false, "user": "1"}),
        json!({"user": "2"}),
    ] {
        node.define("web", version(1, more));
        node.converge();
    }
    let refused = node.run("rollback --to 1").is(1, "");
    assert_contains(&refused.json["errors"], "rollback: false");
    node.run("rollback --to 1 --force").is(0, "web:replace");
}

fn a_stop_in_probation_is_told_of(node: &Node) {
    node.define("web", version(1, json!({})));
    node.converge();
    node.define("web", version(2, json!({"probation": 6})));
    let output = node.sh("container-manage apply steps 2>&1 &
        await 'container-manage status | grep probation' >/dev/null
        container-manage stop web >/dev/null
        wait");
    assert!(
        output.contains("web was stopped during its probation"),
        "{output}"
    );
}

/// Applies a database, and defines a next version that never gets ready and may not go back.
fn prepare_migration(node: &Node) {
    node.define("dbms", gated(1));
    node.sh("touch ready1");
    assert_eq!(node.apply("--wait healthy").code, 0);
    node.define(
        "dbms",
        merged(gated(2), json!({"rollback": false, "timeout": 1})),
    );
}

fn an_unfinished_migration_does_not_go_back(node: &Node) {
    prepare_migration(node);
    for command in ["apply steps --atomic", "rollback", "rollback dbms"] {
        let report = node.run(command);
        assert_eq!(report.code, 1);
        assert_contains(&report.json["errors"], "rollback: false");
        assert_eq!(node.version_of("dbms"), "2");
    }
    assert_eq!(node.run("rollback --force").code, 0);
    assert_eq!(node.version_of("dbms"), "1");
}

fn a_rollback_fails_if_what_it_makes_again_dies(node: &Node) {
    node.define("other", version(1, json!({})));
    node.define(
        "web",
        service("[ ! -e /lab/moved ] || { sleep 3; exit 1; }", json!({})),
    );
    node.converge();
    node.undefine("web");
    node.converge();
    node.sh("touch moved");
    let report = node.run("rollback --probation 10").is(1, "web:create");
    assert_contains(&report.json["errors"], "web is back and is NOT well");
}

fn a_removal_or_a_late_key_does_not_let_a_migration_go_back(node: &Node) {
    prepare_migration(node);
    assert_eq!(node.apply("").code, 1);
    node.run("remove dbms");
    assert_contains(
        &node.run("rollback dbms").is(1, "").json["errors"],
        "rollback: false",
    );
    assert_eq!(node.run("rollback dbms --force --wait healthy").code, 0);

    node.define("dbms", merged(gated(2), json!({"timeout": 1})));
    assert_eq!(node.apply("").code, 1);
    node.define(
        "dbms",
        merged(gated(2), json!({"rollback": false, "timeout": 1})),
    );
    node.sh("touch crash2");
    assert_eq!(node.apply("").code, 1);
    assert_eq!(node.inspect("dbms")["ImageName"], "localhost/lab:2");
}

fn a_rotation_that_is_cut_short_goes_back(node: &Node) {
    let password = |value: &str| node.define("password", json!({"kind": "secret", "value": value}));
    node.define("dbms", version(1, json!({"secrets": ["password"]})));
    node.define(
        "pause",
        job(
            "touch /lab/pausing; until [ -e /lab/go ]; do sleep 0.1; done",
            json!({"start_order": 1, "run": "always"}),
        ),
    );
    node.define(
        "web",
        version(1, json!({"secrets": ["password"], "start_order": 2})),
    );
    node.write("other/cache.json", &version(1, json!({})).to_string());
    password("first");
    node.sh("touch go");
    node.converge();
    password("second");
    for signal in ["KILL", "TERM"] {
        node.sh(&format!(
            "rm go pausing
            container-manage apply steps >/dev/null 2>&1 &
            await test -e pausing; kill -{signal} $!; wait $! || true; touch go
            container-manage apply other --flavor plain
            await 'podman exec dbms grep first /run/secrets/password'
            podman wait pause
            podman exec web grep first /run/secrets/password"
        ));
    }
}
