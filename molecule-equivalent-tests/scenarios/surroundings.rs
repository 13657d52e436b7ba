//! Secrets, the state directory, and a node that lacks something.

use crate::harness::*;

pub const SCENARIOS: &[Scenario] = &[
    scenario!(a_password_shows_nowhere).quick_on(Trixie),
    scenario!(lost_or_damaged_state_restarts_nothing_and_notifies_nobody).quick_on(Bookworm),
    scenario!(a_full_disk_loses_nothing),
    scenario!(what_is_missing_is_named),
    scenario!(a_failed_listing_is_not_an_empty_node).quick_on(Trixie),
    scenario!(nothing_to_change_takes_a_fixed_number_of_calls).quick_on(Bookworm),
    scenario!(a_state_directory_that_others_use_keeps_its_mode),
];

/// Runs every command that prints something about a definition.
const EVERY_COMMAND: &str = "
exec 2>&1
for flags in '--check --diff' '--diff -v' '--json --diff'; do
    container-manage apply steps --keep-going $flags || true
done
for command in 'show steps' 'status steps' 'status steps --json' health 'health --json' history \
    'graph steps'; do
    container-manage $command || true
done
";

/// Defines a service, an exec and a job that all print their secrets, which contain `CANARY`.
fn define_with_secrets(node: &Node, password: &str, db_script: &str) {
    let healthcheck = json!({
        "test": "echo $DB_PASSWORD; test -e /lab/well",
        "interval": 1,
        "retries": 1,
    });
    let more = json!({
        "environment": {"DB_PASSWORD": password},
        "env_file": "/lab/env",
        "healthcheck": healthcheck,
    });
    node.define("dbms", service(db_script, more));
    let exec = json!({
        "action": "exec",
        "command": ["dbms", "sh", "-c", "env; ps; exit 1"],
        "environment": {"OWN": "CANARY-exec"},
    });
    node.define("exec", exec);
    let more = json!({"environment": {"LINES": "CANARY-one\nCANARY-two"}});
    node.define("job", job("env; exit 1", more));
}

