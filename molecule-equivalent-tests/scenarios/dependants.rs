//! Services that share another's namespaces or volumes, or are part of its unit.

use crate::harness::*;

pub const SCENARIOS: &[Scenario] = &[
    scenario!(dependants_end_up_with_the_new_container),
    scenario!(a_guest_is_never_cut_off_from_its_namespaces),
    scenario!(a_follower_keeps_its_own_order_and_its_partners_options),
    scenario!(a_guest_without_a_record_never_starts_its_old_owner),
    scenario!(a_swap_container_that_a_stranger_holds_is_only_a_warning),
    scenario!(every_kind_of_host_unit_that_stops_with_it_comes_back).root_only(),
];

/// A service with a network namespace and a volume for others to share.
fn base(script: &str) -> Json {
    service(script, json!({"net": "none", "volumes": ["/shared"]}))
}

/// A service in the network namespace of `owner`.
fn guest_of(owner: &str) -> Json {
    service(
        "",
        json!({"net": format!("container:{owner}"), "start_order": 1}),
    )
}

/// Asserts that two containers run in one network namespace.
#[track_caller]
fn assert_same_network(node: &Node, owner: &str, guest: &str) {
    assert_eq!(
        node.sh(&format!("podman exec {owner} readlink /proc/1/ns/net")),
        node.sh(&format!("podman exec {guest} readlink /proc/1/ns/net"))
    );
}

