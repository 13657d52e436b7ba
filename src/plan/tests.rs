use std::collections::BTreeMap;

use proptest::prelude::*;
use serde_json::{Value as Json, json};

use super::plan;
use crate::host::container::{Container, ContainerState, Labels};
use crate::model::report::Action;
use crate::model::snapshot::Snapshot;
use crate::seeded;
use crate::spec::definition::Definition;
use crate::spec::graph::Graph;
use crate::spec::options::Options;
use crate::spec::step::Step;

fn step(number: u32, files: &[(&str, Json)]) -> Step {
    let definition = |(name, file): &(&str, Json)| Definition {
        name: (*name).to_owned(),
        settings: serde_json::from_value(file.clone()).unwrap(),
        ..Definition::default()
    };
    let mut definitions: Vec<Definition> = files.iter().map(definition).collect();
    definitions.sort_by(|a, b| a.name.cmp(&b.name));
    Step {
        config_id: format!("tripleo_step{number}"),
        dir: format!("/steps/step_{number}").into(),
        names: definitions
            .iter()
            .map(|definition| definition.name.clone())
            .collect(),
        graph: Graph::build(&definitions, &Options::default()).unwrap(),
        definitions,
        ..Step::default()
    }
}

fn service(image: &str) -> Json {
    json!({"image": image, "restart": "always"})
}

fn empty_node() -> Snapshot {
    Snapshot {
        images: ["one", "two"]
            .map(|image| (image.to_owned(), format!("id of {image}")))
            .into(),
        ..Snapshot::default()
    }
}

fn found(name: &str, labels: &[(&str, &str)]) -> Container {
    let labels = Labels::from_labels(
        labels
            .iter()
            .map(|(key, value)| ((*key).to_owned(), (*value).to_owned()))
            .collect(),
    );
    let (id, image_id) = (format!("found {name}"), "id of one".to_owned());
    Container {
        id,
        name: name.to_owned(),
        state: ContainerState::Running,
        image_id,
        labels,
        ..Container::default()
    }
}

fn actions(step: &Step, node: &Snapshot) -> BTreeMap<String, (Action, String)> {
    let entries = plan(std::slice::from_ref(step), node, None).report.entries;
    entries
        .into_iter()
        .map(|entry| (entry.name, (entry.action, entry.reason)))
        .collect()
}

#[test]
fn each_row_of_the_table_has_its_action() {
    const SAME: &str = "{'restart': 'always', 'image': 'one'}";
    let ours = |config_id, data| {
        vec![
            ("managed_by", "tripleo-Controller"),
            ("config_id", config_id),
            ("config_data", data),
        ]
    };
    let wanted = step(1, &[("db", service("one"))]);
    let moved = Step {
        sibling_ids: ["tripleo_step2".to_owned()].into(),
        ..wanted.clone()
    };
    let with = |options| Step {
        options,
        ..wanted.clone()
    };
    let rows = [
        (&wanted, "db", vec![], Some(Action::Conflict)),
        (
            &wanted,
            "db",
            vec![("managed_by", "not_tripleo")],
            Some(Action::Conflict),
        ),
        (
            &wanted,
            "db",
            vec![("managed_by", "edpm_ansible")],
            Some(Action::Conflict),
        ),
        (
            &with(Options {
                take_over: true,
                ..Options::default()
            }),
            "db",
            vec![],
            Some(Action::Replace),
        ),
        (&wanted, "other", ours("tripleo_step2", SAME), None),
        (
            &wanted,
            "db",
            ours("tripleo_step2", SAME),
            Some(Action::None),
        ),
        (
            &wanted,
            "db",
            ours("tripleo_step2", "{'image': 'two'}"),
            Some(Action::Conflict),
        ),
        (
            &with(Options::compat()),
            "db",
            ours("tripleo_step2", "{'image': 'two'}"),
            Some(Action::Replace),
        ),
        (
            &moved,
            "db",
            ours("tripleo_step2", "{'image': 'two'}"),
            Some(Action::Replace),
        ),
        (
            &Step {
                sibling_names: ["other".to_owned()].into(),
                ..wanted.clone()
            },
            "other",
            ours("tripleo_step1", SAME),
            None,
        ),
        (
            &wanted,
            "other",
            ours("tripleo_step1", SAME),
            Some(Action::Remove),
        ),
        (
            &Step {
                config_id_is_default: true,
                ..wanted.clone()
            },
            "other",
            ours("tripleo_step1", SAME),
            None,
        ),
        (
            &with(Options {
                clean_orphans: false,
                ..Options::default()
            }),
            "other",
            ours("tripleo_step1", SAME),
            None,
        ),
        (&step(1, &[]), "other", ours("tripleo_step1", SAME), None),
        (
            &wanted,
            "db",
            ours("tripleo_step1", "not a literal"),
            Some(Action::Replace),
        ),
        (
            &wanted,
            "db",
            ours("tripleo_step1", SAME),
            Some(Action::Start),
        ),
        (
            &wanted,
            "db",
            ours(
                "tripleo_step1",
                r#"{"image": "one", "start_order": 0, "tty": false, "user": null}"#,
            ),
            Some(Action::Start),
        ),
        (
            &wanted,
            "db",
            ours("tripleo_step1", "sha256:other"),
            Some(Action::Replace),
        ),
    ];
    for (number, (step, name, labels, expected)) in rows.into_iter().enumerate() {
        let node = Snapshot {
            containers: [(name.to_owned(), found(name, &labels))].into(),
            ..empty_node()
        };
        assert_eq!(
            actions(step, &node).get(name).map(|(action, _)| *action),
            expected,
            "row {number}"
        );
    }
}

