//! Notifications and the handlers that they queue. A notification is on disk from before its cause until its handler
//! has succeeded, so neither a failure nor a kill loses it.

use std::cell::RefCell;
use std::collections::BTreeSet;

use tokio::sync::Mutex;

use super::run::Run;
use super::task::Task;
use crate::host::Result;
use crate::model::record::Notification;
use crate::model::report::{Action, Entry, Verdict};
use crate::plan::describe::notified_by;
use crate::plan::walk::Ending;
use crate::spec::definition::Definition;
use crate::spec::step::{Mode, Step};

pub struct Handlers<'a> {
    run: &'a Run<'a>,
    step: &'a Step,
    /// Notifiers whose change is still under way. A flush leaves their notifications for the next.
    in_flight: RefCell<BTreeSet<String>>,
    /// A handler that has failed is not tried again in the same run.
    failed: RefCell<BTreeSet<String>>,
    flushing: Mutex<()>,
}

/// The handlers that an entry newly queued.
pub struct Notice(Vec<String>);

impl<'a> Handlers<'a> {
    pub fn new(run: &'a Run<'a>, step: &'a Step) -> Self {
        Self {
            run,
            step,
            in_flight: RefCell::default(),
            failed: RefCell::default(),
            flushing: Mutex::new(()),
        }
    }

    fn all(&self) -> impl Iterator<Item = &'a Definition> {
        let step = self.step;
        step.graph
            .handlers
            .iter()
            .map(move |index| &step.definitions[*index])
            .filter(move |_| step.mode != Mode::Heal)
    }

    fn notifiers(&self, handler: &Definition) -> BTreeSet<String> {
        self.run.see(|snapshot| {
            snapshot
                .state
                .notifiers(&self.step.config_id, &handler.name)
        })
    }

    pub fn notify(&self, task: &Task<'_>) -> Result<Notice> {
        let notice = queue(task)?;
        self.in_flight.borrow_mut().insert(task.name().to_owned());
        Ok(notice)
    }

    pub fn settle(&self, task: &Task<'_>, notice: Notice, change_stands: bool) {
        self.in_flight.borrow_mut().remove(task.name());
        if !change_stands {
            notice.withdraw(task);
        }
    }

    pub async fn flush(&self) -> Ending {
        let _turn = self.flushing.lock().await;
        let (mut changed, mut has_failed) = (false, false);
        for handler in self
            .all()
            .filter(|handler| !self.failed.borrow().contains(&handler.name))
        {
            let heard: BTreeSet<String> = self
                .notifiers(handler)
                .difference(&self.in_flight.borrow())
                .cloned()
                .collect();
            let goes_on =
                !has_failed || self.step.options.force_handlers || self.step.options.keep_going;
            if heard.is_empty() || !goes_on {
                continue;
            }
            if self.run.request.interrupt.is_requested() {
                self.run.cut_short();
                break;
            }
            match Box::pin(Task::take_turn(
                self.run,
                self.step,
                handler,
                Some(&notified_by(&heard)),
                self,
            ))
            .await
            {
                Ending::Succeeded { changed: acted } => {
                    changed |= acted;
                    self.run.tolerate(store(
                        self.run,
                        Notification::new(self.step, handler, &self.notifiers(handler) - &heard),
                    ));
                }
                _ => {
                    has_failed = true;
                    self.failed.borrow_mut().insert(handler.name.clone());
                }
            }
        }
        if has_failed {
            Ending::Failed
        } else {
            Ending::Succeeded { changed }
        }
    }

    pub fn report_pending(&self) {
        for handler in self
            .all()
            .filter(|handler| !self.failed.borrow().contains(&handler.name))
        {
            let notifiers = self.notifiers(handler);
            if !notifiers.is_empty() {
                let reason = format!(
                    "{}; it stays queued for the next run",
                    notified_by(&notifiers)
                );
                let entry = Entry::new(
                    &handler.name,
                    &self.step.config_id,
                    Action::for_kind(handler.kind()),
                    reason,
                );
                self.run.finish(Entry {
                    kind: Some(handler.kind()),
                    result: Verdict::Skipped,
                    ..entry
                });
            }
        }
    }
}

/// Fails if a notification cannot be saved: the change must not happen without it.
pub fn queue(task: &Task<'_>) -> Result<Notice> {
    let mut queued = Vec::new();
    for handler in task.decision.handlers(task.step, task.definition) {
        let mut notifiers = task.run.see(|snapshot| {
            snapshot
                .state
                .notifiers(&task.step.config_id, &handler.name)
        });
        if notifiers.insert(task.name().to_owned()) {
            store(task.run, Notification::new(task.step, handler, notifiers))?;
            queued.push(handler.name.clone());
        }
    }
    Ok(Notice(queued))
}

impl Notice {
    pub fn withdraw(self, task: &Task<'_>) {
        for handler in self.0.iter().filter_map(|name| task.step.definition(name)) {
            let mut notifiers = task.run.see(|snapshot| {
                snapshot
                    .state
                    .notifiers(&task.step.config_id, &handler.name)
            });
            notifiers.remove(task.name());
            task.run.tolerate(store(
                task.run,
                Notification::new(task.step, handler, notifiers),
            ));
        }
    }

    /// Stands for the notifications of a change that an earlier run began.
    pub fn of_earlier_run(task: &Task<'_>) -> Self {
        Self(
            task.step
                .handlers_notified_by(task.definition)
                .map(|handler| handler.name.clone())
                .collect(),
        )
    }
}

pub fn store(run: &Run<'_>, notification: Notification) -> Result<()> {
    match notification.notifiers.is_empty() {
        true => run.node.store.delete(&notification)?,
        false => run.node.store.save(&notification)?,
    }
    run.edit(|snapshot| snapshot.state.set_notification(notification));
    Ok(())
}
