//! Faults for the node tests, injected around each call that changes the node. Release builds leave them out.
//!
//! `CONTAINER_MANAGE_FAILPOINT=FAULT:N` picks the Nth call. `kill` strikes after any call; `refuse`, `lose`,
//! `hang` and `freeze` count Podman's calls alone.

use super::Result;

#[derive(Clone, Copy, PartialEq)]
pub enum Service {
    Podman,
    Other,
}

#[cfg(not(debug_assertions))]
pub async fn around<T>(_: Service, call: impl Future<Output = Result<T>>) -> Result<T> {
    call.await
}

#[cfg(not(debug_assertions))]
pub fn passed() {}

#[cfg(debug_assertions)]
pub use enabled::{around, passed};

#[cfg(debug_assertions)]
mod enabled {
    use std::sync::LazyLock;
    use std::sync::atomic::{AtomicU32, Ordering};

    use rustix::process::{Signal, getpid, kill_process};

    use super::{Result, Service};
    use crate::host::Error;

    static FAULT: LazyLock<Option<(String, AtomicU32)>> = LazyLock::new(|| {
        let setting = std::env::var("CONTAINER_MANAGE_FAILPOINT").ok()?;
        let (fault, count) = setting.split_once(':')?;
        Some((fault.to_owned(), AtomicU32::new(count.parse().ok()?)))
    });

    fn strikes(name: &str) -> bool {
        let due = FAULT.as_ref().is_some_and(|(fault, left)| {
            fault == name && left.fetch_sub(1, Ordering::Relaxed) == 1
        });
        if due {
            eprintln!("failpoint: {name}");
        }
        due
    }

    pub fn passed() {
        if strikes("kill") {
            let _ = kill_process(getpid(), Signal::KILL);
        }
    }

    pub async fn around<T>(service: Service, call: impl Future<Output = Result<T>>) -> Result<T> {
        let podman = service == Service::Podman;
        if podman && strikes("refuse") {
            return Err(Error::new("an injected refusal"));
        }
        let result = call.await;
        passed();
        if podman && strikes("freeze") {
            let _ = kill_process(getpid(), Signal::STOP);
        }
        if podman && strikes("hang") {
            std::future::pending::<()>().await;
        }
        if podman && strikes("lose") {
            Err(Error::transient("an injected lost answer"))
        } else {
            result
        }
    }
}
