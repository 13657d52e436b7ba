//! A pod or a volume that has been replaced is as its members' new versions expect it. So it goes back if one of
//! those is not up in its new version, with the other members that have changed.

use std::collections::BTreeMap;

use crate::observe::Snapshot;
use crate::plan::{driver, inventory};
use crate::spec::definition::Definition;
use crate::spec::entry_id::EntryId;
use crate::spec::step::Step;
use crate::state::generation::Inventory;

/// The entries that must go back to `origin`, each with the name of the member that is to blame.
pub fn half_updated(
    steps: &[Step],
    origin: &Inventory,
    snapshot: &Snapshot,
    has_come_up: &dyn Fn(&EntryId) -> bool,
) -> BTreeMap<EntryId, String> {
    let state = &snapshot.state;
    let mut found = BTreeMap::new();
    for step in steps
        .iter()
        .filter(|it| it.goal.reads_files() && it.options.rollback)
    {
        let id = |it: &Definition| EntryId::new(&step.config_id, &it.name);
        let now = |it: &Definition| state.record(&step.config_id, &it.name);
        let then = |it: &Definition| inventory::counterpart(now(it)?, &origin.records);
        let has_changed = |it: &Definition| {
            now(it).is_some_and(|now| then(it).is_none_or(|then| !inventory::is_same(then, now)))
        };
        let lags = |it: &Definition| match now(it) {
            Some(_) if has_changed(it) => !has_come_up(&id(it)),
            Some(now) => now.definition().file_digest != it.file_digest,
            None => true,
        };
        let must_stay = |it: &Definition| {
            it.settings.rollback == Some(false) || state.transactions.contains_key(&it.name)
        };

        for whole in step
            .definitions
            .iter()
            .filter(|it| then(it).is_some() && has_changed(it))
        {
            let members = driver::quadlet::members_of(whole, step);
            if let Some(failed) = members.iter().find(|it| it.stays_up() && lags(it))
                && !members.iter().copied().chain([whole]).any(must_stay)
            {
                let changed = members.iter().copied().filter(|it| has_changed(it));
                found.extend(
                    changed
                        .chain([whole])
                        .map(|it| (id(it), failed.name.clone())),
                );
            }
        }
    }
    found
}
