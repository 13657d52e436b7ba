//! What an operator asks of snapshots: to restore one, to delete one, or to roll back across them.

use crate::spec::step::stack_dir;
use crate::state::generation::Inventory;
use std::collections::BTreeSet;
use std::path::PathBuf;

use super::ledger::{delete, dismiss_guards, stored};
use super::restore::{Blame, Restore};
use super::{survey, users};
use crate::execute::context::{Caller, Context};
use crate::execute::event::{Completion, Event, Finished};
use crate::execute::live::Live;
use crate::execute::run::Run;
use crate::host::{Error, Host, Result};
use crate::observe::Snapshot;
use crate::plan::rollback::{Destination, ReturnTo, WORK_STAYS};
use crate::plan::{Action, Reason, Summary, held_back, inventory, sequence};
use crate::spec::entry_id::EntryId;
use crate::spec::options::Options;
use crate::state::Record;
use crate::state::archive::Archive;
use crate::state::snapshots::{DataCopy, DataUpdate, Snapshots, Stage};

/// What a rollback does about the data of the updates that it undoes.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum DataChoice {
    /// It is refused if there is any.
    Unsaid,
    Restore,
    Keep,
}

fn find(host: &Host, id: u32) -> Result<DataCopy> {
    let found = stored(host)?.copy(id).cloned();
    found.ok_or_else(|| {
        Error::new(format!(
            "there is no snapshot {id}: `container-manage snapshots` lists them"
        ))
    })
}

fn report(
    host: &Host,
    context: &Context<'_>,
    copy: &DataCopy,
    action: Action,
    reason: Reason,
    check: bool,
) {
    let finished = Finished::new(
        Summary::new(&copy.source, &copy.owner.config_id, action, reason),
        Completion::Done,
    );
    if check {
        context.emit(Event::Finished(finished.into()));
    } else {
        Run::new(context, &Live::new(context, host, &Options::default()), &[]).finish(finished);
    }
}

/// Fails unless the data of these copies could be exchanged now.
async fn require_restorable(host: &Host, copies: &[DataCopy], snapshot: &Snapshot) -> Result<()> {
    if let Some(copy) = copies.iter().find(|it| !host.files.exists(&it.path)) {
        return Err(Error::new(format!(
            "the snapshot {} is gone from {}",
            copy.id,
            copy.path.display()
        )));
    }
    survey::require_services(
        &users::find(
            host,
            &Vec::from_iter(copies.iter().map(|it| it.dir.clone())),
            snapshot,
        )
        .await?,
    )
}

/// Gives a copy the place of its data, which is set aside. The caller holds the run lock, unless it is a `check`.
pub async fn restore_copy(
    host: &Host,
    id: u32,
    snapshot: Snapshot,
    caller: &Caller<'_>,
    check: bool,
) -> Result<Vec<Event>> {
    let copy = find(host, id)?;
    require_restorable(host, std::slice::from_ref(&copy), &snapshot).await?;
    let context = Context::new(caller.clone(), snapshot);
    if !check {
        let update = DataUpdate {
            owner: copy.owner.clone(),
            stage: Stage::Restoring,
            copies: vec![id],
            origin: None,
            judged: BTreeSet::new(),
            expected: BTreeSet::new(),
            returning: BTreeSet::new(),
            units: BTreeSet::new(),
            may_go_back: true,
            dirs: BTreeSet::new(),
            is_rollback: false,
            has_failed: false,
        };
        let restored = Restore::new(host, &context, update)
            .all_the_way(&Default::default(), Blame::Nobody)
            .await;
        restored.unwrap_or_else(|error| context.error(error.message));
        dismiss_guards(host).await;
    }
    report(
        host,
        &context,
        &copy,
        Action::Replace,
        Reason::DataRestored(id),
        check,
    );
    Ok(context.take_events())
}

/// Deletes a copy for good.
pub async fn remove_copy(
    host: &Host,
    id: u32,
    snapshot: Snapshot,
    caller: &Caller<'_>,
    check: bool,
) -> Result<Vec<Event>> {
    let copy = find(host, id)?;
    if !check {
        delete(host, &copy).await?;
    }
    let context = Context::new(caller.clone(), snapshot);
    report(
        host,
        &context,
        &copy,
        Action::Remove,
        Reason::CopyRemoved(id),
        check,
    );
    Ok(context.take_events())
}

/// The updates of data that a rollback undoes.
pub struct Crossing {
    update: DataUpdate,
}

