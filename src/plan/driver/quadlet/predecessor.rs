//! Finds the container of a definition whose place a Quadlet unit takes.

use crate::compat::flavor::{Flavor, container_of};
use crate::host::container::Container;
use crate::host::unit::UnitState;
use crate::observe::Snapshot;
use crate::spec::definition::{Definition, Kind};
use crate::spec::quadlet::Quadlet;
use crate::spec::unit_file;
use crate::state::Predecessor;

/// The container of a definition that has this unit's container name or unit name.
pub fn predecessor(quadlet: &Quadlet, snapshot: &Snapshot) -> Option<Predecessor> {
    let runner = &quadlet.runner;
    let shadow = snapshot.unit(&runner.unit).text.as_ref();
    let by_unit = container_of(&runner.unit).filter(|_| shadow.is_some());
    for name in by_unit.into_iter().chain(runner.container.as_deref()) {
        let container = snapshot
            .containers
            .get(name)
            .filter(|one| one.labels.flavor.is_some());
        let recorded = snapshot
            .state
            .service(name)
            .map(|record| record.revision.flavor());
        let Some(flavor) = container.and_then(|one| one.labels.flavor).or(recorded) else {
            continue;
        };
        let unit = snapshot.unit(&flavor.unit(name));
        if container.is_some() || unit.text.is_some() {
            let lost = container.and_then(|found| lost_unit(found, flavor, snapshot));
            return Some(Predecessor {
                name: name.to_owned(),
                container_id: container.map(|one| one.id.clone()),
                unit: flavor.unit(name),
                was_up: lost.is_some()
                    || (unit.text.is_some() && unit.state != UnitState::Inactive),
                unit_text: lost.or(unit.text.clone()),
            });
        }
    }
    // Only its unit is left.
    let name = by_unit.filter(|_| shadow.is_some_and(|text| unit_file::is_ours(text)))?;
    Some(Predecessor {
        name: name.to_owned(),
        container_id: None,
        unit: runner.unit.clone(),
        unit_text: shadow.cloned(),
        was_up: false,
    })
}

/// A unit for a service that runs although its unit's file has been deleted. edpm's update deletes
/// that before the move, and the way back needs one.
fn lost_unit(container: &Container, flavor: &Flavor, snapshot: &Snapshot) -> Option<String> {
    let unit = snapshot.unit(&flavor.unit(&container.name));
    let mut definition = match snapshot.record_of(container) {
        Some(record) => record.definition().clone(),
        None => Definition {
            settings: container.legacy_settings().cloned().unwrap_or_default(),
            ..Definition::default()
        },
    };
    definition.name.clone_from(&container.name);
    let is_service = definition.kind() == Kind::Service || !unit.state.is_down();
    let realm = &snapshot.realm;
    (unit.text.is_none() && container.is_live() && is_service)
        .then(|| unit_file::render_with(&definition, flavor, &container.pid_file(realm), realm))
}