/// Asserts that `sidecar` has the network of `base`, `mounts` has its volume, and `part` runs.
#[track_caller]
fn assert_attached_to_base(node: &Node) {
    assert_same_network(node, "base", "sidecar");
    node.sh("podman exec base touch /shared/$$
             podman exec mounts ls /shared/$$");
    node.assert_running("part");
}

fn dependants_end_up_with_the_new_container(node: &Node) {
    node.define("base", base(""));
    node.define(
        "part",
        service("", json!({"part_of": ["tripleo_base.service"]})),
    );
    node.define(
        "mounts",
        service("", json!({"volumes": [], "volumes_from": ["base"]})),
    );
    node.define(
        "step_2/sidecar",
        service("", json!({"net": "container:base"})),
    );
    node.define(
        "step_2/setup",
        job("true", json!({"net": "container:base"})),
    );
    node.converge();

    node.define("base", base("exit 1"));
    node.run("apply steps/step_1 --settle 10")
        .is(1, "base:replace:rolled_back");
    assert_attached_to_base(node);
    node.define("base", base("true"));
    node.run("apply steps/step_1 --check").is(
        0,
        "base:replace:planned mounts:replace:planned sidecar:replace:planned",
    );
    node.run("apply steps/step_1 --settle 100ms")
        .is(0, "base:replace mounts:replace sidecar:replace");
    assert_attached_to_base(node);
    node.converge().is(0, "setup:run");
    node.assert_only("base mounts part setup sidecar", "base mounts part sidecar");
}

fn a_guest_is_never_cut_off_from_its_namespaces(node: &Node) {
    // With data of its own, its heir could not start beside it.
    node.define("first", service("", json!({"net": "none", "volumes": []})));
    node.define("guest", guest_of("first"));
    node.converge();
    node.run("restart first").is(0, "first:restart");
    assert_same_network(node, "first", "guest");
    assert_contains(
        &node.run("stop first").json["warnings"],
        "tripleo_guest.service is part of first",
    );
    node.run("start first").is(0, "first:start");
    assert_same_network(node, "first", "guest");

    node.sh("systemctl stop --job-mode=ignore-requirements tripleo_first");
    node.apply("--check")
        .is(0, "first:start:planned guest:start:planned");
    node.converge().is(0, "first:start guest:start");
    assert_same_network(node, "first", "guest");
    let report = node.run("remove first").is(1, "first:conflict:failed");
    assert_contains(&report.entry("first")["error"], "guest shares");

    node.sh("mv steps/step_1/{first,second}.json");
    let report = node.converge().is(0, "second:create");
    assert_contains(&report.json["warnings"], "stays while guest shares");
    assert_same_network(node, "first", "guest");
    let more = json!({"net": "container:second", "start_order": 1});
    node.define("guest", service("exit 1", more));
    node.apply("--settle 10").is(1, "guest:replace:rolled_back");
    assert_same_network(node, "first", "guest");
    node.define("guest", guest_of("second"));
    node.apply("--check")
        .is(0, "first:remove:planned guest:replace:planned");
    node.converge().is(0, "first:remove guest:replace");
    assert_same_network(node, "second", "guest");
    node.assert_only("guest second", "guest second");
    node.run("remove second guest")
        .is(0, "guest:remove second:remove");
    node.assert_only("", "");
}

fn a_follower_keeps_its_own_order_and_its_partners_options(node: &Node) {
    for round in [1, 2] {
        for name in ["base", "cache"] {
            let more = json!({"volumes": [format!("/{name}")], "environment": {"ROUND": round}});
            node.define(name, service("", more));
        }
        node.define(
            "write",
            job(
                &format!("echo ROUND={round} >/lab/env{round}"),
                json!({"start_order": 1}),
            ),
        );
        let more = json!({
            "volumes": [],
            "volumes_from": ["base:ro", "cache"],
            "env_file": format!("/lab/env{round}"),
            "start_order": 2,
        });
        node.define("follower", service("", more));

        let planned = node.apply("--check").did().replace(":planned", "");
        node.converge().is(0, &planned);
    }
    assert_eq!(
        node.sh(
            "podman exec follower sh -c 'touch /cache/x; touch /base/x || echo $ROUND'
             podman exec cache ls /cache"
        ),
        "2\nx"
    );
    node.assert_only("base cache follower write", "base cache follower");
}

fn a_swap_container_that_a_stranger_holds_is_only_a_warning(node: &Node) {
    node.define("dbms", service("", json!({"net": "none"})));
    node.converge();
    node.sh("podman create --name stranger --net container:dbms localhost/lab:1 true");
    node.define("dbms", service("true", json!({"net": "none"})));
    let report = node.converge().is(0, "dbms:replace");
    assert_contains(&report.json["warnings"], "dbms.cm-old");
    let report = node.converge().is(0, "");
    assert_eq!(report.json["changed"], false);
    node.sh("podman rm stranger");
    node.converge().is(0, "dbms:recover");
    node.assert_only("dbms", "dbms");
}

fn a_guest_without_a_record_never_starts_its_old_owner(node: &Node) {
    let owner = |number| {
        let script = "cat /version >>/lab/starts";
        let image = format!("localhost/lab:{number}");
        service(script, json!({"net": "none", "image": image}))
    };
    node.define("base", owner(1));
    node.define("step_2/sidecar", guest_of("base"));
    node.converge();
    node.sh("await test -s starts; rm -r $STATE");

    node.define("base", owner(2));
    let report = node.run("apply steps/step_1").is(1, "base:conflict:failed");
    assert_contains(&report.entry("base")["reason"], "sidecar may share");
    node.define("step_2/sidecar", service("", json!({})));
    node.converge().is(0, "base:replace sidecar:replace");
    node.sh("await grep -q 2 starts");
    assert_eq!(node.sh("xargs <starts"), "1 2");
    node.assert_only("base sidecar", "base sidecar");
}

fn every_kind_of_host_unit_that_stops_with_it_comes_back(node: &Node) {
    node.define("web", version(1, json!({})));
    node.converge();
    let units = node.sh(
        "for key in Requires Requisite BindsTo PartOf StopPropagatedFrom; do
            printf '[Unit]\\n%s=%s\\nAfter=%s\\n[Service]\\nExecStart=sleep infinity\\n' \\
                $key tripleo_web.service tripleo_web.service >$UNITS/test-$key.service
            systemctl start test-$key
            printf 'test-%s ' $key
        done",
    );
    node.define("web", version(2, json!({})));
    node.converge().is(0, "web:replace");
    let states = node.sh(&format!("systemctl is-active {units} | xargs"));
    assert_eq!(states, ["active"; 5].join(" "));
}
