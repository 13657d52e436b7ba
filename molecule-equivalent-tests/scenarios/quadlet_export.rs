//! From definitions to Quadlet files, and back if that fails.

use super::interruption::{strike, sweep};
use super::parity::differ;
use crate::harness::workload::{self, Role};
use crate::harness::*;

pub const SCENARIOS: &[Scenario] = &[
    scenario!(options_schedules_arguments_and_passwords_carry_over).only_on(Trixie),
    scenario!(a_compute_node_moves_with_one_restart_each).only_on(Trixie),
    scenario!(a_move_killed_anywhere)
        .only_on(Trixie)
        .needs(Need::Failpoints),
    scenario!(a_stack_moves_with_its_text_and_its_data)
        .only_on(Trixie)
        .quick_on(Trixie),
    scenario!(partners_and_a_declared_secret_outlast_the_move).only_on(Trixie),
    scenario!(a_move_that_fails_gives_back_the_very_container).only_on(Trixie),
];

const EXPORT: &str = "export steps out";
const SWITCH: &str = "mv steps before; mv out steps";

/// What a container was asked to be, without the marks of whoever manages it.
const SETTINGS: &str = r#".[0] | {Image, Args, Path, Mounts, Config, HostConfig}
    | del(.Config | .Hostname, .CreateCommand, .Annotations, .sdNotifyMode, .sdNotifySocket)
    | del(.HostConfig | .AutoRemove, .ContainerIDFile, .Annotations, .Cgroups, .CgroupParent)
    | .Config.Env |= map(select(test("^(HOSTNAME|PODMAN_SYSTEMD_UNIT|TRIPLEO_CONFIG_HASH)=") | not))
    | .Config.Labels |= with_entries(select(.key | test("^(PODMAN_|config_|container[_-]|managed_by)") | not))"#;

fn settings(node: &Node, name: &str) -> Json {
    let text = node.sh(&format!(
        "podman container inspect {name} | jq '{SETTINGS}'"
    ));
    serde_json::from_str(&text).unwrap()
}

#[track_caller]
fn assert_same(node: &Node, name: &str, before: &Json) {
    let mut differences = Vec::new();
    differ(name, &settings(node, name), before, &mut differences);
    assert!(differences.is_empty(), "{}", differences.join("\n"));
}

fn a_compute_node_moves_with_one_restart_each(node: &Node) {
    node.enable_quadlet();
    let entries = workload::install(node, Role::Compute, 1);
    node.converge();
    let services = entries.iter().filter(|entry| entry.is_service());
    let before = Vec::from_iter(services.map(|one| (&one.name, settings(node, &one.name))));
    let since = node.sh("date +%s.%N");
    assert_eq!(node.run(EXPORT).code, 0);
    node.sh(SWITCH);
    node.converge();
    let starts = node.sh(&format!(
        "podman events --stream=false --since {since} --filter event=start --format '{{{{.Name}}}}'"
    ));
    for (name, settings) in &before {
        assert_eq!(
            starts.lines().filter(|line| line == name).count(),
            1,
            "{name}"
        );
        assert_same(node, name, settings);
    }
    node.converge().is(0, "");
    assert_eq!(node.sh("podman ps -aq").lines().count(), before.len());
    node.sh("fails ls /etc/systemd/system/tripleo_*.service");
    node.reboot();
    node.sh(&format!(
        "await 'test $(podman ps -q | wc -l) = {}'",
        before.len()
    ));
}

