//! The controls that only the node in memory has. The rest is in `host::contract`.

use std::path::Path;
use std::time::Duration;

use chrono::TimeDelta;
use futures_util::FutureExt;
use serde_json::json;
use tokio::time::sleep;

use super::{Action, Damage, Fault, ImageSpec, Node};
use crate::host::ErrorKind;
use crate::host::container::ContainerState;
use crate::host::contract::support::{IMAGE, create, deploy, revision, service};
use crate::host::init::SystemState;
use crate::host::store::{Attempt, LockName};
use crate::host::unit::UnitState;
use crate::spec::blueprint::Blueprint;

fn node() -> Node {
    let node = Node::default();
    node.tag(IMAGE, ImageSpec::new("1"));
    node
}

#[tokio::test(start_paused = true)]
async fn each_fault_has_its_effect_and_a_dead_process_has_none() {
    let cases = [
        (Fault::KillBefore, false, true),
        (Fault::KillAfter, true, true),
        (Fault::Fail(ErrorKind::NoSpace), false, false),
        (Fault::LoseAnswer, true, false),
    ];
    for (fault, is_created, is_dead) in cases {
        let node = node();
        let process = node.process();
        let host = process.host();
        let store = host.store.writer();
        let _lock = store.try_lock(&LockName::Run, "apply").unwrap();
        process.inject(2, fault);
        store.write(Path::new("first"), b"").unwrap();
        let web = revision("web", json!({}));
        let blueprint = Blueprint::new(&web, "web", &host.realm);
        tokio::select! {
            result = host.engine.writer().create(&blueprint) => {
                assert!(result.is_err() && !is_dead);
            }
            () = process.killed() => assert!(is_dead),
        }
        assert_eq!(node.container("web").is_some(), is_created, "{fault:?}");

        let _ = store.write(Path::new("later"), b"");
        assert_eq!(node.state_files().contains_key("later"), !is_dead);
        let attempt = node.host().store.writer().try_lock(&LockName::Run, "next");
        assert_eq!(matches!(attempt, Ok(Attempt::Taken(_))), is_dead);
    }
}

#[tokio::test(start_paused = true)]
async fn a_late_create_is_not_listed_and_yet_takes_the_name() {
    let node = node();
    let process = node.process();
    let host = process.host();
    process.inject(1, Fault::KillDuring(Duration::from_secs(1)));
    let web = revision("web", json!({}));
    tokio::select! {
        _ = create(&host, &web) => panic!("a dead process got an answer"),
        () = process.killed() => {}
    }
    assert!(node.containers().is_empty());
    let next = node.host();
    let again = next
        .engine
        .writer()
        .create(&Blueprint::new(&web, "web", &host.realm))
        .await;
    assert_eq!(again.unwrap_err().kind, ErrorKind::NameInUse);
    assert!(node.container("web").is_some());
}

#[tokio::test(start_paused = true)]
async fn a_power_cut_damages_only_what_was_not_synced() {
    let node = node();
    let process = node.process();
    let host = process.host();
    deploy(&host, &service("safe", json!({}))).await;
    host.engine.writer().sync().await.unwrap();
    deploy(&host, &service("broken", json!({}))).await;
    create(&host, &revision("ghost", json!({}))).await;
    node.power_cut(|name| match name {
        "ghost" => Damage::Remnant,
        _ => Damage::LostLayer,
    });
    assert!(process.killed().now_or_never().is_some());
    let containers = node.containers();
    assert_eq!(containers["safe"].container.state, ContainerState::Running);
    assert_eq!(containers["safe"].starts, 2);
    assert_eq!(containers["broken"].container.state, ContainerState::Broken);
    assert_eq!(Vec::from_iter(node.remnants()), ["ghost"]);
}

#[tokio::test(start_paused = true)]
async fn a_shutdown_refuses_starts_and_blames_no_unit() {
    let node = node();
    let host = node.host();
    let web = service("web", json!({}));
    deploy(&host, &web).await;
    node.begin_shutdown();
    assert_eq!(
        host.init.system_state().await.unwrap(),
        SystemState::Stopping
    );
    let refusal = host.init.writer().restart(&web.unit()).await.unwrap_err();
    assert_eq!(refusal.kind, ErrorKind::Lasting);
    sleep(Duration::from_secs(1)).await;
    assert_eq!(node.units()[&web.unit()].state, UnitState::Inactive);
    node.reboot();
    assert_eq!(node.units()[&web.unit()].state, UnitState::Active);
}

#[tokio::test(start_paused = true)]
async fn a_full_disk_still_lets_files_go_and_an_unreadable_file_is_an_error() {
    let node = node();
    let host = node.host();
    let path = Path::new("entries/web.json");
    host.store.writer().write(path, b"old").unwrap();
    node.set_state_disk_full(true);
    let refusal = host.store.writer().write(path, b"new").unwrap_err();
    assert_eq!(refusal.kind, ErrorKind::NoSpace);
    node.set_unreadable("entries/web.json", true);
    assert!(host.store.read(path).is_err());
    node.set_unreadable("entries/web.json", false);
    assert_eq!(host.store.read(path).unwrap().unwrap(), b"old");
    host.store.writer().remove(path).unwrap();
    assert!(node.state_files().is_empty());
}

#[tokio::test(start_paused = true)]
async fn two_copies_of_an_entry_are_noticed() {
    let node = node();
    let host = node.host();
    let job = revision("job", json!({}));
    for name in ["job", "job.cm-new"] {
        assert!(node.overlaps().is_empty());
        let details = host
            .engine
            .writer()
            .create(&Blueprint::new(&job, name, &host.realm))
            .await;
        host.engine
            .writer()
            .start(&details.unwrap().container)
            .await
            .unwrap();
    }
    assert_eq!(node.runs("job"), 2);
    assert_eq!(Vec::from_iter(node.overlaps()), ["job"]);
    let actions = Vec::from_iter(node.take_calls().iter().map(|call| call.action));
    assert_eq!(actions, [Action::Create, Action::Start].repeat(2));
}

#[tokio::test(start_paused = true)]
async fn a_clock_step_moves_the_time_of_day_and_no_timer() {
    let node = node();
    let host = node.host();
    create(&host, &revision("job", json!({"command": ["sleep", "60"]}))).await;
    node.podman_start("job");
    let before = host.init.now();
    node.step_clock(TimeDelta::hours(1));
    assert_eq!(host.init.now() - before, TimeDelta::hours(1));
    assert!(node.container("job").unwrap().container.is_running());
    sleep(Duration::from_secs(60)).await;
    assert!(!node.container("job").unwrap().container.is_running());
}
