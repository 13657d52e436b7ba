//! Stories of updates that fail after their gates, and of runs that are killed meanwhile.

use std::time::Duration;

use serde_json::json;
use tokio::time::{Instant, sleep};

use super::site::{A_WHILE, Site, did, job, release};
use crate::host::memory::Fault;
use crate::pipeline::supervise::DaemonMode;
use crate::plan::targets::Verb;
use crate::spec::gate::PROBATION;

const WELL: &str = "sleep inf";
const DIES_LATER: &str = "sleep 3 && exit 1";

/// `db`, and then `web`, under the real default.
async fn deployed(is_quadlet: bool) -> Site {
    let mut site = Site::new();
    site.is_quadlet = is_quadlet;
    site.options.borrow_mut().probation = PROBATION;
    site.define("db", release(1, WELL, json!({})));
    site.define("web", release(1, WELL, json!({"start_order": 2})));
    site.converge().await;
    site
}

#[tokio::test(start_paused = true)]
async fn a_whole_update_waits_for_probation_once() {
    for is_quadlet in [false, true] {
        let site = deployed(is_quadlet).await;
        site.define("db", release(2, WELL, json!({})));
        site.define("web", release(2, WELL, json!({"start_order": 2})));
        let began = Instant::now();
        assert_eq!(did(&site.converge().await), "db:replace web:replace");
        assert_eq!(began.elapsed().as_secs() / PROBATION.as_secs(), 1);
        assert_eq!(site.names(), "db web");
    }
}

#[tokio::test(start_paused = true)]
async fn what_the_gate_would_have_held_back_goes_back_too() {
    let site = deployed(false).await;
    site.define("db", release(2, DIES_LATER, json!({})));
    site.define("migrate", job("true", json!({"start_order": 1})));
    site.define("web", release(2, WELL, json!({"start_order": 2})));
    site.define_in(2, "extra", release(2, WELL, json!({})));
    let report = site.apply().await;
    assert!(report.failed());
    assert_eq!([site.version("db"), site.version("web")], ["1", "1"]);
    assert_eq!(site.names(), "db migrate web");
    assert!(
        report
            .warnings
            .iter()
            .any(|it| it.starts_with("migrate ran while db"))
    );
    assert_eq!(did(&site.pass(DaemonMode::Converge).await), "");

    site.define("db", release(3, WELL, json!({})));
    assert_eq!(
        did(&site.pass(DaemonMode::Converge).await),
        "db:replace extra:create web:replace"
    );
}

#[tokio::test(start_paused = true)]
async fn what_could_not_go_back_waits_for_the_verdict() {
    let site = deployed(false).await;
    let before = site.running("web").container.id;
    site.define("db", release(2, DIES_LATER, json!({})));
    site.define(
        "web",
        release(2, WELL, json!({"start_order": 2, "rollback": false})),
    );
    assert_eq!(
        did(&site.apply().await),
        "db:replace:rolled_back web:replace:skipped"
    );
    assert_eq!(site.running("web").container.id, before);
}

#[tokio::test(start_paused = true)]
async fn an_operators_stop_or_restart_is_no_failure_and_does_not_wait() {
    for is_quadlet in [false, true] {
        for verb in [Verb::Stop { persists: false }, Verb::Restart] {
            let site = deployed(is_quadlet).await;
            site.define("db", release(2, WELL, json!({})));
            let operating = async {
                sleep(Duration::from_secs(3)).await;
                let began = Instant::now();
                let report = site
                    .operate(&site.node.process(), verb, "db")
                    .await
                    .unwrap();
                assert!(
                    !report.failed() && began.elapsed().as_secs() < 3,
                    "{report:#?}"
                );
            };
            let (report, ()) = tokio::join!(site.apply(), operating);
            assert_eq!(did(&report), "db:replace", "{verb} {is_quadlet}");
            assert_eq!(
                site.node
                    .container("db")
                    .is_some_and(|it| it.container.is_running()),
                verb == Verb::Restart
            );
        }
    }
}

