//! One request from the command line or from Ansible, from its files to its report.

use std::path::PathBuf;
use std::time::Instant;

use super::{command, converge, images, survey};
use crate::compat::flavor::Flavor;
use crate::execute::rollback::Order;
use crate::execute::{self, Author, Caller, Event, Interrupt};
use crate::host::real::{self, Access};
use crate::host::store::Lock;
use crate::host::{Error, Host, Poll, Result};
use crate::input::{self, Loaded, Selection};
use crate::observe::{Snapshot, node};
use crate::plan::command::Command;
use crate::plan::targets::{self, Target, Verb};
use crate::plan::{Reason, healing};
use crate::render::Progress;
use crate::render::report::{Report, View};
use crate::spec::realm::realm;
use crate::spec::step::{Step, is_inline};
use crate::state::FrontEnd;
use crate::state::stacks::{StackName, Stacks};

/// What a command is about.
pub enum Subjects {
    /// The containers with these names.
    Named(Vec<String>),
    /// What these files define.
    DefinedIn(Box<Selection>),
    /// What was last applied from this directory.
    AppliedFrom(PathBuf),
    /// Everything that is managed.
    All,
}

/// What is to be done with a directory's files.
pub enum FileWork {
    /// Make the node match them. With an ID, only if that is the plan's.
    Apply { expected_plan: Option<String> },
    /// Only fetch their images.
    Pull,
}

/// Who is asking, and how they want to be told.
pub struct Request {
    pub access: Access,
    pub front_end: FrontEnd,
    pub author: Author,
    pub view: View,
    pub progress: Progress,
    pub interrupt: Interrupt,
}

