//! Quadlet jobs, and the services that wait for them.

use super::quadlet::{INSTALLED, define, full, variable};
use crate::harness::*;

pub const SCENARIOS: &[Scenario] = &[
    full(scenario!(a_job_runs_once_is_retried_and_has_its_timeout)),
    full(scenario!(what_a_service_requires_cannot_keep_it_down)),
    full(scenario!(a_target_comes_back_and_its_job_runs_once)),
    full(scenario!(a_job_that_nothing_wants_is_left_to_the_operator)),
    full(scenario!(
        a_job_changes_its_password_and_goes_back_with_the_rest
    )),
    full(scenario!(a_service_stops_for_a_job_that_writes_its_data).root_only()),
    full(scenario!(
        a_rollback_keeps_the_order_and_runs_no_changed_job
    )),
    full(scenario!(
        a_job_that_a_returning_unit_needs_gets_its_earlier_file
    )),
    full(scenario!(
        adoption_runs_no_setup_again_and_keeps_every_volume
    )),
    full(scenario!(a_job_converts_data_while_its_service_stays_down).root_only()),
    full(scenario!(jobs_go_back_if_the_old_service_cannot_start_after_them).root_only()),
    full(scenario!(
        a_job_that_has_no_turn_runs_only_as_it_was_applied
    )),
    full(scenario!(a_signal_lets_a_job_end_that_a_service_stands_aside_for).root_only()),
    full(scenario!(
        a_rollback_takes_back_a_job_alone_and_needs_none_to_work
    )),
];

/// Defines a job.
pub fn once(node: &Node, name: &str, script: &str, more: &str) {
    let text = format!(
        "[Container]\nImage=localhost/lab:1\nNetwork=none\nVolume=/lab:/lab\nStopSignal=KILL\n\
         Exec=sh -c '{script}'\n[Service]\nType=oneshot\n{more}\n"
    );
    node.define_quadlet(&format!("{name}.container"), &text);
}

/// The lines by which a unit requires another, and waits for it.
pub fn requiring(unit: &str) -> String {
    format!("[Unit]\nRequires={unit}.service\nAfter={unit}.service\n")
}

/// A service that logs each of its starts.
fn logging(node: &Node, name: &str, version: u32, more: &str) {
    let logs = format!(
        "Environment=V={version}\n[Service]\nExecStartPre=sh -c 'echo {name}{version} >>/lab/log'\n"
    );
    define(node, name, &format!("{logs}{more}"));
}

fn migration(node: &Node, version: u32, database: &str) {
    let more = format!("RemainAfterExit=yes\n{}", requiring(database));
    once(
        node,
        "upgrade",
        &format!("echo upgrade{version} >>/lab/log"),
        &more,
    );
}

fn a_job_runs_once_is_retried_and_has_its_timeout(node: &Node) {
    once(node, "migrate", "echo ran >>/lab/log", "");
    once(
        node,
        "probe",
        "test -e /lab/tried || ! touch /lab/tried",
        "Restart=on-failure\nRemainAfterExit=yes",
    );
    define(
        node,
        "web",
        "[Unit]\nRequires=migrate.service probe.service\nAfter=migrate.service probe.service",
    );
    node.converge().is(0, "migrate:run probe:run web:create");
    assert_eq!(node.sh("cat log"), "ran");

    once(node, "slow", "sleep inf", "[X-ContainerManage]\nTimeout=2s");
    assert_contains(node.apply("").entry("slow"), "was stopped");
    node.sh("fails podman container exists systemd-slow");
}

fn what_a_service_requires_cannot_keep_it_down(node: &Node) {
    node.write("limited.service", "[Unit]\nStartLimitBurst=1\nStartLimitIntervalSec=1h\n[Service]\nType=oneshot\nExecStart=/bin/true\n");
    node.sh("install -Dm644 -t $UNITS limited.service");
    define(
        node,
        "dbms",
        "[Unit]\nRequires=limited.service\nAfter=limited.service",
    );
    node.converge();
    define(
        node,
        "dbms",
        "Exec=false\n[Unit]\nRequires=limited.service\nAfter=limited.service",
    );
    node.apply("--settle 1s").is(1, "dbms:replace:rolled_back");
    node.assert_running("dbms");

    node.sh("rm steps/step_1/dbms.container");
    once(node, "fetch", "true", "");
    node.define_quadlet("fetch.timer", "[Timer]\nOnCalendar=2199-01-01\n");
    define(
        node,
        "web",
        "[Unit]\nRequires=fetch.service\nAfter=fetch.service",
    );
    node.converge();
    once(node, "fetch", "false", "");
    assert_eq!(node.apply("").entry("fetch")["result"], "rolled_back");
    node.sh("systemctl restart web");
}

