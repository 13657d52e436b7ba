//! Stories that a random history would tell too seldom, or could not judge.

use std::time::Duration;

use chrono::TimeDelta;
use serde_json::json;
use tokio::time::sleep;

use super::site::{A_WHILE, Site, caller, did, job, merged, service};
use crate::host::memory::{Action, Fault, ImageSpec};
use crate::host::unit::UnitState;
use crate::observe::node;
use crate::pipeline::command;
use crate::pipeline::supervise::{DaemonMode, Supervisor};
use crate::plan::targets::{self, Verb};
use crate::render::report::Report;
use crate::state::{Edit, FrontEnd, Hold, HoldReason, directory};

#[tokio::test(start_paused = true)]
async fn ports_are_exchanged_across_orders_but_not_across_a_job_that_has_yet_to_run() {
    let site = Site::new();
    let define = |first: u16, second: u16| {
        site.define("one", service(json!({"ports": [format!("{first}:80")]})));
        site.define_in(
            2,
            "two",
            service(json!({"ports": [format!("{second}:80")]})),
        );
    };
    define(81, 82);
    site.converge().await;
    define(82, 81);
    assert_eq!(did(&site.converge().await), "one:replace two:replace");

    define(81, 82);
    site.define("migrate", job("true", json!({"start_order": 1})));
    let report = site.apply().await;
    assert!(report.failed() && !report.changed());
    let error = report.entries.iter().find_map(|entry| entry.error.as_ref());
    assert!(
        error
            .unwrap()
            .contains("two gives up port 81/tcp only after migrate has run")
    );
}

#[tokio::test(start_paused = true)]
async fn a_new_service_takes_the_port_of_one_that_moves_later_in_the_run() {
    let site = Site::new();
    site.define(
        "old",
        service(json!({"ports": ["80:80"], "start_order": 1})),
    );
    site.converge().await;
    site.define(
        "old",
        service(json!({"ports": ["81:80"], "start_order": 1})),
    );
    site.define("new", service(json!({"ports": ["80:80"]})));
    assert_eq!(did(&site.converge().await), "new:create old:replace");
}

#[tokio::test(start_paused = true)]
async fn a_new_service_is_not_made_while_a_failed_update_keeps_its_port() {
    for (new, order) in [("new", 1), ("new", 0), ("pretender", 0)] {
        let site = Site::new();
        site.define("old", service(json!({"ports": ["80:80"]})));
        site.converge().await;
        let command = ["sh", "-c", "exit 1"];
        let bad = json!({"ports": ["81:80"], "command": command, "start_order": order});
        site.define("old", service(bad));
        site.define(new, service(json!({"ports": ["80:80"]})));
        let mut expected = [
            format!("{new}:conflict:failed"),
            "old:replace:rolled_back".to_owned(),
        ];
        expected.sort();
        assert_eq!(did(&site.apply().await), expected.join(" "));
        let mut calls = site.node.take_calls();
        calls.retain(|call| call.action == Action::Create && call.subject == "old.cm-new");
        assert_eq!(calls.len(), 1, "{new} {order}");
        assert_eq!(site.names(), "old");

        sleep(A_WHILE).await;
        site.pass(DaemonMode::Converge).await;
        assert_eq!(site.names(), "old");
        site.define("old", service(json!({"ports": ["81:80"]})));
        site.converge().await;
        site.running(new);
    }
}

#[tokio::test(start_paused = true)]
async fn a_port_is_not_taken_while_its_holder_is_at_its_gate() {
    for (script, has_moved) in [("sleep inf", true), ("exit 1", false)] {
        for was_there in [true, false] {
            let site = Site::new();
            site.define("old", service(json!({"ports": ["80:80"]})));
            if was_there {
                site.define("taker", service(json!({})));
            }
            site.converge().await;
            let command = ["sh", "-c", script];
            site.define(
                "old",
                service(json!({"ports": ["81:80"], "command": command})),
            );
            site.define("taker", service(json!({"ports": ["80:80"]})));
            let report = site.apply().await;
            assert_eq!(report.failed(), !has_moved, "{}", did(&report));
            sleep(A_WHILE).await;
            site.running("old");
            if has_moved || was_there {
                site.running("taker");
            }
        }
    }
}

#[tokio::test(start_paused = true)]
async fn partners_are_told_apart_whatever_the_clock_does() {
    let site = Site::new();
    site.define("owner", service(json!({"volumes": ["/data"]})));
    site.converge().await;
    site.node.step_clock(TimeDelta::days(-1));
    site.define(
        "sharer",
        service(json!({"volumes_from": ["owner"], "start_order": 1})),
    );
    site.converge().await;
    assert_eq!(did(&site.converge().await), "");

    site.node.step_clock(TimeDelta::days(-1));
    site.node.podman_rm("owner");
    assert_eq!(did(&site.converge().await), "owner:create sharer:replace");
}

