//! What must hold of generations, rollbacks, atomic runs and prunes in a random history.

use std::collections::{BTreeMap, BTreeSet};

use fastrand::Rng;

use super::checks::account;
use super::site::{Site, order};
use crate::execute::rollback::Order;
use crate::host::memory::ContainerView;
use crate::plan::rollback::ReturnTo;
use crate::render::report::Report;
use crate::spec::revision::Variables;
use crate::state::archive::Archive;
use crate::state::generation::Generation;

/// What a container was made with, as the node sees it: its image, its variables and its files.
type Contents = (String, Variables, Option<String>);

fn contents_of(view: &ContainerView) -> Contents {
    (
        view.container.image_id.clone(),
        view.environment.clone(),
        view.delivered.get("/conf").cloned(),
    )
}

/// Remembers every container that has been seen, so that a rollback is not judged by the records
/// that it was made from.
#[derive(Default)]
pub struct Chronicle {
    /// By ID.
    containers: BTreeMap<String, Contents>,
}

impl Chronicle {
    /// Takes note of the containers as they are now.
    pub fn look(&mut self, site: &Site) {
        for view in site.node.containers().values() {
            self.containers
                .insert(view.container.id.clone(), contents_of(view));
        }
    }

    /// Prunes, takes the registry away, and rolls back to one of the kept generations. With
    /// `is_sound`, no definition has ever been at fault, so that must succeed.
    pub async fn revisit(
        &self,
        site: &Site,
        random: &mut Rng,
        is_sound: bool,
        story: &mut Vec<String>,
    ) {
        let Some(generation) = random.choice(site.generations()) else {
            return;
        };
        let needed = kept_images(site);
        let pruned = site.prune_as(&site.node.process()).await.unwrap();
        assert!(!pruned.failed(), "{pruned:#?}");
        assert_eq!(
            kept_images(site),
            needed,
            "a prune has removed a kept image"
        );

        site.node.set_registry_down(true);
        let number = generation.heading.number;
        let order = Order {
            force: true,
            ..order(ReturnTo::Generation(number))
        };
        let report = site
            .roll_back_as(&site.node.process(), &order)
            .await
            .unwrap();
        site.node.set_registry_down(false);
        story.push(format!("rollback to {number}: {}", account(&report)));
        // The daemon may have tried a service whose network an operator had removed.
        let records = generation.inventory.records.values();
        let quadlets = Vec::from_iter(records.filter_map(|it| it.definition().quadlet()));
        let is_whole = quadlets
            .iter()
            .flat_map(|it| &it.references)
            .all(|name| quadlets.iter().any(|it| it.file_name == *name));
        // An operator may have removed a service that another shares with.
        let records = generation.inventory.records.values();
        let mut partners = records.flat_map(|it| it.definition().settings.shares());
        let is_whole =
            is_whole && partners.all(|name| generation.inventory.restorable(name).is_some());
        // A run that failed half-way through a trade of ports has left two services with the same.
        let services = generation
            .inventory
            .records
            .values()
            .filter(|it| it.is_service());
        let ports = Vec::from_iter(services.flat_map(|it| {
            it.definition()
                .settings
                .ports
                .iter()
                .map(|port| port.host_port)
        }));
        let is_possible = BTreeSet::from_iter(&ports).len() == ports.len();
        assert!(
            !(is_sound && is_whole && is_possible && report.failed()),
            "the rollback has failed"
        );
        if !report.failed() {
            let mut generation = generation.clone();
            // A record that could not be written has left a service unknown, and the rollback has said so.
            let left = report
                .warnings
                .iter()
                .filter_map(|it| it.strip_suffix(" is left as it is: it is not on record"));
            generation.inventory.unknown.extend(left.map(str::to_owned));
            self.check_services(site, &generation);
        }
    }

    fn check_services(&self, site: &Site, generation: &Generation) {
        let mut wanted = BTreeSet::new();
        for record in generation.inventory.records.values() {
            let name = record.name();
            if let Some(resource) = record.definition().resource() {
                let is_held = site.state().holds_on(&record.revision).stopped.is_some();
                let found = site.node.resources().remove(&resource.id);
                assert!(found.is_some() || is_held, "there is no {name}");
                if let Some(found) = found {
                    assert_eq!(resource.differences(&found.resource, true), [""; 0]);
                    assert_eq!(found.content, resource.value);
                }
            }
            if !record.has_unit() && !record.definition().stays_up() {
                continue;
            }
            wanted.insert(name.to_owned());
            // One that was as it should be, and that an operator keeps down, is not made again.
            let Some(view) = site.node.container(name) else {
                let applied = site
                    .state()
                    .with_any_unit(name)
                    .map(|now| now.revision.version());
                assert_eq!(
                    applied,
                    Some(record.revision.version()),
                    "there is no {name}"
                );
                continue;
            };
            if let Some(then) = self.containers.get(&record.container_id) {
                assert_eq!(contents_of(&view), *then, "{name} is not as it was");
            }
        }
        for name in site
            .node
            .quadlet_files()
            .keys()
            .filter_map(|it| it.strip_suffix(".container"))
        {
            let is_job = site
                .state()
                .with_any_unit(name)
                .is_some_and(|it| !it.revision.is_restorable());
            assert!(
                is_job || wanted.contains(name) || generation.inventory.unknown.contains(name),
                "{name} is left over"
            );
        }
        for (unit, view) in site.node.units() {
            let name = unit
                .strip_prefix("tripleo_")
                .and_then(|rest| rest.strip_suffix(".service"));
            if let Some(name) = name.filter(|_| view.text.is_some() || view.schedule.is_some()) {
                assert!(
                    wanted.contains(name) || generation.inventory.unknown.contains(name),
                    "{name} is left over"
                );
            }
        }
    }
}

/// The images of the kept generations' services that the node has.
fn kept_images(site: &Site) -> BTreeSet<String> {
    let mut images = BTreeSet::new();
    for generation in site.generations() {
        let records = generation.inventory.records.values();
        images.extend(records.filter_map(|record| site.node.image_id(&record.revision.image_id)));
    }
    images
}

/// The services as an atomic run finds them. `None` if another run's work is unfinished.
pub fn before_atomic_run(site: &Site) -> Option<BTreeMap<String, Contents>> {
    let way_back = Archive(site.node.host().store.as_ref()).way_back().unwrap();
    let has_swap_containers = site
        .node
        .containers()
        .values()
        .any(|view| view.container.has_temporary_name());
    (way_back.is_none() && site.state().transactions.is_empty() && !has_swap_containers)
        .then(|| services(site))
}

/// A failed atomic run has left the services as they were, or says that it has not.
pub fn after_atomic_run(site: &Site, before: &BTreeMap<String, Contents>, report: &Report) {
    let has_admitted = report
        .errors
        .iter()
        .any(|error| error.contains("not wholly undone"));
    if !report.failed() || has_admitted {
        return;
    }
    for (name, now) in services(site) {
        if let Some(then) = before.get(&name) {
            assert_eq!(now, *then, "{name} has not been undone");
        }
    }
}

fn services(site: &Site) -> BTreeMap<String, Contents> {
    let state = site.state();
    let mut services = BTreeMap::new();
    for (name, view) in site.node.containers() {
        if state
            .with_any_unit(&name)
            .is_some_and(|it| it.definition().stays_up() && it.container_id == view.container.id)
        {
            services.insert(name, contents_of(&view));
        }
    }
    services
}
