//! Several stacks on one node.

use crate::harness::*;

pub const SCENARIOS: &[Scenario] = &[
    scenario!(a_copy_of_a_stack_touches_nothing_of_the_original).quick_on(Trixie),
    scenario!(a_stopped_service_keeps_its_port),
    scenario!(a_strangers_port_and_data_are_left_alone),
    scenario!(a_moved_directory_is_the_same_stack),
    scenario!(a_volume_is_shared_on_purpose_and_found_by_its_files_name),
    scenario!(one_runs_flags_cost_no_other_run_its_rollback),
    scenario!(each_stack_has_its_own_way_back),
    scenario!(a_service_and_a_volume_may_have_one_name),
    scenario!(a_directory_remembers_how_it_was_applied),
    scenario!(a_directory_above_stacks_applies_each_as_before),
    scenario!(a_file_that_moves_between_stacks_keeps_its_container_whichever_is_applied_first),
    scenario!(a_file_brings_its_data_to_a_new_stack),
    scenario!(a_stacks_rollback_leaves_out_what_an_entry_did_in_another),
    scenario!(only_a_new_quadlet_directory_is_plain).only_on(Trixie),
    scenario!(ten_generations_hold_a_file_once),
    scenario!(a_rollback_on_a_full_disk_is_held_against_the_daemon),
    scenario!(a_renamed_stack_goes_back_and_names_what_it_has_left_behind),
    scenario!(inline_definitions_and_a_directory_remove_nothing_of_each_other),
    scenario!(a_service_stays_on_its_volume_when_the_file_that_names_that_goes),
    scenario!(a_service_keeps_its_password_when_the_file_that_names_that_goes),
    scenario!(a_pod_a_volume_claim_and_a_socket_are_held_however_they_are_written).only_on(Trixie),
    scenario!(a_strangers_pod_and_container_outlast_a_quadlet_unit_of_their_names).only_on(Trixie),
    scenario!(a_service_that_moves_away_from_its_secrets_file_gets_no_other_password),
];

fn apply(node: &Node, stack: &str, flags: &str) -> Report {
    node.run(&format!("apply steps/{stack} --settle 100ms {flags}"))
}

fn assert_refused(report: &Report, name: &str, holder: &str) {
    assert_eq!(report.code, 1, "{}", report.json);
    assert_eq!(report.entry(name)["action"], "conflict");
    assert_contains(&report.entry(name)["reason"], holder);
}

fn define_shop(node: &Node, stack: &str) {
    node.define(&format!("{stack}/data"), json!({"kind": "volume"}));
    let mounts = json!({"volumes": ["data:/data"]});
    node.define(&format!("{stack}/sql"), version(1, mounts));
}

fn a_copy_of_a_stack_touches_nothing_of_the_original(node: &Node) {
    define_shop(node, "shop");
    assert_eq!(apply(node, "shop", "").code, 0);
    node.sh("podman exec sql touch /data/orders; cp -r steps/shop steps/staging");
    let wipe = json!({"action": "exec", "command": ["sql", "rm", "/data/orders"]});
    node.define("staging/wipe", wipe);
    let before = node.identity("sql");
    for flags in ["--check", "--keep-going", "--flavor plain --keep-going"] {
        assert_refused(&apply(node, "staging", flags), "data", "/lab/steps/shop");
    }
    let report = apply(node, "staging", "--only wipe");
    assert_refused(&report, "wipe", "/lab/steps/shop");

    // Nor does it take the original's containers for its own orphans.
    node.define("blog/web", version(1, json!({})));
    assert_eq!(apply(node, "blog", "--config-id tripleo").code, 0);
    node.sh("podman exec sql test -e /data/orders; rm steps/staging/wipe.*");
    apply(node, "staging", "--take-over").is(0, "");
    assert_refused(&apply(node, "shop", ""), "data", "/lab/steps/staging");
    assert_eq!(node.identity("sql"), before);
}

