//! Updates of data that are killed at each of their operations.

use std::time::Duration;

use serde_json::json;
use tokio::time::sleep;

use super::site::{Site, job, order, release, strikes};
use crate::execute::rollback::Order;
use crate::host::memory::Fault;
use crate::pipeline::supervise::DaemonMode;
use crate::plan::rollback::ReturnTo;
use crate::plan::rollback::data::DataChoice;
use crate::spec::gate::PROBATION;

const WELL: &str = "sleep inf";
const DIES_LATER: &str = "sleep 3 && exit 1";

/// The scripts of a release: its database's if that changes, its migration's and its application's.
type Scripts = (Option<&'static str>, &'static str, &'static str);

fn define(site: &Site, version: u32, (db, migrate, web): Scripts) {
    if let Some(db) = db {
        site.define(
            "db",
            release(
                version,
                db,
                json!({"volumes": ["data:/data"], "snapshot": ["data"]}),
            ),
        );
    }
    let more = json!({"environment": {"VERSION": version}, "volumes": ["data:/data"], "snapshot": ["data"], "after": ["db"]});
    site.define("migrate", job(migrate, more));
    site.define("web", release(version, web, json!({"after": ["migrate"]})));
}

async fn before_release(scripts: Scripts) -> Site {
    let site = Site::new();
    site.options.borrow_mut().probation = PROBATION;
    define(&site, 1, (Some(WELL), "true", WELL));
    site.converge().await;
    define(&site, 2, scripts);
    site
}

/// Asserts that the application runs on the schema of its own version, and that no database has gone back without its files.
#[track_caller]
fn assert_code_fits_data(site: &Site, case: &str) {
    let writers = site.node.writers_of("data");
    let last = |name: &str| writers.iter().filter_map(|it| it.strip_prefix(name)).max();
    assert!(
        writers.contains(&"migrate@1".to_owned()),
        "{case}: {writers:?}"
    );
    assert_eq!(
        last("migrate@"),
        Some(&*site.version("web")),
        "{case}: {writers:?}"
    );
    assert_eq!(
        last("db@"),
        Some(&*site.version("db")),
        "{case}: {writers:?}"
    );
}

#[tokio::test(start_paused = true)]
async fn a_killed_update_leaves_code_and_data_together() {
    let releases = [
        (None, "true", WELL),
        (None, "exit 1", WELL),
        (None, "true", "exit 1"),
        (None, "true", DIES_LATER),
        (Some("exit 1"), "true", WELL),
        (Some(DIES_LATER), "true", WELL),
        (Some(WELL), "true", DIES_LATER),
    ];
    for (index, scripts) in releases.into_iter().enumerate() {
        for nth in strikes(releases.len(), index) {
            let site = before_release(scripts).await;
            let process = site.node.process();
            process.inject(nth, Fault::KillAfter);
            let ended = site.apply_as(&process).await;
            site.stand_guard().await;
            sleep(Duration::from_secs(20)).await;
            assert_code_fits_data(&site, &format!("{scripts:?} {nth}"));

            define(&site, 3, (Some(WELL), "true", WELL));
            site.converge().await;
            assert_eq!(site.version("web"), "3");
            assert_code_fits_data(&site, &format!("after {scripts:?} {nth}"));
            if ended.is_some() {
                assert!(nth > 8);
                break;
            }
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_killed_rollback_leaves_code_and_data_together() {
    let order = Order {
        data: DataChoice::Restore,
        ..order(ReturnTo::Generation(1))
    };
    for nth in 1.. {
        let site = before_release((Some(WELL), "true", WELL)).await;
        site.converge().await;
        let process = site.node.process();
        process.inject(nth, Fault::KillAfter);
        let ended = site.roll_back_as(&process, &order).await;
        site.stand_guard().await;
        assert_code_fits_data(&site, &nth.to_string());
        let settled = (site.version("web"), site.node.writers_of("data"));
        site.pass(DaemonMode::Converge).await;
        let after_a_pass = (site.version("web"), site.node.writers_of("data"));
        assert_eq!(after_a_pass, settled, "{nth}");
        if let Some(report) = ended {
            assert!(!report.failed() && nth > 8, "{nth}: {:?}", report.errors);
            assert_eq!(site.version("web"), "1");
            break;
        }
    }
}

#[tokio::test(start_paused = true)]
async fn the_daemon_migrates_again_for_a_mended_application() {
    let site = before_release((None, "true", WELL)).await;
    site.converge().await;
    let order = Order {
        data: DataChoice::Restore,
        ..order(ReturnTo::Generation(1))
    };
    site.roll_back_as(&site.node.process(), &order).await;
    site.pass(DaemonMode::Converge).await;
    assert!(
        !site
            .node
            .writers_of("data")
            .contains(&"migrate@2".to_owned())
    );

    site.define("web", release(3, WELL, json!({"after": ["migrate"]})));
    site.pass(DaemonMode::Converge).await;
    assert_eq!(site.version("web"), "3");
    assert!(
        site.node
            .writers_of("data")
            .contains(&"migrate@2".to_owned())
    );
}
