//! Replacing a service: the swap, the gate and the rollback.

use crate::harness::*;

scenarios![
    a_service_runs_until_its_own_turn,
    a_definition_that_cannot_be_created_stops_nothing,
    an_update_that_crashes_is_rolled_back_with_its_unit,
    a_rollback_that_does_not_help_says_so,
    an_update_must_become_as_healthy_as_what_it_replaces,
    a_failed_wait_for_health_does_not_pass_by_being_repeated,
    an_update_still_starting_at_its_timeout_is_left_running,
    the_old_container_gets_its_signal_and_its_volumes_carry_over,
    dependants_end_up_with_the_new_container,
    a_guest_is_never_cut_off_from_its_namespaces,
    a_follower_keeps_its_own_order_and_its_partners_options,
    an_interrupted_update_keeps_its_own_say_on_rollback,
    a_twin_that_a_stranger_holds_is_only_a_warning,
];

fn a_service_runs_until_its_own_turn(node: &Node) {
    let define = |round: u32| {
        node.define("a", service("", json!({"environment": {"ROUND": round}})));
        node.define(
            "job",
            job(
                &format!("touch /lab/in{round}; until [ -e /lab/go{round} ]; do sleep 0.1; done"),
                json!({"start_order": 1}),
            ),
        );
        node.define(
            "z",
            service(
                "",
                json!({"environment": {"ROUND": round}, "start_order": 2}),
            ),
        );
    };
    define(1);
    node.write("go1", "");
    node.converge();
    define(2);
    let rounds = "for name in a z; do podman exec $name sh -c 'echo $ROUND'; done";
    let seen = node.sh(&format!(
        "container-manage apply steps >log 2>&1 & await test -e in2; {rounds}; touch go2; wait $!; {rounds}"
    ));
    assert_eq!(seen, "2\n1\n2\n2");
}

fn a_definition_that_cannot_be_created_stops_nothing(node: &Node) {
    node.define("db", service("", json!({})));
    node.converge();
    let before = node.identity("db");
    for (mistake, said) in [
        (json!({"volumes": ["/lba:/lab"]}), "/lba does not exist"),
        (json!({"secrets": "absent"}), "no such secret"),
    ] {
        node.define("db", service("", mistake));
        let report = node.apply("").is(1, "db:replace:failed");
        assert_contains(&report.entry("db")["error"], said);
        assert_eq!(
            (&report.json["changed"], node.identity("db")),
            (&json!(false), before.clone())
        );
    }
    node.assert_holds("db", "db");
}

fn an_update_that_crashes_is_rolled_back_with_its_unit(node: &Node) {
    node.define("db", service("echo from the old one", json!({})));
    node.converge();
    let (id, unit) = (
        node.inspect("db")["Id"].take(),
        node.sh("systemctl cat tripleo_db"),
    );
    for (update, output) in [
        (
            service("echo cannot start; exit 9", json!({"kill_mode": "mixed"})),
            "cannot start",
        ),
        (service("", json!({"command": "absent"})), "absent"),
    ] {
        node.define("db", update);
        let report = node.apply("--settle 10").is(1, "db:replace:rolled_back");
        assert_contains(&report.entry("db")["error"], "mounted files and databases");
        assert_contains(&report.entry("db")["output"], output);
        assert!(!report.entry("db")["output"].to_string().contains("old one"));
        assert_contains(node.identity("db"), id.as_str().unwrap());
        assert_eq!(node.sh("systemctl cat tripleo_db 2>&1"), unit);
        node.assert_holds("db", "db");
    }
    for (more, flag) in [
        (json!({"rollback": false}), ""),
        (json!({}), "--no-rollback"),
    ] {
        node.define("db", service("", json!({})));
        node.converge();
        let id = node.inspect("db")["Id"].take();
        node.define("db", service("exit 9", more));
        let report = node
            .apply(&format!("--settle 10 {flag}"))
            .is(1, "db:replace:failed");
        assert_contains(&report.entry("db")["error"], "rollback is off");
        assert_ne!(node.inspect("db")["Id"], id);
        assert_eq!(node.sh("podman ps -a --format '{{.Names}}'"), "db");
    }
}

fn an_update_must_become_as_healthy_as_what_it_replaces(node: &Node) {
    let probed = |script: &str| {
        service(
            script,
            json!({"healthcheck": {"test": "cat /tmp/ready", "interval": 1, "retries": 3}}),
        )
    };
    node.define("db", probed("touch /tmp/ready"));
    node.apply("--wait healthy").is(0, "db:create");
    node.define("db", probed("true"));
    let report = node.apply("").is(1, "db:replace:rolled_back");
    assert_contains(&report.entry("db")["error"], "unhealthy");
    assert_contains(&report.entry("db")["output"], "can't open '/tmp/ready'");
    node.apply("--wait running").is(0, "db:replace");
    node.define("db", probed("true again"));
    node.converge().is(0, "db:replace");

    // Podman's own timer would not look again for an hour, and would give up at the first failure.
    node.define(
        "db",
        service(
            "sleep 1; touch /tmp/ready",
            json!({"healthcheck": {"test": "cat /tmp/ready", "interval": "1h", "retries": 2}}),
        ),
    );
    node.apply("--wait healthy").is(0, "db:replace");
}

