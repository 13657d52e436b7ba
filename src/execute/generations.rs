//! Records a generation before and after a run. No run fails for lack of one.

use std::collections::BTreeSet;
use std::path::Path;
use std::rc::Rc;

use super::context::Context;
use super::event::{Completion, Event};
use super::forecast::Forecast;
use super::keeping;
use super::run::Run;
use crate::host::{Host, Result};
use crate::plan::operation::{Operation, Recording};
use crate::plan::rollback::{behind_rotations, retention};
use crate::plan::{Action, Reason, driver, inventory};
use crate::spec::revision::Revision;
use crate::spec::settings::Kind;
use crate::spec::step::stack_dir;
use crate::state::archive::Archive;
use crate::state::generation::{
    AS_FOUND, Generation, Heading, Inventory, Rename, Setback, UnderWay, WayBack, is_rollback,
};
use crate::state::{FrontEnd, Record, State, directory};

/// A run that may change revisions, from its beginning to its end.
pub struct Recorder<'a> {
    host: &'a Host,
    context: &'a Context<'a>,
    /// What was asked for.
    reason: String,
    /// The node as the run found it.
    found: Inventory,
    /// The generation that says so. An empty node has none, and nor has a full disk.
    pub found_in: Option<u32>,
    /// The entries that a killed run has left behind their files there.
    lagging: BTreeSet<String>,
    /// Those of them that lack only a rotated secret, which they may get without a turn in this run.
    behind: BTreeSet<String>,
    /// What an atomic run returns to: that, or where an unfinished one began.
    pub origin: Inventory,
}

impl<'a> Recorder<'a> {
    /// Makes sure that the node as it is can be returned to, before the run changes it as planned.
    pub async fn begin(
        host: &'a Host,
        run: &Run<'a>,
        planned: &Forecast,
        reason: &str,
        mut renames: Vec<Rename>,
    ) -> Self {
        let archive = Archive(host.store.as_ref());
        // A change that needs the reserve says so itself.
        let _ = directory::keep_reserve(host.store.as_ref());
        let latest = archive.latest().unwrap_or_default();
        let latest_number = latest.as_ref().map(|latest| latest.heading.number);
        let lagging = latest
            .as_ref()
            .filter(|it| it.is_left_by_killed_run())
            .map(|it| it.left_undone.clone());
        let known = latest.map(|latest| latest.inventory).unwrap_or_default();
        let found = as_found(run, &known, planned).await;
        let mut recorder = Self {
            host,
            context: run.context,
            reason: reason.to_owned(),
            origin: found.clone(),
            found,
            found_in: None,
            lagging: BTreeSet::new(),
            behind: BTreeSet::new(),
        };

        let mut generation = recorder.as_found_generation(run, &known);
        recorder.behind =
            &behind_rotations(&known, &run.context.snapshot()) - &generation.left_undone;
        generation.left_undone.extend(recorder.behind.clone());
        let left_undone = generation.left_undone.clone();
        match record(&archive, &known, generation) {
            Ok(None) => {
                (recorder.found_in, recorder.lagging) = (latest_number, lagging.unwrap_or_default())
            }
            Ok(number) => (recorder.found_in, recorder.lagging) = (number, left_undone),
            Err(error) => run.context.warn(format!(
                "{error}; a rollback cannot return to the node as it was"
            )),
        }
        let names = lasting_changes(planned);
        renames.retain(|it| names.contains(&it.old.name));
        // One change alone cannot be left half done.
        let is_divisible = names.len() > 1 || !renames.is_empty();
        let under_way = (is_divisible || is_rollback(reason)).then(|| UnderWay {
            reason: reason.to_owned(),
            names,
            renames,
            moving_in: BTreeSet::new(),
        });
        if let Err(error) = archive.set_under_way(under_way) {
            tracing::debug!("{error}");
        }
        keeping::protect_leaving_images(host, planned).await;
        recorder
    }

    /// The node as the run has found it, with what a killed run has left undone since it was `known`.
    fn as_found_generation(&self, run: &Run<'_>, known: &Inventory) -> Generation {
        let archive = Archive(self.host.store.as_ref());
        let killed = archive.under_way().unwrap_or_default();
        let mut left_undone =
            killed.unreached(&inventory::differences(&known.records, &self.found.records));
        left_undone.extend(run.undone_by_recovery.borrow().iter().cloned());
        let failed = archive.owed_undo().into_iter().flat_map(|it| it.failed);
        left_undone.extend(failed.map(|it| it.name));
        // What a killed rollback has left behind is rejected all the same.
        let has_returned = is_rollback(&killed.reason) && left_undone.is_empty();
        let reason = if has_returned {
            &killed.reason
        } else {
            AS_FOUND
        };
        Generation {
            heading: Heading {
                user: None,
                message: None,
                ..self.heading(reason, false)
            },
            left_undone,
            inventory: self.found.clone(),
        }
    }