fn a_stopped_service_keeps_its_port(node: &Node) {
    let published = |port| version(1, json!({"net": "bridge", "ports": [port]}));
    node.define("shop/front", published("8080:80"));
    assert_eq!(apply(node, "shop", "").code, 0);
    node.run("stop front");
    node.define("blog/site", published("127.0.0.1:8080:80"));
    assert_refused(&apply(node, "blog", ""), "site", "port 8080/tcp");
    node.define("blog/site", version(1, json!({"sockets": ["8080"]})));
    assert_refused(&apply(node, "blog", ""), "site", "port 8080/tcp");
    node.sh("fails podman container exists site");

    node.define("blog/site", published("8080:80"));
    node.run("remove front");
    apply(node, "blog", "").is(0, "site:create");
}

fn a_strangers_port_and_data_are_left_alone(node: &Node) {
    node.sh("podman run -d --name old-db --stop-timeout 0 -p 8080:80 -v data:/data localhost/lab:1 sleep 999");
    define_shop(node, "shop");
    assert_refused(&apply(node, "shop", ""), "sql", "old-db");
    node.define(
        "blog/site",
        version(1, json!({"net": "bridge", "ports": ["8080:80"]})),
    );
    assert_refused(&apply(node, "blog", ""), "site", "old-db");

    node.sh("podman stop old-db");
    apply(node, "shop", "").is(0, "sql:create");
}

fn a_moved_directory_is_the_same_stack(node: &Node) {
    define_shop(node, "shop");
    let secret = |value| json!({"kind": "secret", "value": value});
    node.define("shop/pw", secret("first"));
    node.define("shop/seed", job("echo ran >>/lab/runs", json!({})));
    assert_eq!(apply(node, "shop", "--flavor plain").code, 0);
    let before = node.identity("sql");

    node.sh("mv steps/shop steps/store");
    node.define("staging/data", json!({"kind": "volume"}));
    node.define(
        "staging/sql",
        version(2, json!({"volumes": ["data:/data"]})),
    );
    assert_refused(
        &apply(node, "staging", "--flavor plain"),
        "data",
        "steps/shop",
    );
    apply(node, "store", "").is(0, "");
    node.sh("ln -s store steps/current");
    apply(node, "current", "--flavor plain").is(0, "");
    assert_eq!(node.run("rollback --dir steps/current").code, 1);
    apply(node, "store", "").is(0, "");
    assert_eq!(node.identity("sql"), before);
    assert_eq!(node.sh("cat runs"), "ran");
    node.define("store/pw", secret("second"));
    apply(node, "store", "--flavor plain").is(0, "pw:replace");
    assert_eq!(
        node.run("stop --dir steps/store").entry("sql")["action"],
        "stop"
    );
}

fn a_volume_is_shared_on_purpose_and_found_by_its_files_name(node: &Node) {
    node.sh("podman volume prune --force");
    let shared = json!({"kind": "volume", "name": "data", "external": true});
    node.define("backup/source", shared);
    node.define(
        "backup/reader",
        version(1, json!({"volumes": ["source:/from"]})),
    );
    assert_refused(&apply(node, "backup", ""), "source", "external");

    define_shop(node, "shop");
    assert_eq!(apply(node, "shop", "").code, 0);
    apply(node, "backup", "").is(0, "reader:create");
    apply(node, "backup", "").is(0, "");
    node.sh("podman exec sql touch /data/orders; podman exec reader test -e /from/orders");

    node.define("shop/data", json!({"kind": "volume", "name": "empty"}));
    assert_refused(
        &apply(node, "shop", ""),
        "sql",
        "its data is in the volume data",
    );
}

fn one_runs_flags_cost_no_other_run_its_rollback(node: &Node) {
    node.define("step_1/web", version(1, json!({})));
    node.define("step_2/side", version(1, json!({"net": "container:web"})));
    node.converge();
    apply(node, "step_2", "--no-rollback").is(0, "");
    node.define("step_1/web", version(2, json!({"command": ["false"]})));
    assert_eq!(apply(node, "step_1", "").code, 1);
    assert_eq!(node.version_of("web"), "1");
}

