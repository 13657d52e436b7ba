//! The order in which a run that goes well would start things.

use std::collections::BTreeMap;

use super::healing;
use super::walk::{Ending, Turn, Walk};
use crate::spec::definition::Definition;
use crate::spec::step::{Step, step_number};
use crate::state::{State, StepRecord};

/// Every entry of a step, in that order.
pub fn turns(step: &Step) -> impl Iterator<Item = &Definition> {
    let mut walk = Walk::new(&step.graph, true);
    let mut order = Vec::new();
    while let Some(turn) = walk.next_turn() {
        order.push(end_well(&mut walk, turn));
    }
    order.extend(&step.graph.handlers);
    order.into_iter().map(|index| &step.definitions[index])
}

/// For each container on record, the numbers of its step and of the wave in which it would start
/// there. Those that have the same do not wait for each other.
pub fn waves(state: &State) -> BTreeMap<String, (Option<u32>, usize)> {
    let mut waves = BTreeMap::new();
    for step in applied_steps(state, |_| true) {
        for (number, wave) in waves_of(&step).into_iter().enumerate() {
            let place = (step_number(&step.dir), number);
            for definition in wave.into_iter().map(|index| &step.definitions[index]) {
                if definition.is_workload() {
                    waves.entry(definition.name.clone()).or_insert(place);
                }
            }
        }
    }
    waves
}

/// The indexes of a step's entries, grouped by which of them start together.
fn waves_of(step: &Step) -> Vec<Vec<usize>> {
    let mut walk = Walk::new(&step.graph, true);
    let mut waves = Vec::new();
    loop {
        let turns = Vec::from_iter(std::iter::from_fn(|| walk.next_turn()));
        if turns.is_empty() {
            break;
        }
        let mut wave = Vec::new();
        for turn in turns {
            wave.push(end_well(&mut walk, turn));
        }
        waves.push(wave);
    }
    waves.push(step.graph.handlers.clone());
    waves
}

/// Ends a turn as if it had succeeded, and gives the index of its entry.
fn end_well(walk: &mut Walk<'_>, turn: Turn) -> usize {
    match turn {
        Turn::Run(index) => {
            walk.end(index, Ending::Succeeded { changed: false });
            index
        }
        Turn::Skip(index, _) => index,
    }
}

/// Those of the steps on record that `includes` picks, as they were applied and in their order.
pub fn applied_steps(state: &State, includes: impl Fn(&StepRecord) -> bool) -> Vec<Step> {
    let mut applied: Vec<&StepRecord> = state.steps.iter().filter(|one| includes(one)).collect();
    applied.sort_by_key(|one| (step_number(&one.dir), &one.dir));
    applied
        .into_iter()
        .map(|one| healing::step(one, state, |_| true))
        .collect()
}

/// Each container's place in that order: first those of these steps, and then the others on record.
pub fn places(steps: &[Step], state: &State) -> BTreeMap<String, usize> {
    let applied = applied_steps(state, |_| true);
    let mut places = BTreeMap::new();
    for (place, definition) in steps.iter().chain(&applied).flat_map(turns).enumerate() {
        if definition.is_workload() {
            places.entry(definition.name.clone()).or_insert(place);
        }
    }
    places
}
