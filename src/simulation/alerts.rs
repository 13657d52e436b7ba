//! Stories of what the `alert` command is told, and of a daemon that follows a tag.

use std::time::Duration;

use serde_json::json;
use tokio::time::sleep;

use super::site::{Site, caller, job, release, service, unless_killed};
use crate::host::memory::{Fault, ImageSpec};
use crate::pipeline::supervise::{DaemonMode, Supervisor};
use crate::state::FrontEnd;

fn alerting() -> Site {
    let site = Site::new();
    site.options.borrow_mut().alert = vec!["tell".to_owned()];
    site
}

/// Has a daemon make a pass every ten seconds.
async fn live_for(minutes: u32, site: &Site, supervisor: &Supervisor<'_>) {
    for _ in 0..minutes * 6 {
        sleep(Duration::from_secs(10)).await;
        Box::pin(supervisor.pass(&site.node.host(), &caller(FrontEnd::Daemon), &|| {}))
            .await
            .unwrap();
    }
}

#[tokio::test(start_paused = true)]
async fn a_failing_job_is_told_once_and_so_is_its_recovery() {
    let site = alerting();
    site.define("seed", job("exit 1", json!({})));
    site.apply().await;
    site.apply().await;
    assert_eq!(site.node.take_alerts(), "job_failed:seed");
    site.define("seed", job("true", json!({})));
    site.converge().await;
    site.converge().await;
    assert_eq!(site.node.take_alerts(), "recovered:seed");
}

#[tokio::test(start_paused = true)]
async fn a_service_that_is_down_is_told_once_and_one_that_is_stopped_never() {
    let site = alerting();
    site.node.write_file("/ok", "");
    site.define("web", release(1, "test -e /ok && sleep inf", json!({})));
    site.define("db", service(json!({})));
    site.converge().await;
    let supervisor = Supervisor::new(site.scope(DaemonMode::Converge), || site.load());

    site.node.systemctl_stop(&site.unit_of("db"));
    site.node.delete_file("/ok");
    site.node.podman_kill("web");
    live_for(3, &site, &supervisor).await;
    assert_eq!(site.node.take_alerts(), "down:web");
    site.node.write_file("/ok", "");
    live_for(3, &site, &supervisor).await;
    assert_eq!(site.node.take_alerts(), "recovered:web");
}

#[tokio::test(start_paused = true)]
async fn a_followed_tag_is_taken_at_its_age_and_a_bad_image_once() {
    const IMAGE: &str = "registry.example/app:stable";
    let site = alerting();
    site.options.borrow_mut().follow = Some("minutely".to_owned());
    site.options.borrow_mut().min_age = Duration::from_secs(180);
    site.node.publish(IMAGE, ImageSpec::new("first"));
    let file = |version| {
        release(
            version,
            "grep -qv bad /version && sleep inf",
            json!({"image": IMAGE}),
        )
    };
    site.define("web", file(1));
    site.define(
        "migrate",
        job("true", json!({"image": IMAGE, "start_order": -1})),
    );
    site.converge().await;
    let supervisor = Supervisor::new(site.scope(DaemonMode::Converge), || site.load());

    site.node.publish(IMAGE, ImageSpec::new("bad"));
    live_for(3, &site, &supervisor).await;
    assert_eq!(site.node.take_alerts(), "");
    live_for(6, &site, &supervisor).await;
    assert_eq!(site.node.take_alerts(), "rolled_back:web");
    assert_eq!(site.node.container("migrate").unwrap().version, "bad");
    assert!(
        site.status()
            .await
            .containers
            .iter()
            .all(|it| it.staged_image_rejected)
    );

    site.define("web", file(2));
    live_for(2, &site, &supervisor).await;
    assert_eq!(
        [site.version("web"), site.running("web").version],
        ["2", "first"]
    );

    site.node.publish(IMAGE, ImageSpec::new("second"));
    live_for(6, &site, &supervisor).await;
    assert_eq!(site.running("web").version, "second");
    assert_eq!(site.node.take_alerts(), "");
}

#[tokio::test(start_paused = true)]
async fn a_followed_tag_leaves_a_bad_image_wherever_the_daemon_is_killed() {
    const IMAGE: &str = "registry.example/app:stable";
    for nth in 1.. {
        let site = Site::new();
        site.options.borrow_mut().follow = Some("minutely".to_owned());
        site.node.publish(IMAGE, ImageSpec::new("first"));
        let script = "grep -qv bad /version && sleep inf";
        site.define("web", release(1, script, json!({"image": IMAGE})));
        site.converge().await;
        let supervisor = || Supervisor::new(site.scope(DaemonMode::Converge), || site.load());
        let (first, daemon) = (supervisor(), caller(FrontEnd::Daemon));
        Box::pin(first.pass(&site.node.host(), &daemon, &|| {}))
            .await
            .unwrap();
        site.node.publish(IMAGE, ImageSpec::new("bad"));
        sleep(Duration::from_secs(61)).await;

        let process = site.node.process();
        process.inject(nth, Fault::KillAfter);
        let ended = unless_killed(&process, first.pass(&process.host(), &daemon, &|| {})).await;
        site.stand_guard().await;
        live_for(2, &site, &supervisor()).await;
        assert_eq!(site.running("web").version, "first", "{nth}");
        assert_eq!(
            site.node.image_id(IMAGE),
            Some(ImageSpec::new("first").id()),
            "{nth}"
        );
        if ended.is_some() {
            assert!(nth > 10);
            break;
        }
    }
}
