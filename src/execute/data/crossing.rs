//! A rollback across snapshots. `plan::rollback::data` says which it crosses.

use crate::execute::event::{Event, Finished};
use std::collections::BTreeSet;

use super::commands::{outcome, report, require_restorable};
use super::ledger::stored;
use super::restore::{Blame, Restore};
use super::users;
use crate::execute::context::Context;
use crate::host::{Error, Host, Result};
use crate::observe::Snapshot;
use crate::plan::rollback::data::{DataChoice, Reach, copies_for, is_ahead_of};
use crate::plan::rollback::{Destination, ReturnTo, WORK_STAYS};
use crate::plan::{Action, Reason, held_back, sequence};
use crate::spec::entry_id::EntryId;
use crate::state::archive::Archive;
use crate::state::generation::Inventory;
use crate::state::snapshots::{DataCopy, DataUpdate, Snapshots, Stage};

/// The updates of data that a rollback undoes.
pub struct Crossing {
    update: DataUpdate,
    /// The first of their snapshots.
    first: DataCopy,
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
        let generations = Archive(host.store.as_ref()).generations()?;
        let reach = Reach::new(goal, choice, destination, &generations, in_scope, snapshot);
        let Some(mut update) = reach.crossed(&all.updates).map_err(Error::new)? else {
            return Ok(None);
        };
        let Reach {
            target,
            mut returning,
            ..
        } = reach;
        let then = generations
            .iter()
            .find(|it| Some(it.heading.number) == target);
        let is_left_ahead =
            |id: &&EntryId| then.is_some_and(|then| is_ahead_of(then, id, snapshot));
        if matches!(goal, ReturnTo::Entries(_))
            && let Some(other) = update.returning.difference(&returning).find(is_left_ahead)
        {
            return Err(Error::new(format!(
                "{} would keep its newer version on the restored data: name it too",
                other.name
            )));
        }
        let copies = copies_for(&update, &all).map_err(Error::new)?;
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
            first: copies[0].clone(),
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
    pub fn forecast(&self) -> Vec<Event> {
        let ids = Vec::from_iter(self.update.copies.iter().map(u32::to_string)).join(", ");
        let warning = format!(
            "the data goes back first, to the snapshot {ids}, and the present data is set aside"
        );
        let mut events = vec![Event::Warning(warning)];
        events.extend(self.own_outcome().map(|it| Event::Finished(it.into())));
        events
    }

    /// If no entry changes, nothing else says that the node has.
    fn own_outcome(&self) -> Option<Finished> {
        let reason = Reason::DataRestored(self.first.id);
        self.update
            .returning
            .is_empty()
            .then(|| outcome(&self.first, Action::Replace, reason))
    }

    /// Restores the data, and then has `roll_back` return the entries.
    pub async fn around<'a>(
        self,
        host: &'a Host,
        context: &'a Context<'a>,
        roll_back: impl AsyncFnOnce() -> BTreeSet<EntryId>,
    ) -> Result<()> {
        let mut restore = Restore::new(host, context, self.update.clone());
        restore.exchange(&self.update.returning).await?;
        if let Some(outcome) = self.own_outcome() {
            report(host, context, outcome);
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
