//! One pass of the daemon, and the healing that goes on beside a pass that waits.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::path::PathBuf;
use std::time::Duration;

use serde_json::json;
use tokio::time::Instant;

use super::following::{self, Following};
use super::memory::Memory;
use super::mounts::Mounts;
use super::pass::Pass;
use super::scope::{Restraint, Scope};
use super::vigil::Vigil;
use crate::execute::{self, Alerts, Caller, Completion, Event, Forecast};
use crate::host::container::{Container, Health};
use crate::host::store::{Lock, Store};
use crate::host::{Host, Result};
use crate::input::Loaded;
use crate::input::diagnostic::Diagnostic;
use crate::observe::{Snapshot, inputs, node};
use crate::pipeline::{command, converge, survey};
use crate::plan::command::Command;
use crate::plan::targets::{Target, Verb};
use crate::plan::{Reason, healing, holds, orphans};
use crate::spec::entry_id::EntryId;
use crate::spec::fingerprint::sha256;
use crate::spec::names::base_name;
use crate::spec::step::{Asker, Goal, Step};
use crate::spec::values::OnUnhealthy;
use crate::state::{AlertEvent, Edit, Hold, HoldReason, Item, Record, State, directory};

/// How soon to look again when a pass may have missed something.
const SECOND_LOOK: Duration = Duration::from_millis(200);

/// Keeps a node matching its files, one pass at a time.
pub struct Supervisor<'a> {
    scope: Scope,
    /// Reads the files afresh.
    load: Box<dyn Fn() -> Loaded + 'a>,
    memory: RefCell<Memory>,
    following: Following,
    vigil: Vigil,
    pub mounts: Mounts,
}

/// The files, as one pass takes them.
struct Files {
    /// Every step as it was read. There are none if a file is broken.
    read: Vec<Step>,
    /// The files that were read.
    paths: Vec<PathBuf>,
    /// Every step, under the options that last applied it.
    surveyed: Vec<Step>,
    /// The steps that the daemon applies.
    followed: Vec<Step>,
    restraint: Option<Restraint>,
}

/// A pass that may act.
struct Acting<'a> {
    host: &'a Host,
    caller: &'a Caller<'a>,
    run_lock: &'a Lock,
    files: &'a Files,
    /// Every step whose files and images a snapshot needs.
    observed: &'a [Step],
    /// Is called after each run, so that the events which that caused can be dropped.
    acted: &'a dyn Fn(),
}

impl Acting<'_> {
    async fn look_again(&self) -> Result<Snapshot> {
        (self.acted)();
        converge::observe_partly(self.host, self.observed, &self.caller.interrupt).await
    }
}

impl<'a> Supervisor<'a> {
    /// A supervisor that remembers nothing yet.
    pub fn new(scope: Scope, load: impl Fn() -> Loaded + 'a) -> Self {
        Self {
            scope,
            load: Box::new(load),
            memory: RefCell::default(),
            following: Following::default(),
            vigil: Vigil::default(),
            mounts: Mounts::default(),
        }
    }

    /// Ends every back-off.
    pub fn forget_failures(&self) {
        self.memory.borrow_mut().forget_failures();
    }

    /// When the next back-off ends.
    pub fn next_deadline(&self) -> Option<Instant> {
        self.memory.borrow().next_deadline(Instant::now())
    }

