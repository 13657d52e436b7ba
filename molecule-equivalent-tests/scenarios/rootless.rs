//! What is particular to a user's containers. The core scenarios run as a user too.

use std::sync::LazyLock;

use super::package::DIST;
use super::stack::{EVERYTHING, assert_visit, prepare};
use crate::harness::node::{PLAYBOOK, User};
use crate::harness::pool::ALICE;
use crate::harness::*;

pub const SCENARIOS: &[Scenario] = &[
    scenario!(the_example_stack_lives_by_the_command_line),
    scenario!(the_example_stack_lives_by_the_module),
    scenario!(the_quadlet_stack_lives_by_the_command_line).only_on(Trixie),
    scenario!(the_quadlet_stack_lives_by_the_module).only_on(Trixie),
    scenario!(two_users_and_root_never_meet)
        .only_on(Trixie)
        .quick_on(Trixie),
    scenario!(what_the_node_does_not_allow_stops_nothing).quick_on(Trixie),
    scenario!(a_wrong_way_in_names_the_right_one),
    scenario!(keep_id_and_each_network_mode_work),
    scenario!(a_quadlet_is_not_left_to_wait_for_a_target_that_never_comes).only_on(Trixie),
];

const BOB: User = User {
    name: "bob",
    uid: 2001,
};

/// A way to run a command for Alice. It gives the output.
type Front = fn(&Node, Task) -> String;

#[derive(Clone, Copy)]
enum Task {
    Apply,
    RollBack,
}

fn by_command_line(node: &Node, task: Task) -> String {
    let report = node.run(match task {
        Task::Apply => "apply stack",
        Task::RollBack => "rollback",
    });
    assert_eq!(report.code, 0, "{:#}", report.json);
    report.did()
}

/// Root runs the play, so Alice has no session and none of its variables.
fn by_module(node: &Node, task: Task) -> String {
    let arguments = match task {
        Task::Apply => json!({"rootless": true, "config_dir": "/lab/stack"}),
        Task::RollBack => json!({"rootless": true, "state": "rolled_back"}),
    };
    let play = json!([{
        "hosts": "all",
        "gather_facts": false,
        "become": true,
        "become_user": "alice",
        "tasks": [
            {"container_manage.podman.container_manage": arguments, "register": "result"},
            {"copy": {"dest": "/lab/result", "content": "{{ result | to_json }}"}},
        ],
    }]);
    node.write("play.yml", &play.to_string());
    node.as_root()
        .sh(&format!("cd /root; {PLAYBOOK} ours /lab/play.yml"));
    let report = Report {
        code: 0,
        json: serde_json::from_str(&node.sh("cat result")).unwrap(),
    };
    report.did()
}

