//! Services under systemd: starts, stops, odd states, shutdown and boot.

use crate::harness::workload::{self, Role};
use crate::harness::*;

pub const SCENARIOS: &[Scenario] = &[
    scenario!(a_controller_deploys_and_survives_a_reboot),
    scenario!(shutdown_runs_in_reverse_with_full_grace).quick_on(Trixie),
    scenario!(a_service_starts_once_inside_its_unit).quick_on(Bookworm),
    scenario!(a_service_that_dies_fails_the_run),
    scenario!(a_forced_stop_is_reported_and_leaves_no_failed_unit),
    scenario!(odd_states_are_repaired).quick_on(Trixie),
    scenario!(a_stop_outlasts_a_neighbours_restart_and_lets_a_start_finish),
];

fn a_controller_deploys_and_survives_a_reboot(node: &Node) {
    node.never_reuse();
    let entries = workload::install(node, Role::Controller, 1);
    let services: Vec<&str> = entries
        .iter()
        .filter(|entry| entry.is_service())
        .map(|entry| entry.name.as_str())
        .collect();
    assert_eq!(entries.len(), 74);
    assert_eq!(services.len(), 40);
    let services = services.join(" ");
    assert_eq!(node.apply("--concurrency 5").code, 0);
    let before = node.identity(&services);
    node.sh("await '! podman ps --format {{.Command}} | grep -x true'");
    assert_contains(
        node.sh("container-manage apply steps"),
        "Nothing to change. 74 up to date.",
    );
    assert_eq!(node.identity(&services), before);
    node.sh("rm /usr/local/bin/container-manage");
    node.reboot();
    node.assert_running(&services);
    assert_contains(
        node.sh("/build/container-manage apply steps"),
        "Nothing to change. 74 up to date.",
    );
}

/// The script of a service that makes `/lab/stopping` when told to stop, and ends at `/lab/go`.
pub const STOPS_ON_CUE: &str = "
stop() {
    touch /lab/stopping
    until [ -e /lab/go ]; do sleep 0.1; done
    exit 0
}
trap stop TERM
touch /lab/up";

/// The script of a service that takes a while to stop, and logs that in `/lab/order`.
pub fn slow_to_stop(name: &str) -> String {
    format!(
        "stop() {{
             echo {name}-stopping >>/lab/order
             sleep 1
             echo {name}-stopped >>/lab/order
             exit 0
         }}
         trap stop TERM
         touch /lab/{name}-up"
    )
}

