//! Stories of staged pulls, and of images that are gone.

use serde_json::json;

use super::site::{Site, did, service};
use crate::host::memory::{Fault, ImageSpec};
use crate::pipeline::supervise::DaemonMode;
use crate::plan::rollback::Goal;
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
    let report = site.roll_back(Goal::Previous).await;
    assert!(report.failed() && !report.changed());
    assert_eq!(site.running("app").container.id, before);

    site.node.set_registry_down(false);
    assert_eq!(did(&site.roll_back(Goal::Previous).await), "app:replace");
    assert_eq!(site.running("app").version, "old");
    assert_eq!(site.node.image_id(IMAGE), Some(ImageSpec::new("new").id()));
}
