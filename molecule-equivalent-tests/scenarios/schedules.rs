//! Jobs that a timer runs.

use crate::harness::*;

pub const SCENARIOS: &[Scenario] = &[
    scenario!(a_timer_runs_it_and_never_two_at_once),
    scenario!(start_runs_it_and_status_has_its_result).quick_on(Trixie),
    scenario!(what_is_accepted_as_a_calendar_is_one_for_systemd),
    scenario!(a_time_that_has_passed_starts_no_run),
    scenario!(a_time_that_comes_during_a_run_is_missed_and_not_made_up),
    scenario!(it_outlives_a_prune_with_its_network_and_its_files),
    scenario!(a_start_that_fails_is_logged_and_calls_its_failure_unit),
    scenario!(a_run_that_is_due_waits_for_whoever_has_its_lock),
];

fn a_timer_runs_it_and_never_two_at_once(node: &Node) {
    let script = "mkdir /lab/running || touch /lab/overlap; sleep 1.5; rmdir /lab/running; echo $N >>/lab/runs";
    // Podman would take this name for the start of an ID.
    let define = |number: u32| {
        node.define_id_like(
            "dbf",
            job(
                script,
                json!({"schedule": "*:*:*", "environment": {"N": number}}),
            ),
        )
    };
    define(1);
    node.converge().is(0, "dbf:create");
    node.sh("await 'test $(wc -l <runs) -ge 2'");
    node.converge().is(0, "");
    define(2);
    node.converge().is(0, "dbf:create");
    node.sh("await grep 2 runs; test ! -e overlap");
    node.reboot();
    node.sh("rm runs; await grep 2 runs");

    node.undefine("dbf");
    node.apply("--allow-empty").is(0, "dbf:remove");
    node.assert_only("", "");
}

fn start_runs_it_and_status_has_its_result(node: &Node) {
    let script = "echo I ran; exit $(cat /lab/code)";
    node.define(
        "backup",
        job(
            script,
            json!({"schedule": "2199-01-02 03:04 UTC", "exit_codes": [0, 2]}),
        ),
    );
    node.converge().is(0, "backup:create");
    let schedule = || node.run("status").entry("backup")["schedule"].clone();
    assert_eq!(schedule()["next_run"], "2199-01-02T03:04:00Z");
    assert_eq!(schedule()["last_run"], Json::Null);

    node.write("code", "1");
    let report = node.run("start backup").is(1, "backup:run:failed");
    assert_eq!(report.entry("backup")["output"], json!(["I ran"]));
    assert_contains(
        node.attempt("container-manage status").stdout,
        "its last run failed",
    );
    node.converge().is(0, "");

    node.write("code", "2");
    node.run("start backup").is(0, "backup:run");
    assert_eq!(schedule()["succeeded"], true);
    assert_contains(
        node.sh("container-manage status"),
        "next 2199-01-02 03:04 UTC",
    );

    let id = node.id_of("backup");
    node.define("backup", job(script, json!({"schedule": "2199-02-02 UTC"})));
    node.converge().is(0, "backup:update_unit");
    assert_eq!(schedule()["next_run"], "2199-02-02T00:00:00Z");
    assert_eq!(node.id_of("backup"), id);
}

fn what_is_accepted_as_a_calendar_is_one_for_systemd(node: &Node) {
    for calendar in [
        "daily",
        "Weekly UTC",
        "03:00",
        "*:0/15",
        "*:*:0/5",
        "Mon..Fri *-*-* 22:30",
        "sat,sun 8:5",
        "*-*-01",
        "*-02~03",
        "*-*~7/1 1:2:3",
        "2199-1..6-1,15 0..12/2:00",
        "12-25",
        "Mon",
        "Fri..Mon",
        "24:00",
        "3:60",
        "*-13-01",
        "*-*-32",
        "0 3 * * *",
        "nightly",
        "*:*/5",
        "*:0/0",
        "*:50/20",
        "5..3:00",
        "1960-01-01",
        "03:00 Mon",
    ] {
        node.define("backup", job("true", json!({"schedule": calendar})));
        let ours = node.run("validate steps").code == 0;
        let theirs = node
            .attempt(&format!("systemd-analyze calendar '{calendar}'"))
            .code
            == 0;
        assert_eq!(ours, theirs, "{calendar}");
    }
}

