//! Ends the renames that a killed run has begun. They are stored with that run, so no file is read.

use std::collections::BTreeSet;
use std::rc::Rc;

use futures_util::future::join_all;

use super::renames::{add_followers, has_failed, release_removed, take_back};
use crate::execute::alerts::Alerts;
use crate::execute::context::{Caller, Context};
use crate::execute::event::Event;
use crate::execute::generations::store_setback;
use crate::execute::live::Live;
use crate::execute::run::{Run, Trace};
use crate::host::{Host, Result};
use crate::observe::node;
use crate::plan::operation::Operations;
use crate::plan::{Cause, driver, holds, inventory};
use crate::spec::entry_id::EntryId;
use crate::spec::gate::Gate;
use crate::spec::options::Options;
use crate::state::archive::Archive;
use crate::state::generation::{Rename, is_rollback};
use crate::state::{AlertEvent, Outcome};

/// Decides on the renames of a killed run, once its replacements have ended. One stands if that run had made all
/// of its changes, since any other service may know the old name, and if the heir stays up for a probation.
pub async fn judge_killed_renames(host: &Host, caller: &Caller<'_>) -> Result<Vec<Event>> {
    let archive = Archive(host.store.as_ref());
    let Some(mut killed) = archive.under_way().filter(|it| !it.renames.is_empty()) else {
        return Ok(Vec::new());
    };
    let origin = archive.latest()?.map(|it| it.inventory).unwrap_or_default();
    let context = Context::new(caller.clone(), node::observe(host, &[]).await?);
    let live = Live::new(&context, host, &Options::default());
    let run = Run::new(&context, &live, &[]);
    let present = inventory::present(&context.snapshot(), &origin);
    let reached = inventory::differences(&origin.records, &present.records);
    let is_through = killed.unreached(&reached).is_empty();

    let mut renames = std::mem::take(&mut killed.renames);
    let members = Vec::from_iter(
        renames
            .iter()
            .flat_map(Rename::members)
            .filter(|_| is_through)
            .cloned(),
    );
    let verdicts = join_all(members.iter().map(|id| stays_up(&run, id))).await;
    let has_come_up = |id: &EntryId| {
        members
            .iter()
            .zip(&verdicts)
            .any(|(member, is_up)| member == id && *is_up)
    };
    renames.retain(|it| has_failed(it, &origin, &context.snapshot(), &has_come_up));
    add_followers(&mut renames, &context.snapshot().state);
    if is_rollback(&killed.reason) {
        release_removed(&run, &renames);
    }
    take_back(host, &context, &origin, &renames).await?;
    if !is_rollback(&killed.reason) {
        for rename in &renames {
            tell_of_failure(host, &context, rename).await;
        }
    }
    archive.set_under_way(Some(killed))?;
    live.dismiss_guard().await;
    Ok(context.take_events())
}

async fn stays_up(run: &Run<'_>, id: &EntryId) -> bool {
    let found = {
        let snapshot = run.context.snapshot();
        let record = snapshot.state.record(&id.config_id, &id.name);
        if let Some(record) = record.filter(|it| !it.definition().stays_up()) {
            return !record.is_start_owed && record.outcome != Some(Outcome::Failed);
        }
        let record = record.filter(|_| holds::is_up(&id.name, &snapshot));
        record.and_then(|it| {
            Some((
                Rc::clone(&it.revision),
                Gate::of_replacement(it.definition(), &snapshot.state.step_of(it)?.options, false),
            ))
        })
    };
    let Some((revision, gate)) = found else {
        return false;
    };
    let watching = Operations::of(driver::of(&revision.definition).probation(&revision, gate));
    let verdict = run.perform_all(watching, &mut Trace::default()).await;
    !verdict.is_err_and(|it| it.cause == Cause::Itself)
}

/// Does for a killed run what it would have done at its end.
async fn tell_of_failure(host: &Host, context: &Context<'_>, rename: &Rename) {
    let state = context.snapshot().state.clone();
    let old = state.record(&rename.old.config_id, &rename.old.name);
    let Some(step) = old.and_then(|it| state.step_of(it)) else {
        return;
    };
    let heir = &rename.heirs[0].name;
    store_setback(host, &step.dir, BTreeSet::from([heir.clone()]));
    if let Some(mut alerts) = Alerts::new(host, step.stack(), &step.options.alert) {
        let message = format!(
            "its run was interrupted, and {} is back in its place",
            rename.old.name
        );
        alerts
            .raise_about(
                AlertEvent::RolledBack,
                heir,
                &message,
                host.init.now().to_rfc3339(),
            )
            .await;
    }
}