fn an_update_still_starting_at_its_timeout_is_left_running(node: &Node) {
    let probed = |file: &str| {
        service(
            "",
            json!({"healthcheck": {"test": format!("test -e /lab/{file}"), "start_period": "1h"}, "timeout": 3}),
        )
    };
    node.write("first", "");
    node.define("db", probed("first"));
    node.apply("--wait healthy").is(0, "db:create");
    node.define("db", probed("second"));
    assert_contains(
        &node.apply("").is(1, "db:replace:failed").entry("db")["error"],
        "left running",
    );
    let before = node.identity("db");
    assert_eq!(node.apply("").code, 1);
    node.write("second", "");
    node.converge().is(0, "db:recover");
    assert_eq!(node.identity("db"), before);

    // Taking the update back needs no wait for it.
    let id = node.inspect("db")["Id"].take();
    node.define("db", probed("never"));
    node.apply("").is(1, "db:replace:failed");
    node.define("db", probed("second"));
    node.converge().is(0, "db:recover");
    assert_contains(node.identity("db"), id.as_str().unwrap());
    node.assert_holds("db", "db");
}

fn the_old_container_gets_its_signal_and_its_volumes_carry_over(node: &Node) {
    node.sh("tar -C /opt/image -c . | podman import -q -c ENV=PATH=/bin -c VOLUME=/from-image - localhost/with-volume");
    let define = |round: u32| {
        let script = "trap 'sleep 1; touch /lab/flushed; exit 0' USR1; touch /lab/up";
        let more = json!({"image": "localhost/with-volume", "volumes": ["/lab:/lab", "/own"], "stop_signal": "SIGUSR1", "environment": {"R": round}});
        node.define("db", service(script, more));
    };
    define(1);
    node.converge();
    node.sh("await test -e up; podman exec db touch /own/data /from-image/data; podman exec -d db sleep 3600");
    define(2);
    node.converge().is(0, "db:replace");
    node.sh("test -e flushed; podman exec db ls /own/data /from-image/data");
    node.assert_holds("db", "db");

    node.define(
        "store",
        service("touch /own/theirs", json!({"volumes": ["/own"]})),
    );
    node.define(
        "db",
        service("", json!({"volumes_from": ["store"], "start_order": 1})),
    );
    node.converge().is(0, "db:replace store:create");
    node.sh("await podman exec db ls /own/theirs");
}

