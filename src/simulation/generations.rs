//! Stories of generations, rollbacks and atomic runs.

use serde_json::{Value as Json, json};

use super::site::{A_WHILE, Site, did, job, order, service};
use crate::execute::rollback::Order;
use crate::host::memory::{Fault, ImageSpec};
use crate::pipeline::supervise::DaemonMode;
use crate::plan::rollback::ReturnTo;
use crate::plan::targets::Verb;
use crate::render::report::Report;
use crate::spec::names::kept_image;
use crate::state::{HoldReason, history};

fn named(name: &str) -> ReturnTo {
    ReturnTo::Entries(vec![name.to_owned()])
}

fn version(number: u32, more: Json) -> Json {
    let mut file = service(more);
    file["environment"] = json!({"VERSION": number});
    file
}

fn version_of(site: &Site, name: &str) -> String {
    site.running(name).environment["VERSION"].clone()
}

fn numbers(site: &Site) -> Vec<u32> {
    site.generations()
        .iter()
        .map(|one| one.heading.number)
        .collect()
}

#[track_caller]
fn assert_said(texts: &[String], part: &str) {
    assert!(texts.iter().any(|text| text.contains(part)), "{texts:#?}");
}

#[track_caller]
fn assert_refused(site: &Site, report: &Report, part: &str) {
    assert_said(&report.errors, part);
    assert_eq!(
        site.node.take_calls(),
        [],
        "a refusal has changed something"
    );
}

#[tokio::test(start_paused = true)]
async fn a_rollback_needs_neither_the_tag_nor_the_files_nor_the_registry() {
    let site = Site::new();
    let keys =
        json!({"env_file": "/env", "secrets": ["token"], "files": {"/conf": {"content": "old"}}});
    site.node.write_file("/env", "FROM_FILE=old");
    site.define("token", json!({"kind": "secret", "value": "old"}));
    site.define("app", service(keys));
    site.converge().await;
    let old = site.running("app");

    site.node.write_file("/env", "FROM_FILE=new");
    site.node.tag("app:1", ImageSpec::new("moved"));
    site.define("token", json!({"kind": "secret", "value": "new"}));
    site.define(
        "app",
        service(json!({"env_file": "/env", "secrets": ["token"]})),
    );
    site.define("migrate", job("true", json!({})));
    let report = site.converge().await;
    assert_eq!(
        (report.generation, report.previous_generation),
        (Some(2), Some(1))
    );
    site.node.prune_unnamed_images();
    site.node.set_registry_down(true);

    let planned = site.check_rollback(&order(ReturnTo::Previous)).await;
    let report = site.roll_back(ReturnTo::Previous).await;
    assert_eq!(did(&report), "app:replace token:replace");
    assert_eq!(did(&planned), did(&report));
    assert_eq!((report.returns_to, report.generation), (Some(1), Some(3)));
    assert_said(&report.warnings, "not undone: migrate");
    let back = site.running("app");
    assert_eq!(back.container.image_id, old.container.image_id);
    assert_eq!(
        (back.environment, back.delivered),
        (old.environment, old.delivered)
    );
    assert_eq!(did(&site.roll_back(ReturnTo::Generation(1)).await), "");
}

#[tokio::test(start_paused = true)]
async fn the_daemon_holds_a_rollback_until_the_file_changes_or_an_apply() {
    let site = Site::new();
    site.define("app", version(1, json!({})));
    site.define("gone", service(json!({"volumes": ["/data"]})));
    site.converge().await;
    let data = site.running("gone").volumes;
    site.define("app", version(2, json!({})));
    site.define("added", service(json!({})));
    site.undefine("gone");
    site.converge().await;

    let report = site.roll_back(ReturnTo::Previous).await;
    assert_eq!(did(&report), "added:remove app:replace gone:create");
    assert_eq!(site.running("gone").volumes, data);
    let pass = site
        .pass_as(&site.node.process(), DaemonMode::Converge)
        .await
        .unwrap();
    assert!(
        pass.runs.is_empty() && pass.due.is_none(),
        "the daemon has work"
    );
    site.node.podman_rm("app");
    tokio::time::sleep(std::time::Duration::from_secs(1)).await;
    site.pass(DaemonMode::Converge).await;
    assert_eq!(version_of(&site, "app"), "1");

    site.define("app", version(3, json!({})));
    assert_eq!(did(&site.pass(DaemonMode::Converge).await), "app:replace");
    site.roll_back(named("app")).await;
    assert_eq!(site.state().holds["app"][0].reason, HoldReason::Reverted);
    let report = site.converge().await;
    assert_eq!(did(&report), "added:create app:replace gone:remove");
    assert_said(
        &report.warnings,
        "app was rolled back, and this run ends that hold",
    );
    assert!(site.state().holds.is_empty());
}