fn a_password_shows_nowhere(node: &Node) {
    node.write("env", "FROM_FILE=CANARY-file");
    define_with_secrets(node, "CANARY-old", "");
    let mut seen = node.sh(EVERY_COMMAND);
    define_with_secrets(node, "CANARY-new", "env; exit 1");
    seen += &node.sh(EVERY_COMMAND);
    assert_contains(&seen, "environment.DB_PASSWORD: *** (new value)");
    assert_contains(&seen, "| FROM_FILE=***");
    assert_contains(&seen, "| OWN=***");
    seen += &node.sh("journalctl -o export | tr -cd '[:print:]\\n'
                      podman ps -a --format '{{.Labels}}'
                      cat /etc/systemd/system/tripleo_*
                      cat /var/lib/container-manage/history.jsonl /run/container-manage/lock
                      ps axww");
    for line in seen.lines() {
        assert_lacks(line, "CANARY");
    }
    assert_eq!(node.sh("stat -c %a /var/lib/container-manage"), "700");
    assert_contains(
        node.sh("container-manage show steps --show-secrets"),
        "CANARY-new",
    );
}

fn lost_or_damaged_state_restarts_nothing_and_notifies_nobody(node: &Node) {
    node.define("dbms", service("", json!({"notify": "handler"})));
    node.define("job", job("true", json!({"notify": "handler"})));
    node.define(
        "exec",
        json!({"action": "exec", "command": "dbms true", "notify": "handler"}),
    );
    node.define(
        "handler",
        json!({"action": "restart", "target": "dbms", "handler": true}),
    );
    node.converge();
    let before = node.identity("dbms");
    node.sh("rm -r /var/lib/container-manage");
    node.converge().is(0, "exec:exec");
    node.sh("find /var/lib/container-manage -type f -exec truncate -s 9 {} +");
    let report = node.converge().is(0, "exec:exec");
    assert_contains(&report.json["warnings"], "is damaged");
    let report = node.converge().is(0, "");
    assert_eq!(report.json["warnings"], json!([]));
    assert_eq!(node.identity("dbms"), before);
}

fn a_full_disk_loses_nothing(node: &Node) {
    node.define("dbms", service("", json!({})));
    node.converge();

    // The reserve has room for an update.
    node.fill_disk("/var/lib/container-manage");
    node.define("dbms", service("true", json!({})));
    node.converge().is(0, "dbms:replace");
    let before = node.identity("dbms");
    node.converge().is(0, "");

    // Without it nothing new begins.
    node.sh("rm -f $STATE/reserve; fails cp /dev/zero $STATE/more");
    node.define("dbms", service("true again", json!({})));
    node.define("once", job("true", json!({})));
    let report = node
        .apply("--keep-going")
        .is(1, "dbms:replace:failed once:run:failed");
    assert_contains(&report.entry("dbms")["error"], "make room");
    node.sh("rm steps/step_1/once.json $STATE/more $STATE/filler");

    node.fill_disk("/etc/systemd/system");
    node.define("dbms", service("true again", json!({"no_reload": true})));
    let report = node.apply("").is(1, "dbms:replace:failed");
    assert_contains(&report.entry("dbms")["error"], "No space left");
    assert_eq!(node.identity("dbms"), before);
    node.assert_only("dbms", "dbms");
}

/// What an `apply` says when it fails under this wrapper command.
#[track_caller]
fn refusal(node: &Node, wrapper: &str) -> String {
    node.sh(&format!(
        "fails {wrapper} container-manage apply /lab/steps 2>&1"
    ))
}

/// A wrapper command under which this directory is empty.
fn hiding(dir: &str) -> String {
    format!("unshare -m sh -c 'mount -t tmpfs none {dir} && exec \"$@\"' -")
}

fn what_is_missing_is_named(node: &Node) {
    node.never_reuse();
    node.define("job", job("true", json!({})));

    let as_nobody = "setpriv --reuid 65534 --regid 65534 --clear-groups";
    node.sh(&format!(
        "cp --remove-destination /build/container-manage /usr/local/bin
         {as_nobody} container-manage validate /lab/steps"
    ));
    assert_contains(refusal(node, as_nobody), "this needs root");
    assert_contains(
        refusal(node, &hiding("/run/systemd")),
        "does not run systemd",
    );
    assert_contains(refusal(node, &hiding("/run/dbus")), "systemctl start dbus");
    node.sh("systemctl stop podman.socket podman.service");
    node.converge().is(0, "job:run");
    node.sh("systemctl stop podman.socket podman.service
             rm /usr/lib/systemd/system/podman.socket
             systemctl daemon-reload");
    assert_contains(refusal(node, "env"), "Podman is not installed");
}

fn a_failed_listing_is_not_an_empty_node(node: &Node) {
    node.define("dbms", service("", json!({})));
    node.write(
        "error",
        "HTTP/1.1 500 Error\r\nContent-Length: 33\r\n\r\n{\"message\": \"database is locked\"}",
    );
    node.write(
        "garbage",
        "HTTP/1.1 200 OK\r\nContent-Length: 4\r\n\r\nnull",
    );
    for (name, command, said) in [
        (
            "error",
            "read x; cat /lab/error; sleep 1",
            "database is locked",
        ),
        (
            "garbage",
            "read x; cat /lab/garbage; sleep 1",
            "is not Podman",
        ),
        ("silent", "sleep 60", "no answer within"),
    ] {
        node.sh(&format!(
            "systemd-run -q --unit test-{name} socat UNIX-LISTEN:/lab/{name}.sock,fork \
                 'SYSTEM:{command}'
             await test -S {name}.sock"
        ));
        let timeout = if name == "silent" { "100ms" } else { "60s" };
        let report = node
            .apply(&format!(
                "--podman-socket {name}.sock --call-timeout {timeout}"
            ))
            .is(1, "");
        assert_contains(&report.json["errors"], said);
    }
    node.assert_only("", "");
}

fn nothing_to_change_takes_a_fixed_number_of_calls(node: &Node) {
    for count in [1, 4] {
        for number in 0..count {
            node.define(&format!("service{number}"), service("", json!({})));
        }
        node.converge();
        // A container that has only just started is asked about its restarts.
        let calls = node.sh(
            "await '! container-manage apply steps -v 2>&1 | grep NRestarts'
             container-manage apply steps -v 2>&1 | grep DEBUG | grep -v 'up to date' |
                 sed 's/.*DEBUG //' | sort | paste -sd,",
        );
        assert_eq!(
            calls, "list containers,list images,list units",
            "{count} services"
        );
    }
}

fn a_state_directory_that_others_use_keeps_its_mode(node: &Node) {
    node.sh("mkdir -m 1777 shared
             touch shared/theirs");
    // It may refuse such a directory, or use it as it is.
    node.attempt("container-manage pause --state-dir /lab/shared");
    assert_eq!(node.sh("stat -c %a shared"), "1777");
    node.sh("test -e shared/theirs");
}
