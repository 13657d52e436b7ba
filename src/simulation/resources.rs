//! Stories of networks, volumes, secrets and files.

use std::collections::BTreeMap;

use serde_json::{Value as Json, json};

use super::site::{Site, did, job, merged, service};
use crate::host::memory::Fault;
use crate::pipeline::supervise::DaemonMode;
use crate::plan::targets::Verb;
use crate::spec::blueprint::Blueprint;
use crate::spec::resource::{Resource, ResourceId, ResourceKind};
use crate::spec::revision::Revision;
use crate::state::Setback;

fn network(subnet: &str) -> Json {
    json!({"kind": "network", "subnet": subnet})
}

fn secret(value: &str) -> Json {
    json!({"kind": "secret", "value": value})
}

fn resource(file: Json) -> Resource {
    serde_json::from_value(file).unwrap()
}

fn subnet_of(site: &Site) -> String {
    let id = ResourceId::new(ResourceKind::Network, "lan");
    site.node.resources()[&id].resource.subnet[0].to_string()
}

fn names_of_resources(site: &Site) -> String {
    Vec::from_iter(site.node.resources().into_keys().map(|id| id.name)).join(" ")
}

/// A service with a fixed address, one without, and a job that has run.
async fn on_a_network() -> Site {
    let site = Site::new();
    site.define("lan", network("10.1.0.0/24"));
    site.define("db", service(json!({"net": "lan", "ip": "10.1.0.5"})));
    site.define("init", job("true", json!({"net": "lan", "start_order": 1})));
    site.define_in(2, "web", service(json!({"net": "lan"})));
    assert_eq!(
        did(&site.converge().await),
        "db:create init:run lan:create web:create"
    );
    site
}

