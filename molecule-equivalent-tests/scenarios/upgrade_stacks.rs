//! A stack that the release before 2.0 deployed is taken over.

use crate::harness::*;

pub const SCENARIOS: &[Scenario] = &[
    scenario!(nothing_restarts_and_no_job_runs_again).needs(Need::StacksRelease),
    scenario!(holds_and_generations_outlast_a_migration_on_a_full_disk).needs(Need::StacksRelease),
    scenario!(a_swap_that_it_left_is_finished).needs(Need::StacksRelease),
    scenario!(a_container_of_its_that_is_lost_in_a_swap_comes_back).needs(Need::StacksRelease),
];

const USE_PRESENT: &str = "ln -sf /build/container-manage /usr/local/bin/";

fn deploy(node: &Node) {
    node.never_reuse();
    node.copy_program(&Need::StacksRelease.program().unwrap(), "previous");
    node.sh("ln -sf /lab/previous /usr/local/bin/container-manage; touch ready1");
    node.write("steps/.container-manage.yml", "flavor: plain");
    node.define("back", json!({"kind": "network"}));
    node.define("pw", json!({"kind": "secret", "value": "hunter2\n"}));
    let more = json!({
        "net": "back",
        "entrypoint": "",
        "secrets": ["pw,type=env,target=PW"],
        "files": {"/conf": {"content": "text"}},
    });
    node.define("app", version(1, more));
    node.define("web", gated(1));
    let once = json!({"entrypoint": []});
    node.define("migrate", job("echo ran >>/lab/ran", once));
    let yearly = json!({"schedule": "2199-01-01"});
    node.define("backup", job("echo backup >>/lab/ran", yearly));
    node.converge();
}

fn nothing_restarts_and_no_job_runs_again(node: &Node) {
    deploy(node);
    let identity = || node.identity("app web") + &node.id_of("migrate") + &node.id_of("backup");
    let before = identity();
    node.sh(USE_PRESENT);
    node.converge().is(0, "backup:update_unit");
    node.converge().is(0, "");
    assert_eq!(node.run("status").code, 0);
    assert_eq!(node.sh("cat $STATE/version"), "2");
    node.sh("fails ./previous status");
    assert_eq!(identity(), before);
    assert_eq!(node.sh("cat ran"), "ran");
    assert_eq!(node.sh("find $STORAGE -name db.sql -perm /077"), "");

    // Its copy of a secret has the name and the value that it was given then.
    node.sh("podman secret rm $(podman secret ls -q --filter name=cm-copy)");
    node.run("restart app").is(0, "app:restart");
    assert_eq!(node.sh("podman exec app sh -c 'echo ${#PW}'"), "8");
    node.reboot();
    node.sh("await systemctl is-active container-app; await systemctl is-active container-web");
}

fn a_swap_that_it_left_is_finished(node: &Node) {
    deploy(node);
    node.define("web", gated(2));
    node.freeze_after(Call::RenameOld, "apply steps").kill();
    node.sh(&format!("{USE_PRESENT}; touch ready2"));
    node.converge();
    assert_eq!(node.version_of("web"), "2");
    node.sh("systemctl restart container-web; systemctl is-active container-web");
    node.converge().is(0, "");
}

fn a_container_of_its_that_is_lost_in_a_swap_comes_back(node: &Node) {
    deploy(node);
    node.sh(USE_PRESENT);
    node.converge();
    node.define("web", gated(2));
    let update = node.spawn("apply steps --wait healthy");
    node.sh("await 'test $(podman exec web cat /version) = 2'
             podman rm web.cm-old
             touch crash2
             await 'test $(podman exec web cat /version) = 1'
             await systemctl is-active container-web");
    update.kill();
}

fn holds_and_generations_outlast_a_migration_on_a_full_disk(node: &Node) {
    deploy(node);
    node.define("web", version(2, json!({})));
    node.converge();
    node.run("rollback web").is(0, "web:replace");
    node.run("stop web").is(0, "web:stop");
    let before = node.identity("app");
    node.sh(USE_PRESENT);

    node.fill_disk("$STATE");
    assert_eq!(node.holds(), "web:stopped");
    node.sh("fails container-manage pause");
    assert_eq!(node.holds(), "web:stopped");
    node.sh("rm $STATE/filler");
    node.run("start web").is(0, "web:start");
    assert_eq!(node.holds(), "web:reverted");
    assert_eq!(node.sh("cat $STATE/version ran | xargs"), "2 ran");
    node.run("rollback --to 2")
        .is(0, "backup:update_unit web:replace");
    assert_eq!(node.identity("app"), before);
}
