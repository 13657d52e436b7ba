//! Remembers how each directory was last applied.

use std::collections::BTreeSet;
use std::rc::Rc;

use super::{inventory, records};
use crate::observe::Snapshot;
use crate::spec::definition::Definition;
use crate::spec::revision::Revision;
use crate::spec::step::{Reading, Step, step_number};
use crate::state::{Edit, FrontEnd, Item, LeftVolumes, Record, StepRecord};

/// The edits that make this step the home of what has moved to it, so that nothing restarts and no
/// job runs again. Each record is saved before its old one is deleted.
pub fn follow_moves(step: &Step, snapshot: &Snapshot) -> Vec<Edit> {
    let state = &snapshot.state;
    let mut edits = Vec::new();
    let mut former_dirs = BTreeSet::new();
    // The step's link leads somewhere new.
    for earlier in state.steps.iter().filter(|was| was.has_moved_to(step)) {
        former_dirs.insert(&earlier.dir);
        edits.push(Edit::Save(Item::Step(Box::new(StepRecord {
            dir: step.dir.clone(),
            ..earlier.clone()
        }))));
        for record in state.all_records() {
            if state.step_of(record) == Some(earlier) {
                edits.push(moved(record, record.config_id(), step));
            }
        }
        edits.push(Edit::Delete(Item::Step(Box::new(earlier.clone()))));
    }
    for definition in &step.definitions {
        let mut records = state.records_named(&definition.name);
        let Some(record) = records.find(|it| has_moved(it, definition, step, snapshot)) else {
            continue;
        };
        edits.push(moved(record, &step.config_id, step));
        if record.config_id() != step.config_id {
            edits.push(Edit::forget(record));
        }
        if step.options.take_over || snapshot.claims.has_vanished(record) {
            former_dirs.insert(&record.revision.dir);
        }
    }
    // The volumes of a file that was deleted before the move still return with that file.
    for left in state.left_volumes.values().filter(|it| {
        former_dirs.contains(&it.dir)
            && records::left_in_stack(&it.name, &step.dir, snapshot).is_none()
    }) {
        edits.push(Edit::Save(Item::LeftVolumes(LeftVolumes {
            config_id: step.config_id.clone(),
            dir: step.dir.clone(),
            ..left.clone()
        })));
        if left.config_id != step.config_id {
            edits.push(Edit::Delete(Item::LeftVolumes(left.clone())));
        }
    }
    edits
}

/// Whether another stack's record is this definition's: its file has left that stack, or
/// `--take-over` says so. A name alone could be chance, and would hand over its volumes.
fn has_moved(record: &Record, definition: &Definition, step: &Step, snapshot: &Snapshot) -> bool {
    let state = &snapshot.state;
    // A plain stack's default `config_id` depends on the path by which it is reached.
    let is_renamed = record.revision.dir == step.dir
        && step.config_id_is_default
        && step.flavor().is_plain
        && state.record(&step.config_id, record.name()).is_none();
    let is_same_entry = record.config_id() == step.config_id
        || (state.had_file(record, definition)
            && state.record(&step.config_id, record.name()).is_none());
    // A job's name may recur in several steps.
    let is_same_step = record.revision.is_restorable()
        || step_number(&record.revision.dir) == step_number(&step.dir);
    let has_left = (step.options.take_over || snapshot.claims.is_abandoned(record))
        && !state.is_in_stack_of(record, step);
    // What another stack has removed does not take the place of this one's own data.
    let has_own_data = inventory::is_removed(record, snapshot)
        && records::left_in_stack(record.name(), &step.dir, snapshot).is_some();
    step.keeps_apart()
        && !has_own_data
        && record.revision.flavor() == step.flavor()
        && record.revision.kind() == definition.kind()
        && (is_renamed || (has_left && is_same_entry && is_same_step))
}

fn moved(record: &Record, config_id: &str, step: &Step) -> Edit {
    let revision = Revision {
        config_id: config_id.to_owned(),
        dir: step.dir.clone(),
        ..Revision::clone(&record.revision)
    };
    Edit::record(Record {
        revision: Rc::new(revision),
        ..record.clone()
    })
}

