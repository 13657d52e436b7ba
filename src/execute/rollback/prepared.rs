//! The run that takes the node to a destination, whoever has chosen that.

use std::time::Duration;

use super::needs::Needs;
use crate::execute::attempt::{IfBusy, attempt};
use crate::execute::context::Context;
use crate::execute::live::Live;
use crate::execute::run::Run;
use crate::execute::{recover, step};
use crate::host::{Host, Result};
use crate::observe::{Snapshot, node};
use crate::plan::driver::quadlet::quiet;
use crate::plan::rollback::{self, Destination, Past, limits};
use crate::plan::{driver, inventory};
use crate::spec::entry_id::EntryId;
use crate::spec::options::Options;
use crate::spec::step::Step;
use crate::state::archive::Archive;
use crate::state::{Edit, Hold, HoldReason};

/// A rollback that is ready to be rehearsed or run.
pub struct Prepared {
    pub destination: Destination,
    pub steps: Vec<Step>,
    pub holds: Vec<Hold>,
    pub needs: Needs,
}

/// Makes the steps, and puts a snapshot for them in the context.
pub async fn prepare(
    host: &Host,
    context: &Context<'_>,
    mut destination: Destination,
    force: bool,
    adjust: &dyn Fn(&mut Options),
) -> Result<Prepared> {
    destination.add_linked_jobs();
    // What to look at follows from the steps, and the steps have the versions of secrets from that
    // look.
    let draft = rollback::steps(&destination, &context.snapshot(), adjust);
    let mut snapshot = node::observe(host, &draft).await?;
    driver::quadlet::note_added_drop_ins(&mut snapshot);
    snapshot.changed_jobs = destination.changed_jobs(&snapshot);
    let prepared = Prepared {
        steps: rollback::steps(&destination, &snapshot, adjust),
        holds: rollback::holds(&destination, &snapshot),
        needs: Needs::find(host, &destination, force, &snapshot).await?,
        destination,
    };
    *context.snapshot_mut() = snapshot;
    Ok(prepared)
}

/// The holds come first, so that the daemon does not undo a rollback that is killed. Without them
/// it would undo any, so only a failed atomic run goes back all the same.
pub async fn carry_out(run: &Run<'_>, prepared: &Prepared) {
    let earlier = run.context.snapshot().state.holds.clone();
    let mut edits = Vec::new();
    for hold in &prepared.holds {
        edits.push(Edit::hold(hold.clone()));
        // What comes back is no longer stopped.
        if !hold.reason.stops_healing() {
            edits.push(Edit::release(&Hold {
                reason: HoldReason::Stopped,
                ..hold.clone()
            }));
        }
    }
    match edits
        .into_iter()
        .try_for_each(|edit| run.performer.store(edit, !run.is_undoing))
    {
        Err(failure) => run.fail(failure.message),
        Ok(()) => {
            recover::recover(run).await;
            step::run_all(run).await;
        }
    }
    run.performer.close().await;

    let unreturned = unreturned(prepared, &run.context.snapshot());
    for name in prepared
        .destination
        .changes()
        .map(|it| it.to.name())
        .filter(|it| !unreturned.iter().any(|name| name == it))
    {
        run.forget_incident(name);
    }
    if !unreturned.is_empty() && !run.is_obstructed() {
        run.fail(format!(
            "these are not as they were: {}",
            unreturned.join(", ")
        ));
    }
    for name in unreturned {
        if run.context.snapshot().state.transaction_of(&name).is_some() {
            continue;
        }
        let stored = prepared.holds.iter().filter(|hold| hold.name == name);
        let restored = earlier.get(&name).into_iter().flatten().cloned();
        for edit in stored.map(Edit::release).chain(restored.map(Edit::hold)) {
            run.store(edit);
        }
    }
}

