//! Returns the node, or some of its entries, to earlier revisions.

mod ahead;
mod consequences;
mod groups;
mod health;
mod killed_renames;
pub mod move_in;
mod needs;
pub(super) mod prepared;
mod renames;
mod rotations;

use std::time::Duration;

pub use consequences::{undo_consequences, undo_remains};
pub use killed_renames::judge_killed_renames;
pub use rotations::catch_up;

use self::prepared::{carry_out, prepare};
use super::context::{Caller, Context};
use super::data::{self, crossing::Crossing};
use super::event::{Event, Pull, PullOutcome};
use super::forecast::{abandon, rehearse};
use super::generations::Recorder;
use super::live::Live;
use super::run::Run;
use crate::host::{Error, Host, Result};
use crate::observe::{Snapshot, node};
use crate::plan::inventory;
use crate::plan::rollback::data::DataChoice;
use crate::plan::rollback::{Destination, Past, ReturnTo, limits};
use crate::spec::options::{Options, Wait};
use crate::state::State;
use crate::state::archive::Archive;
use crate::state::generation::{Inventory, WayBack};
use crate::state::stacks::{StackName, Stacks};

/// A rollback that is asked for. What it leaves unset is as each step was last applied.
#[derive(Clone, Debug)]
pub struct Order {
    pub goal: ReturnTo,
    /// The stacks that it keeps to. `None` for the whole node.
    pub stacks: Option<StackName>,
    /// Whether entries that say `rollback: false` go back too.
    pub force: bool,
    pub data: DataChoice,
    pub keep_going: bool,
    pub wait: Option<Wait>,
    pub settle: Option<Duration>,
    pub probation: Option<Duration>,
}

impl Order {
    /// The stacks that it keeps to. A bare rollback goes on with an unfinished one, and any other
    /// only if that was about its own stacks.
    fn stacks_in(&self, past: &mut Past, state: &State) -> Result<Option<Stacks>> {
        let unfinished = past.way_back.as_ref().and_then(|way| way.stacks.clone());
        let Some(name) = &self.stacks else {
            return Ok(unfinished.filter(|_| self.goal == ReturnTo::Previous));
        };
        let stacks = Stacks::named(name, state)?;
        if unfinished.as_ref() != Some(&stacks) {
            past.way_back = None;
        }
        Ok(Some(stacks))
    }

    fn adjust(&self, options: &mut Options) {
        options.keep_going = self.keep_going;
        options.wait = self.wait.unwrap_or(options.wait);
        options.settle = self.settle.or(options.settle);
        options.probation = self.probation.unwrap_or(options.probation);
    }
}