#[tokio::test(start_paused = true)]
async fn a_previous_revision_outlives_the_generations_and_the_rest_is_bounded() {
    let site = Site::new();
    site.options.borrow_mut().keep_generations = 2;
    site.define("db", service(json!({"image": "db:latest"})));
    for number in 1..=2 {
        site.node
            .tag("db:latest", ImageSpec::new(&format!("db {number}")));
        site.converge().await;
    }
    site.define("app", service(json!({"image": "app:latest"})));
    for number in 1..=5 {
        site.node
            .tag("app:latest", ImageSpec::new(&format!("app {number}")));
        site.converge().await;
    }
    assert_eq!(numbers(&site), [6, 7]);
    let is_kept = |version: &str| {
        site.node
            .image_id(&kept_image(&ImageSpec::new(version).id()))
            .is_some()
    };
    assert_eq!(["db 1", "app 3", "app 4"].map(is_kept), [true, false, true]);

    site.node.tag("mine:1", ImageSpec::new("app 2"));
    let pruned = site.prune_as(&site.node.process()).await.unwrap();
    assert_eq!(pruned.images.len(), 2);
    let has = |version: &str| site.node.image_id(&ImageSpec::new(version).id()).is_some();
    assert_eq!(
        ["app 1", "app 2", "app 3", "app 4", "2"].map(has),
        [false, true, false, true, true]
    );

    assert_eq!(did(&site.roll_back(named("db")).await), "db:replace");
    assert_eq!(site.running("db").version, "db 1");
}

#[tokio::test(start_paused = true)]
async fn a_rollback_says_what_is_missing_before_it_changes_anything() {
    let site = Site::new();
    site.node
        .tag("localhost/app:1", ImageSpec::new("built here"));
    site.define("app", version(1, json!({"image": "localhost/app:1"})));
    site.define("db", version(1, json!({})));
    site.define("migrate", job("true", json!({})));
    site.converge().await;
    site.node.take_calls();
    assert_refused(
        &site,
        &site.roll_back(ReturnTo::Previous).await,
        "no earlier generation",
    );
    assert_refused(
        &site,
        &site.roll_back(ReturnTo::Generation(9)).await,
        "9 is not kept",
    );
    assert_refused(
        &site,
        &site.roll_back(named("db")).await,
        "no previous revision",
    );
    assert_refused(
        &site,
        &site.roll_back(named("migrate")).await,
        "cannot be undone",
    );
    assert_refused(
        &site,
        &site.roll_back(named("ap")).await,
        "did you mean `app`",
    );

    site.define("app", version(2, json!({})));
    site.define("db", version(2, json!({"rollback": false})));
    site.converge().await;
    site.node.prune_images();
    site.node.take_calls();
    let report = site.roll_back(ReturnTo::Previous).await;
    assert_refused(&site, &report, "app cannot be rolled back: its image");
    assert_refused(
        &site,
        &report,
        "db cannot be rolled back: it says `rollback: false`",
    );

    let forced = Order {
        force: true,
        ..order(named("db"))
    };
    site.roll_back_as(&site.node.process(), &forced)
        .await
        .unwrap();
    assert_eq!(version_of(&site, "db"), "1");
}

#[tokio::test(start_paused = true)]
async fn a_rollback_reloads_what_listens_and_runs_no_job() {
    let site = Site::new();
    let notifies = json!({"notify": ["reload", "hook"]});
    site.define("proxy", service(json!({})));
    site.define(
        "reload",
        json!({"handler": true, "action": "reload", "target": "proxy"}),
    );
    site.define("hook", job("true", json!({"handler": true})));
    for number in 1..=2 {
        site.define("app", version(number, notifies.clone()));
        site.converge().await;
    }
    assert_eq!(
        did(&site.roll_back(named("app")).await),
        "app:replace reload:reload"
    );
    assert!(site.state().notifications.is_empty());
}