    /// Follows the files, heals, restarts the unhealthy, and takes the node's status.
    pub async fn pass(&self, host: &Host, caller: &Caller<'_>, acted: &dyn Fn()) -> Result<Pass> {
        let (run_lock, _) = execute::lock_run(host.store.as_ref(), "a pass", caller).await?;
        let began = Instant::now();
        let mut loaded = (self.load)();
        let mut pass = Pass::default();
        let state = directory::load(host.store.as_ref())?;
        self.publish_refusal(host.store.as_ref(), &loaded.diagnostics, &state);
        let files = self.sort_files(&mut loaded, &state);
        drop(state);
        pass.diagnostics = loaded.diagnostics;
        pass.inputs.extend(files.paths.iter().cloned());
        for step in &files.followed {
            for definition in &step.definitions {
                pass.inputs.extend(inputs::paths(step, definition));
            }
        }
        let observed = [files.surveyed.as_slice(), &files.followed].concat();
        let mut snapshot = converge::observe_partly(host, &observed, &caller.interrupt).await?;
        pass.restraint = self.scope.restraint(&snapshot);
        if pass.restraint.is_none() {
            pass.restraint.clone_from(&files.restraint);
            let acting = Acting {
                host,
                caller,
                run_lock: &run_lock,
                files: &files,
                observed: &observed,
                acted,
            };
            snapshot = self.act(&acting, snapshot, &mut pass).await?;
        }
        drop(run_lock);
        let backoff_ends = self.memory.borrow().next_deadline(began);
        pass.look_again_at(backoff_ends);
        pass.status = survey::status(host, &files.surveyed, &snapshot).await?;
        self.raise_alerts(host, &files, &snapshot.state, &mut pass)
            .await;
        Ok(pass)
    }

    /// Tells of what a pass has found. A step that is followed has its newest options.
    async fn raise_alerts(&self, host: &Host, files: &Files, state: &State, pass: &mut Pass) {
        let refused = self.scope.refusal(&pass.diagnostics, state).messages;
        for applied in self.scope.applied_steps(state) {
            let followed = files.followed.iter().find(|step| applied.is_of(step));
            let options = followed.map_or(&applied.options, |step| &step.options);
            let Some(mut alerts) = Alerts::new(host, applied.stack(), &options.alert) else {
                continue;
            };
            if refused.is_empty() {
                alerts
                    .clear("", &[AlertEvent::FilesRefused], "the files are valid again")
                    .await;
            } else {
                alerts
                    .raise(AlertEvent::FilesRefused, "", &refused.join("\n"))
                    .await;
            }
            alerts.raise_held(applied, state).await;
            let mut rows = pass.status.containers.clone();
            rows.retain(|row| {
                row.config_id == applied.config_id
                    && row.dir.as_ref() == Some(&applied.dir)
                    && base_name(&row.name) == row.name
            });
            for row in &rows {
                pass.look_again_at(self.vigil.look_at(row, &mut alerts).await);
            }
        }
    }

    /// Heals services and restarts the unhealthy, while a pass waits for a job, a gate or its turn.
    /// Execs wait for the pass, which may be about to run newer ones. Gives each run's events.
    pub async fn heal_aside(&self, host: &Host, caller: &Caller<'_>) -> Result<Vec<Vec<Event>>> {
        let snapshot = node::observe(host, &[]).await?;
        if self.scope.restraint(&snapshot).is_some() {
            return Ok(Vec::new());
        }
        let steps = self.healing_steps(&snapshot.state, |record| {
            record.definition().stays_up() || record.definition().resource().is_some()
        });
        let healed = execute::heal_services(host, &steps, snapshot.clone(), caller).await;
        self.learn(&healed, true);
        let restarted = self.restart_unhealthy(host, &snapshot, caller).await;
        Ok(vec![healed, restarted])
    }

    /// Takes back what the daemon has said of broken files, as it ends.
    pub fn withdraw_refusal(&self, store: &dyn Store) {
        if let Ok(state) = directory::load(store) {
            self.publish_refusal(store, &[], &state);
        }
    }

    /// Stores for `status` which files are refused. The log has them too, so a failure is let pass.
    fn publish_refusal(&self, store: &dyn Store, diagnostics: &[Diagnostic], state: &State) {
        let refusal = self.scope.refusal(diagnostics, state);
        let said = state
            .refusals
            .get(&refusal.dir)
            .map(|said| said.messages.as_slice());
        if said.unwrap_or_default() != refusal.messages {
            let edit = if refusal.messages.is_empty() {
                Edit::Delete
            } else {
                Edit::Save
            };
            let _ = directory::save(store, &edit(Item::Refusal(refusal)));
        }
    }

