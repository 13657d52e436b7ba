//! The module and the roles, under real ansible-core 2.14 and 2.19.

use super::pulls::REGISTRIES;
use crate::harness::node::{Output, PLAYBOOK};
use crate::harness::*;

pub const SCENARIOS: &[Scenario] = &[
    scenario!(three_nodes_over_ssh_deploy_freely_and_all_go_back_if_one_fails).only_on(Trixie),
    scenario!(a_rolling_update_pulls_everywhere_before_it_changes_any_node).only_on(Trixie),
    scenario!(playbooks_use_the_module).quick_on(Bookworm),
    scenario!(the_role_reruns_jobs_and_lists_commands_in_check_mode),
    scenario!(the_role_runs_a_workflow).quick_on(Trixie),
    scenario!(the_roles_take_the_originals_variables),
    scenario!(the_edpm_role_works_inside_another_collection),
    scenario!(the_binary_is_a_module_by_itself_and_has_a_manual),
];

fn playbooks_use_the_module(node: &Node) {
    node.define(
        "dbms",
        service("", json!({"environment": {"PASSWORD": "CANARY-file"}})),
    );
    node.define(
        "step_2/migrate",
        job("true", json!({"after": [], "notify": "reload"})),
    );
    node.define(
        "step_2/warm",
        json!({"action": "exec", "command": "dbms true", "after": "migrate"}),
    );
    node.define(
        "step_2/reload",
        job("touch /lab/handled", json!({"handler": true})),
    );
    let output = node.sh(&format!(
        "{PLAYBOOK} ours /project/molecule-equivalent-tests/playbooks/module.yml -vv
         test -e handled"
    ));
    assert_contains(&output, "+environment.PASSWORD: ***");
    assert_lacks(&output, "CANARY");
    node.assert_only("dbms migrate reload", "dbms");
}

fn the_role_reruns_jobs_and_lists_commands_in_check_mode(node: &Node) {
    node.define("puppet", job("cat /lab/data >>/lab/seen", json!({})));
    node.define("step_2/puppet", job("echo step2 >>/lab/seen", json!({})));
    node.define("step_2/dbms", service("", json!({})));
    let output = node.sh(&node.role_command("ours", "--check"));
    let (tasks, listing) = output.split_once("List the commands").unwrap();
    assert_eq!(tasks.matches("Manage containers from").count(), 2);
    assert_contains(listing, "podman start puppet");
    assert_contains(listing, "systemctl start tripleo_dbms.service");
    node.assert_only("", "");
    for data in ["first", "second"] {
        node.sh(&format!("echo {data} >data"));
        node.sh(&node.role_command("ours", ""));
    }
    assert_eq!(node.sh("xargs <seen"), "first step2 second step2");
}

fn the_role_runs_a_workflow(node: &Node) {
    // Only the free strategy lets `child` begin while `slow`, of an earlier order, waits for it.
    let script = "until [ -e /lab/go ]; do sleep 0.1; done";
    node.define("slow", job(script, json!({"timeout": 60})));
    node.define("broken", job("exit 1", json!({})));
    node.define("quick", job("true", json!({})));
    let more = json!({"after": ["quick"], "start_order": 1});
    node.define("child", job("touch /lab/go", more));
    let more = json!({"after": [{"name": "broken", "when": "failure"}], "notify": "handler"});
    node.define("rescue", job("true", more));
    node.define(
        "handler",
        job("touch /lab/handled", json!({"handler": true})),
    );
    let variables = json!({"tripleo_container_manage_options": {"strategy": "free"}});
    node.write("variables.json", &variables.to_string());
    node.sh(&node.role_command("ours", "-e @variables.json"));
    node.sh("test -e handled");
    assert_contains(node.sh("container-manage history broken"), "ansible");
}