#[tokio::test(start_paused = true)]
async fn a_rollback_that_fails_its_gate_leaves_the_newer_version_unheld() {
    let site = Site::new();
    let script = json!({"command": ["sh", "-c", "test -e /allowed && sleep inf"]});
    site.node.write_file("/allowed", "");
    site.define("app", version(1, script));
    site.converge().await;
    site.define("app", version(2, json!({})));
    site.converge().await;
    site.node.delete_file("/allowed");
    assert_eq!(
        did(&site.roll_back(ReturnTo::Previous).await),
        "app:replace:rolled_back"
    );
    assert_eq!(version_of(&site, "app"), "2");
    assert!(site.state().holds.is_empty());
    assert_eq!(numbers(&site), [1, 2]);
}

/// Two services on version 1, whose files say version 2.
async fn about_to_update() -> Site {
    let site = Site::new();
    for number in 1..=2 {
        site.define("first", version(number, json!({})));
        site.define_in(2, "second", version(number, json!({})));
        if number == 1 {
            site.converge().await;
        }
    }
    site
}

#[tokio::test(start_paused = true)]
async fn a_rollback_that_is_killed_anywhere_goes_on_the_same_way() {
    for nth in 1.. {
        let site = about_to_update().await;
        site.converge().await;
        let process = site.node.process();
        process.inject(nth, Fault::KillBefore);
        if site
            .roll_back_as(&process, &order(ReturnTo::Previous))
            .await
            .is_some()
        {
            assert!(nth > 20);
            break;
        }
        let is_over = numbers(&site).len() == 3;
        site.pass(DaemonMode::Converge).await;
        // Once its generation is stored it is over, and another would undo it.
        if !is_over {
            let report = site.roll_back(ReturnTo::Previous).await;
            assert!(!report.failed(), "{nth}: {report:#?}");
        }
        site.pass(DaemonMode::Converge).await;
        assert_eq!(
            ["first", "second"].map(|name| version_of(&site, name)),
            ["1", "1"],
            "{nth}"
        );
    }
}

#[tokio::test(start_paused = true)]
async fn an_atomic_run_undoes_everything_and_so_does_the_next_after_a_kill() {
    for nth in 1.. {
        let site = about_to_update().await;
        site.options.borrow_mut().atomic = true;
        site.define("added", service(json!({})));
        site.define_in(2, "last", job("false", json!({"start_order": 1})));
        let process = site.node.process();
        process.inject(nth, Fault::KillBefore);
        let ended = site.apply_as(&process).await;
        if ended.is_none() {
            assert!(site.apply().await.failed());
        }
        assert_eq!(
            ["first", "second"].map(|name| version_of(&site, name)),
            ["1", "1"],
            "{nth}"
        );
        assert_eq!(site.names(), "first last second", "{nth}");
        if let Some(report) = ended {
            assert_eq!(
                did(&report),
                "added:create added:undo first:replace first:undo last:run:failed second:replace second:undo"
            );
            break;
        }
    }
}

