//! What is stored of earlier versions, and which of them are fit to return to unasked.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use chrono::{DateTime, Utc};

use crate::observe::Snapshot;
use crate::plan::inventory::{counterpart, is_same};
use crate::spec::step::stack_dir;
use crate::state::Record;
use crate::state::generation::{Generation, Inventory, Records, Setback, WayBack};

/// All that is stored of what has been.
pub struct Past {
    /// From the oldest on.
    pub generations: Vec<Generation>,
    /// What each entry of the newest was before it last changed.
    pub previous: Records,
    pub way_back: Option<WayBack>,
    pub setbacks: Vec<Setback>,
}

/// The versions that have failed or been rolled back, and that no `apply` has deployed since.
#[derive(Default)]
pub struct Rejected(BTreeSet<(String, String)>);

/// A stack that has moved has the same versions under another `config_id`.
fn version(record: &Record) -> (String, String) {
    (record.name().to_owned(), record.revision.version_under(""))
}

impl Rejected {
    /// Whether a record's version is among them.
    pub fn has(&self, record: &Record) -> bool {
        self.0.contains(&version(record))
    }
}

/// What a rollback could change: the records that the `others` lack, or have in another version.
fn unlike<'a>(records: &'a Records, others: &'a Records) -> impl Iterator<Item = &'a Record> {
    let restorable = records.values().filter(|it| it.revision.is_restorable());
    restorable
        .filter(|it| counterpart(it, others).is_none_or(|other| !is_same(it, other)))
        .map(AsRef::as_ref)
}

/// The stacks that a return to this generation would change.
fn changed_stacks<'a>(generation: &'a Generation, present: &'a Records) -> BTreeSet<&'a Path> {
    let Inventory { records, unknown } = &generation.inventory;
    let returning =
        unlike(records, present).map(|it| counterpart(it, present).map_or(it, AsRef::as_ref));
    let known = returning
        .chain(unlike(present, records))
        .filter(|it| !unknown.contains(it.name()));
    known.map(|it| stack_dir(&it.revision.dir)).collect()
}

/// When an entry's latest update failed and went back, if it did.
pub fn undone_at(record: &Record, snapshot: &Snapshot) -> Option<DateTime<Utc>> {
    let state = &snapshot.state;
    state.undone_at(state.holds_on(&record.revision).rejected?)
}

impl Past {
    /// Each generation with the records of the one before it. What a killed run has left does not
    /// count as either.
    fn pairs(&self) -> impl DoubleEndedIterator<Item = (&Records, &Generation)> {
        let mut pairs = Vec::new();
        let mut earlier = const { &Records::new() };
        for generation in &self.generations {
            if !generation.is_left_by_killed_run() {
                pairs.push((earlier, generation));
                earlier = &generation.inventory.records;
            }
        }
        pairs.into_iter()
    }

    /// The generations that have changed what a rollback can, from the newest on.
    fn releases(&self) -> impl Iterator<Item = &Generation> {
        let changing = self
            .pairs()
            .rev()
            .filter(|(earlier, it)| !changed_stacks(it, earlier).is_empty());
        changing.map(|(_, generation)| generation)
    }

    pub(super) fn rejected(&self) -> Rejected {
        let (mut rejected, mut seen) = (Rejected::default(), BTreeSet::new());
        for (earlier, generation) in self.pairs() {
            let records = &generation.inventory.records;
            let is_undone = |it: &Record| generation.left_undone.contains(it.name());
            if !generation.heading.is_rollback() {
                for record in unlike(records, earlier) {
                    if !is_undone(record) {
                        rejected.0.remove(&version(record));
                    } else if !seen.contains(&version(record)) {
                        rejected.0.insert(version(record));
                    }
                }
                // What a killed run had made, and this one has taken back.
                let is_returned = |it: &Record| {
                    counterpart(it, records)
                        .is_some_and(|now| seen.contains(&version(now)) && !rejected.has(now))
                };
                let taken_back =
                    unlike(earlier, records).filter(|it| is_undone(it) && is_returned(it));
                let taken_back = Vec::from_iter(taken_back.map(version));
                rejected.0.extend(taken_back);
            // To go forward again says nothing against the version that is left.
            } else if !unlike(records, earlier).any(|it| rejected.has(it)) {
                rejected.0.extend(unlike(earlier, records).map(version));
            }
            seen.extend(unlike(records, earlier).map(version));
        }
        rejected
    }

    /// The release that a rollback has returned a stack to. Any other generation is its own original.
    fn original_of<'a>(&'a self, generation: &'a Generation, stack: &Path) -> &'a Generation {
        if !generation.heading.is_rollback() {
            return generation;
        }
        let before = self
            .pairs()
            .take_while(|(_, it)| it.heading.number < generation.heading.number);
        let alike = before.filter(|(earlier, it)| {
            !it.heading.is_rollback()
                && changed_stacks(it, earlier).contains(stack)
                && !changed_stacks(it, &generation.inventory.records).contains(stack)
        });
        alike
            .map(|(_, it)| it)
            .min_by_key(|it| it.left_undone.len())
            .unwrap_or(generation)
    }

