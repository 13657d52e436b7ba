//! What a failure would have held back, had it been known at the entry's turn.

use std::collections::BTreeSet;

use super::walk::{Ending, Turn, Walk};
use crate::spec::entry_id::EntryId;
use crate::spec::step::Step;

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
