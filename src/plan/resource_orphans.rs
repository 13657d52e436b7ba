//! The networks and secrets that a step once made and no longer defines. They go after every step
//! has run, since their users may be anywhere.

use std::path::Path;
use std::rc::Rc;

use super::action::Action;
use super::entry_plan::{Comparison, Plan, Summary};
use super::inventory;
use super::operation::{Operations, ResourceOperation};
use super::orphans::is_from_here;
use super::reason::Reason;
use crate::host::resource::Existing;
use crate::observe::Snapshot;
use crate::spec::resource::{ResourceId, ResourceKind};
use crate::spec::step::Step;
use crate::state::Record;

/// The resources that this step made, and that nothing defines any more. No volume is among them.
pub fn find(step: &Step, snapshot: &Snapshot) -> Vec<ResourceId> {
    let mut ids: Vec<ResourceId> = snapshot.resources.keys().cloned().collect();
    ids.retain(|id| is_orphan(id, step, snapshot));
    ids
}

/// The plan that removes one. It has no work if that is no orphan now, or is still in use.
pub fn plan(id: &ResourceId, step: &Step, snapshot: &Snapshot) -> Plan {
    let entry = snapshot.resources.get(id).and_then(Existing::entry);
    let entry = entry.unwrap_or(&id.name);
    let mut plan = Plan::new(Summary::new(
        entry,
        &step.config_id,
        Action::None,
        Reason::Stays,
    ));
    if !is_orphan(id, step, snapshot) {
        return plan;
    }
    let mut recorded = snapshot.state.all_records();
    let waiting = recorded
        .find(|record| uses(record, id) && !inventory::is_removed(record, snapshot))
        .map(Record::name);
    if let Some(user) = user_of(id, snapshot).or(waiting) {
        plan.warnings.push(format!(
            "{id} is no longer defined, but stays while {user} uses it"
        ));
        return plan;
    }
    if step.goal.goes_back() {
        let config_id = snapshot.resources[id].labels().config_id;
        return removal(id, entry, &config_id, Reason::NotInGeneration, snapshot);
    }
    removal(id, entry, &step.config_id, Reason::FileGone, snapshot)
}

/// The plan that removes an entry's resource.
pub fn removal(
    id: &ResourceId,
    entry: &str,
    config_id: &str,
    reason: Reason,
    snapshot: &Snapshot,
) -> Plan {
    let resource = snapshot
        .resources
        .get(id)
        .map(|found| found.resource.clone());
    let mut plan = Plan::new(Summary {
        kind: Some(id.kind.into()),
        comparison: Some(Rc::new(Comparison {
            resource,
            ..Comparison::default()
        })),
        ..Summary::new(entry, config_id, Action::Remove, reason)
    });
    plan.then(Operations::of(ResourceOperation::Remove(id.clone())));
    plan
}

/// A container that uses a resource.
pub fn user_of<'a>(id: &ResourceId, snapshot: &'a Snapshot) -> Option<&'a str> {
    let user = snapshot.containers.values().find(|container| {
        let secrets = snapshot.secrets_of_strangers.get(&container.id);
        (id.kind == ResourceKind::Network && container.is_attached_to(&id.name))
            || (id.kind == ResourceKind::Secret && secrets.is_some_and(|it| it.contains(&id.name)))
            || snapshot
                .record_of(container)
                .is_some_and(|record| uses(record, id))
    });
    user.map(|container| container.name.as_str())
}

fn uses(record: &Record, id: &ResourceId) -> bool {
    ResourceId::used_by(&record.definition().settings).contains(id)
}

fn is_orphan(id: &ResourceId, step: &Step, snapshot: &Snapshot) -> bool {
    let Some(found) = snapshot.resources.get(id) else {
        return false;
    };
    let Some(entry) = found.entry() else {
        return false;
    };
    if let Some(restoration) = step.goal.restoration() {
        return restoration.dropped_resources.contains(id);
    }
    let labels = found.labels();
    // A label keeps the directory that a link led to then.
    let dir = labels.config_dir.as_deref().map(Path::new);
    let is_own = labels.flavor == Some(step.flavor())
        && labels.config_id == step.config_id
        && (step.link.is_some() || is_from_here(dir, step, snapshot));
    let may_be_defined = step.stack_defines(entry) && step.definition(entry).is_none();
    let may_clean = !step.goal.is_healing()
        && step.options.clean_orphans
        && (!step.definitions.is_empty() || (step.names.is_empty() && step.options.allow_empty));
    id.kind != ResourceKind::Volume
        && is_own
        && may_clean
        && !may_be_defined
        && !snapshot.is_declared(id)
        && snapshot.state.transaction_of(entry).is_none()
}