#[test]
fn a_reason_names_what_changed_and_no_value() {
    let file = |password, cpus| json!({"image": "one", "restart": "always", "environment": {"PW": password}, "cpus": cpus});
    let node = plan(&[step(1, &[("db", file("old", 1))])], &empty_node(), None).outcome;
    let changed = actions(&step(1, &[("db", file("new", 2))]), &node);
    assert_eq!(
        changed["db"],
        (Action::Replace, "cpus, environment.PW changed".to_owned())
    );
}

const NAMES: [&str; 6] = ["a", "b", "c", "d", "e", "f"];

fn any_file() -> impl Strategy<Value = Json> {
    (0..6, prop::sample::select(&["one", "two"][..]), 0..2, 0..2).prop_map(|(kind, image, value, order)| match kind {
        0 | 1 => json!({"image": image, "restart": "always", "environment": {"V": value}, "start_order": order}),
        2 => json!({"image": image, "restart": "always", "kill_mode": "mixed", "net": "container:base", "start_order": order}),
        3 => json!({"image": image, "detach": value == 0, "start_order": order}),
        4 => json!({"image": image, "detach": false, "remove": true, "start_order": order}),
        _ => json!({"action": "exec", "command": ["base", value], "start_order": order}),
    })
}

/// Two sibling steps, the first with a service for execs and sharers to use.
fn any_tree() -> impl Strategy<Value = Vec<Step>> {
    let files = prop::collection::btree_map(
        prop::sample::select(&NAMES[..]),
        (any_file(), any::<bool>()),
        0..6,
    );
    (files, prop::sample::select(&["one", "two"][..])).prop_map(|(files, image)| {
        let of = |is_first| {
            files
                .iter()
                .filter(move |(_, (_, first))| *first == is_first)
                .map(|(name, (file, _))| (*name, file.clone()))
        };
        let base = (
            "base",
            json!({"image": image, "restart": "always", "start_order": -1}),
        );
        let steps = [
            step(1, &of(true).chain([base]).collect::<Vec<_>>()),
            step(2, &of(false).collect::<Vec<_>>()),
        ];
        let beside = |step: &Step, other: &Step| Step {
            sibling_names: other.names.clone(),
            sibling_ids: [other.config_id.clone()].into(),
            ..step.clone()
        };
        vec![beside(&steps[0], &steps[1]), beside(&steps[1], &steps[0])]
    })
}

proptest! {
    #![proptest_config(seeded(300))]

    #[test]
    fn planning_again_yields_nothing(history in prop::collection::vec(any_tree(), 1..4)) {
        let mut node = empty_node();
        for steps in history {
            let first = plan(&steps, &node, None);
            prop_assert!(!first.report.failed(), "{:?}", first.report);
            node = first.outcome;
            let again = plan(&steps, &node, None).report;
            prop_assert!(again.entries.iter().all(|entry| entry.action == Action::None), "{again:?}");
        }
    }

    #[test]
    fn no_plan_touches_a_container_that_is_not_ours(
        before in any_tree(),
        after in any_tree(),
        strangers in prop::collection::btree_map("[a-h](\\.cm-old|\\.cm-new)?", prop::sample::select(&["", "not_tripleo", "edpm_ansible", "tripleo"][..]), 1..5),
    ) {
        let mut node = plan(&before, &empty_node(), None).outcome;
        for (name, manager) in &strangers {
            node.containers.insert(name.clone(), found(name, &[("managed_by", manager), ("config_id", "tripleo_step1"), ("config_data", "{}")]));
        }
        let outcome = plan(&after, &node, None).outcome;
        for name in strangers.keys() {
            prop_assert_eq!(format!("{:?}", outcome.containers.get(name)), format!("{:?}", node.containers.get(name)));
        }
    }
}
