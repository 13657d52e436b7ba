//! What `make dist` and `make demo` give a newcomer.

use std::path::PathBuf;
use std::sync::LazyLock;

use crate::harness::node::{BINARY, lab_root, on_host};
use crate::harness::*;

scenarios![
    the_deb_installs_upgrades_and_goes_without_disturbing_a_container,
    the_collection_deploys_a_node_that_has_no_binary,
    the_binary_needs_no_c_library on BOOKWORM,
    the_tour_in_the_readme_works on TRIXIE
];

/// Built outside the checkout, which may not be root's, where nodes see it as `/meet/dist`.
static DIST: LazyLock<PathBuf> = LazyLock::new(|| {
    let dist = lab_root().join("meet/dist");
    let _ = std::fs::remove_dir_all(&dist);
    on_host(
        "packaging/build",
        &[BINARY, dist.to_str().unwrap(), "deb", "rpm", "collection"],
    );
    dist
});

fn the_deb_installs_upgrades_and_goes_without_disturbing_a_container(node: &Node) {
    assert!(DIST.read_dir().unwrap().any(|file| {
        file.unwrap()
            .path()
            .extension()
            .is_some_and(|ending| ending == "rpm")
    }));
    node.define("db", service("", json!({})));
    node.define("step_2/detached", service("", json!({"restart": "no"})));
    node.sh("rm /usr/local/bin/container-manage; dpkg -i /meet/dist/*.deb; fails systemctl is-active container-manage
             cp -r steps/. /etc/container-manage/steps; systemctl start container-manage@step_1; fails podman container exists detached
             systemctl enable --now container-manage; await 'podman ps | grep detached'
             test -s /usr/share/man/man1/container-manage-apply.1.gz; source /usr/share/bash-completion/completions/container-manage");
    let before = node.identity("db detached");
    node.sh("old=$(systemctl show -P MainPID container-manage); dpkg -i /meet/dist/*.deb
             test $(systemctl show -P MainPID container-manage) != $old; await 'systemctl status container-manage | grep \"1 of 1\"'
             dpkg --purge container-manage; fails systemctl is-active container-manage; fails test -L /etc/systemd/system/multi-user.target.wants/container-manage.service");
    assert_eq!(node.identity("db detached"), before);
    node.sh("systemctl restart tripleo_db");
}

fn the_collection_deploys_a_node_that_has_no_binary(node: &Node) {
    LazyLock::force(&DIST);
    node.define("db", service("", json!({})));
    let variables = json!({"tripleo_container_manage_config": "/lab/steps/step_1"});
    node.write("play.yml", &json!([{"hosts": "all", "gather_facts": false, "vars": variables, "roles": ["container_manage.podman.tripleo_container_manage"]}]).to_string());
    let said = node
        .sh("rm /usr/local/bin/container-manage; fails /project/molecule-equivalent-tests/lab/playbook ours play.yml");
    assert_contains(said, "container-manage is not on this node");
    node.sh("set -o pipefail; (ansible-galaxy collection install /meet/dist/*.tar.gz && ansible-playbook -i localhost, -c local play.yml) </dev/null 2>&1 | cat");
    node.assert_holds("db", "db");
    node.sh("rm -r /root/.ansible");
}

fn the_tour_in_the_readme_works(node: &Node) {
    let output = node.sh("/project/molecule-equivalent-tests/lab/tour 2>&1");
    for expected in [
        "Nothing to change",
        "+environment.GREETING",
        "ROLLED BACK",
        "| cannot read my config",
        "removed      app",
    ] {
        assert_contains(&output, expected);
    }
    node.assert_holds("db migrate prepare_data proxy", "db proxy");
}

fn the_binary_needs_no_c_library(node: &Node) {
    let inside_busybox = "podman run --rm --net host -v /build:/build -v /project/config-examples:/steps localhost/lab:1";
    assert_eq!(
        node.sh(&format!(
            "{inside_busybox} /build/container-manage validate /steps"
        )),
        "Valid: 8 definitions in 2 steps."
    );
}
