//! What is, and what is not, a reason to replace a container.

use crate::harness::*;

pub const SCENARIOS: &[Scenario] = &[
    scenario!(a_tag_that_moved_replaces_unless_compat).quick_on(Bookworm),
    scenario!(the_content_of_referenced_files_decides).quick_on(Trixie),
    scenario!(a_tripleo_config_hash_restarts_only_its_own_container)
        .root_only()
        .quick_on(Bookworm),
    scenario!(an_edpm_config_hash_restarts_only_its_own_container)
        .root_only()
        .quick_on(Trixie),
    scenario!(a_unit_key_rewrites_the_unit_and_keeps_the_container).quick_on(Trixie),
    scenario!(check_mode_changes_nothing_and_matches_the_real_run).quick_on(Trixie),
    scenario!(check_mode_lists_commands_in_the_order_of_the_real_run),
];

fn a_tag_that_moved_replaces_unless_compat(node: &Node) {
    node.sh("podman tag localhost/lab:1 localhost/moving:latest");
    node.define("dbms", service("", json!({"image": "moving"})));
    node.converge();
    node.sh("podman tag localhost/lab:2 localhost/moving:latest");
    let report = node.apply("--compat").is(0, "");
    assert_contains(&report.json["warnings"], "moving is now image");
    let report = node.apply("--flavor tripleo").is(0, "dbms:replace");
    assert_contains(&report.entry("dbms")["reason"], "moving is now image");
    assert_eq!(node.version_of("dbms"), "2");
    node.sh("podman untag localhost/lab:2 localhost/moving:latest");
    node.converge().is(0, "");
}

