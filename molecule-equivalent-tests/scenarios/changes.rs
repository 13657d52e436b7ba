//! What is, and what is not, a reason to replace a container.

use crate::harness::*;

scenarios![
    a_tag_that_moved_replaces_unless_compat,
    the_content_of_referenced_files_decides,
    a_tripleo_config_hash_restarts_only_its_own_container,
    an_edpm_config_hash_restarts_only_its_own_container,
    a_unit_key_rewrites_the_unit_and_keeps_the_container,
    check_mode_changes_nothing_and_matches_the_real_run,
];

fn a_tag_that_moved_replaces_unless_compat(node: &Node) {
    node.sh("podman tag localhost/lab:1 localhost/moving:latest");
    node.define("db", service("", json!({"image": "moving"})));
    node.converge();
    node.sh("podman tag localhost/lab:2 localhost/moving:latest");
    assert_contains(
        &node.apply("--compat").is(0, "").json["warnings"],
        "moving is now image",
    );
    assert_contains(
        &node.converge().is(0, "db:replace").entry("db")["reason"],
        "moving is now image",
    );
    assert_eq!(node.sh("podman exec db cat /version"), "2");
    node.sh("podman untag localhost/lab:2 localhost/moving:latest");
    node.converge().is(0, "");
}

fn the_content_of_referenced_files_decides(node: &Node) {
    node.write("certs/a", "1");
    node.define(
        "write",
        job("echo A=1 >/lab/env; mkdir -p /lab/made", json!({})),
    );
    let more = json!({"env_file": ["/lab/env"], "watch": "/lab/certs", "volumes": ["/lab/made/:/made/"], "start_order": 1, "environment": {}});
    node.define("db", service("", more));
    assert_contains(
        &node.apply("--check").json["warnings"],
        "/lab/made does not exist",
    );
    node.converge().is(0, "db:create write:run");
    node.sh("touch env certs/a; echo '# note' >>env");
    node.converge().is(0, "");
    node.write("certs/a", "2");
    assert_eq!(
        node.converge().is(0, "db:replace").entry("db")["reason"],
        "watch /lab/certs changed"
    );
    node.define("write", job("echo A=2 >/lab/env", json!({})));
    assert_eq!(
        node.converge().is(0, "db:replace write:run").entry("db")["reason"],
        "env_file /lab/env changed"
    );
    assert_eq!(node.sh("podman exec db sh -c 'echo $A'"), "2");
}

fn a_tripleo_config_hash_restarts_only_its_own_container(node: &Node) {
    const GENERATED: &str = "/var/lib/config-data/puppet-generated";
    node.sh(&format!(
        "mkdir -p {GENERATED}/{{a/etc,b}}; echo aaa >{GENERATED}/a.md5sum; echo bbb >{GENERATED}/b.md5sum"
    ));
    node.define(
        "both",
        service(
            "",
            json!({"volumes": [format!("{GENERATED}/b:/b"), format!("{GENERATED}/a/etc:/a")]}),
        ),
    );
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
    assert_eq!(
        node.apply("--config-hash")
            .is(0, "both:replace")
            .entry("both")["reason"],
        "config hash changed"
    );
    assert_eq!(node.sh("cat steps/*/*"), files);
}

fn an_edpm_config_hash_restarts_only_its_own_container(node: &Node) {
    node.sh("mkdir -p /var/lib/openstack/certs/{a,b}; cd /var/lib/openstack/certs; echo 1 | tee {a,b}/{key,crt}");
    for name in ["a", "b"] {
        node.define(name, service("", json!({"volumes": [format!("/var/lib/openstack/certs/{name}:/certs")], "edpm_exclude_files_from_hash": ["a/pid"]})));
    }
    let apply = || node.apply("--flavor edpm --config-hash");
    apply().is(0, "a:create b:create");
    let found = node.inspect("a");
    assert_eq!(
        (
            &found["Config"]["Labels"]["managed_by"],
            &found["HostConfig"]["LogConfig"]["Type"]
        ),
        (&json!("edpm_ansible"), &json!("journald"))
    );
    node.sh(
        "systemctl is-active edpm_a; cd /var/lib/openstack/certs; rm a/*; echo 1 >a/crt; echo 1 >a/key; echo 7 >a/pid",
    );
    apply().is(0, "");
    node.sh("mv /var/lib/openstack/certs/a/{key,renamed}");
    apply().is(0, "a:replace");
    node.apply("").is(1, "a:conflict:failed b:conflict:failed");
}

fn a_unit_key_rewrites_the_unit_and_keeps_the_container(node: &Node) {
    node.define("db", service("", json!({})));
    node.converge();
    let before = node.identity("db");
    node.define("db", service("", json!({"start_order": 5, "retries": 2})));
    node.converge().is(0, "");
    node.define(
        "db",
        service("", json!({"depends_on": ["dbus"], "no_reload": true})),
    );
    node.converge().is(0, "db:update_unit");
    assert_contains(
        node.sh("systemctl show -p Wants -p CanReload tripleo_db | sort"),
        "CanReload=no\nWants=dbus.service",
    );
    node.apply("--legacy-labels").is(0, "");
    assert_eq!(node.identity("db"), before);
    node.define("db", job("true", json!({})));
    node.converge().is(0, "db:run");
    node.assert_holds("db", "");
}

fn check_mode_changes_nothing_and_matches_the_real_run(node: &Node) {
    ["changed", "orphan"]
        .iter()
        .for_each(|name| node.define(name, service("", json!({}))));
    node.converge();
    node.undefine("orphan");
    node.define("changed", service("", json!({"user": "nobody"})));
    node.define("new", service("", json!({"image": "localhost/later:1"})));
    node.define(
        "marker",
        json!({"action": "exec", "command": ["changed", "touch", "/lab/marker"]}),
    );
    let everything = || {
        node.sh("podman ps -a --format '{{.ID}} {{.StartedAt}}'; podman images -q; find /lab /etc/systemd /var/lib/container-manage /run/container-manage -printf '%p %T@\\n'")
    };
    let before = everything();
    let planned = node.apply("--check --diff --detailed-exitcode");
    assert_eq!(
        (everything(), &planned.json["images"][0]["name"]),
        (before, &json!("localhost/later:1"))
    );
    assert_contains(&planned.entry("changed")["diff"]["after"], "user: nobody");
    assert_contains(&planned.entry("orphan")["commands"], "podman rm orphan");
    let did = planned
        .is(
            3,
            "changed:replace:planned marker:exec:planned new:create:planned orphan:remove:planned",
        )
        .did();

    // The printed command is a real one.
    node.sh("podman tag localhost/lab:2 localhost/later:1");
    node.sh(node.apply("--check").entry("changed")["commands"][0]
        .as_str()
        .unwrap());
    node.sh("podman rm changed.cm-new");
    node.converge().is(0, &did.replace(":planned", ""));
    node.sh("test -e marker; podman untag localhost/lab:2 localhost/later:1");
}
