//! The commands that look after a whole stack.

use crate::harness::*;

pub const SCENARIOS: &[Scenario] = &[
    scenario!(a_stack_stops_and_starts_in_order_and_can_stay_down).quick_on(Trixie),
    scenario!(logs_come_from_either_driver).quick_on(Bookworm),
    scenario!(ports_come_back_after_a_firewall_reload).root_only(),
    scenario!(status_shows_one_stack_and_what_could_not_be_made),
    scenario!(a_log_file_is_bounded_or_pointed_out),
    scenario!(a_plain_stack_leaves_another_programs_unit_alone),
];

fn a_stack_stops_and_starts_in_order_and_can_stay_down(node: &Node) {
    let noting = |name: &str, more: Json| {
        service(
            &format!(
                "trap 'rm -f /lab/{name}; echo -{name} >>/lab/order; exit 0' TERM; echo +{name} >>/lab/order; sleep 1; touch /lab/{name}"
            ),
            more,
        )
    };
    node.define("store", noting("store", json!({"healthcheck": {"test": "test -e /lab/store", "interval": 1, "start_period": 60}})));
    node.define(
        "app",
        noting(
            "app",
            json!({"after": [{"name": "store", "when": "healthy"}]}),
        ),
    );
    node.define("step_2/edge", noting("edge", json!({})));
    node.converge();
    node.write("other/lone.json", &service("", json!({})).to_string());
    node.run("apply other").is(0, "lone:create");
    let order = || node.sh("xargs <order; rm order");
    order();

    // The files are not needed.
    node.write("steps/step_1/broken.json", "{");
    node.run("stop --dir steps")
        .is(0, "app:stop edge:stop store:stop");
    assert_eq!(order(), "-edge -app -store");
    node.run("start edge app store")
        .is(0, "app:start edge:start store:start");
    assert_eq!(order(), "+store +app +edge");
    node.undefine("broken");
    assert_contains(
        &node.run("stop --dir stepz").json["errors"],
        "nothing has been applied from",
    );

    assert_eq!(node.run("stop --persist --dir steps").code, 0);
    order();
    node.reboot();
    node.await_version("lone", "1");
    assert_contains(
        &node.converge().is(0, "").json["warnings"],
        "stop --persist",
    );
    assert_eq!(node.holds(), "app:kept_down edge:kept_down store:kept_down");
    node.sh("test ! -e order");
    node.run("start --all")
        .is(0, "app:start edge:start store:start");
    node.assert_only("app edge lone store", "app edge lone store");
    assert_eq!(node.holds(), "");
}

fn logs_come_from_either_driver(node: &Node) {
    let script = r"echo one; printf 'two\033[2J\n'; until [ -e /lab/go ]; do sleep 0.1; done; echo three >&2";
    for driver in ["journald", "k8s-file"] {
        node.sh("rm -f go");
        node.define(driver, service(script, json!({"log_driver": driver})));
        node.converge();
        let logs = format!("container-manage logs {driver}");
        node.sh(&format!("await '{logs} | grep two'"));
        assert_eq!(node.sh(&format!("{logs} --since 1h")), "one\ntwo\\u{1b}[2J");
        assert_eq!(node.sh(&format!("{logs} --since 2199-01-01T00:00:00Z")), "");
        node.sh(&format!(
            "await 'test -z \"$({logs} --since 2s)\"'
             {logs} --follow >followed 2>&1 &
             await grep two followed; touch go; await grep three followed; kill $!"
        ));
        assert_eq!(node.sh(&format!("{logs} --tail 1")), "three");
    }
    assert_contains(
        node.attempt("container-manage logs journal").stderr,
        "did you mean `journald`",
    );
}

fn ports_come_back_after_a_firewall_reload(node: &Node) {
    node.never_reuse();
    node.define(
        "web",
        service("httpd -h /", json!({"net": "bridge", "ports": ["8080:80"]})),
    );
    node.define("other", service("", json!({})));
    node.converge();
    let before = node.identity("web");
    let fetch = "curl -fs --max-time 2 http://127.0.0.1:8080/version";
    node.sh(&format!("await {fetch}; nft flush ruleset; fails {fetch}"));
    node.run("reconnect --all").is(0, "web:reconnect");
    node.sh(&format!("await {fetch}"));
    assert_eq!(node.identity("web"), before);
}

fn status_shows_one_stack_and_what_could_not_be_made(node: &Node) {
    node.write("other/lone.json", &service("", json!({})).to_string());
    node.run("apply other").is(0, "lone:create");
    node.define("dbms", service("", json!({"volumes": ["/missing:/data"]})));
    node.define("app", service("", json!({"after": ["dbms"]})));
    let plan = node.sh("container-manage apply steps --check");
    let (overview, _) = plan.split_once("\n\n").unwrap();
    assert_eq!(
        overview,
        "tripleo_step1\n  create       dbms: it is new\n  create       app: it is new"
    );

    assert_contains(
        node.attempt("container-manage apply steps").stdout,
        "skipped      app",
    );
    let status = node.attempt("container-manage status");
    assert_eq!(status.code, 1);
    assert_contains(&status.stdout, "/missing does not exist");
    assert_contains(&status.stdout, "skipped: dbms did not succeed");
    assert_lacks(node.attempt("container-manage status steps").stdout, "lone");
    assert_lacks(node.sh("container-manage status other"), "dbms");

    node.define("dbms", service("", json!({"image": "localhost/absent:1"})));
    for _ in 0..2 {
        node.apply("--pull-retries 0");
    }
    let status = node.run("status");
    assert_eq!(status.entry("dbms")["undone"]["why"], "pull_failed");
    assert_eq!(status.entry("dbms")["undone"]["attempts"], 2);
    node.run("remove --dir steps");
    assert_eq!(node.run("status").code, 0);
}

fn a_log_file_is_bounded_or_pointed_out(node: &Node) {
    node.define("quiet", service("", json!({})));
    node.converge();
    node.sh("truncate --size 2G $LOGS/quiet.log");
    assert_contains(
        node.sh("container-manage status"),
        "its log file is over 2 GB",
    );

    node.define("chatty", job("seq 100000", json!({})));
    let report = node.apply("--log-max-size 50k").is(0, "chatty:run");
    assert_contains(&report.json["warnings"], "from its next replacement");
    node.sh("test $(stat -c %s $LOGS/chatty.log) -le 50000");
    assert_eq!(node.sh("container-manage logs chatty --tail 1"), "100000");
}

fn a_plain_stack_leaves_another_programs_unit_alone(node: &Node) {
    node.never_reuse();
    node.write("shop/.container-manage.yml", "flavor: plain\n");
    node.write("shop/web.json", &service("", json!({})).to_string());
    node.sh("mkdir -p $UNITS; printf '[Service]\\nExecStart=/bin/true\\n' >$UNITS/container-web.service");
    node.run("apply shop").is(1, "web:conflict:failed");
    node.run("apply shop --take-over").is(0, "web:create");
    let labels = node.inspect("web")["Config"]["Labels"].take();
    assert_eq!(labels["managed_by"], "container-manage");
    assert_eq!(labels["config_id"], "shop");
    node.sh("systemctl is-active container-web");
    assert_eq!(node.run("status shop").code, 0);
}