fn shutdown_runs_in_reverse_with_full_grace(node: &Node) {
    node.define("database", service(&slow_to_stop("database"), json!({})));
    let more = json!({"depends_on": ["tripleo_database.service", "absent.service"]});
    node.define("app", service(&slow_to_stop("app"), more));
    node.define("between", job("true", json!({"after": ["app"]})));
    node.define(
        "web",
        service(&slow_to_stop("web"), json!({"after": ["between"]})),
    );
    node.run("install-shutdown-units").is(
        0,
        "netns-placeholder.service:install tripleo-container-shutdown.service:install",
    );
    node.run("install-shutdown-units").is(0, "");
    node.converge();
    node.sh("await test -e web-up");
    node.reboot();
    assert_eq!(
        node.sh("xargs <order"),
        "web-stopping web-stopped app-stopping app-stopped database-stopping database-stopped"
    );
    let by_start = node.sh("podman inspect app database web \
                                -f '{{.State.StartedAt.UnixNano}} {{.Name}}' | sort -n |
                                cut -d' ' -f2 | xargs");
    assert_eq!(by_start, "database app web");
    node.sh("systemctl is-active tripleo-container-shutdown
             findmnt /run/netns");
    node.never_reuse();
}

fn a_service_starts_once_inside_its_unit(node: &Node) {
    node.define(
        "exec",
        json!({"action": "exec", "command": ["svc", "true"], "start_order": 1}),
    );
    node.define(
        "detached",
        service("", json!({"restart": "no", "healthcheck": "true"})),
    );
    for round in 1..=5 {
        let more = json!({"environment": {"ROUND": round}});
        node.define("svc", service("echo x >>/lab/starts", more));
        node.converge();
        node.sh(&format!(
            "await 'test $(wc -l <starts) = {round}'
             test $(systemctl show -P NRestarts tripleo_svc) = 0"
        ));
    }
    node.sh("grep tripleo_svc.service /proc/$(cat /run/svc.pid)/cgroup");
    let before = node.identity("svc detached");
    node.sh("systemctl stop podman.service");
    assert_eq!(node.identity("svc detached"), before);
}

fn a_service_that_dies_fails_the_run(node: &Node) {
    node.define("dies", service("echo bad config; exit 7", json!({})));
    let script = "until [ $(grep -c bad /logs/dies.log) -ge 2 ]; do
                      sleep 0.1
                  done";
    let more = json!({"start_order": 1, "volumes": ["/var/log/containers/stdouts:/logs"]});
    node.define("then", job(script, more));
    node.define("step_2/later", job("true", json!({})));
    for _ in 0..2 {
        let report = node.apply("--settle 5");
        assert_eq!(report.code, 1);
        assert_eq!(report.entry("dies")["result"], "failed");
        assert_eq!(report.entry("later")["result"], "skipped");
        assert_contains(&report.entry("dies")["output"], "bad config");
    }
}

fn a_forced_stop_is_reported_and_leaves_no_failed_unit(node: &Node) {
    let more = json!({"stop_grace_period": 1});
    node.define("deafened", service("trap '' TERM; touch /lab/up", more));
    node.define("patient", service("", json!({"stop_grace_period": 120})));
    node.converge();
    node.sh("await test -e up");
    let report = node.run("stop deafened").is(0, "deafened:stop");
    assert_contains(&report.json["warnings"], "was killed");
    assert_eq!(
        node.sh("systemctl show -P ActiveState tripleo_deafened
                 systemctl show -P TimeoutStopUSec tripleo_patient"),
        "inactive\n4min"
    );
}

fn odd_states_are_repaired(node: &Node) {
    for name in ["gone", "outside", "unitless", "widowed"] {
        node.define(name, service("", json!({"stop_grace_period": 1})));
    }
    node.converge();
    node.sh("podman rm -f gone
             systemctl stop tripleo_outside
             podman start outside
             rm /etc/systemd/system/tripleo_unitless.service
             old=$(cat /run/widowed.pid)
             kill -9 $old
             await 'test $(systemctl show -P NRestarts tripleo_gone) -gt 0'
             await 'test $(systemctl show -P NRestarts tripleo_widowed) -gt 1 ||
                 { systemctl is-active tripleo_widowed &&
                 test $(cat /run/widowed.pid) != $old; }'");
    let before = node.identity("outside unitless");
    assert_contains(
        node.converge().did(),
        "gone:create outside:start unitless:update_unit",
    );
    node.assert_only(
        "gone outside unitless widowed",
        "gone outside unitless widowed",
    );
    assert_eq!(node.identity("outside unitless"), before);
    node.assert_running("gone widowed");
    node.converge().is(0, "");

    let before = node.identity("gone");
    node.sh("podman pause gone");
    node.converge().is(0, "gone:start");
    assert_eq!(node.identity("gone"), before);
}

fn a_stop_outlasts_a_neighbours_restart_and_lets_a_start_finish(node: &Node) {
    node.define("dbms", service(STOPS_ON_CUE, json!({})));
    node.converge();
    node.sh("job() {
                 systemctl list-jobs --no-legend tripleo_dbms.service |
                     awk '$3 == \"stop\" {print $1}'
             }
             await test -e up
             container-manage stop dbms &
             await test -e stopping
             first=$(job)
             systemctl start --no-block tripleo_dbms
             await 'test $(job) -gt $first'
             touch go
             wait $!
             fails systemctl is-active tripleo_dbms");

    let script = "touch /lab/starting
                  until [ -e /lab/proceed ]; do sleep 0.1; done
                  podman start dbms
                  touch /lab/started";
    node.write("start", script);
    node.sh("mkdir /etc/systemd/system/tripleo_dbms.service.d
             cd $_
             printf '[Service]\\nExecStart=\\nExecStart=/bin/sh /lab/start\\n' >slow.conf
             cd /lab
             systemctl daemon-reload
             systemctl start --no-block tripleo_dbms
             await test -e starting
             container-manage stop dbms -v 2>log &
             await grep -q 'read.SubState' log
             touch proceed
             wait $!
             test -e started");
}
