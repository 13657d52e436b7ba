//! The contract of `Engine` and `EngineWriter`.

use std::cell::Cell;
use std::collections::BTreeSet;

use serde_json::json;
use tokio::sync::Notify;

use super::support::{
    IMAGE, OTHER_IMAGE, Rig, create, exited, inspect, listed, revision, run, shell, until,
};
use crate::host::container::{ConfigData, Container, ContainerState, Health};
use crate::host::engine::{ExecRequest, ExecState};
use crate::host::{ErrorKind, Host};
use crate::spec::blueprint::Blueprint;
use crate::spec::names::kept_image;

pub async fn a_new_container_has_what_its_blueprint_says(rig: &impl Rig) {
    let host = rig.host().await;
    let web = revision("web", json!({"environment": {"A": "1", "HOME": "/x"}}));
    let other = host.engine.image(OTHER_IMAGE).await.unwrap().unwrap();
    let mut blueprint = Blueprint::new(&web, "web.cm-new", &host.realm);
    blueprint.image_id = Some(other.id.clone());
    let details = host.engine.writer().create(&blueprint).await.unwrap();
    host.engine.writer().sync().await.unwrap();

    assert_eq!(details.environment, [("A".into(), "1".into())].into());
    assert_eq!(details.stop_timeout, 1);
    assert!(details.probe.is_empty() && details.start_error.is_none());
    for found in [&details.container, &listed(&host, &details.container).await] {
        assert_eq!(found.name, "web.cm-new");
        assert_eq!(found.state, ContainerState::Created);
        assert_eq!(found.image_id, other.id);
        assert_eq!(found.labels.config_id, "contract");
        assert!(
            matches!(&found.labels.config_data, ConfigData::Fingerprint(f) if *f == web.fingerprint)
        );
        assert!(found.is_managed_by(web.flavor()));
        assert!(!found.was_started() && found.start_tick.is_none());
    }
}

pub async fn a_name_finds_its_swap_containers_and_nothing_else(rig: &impl Rig) {
    let host = rig.host().await;
    for name in ["a.b", "a.b.cm-old", "axb", "a.b2"] {
        create(&host, &revision(name, json!({}))).await;
    }
    let found = host
        .engine
        .containers_named(&["a.b".to_owned()])
        .await
        .unwrap();
    let names: BTreeSet<&str> = found.iter().map(|found| found.name.as_str()).collect();
    assert_eq!(names, ["a.b", "a.b.cm-old"].into());
    assert!(host.engine.containers_named(&[]).await.unwrap().is_empty());
}

pub async fn a_name_has_one_holder(rig: &impl Rig) {
    let host = rig.host().await;
    let engine = host.engine.writer();
    let web = revision("web", json!({}));
    let first = create(&host, &web).await;
    let again = engine
        .create(&Blueprint::new(&web, "web", &host.realm))
        .await;
    assert_eq!(again.unwrap_err().kind, ErrorKind::NameInUse);
    assert_eq!(host.engine.remnant("web").await.unwrap(), None);

    let second = create(&host, &revision("other", json!({}))).await;
    let refusal = engine.rename(&second, "web").await.unwrap_err();
    assert_eq!(refusal.kind, ErrorKind::NameInUse);
    engine.rename(&first, "web.cm-old").await.unwrap();
    engine.rename(&second, "web").await.unwrap();
    engine.rename(&second, "web").await.unwrap();
    assert_eq!(listed(&host, &second).await.name, "web");
}

pub async fn a_container_that_is_gone_can_be_stopped_and_removed(rig: &impl Rig) {
    let host = rig.host().await;
    let engine = host.engine.writer();
    let web = run(&host, &revision("web", json!({}))).await;
    engine.remove(&web).await.unwrap();
    assert!(host.engine.inspect(&web.id).await.unwrap().is_none());
    engine.stop(&web, 0).await.unwrap();
    engine.remove(&web).await.unwrap();
    assert_eq!(
        engine.start(&web).await.unwrap_err().kind,
        ErrorKind::NotFound
    );
    assert_eq!(
        engine.rename(&web, "x").await.unwrap_err().kind,
        ErrorKind::NotFound
    );
}

