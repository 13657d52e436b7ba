//! One request from the command line or from Ansible, from its files to its report.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::slice;
use std::time::Instant;

use super::{applied, command, converge, guard, images};
use crate::compat::flavor::FlavorName;
use crate::execute::rollback::Order;
use crate::execute::{self, Alerts, Author, Caller, Event, Interrupt};
use crate::host::real::{self, Access};
use crate::host::store::Lock;
use crate::host::{Error, Host, Poll, Result};
use crate::input::diagnostic::{Diagnostic, Severity, count_errors};
use crate::input::{self, Selection};
use crate::observe::{Snapshot, node};
use crate::plan::command::Command;
use crate::plan::targets::{self, Target, Verb};
use crate::plan::{Reason, healing};
use crate::render::report::{Report, View};
use crate::render::{Progress, diagnostic};
use crate::spec::step::{Step, is_inline, stack_dir};
use crate::state::stacks::{StackName, Stacks, applied_from};
use crate::state::{AlertEvent, FrontEnd, directory};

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

/// What a request is for.
pub enum Work {
    /// Apply or pull the selected files. Each stack among them gets a run of its own.
    Files(Vec<Selection>, FileWork),
    /// Return the node, or some of its entries, to earlier revisions.
    RollBack(Order),
    /// Restore or delete a snapshot.
    Snapshot(converge::SnapshotWork),
    /// Remove the images and log files that nothing needs.
    Prune,
    /// Make a scheduled job's container again from its record.
    RestoreJob(String),
    /// Gives a service that is about to start the config inputs that it was applied with.
    RestoreInputs(String),
    /// Finish the work of the run that is under way, if that is killed.
    Guard,
    /// Start, stop, restart, remove or reconnect containers.
    Operate(Verb, Subjects),
    /// Install the units that order the shutdown.
    InstallShutdownUnits(FlavorName),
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

    /// Does the work, or in a check says what that would take.
    pub async fn perform(&self, work: &Work) -> Report {
        let began = Instant::now();
        let mut diagnostics = Vec::new();
        let events = self.events_of(work, &mut diagnostics).await;
        let report = Report::of(&events.unwrap_or_else(as_events), self.view.clone());
        if self.view.check {
            self.progress.show_plan(&report);
        }
        Report {
            diagnostics,
            seconds: began.elapsed().as_secs_f64(),
            ..report
        }
    }

    async fn events_of(&self, work: &Work, mistakes: &mut Vec<Diagnostic>) -> Result<Vec<Event>> {
        let caller = self.caller();
        let check = self.view.check;
        match work {
            Work::Files(selections, work) => {
                let events = self.work_on_files(selections, work, mistakes).await;
                if !check && matches!(work, FileWork::Apply { .. }) {
                    self.tell_of_files(selections, mistakes).await;
                }
                events
            }
            Work::RollBack(order) => {
                let (_lock, _) = self.lock_run("a rollback").await?;
                let host = real::connect(&self.access).await?;
                converge::roll_back(&host, order, &caller, check).await
            }
            Work::Snapshot(work) => {
                let (_lock, _) = self.lock_run("a change of snapshots").await?;
                converge::change_snapshot(
                    &real::connect(&self.access).await?,
                    *work,
                    &caller,
                    check,
                )
                .await
            }
            Work::Prune => {
                let (_lock, _) = self.lock_run("a prune").await?;
                let host = real::connect(&self.access).await?;
                images::prune(&host, &caller, check).await
            }
            Work::RestoreJob(name) => self.restore_job(name).await,
            Work::RestoreInputs(name) => {
                let host = real::connect(&self.access).await?;
                let snapshot = node::observe(&host, &[]).await?;
                Ok(execute::restore_inputs(&host, name, snapshot, &self.caller()).await)
            }
            Work::Guard => {
                let connect = async || real::connect(&self.access).await;
                guard::stand_guard(
                    real::open_store(&self.access).as_ref(),
                    connect,
                    &input::load,
                    &caller,
                )
                .await
            }
            Work::Operate(verb, subjects) => self.operate(*verb, subjects, mistakes).await,
            Work::InstallShutdownUnits(_) if self.access.realm.is_rootless() => Err(Error::new(
                "the shutdown units are the system's: a user's containers need none",
            )),
            Work::InstallShutdownUnits(flavor) => {
                let host = real::connect(&self.access).await?;
                command::install_shutdown_units(&host, flavor.table(), &caller, check).await
            }
        }
    }