fn each_stack_has_its_own_way_back(node: &Node) {
    let deploy = |stack: &str, name: &str, number, round: u32| {
        let more = json!({"environment": {"ROUND": round}});
        node.define(&format!("{stack}/{name}"), version(number, more));
        assert_eq!(apply(node, stack, "--keep-generations 2").code, 0);
    };
    deploy("shop", "front", 1, 0);
    deploy("shop", "front", 2, 0);
    for round in 0..4 {
        deploy("blog", "site", 1, round);
    }
    let numbers = |flags: &str| {
        node.sh(&format!(
            "container-manage generations --json {flags} | jq -c '[.generations[].number]'"
        ))
    };
    assert_eq!(numbers(""), "[1,2,5,6]");
    assert_eq!(numbers("--stack shop"), "[1,2]");
    let names =
        "container-manage history --json --dir steps/blog | jq -c '[.history[].name] | unique'";
    assert_eq!(node.sh(names), r#"["site"]"#);

    node.sh("mv steps/shop steps/store");
    apply(node, "store", "").is(0, "");
    node.run("rollback --dir steps/store")
        .is(0, "front:replace");
    assert_eq!(node.version_of("front"), "1");
    node.write(
        "task",
        r#"{"state": "rolled_back", "config_dir": "/lab/steps/blog"}"#,
    );
    node.sh("container-manage module task");
    assert_eq!(node.sh("podman exec site sh -c 'echo $ROUND'"), "2");
    assert_eq!(node.version_of("front"), "1");
    assert_contains(
        node.run("rollback --stack tripleo").json,
        "give the directory",
    );

    node.sh("systemctl stop tripleo_site");
    assert_eq!(
        node.run("status steps").entry("site")["problem"],
        "it is not running"
    );
}

fn a_service_and_a_volume_may_have_one_name(node: &Node) {
    node.define("step_1/sql", json!({"kind": "volume"}));
    for number in [1, 2] {
        node.define(
            "step_2/sql",
            version(number, json!({"volumes": ["sql:/data"]})),
        );
        node.converge();
    }
    node.run("rollback sql").is(0, "sql:replace");
}

fn a_directory_remembers_how_it_was_applied(node: &Node) {
    node.define("nova/agent", version(1, json!({})));
    node.define("nova/init", job("echo ran >>/lab/runs", json!({})));
    node.write("steps/nova/polling.yaml", "sources: []");
    let arguments = json!({
        "flavor": "edpm",
        "compat": true,
        "config_dir": "/lab/steps/nova",
        "config_id": "compute",
        "config_patterns": "*.json",
    });
    node.write("task", &arguments.to_string());
    node.sh("container-manage module task");
    assert_eq!(node.run("status steps/nova").code, 0);
    apply(node, "nova", "--override agent.command=false").is(1, "agent:replace:rolled_back");
    apply(node, "nova", "--override agent.image=localhost/lab:2").is(0, "agent:replace");
    assert_eq!(node.sh("cat runs"), "ran");

    node.define("shop/front", version(1, json!({"healthcheck": "true"})));
    apply(node, "shop", "--flavor plain --healthcheck-disabled").is(0, "front:create");
    apply(node, "shop", "").is(0, "");
    apply(node, "shop", "--flavor plain").is(0, "front:replace");
}

fn a_directory_above_stacks_applies_each_as_before(node: &Node) {
    let define = |agent, others| {
        node.define("all/nova/agent", version(agent, json!({})));
        node.define("all/shop/step_1/sql", version(others, json!({})));
        node.define("all/shop/step_2/front", version(others, json!({})));
    };
    define(1, 1);
    node.write("steps/all/nova/polling.yaml", "sources: []");
    node.write("steps/all/shop/.container-manage.yml", "flavor: plain");
    node.define("all/never/idle", version(1, json!({})));
    let arguments = json!({
        "flavor": "edpm",
        "compat": true,
        "config_dir": "/lab/steps/all/nova",
        "config_id": "compute",
        "config_patterns": "*.json",
    });
    node.write("task", &arguments.to_string());
    node.sh("container-manage module task");
    assert_eq!(apply(node, "all/shop", "").code, 0);
    node.define("all/blog/site", version(1, json!({})));
    node.write("steps/all/blog/.container-manage.yml", "flavor: plain");
    assert_eq!(apply(node, "all/blog", "--config-id news").code, 0);
    let report = apply(node, "all", "").is(0, "");
    assert_eq!(report.entry("agent")["config_id"], "compute");
    assert_eq!(report.entry("front")["config_id"], "shop_step2");
    assert_eq!(report.entry("site")["config_id"], "news");

    define(2, 2);
    let report = apply(node, "all", "--check");
    assert_contains(&report.json["summary"], "3 to replace");
    assert!(report.json["plan_id"].is_null());
    assert_eq!(apply(node, "all", "--expect 0123456789abcdef").code, 2);
    node.write("steps/all/shop/step_2/bad.yml", "imag: a");
    apply(node, "all", "").is(2, "");
    node.sh("rm steps/all/shop/step_2/bad.yml");
    assert_eq!(node.version_of("agent"), "1");

    // One stack's failure does not hold back the next.
    node.define("all/nova/agent", version(2, json!({"command": "false"})));
    let report = apply(node, "all", "--settle 2s");
    assert_eq!(report.code, 1);
    assert_eq!(report.entry("agent")["result"], "rolled_back");
    assert_eq!(node.version_of("front"), "2");
    define(2, 2);
    apply(node, "all", "").is(0, "agent:replace");
    assert_eq!(node.run("status steps/all").code, 0);
    node.sh("fails podman container exists idle");
    assert_contains(
        node.sh("container-manage apply steps/all 2>&1"),
        "all/never",
    );

    // A tree is applied whole.
    node.define("all/shop/step_0/cache", version(1, json!({})));
    assert_eq!(node.run("status steps/all").code, 3);
    apply(node, "all", "").is(0, "cache:create");
}

fn a_file_that_moves_between_stacks_keeps_its_container_whichever_is_applied_first(node: &Node) {
    node.define("all/a/sql", version(1, json!({"volumes": ["/data"]})));
    node.define("all/a/front", version(1, json!({})));
    node.define("all/b/site", version(1, json!({})));
    for stack in ["all/a", "all/b"] {
        assert_eq!(apply(node, stack, "--flavor plain").code, 0);
    }
    let before = node.identity("sql");
    node.sh("mv steps/all/a/sql.* steps/all/b");
    assert_contains(
        &apply(node, "all/a", "").is(0, "").json["warnings"],
        "sql is kept for",
    );
    node.define("all/b/site", version(2, json!({"command": "false"})));
    assert_eq!(apply(node, "all", "--atomic --settle 2s").code, 1);
    assert_eq!(node.identity("sql"), before);
    node.define("all/b/site", version(1, json!({})));
    apply(node, "all", "").is(0, "");
    node.sh("mv steps/all/b/sql.* steps/all/a");
    apply(node, "all", "").is(0, "");
    assert_eq!(node.identity("sql"), before);
    node.sh("rm steps/all/a/sql.*");
    apply(node, "all", "").is(0, "sql:remove");
}

fn a_file_brings_its_data_to_a_new_stack(node: &Node) {
    node.define("a/sql", version(1, json!({"volumes": ["/data"]})));
    node.define("a/front", version(1, json!({})));
    assert_eq!(apply(node, "a", "--flavor plain").code, 0);
    node.sh("podman exec sql touch /data/orders; mkdir steps/b; mv steps/a/sql.* steps/b");
    apply(node, "a", "").is(0, "sql:remove");
    apply(node, "b", "--flavor plain").is(0, "sql:create");
    node.sh("podman exec sql test -e /data/orders");
}

fn a_stacks_rollback_leaves_out_what_an_entry_did_in_another(node: &Node) {
    for number in [1, 2] {
        node.define("all/a/front", version(number, json!({})));
        assert_eq!(apply(node, "all/a", "--flavor plain").code, 0);
    }
    for name in ["sql", "site"] {
        node.define(&format!("all/b/{name}"), version(1, json!({})));
        assert_eq!(apply(node, "all/b", "--flavor plain").code, 0);
    }
    node.sh("mv steps/all/b/sql.* steps/all/a");
    apply(node, "all", "").is(0, "");
    let before = node.identity("sql site");
    node.run("rollback --dir steps/all/a")
        .is(0, "front:replace");
    assert_eq!(node.identity("sql site"), before);
}

fn only_a_new_quadlet_directory_is_plain(node: &Node) {
    node.enable_quadlet();
    let config_id = |report: Report, name| report.entry(name)["config_id"].clone();
    node.write("steps/shop/front.container", &quadlet("front", ""));
    let report = apply(node, "shop", "").is(0, "front:create");
    assert_eq!(config_id(report, "front"), "shop");

    node.write("steps/blog/site.container", &quadlet("site", ""));
    apply(node, "blog", "--flavor tripleo").is(0, "site:create");
    let before = node.sh("podman ps -q");
    assert_eq!(
        config_id(apply(node, "blog", "").is(0, ""), "site"),
        "tripleo"
    );
    // Neither a file of options nor a module call remembers any other flag.
    node.write("steps/blog/.container-manage.yml", "concurrency: 2");
    assert_eq!(
        config_id(apply(node, "blog", "").is(0, ""), "site"),
        "tripleo"
    );
    for (stack, expected) in [("blog", "tripleo"), ("shop", "shop")] {
        let arguments = json!({"config_dir": format!("/lab/steps/{stack}")});
        node.write("task", &arguments.to_string());
        let said = node.sh("container-manage module task | jq -r .containers[0].config_id");
        assert_eq!(said, expected);
    }
    assert_eq!(node.sh("podman ps -q"), before);
}

fn ten_generations_hold_a_file_once(node: &Node) {
    node.sh("head -c 450000 /dev/urandom >big");
    for round in 0..11 {
        let more =
            json!({"files": {"/big": {"source": "/lab/big"}}, "environment": {"ROUND": round}});
        node.define("web", version(1, more));
        node.converge();
    }
    let kilobytes: u32 = node.sh("du -sk $STATE | cut -f1").parse().unwrap();
    assert!(kilobytes < 2000, "{kilobytes}");
    node.sh("mv big was; echo small >big");
    node.converge();
    node.run("rollback").is(0, "web:replace");
    node.sh("podman exec web cmp /big /lab/was");
}

fn a_rollback_on_a_full_disk_is_held_against_the_daemon(node: &Node) {
    for number in [1, 2] {
        node.define("web", version(number, json!({})));
        node.converge();
    }
    node.fill_disk("$STATE");
    node.run("rollback").is(0, "web:replace");
    assert_eq!(node.holds(), "web:reverted");

    node.sh("rm -f $STATE/reserve; fails cp /dev/zero $STATE/more");
    assert_contains(node.run("rollback --to 2").json, "make room");
    assert_eq!(node.version_of("web"), "1");
}

fn a_renamed_stack_goes_back_and_names_what_it_has_left_behind(node: &Node) {
    node.define("blog/site", version(1, json!({})));
    assert_eq!(apply(node, "blog", "").code, 0);
    node.define("shop/spare", version(1, json!({})));
    for number in [1, 2] {
        node.define("shop/front", version(number, json!({})));
        assert_eq!(apply(node, "shop", "--flavor plain").code, 0);
        if number == 1 {
            assert_contains(
                node.run("rollback --stack shop").json,
                "no earlier generation",
            );
        }
    }
    node.sh("mv steps/shop steps/store; rm steps/store/spare.*");
    let report = apply(node, "store", "").is(0, "");
    assert_contains(&report.json["warnings"], "spare is kept");

    node.run("rollback --stack store").is(0, "front:replace");
    assert_eq!(node.version_of("front"), "1");
    node.assert_running("spare site");
    apply(node, "store", "").is(0, "front:replace");
}

fn inline_definitions_and_a_directory_remove_nothing_of_each_other(node: &Node) {
    let arguments = json!({"config_id": "shop", "flavor": "plain", "containers": {"inline": service("", json!({}))}});
    node.write("arguments.json", &arguments.to_string());
    node.write("shop/filed.json", &service("", json!({})).to_string());
    let apply = "apply shop --flavor plain --config-id shop";
    node.run(apply).is(0, "filed:create");
    node.sh("container-manage module arguments.json");
    node.run(apply).is(0, "");
    node.assert_running("filed inline");
}

fn a_service_stays_on_its_volume_when_the_file_that_names_that_goes(node: &Node) {
    node.define("store", json!({"kind": "volume", "name": "shop_store"}));
    node.define("dbms", version(1, json!({"volumes": ["store:/data"]})));
    node.converge();
    node.sh("podman exec dbms touch /data/row");
    node.undefine("store");
    for number in [1, 2] {
        node.define("dbms", version(number, json!({"volumes": ["store:/data"]})));
        let report = node.apply("").is(1, "dbms:conflict:failed");
        assert_contains(
            &report.entry("dbms")["error"],
            "it uses the volume shop_store",
        );
    }
    node.define("dbms", version(2, json!({"volumes": ["shop_store:/data"]})));
    node.converge().is(0, "dbms:replace");
    node.sh("podman exec dbms test -e /data/row");
}

fn a_service_keeps_its_password_when_the_file_that_names_that_goes(node: &Node) {
    node.define(
        "pw",
        json!({"kind": "secret", "name": "shop_pw", "value": "of-the-shop"}),
    );
    node.define("dbms", version(1, json!({"secrets": ["pw"]})));
    node.converge();
    node.sh("echo another | podman secret create pw -");
    node.undefine("pw");
    node.apply("").is(1, "dbms:conflict:failed");
    assert_eq!(
        node.sh("podman exec dbms cat /run/secrets/pw"),
        "of-the-shop"
    );
}

fn a_pod_a_volume_claim_and_a_socket_are_held_however_they_are_written(node: &Node) {
    node.enable_quadlet();
    node.write("live/live.pod", "[Pod]\nPodName=shared\nNetwork=none\n");
    node.write(
        "live/web.container",
        &quadlet("web", "Pod=live.pod").replace("Network=host\n", ""),
    );
    node.write("live/store.volume", "[Volume]\nVolumeName=store\n");
    node.write(
        "other/api.json",
        &version(1, json!({"sockets": ["/run/x.sock"]})).to_string(),
    );
    for stack in ["live", "other --flavor plain"] {
        assert_eq!(node.run(&format!("apply {stack}")).code, 0);
    }
    let before = node.identity("web api");
    let refused = |stack: &str, entry: &str, claim: &str| {
        let report = node.run(&format!("apply {stack}"));
        assert_contains(
            &report.entry(entry)["error"],
            &format!("{claim} belongs to"),
        );
    };
    node.write("pod/test.pod", "[Pod]\nPodName=shared\n");
    refused("pod", "test-pod", "the pod shared");
    node.write("kube/test.kube", "[Kube]\nYaml=objects.yaml\n");
    for (kind, name, claim) in [
        ("Pod", "shared", "the pod shared"),
        ("PersistentVolumeClaim", "store", "the volume store"),
    ] {
        node.write(
            "kube/objects.yaml",
            &format!("kind: ConfigMap\n---\nkind: {kind}\nmetadata: {{name: {name}}}\n"),
        );
        refused("kube --quadlet", "test", claim);
    }
    node.write(
        "socket/late.json",
        &version(1, json!({"sockets": ["/var/run//x.sock"]})).to_string(),
    );
    refused("socket --flavor plain", "late", "the socket /run/x.sock");
    assert_eq!(node.identity("web api"), before);
}

fn a_strangers_pod_and_container_outlast_a_quadlet_unit_of_their_names(node: &Node) {
    node.enable_quadlet();
    node.sh("podman pod create --name shared --infra=false
             podman create --pod shared --name guest --network none localhost/lab:1 true");
    node.write("pod/test.pod", "[Pod]\nPodName=shared\n");
    let report = node.run("apply pod").is(1, "test-pod:conflict:failed");
    assert_contains(
        &report.entry("test-pod")["error"],
        "the pod shared is in use by guest",
    );
    node.sh("podman pod rm shared");

    node.define_quadlet("web.container", &quadlet("web", ""));
    node.converge();
    node.sh("container-manage stop web
             podman create --name web --network none localhost/lab:1 true");
    let before = node.id_of("web");
    for verb in ["start", "restart"] {
        node.run(&format!("{verb} web"))
            .is(1, "web:conflict:failed");
    }
    assert_eq!(node.id_of("web"), before);
}

fn a_service_that_moves_away_from_its_secrets_file_gets_no_other_password(node: &Node) {
    let write =
        |path: &str, definition: Json| node.write(&format!("{path}.json"), &definition.to_string());
    write(
        "shop/pw",
        json!({"kind": "secret", "name": "shop_pw", "value": "of-the-shop"}),
    );
    write("shop/dbms", version(1, json!({"secrets": ["pw"]})));
    write("blog/pw", json!({"kind": "secret", "value": "of-the-blog"}));
    node.sh("container-manage apply shop --flavor plain
             container-manage apply blog --flavor plain
             mv shop/dbms.json blog");
    node.run("apply blog").is(1, "dbms:conflict:failed");
    assert_eq!(
        node.sh("podman exec dbms cat /run/secrets/pw"),
        "of-the-shop"
    );
}
