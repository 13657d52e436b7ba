//! What the original role's nine molecule plays check.

use crate::harness::*;

pub const SCENARIOS: &[Scenario] = &[
    scenario!(a_legacy_timer_gives_way_to_a_native_healthcheck).quick_on(Bookworm),
    scenario!(everything_is_created_and_a_second_run_changes_nothing).quick_on(Trixie),
    scenario!(a_stopped_and_disabled_service_comes_back).quick_on(Bookworm),
    scenario!(a_pattern_applies_one_container_and_a_wrong_one_applies_none).quick_on(Trixie),
    scenario!(a_deleted_file_removes_its_container_and_unit).quick_on(Bookworm),
    scenario!(an_edit_and_an_override_each_replace_one_container).quick_on(Trixie),
];

/// Defines a service with a healthcheck, a detached job that stays up, and a job that ends.
fn define_three(node: &Node) {
    let more = json!({
        "healthcheck": {"test": "echo fine"},
        "check_interval": "500s",
        "ipc": "shareable",
    });
    node.define("web", service("", more));
    node.define("worker", service("", json!({"restart": null})));
    node.define("once", job("true", json!({})));
}

/// Writes the units with which older releases of the original probed a service.
pub fn write_legacy_timer(node: &Node, name: &str) {
    let timer = format!(
        "[Unit]\n\
         PartOf=tripleo_{name}.service\n\
         [Timer]\n\
         OnActiveSec=120\n\
         [Install]\n\
         WantedBy=timers.target\n"
    );
    node.write("timer", &timer);
    node.write("probe", "[Service]\nType=oneshot\nExecStart=/bin/true\n");
    node.sh(&format!(
        "mv timer /etc/systemd/system/tripleo_{name}_healthcheck.timer
         mv probe /etc/systemd/system/tripleo_{name}_healthcheck.service"
    ));
}

/// Gives a service a running legacy timer, which the service requires.
pub fn add_legacy_timer(node: &Node, name: &str) {
    write_legacy_timer(node, name);
    node.sh(&format!(
        "timer=tripleo_{name}_healthcheck.timer
         systemctl --no-reload add-requires tripleo_{name}.service $timer
         systemctl enable --now $timer"
    ));
}

fn a_legacy_timer_gives_way_to_a_native_healthcheck(node: &Node) {
    define_three(node);
    node.apply("--healthcheck-disabled --pattern web.json")
        .is(0, "web:create");
    assert!(node.inspect("web")["Config"]["Healthcheck"].is_null());
    add_legacy_timer(node, "web");
    node.apply("--healthcheck-disabled --pattern web.json")
        .is(0, "");
    node.apply("--wait healthy --flavor tripleo")
        .is(0, "once:run web:replace worker:run");
    assert_eq!(node.inspect("web")["State"]["Health"]["Status"], "healthy");
    node.assert_only("once web worker", "web");

    // The service requires its timer, so a careless removal would stop it.
    let before = node.identity("web");
    add_legacy_timer(node, "web");
    node.converge().is(0, "web:update_unit");
    node.assert_only("once web worker", "web");
    assert_eq!(node.identity("web"), before);
}

fn everything_is_created_and_a_second_run_changes_nothing(node: &Node) {
    define_three(node);
    node.apply("--detailed-exitcode")
        .is(3, "once:run web:create worker:run");
    node.assert_only("once web worker", "web");
    let before = node.identity("web worker");
    assert_contains(
        node.sh("container-manage apply steps --detailed-exitcode"),
        "Nothing to change. 3 up to date.",
    );
    assert_eq!(node.identity("web worker"), before);
    node.sh("test $(systemctl show -P NeedDaemonReload tripleo_web) = no");
}

fn a_stopped_and_disabled_service_comes_back(node: &Node) {
    define_three(node);
    node.converge();
    let id = node.id_of("web");
    node.sh("systemctl disable --now tripleo_web");
    node.converge().is(0, "web:start");
    node.assert_only("once web worker", "web");
    assert_eq!(node.id_of("web"), id);
}

fn a_pattern_applies_one_container_and_a_wrong_one_applies_none(node: &Node) {
    define_three(node);
    node.converge();
    let before = node.identity("worker");
    node.define(
        "worker",
        service("", json!({"restart": null, "image": "localhost/lab:2"})),
    );
    node.apply("--pattern web.json --override web.image=localhost/lab:2")
        .is(0, "web:replace");
    node.undefine("once");
    let report = node.apply("--pattern wbe.json").is(0, "");
    assert_contains(&report.json["diagnostics"], "no file matches `wbe.json`");
    node.assert_only("once web worker", "web");
    assert_eq!(node.identity("worker"), before);
}

fn a_deleted_file_removes_its_container_and_unit(node: &Node) {
    define_three(node);
    node.converge();
    add_legacy_timer(node, "web");
    let id = node.id_of("web");
    node.undefine("web");
    node.apply("--no-clean-orphans").is(0, "");
    node.apply("--flavor tripleo").is(0, "web:remove");
    node.assert_only("once worker", "");
    let units = node.sh("systemctl list-units --all
                         ls -R /etc/systemd/system");
    assert_lacks(&units, &id);
    assert_lacks(&units, "tripleo_web");
}

fn an_edit_and_an_override_each_replace_one_container(node: &Node) {
    define_three(node);
    node.converge();
    let before = node.identity("web");
    node.define(
        "worker",
        service("", json!({"restart": null, "image": "localhost/lab:2"})),
    );
    let report = node.converge().is(0, "worker:run");
    assert_eq!(report.entry("worker")["reason"], "image changed");
    assert_eq!(node.version_of("worker"), "2");
    node.write("fix.yml", "worker: {image: localhost/lab:1}");
    node.apply("--overrides fix.yml").is(0, "worker:run");
    assert_eq!(node.version_of("worker"), "1");
    assert_eq!(node.identity("web"), before);
}
