//! `apply` and `rollback`, and their check modes.

use std::collections::BTreeSet;
use std::path::Path;

use crate::execute::data;
use crate::execute::rollback::{self, Order};
use crate::execute::{self, Caller, Event, Finished, Forecast, Interrupt, PullOutcome};
use crate::host::paths::MACHINE_ID;
use crate::host::store::Lock;
use crate::host::{Error, Host, Result};
use crate::observe::{Snapshot, needs, node};
use crate::plan::{Action, healing};
use crate::spec::options::{OnNewImage, PullPolicy};
use crate::spec::revision::Revision;
use crate::spec::step::{Asker, Step};
use crate::state::Record;
use crate::state::archive::Archive;
use crate::state::generation::Generation;

const NOTHING_STAGED: &str =
    "no newer image is staged, and a check asks no registry: run `container-manage pull` first";

/// The node, with as much of the state as can be read. A signal ends the hashing of files.
pub async fn observe_partly(
    host: &Host,
    steps: &[Step],
    interrupt: &Interrupt,
) -> Result<Snapshot> {
    let observed = interrupt.unless(node::observe(host, steps)).await;
    observed.unwrap_or_else(|| Err(Error::new("the run was interrupted before it began")))
}

/// The node, for a run that needs all of the state.
pub(super) async fn observe(
    host: &Host,
    steps: &[Step],
    interrupt: &Interrupt,
) -> Result<Snapshot> {
    let snapshot = observe_partly(host, steps, interrupt).await?;
    if let Some(unreadable) = snapshot.state.unreadable.first() {
        let remedy = "make it readable, or delete it if what it held is lost";
        return Err(Error::new(format!("{}; {remedy}", unreadable.message)));
    }
    Ok(snapshot)
}

/// Ends what a killed run has left unfinished, and starts the services that it was about to. It had found the node
/// as `origin` has it. The caller holds the run lock.
pub(super) async fn finish_killed_run(
    host: &Host,
    snapshot: Snapshot,
    caller: &Caller<'_>,
    origin: Option<&Generation>,
) -> Result<Vec<Event>> {
    let mut events = Box::pin(data::verdict::end_killed(host, caller, false)).await?;
    let snapshot = if events.is_empty() {
        snapshot
    } else {
        node::observe(host, &[]).await?
    };
    let state = &snapshot.state;
    let is_owed = |record: &Record| record.is_start_owed && record.definition().stays_up();
    let steps = Vec::from_iter(
        state
            .steps
            .iter()
            .map(|applied| healing::step(applied, state, is_owed)),
    );
    events.extend(Box::pin(execute::apply_after(host, &steps, snapshot, caller, origin)).await);
    events.extend(Box::pin(data::verdict::end_killed(host, caller, true)).await?);
    events.extend(Box::pin(rollback::move_in::undo_killed(host, caller)).await?);
    events.extend(Box::pin(rollback::judge_killed_renames(host, caller)).await?);
    Ok(events)
}

/// Does that first if the run was killed in a rename, a take-over or an update of data. Its guard may be waiting behind this run, which is about to
/// record the node without the old service.
pub(super) async fn finish_killed_renames(host: &Host, caller: &Caller<'_>) -> Result<Vec<Event>> {
    let archive = Archive(host.store.as_ref());
    if archive
        .under_way()
        .is_none_or(|it| it.renames.is_empty() && it.moving_in.is_empty())
        && !data::ledger::is_unfinished(host)
    {
        return Ok(Vec::new());
    }
    let snapshot = observe(host, &[], &caller.interrupt).await?;
    finish_killed_run(host, snapshot, caller, archive.latest()?.as_ref()).await
}

