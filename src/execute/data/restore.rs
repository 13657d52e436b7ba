//! Takes data back, with the entries that must match it.

use std::collections::BTreeSet;

use super::ledger::{change, stored};
use super::users;
use crate::execute::context::Context;
use crate::execute::failure::Failure;
use crate::execute::live::Live;
use crate::execute::performer::Performer;
use crate::execute::recover;
use crate::execute::rollback::prepared;
use crate::execute::run::{Run, Trace};
use crate::host::{Error, Host, Result};
use crate::observe::node;
use crate::plan::operation::ContainerOperation;
use crate::plan::rollback::Destination;
use crate::plan::{held_back, holds, inventory, sequence};
use crate::spec::entry_id::EntryId;
use crate::spec::options::Options;
use crate::state::archive::Archive;
use crate::state::generation::Inventory;
use crate::state::snapshots::{CopyKind, DataCopy, DataUpdate, Stage};
use crate::state::{Edit, HoldReason, Item, Outcome, Phase, Record};

/// Whether the daemon may try the same update again.
#[derive(Clone, Copy, PartialEq)]
pub enum Blame {
    TheFiles,
    Nobody,
}

/// A restore that is under way. Each of its steps can be done again after a kill.
pub struct Restore<'a> {
    host: &'a Host,
    context: &'a Context<'a>,
    update: DataUpdate,
    /// The units that no boot may start.
    fenced: BTreeSet<String>,
}

impl<'a> Restore<'a> {
    /// One that has done nothing yet.
    pub fn new(host: &'a Host, context: &'a Context<'a>, update: DataUpdate) -> Self {
        Self {
            host,
            context,
            update: DataUpdate {
                stage: Stage::Restoring,
                ..update
            },
            fenced: BTreeSet::new(),
        }
    }

    /// Takes the data back, and the update's entries to what they are in `origin`. No signal ends that.
    pub async fn all_the_way(self, origin: &Inventory, blame: Blame) -> Result<()> {
        let Self {
            host,
            context,
            update,
            ..
        } = self;
        let blame = if update.is_rollback {
            Blame::TheFiles
        } else {
            blame
        };
        context
            .despite_signal(async |context| {
                let mut restore = Restore::new(host, context, update);
                *context.snapshot_mut() = node::observe(host, &[]).await?;
                let changed = restore.changed_since(origin);
                restore.exchange(&changed).await?;
                Box::pin(restore.return_entries(origin, blame)).await?;
                restore.finish(&restore.changed_since(origin), blame).await
            })
            .await
    }

    /// The entries that go back and are not as in `origin`.
    fn changed_since(&self, origin: &Inventory) -> BTreeSet<EntryId> {
        let snapshot = self.context.snapshot();
        let has_changed = |id: &&EntryId| {
            let now = snapshot
                .state
                .record(&id.config_id, &id.name)
                .filter(|it| it.revision.is_restorable() && !inventory::is_removed(it, &snapshot));
            snapshot.state.transaction_of(&id.name).is_some()
                || now.is_some_and(|now| {
                    origin
                        .records
                        .get(id)
                        .is_none_or(|then| !inventory::is_same(then, now))
                })
        };
        self.update
            .returning
            .iter()
            .filter(has_changed)
            .cloned()
            .collect()
    }

    /// Stops the users and the entries that are to change, and exchanges the data. Then it starts what needs none of those.
    pub async fn exchange(&mut self, changing: &BTreeSet<EntryId>) -> Result<()> {
        let (host, context) = (self.host, self.context);
        let live = Live::guarded(context, host, &Options::default());
        let run = Run::new(context, &live, &[]);
        let all = stored(host)?;
        let mut copies = Vec::from_iter(
            self.update
                .copies
                .iter()
                .filter_map(|id| all.copy(*id))
                .cloned(),
        );
        // Of several snapshots of one place, the first has the data from before them all.
        copies.sort_by_key(|it| (it.dir.clone(), it.id));
        copies.dedup_by_key(|it| it.dir.clone());
        self.update.copies = copies.iter().map(|it| it.id).collect();

        let (stopping, jobs) = self.in_the_way(&run, &copies, changing).await?;
        live.post_guard().await;
        self.store().await;
        self.fenced = &stopping | &self.update.units;
        for unit in &self.fenced {
            // A full disk must not keep the data from going back.
            let _ = host.init.writer().keep_from_boot(unit, true).await;
        }
        for job in jobs {
            run.perform(ContainerOperation::Stop(job).into(), &mut Trace::default())
                .await
                .map_err(as_error)?;
        }
        users::stop(&run, &stopping).await.map_err(as_error)?;
        for copy in &copies {
            self.exchange_one(copy).await?;
        }

        let applied = sequence::applied_steps(&context.snapshot().state, |_| true);
        // systemd would run a Quadlet job's newer files for a service that requires it.
        let is_job_unit = |id: &&EntryId| {
            context
                .snapshot()
                .state
                .record(&id.config_id, &id.name)
                .is_some_and(|it| it.definition().job_unit().is_some())
        };
        let waited_for = changing
            .iter()
            .chain(self.update.judged.iter().filter(is_job_unit));
        let later = held_back::with_descendants(waited_for.cloned(), &applied);
        let is_free = |unit: &&String| {
            users::service_of(unit, &context.snapshot()).is_some_and(|it| !later.contains(&it.id()))
        };
        // One that does not come up is tried again at the end, and reported then.
        let _ = users::start(
            host,
            &run,
            &self.update.units.iter().filter(is_free).cloned().collect(),
        )
        .await;
        Ok(())
    }