    fn sort_files(&self, loaded: &mut Loaded, state: &State) -> Files {
        let mut restraint = None;
        if !loaded.is_valid() {
            loaded.steps.clear();
            restraint = Some(Restraint::BadFiles);
        }
        let surveyed = survey::as_last_applied(&loaded.steps, state);
        let mut followed = Vec::new();
        for (step, as_applied) in loaded.steps.iter().zip(&surveyed) {
            if !self.scope.follows_files(step, state) {
                continue;
            }
            if !state.unreadable.is_empty() {
                restraint = Some(Restraint::UnreadableState);
            } else if self.scope.is_at_odds(step, state) {
                restraint = Some(Restraint::OtherOptions);
            } else {
                followed.push(Step {
                    goal: Goal::Resolve(Asker::Daemon),
                    config_id: as_applied.config_id.clone(),
                    ..step.clone()
                });
            }
        }
        Files {
            read: std::mem::take(&mut loaded.steps),
            paths: std::mem::take(&mut loaded.files),
            surveyed,
            followed,
            restraint,
        }
    }

    /// Gives the node as it is afterwards.
    async fn act(
        &self,
        acting: &Acting<'_>,
        mut snapshot: Snapshot,
        pass: &mut Pass,
    ) -> Result<Snapshot> {
        let Acting { host, caller, .. } = *acting;
        let finished = converge::finish_killed_renames(host, caller).await?;
        if !finished.is_empty() {
            pass.runs.push(finished);
            snapshot = acting.look_again().await?;
        }
        if end_lifted_stops(host, &snapshot, caller).await {
            snapshot = acting.look_again().await?;
        }
        if self
            .mounts
            .mind(host, caller, &self.scope, &snapshot, pass)
            .await?
        {
            snapshot = acting.look_again().await?;
        }
        let wanted = self.with_newer_images(acting, &mut snapshot, pass).await?;
        if self
            .converge(acting, wanted.as_ref().unwrap_or(&snapshot), pass)
            .await
        {
            snapshot = acting.look_again().await?;
        }
        pass.look_again_at(self.following.deadline(host));
        let steps = self.healing_steps(&snapshot.state, |_| true);
        if execute::is_undo_owed(host, &snapshot)
            || execute::forecast(None, &steps, snapshot.clone())
                .await
                .has_work
        {
            let events = execute::apply(host, &steps, snapshot, caller, acting.run_lock).await;
            self.learn(&events, true);
            pass.runs.push(events);
            snapshot = acting.look_again().await?;
        }
        let restarted = self.restart_unhealthy(host, &snapshot, caller).await;
        if !restarted.is_empty() {
            pass.runs.push(restarted);
            snapshot = acting.look_again().await?;
        }
        // Something else may have happened while the pass's own events were being dropped.
        let mut entries = pass.runs.iter().flatten().filter_map(Event::entry);
        if entries.any(|entry| entry.changed) && self.is_unsettled(acting.files, &snapshot).await {
            pass.look_again_at(Some(Instant::now() + SECOND_LOOK));
        }
        Ok(snapshot)
    }

    /// At a time that `follow` names, asks the registries, and gives the node as it would be with
    /// the images that may be taken.
    async fn with_newer_images(
        &self,
        acting: &Acting<'_>,
        snapshot: &mut Snapshot,
        pass: &mut Pass,
    ) -> Result<Option<Snapshot>> {
        let Acting {
            host,
            caller,
            files,
            ..
        } = *acting;
        let first = files.followed.first();
        let is_due = self
            .following
            .is_due(host, first.and_then(|it| it.options.follow.as_ref()));
        let Some(step) = first.filter(|_| is_due) else {
            return Ok(None);
        };
        pass.runs.push(
            execute::pull(
                host,
                &files.followed,
                snapshot.clone(),
                caller,
                acting.run_lock,
            )
            .await,
        );
        *snapshot = acting.look_again().await?;

        // Another stack's staged images are not this one's to take.
        let mut wanted = snapshot.clone();
        let definitions = || files.followed.iter().flat_map(|step| &step.definitions);
        let is_own = |image: &str| definitions().any(|it| it.image() == Some(image));
        following::take_ripe_images(host, &step.options, &is_own, &mut wanted)?;
        Ok(Some(wanted))
    }