#[tokio::test(start_paused = true)]
async fn healing_refuses_another_image_than_the_one_that_was_applied() {
    let site = Site::new();
    let first = ImageSpec::new("first").with_script("sleep inf");
    site.node.publish("moving", first.clone());
    site.define("web", service(json!({"image": "moving"})));
    site.converge().await;
    site.node.podman_rm("web");
    site.node.prune_images();
    sleep(A_WHILE).await;
    assert_eq!(did(&site.pass(DaemonMode::Heal).await), "web:create");

    site.node.podman_rm("web");
    site.node.prune_images();
    site.node.publish("moving", ImageSpec::new("second"));
    sleep(A_WHILE).await;
    assert_eq!(did(&site.pass(DaemonMode::Heal).await), "web:create:failed");
    assert_eq!(site.names(), "");
}

#[tokio::test(start_paused = true)]
async fn only_an_operators_hold_stops_healing() {
    for (reason, is_healed) in [
        (HoldReason::Flapping, true),
        (HoldReason::RolledBack, true),
        (HoldReason::Rescued, true),
        (HoldReason::Stopped, false),
        (HoldReason::Removed, false),
    ] {
        let site = Site::new();
        site.define("web", service(json!({})));
        site.converge().await;
        let hold = Edit::hold(Hold::new("web", reason, None));
        directory::save(site.node.host().store.as_ref(), &hold).unwrap();
        site.node.podman_rm("web");
        site.pass(DaemonMode::Heal).await;
        assert_eq!(site.node.container("web").is_some(), is_healed, "{reason}");
    }
}

#[tokio::test(start_paused = true)]
async fn an_unreadable_file_stops_an_apply_and_the_healing_of_its_own_entry_alone() {
    let site = Site::new();
    for name in ["kept", "lost"] {
        site.define(name, service(json!({})));
    }
    site.converge().await;
    site.operate(&site.node.process(), Verb::Stop { persists: false }, "kept")
        .await;
    let files = site.node.state_files();
    site.node.set_unreadable("holds/kept@stopped.json", true);
    assert!(site.apply().await.errors[0].contains("holds/kept@stopped.json"));
    assert!(site.status().await.has_problems());
    assert_eq!(site.node.state_files(), files);

    site.node.podman_rm("lost");
    assert_eq!(did(&site.pass(DaemonMode::Converge).await), "lost:create");
}

#[tokio::test(start_paused = true)]
async fn the_daemon_repeats_a_rescued_job_only_when_something_has_changed() {
    let site = Site::new();
    site.define("db", service(json!({})));
    site.define("migrate", job("false", json!({"after": "db"})));
    site.define(
        "restore",
        job(
            "true",
            json!({"after": [{"name": "migrate", "when": "failure"}]}),
        ),
    );
    let rescued = "migrate:run:rescued restore:run";
    assert!(did(&site.pass(DaemonMode::Converge).await).ends_with(rescued));
    assert_eq!(did(&site.pass(DaemonMode::Converge).await), "");

    site.define("db", service(json!({"image": "app:2"})));
    assert!(did(&site.pass(DaemonMode::Converge).await).ends_with(rescued));
    assert_eq!(did(&site.converge().await), rescued);
    assert_eq!(did(&site.pass(DaemonMode::Converge).await), "");
    assert_eq!(site.node.runs("restore"), 3);
}

#[tokio::test(start_paused = true)]
async fn the_daemon_applies_no_file_that_is_open_for_writing() {
    let site = Site::new();
    site.node.write_file("/env", "A=1\n");
    site.define("web", service(json!({"env_file": "/env"})));
    site.converge().await;
    site.node.write_file("/env", "A=2\n");
    let definition = Site::path_of(1, "web");
    site.node.write_file(&definition, "");
    for path in ["/env", &definition] {
        site.node.set_open_for_writing(path, true);
        assert_eq!(did(&site.pass(DaemonMode::Converge).await), "", "{path}");
        site.node.set_open_for_writing(path, false);
    }
    assert_eq!(did(&site.pass(DaemonMode::Converge).await), "web:replace");
}