/// Makes the node match the steps. With `expected`, only if that is the ID of the plan. `was_staged` says
/// that an earlier stack of the same request has taken an image which was staged for this one too.
pub async fn apply(
    host: &Host,
    steps: &[Step],
    expected: Option<&str>,
    was_staged: bool,
    caller: &Caller<'_>,
    run_lock: &Lock,
) -> Result<Vec<Event>> {
    let mut events = finish_killed_renames(host, caller).await?;
    let mut snapshot = observe_for_apply(host, steps, &caller.interrupt).await?;
    if let Some(expected) = expected {
        let forecast = execute::forecast(Some(host), steps, snapshot.clone()).await;
        expect(&identify(host, &forecast, steps, &snapshot), expected)?;
    } else if wants_newer(steps) && !was_staged && snapshot.taken_images.is_empty() {
        events.extend(execute::pull(host, steps, snapshot, caller, run_lock).await);
        if events.iter().any(Event::is_failure) && steps.iter().all(|step| !step.options.keep_going)
        {
            return Ok(events);
        }
        // The run tells of each staged image as it takes it.
        events.retain(|event| match event {
            Event::Pulled(pull) => pull.error.is_some() || pull.outcome == PullOutcome::Missing,
            _ => true,
        });
        snapshot = observe_for_apply(host, steps, &caller.interrupt).await?;
    } else if let Some(pulling) = only_those_that_pull(steps) {
        // Their units would go on without a registry too.
        execute::pull(host, &pulling, snapshot, caller, run_lock).await;
        snapshot = observe_for_apply(host, steps, &caller.interrupt).await?;
    }
    events.extend(execute::apply(host, steps, snapshot, caller, run_lock).await);
    Ok(events)
}

fn wants_newer(steps: &[Step]) -> bool {
    steps
        .iter()
        .any(|step| step.options.pull == PullPolicy::Newer)
}

/// The steps with only the entries whose own files ask for newer images, if there are any. Their units
/// would take those at some later start, with no gate.
fn only_those_that_pull(steps: &[Step]) -> Option<Vec<Step>> {
    let mut pulling = Vec::new();
    for step in steps.iter().filter(|it| {
        it.goal.is_for(Asker::Operator)
            && it.options.pull != PullPolicy::Never
            && it.options.on_new_image == OnNewImage::Replace
    }) {
        let definitions = Vec::from_iter(
            step.definitions
                .iter()
                .filter(|it| it.asks_for_newer_image())
                .cloned(),
        );
        if !definitions.is_empty() {
            let mut options = step.options.clone();
            options.pull_retries = 0;
            pulling.push(Step {
                definitions,
                options,
                ..step.clone()
            });
        }
    }
    (!pulling.is_empty()).then_some(pulling)
}

async fn observe_for_apply(host: &Host, steps: &[Step], interrupt: &Interrupt) -> Result<Snapshot> {
    let mut snapshot = observe(host, steps, interrupt).await?;
    if wants_newer(steps) {
        snapshot.take_staged_images(|_, _| true);
    } else if let Some(pulling) = only_those_that_pull(steps) {
        let images = BTreeSet::from_iter(
            pulling
                .iter()
                .flat_map(|step| &step.definitions)
                .filter_map(|it| it.image()),
        );
        snapshot.take_staged_images(|image, _| images.contains(image));
    }
    Ok(snapshot)
}

/// A check may store nothing, so on a node that has no key yet the machine ID stands in for it.
fn identify(host: &Host, forecast: &Forecast, steps: &[Step], snapshot: &Snapshot) -> String {
    let own = host.files.read(Path::new(&host.realm.key_file));
    let key = own.or_else(|_| host.files.read(Path::new(MACHINE_ID)));
    let key = key.map(|file| file.bytes).unwrap_or_default();
    execute::plan_id(forecast, steps, snapshot, &key)
}

fn expect(found: &str, expected: &str) -> Result<()> {
    if found == expected {
        return Ok(());
    }
    Err(Error::new(format!(
        "the plan is no longer {expected}: the files, the flags or the node differ from those that \
         were checked; review it again with --check"
    )))
}