/// The names that the rollback was to change, and has not.
pub fn unreturned(prepared: &Prepared, snapshot: &Snapshot) -> Vec<String> {
    let mut names = Vec::new();
    for step in &prepared.steps {
        let Some(restoration) = step.goal.restoration() else {
            continue;
        };
        for name in &restoration.changed {
            let wanted = restoration.revisions[name].version();
            let record = snapshot.state.record(&step.config_id, name);
            let record = record.filter(|record| !inventory::is_removed(record, snapshot));
            if record.is_none_or(|record| record.revision.version() != wanted) {
                names.push(name.clone());
            }
        }
    }
    for record in &prepared.destination.dropped {
        if driver::of(record.definition()).is_installed(record, snapshot) {
            names.push(record.name().to_owned());
        }
    }
    names
}

/// Records the chosen entries that have been added in place and have had no turn, so that an undo finds them. Their
/// files are live, and the next boot would start them.
pub fn record_unreached(run: &Run<'_>, is_chosen: &dyn Fn(&EntryId) -> bool) {
    for step in run.steps {
        for definition in &step.definitions {
            let id = EntryId::new(&step.config_id, &definition.name);
            let record =
                driver::quadlet::record_if_unreached(step, definition, &run.context.snapshot());
            if let Some(record) = record.filter(|_| is_chosen(&id)) {
                run.store(Edit::record(record));
            }
        }
    }
}

/// Takes back a part of the context's own run, as far as that can be done. Says whether it all has
/// been. With `holds`, the daemon is kept by those alone from doing it again.
pub async fn undo(
    host: &Host,
    context: &Context<'_>,
    mut destination: Destination,
    holds: Option<Vec<Hold>>,
) -> Result<bool> {
    destination.returns.retain(|one| one.is_change);
    // Whoever took an entry off the node meanwhile did not want it there.
    destination.returns.retain(|one| {
        !context
            .snapshot()
            .state
            .holds_on(&one.to.revision)
            .has(HoldReason::Removed)
    });
    destination.heal_peers(&context.snapshot());
    let keep_going = |options: &mut Options| {
        options.keep_going = true;
        options.probation = Duration::ZERO;
    };
    let mut prepared = prepare(host, context, destination, false, &keep_going).await?;
    let problems = std::mem::take(&mut prepared.needs.problems);
    if !problems.is_empty() {
        let mut rest = prepared.destination;
        for (name, problem) in &problems {
            context.error(format!("{name} is not undone: {problem}"));
            rest.spare(name, &context.snapshot());
        }
        prepared = prepare(host, context, rest, false, &keep_going).await?;
    }
    for warning in limits::not_restored(&prepared.destination, &context.snapshot()) {
        context.warn(warning);
    }
    if prepared.holds.is_empty() {
        return Ok(problems.is_empty());
    }
    prepared.holds = holds.unwrap_or(prepared.holds);
    context.progress("undoing the run".to_owned());
    let live = Live::guarded(context, host, &Options::default());
    let mut run = Run::new(context, &live, &prepared.steps);
    run.is_undoing = true;
    prepared.needs.fetch_images(&live).await;
    carry_out(&run, &prepared).await;
    bring_back_stranded(&run).await;
    Ok(problems.is_empty() && !run.has_failed())
}

/// Starts the services that could not start after jobs which have now gone back. Those jobs run with them.
async fn bring_back_stranded(run: &Run<'_>) {
    let jobs = std::mem::take(&mut run.context.snapshot_mut().changed_jobs);
    let mut names = Vec::new();
    {
        let snapshot = run.context.snapshot();
        let records = snapshot.state.all_records().filter(|it| {
            !jobs.is_empty()
                && run
                    .steps
                    .iter()
                    .any(|step| step.config_id == it.config_id())
                && quiet::is_stranded(it, &snapshot)
        });
        names.extend(records.map(|it| it.name().to_owned()));
    }
    for name in names {
        let make_plan = |snapshot: &Snapshot| quiet::bring_back(&name, snapshot);
        let plan = make_plan(&run.context.snapshot());
        run.finish(attempt(run, plan, &make_plan, IfBusy::Wait).await.finished);
    }
}

/// All that is stored of what has been.
pub fn past(archive: &Archive<'_>) -> Result<Past> {
    Ok(Past {
        generations: archive.generations()?,
        previous: archive.previous()?,
        way_back: archive.way_back()?,
        setbacks: archive.setbacks(),
    })
}
