//! A request to stop, which a run honours between entries and while it only waits.

use tokio::sync::watch;

#[derive(Clone, Default)]
pub struct Interrupt(watch::Sender<bool>);

impl Interrupt {
    pub fn request(&self) {
        self.0.send_replace(true);
    }

    pub fn is_requested(&self) -> bool {
        *self.0.borrow()
    }

    pub async fn wait(&self) {
        let _ = self.0.subscribe().wait_for(|requested| *requested).await;
    }

    /// `None` if the request comes first.
    pub async fn unless<T>(&self, wait: impl Future<Output = T>) -> Option<T> {
        tokio::select! {
            biased;
            value = wait => Some(value),
            () = self.wait() => None,
        }
    }
}
