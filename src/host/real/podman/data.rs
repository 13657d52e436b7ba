//! Has the helper work on data. It runs as Podman would: in a user's namespace, and outside the daemon's sandbox.

use std::path::Path;
use std::time::Duration;

use async_trait::async_trait;
use serde::de::DeserializeOwned;

use super::Podman;
use super::data_helper::{COMMAND, Line, Order, Task};
use super::program::new_log;
use crate::host::data::{Data, DataWriter, Extent};
use crate::host::real::{failpoint, own_program};
use crate::host::{Error, Result};
use crate::spec::revision::Variables;

/// A copy takes as long as its data needs.
const LIMIT: Duration = Duration::from_secs(7 * 24 * 3600);
const PROGRESS_PAUSE: Duration = Duration::from_millis(200);

impl Podman {
    async fn ask_helper<T: DeserializeOwned>(
        &self,
        task: Task,
        goes_on: &dyn Fn(u64) -> bool,
    ) -> Result<T> {
        let log = new_log(&self.realm)?;
        log.as_file()
            .lock()
            .map_err(|cause| Error::io("lock", log.path(), cause))?;
        let order = serde_json::json!(Order {
            task,
            lease: log.path().to_owned()
        })
        .to_string();
        let last_line = || {
            let text = std::fs::read_to_string(log.path()).unwrap_or_default();
            text.lines()
                .rev()
                .find_map(|it| serde_json::from_str::<Line>(it).ok())
        };
        let program = own_program()?;
        let (own, in_namespace) = ([COMMAND, &order], ["unshare", &program, COMMAND, &order]);
        let (program, words) = if self.realm.is_rootless() {
            ("podman", &in_namespace[..])
        } else {
            (&*program, &own[..])
        };
        let watching = async {
            loop {
                tokio::time::sleep(PROGRESS_PAUSE).await;
                if !goes_on(match last_line() {
                    Some(Line::Written(bytes)) => bytes,
                    _ => 0,
                }) {
                    let _ = log.as_file().unlock();
                }
            }
        };
        let variables = Variables::new();
        tokio::select! {
            result = self.run_program(program, &log, words, &variables, LIMIT) => result?,
            () = watching => {}
        }
        match last_line() {
            Some(Line::Done(value)) if let Ok(answer) = serde_json::from_value(value.clone()) => {
                Ok(answer)
            }
            Some(Line::Failed(message)) => Err(Error::new(message)),
            _ => Err(Error::new(
                "the process that works on the data gave no answer",
            )),
        }
    }

    async fn change_data<T: DeserializeOwned>(
        &self,
        task: Task,
        goes_on: &dyn Fn(u64) -> bool,
    ) -> Result<T> {
        let result = self.ask_helper(task, goes_on).await;
        failpoint::passed();
        result
    }
}

#[async_trait(?Send)]
impl Data for Podman {
    async fn measure(&self, dir: &Path) -> Result<Extent> {
        self.ask_helper(Task::Measure(dir.to_owned()), &|_| true)
            .await
    }

    fn writer(&self) -> &dyn DataWriter {
        self
    }
}

#[async_trait(?Send)]
impl DataWriter for Podman {
    async fn prepare(&self, copy: &Path) -> Result<()> {
        self.change_data(Task::Prepare(copy.to_owned()), &|_| true)
            .await
    }

    async fn copy(&self, dir: &Path, copy: &Path, goes_on: &dyn Fn(u64) -> bool) -> Result<u64> {
        self.change_data(
            Task::Copy {
                dir: dir.to_owned(),
                copy: copy.to_owned(),
            },
            goes_on,
        )
        .await
    }

    async fn exchange(&self, dir: &Path, copy: &Path, inode: u64) -> Result<Option<u64>> {
        self.change_data(
            Task::Exchange {
                dir: dir.to_owned(),
                copy: copy.to_owned(),
                inode,
            },
            &|_| true,
        )
        .await
    }

    async fn remove(&self, copy: &Path, inode: Option<u64>) -> Result<()> {
        self.change_data(
            Task::Remove {
                copy: copy.to_owned(),
                inode,
            },
            &|_| true,
        )
        .await
    }
}
