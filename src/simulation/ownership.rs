//! Whose a container is, and what follows from that.

use std::collections::BTreeMap;

use serde_json::json;

use super::neighbour;
use super::site::{Site, did, service};
use crate::execute::{self, Event};
use crate::host::container::{Container, ContainerState, Labels};
use crate::observe::Snapshot;
use crate::plan::Action;
use crate::spec::blueprint::Blueprint;
use crate::spec::options::Options;
use crate::spec::revision::Revision;
use crate::spec::step::Step;
use crate::state::{Edit, directory};

const SAME: &str = "{'restart': 'always', 'image': 'app:1'}";
const OTHER: &str = "{'image': 'app:2'}";

fn labels(pairs: &[(&str, &str)]) -> BTreeMap<String, String> {
    let owned = pairs
        .iter()
        .map(|(key, value)| ((*key).into(), (*value).into()));
    owned.collect()
}

fn ours(config_id: &str, config_data: &str) -> BTreeMap<String, String> {
    labels(&[
        ("managed_by", "tripleo-Controller"),
        ("config_id", config_id),
        ("config_data", config_data),
    ])
}

/// A step with an explicit `config_id` and no siblings, which defines the service `db`.
fn lone_step() -> Step {
    let site = Site::new();
    site.define("db", service(json!({})));
    let mut step = site.steps().remove(0);
    step.config_id_is_default = false;
    step.sibling_ids.clear();
    step.options = Options::default();
    step
}

/// What the step does about a running container with this name and these labels.
async fn action_on(step: &Step, name: &str, labels: BTreeMap<String, String>) -> Option<Action> {
    let container = Container {
        id: "found".to_owned(),
        name: name.to_owned(),
        state: ContainerState::Running,
        labels: Labels::from_labels(labels),
        ..Container::default()
    };
    let steps = std::slice::from_ref(step);
    let mut snapshot = Snapshot::default();
    snapshot.containers.insert(name.to_owned(), container);
    snapshot.prepare_for(steps);
    let forecast = execute::forecast(None, steps, snapshot).await;
    let mut entries = forecast.events.iter().filter_map(Event::entry);
    let entry = entries.find(|entry| entry.summary.name == name);
    entry.map(|entry| entry.summary.action)
}

#[tokio::test]
async fn a_stranger_under_a_wanted_name_is_a_conflict_unless_it_is_taken_over() {
    let mut step = lone_step();
    for manager in [
        vec![],
        vec![("managed_by", "not_tripleo")],
        vec![("managed_by", "edpm_ansible")],
    ] {
        assert_eq!(
            action_on(&step, "db", labels(&manager)).await,
            Some(Action::Conflict)
        );
    }
    step.options.take_over = true;
    assert_eq!(
        action_on(&step, "db", labels(&[])).await,
        Some(Action::Replace)
    );
}

#[tokio::test]
async fn another_steps_container_is_left_alone_unless_it_has_moved_here() {
    let step = lone_step();
    let theirs = |config_data| ours("tripleo_step2", config_data);
    assert_eq!(action_on(&step, "other", theirs(SAME)).await, None);
    assert_eq!(
        action_on(&step, "db", theirs(SAME)).await,
        Some(Action::None)
    );
    assert_eq!(
        action_on(&step, "db", theirs(OTHER)).await,
        Some(Action::Conflict)
    );

    let compatible = Step {
        options: Options::compat(Default::default()),
        ..step.clone()
    };
    let moved = Step {
        sibling_ids: [(2, "tripleo_step2".to_owned())].into(),
        ..step
    };
    for step in [compatible, moved] {
        assert_eq!(
            action_on(&step, "db", theirs(OTHER)).await,
            Some(Action::Replace)
        );
    }
}

#[tokio::test]
async fn only_what_this_step_applied_and_nothing_defines_is_an_orphan() {
    let own = ours("tripleo_step1", SAME);
    assert_eq!(
        action_on(&lone_step(), "other", own.clone()).await,
        Some(Action::Remove)
    );

    let mut spared = [(); 4].map(|()| lone_step());
    spared[0].sibling_names.insert("other".to_owned());
    spared[1].config_id_is_default = true;
    spared[2].options.clean_orphans = false;
    spared[3] = Step {
        config_id: "tripleo_step1".to_owned(),
        ..Step::default()
    };
    for step in spared {
        assert_eq!(action_on(&step, "other", own.clone()).await, None);
    }
}

#[tokio::test]
async fn our_container_stays_only_if_its_label_means_the_same() {
    let respelt = r#"{"image": "app:1", "start_order": 0, "tty": false, "user": null}"#;
    for (config_data, action) in [
        (SAME, Action::Start),
        (respelt, Action::Start),
        ("not a literal", Action::Replace),
        ("sha256:other", Action::Replace),
    ] {
        let found = ours("tripleo_step1", config_data);
        assert_eq!(
            action_on(&lone_step(), "db", found).await,
            Some(action),
            "{config_data}"
        );
    }
}

#[tokio::test(start_paused = true)]
async fn a_reason_names_what_changed_and_no_value() {
    let site = Site::new();
    site.define(
        "db",
        service(json!({"environment": {"PW": "old"}, "cpus": 1})),
    );
    site.converge().await;
    site.define(
        "db",
        service(json!({"environment": {"PW": "new"}, "cpus": 2})),
    );
    assert_eq!(
        site.check().await.entries[0].reason,
        "cpus, environment.PW changed"
    );
}

#[tokio::test(start_paused = true)]
async fn a_stranger_under_a_swap_containers_name_is_never_touched() {
    for name in ["db.cm-old", "db.cm-new", "gone.cm-old"] {
        for manager in ["", "not_tripleo", "edpm_ansible", "tripleo"] {
            let site = Site::new();
            site.define("db", service(json!({})));
            site.converge().await;
            let revision = Revision::unresolved(&lone_step(), &site.definitions()[0]);
            let marks = labels(&[("managed_by", manager), ("config_id", "tripleo_step1")]);
            let id = site
                .node
                .plant_container(&Blueprint::new(&revision, name, &site.node.realm()), marks);

            site.define("db", service(json!({"image": "app:2"})));
            let is_in_the_way = name.starts_with("db");
            let expected = if is_in_the_way {
                "db:conflict:failed"
            } else {
                "db:replace"
            };
            assert_eq!(did(&site.apply().await), expected);
            site.undefine("db");
            assert_eq!(did(&site.converge().await), "db:remove");
            assert_eq!(site.node.container(name).unwrap().container.id, id.unwrap());
        }
    }
}

#[tokio::test(start_paused = true)]
async fn another_trees_container_is_no_orphan_when_its_record_is_lost() {
    let site = Site::new();
    site.define("web", service(json!({})));
    site.define_in(2, "app", service(json!({})));
    site.converge().await;
    neighbour::beside(&site).converge().await;
    let record = site.state().service(neighbour::FAR).unwrap().clone();
    directory::save(site.node.host().store.as_ref(), &Edit::forget(&record)).unwrap();
    assert_eq!(did(&site.converge().await), "");
    assert_eq!(site.running(neighbour::FAR).starts, 1);
}
