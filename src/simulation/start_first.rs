//! Start-first updates that are killed at each of their operations.

use std::time::Duration;

use serde_json::json;
use tokio::time::sleep;

use super::site::{Site, did, release, strikes};
use crate::host::memory::Fault;
use crate::plan::targets::Verb;
use crate::spec::gate::PROBATION;

const WELL: &str = "sleep inf";

fn define(site: &Site, version: u32, script: &str) {
    let more = json!({"update": "start-first", "ports": ["8080:80"]});
    site.define("web", release(version, script, more));
}

async fn serving() -> Site {
    let site = Site::new();
    site.options.borrow_mut().probation = PROBATION;
    define(&site, 1, WELL);
    site.converge().await;
    site
}

/// Asserts that the service itself answers, and has its holder and nothing else.
#[track_caller]
fn assert_at_rest(site: &Site, case: &str) {
    assert_eq!(site.node.answering("web").as_deref(), Some("web"), "{case}");
    let names = site.names();
    let is_tidy = names.starts_with("web web.cm-holder-") && names.split(' ').count() == 2;
    assert!(is_tidy && !site.node.has_links(), "{case}: {names}");
}

#[tokio::test(start_paused = true)]
async fn some_version_answers_wherever_an_update_is_killed() {
    for (script, outcome) in [(WELL, "2"), ("exit 1", "1")] {
        for nth in 1.. {
            let case = format!("{script} {nth}");
            let site = serving().await;
            define(&site, 2, script);
            let process = site.node.process();
            process.inject(nth, Fault::KillAfter);
            let ended = site.apply_as(&process).await;
            assert!(site.node.answering("web").is_some(), "{case}");
            site.apply().await;
            assert_eq!(site.version("web"), outcome, "{case}");
            assert_at_rest(&site, &case);
            if ended.is_some() {
                assert!(nth > 8);
                break;
            }
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_reboot_anywhere_in_an_update_ends_with_the_service_up() {
    for (index, script) in [WELL, "sleep 3 && exit 1"].into_iter().enumerate() {
        for nth in strikes(2, index) {
            let site = serving().await;
            define(&site, 2, script);
            let process = site.node.process();
            process.inject(nth, Fault::KillAfter);
            let ended = site.apply_as(&process).await;
            site.node.reboot();
            site.stand_guard().await;
            sleep(Duration::from_secs(20)).await;
            assert!(site.node.answering("web").is_some(), "{script} {nth}");
            site.apply().await;
            assert_at_rest(&site, &format!("{script} {nth}"));
            if ended.is_some() {
                break;
            }
        }
    }
}

#[tokio::test(start_paused = true)]
async fn some_copy_answers_wherever_a_restart_is_killed() {
    for nth in 1.. {
        let site = serving().await;
        let process = site.node.process();
        process.inject(nth, Fault::KillAfter);
        let ended = site.operate(&process, Verb::Restart, "web").await;
        assert!(site.node.answering("web").is_some(), "{nth}");
        site.converge().await;
        assert_at_rest(&site, &nth.to_string());
        assert_eq!(did(&site.converge().await), "");
        if ended.is_some() {
            assert!(nth > 8);
            break;
        }
    }
}
