//! Networks, volumes, secrets and files.

use crate::harness::*;

pub const SCENARIOS: &[Scenario] = &[
    scenario!(a_network_change_killed_anywhere)
        .root_only()
        .needs(Need::Failpoints),
    scenario!(a_network_changes_with_its_services_or_all_go_back).quick_on(Bookworm),
    scenario!(a_rollback_restores_a_secret_and_a_file).quick_on(Bookworm),
    scenario!(a_secret_stays_while_a_stranger_uses_it),
    scenario!(the_daemon_follows_and_heals_resources),
    scenario!(what_exists_is_used_and_a_volume_is_kept),
    scenario!(a_network_goes_back_with_what_no_key_says)
        .only_on(Trixie)
        .root_only(),
];

/// A network in 10.N.0.0/24, and a service whose fixed address is in 10.M.0.0/24.
fn define_network(node: &Node, network: u32, address: u32) {
    node.define(
        "lan",
        json!({"kind": "network", "subnet": format!("10.{network}.0.0/24")}),
    );
    node.define(
        "dbms",
        service(
            "",
            json!({"net": format!("lan:ip=10.{address}.0.5,alias=store")}),
        ),
    );
}

fn deploy_on_network(node: &Node) {
    define_network(node, 71, 71);
    node.define(
        "init",
        job(
            "echo x >>/lab/runs",
            json!({"net": "lan", "start_order": 1}),
        ),
    );
    node.define("step_2/web", service("", json!({"net": "lan"})));
    node.converge()
        .is(0, "dbms:create init:run lan:create web:create");
}

#[track_caller]
fn assert_on_network(node: &Node, network: u32) {
    node.sh(&format!(
        "await 'podman exec web ping -c 1 -W 1 store | grep 10.{network}.0.5'"
    ));
    node.assert_only("dbms init web", "dbms web");
    assert!(node.inspect("init")["NetworkSettings"]["Networks"]["lan"].is_object());
    assert_eq!(node.sh("wc -l <runs"), "1");
}

fn a_network_changes_with_its_services_or_all_go_back(node: &Node) {
    deploy_on_network(node);
    define_network(node, 72, 72);
    node.sh("podman create --name guest --net lan localhost/lab:1 true");
    let refused = node.apply("");
    assert_contains(&refused.entry("lan")["error"], "guest is attached");
    assert_eq!(refused.json["changed"], false);
    node.sh("podman rm guest");

    let planned = node.apply("--check --diff");
    assert_contains(&planned.entry("lan")["diff"]["after"], "10.72.0.0/24");
    node.converge()
        .is(0, "dbms:replace lan:replace web:replace");
    assert_on_network(node, 72);

    let before = node.id_of("dbms");
    define_network(node, 73, 72);
    node.apply("").is(1, "lan:replace:rolled_back");
    assert_eq!(node.id_of("dbms"), before);
    assert_on_network(node, 72);
}

/// The simulation kills at every operation. Here every third is enough to show the real calls.
fn a_network_change_killed_anywhere(node: &Node) {
    deploy_on_network(node);
    for round in 1.. {
        let network = 71 + round;
        define_network(node, network, network);
        let output = node.attempt(&format!(
            "CONTAINER_MANAGE_FAILPOINT=kill:{} container-manage apply steps --settle 0",
            round * 3
        ));
        node.converge();
        assert_on_network(node, network);
        if !output.stderr.contains("failpoint") {
            assert!(round > 7, "only {round} rounds");
            break;
        }
    }
}

fn define_web(node: &Node) {
    let more = json!({
        "secrets": ["token", "token,type=env,target=TOKEN"],
        "files": {"/etc/web/conf": {"source": "web.conf", "mode": "0640", "owner": "7:8"}},
    });
    node.define(
        "web",
        service(
            "grep -q sound /etc/web/conf || { echo $TOKEN; exit 1; }",
            more,
        ),
    );
}

fn delivered(node: &Node) -> String {
    node.sh("podman exec web sh -c 'echo $(cat /etc/web/conf /run/secrets/token) $(tr \\\\0 \\\\n </proc/1/environ | grep ^TOKEN)'")
}

fn a_rollback_restores_a_secret_and_a_file(node: &Node) {
    node.define("token", json!({"kind": "secret", "file": "/lab/token"}));
    node.write("token", "CANARY-1");
    node.write("steps/step_1/web.conf", "sound\n");
    define_web(node);
    node.converge().is(0, "token:create web:create");
    assert_eq!(
        node.sh("podman exec web stat -c %a:%u:%g /etc/web/conf"),
        "640:7:8"
    );

    node.write("token", "CANARY-2");
    node.write("steps/step_1/web.conf", "CANARY-bad\n");
    let said = node.attempt(
        "container-manage apply steps --check --diff; container-manage show steps
                             container-manage apply steps -v --diff || true
                             container-manage logs web; container-manage status steps || true
                             container-manage history; podman inspect -f '{{.Config.Labels}}' web",
    );
    assert_contains(&said.stdout, "ROLLED BACK");
    assert_contains(&said.stderr, "| ***");
    assert_lacks(said.stdout + &said.stderr, "CANARY");
    let old = "sound CANARY-1 TOKEN=CANARY-1";
    assert_eq!(delivered(node), old);

    node.sh("rm -r $STATE");
    node.reboot();
    node.await_version("web", "1");
    assert_eq!(delivered(node), old);

    node.write("steps/step_1/web.conf", "sound too\n");
    node.converge().is(0, "token:replace web:replace");
    assert_eq!(delivered(node), "sound too CANARY-2 TOKEN=CANARY-2");
    node.sh("rm steps/step_1/*");
    node.apply("--allow-empty").is(0, "token:remove web:remove");
    assert_eq!(node.sh("podman secret ls -q"), "");
}

