//! The slots of a step's turns. A turn lends its own while it only waits.

use std::time::Duration;

use tokio::sync::watch;
use tokio::time::timeout;

/// How long a wave waits for one more turn. Those that have the slots may be long jobs.
const STRAGGLER_WAIT: Duration = Duration::from_millis(400);

/// How a run's turns use their slots.
#[derive(Default)]
pub struct Slots {
    lent: watch::Sender<usize>,
    load: watch::Sender<Load>,
}

/// What the scheduler last saw, once it had begun all the turns that it could.
#[derive(Clone, Copy, Default, PartialEq)]
struct Load {
    /// Zero while no turns are being scheduled.
    concurrency: usize,
    running: usize,
    lent: usize,
    /// The turns that wait for a lock, which a turn of the wave may hold.
    blocked: usize,
    /// How many waves have gone on.
    waves: usize,
}

impl Slots {
    /// Lets another turn begin. The slot comes back at once when the result is dropped, even if it
    /// is in use: a service that fails its gate is down already, and must not queue for a rollback.
    pub fn lend(&self) -> Loan<'_> {
        self.lent.send_modify(|lent| *lent += 1);
        Loan(self)
    }

    /// The number that are lent, and news of each change to it.
    pub fn watch(&self) -> watch::Receiver<usize> {
        self.lent.subscribe()
    }

    /// Takes the scheduler's word.
    pub fn report(&self, concurrency: usize, running: usize, lent: usize) {
        self.load.send_if_modified(|load| {
            let now = Load {
                concurrency,
                running,
                lent,
                ..*load
            };
            std::mem::replace(load, now) != now
        });
    }

    /// Counts a wait for a lock, until the result is dropped.
    pub fn block(&self) -> Blockage<'_> {
        self.load.send_modify(|load| load.blocked += 1);
        Blockage(self)
    }

    /// Lets every other turn that is due come as far as this one, and then waits for a slot again.
    pub async fn await_wave(&self) {
        let mut load = self.load.subscribe();
        if load.borrow().concurrency < 2 {
            return;
        }
        let _loan = self.lend();
        let busy = |load: &Load| {
            load.running
                .saturating_sub(*self.lent.borrow() + load.blocked)
        };
        let is_whole = |load: &Load| load.lent == *self.lent.borrow() && busy(load) == 0;
        let wave = load.borrow().waves;
        while !is_whole(&load.borrow_and_update()) && load.borrow().waves == wave {
            if timeout(STRAGGLER_WAIT, load.changed()).await.is_err() {
                break;
            }
        }
        // The first to go on takes the others along.
        self.load
            .send_modify(|load| load.waves = load.waves.max(wave + 1));
        let _ = load
            .wait_for(|load| busy(load) < load.concurrency.max(1))
            .await;
    }
}

/// One slot that is lent.
pub struct Loan<'a>(&'a Slots);

impl Drop for Loan<'_> {
    fn drop(&mut self) {
        self.0.lent.send_modify(|lent| *lent -= 1);
    }
}

/// One wait for a lock.
pub struct Blockage<'a>(&'a Slots);

impl Drop for Blockage<'_> {
    fn drop(&mut self) {
        self.0.load.send_modify(|load| load.blocked -= 1);
    }
}