    /// The numbers of the generations that hold half a release: a run had failed before it reached
    /// an entry, and a later one has finished the work.
    fn half_releases(&self, present: &Inventory) -> BTreeSet<u32> {
        let mut undone_by_stack = BTreeMap::new();
        let mut found = BTreeSet::new();
        for (earlier, generation) in self.pairs() {
            for stack in changed_stacks(generation, earlier) {
                undone_by_stack.insert(stack, &self.original_of(generation, stack).left_undone);
            }
            let then = &generation.inventory.records;
            let mut since = unlike(&present.records, then).chain(unlike(then, &present.records));
            if since.any(|it| {
                undone_by_stack
                    .values()
                    .any(|undone| undone.contains(it.name()))
            }) {
                found.insert(generation.heading.number);
            }
        }
        found
    }

    /// The entry whose failed update is the latest thing to have happened, if there is one.
    pub(super) fn has_undone_itself<'a>(
        &'a self,
        present: &'a Inventory,
        snapshot: &Snapshot,
    ) -> Option<&'a str> {
        let since = self.standing_since(present)?;
        let mut records = present.records.values();
        let found = records.find(|it| undone_at(it, snapshot).is_some_and(|time| time >= since));
        found.map(|it| it.name()).or(self.set_back(present).next())
    }

    /// Since when the node is on its release, if that is a whole one. No failure makes half a release good,
    /// so after that there is still something to take back.
    fn standing_since(&self, present: &Inventory) -> Option<DateTime<Utc>> {
        let is_whole = |it: &Generation| {
            it.left_undone.is_empty() && changed_stacks(it, &present.records).is_empty()
        };
        let made = self.releases().next();
        if self.way_back.is_some() || !made.is_none_or(is_whole) {
            return None;
        }

        // A rollback of what a killed run has left makes no release.
        let steps = self.generations.iter().zip(self.generations.iter().skip(1));
        let returns = steps.filter(|(earlier, it)| {
            it.heading.is_rollback() && !changed_stacks(it, &earlier.inventory.records).is_empty()
        });
        let times = returns
            .map(|(_, it)| it)
            .chain(made)
            .map(|it| it.heading.time);
        Some(times.max().unwrap_or(DateTime::UNIX_EPOCH))
    }

    /// The entries whose updates have come to nothing since the latest release, if that is still what the node has.
    pub(super) fn set_back<'a>(&'a self, present: &'a Inventory) -> impl Iterator<Item = &'a str> {
        let since = self.standing_since(present);
        let latest = self.setbacks.iter().filter(move |setback| {
            let mut records = present.records.values();
            records.any(|it| stack_dir(&it.revision.dir) == setback.stack)
                && since.is_some_and(|since| since <= setback.time)
        });
        latest.flat_map(|it| &it.names).map(String::as_str)
    }

    /// The generation before the newest, if that is of an `apply` which has succeeded and changed nothing but jobs.
    pub(super) fn before_change_of_jobs(&self, present: &Inventory) -> Option<&Generation> {
        let [.., earlier, newest] = &self.generations[..] else {
            return None;
        };
        let is_whole = |it: &Generation| {
            !it.heading.failed
                && it.left_undone.is_empty()
                && changed_stacks(it, &present.records).is_empty()
        };
        let has_changed_jobs = newest.inventory.records.values().any(|now| {
            now.definition().job_unit().is_some()
                && earlier
                    .inventory
                    .records
                    .get(&now.id())
                    .is_some_and(|then| !is_same(then, now))
        });
        (self.way_back.is_none()
            && !newest.heading.is_rollback()
            && has_changed_jobs
            && is_whole(earlier)
            && is_whole(newest))
        .then_some(earlier)
    }

    /// The newest whole release before the present one that has no rejected version.
    pub(super) fn last_good_release(&self, present: &Inventory) -> Result<&Generation, String> {
        let differs = |it: &&Generation| !changed_stacks(it, &present.records).is_empty();
        // After a rollback, the present is the release that it went back to.
        let mut end = u32::MAX;
        if self
            .releases()
            .next()
            .is_some_and(|it| it.heading.is_rollback() && !differs(&it))
        {
            let original = self
                .releases()
                .find(|it| !it.heading.is_rollback() && !differs(it));
            end = original.map_or(end, |it| it.heading.number);
        }

        let (rejected, halves) = (self.rejected(), self.half_releases(present));
        let mut earlier = self
            .generations
            .iter()
            .rev()
            .filter(|it| it.heading.number < end)
            .filter(differs)
            .peekable();
        let nearest = *earlier
            .peek()
            .ok_or("there is no earlier generation to return to")?;
        let good = earlier.find(|it| {
            !it.is_left_by_killed_run()
                && !halves.contains(&it.heading.number)
                && !unlike(&it.inventory.records, &present.records).any(|it| rejected.has(it))
        });
        let good = good.ok_or("every earlier generation has failed or been rolled back: `rollback --to N` returns to one all the same")?;
        if changed_stacks(good, &present.records).len()
            > changed_stacks(nearest, &present.records).len()
        {
            return Err("the last good release is older than changes to other stacks: give --dir, or --to N".to_owned());
        }
        Ok(good)
    }
}
