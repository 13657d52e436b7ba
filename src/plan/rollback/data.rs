//! Which updates of data a rollback undoes, and when it must be refused for their sake.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;

use super::destination::{Destination, ReturnTo};
use crate::observe::Snapshot;
use crate::plan::inventory;
use crate::spec::entry_id::EntryId;
use crate::spec::step::stack_dir;
use crate::state::Record;
use crate::state::generation::{Generation, Inventory};
use crate::state::snapshots::{DataCopy, DataUpdate, Snapshots, Stage};

/// What a rollback does about the data of the updates that it undoes.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum DataChoice {
    /// It is refused if there is any.
    Unsaid,
    Restore,
    Keep,
}

/// How far back a rollback goes, and for which entries.
pub struct Reach {
    goal: ReturnTo,
    choice: DataChoice,
    /// The generation whose data fits the versions that come back.
    pub target: Option<u32>,
    /// The entries that change or go.
    pub returning: BTreeSet<EntryId>,
    /// Those, and any whose data is asked for although they do not change.
    concerned: BTreeSet<EntryId>,
    /// The entries of the stacks that it is for.
    in_scope: BTreeSet<EntryId>,
    /// The entries that each good release has changed, by its generation.
    releases: BTreeMap<u32, BTreeSet<EntryId>>,
    /// Each entry's stack.
    stacks: BTreeMap<EntryId, PathBuf>,
}

impl Reach {
    /// That of a rollback to this destination.
    pub fn new(
        goal: &ReturnTo,
        choice: DataChoice,
        destination: &Destination,
        generations: &[Generation],
        in_scope: &Inventory,
        snapshot: &Snapshot,
    ) -> Self {
        // The data that fits a version is the last that it has run on.
        let fitting = generations.iter().rev().find(|it| {
            let has = |to: &Record| it.inventory.records.get(&to.id());
            destination
                .changes()
                .all(|one| has(&one.to).is_some_and(|then| inventory::is_same(then, &one.to)))
                && destination.dropped.iter().all(|one| has(one).is_none())
        });
        let target = match goal {
            ReturnTo::Generation(number) => Some(*number),
            _ => fitting
                .map(|it| it.heading.number)
                .or(destination.generation),
        };
        let mut returning = BTreeSet::from_iter(destination.changes().map(|it| it.to.id()));
        returning.extend(destination.dropped.iter().map(|it| it.id()));
        // After `--keep-data`, the versions may be back already and the data not.
        let mut concerned = returning.clone();
        if choice == DataChoice::Restore && matches!(goal, ReturnTo::Generation(_)) {
            concerned.extend(destination.returns.iter().map(|it| it.to.id()));
        }
        let good = generations
            .iter()
            .map(|it| &it.heading)
            .filter(|it| !it.failed);
        let releases = good.map(|heading| {
            let changed = heading
                .changes
                .iter()
                .map(|it| EntryId::new(&it.config_id, &it.name));
            (heading.number, changed.collect())
        });
        let records = snapshot.state.all_records();
        Self {
            goal: goal.clone(),
            choice,
            target,
            returning,
            concerned,
            in_scope: in_scope.records.keys().cloned().collect(),
            releases: releases.collect(),
            stacks: records
                .map(|it| (it.id(), stack_dir(&it.revision.dir).to_owned()))
                .collect(),
        }
    }

    /// The updates that it undoes, as one. The error is why it is refused.
    pub fn crossed(&self, updates: &[DataUpdate]) -> Result<Option<DataUpdate>, String> {
        if let Some(undone) = updates.iter().find(|it| self.needs_undone(it)) {
            return Err(format!(
                "those versions ran after an update of {}'s data, which has gone back since: apply their files again, or pass --keep-data and then restore what `container-manage snapshots` lists as set aside",
                undone.owner.name
            ));
        }
        let crossed = Vec::from_iter(updates.iter().filter(|it| self.crosses(it)));
        let Some((first, later)) = crossed.split_first() else {
            return Ok(None);
        };
        let name = &first.owner.name;
        if self.choice == DataChoice::Unsaid {
            return Err(format!(
                "this undoes an update of {name}'s data: pass --data to restore its snapshot and set the present data aside, or --keep-data to leave the data as it is"
            ));
        }
        // The data may have been in use between the two, and only the operator knows whether it was sound then.
        if first.has_failed
            && !matches!(self.goal, ReturnTo::Generation(_))
            && (self.has_released(first, Some(u32::MAX)) || later.iter().any(|it| !it.has_failed))
            && let Some(before) = first.origin
        {
            return Err(format!(
                "an earlier try of {name} failed and stayed: pass `--to {before}` for the data from before that, or else --keep-data, and restore a later copy with `container-manage snapshots`"
            ));
        }
        let mut update = DataUpdate::clone(first);
        later.iter().for_each(|it| update.absorb(it));
        Ok(Some(update))
    }