fn a_target_comes_back_and_its_job_runs_once(node: &Node) {
    let after_job =
        "[Unit]\nRequires=store.service upgrade.service\nAfter=store.service upgrade.service\n";
    once(
        node,
        "upgrade",
        "echo ran >>/lab/log",
        "[Unit]\nRequires=store.service\nAfter=store.service",
    );
    once(node, "tick", "true", "");
    define(node, "store", "");
    define(node, "web", after_job);
    define(node, "worker", after_job);
    node.define_quadlet(
        "tick.timer",
        "[Unit]\nPartOf=shop.target\n[Timer]\nOnCalendar=yearly\n",
    );
    node.define_quadlet(
        "shop.target",
        "[Unit]\nRequires=web.service upgrade.service tick.timer\nAfter=web.service upgrade.service\n\
         Before=tick.timer\n[Install]\nWantedBy=default.target\n",
    );
    node.converge();
    for (more, code) in [("Environment=V=2", 0), ("Exec=false", 1)] {
        node.sh("rm -f log");
        define(node, "store", more);
        assert_eq!(node.run("apply steps --settle 1s").code, code);
        assert_eq!(node.sh("cat log"), "ran");
        node.sh(
            "for unit in shop.target tick.timer web worker; do systemctl is-active $unit; done",
        );
    }
}

fn a_job_that_nothing_wants_is_left_to_the_operator(node: &Node) {
    define(node, "web", "");
    once(node, "restore", "echo restored >>/lab/log", "");
    once(
        node,
        "backup",
        "echo saved >>/lab/log",
        "[Unit]\nConflicts=web.service\n[X-ContainerManage]\nTimeout=9",
    );
    once(
        node,
        "seed",
        "echo seeded >>/lab/log",
        "[X-ContainerManage]\nStartOrder=0",
    );
    node.sh("mv steps/step_1 shop");
    let report = node
        .run("apply shop")
        .is(0, "backup:create restore:create seed:run web:create");
    assert_contains(&report.json["warnings"], "nothing wants this job");
    node.sh("sed -i s/lab:1/lab:2/ shop/{restore,backup}.container");
    node.run("apply shop")
        .is(0, "backup:replace restore:replace");
    node.run("apply shop").is(0, "");
    node.sh("container-manage start --dir shop; container-manage status shop");
    assert_eq!(node.sh("xargs <log"), "seeded");
    node.sh("container-manage start restore");
    assert_eq!(node.sh("xargs <log"), "seeded restored");
    node.sh("rm shop/backup.container; cp shop/restore.container shop/web.container");
    node.run("apply shop").is(0, "backup:remove web:replace");
    assert_eq!(node.sh("podman ps -q; xargs <log"), "seeded restored");
}

fn a_job_changes_its_password_and_goes_back_with_the_rest(node: &Node) {
    let shared = "[Container]\nEnvironmentFile=./db.env\n";
    let publishes =
        "[Service]\nExecStartPost=sh -c 'podman exec store env | grep ^V= >/lab/password'\n";
    define(node, "store", &format!("{shared}{publishes}"));
    once(
        node,
        "upgrade",
        "test V=$$V = $$(cat /lab/password)",
        &format!("RemainAfterExit=yes\n{shared}{}", requiring("store")),
    );
    define(node, "app", &format!("{shared}{}", requiring("upgrade")));
    for password in ["V=first", "V=second"] {
        node.define_quadlet("db.env", password);
        node.converge();
    }
    assert_eq!(node.run("rollback").code, 0);
    node.sh("systemctl stop store upgrade app; systemctl start app");
    assert_eq!(variable(node, "app"), "first");
}

