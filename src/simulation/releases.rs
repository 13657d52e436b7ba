//! Stories of what a rollback returns to, and of what goes back together.

use serde_json::json;

use super::site::{Site, did, job, order, release};
use crate::execute::rollback::Order;
use crate::host::ErrorKind;
use crate::host::memory::Fault;
use crate::pipeline::supervise::DaemonMode;
use crate::plan::rollback::ReturnTo;
use crate::state::stacks::StackName;

const WELL: &str = "sleep inf";

async fn with_releases(count: u32) -> Site {
    let site = Site::new();
    for version in 1..=count {
        site.define("web", release(version, WELL, json!({})));
        site.converge().await;
    }
    site
}

fn named(name: &str) -> ReturnTo {
    ReturnTo::Entries(vec![name.to_owned()])
}

async fn assert_has_gone_back_to_2(site: &Site) {
    for goal in [ReturnTo::Previous, named("web")] {
        let report = site.roll_back(goal).await;
        assert!(!report.changed() && report.warnings[0].contains("`rollback --to N` goes further"));
    }
    assert_eq!(site.version("web"), "2");
}

#[tokio::test(start_paused = true)]
async fn each_rollback_goes_one_good_release_further() {
    for goal in [ReturnTo::Previous, named("web")] {
        let site = with_releases(3).await;
        for version in ["2", "1"] {
            assert!(!site.roll_back(goal.clone()).await.failed());
            assert_eq!(site.version("web"), version);
        }
        let report = site.roll_back(goal).await;
        assert!(report.failed() && !report.changed());
        site.roll_back(ReturnTo::Generation(3)).await;
        assert_eq!(site.version("web"), "3");
    }
}

#[tokio::test(start_paused = true)]
async fn an_apply_clears_a_rejected_version() {
    let site = with_releases(2).await;
    site.roll_back(ReturnTo::Previous).await;
    site.converge().await;
    site.define("web", release(3, WELL, json!({})));
    site.converge().await;
    site.roll_back(ReturnTo::Previous).await;
    assert_eq!(site.version("web"), "2");
}

#[tokio::test(start_paused = true)]
async fn after_an_update_that_undid_itself_a_rollback_says_so() {
    let site = with_releases(2).await;
    site.define("web", release(3, "exit 1", json!({})));
    assert!(site.apply().await.failed());
    assert_has_gone_back_to_2(&site).await;
}

#[tokio::test(start_paused = true)]
async fn after_a_failed_run_that_has_left_no_update_a_rollback_says_so() {
    for (is_atomic, order) in [(true, 1), (false, 0)] {
        let site = with_releases(2).await;
        site.options.borrow_mut().atomic = is_atomic;
        site.define("web", release(3, WELL, json!({"start_order": 1 - order})));
        site.define(
            "job",
            release(
                3,
                "exit 1",
                json!({"detach": false, "restart": "no", "start_order": order}),
            ),
        );
        assert!(site.apply().await.failed());
        assert_has_gone_back_to_2(&site).await;
    }
}

#[tokio::test(start_paused = true)]
async fn half_a_release_is_taken_back_however_often_its_run_has_failed() {
    let site = Site::new();
    for (version, script) in [(1, "exit 0"), (2, "exit 1"), (2, "exit 1")] {
        site.define("db", release(version, WELL, json!({})));
        site.define(
            "job",
            release(
                version,
                script,
                json!({"detach": false, "restart": "no", "start_order": 1}),
            ),
        );
        site.define("web", release(version, WELL, json!({"start_order": 2})));
        site.apply().await;
    }
    assert_eq!([site.version("db"), site.version("web")], ["2", "1"]);
    site.roll_back(ReturnTo::Previous).await;
    assert_eq!([site.version("db"), site.version("web")], ["1", "1"]);
}