/// The edit that says that this front end has applied the step with these options, if that is news.
pub fn save(step: &Step, front_end: FrontEnd, snapshot: &Snapshot) -> Option<Edit> {
    if !step.goal.reads_files() || step.definitions.is_empty() {
        return None;
    }
    let mut steps = snapshot.state.steps.iter();
    let earlier = steps.find(|was| was.config_id == step.config_id && was.dir == step.dir);
    let unaccounted = unaccounted(step, earlier, snapshot);
    let mut resource_kinds = earlier
        .map(|was| was.resource_kinds.clone())
        .unwrap_or_default();
    resource_kinds.extend(
        step.definitions
            .iter()
            .filter_map(Definition::resource_kind),
    );
    let mut manual_units = earlier
        .map(|was| was.manual_units.clone())
        .unwrap_or_default();
    for definition in &step.definitions {
        match definition.generated_unit() {
            Some(unit) if snapshot.is_for_operator(definition) => manual_units.insert(unit.clone()),
            Some(unit) => manual_units.remove(unit),
            None => continue,
        };
    }
    let record = if is_hotfix_of_playbook(step, front_end, snapshot) {
        StepRecord {
            unaccounted,
            resource_kinds,
            manual_units,
            ..earlier?.clone()
        }
    } else {
        StepRecord {
            config_id: step.config_id.clone(),
            dir: step.dir.clone(),
            link: step.link.clone(),
            front_end,
            reading: reading(step, front_end, earlier),
            options: step.options.clone(),
            is_partial: front_end != FrontEnd::Ansible
                && step.is_partial()
                && earlier.is_none_or(|it| it.is_partial),
            unaccounted,
            resource_kinds,
            manual_units,
        }
    };
    (earlier != Some(&record)).then(|| Edit::Save(Item::Step(Box::new(record))))
}

/// What module calls have picked is the step. A flag that picks files holds for its own run alone.
fn reading(step: &Step, front_end: FrontEnd, earlier: Option<&StepRecord>) -> Reading {
    let mut reading = step.reading.clone();
    if front_end != FrontEnd::Ansible {
        reading.patterns.clear();
        reading.only.clear();
        return reading;
    }
    if let Some(earlier) = earlier {
        reading.widen(&earlier.reading);
    }
    reading
}

/// A warning for the run that first gives a step this `--log-max-size`, which replaces nothing.
pub fn log_size_warning(step: &Step, snapshot: &Snapshot) -> Option<String> {
    let size = step.options.log_max_size?;
    let mut steps = snapshot.state.steps.iter();
    let is_new = steps.any(|was| was.is_of(step) && was.options.log_max_size != Some(size));
    let warning = "--log-max-size holds for a container from its next replacement on";
    is_new.then(|| warning.to_owned())
}

/// A hotfix of one container must not hand a playbook's whole step over to the daemon.
fn is_hotfix_of_playbook(step: &Step, front_end: FrontEnd, snapshot: &Snapshot) -> bool {
    let is_partial = step.is_partial() || step.definitions.iter().any(|entry| entry.overridden);
    let mut steps = snapshot.state.steps.iter();
    is_partial
        && front_end != FrontEnd::Ansible
        && steps.any(|was| was.is_of(step) && was.front_end == FrontEnd::Ansible)
}

/// The names whose results may have been lost. This run may not reach them all.
fn unaccounted(step: &Step, earlier: Option<&StepRecord>, snapshot: &Snapshot) -> BTreeSet<String> {
    let mut names = earlier
        .map(|earlier| earlier.unaccounted.clone())
        .unwrap_or_default();
    if snapshot.forgotten_steps.contains(&step.config_id) {
        names.extend(step.names.iter().chain(&step.sibling_names).cloned());
    }
    names.retain(|name| {
        step.stack_defines(name) && snapshot.state.records_named(name).next().is_none()
    });
    names
}