pub async fn a_remnant_holds_its_name_until_it_is_removed(rig: &impl Rig) {
    rig.plant_remnant("ghost");
    let host = rig.host().await;
    let engine = host.engine.writer();
    assert!(host.engine.containers().await.unwrap().is_empty());
    let ghost = revision("ghost", json!({}));
    let refusal = engine
        .create(&Blueprint::new(&ghost, "ghost", &host.realm))
        .await
        .unwrap_err();
    assert_eq!(refusal.kind, ErrorKind::NameInUse);
    let web = create(&host, &revision("web", json!({}))).await;
    let refusal = engine.rename(&web, "ghost").await.unwrap_err();
    assert_eq!(refusal.kind, ErrorKind::NameInUse);
    assert_eq!(listed(&host, &web).await.name, "web");

    assert_eq!(host.engine.remnant("other").await.unwrap(), None);
    let id = host.engine.remnant("ghost").await.unwrap().unwrap();
    engine.remove_remnant(&id).await.unwrap();
    engine.remove_remnant(&id).await.unwrap();
    assert_eq!(host.engine.remnant("ghost").await.unwrap(), None);
    create(&host, &ghost).await;
}

pub async fn only_an_inspection_sees_a_lost_layer(rig: &impl Rig) {
    let host = rig.host().await;
    let web = create(&host, &revision("web", json!({"volumes": ["/data"]}))).await;
    rig.lose_layer("web");
    assert_eq!(listed(&host, &web).await.state, ContainerState::Created);
    let details = inspect(&host, &web).await;
    assert_eq!(details.container.state, ContainerState::Broken);
    assert_eq!(details.container.labels.config_id, "contract");
    // It tells of all its mounts or, up to Podman 5.4, of none.
    assert_eq!(details.anonymous_volumes.len(), details.mount_points.len());
    host.engine
        .writer()
        .rename(&web, "web.cm-old")
        .await
        .unwrap();
    host.engine.writer().remove(&web).await.unwrap();
    assert!(host.engine.containers().await.unwrap().is_empty());
}

pub async fn a_job_leaves_its_exit_code_and_its_log(rig: &impl Rig) {
    let host = rig.host().await;
    let script = shell("echo hello && grep -q 1 /version && sleep 0.1 && exit 3");
    let job = run(&host, &revision("job", json!({"command": script}))).await;
    for found in [
        exited(&host, &job).await.container,
        listed(&host, &job).await,
    ] {
        assert_eq!(found.exit_code, 3);
        assert!(found.was_started() && found.start_tick.is_none());
    }
    assert_eq!(
        host.engine.logs(&job.id, job.created).await.unwrap(),
        "hello\n"
    );
}

pub async fn starts_stops_and_unpauses_can_be_repeated(rig: &impl Rig) {
    let host = rig.host().await;
    let engine = host.engine.writer();
    let web = run(&host, &revision("web", json!({}))).await;
    let first = listed(&host, &web).await.start_tick.unwrap();
    engine.start(&web).await.unwrap();
    assert!(engine.start_error(&web).await.is_none());
    assert_eq!(inspect(&host, &web).await.container.start_tick, Some(first));

    rig.pause("web");
    assert_eq!(listed(&host, &web).await.state, ContainerState::Paused);
    engine.unpause(&web).await.unwrap();
    engine.unpause(&web).await.unwrap();

    engine.stop(&web, 0).await.unwrap();
    engine.stop(&web, 0).await.unwrap();
    assert_eq!(exited(&host, &web).await.container.exit_code, 137);
    engine.start(&web).await.unwrap();
    assert!(listed(&host, &web).await.start_tick.unwrap() > first);
}

pub async fn a_container_that_cannot_start_has_never_run(rig: &impl Rig) {
    let host = rig.host().await;
    let engine = host.engine.writer();
    let job = create(&host, &revision("job", json!({"command": ["/missing"]}))).await;
    let refusal = engine.start(&job).await.unwrap_err();
    assert_eq!(refusal.kind, ErrorKind::Fault);
    let found = inspect(&host, &job).await.container;
    assert!(!found.was_started() && !found.is_live());
    assert!(
        engine
            .start_error(&job)
            .await
            .unwrap()
            .message
            .contains("/missing")
    );
}

pub async fn a_host_port_has_one_user(rig: &impl Rig) {
    let host = rig.host().await;
    let engine = host.engine.writer();
    let keys = json!({"net": "bridge", "ports": ["8071:80"]});
    let first = run(&host, &revision("one", keys.clone())).await;
    let second = create(&host, &revision("two", keys)).await;
    let refusal = engine.start_error(&second).await.unwrap();
    assert!(
        refusal.message.contains("address already in use"),
        "{refusal}"
    );
    assert_eq!(refusal.kind, ErrorKind::Fault);
    engine.remove(&first).await.unwrap();
    engine.start(&second).await.unwrap();
}