fn dependants_end_up_with_the_new_container(node: &Node) {
    let base = |script: &str| service(script, json!({"net": "none", "volumes": ["/shared"]}));
    node.define("base", base(""));
    node.define(
        "part",
        service("", json!({"part_of": ["tripleo_base.service"]})),
    );
    node.define(
        "mounts",
        service("", json!({"volumes": [], "volumes_from": ["base"]})),
    );
    node.define(
        "step_2/sidecar",
        service("", json!({"net": "container:base"})),
    );
    node.define(
        "step_2/setup",
        job("true", json!({"net": "container:base"})),
    );
    node.converge();
    let assert_joined = || {
        node.sh("test $(podman exec base readlink /proc/1/ns/net) = $(podman exec sidecar readlink /proc/1/ns/net)
                 podman exec base touch /shared/$$; podman exec mounts ls /shared/$$");
        node.identity("part");
    };
    node.define("base", base("exit 1"));
    node.run("apply steps/step_1 --settle 10")
        .is(1, "base:replace:rolled_back");
    assert_joined();
    node.define("base", base("true"));
    node.run("apply steps/step_1 --check").is(
        0,
        "base:replace:planned mounts:replace:planned sidecar:replace:planned",
    );
    node.run("apply steps/step_1 --settle 100ms")
        .is(0, "base:replace mounts:replace sidecar:replace");
    assert_joined();
    node.converge().is(0, "setup:run");
    node.assert_holds("base mounts part setup sidecar", "base mounts part sidecar");
}

fn a_follower_keeps_its_own_order_and_its_partners_options(node: &Node) {
    let define = |round: u32| {
        for name in ["a", "b"] {
            node.define(
                name,
                service(
                    "",
                    json!({"volumes": [format!("/{name}")], "environment": {"ROUND": round}}),
                ),
            );
        }
        node.define(
            "write",
            job(
                &format!("echo ROUND={round} >/lab/env{round}"),
                json!({"start_order": 1}),
            ),
        );
        let more = json!({"volumes": [], "volumes_from": ["a:ro", "b"], "env_file": format!("/lab/env{round}"), "start_order": 2});
        node.define("follower", service("", more));
    };
    for round in [1, 2] {
        define(round);
        let planned = node.apply("--check").did().replace(":planned", "");
        node.converge().is(0, &planned);
    }
    assert_eq!(
        node.sh("podman exec follower sh -c 'touch /b/x; touch /a/x || echo $ROUND'; podman exec b ls /b"),
        "2\nx"
    );
    node.assert_holds("a b follower write", "a b follower");
}

fn an_interrupted_update_keeps_its_own_say_on_rollback(node: &Node) {
    node.define("db", service("", json!({})));
    node.define("step_2/other", job("true", json!({})));
    node.converge();
    let old = node.inspect("db")["Id"].take();
    node.define(
        "db",
        service("touch /lab/migrated; exit 1", json!({"rollback": false})),
    );
    node.sh("CONTAINER_MANAGE_FAILPOINT=freeze:3 container-manage apply steps >log 2>&1 & await grep -q '^State:.T' /proc/$!/status; kill -9 $!");
    assert_contains(
        &node.run("apply steps/step_2").is(0, "db:recover").json["warnings"],
        "rollback is off",
    );
    assert_ne!(node.inspect("db")["Id"], old);
}

fn a_twin_that_a_stranger_holds_is_only_a_warning(node: &Node) {
    node.define("db", service("", json!({"net": "none"})));
    node.converge();
    node.sh("podman create --name stranger --net container:db localhost/lab:1 true");
    node.define("db", service("true", json!({"net": "none"})));
    assert_contains(
        &node.converge().is(0, "db:replace").json["warnings"],
        "db.cm-old",
    );
    assert_eq!(node.converge().is(0, "").json["changed"], false);
    node.sh("podman rm stranger");
    node.converge().is(0, "db:recover");
    node.assert_holds("db", "db");
}

fn a_rollback_that_does_not_help_says_so(node: &Node) {
    node.define(
        "db",
        service(
            "grep -q good /lab/conf || exit 1; touch /lab/up",
            json!({"watch": ["/lab/conf"]}),
        ),
    );
    node.write("conf", "good");
    node.converge();
    node.sh("await test -e up; echo bad >conf");
    assert_contains(
        &node
            .apply("--settle 10")
            .is(1, "db:replace:rolled_back")
            .entry("db")["error"],
        "NOT running either",
    );
}

fn a_failed_wait_for_health_does_not_pass_by_being_repeated(node: &Node) {
    node.define(
        "db",
        service(
            "",
            json!({"healthcheck": {"test": "cat /lab/ready", "start_period": "1h"}, "timeout": 1}),
        ),
    );
    node.define("later", job("true", json!({"start_order": 1})));
    node.apply("--wait healthy")
        .is(1, "db:create:failed later:run:skipped");
    node.apply("--wait healthy")
        .is(1, "db:none:failed later:run:skipped");
    node.write("ready", "");
    node.apply("--wait healthy --override db.timeout=60")
        .is(0, "later:run");
}

fn a_guest_is_never_cut_off_from_its_namespaces(node: &Node) {
    let guest = |owner: &str| {
        node.define(
            "guest",
            service(
                "",
                json!({"net": format!("container:{owner}"), "start_order": 1}),
            ),
        )
    };
    let assert_joined = |owner: &str| {
        node.sh(&format!("inside=$(podman exec {owner} readlink /proc/1/ns/net); test $inside = $(podman exec guest readlink /proc/1/ns/net)"));
    };
    node.define("first", service("", json!({"net": "none"})));
    guest("first");
    node.converge();
    node.run("restart first").is(0, "first:restart");
    assert_joined("first");
    assert_contains(
        &node.run("stop first").json["warnings"],
        "tripleo_guest.service is part of first",
    );
    node.run("start first").is(0, "first:start");
    assert_joined("first");

    node.sh("systemctl stop --job-mode=ignore-requirements tripleo_first");
    node.apply("--check")
        .is(0, "first:start:planned guest:start:planned");
    node.converge().is(0, "first:start guest:start");
    assert_joined("first");
    assert_contains(
        &node
            .run("remove first")
            .is(1, "first:conflict:failed")
            .entry("first")["error"],
        "guest shares",
    );

    node.sh("mv steps/step_1/{first,second}.json");
    assert_contains(
        &node.converge().is(0, "second:create").json["warnings"],
        "stays while guest shares",
    );
    assert_joined("first");
    node.define(
        "guest",
        service(
            "exit 1",
            json!({"net": "container:second", "start_order": 1}),
        ),
    );
    node.apply("--settle 10").is(1, "guest:replace:rolled_back");
    assert_joined("first");
    guest("second");
    node.apply("--check")
        .is(0, "first:remove:planned guest:replace:planned");
    node.converge().is(0, "first:remove guest:replace");
    assert_joined("second");
    node.assert_holds("guest second", "guest second");
    node.run("remove second guest")
        .is(0, "guest:remove second:remove");
    node.assert_holds("", "");
}