    /// Whether the versions that come back ran on data that has been set aside since.
    fn needs_undone(&self, update: &DataUpdate) -> bool {
        matches!(update.stage, Stage::Undone(first, last) if (first..=last).contains(&self.target.unwrap_or(0)))
            && !update.has_failed
            && !update.judged.is_disjoint(&self.returning)
    }

    fn crosses(&self, update: &DataUpdate) -> bool {
        let Stage::Standing(made_in) = update.stage else {
            return false;
        };
        (self.target.unwrap_or(0) < made_in && !update.judged.is_disjoint(&self.concerned))
            || (update.has_failed && self.crosses_failure(update))
    }

    /// A failed update has changed the data, whether or not it has changed a version. It counts for the generation
    /// that it began from, and for those after it until its stack has had a good release.
    fn crosses_failure(&self, update: &DataUpdate) -> bool {
        let is_before = self.target <= update.origin;
        let undoes_its_run = is_before
            && !matches!(self.goal, ReturnTo::Entries(_))
            && self.shares_stack(update, &self.concerned);
        let is_concerned = undoes_its_run || !update.judged.is_disjoint(&self.concerned);
        let is_all_to_undo = self.choice == DataChoice::Restore
            && self.returning.is_empty()
            && self.shares_stack(update, &self.in_scope);
        let has_released = self.has_released(update, self.target);
        match self.goal {
            ReturnTo::Generation(_) => is_concerned && is_before,
            ReturnTo::Previous => !has_released && (is_concerned || is_all_to_undo),
            ReturnTo::Entries(_) => !has_released && is_concerned,
        }
    }

    /// Whether the update's stack has had a good release since it began, up to this generation.
    fn has_released(&self, update: &DataUpdate, until: Option<u32>) -> bool {
        self.releases.iter().any(|(&number, changed)| {
            Some(number) > update.origin
                && Some(number) <= until
                && self.shares_stack(update, changed)
        })
    }

    /// Whether any of these entries is in the stack that has made an update. Its job may have been removed since.
    fn shares_stack(&self, update: &DataUpdate, entries: &BTreeSet<EntryId>) -> bool {
        let own = BTreeSet::from_iter(update.judged.iter().filter_map(|id| self.stacks.get(id)));
        entries
            .iter()
            .filter_map(|id| self.stacks.get(id))
            .any(|stack| own.contains(stack))
    }
}

/// The snapshots that take back an update, which may have absorbed others. Only the first of each place is needed.
pub fn copies_for(update: &DataUpdate, all: &Snapshots) -> Result<Vec<DataCopy>, String> {
    let copies = Vec::from_iter(update.copies.iter().filter_map(|id| all.copy(*id).cloned()));
    let has_first = |dir: &PathBuf| {
        let first = all.updates.iter().find(|it| {
            it.dirs.contains(dir) && it.copies.iter().any(|id| update.copies.contains(id))
        });
        first.is_some_and(|first| {
            copies
                .iter()
                .any(|it| it.dir == *dir && first.copies.contains(&it.id))
        })
    };
    if copies.is_empty() || !update.dirs.iter().all(has_first) {
        return Err(format!(
            "a snapshot that {} took is no longer kept: pass --keep-data to leave the data as it is",
            update.owner.name
        ));
    }
    Ok(copies)
}

/// Whether a service has another version now than it had in this generation.
pub fn is_ahead_of(then: &Generation, id: &EntryId, snapshot: &Snapshot) -> bool {
    snapshot
        .state
        .record(&id.config_id, &id.name)
        .is_some_and(|now| {
            let then = then.inventory.records.get(id);
            now.definition().stays_up()
                && !inventory::is_removed(now, snapshot)
                && then.is_none_or(|then| !inventory::is_same(then, now))
        })
}

#[cfg(test)]
mod tests {
    use super::DataChoice::{Restore, Unsaid};
    use super::*;

