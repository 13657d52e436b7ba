//! What the original role's nine molecule plays check.

use crate::harness::*;

scenarios![
    a_legacy_timer_gives_way_to_a_native_healthcheck,
    everything_is_created_and_a_second_run_changes_nothing,
    a_stopped_and_disabled_service_comes_back,
    a_pattern_applies_one_container_and_a_wrong_one_applies_none,
    a_deleted_file_removes_its_container_and_unit,
    an_edit_and_an_override_each_replace_one_container,
];

fn three_containers(node: &Node) {
    node.define(
        "web",
        service("", json!({"healthcheck": {"test": "echo fine"}, "check_interval": "500s", "ipc": "shareable"})),
    );
    node.define("worker", service("", json!({"restart": null})));
    node.define("once", job("true", json!({})));
}

pub fn add_legacy_timer(node: &Node, name: &str) {
    node.sh(&format!(
        "cd /etc/systemd/system
         printf '[Service]\\nType=oneshot\\nExecStart=/bin/true\\n' >tripleo_{name}_healthcheck.service
         printf '[Unit]\\nPartOf=tripleo_{name}.service\\n[Timer]\\nOnActiveSec=120\\n[Install]\\nWantedBy=timers.target\\n' >tripleo_{name}_healthcheck.timer
         systemctl --no-reload add-requires tripleo_{name}.service tripleo_{name}_healthcheck.timer
         systemctl enable --now tripleo_{name}_healthcheck.timer"
    ));
}

fn a_legacy_timer_gives_way_to_a_native_healthcheck(node: &Node) {
    three_containers(node);
    node.apply("--healthcheck-disabled --pattern web.json")
        .is(0, "web:create");
    assert!(node.inspect("web")["Config"]["Healthcheck"].is_null());
    add_legacy_timer(node, "web");
    node.apply("--healthcheck-disabled --pattern web.json")
        .is(0, "");
    node.apply("--wait healthy")
        .is(0, "once:run web:replace worker:run");
    assert_eq!(node.inspect("web")["State"]["Health"]["Status"], "healthy");
    node.assert_holds("once web worker", "web");

    // The service requires its timer, so a careless removal would stop it.
    let before = node.identity("web");
    add_legacy_timer(node, "web");
    node.converge().is(0, "web:update_unit");
    node.assert_holds("once web worker", "web");
    assert_eq!(node.identity("web"), before);
}

fn everything_is_created_and_a_second_run_changes_nothing(node: &Node) {
    three_containers(node);
    node.apply("--detailed-exitcode")
        .is(3, "once:run web:create worker:run");
    node.assert_holds("once web worker", "web");
    let before = node.identity("web worker");
    assert_contains(
        node.sh("container-manage apply steps --detailed-exitcode"),
        "Nothing to change. 3 up to date.",
    );
    assert_eq!(node.identity("web worker"), before);
    node.sh("test $(systemctl show -P NeedDaemonReload tripleo_web) = no");
}

fn a_stopped_and_disabled_service_comes_back(node: &Node) {
    three_containers(node);
    node.converge();
    let id = node.inspect("web")["Id"].take();
    node.sh("systemctl disable --now tripleo_web");
    node.converge().is(0, "web:start");
    node.assert_holds("once web worker", "web");
    assert_eq!(node.inspect("web")["Id"], id);
}

fn a_pattern_applies_one_container_and_a_wrong_one_applies_none(node: &Node) {
    three_containers(node);
    node.converge();
    let before = node.identity("worker");
    node.define(
        "worker",
        service("", json!({"restart": null, "image": "localhost/lab:2"})),
    );
    node.apply("--pattern web.json --override web.image=localhost/lab:2")
        .is(0, "web:replace");
    node.undefine("once");
    assert_contains(
        &node.apply("--pattern wbe.json").is(0, "").json["diagnostics"],
        "no file matches `wbe.json`",
    );
    node.assert_holds("once web worker", "web");
    assert_eq!(node.identity("worker"), before);
}

fn a_deleted_file_removes_its_container_and_unit(node: &Node) {
    three_containers(node);
    node.converge();
    add_legacy_timer(node, "web");
    let id = node.inspect("web")["Id"].take();
    node.undefine("web");
    node.apply("--no-clean-orphans").is(0, "");
    node.converge().is(0, "web:remove");
    node.assert_holds("once worker", "");
    node.sh(&format!(
        "fails grep -e {id} -e tripleo_web <(systemctl list-units --all; ls -R /etc/systemd/system)"
    ));
}

fn an_edit_and_an_override_each_replace_one_container(node: &Node) {
    three_containers(node);
    node.converge();
    let before = node.identity("web");
    node.define(
        "worker",
        service("", json!({"restart": null, "image": "localhost/lab:2"})),
    );
    assert_eq!(
        node.converge().is(0, "worker:run").entry("worker")["reason"],
        "image changed"
    );
    assert_eq!(node.sh("podman exec worker cat /version"), "2");
    node.write("fix.yml", "worker: {image: localhost/lab:1}");
    node.apply("--overrides fix.yml").is(0, "worker:run");
    assert_eq!(node.sh("podman exec worker cat /version"), "1");
    assert_eq!(node.identity("web"), before);
}