#[tokio::test(start_paused = true)]
async fn an_apply_that_succeeds_ends_a_killed_atomic_run() {
    for nth in 1.. {
        let site = about_to_update().await;
        site.options.borrow_mut().atomic = true;
        let process = site.node.process();
        process.inject(nth, Fault::KillBefore);
        let ended = site.apply_as(&process).await;
        site.converge().await;
        site.define("first", version(3, json!({})));
        site.define_in(2, "last", job("false", json!({})));
        assert!(site.apply().await.failed());
        assert_eq!(
            ["first", "second"].map(|name| version_of(&site, name)),
            ["2", "2"],
            "{nth}"
        );
        if ended.is_some() {
            break;
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_plans_id_follows_all_that_it_would_do() {
    let site = Site::new();
    let mut ids = Vec::new();
    let mut look = async || {
        let id = site.check().await.plan_id.unwrap();
        tokio::time::sleep(std::time::Duration::from_secs(3)).await;
        assert_eq!(site.check().await.plan_id.unwrap(), id);
        assert!(!ids.contains(&id), "change {} is not covered", ids.len());
        ids.push(id.clone());
        id
    };
    let keys = |password: &str, content: &str| {
        service(json!({
            "environment": {"PASSWORD": password},
            "env_file": "/env",
            "secrets": ["token"],
            "files": {"/conf": {"content": content}},
        }))
    };
    site.node.write_file("/env", "A=1");
    site.define("token", json!({"kind": "secret", "value": "one"}));
    site.define("app", keys("one", "one"));
    let first = look().await;
    site.define("app", keys("two", "one"));
    look().await;
    site.define("app", keys("two", "two"));
    look().await;
    site.define("token", json!({"kind": "secret", "value": "two"}));
    look().await;
    site.node.write_file("/env", "A=2");
    look().await;
    site.node.tag("app:1", ImageSpec::new("moved"));
    look().await;
    site.options.borrow_mut().rollback = false;
    look().await;
    site.node.write_file("/etc/machine-id", "another node");
    let last = look().await;

    assert_refused(
        &site,
        &site.apply_expecting(&first).await,
        "the plan is no longer",
    );
    assert_eq!(
        did(&site.apply_expecting(&last).await),
        "app:create token:create"
    );
    site.node.take_calls();
    assert_refused(
        &site,
        &site.apply_expecting(&last).await,
        "the plan is no longer",
    );
}

#[tokio::test(start_paused = true)]
async fn history_has_both_images_and_failed_pulls() {
    let site = Site::new();
    for image in ["app:1", "app:2", "app:3"] {
        site.define("app", service(json!({"image": image})));
        site.apply().await;
    }
    let entries = history::read(site.node.host().store.as_ref()).unwrap();
    let update = &entries[1].particulars;
    assert_eq!(
        update.old_image.as_ref().unwrap().id,
        ImageSpec::new("1").id()
    );
    assert_eq!(update.new_image.as_ref().unwrap().name, "app:2");
    let pull = &entries[2];
    assert!(pull.concerns("app"));
    assert_eq!(
        [&pull.name, &pull.action, &pull.result],
        ["app:3", "pull", "failed"]
    );
}

#[tokio::test(start_paused = true)]
async fn a_rollback_stays_held_through_a_stop_and_a_start_or_a_boot() {
    for is_rebooted in [false, true] {
        let site = Site::new();
        site.define("app", version(1, json!({})));
        site.define("gone", version(1, json!({})));
        site.converge().await;
        site.define("app", version(2, json!({})));
        site.undefine("gone");
        site.converge().await;
        site.roll_back(ReturnTo::Previous).await;

        let process = site.node.process();
        for _ in 0..2 {
            let stop = Verb::Stop { persists: false };
            site.operate_on_all(&process, stop).await.unwrap();
            assert_eq!(did(&site.pass(DaemonMode::Converge).await), "");
        }
        if is_rebooted {
            site.node.reboot();
            tokio::time::sleep(A_WHILE).await;
        } else {
            site.operate_on_all(&process, Verb::Start).await.unwrap();
        }
        for _ in 0..2 {
            assert_eq!(did(&site.pass(DaemonMode::Converge).await), "");
        }
        assert_eq!(version_of(&site, "app"), "1");
        assert_eq!(site.state().holds["gone"][0].reason, HoldReason::Reverted);
    }
}

#[tokio::test(start_paused = true)]
async fn a_broken_entry_that_has_not_changed_holds_no_rollback_up() {
    for step in [1, 2] {
        let site = Site::new();
        site.define_in(2, "app", version(1, json!({"start_order": 1})));
        site.define_in(step, "other", service(json!({"command": "false"})));
        site.options.borrow_mut().keep_going = true;
        site.apply().await;
        site.define_in(2, "app", version(2, json!({"start_order": 1})));
        site.apply().await;
        assert_eq!(version_of(&site, "app"), "2");

        let report = site.roll_back(ReturnTo::Previous).await;
        assert!(report.failed(), "{report:#?}");
        assert_eq!(version_of(&site, "app"), "1");
    }
}

#[tokio::test(start_paused = true)]
async fn a_service_that_became_a_job_is_a_service_again_after_a_rollback() {
    for is_quadlet in [false, true] {
        let mut site = Site::new();
        site.is_quadlet = is_quadlet;
        site.define("app", version(1, json!({})));
        site.converge().await;
        site.define("app", job("true", json!({})));
        site.converge().await;
        assert!(!site.roll_back(ReturnTo::Previous).await.failed());
        assert_eq!(version_of(&site, "app"), "1");
    }
}
