//! A fault at each mutating call in turn. Whatever it strikes, the next run converges and leaves
//! nothing over.

use crate::harness::*;

pub const SCENARIOS: &[Scenario] = &[
    scenario!(a_deployment_and_a_removal_killed_anywhere).needs(Need::Failpoints),
    scenario!(an_update_killed_anywhere).needs(Need::Failpoints),
    scenario!(a_rollback_killed_anywhere).needs(Need::Failpoints),
    scenario!(a_deployment_and_a_removal_with_podman_failing_anywhere).needs(Need::Failpoints),
    scenario!(an_update_with_podman_failing_anywhere).needs(Need::Failpoints),
    scenario!(a_rollback_with_podman_failing_anywhere).needs(Need::Failpoints),
    scenario!(podman_freezes_and_restarts_in_mid_swap).needs(Need::Failpoints),
    scenario!(the_node_crashes_in_mid_swap)
        .quick_on(Bookworm)
        .needs(Need::Failpoints),
    scenario!(a_job_that_a_crash_cut_off_runs_again),
    scenario!(a_signal_lets_the_swap_finish)
        .quick_on(Bookworm)
        .needs(Need::Failpoints),
    scenario!(two_runs_queue).quick_on(Trixie),
];

/// An error that lasts, and an answer that never comes although the call took effect.
const PODMAN_FAULTS: &[&str] = &["refuse", "hang"];

/// Applies with the fault at the given call. Gives the exit code, or `None` if no such call came.
pub fn strike(node: &Node, fault: &str, call: u32, flags: &str) -> Option<i32> {
    let timeout = if fault == "hang" { "2s" } else { "60s" };
    let failpoint = format!("CONTAINER_MANAGE_FAILPOINT={fault}:{call}");
    let output = node.attempt(&format!(
        "{failpoint} container-manage apply steps {flags} --call-timeout {timeout}"
    ));
    node.dismiss_guards();
    output.stderr.contains("failpoint").then_some(output.code)
}

/// Calls `round` with each fault at call 1, 2 and so on, until it says that no such call came.
pub fn sweep(faults: &[&str], at_least: u32, mut round: impl FnMut(&str, u32) -> bool) {
    for fault in faults {
        let calls = (1..).take_while(|call| round(fault, *call)).count();
        assert!(
            calls >= at_least as usize,
            "{fault} struck only {calls} times"
        );
    }
}

/// Strikes a first deployment of a service and a job, and then their removal.
fn deployment_and_removal(node: &Node, faults: &[&str], at_least: u32) {
    sweep(faults, at_least, |fault, call| {
        node.define("dbms", service("", json!({"healthcheck": "true"})));
        node.define("job", job("echo x >>/lab/runs", json!({"start_order": 1})));
        let struck = strike(node, fault, call, "--settle 0");
        node.converge();
        node.assert_only("dbms job", "dbms");
        assert_eq!(node.sh("wc -l <runs"), "1", "{fault}:{call}");
        node.sh("rm runs steps/step_1/*");

        let struck_removal = strike(node, fault, call, "--allow-empty");
        assert_eq!(node.apply("--allow-empty").code, 0);
        node.assert_only("", "");
        node.sh("fails grep healthcheck <(systemctl list-units --type timer)
                 test -z \"$(ls /var/lib/container-manage/entries)\"");
        struck.is_some() || struck_removal.is_some()
    });
}

