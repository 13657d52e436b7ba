//! What `make dist` and `make demo` give a newcomer.

use std::path::PathBuf;
use std::sync::LazyLock;

use crate::harness::node::{PLAYBOOK, lab_root, on_host, tested_binary};
use crate::harness::*;

pub const SCENARIOS: &[Scenario] = &[
    scenario!(the_deb_installs_upgrades_and_goes_without_disturbing_a_container).quick_on(Bookworm),
    scenario!(the_collection_deploys_a_node_that_has_no_binary),
    scenario!(the_binary_needs_no_c_library).quick_on(Bookworm),
];

/// The packages. They are built outside the checkout, which may not be root's, and nodes see them
/// in `/meet/dist`.
pub static DIST: LazyLock<PathBuf> = LazyLock::new(|| {
    let dist = lab_root().join("meet/dist");
    let _ = std::fs::remove_dir_all(&dist);
    let binary = tested_binary();
    on_host(
        "packaging/build",
        &[
            binary.to_str().unwrap(),
            dist.to_str().unwrap(),
            "deb",
            "rpm",
            "collection",
        ],
    );
    dist
});

fn the_deb_installs_upgrades_and_goes_without_disturbing_a_container(node: &Node) {
    LazyLock::force(&DIST);
    node.sh("ls /meet/dist/*.rpm");
    node.define("dbms", service("", json!({})));
    node.define("step_2/detached", service("", json!({"restart": "no"})));
    node.sh("rm /usr/local/bin/container-manage
             dpkg -i /meet/dist/*.deb
             fails systemctl is-active container-manage
             cp -r steps/. /etc/container-manage/steps
             systemctl start container-manage@step_1
             fails podman container exists detached
             systemctl enable --now container-manage
             await 'podman ps | grep detached'
             test -s /usr/lib/systemd/user/container-manage.service
             test -s /usr/share/man/man1/container-manage-apply.1.gz
             source /usr/share/bash-completion/completions/container-manage");
    let before = node.identity("dbms detached");
    node.sh("old=$(systemctl show -P MainPID container-manage)
             dpkg -i /meet/dist/*.deb
             test $(systemctl show -P MainPID container-manage) != $old
             await 'systemctl status container-manage | grep \"1 of 1\"'
             dpkg --purge container-manage
             fails systemctl is-active container-manage
             fails test -L /etc/systemd/system/multi-user.target.wants/container-manage.service");
    assert_eq!(node.identity("dbms detached"), before);
    node.sh("systemctl restart tripleo_dbms");
}

fn the_collection_deploys_a_node_that_has_no_binary(node: &Node) {
    LazyLock::force(&DIST);
    node.define("dbms", service("", json!({})));
    let variables = json!({"tripleo_container_manage_config": "/lab/steps/step_1"});
    let play = json!([{
        "hosts": "all",
        "gather_facts": false,
        "vars": variables,
        "roles": ["container_manage.podman.tripleo_container_manage"],
    }]);
    node.write("play.yml", &play.to_string());
    let said = node.sh(&format!(
        "rm /usr/local/bin/container-manage
         fails {PLAYBOOK} ours play.yml"
    ));
    assert_contains(said, "container-manage is not on this node");
    node.sh("set -o pipefail
             ansible-galaxy collection install /meet/dist/*.tar.gz 2>&1 | cat
             ansible-playbook -i localhost, -c local play.yml 2>&1 | cat");
    node.assert_only("dbms", "dbms");
    node.sh("rm -r /root/.ansible");
}

fn the_binary_needs_no_c_library(node: &Node) {
    let said = node.sh(
        "podman run --rm --net host -v /build/container-manage:/container-manage \
             -v /project/config-examples:/steps localhost/lab:1 /container-manage validate /steps",
    );
    assert_eq!(said, "Valid: 8 definitions in 2 steps.");
}