    /// A mistake in any stack's files keeps all from being applied. A stack whose run fails does
    /// not hold back the next.
    async fn work_on_files(
        &self,
        selections: &[Selection],
        work: &FileWork,
        mistakes: &mut Vec<Diagnostic>,
    ) -> Result<Vec<Event>> {
        let Some(mut steps) = load(selections, mistakes).filter(|steps| !steps.is_empty()) else {
            return Ok(Vec::new());
        };
        let verb = match work {
            FileWork::Apply { .. } => "apply",
            FileWork::Pull => "pull",
        };
        let dirs = Vec::from_iter(selections.iter().map(|it| it.dir.to_string_lossy()));
        let (lock, has_waited) = self.lock_run(&format!("{verb} {}", dirs.join(" "))).await?;
        if has_waited {
            steps = load(selections, mistakes).unwrap_or_default();
        }
        let stacks = applied::by_stack(steps);
        let mut events = Vec::new();
        let mut staged = BTreeMap::new();
        if stacks.len() > 1 && lock.is_some() {
            staged = directory::load(real::open_store(&self.access).as_ref())?.stagings;
        }
        for steps in &stacks {
            let definitions = steps.iter().flat_map(|step| &step.definitions);
            let was_staged = definitions
                .filter_map(|it| staged.get(it.image()?))
                .any(|it| it.newer.is_some());
            let run = self
                .work_on_stack(steps, work, was_staged, lock.as_ref())
                .await;
            events.extend(run.unwrap_or_else(as_events));
        }
        // A plan's ID is that of one stack.
        events.retain(|event| stacks.len() == 1 || !matches!(event, Event::Identified(_)));
        Ok(events)
    }

    /// Tells the stacks' `alert` commands whether their files have been refused.
    async fn tell_of_files(&self, selections: &[Selection], mistakes: &[Diagnostic]) {
        let errors = diagnostic::lines(mistakes, Severity::Error).join("\n");
        for selection in selections.iter().filter(|it| !it.options.alert.is_empty()) {
            let dir = std::path::absolute(&selection.dir).unwrap_or_default();
            if let Ok(host) = real::connect(&self.access).await
                && let steps = directory::steps(host.store.as_ref())
                && let stack = applied_from(&dir, &steps)
                    .first()
                    .map_or(stack_dir(&dir), |it| it.stack())
                && let Some(mut alerts) = Alerts::new(&host, stack, &selection.options.alert)
            {
                if errors.is_empty() {
                    alerts
                        .clear("", &[AlertEvent::FilesRefused], "the files are valid again")
                        .await;
                } else {
                    alerts.raise(AlertEvent::FilesRefused, "", &errors).await;
                }
            }
        }
    }

    /// Without the run lock, this is a check.
    async fn work_on_stack(
        &self,
        steps: &[Step],
        work: &FileWork,
        was_staged: bool,
        lock: Option<&Lock>,
    ) -> Result<Vec<Event>> {
        let host = real::connect(&self.access).await?;
        let caller = self.caller();
        match (work, lock) {
            (FileWork::Apply { expected_plan }, Some(lock)) => {
                converge::apply(
                    &host,
                    steps,
                    expected_plan.as_deref(),
                    was_staged,
                    &caller,
                    lock,
                )
                .await
            }
            (FileWork::Apply { expected_plan }, None) => {
                converge::check(&host, steps, expected_plan.as_deref(), &self.interrupt).await
            }
            (FileWork::Pull, Some(lock)) => images::pull(&host, steps, &caller, lock).await,
            (FileWork::Pull, None) => images::check_pull(&host, steps, &self.interrupt).await,
        }
    }