#[tokio::test(start_paused = true)]
async fn the_daemon_keeps_to_a_whole_env_file_when_a_writer_opens_it_in_mid_run() {
    let site = Site::new();
    site.node.write_file("/env", "A=1\nB=1\n");
    site.define("slow", job("sleep 10", json!({})));
    site.define(
        "web",
        service(json!({"env_file": "/env", "start_order": 1})),
    );
    let write_half = async {
        sleep(A_WHILE).await;
        site.node.write_file("/env", "A=2\n");
        site.node.set_open_for_writing("/env", true);
    };
    tokio::join!(site.pass(DaemonMode::Converge), write_half);
    let environment = site.running("web").environment;
    assert_eq!(Vec::from_iter(environment.values()), ["1", "1"]);
}

#[tokio::test(start_paused = true)]
async fn a_job_keeps_nobody_from_healing_restarting_or_pausing() {
    let site = Site::new();
    for name in ["lost", "other"] {
        site.define(name, service(json!({})));
    }
    site.converge().await;
    site.define("long", job("sleep 300", json!({})));
    site.define("later", service(json!({"start_order": 1})));
    let load = || site.load();
    let supervisor = Supervisor::new(site.scope(DaemonMode::Converge), load);
    let host = site.node.host();
    let daemon = caller(FrontEnd::Daemon);
    let meanwhile = async {
        sleep(A_WHILE).await;
        site.node.podman_rm("lost");
        let healed = supervisor.heal_aside(&host, &daemon).await.unwrap();
        assert_eq!(
            did(&Report::of(&healed.concat(), Default::default())),
            "lost:create"
        );
        let restarted = site
            .operate(&site.node.process(), Verb::Restart, "other")
            .await;
        assert_eq!(did(&restarted.unwrap()), "other:restart");
        let store = site.node.host().store;
        command::set_paused(store.as_ref(), true, &caller(FrontEnd::Cli))
            .await
            .unwrap();
        site.running("long");
    };
    let (pass, ()) = tokio::join!(supervisor.pass(&host, &daemon, &|| {}), meanwhile);
    let report = Report::of(&pass.unwrap().runs.concat(), Default::default());
    assert_eq!(did(&report), "later:create:skipped long:run");
}

#[tokio::test(start_paused = true)]
async fn an_operator_who_stops_a_service_at_its_gate_makes_no_bad_update() {
    let site = Site::new();
    site.options.borrow_mut().settle = Some(Duration::from_secs(10));
    site.define("web", service(json!({})));
    site.converge().await;
    site.define("web", service(json!({"image": "app:2"})));
    let stop = async {
        sleep(A_WHILE).await;
        site.node.systemctl_stop("tripleo_web.service");
    };
    assert_eq!(
        did(&tokio::join!(site.apply(), stop).0),
        "web:replace:failed"
    );
    assert_eq!(did(&site.pass(DaemonMode::Converge).await), "");
    assert_eq!(
        site.node.units()["tripleo_web.service"].state,
        UnitState::Inactive
    );
    assert_eq!(did(&site.converge().await), "web:recover");
    assert_eq!(site.running("web").version, "2");
}

#[tokio::test(start_paused = true)]
async fn a_volume_is_mounted_for_as_long_as_it_is_declared_and_a_job_leaks_none() {
    let site = Site::new();
    site.node
        .tag("with", ImageSpec::new("1").with_volume("/app"));
    site.define(
        "web",
        service(json!({"image": "with", "volumes": ["/data"]})),
    );
    let repeated = json!({"volumes": ["/scratch"], "remove": true, "run": "always"});
    site.define("job", job("true", repeated));
    site.converge().await;
    let mut volumes = site.running("web").volumes;
    let all = site.node.volumes();

    site.define("web", service(json!({"volumes": ["/data"]})));
    assert_eq!(did(&site.converge().await), "job:run web:replace");
    volumes.remove("/app").unwrap();
    assert_eq!(site.running("web").volumes, volumes);
    assert_eq!(site.node.volumes(), all);
}

#[tokio::test(start_paused = true)]
async fn a_name_that_a_killed_create_or_a_power_cut_has_left_in_use_is_freed() {
    let site = Site::new();
    site.define("web", service(json!({})));
    site.converge().await;
    for name in ["web.cm-new", "web.cm-old"] {
        site.node.plant_remnant(name).unwrap();
    }
    site.define("web", service(json!({"image": "app:2"})));
    assert_eq!(did(&site.converge().await), "web:replace");
    assert!(site.node.remnants().is_empty());

    let prepare = async |site: &Site| {
        site.define("web", service(json!({})));
        site.converge().await;
        site.define("web", service(json!({"image": "app:2"})));
    };
    for nth in 1..=3 {
        let site = Site::new();
        prepare(&site).await;
        let process = site.node.process();
        process.inject(nth, Fault::KillDuring(Duration::from_secs(60)));
        assert!(site.apply_as(&process).await.is_none());
        site.converge().await;
        assert_eq!(site.names(), "web");
    }
}

