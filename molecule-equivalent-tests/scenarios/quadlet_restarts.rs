//! What a Quadlet unit keeps through the restarts of a run: its addresses and its image.

use super::quadlet::{INSTALLED, full};
use crate::harness::*;

pub const SCENARIOS: &[Scenario] = &[
    full(scenario!(a_unit_keeps_its_address_through_a_run)),
    full(scenario!(a_unit_that_a_failed_run_skips_keeps_its_image)),
    full(scenario!(
        units_that_are_bound_to_each_other_are_judged_in_turn
    )),
    full(scenario!(an_edit_in_place_never_runs_on_the_old_image)),
    full(scenario!(a_unit_that_updates_itself_goes_back_if_it_fails)),
    full(scenario!(an_image_that_came_along_is_no_way_back)),
    full(scenario!(a_renamed_file_cuts_no_unit_off_from_its_network)),
    full(scenario!(a_rollback_takes_a_refused_rename_back_whole)),
];

fn service(node: &Node, name: &str, more: &str) {
    let text = format!(
        "[Container]\nImage=localhost/lab:1\nContainerName={name}\nExec=sleep inf\nStopSignal=KILL\n{more}\n"
    );
    node.define_quadlet(&format!("{name}.container"), &text);
}

fn a_unit_keeps_its_address_through_a_run(node: &Node) {
    node.define_quadlet(
        "lan.network",
        "[Network]\nNetworkName=lan\nSubnet=10.77.0.0/24\n",
    );
    node.define_quadlet("group.pod", "[Pod]\nNetwork=lan.network\n");
    let release = |version: u32, more: &str| {
        service(
            node,
            "app",
            &format!("Network=lan.network:alias=api\nEnvironment=V={version}\n{more}"),
        );
        service(
            node,
            "member",
            &format!("Pod=group.pod\nEnvironment=V={version}"),
        );
    };
    service(
        node,
        "front",
        "Network=lan.network\n[Unit]\nRequires=app.service\nAfter=app.service",
    );
    let addresses = |names: &str| {
        node.sh(&format!("for name in {names}; do podman exec $name ip address show eth0 | grep -e 'inet ' -e ether; done"))
    };
    release(1, "");
    node.converge();
    let first = addresses("app front member");

    release(2, "");
    node.converge();
    assert_eq!(addresses("app front member"), first);
    release(3, "Exec=false");
    assert_eq!(node.apply("").code, 1);
    assert_eq!(addresses("app front member"), first);
    node.sh("container-manage rollback; container-manage restart app");
    assert_eq!(addresses("app front member"), first);
    node.sh(&format!(
        "fails grep -r mac= {INSTALLED}; systemctl show -P ExecStart app | fails grep mac="
    ));

    // An address that is taken meanwhile prevents no start.
    node.sh("ip=$(podman inspect -f '{{.NetworkSettings.Networks.lan.IPAddress}}' front); container-manage stop front
             podman run -d --name stranger --network lan --ip $ip localhost/lab:1 sleep inf; container-manage start front");
    assert!(!first.contains(addresses("front").lines().last().unwrap()));
}

fn a_unit_that_a_failed_run_skips_keeps_its_image(node: &Node) {
    let image = "Network=none\nImage=localhost/shop:live";
    node.sh("podman tag localhost/lab:1 localhost/shop:live");
    service(
        node,
        "web",
        &format!("{image}\nExec=sh -c 'grep 1 /version && sleep inf'"),
    );
    service(
        node,
        "worker",
        &format!("{image}\n[Unit]\nAfter=web.service"),
    );
    node.converge();
    node.sh("podman tag localhost/lab:2 localhost/shop:live");
    assert_eq!(node.apply("").code, 1);
    assert_eq!(
        node.sh("systemctl restart worker; podman exec worker cat /version"),
        "1"
    );
    service(node, "web", image);
    node.converge();
    assert_eq!(
        node.sh("systemctl restart worker; podman exec worker cat /version"),
        "2"
    );
}

fn units_that_are_bound_to_each_other_are_judged_in_turn(node: &Node) {
    let dies_on = |version: u32| {
        format!(
            "Network=none\nExec=sh -c 'grep {version} /version && sleep 1 && exit 1; sleep inf'"
        )
    };
    let bound = "AutoUpdate=local\n[Unit]\nBindsTo=app.service";
    node.sh("podman tag localhost/lab:1 localhost/dbms:live");
    let release = |version: u32, cache: &str| {
        let needs = "[Unit]\nRequires=dbms.service cache.service";
        service(
            node,
            "app",
            &format!("Network=none\nEnvironment=V={version}\n{needs}"),
        );
        service(
            node,
            "dbms",
            &format!("Image=localhost/dbms:live\n{}\n{bound}", dies_on(2)),
        );
        service(
            node,
            "cache",
            &format!("Image=localhost/lab:{cache}\n{}\n{bound}", dies_on(2)),
        );
        node.sh(&format!(
            "mkdir -p {INSTALLED}/shop; mv steps/step_1/*.container {INSTALLED}/shop"
        ));
        node.run(&format!("apply {INSTALLED}/shop --probation 3s"))
            .code
    };
    let versions = "for name in app dbms cache; do podman exec $name cat /version; done | xargs";
    assert_eq!(release(1, "1"), 0);
    assert_eq!(release(2, "2"), 1);
    assert_eq!(node.sh(versions), "1 1 1");
    node.sh("podman tag localhost/lab:2 localhost/dbms:live");
    // The database keeps its image while it only comes along, and the next run tries the other.
    for code in [0, 1] {
        assert_eq!(release(3, "1"), code);
        assert_eq!(node.sh(versions), "1 1 1");
    }
}

fn an_edit_in_place_never_runs_on_the_old_image(node: &Node) {
    for version in [1, 2] {
        node.sh(&format!(
            "podman tag localhost/lab:{version} localhost/app:live"
        ));
        service(
            node,
            "dbms",
            &format!("Network=none\nEnvironment=V={version}"),
        );
        let logs = format!(
            "Volume=/lab:/lab\nExec=sh -c 'echo {version}$(cat /version) >>/lab/log; sleep inf'"
        );
        service(
            node,
            "app",
            &format!(
                "Network=none\nImage=localhost/app:live\n{logs}\n[Unit]\nRequires=dbms.service\nAfter=dbms.service"
            ),
        );
        assert_eq!(apply_in_place(node).code, 0);
    }
    assert_eq!(node.sh("uniq log | xargs"), "11 22");
}

fn a_unit_that_updates_itself_goes_back_if_it_fails(node: &Node) {
    node.sh("podman tag localhost/lab:1 localhost/app:live");
    service(
        node,
        "app",
        "Network=none\nImage=localhost/app:live\nAutoUpdate=local\nExec=sh -c 'grep 1 /version && sleep inf'",
    );
    node.converge();
    node.sh("podman tag localhost/lab:2 localhost/app:live; systemctl restart app || true; await 'systemctl is-failed app'");
    node.apply("").is(1, "app:replace:rolled_back");
    assert_eq!(node.sh("podman exec app cat /version"), "1");
}

/// Moves the files that have been defined to where the generator reads them, and applies them there.
fn apply_in_place(node: &Node) -> Report {
    node.sh(&format!(
        "mkdir -p {INSTALLED}/shop; mv steps/step_1/* {INSTALLED}/shop"
    ));
    node.run(&format!("apply {INSTALLED}/shop"))
}

fn an_image_that_came_along_is_no_way_back(node: &Node) {
    for (version, code) in [(1, 0), (2, 1)] {
        service(
            node,
            "dbms",
            &format!("Network=none\nEnvironment=V={version}"),
        );
        let sickly = "HealthCmd=grep 1 /version\nHealthInterval=1s\nHealthRetries=1\n[Unit]\nRequires=dbms.service\nAfter=dbms.service";
        service(
            node,
            "app",
            &format!("Network=none\nImage=localhost/lab:{version}\n{sickly}"),
        );
        assert_eq!(apply_in_place(node).code, code);
        node.sh("await podman healthcheck run app");
    }
    assert_eq!(node.sh("podman exec app cat /version"), "1");
}

fn a_renamed_file_cuts_no_unit_off_from_its_network(node: &Node) {
    let network = |name: &str, number: u32| {
        node.define_quadlet(name, &format!("[Network]\nSubnet=10.78.{number}.0/24\n"))
    };
    network("lan.network", 0);
    service(node, "app", "Network=lan.network");
    assert_eq!(apply_in_place(node).code, 0);
    let id = || node.sh("podman inspect -f '{{.Id}}' app");
    let first = id();

    node.sh(&format!(
        "cd {INSTALLED}/shop; mv app.container web.container"
    ));
    network("lan.network", 1);
    assert_contains(apply_in_place(node).json, "is attached");
    assert_eq!(id(), first);

    // The new network cannot have the subnet of the old one.
    node.sh(&format!(
        "cd {INSTALLED}/shop; rm web.container lan.network"
    ));
    network("main.network", 0);
    service(node, "app", "Network=main.network");
    assert_eq!(apply_in_place(node).code, 1);
    node.run("rollback");
    node.sh("systemctl daemon-reload; systemctl restart app");
}

fn a_rollback_takes_a_refused_rename_back_whole(node: &Node) {
    let network = |number: u32| {
        node.define_quadlet(
            "lan.network",
            &format!("[Network]\nSubnet=10.78.{number}.0/24\n"),
        )
    };
    network(0);
    service(node, "dbms", "Network=lan.network");
    service(node, "app", "Network=none\n[Unit]\nRequires=dbms.service");
    assert_eq!(apply_in_place(node).code, 0);
    let id = || node.sh("podman inspect -f '{{.Id}}' dbms");
    let first = id();
    node.sh(&format!(
        "cd {INSTALLED}/shop; mv dbms.container store.container; sed -i s/dbms/store/ app.container"
    ));
    network(1);
    assert_eq!(apply_in_place(node).code, 1);
    assert_eq!(node.run("rollback").code, 0);
    assert_eq!(
        node.sh(&format!(
            "cd {INSTALLED}/shop; ls *.container store.* | xargs"
        )),
        "app.container dbms.container store.container.rejected"
    );
    assert_eq!(id(), first);
}
