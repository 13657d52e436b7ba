//! Keeps the users of a secret on one value, across stacks.

use super::prepared;
use crate::execute::context::Context;
use crate::execute::live::Live;
use crate::execute::run::Run;
use crate::host::{Host, Result};
use crate::observe::{health, node};
use crate::plan::inventory;
use crate::plan::rollback::{Destination, Split, is_owed_value, is_rotated, splits};
use crate::spec::options::Options;
use crate::spec::step::Step;
use crate::state::generation::Inventory;
use crate::state::{HoldReason, Record};

/// Gives the secrets that the run has rotated to their users in other stacks, once the users in its
/// own stack have them. If one refuses, that is a split like any other, and the result is true.
pub async fn pass_secrets_on(host: &Host, run: &Run<'_>, origin: &Inventory) -> Result<bool> {
    let context = run.context;
    let lagging = {
        let snapshot = context.snapshot();
        let state = &snapshot.state;
        let all = Vec::from_iter(state.all_records());
        let mut own = all.clone();
        own.retain(|it| {
            let mut steps = run.steps.iter();
            steps.any(|step| step.keeps_apart() && state.is_in_stack_of(it, step))
                && !is_held_orphan(it, run)
        });
        let at_home = splits(&own, &snapshot);
        own.retain(|secret| {
            is_rotated(secret, origin)
                && is_of_run(secret, run)
                && at_home.iter().all(|it| it.secret != **secret)
                && all
                    .iter()
                    .any(|user| is_owed_value(user, secret, &snapshot))
        });
        Vec::from_iter(own.iter().map(|secret| secret.id()))
    };
    if lagging.is_empty() {
        return Ok(false);
    }
    let is_meant = |_: &Record, secret: &Record| lagging.contains(&secret.id());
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
    let healthy = health::lately_healthy(host, &context.snapshot());
    context.snapshot_mut().lately_healthy = healthy;
    let run = Run::new(context, &live, &prepared.steps);
    prepared::carry_out(&run, &prepared).await;
    Ok(run.has_lasting_failure())
}

fn is_of_run(record: &Record, run: &Run<'_>) -> bool {
    run.steps.iter().any(|step| {
        step.config_id == record.config_id() && step.definition(record.name()).is_some()
    })
}

/// Whether a service has come back although its file is gone, as after a failed rename. No step passes a secret on to it.
fn is_held_orphan(record: &Record, run: &Run<'_>) -> bool {
    let is_gone =
        |step: &Step| step.config_id == record.config_id() && !step.stack_defines(record.name());
    run.steps.iter().any(is_gone)
        && run
            .context
            .snapshot()
            .state
            .holds_on(&record.revision)
            .has(HoldReason::Reverted)
}

/// A user may lag on purpose, as after `--only`. So a split counts only if the secret has changed
/// since `origin`, or if the run has failed to bring the user along.
pub fn splits_to_undo(run: &Run<'_>, origin: &Inventory) -> Vec<Split> {
    let snapshot = run.context.snapshot();
    let mut records = Vec::from_iter(snapshot.state.all_records());
    let is_recovery = run.steps.iter().all(|step| step.goal.is_healing());
    // What another stack has rotated since `origin` is the work of a run that was killed.
    let is_elsewhere = |it: &Record| {
        run.steps
            .iter()
            .all(|step| step.keeps_apart() && !snapshot.state.is_in_stack_of(it, step))
    };
    records.retain(|it| {
        is_recovery || is_of_run(it, run) || is_elsewhere(it) || is_held_orphan(it, run)
    });
    let mut found = splits(&records, &snapshot);
    found.retain_mut(|split| {
        let earlier = inventory::counterpart(&split.secret, &origin.records);
        if earlier.is_some_and(|it| inventory::is_same(it, &split.secret)) {
            // A killed undo has returned the secret, and not this user.
            let is_ahead = split.turn_if_ahead(origin);
            if is_ahead || is_recovery {
                return is_ahead;
            }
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
