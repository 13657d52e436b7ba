//! Stories of replacements that fail or are cut off.

use std::time::Duration;

use serde_json::{Value as Json, json};
use tokio::time::sleep;

use super::site::{A_WHILE, Site, did, job, merged, service};
use crate::host::ErrorKind;
use crate::host::memory::{Fault, ImageSpec};
use crate::pipeline::supervise::DaemonMode;
use crate::plan::targets::Verb;
use crate::spec::options::Wait;
use crate::state::{Edit, directory};

/// A service that is healthy on `app:1` alone.
fn probed(more: Json) -> Json {
    let healthcheck = json!({"test": "grep -q 1 /version", "interval": 1, "start_period": 3});
    service(merged(json!({"healthcheck": healthcheck}), more))
}

/// Runs a story once for each change of the `apply` that `prepare` sets up, with a kill there.
async fn with_a_kill_anywhere(prepare: impl AsyncFn(&Site), conclude: impl AsyncFn(&Site, u32)) {
    for nth in 1.. {
        let site = Site::new();
        prepare(&site).await;
        let process = site.node.process();
        process.inject(nth, Fault::KillAfter);
        if site.apply_as(&process).await.is_some() {
            return assert!(nth > 10, "the run made only {nth} changes");
        }
        conclude(&site, nth).await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_health_gate_outlives_a_kill_anywhere_and_a_reboot() {
    let prepare = async |site: &Site| {
        site.define("web", probed(json!({})));
        site.converge().await;
        sleep(A_WHILE).await;
        site.define("web", probed(json!({"image": "app:2"})));
    };
    with_a_kill_anywhere(prepare, async |site, nth| {
        site.node.reboot();
        sleep(Duration::from_secs(1)).await;
        assert!(site.apply().await.failed(), "kill {nth}");
        assert_eq!(site.running("web").version, "1", "kill {nth}");
        assert_eq!(site.names(), "web");
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn a_rollback_runs_the_handlers_that_reload_and_withdraws_the_others() {
    let site = Site::new();
    let notify = json!({"notify": ["reload", "hook"]});
    site.define("proxy", service(json!({})));
    site.define("app", service(notify.clone()));
    site.define(
        "reload",
        json!({"handler": true, "action": "reload", "target": "proxy"}),
    );
    site.define("hook", job("true", json!({"handler": true})));
    site.converge().await;
    site.define("app", service(merged(notify, json!({"command": "false"}))));
    assert_eq!(
        did(&site.apply().await),
        "app:replace:rolled_back reload:reload"
    );
    assert_eq!(site.running("proxy").reloads, 2);
    assert!(site.state().notifications.is_empty());
}

#[tokio::test(start_paused = true)]
async fn a_rollback_makes_a_pruned_old_container_again_from_its_revision() {
    let site = Site::new();
    site.define("web", probed(json!({"volumes": ["/data"]})));
    site.converge().await;
    let data = site.running("web").volumes;
    sleep(A_WHILE).await;
    site.define(
        "web",
        probed(json!({"image": "app:2", "volumes": ["/data"]})),
    );
    let prune = async {
        sleep(Duration::from_secs(1)).await;
        assert_eq!(site.names(), "web web.cm-old");
        site.node.prune_containers();
    };
    let (report, ()) = tokio::join!(site.apply(), prune);
    assert_eq!(did(&report), "web:replace:rolled_back");
    assert_eq!(site.running("web").version, "1");
    assert_eq!(site.running("web").volumes, data);
}

#[tokio::test(start_paused = true)]
async fn an_old_container_that_cannot_be_made_again_does_not_block_a_corrected_file() {
    let site = Site::new();
    site.node.tag("moving", ImageSpec::new("1"));
    site.define("web", probed(json!({"image": "moving"})));
    site.converge().await;
    sleep(A_WHILE).await;
    site.node.tag("moving", ImageSpec::new("2"));
    let prune = async {
        sleep(Duration::from_secs(1)).await;
        site.node.prune_containers();
        site.node.tag("app:1", ImageSpec::new("10"));
        site.node.prune_images();
    };
    let (report, ()) = tokio::join!(site.apply(), prune);
    assert_eq!(did(&report), "web:replace:failed");
    let error = report.entries[0].error.as_ref().unwrap();
    assert!(error.contains("it has no container now"), "{error}");

    site.node.tag("moving", ImageSpec::new("11"));
    assert_eq!(did(&site.converge().await), "web:create");
    assert_eq!(site.running("web").version, "11");
}

#[tokio::test(start_paused = true)]
async fn no_error_in_a_recovery_brings_back_a_version_that_rollback_false_has_left_behind() {
    for nth in 1..20 {
        let site = Site::new();
        site.options.borrow_mut().settle = Some(A_WHILE);
        site.define("db", service(json!({})));
        site.converge().await;
        site.define("db", service(json!({"image": "app:2", "rollback": false})));
        let killed = site.node.process();
        let kill = async {
            sleep(Duration::from_secs(1)).await;
            assert_eq!(site.running("db").version, "2");
            killed.kill();
        };
        tokio::join!(site.apply_as(&killed), kill);
        // This leaves the recovery something to do before the gate.
        site.node.reboot();
        site.node.systemctl_disable("tripleo_db.service");
        site.node.systemctl_start("tripleo_db.service").unwrap();

        let unlucky = site.node.process();
        unlucky.inject(nth, Fault::Fail(ErrorKind::Lasting));
        site.apply_as(&unlucky).await;
        assert_eq!(site.running("db").version, "2", "error {nth}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_boot_never_runs_the_job_that_was_replacing_a_service() {
    let prepare = async |site: &Site| {
        site.define("flex", service(json!({})));
        site.converge().await;
        site.define("flex", job("true", json!({"image": "app:2"})));
    };
    with_a_kill_anywhere(prepare, async |site, nth| {
        site.node.reboot();
        sleep(A_WHILE).await;
        let found = site.node.container("flex");
        let is_repeated = found.is_some_and(|found| found.version == "2" && found.starts > 1);
        assert!(!is_repeated, "kill {nth}");
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn a_guest_without_a_record_never_starts_its_old_owner() {
    let prepare = async |site: &Site| {
        site.define("db", service(json!({})));
        site.define("side", service(json!({"net": ["container:db"]})));
        site.converge().await;
        let lost = Edit::forget(site.state().service("side").unwrap());
        directory::save(site.node.host().store.as_ref(), &lost).unwrap();
        site.define("db", service(json!({"image": "app:2"})));
        site.define("side", service(json!({})));
    };
    with_a_kill_anywhere(prepare, async |site, nth| {
        site.converge().await;
        assert!(site.node.overlaps().is_empty(), "kill {nth}");
        assert_eq!(site.names(), "db side");
    })
    .await;
}

#[tokio::test(start_paused = true)]
async fn a_disk_that_fills_anywhere_lets_an_update_finish_or_be_undone() {
    for (command, version) in [("sleep inf", "2"), ("false", "1")] {
        for nth in 1.. {
            let site = Site::new();
            site.define("web", service(json!({})));
            site.converge().await;
            site.define(
                "web",
                service(json!({"image": "app:2", "command": command})),
            );
            let (process, node) = (site.node.process(), site.node.clone());
            process.before(nth, move || node.set_state_disk_full(true));
            site.apply_as(&process).await;
            let running = site.running("web");
            assert_eq!(
                (running.version.as_str(), site.names().as_str()),
                (version, "web"),
                "{nth}"
            );
            assert_eq!(
                site.state().service("web").unwrap().container_id,
                running.container.id
            );
            if process.changes() < nth {
                break;
            }
        }
    }
}

#[tokio::test(start_paused = true)]
async fn with_no_room_at_all_nothing_new_begins_and_repairs_go_on() {
    let site = Site::new();
    site.options.borrow_mut().keep_going = true;
    site.define("web", service(json!({})));
    site.converge().await;
    site.node
        .host()
        .store
        .writer()
        .remove("reserve".as_ref())
        .unwrap();
    site.node.set_state_disk_full(true);
    site.define("web", service(json!({"image": "app:2"})));
    site.define("new", service(json!({})));
    site.define("once", job("true", json!({})));
    assert_eq!(
        did(&site.apply().await),
        "new:create:failed once:run:failed web:replace:failed"
    );
    assert_eq!(
        (site.names().as_str(), site.running("web").starts),
        ("web", 1)
    );

    for _ in 0..2 {
        site.node.podman_rm("web");
        assert_eq!(did(&site.pass(DaemonMode::Heal).await), "web:create");
    }
    for verb in [Verb::Stop { persists: false }, Verb::Start] {
        let report = site.operate(&site.node.process(), verb, "web").await;
        assert_eq!(did(&report.unwrap()), format!("web:{verb}"));
    }
    assert_eq!(site.running("web").version, "1");
}

#[tokio::test(start_paused = true)]
async fn an_update_that_is_killed_on_a_full_disk_is_ended_without_any_room() {
    for (command, wanted) in [("sleep inf", ["1", "2"].as_slice()), ("false", &["1"])] {
        for nth in 1.. {
            let site = Site::new();
            site.define("web", service(json!({})));
            site.converge().await;
            site.define(
                "web",
                service(json!({"image": "app:2", "command": command})),
            );
            let (process, node) = (site.node.process(), site.node.clone());
            process.before(nth, move || node.set_state_disk_full(true));
            process.inject(nth + 2, Fault::KillAfter);
            site.apply_as(&process).await;
            site.node.reboot();
            site.pass(DaemonMode::Heal).await;
            assert!(
                wanted.contains(&site.running("web").version.as_str()),
                "{nth}"
            );
            assert_eq!(site.names(), "web", "{nth}");
            if process.changes() < nth {
                break;
            }
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_health_gate_outlives_a_kill_and_the_loss_of_the_state() {
    let prepare = async |site: &Site| {
        site.define("web", probed(json!({})));
        site.converge().await;
        sleep(A_WHILE).await;
        site.define("web", probed(json!({"image": "app:2"})));
    };
    with_a_kill_anywhere(prepare, async |site, nth| {
        // Only a service that is found healthy is held to its probe without a request.
        if site.names() != "web web.cm-old" {
            site.options.borrow_mut().wait = Wait::Healthy;
        }
        let store = site.node.host().store;
        for path in site.node.state_files().keys() {
            store.writer().remove(path.as_ref()).unwrap();
        }
        sleep(A_WHILE).await;
        site.apply().await;
        assert_eq!(site.running("web").version, "1", "kill {nth}");
        assert_eq!(site.names(), "web");
    })
    .await;
}
