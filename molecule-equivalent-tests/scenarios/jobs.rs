//! Jobs and execs: exit codes, repeats, retries and timeouts.

use crate::harness::*;

pub const SCENARIOS: &[Scenario] = &[
    scenario!(a_failed_job_stops_later_orders_and_is_not_converged).quick_on(Bookworm),
    scenario!(a_converged_job_runs_again_only_when_told).quick_on(Trixie),
    scenario!(a_job_name_recurs_across_steps).quick_on(Bookworm),
    scenario!(a_job_is_retried_and_only_its_own_timeout_kills_it),
    scenario!(a_detached_jobs_timeout_is_part_of_its_container),
    scenario!(an_exec_gets_its_environment_and_its_retries).quick_on(Bookworm),
    scenario!(an_exec_that_overruns_is_never_run_twice),
    scenario!(orders_are_barriers_and_concurrency_is_bounded).quick_on(Trixie),
    scenario!(a_timeout_of_zero_is_refused_or_is_no_limit),
    scenario!(an_exec_that_has_moved_waits_for_its_running_copy),
];

fn a_failed_job_stops_later_orders_and_is_not_converged(node: &Node) {
    let script = "seq 100000
                  echo the cause
                  exit 3";
    node.define("sync", job(script, json!({"detach": true})));
    node.define("dbms", service("", json!({"start_order": 1})));
    node.define("step_2/later", job("true", json!({})));
    for _ in 0..2 {
        let report = node
            .apply("--valid-exit-code 0")
            .is(1, "dbms:create:skipped later:run:skipped sync:run:failed");
        assert_eq!(report.entry("sync")["exit_code"], 3);
        let output = report.entry("sync")["output"].as_array().unwrap();
        assert_eq!(output.len(), 20);
        assert_eq!(output[19], "the cause");
    }
    node.apply("--valid-exit-code 0 --keep-going")
        .is(1, "dbms:create later:run sync:run:failed");
    node.apply("--valid-exit-code 0,3").is(0, "sync:run");
    node.converge().is(0, "");

    let more = json!({"command": "absent", "detach": true, "remove": true});
    node.define("step_2/vanishing", job("", more));
    for _ in 0..2 {
        let report = node.apply("").is(1, "vanishing:run:failed");
        assert_contains(&report.entry("vanishing")["error"], "cannot start");
    }
}

fn a_converged_job_runs_again_only_when_told(node: &Node) {
    node.define("dbms", service("", json!({})));
    node.define(
        "kept",
        job("echo x >>/lab/kept; exit 2", json!({"exit_codes": [2]})),
    );
    node.define(
        "removed",
        job("echo x >>/lab/removed", json!({"remove": true})),
    );
    node.define("exec", json!({"action": "exec", "command": "dbms true"}));
    node.converge()
        .is(0, "dbms:create exec:exec kept:run removed:run");
    node.converge().is(0, "");
    node.assert_only("dbms kept", "dbms");
    node.apply("--rerun execs").is(0, "exec:exec");
    node.apply("--compat")
        .is(0, "exec:exec kept:run removed:run");
    node.sh("podman rm kept");
    node.apply("--override removed.run=always --override dbms.user=root")
        .is(0, "dbms:replace exec:exec kept:run removed:run");
    assert_eq!(node.sh("cat kept removed | wc -l"), "6");
}

fn a_job_name_recurs_across_steps(node: &Node) {
    node.define("bootstrap", job("echo 1 >>/lab/runs", json!({})));
    node.define("step_2/bootstrap", job("echo 2 >>/lab/runs", json!({})));
    node.converge().is(0, "bootstrap:run bootstrap:run");
    node.converge().is(0, "");
    node.run("apply steps/step_1").is(0, "");
    node.define("bootstrap", job("echo 3 >>/lab/runs", json!({})));
    node.converge().is(0, "bootstrap:run");
    assert_eq!(node.sh("xargs <runs"), "1 2 3");
}

fn a_job_is_retried_and_only_its_own_timeout_kills_it(node: &Node) {
    let script = "echo x >>/lab/tries
                  test $(wc -l </lab/tries) = 3";
    node.define("job", job(script, json!({"retries": 2, "retry_sleep": 0})));
    node.converge().is(0, "job:run");

    let script = "echo x >>/lab/starts
                  until [ -e /lab/go ]; do sleep 0.1; done";
    node.define("job", job(script, json!({"retries": 2, "retry_sleep": 0})));
    let report = node.apply("--job-timeout 200ms").is(1, "job:run:failed");
    assert_contains(&report.entry("job")["error"], "left running");
    node.apply("--job-timeout 200ms").is(1, "job:wait:failed");
    node.sh(
        "container-manage apply steps --compat --job-timeout 200ms >log 2>&1 &
         await grep -q still.running log
         touch go
         wait $!",
    );
    assert_eq!(node.sh("wc -l <starts"), "1");

    node.define("job", job("sleep 3600", json!({"timeout": "300ms"})));
    let report = node.apply("").is(1, "job:run:failed");
    assert_contains(&report.entry("job")["error"], "killed at its timeout");
    assert_eq!(node.inspect("job")["State"]["Running"], false);
}

