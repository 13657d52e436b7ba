//! What goes on, and what holds still, while a run waits: for a job, a writer, the lock or a hash.

use crate::harness::*;

pub const SCENARIOS: &[Scenario] = &[
    scenario!(the_daemon_heals_while_its_job_runs).quick_on(Trixie),
    scenario!(commands_answer_while_the_daemon_waits_for_a_job),
    scenario!(commands_answer_while_apply_waits_for_a_job).quick_on(Bookworm),
    scenario!(a_file_opened_while_the_daemon_waits_for_the_lock_is_left_alone)
        .needs(Need::Failpoints),
    scenario!(a_definition_opened_before_the_daemon_started_is_left_alone),
    scenario!(an_env_file_opened_before_the_daemon_started_is_left_alone),
    scenario!(a_rescued_job_waits_for_a_change),
    scenario!(a_signal_ends_the_hashing_of_a_huge_file),
];

/// The first half of `dbms.yml`, which is a valid definition by itself.
const FIRST_HALF: &str = "\
image: localhost/lab:1
restart: always
net: host
stop_grace_period: 0
command: sleep 3600
";
const SECOND_HALF: &str = "user: nobody\n";
const DB_FILE: &str = "steps/step_1/dbms.yml";

/// A job that makes `/lab/began`, and ends once `/lab/go` exists.
fn long_job() -> Json {
    job(
        "touch /lab/began; until [ -e /lab/go ]; do sleep 0.1; done",
        json!({}),
    )
}

/// Deploys `dbms` with the daemon, and leaves the daemon waiting for a long job.
fn keep_the_daemon_waiting(node: &Node) {
    node.define("dbms", version(1, json!({})));
    node.start_daemon("");
    node.await_version("dbms", "1");
    node.define("long", long_job());
    node.sh("await test -e began");
}

/// Asserts that `restart dbms`, `pause` and `resume` work while the long job still runs.
#[track_caller]
fn assert_commands_answer(node: &Node) {
    let before = node.identity("dbms");
    node.sh("timeout $AWAIT_SECONDS container-manage restart dbms
             timeout $AWAIT_SECONDS container-manage pause
             timeout $AWAIT_SECONDS container-manage resume");
    assert_ne!(node.identity("dbms"), before);
    node.assert_running("long");
}

/// Rewrites a file as a slow writer would: `first` now, and `rest` at `finish_writing`.
fn begin_writing(node: &Node, file: &str, first: &str, rest: &str) {
    node.write("first", first);
    node.write("rest", rest);
    let writer = format!(
        "exec >/lab/{file}
         cat /lab/first
         touch /lab/writing
         until [ -e /lab/finish ]; do sleep 0.1; done
         cat /lab/rest"
    );
    node.write("writer", &writer);
    node.sh("systemd-run -q --unit test-writer sh /lab/writer
             await test -e writing");
}

/// Lets the slow writer end, and waits until the daemon has seen the whole file.
fn finish_writing(node: &Node) {
    node.sh("touch finish
             await fails systemctl is-active test-writer");
    node.await_pass();
}

fn the_daemon_heals_while_its_job_runs(node: &Node) {
    keep_the_daemon_waiting(node);
    node.sh("podman rm -f dbms");
    node.await_version("dbms", "1");
    node.assert_running("long");
    node.write("go", "");
}

fn commands_answer_while_the_daemon_waits_for_a_job(node: &Node) {
    keep_the_daemon_waiting(node);
    assert_commands_answer(node);
    node.write("go", "");
}

fn commands_answer_while_apply_waits_for_a_job(node: &Node) {
    node.define("dbms", version(1, json!({})));
    node.converge();
    node.define("long", long_job());
    let apply = node.spawn("apply steps");
    node.sh("await test -e began");
    assert_commands_answer(node);
    node.write("go", "");
    apply.report().is(0, "long:run");
}

fn a_file_opened_while_the_daemon_waits_for_the_lock_is_left_alone(node: &Node) {
    node.write(DB_FILE, &format!("{FIRST_HALF}{SECOND_HALF}"));
    node.start_daemon("");
    node.await_version("dbms", "1");
    let before = node.identity("dbms");

    node.write("elsewhere/job.json", &job("true", json!({})).to_string());
    let holder = node.freeze_after(Call::Create, "apply elsewhere --config-id elsewhere");
    node.define("new", job("true", json!({})));
    node.sh("await 'journalctl -u container-manage | grep \"waiting for the node lock\"'");
    begin_writing(node, DB_FILE, FIRST_HALF, SECOND_HALF);
    holder.signal("CONT");
    holder.report().is(0, "job:run");
    node.await_pass();
    assert_eq!(node.identity("dbms"), before);

    finish_writing(node);
    node.sh("await podman container exists new");
    assert_eq!(node.identity("dbms"), before);
}

fn a_definition_opened_before_the_daemon_started_is_left_alone(node: &Node) {
    node.write(DB_FILE, &format!("{FIRST_HALF}{SECOND_HALF}"));
    node.converge();
    let before = node.identity("dbms");
    begin_writing(node, DB_FILE, FIRST_HALF, "user: root\n");
    node.start_daemon("");
    node.await_pass();
    assert_eq!(node.identity("dbms"), before);

    finish_writing(node);
    assert_eq!(node.inspect("dbms")["Config"]["User"], "root");
}

fn an_env_file_opened_before_the_daemon_started_is_left_alone(node: &Node) {
    node.write("env", "A=1\nB=1\n");
    node.define("dbms", version(1, json!({"env_file": "/lab/env"})));
    node.converge();
    let before = node.identity("dbms");
    begin_writing(node, "env", "A=2\n", "B=2\n");
    node.start_daemon("");
    node.await_pass();
    assert_eq!(node.identity("dbms"), before);

    finish_writing(node);
    assert_eq!(node.sh("podman exec dbms sh -c 'echo $A $B'"), "2 2");
}

fn a_rescued_job_waits_for_a_change(node: &Node) {
    node.define("migrate", job("echo failed >>/lab/ran; exit 1", json!({})));
    let on_failure = json!({"after": [{"name": "migrate", "when": "failure"}]});
    node.define("restore", job("echo restored >>/lab/ran", on_failure));
    node.start_daemon("--interval 1s");
    // These passes outlast the rest that follows a failure. A reload would count as a change.
    node.sh("await 'test $(sed -n s/^container_manage_passes_total.//p metrics/m) -ge 12'");
    assert_eq!(node.sh("xargs <ran"), "failed restored");

    node.define("migrate", job("echo migrated >>/lab/ran", json!({})));
    node.sh("await grep migrated ran");
    assert_eq!(node.sh("xargs <ran"), "failed restored migrated");
}

fn a_signal_ends_the_hashing_of_a_huge_file(node: &Node) {
    node.sh("mkdir watched
             truncate -s 1T watched/huge");
    node.define("dbms", version(1, json!({"watch": ["/lab/watched"]})));
    let apply = node.spawn("apply steps");
    node.sh(&format!("await 'ls -l /proc/{}/fd | grep huge'", apply.pid));
    apply.signal("TERM");
    assert_ne!(apply.wait().code, 0);
    node.assert_only("", "");
}
