//! Going back: generations, rollbacks, atomic runs, staged pulls, prunes and reviewed plans.

use super::pulls::REGISTRIES;
use crate::harness::node::PLAYBOOK;
use crate::harness::workload::{self, Role};
use crate::harness::*;

pub const SCENARIOS: &[Scenario] = &[
    scenario!(a_controller_whose_last_service_is_bad_ends_wholly_on_the_old_images).root_only(),
    scenario!(a_staged_image_is_taken_and_given_back_with_the_registry_down)
        .root_only()
        .quick_on(Trixie),
    scenario!(an_image_that_is_gone_comes_back_by_its_digest).root_only(),
    scenario!(a_name_that_the_node_has_lost_is_staged_and_not_put_in_effect).root_only(),
    scenario!(the_first_update_after_release_1_0_can_be_rolled_back)
        .root_only()
        .needs(Need::PreviousRelease),
    scenario!(the_first_update_of_an_adopted_container_can_be_rolled_back),
    scenario!(a_stack_goes_back_whole_without_its_files),
    scenario!(a_reviewed_plan_is_applied_and_no_other).quick_on(Trixie),
    scenario!(history_says_who_did_what_with_which_images),
    scenario!(the_module_pulls_applies_rolls_back_and_prunes).root_only(),
];

const IMAGE: &str = "localhost:5000/app:stable";

/// Pushes a new image under the same tag, with `version` in `/version`, and leaves none of it on
/// the node.
fn push(node: &Node, version: &str) {
    node.sh(&format!(
        "rm -rf root; mkdir root
         podman create -q --name source --network none localhost/lab:1 true >/dev/null
         podman export source | tar -xC root; podman rm source
         echo {version} >root/version
         tar -cC root . | podman import -q - localhost/pushed
         podman push -q localhost/pushed {IMAGE}
         podman rmi localhost/pushed"
    ));
}

/// Starts the registry, and deploys `app` from its version `old`.
fn deploy_from_registry(node: &Node) {
    node.never_reuse();
    node.sh(REGISTRIES);
    push(node, "old");
    node.define("app", service("", json!({"image": IMAGE})));
    node.converge().is(0, "app:create");
}

fn a_staged_image_is_taken_and_given_back_with_the_registry_down(node: &Node) {
    deploy_from_registry(node);
    node.start_daemon("");
    push(node, "new");
    let before = node.identity("app");
    let pulled = node.run("pull steps").is(0, "");
    assert_eq!(pulled.json["images"][0]["replaces"], json!(["app"]));
    node.await_pass();
    assert_eq!(node.identity("app"), before);
    assert_contains(node.sh("container-manage status"), "is staged");
    node.sh("podman image prune --force; systemctl restart tripleo_app");
    assert_eq!(node.version_of("app"), "old");

    node.apply("--pull newer").is(0, "app:replace");
    assert_eq!(node.version_of("app"), "new");
    node.sh("systemctl stop test-open test-closed; podman image prune --force");
    assert_eq!(node.run("prune").is(0, "").json["images"], json!([]));
    node.run("rollback").is(0, "app:replace");
    node.await_pass();
    assert_eq!(node.holds(), "app:reverted");
    assert_eq!(node.run("status").entry("app")["image"], IMAGE);

    node.sh("systemctl enable container-manage");
    node.reboot();
    node.await_version("app", "old");
    node.await_pass();
    assert_eq!(node.version_of("app"), "old");
}

fn an_image_that_is_gone_comes_back_by_its_digest(node: &Node) {
    deploy_from_registry(node);
    push(node, "new");
    // With a terminal, the pull shows how far it is.
    node.sh("script -qec 'container-manage apply steps --pull newer' shown >/dev/null; grep -q 'pull localhost' shown");
    node.sh("podman image prune --all --force");
    let planned = node
        .run("rollback app --check")
        .is(0, "app:replace:planned");
    assert_eq!(planned.json["images"][0]["result"], "planned");
    node.run("rollback app").is(0, "app:replace");
    assert_eq!(node.version_of("app"), "old");
    node.converge().is(0, "app:replace");
    assert_eq!(node.version_of("app"), "new");
}

