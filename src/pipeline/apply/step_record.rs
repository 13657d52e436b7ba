//! Remembers how each directory was last applied.

use super::run::Run;
use crate::model::record::{FrontEnd, StepRecord};
use crate::model::snapshot::Snapshot;
use crate::model::step::{Mode, Step};

pub fn save(run: &Run<'_>, step: &Step) {
    let (config_id, dir, options) = (step.config_id.clone(), step.dir.clone(), step.options.clone());
    let record = StepRecord { config_id, dir, link: step.link.clone(), front_end: run.request.front_end, options };
    // A hotfix of one container must not hand a playbook's whole step over to the daemon.
    let is_playbooks = |other: &StepRecord| other.is_of(step) && other.front_end == FrontEnd::Ansible;
    let is_partial =
        step.definitions.len() < step.names.len() || step.definitions.iter().any(|definition| definition.overridden);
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
        run.tolerate(run.node.store.save(&record));
        run.edit(|snapshot| {
            snapshot.state.steps.retain(|other| (&other.config_id, &other.dir) != (&record.config_id, &record.dir));
            snapshot.state.steps.push(record);
        });
    }
}

/// Drops the records of directories that the step's link used to lead to, once nothing from them is left.
pub fn forget_earlier_releases(run: &Run<'_>, step: &Step) {
    run.edit(|Snapshot { state, .. }| {
        let is_spent = |applied: &StepRecord| {
            applied.is_of(step)
                && applied.dir != step.dir
                && state.all_records().all(|record| record.dir != applied.dir)
        };
        let has_successor = state.steps.iter().any(|applied| applied.dir == step.dir);
        let spent: Vec<StepRecord> =
            state.steps.iter().filter(|applied| has_successor && is_spent(applied)).cloned().collect();
        state.steps.retain(|applied| !spent.contains(applied));
        spent.iter().for_each(|applied| run.tolerate(run.node.store.delete(applied)));
    });
}
