//! Records a generation before and after a run. No run fails for lack of one.

use std::collections::BTreeSet;
use std::rc::Rc;

use super::context::Context;
use super::event::{Completion, Event};
use super::forecast::Forecast;
use super::keeping;
use super::run::Run;
use crate::host::{Host, Result};
use crate::plan::operation::{Operation, Recording};
use crate::plan::rollback::retention;
use crate::plan::{Action, driver, inventory};
use crate::spec::revision::Revision;
use crate::spec::settings::Kind;
use crate::spec::step::{Step, stack_dir};
use crate::state::archive::Archive;
use crate::state::generation::{AS_FOUND, Generation, Heading, Inventory, Setback, WayBack};
use crate::state::{FrontEnd, Record, State, directory};

/// A run that may change revisions, from its beginning to its end.
pub struct Recorder<'a> {
    host: &'a Host,
    context: &'a Context<'a>,
    /// The node as the run found it.
    found: Inventory,
    /// The generation that says so. An empty node has none, and nor has a full disk.
    found_in: Option<u32>,
    /// What an atomic run returns to: that, or where an unfinished one began.
    pub origin: Inventory,
}

impl<'a> Recorder<'a> {
    /// Makes sure that the node as it is can be returned to, before the run changes it as planned.
    pub async fn begin(host: &'a Host, run: &Run<'a>, planned: &Forecast, is_atomic: bool) -> Self {
        let archive = Archive(host.store.as_ref());
        // A change that needs the reserve says so itself.
        let _ = directory::keep_reserve(host.store.as_ref());
        let latest = archive.latest().unwrap_or_default();
        let latest_number = latest.as_ref().map(|latest| latest.heading.number);
        let known = latest.map(|latest| latest.inventory).unwrap_or_default();
        let found = as_found(run, &known, planned).await;
        let mut recorder = Self {
            host,
            context: run.context,
            origin: found.clone(),
            found,
            found_in: None,
        };
        let heading = Heading {
            user: None,
            message: None,
            ..recorder.heading(AS_FOUND, false)
        };
        let mut left_undone = run.undone_by_recovery.borrow().clone();
        left_undone.extend(
            archive
                .owed_undo()
                .into_iter()
                .flat_map(|it| it.failed)
                .map(|it| it.name),
        );
        // What a killed run has not reached.
        let reached = inventory::differences(&known.records, &recorder.found.records);
        left_undone.extend(
            archive
                .under_way()
                .into_iter()
                .filter(|name| reached.iter().all(|it| it.name != *name)),
        );
        let generation = Generation {
            heading,
            left_undone,
            inventory: recorder.found.clone(),
        };
        match record(&archive, &known, generation) {
            Ok(number) => recorder.found_in = number.or(latest_number),
            Err(error) => run.context.warn(format!(
                "{error}; a rollback cannot return to the node as it was"
            )),
        }
        if let Err(error) = archive.set_under_way(&changed_together(planned)) {
            tracing::debug!("{error}");
        }
        if is_atomic {
            if let Err(error) = recorder.mark_origin(&archive) {
                run.context.warn(error.message);
            }
            // It may not live to say that it has undone itself.
            let changes = planned.changes().map(|it| it.summary.name.clone());
            store_setback(host, run.steps, changes.collect());
        }
        keeping::protect_leaving_images(host, planned).await;
        recorder
    }

    fn mark_origin(&mut self, archive: &Archive<'_>) -> Result<()> {
        let unfinished = archive.way_back()?.filter(|way| way.is_atomic);
        if let Some(way_back) = unfinished
            && let Some(generation) = archive.generation(way_back.generation)?
        {
            self.origin = generation.inventory;
            return Ok(());
        }
        archive.set_way_back(self.found_in.map(|generation| WayBack {
            generation,
            is_atomic: true,
            stacks: None,
        }))
    }

    /// Records what the run has left, if that is news. Unless it `is_settled`, the way back stays
    /// for a later run. `events` are the run's.
    pub async fn end(self, reason: &str, has_failed: bool, is_settled: bool, events: &[Event]) {
        let context = self.context;
        let mut left = inventory::present(&context.snapshot(), &self.found);
        driver::quadlet::add_unrecorded(&mut left, &State::default(), &context.snapshot());
        let generation = Generation {
            heading: self.heading(reason, has_failed),
            left_undone: left_undone(events),
            inventory: left.clone(),
        };
        let archive = Archive(self.host.store.as_ref());
        let result = self
            .store(&archive, generation, is_settled)
            .and_then(|number| {
                archive.trim(|all| retention::kept(all, &context.snapshot().state))?;
                Ok(number)
            });
        let tried = created_revisions(events);
        match result {
            Ok(Some(generation)) => context.emit(Event::Recorded {
                generation,
                previous: self.found_in,
            }),
            Ok(None) if tried.is_empty() => return,
            Ok(None) => {}
            Err(error) => context.warn(format!("{error}; no generation is recorded for this run")),
        }
        let records = self.found.records.values().chain(left.records.values());
        let mut used = tried.clone();
        used.extend(records.map(|record| Rc::clone(&record.revision)));
        keeping::update(self.host, context, &used, &tried).await;
    }

    fn store(
        &self,
        archive: &Archive<'_>,
        generation: Generation,
        is_settled: bool,
    ) -> Result<Option<u32>> {
        let earlier = match self.found_in {
            Some(_) => self.found.clone(),
            None => archive
                .latest()?
                .map(|latest| latest.inventory)
                .unwrap_or_default(),
        };
        let number = record(archive, &earlier, generation)?;
        archive.set_under_way(&BTreeSet::new())?;
        // A daemon that only tidies up after a killed run has not decided against going back.
        let is_tidying = self.context.caller.front_end == FrontEnd::Daemon && number.is_none();
        if is_settled && !is_tidying {
            archive.set_way_back(None)?;
        }
        Ok(number)
    }