#[tokio::test(start_paused = true)]
async fn a_network_changes_with_its_services_whenever_the_run_is_killed() {
    for (address, subnet) in [("10.2.0.5", "10.2.0.0/24"), ("10.1.0.5", "10.1.0.0/24")] {
        for nth in 1.. {
            let site = on_a_network().await;
            site.define("lan", network("10.2.0.0/24"));
            site.define("db", service(json!({"net": "lan", "ip": address})));
            let process = site.node.process();
            process.inject(nth, Fault::KillAfter);
            let first = site.apply_as(&process).await;
            if nth % 2 == 0 {
                site.node.reboot();
            }
            let report = site.apply().await;

            assert_eq!(
                report.failed(),
                subnet == "10.1.0.0/24",
                "{nth}: {report:#?}"
            );
            assert_eq!(subnet_of(&site), subnet, "{nth}");
            assert_eq!(site.names(), "db init web");
            site.running("db");
            site.running("web");
            for view in site.node.containers().values() {
                assert_eq!(view.container.networks, ["lan"], "{nth}");
            }
            assert_eq!(site.node.runs("init"), 1);
            if first.is_some() {
                assert!(nth > 20);
                break;
            }
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_network_stays_while_a_stranger_is_attached() {
    let site = on_a_network().await;
    let mut stranger = Revision::default();
    stranger.definition.settings =
        serde_json::from_value(json!({"image": "app:1", "net": "lan"})).unwrap();
    site.node
        .plant_container(
            &Blueprint::new(&stranger, "guest", &site.node.realm()),
            BTreeMap::new(),
        )
        .unwrap();
    site.define("lan", network("10.2.0.0/24"));
    let report = site.apply().await;
    assert!(report.failed() && !report.changed());
    assert!(report.entries[0].reason.starts_with("guest is attached"));

    for name in ["lan", "db", "init", "web"] {
        site.undefine(name);
    }
    let report = site.converge().await;
    assert!(
        report
            .warnings
            .concat()
            .contains("lan is no longer defined, but stays while guest uses it")
    );
    site.node.podman_rm("guest");
    assert_eq!(did(&site.converge().await), "lan:remove");
}

#[tokio::test(start_paused = true)]
async fn what_was_made_elsewhere_is_used_if_it_matches_and_never_removed() {
    let site = Site::new();
    let theirs = merged(
        network("10.1.0.0/24"),
        json!({"name": "lan", "labels": {"theirs": 1}}),
    );
    site.node.plant_resource(&resource(theirs), None);
    site.define("lan", network("10.1.0.0/24"));
    assert_eq!(did(&site.converge().await), "");
    site.define("lan", network("10.2.0.0/24"));
    assert_eq!(did(&site.apply().await), "lan:conflict:failed");
    site.undefine("lan");
    site.define("other", network("10.1.0.0/16"));
    assert_eq!(did(&site.apply().await), "other:conflict:failed");
    site.undefine("other");
    assert_eq!(did(&site.converge().await), "");
    assert_eq!(subnet_of(&site), "10.1.0.0/24");
}

#[tokio::test(start_paused = true)]
async fn a_volume_is_never_made_again_or_removed() {
    let site = Site::new();
    site.define("data", json!({"kind": "volume", "uid": 7}));
    site.converge().await;
    site.define("data", json!({"kind": "volume", "uid": 8}));
    site.options.borrow_mut().take_over = true;
    assert_eq!(did(&site.apply().await), "data:conflict:failed");
    site.undefine("data");
    assert!(site.converge().await.warnings[0].starts_with("the volume data is kept"));
    site.converge().await;
    assert_eq!(names_of_resources(&site), "data");
}

#[tokio::test(start_paused = true)]
async fn a_rollback_and_healing_keep_the_old_secret_and_the_old_file() {
    let site = Site::new();
    let web = |content: &str| {
        service(json!({"secrets": ["token,type=env"], "files": {"/conf": {"content": content}}}))
    };
    site.define("token", secret("first"));
    site.define("web", web("old"));
    site.converge().await;
    let old = site.running("web").delivered;
    assert_eq!(Vec::from_iter(old.values()), ["old", "first"]);

    site.define("token", secret("second"));
    site.define("web", merged(web("new"), json!({"command": "false"})));
    assert_eq!(
        did(&site.apply().await),
        "token:replace token:undo web:replace:rolled_back"
    );
    assert_eq!(site.running("web").delivered, old);
    site.node.podman_rm("web");
    assert_eq!(did(&site.pass(DaemonMode::Heal).await), "web:create");
    assert_eq!(site.running("web").delivered, old);

    site.define("web", web("new"));
    assert_eq!(did(&site.converge().await), "token:replace web:replace");
    assert_eq!(
        Vec::from_iter(site.running("web").delivered.values()),
        ["new", "second"]
    );
    assert_eq!(site.node.resources().len(), 2, "the secret and one copy");
}

#[tokio::test(start_paused = true)]
async fn lost_secrets_come_back_without_a_restart() {
    let site = Site::new();
    site.define("token", secret("first"));
    site.define("web", service(json!({"secrets": ["token,type=env"]})));
    site.converge().await;
    let before = names_of_resources(&site);
    site.node.remove_unused(ResourceKind::Secret);
    assert_eq!(
        did(&site.pass(DaemonMode::Heal).await),
        "token:create web:recover"
    );
    assert_eq!(did(&site.converge().await), "");
    assert_eq!(names_of_resources(&site), before);
    assert_eq!(site.running("web").starts, 1);

    site.node.remove_unused(ResourceKind::Secret);
    let report = site
        .operate(&site.node.process(), Verb::Restart, "web")
        .await;
    assert_eq!(did(&report.unwrap()), "web:restart");
}

#[tokio::test(start_paused = true)]
async fn a_secret_whose_file_cannot_be_read_keeps_its_value() {
    let site = Site::new();
    site.define_in(2, "token", secret("first"));
    site.converge().await;
    site.define_in(2, "token", json!({"kind": "secret", "file": "/etc/token"}));
    assert_eq!(did(&site.apply().await), "token:conflict:failed");
    site.define("might_write_it", job("true", json!({})));
    assert_eq!(
        did(&site.apply().await),
        "might_write_it:run token:replace:failed"
    );
    site.node.write_file("/etc/token", "first");
    assert_eq!(did(&site.converge().await), "");
}

#[tokio::test(start_paused = true)]
async fn a_removed_stack_stays_away_until_it_is_applied() {
    let site = on_a_network().await;
    site.define("data", json!({"kind": "volume"}));
    site.converge().await;
    let report = site
        .operate_on_all(&site.node.process(), Verb::Remove)
        .await
        .unwrap();
    let order = report.entries.iter().map(|entry| entry.name.as_str());
    assert_eq!(Vec::from_iter(order), ["web", "init", "db", "lan", "data"]);
    assert_eq!(did(&site.pass(DaemonMode::Converge).await), "");
    assert_eq!(names_of_resources(&site), "data");
    assert!(!site.status().await.has_problems());
    assert_eq!(
        did(&site.converge().await),
        "db:create init:run lan:create web:create"
    );
}

#[tokio::test(start_paused = true)]
async fn status_tells_what_a_run_left_undone_until_that_is_over() {
    let site = Site::new();
    site.define("db", service(json!({"volumes": ["/missing:/missing"]})));
    site.define("web", service(json!({"after": ["db"]})));
    assert_eq!(
        did(&site.apply().await),
        "db:create:failed web:create:skipped"
    );
    let undone = async || {
        let rows = site.status().await.containers.into_iter();
        Vec::from_iter(
            rows.filter_map(|row| Some((row.undone?, row.problem.is_some())))
                .map(|(undone, is_problem)| (undone.why, undone.attempts, is_problem)),
        )
    };
    assert_eq!(
        undone().await,
        [(Setback::Failed, 1, true), (Setback::Skipped, 1, true)]
    );

    site.define("db", service(json!({})));
    site.converge().await;
    assert_eq!(undone().await, []);

    site.define("db", service(json!({"image": "absent:1"})));
    site.apply().await;
    site.apply().await;
    assert_eq!(undone().await, [(Setback::PullFailed, 2, true)]);
    site.define("db", service(json!({})));
    site.pass(DaemonMode::Converge).await;
    assert_eq!(undone().await, []);
}
