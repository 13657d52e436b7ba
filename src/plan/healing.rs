//! The steps as they were last applied, which is what healing converges to.

use std::collections::BTreeSet;

use super::entry_plan::Plan;
use super::replacement::backward;
use crate::observe::Snapshot;
use crate::spec::definition::Definition;
use crate::spec::graph::Graph;
use crate::spec::options::Options;
use crate::spec::resource::ResourceId;
use crate::spec::step::{Goal, Step, step_number};
use crate::state::{Record, State, StepRecord};

/// A step made of those of its records that `includes` picks.
pub fn step(applied: &StepRecord, state: &State, includes: impl Fn(&Record) -> bool) -> Step {
    let definitions: Vec<Definition> = state
        .all_records()
        .filter(|record| record.config_id() == applied.config_id)
        .filter(|record| record.revision.dir == applied.dir && includes(record))
        .map(|record| record.definition().clone())
        .collect();
    // Records from different runs can form a cycle that no set of files had. Order matters less
    // than healing.
    let graph = Graph::build(&definitions, &applied.options)
        .unwrap_or_else(|_| Graph::unordered(&definitions));
    Step {
        config_id: applied.config_id.clone(),
        dir: applied.dir.clone(),
        names: definitions.iter().map(|entry| entry.name.clone()).collect(),
        definitions,
        graph,
        options: Options {
            keep_going: true,
            clean_orphans: false,
            ..applied.options.clone()
        },
        goal: Goal::AsApplied,
        ..Step::default()
    }
}

/// The steps that heal the scheduled jobs among these names whose containers are gone, with the
/// resources that they use.
pub fn steps_for_lost_jobs(names: &[String], snapshot: &Snapshot) -> Vec<Step> {
    let state = &snapshot.state;
    let is_lost = |record: &Record| {
        record.definition().is_scheduled()
            && names.iter().any(|name| name == record.name())
            && !snapshot.containers.contains_key(record.name())
    };
    let lost = state.all_records().filter(|record| is_lost(record));
    let used: BTreeSet<ResourceId> = lost
        .flat_map(|record| ResourceId::used_by(&record.definition().settings))
        .collect();
    let is_needed = |record: &Record| {
        let resource = record.definition().resource_id();
        is_lost(record) || resource.is_some_and(|id| used.contains(id))
    };
    let applied = state.steps.iter();
    let mut steps = Vec::from_iter(applied.map(|applied| step(applied, state, is_needed)));
    steps.retain(|step| !step.definitions.is_empty());
    steps.sort_by_key(|step| step_number(&step.dir));
    steps
}

/// The plan that a service's unit asks for before a start, once a failed run has left its config inputs edited.
pub fn on_stored_inputs(name: &str, snapshot: &Snapshot) -> Plan {
    let mut plan = Plan::of_edits(name, Vec::new());
    let container = snapshot
        .containers
        .get(name)
        .filter(|it| !it.is_live() && !it.labels.has_stored_inputs);
    if let Some(record) = container.and_then(|it| snapshot.record_of(it))
        && snapshot.state.transaction_of(name).is_none()
    {
        plan.then(backward::remake(&record.revision));
    }
    plan
}
