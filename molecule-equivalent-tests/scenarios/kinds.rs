//! An entry that changes its kind or its step leaves nothing behind.

use crate::harness::*;

pub const SCENARIOS: &[Scenario] = &[
    scenario!(a_service_without_its_container_becomes_a_job).quick_on(Bookworm),
    scenario!(a_service_becomes_a_handler),
    scenario!(a_service_becomes_an_exec_in_another_step),
    scenario!(an_exec_moves_to_another_step),
];

fn a_service_without_its_container_becomes_a_job(node: &Node) {
    node.define("worker", service("", json!({})));
    node.converge();
    node.sh("systemctl stop tripleo_worker
             podman rm worker");
    node.define("worker", job("true", json!({})));
    node.converge();
    node.assert_only("worker", "");
}

fn a_service_becomes_a_handler(node: &Node) {
    node.define("worker", service("", json!({})));
    node.converge();
    node.define("worker", job("touch /lab/ran", json!({"handler": true})));
    node.converge();
    node.assert_only("", "");
    node.sh("test ! -e ran");
    node.converge().is(0, "");
}

fn a_service_becomes_an_exec_in_another_step(node: &Node) {
    node.define("dbms", service("", json!({})));
    node.define("warm", service("", json!({})));
    node.converge();
    node.undefine("warm");
    node.define(
        "step_2/warm",
        json!({"action": "exec", "command": "dbms touch /lab/warmed"}),
    );
    node.converge();
    node.sh("test -e warmed");
    node.assert_only("dbms", "dbms");
    node.converge().is(0, "");
}

fn an_exec_moves_to_another_step(node: &Node) {
    node.define("dbms", service("", json!({})));
    node.define(
        "warm",
        json!({"action": "exec", "command": "dbms true", "start_order": 1}),
    );
    node.converge();
    node.sh("mkdir steps/step_2
             mv steps/step_1/warm.json steps/step_2");
    node.converge();
    assert_eq!(
        node.sh("jq -r .config_id /var/lib/container-manage/entries/warm@*"),
        "tripleo_step2"
    );
    node.converge().is(0, "");
}