    fn heading(&self, reason: &str, failed: bool) -> Heading {
        let caller = &self.context.caller;
        Heading {
            number: 0,
            time: self.host.init.now(),
            front_end: caller.front_end,
            user: caller.author.user.clone(),
            reason: reason.to_owned(),
            message: caller.author.message.clone(),
            failed,
            changes: Vec::new(),
        }
    }
}

/// Stores a generation as the next and gives its number, unless `earlier`, the newest,
/// says the same.
fn record(
    archive: &Archive<'_>,
    earlier: &Inventory,
    mut generation: Generation,
) -> Result<Option<u32>> {
    let Generation {
        heading, inventory, ..
    } = &mut generation;
    heading.changes = inventory::differences(&earlier.records, &inventory.records);
    // A return to an earlier generation must learn that these have not come from a run.
    let has_found_more = !inventory.unknown.is_subset(&earlier.unknown);
    if heading.changes.is_empty() && !has_found_more {
        return Ok(None);
    }
    let last = archive.numbers()?.last().copied();
    if heading.changes.is_empty() && last.is_none() {
        return Ok(None);
    }
    let number = last.map_or(1, |last| last.saturating_add(1));
    heading.number = number;
    let before = archive.previous()?;
    let previous = inventory::previous_revisions(&earlier.records, &before, &inventory.records);
    if previous != before {
        archive.set_previous(previous)?;
    }
    archive.add(&generation)?;
    Ok(Some(number))
}

/// What is applied, with all that only the containers tell of what another program or release made.
async fn as_found(run: &Run<'_>, known: &Inventory, planned: &Forecast) -> Inventory {
    let context = run.context;
    let foreseen = &planned.state;
    let mut found = inventory::present(&context.snapshot(), known);
    for name in found.unknown.clone() {
        let container = context.container(&name);
        if let Some(record) =
            container.and_then(|one| inventory::recognise(&one, run.steps, foreseen))
        {
            found.unknown.remove(&name);
            found.records.insert(record.id(), Rc::new(record));
        }
    }
    driver::quadlet::add_unrecorded(&mut found, foreseen, &context.snapshot());
    for finished in planned.changes() {
        let name = &finished.summary.name;
        if let Some(new) = &finished.summary.revision
            && driver::of(&new.definition).takes_over(new, &finished.summary, &context.snapshot())
            && found.restorable(name).is_none()
        {
            found.unknown.insert(name.clone());
        }
    }
    for record in found.records.values_mut() {
        let is_complete = record.revision.file_environment.is_some() && record.volumes.is_some();
        let container = context.container(record.name());
        let is_there = container.is_some_and(|found| found.id == record.container_id);
        if is_complete || !record.has_unit() || !is_there {
            continue;
        }
        if let Ok(completed) = run
            .performer
            .complete(&Recording::new(&record.revision))
            .await
        {
            let completed = Record {
                revision: completed.revision,
                ..Record::clone(record)
            };
            *record = Rc::new(inventory::with_volumes(completed, &context.snapshot()));
        }
    }
    found
}

/// The revisions that containers were made from, those that were rolled back included.
fn created_revisions(events: &[Event]) -> Vec<Rc<Revision>> {
    let entries = events.iter().filter_map(Event::entry);
    let operations = entries.flat_map(|finished| &finished.operations);
    let made = operations.filter_map(Operation::made_revision);
    made.map(|(revision, _)| Rc::clone(revision)).collect()
}

/// Remembers which updates an operator's run has not kept. `undoing` is what it did after its own `events`.
pub fn note_setback(host: &Host, steps: &[Step], events: &[Event], undoing: &[Event]) {
    let mut names = left_undone(events);
    let undone = undoing.iter().filter_map(Event::entry);
    let undone = undone.filter(|it| it.summary.action == Action::Undo);
    names.extend(undone.map(|it| it.summary.name.clone()));
    store_setback(host, steps, names);
}

fn store_setback(host: &Host, steps: &[Step], names: BTreeSet<String>) {
    let Some(step) = steps.first() else { return };
    let setback = Setback {
        stack: stack_dir(&step.dir).to_owned(),
        time: host.init.now(),
        names,
    };
    if let Err(error) = Archive(host.store.as_ref()).note_setback(setback) {
        tracing::debug!("{error}");
    }
}

/// The services and resources that a run was to change, and has failed or skipped.
fn left_undone(events: &[Event]) -> BTreeSet<String> {
    let mut names = BTreeSet::new();
    for finished in events.iter().filter_map(Event::entry) {
        let summary = &finished.summary;
        let is_undone = !matches!(
            finished.completion,
            Completion::Done | Completion::OnProbation
        );
        if is_undone
            && summary.action != Action::None
            && summary
                .revision
                .as_ref()
                .is_some_and(|it| it.is_restorable())
        {
            names.insert(summary.name.clone());
        }
    }
    names
}

/// The services and resources that a run is to make, replace or remove, if there are several. One alone cannot be
/// left half done.
fn changed_together(planned: &Forecast) -> BTreeSet<String> {
    let summaries = planned.changes().map(|it| &it.summary);
    let lasting = summaries.filter(|it| {
        matches!(it.action, Action::Create | Action::Replace | Action::Remove)
            && it
                .revision
                .as_ref()
                .is_none_or(|revision| revision.is_restorable())
            && it.kind != Some(Kind::Job)
    });
    let names = BTreeSet::from_iter(lasting.map(|it| it.name.clone()));
    if names.len() > 1 {
        names
    } else {
        BTreeSet::new()
    }
}
