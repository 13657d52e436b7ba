//! How a task reaches the program: the module's script, and the copy that the collection carries.

use std::sync::LazyLock;

use super::package::DIST;
use crate::harness::node::PLAYBOOK;
use crate::harness::pool::ALICE;
use crate::harness::*;

pub const SCENARIOS: &[Scenario] = &[
    scenario!(the_program_is_uploaded_once_however_the_module_is_called),
    scenario!(a_check_leaves_no_copy_and_a_damaged_one_is_replaced),
    scenario!(a_user_with_a_noexec_home_gets_the_program_or_is_told_why_not),
    scenario!(a_wrong_version_or_architecture_is_named),
    scenario!(inline_vault_values_and_shell_syntax_arrive_as_written).quick_on(Bookworm),
];

const MODULE: &str = "container_manage.podman.container_manage";
/// Where the built collection is installed.
const INSTALLED: &str = "/root/.ansible/collections/ansible_collections/container_manage/podman";
/// Root's copy of the program.
const KEPT: &str = "/var/cache/container-manage-ansible/container-manage";

/// Installs the built collection, and takes the node's own program away.
fn rely_on_the_collection(node: &Node) {
    LazyLock::force(&DIST);
    node.never_reuse();
    node.sh("set -o pipefail
             rm /usr/local/bin/container-manage
             ansible-galaxy collection install /meet/dist/*.tar.gz </dev/null 2>&1 | cat");
}

/// Runs these tasks with the installed collection, and gives what Ansible says. `before` is put in
/// front of the command.
fn run(node: &Node, before: &str, tasks: &Json) -> String {
    let play = json!([{"hosts": "all", "gather_facts": false, "tasks": tasks}]);
    node.write("play.yml", &play.to_string());
    node.sh(&format!(
        "export ANSIBLE_PYTHON_INTERPRETER=/usr/bin/python3
         set -o pipefail
         {before} ansible-playbook -vvv -i localhost, -c local play.yml </dev/null 2>&1 | cat"
    ))
}

/// How often that output says that the program was sent.
fn uploads(said: &str) -> usize {
    let is_upload = |line: &&str| line.contains(" PUT ") && line.contains("/programs/");
    said.lines().filter(is_upload).count()
}

fn the_program_is_uploaded_once_however_the_module_is_called(node: &Node) {
    rely_on_the_collection(node);
    let large = node.sh(&format!("find {INSTALLED} -size +100k -printf '%h\\n'"));
    assert_eq!(large, format!("{INSTALLED}/programs"));
    node.define("dbms", service("", json!({})));
    node.define("step_2/puppet", job("echo ran >>/lab/runs", json!({})));
    let role = |name: &str| {
        let variables = json!({
            "tripleo_container_manage_config": "/lab/steps/step_1",
            "edpm_container_manage_config": "/lab/none",
        });
        json!({"include_role": {"name": name}, "vars": variables})
    };
    let old_name = json!({
        "container_manage.podman.tripleo_container_manage": {"config_dir": "/lab/steps/step_2"},
    });
    let in_background = json!({
        MODULE: {"state": "restarted", "name": "dbms"},
        "async": 120,
        "poll": 1,
        "register": "result",
        "failed_when": "result.containers[0].action != 'restart'",
    });
    let ways = [
        role("container_manage.podman.tripleo_container_manage"),
        role("container_manage.podman.edpm_container_manage"),
        role("tripleo-container-manage"),
        role("edpm_container_manage"),
        old_name,
        in_background,
    ];
    let roles_path = format!("ANSIBLE_ROLES_PATH={INSTALLED}/roles");
    for way in &ways {
        node.sh(&format!("rm -f {KEPT}"));
        assert_eq!(uploads(&run(node, &roles_path, &json!([way]))), 1, "{way}");
    }
    let piped = format!("{roles_path} ANSIBLE_PIPELINING=true");
    assert_eq!(uploads(&run(node, &piped, &json!(ways))), 0);
    node.assert_only("dbms puppet", "dbms");
    // Only under its old name does the module rerun a job.
    assert_eq!(node.sh("xargs <runs"), "ran ran");
    node.sh("await '[ -z \"$(ls /root/.ansible/tmp)\" ]'");
}

fn a_check_leaves_no_copy_and_a_damaged_one_is_replaced(node: &Node) {
    rely_on_the_collection(node);
    node.define("dbms", service("", json!({})));
    let apply = json!({MODULE: {"config_dir": "/lab/steps"}});
    let check = json!([merged(apply.clone(), json!({"check_mode": true}))]);
    let listing = "ls -A /var/cache /root/.ansible/tmp";
    let before = node.sh(&format!("mkdir -p /root/.ansible/tmp; {listing}"));
    assert_contains(run(node, "", &check), "changed=1");
    assert_eq!(node.sh(listing), before);

    assert_eq!(uploads(&run(node, "", &json!([apply, apply]))), 1);
    assert_eq!(uploads(&run(node, "", &check)), 0);
    node.sh(&format!("truncate -s 1M {KEPT}"));
    let said = run(node, "", &json!([apply]));
    assert_eq!(uploads(&said), 1);
    assert_contains(said, "changed=0");

    node.sh(&format!(
        "rm {KEPT}; cd {INSTALLED}/programs; echo other | gzip >$(ls)"
    ));
    assert_contains(run(node, "fails", &json!([apply])), "is damaged");
    node.sh(&format!("cd {INSTALLED}/programs; mv * s390x-0.gz"));
    assert_contains(
        run(node, "fails", &json!([apply])),
        &format!("the collection has none for {}", std::env::consts::ARCH),
    );
    node.sh(&format!("fails ls {KEPT} /var/cache/.container-manage.*"));
}

fn a_user_with_a_noexec_home_gets_the_program_or_is_told_why_not(root: &Node) {
    let hers = root.add_user(ALICE);
    rely_on_the_collection(root);
    // Her containers' files are in the home too, so only the cache is mounted so.
    root.sh("install -d -o alice /home/alice/.cache
             mount -t tmpfs -o noexec,uid=alice none /home/alice/.cache
             mkdir -p /root/.ansible/tmp
             for dir in /root/.ansible/tmp /var/tmp; do mount -t tmpfs -o noexec none $dir; done
             mount -o remount,noexec /run/user/2000");
    let containers = json!({"dbms": service("", json!({}))});
    let task = json!({
        MODULE: {"rootless": true, "config_id": "shop", "containers": containers},
        "become": true,
        "become_user": "alice",
    });
    let said = run(root, "fails", &json!([task]));
    assert_contains(
        &said,
        "/home/alice/.cache/container-manage-ansible is mounted noexec",
    );
    assert_contains(&said, "install the package");

    root.sh("mount -o remount,exec /run/user/2000");
    assert_eq!(uploads(&run(root, "", &json!([task, task]))), 1);
    hers.assert_only("dbms", "dbms");
    assert_eq!(hers.sh("find ~/.cache -name '*container-manage*'"), "");

    // Root passes over such a place too, and never takes one in the HOME that it was handed.
    root.sh("mount -t tmpfs -o noexec none /var/cache");
    let task = json!({MODULE: {"state": "pruned"}, "environment": {"HOME": "/home/alice"}});
    assert_eq!(uploads(&run(root, "", &json!([task, task]))), 1);
    root.sh("test -x /root/.cache/container-manage-ansible/container-manage");
}

/// What the module says on a node whose program is the one that `script` leaves in `/lab/program`.
fn refusal(node: &Node, script: &str) -> String {
    let answer = node.sh(&format!(
        "rm -f program /usr/local/bin/container-manage
         {script}
         [ ! -e program ] || {{ chmod +x program; ln -s /lab/program /usr/local/bin/container-manage; }}
         fails sh /project/ansible/plugins/modules/container_manage.sh"
    ));
    let answer: Json = serde_json::from_str(&answer).unwrap();
    assert_eq!(answer["failed"], true);
    answer["msg"].as_str().unwrap().to_owned()
}

fn a_wrong_version_or_architecture_is_named(node: &Node) {
    let saying = |words: &str| {
        refusal(
            node,
            &format!("printf '#!/bin/sh\\n%s\\n' '{words}' >program"),
        )
    };
    let old = saying("echo container-manage 1.0.0");
    assert_contains(&old, "/usr/local/bin/container-manage is version 1.0.0");
    assert_contains(&old, "upgrade it");
    assert_contains(saying("echo container-manage 99.0.0"), "of that release");
    assert_contains(saying("echo hello"), "does not tell its version: hello");
    assert_contains(
        saying(r#"printf "a \"b\"\n\\\\"; exit 1"#),
        r#"cannot be run: a "b" \"#,
    );
    assert_contains(refusal(node, ""), "container-manage is not on this node");

    // An ELF header has the architecture at byte 18.
    let own = std::env::consts::ARCH;
    let (other, byte) = match own {
        "aarch64" => ("x86_64", "3e"),
        _ => ("aarch64", "b7"),
    };
    let foreign = format!(
        "cp /bin/true program; printf '\\x{byte}' | dd of=program bs=1 seek=18 conv=notrunc"
    );
    assert_contains(
        refusal(node, &foreign),
        &format!("is built for {other}, and this node is {own}"),
    );
}

/// A play with a vault value in the module's arguments, and one in a role's variable.
const VAULT_PLAY: &str = r#"
- hosts: all
  gather_facts: false
  vars:
    hidden: &hidden !vault "@VAULT@"
  tasks:
    - container_manage.podman.container_manage:
        config_id: shop
        containers:
          direct:
            image: localhost/lab:1
            net: none
            detach: false
            volumes: [/lab:/lab]
            command: [cp, /value, /lab/direct]
            files:
              /value: {content: *hidden}
              /large: {content: "{{ 'x' * 300000 }}"}
    - include_role: {name: tripleo_container_manage}
      vars:
        tripleo_container_manage_config: /lab/steps/step_1
        tripleo_container_manage_config_overrides: {job: {environment: {VALUE: *hidden}}}
"#;

fn inline_vault_values_and_shell_syntax_arrive_as_written(node: &Node) {
    let value = "CANARY ' \" \\ \\n $HOME $(touch /lab/run) `touch /lab/run` é\nARGUMENTS\nend";
    node.write("value", value);
    node.define("job", job("printf %s \"$VALUE\" >/lab/by-role", json!({})));
    let vault = node.sh("echo key >key
         set -o pipefail
         ansible-vault encrypt --vault-password-file key --output vault value </dev/null 2>&1 | cat >&2
         cat vault");
    let play = VAULT_PLAY.replace("@VAULT@", &vault.replace('\n', "\\n"));
    node.write("play.yml", &play);
    node.write(
        "spy",
        "#!/bin/sh\necho \"$@\" >>/lab/spied; env >>/lab/spied\nexec /build/container-manage \"$@\"",
    );
    node.sh("chmod +x spy; ln -sf /lab/spy /usr/local/bin/container-manage");
    // Debian's sh with the script on its input, and RHEL's with it in a file.
    for variables in [
        "",
        "-e ansible_sh_interpreter=/bin/bash -e ansible_pipelining=false",
    ] {
        node.sh(&format!(
            "podman rm --all; rm -rf direct by-role $STATE
             {PLAYBOOK} ours play.yml --vault-password-file key {variables}
             cmp value direct
             cmp value by-role
             fails test -e run
             grep -q ^module spied
             fails grep CANARY spied"
        ));
    }
}
