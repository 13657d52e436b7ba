//! One run: how its entries have fared, and how it performs one operation.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use chrono::{DateTime, Utc};

use super::context::Context;
use super::event::{Completion, Event, Finished};
use super::failure::Failure;
use super::keeper::Keeper;
use super::performer::Performer;
use super::probations::Probations;
use crate::plan::operation::{
    ContainerOperation, Note, Operation, Operations, QuadletOperation, UnitOperation,
};
use crate::plan::{Action, Cause, Reason, records, replacement};
use crate::spec::entry_id::EntryId;
use crate::spec::step::Step;
use crate::state::{Edit, FrontEnd, Item, OwedStarts};

/// A run in progress.
pub struct Run<'a> {
    pub context: &'a Context<'a>,
    pub performer: &'a dyn Performer,
    pub steps: &'a [Step],
    /// Whether to go on after a failure whatever the options say, as check mode does.
    pub shows_all: bool,
    /// Whether it takes back what a failed atomic run has changed, and is reported as a part of
    /// that.
    pub is_undoing: bool,
    /// The entries that were dealt with before their turns, by a recovery or along with another.
    pub settled: RefCell<BTreeMap<String, Settled>>,
    /// The entries whose interrupted updates it has rolled back.
    pub undone_by_recovery: RefCell<BTreeSet<String>>,
    /// The entries whose changes are under way. A flush leaves their notices for the next.
    pub under_way: RefCell<BTreeSet<EntryId>>,
    /// A handler that has failed is not tried again in the same run.
    pub failed_handlers: RefCell<BTreeSet<EntryId>>,
    pub probations: Probations,
    /// Set for a run that takes the snapshots which its entries ask for.
    pub keeper: Option<Keeper<'a>>,
    /// The services that it has stopped for jobs, or has found so.
    pub stood_aside: RefCell<BTreeSet<String>>,
    /// The node's time when it began.
    pub began: DateTime<Utc>,
    /// The entries whose updates have gone back, and were then rescued.
    pub gone_back: RefCell<Vec<String>>,
    /// The latest word on each entry.
    latest: RefCell<BTreeMap<EntryId, Rc<Finished>>>,
    /// How many failures stand, of entries and otherwise.
    failures: Cell<usize>,
    /// How many of those are of other stacks' interrupted updates.
    pub others_failures: Cell<usize>,
    changes: Cell<usize>,
    is_cut_short: Cell<bool>,
}

/// What became of an entry before its turn.
pub enum Settled {
    /// That has been reported.
    Done { changed: bool },
    /// That has been reported.
    Failed,
    /// That has yet to be reported, as the entry's own failure.
    FailedUnreported(Completion, Failure),
}

/// What one turn has done so far.
#[derive(Default)]
pub struct Trace {
    pub operations: Vec<Operation>,
    /// Whether a user could notice any of it.
    pub has_changed: bool,
    pub exit_code: Option<i32>,
    /// Why each dependant failed at its latest start. A rollback may yet bring it back.
    unstarted: BTreeMap<String, String>,
    /// Whether a stop must leave the dependants up, because their starts could not be stored.
    spares_dependants: bool,
}

impl<'a> Run<'a> {
    /// A run of these steps that has done nothing yet.
    pub fn new(context: &'a Context<'a>, performer: &'a dyn Performer, steps: &'a [Step]) -> Self {
        Self {
            context,
            performer,
            steps,
            shows_all: false,
            is_undoing: false,
            settled: RefCell::default(),
            undone_by_recovery: RefCell::default(),
            under_way: RefCell::default(),
            failed_handlers: RefCell::default(),
            probations: Probations::default(),
            keeper: None,
            stood_aside: RefCell::default(),
            began: context.snapshot().now,
            gone_back: RefCell::default(),
            latest: RefCell::default(),
            failures: Cell::new(0),
            others_failures: Cell::new(0),
            changes: Cell::new(0),
            is_cut_short: Cell::new(false),
        }
    }

    /// Why the run starts nothing more, if that is so.
    pub fn halt(&self) -> Option<Reason> {
        let caller = &self.context.caller;
        if caller.interrupt.is_requested() {
            return Some(Reason::Interrupted);
        }
        let is_daemon = caller.front_end == FrontEnd::Daemon;
        (is_daemon && self.context.snapshot().state.paused).then_some(Reason::DaemonPaused)
    }

    /// How many turns have changed the node.
    pub fn changes(&self) -> usize {
        self.changes.get()
    }

    /// Counts a change that is not reported, such as an attempt that is tried again.
    pub fn count_change(&self) {
        self.changes.set(self.changes.get() + 1);
    }

    /// Whether some failure stands.
    pub fn has_failed(&self) -> bool {
        self.failures.get() > 0
    }

    /// Whether an entry has failed as it would again.
    pub fn has_lasting_failure(&self) -> bool {
        let latest = self.latest.borrow();
        let mut failures = latest.values().filter_map(|it| it.failure.as_ref());
        failures.any(|it| matches!(it.cause, Cause::Itself | Cause::Refused))
    }

