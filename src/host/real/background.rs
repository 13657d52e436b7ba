//! Work that blocks, on a thread of its own, so that signals and other entries need not wait.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use tokio::sync::oneshot;

/// Tells work on another thread that nobody waits for it any more.
#[derive(Clone, Default)]
pub struct Cancellation(Arc<AtomicBool>);

impl Cancellation {
    /// Fails once the work is no longer wanted.
    pub fn check(&self) -> io::Result<()> {
        if self.0.load(Ordering::Relaxed) {
            return Err(io::Error::other("it was cancelled"));
        }
        Ok(())
    }
}

struct CancelOnDrop(Cancellation);

impl Drop for CancelOnDrop {
    fn drop(&mut self) {
        self.0.0.store(true, Ordering::Relaxed);
    }
}

/// Runs `work` on a new thread, and cancels it if this call is dropped. Tokio's own blocking
/// threads would not do: the process could not exit while one hung on a dead disk.
pub async fn run<T: Send + 'static>(
    work: impl FnOnce(&Cancellation) -> io::Result<T> + Send + 'static,
) -> io::Result<T> {
    let cancellation = Cancellation::default();
    let _guard = CancelOnDrop(cancellation.clone());
    let (sender, receiver) = oneshot::channel();
    std::thread::Builder::new().spawn(move || {
        let _ = sender.send(work(&cancellation));
    })?;
    receiver.await.map_err(io::Error::other)?
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use super::*;

    #[test]
    fn dropping_the_call_cancels_the_work() {
        let (sender, receiver) = std::sync::mpsc::channel();
        let (release, released) = std::sync::mpsc::channel();
        let call = run(move |cancellation| {
            released.recv().unwrap();
            sender.send(cancellation.check().is_err()).unwrap();
            Ok(())
        });
        assert!(call.now_or_never().is_none());
        release.send(()).unwrap();
        assert!(receiver.recv().unwrap());
    }
}
