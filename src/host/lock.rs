//! The node lock. The kernel releases it however its holder ends.

use std::fs::{self, File, OpenOptions, TryLockError};
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::Path;

use super::{Error, Poll, Result, require_root};

pub const RUNTIME_DIR: &str = "/run/container-manage";

pub struct Lock {
    _file: File,
}

impl Lock {
    /// Waits for the lock. `purpose` is what others are told; `waiting` is told once who holds it.
    pub async fn acquire(purpose: &str, waiting: impl FnOnce(&str)) -> Result<Self> {
        require_root()?;
        let path = Path::new(RUNTIME_DIR).join("lock");
        let failed = |cause: std::io::Error| Error::file("lock", &path, cause);
        fs::create_dir_all(RUNTIME_DIR).map_err(failed)?;
        let file = OpenOptions::new()
            .write(true)
            .create(true)
            .truncate(false)
            .mode(0o600)
            .open(&path);
        let (file, mut waiting, mut poll) = (file.map_err(failed)?, Some(waiting), Poll::default());
        loop {
            match file.try_lock() {
                Ok(()) => break,
                Err(TryLockError::Error(cause)) => return Err(failed(cause)),
                Err(TryLockError::WouldBlock) => poll.pause().await,
            }
            if let Some(waiting) = waiting.take() {
                let holder = fs::read_to_string(&path)
                    .ok()
                    .filter(|holder| !holder.is_empty());
                waiting(holder.as_deref().unwrap_or("another run"));
            }
        }
        let since = chrono::Utc::now().format("%H:%M:%S UTC");
        let holder = format!("{purpose} (process {}, since {since})", std::process::id());
        // The note is a courtesy; a full /run must not stop a repair.
        let _ = file
            .set_len(0)
            .and_then(|()| file.write_all_at(holder.as_bytes(), 0));
        Ok(Self { _file: file })
    }
}
