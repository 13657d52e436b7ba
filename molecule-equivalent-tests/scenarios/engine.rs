//! Podman's own behaviour: its images, secrets, defaults and events, and the causes of failures.

use crate::harness::*;

pub const SCENARIOS: &[Scenario] = &[
    scenario!(a_bridge_keeps_its_mac_address).root_only(),
    scenario!(a_damaged_image_and_a_manifest_list_disturb_nothing).quick(),
    scenario!(a_rotated_secret_replaces_its_users).quick_on(Bookworm),
    scenario!(a_check_warns_of_what_the_node_lacks),
    scenario!(another_units_container_is_not_fought_over).quick_on(Trixie),
    scenario!(the_daemon_rests_without_events),
    scenario!(a_failure_gives_its_real_cause).quick_on(Trixie),
    scenario!(a_crashing_podman_service_is_named),
    scenario!(a_hosts_daemon_keeps_its_pid_file),
    scenario!(the_images_probe_gets_our_times_and_its_entrypoint_can_go),
    scenario!(a_podman_that_is_too_old_is_refused_by_name).only_on(Bookworm),
];

fn a_damaged_image_and_a_manifest_list_disturb_nothing(node: &Node) {
    node.never_reuse();
    node.sh("podman manifest create localhost/list:1
             podman manifest add localhost/list:1 containers-storage:localhost/lab:1");
    node.define("web", service("", json!({"image": "localhost/list:1"})));
    node.converge().is(0, "web:create");
    node.converge().is(0, "");
    node.sh("id=$(podman inspect -f '{{.Id}}' localhost/lab:2)
             truncate -s0 /var/lib/containers/storage/*-images/$id/*
             systemctl stop podman.service tripleo_web");
    node.converge().is(0, "web:start");
}

fn a_rotated_secret_replaces_its_users(node: &Node) {
    node.never_reuse();
    let rotate = |text: &str| {
        node.sh(&format!(
            "podman secret rm pw || true; printf {text} | podman secret create pw -"
        ))
    };
    rotate("old");
    let script = "grep -qv bad /run/secrets/pw || exit 1";
    node.define("web", service(script, json!({"secrets": ["pw"]})));
    let more = json!({"secrets": ["pw,type=env,target=PW"], "remove": true, "start_order": 1});
    node.define("job", job("echo $PW >>/lab/seen", more));
    node.define("other", service("", json!({})));
    node.converge();
    node.converge().is(0, "");
    node.sh("podman secret rm pw");
    node.converge().is(0, "");

    rotate("new");
    let report = node.converge().is(0, "job:run web:replace");
    assert_eq!(report.entry("web")["reason"], "secret pw changed");
    assert_eq!(node.sh("xargs <seen"), "old new");
    node.converge().is(0, "");

    // The old container has its own copy, so a rollback brings the old secret back.
    rotate("bad");
    node.apply("--settle 10")
        .is(1, "job:run:skipped web:replace:rolled_back");
    assert_eq!(node.sh("podman exec web cat /run/secrets/pw"), "new");
    rotate("good");
    node.start_daemon("");
    node.sh("await 'podman exec web grep good /run/secrets/pw'");
}

fn a_check_warns_of_what_the_node_lacks(node: &Node) {
    let more = json!({"net": ["bridge", "absent"], "secrets": ["missing"]});
    node.define("web", service("", more));
    let warnings = node.apply("--check").json["warnings"].take();
    assert_contains(&warnings, "there is no network absent");
    assert_contains(&warnings, "there is no secret missing");
    assert_lacks(&warnings, "bridge");
}

fn another_units_container_is_not_fought_over(node: &Node) {
    let unit = "[Service]\nType=forking\nRestart=always\nPIDFile=/run/shop.pid\n\
                ExecStart=podman start web\nExecStop=podman stop -t 0 web\n\
                [Install]\nWantedBy=multi-user.target\n";
    node.write("unit", unit);
    node.define("web", service("", json!({})));
    let create = "podman create --name web --net none --conmon-pidfile /run/shop.pid";
    node.sh(&format!(
        "cp unit /etc/systemd/system/test-shop.service
         {create} localhost/lab:1 sleep inf
         systemctl enable --now test-shop"
    ));
    for flags in ["", "--take-over"] {
        let report = node.apply(flags).is(1, "web:conflict:failed");
        assert_contains(&report.entry("web")["error"], "test-shop.service");
    }

    // With Quadlet's label, the unit is known even while it is down.
    node.sh(&format!(
        "systemctl stop test-shop
         podman rm web
         {create} -l PODMAN_SYSTEMD_UNIT=test-shop.service localhost/lab:1 sleep inf"
    ));
    node.apply("--take-over").is(1, "web:conflict:failed");
    node.sh("systemctl disable test-shop");
    node.apply("--take-over").is(0, "web:replace");
}

fn the_daemon_rests_without_events(node: &Node) {
    node.never_reuse();
    node.write("events.conf", "[engine]\nevents_logger = 'none'\n");
    node.sh(
        "install -D events.conf /etc/containers/containers.conf.d/test.conf
             systemctl stop podman.service",
    );
    node.define("web", version(1, json!({})));
    node.converge();
    node.start_daemon("--interval 1h");
    let requests = "journalctl -u podman.service -o cat | grep -c";
    node.sh(&format!("await 'test $({requests} GET.*/events) -ge 3'"));
    let listings = format!("{requests} GET.*/containers/json");
    let before = node.sh(&listings);
    node.sh(&format!("await 'test $({requests} GET.*/events) -ge 5'"));
    assert_eq!(node.sh(&listings), before);

    // systemd still tells of a container that has gone.
    node.sh("podman rm -f web");
    node.await_version("web", "1");
}

fn a_failure_gives_its_real_cause(node: &Node) {
    node.define("web", service("", json!({"command": "/no/such/program"})));
    let report = node.apply("").is(1, "web:create:failed");
    assert_contains(&report.entry("web")["error"], "/no/such/program");

    node.define("web", service("", json!({})));
    let more = json!({"net": "container:web", "start_order": 1});
    node.define("side", service("", more));
    node.converge();
    node.define("web", service("echo bad config; exit 7", json!({})));
    let report = node.apply("--settle 10");
    let error = report.entry("web")["error"].as_str().unwrap();
    assert!(error.starts_with("web"), "{error}");
    assert_contains(&report.entry("web")["output"], "bad config");
}

fn a_crashing_podman_service_is_named(node: &Node) {
    node.never_reuse();
    node.define("web", service("", json!({})));
    node.sh("systemctl stop podman.service
             echo 'not TOML' >>/etc/containers/containers.conf");
    for _ in 0..2 {
        let said = node.attempt("container-manage apply steps").stderr;
        assert_contains(&said, "podman.service fails whenever it starts");
        assert_contains(&said, "containers.conf");
    }
}

fn a_hosts_daemon_keeps_its_pid_file(node: &Node) {
    node.sh(
        "printf '[Service]\\nType=forking\\nExecStart=sh -c \"%s\"\\n' \\
                 'sleep infinity & echo $! >/run/web.pid' >$UNITS/test-web.service
             systemctl start test-web",
    );
    let pid = node.sh("cat /run/web.pid");
    node.define("web", version(1, json!({})));
    let report = node.apply("").is(1, "web:create:failed");
    assert_contains(report.entry("web")["error"].to_string(), "test-web.service");
    node.apply("--flavor plain").is(0, "web:create");
    node.sh("systemctl restart container-web");
    assert_eq!(node.sh("cat /run/web.pid; rm /run/web.pid"), pid);
}

fn the_images_probe_gets_our_times_and_its_entrypoint_can_go(node: &Node) {
    let lines =
        "FROM localhost/lab:1\nHEALTHCHECK --retries=7 CMD true\nENTRYPOINT [\"/bin/false\"]";
    node.write("image/Containerfile", lines);
    node.sh("podman build -q --format docker -t localhost/probed image");
    for entrypoint in [json!(""), json!([])] {
        let more = json!({
            "image": "localhost/probed",
            "entrypoint": entrypoint,
            "healthcheck_interval": "5s",
        });
        node.define("web", service("", more));
        node.converge();
        node.assert_running("web");
    }
    let probe = node.inspect("web")["Config"]["Healthcheck"].take();
    assert_eq!(probe["Interval"], 5_000_000_000u64);
    assert_eq!(probe["Retries"], 7);
}

fn a_podman_that_is_too_old_is_refused_by_name(node: &Node) {
    node.define("first", job("touch /lab/ran", json!({})));
    node.define("step_2/web", version(1, json!({"hosts_file": "none"})));
    node.define(
        "step_2/back",
        json!({"kind": "network", "dns": ["10.0.0.53"]}),
    );
    let report = node.apply("");
    assert_eq!(report.code, 1);
    assert_contains(
        report.json.to_string(),
        "needs Podman 4.4; this node has 4.3",
    );
    node.undefine("step_2/back");
    assert_contains(
        node.apply("").json.to_string(),
        "`hosts_file` needs Podman 5.3",
    );

    node.write(
        "old.py",
        "import http.server, socketserver
class Old(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        self.wfile.write(b'HTTP/1.0 200 OK\\r\\nLibpod-API-Version: 3.0.1\\r\\n\\r\\n')
socketserver.UnixStreamServer('/lab/old.sock', Old).serve_forever()",
    );
    node.sh("systemd-run -q --unit test-old python3 /lab/old.py; await test -S old.sock");
    let report = node.apply("--podman-socket /lab/old.sock");
    assert_eq!(report.code, 1);
    assert_contains(report.json["errors"].to_string(), "Podman 3.0 is too old");
    node.sh("test ! -e ran");
}

fn a_bridge_keeps_its_mac_address(node: &Node) {
    node.define("lan", json!({"kind": "network"}));
    node.define("client", version(1, json!({"net": "lan"})));
    node.converge();
    node.define("app", version(1, json!({"net": "lan"})));
    node.converge();
    // The kernel says 3 of an address that was set, and that so follows none of the bridge's ports.
    node.sh(
        "bridge=$(podman network inspect lan -f '{{.NetworkInterface}}')
        grep -x 3 /sys/class/net/$bridge/addr_assign_type",
    );
}
