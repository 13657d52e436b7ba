//! The module and the roles, under real ansible-core 2.14 and 2.19.

use crate::harness::node::{BOOKWORM, TRIXIE};
use crate::harness::*;

scenarios![
    three_nodes_over_ssh_deploy_freely_and_roll_until_one_fails on TRIXIE,
    playbooks_use_the_module,
    the_role_reruns_jobs_and_lists_commands_in_check_mode,
    the_role_runs_a_workflow on TRIXIE,
    the_roles_take_the_originals_variables,
    the_edpm_role_works_inside_another_collection,
    the_binary_is_a_module_by_itself_and_has_a_manual,
];

const PLAYBOOK: &str = "/project/molecule-equivalent-tests/lab/playbook ours";

fn playbooks_use_the_module(node: &Node) {
    node.define(
        "db",
        service("", json!({"environment": {"PASSWORD": "CANARY-file"}})),
    );
    node.define(
        "step_2/migrate",
        job("true", json!({"after": [], "notify": "reload"})),
    );
    node.define(
        "step_2/warm",
        json!({"action": "exec", "command": "db true", "after": "migrate"}),
    );
    node.define(
        "step_2/reload",
        job("touch /lab/handled", json!({"handler": true})),
    );
    let output = node.sh(&format!(
        "{PLAYBOOK} /project/molecule-equivalent-tests/playbooks/module.yml -vv; test -e handled"
    ));
    assert_contains(&output, "+environment.PASSWORD: ***");
    assert!(!output.contains("CANARY"), "{output}");
    node.assert_holds("db migrate reload", "db");
}

fn the_role_reruns_jobs_and_lists_commands_in_check_mode(node: &Node) {
    node.define("puppet", job("cat /lab/data >>/lab/seen", json!({})));
    node.define("step_2/puppet", job("echo step2 >>/lab/seen", json!({})));
    node.define("step_2/db", service("", json!({})));
    let output = node.sh(&node.role_command("ours", "--check"));
    let (tasks, listing) = output.split_once("List the commands").unwrap();
    assert_eq!(tasks.matches("Manage containers from").count(), 2);
    assert!(
        listing.contains("podman start puppet")
            && listing.contains("systemctl start tripleo_db.service"),
        "{output}"
    );
    node.assert_holds("", "");
    for data in ["first", "second"] {
        node.sh(&format!(
            "echo {data} >data; {}",
            node.role_command("ours", "")
        ));
    }
    assert_eq!(node.sh("xargs <seen"), "first step2 second step2");
}

fn the_role_runs_a_workflow(node: &Node) {
    // Only the free strategy lets `child` begin while `slow`, of an earlier order, waits for it.
    node.define(
        "slow",
        job(
            "until [ -e /lab/go ]; do sleep 0.1; done",
            json!({"timeout": 60}),
        ),
    );
    node.define("bad", job("exit 1", json!({})));
    node.define("quick", job("true", json!({})));
    node.define(
        "child",
        job(
            "touch /lab/go",
            json!({"after": ["quick"], "start_order": 1}),
        ),
    );
    node.define(
        "rescue",
        job(
            "true",
            json!({"after": [{"name": "bad", "when": "failure"}], "notify": "handler"}),
        ),
    );
    node.define(
        "handler",
        job("touch /lab/handled", json!({"handler": true})),
    );
    let variables = json!({"tripleo_container_manage_options": {"strategy": "free"}});
    node.write("variables.json", &variables.to_string());
    node.sh(&format!(
        "{}; test -e handled",
        node.role_command("ours", "-e @variables.json")
    ));
    assert_contains(node.sh("container-manage history bad"), "ansible");
}

