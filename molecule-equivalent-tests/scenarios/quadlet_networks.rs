//! What a Quadlet unit keeps through the restarts of a run: its addresses and its image.

use super::quadlet::{INSTALLED, full};
use crate::harness::*;

pub const SCENARIOS: &[Scenario] = &[
    full(scenario!(a_unit_keeps_its_address_through_a_run)),
    full(scenario!(a_unit_that_a_failed_run_skips_keeps_its_image)),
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