/// A task that includes a flavor's role. Each variable's name gets the role's name as a prefix.
fn role_task(flavor: &str, variables: Json) -> Json {
    let role = format!("{flavor}_container_manage");
    let mut prefixed = json!({});
    for (name, value) in variables.as_object().unwrap() {
        prefixed[format!("{role}_{name}")] = value.clone();
    }
    json!({"include_role": {"name": role}, "vars": prefixed})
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

    let tasks = [
        role_task("tripleo", json!({"config": "/no/such/step"})),
        role_task(
            "tripleo",
            json!({"config": "/lab/edpm", "cli": "docker", "debug": true}),
        ),
        role_task(
            "tripleo",
            json!({
                "config": "/lab/steps/step_1",
                "config_id": "tripleo_step1",
                "systemd_teardown": false,
                "systemd_order": true,
                "valid_exit_code": [0, 2],
                "log_path": "/lab/logs",
                "create_retries": "12",
                "debug": true,
                "hide_sensitive_logs": false,
                "options": {"rerun": "none"},
            }),
        ),
        json!({"include_role": {"name": "edpm_container_manage", "tasks_from": "shutdown.yml"}}),
        role_task(
            "edpm",
            json!({
                "config": "/lab/edpm",
                "config_overrides": {"nova_.*": {"image": "localhost/lab:2"}},
            }),
        ),
    ];
    node.write(
        "roles.yml",
        &json!([{"hosts": "all", "gather_facts": false, "tasks": tasks}]).to_string(),
    );
    assert_contains(
        node.sh(&format!("{PLAYBOOK} ours roles.yml")),
        "\"exit_code\": 2",
    );
    node.sh("podman container exists orphan
             test -e logs/job.log
             test $(podman exec nova_compute cat /version) = 2
             systemctl is-enabled edpm_nova_compute {tripleo,edpm}-container-shutdown \
                 netns-placeholder
             preset=91-tripleo-container-shutdown.preset
             cmp /project/systemd/$preset /usr/lib/systemd/system-preset/$preset
             cmp {/project/systemd,/etc/systemd/system-preset}/91-netns-placeholder.preset");
}

fn the_edpm_role_works_inside_another_collection(node: &Node) {
    node.define("job", job("true", json!({})));
    node.write(
        "play.yml",
        "[{hosts: all, gather_facts: false, roles: [osp.edpm.edpm_container_manage]}]",
    );
    node.sh("edpm=collections/ansible_collections/osp/edpm
             mkdir -p $edpm/{roles,plugins/modules}
             set -o pipefail
             cp -r /project/ansible/roles/edpm_container_manage $edpm/roles
             cp /project/ansible/plugins/modules/*.sh $edpm/plugins/modules
             ansible-playbook -i localhost, -c local play.yml \
                 -e edpm_container_manage_config=/lab/steps/step_1 </dev/null 2>&1 | cat");
    assert_eq!(node.inspect("job")["Config"]["Labels"]["config_id"], "edpm");
}

fn the_binary_is_a_module_by_itself_and_has_a_manual(node: &Node) {
    node.define("job", job("true", json!({})));
    let task = json!({
        "bare": "config_dir=/lab/steps concurrency=2",
        "register": "result",
        "failed_when": "result is not changed",
    });
    let play = json!([{"hosts": "all", "gather_facts": false, "tasks": [task]}]);
    node.write("bare.yml", &play.to_string());
    node.sh(&format!(
        "mkdir library
         mv /usr/local/bin/container-manage library/bare
         {PLAYBOOK} ours bare.yml"
    ));
    let manual = node.sh("export ANSIBLE_COLLECTIONS_PATH=/run/collections
         ansible-doc container_manage.podman.container_manage 2>&1 | cat
         ansible-doc -t role container_manage.podman.edpm_container_manage 2>&1 | cat");
    node.assert_only("job", "");
    assert_contains(&manual, "config_overrides");
    assert_contains(&manual, "edpm_container_manage_update_config_hash");
}

/// Lets `key` log in as root, and gives the node's line of an inventory. Nodes have no network
/// between them, so sshd listens on a socket in the directory that they share.
fn serve_ssh(node: &Node, key: &str) -> String {
    let socket = format!("/meet/{}", node.name);
    node.sh(&format!(
        "mkdir -p /root/.ssh /run/sshd
         echo '{key}' >/root/.ssh/authorized_keys
         systemd-run -q --unit test-ssh socat UNIX-LISTEN:{socket},fork,unlink-early \
             'EXEC:/usr/sbin/sshd -i -o UsePAM=no -o PermitRootLogin=yes',nofork
         usermod -p '*' root
         await test -S {socket}"
    ));
    let proxy = format!("ProxyCommand=socat - UNIX:{socket}");
    let options = format!("-i /lab/key -o StrictHostKeyChecking=no -o \"{proxy}\"");
    format!(
        "node{} ansible_user=root ansible_ssh_common_args='{options}'\n",
        node.name
    )
}

/// Runs one of the collection's playbooks against `/lab/inventory`.
fn play(control: &Node, name: &str, arguments: &str) -> Output {
    let playbook = format!("/project/ansible/playbooks/{name}.yml");
    control.attempt(&format!(
        "INVENTORY=inventory {PLAYBOOK} ours {playbook} -e definitions=/lab/steps {arguments}"
    ))
}

/// Makes these the nodes of the first one's inventory.
fn connect(nodes: [&Node; 3]) {
    let control = nodes[0];
    control.never_reuse();
    control.sh("ssh-keygen -q -t ed25519 -N '' -f key");
    let key = control.sh("cat key.pub");
    let inventory = nodes.map(|node| serve_ssh(node, &key)).concat();
    control.write("inventory", &inventory);
}

fn three_nodes_over_ssh_deploy_freely_and_all_go_back_if_one_fails(control: &Node) {
    let second = Node::boot(Bookworm, &control.binary);
    let third = Node::boot(Trixie, &control.binary);
    let nodes = [control, &second, &third];
    connect(nodes);

    control.define("dbms", service("", json!({})));
    let deployed = play(control, "deploy", "");
    assert_eq!(deployed.code, 0, "{}", deployed.stdout);
    assert_eq!(nodes.map(|node| node.version_of("dbms")), ["1", "1", "1"]);

    second.write("poison", "");
    let script = "test ! -e /lab/poison || exit 1
                  touch /lab/reached";
    control.define("dbms", service(script, json!({"image": "localhost/lab:2"})));
    let before = third.identity("dbms");
    let failed = play(control, "rolling_update", "");
    assert_ne!(failed.code, 0);
    assert_contains(&failed.stdout, "FAILED: dbms (rolled back)");
    assert_eq!(nodes.map(|node| node.version_of("dbms")), ["1", "1", "1"]);
    assert_eq!(third.identity("dbms"), before);
    third.sh("fails grep -r lab:2 /etc/container-manage");
    assert_contains(
        control.sh("container-manage generations"),
        format!("rollback to 1: the update failed on node{}", second.name).as_str(),
    );

    // In one batch with the node that fails, the third is updated, and goes back.
    let failed = play(control, "rolling_update", "-e update_batch=2");
    assert_ne!(failed.code, 0);
    assert_eq!(nodes.map(|node| node.version_of("dbms")), ["1", "1", "1"]);
    third.sh("test -e reached");

    // The third is lost after the pull, while a job holds the canary up.
    second.sh("rm poison");
    let script = "touch /lab/waiting; until [ -e /lab/go ]; do sleep 0.1; done";
    control.define("pause", job(script, json!({})));
    second.write("go", "");
    let failed = std::thread::scope(|scope| {
        let running = scope.spawn(|| play(control, "rolling_update", ""));
        control.sh("await test -e waiting");
        third.sh("systemctl stop test-ssh");
        control.write("go", "");
        running.join().unwrap()
    });
    assert_ne!(failed.code, 0);
    assert_eq!(nodes.map(|node| node.version_of("dbms")), ["1", "1", "1"]);
    assert_contains(
        second.sh("container-manage generations"),
        format!("the update failed on node{}", third.name).as_str(),
    );

    // Now it is lost from the start, so not even the canary is touched.
    let before = control.identity("dbms");
    assert_ne!(play(control, "rolling_update", "").code, 0);
    assert_eq!(control.identity("dbms"), before);
    for node in nodes {
        control.sh(&format!("rm -f /meet/{}", node.name));
    }
}

fn a_rolling_update_pulls_everywhere_before_it_changes_any_node(control: &Node) {
    let second = Node::boot(Bookworm, &control.binary);
    let third = Node::boot(Trixie, &control.binary);
    let nodes = [control, &second, &third];
    connect(nodes);
    let image = "localhost:5000/app:a";
    for node in nodes {
        node.sh(REGISTRIES);
        node.sh(&format!("podman tag localhost/lab:1 {image}"));
    }
    // With this flavor, a step's name comes from its directory's.
    control.write(
        "steps/.container-manage.yml",
        "flavor: plain\npull_retries: 0",
    );
    control.define("dbms", service("", json!({"image": image})));
    let deployed = play(control, "deploy", "");
    assert_eq!(deployed.code, 0, "{}", deployed.stdout);

    third.sh("mv registry registry.away");
    let before = nodes.map(|node| node.identity("dbms"));
    let failed = play(control, "rolling_update", "");
    assert_ne!(failed.code, 0);
    assert_contains(&failed.stdout, "manifest unknown");
    assert_contains(second.sh("container-manage status 2>&1"), "staged");
    assert_eq!(nodes.map(|node| node.identity("dbms")), before);

    third.sh("mv registry.away registry");
    let updated = play(control, "rolling_update", "-e update_canary=2");
    assert_eq!(updated.code, 0, "{}", updated.stdout);
    assert_eq!(updated.stdout.matches("PLAY [Update the canary").count(), 2);
    assert_lacks(&updated.stdout, "WARNING");
    assert_eq!(nodes.map(|node| node.version_of("dbms")), ["2", "2", "2"]);
    for node in nodes {
        assert_eq!(node.sh("ls /etc/container-manage"), "steps");
        node.sh("container-manage status");
        control.sh(&format!("rm /meet/{}", node.name));
    }
}
