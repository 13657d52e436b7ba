//! What interrupted runs have left that belongs to no transaction.

use std::collections::{BTreeMap, BTreeSet};

use super::action::Action;
use super::entry_plan::{Plan, Summary};
use super::operation::{ContainerOperation, Operations, UnitOperation};
use super::reason::Reason;
use super::swap_containers::SwapContainers;
use super::{lost_swaps, sharing, stand_ins};
use crate::compat::flavor::{FLAVORS, container_of};
use crate::host::container::Container;
use crate::observe::Snapshot;
use crate::spec::names::previous_name;
use crate::spec::step::Step;

/// The names that have swap containers.
pub fn with_swap_containers(snapshot: &Snapshot) -> BTreeSet<String> {
    let temporary = snapshot
        .containers
        .values()
        .filter(|it| it.has_temporary_name());
    temporary.map(|it| it.base_name().to_owned()).collect()
}

/// Those names and the ones with stray helpers, each before the ones that it shares with: Podman removes no owner of a guest.
pub fn names(steps: &[Step], snapshot: &Snapshot) -> Vec<String> {
    let mut partners = BTreeMap::new();
    for name in &with_swap_containers(snapshot) | &stand_ins::with_strays(snapshot) {
        let own = FLAVORS
            .iter()
            .flat_map(|flavor| sharing::partners(&name, flavor, steps, snapshot));
        partners.insert(name.clone(), own.collect());
    }
    let mut names = sharing::owners_first(&partners);
    names.reverse();
    names
}

/// Clears away the swap containers of a name that has no transaction. Podman may have finished a
/// killed run's create, or held on to an old container for its guests, or the state may have been
/// lost. Whichever container has the name stays, and if none has, the old one gets it back.
pub fn plan(name: &str, steps: &[Step], snapshot: &Snapshot) -> Plan {
    let mut operations = Operations::default();
    let state = &snapshot.state;
    let mut config_id = state.service(name).map_or("", |it| it.config_id());
    // The run that reads its file has the say on one that is unproven.
    let is_read = steps
        .iter()
        .any(|step| step.goal.reads_files() && step.definition(name).is_some());
    let is_settled = state.transaction_of(name).is_none()
        && state.unreadable_about(name).is_none()
        && (is_read
            || !steps
                .iter()
                .any(|step| lost_swaps::unproven(name, step, snapshot).is_some()));
    let mut families = steps
        .iter()
        .map(|step| SwapContainers::of(name, step.flavor(), snapshot));
    if let Some(found) = families.find(SwapContainers::exist).filter(|_| is_settled) {
        if found.old.is_some() && found.current.is_some() {
            for guest in unfinished_guests(name, steps, snapshot) {
                operations.add(ContainerOperation::Retire(guest.name.clone()));
            }
        }
        for stray in found.new.into_iter().chain(found.old) {
            config_id = &stray.labels.config_id;
            let from = stray.name.clone();
            operations.add(if found.current.is_none() && from == previous_name(name) {
                ContainerOperation::Rename {
                    from,
                    to: name.to_owned(),
                }
            } else {
                ContainerOperation::Retire(from)
            });
        }
    }
    if is_settled {
        operations.append(stand_ins::strays(name, snapshot));
    }
    let action = if operations.is_empty() {
        Action::None
    } else {
        Action::Recover
    };
    let mut plan = Plan::new(Summary::new(name, config_id, action, Reason::LeftOver));
    plan.then(operations);
    plan
}

/// The guests that a killed run has created and not recorded. Nothing replaces them along with their
/// owner, so they would hold on to its old container for ever.
fn unfinished_guests<'a>(
    owner: &str,
    steps: &[Step],
    snapshot: &'a Snapshot,
) -> Vec<&'a Container> {
    let mut found = Vec::new();
    for step in steps {
        let guests = step
            .definitions
            .iter()
            .filter(|it| it.settings.is_guest_of(owner));
        let containers = guests.filter_map(|it| snapshot.containers.get(&it.name));
        found.extend(
            containers.filter(|it| it.is_managed_by(step.flavor()) && snapshot.is_unfinished(it)),
        );
    }
    found
}

/// Removes the files whose containers are gone.
pub fn tidy(snapshot: &Snapshot) -> Operations {
    let is_over = |name: &str| {
        snapshot.state.transaction_of(name).is_none()
            && !snapshot.family(name).any(Container::has_temporary_name)
    };
    let mut operations = Operations::default();

    for (name, unit) in &snapshot.units {
        if unit.saved_copy.is_some() && container_of(name).is_some_and(is_over) {
            operations.add(UnitOperation::DiscardSaved(name.clone()));
        }
    }
    let present: BTreeSet<&String> = snapshot.containers.values().map(|one| &one.id).collect();
    for id in &snapshot.ordered_scopes {
        if !present.contains(id) {
            operations.add(UnitOperation::ForgetScope(id.clone()));
        }
    }
    operations
}
