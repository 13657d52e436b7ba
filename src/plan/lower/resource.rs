//! Creating and keeping a resource, and making a secret again.

use std::rc::Rc;

use super::common::{Lowering, refuse};
use super::network;
use crate::host::container::Container;
use crate::plan::entry_plan::Plan;
use crate::plan::operation::{Operations, Recording, ResourceOperation, Task, Wait};
use crate::plan::reason::{Names, Reason};
use crate::plan::records;
use crate::spec::copies::OWN_VALUE;
use crate::spec::definition::Kind;
use crate::spec::resource::{ResourceId, ResourceKind};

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

    if found.is_some() {
        plan.then(await_scheduled_users(lowering, id));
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

/// A scheduled job that is running keeps the old value to its end. If its own turn waited for that,
/// some of the other users would have the new value meanwhile, and some not.
fn await_scheduled_users(lowering: &Lowering<'_>, secret: &ResourceId) -> Operations {
    let snapshot = lowering.snapshot;
    let options = &lowering.at.step.options;
    let running = snapshot.state.all_records().filter(|it| {
        it.definition().is_scheduled()
            && ResourceId::used_by(&it.definition().settings).contains(secret)
            && snapshot
                .containers
                .get(it.name())
                .is_some_and(Container::is_running)
    });
    running
        .map(|job| {
            Wait::EarlierJob(Task {
                revision: Rc::clone(&job.revision),
                valid_exit_codes: Vec::new(),
                patience: options.job_limit(),
                on_timeout: options.on_timeout,
            })
        })
        .collect()
}
