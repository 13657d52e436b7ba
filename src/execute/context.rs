//! What all parts of one run share: who asked, the node as last seen, and the events so far.

use std::cell::{Ref, RefCell, RefMut};
use std::time::Duration;

use tokio::sync::RwLock;

use super::event::{Event, Listener};
use super::interrupt::Interrupt;
use super::slots::Slots;
use crate::host::container::Container;
use crate::observe::Snapshot;
use crate::plan::Action;
use crate::spec::secrets::Secrets;
use crate::state::FrontEnd;

/// What history and generations say of the person behind a run.
#[derive(Clone, Debug, Default)]
pub struct Author {
    pub user: Option<String>,
    /// The text of `--message`.
    pub message: Option<String>,
}

/// Who is asking for a run.
#[derive(Clone)]
pub struct Caller<'a> {
    pub front_end: FrontEnd,
    pub author: Author,
    pub interrupt: Interrupt,
    /// Whether environment values are masked in what containers print.
    pub secrets: Secrets,
    pub listener: &'a dyn Listener,
}

/// The shared part of a run. Entries are futures on one thread, so it needs no mutex, but no borrow
/// may be held across an `await`.
pub struct Context<'a> {
    pub caller: Caller<'a>,
    pub slots: Slots,
    /// A new listing of the whole node would put back in the snapshot what the end of a probation
    /// is changing. So the one takes this to write, and the other to read.
    pub whole_node: RwLock<()>,
    snapshot: RefCell<Snapshot>,
    events: RefCell<Vec<Event>>,
}

impl<'a> Context<'a> {
    /// A run that starts from this snapshot.
    pub fn new(caller: Caller<'a>, snapshot: Snapshot) -> Self {
        Self {
            caller,
            slots: Slots::default(),
            whole_node: RwLock::default(),
            snapshot: RefCell::new(snapshot),
            events: RefCell::default(),
        }
    }

    /// Does work that a signal must not cut short, in a context that never hears of one.
    pub async fn despite_signal<T>(&self, work: impl AsyncFnOnce(&Context<'a>) -> T) -> T {
        let caller = Caller {
            interrupt: Interrupt::default(),
            ..self.caller.clone()
        };
        let inner = Self::new(caller, self.snapshot().clone());
        let result = work(&inner).await;
        self.events.borrow_mut().extend(inner.take_events());
        self.snapshot.replace(inner.snapshot.into_inner());
        result
    }

    /// The node, as the run's own changes have left it.
    pub fn snapshot(&self) -> Ref<'_, Snapshot> {
        self.snapshot.borrow()
    }

    /// The same, to note a change in.
    pub fn snapshot_mut(&self) -> RefMut<'_, Snapshot> {
        self.snapshot.borrow_mut()
    }

    /// The container that has this name.
    pub fn container(&self, name: &str) -> Option<Container> {
        let snapshot = self.snapshot();
        snapshot
            .containers
            .get(name)
            .or(snapshot.helpers.get(name))
            .cloned()
    }

    /// Tells the listener, and keeps the event for the report.
    pub fn emit(&self, event: Event) {
        self.caller.listener.hear(&event);
        self.events.borrow_mut().push(event);
    }

    /// Shows work as under way until the result is dropped.
    pub fn show(&self, name: &str, action: Action) -> Shown<'_> {
        let name = name.to_owned();
        let listener = self.caller.listener;
        listener.hear(&Event::Began {
            name: name.clone(),
            action,
        });
        Shown {
            listener,
            end: Event::Ended { name, action },
        }
    }

    /// Shows a probation as under way until the result is dropped.
    pub fn show_probation(&self, name: &str, length: Duration) -> Shown<'_> {
        let listener = self.caller.listener;
        let event = |length| Event::Probation {
            name: name.to_owned(),
            length,
        };
        listener.hear(&event(Some(length)));
        Shown {
            listener,
            end: event(None),
        }
    }

    /// Explains a wait.
    pub fn progress(&self, note: String) {
        self.emit(Event::Progress(note));
    }

    /// Adds a warning to the report.
    pub fn warn(&self, warning: String) {
        self.emit(Event::Warning(warning));
    }

    /// Fails the run for a reason that belongs to no one entry.
    pub fn error(&self, error: String) {
        self.emit(Event::Error(error));
    }

    /// The events so far, which it then forgets.
    pub fn take_events(&self) -> Vec<Event> {
        self.events.take()
    }
}

/// Work that the listener has been told of. Dropping this tells it that the work is over.
pub struct Shown<'a> {
    listener: &'a dyn Listener,
    end: Event,
}

impl Drop for Shown<'_> {
    fn drop(&mut self) {
        self.listener.hear(&self.end);
    }
}
