//! Creating and keeping a resource, and making a secret again.

use std::rc::Rc;

use super::common::{Lowering, refuse};
use super::network;
use crate::plan::entry_plan::Plan;
use crate::plan::operation::{Operations, Recording, ResourceOperation};
use crate::plan::reason::{Names, Reason};
use crate::plan::records;
use crate::spec::copies::OWN_VALUE;
use crate::spec::definition::Kind;
use crate::spec::resource::ResourceKind;

/// A resource that stays as it is. Its record follows the file.
pub fn keep(lowering: &Lowering<'_>, plan: &mut Plan) {
    let recording = Recording::new(lowering.revision());
    plan.then(records::if_outdated(recording, lowering.snapshot));
}

/// A resource that is created, in the place of the one that has its name if there is one.
pub fn make(lowering: &Lowering<'_>, plan: &mut Plan) {
    let revision = lowering.revision();
    let snapshot = lowering.snapshot;
    let Some(id) = revision.definition.resource_id() else {
        return;
    };
    let found = snapshot.resources.get(id);
    if id.kind == ResourceKind::Network
        && let Some(old) = found
    {
        return network::replace(lowering, old, plan);
    }
    let lacks_value = id.kind == ResourceKind::Secret && !revision.contents.contains_key(OWN_VALUE);
    if lacks_value && !follows_work(lowering) {
        let inputs = snapshot.inputs(&revision.config_id, revision.name());
        return refuse(plan, Reason::Unreadable(Names(inputs.problems.clone())));
    }

    let mut operations = Operations::default();
    match found {
        Some(_) => operations.add(ResourceOperation::Rotate(Rc::clone(revision))),
        None => operations.add(ResourceOperation::Create(Rc::clone(revision))),
    }
    operations.add(Recording::new(revision));
    plan.then(operations);
}

/// Whether an earlier step has a job or an exec, which may write a secret's file.
fn follows_work(lowering: &Lowering<'_>) -> bool {
    let at = lowering.at;
    let earlier = at
        .steps
        .iter()
        .take_while(|step| !std::ptr::eq(*step, at.step));
    let mut definitions = earlier.flat_map(|step| &step.definitions);
    definitions.any(|definition| matches!(definition.kind(), Kind::Job | Kind::Exec))
}
