//! When a start-first service gets a stand-in, and when that goes. `spec::start_first` describes its containers.
//!
//! A replacement is the ordinary one, with a stand-in of the new version answering from before the old container
//! stops until the new one has passed its gate. Going back is the same with a stand-in of the old version, unless
//! the first stand-in still answers. Nothing is stored about a stand-in: each phase finds it on the node, and one
//! that no transaction accounts for is a stray, unless it is the only copy that works.

use std::collections::BTreeSet;
use std::rc::Rc;
use std::time::Duration;

use super::operation::{ContainerOperation, Cover, Operations};
use crate::host::container::{Container, Health};
use crate::host::unit::UnitState;
use crate::observe::Snapshot;
use crate::spec::gate::Gate;
use crate::spec::options::Limit;
use crate::spec::revision::Revision;
use crate::spec::start_first::{holder_name, stand_in_name};

/// Why a stand-in of this revision cannot take the place of a container, if it cannot.
pub fn obstacle(
    serving: &Container,
    revision: &Revision,
    snapshot: &Snapshot,
) -> Option<&'static str> {
    if serving.labels.holder.is_none() || !revision.definition.settings.starts_first() {
        Some("`update` has changed")
    } else if serving.labels.holder != holder_name(&revision.definition) {
        Some("its ports or network settings have changed")
    } else if !snapshot.guests_of(&serving.name).is_empty() {
        Some("other containers share its namespaces")
    } else {
        None
    }
}

/// Has a stand-in take the place of a container that is about to stop, where that can be done.
pub fn cover(serving: Option<&Container>, cover: Cover, snapshot: &Snapshot) -> Operations {
    let serving =
        serving.filter(|it| it.is_running() && obstacle(it, &cover.revision, snapshot).is_none());
    let cover = Cover {
        gate: for_clients(cover.gate),
        ..cover
    };
    serving
        .map(|_| ContainerOperation::Cover(cover))
        .into_iter()
        .collect()
}

/// Ends a service's stand-in, if it has one. With a gate, only once the service has passed that.
pub fn uncover(name: &str, gate: Option<Gate>, snapshot: &Snapshot) -> Operations {
    let stand_in = snapshot.stand_in(name);
    stand_in
        .map(|_| hand_back(name, gate, false))
        .unwrap_or_default()
}

/// The same, but a stand-in that works stays if the service does not. It is then the only copy that answers.
pub fn uncover_if_well(name: &str, gate: Gate, snapshot: &Snapshot) -> Operations {
    let stand_in = snapshot.stand_in(name);
    stand_in
        .map(|_| hand_back(name, Some(gate), true))
        .unwrap_or_default()
}

fn hand_back(name: &str, gate: Option<Gate>, is_tidying: bool) -> Operations {
    let gate = gate.map(|gate| Gate {
        settle: Duration::ZERO,
        ..for_clients(gate)
    });
    Operations::of(ContainerOperation::Uncover {
        name: name.to_owned(),
        gate,
        is_tidying,
    })
}

/// A copy gets no client before it is as healthy as it will have to stay.
fn for_clients(gate: Gate) -> Gate {
    Gate {
        needs_health: gate.needs_health || gate.must_keep_health,
        ..gate
    }
}

/// Covers a restart of a service. If these operations fail, [`after_failed_restart`] must follow.
pub fn around_restart(name: &str, restart: Operations, snapshot: &Snapshot) -> Operations {
    let container = snapshot.containers.get(name);
    let Some((container, record)) = container.zip(snapshot.state.service(name)) else {
        return restart;
    };
    let gate = gate_of(name, snapshot);
    let wanted = Cover {
        revision: Rc::clone(&record.revision),
        model: name.to_owned(),
        gate,
        is_retreat: false,
    };
    let mut operations = cover(Some(container), wanted, snapshot);
    let is_covered = !operations.is_empty();
    operations.append(restart);
    if is_covered {
        operations.append(hand_back(name, Some(gate), false));
    }
    operations
}

/// Ends the stand-in that a restart may have got, unless that is the only copy that works.
pub fn after_failed_restart(name: &str, snapshot: &Snapshot) -> Operations {
    let guest = snapshot
        .containers
        .get(name)
        .filter(|it| it.labels.holder.is_some());

    guest
        .map(|_| hand_back(name, Some(healthy_at_once()), true))
        .unwrap_or_default()
}

/// Ends the stand-in that was left to answer for a service, which has just been started.
pub fn after_start(name: &str, snapshot: &Snapshot) -> Operations {
    uncover(name, Some(gate_of(name, snapshot)), snapshot)
}

/// What a service must show that no replacement has a gate for.
fn gate_of(name: &str, snapshot: &Snapshot) -> Gate {
    match snapshot.state.service(name) {
        Some(record) => Gate::new(record.definition(), Duration::ZERO, true),
        None => healthy_at_once(),
    }
}

fn healthy_at_once() -> Gate {
    Gate {
        needs_health: true,
        timeout: Limit::After(Duration::ZERO),
        ..Gate::running(Duration::ZERO)
    }
}

/// Whether a service is known to be failing, while its stand-in works.
fn is_relied_on(service: &Container, snapshot: &Snapshot) -> bool {
    let unit = service.labels.flavor.map(|it| it.unit(&service.name));
    let unit = snapshot.unit(&unit.unwrap_or_default());
    let is_failing = service.health == Health::Unhealthy
        || unit.state == UnitState::Failed
        || snapshot.is_in_crash_loop(Some(service), unit);
    let stand_in = snapshot.stand_in(&service.name);
    is_failing && stand_in.is_some_and(|it| it.is_running() && it.health != Health::Unhealthy)
}

/// The services that have a stand-in, or a holder that nothing needs.
pub fn with_strays(snapshot: &Snapshot) -> BTreeSet<String> {
    let mut helped = BTreeSet::from_iter(
        snapshot
            .helpers
            .values()
            .filter_map(|it| it.labels.helps.clone()),
    );
    helped.retain(|name| !strays(name, snapshot).is_empty());
    helped
}

/// Clears those away for a service that has no transaction. A killed `restart` may have left the service on its way up.
pub fn strays(name: &str, snapshot: &Snapshot) -> Operations {
    let mut operations = match snapshot.containers.get(name) {
        Some(service) if is_relied_on(service, snapshot) => Operations::default(),
        Some(_) => uncover_if_well(name, gate_of(name, snapshot), snapshot),
        None => uncover(name, None, snapshot),
    };
    // A container that is gone is about to be made again, unless its unit has gone too.
    let unit = snapshot
        .state
        .service(name)
        .and_then(|it| snapshot.unit(&it.revision.unit()).text.as_ref());
    for holder in holders(name, snapshot) {
        let has_guest = snapshot
            .family(name)
            .any(|it| it.labels.holder.as_ref() == Some(holder));
        if !has_guest && !unit.is_some_and(|text| text.contains(holder)) {
            operations.add(ContainerOperation::RemoveHolder(holder.clone()));
        }
    }
    operations
}

/// The names of a service's holders.
pub fn holders<'a>(name: &'a str, snapshot: &'a Snapshot) -> impl Iterator<Item = &'a String> {
    let own = snapshot
        .helpers
        .values()
        .filter(move |it| it.labels.helps.as_deref() == Some(name));
    own.map(|it| &it.name)
        .filter(move |it| **it != stand_in_name(name))
}