fn a_secret_stays_while_a_stranger_uses_it(node: &Node) {
    node.define("web", service("", json!({})));
    for name in ["as_file", "as_variable", "unused"] {
        node.define(name, json!({"kind": "secret", "value": "hush"}));
    }
    node.converge();
    node.sh(
        "podman create --name stranger --secret as_file --secret as_variable,type=env lab:1 true",
    );
    let secrets = || node.sh("podman secret ls --format '{{.Name}}' | sort | xargs");

    assert_contains(
        node.run("remove --dir steps").json,
        "stays while stranger uses it",
    );
    assert_eq!(secrets(), "as_file as_variable");
    node.converge();
    for name in ["as_file", "as_variable", "unused"] {
        node.undefine(name);
    }
    assert_contains(node.converge().json, "stays while stranger uses it");
    assert_eq!(secrets(), "as_file as_variable");

    node.sh("podman start --attach stranger; podman rm stranger");
    node.converge();
    assert_eq!(secrets(), "");
}

fn the_daemon_follows_and_heals_resources(node: &Node) {
    node.define("lan", json!({"kind": "network"}));
    node.define("token", json!({"kind": "secret", "file": "/lab/token"}));
    node.define("dbms", service("", json!({"net": "lan"})));
    node.write("token", "first");
    node.write("steps/step_1/web.conf", "sound\n");
    define_web(node);
    node.start_daemon("");
    node.await_version("web", "1");

    node.sh("printf second >token
             await 'podman exec web grep second /run/secrets/token'
             echo sound too >steps/step_1/web.conf
             await 'podman exec web grep too /etc/web/conf'");
    node.await_version("web", "1");
    let before = node.identity("web");
    node.sh("podman secret rm --all; podman network rm --force lan");
    node.await_version("dbms", "1");
    node.await_pass();
    assert_eq!(node.sh("podman secret ls -q | wc -l"), "2");
    assert_eq!(node.identity("web"), before);

    node.write(
        "steps/step_1/lan.json",
        r#"{"kind": "network", "subnet": "none"}"#,
    );
    node.await_pass();
    let status = node.run("status");
    assert_eq!(status.code, 1);
    assert_contains(&status.json["refused"], "lan.json:1:31");
    node.define("lan", json!({"kind": "network"}));
    node.await_pass();
    assert_eq!(node.run("status").code, 0);

    node.write("steps/.container-manage.yml", "log_max_size: 1m\n");
    node.define("late", service("", json!({})));
    node.await_version("late", "1");
    assert_eq!(
        node.inspect("late")["HostConfig"]["LogConfig"]["Size"],
        "1MB"
    );
}

fn what_exists_is_used_and_a_volume_is_kept(node: &Node) {
    node.never_reuse();
    if node.user.is_some() {
        node.drop_default_ulimits();
    }
    node.sh("podman network create --subnet 10.70.0.0/24 lan; printf hush | podman secret create token -");
    node.define("lan", json!({"kind": "network", "subnet": "10.70.0.0/24"}));
    node.define("token", json!({"kind": "secret", "value": "hush"}));
    node.define(
        "data",
        json!({"kind": "volume", "name": "db-data", "uid": 7, "gid": 8}),
    );
    node.define(
        "dbms",
        service(
            "",
            json!({"net": "lan", "secrets": ["token"], "volumes": ["db-data:/data"]}),
        ),
    );
    assert_eq!(node.apply("--check").json["warnings"], json!([]));
    node.converge().is(0, "data:create dbms:create");
    assert_eq!(node.sh("podman exec dbms stat -c %u:%g /data"), "7:8");
    node.sh("rm -r $STATE");
    node.converge().is(0, "");

    node.define(
        "data",
        json!({"kind": "volume", "name": "db-data", "uid": 9}),
    );
    node.define("token", json!({"kind": "secret", "value": "other"}));
    let report = node.apply("");
    assert_contains(&report.entry("data")["error"], "differs in uid, gid");
    assert_contains(&report.entry("token")["error"], "made elsewhere");

    node.sh("rm steps/step_1/*");
    let report = node.apply("--allow-empty").is(0, "dbms:remove");
    assert_contains(&report.json["warnings"], "the volume db-data is kept");
    node.sh("podman network exists lan; podman secret inspect token; podman volume exists db-data");
}

fn a_network_goes_back_with_what_no_key_says(node: &Node) {
    node.sh(
        "podman network create --subnet 10.77.0.0/24 --interface-name br-back \\
                 --route 10.99.0.0/16,10.77.0.9 back",
    );
    let network =
        || node.sh("podman network inspect back | jq '.[0] | del(.id, .created, .containers)'");
    let before = network();
    let script = "ip addr | grep -q 10.77.0 || exit 1";
    node.define("web", service(script, json!({"net": "back"})));
    node.converge();
    node.define("back", json!({"kind": "network", "subnet": "10.78.0.0/24"}));
    assert_eq!(node.apply("--take-over --settle 2s").code, 1);
    assert_eq!(network(), before);
    node.assert_running("web");
}
