//! Stories of staged pulls, and of images that are gone.

use serde_json::json;

use super::site::{Site, did, job, service};
use crate::host::memory::{Fault, ImageSpec};
use crate::pipeline::supervise::DaemonMode;
use crate::plan::rollback::ReturnTo;
use crate::spec::options::PullPolicy;

const IMAGE: &str = "registry.example/app:stable";

/// A service on the old image, with a new one in the registry.
async fn behind_the_registry() -> Site {
    let site = Site::new();
    site.node.publish(IMAGE, ImageSpec::new("old"));
    site.define("app", service(json!({"image": IMAGE})));
    site.converge().await;
    site.node.publish(IMAGE, ImageSpec::new("new"));
    site
}

#[tokio::test(start_paused = true)]
async fn a_pull_that_is_killed_anywhere_puts_nothing_in_effect() {
    for nth in 1.. {
        let site = behind_the_registry().await;
        let process = site.node.process();
        process.inject(nth, Fault::KillAfter);
        let ended = site.pull_as(&process).await;
        assert_eq!(did(&site.pass(DaemonMode::Converge).await), "", "{nth}");
        assert_eq!(did(&site.converge().await), "", "{nth}");
        assert_eq!(site.node.image_id(IMAGE), Some(ImageSpec::new("old").id()));
        if let Some(report) = ended {
            assert!(nth > 4);
            assert_eq!(report.images[0].replaces, ["app"]);
            break;
        }
    }
}

#[tokio::test(start_paused = true)]
async fn newer_takes_what_was_staged_and_not_what_came_after() {
    let site = behind_the_registry().await;
    assert!(site.pull_as(&site.node.process()).await.unwrap().changed());
    assert!(!site.pull_as(&site.node.process()).await.unwrap().changed());
    site.node.set_registry_down(true);
    assert!(site.pull_as(&site.node.process()).await.unwrap().failed());
    site.node.prune_unnamed_images();
    site.prune_as(&site.node.process()).await.unwrap();

    site.node.set_registry_down(false);
    site.node.publish(IMAGE, ImageSpec::new("newest"));
    site.options.borrow_mut().pull = PullPolicy::Newer;
    let id = site.check().await.plan_id.unwrap();
    assert_eq!(did(&site.apply_expecting(&id).await), "app:replace");
    assert_eq!(site.running("app").version, "new");

    assert_eq!(did(&site.pass(DaemonMode::Converge).await), "");
    assert_eq!(did(&site.converge().await), "app:replace");
    assert_eq!(site.running("app").version, "newest");
}

#[tokio::test(start_paused = true)]
async fn never_fails_before_any_change() {
    let site = Site::new();
    site.options.borrow_mut().pull = PullPolicy::Never;
    site.node.publish(IMAGE, ImageSpec::new("old"));
    site.define("early", service(json!({})));
    site.define_in(2, "app", service(json!({"image": IMAGE})));
    assert!(site.check().await.failed());
    assert!(site.apply().await.failed());
    assert_eq!(
        (site.names(), site.node.image_id(IMAGE)),
        (String::new(), None)
    );
}

#[tokio::test(start_paused = true)]
async fn an_image_that_is_gone_is_fetched_by_its_digest() {
    let site = behind_the_registry().await;
    site.options.borrow_mut().pull = PullPolicy::Newer;
    site.converge().await;
    site.node.prune_images();

    site.node.set_registry_down(true);
    let before = site.running("app").container.id;
    let report = site.roll_back(ReturnTo::Previous).await;
    assert!(report.failed() && !report.changed());
    assert_eq!(site.running("app").container.id, before);

    site.node.set_registry_down(false);
    assert_eq!(
        did(&site.roll_back(ReturnTo::Previous).await),
        "app:replace"
    );
    assert_eq!(site.running("app").version, "old");
    assert_eq!(site.node.image_id(IMAGE), Some(ImageSpec::new("new").id()));
}

#[tokio::test(start_paused = true)]
async fn a_name_that_the_node_has_lost_is_staged_too_wherever_the_pull_is_killed() {
    for nth in 1.. {
        let site = behind_the_registry().await;
        site.node.tag(IMAGE, ImageSpec::new("given up"));
        site.node.prune_images();
        assert_eq!(site.node.image_id(IMAGE), None);

        let process = site.node.process();
        process.inject(nth, Fault::KillAfter);
        let ended = site.pull_as(&process).await;
        assert_eq!(did(&site.pass(DaemonMode::Converge).await), "", "{nth}");
        assert_eq!(did(&site.converge().await), "", "{nth}");
        if let Some(report) = ended {
            assert_eq!(report.images[0].replaces, ["app"]);
            site.options.borrow_mut().pull = PullPolicy::Newer;
            assert_eq!(did(&site.converge().await), "app:replace");
            break;
        }
    }
}

#[tokio::test(start_paused = true)]
async fn prune_spares_the_image_of_an_update_that_a_failure_has_held_back() {
    let site = behind_the_registry().await;
    site.pull_as(&site.node.process()).await.unwrap();
    site.define("check", job("false", json!({"start_order": -1})));
    site.options.borrow_mut().pull = PullPolicy::Newer;
    assert_eq!(
        did(&site.apply().await),
        "app:replace:skipped check:run:failed"
    );
    site.prune_as(&site.node.process()).await.unwrap();

    site.undefine("check");
    site.options.borrow_mut().pull = PullPolicy::Missing;
    site.converge().await;
    assert_eq!(site.running("app").version, "new");
}

#[tokio::test(start_paused = true)]
async fn a_lost_name_goes_to_the_image_of_a_service_and_not_to_that_of_an_old_job() {
    for (first, second) in [("one", "two"), ("two", "one")] {
        let site = Site::new();
        site.node.publish(IMAGE, ImageSpec::new(first));
        site.define(
            "after",
            job("true", json!({"image": IMAGE, "handler": true})),
        );
        site.define("app", service(json!({"image": IMAGE, "notify": ["after"]})));
        site.converge().await;
        site.node.publish(IMAGE, ImageSpec::new(second));
        site.node.tag(IMAGE, ImageSpec::new(second));
        site.define("app", service(json!({"image": IMAGE})));
        site.converge().await;
        site.node.tag(IMAGE, ImageSpec::new("given up"));
        site.node.prune_images();

        site.pull_as(&site.node.process()).await.unwrap();
        assert_eq!(did(&site.converge().await), "");
        assert_eq!(site.running("app").version, second);
    }
}