    /// Whether some failure keeps the rest from being done. A rollback goes on past an entry that it
    /// does not change, which may be broken for its own reasons, or by the very update.
    pub fn is_obstructed(&self) -> bool {
        if !self.has_failed() {
            return false;
        }
        let mut bystanders = self.others_failures.get();
        for step in self.steps {
            for name in &step.names {
                let latest = self.latest(&EntryId::new(&step.config_id, name));
                if step.is_bystander(name) && latest.is_some_and(|latest| latest.has_failed()) {
                    bystanders += 1;
                }
            }
        }
        self.failures.get() > bystanders
    }

    /// Fails the run for a reason that belongs to no one entry.
    pub fn fail(&self, error: String) {
        self.failures.set(self.failures.get() + 1);
        self.context.error(error);
    }

    /// Fails the run for each dependant that a turn has left down.
    pub fn report_dependants(&self, trace: &Trace) {
        for message in trace.unstarted.values() {
            self.fail(format!("a dependant did not come back: {message}"));
        }
    }

    /// Fails the run if it is a signal that leaves work undone.
    pub fn leave_undone(&self, why: &Reason) {
        if *why == Reason::Interrupted && !self.is_cut_short.replace(true) {
            self.fail("the run was interrupted; run it again to finish".to_owned());
        }
    }

    /// The latest word on an entry.
    pub fn latest(&self, key: &EntryId) -> Option<Rc<Finished>> {
        self.latest.borrow().get(key).cloned()
    }

    /// Reports an entry.
    pub fn finish(&self, finished: Finished) {
        let finished = self.count(finished);
        // What an undo only looks at must not hide what the run itself has said of it.
        if !self.is_undoing
            || finished.summary.action == Action::Undo
            || finished.completion == Completion::Skipped
        {
            self.context.emit(Event::Finished(finished));
        }
    }

    /// Reports an entry in place of what was last said of it.
    pub fn revise(&self, finished: Finished) {
        let earlier = self.latest(&finished.summary.id());
        if earlier.is_some_and(|earlier| earlier.has_failed()) {
            self.failures.set(self.failures.get() - 1);
        }
        let finished = self.count(finished);
        self.context.emit(Event::Revised(finished));
    }

    fn count(&self, mut finished: Finished) -> Rc<Finished> {
        if self.is_undoing && (finished.changed || finished.has_failed()) {
            finished.summary.action = Action::Undo;
        }
        if finished.has_failed() {
            self.failures.set(self.failures.get() + 1);
        }
        if finished.changed {
            self.count_change();
        }
        let is_news = finished.changed || finished.has_failed();
        if is_news
            && !matches!(
                finished.completion,
                Completion::Rescued | Completion::OnProbation
            )
        {
            self.performer.remember(&finished);
        }
        let finished = Rc::new(finished);
        let mut latest = self.latest.borrow_mut();
        latest.insert(finished.summary.id(), Rc::clone(&finished));
        finished
    }

    /// Stores an edit that no entry's success depends on.
    pub fn store(&self, edit: Edit) {
        if let Err(failure) = self.performer.store(edit, false) {
            self.context.warn(failure.message);
        }
    }

    /// Drops what `status` says of an entry's failure, once the version that failed has gone.
    pub fn forget_incident(&self, name: &str) {
        let stored = Vec::from_iter(
            self.context
                .snapshot()
                .state
                .incidents
                .values()
                .filter(|it| it.name == name)
                .cloned(),
        );
        for incident in stored {
            self.store(Edit::Delete(Item::Incident(incident)));
        }
    }

    /// Performs operations in order, until one fails.
    pub async fn perform_all(&self, all: Operations, trace: &mut Trace) -> Result<(), Failure> {
        for operation in all.0 {
            self.perform(operation, trace).await?;
        }
        Ok(())
    }

    /// Performs every operation whatever fails, and gives the first failure.
    pub async fn try_all(&self, all: Operations, trace: &mut Trace) -> Result<(), Failure> {
        let mut first = Ok(());
        for operation in all.0 {
            let result = self.perform(operation, trace).await;
            first = first.and(result);
        }
        first
    }