fn a_stack_moves_with_its_text_and_its_data(node: &Node) {
    node.enable_quadlet();
    let text = "100% \"of\" $HOME ${X} it's\\ é\nnext";
    node.define("back", json!({"kind": "network", "subnet": "10.92.0.0/24"}));
    node.define("data", json!({"kind": "volume"}));
    let more = json!({
        "net": "back",
        "ports": ["8080:80"],
        "environment": {"TEXT": text, "EMPTY": ""},
        "labels": {"note": text},
        "volumes": ["data:/data", "/lab/a b%:/odd"],
        "healthcheck": "test \"$TEXT\"",
    });
    node.sh("mkdir 'a b%'");
    node.define("dbms", service("echo 5% $HOME", more));
    node.define(
        "web",
        service("", json!({"files": {"/etc/a b": {"content": text}}})),
    );
    node.define(
        "poke",
        json!({"action": "exec", "command": ["dbms", "true"], "start_order": 1}),
    );
    node.converge();
    node.sh("podman exec dbms touch /data/kept");
    let before = settings(node, "dbms");

    let report = node.run(EXPORT);
    assert_eq!(report.json["losses"][0]["name"], "poke");
    assert_eq!(node.run(EXPORT).code, 2);
    node.sh(SWITCH);
    node.converge();
    assert_same(node, "dbms", &before);
    assert_eq!(node.sh("podman exec web cat '/etc/a b'"), text);
    node.sh("podman exec dbms test -e /data/kept");
    node.converge().is(0, "");

    assert_eq!(node.run("rollback").code, 0);
    node.sh("fails ls /etc/containers/systemd/*.container
             podman exec dbms test -e /data/kept
             systemctl is-active tripleo_dbms");
}

fn partners_and_a_declared_secret_outlast_the_move(node: &Node) {
    node.enable_quadlet();
    node.define("token", json!({"kind": "secret", "value": "hush"}));
    node.define(
        "owner",
        service("", json!({"net": "none", "secrets": ["token"]})),
    );
    node.define(
        "sharer",
        service("", json!({"net": "container:owner", "start_order": 1})),
    );
    node.converge();
    node.run(EXPORT);
    node.sh(SWITCH);
    node.converge();
    node.converge().is(0, "");
    let are_joined = "namespace() { podman exec $1 readlink /proc/self/ns/net; }
         test $(namespace owner) = $(namespace sharer)
         test $(podman exec owner cat /run/secrets/token) = hush
         podman ps -a --format '{{.Names}}' | sort | xargs";
    assert_eq!(node.sh(are_joined), "owner sharer");
    node.define_quadlet(
        "tripleo_owner.container.d/v.conf",
        "[Container]\nEnvironment=V=1\n",
    );
    node.converge();
    assert_eq!(node.sh(are_joined), "owner sharer");
}

fn a_move_that_fails_gives_back_the_very_container(node: &Node) {
    node.enable_quadlet();
    node.define("dbms", service("", json!({})));
    node.converge();
    let id = node.id_of("dbms");
    node.run(EXPORT);
    node.sh(SWITCH);
    node.define_quadlet(
        "tripleo_dbms.container.d/bad.conf",
        "[Container]\nExec=false\n",
    );
    node.apply("--settle 5")
        .is(1, "tripleo_dbms:replace:rolled_back");
    assert_contains(node.identity("dbms"), &id);
    node.assert_only("dbms", "dbms");
    assert_eq!(node.sh("ls /etc/containers/systemd"), "");
}

fn a_move_killed_anywhere(node: &Node) {
    node.enable_quadlet();
    node.define("dbms", service("", json!({})));
    node.run(EXPORT);
    sweep(&["kill"], 6, |fault, call| {
        node.converge();
        node.assert_only("dbms", "dbms");
        node.sh(SWITCH);
        let struck = strike(node, fault, call, "--settle 0");
        node.converge();
        assert_eq!(
            node.sh("podman ps -a --format '{{.Names}} {{.State}}'
                     systemctl show -P SourcePath tripleo_dbms"),
            "dbms running\n/etc/containers/systemd/tripleo_dbms.container"
        );
        node.sh("mv steps out; mv before steps");
        struck.is_some()
    });
}

fn options_schedules_arguments_and_passwords_carry_over(node: &Node) {
    node.enable_quadlet();
    node.write("steps/.container-manage.yml", "flavor: plain");
    let command = [
        "sh",
        "-c",
        "echo $# >/count; sleep inf",
        "server",
        "--save",
        "",
        "--more",
    ];
    let more = json!({"command": command, "stop_grace_period": 0, "environment": {"PW": "hunter2", "KEY": "hunter3\n"}});
    node.define("cache", service("", more));
    node.define(
        "backup",
        job("echo ran >>/lab/ran", json!({"schedule": "2199-01-01"})),
    );
    node.converge();
    assert_eq!(node.run(EXPORT).json["losses"], json!([]));
    node.sh(SWITCH);
    node.converge();
    node.converge().is(0, "");
    assert_eq!(
        node.sh("podman exec cache sh -c 'echo $PW $KEY; cat /count'"),
        "hunter2 hunter3\n3"
    );
    assert_eq!(node.sh("setpriv --reuid 70 --regid 70 --clear-groups grep -rls hunter /etc /run/systemd steps || true"), "");
    node.sh(
        "test -e steps/.container-manage.yml; systemctl is-active container-backup.timer
             fails ls ran; systemctl start container-backup; ls ran",
    );
}