#[tokio::test(start_paused = true)]
async fn half_a_release_is_taken_back_after_a_mend_that_has_failed() {
    for is_atomic in [false, true] {
        let site = Site::new();
        for (db, web, script) in [(1, 1, WELL), (2, 2, "exit 1"), (2, 3, "exit 1")] {
            site.options.borrow_mut().atomic = is_atomic && web == 3;
            site.define("db", release(db, WELL, json!({})));
            site.define("web", release(web, script, json!({"start_order": 1})));
            site.apply().await;
        }
        site.roll_back(ReturnTo::Previous).await;
        assert_eq!([site.version("db"), site.version("web")], ["1", "1"]);
    }
}

#[tokio::test(start_paused = true)]
async fn half_a_release_is_passed_over() {
    let site = Site::new();
    for (db, web, script) in [(1, 1, WELL), (2, 2, "exit 1"), (2, 3, WELL)] {
        site.define("db", release(db, WELL, json!({})));
        site.define("web", release(web, script, json!({"start_order": 1})));
        site.apply().await;
    }
    site.roll_back(ReturnTo::Previous).await;
    assert_eq!([site.version("db"), site.version("web")], ["1", "1"]);
}

#[tokio::test(start_paused = true)]
async fn a_new_input_ends_the_hold_of_a_rollback() {
    let site = Site::new();
    site.define("web", release(1, WELL, json!({"env_file": "/etc/web.env"})));
    for text in ["A=good", "A=bad"] {
        site.node.write_file("/etc/web.env", text);
        site.converge().await;
    }
    site.roll_back(ReturnTo::Previous).await;
    assert_eq!(did(&site.pass(DaemonMode::Converge).await), "");
    site.node.write_file("/etc/web.env", "A=mended");
    assert_eq!(did(&site.pass(DaemonMode::Converge).await), "web:replace");
}

/// `db` and `web` share a password, and the file of its second value is written.
async fn about_to_rotate(web_script: &str) -> Site {
    let site = Site::new();
    site.define("pw", json!({"kind": "secret", "value": "first"}));
    site.define("db", release(1, WELL, json!({"secrets": ["pw"]})));
    site.define(
        "web",
        release(1, WELL, json!({"secrets": ["pw"], "start_order": 1})),
    );
    site.converge().await;
    site.define("pw", json!({"kind": "secret", "value": "second"}));
    site.define("db", release(2, WELL, json!({"secrets": ["pw"]})));
    site.define(
        "web",
        release(2, web_script, json!({"secrets": ["pw"], "start_order": 1})),
    );
    site
}

fn passwords(site: &Site) -> [String; 2] {
    ["db", "web"].map(|name| site.running(name).delivered["pw"].clone())
}

async fn about_to_fail_late() -> Site {
    let site = Site::new();
    site.define("app", release(1, WELL, json!({})));
    site.define("proxy", release(1, WELL, json!({"after": ["app"]})));
    site.converge().await;
    site.define(
        "app",
        release(2, "sleep 3; exit 1", json!({"probation": "10s"})),
    );
    site.define(
        "proxy",
        release(2, WELL, json!({"after": ["app"], "probation": "1s"})),
    );
    site
}

#[tokio::test(start_paused = true)]
async fn a_failed_rotation_goes_back_whole_until_the_file_is_mended() {
    let site = about_to_rotate("exit 1").await;
    assert!(site.apply().await.failed());
    assert_eq!(passwords(&site), ["first", "first"]);
    assert_eq!(site.version("db"), "2");

    let db = site.running("db").container.id;
    for _ in 0..3 {
        site.pass(DaemonMode::Converge).await;
    }
    assert_eq!(site.running("db").container.id, db);
    site.define(
        "web",
        release(3, WELL, json!({"secrets": ["pw"], "start_order": 1})),
    );
    site.pass(DaemonMode::Converge).await;
    assert_eq!(passwords(&site), ["second", "second"]);
}

#[tokio::test(start_paused = true)]
async fn a_secret_and_its_users_are_rolled_back_together() {
    for (name, web) in [("web", "1"), ("pw", "2")] {
        let site = about_to_rotate(WELL).await;
        site.converge().await;
        let report = site.roll_back(named(name)).await;
        assert!(!report.failed(), "{report:#?}");
        assert_eq!(passwords(&site), ["first", "first"]);
        assert_eq!([site.version("db"), site.version("web")], ["2", web]);
        assert_eq!(did(&site.pass(DaemonMode::Converge).await), "");
    }
}

