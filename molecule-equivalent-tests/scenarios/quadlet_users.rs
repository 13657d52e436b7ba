//! Other people's Quadlet files, and edpm's own test of its Quadlet tasks.

use crate::harness::node::PLAYBOOK;
use crate::harness::*;

pub const SCENARIOS: &[Scenario] = &[
    scenario!(edpms_files_deploy_boot_update_and_go_back)
        .only_on(Trixie)
        .needs(Need::Corpus),
    scenario!(edpms_own_test_passes_and_its_node_is_adopted)
        .only_on(Trixie)
        .needs(Need::Edpm),
    scenario!(every_file_that_the_generator_accepts_is_read)
        .only_on(Trixie)
        .needs(Need::Corpus),
];

/// Gives edpm's files an image, a command, users, mounts and an address that exist here.
const STAND_IN: &str = r#"
cd steps/step_1
sed -i -E 's,^Image=.*,Image=localhost/edpm:latest,; s/^User=.*/User=root/; /^Exec=/d
    s/--health-cmd=.*/--health-cmd=true/; s/192\.0\.2\.10/127.0.0.1/
    s,^Volume=(/[^:]*):([^:]*).*,Volume=/srv/node:/mnt\2,
    s/^\[Container\]/&\nExec=sh -c "trap exit TERM; sleep inf \& wait"/' *
sed -i 's/^Exec=.*/Exec=true/' $(grep -l oneshot *)
sed -i -E 's,^(Volume=/srv/node:/mnt)(.*),echo "\1/$(echo \2 | tr / _)",e' *
mkdir /srv/node
printf '[Service]\nExecStart=/bin/sleep inf\n' >/etc/systemd/system/openvswitch.service
systemctl daemon-reload
podman tag localhost/lab:1 localhost/edpm:latest
"#;

/// Keeps edpm's tasks up to the rendering, and has ours do the rest.
const DROP_IN: &str = r#"
roles=collections/ansible_collections/osp/edpm/roles
rm -rf $roles/edpm_container_manage
cp -r /project/ansible/roles/edpm_container_manage $roles
cp /project/ansible/plugins/modules/*.sh $roles/../plugins/modules
tasks=$roles/edpm_container_standalone/tasks/quadlet.yml
sed -i '/^- name: "Compute and inject/,$d' $tasks
echo '- include_role: {name: osp.edpm.edpm_container_manage, tasks_from: quadlet.yml}' >>$tasks
"#;

fn copy_in(node: &Node, need: Need, from: &str, to: &str) {
    node.enable_quadlet();
    let target = node.path(to);
    std::fs::create_dir_all(target.parent().unwrap()).unwrap();
    let source = need.program().unwrap().join(from);
    let mut copy = std::process::Command::new("cp");
    assert!(
        copy.arg("-rT")
            .arg(source)
            .arg(target)
            .status()
            .unwrap()
            .success()
    );
}

fn every_file_that_the_generator_accepts_is_read(node: &Node) {
    copy_in(node, Need::Corpus, "quadlet", "corpus");
    let mut read = 0;
    for dir in node.sh("ls -d corpus/edpm corpus/appstore/*").lines() {
        let report = node.run(&format!("validate {dir}"));
        for found in report.json["diagnostics"].as_array().unwrap() {
            let message = found["message"].as_str().unwrap();
            let is_true = message.contains("generator refuses");
            assert!(found["severity"] != "error" || is_true, "{found}");
        }
        let accepted = node.sh(&format!(
            "QUADLET_UNIT_DIRS=/lab/{dir} /usr/lib/systemd/system-generators/podman-system-generator \\
                 -dryrun 2>/dev/null | grep ^--- | wc -l"
        ));
        assert_eq!(report.json["definitions"].to_string(), accepted, "{dir}");
        read += report.json["definitions"].as_u64().unwrap();
    }
    assert!(read > 60, "only {read} were read");
}

fn edpms_files_deploy_boot_update_and_go_back(node: &Node) {
    copy_in(node, Need::Corpus, "quadlet/edpm", "steps/step_1");
    node.sh(STAND_IN);
    let flags = "--flavor edpm --concurrency 4";
    let report = node.apply(flags);
    assert_eq!(
        (report.code, report.entries().len()),
        (0, 33),
        "{:#}",
        report.json
    );
    node.apply(flags).is(0, "");
    node.reboot();
    node.sh("await 'test $(podman ps -q | wc -l) = 32'");
    node.apply(flags).is(0, "");

    let on_image = |number| {
        let count = format!(
            "podman ps --no-trunc --format '{{{{.ImageID}}}}' | grep -c $(podman inspect -f '{{{{.Id}}}}' localhost/lab:{number})"
        );
        node.sh(&count)
    };
    node.sh("podman tag localhost/lab:2 localhost/edpm:latest");
    let report = node.apply(flags);
    assert_eq!(report.code, 0, "{:#}", report.json);
    assert_eq!(on_image(2), "32");
    let report = node.run("rollback");
    assert_eq!(report.code, 0, "{:#}", report.json);
    assert_eq!(on_image(1), "32");
}

fn edpms_own_test_passes_and_its_node_is_adopted(node: &Node) {
    let collection = "collections/ansible_collections/osp/edpm";
    for part in ["roles", "plugins", "meta"] {
        copy_in(node, Need::Edpm, part, &format!("{collection}/{part}"));
    }
    let scenario = format!("/lab/{collection}/roles/edpm_container_standalone/molecule/quadlet");
    let config = "/var/lib/openstack/configs/test_service/test.conf";
    node.sh(&format!(
        "podman tag localhost/lab:1 quay.io/centos/centos:stream9
         install -D /etc/hostname {config}"
    ));
    let variables = json!({
        "ansible_user": "root",
        "edpm_container_standalone_use_quadlet": true,
        "edpm_container_standalone_service": "test_service",
        "edpm_container_standalone_quadlet_defs":
            {"test_service": format!("{scenario}/templates/test_service.container.j2")},
    });
    let task =
        json!({"include_role": {"name": "osp.edpm.edpm_container_standalone"}, "vars": variables});
    let play = json!([{"hosts": "all", "gather_facts": false, "tasks": [task]}]);
    node.write("play.yml", &play.to_string());
    let deploy = format!("{PLAYBOOK} ours play.yml");
    let hash = "grep config_hash= /etc/containers/systemd/edpm_test_service.container";
    node.sh(&deploy);
    let before = node.identity("test_service");
    let their_hash = node.sh(hash);

    node.sh(DROP_IN);
    node.sh(&deploy);
    assert_eq!(node.identity("test_service"), before);
    assert_eq!(node.sh(hash), their_hash);
    node.sh(&format!("echo more >>{config}; {deploy}"));
    assert_ne!(node.identity("test_service"), before);

    node.sh(&format!(
        "container-manage remove edpm_test_service
         ln -s /lab/collections {scenario}/collections
         {PLAYBOOK} ours {scenario}/converge.yml"
    ));
}