fn an_exec_gets_its_environment_and_its_retries(node: &Node) {
    let script = "echo \"[$A][$B][$C] $(id -un)\" >>/lab/tries
                  echo no good
                  exit 4";
    let command = ["late", "sh", "-c", script];
    let exec = json!({
        "action": "exec",
        "command": command,
        "environment": {"A": "", "B": 0, "C": true},
        "retries": 2,
        "retry_sleep": 0,
    });
    node.define("exec", exec);
    node.sh("A=leak container-manage apply steps --json >report 2>log &
             await grep -q 'waiting.for.late' log
             podman run -d --net host --name late --user nobody -v /lab:/lab localhost/lab:1 \
                 sleep 3600
             fails wait $!");
    assert_eq!(node.sh("uniq -c tries | xargs"), "3 [][0][True] root");
    assert_eq!(
        node.sh("jq -c '.containers[0] | [.exit_code, .output]' report"),
        r#"[4,["no good"]]"#
    );

    node.define(
        "exec",
        json!({"action": "exec", "command": ["late", "no-such-program"]}),
    );
    node.apply("").is(1, "exec:exec:failed");
    node.define(
        "exec",
        json!({"action": "exec", "command": ["absent", "true"], "timeout": "300ms"}),
    );
    let report = node.apply("").is(1, "exec:exec:failed");
    assert_contains(&report.entry("exec")["error"], "absent, is not running");
}

fn an_exec_that_overruns_is_never_run_twice(node: &Node) {
    node.define("dbms", service("", json!({})));
    node.converge();
    let script = "echo x >>/lab/starts
                  until [ -e /lab/go ]; do
                      echo busy
                      sleep 0.1
                  done
                  touch /lab/ended";
    let command = ["dbms", "sh", "-c", script];
    node.define(
        "slow",
        json!({"action": "exec", "command": command, "retries": 1, "retry_sleep": 0}),
    );
    node.apply("--exec-timeout 2s").is(1, "slow:exec:failed");
    node.apply("--exec-timeout 200ms").is(1, "slow:wait:failed");
    node.sh("touch go
             await test -e ended");
    node.converge().is(0, "slow:wait");
    node.converge().is(0, "");
    assert_eq!(node.sh("wc -l <starts"), "1");

    node.sh("rm go
             container-manage apply steps --compat --exec-timeout 200ms >log 2>&1 &
             await grep -q still.running log
             touch go
             wait $!
             test $(wc -l <starts) = 2");
}

fn orders_are_barriers_and_concurrency_is_bounded(node: &Node) {
    // Each waits for a second to have begun, so this ends only if two run at once.
    let script = "echo begin >>/lab/log
                  until [ $(grep -c begin /lab/log) -ge 2 ]; do sleep 0.1; done
                  echo end >>/lab/log";
    for number in 0..4 {
        node.define(&format!("job{number}"), job(script, json!({})));
    }
    node.define(
        "last",
        job("echo last >>/lab/log", json!({"start_order": 1})),
    );
    node.apply("--concurrency 2")
        .is(0, "job0:run job1:run job2:run job3:run last:run");
    assert_eq!(
        node.sh("awk '/begin/ {n++} /end/ {n--} n > most {most = n} END {print most, $0}' log"),
        "2 last"
    );
}

fn a_detached_jobs_timeout_is_part_of_its_container(node: &Node) {
    for (more, did, timeout) in [
        (json!({"restart": "no", "timeout": 600}), "worker:run", 600),
        (json!({"restart": "no", "timeout": 900}), "worker:run", 900),
        (json!({"timeout": 900}), "worker:replace", 0),
        (json!({"timeout": 600}), "worker:update_unit", 0),
    ] {
        node.define("worker", service("", more));
        node.converge().is(0, did);
        assert_eq!(node.inspect("worker")["Config"]["Timeout"], timeout);
    }
}

fn a_timeout_of_zero_is_refused_or_is_no_limit(node: &Node) {
    node.define(
        "job",
        job("sleep 1; touch /lab/finished", json!({"timeout": 0})),
    );
    let report = node.apply("");
    if report.code == 2 {
        assert_contains(&report.json["diagnostics"], "timeout");
        node.assert_only("", "");
    } else {
        report.is(0, "job:run");
        node.sh("test -e finished");
    }
}

fn an_exec_that_has_moved_waits_for_its_running_copy(node: &Node) {
    node.define("web", version(1, json!({})));
    let script =
        "echo start >>/lab/log; until [ -e /lab/go ]; do sleep 0.1; done; echo end >>/lab/log";
    let exec = json!({"action": "exec", "start_order": 1, "command": ["web", "sh", "-c", script]});
    node.define("slow", exec.clone());
    assert_eq!(node.apply("--exec-timeout 1s").code, 1);
    node.undefine("slow");
    node.define("step_2/slow", exec);
    assert_eq!(node.apply("--exec-timeout 1s").code, 1);
    assert_eq!(node.sh("cat log; touch go"), "start");

    node.converge().is(0, "slow:exec");
    assert_eq!(node.sh("xargs <log"), "start end start end");
    node.converge().is(0, "");
    assert_eq!(node.sh("ls $STATE/entries | grep -c slow"), "1");
}
