//! Faults for the node tests, injected around each call that changes the node. In a release build
//! none ever strikes.
//!
//! `CONTAINER_MANAGE_FAILPOINT=FAULT:N` picks the Nth call. `kill` strikes after any call.
//! `refuse`, `lose`, `hang` and `freeze` count Podman's calls alone.

use rustix::process::{Signal, getpid, kill_process};

use crate::host::{Error, ErrorKind, Result};

/// Marks the end of a change that is not a call to Podman.
pub fn passed() {
    if strikes("kill") {
        let _ = kill_process(getpid(), Signal::KILL);
    }
}

/// Makes a call that changes something in Podman.
pub async fn around_podman<T>(call: impl Future<Output = Result<T>>) -> Result<T> {
    if strikes("refuse") {
        return Err(Error::new("an injected refusal"));
    }
    let result = call.await;
    passed();
    if strikes("freeze") {
        let _ = kill_process(getpid(), Signal::STOP);
    }
    if strikes("hang") {
        std::future::pending::<()>().await;
    }
    if strikes("lose") {
        let message = "an injected lost answer";
        return Err(Error::of_kind(ErrorKind::Transient, message));
    }
    result
}

#[cfg(not(debug_assertions))]
fn strikes(_: &str) -> bool {
    false
}

/// Counts one chance for this fault, and says whether it is the chosen one.
#[cfg(debug_assertions)]
fn strikes(name: &str) -> bool {
    use std::sync::LazyLock;
    use std::sync::atomic::{AtomicU32, Ordering};

    static CHOSEN: LazyLock<Option<(String, AtomicU32)>> = LazyLock::new(|| {
        let setting = std::env::var("CONTAINER_MANAGE_FAILPOINT").ok()?;
        let (fault, count) = setting.split_once(':')?;
        Some((fault.to_owned(), AtomicU32::new(count.parse().ok()?)))
    });

    let Some((fault, calls_left)) = &*CHOSEN else {
        return false;
    };
    let is_due = fault == name && calls_left.fetch_sub(1, Ordering::Relaxed) == 1;
    if is_due {
        eprintln!("failpoint: {name}");
    }
    is_due
}
