//! Takes a snapshot at an entry's turn, and notes how its owner has fared.

use std::cell::Cell;
use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use tokio::time::Instant;

use super::ledger::{change, discard, stored};
use super::survey::{self, Survey};
use super::users;
use crate::execute::failure::Failure;
use crate::execute::keeper::Keeper;
use crate::execute::locks::EntryLocks;
use crate::execute::run::{Run, Trace};
use crate::host::{Error, Result};
use crate::plan::operation::{
    ContainerOperation, Operation, QuadletOperation, UnitOperation, Wait,
};
use crate::plan::{Action, Cause, Plan, held_back, holds};
use crate::spec::entry_id::EntryId;
use crate::spec::names::SNAPSHOTS_DIR;
use crate::spec::revision::Revision;
use crate::spec::values::bytes_in_words;
use crate::state::snapshots::{CopyKind, DataCopy, DataUpdate, Stage};
use crate::state::{Phase, Transaction};

const PROGRESS_PAUSE: Duration = Duration::from_secs(2);

/// Takes the snapshot of a job that is about to run, or of a service that has no container to replace.
pub async fn before_job(run: &Run<'_>, plan: &Plan) -> Result<(), Failure> {
    let revision = survey::started_by(&plan.summary)
        .filter(|it| !it.definition.stays_up() || plan.summary.action == Action::Create);
    match revision.filter(|_| !plan.is_provisional) {
        Some(revision) => take(run, revision, &plan.names_to_lock(), BTreeSet::new()).await,
        None => Ok(()),
    }
}

/// Takes those of a replacement's services, whose new containers are ready. The old ones stay down.
pub async fn before_replacement(
    run: &Run<'_>,
    transaction: &mut Transaction,
) -> Result<(), Failure> {
    let revisions = Vec::from_iter(
        transaction
            .services()
            .filter(|it| it.definition.stays_up() && !it.definition.settings.snapshot.is_empty())
            .cloned(),
    );
    if revisions.is_empty() {
        return Ok(());
    }
    // The replacement starts these again, and could not find them once they are down.
    let own = users::with_dependants(run, transaction.old_units()).await?;
    transaction.add_dependants(Vec::from_iter(own.iter().cloned()));
    for revision in revisions {
        take(
            run,
            &revision,
            &BTreeSet::from_iter(transaction.names()),
            own.clone(),
        )
        .await?;
    }
    Ok(())
}

/// `locked` has the names that the turn has locked, and `own` the units that it starts itself.
async fn take(
    run: &Run<'_>,
    revision: &Revision,
    locked: &BTreeSet<String>,
    own: BTreeSet<String>,
) -> Result<(), Failure> {
    let Some(keeper) = run
        .keeper
        .as_ref()
        .filter(|_| run.steps.iter().all(|it| it.goal.reads_files()))
    else {
        return Ok(());
    };
    let (host, owner) = (
        keeper.host,
        EntryId::new(&revision.config_id, revision.name()),
    );
    let snapshot = run.context.snapshot().clone();
    // A job's second try goes back to the same snapshot as its first.
    if !survey::is_due(revision, &snapshot) || stored(host)?.open().any(|it| it.owner == owner) {
        return Ok(());
    }
    let refusal = |error: Error| {
        Failure::new(
            Cause::Refused,
            format!("it cannot take its snapshot: {error}"),
        )
    };
    let found = survey::survey(host, revision, run.steps, &snapshot, &mut BTreeMap::new())
        .await
        .map_err(refusal)?;
    if found.places.is_empty() {
        return Ok(());
    }
    let records = Vec::from_iter(found.users.iter().flat_map(|it| &it.record));
    let mut locks = EntryLocks::new(run.context, run.performer, &owner.name);
    locks.widen(
        records
            .iter()
            .map(|it| it.name().to_owned())
            .filter(|it| !locked.contains(it))
            .collect(),
    );
    locks.take().await?;
    let stopping = users::with_dependants(run, records.iter().map(|it| it.revision.unit())).await?;

    let update = describe(run, keeper, &owner, &found, &stopping).await?;
    let copies = begin(run, keeper, update, &found).await.map_err(refusal)?;
    let copied = async {
        users::stop(run, &stopping).await?;
        copy(run, keeper, &owner, revision.definition.stays_up(), &copies)
            .await
            .map_err(refusal)
    }
    .await;
    if let Err(failure) = copied {
        // On a full disk, the users need the room that the part has taken.
        let removed = discard(host, &owner).await;
        let started = users::start(host, run, &stopping).await;
        return Err([removed.map_err(Failure::from), started]
            .into_iter()
            .filter_map(Result::err)
            .fold(failure, |all, also| all.and(also.message)));
    }

    // What comes after a service may not be healthy while that is down, and is not waited for.
    let later = held_back::with_descendants(
        [owner.clone()]
            .into_iter()
            .filter(|_| revision.definition.stays_up()),
        run.steps,
    );
    let is_later = |unit: &String| {
        users::service_of(unit, &snapshot).is_some_and(|it| later.contains(&it.id()))
    };
    let (waiting, others): (BTreeSet<_>, _) =
        stopping.difference(&own).cloned().partition(is_later);
    run.count_change();
    if let Err(failure) = users::start(host, run, &others).await {
        change(host, |all| {
            all.updates.retain(|it| !it.is_open() || it.owner != owner)
        })?;
        users::start(host, run, &stopping.difference(&others).cloned().collect()).await?;
        return Err(Failure {
            cause: Cause::Host,
            ..failure
        }
        .and("that was after the snapshot, and nothing was updated"));
    }
    for unit in waiting {
        run.perform(UnitOperation::TryStart(unit).into(), &mut Trace::default())
            .await?;
    }
    Ok(())
}

