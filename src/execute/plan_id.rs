//! The ID of a plan: a digest of all that it would do.
//!
//! Hidden values go into it, so it is keyed. Without the key, no guess at a value can be tested.

use serde_json::{Value as Json, json};

use super::event::{Event, Finished};
use super::forecast::Forecast;
use crate::observe::Snapshot;
use crate::plan::operation::{
    ContainerOperation, Operation, QuadletOperation, ResourceOperation, Wait,
};
use crate::spec::fingerprint::sha256;
use crate::spec::options::Options;
use crate::spec::revision::Revision;
use crate::spec::step::Step;

/// The ID of what these steps were found to do to this snapshot.
pub fn plan_id(forecast: &Forecast, steps: &[Step], snapshot: &Snapshot, key: &[u8]) -> String {
    let mut parts = Vec::new();
    for step in steps {
        // How many turns run at once changes no result, and depends on the caller's CPUs.
        let options = Options {
            concurrency: 0,
            ..step.options.clone()
        };
        parts.push(json!([step.config_id, options]));
    }
    for event in &forecast.events {
        if let Event::Pulled(pull) = event {
            parts.push(json!([pull.image, pull.outcome]));
        } else if let Some(finished) = event.entry() {
            parts.extend(of_entry(finished, snapshot));
        }
    }
    let digest = sha256(json!(parts).to_string());
    format!("{:.16}", sha256([key, digest.as_bytes()].concat()))
}

fn of_entry(finished: &Finished, snapshot: &Snapshot) -> Option<Json> {
    let summary = &finished.summary;
    let revision = summary.revision.as_deref();
    // A rescue is no part of a run that goes well, and may run all the same.
    let is_on_call = revision.is_some_and(|one| one.definition.is_conditional());
    if !finished.changed && !finished.has_failed() && !is_on_call {
        return None;
    }
    let present = snapshot.containers.get(&summary.name);
    Some(json!([
        summary.id(),
        summary.action,
        revision.map(of_revision),
        present.map(|container| &container.id),
        Vec::from_iter(finished.operations.iter().filter_map(of_operation)),
    ]))
}

fn of_revision(revision: &Revision) -> Json {
    json!([
        revision.version(),
        revision.environment(),
        revision.conventions
    ])
}

/// A rehearsal makes up IDs and versions for what it creates, and those are left out.
fn of_operation(operation: &Operation) -> Option<Json> {
    Some(match operation {
        Operation::Note(_) => return None,
        Operation::Container(ContainerOperation::Create(creation)) => {
            json!(["create", creation.name, of_revision(&creation.revision)])
        }

        Operation::Quadlet(QuadletOperation::Prepare(revision))
        | Operation::Resource(
            ResourceOperation::Create(revision) | ResourceOperation::Rotate(revision),
        ) => {
            json!(["create", of_revision(revision)])
        }

        Operation::Wait(
            Wait::Job(task) | Wait::EarlierJob(task) | Wait::Target(task) | Wait::Exec { task, .. },
        ) => {
            json!(["await", of_revision(&task.revision), task.valid_exit_codes])
        }
        Operation::Container(it) => json!(["container", it]),
        Operation::Unit(it) => json!(["unit", it]),
        Operation::Resource(it) => json!(["resource", it]),
        Operation::Quadlet(it) => json!(["quadlet", it]),
        Operation::Discard(it) => json!(["discard", it]),
        Operation::Wait(it) => json!(["wait", it]),
    })
}