fn a_service_stops_for_a_job_that_writes_its_data(node: &Node) {
    let look = "ExecStartPre=sh -c 'systemctl is-active store >>/lab/log; true'";
    let upgrade = |script: &str| once(node, "upgrade", script, look);
    upgrade("true");
    define(node, "store", &requiring("upgrade"));
    node.converge();
    for (script, code) in [("true 2", 0), ("false", 1)] {
        node.sh(": >log");
        upgrade(script);
        assert_eq!(node.apply("").code, code);
        assert_eq!(
            node.sh("cat log; systemctl is-active store"),
            "inactive\nactive"
        );
    }
}

fn a_rollback_keeps_the_order_and_runs_no_changed_job(node: &Node) {
    for version in [1, 2] {
        logging(node, "store", version, "");
        migration(node, version, "store");
        logging(node, "app", version, &requiring("upgrade"));
        node.converge();
    }
    node.sh("rm log");
    node.run("rollback")
        .is(0, "app:replace store:replace upgrade:replace");
    assert_eq!(node.sh("xargs <log"), "store1 app2 app1");
}

fn a_job_that_a_returning_unit_needs_gets_its_earlier_file(node: &Node) {
    let starts_as_at_first = || {
        assert_eq!(node.sh("grep -c upgrade log || true"), "0");
        node.sh("systemctl stop store upgrade app; rm log; systemctl start app");
        assert_eq!(node.sh("xargs <log"), "store1 upgrade1 app1");
    };
    logging(node, "store", 1, "");
    migration(node, 1, "store");
    logging(node, "app", 1, &requiring("upgrade"));
    node.converge();

    // The job's database is renamed.
    node.sh("rm steps/step_1/store.container");
    logging(node, "vault", 2, "");
    migration(node, 2, "vault");
    node.converge();
    node.sh("rm log");
    assert_eq!(node.run("rollback").code, 0);
    starts_as_at_first();

    // The job is dropped.
    node.sh("rm steps/step_1/vault.container steps/step_1/upgrade.container");
    logging(node, "store", 1, "");
    logging(node, "app", 3, &requiring("store"));
    node.converge();
    node.sh("rm log");
    assert_eq!(node.run("rollback").code, 0);
    starts_as_at_first();
}

fn adoption_runs_no_setup_again_and_keeps_every_volume(node: &Node) {
    once(node, "migrate", "echo migrate >>/lab/log", "");
    define(
        node,
        "setup",
        "Exec=sh -c 'echo setup >>/lab/log'\n[Service]\nRestart=no\n[Install]\nWantedBy=",
    );
    define(node, "dbms", "Volume=/data\n[Unit]\nBindsTo=web.service");
    define(node, "web", "[Unit]\nWants=dbms.service");
    node.sh(&format!("install -D -t {INSTALLED} steps/step_1/*; systemctl daemon-reload; systemctl start web dbms; podman exec dbms touch /data/row"));
    node.converge()
        .is(0, "dbms:adopt migrate:adopt setup:adopt web:adopt");
    define(node, "web", "Environment=V=1\n[Unit]\nWants=dbms.service");
    node.converge().is(0, "web:replace");
    assert_eq!(node.run("status").code, 0);
    node.sh("podman exec dbms test -e /data/row; fails ls log");
}

fn a_job_converts_data_while_its_service_stays_down(node: &Node) {
    let look = "ExecStartPre=sh -c 'echo job-$(systemctl is-active store) >>/lab/log'";
    logging(node, "store", 1, "");
    define(node, "front", &requiring("store"));
    node.converge();
    let log = || node.sh("xargs <log; : >log; systemctl is-active store front | xargs");
    log();

    // The job is new in this release, so the old unit knows nothing of it.
    once(node, "upgrade", "true", look);
    logging(node, "store", 2, &requiring("upgrade"));
    node.converge();
    assert_eq!(log(), "job-inactive store2\nactive active");

    // The update of the service fails after its job.
    once(node, "upgrade", "true 3", look);
    let broken = format!("ExecStartPre=false\n{}", requiring("upgrade"));
    logging(node, "store", 3, &broken);
    assert_eq!(node.apply("").code, 1);
    assert_eq!(variable(node, "store"), "2");
    assert!(log().ends_with("store2\nactive active"));

    // The guard of a killed run waits for the job.
    let script =
        "touch /lab/begun; until test -e /lab/go; do sleep 0.1; done; echo ended >>/lab/log";
    once(node, "upgrade", script, look);
    logging(node, "store", 4, &requiring("upgrade"));
    node.sh(
        "container-manage apply steps >/dev/null 2>&1 & await 'test -e begun'; kill -9 $!; touch go
             await 'systemctl is-active front'",
    );
    // It runs again if nobody saw it end.
    assert_eq!(
        log().replace("job-inactive ended ", ""),
        "store2\nactive active"
    );
}