fn the_content_of_referenced_files_decides(node: &Node) {
    node.write("certs/a", "1");
    node.define(
        "write",
        job("echo A=1 >/lab/env; mkdir -p /lab/made", json!({})),
    );
    let more = json!({
        "env_file": ["/lab/env"],
        "watch": "/lab/certs",
        "volumes": ["/lab/made/:/made/"],
        "start_order": 1,
        "environment": {},
    });
    node.define("dbms", service("", more));
    assert_contains(
        &node.apply("--check").json["warnings"],
        "/lab/made does not exist",
    );
    node.converge().is(0, "dbms:create write:run");
    node.sh("touch env certs/a
             echo '# note' >>env");
    node.converge().is(0, "");
    node.write("certs/a", "2");
    let report = node.converge().is(0, "dbms:replace");
    assert_eq!(report.entry("dbms")["reason"], "watch /lab/certs changed");
    node.define("write", job("echo A=2 >/lab/env", json!({})));
    let report = node.converge().is(0, "dbms:replace write:run");
    assert_eq!(report.entry("dbms")["reason"], "env_file /lab/env changed");
    assert_eq!(node.sh("podman exec dbms sh -c 'echo $A'"), "2");
}

fn a_tripleo_config_hash_restarts_only_its_own_container(node: &Node) {
    const GENERATED: &str = "/var/lib/config-data/puppet-generated";
    node.sh(&format!(
        "mkdir -p {GENERATED}/{{a/etc,b}}
         echo aaa >{GENERATED}/a.md5sum
         echo bbb >{GENERATED}/b.md5sum"
    ));
    let more = json!({"volumes": [format!("{GENERATED}/b:/b"), format!("{GENERATED}/a/etc:/a")]});
    node.define("both", service("", more));
    node.define(
        "step_2/only_b",
        service("", json!({"volumes": [format!("{GENERATED}/b:/b")]})),
    );
    let files = node.sh("cat steps/*/*");
    node.apply("--config-hash")
        .is(0, "both:create only_b:create");
    assert_contains(
        &node.inspect("both")["Config"]["Env"],
        "\"TRIPLEO_CONFIG_HASH=aaa-bbb\"",
    );
    node.apply("--config-hash").is(0, "");
    node.sh(&format!("echo new >{GENERATED}/a.md5sum"));
    node.converge().is(0, "");
    let report = node.apply("--config-hash").is(0, "both:replace");
    assert_eq!(report.entry("both")["reason"], "config hash changed");
    assert_eq!(node.sh("cat steps/*/*"), files);
}

fn an_edpm_config_hash_restarts_only_its_own_container(node: &Node) {
    node.sh("mkdir -p /var/lib/openstack/certs/{nova,ovn}
             cd /var/lib/openstack/certs
             echo 1 | tee {nova,ovn}/{key,crt}");
    for name in ["nova", "ovn"] {
        let more = json!({
            "volumes": [format!("/var/lib/openstack/certs/{name}:/certs")],
            "edpm_exclude_files_from_hash": ["nova/pid", "/lock"],
        });
        node.define(name, service("", more));
    }
    let flags = "--flavor edpm --config-hash";
    node.apply(flags).is(0, "nova:create ovn:create");
    let found = node.inspect("nova");
    assert_eq!(found["Config"]["Labels"]["managed_by"], "edpm_ansible");
    assert_eq!(found["HostConfig"]["LogConfig"]["Type"], "journald");
    node.sh("systemctl is-active edpm_nova
             cd /var/lib/openstack/certs
             mv nova/key nova/renamed
             echo 7 | tee nova/pid nova/lock");
    node.apply(flags).is(0, "");
    node.sh("echo 2 >/var/lib/openstack/certs/nova/crt");
    node.apply(flags).is(0, "nova:replace");
    node.apply("--flavor tripleo")
        .is(1, "nova:conflict:failed ovn:conflict:failed");
}

fn a_unit_key_rewrites_the_unit_and_keeps_the_container(node: &Node) {
    node.define("dbms", service("", json!({})));
    node.converge();
    let before = node.identity("dbms");
    node.define("dbms", service("", json!({"start_order": 5, "retries": 2})));
    node.converge().is(0, "");
    node.define(
        "dbms",
        service("", json!({"depends_on": ["dbus"], "no_reload": true})),
    );
    node.converge().is(0, "dbms:update_unit");
    assert_contains(
        node.sh("systemctl show -P Wants tripleo_dbms"),
        "dbus.service",
    );
    assert_eq!(node.sh("systemctl show -P CanReload tripleo_dbms"), "no");
    node.apply("--legacy-labels").is(0, "");
    assert_eq!(node.identity("dbms"), before);
    node.define("dbms", job("true", json!({})));
    node.converge().is(0, "dbms:run");
    node.assert_only("dbms", "");
}

/// The node's containers and images, and the times of every file that a run could write.
fn everything_on(node: &Node) -> String {
    node.sh("podman ps -a --format '{{.ID}} {{.StartedAt}}'
             podman images -q
             find /lab $CONFIG/systemd $STATE $RUN/container-manage \
                 -printf '%p %T@\\n'")
}

fn check_mode_changes_nothing_and_matches_the_real_run(node: &Node) {
    for name in ["changed", "orphan"] {
        node.define(name, service("", json!({})));
    }
    node.converge();
    node.undefine("orphan");
    node.define("changed", service("", json!({"user": "nobody"})));
    node.define("new", service("", json!({"image": "localhost/later:1"})));
    node.define(
        "marker",
        json!({"action": "exec", "command": ["changed", "touch", "/lab/marker"]}),
    );

    let before = everything_on(node);
    let planned = node.apply("--check --diff --detailed-exitcode");
    assert_eq!(everything_on(node), before);
    assert_eq!(planned.json["images"][0]["name"], "localhost/later:1");
    assert_contains(&planned.entry("changed")["diff"]["after"], "user: nobody");
    assert_contains(&planned.entry("orphan")["commands"], "podman rm orphan");
    let did = planned.did();
    planned.is(
        3,
        "changed:replace:planned marker:exec:planned new:create:planned orphan:remove:planned",
    );

    // The printed command is a real one.
    node.sh("podman tag localhost/lab:2 localhost/later:1");
    let planned = node.apply("--check");
    node.sh(planned.entry("changed")["commands"][0].as_str().unwrap());
    node.sh("podman rm changed.cm-new");
    node.converge().is(0, &did.replace(":planned", ""));
    node.sh("test -e marker
             podman untag localhost/lab:2 localhost/later:1");
}

fn check_mode_lists_commands_in_the_order_of_the_real_run(node: &Node) {
    node.define("owner", version(1, json!({"net": "none"})));
    node.define(
        "guest",
        version(1, json!({"net": "container:owner", "start_order": 1})),
    );
    node.converge();
    node.define("owner", version(2, json!({"net": "none"})));
    let plan = node.sh("container-manage apply steps --check");
    let guest_stops = plan.find("stop tripleo_guest").expect(&plan);
    let owner_stops = plan.find("stop tripleo_owner").expect(&plan);
    assert!(guest_stops < owner_stops, "{plan}");
}
