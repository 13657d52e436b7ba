//! Nodes that the original role, edpm's or paunch made.

use super::molecule::{add_legacy_timer, write_legacy_timer};
use super::units::slow_to_stop;
use crate::harness::node::{PLAYBOOK, fetch_original};
use crate::harness::workload::{self, Role};
use crate::harness::*;

// The original role needs bookworm's ansible-core.
pub const SCENARIOS: &[Scenario] = &[
    scenario!(the_originals_compute_node_is_adopted_without_a_restart).only_on(Bookworm),
    scenario!(the_original_keeps_a_node_that_is_handed_back).only_on(Bookworm),
    scenario!(the_originals_molecule_playbook_passes_against_our_role).only_on(Bookworm),
    scenario!(adopted_services_are_kept_and_shut_down_in_order).quick_on(Trixie),
    scenario!(an_adopted_service_keeps_a_legacy_timer_that_is_its_only_probe).quick_on(Bookworm),
    scenario!(an_edpm_container_is_adopted_until_its_config_is_newer),
];

fn the_originals_compute_node_is_adopted_without_a_restart(node: &Node) {
    node.never_reuse();
    node.prepare_original();
    let role = if std::env::var_os("ADOPT_CONTROLLER").is_some() {
        Role::Controller
    } else {
        Role::Compute
    };
    let entries = workload::install(node, role, 1);
    let services: Vec<&workload::Entry> =
        entries.iter().filter(|entry| entry.is_service()).collect();
    let names: Vec<&str> = services.iter().map(|entry| entry.name.as_str()).collect();
    let names = names.join(" ");
    node.sh("for dir in /var/lib/config-data/puppet-generated/*/; do
                 echo $dir | md5sum | cut -c1-32 >${dir%/}.md5sum
             done");
    // The original hashes only what is in this directory, so the other steps get no hash from it.
    node.sh("mkdir /var/lib/tripleo-config
             ln -s /lab/steps/step_4 /var/lib/tripleo-config/container-startup-config");
    let hashed = "-e tripleo_container_manage_check_puppet_config=true";
    node.sh(&node.role_command("original", hashed));
    node.sh("grep -r TRIPLEO_CONFIG_HASH steps/step_4");
    let before = node.identity(&names);
    node.sh(&node.role_command("ours-first", hashed));
    assert_eq!(node.identity(&names), before);
    node.apply("--config-hash").is(0, "");
    node.converge().is(0, "");
    assert_eq!(node.identity(&names), before);

    let edited = services[services.len() / 2];
    node.define(
        &format!("{}/{}", edited.step, edited.name),
        merged(
            edited.definition.clone(),
            json!({"image": "localhost/lab:2"}),
        ),
    );
    node.apply("--config-hash")
        .is(0, &format!("{}:replace", edited.name));
    let after = node.identity(&names);
    let restarted = after.lines().filter(|line| !before.contains(line));
    assert_eq!(restarted.count(), 1);
}

fn the_original_keeps_a_node_that_is_handed_back(node: &Node) {
    node.never_reuse();
    node.prepare_original();
    // Written out, because the original's label depends on the order of the keys.
    let file = r#"{
        "restart": "always",
        "image": "localhost/lab:1",
        "net": "host",
        "privileged": false,
        "retries": 1,
        "command": ["sleep", "3600"],
        "environment": {"Z": "it's é", "A": 1},
        "stop_grace_period": 1
    }"#;
    node.write("steps/step_1/svc.json", file);

    node.apply("--legacy-labels").is(0, "svc:create");
    node.converge().is(0, "");
    let ours = node.inspect("svc");
    assert_eq!(ours["Config"]["Labels"].as_object().unwrap().len(), 4);
    // Later versions of `podman_container` compare their options with this, and with nothing else.
    let recorded = &ours["Config"]["CreateCommand"];
    assert_contains(recorded, "--network=host");
    assert_contains(recorded, "--privileged=false");
    assert_lacks(recorded, "--annotation");
    node.sh(&node.role_command("original", ""));
    assert_contains(node.identity("svc"), ours["Id"].as_str().unwrap());
}

/// A container as the original's molecule playbook defines them.
fn sleeper(seconds: u32) -> Json {
    json!({
        "image": "fedora:latest",
        "net": "host",
        "command": format!("sleep {seconds}"),
        "stop_grace_period": 0,
    })
}

fn the_originals_molecule_playbook_passes_against_our_role(node: &Node) {
    node.never_reuse();
    fetch_original();
    let probed = json!({
        "restart": "always",
        "ipc": "shareable",
        "check_interval": "500s",
        "healthcheck": {"test": "echo test"},
    });
    node.write(
        "configs/fedora.json",
        &merged(sleeper(3600), probed).to_string(),
    );
    for name in ["fedora_bis", "fedora_three"] {
        node.write(&format!("configs/{name}.json"), &sleeper(5).to_string());
    }
    node.sh("cp -r configs /tmp/container-configs
             podman tag localhost/lab:1 fedora:latest
             podman tag localhost/lab:2 fedora:rawhide");
    write_legacy_timer(node, "fedora");
    let role = "/original/python/share/ansible/roles/tripleo_container_manage";
    let output = node.sh(&format!(
        "{PLAYBOOK} ours-first {role}/molecule/default/converge.yml"
    ));
    assert_contains(&output, "failed=0");
    node.sh("container-manage history fedora | grep 'ansible .* remove'");
}

/// The script of a definition that `service` made.
fn script_of(definition: &Json) -> &str {
    definition["command"][2].as_str().unwrap()
}

/// Makes a service as a predecessor would have: its labels, a unit, and no annotation.
fn plant(node: &Node, name: &str, prefix: &str, labels: &str, config_data: &str, script: &str) {
    let unit = format!(
        "[Service]\n\
         Type=forking\n\
         PIDFile=/run/{name}.pid\n\
         ExecStart=/usr/bin/podman start {name}\n\
         ExecStop=/usr/bin/podman stop {name}\n\
         [Install]\n\
         WantedBy=multi-user.target\n"
    );
    node.write("unit", &unit);
    node.write("config_data", config_data);
    node.write("script", script);
    node.sh(&format!(
        "podman create --name {name} --conmon-pidfile /run/{name}.pid --net host -v /lab:/lab \
             {labels} --label container_name={name} --label \"config_data=$(cat config_data)\" \
             localhost/lab:1 sh -c \"$(cat script)\"
         cp unit /etc/systemd/system/{prefix}_{name}.service
         systemctl enable --now {prefix}_{name}"
    ));
}

fn adopted_services_are_kept_and_shut_down_in_order(node: &Node) {
    let database = service(
        &slow_to_stop("database"),
        json!({"environment": {"A": true, "B": null, "C": "é"}, "privileged": false}),
    );
    let app = service(
        &slow_to_stop("app"),
        json!({"depends_on": ["tripleo_database.service"]}),
    );
    node.write("app.json", &app.to_string());
    // The original's label is a Python literal, with a default added and keys in any order.
    let python = "import json\n\
                  keys = json.load(open('app.json'))\n\
                  print(dict(reversed(keys.items()), start_order=0))";
    node.write("literal.py", python);
    let literal = node.sh("python3 literal.py");

    plant(
        node,
        "database",
        "tripleo",
        "--label managed_by=paunch --label config_id=tripleo_step1",
        &database.to_string(),
        script_of(&database),
    );
    plant(
        node,
        "app",
        "tripleo",
        "--label managed_by=tripleo-Compute --label config_id=tripleo_step1",
        &literal,
        script_of(&app),
    );
    add_legacy_timer(node, "app");
    node.define("database", database);
    node.define("app", app);
    let before = node.identity("app database");
    node.converge().is(0, "app:adopt database:adopt");
    node.converge().is(0, "");
    node.assert_only("app database", "app database");
    assert_eq!(node.identity("app database"), before);
    node.reboot();
    assert_eq!(
        node.sh("xargs <order"),
        "app-stopping app-stopped database-stopping database-stopped"
    );
    node.apply("--override app.user=root").is(0, "app:replace");
    assert_eq!(node.sh("ls -d /etc/systemd/system/libpod-* | wc -l"), "1");
}

fn an_edpm_container_is_adopted_until_its_config_is_newer(node: &Node) {
    node.sh("mkdir -p /var/lib/openstack/{config/old,config/new,probes}
             cd /var/lib/openstack/config
             echo 1 | tee {old,new}/conf");
    for name in ["old", "new"] {
        let volume = format!("/var/lib/openstack/config/{name}:/config:ro");
        let file = service(
            "",
            json!({
                "volumes": [volume],
                "healthcheck": {
                    "test": "/openstack/healthcheck",
                    "mount": "/var/lib/openstack/probes",
                },
            }),
        );
        let added = json!({
            "volumes": [volume, "/var/lib/openstack/probes:/openstack:ro,z"],
            "environment": {"EDPM_CONFIG_HASH": "theirs"},
        });
        let labels = "--label managed_by=edpm_ansible --label config_id=edpm_step1";
        plant(
            node,
            name,
            "edpm",
            labels,
            &merged(file.clone(), added).to_string(),
            script_of(&file),
        );
        node.define(name, file);
    }
    let before = node.identity("old");
    node.sh("echo 2 >/var/lib/openstack/config/new/conf");
    node.apply("--flavor edpm --compat")
        .is(0, "new:adopt old:adopt");
    let hashed = "--flavor edpm --compat --config-hash";
    node.apply(hashed).is(0, "new:replace");
    node.sh("touch /var/lib/openstack/config/old/conf");
    node.apply(hashed).is(0, "");
    assert_eq!(node.identity("old"), before);
    node.sh("echo 2 >/var/lib/openstack/config/old/conf");
    node.apply(hashed).is(0, "old:replace");
}

fn an_adopted_service_keeps_a_legacy_timer_that_is_its_only_probe(node: &Node) {
    let file = service("", json!({"healthcheck": {"test": "true"}}));
    let labels = "--label managed_by=paunch --label config_id=tripleo_step1";
    plant(
        node,
        "dbms",
        "tripleo",
        labels,
        &file.to_string(),
        script_of(&file),
    );
    add_legacy_timer(node, "dbms");
    node.define("dbms", file);
    let report = node.converge().is(0, "dbms:adopt");
    assert_contains(&report.json["warnings"], "dbms has no native healthcheck");
    node.converge().is(0, "");
    node.sh("systemctl is-active tripleo_dbms_healthcheck.timer");
    node.apply("--override dbms.user=root")
        .is(0, "dbms:replace");
    node.assert_only("dbms", "dbms");
}