fn a_name_that_the_node_has_lost_is_staged_and_not_put_in_effect(node: &Node) {
    deploy_from_registry(node);
    node.start_daemon("");
    push(node, "new");
    node.sh(&format!("podman untag {IMAGE}"));
    let before = node.identity("app");
    let pulled = node.run("pull steps").is(0, "");
    assert_eq!(pulled.json["images"][0]["replaces"], json!(["app"]));
    node.await_pass();
    assert_eq!(node.identity("app"), before);

    node.sh("systemctl stop container-manage");
    node.define("check", job("false", json!({"start_order": -1})));
    node.apply("--pull newer")
        .is(1, "app:replace:skipped check:run:failed");
    node.run("prune").is(0, "");
    node.undefine("check");
    node.converge().is(0, "app:replace check:remove");
    assert_eq!(node.version_of("app"), "new");
}

fn a_controller_whose_last_service_is_bad_ends_wholly_on_the_old_images(node: &Node) {
    node.never_reuse();
    let mut services = workload::install(node, Role::Controller, 1);
    node.converge();
    services.retain(workload::Entry::is_service);
    services.sort_by_key(|entry| entry.step.clone());
    for (index, entry) in services.iter().enumerate() {
        let mut more = json!({"image": "localhost/lab:2"});
        if index + 1 == services.len() {
            more = merged(more, json!({"command": "false", "start_order": 1000}));
        }
        node.write(
            &entry.file(),
            &merged(entry.definition.clone(), more).to_string(),
        );
    }
    let report = node.run("apply steps --atomic --settle 500ms");
    assert_eq!(report.code, 1);
    assert_eq!(report.json["errors"], json!([]));
    assert_eq!(
        report.did().matches(":undo").count(),
        services.len() - 1,
        "{}",
        report.did()
    );
    let images = node.sh("podman ps --format '{{.ImageID}}' | uniq -c | xargs");
    let old = node.sh("podman image inspect localhost/lab:1 --format '{{.Id}}'");
    assert_eq!(images, format!("{} {old:.12}", services.len()));
    // The files still ask for the update, which is drift and no problem.
    assert_eq!(node.run("status").code, 3);
}

fn the_first_update_after_release_1_0_can_be_rolled_back(node: &Node) {
    node.copy_program(&Need::PreviousRelease.program().unwrap(), "previous");
    let keys = json!({"env_file": "/lab/env", "volumes": ["/lab:/lab", "/data"]});
    node.write("env", "SETTING=old");
    node.define("dbms", version(1, keys.clone()));
    node.sh("./previous apply steps; podman exec dbms touch /data/row");

    node.write("env", "SETTING=new");
    node.define("dbms", version(2, keys));
    let update = node.converge().is(0, "dbms:replace");
    assert_eq!(update.json["previous_generation"], 1);
    node.run("rollback dbms").is(0, "dbms:replace");
    let seen = node.sh("podman exec dbms sh -c 'echo $SETTING $(cat /version) $(ls /data)'");
    assert_eq!(seen, "old 1 row");
}

fn the_first_update_of_an_adopted_container_can_be_rolled_back(node: &Node) {
    let old = version(1, json!({"environment": {"SETTING": "old"}}));
    node.define("dbms", old);
    node.define("steady", version(1, json!({})));
    // These labels are the original's, and without a record they are all that is known.
    node.apply("--legacy-labels")
        .is(0, "dbms:create steady:create");
    node.sh("rm -r $STATE");
    let before = node.identity("steady");

    node.define("dbms", version(2, json!({})));
    node.converge().is(0, "dbms:replace steady:adopt");
    node.run("rollback").is(0, "dbms:replace");
    let seen = node.sh("podman exec dbms sh -c 'echo $SETTING $(cat /version)'");
    assert_eq!(seen, "old 1");
    assert_eq!(node.identity("steady"), before);
}

