//! Takes back the part of a run that has turned out to be premature: what a failed probation would
//! have held back, and a secret's new value that not all of its users have taken.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::rc::Rc;

use super::rotations::{pass_secrets_on, splits_to_undo};
use super::{ahead, groups, prepared, renames};
use crate::execute::Finished;
use crate::execute::context::Context;
use crate::execute::event::Completion;
use crate::execute::run::{Run, Trace};
use crate::host::{Host, Result};
use crate::observe::node;
use crate::plan::rollback::{Destination, Split};
use crate::plan::{Reason, holds, inventory, removal};
use crate::spec::entry_id::EntryId;
use crate::state::archive::Archive;
use crate::state::generation::Inventory;
use crate::state::{Edit, Hold, HoldReason};

/// Does that, if there is any such part. `origin` is the node as it was before. Says whether none is left.
pub async fn undo_consequences(host: &Host, run: &Run<'_>, origin: &Inventory) -> bool {
    let mut held_back = run.probations.held_back.take();

    // A signal does not end this: no later run would know what to take back.
    if run.halt() == Some(Reason::DaemonPaused)
        || run.steps.iter().all(|step| !step.options.rollback)
    {
        return true;
    }
    let has_come_up = |id: &EntryId| {
        let is_done = |it: Rc<Finished>| it.completion == Completion::Done;
        !held_back.contains_key(id) && run.latest(id).is_some_and(is_done)
    };
    let (mut groups, mut holds) = (BTreeMap::new(), Vec::new());
    let archive = Archive(host.store.as_ref());
    let mut origin = Cow::Borrowed(origin);
    if run.has_failed() || archive.owed_undo().is_some() {
        if run.steps.iter().all(|it| it.goal.reads_files()) {
            ahead::add_those_ahead_since_earlier(&archive, run, origin.to_mut(), &has_come_up);
        }
        (groups, holds) = going_back(run, &origin, &has_come_up);
    }
    let origin = origin.as_ref();
    tell_of_work(run, &held_back);
    let mut are_renames_back = true;
    if run.has_failed() {
        let result = Box::pin(renames::undo_renames(host, run, origin, &has_come_up)).await;
        are_renames_back = result.unwrap_or_else(|error| {
            run.context
                .error(format!("the run is not wholly undone, because {error}"));
            false
        });
    }
    held_back.extend(groups);
    let mut is_refused = run.has_lasting_failure();
    if held_back.is_empty() && !run.has_failed() {
        match Box::pin(pass_secrets_on(host, run, origin)).await {
            Ok(is_refused_there) => is_refused = is_refused_there,
            Err(error) => run.context.error(format!(
                "other stacks have not got the new secrets, because {error}"
            )),
        }
    }
    let split = splits_to_undo(run, origin);
    if held_back.is_empty() && split.is_empty() {
        return are_renames_back;
    }
    let context = run.context;
    match Box::pin(undo(
        host, run, origin, &held_back, &split, is_refused, holds,
    ))
    .await
    {
        Ok(true) => return are_renames_back,
        Ok(false) => {
            context.error("the run is not wholly undone: see `container-manage status`".to_owned())
        }
        Err(error) => context.error(format!("the run is not wholly undone, because {error}")),
    }
    false
}

/// The same for a run of these steps that was killed, once its replacements have ended.
pub async fn undo_remains(host: &Host, run: &Run<'_>, origin: &Inventory) -> Result<()> {
    let context = run.context;
    let has_come_up = |id: &EntryId| holds::is_up(&id.name, &context.snapshot());
    let (groups, holds) = going_back(run, origin, &has_come_up);
    if !groups.is_empty() {
        undo(host, run, origin, &groups, &[], false, holds).await?;
    }
    Ok(())
}

/// The entries that go back with a failed one, each with its name, and the holds that keep the daemon from taking
/// them ahead of it again.
fn going_back(
    run: &Run<'_>,
    origin: &Inventory,
    has_come_up: &dyn Fn(&EntryId) -> bool,
) -> (BTreeMap<EntryId, String>, Vec<Hold>) {
    let is_rollback = run.steps.iter().any(|it| it.goal.goes_back());
    let mut found = ahead::gone_ahead(run.steps, origin, &run.context.snapshot(), has_come_up);
    let (mut holds, mut releases) = (Vec::new(), Vec::new());
    for (id, behind) in &found {
        let snapshot = run.context.snapshot();
        run.context.warn(format!(
            "the change to {} is undone too, since {behind} has not followed it",
            id.name
        ));
        if is_rollback {
            // It is as its file says again.
            let own = snapshot.state.holds_named(&id.name).iter();
            releases.extend(
                own.filter(|it| matches!(it.reason, HoldReason::Reverted | HoldReason::Removed))
                    .map(Edit::release),
            );
        } else if let Some(record) = snapshot.state.record(&id.config_id, &id.name)
            // After a fault of the node's, the daemon may try again.
            && (run.has_lasting_failure() || !run.has_failed())
        {
            holds.push(Hold {
                since: Some(snapshot.now),
                ..holds::for_rollback(&record.revision, &snapshot)
            });
        }
    }
    releases.into_iter().for_each(|edit| run.store(edit));
    found.extend(groups::half_updated(
        run.steps,
        origin,
        &run.context.snapshot(),
        has_come_up,
    ));
    (found, holds)
}

