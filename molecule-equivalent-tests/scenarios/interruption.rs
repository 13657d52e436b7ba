//! A fault at each mutating call in turn. Whatever it strikes, the next run converges and leaves nothing over.

use crate::harness::*;

scenarios![
    a_deployment_and_a_removal_killed_anywhere,
    an_update_killed_anywhere,
    a_rollback_killed_anywhere,
    a_deployment_and_a_removal_with_podman_failing_anywhere,
    an_update_with_podman_failing_anywhere,
    a_rollback_with_podman_failing_anywhere,
    podman_freezes_and_restarts_in_mid_swap,
    the_node_crashes_in_mid_swap,
    a_job_that_a_crash_cut_off_runs_again,
    a_signal_lets_the_swap_finish,
    two_runs_queue,
];

/// An error that lasts, and an answer that never comes although the call took effect.
const PODMAN_FAULTS: &[&str] = &["refuse", "hang"];

/// Runs with the fault at the given call. `None` if the run has no such call; otherwise its exit code.
fn strike(node: &Node, fault: &str, call: u32, settle: &str) -> Option<i32> {
    let timeout = if fault == "hang" { "2s" } else { "60s" };
    let output = node.attempt(&format!("CONTAINER_MANAGE_FAILPOINT={fault}:{call} container-manage apply steps --settle {settle} --call-timeout {timeout}"));
    output.stderr.contains("failpoint").then_some(output.code)
}

/// Calls `round` with each fault at call 1, 2 and so on, until it says that there was no such call.
fn sweep(faults: &[&str], at_least: u32, mut round: impl FnMut(&str, u32) -> bool) {
    for fault in faults {
        let calls = (1..).take_while(|call| round(fault, *call)).count();
        assert!(
            calls >= at_least as usize,
            "{fault} struck only {calls} times"
        );
    }
}

fn deployment_and_removal(node: &Node, faults: &[&str], at_least: u32) {
    sweep(faults, at_least, |fault, call| {
        node.define("db", service("", json!({"healthcheck": "true"})));
        node.define("job", job("echo x >>/lab/runs", json!({"start_order": 1})));
        let struck = strike(node, fault, call, "0");
        node.converge();
        node.assert_holds("db job", "db");
        assert_eq!(
            node.sh("wc -l <runs; rm runs steps/step_1/*"),
            "1",
            "{fault}:{call}"
        );

        let output = node.attempt(&format!(
            "CONTAINER_MANAGE_FAILPOINT={fault}:{call} container-manage apply steps --allow-empty --call-timeout 2s"
        ));
        assert_eq!(node.apply("--allow-empty").code, 0);
        node.assert_holds("", "");
        node.sh("fails grep healthcheck <(systemctl list-units --type timer); test -z \"$(ls /var/lib/container-manage/entries)\"");
        struck.is_some() || output.stderr.contains("failpoint")
    });
}

fn update(node: &Node, faults: &[&str], at_least: u32) {
    node.define("db", service("", json!({})));
    node.converge();
    sweep(faults, at_least, |fault, call| {
        let version = format!("{fault}{call}");
        // Only a kill is worth the reloads that a changed unit costs.
        let identifier = if fault == "kill" { &version } else { "db" };
        node.define(
            "db",
            service("", json!({"environment": {"V": version}, "systemd_exec_flags": {"SyslogIdentifier": identifier}})),
        );
        let struck = strike(node, fault, call, "0");
        if fault != "kill" {
            node.identity("db");
        }
        node.converge();
        node.assert_holds("db", "db");
        assert_eq!(
            node.sh(
                "podman exec db sh -c 'echo $V'; systemctl show -P SyslogIdentifier tripleo_db"
            ),
            format!("{version}\n{identifier}")
        );
        struck.is_some()
    });
}

fn rollback(node: &Node, faults: &[&str], at_least: u32) {
    let good = service("", json!({}));
    node.define("db", good.clone());
    node.converge();
    let id = node.inspect("db")["Id"].take();
    sweep(faults, at_least, |fault, call| {
        node.define(
            "db",
            service("exit 1", json!({"no_reload": fault == "kill"})),
        );
        let struck = strike(node, fault, call, "10");
        // Half of the time the operator has taken the update back, and half of the time it is tried again.
        if call % 2 == 0 {
            node.define("db", good.clone());
        }
        let report = node.apply("--settle 10");
        assert_eq!(
            report.code,
            i32::from(call % 2 == 1),
            "{fault}:{call}: {:#}",
            report.json
        );
        assert_contains(node.identity("db"), id.as_str().unwrap());
        node.assert_holds("db", "db");
        assert_eq!(
            node.sh("systemctl show -P CanReload tripleo_db"),
            "yes",
            "{fault}:{call}"
        );
        struck.is_some()
    });
}