fn jobs_go_back_if_the_old_service_cannot_start_after_them(node: &Node) {
    let reads = "EnvironmentFile=/lab/major";
    node.sh("echo MAJOR=1 >major; mkdir 1");
    node.define_quadlet(
        "choose.service",
        &format!("[Service]\nType=oneshot\n{reads}\nExecStart=ln -sfT ${{MAJOR}} /lab/latest\n"),
    );
    once(
        node,
        "upgrade",
        "test -d /lab/latest",
        &format!("{reads}\n{}", requiring("choose")),
    );
    define(
        node,
        "store",
        &format!(
            "{reads}\n{}ConditionPathIsDirectory=/lab/latest",
            requiring("upgrade")
        ),
    );
    node.converge();
    for flags in ["", "--atomic"] {
        node.sh("echo MAJOR=2 >major");
        assert_eq!(node.apply(flags).code, 1);
        let state = "readlink latest; podman exec store sh -c 'echo $MAJOR'";
        assert_eq!(node.sh(state), "1\n1");
        node.sh("systemctl restart store");
        assert_eq!(node.sh(state), "1\n1");
    }
    node.sh("mkdir 2");
    node.converge();
    assert_eq!(node.sh("podman exec store sh -c 'echo $MAJOR'"), "2");
}

fn a_job_that_has_no_turn_runs_only_as_it_was_applied(node: &Node) {
    let reads = "EnvironmentFile=/lab/version";
    node.sh("echo V=1 >version");
    let cache = format!("[Service]\n{reads}\nExecStartPre=test $V = 1");
    define(node, "cache", &cache);
    // The service knows nothing of the job that it waits for.
    let before =
        "[Unit]\nBefore=web.service\nAfter=cache.service\n[Install]\nRequiredBy=web.service";
    node.define_quadlet(
        "migrate.service",
        &format!(
            "[Service]\nType=oneshot\n{reads}\nExecStart=sh -c 'echo $V >>/lab/log'\n{before}\n"
        ),
    );
    define(node, "web", &requiring("cache"));
    node.converge();
    node.sh("echo V=2 >version");
    assert_eq!(node.apply("").code, 1);
    assert_eq!(node.sh("sort -u log; systemctl is-active web"), "1\nactive");
}

fn a_signal_lets_a_job_end_that_a_service_stands_aside_for(node: &Node) {
    once(node, "upgrade", "true", "");
    define(node, "store", &requiring("upgrade"));
    node.converge();
    once(
        node,
        "upgrade",
        "echo ran >>/lab/log; until test -e /lab/go; do sleep 0.1; done; sleep 2",
        "",
    );
    node.sh("container-manage apply steps >out 2>&1 & await 'test -e log'; kill $!; touch go; wait $! || true");
    node.converge();
    assert_eq!(node.sh("cat log; systemctl is-active store"), "ran\nactive");
}

fn a_rollback_takes_back_a_job_alone_and_needs_none_to_work(node: &Node) {
    once(node, "fetch", "test ! -e /lab/offline", "");
    for version in [1, 2] {
        logging(node, "web", version, &requiring("fetch"));
        node.converge();
    }
    once(node, "fetch", "true newer; test ! -e /lab/offline", "");
    node.converge();
    node.sh(&format!(
        "container-manage rollback; fails grep newer {INSTALLED}/fetch.container"
    ));
    assert_eq!(variable(node, "web"), "2");
    node.sh("touch offline; container-manage restart web; container-manage rollback");
    assert_eq!(variable(node, "web"), "1");
}
