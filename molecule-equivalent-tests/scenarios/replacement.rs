//! Replacing a service: the swap, the gate and the rollback.

use crate::harness::*;

pub const SCENARIOS: &[Scenario] = &[
    scenario!(a_service_runs_until_its_own_turn),
    scenario!(a_definition_that_cannot_be_created_stops_nothing).quick_on(Trixie),
    scenario!(an_update_that_crashes_is_rolled_back_with_its_unit).quick_on(Trixie),
    scenario!(a_rollback_that_does_not_help_says_so),
    scenario!(an_update_must_become_as_healthy_as_what_it_replaces).quick_on(Bookworm),
    scenario!(a_failed_wait_for_health_does_not_pass_by_being_repeated),
    scenario!(an_update_still_starting_at_its_timeout_is_left_running),
    scenario!(the_old_container_gets_its_signal_and_its_volumes_carry_over).quick_on(Bookworm),
    scenario!(an_interrupted_update_keeps_its_own_say_on_rollback).needs(Need::Failpoints),
    scenario!(only_a_service_that_is_up_and_healthy_lends_its_slot),
    scenario!(a_port_stays_with_a_service_until_its_update_has_passed),
    scenario!(two_services_exchange_their_ports).quick_on(Trixie),
    scenario!(the_old_container_finds_moved_configuration_but_no_other_data),
];

/// Defines `a`, then a job that makes `/lab/inN` and waits for `/lab/goN`, and then `z`.
fn define_round(node: &Node, round: u32) {
    let environment = json!({"ROUND": round});
    let script = format!(
        "touch /lab/in{round}
         until [ -e /lab/go{round} ]; do sleep 0.1; done"
    );
    node.define("early", service("", json!({"environment": environment})));
    node.define("job", job(&script, json!({"start_order": 1})));
    node.define(
        "late",
        service("", json!({"environment": environment, "start_order": 2})),
    );
}

/// The round that a container was defined in.
fn round_of(node: &Node, name: &str) -> String {
    node.sh(&format!("podman exec {name} sh -c 'echo $ROUND'"))
}

fn a_service_runs_until_its_own_turn(node: &Node) {
    define_round(node, 1);
    node.write("go1", "");
    node.converge();
    define_round(node, 2);
    let update = node.spawn("apply steps");
    node.sh("await test -e in2");
    assert_eq!(round_of(node, "early"), "2");
    assert_eq!(round_of(node, "late"), "1");
    node.write("go2", "");
    assert_eq!(update.wait().code, 0);
    assert_eq!(round_of(node, "early"), "2");
    assert_eq!(round_of(node, "late"), "2");
}

fn a_definition_that_cannot_be_created_stops_nothing(node: &Node) {
    node.define("dbms", service("", json!({})));
    node.converge();
    let before = node.identity("dbms");
    for (mistake, said) in [
        (json!({"volumes": ["/lba:/lab"]}), "/lba does not exist"),
        (json!({"secrets": "absent"}), "no such secret"),
    ] {
        node.define("dbms", service("", mistake));
        let report = node.apply("").is(1, "dbms:replace:failed");
        assert_contains(&report.entry("dbms")["error"], said);
        assert_eq!(report.json["changed"], false);
        assert_eq!(node.identity("dbms"), before);
    }
    node.assert_only("dbms", "dbms");
}

fn an_update_that_crashes_is_rolled_back_with_its_unit(node: &Node) {
    node.define("dbms", service("echo from the old one", json!({})));
    node.converge();
    let id = node.id_of("dbms");
    let unit = node.sh("systemctl cat tripleo_dbms");
    for (update, output) in [
        (
            service("echo cannot start; exit 9", json!({"kill_mode": "mixed"})),
            "cannot start",
        ),
        (service("", json!({"command": "absent"})), "absent"),
    ] {
        node.define("dbms", update);
        let report = node.apply("--settle 10").is(1, "dbms:replace:rolled_back");
        assert_contains(
            &report.entry("dbms")["error"],
            "mounted files and databases",
        );
        assert_contains(&report.entry("dbms")["output"], output);
        assert_lacks(&report.entry("dbms")["output"], "old one");
        assert_contains(node.identity("dbms"), &id);
        assert_eq!(node.sh("systemctl cat tripleo_dbms 2>&1"), unit);
        node.assert_only("dbms", "dbms");
    }
    for (more, flag) in [
        (json!({"rollback": false}), ""),
        (json!({}), "--no-rollback"),
    ] {
        node.define("dbms", service("", json!({})));
        node.converge();
        let id = node.id_of("dbms");
        node.define("dbms", service("exit 9", more));
        let report = node
            .apply(&format!("--settle 10 {flag}"))
            .is(1, "dbms:replace:failed");
        assert_contains(&report.entry("dbms")["error"], "rollback is off");
        assert_ne!(node.id_of("dbms"), id);
        assert_eq!(node.sh("podman ps -a --format '{{.Names}}'"), "dbms");
    }
}