    /// The units and the jobs' containers to stop. Those of the units that run are noted for a start.
    async fn in_the_way(
        &mut self,
        run: &Run<'_>,
        copies: &[DataCopy],
        changing: &BTreeSet<EntryId>,
    ) -> Result<(BTreeSet<String>, Vec<String>)> {
        let snapshot = self.context.snapshot().clone();
        let dirs = Vec::from_iter(copies.iter().map(|it| it.dir.clone()));
        let record = |id: &EntryId| snapshot.state.record(&id.config_id, &id.name).cloned();
        let mut records = Vec::from_iter(changing.iter().filter_map(record));
        records.extend(
            self.update
                .judged
                .iter()
                .filter_map(record)
                .filter(|it| !it.revision.is_restorable()),
        );
        for user in users::find(self.host, &dirs, &snapshot).await? {
            match user.record {
                Some(record) => records.push(Record::clone(&record)),
                None => self.context.warn(format!("{} is not managed here, and keeps the data that is set aside until it restarts", user.container.name)),
            }
        }
        let (services, work): (Vec<_>, Vec<_>) =
            records.iter().partition(|it| it.definition().stays_up());
        let running = services
            .iter()
            .filter(|it| holds::is_up(it.name(), &snapshot));
        self.update
            .units
            .extend(users::with_dependants(run, running.map(|it| it.revision.unit())).await?);

        let mut units = BTreeSet::from_iter(services.iter().map(|it| it.revision.unit()));
        // A job has no record until its first run has ended.
        let names = self
            .update
            .judged
            .iter()
            .filter(|id| record(id).is_none())
            .map(|id| &id.name);
        let names = names.chain(
            work.iter()
                .filter_map(|it| it.definition().container_name()),
        );
        let jobs = names.filter(|name| {
            snapshot
                .containers
                .get(*name)
                .is_some_and(|it| it.is_live())
        });
        units.extend(
            snapshot
                .state
                .transactions
                .values()
                .filter(|it| changing.contains(&EntryId::new(&it.config_id, &it.name)))
                .filter_map(|it| Some(it.revision()?.unit())),
        );
        Ok((units, jobs.cloned().collect()))
    }

    /// If this cannot be written, the inodes still say what has been exchanged.
    async fn store(&self) {
        let stored = change(self.host, |all| {
            all.updates.retain(|it| !self.is_part(it));
            all.updates.push(self.update.clone());
        });
        if let Err(error) = stored.and(self.host.init.writer().guard_boot(true).await) {
            self.context
                .warn(format!("{error}; the data goes back all the same"));
        }
    }

    fn is_part(&self, update: &DataUpdate) -> bool {
        update.is_open()
            && (update.stage == Stage::Restoring || self.update.judged.contains(&update.owner))
    }

    async fn exchange_one(&self, copy: &DataCopy) -> Result<()> {
        let (host, source) = (self.host, &copy.source);
        let exchanged = host
            .data
            .writer()
            .exchange(&copy.dir, &copy.path, copy.inode.unwrap_or_default())
            .await;
        let inode = exchanged.map_err(|error| {
            Error::new(format!(
                "{source} cannot be restored, and its users stay down: {error}"
            ))
        })?;
        let generation = Archive(host.store.as_ref()).numbers()?.last().copied();
        let id = change(host, |all| {
            all.copies.retain(|it| it.id != copy.id);
            // The updates since then are no longer in this data.
            let is_undone = |it: &&mut DataUpdate| {
                it.dirs.contains(&copy.dir) && it.copies.iter().any(|id| *id >= copy.id)
            };
            for update in all.updates.iter_mut().filter(is_undone) {
                if let Stage::Standing(made_in) = update.stage {
                    update.stage = Stage::Undone(made_in, generation.unwrap_or(made_in));
                }
            }
            // What was set aside has the updates that its own restore took out.
            for update in all
                .updates
                .iter_mut()
                .filter(|it| it.dirs.contains(&copy.dir))
            {
                if let Stage::Undone(made_in, last) = update.stage
                    && copy.kind == CopyKind::SetAside
                    && copy.generation == Some(last)
                    && update.copies.iter().all(|id| *id < copy.id)
                {
                    update.stage = Stage::Standing(made_in);
                }
            }
            let id = all.next_id();
            all.copies.extend(inode.map(|_| DataCopy {
                id,
                kind: CopyKind::SetAside,
                inode,
                time: host.init.now(),
                size: None,
                generation,
                ..copy.clone()
            }));
            id
        });
        let place = id.map_or_else(
            |_| format!("in {}", copy.path.display()),
            |id| format!("as {id}, which `container-manage snapshots` lists"),
        );
        self.context.warn(format!(
            "{source} is as it was at {}; what it held is set aside {place}",
            copy.time.format("%F %T UTC")
        ));
        Ok(())
    }

