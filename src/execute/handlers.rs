//! Runs the handlers that a step's entries have queued.

use std::collections::BTreeSet;

use tokio::sync::Mutex;

use super::event::{Completion, Finished};
use super::run::Run;
use super::turn;
use crate::plan::walk::Ending;
use crate::plan::{Action, Position, Reason, Summary, Trigger};
use crate::spec::definition::Definition;
use crate::spec::entry_id::EntryId;
use crate::spec::step::Step;
use crate::state::{Edit, Notification};

/// Which of the queued handlers a flush runs.
#[derive(Clone, Copy, PartialEq)]
pub enum Flush {
    All,
    /// Only those that a rollback calls for, as after a failure.
    Urgent,
}

/// One step's handlers.
pub struct Handlers<'a> {
    run: &'a Run<'a>,
    step: &'a Step,

    flushing: Mutex<()>,
}

impl<'a> Handlers<'a> {
    /// The handlers of a step that is about to run.
    pub fn new(run: &'a Run<'a>, step: &'a Step) -> Self {
        Self {
            run,
            step,

            flushing: Mutex::new(()),
        }
    }

    /// Runs queued handlers, in order.
    pub async fn flush(&self, which: Flush) -> Ending {
        let _one_at_a_time = self.flushing.lock().await;
        let options = &self.step.options;
        let goes_on = options.force_handlers || options.keep_going || self.run.shows_all;
        let mut changed = false;
        let mut has_failed = false;
        for handler in self.untried() {
            let notification = self.notification(handler);
            let is_called_for = which == Flush::All && (goes_on || !has_failed);
            let heard = self.heard(&notification);
            if heard.is_empty() || !(is_called_for || notification.is_urgent) {
                continue;
            }
            if let Some(reason) = self.run.halt() {
                self.run.leave_undone(&reason);
                break;
            }
            match self.run_handler(handler, heard).await {
                Ending::Succeeded { changed: acted } => changed |= acted,
                Ending::Failed => has_failed = true,
                _ => {}
            }
        }
        if has_failed {
            return Ending::Failed;
        }
        Ending::Succeeded { changed }
    }

    /// Reports the handlers that stay queued.
    pub fn report_pending(&self) {
        for handler in self.untried() {
            let notifiers = self.notification(handler).notifiers;
            if notifiers.is_empty() {
                continue;
            }
            let action = Action::for_kind(handler.kind());
            let reason = Reason::StaysQueued((&notifiers).into());
            let summary = Summary {
                kind: Some(handler.kind()),
                ..Summary::new(&handler.name, &self.step.config_id, action, reason)
            };
            self.run.finish(Finished::new(summary, Completion::Skipped));
        }
    }

    /// The handlers that have not failed in this run, in the order to run them. Healing runs none.
    fn untried(&self) -> impl Iterator<Item = &'a Definition> {
        let step = self.step;
        let all = step.graph.handlers.iter();
        all.map(move |index| &step.definitions[*index])
            .filter(move |_| !step.goal.is_healing())
            .filter(move |handler| {
                !self
                    .run
                    .failed_handlers
                    .borrow()
                    .contains(&EntryId::new(&step.config_id, &handler.name))
            })
    }

    fn notification(&self, handler: &Definition) -> Notification {
        let snapshot = self.run.context.snapshot();
        snapshot
            .state
            .notification(&self.step.config_id, &handler.name)
    }

    /// The notifiers whose changes are over.
    fn heard(&self, notification: &Notification) -> BTreeSet<String> {
        let mut heard = notification.notifiers.clone();
        for EntryId { config_id, name } in self.run.under_way.borrow().iter() {
            if *config_id == notification.config_id {
                heard.remove(name);
            }
        }
        heard
    }

    async fn run_handler(&self, handler: &Definition, heard: BTreeSet<String>) -> Ending {
        let at = Position {
            steps: self.run.steps,
            step: self.step,
            definition: handler,
        };
        let trigger = Trigger::Notified(heard.clone());
        let ending = Box::pin(turn::take(self.run, at, Some(&trigger))).await;
        if matches!(ending, Ending::Succeeded { .. }) {
            let mut notification = self.notification(handler);
            notification.notifiers = &notification.notifiers - &heard;
            notification.is_urgent = false;
            self.run.store(Edit::owe(notification));
        } else {
            let id = EntryId::new(&self.step.config_id, &handler.name);
            self.run.failed_handlers.borrow_mut().insert(id);
        }
        ending
    }
}
