//! Edges, convergence, strategies and handlers.

use crate::harness::*;

pub const SCENARIOS: &[Scenario] = &[
    scenario!(the_examples_deploy_and_their_rescue_works).quick_on(Bookworm),
    scenario!(each_kind_of_edge_and_convergence).quick_on(Trixie),
    scenario!(a_parent_that_never_gets_healthy_fails),
    scenario!(only_the_free_strategy_passes_a_barrier),
    scenario!(handlers_run_once_in_order_and_at_a_flush).quick_on(Bookworm),
    scenario!(no_flush_follows_a_failure),
    scenario!(a_reload_that_kills_its_target_fails),
    scenario!(a_notification_outlives_a_failure_and_a_kill_but_not_a_rollback),
    scenario!(a_rollback_runs_reload_and_restart_handlers_and_no_others),
];

/// A job that adds its name to `/lab/log`, and fails while `/lab/fail-NAME` exists.
fn logged(name: &str, more: Json) -> Json {
    job(
        &format!("echo {name} >>/lab/log; test ! -e /lab/fail-{name}"),
        more,
    )
}

/// An item of `after`.
fn edge(name: &str, when: &str) -> Json {
    json!({"name": name, "when": when})
}

fn the_examples_deploy_and_their_rescue_works(node: &Node) {
    node.sh("cp -r /project/config-examples steps");
    let planned = node.apply("--check");
    assert_eq!(planned.entry("migrate")["after"], json!(["db (healthy)"]));
    assert_eq!(planned.entry("app")["notifies"], json!(["reload_proxy"]));
    node.converge()
        .is(0, &planned.did().replace(":planned", ""))
        .is(
            0,
            "app:create db:create migrate:run prepare_data:run proxy:create reload_proxy:reload \
             warm_cache:exec",
        );
    node.sh("await 'podman logs proxy | grep reloaded'");
    node.converge().is(0, "");
    let report = node
        .apply("--override migrate.command=false --override app.user=nobody")
        .is(0, "app:replace:skipped migrate:run:rescued restore:exec");
    assert_eq!(report.entry("app")["reason"], "migrate did not succeed");
}

fn each_kind_of_edge_and_convergence(node: &Node) {
    for name in ["good", "broken"] {
        node.define(name, logged(name, json!({})));
    }
    node.define("all", logged("all", json!({"after": ["good", "broken"]})));
    node.define(
        "any",
        logged(
            "any",
            json!({"after": ["good", "broken"], "converge": "any"}),
        ),
    );
    node.define(
        "rescue",
        logged("rescue", json!({"after": [edge("broken", "failure")]})),
    );
    node.define(
        "cleanup",
        logged("cleanup", json!({"after": [edge("broken", "always")]})),
    );
    node.define("later", logged("later", json!({"start_order": 1})));
    node.sh("touch fail-broken fail-rescue");
    node.apply("").is(
        1,
        "all:run:skipped any:run broken:run:failed cleanup:run good:run later:run:skipped rescue:run:failed",
    );
    node.sh("rm fail-rescue");
    node.converge().is(
        0,
        "all:run:skipped broken:run:rescued cleanup:run later:run rescue:run",
    );
    node.converge().is(
        0,
        "all:run:skipped broken:run:rescued cleanup:run rescue:run",
    );
    node.sh("rm fail-broken");
    node.converge().is(0, "all:run broken:run cleanup:run");
    node.apply("--pattern all --rerun all").is(0, "all:run");
}

fn a_parent_that_never_gets_healthy_fails(node: &Node) {
    let more = json!({"healthcheck": {"test": "cat /lab/ready", "interval": 1, "retries": 1}});
    node.define("dbms", service("", more));
    node.define(
        "app",
        logged(
            "app",
            json!({"after": [{"name": "dbms", "when": "healthy"}]}),
        ),
    );
    let report = node.apply("").is(1, "app:run:skipped dbms:create:failed");
    assert_contains(&report.entry("dbms")["output"], "can't open");
    node.apply("").is(1, "app:run:skipped dbms:none:failed");
    node.write("ready", "");
    node.converge().is(0, "app:run");

    // A probe that hangs, with no timer: the wait still ends, and says which it was.
    let more = json!({"healthcheck": {"test": "sleep 999", "interval": "disable"}, "timeout": 1});
    node.define("dbms", service("", more));
    let report = node.apply("").is(1, "dbms:replace:failed");
    assert_contains(&report.entry("dbms")["error"], "never been probed");
}

fn only_the_free_strategy_passes_a_barrier(node: &Node) {
    node.define("quick", logged("quick", json!({})));
    let script = "until grep -q child /lab/log; do sleep 0.1; done";
    node.define("slow", job(script, json!({"timeout": 2})));
    node.define(
        "child",
        logged("child", json!({"after": ["quick"], "start_order": 1})),
    );
    node.apply("")
        .is(1, "child:run:skipped quick:run slow:run:failed");
    node.apply("--strategy free --override slow.timeout=120")
        .is(0, "child:run slow:run");
}

