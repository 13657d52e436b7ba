//! The everyday commands.

use crate::harness::*;

pub const SCENARIOS: &[Scenario] = &[
    scenario!(status_health_and_history_tell_the_truth).quick_on(Trixie),
    scenario!(a_failure_that_leaves_no_container_still_shows).quick_on(Trixie),
    scenario!(services_are_started_stopped_restarted_and_removed).quick_on(Bookworm),
    scenario!(a_terminal_gets_live_progress),
    scenario!(a_replacement_says_which_gate_it_passed),
    scenario!(an_apply_that_drops_an_override_says_so),
];

fn status_health_and_history_tell_the_truth(node: &Node) {
    node.define("plain", service("", json!({})));
    let more = json!({
        "healthcheck": {"test": "cat /lab/well", "interval": "disable", "retries": 2},
    });
    node.define("probed", service("", more));
    node.define("job", job("true", json!({})));
    node.run("apply steps/step_1 --config-id mine")
        .is(0, "job:run plain:create probed:create");
    let status = node.run("status steps/step_1");
    assert_eq!(status.code, 0);
    assert_eq!(status.entry("probed")["health"], "never_probed");
    assert_eq!(status.entry("plain")["restarts"], 0);

    let health = node.run("health");
    let probed = health.entry("probed");
    assert_eq!(health.code, 1);
    assert_eq!(probed["health"], "failing");
    assert_eq!(probed["never_probed"], true);
    assert_contains(&probed["output"], "can't open '/lab/well'");
    assert_eq!(
        node.run("health probed").entry("probed")["health"],
        "unhealthy"
    );
    assert_contains(
        node.sh("fails container-manage status --metrics-file metrics
                 cat metrics"),
        "container_manage_unhealthy{name=\"probed\",config_id=\"mine\"} 1",
    );
    node.write("well", "");
    assert_eq!(node.run("health").code, 0);
    assert_eq!(node.run("health absent").code, 1);
    assert_eq!(node.run("status").code, 0);

    node.define("plain", service("", json!({"user": "nobody"})));
    let status = node.run("status steps/step_1");
    assert_eq!(status.code, 3);
    assert_eq!(
        status.entry("plain")["drift"],
        json!({"action": "replace", "reason": "user changed"})
    );
    node.run("apply steps/step_1 --config-id mine --settle 0");
    let history = node.sh("container-manage history plain --json |
                               jq -c '[.history[] | [.action, .front_end, .reason]]'");
    assert_eq!(
        history,
        r#"[["create","cli","it is new"],["replace","cli","user changed"]]"#
    );
}

fn services_are_started_stopped_restarted_and_removed(node: &Node) {
    node.define("dbms", service("trap 'exit 1' TERM", json!({})));
    node.define("web", service("", json!({})));
    node.converge();
    let before = node.identity("dbms web");
    for verb in ["stop", "restart", "remove"] {
        node.run(&format!("{verb} dbms --check"))
            .is(0, &format!("dbms:{verb}:planned"));
    }
    let report = node
        .run("stop dbms wbe")
        .is(1, "dbms:stop:skipped wbe:conflict:failed");
    assert_contains(&report.entry("wbe")["error"], "did you mean `web`");
    node.run("start dbms").is(0, "");
    assert_eq!(node.identity("dbms web"), before);
    node.run("stop dbms").is(0, "dbms:stop");
    node.run("stop dbms").is(0, "");
    let status = node.run("status");
    assert_eq!(status.code, 1);
    assert_eq!(status.entry("dbms")["hold"], "stopped");
    assert_eq!(status.entry("dbms")["unit_state"], "inactive");
    node.run("start dbms").is(0, "dbms:start");
    assert!(node.run("status").entry("dbms")["hold"].is_null());
    let before = node.identity("web");
    node.run("restart web").is(0, "web:restart");
    assert_ne!(node.identity("web"), before);
    node.run("remove web").is(0, "web:remove");
    node.assert_only("dbms", "dbms");
    node.converge().is(0, "web:create");
}

fn a_terminal_gets_live_progress(node: &Node) {
    let script = "until [ -e /lab/go ]; do sleep 0.1; done";
    node.define("slow", job(script, json!({})));
    let screen = node.sh(
        "TERM=xterm script -qfec 'stty cols 80 rows 24; container-manage apply steps' screen \
             >/dev/null &
         await grep -q run.slow screen
         touch go
         wait $!
         cat screen",
    );
    assert_contains(screen, "\u{1b}[33mDone. 1 ran.");
    let piped = node.sh("container-manage apply steps --rerun all 2>&1");
    assert_lacks(&piped, "\u{1b}");
    assert_lacks(&piped, "\r");
}

fn a_failure_that_leaves_no_container_still_shows(node: &Node) {
    node.define("dbms", service("", json!({})));
    node.apply("--flavor edpm").is(0, "dbms:create");
    assert_contains(
        node.sh("container-manage status steps"),
        "1 of 1 service running.",
    );
    node.define("exec", json!({"action": "exec", "command": "dbms false"}));
    node.define("job", job("exit 4", json!({"remove": true})));
    node.apply("--flavor edpm --keep-going")
        .is(1, "exec:exec:failed job:run:failed");
    assert_contains(
        node.sh("fails container-manage status"),
        "1 of 1 service running, 2 problems, 2 drifted.",
    );
    assert_contains(
        node.sh("container-manage history job"),
        "it ended with exit code 4",
    );
}

fn a_replacement_says_which_gate_it_passed(node: &Node) {
    node.define("plain", version(1, json!({})));
    node.define("probed", version(1, json!({"healthcheck": "true"})));
    node.apply("--wait healthy")
        .is(0, "plain:create probed:create");
    node.define("plain", version(2, json!({})));
    node.define("probed", version(2, json!({"healthcheck": "true"})));
    let report = node.converge().is(0, "plain:replace probed:replace");
    assert_eq!(report.entry("plain")["gate"], "running");
    assert_eq!(report.entry("probed")["gate"], "healthy");

    node.define("plain", version(1, json!({})));
    node.define("probed", version(1, json!({"healthcheck": "true"})));
    let text = node.sh("container-manage apply steps --settle 100ms");
    let ungated: Vec<&str> = text
        .lines()
        .filter(|line| line.contains("no health gate"))
        .collect();
    assert_eq!(ungated.len(), 1, "{text}");
    assert_contains(ungated[0], "plain");
}

fn an_apply_that_drops_an_override_says_so(node: &Node) {
    node.define("dbms", version(1, json!({})));
    node.apply("--override dbms.image=localhost/lab:2")
        .is(0, "dbms:create");
    let report = node.converge().is(0, "dbms:replace");
    assert_contains(&report.json["warnings"], "override");
    let report = node.converge().is(0, "");
    assert_eq!(report.json["warnings"], json!([]));
}
