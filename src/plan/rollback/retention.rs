//! Which generations are kept. A busy stack must not cost a quiet one its way back.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use crate::spec::options::Options;
use crate::state::State;
use crate::state::archive::Outline;

/// The numbers to keep of these generations, which go from the oldest on: the newest few, and as
/// many for each stack of those that changed it. Each holds the whole node, so any can be returned
/// to.
pub fn kept(outlines: &[Outline], state: &State) -> BTreeSet<u32> {
    let count = count(state);
    let mut kept = BTreeSet::new();
    let mut seen: BTreeMap<Option<&Path>, usize> = BTreeMap::new();
    for outline in outlines.iter().rev() {
        // `None` stands for the node, which every generation is about.
        let mut stacks = BTreeSet::from([None]);
        for change in &outline.heading.changes {
            let record = state.successor(&change.config_id, &change.name);
            let stack = record.and_then(|it| Some(state.step_of(it)?.stack()));
            // Of an entry that has gone, only the `config_id` is known.
            stacks.insert(stack.or(Some(Path::new(&change.config_id))));
        }
        for stack in stacks {
            let seen = seen.entry(stack).or_default();
            *seen += 1;
            if *seen <= count {
                kept.insert(outline.heading.number);
            }
        }
    }
    // A return to an earlier one must learn what was found on the node later, and leave that.
    let mut known = None;
    for outline in outlines {
        let number = outline.heading.number;
        if kept.contains(&number) || known.is_some_and(|it| !outline.unknown.is_subset(it)) {
            kept.insert(number);
            known = Some(&outline.unknown);
        }
    }
    kept
}

/// The step that asks for the most decides.
fn count(state: &State) -> usize {
    let steps = state.all_records().filter_map(|it| state.step_of(it));
    let most = steps.map(|step| step.options.keep_generations).max();
    most.unwrap_or(Options::default().keep_generations)
}
