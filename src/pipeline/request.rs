//! One request from the command line or from Ansible, from its files to its report.

use std::time::Instant;

use super::{command, converge, survey};
use crate::compat::flavor::Flavor;
use crate::execute::{self, Caller, Event, Interrupt};
use crate::host::Result;
use crate::host::real::{self, Access};
use crate::input::{self, Loaded, Selection};
use crate::observe::{Snapshot, node};
use crate::plan::Reason;
use crate::plan::command::{Command, Target, Verb, targets_in};
use crate::render::Progress;
use crate::render::report::{Report, View};
use crate::state::FrontEnd;

/// Who is asking, and how they want to be told.
pub struct Request {
    pub access: Access,
    pub front_end: FrontEnd,
    pub view: View,
    pub progress: Progress,
    pub interrupt: Interrupt,
}

impl Request {
    /// The same, as the executor knows it.
    pub fn caller(&self) -> Caller<'_> {
        Caller {
            front_end: self.front_end,
            interrupt: self.interrupt.clone(),
            secrets: self.view.secrets,
            listener: &self.progress,
        }
    }

    /// Makes the node match the files, or says what that would take.
    pub async fn converge(&self, selection: &Selection) -> Report {
        let began = Instant::now();
        let mut loaded = input::load(selection);
        let events = self.converge_files(selection, &mut loaded).await;
        Report {
            diagnostics: loaded.diagnostics,
            ..self.report(events, began)
        }
    }

    async fn converge_files(
        &self,
        selection: &Selection,
        loaded: &mut Loaded,
    ) -> Result<Vec<Event>> {
        if !loaded.is_valid() || loaded.steps.is_empty() {
            return Ok(Vec::new());
        }
        if self.view.check {
            let host = real::connect(&self.access).await?;
            return converge::check(&host, &loaded.steps, &self.interrupt).await;
        }
        real::require_root()?;
        let caller = self.caller();
        let store = real::open_store(&self.access);
        let purpose = format!("apply {}", selection.dir.display());
        let (lock, has_waited) = execute::lock_run(store.as_ref(), &purpose, &caller).await?;
        if has_waited {
            *loaded = input::load(selection);
            if !loaded.is_valid() {
                return Ok(Vec::new());
            }
        }
        let host = real::connect(&self.access).await?;
        converge::apply(&host, &loaded.steps, &caller, &lock).await
    }

    /// Starts, stops, restarts or removes the containers with these names.
    pub async fn operate(&self, verb: Verb, names: &[String]) -> Report {
        let began = Instant::now();
        let pick = |_: &Snapshot| names.iter().map(|name| Target::new(name)).collect();
        self.report(self.obey(verb, pick).await, began)
    }

    /// As `operate`, on what the files define.
    pub async fn operate_on_files(&self, verb: Verb, selection: &Selection) -> Report {
        let began = Instant::now();
        let loaded = input::load(selection);
        let mut events = Ok(Vec::new());
        if loaded.is_valid() {
            let pick = |snapshot: &Snapshot| {
                let steps = survey::as_last_applied(&loaded.steps, &snapshot.state);
                targets_in(&steps, verb)
            };
            events = self.obey(verb, pick).await;
        }
        Report {
            diagnostics: loaded.diagnostics,
            ..self.report(events, began)
        }
    }

    async fn obey(
        &self,
        verb: Verb,
        pick: impl FnOnce(&Snapshot) -> Vec<Target>,
    ) -> Result<Vec<Event>> {
        let host = real::connect(&self.access).await?;
        let snapshot = node::observe(&host, &[]).await?;
        let mut targets = pick(&snapshot);
        if matches!(verb, Verb::Stop | Verb::Remove) {
            for target in &mut targets {
                read_file_of(target, &snapshot);
            }
        }
        let command = Command {
            verb,
            targets,
            reason: Reason::AskedFor,
        };
        Ok(command::obey(&host, &command, snapshot, &self.caller(), self.view.check).await)
    }

    /// Installs the units that order the shutdown.
    pub async fn install_shutdown_units(&self, flavor: &Flavor) -> Report {
        let began = Instant::now();
        let events = async {
            let host = real::connect(&self.access).await?;
            command::install_shutdown_units(&host, flavor, &self.caller(), self.view.check).await
        };
        self.report(events.await, began)
    }

    /// Pauses the daemon, or lets it act again.
    pub async fn set_paused(&self, paused: bool) -> Result<()> {
        real::require_root()?;
        let store = real::open_store(&self.access);
        command::set_paused(store.as_ref(), paused, &self.caller()).await
    }

    fn report(&self, events: Result<Vec<Event>>, began: Instant) -> Report {
        let report = match events {
            Ok(events) => Report::of(&events, self.view),
            Err(error) => Report::of_error(error.message),
        };
        // Nobody has listened to a rehearsal.
        if self.view.check {
            for entry in report.all_entries() {
                self.progress.show(entry);
            }
        }
        Report {
            check: self.view.check,
            seconds: began.elapsed().as_secs_f64(),
            ..report
        }
    }
}

/// Finds out what a container's file says now, which is what its hold lasts for.
fn read_file_of(target: &mut Target, snapshot: &Snapshot) {
    let name = &target.name;
    let record = match snapshot.containers.get(name) {
        Some(container) => snapshot
            .state
            .record(snapshot.config_id_of(container), name),
        None => snapshot.state.service(name),
    };
    if let Some(record) = record {
        let dir = &record.revision.dir;
        target.file_digest = input::file_digest(dir, name);
        target.is_undefined = target.file_digest.is_none() && !input::defines(dir, name);
    }
}
