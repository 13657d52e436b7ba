//! What a failure would have held back, had it been known at the entry's turn.

use std::collections::BTreeSet;
use std::rc::Rc;

use super::walk::{Ending, Turn, Walk};
use crate::plan::healing;
use crate::spec::entry_id::EntryId;
use crate::spec::revision::Revision;
use crate::spec::step::{Step, stack_dir, step_number};
use crate::spec::values::When;
use crate::state::State;

/// The entries of these steps that would have had no turn.
pub fn by(failed: &EntryId, steps: &[Step]) -> BTreeSet<EntryId> {
    let mut found = BTreeSet::new();
    let mut is_stopped = false;
    for step in steps {
        let id_of = |index: usize| EntryId::new(&step.config_id, &step.definitions[index].name);
        let all = 0..step.definitions.len();
        if is_stopped {
            found.extend(all.map(id_of));
        } else if step.config_id == failed.config_id {
            let mut walk = Walk::new(&step.graph, step.options.keep_going);
            while let Some(turn) = walk.next_turn() {
                match turn {
                    Turn::Run(index) if id_of(index) == *failed => walk.end(index, Ending::Failed),
                    Turn::Run(index) => walk.end(index, Ending::Succeeded { changed: false }),
                    Turn::Skip(..) => {}
                }
            }
            found.extend(all.filter(|index| walk.is_held_back(*index)).map(id_of));
            is_stopped = !step.options.keep_going && walk.obstacles().next().is_some();
        }
    }
    found
}

/// The steps of a revision's stack as they were applied, for when its own run is gone.
pub fn steps_of(revision: Option<&Rc<Revision>>, state: &State) -> Vec<Step> {
    let stack = revision.map(|it| stack_dir(&it.dir));
    let mut steps = Vec::new();
    for applied in state
        .steps
        .iter()
        .filter(|it| Some(stack_dir(&it.dir)) == stack)
    {
        let mut step = healing::step(applied, state, |_| true);
        step.options.keep_going = applied.options.keep_going;
        steps.push(step);
    }
    steps.sort_by_key(|step| step_number(&step.dir));
    steps
}

/// These entries, and all that come after them by `after`.
pub fn with_descendants(
    ids: impl IntoIterator<Item = EntryId>,
    steps: &[Step],
) -> BTreeSet<EntryId> {
    let mut pending = Vec::from_iter(ids);
    let mut found = BTreeSet::new();
    while let Some(id) = pending.pop() {
        if found.insert(id.clone()) {
            let children = steps
                .iter()
                .filter(|it| it.config_id == id.config_id)
                .flat_map(|it| it.children_of(&id.name));
            // A rescue is there to run after a failure.
            let later = children.filter(|(_, when)| matches!(when, When::Success | When::Healthy));
            pending.extend(later.map(|(child, _)| EntryId::new(&id.config_id, &child.name)));
        }
    }
    found
}
