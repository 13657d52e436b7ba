//! Rollbacks on a node where more has happened than an update.

use crate::harness::*;

pub const SCENARIOS: &[Scenario] = &[
    scenario!(what_was_taken_over_is_never_removed),
    scenario!(nor_is_what_a_quadlet_file_has_taken_over).only_on(Trixie),
    scenario!(a_new_quadlet_file_that_shares_a_drop_in_is_removed).only_on(Trixie),
    scenario!(a_broken_sidecar_holds_nothing_up),
    scenario!(another_stacks_broken_service_holds_nothing_up),
    scenario!(a_stack_that_has_moved_stays_where_it_is),
    scenario!(a_renamed_stack_gets_its_new_password_and_keeps_it),
    scenario!(a_stop_and_a_start_do_not_hand_it_back_to_the_daemon),
    scenario!(the_old_password_is_masked_when_the_old_version_fails),
    scenario!(a_stack_takes_back_nothing_that_another_has_taken_since),
    scenario!(a_stacks_rollback_undoes_all_of_a_killed_run),
    scenario!(a_scheduled_job_moves_with_its_stack_and_goes_back_across_a_moved_tag),
    scenario!(anonymous_volumes_stay_with_their_stacks),
    scenario!(no_rollback_writes_to_a_volume_that_is_another_stacks_now),
    scenario!(two_services_trade_their_sockets_and_trade_them_back),
    scenario!(a_deleted_file_hands_no_volume_to_another_stack),
    scenario!(a_stack_keeps_its_data_through_a_rename_after_a_deletion_or_a_rollback),
];

const PLAIN: &str = "--flavor plain --settle 200ms";

fn write(node: &Node, path: &str, definition: Json) {
    node.write(&format!("{path}.json"), &definition.to_string());
}

fn password(value: &str) -> Json {
    json!({"kind": "secret", "value": value})
}

fn what_was_taken_over_is_never_removed(node: &Node) {
    node.define("app", version(1, json!({})));
    node.converge();
    node.sh("podman create --name dbms --network none localhost/lab:1 true");
    node.define("app", version(2, json!({})));
    node.define("dbms", version(1, json!({})));
    node.define("last", job("false", json!({"start_order": 1})));
    let report = node.apply("--take-over --atomic");
    assert_eq!(report.code, 1);
    assert_contains(&report.json["warnings"], "dbms is left as it is");
    assert_eq!(node.version_of("app"), "1");
    node.assert_running("dbms");

    node.undefine("last");
    node.converge();
    node.run("rollback --to 1").is(0, "app:replace");
    node.assert_running("dbms");
}

fn nor_is_what_a_quadlet_file_has_taken_over(node: &Node) {
    node.enable_quadlet();
    node.define_quadlet("app.container", &quadlet("app", ""));
    node.converge();
    node.sh("podman create --name dbms --network none localhost/lab:1 true");
    node.define_quadlet("dbms.container", &quadlet("dbms", ""));
    node.apply("--take-over").is(0, "dbms:create");
    let report = node.run("rollback").is(0, "");
    assert_contains(&report.json["warnings"], "dbms is left as it is");
    node.assert_running("dbms");
}

fn a_new_quadlet_file_that_shares_a_drop_in_is_removed(node: &Node) {
    node.enable_quadlet();
    node.define_quadlet("container.d/all.conf", "[Container]\nEnvironment=A=1\n");
    for name in ["app", "extra"] {
        node.define_quadlet(&format!("{name}.container"), &quadlet(name, ""));
        node.converge().is(0, &format!("{name}:create"));
    }
    node.run("rollback").is(0, "extra:remove");
    node.run("stop --all").is(0, "app:stop");
    node.run("start --all").is(0, "app:start");
}

