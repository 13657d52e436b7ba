//! Takes back the part of a run that has turned out to be premature: what a failed probation would
//! have held back, and a secret's new value that not all of its users have taken.

use std::collections::BTreeMap;
use std::rc::Rc;

use super::{groups, prepared, renames};
use crate::execute::Finished;
use crate::execute::context::Context;
use crate::execute::event::Completion;
use crate::execute::live::Live;
use crate::execute::run::{Run, Trace};
use crate::host::{Host, Result};
use crate::observe::node;
use crate::plan::rollback::{Destination, Split, is_rotated, splits};
use crate::plan::{Reason, holds, inventory, removal};
use crate::spec::entry_id::EntryId;
use crate::spec::options::Options;
use crate::state::archive::Archive;
use crate::state::generation::Inventory;
use crate::state::{Edit, Hold, HoldReason, Record};

/// Does that, if there is any such part. `origin` is the node as it was before.
pub async fn undo_consequences(host: &Host, run: &Run<'_>, origin: &Inventory) {
    let mut held_back = run.probations.held_back.take();

    // A signal does not end this: no later run would know what to take back.
    if run.halt() == Some(Reason::DaemonPaused)
        || run.steps.iter().all(|step| !step.options.rollback)
    {
        return;
    }
    let has_come_up = |id: &EntryId| {
        let is_done = |it: Rc<Finished>| it.completion == Completion::Done;
        !held_back.contains_key(id) && run.latest(id).is_some_and(is_done)
    };
    let mut groups = BTreeMap::new();
    if run.has_failed() {
        groups = groups::half_updated(run.steps, origin, &run.context.snapshot(), &has_come_up);
    }
    tell_of_work(run, &held_back);
    if run.has_failed()
        && let Err(error) = Box::pin(renames::undo_renames(
            host,
            run.context,
            run.steps,
            origin,
            &has_come_up,
        ))
        .await
    {
        run.context
            .error(format!("the run is not wholly undone, because {error}"));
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
        return;
    }
    let context = run.context;
    match Box::pin(undo(host, run, origin, &held_back, &split, is_refused)).await {
        Ok(true) => {}
        Ok(false) => {
            context.error("the run is not wholly undone: see `container-manage status`".to_owned())
        }
        Err(error) => context.error(format!("the run is not wholly undone, because {error}")),
    }
}

/// The same for a run of these steps that was killed, once its replacements have ended.
pub async fn undo_remains(host: &Host, run: &Run<'_>, origin: &Inventory) -> Result<()> {
    let context = run.context;
    let has_come_up = |id: &EntryId| holds::is_up(&id.name, &context.snapshot());
    let groups = groups::half_updated(run.steps, origin, &context.snapshot(), &has_come_up);
    renames::undo_renames(host, context, run.steps, origin, &has_come_up).await?;
    if !groups.is_empty() {
        undo(host, run, origin, &groups, &[], false).await?;
    }
    Ok(())
}

/// Gives the secrets that the run has rotated to their users in other stacks, once the users in its
/// own stack have them. If one refuses, that is a split like any other, and the result is true.
async fn pass_secrets_on(host: &Host, run: &Run<'_>, origin: &Inventory) -> Result<bool> {
    let context = run.context;
    let lagging = {
        let snapshot = context.snapshot();
        let state = &snapshot.state;
        let all = Vec::from_iter(state.all_records());
        let mut own = all.clone();
        own.retain(|it| {
            run.steps
                .iter()
                .any(|step| step.keeps_apart() && state.is_in_stack_of(it, step))
        });
        let at_home = splits(&own, &snapshot);
        let mut lagging = splits(&all, &snapshot);
        lagging.retain(|Split { secret, .. }| {
            is_rotated(secret, origin)
                && is_of_run(secret, run)
                && own.contains(&secret)
                && at_home.iter().all(|it| it.secret != *secret)
        });
        lagging
    };
    if lagging.is_empty() {
        return Ok(false);
    }
    let is_meant =
        |_: &Record, secret: &Record| lagging.iter().any(|it| it.secret.id() == secret.id());
    catch_up(
        host,
        context,
        &is_meant,
        Live::guarded(context, host, &Options::default()),
    )
    .await
}

/// Replaces the users that lag behind a secret, if `is_meant` picks the two. Says whether one has refused.
pub async fn catch_up(
    host: &Host,
    context: &Context<'_>,
    is_meant: &dyn Fn(&Record, &Record) -> bool,
    live: Live<'_>,
) -> Result<bool> {
    let snapshot = node::observe(host, &[]).await?;
    let present = inventory::present(&snapshot, &Inventory::default());
    let destination = Destination::catching_up(is_meant, &present, &snapshot);
    *context.snapshot_mut() = snapshot;
    let mut prepared = prepared::prepare(host, context, destination, true, &|_| {}).await?;
    prepared.holds.clear();
    let run = Run::new(context, &live, &prepared.steps);
    prepared::carry_out(&run, &prepared).await;
    Ok(run.has_lasting_failure())
}

fn is_of_run(record: &Record, run: &Run<'_>) -> bool {
    run.steps.iter().any(|step| {
        step.config_id == record.config_id() && step.definition(record.name()).is_some()
    })
}

/// A user may lag on purpose, as after `--only`. So a split counts only if the secret has changed
/// since `origin`, or if the run has failed to bring the user along.
fn splits_to_undo(run: &Run<'_>, origin: &Inventory) -> Vec<Split> {
    let snapshot = run.context.snapshot();
    let mut records = Vec::from_iter(snapshot.state.all_records());
    let is_recovery = run.steps.iter().all(|step| step.goal.is_healing());
    // What another stack has rotated since `origin` is the work of a run that was killed.
    let is_elsewhere = |it: &Record| {
        run.steps
            .iter()
            .all(|step| step.keeps_apart() && !snapshot.state.is_in_stack_of(it, step))
    };
    records.retain(|it| is_recovery || is_of_run(it, run) || is_elsewhere(it));
    let mut found = splits(&records, &snapshot);
    found.retain_mut(|split| {
        let earlier = inventory::counterpart(&split.secret, &origin.records);
        if is_recovery && earlier.is_some_and(|it| inventory::is_same(it, &split.secret)) {
            return split.turn_if_ahead(origin);
        }
        let is_own = |name: &str| {
            snapshot
                .state
                .records_named(name)
                .any(|it| is_of_run(it, run))
        };
        let has_failed = run.has_failed()
            && (is_recovery || (is_of_run(&split.secret, run) && is_own(&split.user)));
        has_failed || earlier.is_some_and(|it| !inventory::is_same(it, &split.secret))
    });
    found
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
    let mut kept_holds = Vec::new();
    for Split {
        secret,
        user,
        value,
    } in split
    {
        match destination.return_secret(secret, value, &past, &present, &snapshot) {
            Ok(()) => {
                errors.push(format!(
                    "{user} has not taken the new value of the secret {}",
                    secret.name()
                ));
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
