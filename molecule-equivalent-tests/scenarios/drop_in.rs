//! What the playbooks of edpm and TripleO count on, beyond the role's own arguments.

use crate::harness::node::PLAYBOOK;
use crate::harness::*;

pub const SCENARIOS: &[Scenario] = &[
    scenario!(the_edpm_hash_is_the_originals).quick_on(Trixie),
    scenario!(the_edpm_role_follows_its_collections_release),
    scenario!(a_restart_by_a_handler_is_not_repeated_on_adoption),
    scenario!(older_names_work_from_a_roles_path_without_warnings),
    scenario!(an_example_playbook_removes_a_deleted_definition),
];

const STARTUP: &str = "/var/lib/edpm-config/container-startup-config";

/// Prints the checksum of a directory in the order that Python's `glob` gives its files.
const CHECKSUM: &str = "
import glob, hashlib, pathlib, sys
paths = map(pathlib.Path, glob.glob(sys.argv[1] + '/**/*', recursive=True))
print(hashlib.sha256(b''.join(p.read_bytes() for p in paths if p.is_file())).hexdigest())
";

fn write_play(node: &Node, tasks: Json) {
    let play = json!([{"hosts": "all", "gather_facts": false, "tasks": tasks}]);
    node.write("play.yml", &play.to_string());
}

fn the_edpm_hash_is_the_originals(node: &Node) {
    node.write("checksum.py", CHECKSUM);
    let base = "/var/lib/openstack/config/agent";
    node.sh(&format!(
        "mkdir -p {base}/{{b,a/c,.git,z}} elsewhere
         for dir in {base}/{{.,a,a/c,b,z,.git}} elsewhere; do
             for file in q .hidden d m; do echo $dir$file >$dir/$file; done
         done
         ln -s /lab/elsewhere {base}/linked
         ln -s nowhere {base}/dangling"
    ));
    let volumes = [format!("{base}/a:/a"), format!("{base}/q:/q")];
    node.define("agent", service("", json!({"volumes": volumes})));
    let flags = "--flavor edpm --config-hash";
    node.apply(flags).is(0, "agent:create");
    assert_eq!(
        node.sh("podman exec agent sh -c 'echo $EDPM_CONFIG_HASH'"),
        node.sh(&format!("python3 checksum.py {base}"))
    );
    node.apply(flags).is(0, "");
    node.sh(&format!("rm {base}/z/d"));
    node.apply(flags).is(0, "agent:replace");
}

fn the_edpm_role_follows_its_collections_release(node: &Node) {
    node.never_reuse();
    let early = "/var/lib/config-data/ansible-generated/agent";
    let late = "/var/lib/openstack/config/agent";
    let volumes = [format!("{early}:/early"), format!("{late}:/late")];
    let more = json!({"volumes": volumes, "healthcheck": "true", "previleged": true});
    node.define("agent", service("", more));
    node.define("init", job("touch /lab/ran", json!({"restart": "never"})));
    node.define("unlisted", service("", json!({})));
    let variables = json!({
        "edpm_container_manage_config": STARTUP,
        "edpm_container_manage_containers": ["agent", "init"],
        "edpm_container_manage_healthcheck_disabled": true,
    });
    let role = json!({"name": "osp.edpm.edpm_container_manage"});
    write_play(node, json!([{"include_role": role, "vars": variables}]));
    node.sh(&format!(
        "edpm=collections/ansible_collections/osp/edpm
         mkdir -p $edpm/{{roles,plugins/modules}} {early} {late} {STARTUP}
         cp steps/step_1/* {STARTUP}
         cp -r /project/ansible/roles/edpm_container_manage $edpm/roles
         cp /project/ansible/plugins/modules/*.sh $edpm/plugins/modules
         echo '# ansible-generated' >$edpm/plugins/modules/container_config_hash.py
         touch $edpm/plugins/modules/edpm_container_manage.py"
    ));
    let play = format!("{PLAYBOOK} ours play.yml");
    node.sh(&play);
    node.sh("podman healthcheck run agent
             fails podman container exists unlisted
             fails test -e ran
             podman start --attach init
             rm ran");

    let before = node.identity("agent");
    assert_contains(node.sh(&format!("echo 1 >{late}/a; {play}")), "changed=0");
    node.sh(&format!("echo 1 >{early}/a; {play}; fails test -e ran"));
    assert_ne!(node.identity("agent"), before);

    // edpm retires a service by removing its unit and its container.
    node.sh("systemctl disable --now edpm_agent
             rm /etc/systemd/system/edpm_agent.service
             podman rm agent");
    node.run("status").entry("agent")["problem"]
        .as_null()
        .unwrap();
}

fn a_restart_by_a_handler_is_not_repeated_on_adoption(node: &Node) {
    let dir = "/var/lib/openstack/config/nova";
    let definition = json!({
        "image": "localhost/lab:1",
        "command": "sleep inf",
        "net": "host",
        "restart": "always",
        "stop_grace_period": 0,
        "volumes": [format!("{dir}:/config")],
    });
    node.define("nova", definition.clone());
    node.sh(&format!(
        "mkdir -p {dir}
         podman create --name nova --net host --conmon-pidfile /run/nova.pid -v {dir}:/config \\
             -l managed_by=edpm_ansible -l config_id=edpm_step1 -l 'config_data={definition}' \\
             localhost/lab:1 sleep inf
         echo edited >{dir}/nova.conf
         await 'test $(date +%s) -gt $(stat -c %Y {dir}/nova.conf)'
         podman start nova"
    ));
    let flags = "--flavor edpm --compat --config-hash";
    let before = node.identity("nova");
    assert_eq!(node.apply(flags).code, 0);
    assert_eq!(node.identity("nova"), before);
    node.sh(&format!("echo again >{dir}/nova.conf"));
    node.apply(flags).is(0, "nova:replace");
}

fn older_names_work_from_a_roles_path_without_warnings(node: &Node) {
    let more = json!({"labels": {"note": "a\u{2028}b"}});
    node.define("puppet", job("echo ran >>/lab/runs", more));
    node.define("step_2/web", service("", json!({})));
    let arguments = json!({"config_dir": "/lab/steps/step_1", "config_id": ["puppet"]});
    let module = json!({"tripleo_container_manage": arguments, "diff": true});
    let role = json!({
        "include_role": {"name": "tripleo-container-manage"},
        "vars": {"tripleo_container_manage_config": "/lab/steps/step_2"},
    });
    write_play(node, json!([module, module, role]));
    let output = node.sh("mkdir library
         cp /project/ansible/plugins/modules/container_manage.sh library/tripleo_container_manage.sh
         set -o pipefail
         ANSIBLE_ROLES_PATH=/project/ansible/roles ANSIBLE_PYTHON_INTERPRETER=/usr/bin/python3 \\
             ansible-playbook -i localhost, -c local play.yml </dev/null 2>&1 | cat");
    assert_lacks(&output, "WARNING");
    assert_eq!(node.sh("xargs <runs"), "ran ran");
    node.assert_only("puppet web", "web");
}

fn an_example_playbook_removes_a_deleted_definition(node: &Node) {
    node.define("kept", service("", json!({})));
    node.define("retired", service("", json!({})));
    let play = format!("{PLAYBOOK} ours /project/ansible/playbooks/deploy.yml -e definitions");
    node.sh(&format!("{play}=/lab/steps"));
    node.undefine("retired");
    node.sh(&format!("fails {play}=/lab/misspelt"));
    node.assert_only("kept retired", "kept retired");
    node.sh(&format!("{play}=/lab/steps"));
    node.assert_only("kept", "kept");
}