/// What a job or an exec has done stays, so the operator must hear of it.
fn tell_of_work(run: &Run<'_>, held_back: &BTreeMap<EntryId, String>) {
    for (id, failed) in held_back {
        if let Some(latest) = run.latest(id).filter(|it| it.changed)
            && latest
                .summary
                .revision
                .as_ref()
                .is_some_and(|it| !it.is_restorable())
        {
            run.context.warn(format!(
                "{} ran while {failed} was on probation, and what it did is not undone",
                id.name
            ));
        }
    }
}

/// `is_refused` says that another try would fail as this one has.
async fn undo(
    host: &Host,
    run: &Run<'_>,
    origin: &Inventory,
    held_back: &BTreeMap<EntryId, String>,
    split: &[Split],
    is_refused: bool,
    mut kept_holds: Vec<Hold>,
) -> Result<bool> {
    let context = run.context;
    let snapshot = node::observe(host, &[]).await?;
    let past = prepared::past(&Archive(host.store.as_ref()))?;
    let present = inventory::present(&snapshot, origin);

    let mut destination = Destination::of_inventory(origin, &present, &snapshot);
    destination.warnings.clear();
    destination
        .returns
        .retain(|it| it.is_change && held_back.contains_key(&it.to.id()));
    destination
        .dropped
        .retain(|it| held_back.contains_key(&it.id()) && it.definition().resource().is_none());
    let with_own_secrets = destination.keep_secrets_together(&past, &present, &snapshot);
    let mut errors = Vec::from_iter(with_own_secrets.err());
    for Split {
        secret,
        user,
        value,
    } in split
    {
        match destination.return_secret(secret, value, &past, &present, &snapshot) {
            Ok(()) => {
                let message = format!(
                    "{user} has not taken the new value of the secret {}",
                    secret.name()
                );
                // Another stack's killed run is no failure of this one.
                if run.steps.iter().any(|it| it.dir == secret.revision.dir) {
                    errors.push(message);
                } else {
                    context.warn(message);
                }
                // After a fault of the node's, the daemon may try again.
                let of_user = snapshot
                    .state
                    .holds_named(user)
                    .rejected
                    .map(|it| it.reason);
                let reason = match of_user {
                    Some(HoldReason::RolledBack) => Some(HoldReason::RolledBack),
                    _ if is_refused => Some(HoldReason::RolledBack),
                    _ => of_user.map(|_| HoldReason::Reverted),
                };
                kept_holds.extend(reason.map(|reason| Hold {
                    reason,
                    since: Some(snapshot.now),
                    ..holds::for_rollback(&secret.revision, &snapshot)
                }));
            }
            Err(why) => errors.push(format!("{user} has not taken the new value, and {why}")),
        }
    }
    errors.into_iter().for_each(|error| context.error(error));

    // One that has failed beside a broken service is not to blame.
    let unblamed = held_back
        .keys()
        .flat_map(|id| snapshot.state.holds_named(&id.name).rejected);
    let releases = Vec::from_iter(
        unblamed
            .filter(|it| it.reason == HoldReason::RolledBack && it.since >= Some(run.began))
            .map(Edit::release),
    );
    *context.snapshot_mut() = snapshot;
    releases.into_iter().for_each(|edit| run.store(edit));

    let dropped = destination.dropped.clone();
    let undoing = async |context: &Context<'_>| {
        prepared::undo(host, context, destination, Some(kept_holds)).await
    };
    let is_undone = context.despite_signal(undoing).await?;
    // Their records would pass for an operator's removal.
    for record in dropped.iter().filter(|_| is_undone) {
        let forgetting = removal::forget(record.config_id(), record.name(), &context.snapshot());
        if let Err(failure) = run.try_all(forgetting, &mut Trace::default()).await {
            context.warn(failure.message);
        }
    }
    Ok(is_undone)
}