    /// Applies the files if that is due. Says whether it did.
    async fn converge(&self, acting: &Acting<'_>, snapshot: &Snapshot, pass: &mut Pass) -> bool {
        let Acting { host, caller, .. } = *acting;
        let steps = &acting.files.followed;
        let end_of_grace = self.notice_files(steps, snapshot);
        pass.look_again_at(end_of_grace);
        if end_of_grace.is_some() || !self.memory.borrow().may_converge() {
            return false;
        }
        let forecast = execute::forecast(None, steps, snapshot.clone()).await;
        if !forecast.has_work && !forecast.has_failed {
            return false;
        }
        let are_whole = self.are_whole(acting, &forecast, snapshot);
        if caller.interrupt.unless(are_whole).await != Some(true) {
            pass.restraint = Some(Restraint::BadFiles);
            return false;
        }
        drop(forecast);
        let events = execute::apply(host, steps, snapshot.clone(), caller, acting.run_lock).await;
        self.memory.borrow_mut().converged(&events);
        for hold in self.learn(&events, false) {
            let name = hold.name.clone();
            // An operator's hold may have come since, and says more.
            let edits = |snapshot: &Snapshot| {
                let is_free = !snapshot.state.holds.contains_key(&name);
                Vec::from_iter(is_free.then(|| Edit::hold(hold.clone())))
            };
            let events = execute::store_edits(host, &name, &edits, snapshot.clone(), caller).await;
            pass.runs.push(events);
        }
        pass.runs.push(events);
        true
    }

    /// Gives the end of the orphans' grace, if that is still to come. Orphans go first, or a
    /// renamed file would run twice, so their grace holds the other files back too.
    fn notice_files(&self, steps: &[Step], snapshot: &Snapshot) -> Option<Instant> {
        let mut memory = self.memory.borrow_mut();
        let mut due = BTreeSet::new();
        memory.unselected.clear();
        for step in steps {
            due.extend(orphans::find(step, snapshot).due);
            let left_out = step.names.iter();
            let left_out = left_out.filter(|name| step.definition(name).is_none());
            memory.unselected.extend(left_out.cloned());
        }
        memory.notice_files(signature(steps, snapshot));
        memory.end_of_grace(due)
    }

    /// Whether nobody was half-way through writing what the pass has read. Half a YAML file or an
    /// env file can be valid. A writer that is there now shows by its open file, and one that has
    /// gone since the reading shows by what it has written.
    async fn are_whole(
        &self,
        acting: &Acting<'_>,
        forecast: &Forecast,
        snapshot: &Snapshot,
    ) -> bool {
        let files = acting.host.files.as_ref();
        if files.open_for_writing(&acting.files.paths).is_some() {
            return false;
        }
        let again = (self.load)();
        if !again.is_valid() || !are_same(&again.steps, &acting.files.read) {
            return false;
        }
        let changes = forecast.changes().map(|change| change.summary.id());
        let changes = BTreeSet::from_iter(changes);
        for step in &acting.files.followed {
            for definition in &step.definitions {
                // A forecast has no failures, and so no rescue and none of a rescue's handlers.
                let may_run = definition.is_conditional()
                    || definition.is_handler()
                    || changes.contains(&EntryId::new(&step.config_id, &definition.name));
                let read = snapshot.inputs(&step.config_id, &definition.name);
                if may_run && !inputs::are_whole(files, step, definition, &read).await {
                    return false;
                }
            }
        }
        true
    }

    async fn is_unsettled(&self, files: &Files, snapshot: &Snapshot) -> bool {
        let healed = self.healing_steps(&snapshot.state, |_| true);
        let may_converge = self.memory.borrow().may_converge();
        let followed: &[Step] = if may_converge { &files.followed } else { &[] };
        for steps in [followed, &healed] {
            let forecast = execute::forecast(None, steps, snapshot.clone()).await;
            if forecast.changes().next().is_some() {
                return true;
            }
        }
        false
    }

    /// What was last applied and `includes` picks, less what is backing off or about to be removed.
    fn healing_steps(&self, state: &State, includes: fn(&Record) -> bool) -> Vec<Step> {
        let memory = self.memory.borrow();
        let is_due = |record: &Record| includes(record) && memory.may_heal(record.name());
        let applied = self.scope.applied_steps(state).into_iter();
        applied
            .map(|applied| healing::step(applied, state, is_due))
            .collect()
    }