#[tokio::test(start_paused = true)]
async fn the_daemon_does_not_try_a_rejected_user_on_the_old_value() {
    let site = about_to_rotate("exit 1").await;
    assert!(site.apply().await.failed());
    let started = site.running("web").container.started;
    for _ in 0..3 {
        site.pass(DaemonMode::Converge).await;
    }
    assert_eq!(site.running("web").container.started, started);
}

#[tokio::test(start_paused = true)]
async fn a_rotation_that_is_killed_anywhere_leaves_no_split() {
    for script in [WELL, "exit 1"] {
        for nth in 1.. {
            let site = about_to_rotate(script).await;
            let process = site.node.process();
            process.inject(nth, Fault::KillAfter);
            let ended = site.apply_as(&process).await;
            site.stand_guard().await;
            let [db, web] = passwords(&site);
            assert_eq!(db, web, "{script} {nth}");
            if ended.is_some() {
                break;
            }
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_disk_that_fills_anywhere_in_a_rotation_leaves_no_split() {
    for script in [WELL, "exit 1"] {
        for nth in 1.. {
            let site = about_to_rotate(script).await;
            let (process, node) = (site.node.process(), site.node.clone());
            process.before(nth, move || node.set_state_disk_full(true));
            let report = site.apply_as(&process).await;
            let [db, web] = passwords(&site);
            assert_eq!(
                db,
                web,
                "{script} {nth} {:?}",
                report.map(|it| (did(&it), it.errors))
            );
            if process.changes() < nth {
                break;
            }
        }
    }
}

#[tokio::test(start_paused = true)]
async fn what_follows_a_failed_probation_goes_back_wherever_the_run_is_killed() {
    for nth in 1.. {
        let site = about_to_fail_late().await;
        let process = site.node.process();
        process.inject(nth, Fault::KillAfter);
        let ended = site.apply_as(&process).await;
        site.stand_guard().await;
        assert_eq!(
            [site.version("app"), site.version("proxy")],
            ["1", "1"],
            "{nth}"
        );
        if ended.is_some() {
            break;
        }
    }
}

#[tokio::test(start_paused = true)]
async fn what_a_killed_undo_has_left_is_no_release() {
    for nth in 1.. {
        let site = about_to_fail_late().await;
        let process = site.node.process();
        process.inject(nth, Fault::KillAfter);
        let ended = site.apply_as(&process).await;
        site.define("app", release(3, WELL, json!({})));
        site.converge().await;
        assert!(!site.roll_back(ReturnTo::Previous).await.failed(), "{nth}");
        assert_eq!(
            [site.version("app"), site.version("proxy")],
            ["1", "1"],
            "{nth}"
        );
        if ended.is_some() {
            break;
        }
    }
}

#[tokio::test(start_paused = true)]
async fn what_a_killed_apply_has_left_is_no_release() {
    for nth in 1.. {
        let site = about_to_fail_late().await;
        site.define("app", release(2, WELL, json!({})));
        let process = site.node.process();
        process.inject(nth, Fault::KillAfter);
        let ended = site.apply_as(&process).await;
        site.stand_guard().await;
        site.converge().await;
        assert!(!site.roll_back(ReturnTo::Previous).await.failed(), "{nth}");
        assert_eq!(
            [site.version("app"), site.version("proxy")],
            ["1", "1"],
            "{nth}"
        );
        if ended.is_some() {
            break;
        }
    }
}

#[tokio::test(start_paused = true)]
async fn the_daemon_tries_a_rename_that_fails_once() {
    let site = Site::new();
    let port = json!({"ports": ["80:80"]});
    site.define("app", release(1, WELL, port.clone()));
    site.converge().await;
    site.undefine("app");
    site.define("web", release(2, "exit 1", port.clone()));
    site.pass(DaemonMode::Converge).await;
    let app = site.running("app").container.id;
    for _ in 0..3 {
        site.pass(DaemonMode::Converge).await;
    }
    assert_eq!(site.running("app").container.id, app);
    assert_eq!(site.names(), "app");

    site.define("web", release(3, WELL, port));
    site.converge().await;
    assert_eq!(site.names(), "web");
}

#[tokio::test(start_paused = true)]
async fn of_two_renames_with_one_image_the_failed_one_goes_back() {
    let site = Site::new();
    let role = |name: &str| json!({"labels": {"role": name}, "settle": "1s"});
    site.define("app", release(1, WELL, role("serves pages to visitors")));
    site.define("worker", release(1, WELL, role("empties the queue")));
    site.converge().await;
    site.undefine("app");
    site.undefine("worker");
    site.define(
        "php",
        release(1, "exit 1", role("serves pages to visitors")),
    );
    site.define("queue", release(1, WELL, role("empties the queue")));
    assert!(site.apply().await.failed());
    assert_eq!(site.names(), "app queue");
}

#[tokio::test(start_paused = true)]
async fn another_stacks_run_leaves_no_split_behind_a_power_cut() {
    for nth in 1.. {
        let site = about_to_rotate(WELL).await;
        let process = site.node.process();
        process.inject(nth, Fault::KillAfter);
        let ended = site.apply_as(&process).await;
        let other = site.beside("/simulated/other");
        other.define_in(2, "far", release(1, WELL, json!({})));
        other.apply().await;
        let [db, web] = passwords(&site);
        assert_eq!(db, web, "{nth}");
        if ended.is_some() {
            break;
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_stacks_rollback_finishes_an_atomic_undo_wherever_that_has_failed() {
    for nth in 1.. {
        let site = Site::new();
        site.define("app", release(1, WELL, json!({})));
        site.converge().await;
        site.undefine("app");
        site.define("web", release(2, WELL, json!({})));
        site.define("migrate", job("exit 1", json!({"start_order": 1})));
        site.options.borrow_mut().atomic = true;
        let process = site.node.process();
        process.inject(nth, Fault::Fail(ErrorKind::Lasting));
        site.apply_as(&process).await;
        let order = Order {
            stacks: Some(StackName::Dir(site.tree.into())),
            ..order(ReturnTo::Previous)
        };
        let report = site.roll_back_as(&site.node.process(), &order).await;
        assert!(
            site.node
                .container("app")
                .is_some_and(|it| it.container.is_running()),
            "{nth} {report:#?}"
        );
        if process.changes() < nth {
            break;
        }
    }
}

#[tokio::test(start_paused = true)]
async fn the_daemon_leaves_a_killed_rollback_its_destination() {
    for nth in 1.. {
        let site = about_to_rotate(WELL).await;
        site.converge().await;
        let process = site.node.process();
        process.inject(nth, Fault::KillAfter);
        if site
            .roll_back_as(&process, &order(ReturnTo::Previous))
            .await
            .is_some()
        {
            break;
        }
        site.stand_guard().await;
        site.pass(DaemonMode::Converge).await;
        let [db, web] = passwords(&site);
        assert_eq!(db, web, "{nth}");
        let report = site.roll_back(ReturnTo::Previous).await;
        assert_eq!(
            [site.version("db"), site.version("web")],
            ["1", "1"],
            "{nth} {}",
            did(&report)
        );
        assert_eq!(passwords(&site), ["first", "first"], "{nth}");
    }
}

#[tokio::test(start_paused = true)]
async fn services_do_not_end_on_different_sides_of_a_renamed_network() {
    let site = Site::new();
    let define = |network: &str, script: &str| {
        site.define(network, json!({"kind": "network"}));
        site.define("db", release(1, WELL, json!({"net": network})));
        site.define(
            "web",
            release(1, script, json!({"net": network, "after": ["db"]})),
        );
    };
    define("old", WELL);
    site.converge().await;
    site.undefine("old");
    define("new", "exit 1");
    assert!(site.apply().await.failed());
    for name in ["db", "web"] {
        assert!(site.running(name).container.is_attached_to("old"), "{name}");
    }
}