/// Which entries bear on the data, as they are just before it is copied.
async fn describe(
    run: &Run<'_>,
    keeper: &Keeper<'_>,
    owner: &EntryId,
    found: &Survey,
    stopping: &BTreeSet<String>,
) -> Result<DataUpdate> {
    let judged = held_back::with_descendants([owner.clone()], run.steps);
    let users = found
        .users
        .iter()
        .flat_map(|it| &it.record)
        .map(|it| it.id());
    let mut returning = held_back::with_descendants(users.chain([owner.clone()]), run.steps);
    returning.retain(|id| id == owner || run.latest(id).is_none_or(|it| !it.changed));

    let snapshot = run.context.snapshot().clone();
    let applied = returning
        .iter()
        .filter_map(|id| snapshot.state.record(&id.config_id, &id.name));
    let running = applied.filter(|it| {
        it.definition().stays_up()
            && (holds::is_up(it.name(), &snapshot) || run.stood_aside.borrow().contains(it.name()))
    });
    let units = users::with_dependants(run, running.map(|it| it.revision.unit())).await?;

    let changing = keeper.changing.borrow();
    let mut wanted = run.steps.iter().flat_map(|step| {
        step.definitions
            .iter()
            .map(move |it| (EntryId::new(&step.config_id, &it.name), it))
    });
    let must_stay = wanted.any(|(id, it)| {
        it.settings.rollback == Some(false)
            && returning.contains(&id)
            && (changing.contains(&id) || id == *owner)
    });
    Ok(DataUpdate {
        owner: owner.clone(),
        stage: Stage::Copying,
        copies: Vec::new(),
        origin: keeper.origin.get(),
        expected: &judged & &*changing,
        judged,
        returning,
        units: &units | stopping,
        dirs: BTreeSet::new(),
        is_rollback: false,
        has_failed: false,
        may_go_back: !must_stay && run.steps.iter().all(|it| it.options.rollback),
    })
}

/// Stores the update and its copies, and posts those who would end it. Nothing has stopped if this fails.
async fn begin(
    run: &Run<'_>,
    keeper: &Keeper<'_>,
    mut update: DataUpdate,
    found: &Survey,
) -> Result<Vec<DataCopy>> {
    let host = keeper.host;
    let mut all = stored(host)?;
    let mut copies = Vec::new();
    for place in &found.places {
        let (id, time) = (all.next_id(), host.init.now());
        // The time keeps it apart from what a state directory that was lost has left.
        let name = format!(
            "{}-{id}-{}",
            place.dir.file_name().unwrap_or_default().display(),
            time.format("%Y%m%dT%H%M%S")
        );
        let path = place.dir.with_file_name(SNAPSHOTS_DIR).join(name);
        host.data.writer().prepare(&path).await?;
        update.copies.push(id);
        copies.push(DataCopy {
            id,
            kind: CopyKind::Snapshot,
            source: place.source.clone(),
            dir: place.dir.clone(),
            path,
            inode: None,
            time,
            size: Some(place.extent.size),
            generation: update.origin,
            owner: update.owner.clone(),
        });
    }
    run.performer.post_guard().await;
    host.init.writer().guard_boot(true).await?;
    all.copies.extend(copies.clone());
    all.updates.push(update);
    change(host, |stored| *stored = all)?;
    Ok(copies)
}

