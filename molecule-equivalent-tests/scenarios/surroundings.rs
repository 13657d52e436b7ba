//! Secrets, the state directory, and a node that lacks something.

use crate::harness::*;

scenarios![
    a_password_shows_nowhere,
    lost_or_damaged_state_restarts_nothing_and_notifies_nobody,
    a_full_disk_loses_nothing,
    what_is_missing_is_named,
    a_failed_listing_is_not_an_empty_node,
    nothing_to_change_takes_a_fixed_number_of_calls,
];

fn a_password_shows_nowhere(node: &Node) {
    let define = |password: &str, script: &str| {
        let environment = json!({"DB_PASSWORD": password});
        let healthcheck =
            json!({"test": "echo $DB_PASSWORD; test -e /lab/well", "interval": 1, "retries": 1});
        node.define(
            "db",
            service(script, json!({"environment": environment, "env_file": "/lab/env", "healthcheck": healthcheck})),
        );
        node.define("exec", json!({"action": "exec", "command": ["db", "sh", "-c", "env; ps; exit 1"], "environment": {"OWN": "CANARY-exec"}}));
        node.define(
            "job",
            job(
                "env; exit 1",
                json!({"environment": {"LINES": "CANARY-one\nCANARY-two"}}),
            ),
        );
    };
    let everything = "for flags in '--check --diff' '--diff -v' '--json --diff'; do container-manage apply steps --keep-going $flags || true; done
                      for command in 'show steps' 'status steps' 'status steps --json' health 'health --json' history 'graph steps'; do
                          container-manage $command || true; done";
    node.write("env", "FROM_FILE=CANARY-file");
    define("CANARY-old", "");
    let mut seen = node.sh(&format!("({everything}) 2>&1"));
    define("CANARY-new", "env; exit 1");
    seen += &node.sh(&format!("({everything}) 2>&1"));
    assert_contains(&seen, "environment.DB_PASSWORD: *** (new value)");
    assert_contains(&seen, "| FROM_FILE=***");
    assert_contains(&seen, "| OWN=***");
    seen += &node.sh("journalctl -o export | tr -cd '[:print:]\\n'; podman ps -a --format '{{.Labels}}'; cat /etc/systemd/system/tripleo_*
                      cat /var/lib/container-manage/history.jsonl /run/container-manage/lock; ps axww");
    assert_eq!(
        seen.lines()
            .filter(|line| line.contains("CANARY"))
            .collect::<Vec<_>>(),
        Vec::<&str>::new()
    );
    assert_eq!(node.sh("stat -c %a /var/lib/container-manage"), "700");
    assert_contains(
        node.sh("container-manage show steps --show-secrets"),
        "CANARY-new",
    );
}

fn lost_or_damaged_state_restarts_nothing_and_notifies_nobody(node: &Node) {
    node.define("db", service("", json!({"notify": "handler"})));
    node.define("job", job("true", json!({"notify": "handler"})));
    node.define(
        "exec",
        json!({"action": "exec", "command": "db true", "notify": "handler"}),
    );
    node.define(
        "handler",
        json!({"action": "restart", "target": "db", "handler": true}),
    );
    node.converge();
    let before = node.identity("db");
    node.sh("rm -r /var/lib/container-manage");
    node.converge().is(0, "exec:exec");
    node.sh("find /var/lib/container-manage -type f -exec truncate -s 9 {} +");
    assert_contains(
        &node.converge().is(0, "exec:exec").json["warnings"],
        "is damaged",
    );
    assert_eq!(node.converge().is(0, "").json["warnings"], json!([]));
    assert_eq!(node.identity("db"), before);
}

fn a_full_disk_loses_nothing(node: &Node) {
    node.never_reuse();
    node.define("db", service("", json!({})));
    node.converge();
    let fill = |dir: &str| {
        format!(
            "cp -a {dir} saved; mount -t tmpfs -o size=1m none {dir}; cp -a saved/. {dir}; rm -r saved; fails cp /dev/zero {dir}/filler"
        )
    };
    node.sh(&fill("/var/lib/container-manage"));
    node.define("db", service("true", json!({})));
    assert_contains(
        &node.converge().is(0, "db:replace").json["warnings"],
        "No space left",
    );
    let before = node.identity("db");
    node.converge().is(0, "");

    node.define("handler", job("true", json!({"handler": true})));
    node.define("db", service("true again", json!({"notify": "handler"})));
    node.apply("").is(1, "db:replace:failed");
    node.sh(&fill("/etc/systemd/system"));
    node.define("db", service("true again", json!({"no_reload": true})));
    assert_contains(
        &node.apply("").is(1, "db:replace:failed").entry("db")["error"],
        "No space left",
    );
    assert_eq!(node.identity("db"), before);
    node.assert_holds("db", "db");
}

fn what_is_missing_is_named(node: &Node) {
    node.never_reuse();
    node.define("job", job("true", json!({})));
    let said = |script: &str| {
        node.sh(&format!(
            "fails {script} container-manage apply /lab/steps 2>&1"
        ))
    };
    let as_nobody = "setpriv --reuid 65534 --regid 65534 --clear-groups";
    node.sh(&format!("cp --remove-destination /build/container-manage /usr/local/bin; {as_nobody} container-manage validate /lab/steps"));
    assert_contains(said(as_nobody), "this needs root");
    assert_contains(
        said("unshare -m sh -c 'mount -t tmpfs none /run/systemd; exec \"$@\"' -"),
        "does not run systemd",
    );
    assert_contains(
        said("unshare -m sh -c 'mount -t tmpfs none /run/dbus; exec \"$@\"' -"),
        "systemctl start dbus",
    );
    node.sh("systemctl stop podman.socket podman.service");
    node.converge().is(0, "job:run");
    node.sh("systemctl stop podman.socket podman.service; rm /usr/lib/systemd/system/podman.socket; systemctl daemon-reload");
    assert_contains(said("env"), "Podman is not installed");
}

fn a_failed_listing_is_not_an_empty_node(node: &Node) {
    node.define("db", service("", json!({})));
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
        ("garbage", "read x; cat /lab/garbage; sleep 1", "unreadable"),
        ("silent", "sleep 60", "no answer within"),
    ] {
        node.sh(&format!("systemd-run -q --unit test-{name} socat UNIX-LISTEN:/lab/{name}.sock,fork 'SYSTEM:{command}'; await test -S {name}.sock"));
        let timeout = if name == "silent" { "100ms" } else { "60s" };
        assert_contains(
            &node
                .apply(&format!(
                    "--podman-socket {name}.sock --call-timeout {timeout}"
                ))
                .is(1, "")
                .json["errors"],
            said,
        );
    }
    node.assert_holds("", "");
}

fn nothing_to_change_takes_a_fixed_number_of_calls(node: &Node) {
    let calls = |count: u32| {
        (0..count)
            .for_each(|number| node.define(&format!("service{number}"), service("", json!({}))));
        node.converge();
        // A container that has only just started is asked about its restarts.
        node.sh("await '! container-manage apply steps -v 2>&1 | grep NRestarts'
                 container-manage apply steps -v 2>&1 | grep DEBUG | grep -v 'up to date' | sed 's/.*DEBUG //' | sort | paste -sd,")
    };
    assert_eq!(
        [calls(1), calls(4)],
        ["list containers,list images,list units"; 2]
    );
}