/// Strikes a good update of a service.
fn update(node: &Node, faults: &[&str], at_least: u32) {
    node.define("dbms", service("", json!({})));
    node.converge();
    sweep(faults, at_least, |fault, call| {
        let version = format!("{fault}{call}");
        // Only a kill is worth the reloads that a changed unit costs.
        let identifier = if fault == "kill" { &version } else { "dbms" };
        let more = json!({
            "environment": {"V": version},
            "systemd_exec_flags": {"SyslogIdentifier": identifier},
        });
        node.define("dbms", service("", more));
        let struck = strike(node, fault, call, "--settle 0");
        if fault != "kill" {
            node.assert_running("dbms");
        }
        node.converge();
        node.assert_only("dbms", "dbms");
        assert_eq!(
            node.sh("podman exec dbms sh -c 'echo $V'
                     systemctl show -P SyslogIdentifier tripleo_dbms"),
            format!("{version}\n{identifier}")
        );
        struck.is_some()
    });
}

/// Strikes a bad update of a service, and so its rollback too.
fn rollback(node: &Node, faults: &[&str], at_least: u32) {
    let good = service("", json!({}));
    node.define("dbms", good.clone());
    node.converge();
    let id = node.id_of("dbms");
    sweep(faults, at_least, |fault, call| {
        node.define(
            "dbms",
            service("exit 1", json!({"no_reload": fault == "kill"})),
        );
        let struck = strike(node, fault, call, "--settle 10");
        // Half of the time the operator takes the update back. Otherwise it is tried again.
        if call % 2 == 0 {
            node.define("dbms", good.clone());
        }
        let report = node.apply("--settle 10");
        assert_eq!(
            report.code,
            i32::from(call % 2 == 1),
            "{fault}:{call}: {:#}",
            report.json
        );
        assert_contains(node.identity("dbms"), &id);
        node.assert_only("dbms", "dbms");
        assert_eq!(
            node.sh("systemctl show -P CanReload tripleo_dbms"),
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
        node.define("dbms", service("", json!({"environment": {"V": call}})));
        let struck = strike(node, fault, call, "--settle 0");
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

/// Starts an update of `dbms` that sets `V` to the call's number, and freezes it after that call.
fn frozen_update(node: &Node, call: Call) -> Background<'_> {
    node.define(
        "dbms",
        service("", json!({"environment": {"V": call as u32}})),
    );
    node.freeze_after(call, "apply steps -v --settle 0 --call-timeout 2s")
}

/// Asserts that the update that was frozen after this call is in place, with nothing left over.
#[track_caller]
fn assert_updated(node: &Node, call: Call) {
    node.assert_only("dbms", "dbms");
    assert_eq!(
        node.sh("podman exec dbms sh -c 'echo $V'"),
        (call as u32).to_string()
    );
}

fn podman_freezes_and_restarts_in_mid_swap(node: &Node) {
    node.define("dbms", service("", json!({})));
    node.converge();
    for call in [Call::Create, Call::RenameOld, Call::RenameNew] {
        let update = frozen_update(node, call);
        // Podman stays frozen until the run has noticed or ended, or seems to wait on systemd.
        node.sh(&format!(
            "podman=$(systemctl show -P MainPID podman.service)
             kill -STOP $podman
             kill -CONT {}
             await 'grep \"no answer\" background/stderr || test -e background/code ||
                 [ $((++waited)) -gt 30 ]'
             kill -KILL $podman",
            update.pid
        ));
        update.wait();
        node.converge();
        assert_updated(node, call);
    }
}

fn the_node_crashes_in_mid_swap(node: &Node) {
    node.define("dbms", service("", json!({})));
    node.converge();
    for call in [Call::RenameOld, Call::RenameNew] {
        frozen_update(node, call);
        node.crash();
        assert_contains(node.converge().did(), "dbms:recover");
        assert_updated(node, call);
    }
}

fn a_signal_lets_the_swap_finish(node: &Node) {
    node.define("dbms", service("", json!({})));
    node.converge();
    node.define("later", job("true", json!({"start_order": 1})));
    let signals = [
        (Call::Create, "INT"),
        (Call::RenameOld, "TERM"),
        (Call::RenameNew, "HUP"),
    ];
    for (call, signal) in signals {
        let update = frozen_update(node, call);
        update.signal(signal);
        update.signal("CONT");
        let output = update.wait();
        assert_ne!(output.code, 0);
        assert_contains(output.stdout + &output.stderr, "interrupted");
        assert_updated(node, call);
    }
}

fn two_runs_queue(node: &Node) {
    let script = "echo x >>/lab/runs
                  until [ -e /lab/go ]; do sleep 0.1; done";
    node.define("job", job(script, json!({})));
    let second = node.sh("container-manage apply steps >first &
                          first=$!
                          await test -e runs
                          container-manage apply steps >second 2>&1 &
                          await grep -q \"held.by.apply.steps.from.cli..process.$first\" second
                          container-manage status >/dev/null
                          touch go
                          wait $first
                          wait $!
                          cat second");
    assert_contains(second, "Nothing to change");
    assert_eq!(node.sh("wc -l <runs"), "1");
}

fn a_job_that_a_crash_cut_off_runs_again(node: &Node) {
    let script = "echo begin >>/lab/log
                  until [ -e /lab/go ]; do sleep 0.1; done
                  echo end >>/lab/log";
    node.define("done", job("true", json!({})));
    node.define("kept", job(script, json!({"start_order": 1})));
    node.define(
        "removed",
        job(script, json!({"start_order": 1, "remove": true})),
    );
    node.sh("touch log
             container-manage apply steps >/dev/null 2>&1 &
             await 'test $(wc -l <log) = 2'
             await 'test $(podman ps -q | wc -l) = 2'");
    node.crash();
    node.write("go", "");
    node.converge().is(0, "kept:run removed:run");
    assert_eq!(node.sh("grep -c end log"), "2");
}