    async fn restart_unhealthy(
        &self,
        host: &Host,
        snapshot: &Snapshot,
        caller: &Caller<'_>,
    ) -> Vec<Event> {
        let containers = snapshot.containers.values();
        let sick = containers.filter(|container| self.wants_restart(container, snapshot));
        let command = Command {
            verb: Verb::Restart,
            targets: sick.map(|container| Target::new(&container.name)).collect(),
            reason: Reason::Unhealthy,
        };
        if command.targets.is_empty() {
            return Vec::new();
        }
        let events = command::run_command(host, &command, snapshot.clone(), caller, false).await;
        self.learn(&events, true);
        for target in &command.targets {
            let applied = snapshot
                .state
                .service(&target.name)
                .and_then(|it| snapshot.state.step_of(it));
            if let Some(mut alerts) =
                applied.and_then(|it| Alerts::new(host, it.stack(), &it.options.alert))
            {
                alerts
                    .raise(
                        AlertEvent::Unhealthy,
                        &target.name,
                        "it was unhealthy, and is restarted",
                    )
                    .await;
            }
        }
        events
    }

    fn wants_restart(&self, container: &Container, snapshot: &Snapshot) -> bool {
        if container.health != Health::Unhealthy || container.has_temporary_name() {
            return false;
        }
        let Some(record) = snapshot.record_of(container) else {
            return false;
        };
        let applied = snapshot.state.step_of(record);
        let in_scope = self.scope.applied_steps(&snapshot.state);
        let unit = record.revision.unit();
        record.definition().settings.on_unhealthy == Some(OnUnhealthy::Restart)
            && record.is_service()
            && applied.is_some_and(|applied| in_scope.contains(&applied))
            && holds::by_other_means(&unit, Some(container), Some(record), snapshot).is_none()
            && self.memory.borrow().may_heal(&container.name)
    }

    /// Takes note of a run, and gives the holds for the entries that are flapping.
    fn learn(&self, events: &[Event], is_repair: bool) -> Vec<Hold> {
        let mut memory = self.memory.borrow_mut();
        let mut holds = Vec::new();
        for entry in events.iter().filter_map(Event::entry) {
            // One that is on probation is told of again.
            let is_news = (entry.changed || entry.has_failed())
                && entry.completion != Completion::OnProbation;
            if is_news
                && memory.is_flapping_after(entry, is_repair)
                && let Some(revision) = &entry.summary.revision
            {
                holds.push(holds::on(revision, HoldReason::Flapping));
            }
        }
        holds
    }
}

/// A service that is up again, by whatever means, is no longer stopped. Says whether there was one.
async fn end_lifted_stops(host: &Host, snapshot: &Snapshot, caller: &Caller<'_>) -> bool {
    let mut has_ended = false;
    for name in snapshot.state.holds.keys() {
        let edits = |snapshot: &Snapshot| {
            let hold = snapshot.state.holds_named(name).stopped;
            let lifted = hold.filter(|hold| holds::is_lifted(hold, snapshot));
            Vec::from_iter(lifted.map(Edit::release))
        };
        if !edits(snapshot).is_empty() {
            execute::store_edits(host, name, &edits, snapshot.clone(), caller).await;
            has_ended = true;
        }
    }
    has_ended
}

fn are_same(steps: &[Step], others: &[Step]) -> bool {
    steps.len() == others.len()
        && steps.iter().zip(others).all(|(step, other)| {
            step.dir == other.dir
                && step.names == other.names
                && step.definitions == other.definitions
        })
}

/// Changes when there is something new to try.
fn signature(steps: &[Step], snapshot: &Snapshot) -> String {
    let mut parts = vec![json!(snapshot.images)];
    for step in steps {
        for definition in &step.definitions {
            let inputs = snapshot.inputs(&step.config_id, &definition.name);
            let digests = inputs.digests(definition, &step.options);
            parts.push(json!([definition.name, definition.file_digest, digests]));
        }
    }
    sha256(json!(parts).to_string())
}
