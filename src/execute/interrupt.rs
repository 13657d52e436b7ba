//! A request to stop, which a run honours between entries and while it only waits.

use tokio::sync::watch;

/// A flag that a signal sets. Its clones share it.
#[derive(Clone, Default)]
pub struct Interrupt(watch::Sender<bool>);

impl Interrupt {
    /// Asks the run to stop.
    pub fn request(&self) {
        self.0.send_replace(true);
    }

    /// Whether the run has been asked to stop.
    pub fn is_requested(&self) -> bool {
        *self.0.borrow()
    }

    /// Returns once the run has been asked to stop.
    pub async fn wait(&self) {
        let _ = self.0.subscribe().wait_for(|requested| *requested).await;
    }

    /// The result of `work`, or `None` if the request comes first.
    pub async fn unless<T>(&self, work: impl Future<Output = T>) -> Option<T> {
        tokio::select! {
            biased;
            value = work => Some(value),
            () = self.wait() => None,
        }
    }
}
