//! A node that release 1.0 deployed, and left in every state that it can store, is taken over.

use crate::harness::*;

pub const SCENARIOS: &[Scenario] = &[
    scenario!(from_a_swap_in_its_gate).needs(Need::PreviousRelease),
    scenario!(from_a_swap_between_its_renames).needs(Need::PreviousRelease),
    scenario!(from_an_edpm_node_with_its_hashes).needs(Need::PreviousRelease),
    scenario!(from_an_edpm_node_by_a_run_that_hashes_nothing).needs(Need::PreviousRelease),
    scenario!(from_an_edpm_node_whose_update_was_rolled_back).needs(Need::PreviousRelease),
];

/// The services that run throughout, and that nothing may restart.
const STEADY: &str = "dbms hotfixed rolled";
const HOLDS: &str = "hotfixed:overridden rolled:rolled_back stopped:stopped";
const HOTFIX: &str = "--override hotfixed.image=localhost/lab:2";
const HASHED: &str = "--flavor edpm --config-hash";
const NOVA_CONFIG: &str = "/var/lib/openstack/config/nova";
const UPDATE: &str = "apply steps/step_1 --pattern swapped.json";

fn from_a_swap_in_its_gate(node: &Node) {
    deploy_with_previous_release(node);
    node.define("swapped", gated(2));
    let update = node.spawn(UPDATE);
    node.sh("await 'test $(podman exec swapped cat /version) = 2'
             await systemctl is-active tripleo_swapped");
    update.kill();
    take_over(node, &format!("{STEADY} swapped"));
    assert_eq!(node.run("rollback swapped").code, 0);
    assert_eq!(node.version_of("swapped"), "1");
}

fn from_a_swap_between_its_renames(node: &Node) {
    deploy_with_previous_release(node);
    node.define("swapped", gated(2));
    node.freeze_after(Call::RenameOld, UPDATE).kill();
    take_over(node, STEADY);
}

fn from_an_edpm_node_with_its_hashes(node: &Node) {
    node.copy_program(&Need::PreviousRelease.program().unwrap(), "previous");
    let late = NOVA_CONFIG;
    let early = "/var/lib/config-data/ansible-generated/agent";
    node.sh(&format!(
        "mkdir -p {late} {early}
         echo 1 | tee {late}/conf {early}/conf
         await 'test $(date +%s) -gt $(stat -c %Y {early}/conf)'"
    ));
    for (name, dir) in [("nova", late), ("agent", early)] {
        let volumes = [format!("{dir}:/config"), "/lab:/lab".to_owned()];
        let more = json!({"volumes": volumes, "healthcheck": "true", "notify": "handler"});
        node.define(name, service("", more));
    }
    node.define(
        "handler",
        job("echo x >>/lab/ran", json!({"handler": true})),
    );
    let flags = HASHED;
    node.sh(&format!(
        "./previous apply steps {flags} --healthcheck-disabled"
    ));
    let before = node.identity("agent nova");

    let flags = format!("{flags} --keep-legacy-timers");
    node.apply(&flags)
        .is(0, "agent:update_unit nova:update_unit");
    node.apply(&flags).is(0, "");
    assert_eq!(node.identity("agent nova"), before);
    node.sh(&format!("echo 2 | tee {late}/conf {early}/conf"));
    node.apply(&flags)
        .is(0, "agent:replace handler:run nova:replace");
}

/// Deploys `nova`, which mounts its configuration, with 1.0. Gives its keys.
fn deploy_nova_with_previous_release(node: &Node) -> Json {
    node.copy_program(&Need::PreviousRelease.program().unwrap(), "previous");
    node.sh(&format!(
        "mkdir -p {NOVA_CONFIG}; echo 1 >{NOVA_CONFIG}/conf"
    ));
    let keys = json!({"volumes": [format!("{NOVA_CONFIG}:/config")]});
    node.define("nova", version(1, keys.clone()));
    node.sh(&format!("./previous apply steps {HASHED}"));
    keys
}

fn from_an_edpm_node_by_a_run_that_hashes_nothing(node: &Node) {
    deploy_nova_with_previous_release(node);
    node.apply("--flavor edpm").is(0, "nova:update_unit");
    node.apply(HASHED).is(0, "");
    node.apply("--flavor edpm").is(0, "");
    node.sh(&format!("echo 2 >{NOVA_CONFIG}/conf"));
    node.apply(HASHED).is(0, "nova:replace");
}

fn from_an_edpm_node_whose_update_was_rolled_back(node: &Node) {
    let keys = deploy_nova_with_previous_release(node);
    node.define(
        "nova",
        version(2, merged(keys, json!({"command": "false"}))),
    );
    node.sh(&format!("fails ./previous apply steps {HASHED}"));
    let before = node.identity("nova");
    node.start_daemon(HASHED);
    node.await_pass();
    node.await_pass();
    assert_eq!(node.identity("nova"), before);
    assert_eq!(node.holds(), "nova:rolled_back");
}

/// Deploys every kind of entry with 1.0, and leaves three holds and a queued handler.
fn deploy_with_previous_release(node: &Node) {
    node.copy_program(&Need::PreviousRelease.program().unwrap(), "previous");
    node.sh("ln -sf /lab/previous /usr/local/bin/container-manage");

    node.write("env", "SETTING=applied");
    node.write("ready1", "");
    let stateful = json!({"env_file": "/lab/env", "volumes": ["/lab:/lab", "/data"]});
    node.define("dbms", version(1, stateful));
    for name in ["hotfixed", "rolled", "stopped"] {
        node.define(name, version(1, json!({})));
    }
    node.define("swapped", gated(1));
    node.define("kept", job("echo kept >>/lab/ran", json!({})));
    node.define("gone", job("echo gone >>/lab/ran", json!({"remove": true})));
    let command = ["dbms", "sh", "-c", "echo exec >>/lab/ran"];
    node.define(
        "exec",
        json!({"action": "exec", "command": command, "start_order": 1}),
    );
    assert_eq!(node.apply("--wait healthy").code, 0);
    node.sh("podman exec dbms touch /data/row");

    // A handler stays queued for as long as it fails.
    let handler = "test -e /lab/allowed && echo handler >>/lab/ran";
    node.define("step_2/handler", job(handler, json!({"handler": true})));
    node.define(
        "step_2/notifier",
        job("echo notifier >>/lab/ran", json!({"notify": "handler"})),
    );
    node.run("apply steps/step_2")
        .is(1, "handler:run:failed notifier:run");

    node.run(&format!(
        "apply steps/step_1 --pattern hotfixed.json {HOTFIX}"
    ))
    .is(0, "hotfixed:replace");
    node.define("rolled", service("exit 1", json!({})));
    node.run("apply steps/step_1 --pattern rolled.json --settle 10")
        .is(1, "rolled:replace:rolled_back");
    node.run("stop stopped").is(0, "stopped:stop");
    assert_nothing_is_forgotten(node);
}

/// Asserts that the holds and the queued handler are there, and that each job and exec ran once.
#[track_caller]
fn assert_nothing_is_forgotten(node: &Node) {
    assert_contains(node.holds(), HOLDS);
    assert_eq!(
        node.run("status").json["queued_handlers"][0]["handler"],
        "handler"
    );
    assert_eq!(node.sh("sort ran | xargs"), "exec gone kept notifier");
}

/// Installs the binary under test, and has `status`, the daemon and `apply` take over in turn.
fn take_over(node: &Node, running: &str) {
    let before = node.identity(running);
    node.sh("ln -sf /build/container-manage /usr/local/bin/container-manage");
    assert_nothing_is_forgotten(node);

    // The daemon finishes the swap, and ends no hold.
    node.write("ready2", "");
    node.start_daemon("");
    node.await_version("swapped", "2");
    node.await_pass();
    node.sh("systemctl stop container-manage
             fails systemctl is-active tripleo_stopped");
    assert_nothing_is_forgotten(node);
    assert_eq!(node.identity(running), before);

    // An `apply` ends the holds, but for the override that it repeats, and runs the handler.
    node.define("rolled", version(1, json!({})));
    node.write("allowed", "");
    node.apply(HOTFIX).is(0, "handler:run stopped:start");
    node.apply(HOTFIX).is(0, "");
    assert_eq!(node.holds(), "hotfixed:overridden");
    assert_eq!(node.run("status").json["queued_handlers"], json!([]));
    assert_eq!(
        node.sh("sort ran | xargs"),
        "exec gone handler kept notifier"
    );
    assert_eq!(node.identity(running), before);
    node.assert_only(
        "dbms handler hotfixed kept notifier rolled stopped swapped",
        "dbms hotfixed rolled stopped swapped",
    );

    // 1.0 stored neither an env file's content nor a volume's name. Both have been learnt since.
    node.write("env", "SETTING=edited");
    node.start_daemon("--mode heal");
    node.sh("podman rm -f dbms");
    node.await_version("dbms", "1");
    assert_eq!(node.sh("podman exec dbms sh -c 'echo $SETTING'"), "applied");
    assert_eq!(node.sh("podman exec dbms ls /data"), "row");
}