/// Starts the daemon as the manual says, on `/lab/stack`.
fn enable_daemon(node: &Node) {
    node.as_root()
        .sh("cp /project/systemd/user/container-manage.service /usr/lib/systemd/user");
    node.sh("mkdir -p $CONFIG/container-manage
             ln -s /lab/stack $CONFIG/container-manage/steps
             systemctl enable --now container-manage");
}

fn reboot_with_nobody_logged_in(node: &Node) {
    node.reboot();
    assert_lacks(node.sh("loginctl show-user alice -P State"), "active");
    node.sh("systemctl is-active container-manage");
}

fn the_example_stack_lives_by_the_command_line(node: &Node) {
    the_example_stack_lives(&node.add_user(ALICE), by_command_line);
}

fn the_example_stack_lives_by_the_module(node: &Node) {
    the_example_stack_lives(&node.add_user(ALICE), by_module);
}

fn the_example_stack_lives(node: &Node, front: Front) {
    prepare(node);
    assert_eq!(front(node, Task::Apply), EVERYTHING);
    assert_visit(node, 1);
    assert_eq!(front(node, Task::Apply), "");

    node.sh("sed -i s/Visit/Call/ stack/files/index.php");
    assert_eq!(front(node, Task::Apply), "app:replace");
    node.sh("await 'curl -fsS 127.0.0.1:8080 -o page'; grep -x 'Call 2' page");
    assert_eq!(front(node, Task::RollBack), "app:replace");
    assert_visit(node, 3);

    enable_daemon(node);
    node.sh("podman rm -f proxy");
    assert_visit(node, 4);
    reboot_with_nobody_logged_in(node);
    assert_visit(node, 5);
}

fn the_quadlet_stack_lives_by_the_command_line(node: &Node) {
    the_quadlet_stack_lives(&node.add_user(ALICE), by_command_line);
}

fn the_quadlet_stack_lives_by_the_module(node: &Node) {
    the_quadlet_stack_lives(&node.add_user(ALICE), by_module);
}

fn the_quadlet_stack_lives(node: &Node, front: Front) {
    let await_version = |version: &str| {
        node.sh(&format!(
            "await 'curl -fsS 127.0.0.1:8080 && podman exec web grep {version} /version'"
        ));
    };
    node.enable_quadlet();
    node.sh("cp -r /project/config-examples/quadlet stack
             podman tag localhost/lab:1 docker.io/library/busybox:stable");
    assert_eq!(
        front(node, Task::Apply),
        "pages-volume:create seed:run site-network:create web:create"
    );
    await_version("1");

    node.sh("sed -i s,^Image=.*,Image=localhost/lab:2, stack/web.container");
    assert_eq!(front(node, Task::Apply), "web:replace");
    await_version("2");
    assert_eq!(front(node, Task::RollBack), "web:replace");
    await_version("1");

    enable_daemon(node);
    node.sh("podman network rm -f site");
    await_version("1");
    reboot_with_nobody_logged_in(node);
    await_version("1");
}

fn two_users_and_root_never_meet(root: &Node) {
    root.never_reuse();
    let alice = root.add_user(ALICE);
    let bob = root.add_user(BOB);
    root.sh("chmod 777 /lab; chmod 755 /home/*");
    root.define(
        "dbms",
        service("", json!({"environment": {"PASSWORD": "CANARY"}})),
    );
    for node in [root, &alice, &bob] {
        node.converge().is(0, "dbms:create");
    }
    let others = [root.identity("dbms"), bob.identity("dbms")];

    // Her run holds her locks until its gate opens.
    root.define("dbms", gated(2));
    let waiting = alice.spawn("apply steps --wait healthy");
    alice.sh("await podman container exists dbms.cm-old");
    for node in [root, &bob] {
        node.run("stop dbms").is(0, "dbms:stop");
        node.run("start dbms").is(0, "dbms:start");
        node.apply("--pattern none").is(0, "");
        assert_eq!(node.version_of("dbms"), "1");
    }
    root.write("ready2", "");
    waiting.report().is(0, "dbms:replace");
    for (node, before) in [root, &bob].into_iter().zip(others) {
        assert!(before.contains(&node.id_of("dbms")));
        assert_eq!(node.run("status").entries().len(), 1);
    }

    alice.sh("grep -r CANARY $STATE; echo $STATE $LOGS $UNITS >places");
    bob.sh("for place in $(cat places); do fails ls $place; done");
}

fn what_the_node_does_not_allow_stops_nothing(root: &Node) {
    let node = root.add_user(ALICE);
    node.never_reuse();
    node.define("first", version(1, json!({})));
    node.define("web", version(1, json!({"start_order": 1})));
    node.converge();
    let before = node.identity("first web");
    node.define("first", version(2, json!({})));
    let refuses = |more: Json, remedy: &str| {
        node.define("web", version(2, merged(json!({"start_order": 1}), more)));
        assert_contains(&node.apply("--check").entry("web")["error"], remedy);
        let report = node
            .apply("")
            .is(1, "first:replace:skipped web:conflict:failed");
        assert_contains(&report.entry("web")["error"], remedy);
    };
    let low_port = json!({"net": "bridge", "ports": ["80:80"]});
    refuses(low_port.clone(), "ip_unprivileged_port_start=80");
    // No distribution delegates this controller by default.
    refuses(json!({"cpuset_cpus": "0"}), "Delegate=");
    assert_eq!(node.identity("first web"), before);

    root.sh("sysctl net.ipv4.ip_unprivileged_port_start=80");
    node.define("web", version(2, low_port));
    node.converge().is(0, "first:replace web:replace");

    node.run("remove --all");
    root.sh("sed -i /alice/d /etc/subuid /etc/subgid");
    node.sh("systemctl stop podman.service; podman system migrate");
    node.define("web", version(1, json!({"userns": "keep-id"})));
    let report = node
        .apply("")
        .is(1, "first:create:skipped web:conflict:failed");
    assert_contains(&report.entry("web")["error"], "--add-subuids");
}

fn a_wrong_way_in_names_the_right_one(root: &Node) {
    let node = root.add_user(ALICE);
    node.never_reuse();
    node.define("dbms", service("", json!({})));
    let refusal = |node: &Node, command: &str| {
        let output = node.attempt(command);
        assert_eq!(output.code, 1, "{output:?}");
        output.stderr
    };
    let unasked = "env -u CONTAINER_MANAGE_ROOTLESS container-manage";
    assert_contains(
        refusal(&node, &format!("{unasked} apply steps")),
        "--rootless",
    );
    assert_contains(
        refusal(root, "container-manage --rootless status"),
        "without sudo",
    );
    assert_contains(
        refusal(&node, "XDG_CONFIG_HOME=/lab container-manage apply steps"),
        "reads no units from /lab/systemd/user",
    );
    node.write("steps/.container-manage.yml", "rootless: true");
    // After `su`, the variables are another user's.
    node.sh(&format!(
        "HOME=/root XDG_RUNTIME_DIR=/run/user/0 {unasked} apply steps"
    ));
    node.assert_only("dbms", "dbms");
    assert_eq!(node.converge().json["warnings"], json!([]));

    root.sh("rm /var/lib/systemd/linger/alice");
    assert_contains(&node.converge().json["warnings"], "enable-linger alice");
    assert_contains(
        node.attempt("container-manage status").stderr,
        "enable-linger alice",
    );
    root.sh("systemctl stop user@2000 user-runtime-dir@2000");
    assert_contains(
        refusal(&node, "container-manage status"),
        "enable-linger alice",
    );

    // The collection's own copy of the program must find a place that she may write in.
    LazyLock::force(&DIST);
    node.write("play.yml", WITHOUT_BINARY);
    root.sh("set -o pipefail
             loginctl enable-linger alice; systemctl start user@2000
             rm /usr/local/bin/container-manage
             ansible-galaxy collection install /meet/dist/*.tar.gz 2>&1 | cat
             ansible-playbook -i localhost, -c local play.yml 2>&1 | cat
             fails ls /home/alice/.container-manage.*");
    node.assert_only("", "");
}

const WITHOUT_BINARY: &str = "
- hosts: all
  gather_facts: false
  become: true
  become_user: alice
  tasks:
    - container_manage.podman.container_manage: {rootless: true, state: absent, name: dbms}
";

fn keep_id_and_each_network_mode_work(root: &Node) {
    let node = root.add_user(ALICE);
    node.never_reuse();
    let helper = if node.suite == Bookworm {
        "slirp4netns:mtu=1400"
    } else {
        "pasta:--mtu,1400"
    };
    let cases = [
        ("default", json!({"net": null, "userns": "keep-id"}), "2000"),
        (
            "helped",
            json!({"net": helper, "userns": "keep-id:uid=7,gid=8"}),
            "7",
        ),
        ("bridged", json!({"net": "bridge"}), "0"),
    ];
    for number in [1, 2] {
        for (port, (name, more, _)) in (8080..).zip(&cases) {
            let script = format!("id -u >/lab/{name}.uid; httpd -p 8080 -h /");
            let base = json!({"image": format!("localhost/lab:{number}"), "ports": [format!("{port}:8080")]});
            node.define(name, service(&script, merged(base, more.clone())));
        }
        node.converge();
        for (port, (name, _, uid)) in (8080..).zip(&cases) {
            node.sh(&format!(
                "await 'curl -fsS 127.0.0.1:{port}/version | grep {number}'"
            ));
            let found = node.sh(&format!("echo $(cat {name}.uid) $(stat -c %U {name}.uid)"));
            assert_eq!(found, format!("{uid} alice"));
        }
    }
    node.sh("podman exec helped ip link | grep 'mtu 1400'");
}

fn a_quadlet_is_not_left_to_wait_for_a_target_that_never_comes(root: &Node) {
    let node = root.add_user(ALICE);
    node.never_reuse();
    let file = "steps/step_1/web.container";
    node.write(file, &quadlet("web", ""));
    let report = node.apply("").is(1, "web:conflict:failed");
    assert_contains(&report.entry("web")["error"], "DefaultDependencies=false");

    let independent = "[Quadlet]\nDefaultDependencies=false";
    node.write(
        file,
        &quadlet("web", &format!("Volume=%h:/home\n{independent}")),
    );
    node.converge().is(0, "web:create");
    node.sh("rm -r $STATE");
    node.converge().is(0, "web:adopt");
}