/// Carries out a rollback, or with `check` only rehearses it. Otherwise the caller holds the run
/// lock.
pub async fn roll_back(
    host: &Host,
    order: &Order,
    snapshot: Snapshot,
    caller: &Caller<'_>,
    check: bool,
) -> Result<Vec<Event>> {
    let archive = Archive(host.store.as_ref());
    let mut past = prepared::past(&archive)?;
    let known = past
        .generations
        .last()
        .map(|latest| latest.inventory.clone());
    let mut present = inventory::present(&snapshot, &known.unwrap_or_default());
    let once_declared = past.declarations();
    let whole_node = present.clone();
    let stacks = order.stacks_in(&mut past, &snapshot.state)?;
    if let Some(stacks) = &stacks {
        past.narrow(&mut present, stacks, &snapshot.state, &|dir| {
            host.files.exists(dir)
        });
        // Only an explicit generation undoes a stack's first deployment, and so removes it.
        if order.goal == ReturnTo::Previous && past.way_back.is_none() {
            past.generations
                .retain(|it| !it.inventory.records.is_empty());
        }
    }
    let mut destination = match Destination::find(&order.goal, &past, &present, &snapshot) {
        Ok(destination) => Destination {
            once_declared,
            ..destination
        },
        Err(errors) => return Ok(errors.into_iter().map(Event::Error).collect()),
    };
    if stacks.is_some() {
        // A secret's users go back together, whichever stacks they are in.
        past = prepared::past(&archive)?;
        if let Err(error) = destination.keep_secrets_together(&past, &whole_node, &snapshot) {
            return Ok(vec![Event::Error(error)]);
        }
    }
    destination.find_crossings(&past);
    drop(past);
    let crossing = match Crossing::find(
        host,
        &order.goal,
        &mut destination,
        order.data,
        &present,
        &snapshot,
    )
    .await
    {
        Ok(crossing) => crossing,
        Err(refusal) => return Ok(vec![Event::Error(refusal.message)]),
    };

    let context = Context::new(caller.clone(), snapshot);
    if let Some(number) = destination.generation {
        context.emit(Event::ReturningTo(number, destination.stacks()));
    }
    let prepared = prepare(host, &context, destination, order.force, &|options| {
        order.adjust(options)
    })
    .await?;
    for (name, problem) in &prepared.needs.problems {
        context.error(format!("{name} cannot be rolled back: {problem}"));
    }
    if !prepared.needs.problems.is_empty() {
        return Ok(context.take_events());
    }
    for warning in limits::not_restored(&prepared.destination, &context.snapshot()) {
        if crossing.is_none() || warning != limits::DATA_STAYS {
            context.warn(warning);
        }
    }
    let snapshot = context.snapshot().clone();
    let planned = rehearse(check.then_some(host), &prepared.steps, snapshot, true).await;
    if check {
        for (revision, _) in prepared.needs.images.values() {
            let image = revision.definition.image().unwrap_or_default();
            context.emit(Event::Pulled(Pull::new(image, PullOutcome::Missing)));
        }
        let of_data = crossing.map(|it| it.forecast()).unwrap_or_default();
        return Ok([context.take_events(), of_data, planned.events].concat());
    }

    let live = Live::guarded(&context, host, &Options::default());
    let run = Run::new(&context, &live, &prepared.steps);
    let may_begin = order.keep_going || !planned.has_failed;
    if !may_begin || !prepared.needs.fetch_images(&live).await {
        let events = [context.take_events(), abandon(&planned.events)].concat();
        live.note_failed_pulls(&prepared.steps, &events);
        return Ok(events);
    }
    live.settle_interrupted_pulls().await;
    let renames = renames::of_rollback(&prepared, &whole_node);
    let reason = describe(order, &prepared.destination);
    let recorder = Recorder::begin(host, &run, &planned, &reason, renames.clone()).await;
    if let Some(generation) = prepared.destination.generation
        && let Err(error) = archive.set_way_back(Some(WayBack {
            generation,
            is_atomic: false,
            stacks,
        }))
    {
        context.warn(error.message);
    }
    match crossing {
        None => carry_out(&run, &prepared).await,
        Some(crossing) => {
            let returning = async || {
                carry_out(&run, &prepared).await;
                let names = prepared::unreturned(&prepared, &context.snapshot());
                prepared
                    .destination
                    .changes()
                    .map(|it| it.to.id())
                    .filter(|id| names.contains(&id.name))
                    .collect()
            };
            if let Err(error) = Box::pin(crossing.around(host, &context, returning)).await {
                run.fail(error.message);
            }
        }
    }
    let unwell = health::tell_of_health(&run).await;
    if let Err(error) = Box::pin(renames::undo_of_rollback(
        host,
        &run,
        &recorder.origin,
        renames,
        &unwell,
    ))
    .await
    {
        context.error(format!(
            "the rollback is not wholly undone, because {error}"
        ));
    }
    undo_consequences(host, &run, &recorder.origin).await;
    // The operator has said where the node is to be.
    if archive.owed_undo().is_some_and(|owed| {
        owed.failed
            .iter()
            .all(|id| prepared.steps.iter().any(|it| it.config_id == id.config_id))
    }) {
        let _ = archive.settle_undo();
    }
    let events = context.take_events();
    let is_settled = !run.is_obstructed() || run.changes() == 0;
    recorder
        .end(run.has_failed(), is_settled, &events, &[])
        .await;
    data::ledger::dismiss_guards(host).await;
    Ok([events, context.take_events()].concat())
}

/// What a generation says that this rollback was.
fn describe(order: &Order, destination: &Destination) -> String {
    match (&order.goal, destination.generation) {
        (ReturnTo::Entries(names), _) => format!("rollback {}", names.join(" ")),
        (_, Some(number)) => format!("rollback to {number}"),
        (_, None) => "rollback".to_owned(),
    }
}

/// Takes back what a failed atomic run has changed, as far as that can be done. Says whether it all
/// has been.
pub async fn undo(host: &Host, run: &Run<'_>, origin: &Inventory) -> bool {
    let context = run.context;
    let result = if context.caller.interrupt.is_requested() {
        Err(Error::new("it was interrupted"))
    } else {
        try_undo(host, run, origin).await
    };
    let why = match result {
        Ok(true) => return true,
        Ok(false) => String::new(),
        Err(error) => format!(", because {error}"),
    };
    context.error(format!(
        "the run is not wholly undone{why}: `container-manage rollback` goes on with that"
    ));
    false
}

async fn try_undo(host: &Host, run: &Run<'_>, origin: &Inventory) -> Result<bool> {
    let context = run.context;
    prepared::record_unreached(run, &|_| true);
    let snapshot = node::observe(host, &[]).await?;
    let mut destination =
        Destination::of_inventory(origin, &inventory::present(&snapshot, origin), &snapshot);
    // A removal that has failed leaves its service on record, and stopped.
    let renames = Archive(host.store.as_ref())
        .under_way()
        .unwrap_or_default()
        .renames;
    for one in &mut destination.returns {
        let id = one.to.id();
        // An edit in place in another stack is no part of this run.
        let is_elsewhere = run
            .steps
            .iter()
            .all(|it| !snapshot.state.is_in_stack_of(&one.to, it));
        one.is_change &= !(is_elsewhere
            && one
                .from
                .as_ref()
                .is_some_and(|now| inventory::is_same(now, &one.to)));
        one.is_change |=
            renames.iter().any(|it| it.old == id) && !renames::is_untouched(&id, origin, &snapshot);
    }
    *context.snapshot_mut() = snapshot;
    prepared::undo(host, context, destination, None).await
}
