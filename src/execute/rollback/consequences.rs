//! Takes back the part of a run that has turned out to be premature: what a failed probation would
//! have held back, and a secret's new value that not all of its users have taken.

use std::collections::BTreeMap;

use super::prepared;
use crate::execute::context::Context;
use crate::execute::run::{Run, Trace};
use crate::host::{Host, Result};
use crate::observe::node;
use crate::plan::rollback::{Destination, Split, splits};
use crate::plan::{Reason, holds, inventory, removal};
use crate::spec::entry_id::EntryId;
use crate::state::archive::Archive;
use crate::state::generation::Inventory;
use crate::state::{Edit, Hold, HoldReason};

/// Does that, if there is any such part. `origin` is the node as it was before.
pub async fn undo_consequences(host: &Host, run: &Run<'_>, origin: &Inventory) {
    let held_back = run.probations.held_back.take();
    // A signal does not end this: no later run would know what to take back.
    if run.halt() == Some(Reason::DaemonPaused)
        || run.steps.iter().all(|step| !step.options.rollback)
    {
        return;
    }
    tell_of_work(run, &held_back);
    let split = splits_to_undo(run, origin);
    if held_back.is_empty() && split.is_empty() {
        return;
    }
    let context = run.context;
    match Box::pin(undo(host, run, origin, &held_back, &split)).await {
        Ok(true) => {}
        Ok(false) => {
            context.error("the run is not wholly undone: see `container-manage status`".to_owned())
        }
        Err(error) => context.error(format!("the run is not wholly undone, because {error}")),
    }
}

/// A user may lag on purpose, as after `--only`. So a split counts only if the secret has changed
/// since `origin`, or if the run has failed to bring the user along.
fn splits_to_undo(run: &Run<'_>, origin: &Inventory) -> Vec<Split> {
    let snapshot = run.context.snapshot();
    let mut records = Vec::from_iter(snapshot.state.all_records());
    let is_recovery = run.steps.iter().all(|step| step.goal.is_healing());
    records.retain(|it| {
        is_recovery
            || run.steps.iter().any(|step| {
                step.config_id == it.config_id() && step.definition(it.name()).is_some()
            })
    });
    let mut found = splits(&records, &snapshot);
    found.retain_mut(|split| {
        let earlier = inventory::counterpart(&split.secret, &origin.records);
        if is_recovery && earlier.is_some_and(|it| inventory::is_same(it, &split.secret)) {
            return split.turn_if_ahead(origin);
        }
        run.has_failed() || earlier.is_some_and(|it| !inventory::is_same(it, &split.secret))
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

async fn undo(
    host: &Host,
    run: &Run<'_>,
    origin: &Inventory,
    held_back: &BTreeMap<EntryId, String>,
    split: &[Split],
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
                    _ if run.has_lasting_failure() => Some(HoldReason::RolledBack),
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
