//! Keeps a rollback to some stacks, by hiding the others from it.

use std::collections::BTreeSet;

use super::destination::Past;
use crate::plan::inventory::counterpart;
use crate::state::generation::{Inventory, Records};
use crate::state::stacks::Stacks;
use crate::state::{Record, State};

impl Past {
    /// Leaves in it, and in the present, only what belongs to these stacks.
    pub fn narrow(&mut self, present: &mut Inventory, stacks: &Stacks, state: &State) {
        // Another stack's first deployment may be under way, and has not come from these.
        let members = state
            .transactions
            .values()
            .flat_map(|transaction| &transaction.members);
        let revisions = members.map(|member| &member.revision);
        let others = revisions.filter(|it| !stacks.has(it));
        let others = BTreeSet::from_iter(others.map(|it| it.name().to_owned()));
        for generation in &mut self.generations {
            narrow(&mut generation.inventory.records, &present.records, stacks);
            generation.inventory.unknown.extend(others.iter().cloned());
        }
        narrow(&mut self.previous, &present.records, stacks);
        present.records.retain(|_, it| stacks.has(&it.revision));
        present.unknown.extend(others);
    }
}

/// An entry that is still there belongs to the stack that has it now. One that has gone goes with
/// its former neighbours, since their directory may have moved.
fn narrow(earlier: &mut Records, present: &Records, stacks: &Stacks) {
    let is_in_now = |record: &Record| Some(stacks.has(&counterpart(record, present)?.revision));
    let staying = earlier.values().filter(|it| is_in_now(it) == Some(true));
    let former_dirs = BTreeSet::from_iter(staying.map(|it| it.revision.dir.clone()));
    earlier.retain(|_, record| {
        let was_in = stacks.has(&record.revision) || former_dirs.contains(&record.revision.dir);
        is_in_now(record).unwrap_or(was_in)
    });
}
