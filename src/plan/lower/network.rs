//! Which containers are replaced with a network that is made again.

use std::rc::Rc;

use super::common::{Lowering, Position, refuse};
use super::group::{self, Candidate};
use crate::host::container::Container;
use crate::host::resource::Existing;
use crate::plan::decide::{Change, Decision, Owner, decide, owner, wanted_revision};
use crate::plan::entry_plan::Plan;
use crate::plan::reason::Reason;
use crate::state::{Lead, NetworkChange, Record};

/// A network that differs from its file. It is the leader of its services' replacement.
pub fn replace(lowering: &Lowering<'_>, old: &Existing, plan: &mut Plan) {
    let services = match attached_services(lowering, &old.resource.id.name) {
        Ok(services) => services,
        Err(reason) => return refuse(plan, reason),
    };
    let mut transaction = lowering.transaction();
    transaction.lead = Lead::Network(Box::new(NetworkChange {
        old: old.resource.clone(),
        new: Rc::clone(lowering.revision()),
    }));
    group::replace_together(lowering, services, transaction, plan);
}

/// A job that has ended keeps its container, and so its result. It is only attached again.
fn attached_services<'a>(
    lowering: &Lowering<'a>,
    network: &str,
) -> Result<Vec<Candidate<'a>>, Reason> {
    let snapshot = lowering.snapshot;
    let mut services = Vec::new();
    for container in snapshot.attached_to(network) {
        let name = &container.name;
        let stranger = || Reason::StrangerAttached(name.clone());
        let flavor = container.labels.flavor.ok_or_else(stranger)?;
        if container.has_temporary_name() {
            return Err(Reason::TemporaryNameTaken(name.clone()));
        }
        let record = snapshot.record_of(container);
        if snapshot.unit(&flavor.unit(name)).text.is_some()
            || record.is_some_and(Record::is_service)
        {
            let service = follower(lowering, container, network).ok_or_else(stranger)?;
            // One whose partner is gone cannot be made again before that is, at a later turn. It is
            // only attached again.
            let settings = &service.decision.revision.definition.settings;
            if settings
                .shares()
                .all(|partner| snapshot.containers.contains_key(partner))
            {
                services.push(service);
            }
        } else if container.is_live() {
            return Err(Reason::JobAttached(name.clone()));
        }
    }
    Ok(services)
}

/// A service takes its newer file now if it can, since that may give it an address in the new
/// subnet. Otherwise it is made as it was last applied. `None` if neither is known.
fn follower<'a>(
    leader: &Lowering<'a>,
    container: &Container,
    network: &str,
) -> Option<Candidate<'a>> {
    let snapshot = leader.snapshot;
    let applied = snapshot
        .record_of(container)
        .filter(|record| record.is_service());
    let at = group::find_service(&container.name, leader.at.steps);
    let at = at.filter(|at| owner(at.step, container, snapshot) == Owner::Us);
    let at = at.filter(|at| applied.is_none() || is_ready(*at, leader));
    let revision = match at {
        Some(at) => wanted_revision(at.step, at.definition, snapshot),
        None => Rc::clone(&applied?.revision),
    };
    let reason = Reason::NetworkReplaced(network.to_owned());
    Some(Candidate {
        decision: Decision::new(Change::ReplaceService, reason, revision),
        at,
    })
}

/// Whether a service's file needs nothing that comes between the network's turn and its own.
fn is_ready(at: Position<'_>, leader: &Lowering<'_>) -> bool {
    let snapshot = leader.snapshot;
    let definition = at.definition;
    let mut parents = definition
        .boot_after
        .iter()
        .map(String::as_str)
        .chain(definition.settings.shares());
    parents.all(|parent| snapshot.containers.contains_key(parent))
        && snapshot.missing_resources(&definition.settings).is_empty()
        && decide(at.step, definition, snapshot, None).hold.is_none()
        && group::work_between(leader.at, at, snapshot).is_none()
}
