//! What an operator asks of one snapshot: to restore it, or to delete it.

use std::collections::BTreeSet;

use super::ledger::{delete, dismiss_guards, stored};
use super::restore::{Blame, Restore};
use super::{survey, users};
use crate::execute::context::{Caller, Context};
use crate::execute::event::{Completion, Event, Finished};
use crate::execute::live::Live;
use crate::execute::run::Run;
use crate::host::{Error, Host, Result};
use crate::observe::Snapshot;
use crate::plan::{Action, Reason, Summary};
use crate::spec::options::Options;
use crate::state::snapshots::{DataCopy, DataUpdate, Stage};

fn find(host: &Host, id: u32) -> Result<DataCopy> {
    let found = stored(host)?.copy(id).cloned();
    found.ok_or_else(|| {
        Error::new(format!(
            "there is no snapshot {id}: `container-manage snapshots` lists them"
        ))
    })
}

/// What has become of a copy, or would.
pub(super) fn outcome(copy: &DataCopy, action: Action, reason: Reason) -> Finished {
    let summary = Summary::new(&copy.source, &copy.owner.config_id, action, reason);
    Finished::new(summary, Completion::Done)
}

/// Reports that, and adds it to the history.
pub(super) fn report(host: &Host, context: &Context<'_>, outcome: Finished) {
    Run::new(context, &Live::new(context, host, &Options::default()), &[]).finish(outcome);
}

/// Fails unless the data of these copies could be exchanged now.
pub(super) async fn require_restorable(
    host: &Host,
    copies: &[DataCopy],
    snapshot: &Snapshot,
) -> Result<()> {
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
    let outcome = outcome(&copy, Action::Replace, Reason::DataRestored(id));
    if check {
        return Ok(vec![Event::Finished(outcome.into())]);
    }
    let context = Context::new(caller.clone(), snapshot);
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
    report(host, &context, outcome);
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
    let outcome = outcome(&copy, Action::Remove, Reason::CopyRemoved(id));
    if check {
        return Ok(vec![Event::Finished(outcome.into())]);
    }
    delete(host, &copy).await?;
    let context = Context::new(caller.clone(), snapshot);
    report(host, &context, outcome);
    Ok(context.take_events())
}