    async fn return_entries(&self, origin: &Inventory, blame: Blame) -> Result<()> {
        let (host, context, returning) = (self.host, self.context, &self.update.returning);
        let live = Live::guarded(context, host, &Options::default());
        let run = Run::new(context, &live, &[]);
        let mut open = Vec::from_iter(context.snapshot().state.transactions.values().cloned());
        open.retain(|it| returning.contains(&EntryId::new(&it.config_id, &it.name)));
        for mut transaction in open.clone() {
            if matches!(
                transaction.phase,
                Phase::Exchanging | Phase::Starting | Phase::Proving | Phase::Probation
            ) {
                (transaction.phase, transaction.hold) = (Phase::RollingBack, None);
            }
            transaction.leave_old_down();
            run.store(Edit::Save(Item::Transaction(Box::new(transaction))));
        }
        if !open.is_empty() {
            Box::pin(recover::recover(&run)).await;
        }

        let snapshot = node::observe(host, &[]).await?;
        let mut destination =
            Destination::of_inventory(origin, &inventory::present(&snapshot, origin), &snapshot);
        destination.warnings.clear();
        destination.return_jobs(&self.update.judged, origin, &snapshot);
        destination
            .returns
            .retain(|it| returning.contains(&it.to.id()));
        destination
            .dropped
            .retain(|it| returning.contains(&it.id()) && it.definition().resource().is_none());
        *context.snapshot_mut() = snapshot;
        Box::pin(prepared::undo(
            host,
            context,
            destination,
            (blame == Blame::Nobody).then(Vec::new),
        ))
        .await
        .map(drop)
    }

    /// Starts what is still down, but for the entries that have `not_returned` to the version that fits the data.
    pub async fn finish(&self, not_returned: &BTreeSet<EntryId>, blame: Blame) -> Result<()> {
        let (host, context) = (self.host, self.context);
        let live = Live::new(context, host, &Options::default());
        let run = Run::new(context, &live, &[]);
        self.forget_work(&run, blame);
        for id in not_returned {
            context.error(format!("{} has not gone back, and is not started on the restored data: `container-manage rollback` tries again", id.name));
        }
        let is_due = |unit: &&String| match users::service_of(unit, &context.snapshot()) {
            Some(service) => !not_returned.contains(&service.id()),
            None => true,
        };
        if let Err(failure) = users::start(
            host,
            &run,
            &self.update.units.iter().filter(is_due).cloned().collect(),
        )
        .await
        {
            context.error(format!(
                "the data is back, and not all is well: {}",
                failure.message
            ));
        }
        for unit in &self.fenced {
            host.init.writer().keep_from_boot(unit, false).await?;
        }
        change(host, |all| all.updates.retain(|it| !self.is_part(it)))?;
        live.close().await;
        for copy in stored(host)?.copies.iter().filter(|it| it.size.is_none()) {
            let size = host.data.measure(&copy.path).await.ok().map(|it| it.size);
            change(host, |all| {
                all.copies
                    .iter_mut()
                    .filter(|it| it.id == copy.id)
                    .for_each(|it| it.size = size)
            })?;
        }
        Ok(())
    }

    /// What the update's jobs have done has gone with the data, so they count as not run.
    fn forget_work(&self, run: &Run<'_>, blame: Blame) {
        let snapshot = self.context.snapshot().clone();
        let records = self
            .update
            .judged
            .iter()
            .filter_map(|id| snapshot.state.record(&id.config_id, &id.name));
        // A service that is held for its failure or its rollback keeps the daemon from the jobs before it, until its file changes.
        let is_held = records.clone().any(|it| {
            let holds = snapshot.state.holds_named(it.name());
            holds.has(HoldReason::RolledBack)
                || (it.definition().stays_up() && holds.has(HoldReason::Reverted))
        });
        for record in records
            .filter(|it| !it.revision.is_restorable() && it.definition().generated_unit().is_none())
        {
            if record.outcome != Some(Outcome::Failed) {
                run.store(Edit::record(Record {
                    outcome: Some(Outcome::Undone),
                    ..record.clone()
                }));
            }
            let hold = holds::for_rescue(&record.revision, &snapshot).filter(|_| {
                blame == Blame::TheFiles
                    && !is_held
                    && (self.update.is_rollback || record.id() == self.update.owner)
            });
            hold.into_iter()
                .for_each(|hold| run.store(Edit::hold(hold)));
        }
    }
}

fn as_error(failure: Failure) -> Error {
    Error::new(failure.message)
}