#[tokio::test(start_paused = true)]
async fn after_a_reboot_in_probation_the_next_pass_gives_the_verdict() {
    for is_quadlet in [false, true] {
        for (script, version) in [(WELL, "2"), (DIES_LATER, "1")] {
            let site = deployed(is_quadlet).await;
            site.define("db", release(2, script, json!({})));
            let rebooting = async {
                sleep(Duration::from_secs(2)).await;
                assert!(site.state().is_on_probation("db"));
                site.node.reboot();
            };
            let process = site.node.process();
            assert!(tokio::join!(site.apply_as(&process), rebooting).0.is_none());
            site.pass(DaemonMode::Heal).await;
            assert_eq!(site.version("db"), version);
            assert_eq!(site.names(), "db web");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_run_that_is_killed_anywhere_leaves_nothing_down() {
    for is_quadlet in [false, true] {
        for script in [WELL, DIES_LATER, "exit 1"] {
            for nth in 1.. {
                let site = deployed(is_quadlet).await;
                site.define("db", release(2, script, json!({})));
                let process = site.node.process();
                process.inject(nth, Fault::KillAfter);
                let ended = site.apply_as(&process).await;
                site.stand_guard().await;
                sleep(Duration::from_secs(20)).await;
                let version = site.version("db");
                assert!(
                    version == "1" || script == WELL,
                    "{is_quadlet} {script} {nth}"
                );
                if ended.is_some() {
                    assert!(nth > 8 && !site.node.has_guard());
                    break;
                }
            }
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_guard_takes_back_what_its_run_did_during_a_failed_probation() {
    let site = deployed(false).await;
    site.define("db", release(2, "sleep 4 && exit 1", json!({})));
    site.define(
        "web",
        release(2, WELL, json!({"start_order": 2, "probation": 0})),
    );
    let process = site.node.process();
    let killing = async {
        sleep(Duration::from_secs(3)).await;
        assert_eq!(site.version("web"), "2");
        process.kill();
    };
    tokio::join!(site.apply_as(&process), killing);
    site.stand_guard().await;
    assert_eq!([site.version("db"), site.version("web")], ["1", "1"]);
}

#[tokio::test(start_paused = true)]
async fn a_rescued_update_fails_the_run_and_its_job_runs_again() {
    let site = deployed(false).await;
    site.define("migrate", job("true", json!({"start_order": 1})));
    site.define("web", release(2, DIES_LATER, json!({"start_order": 2})));
    site.define(
        "restore",
        job(
            "true",
            json!({"after": [{"name": "web", "when": "failure"}]}),
        ),
    );
    let report = site.apply().await;
    assert_eq!(did(&report), "migrate:run restore:run web:replace:rescued");
    assert!(report.failed());
    assert_eq!(did(&site.pass(DaemonMode::Converge).await), "");

    site.define("web", release(3, WELL, json!({"start_order": 2})));
    assert_eq!(
        did(&site.pass(DaemonMode::Converge).await),
        "migrate:run web:replace"
    );
}

#[tokio::test(start_paused = true)]
async fn a_service_that_a_run_has_made_unhealthy_keeps_its_gate_for_a_while() {
    let site = Site::new();
    let probed = |version| {
        let probe = json!({"healthcheck": {"test": "test -e /db", "interval": "1s", "retries": 1}});
        release(version, "sleep inf", probe)
    };
    site.node.write_file("/db", "");
    site.define("app", probed(1));
    site.converge().await;
    sleep(A_WHILE).await;
    site.define("db", release(1, "sleep inf", json!({})));
    site.converge().await;
    site.node.delete_file("/db");
    sleep(A_WHILE).await;

    site.define("app", probed(2));
    site.apply().await;
    assert_eq!(site.version("app"), "1");
    sleep(Duration::from_secs(300)).await;
    site.apply().await;
    assert_eq!(site.version("app"), "2");
}
