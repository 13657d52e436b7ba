//! Work that blocks, on a thread of its own, so that signals and other entries need not wait.

use std::io;

use tokio::sync::oneshot;

/// What long work calls now and then. It fails once nobody waits for the work any more.
pub type Checkpoint<'a> = &'a dyn Fn() -> io::Result<()>;

/// Runs `work` on a new thread, and cancels it if this call is dropped. Tokio's own blocking
/// threads would not do: the process could not exit while one hung on a dead disk.
pub async fn run<T: Send + 'static>(
    work: impl FnOnce(Checkpoint) -> io::Result<T> + Send + 'static,
) -> io::Result<T> {
    let (sender, receiver) = oneshot::channel();
    std::thread::Builder::new().spawn(move || {
        let result = work(&|| {
            if sender.is_closed() {
                return Err(io::Error::other("it was cancelled"));
            }
            Ok(())
        });
        let _ = sender.send(result);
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
        let call = run(move |checkpoint| {
            released.recv().unwrap();
            sender.send(checkpoint().is_err()).unwrap();
            Ok(())
        });
        assert!(call.now_or_never().is_none());
        release.send(()).unwrap();
        assert!(receiver.recv().unwrap());
    }
}
