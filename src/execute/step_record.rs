//! Remembers how each directory was last applied.

use super::run::Run;
use crate::model::record::{FrontEnd, Record, StepRecord};
use crate::spec::step::{Mode, Step};

pub fn save(run: &Run<'_>, step: &Step) {
    follow_link(run, step);
    let (config_id, dir, options) = (
        step.config_id.clone(),
        step.dir.clone(),
        step.options.clone(),
    );
    let record = StepRecord {
        config_id,
        dir,
        link: step.link.clone(),
        front_end: run.request.front_end,
        options,
    };
    // A hotfix of one container must not hand a playbook's whole step over to the daemon.
    let is_playbooks =
        |other: &StepRecord| other.is_of(step) && other.front_end == FrontEnd::Ansible;
    let is_partial = step.definitions.len() < step.names.len()
        || step
            .definitions
            .iter()
            .any(|definition| definition.overridden);
    if is_partial
        && record.front_end != FrontEnd::Ansible
        && run.see(|snapshot| snapshot.state.steps.iter().any(is_playbooks))
    {
        return;
    }
    if step.mode != Mode::Heal
        && !step.definitions.is_empty()
        && run.see(|snapshot| !snapshot.state.steps.contains(&record))
    {
        put(run, record);
    }
}

/// When the step's link leads somewhere new, what was applied through it belongs to the new directory.
fn follow_link(run: &Run<'_>, step: &Step) {
    let steps = run.see(|snapshot| snapshot.state.steps.clone());
    for earlier in steps.iter().filter(|applied| applied.has_moved_to(step)) {
        put(
            run,
            StepRecord {
                dir: step.dir.clone(),
                ..earlier.clone()
            },
        );
        let is_from_it =
            |record: &&Record| record.config_id == earlier.config_id && record.dir == earlier.dir;
        let records: Vec<Record> = run.see(|snapshot| {
            snapshot
                .state
                .all_records()
                .filter(is_from_it)
                .cloned()
                .collect()
        });
        records.into_iter().for_each(|record| {
            run.save_record(
                Record {
                    dir: step.dir.clone(),
                    ..record
                },
                false,
            )
        });
        run.tolerate(run.node.store.delete(earlier));
        run.edit(|snapshot| snapshot.state.steps.retain(|applied| applied != earlier));
    }
}

fn put(run: &Run<'_>, record: StepRecord) {
    run.tolerate(run.node.store.save(&record));
    run.edit(|snapshot| {
        snapshot
            .state
            .steps
            .retain(|other| (&other.config_id, &other.dir) != (&record.config_id, &record.dir));
        snapshot.state.steps.push(record);
    });
}