    /// Waits for the run lock, which a check does not take. The flag says whether another run held
    /// the lock meanwhile.
    async fn lock_run(&self, purpose: &str) -> Result<(Option<Lock>, bool)> {
        if self.view.check {
            return Ok((None, false));
        }
        real::require_rights(&self.access.realm)?;
        let store = real::open_store(&self.access);
        let (lock, has_waited) = execute::lock_run(store.as_ref(), purpose, &self.caller()).await?;
        Ok((Some(lock), has_waited))
    }

    async fn restore_job(&self, name: &str) -> Result<Vec<Event>> {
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
    }

    async fn heal(&self, host: &Host, steps: &[Step], snapshot: Snapshot) -> Vec<Event> {
        if self.view.check {
            return execute::forecast(Some(host), steps, snapshot).await.events;
        }
        execute::heal_services(host, steps, snapshot, &self.caller()).await
    }

    async fn operate(
        &self,
        verb: Verb,
        subjects: &Subjects,
        mistakes: &mut Vec<Diagnostic>,
    ) -> Result<Vec<Event>> {
        let selections = match subjects {
            Subjects::DefinedIn(selection) => slice::from_ref(&**selection),
            _ => &[],
        };
        let Some(steps) = load(selections, mistakes) else {
            return Ok(Vec::new());
        };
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
                targets::defined_in(&applied::as_last_applied(&steps, &snapshot.state), verb)
            }
            Subjects::AppliedFrom(dir) => {
                let stacks = Stacks::named(&StackName::Dir(dir.clone()), &snapshot.state)?;
                targets::applied_from(|dir| stacks.has_dir(dir), verb, &snapshot)
            }
            Subjects::All => targets::applied_from(|_| true, verb, &snapshot),
        };
        if verb == Verb::Remove {
            node::find_secrets_of_strangers(&host, &mut snapshot).await?;
        }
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

    /// Pauses the daemon, or lets it act again.
    pub async fn set_paused(&self, paused: bool) -> Result<()> {
        real::require_rights(&self.access.realm)?;
        let store = real::open_store(&self.access);
        command::set_paused(store.as_ref(), paused, &self.caller()).await
    }
}

/// The selected steps, if all their files are valid. `mistakes` becomes what this reading found.
fn load(selections: &[Selection], mistakes: &mut Vec<Diagnostic>) -> Option<Vec<Step>> {
    mistakes.clear();
    let mut steps = Vec::new();
    for loaded in selections.iter().map(input::load) {
        steps.extend(loaded.steps);
        mistakes.extend(loaded.diagnostics);
    }
    (count_errors(mistakes) == 0).then_some(steps)
}

/// The events of a run that could not begin.
fn as_events(error: Error) -> Vec<Event> {
    vec![Event::Error(error.message)]
}

/// Finds out what an entry's file says now, which is what its hold lasts for.
fn read_file_of(target: &mut Target, snapshot: &Snapshot) {
    let name = &target.name;
    let managed = snapshot
        .containers
        .get(name)
        .filter(|it| it.labels.flavor.is_some());
    let step = target
        .step
        .as_deref()
        .or(managed.map(|found| snapshot.config_id_of(found)));
    let record = match step {
        Some(config_id) => snapshot.state.record(config_id, name),
        None => snapshot.state.with_any_unit(name),
    };
    let Some(record) = record else {
        return;
    };
    let dir = &record.revision.dir;
    // A generated unit's file cannot be read without its neighbours.
    if is_inline(dir) || record.definition().generated_unit().is_some() {
        // After an edit that could not be applied, what the file says is not known.
        let is_current = !snapshot.state.incidents.contains_key(&record.id());
        target.file_digest = is_current.then(|| record.definition().file_digest.clone());
    } else {
        let step = snapshot.state.step_of(record);
        let reading = step.map(|it| it.reading.clone()).unwrap_or_default();
        // A project's mounts are named by the path that it was given.
        let dir = step
            .filter(|it| it.reading.project.is_some())
            .map_or(dir.as_path(), |it| it.given_dir());
        target.file_digest = input::file_digest(dir, &reading, name, &snapshot.realm);
        target.is_undefined = target.file_digest.is_none() && !input::defines(dir, &reading, name);
    }
}