async fn copy(
    run: &Run<'_>,
    keeper: &Keeper<'_>,
    owner: &EntryId,
    is_service: bool,
    copies: &[DataCopy],
) -> Result<()> {
    let host = keeper.host;
    let mut inodes = BTreeMap::new();
    for DataCopy {
        id,
        source,
        dir,
        path,
        size,
        ..
    } in copies
    {
        let size = bytes_in_words(size.unwrap_or(0));
        run.context.progress(format!("copying {source} ({size})"));
        let told = Cell::new(Instant::now());
        let goes_on = |written| {
            if told.get().elapsed() > PROGRESS_PAUSE {
                told.set(Instant::now());
                run.context.progress(format!(
                    "copying {source}: {} of {size}",
                    bytes_in_words(written)
                ));
            }
            run.halt().is_none()
        };
        inodes.insert(*id, host.data.writer().copy(dir, path, &goes_on).await?);
    }
    let dirs = Vec::from_iter(copies.iter().map(|it| it.dir.clone()));
    let snapshot = run.context.snapshot().clone();
    if let Some(user) = users::find(host, &dirs, &snapshot).await?.first() {
        return Err(Error::new(format!(
            "{} has started on the data while that was copied",
            user.container.name
        )));
    }
    change(host, |all| {
        all.copies
            .iter_mut()
            .for_each(|it| it.inode = inodes.get(&it.id).copied().or(it.inode));
        for update in all
            .updates
            .iter_mut()
            .filter(|it| it.is_open() && it.owner == *owner)
        {
            update.stage = if is_service {
                Stage::Judging
            } else {
                Stage::Working
            };
        }
    })
}

/// Notes that a job which has a snapshot has succeeded. One that never began has left nothing to take back.
pub fn after_job(run: &Run<'_>, plan: &Plan, has_succeeded: bool, trace: &Trace) -> Result<()> {
    let Some(keeper) = run
        .keeper
        .as_ref()
        .filter(|_| survey::started_by(&plan.summary).is_some())
    else {
        return Ok(());
    };
    let has_begun = trace.operations.iter().any(|it| {
        matches!(
            it,
            Operation::Container(ContainerOperation::Start(_))
                | Operation::Wait(Wait::Exec { .. })
                | Operation::Quadlet(QuadletOperation::Start { .. })
        )
    });
    let is_own = |it: &DataUpdate| it.stage == Stage::Working && it.owner == plan.summary.id();
    keeper.job_ended.set(Some(Instant::now()));
    change(keeper.host, |all| {
        all.updates
            .retain(|it| has_succeeded || has_begun || !is_own(it));
        all.updates
            .iter_mut()
            .filter(|it| has_succeeded && is_own(it))
            .for_each(|it| it.stage = Stage::Judging);
    })
}

/// Decides for the data of a replacement that has failed in this phase. If that goes back, the old version waits for it.
pub fn turning_back(run: &Run<'_>, transaction: &mut Transaction, failed_in: Phase) {
    let Some(keeper) = run
        .keeper
        .as_ref()
        .filter(|_| failed_in != Phase::Exchanging)
    else {
        return;
    };
    let ids = BTreeSet::from_iter(
        transaction
            .services()
            .filter(|it| it.definition.stays_up())
            .map(|it| EntryId::new(&it.config_id, it.name())),
    );
    let is_doomed =
        |it: &DataUpdate| it.is_open() && it.may_go_back && !it.judged.is_disjoint(&ids);
    if stored(keeper.host).is_ok_and(|all| all.open().any(is_doomed)) {
        transaction.leave_old_down();
        // Without the write, the missing new version leads to the same verdict.
        let _ = change(keeper.host, |all| {
            all.updates
                .iter_mut()
                .filter(|it| is_doomed(it))
                .for_each(|it| it.stage = Stage::Restoring)
        });
    }
}
