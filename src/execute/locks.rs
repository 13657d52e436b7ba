//! The locks that keep runs apart.
//!
//! Runs that apply files queue on one lock. Beside that, whoever changes a name's container, unit
//! or records holds that name's lock, and lets go of it while only waiting. So a long job keeps
//! nobody from healing or restarting something else.

use std::collections::BTreeSet;

use super::context::{Caller, Context};
use super::event::Event;
use super::performer::Performer;
use crate::host::store::{Attempt, Lock, LockName, Store};
use crate::host::{Error, Poll, Result};

/// Waits for the lock of runs that apply files. The flag says whether another run held it
/// meanwhile.
pub async fn lock_run(
    store: &dyn Store,
    purpose: &str,
    caller: &Caller<'_>,
) -> Result<(Lock, bool)> {
    wait_for(store, &LockName::Run, "the node lock", purpose, caller).await
}

/// Returns once every change to an entry that is under way now has ended.
pub async fn await_entries(store: &dyn Store, purpose: &str, caller: &Caller<'_>) -> Result<()> {
    for name in store.writer().entry_locks()? {
        let lock = LockName::Entry(name.clone());
        wait_for(store, &lock, &name, purpose, caller).await?;
    }
    Ok(())
}

async fn wait_for(
    store: &dyn Store,
    name: &LockName,
    what: &str,
    purpose: &str,
    caller: &Caller<'_>,
) -> Result<(Lock, bool)> {
    let purpose = format!("{purpose} from {}", caller.front_end);
    let mut poll = Poll::default();
    let mut has_waited = false;
    loop {
        let holder = match store.writer().try_lock(name, &purpose)? {
            Attempt::Taken(lock) => return Ok((lock, has_waited)),
            Attempt::Busy { holder } => holder,
        };
        if !has_waited {
            caller.listener.hear(&waiting(what, &holder));
            has_waited = true;
        }
        if caller.interrupt.unless(poll.pause()).await.is_none() {
            return Err(Error::new(format!("interrupted while waiting for {what}")));
        }
    }
}

fn waiting(what: &str, holder: &str) -> Event {
    Event::Progress(format!("waiting for {what}, held by {holder}"))
}

/// The entries' locks of one turn. They are taken all at once or not at all, so that two turns can
/// never wait for each other.
pub struct EntryLocks<'a> {
    context: &'a Context<'a>,
    performer: &'a dyn Performer,
    purpose: String,
    names: BTreeSet<String>,
    held: Vec<Lock>,
}

impl<'a> EntryLocks<'a> {
    /// No locks yet, for the turn of the entry with this name.
    pub fn new(context: &'a Context<'a>, performer: &'a dyn Performer, name: &str) -> Self {
        Self {
            context,
            performer,
            purpose: format!("a change to {name} from {}", context.caller.front_end),
            names: BTreeSet::new(),
            held: Vec::new(),
        }
    }

    /// The names that it is for.
    pub fn names(&self) -> Vec<String> {
        self.names.iter().cloned().collect()
    }

    /// Adds names, and says whether any is new. If so, no lock is held until they are all taken.
    pub fn widen(&mut self, names: BTreeSet<String>) -> bool {
        if names.is_subset(&self.names) {
            return false;
        }
        self.names.extend(names);
        self.release();
        true
    }

    /// Takes the locks if they are all free. Otherwise it tells of one that is not.
    pub fn try_take(&mut self) -> Result<Option<Event>> {
        if !self.held.is_empty() {
            return Ok(None);
        }
        let mut held = Vec::new();
        for name in &self.names {
            match self.performer.try_lock(name, &self.purpose)? {
                Attempt::Taken(lock) => held.push(lock),
                Attempt::Busy { holder } => return Ok(Some(waiting(name, &holder))),
            }
        }
        self.held = held;
        Ok(None)
    }

    /// Waits until it has the locks.
    pub async fn take(&mut self) -> Result<()> {
        let Some(waiting) = self.try_take()? else {
            return Ok(());
        };
        self.context.emit(waiting);
        let _blockage = self.context.slots.block();
        let mut poll = Poll::default();
        while self.try_take()?.is_some() {
            poll.pause().await;
        }
        Ok(())
    }

    /// Lets go of them for now.
    pub fn release(&mut self) {
        self.held.clear();
    }
}
