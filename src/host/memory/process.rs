//! One run of this program on the node in memory, and the faults that can strike it.

use std::cell::{Cell, RefCell, RefMut};
use std::future::pending;
use std::rc::Rc;
use std::time::Duration;

use tokio::sync::watch;

use super::world::{Action, Call, World};
use crate::host::{Error, ErrorKind, Host, Result};
use crate::spec::realm::Realm;

/// What can go wrong at a call that changes something.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fault {
    /// The process dies, and the call has no effect.
    KillBefore,
    /// The call takes effect, and the process dies.
    KillAfter,
    /// As `KillAfter`, but Podman finishes a create only after this long, or as soon as something
    /// else wants the name.
    KillDuring(Duration),
    /// The call fails, and has no effect.
    Fail(ErrorKind),
    /// The call takes effect, and fails as `ErrorKind::Transient`.
    LoseAnswer,
}

/// A process on a node. Its clones are the same process.
///
/// Once it is dead, its asynchronous calls never return, its other changes fail, and its locks are
/// free. So a test runs it in a `select!` with `killed`.
#[derive(Clone)]
pub struct Process(pub(super) Rc<Shared>);

pub(super) struct Shared {
    pub realm: Rc<Realm>,
    world: Rc<RefCell<World>>,
    id: u64,
    /// Closed when the process dies.
    life: watch::Receiver<()>,
    calls: Cell<u32>,
    /// Each with the number of the call that it strikes.
    faults: RefCell<Vec<(u32, Fault)>>,
    /// Something that happens just before the call with this number.
    interference: RefCell<Option<(u32, Interference)>>,
}

type Interference = Box<dyn FnOnce()>;

impl Process {
    pub(super) fn start(world: &Rc<RefCell<World>>) -> Self {
        let (sender, life) = watch::channel(());
        let id = world.borrow_mut().next_serial();
        world.borrow_mut().processes.insert(id, sender);
        Self(Rc::new(Shared {
            realm: Rc::clone(&world.borrow().realm),
            world: Rc::clone(world),
            id,
            life,
            calls: Cell::new(0),
            faults: RefCell::default(),
            interference: RefCell::default(),
        }))
    }

    /// The node as this process sees it.
    pub fn host(&self) -> Host {
        Host {
            realm: Rc::clone(&self.0.realm),
            engine: Box::new(self.clone()),
            init: Box::new(self.clone()),
            store: Box::new(self.clone()),
            files: Box::new(self.clone()),
            data: Box::new(self.clone()),
            traffic: Box::new(self.clone()),
        }
    }

    /// Its number in `Node::take_calls`.
    pub fn id(&self) -> u64 {
        self.0.id
    }

    /// Has a fault strike at its `nth` change from now, counted from 1. Taking a lock and adding a
    /// line to a log do not count.
    pub fn inject(&self, nth: u32, fault: Fault) {
        self.0
            .faults
            .borrow_mut()
            .push((self.changes() + nth, fault));
    }

    /// Has something happen just before its `nth` change from now.
    pub fn before(&self, nth: u32, interference: impl FnOnce() + 'static) {
        let due = self.changes() + nth;
        self.0
            .interference
            .replace(Some((due, Box::new(interference))));
    }

    /// How many changes it has attempted.
    pub fn changes(&self) -> u32 {
        self.0.calls.get()
    }

    /// Kills it now.
    pub fn kill(&self) {
        self.world().end_process(self.id());
    }

    /// Whether a fault, `kill` or a reboot has ended it.
    pub fn is_dead(&self) -> bool {
        self.0.life.has_changed().is_err()
    }

    /// Returns once it is dead.
    pub async fn killed(&self) {
        // Nothing is ever sent, so this ends only when the channel closes.
        let _ = self.0.life.clone().changed().await;
    }

    /// The node as it is now.
    pub(super) fn world(&self) -> RefMut<'_, World> {
        let mut world = self.0.world.borrow_mut();
        world.catch_up();
        world
    }

    /// The node, for an asynchronous call that only reads.
    pub(super) async fn look(&self) -> RefMut<'_, World> {
        self.halt_if_dead().await;
        self.world()
    }

    async fn halt_if_dead(&self) {
        if self.is_dead() {
            pending::<()>().await;
        }
    }

    /// Fails if the process is dead, for calls that cannot hang.
    pub(super) fn require_life(&self) -> Result<()> {
        if self.is_dead() {
            return Err(Error::new("the process has been killed"));
        }
        Ok(())
    }

    /// The fault that strikes the change that is being made.
    pub(super) fn fault(&self) -> Option<Fault> {
        let faults = self.0.faults.borrow();
        let due = faults.iter().find(|(call, _)| *call == self.changes());
        due.map(|(_, fault)| *fault)
    }

    /// Lets other tasks run, and then makes a change.
    pub(super) async fn change<T>(
        &self,
        action: Action,
        subject: &str,
        effect: impl FnOnce(&mut World) -> Result<T>,
    ) -> Result<T> {
        tokio::task::yield_now().await;
        let result = self.change_at_once(action, subject, effect);
        self.halt_if_dead().await;
        result
    }

    /// Makes a change and logs it, unless a fault prevents that.
    pub(super) fn change_at_once<T>(
        &self,
        action: Action,
        subject: &str,
        effect: impl FnOnce(&mut World) -> Result<T>,
    ) -> Result<T> {
        self.0.calls.set(self.changes() + 1);
        let due = self
            .0
            .interference
            .borrow_mut()
            .take_if(|(call, _)| *call == self.changes());
        if let Some((_, interference)) = due {
            interference();
        }
        let fault = self.fault();
        if fault == Some(Fault::KillBefore) {
            self.kill();
        }
        self.require_life()?;
        if let Some(Fault::Fail(kind)) = fault {
            let message = format!("an injected fault at {action:?} {subject}");
            return Err(Error::of_kind(kind, message));
        }
        self.world().calls.push(Call {
            process: self.id(),
            action,
            subject: subject.to_owned(),
        });
        let result = effect(&mut self.world());
        match fault {
            Some(Fault::KillAfter | Fault::KillDuring(_)) => self.kill(),
            Some(Fault::LoseAnswer) => {
                let message = format!("an injected lost answer to {action:?} {subject}");
                return Err(Error::of_kind(ErrorKind::Transient, message));
            }
            _ => {}
        }
        result
    }
}