#[tokio::test(start_paused = true)]
async fn a_zero_timeout_is_no_limit() {
    let site = Site::new();
    site.options.borrow_mut().job_timeout = Duration::from_secs(1);
    site.define("job", job("sleep 900", json!({"timeout": 0})));
    assert_eq!(did(&site.converge().await), "job:run");
}

#[tokio::test(start_paused = true)]
async fn a_masked_unit_is_a_conflict_and_its_container_stays() {
    let site = Site::new();
    site.define("web", service(json!({})));
    site.converge().await;
    site.node.mask("tripleo_web.service");
    site.define("web", service(json!({"image": "app:2"})));
    assert_eq!(did(&site.apply().await), "web:conflict:failed");
    assert_eq!(site.running("web").version, "1");
}

#[tokio::test(start_paused = true)]
async fn a_follower_that_fails_already_does_not_keep_its_partner_from_being_updated() {
    let site = Site::new();
    let sharing = json!({"volumes_from": ["db"]});
    let broken = merged(sharing.clone(), json!({"command": "absent"}));
    site.define("db", service(json!({})));
    site.define_in(2, "side", service(broken));
    assert_eq!(did(&site.apply().await), "db:create side:create:failed");
    sleep(A_WHILE).await;

    site.define("db", service(json!({"image": "app:2"})));
    site.define_in(2, "side", service(sharing));
    site.converge().await;
    assert_eq!(site.running("db").version, "2");
    site.running("side");
}

#[tokio::test(start_paused = true)]
async fn healing_says_nothing_of_files() {
    let site = Site::new();
    site.define("db", service(json!({})));
    site.define_in(2, "web", service(json!({})));
    site.converge().await;
    site.node.podman_rm("web");
    let report = site.pass(DaemonMode::Heal).await;
    assert_eq!(did(&report), "web:create");
    assert_eq!(report.warnings, [""; 0]);
}

#[tokio::test(start_paused = true)]
async fn the_daemon_runs_no_rescue_from_an_env_file_that_is_open_for_writing() {
    let site = Site::new();
    site.node.write_file("/env", "A=1\n");
    site.node.set_open_for_writing("/env", true);
    site.define("migrate", job("false", json!({})));
    let rescue = json!({"env_file": "/env", "after": [{"name": "migrate", "when": "failure"}]});
    site.define("restore", job("true", rescue));
    assert_eq!(did(&site.pass(DaemonMode::Converge).await), "");
    site.node.set_open_for_writing("/env", false);
    assert_eq!(
        did(&site.pass(DaemonMode::Converge).await),
        "migrate:run:rescued restore:run"
    );
}

#[tokio::test(start_paused = true)]
async fn names_keep_their_order_unless_one_waits_for_another() {
    let site = Site::new();
    for name in ["app", "db", "web"] {
        site.define(name, service(json!({})));
    }
    site.define("late", service(json!({"after": ["db"]})));
    site.converge().await;
    let snapshot = node::observe(&site.node.host(), &[]).await.unwrap();
    let ordered = |verb, given: &str| {
        let names = Vec::from_iter(given.split(' ').map(str::to_owned));
        let targets = targets::named(&names, verb, &snapshot);
        Vec::from_iter(targets.into_iter().map(|target| target.name)).join(" ")
    };
    let stop = Verb::Stop { persists: false };
    assert_eq!(ordered(stop, "app web db"), "app web db");
    assert_eq!(ordered(Verb::Start, "db web app"), "db web app");
    assert_eq!(ordered(stop, "db late"), "late db");
    assert_eq!(ordered(Verb::Start, "late db"), "db late");
}

#[tokio::test(start_paused = true)]
async fn a_users_service_is_deployed_and_updated_in_the_users_own_places() {
    let site = Site::rootless();
    site.define("web", service(json!({})));
    assert_eq!(did(&site.converge().await), "web:create");

    site.define("web", service(json!({"image": "app:2"})));
    let report = site.converge().await;
    assert_eq!(did(&report), "web:replace");
    let commands = report.entries[0].commands.join("\n");
    assert!(commands.contains("systemctl --user start"), "{commands}");
    assert!(
        commands.contains("/home/alice/.local/state/log/"),
        "{commands}"
    );

    let unit = site.node.host().init.unit(&site.unit_of("web")).await;
    let text = unit.unwrap().text.unwrap();
    assert!(text.contains("PIDFile=/run/user/1000/web.pid\n"), "{text}");
    assert!(text.ends_with("WantedBy=default.target\n"), "{text}");
    assert!(!site.converge().await.changed());
}
