//! Keeps a rollback to some stacks, by hiding the others from it.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use super::past::Past;
use crate::plan::inventory::counterpart;
use crate::state::generation::{Inventory, Records};
use crate::state::stacks::Stacks;
use crate::state::{Record, State, Transaction};

impl Past {
    /// Leaves in it, and in the present, only what belongs to these stacks.
    /// `exists` tells whether a directory is still there, and so has not moved.
    pub fn narrow(
        &mut self,
        present: &mut Inventory,
        stacks: &Stacks,
        state: &State,
        exists: &dyn Fn(&Path) -> bool,
    ) {
        // Another stack's first deployment may be under way, and has not come from these.
        let revisions = state.transactions.values().flat_map(Transaction::services);
        let others = revisions.filter(|it| !stacks.has(it));
        let others = BTreeSet::from_iter(others.map(|it| it.name().to_owned()));
        let revisions = present.records.values().map(|it| &it.revision);
        let foreign_dirs = BTreeSet::from_iter(
            revisions
                .filter(|it| !stacks.has_dir(&it.dir) && exists(&it.dir))
                .map(|it| it.dir.clone()),
        );
        for generation in &mut self.generations {
            narrow(
                &mut generation.inventory.records,
                &present.records,
                stacks,
                &foreign_dirs,
            );
            generation.inventory.unknown.extend(others.iter().cloned());
        }
        self.hide_pasts_elsewhere(&foreign_dirs);
        narrow(&mut self.previous, &present.records, stacks, &foreign_dirs);
        present.records.retain(|_, it| stacks.has(&it.revision));
        present.unknown.extend(others);
    }

    /// What happened to an entry before it moved here from another stack is no change of this one.
    /// So in every earlier generation of this stack, it is as it was when it moved.
    fn hide_pasts_elsewhere(&mut self, foreign_dirs: &BTreeSet<PathBuf>) {
        let mut moved = Records::new();
        for generation in self.generations.iter_mut().rev() {
            let records = &mut generation.inventory.records;
            for (id, record) in
                records.extract_if(.., |_, it| foreign_dirs.contains(&it.revision.dir))
            {
                moved.entry(id).or_insert(record);
            }
            if !records.is_empty() {
                records.retain(|_, it| counterpart(it, &moved).is_none());
                records.extend(moved.clone());
            }
        }
    }
}

/// An entry that is still there belongs to the stack that has it now. One that has gone goes with
/// its former neighbours, since their directory may have moved, unless another stack still has it.
fn narrow(
    earlier: &mut Records,
    present: &Records,
    stacks: &Stacks,
    foreign_dirs: &BTreeSet<PathBuf>,
) {
    let is_in_now = |record: &Record| Some(stacks.has(&counterpart(record, present)?.revision));
    let staying = earlier.values().filter(|it| is_in_now(it) == Some(true));
    let former_dirs = BTreeSet::from_iter(staying.map(|it| it.revision.dir.clone()));
    earlier.retain(|_, record| {
        let dir = &record.revision.dir;
        let was_in = stacks.has(&record.revision)
            || (former_dirs.contains(dir) && !foreign_dirs.contains(dir));
        is_in_now(record).unwrap_or(was_in)
    });
}