    /// Stores where the run returns to if it fails.
    pub fn make_atomic(&mut self, step_dir: &Path, planned: &Forecast) {
        if let Err(error) = self.mark_origin(&Archive(self.host.store.as_ref())) {
            self.context.warn(error.message);
        }
        // It may not live to say that it has undone itself.
        let changes = planned.changes().map(|it| it.summary.name.clone());
        store_setback(self.host, step_dir, changes.collect());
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
    /// for a later run. `events` are the run's, and `undoing` is what it did after those.
    pub async fn end(
        self,
        has_failed: bool,
        is_settled: bool,
        events: &[Event],
        undoing: &[Event],
    ) {
        let context = self.context;
        let mut left = inventory::present(&context.snapshot(), &self.found);
        driver::quadlet::add_unrecorded(&mut left, &State::default(), &context.snapshot());
        let generation = Generation {
            heading: self.heading(&self.reason, has_failed),
            left_undone: &left_undone(events, &self.lagging - &self.behind) | &taken_back(undoing),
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
        // The daemon has changed only what a rollback holds, as when it takes half a rotation back.
        let is_only_held = {
            let state = &self.context.snapshot().state;
            let changes = inventory::differences(&earlier.records, &generation.inventory.records);
            changes.iter().all(|it| {
                state
                    .holds
                    .get(&it.name)
                    .is_some_and(|holds| !holds.is_empty())
            })
        };
        let recorded = record(archive, &earlier, generation);
        // A signal has left its first replacement to the next run, which must know what else was to follow that.
        let is_handed_on = matches!(recorded, Ok(None))
            && self.context.caller.interrupt.is_requested()
            && !self.context.snapshot().state.transactions.is_empty();
        if !is_handed_on {
            archive.set_under_way(None)?;
        }
        let number = recorded?;
        if is_settled && !(is_only_held && is_tidying(self.context)) {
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

/// Whether it is the daemon that runs, and keeps some entry from its file. Then it has only tidied up after a
/// killed run, and has not decided against going back.
pub fn is_tidying(context: &Context<'_>) -> bool {
    let state = &context.snapshot().state;
    context.caller.front_end == FrontEnd::Daemon
        && state
            .all_records()
            .any(|it| state.holds_named(it.name()).rejected.is_some())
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
pub fn note_setback(host: &Host, step_dir: &Path, events: &[Event], undoing: &[Event]) {
    store_setback(
        host,
        step_dir,
        &left_undone(events, BTreeSet::new()) | &taken_back(undoing),
    );
}

fn taken_back(undoing: &[Event]) -> BTreeSet<String> {
    let summaries = undoing
        .iter()
        .filter_map(Event::entry)
        .map(|it| &it.summary);
    summaries
        .filter(|it| it.action == Action::Undo)
        .map(|it| it.name.clone())
        .collect()
}

pub(super) fn store_setback(host: &Host, step_dir: &Path, names: BTreeSet<String>) {
    let setback = Setback {
        stack: stack_dir(step_dir).to_owned(),
        time: host.init.now(),
        names,
    };
    if let Err(error) = Archive(host.store.as_ref()).note_setback(setback) {
        tracing::debug!("{error}");
    }
}

/// The services and resources that a run was to change, and has failed or skipped. With them come those that a killed run
/// has left `lagging`, unless this one has brought them up to date.
fn left_undone(events: &[Event], mut lagging: BTreeSet<String>) -> BTreeSet<String> {
    let mut names = BTreeSet::new();
    for finished in events.iter().filter_map(Event::entry) {
        let summary = &finished.summary;
        let is_done = matches!(
            finished.completion,
            Completion::Done | Completion::OnProbation
        );
        let is_lasting = summary
            .revision
            .as_ref()
            .is_some_and(|it| it.is_restorable());
        if summary.reason == Reason::ReplacementUndone {
            lagging.insert(summary.name.clone());
        } else if !is_done && is_lasting && summary.action != Action::None {
            names.insert(summary.name.clone());
        } else if !matches!(summary.reason, Reason::Held(_)) && summary.kind != Some(Kind::Volume) {
            lagging.remove(&summary.name);
        }
    }
    &names | &lagging
}

/// The services and resources that a run is to make, replace or remove.
fn lasting_changes(planned: &Forecast) -> BTreeSet<String> {
    let summaries = planned.changes().map(|it| &it.summary);
    let lasting = summaries.filter(|it| {
        matches!(it.action, Action::Create | Action::Replace | Action::Remove)
            && it
                .revision
                .as_ref()
                .is_none_or(|revision| revision.is_restorable())
            && it.kind != Some(Kind::Job)
    });
    lasting.map(|it| it.name.clone()).collect()
}