/// The events that `apply` would have if nothing failed.
pub async fn check(
    host: &Host,
    steps: &[Step],
    expected: Option<&str>,
    interrupt: &Interrupt,
) -> Result<Vec<Event>> {
    let snapshot = observe_for_apply(host, steps, interrupt).await?;
    let forecast = execute::forecast(Some(host), steps, snapshot.clone()).await;
    let id = identify(host, &forecast, steps, &snapshot);
    if let Some(expected) = expected {
        expect(&id, expected)?;
    }
    let mut warnings = Vec::new();
    let mut caveats = BTreeSet::new();
    for finished in forecast.changes() {
        let Some(revision) = revision_to_make(finished) else {
            continue;
        };
        let name = revision.name();
        for problem in host_problems(host, revision, &snapshot).await? {
            let warning = format!("{name} will fail unless an earlier entry mends this: {problem}");
            warnings.push(Event::Warning(warning));
        }
        if revision.definition.is_container() {
            caveats.extend(host.engine.caveats().await?);
        }
    }
    warnings.extend(caveats.into_iter().map(Event::Warning));
    warnings.extend(data::forecast::of_run(host, &forecast, steps, &snapshot).await);
    for step in steps.iter().filter(|it| !it.recalled.is_empty()) {
        warnings.push(Event::Warning(format!(
            "these variables are as an earlier run was given them: {}",
            step.recalled.join(", ")
        )));
    }
    if wants_newer(steps) && snapshot.taken_images.is_empty() {
        warnings.push(Event::Warning(NOTHING_STAGED.to_owned()));
    }
    Ok([forecast.events, warnings, vec![Event::Identified(id)]].concat())
}

/// The revision of an entry that would need things of the node.
fn revision_to_make(finished: &Finished) -> Option<&Revision> {
    let summary = &finished.summary;
    let is_made = matches!(
        summary.action,
        Action::Create | Action::Replace | Action::Run | Action::Exec
    );
    summary.revision.as_deref().filter(|_| is_made)
}

/// A check cannot know what earlier jobs will make, so what is missing is only worth a warning.
async fn host_problems(
    host: &Host,
    revision: &Revision,
    snapshot: &Snapshot,
) -> Result<Vec<String>> {
    let definition = &revision.definition;
    let inputs = snapshot.inputs(&revision.config_id, revision.name());
    let made = needs::paths_to_make(host, definition);
    let mut problems = needs::missing_paths_but(
        host,
        definition,
        &Vec::from_iter(made.iter().map(String::as_str)),
    );
    if definition.footprint().prepares_itself() {
        return Ok(problems);
    }
    problems.extend(inputs.problems.iter().cloned());
    let mut missing = needs::missing_secrets(definition, snapshot);
    missing.extend(needs::missing_networks(host, definition).await?);
    missing.retain(|id| !snapshot.wanted_resources.contains(id));
    problems.extend(missing.iter().map(|id| needs::absence(id, definition)));
    Ok(problems)
}

/// Returns the node to earlier revisions, or with `check` only says what that would take. Otherwise
/// the caller holds the run lock.
pub async fn roll_back(
    host: &Host,
    order: &Order,
    caller: &Caller<'_>,
    check: bool,
) -> Result<Vec<Event>> {
    let (mut events, snapshot) = settled_node(host, caller, check).await?;
    events.extend(rollback::roll_back(host, order, snapshot, caller, check).await?);
    Ok(events)
}

/// What an operator asks of one snapshot, by its ID.
#[derive(Clone, Copy, Debug)]
pub enum SnapshotWork {
    Restore(u32),
    Remove(u32),
}

/// Does that, or with `check` says what it would do. Otherwise the caller holds the run lock.
pub async fn change_snapshot(
    host: &Host,
    work: SnapshotWork,
    caller: &Caller<'_>,
    check: bool,
) -> Result<Vec<Event>> {
    let (mut events, snapshot) = settled_node(host, caller, check).await?;
    events.extend(match work {
        SnapshotWork::Restore(id) => {
            data::commands::restore_copy(host, id, snapshot, caller, check).await?
        }
        SnapshotWork::Remove(id) => {
            data::commands::remove_copy(host, id, snapshot, caller, check).await?
        }
    });
    Ok(events)
}

/// The node once what a killed run has left is finished, with the events of that. A `check` finishes nothing.
async fn settled_node(
    host: &Host,
    caller: &Caller<'_>,
    check: bool,
) -> Result<(Vec<Event>, Snapshot)> {
    let events = if check {
        Vec::new()
    } else {
        finish_killed_renames(host, caller).await?
    };
    Ok((events, observe(host, &[], &caller.interrupt).await?))
}
