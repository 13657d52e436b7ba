//! What is seen and told with nobody at the terminal: crashes, alerts, and newer images.

use super::pulls::REGISTRIES;
use crate::harness::*;

pub const SCENARIOS: &[Scenario] = &[
    scenario!(one_daemon_serves_three_stacks_and_follows_a_tag).root_only(),
    scenario!(a_slow_crash_loop_is_a_problem_and_is_in_the_history),
    scenario!(a_slow_alert_delays_nothing_and_gets_its_words_as_they_are),
    scenario!(a_service_comes_back_with_its_mount).root_only(),
    scenario!(logs_span_versions_and_services_and_mask_their_values).quick_on(Bookworm),
];

/// Pushes an image whose `/version` says this as the tag that is followed, and keeps no copy.
fn publish(node: &Node, version: &str) {
    node.sh(&format!(
        "podman run --name made --net none localhost/lab:1 sh -c 'echo {version} >/version'
         podman commit -q made localhost/made
         podman push -q localhost/made localhost:5000/app:stable
         podman rm made; podman rmi localhost/made"
    ));
}

fn one_daemon_serves_three_stacks_and_follows_a_tag(node: &Node) {
    node.never_reuse();
    node.sh(REGISTRIES);
    publish(node, "first");
    let shop = service(
        "grep -v bad /version || { sleep 1; exit 1; }",
        json!({"image": "localhost:5000/app:stable"}),
    );
    node.write("shop/shop.json", &shop.to_string());
    let first = json!({"image": "localhost:5000/app:stable", "start_order": -1});
    node.write(
        "shop/migrate.json",
        &job("cat /version >>/lab/migrated", first).to_string(),
    );
    node.alert_in(
        "shop",
        "flavor: plain\nfollow: '*:*:0/2'\nmin_age: 8s\nprobation: 3s",
    );
    node.write("blog/blog.json", &version(1, json!({})).to_string());
    node.write("wiki/wiki.json", &version(1, json!({})).to_string());
    node.sh("container-manage apply shop
             container-manage apply blog --flavor plain --alert \"sh -c 'cat >>/lab/alerts'\"
             container-manage apply wiki --flavor edpm --config-id wiki");
    node.write("half/picked.json", &version(1, json!({})).to_string());
    node.write(
        "half/wipe.json",
        &job("touch /lab/wiped", json!({})).to_string(),
    );
    node.sh("container-manage apply half --flavor plain --only picked");
    node.start_daemon_on("", "");
    let await_version = |name: &str, version: &str| {
        node.sh(&format!("await 'test $(podman exec {name} cat /version) = {version} && ! podman container exists {name}.cm-old'"));
    };

    // One stack's broken file holds no other back.
    node.write("blog/blog.json", "{");
    node.write("wiki/wiki.json", &version(2, json!({})).to_string());
    await_version("wiki", "2");
    node.sh("systemctl is-active edpm_wiki; await grep files_refused alerts");
    node.write("blog/blog.json", &version(2, json!({})).to_string());
    await_version("blog", "2");
    node.sh("await grep recovered alerts");

    publish(node, "bad");
    node.sh("published=$(date +%s)
             await grep rolled_back alerts
             test $(date +%s) -ge $((published + 8))");
    await_version("shop", "first");
    node.sh(
        "asked() { journalctl -u container-manage | grep -c pulling; }
             then=$(asked); await 'test $(asked) -ge $((then + 3))'",
    );
    publish(node, "second");
    await_version("shop", "second");
    assert_eq!(
        node.alerts(),
        "files_refused:blog: recovered:blog: rolled_back:shop:shop"
    );
    node.sh("test ! -e wiped; container-manage logs --dir shop");
    assert_eq!(node.sh("xargs <migrated"), "first bad second");
    assert_eq!(
        node.sh("container-manage history shop | grep -c rolled_back"),
        "1"
    );
}

fn a_slow_crash_loop_is_a_problem_and_is_in_the_history(node: &Node) {
    node.alert_in("steps", "");
    node.define("app", service("sleep 13; exit 1", json!({})));
    node.converge();
    node.start_daemon("");
    node.sh("AWAIT_SECONDS=120; await 'test $(systemctl show -P NRestarts tripleo_app) -ge 3'
             await 'container-manage status --json | jq -e \".containers[0].uptime_seconds | . > 10\"'");
    assert_eq!(
        node.run("status").entry("app")["problem"],
        "it keeps restarting"
    );
    assert_contains(
        node.sh("container-manage history app"),
        "crashed  it exited",
    );
    assert_eq!(node.alerts(), "down:steps:app");
}

fn a_slow_alert_delays_nothing_and_gets_its_words_as_they_are(node: &Node) {
    let script =
        r#"cat >>/lab/alerts; echo "$0" >/lab/word; until [ -e /lab/go ]; do sleep 0.1; done"#;
    let options = json!({"alert": ["sh", "-c", script, "-${HOME} $$ %n 'é'"]});
    node.write("steps/.container-manage.json", &options.to_string());
    node.define("seed", job("exit 1", json!({})));
    node.apply("").is(1, "seed:run:failed");
    node.apply("").is(1, "seed:run:failed");
    assert_eq!(
        node.sh("await test -s word; cat word"),
        "-${HOME} $$ %n 'é'"
    );
    node.write("go", "");
    assert_eq!(node.alerts(), "job_failed:steps:seed");
}

fn a_service_comes_back_with_its_mount(node: &Node) {
    node.never_reuse();
    node.sh("mkdir -p /data disk
             printf '[Mount]\\nWhat=/lab/disk\\nWhere=/data\\nType=none\\nOptions=bind\\n' >$UNITS/data.mount");
    for name in ["web", "resting"] {
        node.define(name, version(1, json!({"volumes": ["/data:/data"]})));
    }
    node.converge();
    node.start_daemon("");
    node.sh("systemctl stop tripleo_resting; systemctl stop data.mount");
    node.await_pass();
    assert_eq!(node.holds(), "resting:unit_stopped web:mount_stopped");
    node.start_daemon("");
    node.sh("fails systemctl is-active tripleo_web; systemctl start data.mount");
    node.await_version("web", "1");
    assert_eq!(node.holds(), "resting:unit_stopped");
}

fn logs_span_versions_and_services_and_mask_their_values(node: &Node) {
    let app = |script: &str, password: &str| {
        service(
            script,
            json!({"environment": {"PW": password}, "log_driver": "journald"}),
        )
    };
    node.define("app", app("echo first $PW", "hunter2first"));
    node.define("web", service("echo serving", json!({})));
    node.converge();
    node.define("app", app("echo doomed $PW; exit 1", "hunter2second"));
    node.apply("").is(1, "app:replace:rolled_back");
    node.as_root().sh("journalctl --sync");
    let all = node.sh("container-manage logs --dir steps");
    for line in ["app | first ", "app | doomed ", "web | serving"] {
        assert_contains(&all, line);
    }
    assert_lacks(all, "hunter2");
    assert_eq!(
        node.sh("container-manage logs app --tail 1 | cut -d' ' -f1"),
        "first"
    );
}