    /// The stack `shop` has `migrate`, `web` after that, and `cache`. The stack `blog` has `pages`.
    fn ids(names: &str) -> BTreeSet<EntryId> {
        let stack = |name| if name == "pages" { "blog" } else { "shop" };
        names
            .split_whitespace()
            .map(|name| EntryId::new(stack(name), name))
            .collect()
    }

    /// A migration that has begun from this generation. Its snapshot has that number too.
    fn succeeded(origin: u32) -> DataUpdate {
        DataUpdate {
            owner: EntryId::new("shop", "migrate"),
            stage: Stage::Standing(origin + 1),
            copies: vec![origin],
            dirs: BTreeSet::new(),
            origin: Some(origin),
            judged: ids("migrate web"),
            expected: ids("web"),
            returning: ids("migrate web"),
            units: BTreeSet::new(),
            may_go_back: true,
            is_rollback: false,
            has_failed: false,
        }
    }

    fn failed(origin: u32) -> DataUpdate {
        DataUpdate {
            has_failed: true,
            ..succeeded(origin)
        }
    }

    fn reach(goal: ReturnTo, target: u32, returning: &str) -> Reach {
        let all = ids("migrate web cache pages");
        Reach {
            goal,
            choice: Restore,
            target: Some(target),
            returning: ids(returning),
            concerned: ids(returning),
            stacks: all
                .iter()
                .map(|id| (id.clone(), id.config_id.clone().into()))
                .collect(),
            in_scope: all,
            releases: BTreeMap::new(),
        }
    }

    /// The snapshots that are restored, or the refusal.
    fn outcome(reach: Reach, updates: &[DataUpdate]) -> String {
        match reach.crossed(updates) {
            Ok(update) => format!("{:?}", update.map(|it| it.copies).unwrap_or_default()),
            Err(refusal) => refusal,
        }
    }

    #[test]
    fn a_rollback_crosses_the_updates_that_its_entries_have_had_since() {
        let to = |number, returning| reach(ReturnTo::Generation(number), number, returning);
        let unsaid = |reach| Reach {
            choice: Unsaid,
            ..reach
        };
        for (reach, expected) in [
            (to(1, "web"), "[1, 2]"),
            (to(2, "web"), "[2]"),
            (to(3, "web"), "[]"),
            (to(1, "cache pages"), "[]"),
            (unsaid(to(2, "web")), "pass --data"),
            (unsaid(to(3, "web")), "[]"),
        ] {
            let found = outcome(reach, &[succeeded(1), succeeded(2)]);
            assert!(found.contains(expected), "{expected} is not in {found}");
        }

        let undone = [DataUpdate {
            stage: Stage::Undone(2, 3),
            ..succeeded(1)
        }];
        assert!(outcome(to(3, "web"), &undone).contains("has gone back since"));
        assert_eq!(outcome(to(1, "web"), &undone), "[]");
    }

    #[test]
    fn a_failure_that_stayed_counts_until_its_stack_has_had_a_release() {
        let bare = |target, returning| reach(ReturnTo::Previous, target, returning);
        let released = |name, reach| Reach {
            releases: BTreeMap::from([(3, ids(name))]),
            ..reach
        };
        let by_name = reach(ReturnTo::Entries(vec!["cache".to_owned()]), 1, "cache");
        for (reach, expected) in [
            (bare(1, ""), "[1]"),
            (bare(1, "cache"), "[1]"),
            (bare(2, "web"), "[1]"),
            (bare(1, "pages"), "[]"),
            (by_name, "[]"),
            (
                Reach {
                    in_scope: ids("pages"),
                    ..bare(1, "")
                },
                "[]",
            ),
            (released("pages", bare(3, "web")), "[1]"),
            (released("cache", bare(3, "web")), "[]"),
            (released("cache", bare(2, "web")), "pass `--to 1`"),
            (
                released("cache", reach(ReturnTo::Generation(1), 1, "web")),
                "[1]",
            ),
        ] {
            let found = outcome(reach, &[failed(1)]);
            assert!(found.contains(expected), "{expected} is not in {found}");
        }
        assert_eq!(outcome(bare(1, "web"), &[failed(1), failed(2)]), "[1, 2]");
        assert!(outcome(bare(2, "web"), &[failed(1), succeeded(2)]).contains("failed and stayed"));
    }
}