impl Crossing {
    /// What a rollback must restore, if anything. It fails if the rollback must be refused.
    pub async fn find(
        host: &Host,
        goal: &ReturnTo,
        destination: &mut Destination,
        choice: DataChoice,
        in_scope: &Inventory,
        snapshot: &Snapshot,
    ) -> Result<Option<Self>> {
        let all = stored(host)?;
        if all.updates.is_empty() || choice == DataChoice::Keep {
            return Ok(None);
        }
        // The data that fits a version is the last that it has run on.
        let generations = Archive(host.store.as_ref()).generations()?;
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
        let mut returning = BTreeSet::from_iter(
            destination
                .changes()
                .map(|it| it.to.id())
                .chain(destination.dropped.iter().map(|it| it.id())),
        );
        let is_missing = |it: &&DataUpdate| {
            matches!(it.stage, Stage::Undone(first, last) if (first..=last).contains(&target.unwrap_or(0)))
                && !it.has_failed
                && !it.judged.is_disjoint(&returning)
        };
        if let Some(undone) = all.updates.iter().find(is_missing) {
            return Err(Error::new(format!(
                "those versions ran after an update of {}'s data, which has gone back since: apply their files again, or pass --keep-data and then restore what `container-manage snapshots` lists as set aside",
                undone.owner.name
            )));
        }
        // After `--keep-data`, the versions may be back already and the data not.
        let mut concerned = returning.clone();
        if choice == DataChoice::Restore && matches!(goal, ReturnTo::Generation(_)) {
            concerned.extend(destination.returns.iter().map(|it| it.to.id()));
        }
        // A failed update has changed the data, whether or not it has changed a version. It counts for the
        // generation that it began from, and for those after it until its stack has had a good release.
        let has_released = |it: &DataUpdate, until: Option<u32>| {
            generations.iter().map(|one| &one.heading).any(|heading| {
                let mut changed = heading
                    .changes
                    .iter()
                    .map(|it| EntryId::new(&it.config_id, &it.name));
                Some(heading.number) > it.origin
                    && Some(heading.number) <= until
                    && !heading.failed
                    && changed.any(|id| is_in_stack_of(it, &id, snapshot))
            })
        };
        let has_spoiled = |it: &DataUpdate| {
            let has_released = has_released(it, target);
            let is_all_to_undo = choice == DataChoice::Restore
                && returning.is_empty()
                && in_scope
                    .records
                    .keys()
                    .any(|id| is_in_stack_of(it, id, snapshot));
            let undoes_its_run = target <= it.origin
                && !matches!(goal, ReturnTo::Entries(_))
                && concerned.iter().any(|id| is_in_stack_of(it, id, snapshot));
            let is_concerned = undoes_its_run || !it.judged.is_disjoint(&concerned);
            it.has_failed
                && match goal {
                    ReturnTo::Generation(_) => is_concerned && target <= it.origin,
                    ReturnTo::Previous => !has_released && (is_concerned || is_all_to_undo),
                    _ => !has_released && is_concerned,
                }
        };
        let mut crossed = all.updates.iter().filter(|it| {
            let Stage::Standing(made_in) = it.stage else {
                return false;
            };
            has_spoiled(it) || (target.unwrap_or(0) < made_in && !it.judged.is_disjoint(&concerned))
        });
        let Some(mut update) = crossed.next().cloned() else {
            return Ok(None);
        };
        let name = update.owner.name.clone();
        if choice == DataChoice::Unsaid {
            return Err(Error::new(format!(
                "this undoes an update of {name}'s data: pass --data to restore its snapshot and set the present data aside, or --keep-data to leave the data as it is"
            )));
        }
        let later = Vec::from_iter(crossed);
        // The data may have been in use between the two, and only the operator knows whether it was sound then.
        if update.has_failed
            && !matches!(goal, ReturnTo::Generation(_))
            && (has_released(&update, Some(u32::MAX)) || later.iter().any(|it| !it.has_failed))
            && let Some(before) = update.origin
        {
            return Err(Error::new(format!(
                "an earlier try of {name} failed and stayed: pass `--to {before}` for the data from before that, or else --keep-data, and restore a later copy with `container-manage snapshots`"
            )));
        }
        later.into_iter().for_each(|it| update.absorb(it));
        let then = generations
            .iter()
            .find(|it| Some(it.heading.number) == target);
        let is_left_ahead = |id: &&EntryId| {
            let now = snapshot.state.record(&id.config_id, &id.name);
            then.zip(now).is_some_and(|(then, now)| {
                let then = then.inventory.records.get(*id);
                now.definition().stays_up()
                    && !inventory::is_removed(now, snapshot)
                    && then.is_none_or(|then| !inventory::is_same(then, now))
            })
        };
        if matches!(goal, ReturnTo::Entries(_))
            && let Some(other) = update.returning.difference(&returning).find(is_left_ahead)
        {
            return Err(Error::new(format!(
                "{} would keep its newer version on the restored data: name it too",
                other.name
            )));
        }
        // Only the first snapshot of each place is needed.
        let copies = Vec::from_iter(update.copies.iter().filter_map(|id| all.copy(*id).cloned()));
        let lacks_first = |dir: &PathBuf| {
            let first = all.updates.iter().find(|it| {
                it.dirs.contains(dir) && it.copies.iter().any(|id| update.copies.contains(id))
            });
            first.is_none_or(|first| {
                copies
                    .iter()
                    .all(|it| it.dir != *dir || !first.copies.contains(&it.id))
            })
        };
        if copies.is_empty() || update.dirs.iter().any(lacks_first) {
            return Err(Error::new(format!(
                "a snapshot that {name} took is no longer kept: pass --keep-data to leave the data as it is"
            )));
        };
        let writers = later_writers(host, &all, &copies, snapshot).await?;
        let steps = sequence::applied_steps(&snapshot.state, |_| true);
        let writers = &(&writers - &update.judged) - &returning;
        let affected = held_back::with_descendants(writers.iter().cloned(), &steps);
        if let Some(other) = affected.difference(&returning).find(is_left_ahead) {
            return Err(Error::new(format!(
                "{} of {} has been updated on the same data since, and would keep that version on the restored data: roll it back first",
                other.name, other.config_id
            )));
        }
        update.judged.extend(writers);
        require_restorable(host, &copies, snapshot).await?;
        if let Some(then) = then {
            destination.return_jobs(&update.judged, &then.inventory, snapshot);
            destination
                .warnings
                .retain(|it| !it.starts_with(WORK_STAYS));
        }
        returning.extend(destination.changes().map(|it| it.to.id()));
        Ok(Some(Self {
            update: DataUpdate {
                origin: target,
                returning,
                units: BTreeSet::new(),
                may_go_back: true,
                is_rollback: true,
                ..update
            },
        }))
    }