fn a_stack_goes_back_whole_without_its_files(node: &Node) {
    let define = |number: u32| {
        let subnet = format!("10.7{number}.0.0/24");
        node.define("lan", json!({"kind": "network", "subnet": subnet}));
        node.define(
            "token",
            json!({"kind": "secret", "value": format!("CANARY-{number}")}),
        );
        let keys = json!({
            "net": "lan",
            "secrets": ["token,type=env"],
            "files": {"/conf": {"content": format!("conf-{number}")}},
        });
        node.define("app", version(number, keys));
    };
    define(1);
    node.define("nightly", job("true", json!({"schedule": "daily"})));
    node.converge();
    define(2);
    node.undefine("nightly");
    node.define("other-lan", json!({"kind": "network"}));
    node.define("addition", version(1, json!({"net": "other-lan"})));
    node.converge();
    node.sh("rm -r steps");

    let planned = node.run("rollback --check --diff");
    let report = node.run("rollback --diff").is(
        0,
        "addition:remove app:replace lan:replace nightly:create other-lan:remove token:replace",
    );
    assert_eq!(planned.did().replace(":planned", ""), report.did());
    for output in [planned.json, report.json, node.run("generations").json] {
        assert_lacks(&output, "CANARY");
    }
    node.sh(
        "systemctl restart tripleo_app; systemctl is-active tripleo_nightly.timer
             podman exec app ip address | grep 10.71.0
             fails podman network exists other-lan",
    );
    let seen = node.sh("podman exec app sh -c 'echo $token $(cat /conf /version)'");
    assert_eq!(seen, "CANARY-1 conf-11");
    node.run("rollback --to 1").is(0, "");

    node.run("prune").is(0, "addition:remove");
    node.sh("cd $LOGS; test -e app.log; test ! -e addition.log");
}

fn a_reviewed_plan_is_applied_and_no_other(node: &Node) {
    let define = |password: &str| {
        node.define(
            "dbms",
            version(1, json!({"environment": {"PASSWORD": password}})),
        )
    };
    define("first");
    node.converge();
    define("second");
    let id = node.apply("--check").json["plan_id"]
        .as_str()
        .unwrap()
        .to_owned();
    assert_contains(
        node.sh("container-manage apply steps --settle 100ms --check"),
        id.as_str(),
    );

    let before = node.identity("dbms");
    define("third");
    let refused = node.apply(&format!("--expect {id}")).is(1, "");
    assert_contains(&refused.json["errors"], "the plan is no longer");
    assert_eq!(node.identity("dbms"), before);
    define("second");
    node.apply(&format!("--expect {id}")).is(0, "dbms:replace");
    node.apply("--expect nonsense").is(2, "");
}

fn history_says_who_did_what_with_which_images(node: &Node) {
    let deaf = json!({"command": "sleep inf", "stop_grace_period": 1});
    node.define("dbms", version(1, deaf));
    node.converge();
    node.sh("SUDO_USER=operator container-manage apply steps --message 'a hotfix' \
                 --override dbms.image=localhost/lab:2 --override dbms.environment.PASSWORD=CANARY
             fails container-manage apply steps --pull-retries 0 --override dbms.image=localhost:1/absent");

    let history = node.sh("container-manage history dbms");
    for expected in [
        "cli (operator)",
        "localhost/lab:1 (",
        "-> localhost/lab:2 (",
        "environment.PASSWORD",
        "had to be killed",
        "a hotfix",
        "cannot pull localhost:1/absent",
    ] {
        assert_contains(&history, expected);
    }
    let generation = node.sh("container-manage generations 2");
    for expected in [
        "by cli (operator): apply /lab/steps/step_1: a hotfix",
        "-> localhost/lab:2 (",
    ] {
        assert_contains(&generation, expected);
    }
    assert_lacks(history + &generation, "CANARY");
    assert_eq!(node.run("generations 3").code, 2);
}

const PLAY: &str = r#"
- hosts: all
  gather_facts: false
  vars:
    update: {config_dir: /lab/steps, pull: newer, atomic: true, keep_generations: 2}
  collections: [container_manage.podman]
  tasks:
    - container_manage: {config_dir: /lab/steps, state: pulled}
      register: pulled
      failed_when: pulled.images[0].replaces != ['app']
    - container_manage: {options: "{{ update }}"}
      check_mode: true
      register: plan
    - container_manage: {options: "{{ update }}", expect: "{{ plan.plan_id }}"}
      register: applied
    - shell: test $(podman exec app cat /version) = new
    - container_manage: {state: rolled_back, generation: "{{ applied.previous_generation }}"}
    - shell: test $(podman exec app cat /version) = old
    - container_manage: {config_dir: /lab/steps, override: app.image=localhost/lab:1, keep_generations: 2}
    - container_manage: {state: pruned}
      register: pruned
      failed_when: pruned.images | length != 1
    - container_manage: {state: rolled_back, name: app}
"#;

fn the_module_pulls_applies_rolls_back_and_prunes(node: &Node) {
    deploy_from_registry(node);
    push(node, "new");
    node.write("play.yml", PLAY);
    node.sh(&format!(
        "{PLAYBOOK} ours play.yml; fails podman image exists {IMAGE}"
    ));
    assert_eq!(node.version_of("app"), "old");
}