    /// Performs one operation.
    pub async fn perform(&self, operation: Operation, trace: &mut Trace) -> Result<(), Failure> {
        let operation = match operation {
            Operation::Unit(UnitOperation::Stop(unit)) if trace.spares_dependants => {
                UnitOperation::StopAlone(unit).into()
            }
            Operation::Quadlet(QuadletOperation::Stop { runner, .. })
                if trace.spares_dependants =>
            {
                QuadletOperation::Stop {
                    runner,
                    is_alone: true,
                }
                .into()
            }
            other => other,
        };
        trace.has_changed |= operation.is_noticeable();
        trace.operations.push(operation.clone());
        match &operation {
            Operation::Container(change) => {
                self.performer.change_container(change).await?;
                if let ContainerOperation::Create(creation) = change {
                    trace.has_changed |= creation.name == creation.revision.name();
                }
                Ok(())
            }
            Operation::Unit(change) => self.change_unit(change, trace).await,
            Operation::Resource(change) => {
                self.performer.change_resource(change).await?;
                trace.has_changed = true;
                Ok(())
            }
            Operation::Quadlet(change) => {
                self.performer.change_quadlet(change).await?;
                match (change, self.halt()) {
                    (QuadletOperation::AwaitWave { may_give_up: true }, Some(why)) => {
                        Err(Failure::new(
                            Cause::Stopped,
                            format!("it was not restarted, because {why}"),
                        ))
                    }
                    _ => Ok(()),
                }
            }
            Operation::Discard(leftover) => self.performer.discard(leftover).await,
            Operation::Wait(wait) => {
                let exit_code = self.performer.wait(wait).await?;
                trace.exit_code = exit_code.or(trace.exit_code);
                Ok(())
            }
            Operation::Note(note) => self.note(note, trace).await,
        }
    }

    async fn change_unit(&self, change: &UnitOperation, trace: &mut Trace) -> Result<(), Failure> {
        if let UnitOperation::StartDependant(unit) = change {
            trace.unstarted.remove(unit);
        }
        let Err(failure) = self.performer.change_unit(change).await else {
            return Ok(());
        };
        if failure.cause != Cause::Itself {
            return Err(failure);
        }
        // A dependant's own failure says nothing of this entry, and waiting would not mend it.
        let message = &failure.message;
        match change {
            UnitOperation::StartDependant(unit) => {
                trace.unstarted.insert(unit.clone(), message.clone());
            }
            UnitOperation::TryStart(_) => {
                let warning = format!("a service that was failing before still does: {message}");
                self.context.warn(warning);
            }
            _ => return Err(failure),
        }
        Ok(())
    }

    async fn note(&self, note: &Note, trace: &mut Trace) -> Result<(), Failure> {
        let context = self.context;
        let edits = match note {
            Note::Edit(edit) => vec![Edit::clone(edit)],
            Note::Record(recording) => {
                let recording = self.performer.complete(recording).await?;
                records::edits(&recording, &context.snapshot())
            }
            Note::StartOwed { name, is_owed } => {
                Vec::from_iter(records::start_owed(name, *is_owed, &context.snapshot()))
            }
            Note::Notify(notice) => vec![records::notify(notice, false)],
            Note::Insist(notice) => vec![records::notify(notice, true)],
            Note::Withdraw(notice) => vec![records::withdraw(notice, &context.snapshot())],
            Note::Dependants { name, unit } => {
                let units = self.performer.running_dependants(unit).await?;
                let owed = self.owe_starts(name, units);
                let is_lost = |edit| self.performer.store(edit, true).is_err();
                trace.spares_dependants = owed.is_some_and(is_lost);
                Vec::new()
            }
            Note::StandAside { name, unit } => {
                let mut units = self.performer.running_dependants(unit).await?;
                units.insert(0, unit.clone());
                self.stood_aside.borrow_mut().insert(name.clone());
                Vec::from_iter(self.owe_starts(name, units))
            }
            Note::StartDependants(name) => self.start_owed(name, trace).await?,
            Note::WarnOfDependants { name, unit } => {
                for dependant in self.performer.running_dependants(unit).await? {
                    context.warn(format!("{dependant} is part of {name}, and stops with it"));
                }
                Vec::new()
            }
        };
        let is_required = match note {
            Note::Notify(_) | Note::StandAside { .. } => true,
            Note::Record(recording) => recording.is_required,
            _ => false,
        };
        for edit in edits {
            self.performer.store(edit, is_required)?;
        }
        Ok(())
    }

    fn owe_starts(&self, name: &str, units: Vec<String>) -> Option<Edit> {
        if units.is_empty() {
            return None;
        }
        let earlier = self.context.snapshot().state.owed_starts.get(name).cloned();
        let mut owed = earlier.unwrap_or_else(|| OwedStarts {
            name: name.to_owned(),
            units: Vec::new(),
        });
        owed.add(units);
        Some(Edit::Save(Item::OwedStarts(owed)))
    }

    async fn start_owed(&self, name: &str, trace: &mut Trace) -> Result<Vec<Edit>, Failure> {
        let owed = self.context.snapshot().state.owed_starts.get(name).cloned();
        let Some(owed) = owed else {
            return Ok(Vec::new());
        };
        let starts = replacement::start_dependants(&owed.units, &self.context.snapshot());
        Box::pin(self.try_all(starts, trace)).await?;
        let snapshot = self.context.snapshot();
        let mut edits = Vec::new();
        // Its own record goes on owing it that start, or it would pass for stopped by an operator.
        if trace
            .unstarted
            .keys()
            .any(|unit| snapshot.state.is_standing_aside(unit) && owed.units.first() == Some(unit))
        {
            edits.extend(records::start_owed(name, true, &snapshot));
        }
        edits.push(Edit::Delete(Item::OwedStarts(owed)));
        Ok(edits)
    }
}
