//! The one pipeline behind every front end: `config`, `observe`, `plan`, `apply`, `report`.

pub mod supervise;
pub mod survey;

use std::cell::Cell;
use std::time::Instant;

use crate::execute::Interrupt;
use crate::input::Selection;
use crate::plan::describe::View;
use crate::plan::operation::{self, Operation, Target};
use crate::render::Progress;
use crate::{execute, input, observe, plan};

use crate::compat::flavor::Flavor;
use crate::host::lock::Lock;
use crate::host::state::Store;
use crate::host::systemd::shutdown_units;
use crate::host::{Access, Error, Node, Result};
use crate::model::record::FrontEnd;
use crate::model::report::{Action, Entry, Report, Verdict};
use crate::model::snapshot::Snapshot;

/// Who is asking, and how they want to be told.
pub struct Request {
    pub access: Access,
    pub front_end: FrontEnd,
    pub check: bool,
    pub view: View,
    pub progress: Progress,
    pub interrupt: Interrupt,
}

impl Request {
    /// Says whether it had to wait.
    async fn lock(&self, purpose: &str) -> Result<(Lock, bool)> {
        let waited = Cell::new(false);
        let waiting = |holder: &str| {
            waited.set(true);
            self.progress
                .note(&format!("waiting for the node lock, held by {holder}"));
        };
        let purpose = format!("{purpose} from {}", self.front_end);
        tokio::select! {
            lock = Lock::acquire(&purpose, waiting) => Ok((lock?, waited.get())),
            () = self.interrupt.wait() => Err(Error::new("interrupted while waiting for the node lock")),
        }
    }

    async fn reporting(&self, work: impl Future<Output = Result<Report>>) -> Report {
        let began = Instant::now();
        let report = work.await.unwrap_or_else(|error| Report {
            errors: vec![error.message],
            ..Report::default()
        });
        if self.check {
            report
                .all_entries()
                .for_each(|entry| self.progress.ended(entry));
        }
        Report {
            check: self.check,
            seconds: began.elapsed().as_secs_f64(),
            ..report
        }
    }

    /// Makes the node match the files, or says what that would take.
    pub async fn converge(&self, selection: &Selection) -> Report {
        let work = async {
            let mut loaded = input::load(selection);
            let mut report = Report::default();
            if !loaded.is_valid() || loaded.steps.is_empty() {
            } else if self.check {
                let snapshot =
                    observe::observe(&Node::connect(&self.access).await?, &loaded.steps).await?;
                report = plan::plan(&loaded.steps, &snapshot, Some(self.view)).report;
                survey::warn_of_host_problems(&loaded.steps, &snapshot, &mut report);
            } else {
                let (lock, waited) = self
                    .lock(&format!("apply {}", selection.dir.display()))
                    .await?;
                if waited {
                    loaded = input::load(selection);
                }
                if loaded.is_valid() {
                    report = execute::apply(
                        &Node::connect(&self.access).await?.writable(&lock),
                        &loaded.steps,
                        self,
                    )
                    .await?;
                }
            }
            Ok(Report {
                diagnostics: loaded.diagnostics,
                ..report
            })
        };
        self.reporting(work).await
    }

    /// Starts, stops, restarts or removes containers. If any name is refused, none is acted on.
    pub async fn operate(&self, operation: Operation, names: &[String]) -> Report {
        self.operate_on(operation, |snapshot| {
            names
                .iter()
                .map(|name| operation::plan(operation, name, snapshot))
                .collect()
        })
        .await
    }

    /// As `operate`, on what the files define.
    pub async fn operate_on_files(&self, operation: Operation, selection: &Selection) -> Report {
        let loaded = input::load(selection);
        let report = match loaded.is_valid() {
            true => {
                let pick = |snapshot: &Snapshot| {
                    operation::plan_for_steps(
                        operation,
                        &survey::as_last_applied(&loaded.steps, &snapshot.state),
                        snapshot,
                    )
                };
                self.operate_on(operation, pick).await
            }
            false => Report::default(),
        };
        Report {
            diagnostics: loaded.diagnostics,
            ..report
        }
    }

    async fn operate_on(
        &self,
        operation: Operation,
        pick: impl FnOnce(&Snapshot) -> Vec<Target>,
    ) -> Report {
        let work = async {
            let lock = if self.check {
                None
            } else {
                Some(self.lock(&operation.to_string()).await?.0)
            };
            let node = Node::connect(&self.access).await?;
            let snapshot = observe::observe(&node, &[]).await?;
            let mut targets = pick(&snapshot);
            operation::mind_guests(&mut targets, &snapshot);
            let slips = operation::slips(&targets, &snapshot);
            let report = Report {
                entries: targets.iter().map(|target| target.entry.clone()).collect(),
                ..Report::default()
            };
            let mut report = match lock {
                None => report,
                Some(_) if report.failed() => execute::abandoned(report),
                Some(lock) => {
                    execute::operate(&node.writable(&lock), snapshot, operation, targets, self)
                        .await
                }
            };
            report.warnings.extend(slips);
            Ok(report)
        };
        self.reporting(work).await
    }

    pub async fn install_shutdown_units(&self, flavor: &Flavor) -> Report {
        let work = async {
            let lock = if self.check {
                None
            } else {
                Some(self.lock("install").await?.0)
            };
            let (node, mut report) = (Node::connect(&self.access).await?, Report::default());
            for unit in shutdown_units::for_flavor(flavor) {
                let mut entry = Entry::new(&unit.name, "", Action::None, "it is installed");
                if !unit.is_installed(&node.systemd).await? {
                    let commands = vec![format!("systemctl enable --now {}", unit.name)];
                    entry =
                        Entry::new(&unit.name, "", Action::Install, "it is missing or outdated")
                            .planned(commands);
                    if let Some(lock) = &lock {
                        unit.install(&node.writable(lock).systemd).await?;
                        entry.result = Verdict::Ok;
                        self.progress.ended(&entry);
                    }
                }
                report.entries.push(entry);
            }
            Ok(report)
        };
        self.reporting(work).await
    }

    /// Returns once no run is under way, so that the daemon is still from then on.
    pub async fn set_paused(&self, paused: bool) -> Result<()> {
        let (lock, _) = self.lock(if paused { "pause" } else { "resume" }).await?;
        Store::new(&self.access.state_dir)
            .writer(&lock)
            .set_paused(paused)
    }
}
