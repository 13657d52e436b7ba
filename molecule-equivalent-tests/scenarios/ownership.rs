//! Whose a container is: strangers, other steps and orphans.

use crate::harness::*;

pub const SCENARIOS: &[Scenario] = &[
    scenario!(strangers_are_never_touched_and_a_wanted_name_is_a_conflict).quick_on(Bookworm),
    scenario!(only_a_deleted_file_makes_an_orphan).quick_on(Trixie),
    scenario!(what_an_empty_or_vanished_step_leaves_is_pointed_out),
    scenario!(an_orphan_goes_whole_and_alone),
    scenario!(a_link_that_moves_to_the_next_release_is_the_same_step),
    scenario!(a_service_moves_between_steps_without_a_restart).quick_on(Bookworm),
    scenario!(a_name_is_never_taken_for_the_start_of_an_id).quick_on(Bookworm),
    scenario!(a_masked_or_outranked_unit_is_reported),
    scenario!(a_take_over_swaps_a_stranger_with_what_it_requires),
];

fn strangers_are_never_touched_and_a_wanted_name_is_a_conflict(node: &Node) {
    node.define("keep", service("", json!({})));
    node.define(
        "orphan",
        service("", json!({"volumes": ["/lab:/etc/ceph"]})),
    );
    node.converge();
    node.sh("run='podman run -d --net host --stop-timeout 0'
             $run --name plain localhost/lab:1 sleep 3600
             $run --name theirs --label managed_by=not_tripleo --label config_id=tripleo_step1 \
                 localhost/lab:1 sleep 3600");
    let before = node.identity("plain theirs");
    node.undefine("orphan");
    node.define("theirs", service("", json!({})));
    let report = node
        .apply("")
        .is(1, "orphan:remove:skipped theirs:conflict:failed");
    assert_contains(&report.entry("theirs")["error"], "managed by `not_tripleo`");
    assert_eq!(report.json["changed"], false);
    node.apply("--keep-going")
        .is(1, "orphan:remove theirs:conflict:failed");
    node.run("remove plain").is(1, "plain:conflict:failed");
    assert_eq!(node.identity("plain theirs"), before);

    let id = node.id_of("theirs");
    node.define("theirs", service("exit 1", json!({})));
    node.apply("--take-over --settle 5")
        .is(1, "theirs:replace:rolled_back");
    assert_contains(node.identity("theirs"), &id);
    node.assert_only("keep plain theirs", "keep");
    node.define("theirs", service("", json!({})));
    node.apply("--take-over").is(0, "theirs:replace");
    node.assert_only("keep plain theirs", "keep theirs");
}

fn only_a_deleted_file_makes_an_orphan(node: &Node) {
    node.define("gone", service("", json!({"volumes": ["kept:/data"]})));
    node.converge();
    node.write(
        "elsewhere/step_1/other.json",
        &job("true", json!({})).to_string(),
    );
    node.run("apply elsewhere/step_1").is(0, "other:run");
    node.run("apply stpes").is(2, "");
    node.undefine("gone");
    let report = node.converge().is(0, "");
    assert_contains(&report.json["diagnostics"], "--allow-empty");
    node.apply("--allow-empty").is(0, "gone:remove");
    node.assert_only("other", "");
    node.sh("podman volume rm kept");
}

fn a_service_moves_between_steps_without_a_restart(node: &Node) {
    node.define("stays", job("true", json!({})));
    node.define("dbms", service("", json!({})));
    node.converge();
    let before = node.identity("dbms");
    node.sh("mkdir steps/step_2
             mv steps/step_1/dbms.json steps/step_2");
    node.run("apply steps/step_1").is(0, "");
    node.converge().is(0, "");
    assert_eq!(node.identity("dbms"), before);

    node.write("other/dbms.json", &service("", json!({})).to_string());
    node.run("apply other --config-id other")
        .is(1, "dbms:conflict:failed");
    node.run("apply other --config-id other --on-other-config-id replace")
        .is(0, "");
    node.write(
        "args",
        r#"{"config_dir": "/lab/other", "config_id": "other", "state": "absent"}"#,
    );
    assert_eq!(
        node.sh("container-manage module args | jq .changed"),
        "false"
    );
    node.undefine("step_2/dbms");
    node.define("step_2/filler", job("true", json!({})));
    // While another stack has a file for it, it has moved there.
    node.converge().is(0, "filler:run");
    node.sh("rm other/dbms.json");
    let report = node.converge().is(0, "dbms:remove");
    assert_eq!(report.entry("dbms")["config_id"], "tripleo_step2");
}

fn a_name_is_never_taken_for_the_start_of_an_id(node: &Node) {
    let id = node
        .sh("podman run -d --net host --stop-timeout 0 --name stranger localhost/lab:1 sleep 3600");
    let name = &id[..3];
    let before = node.identity("stranger");
    let did = |action: &str| format!("{name}:{action}");
    node.define_id_like(name, version(1, json!({})));
    node.converge().is(0, &did("create"));
    node.sh(&format!(
        "podman rm -f $(podman ps -q --filter 'name=^{name}$')
         await 'test $(systemctl show -P NRestarts tripleo_{name}) -gt 0'
         podman container exists {name}"
    ));
    node.converge().is(0, &did("create"));

    node.define_id_like(name, version(2, json!({})));
    node.converge().is(0, &did("replace"));
    node.define_id_like(name, service("exit 1", json!({})));
    node.run("apply steps --settle 10s")
        .is(1, &did("replace:rolled_back"));
    assert_eq!(node.version_of(name), "2");
    for command in ["restart", "stop", "start", "remove"] {
        node.run(&format!("{command} {name}")).is(0, &did(command));
    }
    node.run(&format!("remove {name}")).is(0, "");
    node.sh(&format!("fails container-manage logs {name}"));
    assert_eq!(node.identity("stranger"), before);
}

fn a_masked_or_outranked_unit_is_reported(node: &Node) {
    node.define("masked", service("", json!({})));
    node.define("outranked", service("", json!({})));
    node.sh("systemctl mask tripleo_masked
             mkdir -p /run/systemd/system.control
             touch /run/systemd/system.control/tripleo_outranked.service");
    let report = node
        .apply("")
        .is(1, "masked:conflict:failed outranked:conflict:failed");
    assert_contains(
        &report.entry("masked")["error"],
        "systemctl unmask tripleo_masked.service",
    );
    assert_contains(
        &report.entry("outranked")["error"],
        "/run/systemd/system.control/tripleo_outranked.service",
    );

    // A unit of the same name in a lesser directory, already in memory, must not be what runs.
    node.sh("rm /etc/systemd/system/tripleo_masked.service \
                 /run/systemd/system.control/tripleo_outranked.service
             printf '[Service]\\nExecStart=/bin/sleep 3600\\n' \
                 >/run/systemd/system/tripleo_outranked.service
             systemctl daemon-reload
             systemctl start tripleo_outranked");
    node.converge().is(0, "masked:create outranked:create");
    node.sh("rm /run/systemd/system/tripleo_outranked.service");
    node.assert_running("masked outranked");
}

fn a_link_that_moves_to_the_next_release_is_the_same_step(node: &Node) {
    for name in ["v1/kept", "v1/dropped", "v2/kept"] {
        node.define(name, service("", json!({})));
    }
    node.sh("ln -s v1 steps/current");
    node.run("apply steps/current")
        .is(0, "dropped:create kept:create");
    node.sh("ln -sfn v2 steps/current");
    node.run("apply steps/current --check")
        .is(0, "dropped:remove:planned");
    node.run("apply steps/current").is(0, "dropped:remove");
    assert_eq!(
        node.sh("jq -r .dir /var/lib/container-manage/{steps,entries}/* | xargs"),
        "/lab/steps/v2 /lab/steps/v2"
    );
}

fn an_orphan_goes_whole_and_alone(node: &Node) {
    let slow = json!({"healthcheck": {"test": "false", "start_period": "1h"}, "timeout": 1});
    for name in ["base", "turned"] {
        node.define(name, service("", json!({})));
    }
    node.define(
        "step_2/part",
        service("", json!({"part_of": ["tripleo_base.service"]})),
    );
    node.converge();
    node.define("base", service("", slow));
    node.run("apply steps/step_1 --wait healthy")
        .is(1, "base:replace:failed");
    let before = node.identity("part");
    node.undefine("base");
    node.define("turned", json!({"action": "exec", "command": "part true"}));
    node.run("apply steps/step_1 --wait healthy --settle 0")
        .is(0, "base:remove turned:exec turned:remove");
    node.converge().is(0, "");
    node.assert_only("part", "part");
    assert_eq!(node.identity("part"), before);
}

fn what_an_empty_or_vanished_step_leaves_is_pointed_out(node: &Node) {
    for name in ["dbms", "step_2/app"] {
        node.define(name, service("", json!({})));
    }
    node.converge();
    node.undefine("step_2/app");
    let report = node.converge().is(0, "");
    assert_contains(
        &report.json["warnings"],
        "app is kept, because its step is empty",
    );
    node.sh("rmdir steps/step_2");
    let report = node.converge().is(0, "");
    assert_contains(
        &report.json["warnings"],
        "`container-manage remove app` removes it",
    );
    let report = node.run("remove ap").is(0, "");
    assert_contains(&report.json["warnings"], "did you mean `app`");
    node.run("remove app").is(0, "app:remove");
    assert_contains(
        node.sh("container-manage status"),
        "1 of 1 service running.",
    );
}

fn a_take_over_swaps_a_stranger_with_what_it_requires(node: &Node) {
    node.sh("podman run -d --init --net none --name store localhost/lab:1 sleep 9999
             podman run -d --init --net none --name app --requires store localhost/lab:1 sleep 9999");
    let ids = || [node.id_of("store"), node.id_of("app")];
    let before = ids();
    node.define("store", version(1, json!({})));
    let report = node.apply("--take-over").is(1, "store:conflict:failed");
    assert_contains(report.entry("store").to_string(), "whenever app starts");

    node.define("app", service("exit 1", json!({"after": ["store"]})));
    assert_eq!(node.apply("--take-over --settle 2s").code, 1);
    node.assert_only("app store", "");
    node.assert_running("app store");
    assert_eq!(ids(), before);

    node.define("app", version(1, json!({"after": ["store"]})));
    node.apply("--take-over").is(0, "app:replace store:replace");
    node.assert_only("app store", "app store");
}