pub async fn a_guest_starts_its_owner_and_keeps_it_from_removal(rig: &impl Rig) {
    let host = rig.host().await;
    let engine = host.engine.writer();
    let owner = create(&host, &revision("owner", json!({}))).await;
    let guest = create(&host, &revision("guest", json!({"net": "container:owner"}))).await;
    engine.rename(&owner, "owner.cm-old").await.unwrap();
    engine.start(&guest).await.unwrap();
    assert!(engine.remove(&owner).await.is_err());
    assert!(listed(&host, &owner).await.is_running());
    engine.stop(&owner, 0).await.unwrap();
    assert!(listed(&host, &guest).await.is_running());
    engine.remove(&guest).await.unwrap();
    engine.remove(&owner).await.unwrap();
}

pub async fn anonymous_volumes_outlive_their_container_and_can_be_inherited(rig: &impl Rig) {
    let image = rig.image_with_volume();
    let host = rig.host().await;
    let engine = host.engine.writer();
    let declared = host.engine.image(image).await.unwrap().unwrap().volumes;
    assert_eq!(Vec::from_iter(declared), ["/data"]);

    let web = revision(
        "web",
        json!({"image": image, "volumes": ["/own", "named:/named"]}),
    );
    let old = engine
        .create(&Blueprint::new(&web, "web", &host.realm))
        .await
        .unwrap();
    assert_eq!(
        Vec::from_iter(old.anonymous_volumes.keys()),
        ["/data", "/own"]
    );
    assert!(old.mount_points.contains(&"/named".to_owned()));
    let side = revision("side", json!({"image": image, "volumes_from": ["web"]}));
    let side = engine
        .create(&Blueprint::new(&side, "side", &host.realm))
        .await
        .unwrap();
    assert_eq!(side.anonymous_volumes, old.anonymous_volumes);

    engine.remove(&old.container).await.unwrap();
    engine.remove(&side.container).await.unwrap();
    assert!(rig.has_volume(&old.anonymous_volumes["/own"]));
    let mut blueprint = Blueprint::new(&web, "web", &host.realm);
    blueprint.inherited_volumes = old.anonymous_volumes.clone();
    let new = engine.create(&blueprint).await.unwrap();
    assert_eq!(new.anonymous_volumes, old.anonymous_volumes);
}

pub async fn an_unattended_job_times_out_and_removes_itself(rig: &impl Rig) {
    let host = rig.host().await;
    let slow = run(&host, &revision("slow", json!({"timeout": "1s"}))).await;
    let keys = json!({"command": ["true"], "remove": true, "volumes": ["/data"]});
    let job = create(&host, &revision("job", keys)).await;
    let volumes = inspect(&host, &job).await.anonymous_volumes;
    host.engine.writer().start(&job).await.unwrap();
    until("the job and its volume are gone", async || {
        host.engine.inspect(&job.id).await.unwrap().is_none() && !rig.has_volume(&volumes["/data"])
    })
    .await;
    assert_eq!(exited(&host, &slow).await.container.exit_code, -1);
}

async fn probed(host: &Host, name: &str, test: &str) -> Container {
    let keys = json!({"healthcheck": {"test": test, "interval": "1h", "retries": 1}});
    let container = run(host, &revision(name, keys)).await;
    host.engine.run_healthcheck(&container.id).await.unwrap();
    container
}

pub async fn health_follows_the_probe_and_is_remembered_after_a_stop(rig: &impl Rig) {
    let host = rig.host().await;
    let cases = [
        ("well", "grep -q 1 /version", Health::Healthy),
        ("ill", "grep -q 2 /version", Health::Unhealthy),
    ];
    for (name, test, health) in cases {
        let container = probed(&host, name, test).await;
        let is_healthy = health == Health::Healthy;
        let details = inspect(&host, &container).await;
        assert_eq!(details.probe, ["/bin/sh", "-c", test]);
        assert_eq!(details.last_probe.unwrap().exit_code == 0, is_healthy);
        for found in [details.container, listed(&host, &container).await] {
            assert_eq!(found.health, health);
            assert_eq!(found.was_healthy, is_healthy);
        }
        host.engine.writer().stop(&container, 0).await.unwrap();
        let stopped = exited(&host, &container).await.container;
        assert_eq!(stopped.health, Health::None);
        assert_eq!(stopped.was_healthy, is_healthy);
        assert!(!listed(&host, &container).await.was_healthy);
        assert!(host.engine.run_healthcheck(&container.id).await.is_err());
    }
}