/// A service that is healthy if its script makes `/tmp/ready`, and soon unhealthy otherwise.
fn probed(script: &str) -> Json {
    let healthcheck = json!({"test": "cat /tmp/ready", "interval": 1, "retries": 3});
    service(script, json!({"healthcheck": healthcheck}))
}

fn an_update_must_become_as_healthy_as_what_it_replaces(node: &Node) {
    node.define("dbms", probed("touch /tmp/ready"));
    node.apply("--wait healthy").is(0, "dbms:create");
    node.define("dbms", probed("true"));
    let report = node.apply("").is(1, "dbms:replace:rolled_back");
    assert_contains(&report.entry("dbms")["error"], "unhealthy");
    assert_contains(&report.entry("dbms")["output"], "can't open '/tmp/ready'");
    node.apply("--wait running").is(0, "dbms:replace");
    node.sh("await 'podman ps | grep unhealthy'");
    node.define("dbms", probed("true again"));
    node.converge().is(0, "dbms:replace");

    // Podman's own timer would not look again for an hour, and would give up after one failure.
    let more = json!({"healthcheck": {"test": "cat /tmp/ready", "interval": "1h", "retries": 2}});
    node.define("dbms", service("sleep 1; touch /tmp/ready", more));
    node.apply("--wait healthy").is(0, "dbms:replace");
}

/// A service that is starting until this file is in `/lab`. A run waits 3 s for it.
fn starting_until(file: &str) -> Json {
    let healthcheck = json!({"test": format!("test -e /lab/{file}"), "start_period": "1h"});
    service("", json!({"healthcheck": healthcheck, "timeout": 3}))
}

fn an_update_still_starting_at_its_timeout_is_left_running(node: &Node) {
    node.write("first", "");
    node.define("dbms", starting_until("first"));
    node.apply("--wait healthy").is(0, "dbms:create");
    node.define("dbms", starting_until("second"));
    let report = node.apply("").is(1, "dbms:replace:failed");
    assert_contains(&report.entry("dbms")["error"], "left running");
    let before = node.identity("dbms");
    assert_eq!(node.apply("").code, 1);
    node.write("second", "");
    node.converge().is(0, "dbms:recover");
    assert_eq!(node.identity("dbms"), before);

    // Taking the update back needs no wait for it.
    let id = node.id_of("dbms");
    node.define("dbms", starting_until("never"));
    node.apply("").is(1, "dbms:replace:failed");
    node.define("dbms", starting_until("second"));
    node.converge().is(0, "dbms:recover");
    assert_contains(node.identity("dbms"), &id);
    node.assert_only("dbms", "dbms");
}