fn the_roles_take_the_originals_variables(node: &Node) {
    node.never_reuse();
    node.define("orphan", job("true", json!({})));
    node.converge();
    node.undefine("orphan");
    node.define("job", job("exit 2", json!({"detach": true})));
    node.write(
        "edpm/nova_compute.json",
        &service("", json!({})).to_string(),
    );
    let role = |flavor: &str, variables: Json| {
        let variables = variables
            .as_object()
            .unwrap()
            .iter()
            .map(|(key, value)| (format!("{flavor}_container_manage_{key}"), value.clone()));
        json!({"include_role": {"name": format!("{flavor}_container_manage")}, "vars": variables.collect::<serde_json::Map<_, _>>()})
    };
    let tasks = [
        role("tripleo", json!({"config": "/no/such/step"})),
        role(
            "tripleo",
            json!({"config": "/lab/edpm", "cli": "docker", "debug": true}),
        ),
        role(
            "tripleo",
            json!({
                "config": "/lab/steps/step_1", "config_id": "tripleo_step1", "systemd_teardown": false, "systemd_order": true, "valid_exit_code": [0, 2],
                "log_path": "/lab/logs", "create_retries": "12", "debug": true, "hide_sensitive_logs": false, "options": {"rerun": "none"},
            }),
        ),
        json!({"include_role": {"name": "edpm_container_manage", "tasks_from": "shutdown.yml"}}),
        role(
            "edpm",
            json!({"config": "/lab/edpm", "config_overrides": {"nova_.*": {"image": "localhost/lab:2"}}}),
        ),
    ];
    node.write(
        "roles.yml",
        &json!([{"hosts": "all", "gather_facts": false, "tasks": tasks}]).to_string(),
    );
    assert_contains(
        node.sh(&format!("{PLAYBOOK} roles.yml")),
        "\"exit_code\": 2",
    );
    node.sh("podman container exists orphan; test -e logs/job.log; test $(podman exec nova_compute cat /version) = 2
             systemctl is-enabled edpm_nova_compute {tripleo,edpm}-container-shutdown netns-placeholder
             cmp {/project/systemd,/usr/lib/systemd/system-preset}/91-tripleo-container-shutdown.preset
             cmp {/project/systemd,/etc/systemd/system-preset}/91-netns-placeholder.preset");
}

fn the_edpm_role_works_inside_another_collection(node: &Node) {
    node.define("job", job("true", json!({})));
    node.write(
        "play.yml",
        "[{hosts: all, gather_facts: false, roles: [osp.edpm.edpm_container_manage]}]",
    );
    node.sh("edpm=collections/ansible_collections/osp/edpm; mkdir -p $edpm/{roles,plugins/modules}; set -o pipefail
             cp -r /project/ansible/roles/edpm_container_manage $edpm/roles; cp /project/ansible/plugins/modules/*.sh $edpm/plugins/modules
             ansible-playbook -i localhost, -c local play.yml -e edpm_container_manage_config=/lab/steps/step_1 </dev/null 2>&1 | cat");
    assert_eq!(node.inspect("job")["Config"]["Labels"]["config_id"], "edpm");
}

fn the_binary_is_a_module_by_itself_and_has_a_manual(node: &Node) {
    node.define("job", job("true", json!({})));
    node.write("bare.yml", "[{hosts: all, gather_facts: false, tasks: [{bare: config_dir=/lab/steps concurrency=2, register: r, failed_when: r is not changed}]}]");
    let manual = node.sh(&format!(
        "mkdir library; mv /usr/local/bin/container-manage library/bare; {PLAYBOOK} bare.yml >log || (cat log; false)
         export ANSIBLE_COLLECTIONS_PATH=/run/collections
         (ansible-doc container_manage.podman.container_manage; ansible-doc -t role container_manage.podman.edpm_container_manage) 2>&1 </dev/null | cat"
    ));
    node.assert_holds("job", "");
    assert!(
        manual.contains("config_overrides")
            && manual.contains("edpm_container_manage_update_config_hash"),
        "{manual}"
    );
}

/// The nodes have no network between them, so each sshd listens on a socket in the directory that they share.
fn three_nodes_over_ssh_deploy_freely_and_roll_until_one_fails(control: &Node) {
    control.never_reuse();
    let others = [Node::boot(BOOKWORM), Node::boot(TRIXIE)];
    let nodes = [control, &others[0], &others[1]];
    let key = control.sh("ssh-keygen -q -t ed25519 -N '' -f key; cat key.pub");
    let mut inventory = String::new();
    for node in nodes {
        let socket = format!("/meet/{}", node.name);
        node.sh(&format!(
            "mkdir -p /root/.ssh /run/sshd; echo '{key}' >/root/.ssh/authorized_keys
             systemd-run -q --unit test-ssh socat UNIX-LISTEN:{socket},fork,unlink-early 'EXEC:/usr/sbin/sshd -i -o UsePAM=no -o PermitRootLogin=yes',nofork
             usermod -p '*' root; await test -S {socket}"
        ));
        inventory += &format!(
            "node{} ansible_user=root ansible_ssh_common_args='-i /lab/key -o StrictHostKeyChecking=no -o \"ProxyCommand=socat - UNIX:{socket}\"'\n",
            node.name
        );
    }
    control.write("inventory", &inventory);
    let play = |name: &str| {
        control.attempt(&format!(
            "INVENTORY=inventory {PLAYBOOK} /project/ansible/playbooks/{name}.yml -e definitions=/lab/steps"
        ))
    };
    let versions = || {
        nodes
            .map(|node| node.sh("podman exec db cat /version"))
            .join(" ")
    };
    control.define("db", service("", json!({})));
    let deployed = play("deploy");
    assert_eq!(deployed.code, 0, "{}", deployed.stdout);
    assert_eq!(versions(), "1 1 1");

    nodes[1].write("poison", "");
    control.define(
        "db",
        service(
            "test ! -e /lab/poison || exit 1",
            json!({"image": "localhost/lab:2"}),
        ),
    );
    let last = nodes[2].identity("db");
    assert_contains(play("rolling_update").stdout, "FAILED: db (rolled back)");
    assert_eq!(
        (versions(), nodes[2].identity("db")),
        ("2 1 1".to_owned(), last)
    );
    control.sh(&format!(
        "rm /meet/{{{}}}",
        nodes.map(|node| node.name.as_str()).join(",")
    ));
}
