//! The slots that turns lend while their services are up, and only have to stay so.

use tokio::sync::watch;

/// How many of a run's turns have lent their slots.
#[derive(Default)]
pub struct Slots {
    lent: watch::Sender<usize>,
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
}

/// One slot that is lent.
pub struct Loan<'a>(&'a Slots);

impl Drop for Loan<'_> {
    fn drop(&mut self) {
        self.0.lent.send_modify(|lent| *lent -= 1);
    }
}