fn handlers_run_once_in_order_and_at_a_flush(node: &Node) {
    for name in ["one", "two"] {
        node.define(name, job("true", json!({"notify": ["topic"]})));
    }
    node.define("a_chained", logged("chained", json!({"handler": true})));
    node.define(
        "b_late",
        logged("late", json!({"listen": ["topic"], "start_order": 1})),
    );
    node.define(
        "c_first",
        logged(
            "first",
            json!({"listen": ["topic"], "notify": ["a_chained"]}),
        ),
    );
    node.define("d_unheard", logged("unheard", json!({"handler": true})));
    node.define(
        "flush",
        json!({"action": "flush_handlers", "start_order": 1}),
    );
    node.define(
        "three",
        logged(
            "three",
            json!({"start_order": 2, "notify": ["b_late", "bounce"]}),
        ),
    );
    node.define("dbms", service("", json!({})));
    node.define(
        "bounce",
        json!({"action": "restart", "target": "dbms", "handler": true}),
    );
    node.converge();
    assert_eq!(node.sh("xargs <log"), "first chained late three late");
    let before = node.identity("dbms");
    node.converge().is(0, "");
    node.apply("--pattern three --rerun all")
        .is(0, "b_late:run bounce:restart three:run");
    assert_ne!(node.identity("dbms"), before);
}

fn a_notification_outlives_a_failure_and_a_kill_but_not_a_rollback(node: &Node) {
    let notifies = json!({"notify": ["handler"]});
    node.define("dbms", service("", notifies.clone()));
    node.define("handler", logged("handler", json!({"handler": true})));
    let script = "touch /lab/began
                  until [ -e /lab/go ]; do sleep 0.1; done
                  test ! -e /lab/fail";
    node.define("later", job(script, json!({"start_order": 1})));
    node.sh("container-manage apply steps >/dev/null &
             await test -e began
             kill -9 $!
             touch go fail
             podman wait later");
    node.apply("").is(1, "handler:run:skipped later:run:failed");
    assert_eq!(
        node.run("status").json["queued_handlers"][0]["handler"],
        "handler"
    );
    node.sh("touch fail-handler");
    node.apply("--force-handlers")
        .is(1, "handler:run:failed later:run:failed");
    node.sh("rm fail fail-handler");
    node.converge().is(0, "handler:run later:run");
    node.define("dbms", service("exit 1", notifies.clone()));
    node.apply("--force-handlers --settle 10")
        .is(1, "dbms:replace:rolled_back");
    node.define("dbms", service("", notifies));
    node.converge().is(0, "");
}

fn a_reload_that_kills_its_target_fails(node: &Node) {
    let script = "test ! -e /lab/broken || exit 1
                  trap 'touch /lab/broken; exit 1' HUP
                  touch /lab/up";
    node.define("proxy", service(script, json!({})));
    node.define(
        "reload",
        json!({"action": "reload", "target": "proxy", "handler": true}),
    );
    node.converge();
    let script = "until [ -e /lab/up ]; do sleep 0.1; done";
    node.define("configure", job(script, json!({"notify": "reload"})));
    let report = node
        .apply("--settle 10")
        .is(1, "configure:run reload:reload:failed");
    assert_contains(&report.entry("reload")["error"], "proxy: it exited");
}

fn no_flush_follows_a_failure(node: &Node) {
    node.define("broken", job("exit 1", json!({})));
    let more = json!({"notify": "handler", "after": [{"name": "broken", "when": "always"}]});
    node.define("changed", job("true", more));
    node.define(
        "flush",
        json!({"action": "flush_handlers", "after": "changed"}),
    );
    node.define("step_2/later", job("true", json!({"notify": "second"})));
    for name in ["handler", "step_2/second"] {
        node.define(name, job("true", json!({"handler": true})));
    }
    node.apply("").is(
        1,
        "broken:run:failed changed:run handler:run:skipped later:run:skipped",
    );
    node.apply("--keep-going").is(
        1,
        "broken:run:failed changed:run handler:run:skipped later:run second:run:skipped",
    );
    node.undefine("flush");
    node.define("broken", job("true", json!({})));
    node.converge()
        .is(0, "broken:run changed:run handler:run second:run");
}

fn a_rollback_runs_reload_and_restart_handlers_and_no_others(node: &Node) {
    let script = "trap 'touch /lab/reloaded' HUP
                  touch /lab/up";
    node.define("proxy", service(script, json!({})));
    node.define("cache", service("", json!({})));
    node.define("app", service("", json!({})));
    node.define(
        "reload",
        json!({"action": "reload", "target": "proxy", "listen": ["app changed"]}),
    );
    node.define(
        "bounce",
        json!({"action": "restart", "target": "cache", "listen": ["app changed"]}),
    );
    node.define(
        "announce",
        logged("announce", json!({"listen": ["app changed"]})),
    );
    node.converge()
        .is(0, "app:create cache:create proxy:create");
    node.sh("await test -e up");
    let before = node.identity("cache");

    // The old container comes back with a new process, and perhaps a new address.
    node.define("app", service("exit 1", json!({"notify": ["app changed"]})));
    let report = node.apply("--settle 3");
    assert_eq!(report.entry("app")["result"], "rolled_back");
    assert_ne!(node.identity("cache"), before);
    node.sh("await test -e reloaded
             test ! -e log");
}
