//! Stories of scheduled jobs, and of services that are kept down.

use serde_json::{Value as Json, json};
use tokio::time::sleep;

use super::site::{A_WHILE, Site, did, job, service};
use crate::host::memory::Fault;
use crate::pipeline::supervise::DaemonMode;
use crate::plan::targets::Verb;
use crate::spec::options::Rerun;

const UNIT: &str = "tripleo_backup.service";

fn backup(script: &str) -> Json {
    job(script, json!({"schedule": "daily"}))
}

fn is_waiting(site: &Site) -> bool {
    let schedule = site
        .node
        .units()
        .remove(UNIT)
        .and_then(|unit| unit.schedule);
    schedule.is_some_and(|schedule| schedule.is_waiting)
}

#[tokio::test(start_paused = true)]
async fn only_its_timer_and_start_run_it() {
    let site = Site::new();
    site.options.borrow_mut().rerun = Rerun::All;
    site.define("backup", backup("exit 3"));
    assert_eq!(did(&site.converge().await), "backup:create");
    assert_eq!(did(&site.converge().await), "");
    site.operate_on_all(&site.node.process(), Verb::Restart)
        .await;
    assert_eq!(site.node.runs("backup"), 0);
    assert!(!site.status().await.has_problems());

    let report = site
        .operate(&site.node.process(), Verb::Start, "backup")
        .await
        .unwrap();
    assert_eq!(report.entries[0].exit_code, Some(3));
    assert!(site.status().await.has_problems());
    assert_eq!(did(&site.converge().await), "");
    assert_eq!(site.node.runs("backup"), 1);
}

#[tokio::test(start_paused = true)]
async fn a_change_waits_for_the_run_that_is_under_way() {
    let site = Site::new();
    site.define("backup", backup("sleep 60"));
    site.converge().await;
    site.node.fire_timers();
    let began = tokio::time::Instant::now();
    site.define("backup", backup("true"));
    assert_eq!(did(&site.converge().await), "backup:create");
    assert!(began.elapsed().as_secs() >= 60 && is_waiting(&site));
}

#[tokio::test(start_paused = true)]
async fn the_daemon_restores_a_timer_that_a_killed_or_failed_run_has_stopped() {
    for nth in 1.. {
        let site = Site::new();
        site.define("backup", backup("true"));
        site.converge().await;
        site.define("backup", backup("sleep 1"));
        let process = site.node.process();
        process.inject(nth, Fault::KillAfter);
        let has_ended = site.apply_as(&process).await.is_some();
        site.pass(DaemonMode::Converge).await;
        assert!(is_waiting(&site), "{nth}");
        if has_ended {
            site.define(
                "backup",
                job(
                    "true",
                    json!({"schedule": "daily", "volumes": ["/missing:/missing"]}),
                ),
            );
            assert!(site.apply().await.failed() && is_waiting(&site));
            break;
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_stop_holds_its_timer_and_a_prune_is_healed() {
    let site = Site::new();
    site.define("backup", backup("true"));
    site.converge().await;
    site.node.prune_containers();
    assert_eq!(did(&site.pass(DaemonMode::Heal).await), "backup:create");
    site.operate(
        &site.node.process(),
        Verb::Stop { persists: false },
        "backup",
    )
    .await;
    assert_eq!(did(&site.pass(DaemonMode::Converge).await), "");
    assert!(!is_waiting(&site));
    assert_eq!(did(&site.converge().await), "backup:update_unit");
    site.define("backup", job("true", json!({})));
    assert_eq!(did(&site.converge().await), "backup:run");
    assert!(!site.node.units().contains_key(UNIT));
}

#[tokio::test(start_paused = true)]
async fn a_persistent_stop_outlasts_everything_but_start() {
    let site = Site::new();
    site.define("db", service(json!({})));
    site.define("backup", backup("true"));
    site.converge().await;
    site.operate_on_all(&site.node.process(), Verb::Stop { persists: true })
        .await;
    site.node.reboot();
    site.node.fire_timers();
    site.define("db", service(json!({"image": "app:2"})));
    assert_eq!(site.converge().await.warnings.len(), 2);
    site.pass(DaemonMode::Converge).await;
    sleep(A_WHILE).await;
    assert_eq!([site.node.runs("db"), site.node.runs("backup")], [1, 0]);

    let report = site.operate_on_all(&site.node.process(), Verb::Start).await;
    assert_eq!(did(&report.unwrap()), "backup:start db:start");
    assert_eq!(did(&site.converge().await), "db:replace");
}