fn a_deployment_and_a_removal_killed_anywhere(node: &Node) {
    deployment_and_removal(node, &["kill"], 9);
}

fn an_update_killed_anywhere(node: &Node) {
    update(node, &["kill"], 10);
}

fn a_rollback_killed_anywhere(node: &Node) {
    rollback(node, &["kill"], 15);
}

fn a_deployment_and_a_removal_with_podman_failing_anywhere(node: &Node) {
    deployment_and_removal(node, PODMAN_FAULTS, 3);
}

fn an_update_with_podman_failing_anywhere(node: &Node) {
    update(node, PODMAN_FAULTS, 4);
    sweep(&["lose"], 4, |fault, call| {
        node.define("db", service("", json!({"environment": {"V": call}})));
        let struck = strike(node, fault, call, "0");
        assert!(
            struck.is_none_or(|code| code == 0),
            "a lost answer at call {call} was not survived"
        );
        struck.is_some()
    });
    node.converge().is(0, "");
}

fn a_rollback_with_podman_failing_anywhere(node: &Node) {
    rollback(node, PODMAN_FAULTS, 6);
}

/// Starts an update in the background, and waits until it has stopped itself after that many calls to Podman.
fn frozen_update(node: &Node, call: u32) -> String {
    node.define("db", service("", json!({"environment": {"V": call}})));
    format!(
        "CONTAINER_MANAGE_FAILPOINT=freeze:{call} container-manage apply steps -v --settle 0 --call-timeout 2s >log 2>&1 &
         run=$!; await grep -q '^State:.T' /proc/$run/status"
    )
}

fn podman_freezes_and_restarts_in_mid_swap(node: &Node) {
    node.define("db", service("", json!({})));
    node.converge();
    for call in 1..=3 {
        node.sh(&format!(
            "{}; podman=$(systemctl show -P MainPID podman.service); kill -STOP $podman; kill -CONT $run
             await 'grep -q \"no answer\" log || ! kill -0 $run || [ $((++waited)) -gt 30 ]'; kill -KILL $podman; wait $run || true",
            frozen_update(node, call)
        ));
        node.converge();
        node.assert_holds("db", "db");
        assert_eq!(node.sh("podman exec db sh -c 'echo $V'"), call.to_string());
    }
}

fn the_node_crashes_in_mid_swap(node: &Node) {
    node.define("db", service("", json!({})));
    node.converge();
    for call in [2, 3] {
        node.sh(&frozen_update(node, call));
        node.control("crash", &[]);
        assert_contains(node.converge().did(), "db:recover");
        node.assert_holds("db", "db");
        assert_eq!(node.sh("podman exec db sh -c 'echo $V'"), call.to_string());
    }
}

fn a_signal_lets_the_swap_finish(node: &Node) {
    node.define("db", service("", json!({})));
    node.converge();
    node.define("later", job("true", json!({"start_order": 1})));
    for (call, signal) in [(1, "INT"), (2, "TERM"), (3, "HUP")] {
        node.sh(&format!(
            "{}; kill -{signal} $run; kill -CONT $run; fails wait $run; grep interrupted log",
            frozen_update(node, call)
        ));
        node.assert_holds("db", "db");
        assert_eq!(node.sh("podman exec db sh -c 'echo $V'"), call.to_string());
    }
}

fn two_runs_queue(node: &Node) {
    node.define(
        "job",
        job(
            "echo x >>/lab/runs; until [ -e /lab/go ]; do sleep 0.1; done",
            json!({}),
        ),
    );
    let second = node.sh(
        "container-manage apply steps >first & first=$!; await test -e runs
         container-manage apply steps >second 2>&1 & await grep -q \"held.by.apply.steps.from.cli..process.$first\" second
         container-manage status >/dev/null; touch go; wait $first; wait $!; cat second",
    );
    assert_contains(second, "Nothing to change");
    assert_eq!(node.sh("wc -l <runs"), "1");
}

fn a_job_that_a_crash_cut_off_runs_again(node: &Node) {
    let script =
        "echo begin >>/lab/log; until [ -e /lab/go ]; do sleep 0.1; done; echo end >>/lab/log";
    node.define("done", job("true", json!({})));
    node.define("kept", job(script, json!({"start_order": 1})));
    node.define(
        "removed",
        job(script, json!({"start_order": 1, "remove": true})),
    );
    node.sh(
        "touch log; container-manage apply steps >/dev/null 2>&1 & await 'test $(wc -l <log) = 2'
             await 'test $(podman ps -q | wc -l) = 2'",
    );
    node.control("crash", &[]);
    node.write("go", "");
    node.converge().is(0, "kept:run removed:run");
    assert_eq!(node.sh("grep -c end log"), "2");
}