impl Request {
    /// The same, as the executor knows it.
    pub fn caller(&self) -> Caller<'_> {
        Caller {
            front_end: self.front_end,
            author: self.author.clone(),
            interrupt: self.interrupt.clone(),
            secrets: self.view.secrets,
            listener: &self.progress,
        }
    }

    /// Applies the files or pulls their images, or says what that would take.
    pub async fn work_on(&self, selection: &Selection, work: &FileWork) -> Report {
        let began = Instant::now();
        let mut loaded = input::load(selection);
        let events = self.work_on_files(selection, work, &mut loaded).await;
        Report {
            diagnostics: loaded.diagnostics,
            ..self.report(events, began)
        }
    }

    async fn work_on_files(
        &self,
        selection: &Selection,
        work: &FileWork,
        loaded: &mut Loaded,
    ) -> Result<Vec<Event>> {
        if !loaded.is_valid() || loaded.steps.is_empty() {
            return Ok(Vec::new());
        }
        if self.view.check {
            let host = real::connect(&self.access).await?;
            let steps = &loaded.steps;
            return match work {
                FileWork::Apply { expected_plan } => {
                    converge::check(&host, steps, expected_plan.as_deref(), &self.interrupt).await
                }
                FileWork::Pull => images::check_pull(&host, steps, &self.interrupt).await,
            };
        }
        let verb = match work {
            FileWork::Apply { .. } => "apply",
            FileWork::Pull => "pull",
        };
        let (lock, has_waited) = self
            .lock_run(&format!("{verb} {}", selection.dir.display()))
            .await?;
        if has_waited {
            *loaded = input::load(selection);
            if !loaded.is_valid() {
                return Ok(Vec::new());
            }
        }
        let host = real::connect(&self.access).await?;
        let steps = &loaded.steps;
        let caller = self.caller();
        match work {
            FileWork::Apply { expected_plan } => {
                converge::apply(&host, steps, expected_plan.as_deref(), &caller, &lock).await
            }
            FileWork::Pull => images::pull(&host, steps, &caller, &lock).await,
        }
    }

    /// Waits for the run lock. The flag says whether another run held it meanwhile.
    async fn lock_run(&self, purpose: &str) -> Result<(Lock, bool)> {
        real::require_rights()?;
        let store = real::open_store(&self.access);
        execute::lock_run(store.as_ref(), purpose, &self.caller()).await
    }

    /// The node, and the run lock unless this is only a check.
    async fn connect_for(&self, purpose: &str) -> Result<(Host, Option<Lock>)> {
        let mut lock = None;
        if !self.view.check {
            lock = Some(self.lock_run(purpose).await?.0);
        }
        Ok((real::connect(&self.access).await?, lock))
    }

    /// Returns the node, or some of its entries, to earlier revisions.
    pub async fn roll_back(&self, order: &Order) -> Report {
        let began = Instant::now();
        let events = async {
            let (host, _lock) = self.connect_for("a rollback").await?;
            converge::roll_back(&host, order, &self.caller(), self.view.check).await
        };
        self.report(events.await, began)
    }

    /// Removes the images and log files that nothing needs.
    pub async fn prune(&self) -> Report {
        let began = Instant::now();
        let events = async {
            let (host, _lock) = self.connect_for("a prune").await?;
            images::prune(&host, &self.caller(), self.view.check).await
        };
        self.report(events.await, began)
    }

    /// Makes a scheduled job's container again from its record.
    pub async fn restore_job(&self, name: &str) -> Report {
        let began = Instant::now();
        let events = async {
            let host = real::connect(&self.access).await?;
            // Healing skips what another run is changing, and a run that is due must wait for it.
            let mut poll = Poll::default();
            loop {
                let snapshot = node::observe(&host, &[]).await?;
                let steps = healing::steps_for_lost_jobs(&[name.to_owned()], &snapshot);
                if steps.is_empty() && !snapshot.containers.contains_key(name) {
                    return Err(Error::new(format!(
                        "{name} has no container and no record: run `container-manage apply`"
                    )));
                }
                let events = self.heal(&host, &steps, snapshot).await;
                let mut entries = events.iter().filter_map(Event::entry);
                if entries.all(|entry| entry.summary.reason != Reason::Busy) {
                    return Ok(events);
                }
                poll.pause().await;
            }
        };
        self.report(events.await, began)
    }

    async fn heal(&self, host: &Host, steps: &[Step], snapshot: Snapshot) -> Vec<Event> {
        if self.view.check {
            return execute::forecast(Some(host), steps, snapshot).await.events;
        }
        execute::heal_services(host, steps, snapshot, &self.caller()).await
    }

    /// Starts, stops, restarts, removes or reconnects containers.
    pub async fn operate(&self, verb: Verb, subjects: &Subjects) -> Report {
        let began = Instant::now();
        let mut loaded = Loaded::default();
        if let Subjects::DefinedIn(selection) = subjects {
            loaded = input::load(selection);
        }
        let mut events = Ok(Vec::new());
        if loaded.is_valid() {
            events = self.run_command(verb, subjects, &loaded.steps).await;
        }
        Report {
            diagnostics: loaded.diagnostics,
            ..self.report(events, began)
        }
    }

    async fn run_command(
        &self,
        verb: Verb,
        subjects: &Subjects,
        steps: &[Step],
    ) -> Result<Vec<Event>> {
        let host = real::connect(&self.access).await?;
        let mut snapshot = node::observe(&host, &[]).await?;
        let mut events = Vec::new();
        if let (Verb::Start, Subjects::Named(names)) = (verb, subjects) {
            let lost = healing::steps_for_lost_jobs(names, &snapshot);
            if !lost.is_empty() {
                events = self.heal(&host, &lost, snapshot).await;
                if self.view.check {
                    return Ok(events);
                }
                snapshot = node::observe(&host, &[]).await?;
            }
        }
        let mut targets = match subjects {
            Subjects::Named(names) => targets::named(names, verb, &snapshot),
            Subjects::DefinedIn(_) => {
                targets::defined_in(&survey::as_last_applied(steps, &snapshot.state), verb)
            }
            Subjects::AppliedFrom(dir) => {
                let stacks = Stacks::named(&StackName::Dir(dir.clone()), &snapshot.state)?;
                targets::applied_from(|dir| stacks.has_dir(dir), verb, &snapshot)
            }
            Subjects::All => targets::applied_from(|_| true, verb, &snapshot),
        };
        if verb.takes_down() {
            for target in &mut targets {
                read_file_of(target, &snapshot);
            }
        }
        let command = Command {
            verb,
            targets,
            reason: Reason::AskedFor,
        };
        let caller = self.caller();
        events.extend(
            command::run_command(&host, &command, snapshot, &caller, self.view.check).await,
        );
        Ok(events)
    }

    /// Installs the units that order the shutdown.
    pub async fn install_shutdown_units(&self, flavor: &Flavor) -> Report {
        let began = Instant::now();
        let events = async {
            if realm().is_rootless() {
                return Err(Error::new(
                    "the shutdown units are the system's: a user's containers need none",
                ));
            }
            let host = real::connect(&self.access).await?;
            command::install_shutdown_units(&host, flavor, &self.caller(), self.view.check).await
        };
        self.report(events.await, began)
    }

    /// Pauses the daemon, or lets it act again.
    pub async fn set_paused(&self, paused: bool) -> Result<()> {
        real::require_rights()?;
        let store = real::open_store(&self.access);
        command::set_paused(store.as_ref(), paused, &self.caller()).await
    }

    fn report(&self, events: Result<Vec<Event>>, began: Instant) -> Report {
        let report = match events {
            Ok(events) => Report::of(&events, self.view),
            Err(error) => Report::of_error(error.message),
        };
        if self.view.check {
            self.progress.show_plan(&report);
        }
        Report {
            check: self.view.check,
            seconds: began.elapsed().as_secs_f64(),
            ..report
        }
    }
}

/// Finds out what an entry's file says now, which is what its hold lasts for.
fn read_file_of(target: &mut Target, snapshot: &Snapshot) {
    let name = &target.name;
    let container = snapshot.containers.get(name);
    let step = target
        .step
        .as_deref()
        .or(container.map(|found| snapshot.config_id_of(found)));
    let record = match step {
        Some(config_id) => snapshot.state.record(config_id, name),
        None => snapshot
            .state
            .with_unit(name)
            .or(snapshot.state.quadlet_named(name)),
    };
    let Some(record) = record else {
        return;
    };
    let dir = &record.revision.dir;
    if is_inline(dir) || record.definition().quadlet().is_some() {
        target.file_digest = Some(record.definition().file_digest.clone());
    } else {
        target.file_digest = input::file_digest(dir, name);
        target.is_undefined = target.file_digest.is_none() && !input::defines(dir, name);
    }
}