/// Waits for a time of day that then has just passed, and gives it as a calendar.
fn a_time_just_past(node: &Node) -> String {
    node.sh("time=$(($(date +%s) + 1))
             await test '$(date +%s)' -gt $time
             date -d @$time +%T")
}

/// Fails unless the timer of `backup` waits for a time to come, and has never gone off.
fn assert_only_waits(node: &Node) {
    node.sh(
        "await 'systemctl show -P SubState tripleo_backup.timer | grep -x waiting'
             test \"$(systemctl show -P LastTriggerUSecMonotonic tripleo_backup.timer)\" = 0
             test ! -e ran",
    );
}

fn a_time_that_has_passed_starts_no_run(node: &Node) {
    let define = |at: &str| node.define("backup", job("touch /lab/ran", json!({"schedule": at})));
    define("yearly");
    node.converge();
    define(&a_time_just_past(node));
    node.converge().is(0, "backup:update_unit");
    assert_only_waits(node);

    // The time comes while the timer is off.
    let time = node.sh("echo $(($(date +%s) + 15))");
    define(&node.sh(&format!("date -d @{time} +%T")));
    node.sh("container-manage apply steps; container-manage stop backup");
    node.sh(&format!("await test '$(date +%s)' -gt {time}"));
    node.run("start --dir steps").is(0, "backup:start");
    assert_only_waits(node);
    node.sh("await 'container-manage status | grep \"missed a run\"'");
    assert_eq!(node.run("status").code, 1);

    node.run("start backup").is(0, "backup:run");
    assert_eq!(node.run("status").code, 0);
}

fn a_time_that_comes_during_a_run_is_missed_and_not_made_up(node: &Node) {
    let time = node.sh("echo $(($(date +%s) + 15))");
    let script =
        format!("echo run >>/lab/runs; until [ $(date +%s) -gt {time} ]; do sleep 1; done");
    let at = node.sh(&format!("date -d @{time} +%T"));
    node.define("backup", job(&script, json!({"schedule": at})));
    node.converge();
    node.run("start backup").is(0, "backup:run");
    node.sh("await 'container-manage status | grep \"missed a run\"'");
    assert_eq!(node.sh("cat runs"), "run");

    node.sh("podman system prune --force");
    assert_eq!(
        node.run("status").entry("backup")["problem"],
        "it has missed a run"
    );
    node.converge();
    assert_contains(
        node.attempt("container-manage status").stdout,
        "missed a run",
    );
}

fn it_outlives_a_prune_with_its_network_and_its_files(node: &Node) {
    node.define("back", json!({"kind": "network"}));
    let more = json!({
        "schedule": "2199-01-01",
        "net": "back",
        "volumes": ["/lab:/lab", "/count"],
        "files": {"/word": {"content": "ran"}},
    });
    let script = "cat /word >>/count/all; cp /count/all /lab/all";
    node.define("backup", job(script, more));
    node.converge();
    for start in [
        "systemctl start tripleo_backup",
        "container-manage start backup",
    ] {
        node.sh("podman system prune --force; fails podman container exists backup");
        assert_eq!(node.run("status").entry("backup")["problem"], Json::Null);
        node.sh(start);
    }
    assert_eq!(node.sh("cat all"), "ranran");
    node.converge().is(0, "");
    assert_eq!(node.run("status").code, 0);
}

fn a_start_that_fails_is_logged_and_calls_its_failure_unit(node: &Node) {
    node.sh("mkdir -p source $UNITS
             printf '[Service]\\nExecStart=touch /lab/alert\\n' >$UNITS/test-alert.service");
    let more = json!({
        "schedule": "2199-01-01",
        "volumes": ["/lab/source:/source"],
        "systemd_exec_flags": {"OnFailure": "test-alert.service"},
    });
    node.define("backup", job("true", more));
    node.converge();
    node.sh("rmdir source
             fails systemctl start tripleo_backup
             await test -e alert");
    let journal = "await 'journalctl -o cat -t sh | grep /lab/source'";
    node.as_root().sh(journal);

    node.sh("mkdir source; podman system prune --force; systemctl reset-failed");
    node.converge();
    let problem = node.run("status").entry("backup")["problem"].clone();
    assert_eq!(problem, "its last run failed");

    node.sh("rm -r $STATE; podman system prune --force");
    let problem = node.run("status").entry("backup")["problem"].clone();
    assert_contains(problem, "its container is gone");
}

fn a_run_that_is_due_waits_for_whoever_has_its_lock(node: &Node) {
    node.define(
        "backup",
        job("echo ran >>/lab/runs", json!({"schedule": "2199-01-01"})),
    );
    node.converge();
    node.sh("podman rm backup
             exec 9>>$RUN/container-manage/locks/backup
             flock 9
             systemctl start --no-block tripleo_backup
             await 'journalctl -o cat | grep \"another run is changing it\"'
             flock --unlock 9
             await test -s runs");

    // Nor does a repair stop the timer, which would lose a run that falls due meanwhile.
    let since = "systemctl show tripleo_backup.timer -P ActiveEnterTimestampMonotonic";
    let before = node.sh(since);
    node.sh(
        "await 'systemctl show tripleo_backup -P ActiveState | grep inactive'
             podman rm backup",
    );
    node.converge().is(0, "backup:create");
    assert_eq!(node.sh(since), before);
}
