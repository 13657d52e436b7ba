//! The contract of networks, volumes and secrets, and of scheduled jobs.

use serde_json::{Value as Json, json};

use super::support::{Rig, create, exited, listed, revision, shell};
use crate::host::engine::LogRequest;
use crate::host::resource::Existing;
use crate::host::unit::Schedule;
use crate::host::{ErrorKind, Host};
use crate::spec::resource::{Resource, ResourceId, ResourceKind};
use crate::spec::unit_file;
use crate::spec::values::Sensitive;

fn resource(keys: Json) -> Resource {
    serde_json::from_value(keys).unwrap()
}

async fn find(host: &Host, id: &ResourceId) -> Option<Existing> {
    let all = host.engine.resources(id.kind).await.unwrap();
    all.into_iter().find(|found| found.resource.id == *id)
}

pub async fn each_kind_reads_back_as_it_was_created(rig: &impl Rig) {
    let host = rig.host().await;
    let engine = host.engine.writer();
    let value = Sensitive(b"two\nlines \xff\n".to_vec());
    for keys in [
        json!({"kind": "network", "name": "bare"}),
        json!({"kind": "network", "name": "full", "internal": true, "dns": false, "labels": {"a": "b c"},
               "subnet": ["10.77.0.0/24", "fd00:77::/64"], "gateway": "10.77.0.9", "ip_range": "10.77.0.128/25", "options": {"mtu": 1400}}),
        json!({"kind": "volume", "name": "owned", "uid": 7, "gid": 8, "labels": {"a": ""}}),
        json!({"kind": "volume", "name": "in-memory", "options": {"type": "tmpfs", "device": "tmpfs", "o": "noexec,nodev"}}),
        json!({"kind": "secret", "name": "binary"}),
    ] {
        let mut wanted = resource(keys);
        wanted.labels.0.insert("mark".to_owned(), "ours".to_owned());
        let id = &wanted.id;
        let content = Some(&value).filter(|_| id.kind == ResourceKind::Secret);
        engine.create_resource(&wanted, content).await.unwrap();
        let found = find(&host, id).await.unwrap();
        assert_eq!(
            wanted.differences(&found.resource, true),
            [""; 0],
            "{found:?}"
        );
        assert_eq!(found.content.as_ref(), content);

        let is_volume = id.kind == ResourceKind::Volume;
        for _ in 0..2 {
            assert_eq!(engine.remove_resource(id).await.is_err(), is_volume);
        }
        assert_eq!(find(&host, id).await.is_some(), is_volume);
    }
}

pub async fn a_network_can_be_made_again_around_a_stopped_container(rig: &impl Rig) {
    let host = rig.host().await;
    let engine = host.engine.writer();
    let network =
        |subnet: &str| resource(json!({"kind": "network", "name": "lan", "subnet": subnet}));
    let old = engine
        .create_resource(&network("10.78.0.0/24"), None)
        .await
        .unwrap();
    let id = &old.resource.id;
    let overlapping =
        resource(json!({"kind": "network", "name": "other", "subnet": "10.78.0.0/16"}));
    assert_eq!(
        engine
            .create_resource(&overlapping, None)
            .await
            .unwrap_err()
            .kind,
        ErrorKind::Lasting
    );

    // Only a start checks the address.
    let web = revision("web", json!({"net": "lan", "ip": "10.79.0.5"}));
    let container = create(&host, &web).await;
    assert_eq!(listed(&host, &container).await.networks, ["lan"]);
    engine.remove_resource(id).await.unwrap_err();
    for _ in 0..2 {
        engine.detach(&container, "lan").await.unwrap();
    }
    assert!(!listed(&host, &container).await.is_attached_to("lan"));
    engine.remove_resource(id).await.unwrap();
    engine
        .create_resource(&network("10.79.0.0/24"), None)
        .await
        .unwrap();
    for _ in 0..2 {
        engine
            .attach(&container, "lan", &web.definition.settings, None)
            .await
            .unwrap();
    }
    engine.start(&container).await.unwrap();
    assert_eq!(listed(&host, &container).await.networks, ["lan"]);
    engine.reconnect(&container).await.unwrap();
}

pub async fn only_a_variable_needs_its_secret_after_creation(rig: &impl Rig) {
    let host = rig.host().await;
    let engine = host.engine.writer();
    let secret = resource(json!({"kind": "secret", "name": "token"}));
    for value in ["first", "hush"] {
        let value = Sensitive(value.into());
        let made = engine.create_resource(&secret, Some(&value)).await;
        assert_eq!(made.unwrap().content, Some(value));
    }
    let as_file = create(&host, &revision("as_file", json!({"secrets": ["token"]}))).await;
    let as_variable = create(
        &host,
        &revision("as_variable", json!({"secrets": ["token,type=env"]})),
    )
    .await;
    engine.remove_resource(&secret.id).await.unwrap();
    engine.start(&as_file).await.unwrap();
    engine.start(&as_variable).await.unwrap_err();
}

pub async fn a_scheduled_job_runs_under_its_unit_unless_it_is_kept_down(rig: &impl Rig) {
    let host = rig.host().await;
    let init = host.init.writer();
    let job = revision(
        "nightly",
        json!({"schedule": "2199-01-01", "command": shell("echo hello && exit 3")}),
    );
    let unit = job.unit();
    let container = create(&host, &job).await;
    let files = unit_file::render_schedule(&job.definition, job.flavor(), &host.realm);
    init.write_schedule(&unit, &files).await.unwrap();
    let found = host
        .init
        .units()
        .await
        .unwrap()
        .units
        .remove(&unit)
        .unwrap();
    assert_eq!(found.schedule, Some(Schedule::in_effect(files)));
    assert_eq!(found.text, None);
    assert!(host.init.next_run(&unit).await.unwrap() > Some(host.init.now()));

    init.keep_down(&unit, true).await.unwrap();
    assert!(host.init.unit(&unit).await.unwrap().is_kept_down);
    init.start(&unit).await.unwrap();
    assert!(!listed(&host, &container).await.was_started());
    init.keep_down(&unit, false).await.unwrap();
    assert_eq!(
        init.run_scheduled(&unit).await.unwrap_err().kind,
        ErrorKind::UnitFailed
    );
    assert_eq!(exited(&host, &container).await.container.exit_code, 3);
    let mut log = Vec::new();
    let mut sink = |bytes: &[u8]| {
        log.extend_from_slice(bytes);
        true
    };
    host.engine
        .stream_log(&container.id, &LogRequest::default(), &mut sink)
        .await
        .unwrap();
    assert_eq!(log, b"hello\n");

    init.switch_timer(&unit, false).await.unwrap();
    assert_eq!(host.init.next_run(&unit).await.unwrap(), None);
    init.remove_unit(&unit).await.unwrap();
    assert_eq!(host.init.unit(&unit).await.unwrap().schedule, None);
}