fn the_old_container_gets_its_signal_and_its_volumes_carry_over(node: &Node) {
    node.sh("tar -C /opt/image -c . |
                 podman import -q -c ENV=PATH=/bin -c VOLUME=/from-image - localhost/with-volume");
    let script = "trap 'sleep 1; touch /lab/flushed; exit 0' USR1
                  touch /lab/up";
    let more = json!({
        "image": "localhost/with-volume",
        "volumes": ["/lab:/lab", "/own"],
        "stop_signal": "SIGUSR1",
        "environment": {"ROUND": 1},
    });
    let first = service(script, more);
    node.define("dbms", first.clone());
    node.converge();
    node.sh("await test -e up
             podman exec dbms touch /own/data /from-image/data
             podman exec -d dbms sleep 3600");
    node.define("dbms", merged(first, json!({"environment": {"ROUND": 2}})));
    node.converge().is(0, "dbms:replace");
    node.sh("test -e flushed
             podman exec dbms ls /own/data /from-image/data");
    node.assert_only("dbms", "dbms");

    node.define(
        "store",
        service("touch /own/theirs", json!({"volumes": ["/own"]})),
    );
    node.define(
        "dbms",
        service("", json!({"volumes_from": ["store"], "start_order": 1})),
    );
    node.converge().is(0, "dbms:replace store:create");
    node.sh("await podman exec dbms ls /own/theirs");
}

fn an_interrupted_update_keeps_its_own_say_on_rollback(node: &Node) {
    node.define("dbms", service("", json!({})));
    node.define("step_2/other", job("true", json!({})));
    node.converge();
    let old = node.id_of("dbms");
    node.define(
        "dbms",
        service("touch /lab/migrated; exit 1", json!({"rollback": false})),
    );
    node.freeze_after(Call::RenameNew, "apply steps").kill();
    let report = node.run("apply steps/step_2").is(0, "dbms:recover");
    assert_contains(&report.json["warnings"], "rollback is off");
    assert_ne!(node.id_of("dbms"), old);
}

fn a_rollback_that_does_not_help_says_so(node: &Node) {
    let script = "grep -q good /lab/conf || exit 1
                  touch /lab/up";
    node.define("dbms", service(script, json!({"watch": ["/lab/conf"]})));
    node.write("conf", "good");
    node.converge();
    node.sh("await test -e up
             echo bad >conf");
    let report = node.apply("--settle 10").is(1, "dbms:replace:rolled_back");
    assert_contains(&report.entry("dbms")["error"], "NOT well either");
}

fn a_failed_wait_for_health_does_not_pass_by_being_repeated(node: &Node) {
    let more = json!({
        "healthcheck": {"test": "cat /lab/ready", "start_period": "1h"},
        "timeout": 1,
    });
    node.define("dbms", service("", more));
    node.define("later", job("true", json!({"start_order": 1})));
    node.apply("--wait healthy")
        .is(1, "dbms:create:failed later:run:skipped");
    node.apply("--wait healthy")
        .is(1, "dbms:none:failed later:run:skipped");
    node.write("ready", "");
    node.apply("--wait healthy --override dbms.timeout=60")
        .is(0, "later:run");
}

fn two_services_exchange_their_ports(node: &Node) {
    node.define(
        "blue",
        service("", json!({"net": "bridge", "ports": ["8001:80"]})),
    );
    node.define(
        "green",
        service("", json!({"net": "bridge", "ports": ["8002:80"]})),
    );
    node.converge();
    node.define(
        "blue",
        service("", json!({"net": "bridge", "ports": ["8002:80"]})),
    );
    node.define(
        "green",
        service("", json!({"net": "bridge", "ports": ["8001:80"]})),
    );
    node.apply("--concurrency 1")
        .is(0, "blue:replace green:replace");
    assert_contains(node.sh("podman port blue"), ":8002");
    assert_contains(node.sh("podman port green"), ":8001");
    node.assert_only("blue green", "blue green");
}

fn a_port_stays_with_a_service_until_its_update_has_passed(node: &Node) {
    let on_port = |definition: Json, port: u16| {
        merged(
            definition,
            json!({"net": "bridge", "ports": [format!("{port}:80")]}),
        )
    };
    node.write("ready1", "");
    node.define("holder", on_port(gated(1), 8001));
    node.converge();
    node.define("holder", on_port(gated(2), 8002));
    // The taker's turn comes while the holder is at its gate, and the port is free.
    let script = "until [ -e /lab/go ]; do sleep 0.1; done";
    node.define("pause", job(script, json!({})));
    node.define(
        "taker",
        on_port(version(1, json!({"after": ["pause"]})), 8001),
    );
    let run = node.spawn("apply steps --wait healthy");
    node.sh("await podman exec holder grep 2 /version
             touch go
             await grep 'held.by' background/stderr
             touch crash2");
    run.report().is(
        1,
        "holder:replace:rolled_back pause:run taker:conflict:failed",
    );
    assert_contains(node.sh("podman port holder"), ":8001");
    node.assert_only("holder pause", "holder");

    node.sh("rm crash2; touch ready2");
    node.converge().is(0, "holder:replace taker:create");
}

fn only_a_service_that_is_up_and_healthy_lends_its_slot(node: &Node) {
    let define = |number| {
        for name in ["svc_a", "svc_b", "svc_c"] {
            node.define(name, gated(number));
        }
        node.define("later", version(number, json!({"start_order": 1})));
    };
    define(1);
    node.write("ready1", "");
    node.converge();
    let later = node.identity("later");
    define(2);
    let run = node.spawn("apply steps --concurrency 2 --wait healthy --settle 1h");
    node.sh(
        "for name in svc_a svc_b; do await podman exec $name grep 2 /version; done
             await 'grep -l proving $STATE/transactions/* | wc -l | grep 2'
             fails podman container exists svc_c.cm-new",
    );
    assert_eq!(node.version_of("svc_c"), "1");

    node.write("ready2", "");
    node.sh("await podman exec svc_c grep 2 /version; podman container exists svc_a.cm-old");
    assert_eq!(node.identity("later"), later);
    node.write("crash2", "");
    run.report().is(
        1,
        "later:replace:skipped svc_a:replace:rolled_back svc_b:replace:rolled_back \
         svc_c:replace:rolled_back",
    );
}

fn the_old_container_finds_moved_configuration_but_no_other_data(node: &Node) {
    node.sh("mkdir old; echo kept >old/data");
    node.define("web", version(1, json!({"volumes": ["/lab/old:/data:ro"]})));
    node.converge();
    node.sh("mv old new");
    let broken = json!({"volumes": ["/lab/new:/data"], "command": ["false"]});
    node.define("web", version(2, broken.clone()));
    node.apply("").is(1, "web:replace:rolled_back");
    assert_eq!(node.sh("podman exec web cat /data/data"), "kept");

    node.sh("mkdir disk");
    node.define(
        "web",
        version(
            1,
            json!({"volumes": ["/lab/disk:/data:ro", "/lab/disk:/rows"]}),
        ),
    );
    node.converge();
    node.sh("rmdir disk");
    node.define("web", version(2, broken));
    assert_contains(node.apply("").json, "NOT well either");
    node.sh("test ! -e disk");
}