async fn prepare_exec(host: &Host, container: &Container, script: &str) -> String {
    let request = ExecRequest {
        command: &shell(script),
        ..ExecRequest::default()
    };
    host.engine
        .writer()
        .create_exec(container, &request)
        .await
        .unwrap()
}

pub async fn an_exec_gives_its_exit_code_and_its_output(rig: &impl Rig) {
    let host = rig.host().await;
    let web = run(&host, &revision("web", json!({}))).await;
    let session = prepare_exec(&host, &web, "echo hello && exit 4").await;
    let state = host.engine.exec_state(&session).await.unwrap();
    assert_eq!(state, Some(ExecState::Ended { exit_code: 0 }));

    let has_started = Cell::new(false);
    let result = host
        .engine
        .writer()
        .run_exec(&session, &|| has_started.set(true))
        .await
        .unwrap();
    assert!(has_started.get());
    assert_eq!(result.exit_code, 4);
    assert_eq!(result.output, "hello\n");
    let state = host.engine.exec_state(&session).await.unwrap();
    assert_eq!(state, Some(ExecState::Ended { exit_code: 4 }));
}

pub async fn an_exec_outlives_its_caller_and_not_its_container(rig: &impl Rig) {
    let host = rig.host().await;
    let engine = host.engine.writer();
    let web = run(&host, &revision("web", json!({}))).await;
    let session = prepare_exec(&host, &web, "sleep inf").await;
    let started = Notify::new();
    let tell = || started.notify_one();
    tokio::select! {
        result = engine.run_exec(&session, &tell) => panic!("it ended: {result:?}"),
        () = started.notified() => {}
    }
    until("the exec runs", async || {
        host.engine.exec_state(&session).await.unwrap() == Some(ExecState::Running)
    })
    .await;
    engine.remove(&web).await.unwrap();
    assert_eq!(host.engine.exec_state(&session).await.unwrap(), None);
}

pub async fn images_are_found_by_name_or_id(rig: &impl Rig) {
    let host = rig.host().await;
    let absent = "localhost/absent:1";
    let id = host.engine.image(IMAGE).await.unwrap().unwrap().id;
    let ids = host
        .engine
        .image_ids(&[IMAGE, &id, absent].into())
        .await
        .unwrap();
    assert_eq!(
        ids,
        [(IMAGE.to_owned(), id.clone()), (id.clone(), id)].into()
    );
    assert!(host.engine.image(absent).await.unwrap().is_none());
}

pub async fn an_image_is_named_and_removed_only_without_containers(rig: &impl Rig) {
    let host = rig.host().await;
    let engine = host.engine.writer();
    let first = rig.image_with_volume();
    let id = host.engine.image(first).await.unwrap().unwrap().id;
    let second = kept_image(&id);
    let names = async || {
        let mut listed = host.engine.images().await.unwrap().into_iter();
        let listed = listed.find(|image| image.id == id).map(|image| image.names);
        let inspected = host
            .engine
            .image(&id)
            .await
            .unwrap()
            .map(|image| image.names);
        assert_eq!(listed, inspected);
        listed.map(Vec::from_iter)
    };
    let mut both = vec![first.to_owned(), second.clone()];
    both.sort();

    engine.name_image(&id, &second).await.unwrap();
    let container = create(&host, &revision("user", json!({"image": first}))).await;
    engine.remove_image(&id).await.unwrap_err();
    assert_eq!(names().await, Some(both));

    for _ in 0..2 {
        engine.unname_image(&id, &second).await.unwrap();
        assert_eq!(names().await, Some(vec![first.to_owned()]));
    }
    engine.name_image(&id, &second).await.unwrap();
    engine.remove(&container).await.unwrap();
    for _ in 0..2 {
        engine.remove_image(&id).await.unwrap();
        assert_eq!(names().await, None);
    }
    let error = engine.name_image(&id, &second).await.unwrap_err();
    assert_eq!(error.kind, ErrorKind::NotFound);
}