    /// What a check says of it.
    pub fn forecast(&self) -> Event {
        let ids = Vec::from_iter(self.update.copies.iter().map(u32::to_string)).join(", ");
        Event::Warning(format!(
            "the data goes back first, to the snapshot {ids}, and the present data is set aside"
        ))
    }

    /// Restores the data, and then has `roll_back` return the entries.
    pub async fn around<'a>(
        self,
        host: &'a Host,
        context: &'a Context<'a>,
        roll_back: impl AsyncFnOnce() -> BTreeSet<EntryId>,
    ) -> Result<()> {
        let returning = self.update.returning.clone();
        let first = find(host, self.update.copies[0])?;
        let mut restore = Restore::new(host, context, self.update);
        restore.exchange(&returning).await?;
        // If no entry changes, nothing else says that the node has.
        if returning.is_empty() {
            report(
                host,
                context,
                &first,
                Action::Replace,
                Reason::DataRestored(first.id),
                false,
            );
        }
        restore.finish(&roll_back().await, Blame::TheFiles).await
    }
}

/// The entries whose work a restore of these snapshots would take out of the data: those that have updated it since,
/// and those that have started on it.
async fn later_writers(
    host: &Host,
    all: &Snapshots,
    copies: &[DataCopy],
    snapshot: &Snapshot,
) -> Result<BTreeSet<EntryId>> {
    let mut writers = BTreeSet::new();
    for copy in copies {
        let has_updated = |it: &&DataUpdate| {
            matches!(it.stage, Stage::Standing(_))
                && it.copies.iter().any(|id| *id > copy.id)
                && it
                    .dirs
                    .iter()
                    .any(|dir| dir.starts_with(&copy.dir) || copy.dir.starts_with(dir))
        };
        writers.extend(
            all.updates
                .iter()
                .filter(has_updated)
                .map(|it| it.owner.clone()),
        );
        let dirs = [copy.dir.clone()];
        // A listing rounds a start down.
        let users = users::find_among(host, &dirs, snapshot, |it| {
            it.started.timestamp() >= copy.time.timestamp()
        })
        .await?;
        let records = users.iter().filter_map(|it| it.record.as_ref());
        writers.extend(
            records
                .filter(|it| !it.definition().is_scheduled())
                .map(|it| it.id()),
        );
    }
    Ok(writers)
}

/// Whether an entry is in the stack that has made an update. The update's job may have been removed since.
fn is_in_stack_of(update: &DataUpdate, id: &EntryId, snapshot: &Snapshot) -> bool {
    let stack_of = |id: &EntryId| {
        let record = snapshot.state.record(&id.config_id, &id.name)?;
        Some(stack_dir(&record.revision.dir))
    };
    stack_of(id).is_some_and(|stack| update.judged.iter().any(|it| stack_of(it) == Some(stack)))
}