fn a_broken_sidecar_holds_nothing_up(node: &Node) {
    let script = "test ! -e /lab/broken || exit 1;";
    node.define("side", service(script, json!({"net": "container:app"})));
    for number in [1, 2] {
        node.define("app", version(number, json!({"net": "none"})));
        node.converge();
    }
    node.sh("touch broken; podman kill side
             await 'test $(systemctl show -P NRestarts tripleo_side) -gt 2'");
    node.run("rollback --settle 2s");
    assert_eq!(node.version_of("app"), "1");
}

fn another_stacks_broken_service_holds_nothing_up(node: &Node) {
    write(
        node,
        "blog/posts",
        service("test ! -e /lab/broken || exit 1;", json!({})),
    );
    node.run(&format!("apply blog {PLAIN}"))
        .is(0, "posts:create");
    for number in [1, 2] {
        write(node, "shop/app", version(number, json!({})));
        assert_eq!(node.run(&format!("apply shop {PLAIN}")).code, 0);
    }
    node.sh("touch broken; podman kill posts");
    let report = node.run("rollback --settle 2s");
    assert_eq!(report.code, 1);
    assert_eq!(report.entry("posts")["result"], "failed");
    assert_eq!(node.version_of("app"), "1");
    node.run("rollback --to 3");
    assert_eq!(node.version_of("app"), "2");
}

fn a_stack_that_has_moved_stays_where_it_is(node: &Node) {
    for name in ["app", "extra", "steady"] {
        write(node, &format!("old/shop/{name}"), version(1, json!({})));
    }
    assert_eq!(node.run(&format!("apply old/shop {PLAIN}")).code, 0);
    node.sh("mv old new");
    node.run(&format!("apply new/shop {PLAIN}")).is(0, "");
    write(node, "new/shop/app", version(2, json!({})));
    node.sh("rm new/shop/extra.json");
    node.run(&format!("apply new/shop {PLAIN}"))
        .is(0, "app:replace extra:remove");
    node.run("rollback").is(0, "app:replace extra:create");
    node.run("stop --dir new/shop")
        .is(0, "app:stop extra:stop steady:stop");
}

fn a_renamed_stack_gets_its_new_password_and_keeps_it(node: &Node) {
    let apply = |dir: &str, flags: &str| node.run(&format!("apply {dir} {PLAIN} {flags}"));
    write(node, "stack/token", password("old"));
    write(node, "stack/app", version(1, json!({"secrets": ["token"]})));
    apply("stack", "").is(0, "app:create token:create");
    node.sh("mv stack shop");
    apply("shop", "").is(0, "");

    write(node, "shop/token", password("new"));
    apply("shop", "").is(0, "app:replace token:replace");
    write(node, "shop/app", version(2, json!({"secrets": ["token"]})));
    apply("shop", "").is(0, "app:replace");
    node.run("rollback").is(0, "app:replace");
    assert_eq!(node.sh("podman exec app cat /run/secrets/token"), "new");
    apply("shop", "").is(0, "app:replace");
}

fn a_stop_and_a_start_do_not_hand_it_back_to_the_daemon(node: &Node) {
    node.define("app", version(1, json!({})));
    node.converge();
    node.define("app", version(2, json!({})));
    node.define("extra", version(1, json!({})));
    node.converge();
    node.run("rollback").is(0, "app:replace extra:remove");
    node.start_daemon("");
    node.run("stop --dir steps").is(0, "app:stop");
    node.run("start --dir steps").is(0, "app:start");
    node.await_pass();
    assert_eq!(node.holds(), "app:reverted extra:removed");
    assert_eq!(node.version_of("app"), "1");
}

fn the_old_password_is_masked_when_the_old_version_fails(node: &Node) {
    let script = "t=$(cat /run/secrets/token); echo refused $t; test ! -e /lab/$t || exit 1;";
    node.define("app", service(script, json!({"secrets": ["token"]})));
    for value in ["first-canary", "second-canary"] {
        node.define("token", password(value));
        node.converge();
    }
    node.sh("touch first-canary");
    let report = node.run("rollback app --settle 2s");
    assert_eq!(report.code, 1);
    assert_contains(&report.entry("app")["output"], "refused");
    assert_lacks(&report.json, "canary");
}

fn a_stack_takes_back_nothing_that_another_has_taken_since(node: &Node) {
    let listening = |path: &str| version(1, json!({"sockets": [path]}));
    for (path, definition) in [
        ("shop/web", listening("/lab/one.sock")),
        ("shop/web", listening("/lab/two.sock")),
        ("blog/posts", listening("/lab/one.sock")),
    ] {
        write(node, path, definition);
        assert_eq!(node.run(&format!("apply {} {PLAIN}", &path[..4])).code, 0);
    }
    let before = node.identity("web posts");
    for arguments in ["--dir shop", "web"] {
        let report = node.run(&format!("rollback {arguments}")).is(1, "");
        assert_contains(
            &report.json["errors"],
            "posts of /lab/blog has the socket /lab/one.sock",
        );
    }
    assert_eq!(node.identity("web posts"), before);
}

fn a_stacks_rollback_undoes_all_of_a_killed_run(node: &Node) {
    for name in ["dbms", "app"] {
        write(node, &format!("shop/{name}"), version(1, json!({})));
    }
    assert_eq!(node.run(&format!("apply shop {PLAIN}")).code, 0);
    write(node, "shop/dbms", version(2, json!({})));
    write(
        node,
        "shop/app",
        merged(gated(2), json!({"after": ["dbms"]})),
    );
    let run = node.spawn("apply shop --wait healthy");
    node.sh("await 'podman exec app grep 2 /version'");
    run.kill();
    assert_eq!(node.run("rollback --dir shop").code, 0);
    assert_eq!(
        [node.version_of("dbms"), node.version_of("app")],
        ["1", "1"]
    );
}

fn a_scheduled_job_moves_with_its_stack_and_goes_back_across_a_moved_tag(node: &Node) {
    let nightly = json!({"image": "localhost/app:now", "schedule": "daily"});
    write(node, "shop/backup", job("cat /version >/lab/ran", nightly));
    for number in [1, 2] {
        node.sh(&format!(
            "podman tag localhost/lab:{number} localhost/app:now"
        ));
        assert_eq!(node.run(&format!("apply shop {PLAIN}")).code, 0);
    }
    node.sh("mv shop store");
    node.run("apply store").is(0, "");
    assert_eq!(node.run("rollback").code, 0);
    assert_eq!(
        node.sh("container-manage start backup >/dev/null; cat ran"),
        "1"
    );
}

/// Creates a stack's `dbms`, whose volume must bear the mark of `owner`, and leaves the stack's own.
fn create_mark_and_remove(node: &Node, stack: &str, owner: &str) {
    node.run(&format!("apply {stack} {PLAIN}"))
        .is(0, "dbms:create");
    let found = node.sh("podman exec dbms sh -c 'cat /data/owner 2>/dev/null || echo none'");
    assert_eq!(found, owner);
    node.sh(&format!(
        "podman exec dbms sh -c 'echo {stack} >/data/owner'"
    ));
    node.run("remove dbms").is(0, "dbms:remove");
}

fn anonymous_volumes_stay_with_their_stacks(node: &Node) {
    for stack in ["live", "test"] {
        write(
            node,
            &format!("{stack}/dbms"),
            version(1, json!({"volumes": ["/data"]})),
        );
    }
    for expected in [["none", "none"], ["live", "test"]] {
        for (stack, owner) in ["live", "test"].into_iter().zip(expected) {
            create_mark_and_remove(node, stack, owner);
        }
    }
}

fn no_rollback_writes_to_a_volume_that_is_another_stacks_now(node: &Node) {
    let deploy = |stack: &str, volume: &str| {
        node.sh(&format!("rm -rf {stack}"));
        write(
            node,
            &format!("{stack}/{volume}"),
            json!({"kind": "volume"}),
        );
        write(
            node,
            &format!("{stack}/{stack}"),
            version(1, json!({"volumes": [format!("{volume}:/data")]})),
        );
        assert_eq!(node.run(&format!("apply {stack} {PLAIN}")).code, 0);
    };
    deploy("shop", "one");
    deploy("shop", "two");
    node.sh("podman volume rm one");
    deploy("blog", "one");
    let report = node.run("rollback --dir shop").is(1, "");
    assert_contains(&report.json["errors"], "has the volume one now");
}

fn two_services_trade_their_sockets_and_trade_them_back(node: &Node) {
    for (left, right) in [("8080", "8081"), ("8081", "8080")] {
        node.define("left", version(1, json!({"sockets": [left]})));
        let slow = "trap 'sleep 1; exit 0' TERM";
        node.define("right", service(slow, json!({"sockets": [right]})));
        node.converge();
    }
    node.assert_running("left right");
    node.run("rollback").is(0, "left:replace right:replace");
    assert_contains(
        node.sh("systemctl show -P Listen tripleo_left.socket"),
        "8080",
    );
}

fn a_deleted_file_hands_no_volume_to_another_stack(node: &Node) {
    for (expected, is_same_file) in [(["none", "none"], false), (["live", "test"], true)] {
        for (stack, owner) in ["live", "test"].into_iter().zip(expected) {
            let role = if is_same_file { "live" } else { stack };
            let more = json!({"volumes": ["/data"], "environment": {"ROLE": role}});
            write(node, &format!("{stack}/dbms"), version(1, more));
            create_mark_and_remove(node, stack, owner);
            node.sh(&format!("rm {stack}/dbms.json"));
        }
    }
}

fn a_stack_keeps_its_data_through_a_rename_after_a_deletion_or_a_rollback(node: &Node) {
    let deploy = |stack: &str, number: u32| {
        write(
            node,
            &format!("{stack}/dbms"),
            version(number, json!({"volumes": ["/data"]})),
        );
        assert_eq!(node.run(&format!("apply {stack} {PLAIN}")).code, 0);
    };
    write(node, "one/steady", version(1, json!({})));
    deploy("one", 1);
    node.sh("podman exec dbms touch /data/row
             rm one/dbms.json
             container-manage apply one
             mv one two
             container-manage apply two");
    deploy("two", 2);
    node.sh("podman exec dbms test -e /data/row");

    deploy("two", 1);
    node.sh("container-manage rollback
             container-manage remove dbms
             mv two three");
    deploy("three", 1);
    node.sh("podman exec dbms test -e /data/row");

    node.sh("container-manage remove dbms steady
             mv three four");
    write(node, "four/dbms", version(2, json!({"volumes": ["/data"]})));
    let report = node.run(&format!("apply four {PLAIN}"));
    assert_contains(
        &report.entry("dbms")["error"],
        "/lab/three is gone, and has left the volume",
    );
    assert_eq!(node.run(&format!("apply four {PLAIN} --take-over")).code, 0);
    node.sh("podman exec dbms test -e /data/row
             container-manage remove dbms");
    write(node, "copy/dbms", version(1, json!({"volumes": ["/data"]})));
    assert_eq!(node.run(&format!("apply copy {PLAIN} --take-over")).code, 0);
    node.sh("podman exec dbms test -e /data/row");
}
