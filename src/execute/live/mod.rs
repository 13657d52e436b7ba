//! Performs operations on a host.

mod addresses;
mod before_start;
mod config_inputs;
mod containers;
mod create;
mod death;
mod exec;
mod free_name;
mod gate;
mod history;
mod holder;
mod image_volumes;
mod images;
mod inheritance;
mod job;
mod move_in;
mod probation;
mod quadlet;
mod resources;
mod session;
mod sockets;
mod staging;
mod stand_in;
mod units;
mod verify;
mod way_back;

pub use staging::has_decided_trial;

use std::rc::Rc;

use async_trait::async_trait;
use session::Session;

use super::context::Context;
use super::event::Finished;
use super::failure::Failure;
use super::performer::Performer;
use crate::execute::event::Event;
use crate::execute::{Completion, incidents};
use crate::host::engine::PullOptions;
use crate::host::store::{Attempt, LockName};
use crate::host::{Error, Host, Result};
use crate::observe::inputs::{self, Reader};
use crate::observe::node;
use crate::plan::operation::{
    ContainerOperation, Leftover, QuadletOperation, Recording, ResourceOperation, UnitOperation,
    Wait,
};
use crate::spec::definition::Definition;
use crate::spec::entry_id::EntryId;
use crate::spec::options::Options;
use crate::spec::revision::Revision;
use crate::spec::step::{Asker, Step};
use crate::state::archive::Archive;
use crate::state::{Edit, FrontEnd, HoldReason, Phase, Transaction, directory};

/// The performer of every run that changes something.
pub struct Live<'a> {
    session: Session<'a>,
    needs_guard: bool,
}

impl<'a> Live<'a> {
    /// A performer for the context's run.
    pub fn new(context: &'a Context<'a>, host: &'a Host, options: &Options) -> Self {
        Self {
            session: Session::new(context, host, options),
            needs_guard: false,
        }
    }

    /// The same for a run that holds the run lock, and that leaves nothing down if it is killed.
    /// systemd starts a killed daemon again, and that recovers by itself.
    pub fn guarded(context: &'a Context<'a>, host: &'a Host, options: &Options) -> Self {
        Self {
            needs_guard: context.caller.front_end != FrontEnd::Daemon,
            ..Self::new(context, host, options)
        }
    }

    /// Ends the guard, once all of the process's work is on record. It stays to try again if a fault of
    /// the node has kept the run from ending a probation or a rollback.
    pub async fn dismiss_guard(&self) {
        let context = self.session.context;
        let is_cut_short = context
            .snapshot()
            .state
            .transactions
            .values()
            .any(|it| matches!(it.phase, Phase::Probation | Phase::RollingBack));
        if !is_cut_short || context.caller.interrupt.is_requested() {
            let _ = self.session.host.init.writer().dismiss_guard().await;
        }
    }

    async fn before_stop(&self) {
        if self.needs_guard
            && let Err(error) = self.session.host.init.writer().post_guard().await
        {
            self.session.context.warn(format!(
                "{error}; if this run is killed, a service may stay down until the next"
            ));
        }
    }

    /// Warns of the state's damaged files, and keeps them under names that are no longer read.
    pub fn set_damage_aside(&self) {
        let context = self.session.context;
        let store = self.session.host.store.as_ref();
        let damaged = context.snapshot().state.damaged.clone();
        for path in damaged {
            let shown = store.locate(&path);
            context.warn(format!(
                "{} is damaged, and counts as absent",
                shown.display()
            ));
            if let Err(error) = directory::set_aside(store, &path) {
                context.warn(error.message);
            }
        }
    }

    /// Gives their units back to the services that these steps' Quadlet files have not replaced.
    pub async fn keep_predecessors(&self, steps: &[Step]) {
        if let Err(failure) = quadlet::keep_predecessors(&self.session, steps).await {
            self.session.context.error(failure.message);
        }
    }

    /// Keeps the Quadlet units that a failed run has not reached on the files that they were applied with.
    pub async fn keep_unreached_inputs(&self, steps: &[Step]) {
        if let Err(failure) = quadlet::keep_unreached_inputs(&self.session, steps).await {
            self.session.context.warn(failure.message);
        }
    }

    /// The same for the other services. Where the files are as applied, it takes that precaution away again.
    pub async fn guard_unreached(&self, steps: &[Step], has_failed: bool) {
        if let Err(error) = config_inputs::guard_unreached(&self.session, steps, has_failed).await {
            self.session.context.warn(error.message);
        }
    }

    /// Gives a service's container its addresses, if this run has made that and leaves its start to systemd.
    pub async fn give_addresses(&self, name: &str) {
        let unit = self
            .session
            .context
            .snapshot()
            .state
            .service(name)
            .map(|it| it.revision.unit());
        let made = self
            .session
            .context
            .container(name)
            .filter(|_| self.session.needs_sync.get());
        if let Some((container, unit)) = made.zip(unit) {
            addresses::give(&self.session, &container, &unit).await;
        }
    }

    /// Keeps other users from reading the variables that Podman stores. If that fails, so does any
    /// first creation, and the rest of the run does no harm.
    pub async fn keep_private(&self) {
        if let Err(error) = self.session.engine().keep_private().await {
            self.session.context.warn(error.message);
        }
    }

    /// Stores copies of the mounted files that are in effect, for a later way back.
    pub async fn store_config_inputs(&self) {
        if let Err(error) = config_inputs::store_all(&self.session).await {
            self.session.context.warn(format!(
                "{error}; a rollback would find that as it is by then"
            ));
        }
    }

    /// Stores what these events leave undone, for `status`. A run loses nothing if that fails.
    pub fn note_incidents(&self, steps: &[Step], events: &[Event]) {
        let Session { context, host, .. } = self.session;
        let edits = incidents::edits(steps, events, &context.snapshot(), context.caller.secrets);
        for edit in edits {
            if let Err(error) = directory::save(host.store.as_ref(), &edit) {
                tracing::debug!("{error}");
            }
        }
    }

    /// Adds the failed pulls among these events to the history.
    pub fn note_failed_pulls(&self, steps: &[Step], events: &[Event]) {
        history::add_failed_pulls(&self.session, steps, events);
    }

    /// Fetches an image that the node lacks, and tells of it in an event. Says whether it is there
    /// now.
    pub async fn pull(&self, image: &str, options: &PullOptions) -> bool {
        images::pull(&self.session, image, options).await.is_ok()
    }

    /// The same for the very image of an earlier revision, by one of these references.
    pub async fn pull_again(&self, revision: &Revision, references: &[String]) -> bool {
        images::pull_again(&self.session, revision, references).await
    }

    /// Fetches the missing images of these steps, and stages the newer ones.
    pub async fn stage_images(&self, steps: &[Step], concurrency: usize) {
        staging::stage_all(&self.session, steps, concurrency).await;
    }

    /// Puts back the names that interrupted pulls have moved.
    pub async fn settle_interrupted_pulls(&self) {
        staging::settle_interrupted(&self.session).await;
    }

    /// Puts the staged images that the run takes in effect. Says whether they all are.
    pub async fn take_staged_images(&self, is_trial: bool) -> bool {
        staging::take_all(&self.session, is_trial).await
    }

    /// Undoes that for the images on trial that have failed, in a run with these events or in a killed one.
    pub async fn end_trials(&self, events: &[Event]) {
        if let Err(error) = staging::end_trials(&self.session, events).await {
            self.session.context.warn(error.message);
        }
    }

    /// Whether the snapshot has anything under a name. If not, no other run has a reason to touch
    /// it.
    fn is_known(&self, name: &str) -> bool {
        let snapshot = self.session.context.snapshot();
        snapshot.family(name).next().is_some()
            || snapshot.state.records_named(name).next().is_some()
    }
}

#[async_trait(?Send)]
impl Performer for Live<'_> {
    fn concurrency(&self, allowed: usize) -> usize {
        allowed
    }

    fn try_lock(&self, name: &str, purpose: &str) -> Result<Attempt> {
        let writer = self.session.host.store.writer();
        writer.try_lock(&LockName::Entry(name.to_owned()), purpose)
    }

    async fn refresh(&self, names: &[String]) -> Result<()> {
        let Session { context, host, .. } = self.session;
        if names.iter().any(|name| self.is_known(name)) {
            let has_unit = |unit: &str| context.snapshot().units.contains_key(unit);
            let listing = node::list_names(host, names, has_unit).await?;
            listing.replace_in(&mut context.snapshot_mut());
        }
        for name in names {
            quadlet::refresh(&self.session, name).await?;
        }
        let mut declared = context.snapshot().declared.clone();
        declared.retain(|_, entry| names.contains(entry));
        for id in declared.keys() {
            resources::refresh(&self.session, id).await?;
        }
        let mut snapshot = context.snapshot_mut();
        let state = &mut snapshot.state;
        for name in names {
            directory::reload(host.store.as_ref(), name, state)?;
            if let Some(unreadable) = state.unreadable_about(name) {
                return Err(Error::new(&unreadable.message));
            }
        }
        Ok(())
    }

    async fn refresh_inputs(&self, step: &Step, definition: &Definition) {
        let Session { context, host, .. } = self.session;
        let files = host.files.as_ref();
        quadlet::refresh_surroundings(&self.session, definition).await;
        let known = context.snapshot().inputs(&step.config_id, &definition.name);
        let inputs = Reader::new(files).read(step, definition).await;
        if inputs == *known {
            return;
        }
        // The daemon is woken again when the writer has done.
        if step.goal.is_for(Asker::Daemon)
            && !inputs::are_whole(files, step, definition, &inputs).await
        {
            return;
        }
        let key = EntryId::new(&step.config_id, &definition.name);
        context.snapshot_mut().inputs.insert(key, Rc::new(inputs));
    }

    async fn running_dependants(&self, unit: &str) -> Result<Vec<String>> {
        quadlet::running_dependants(&self.session, unit).await
    }

    async fn change_quadlet(&self, operation: &QuadletOperation) -> Result<(), Failure> {
        if matches!(operation, QuadletOperation::Stop { .. }) {
            self.before_stop().await;
        }
        quadlet::change(&self.session, operation).await
    }

    async fn discard(&self, leftover: &Leftover) -> Result<(), Failure> {
        let engine = self.session.engine();
        match leftover {
            Leftover::Image(id) => engine.remove_image(id).await?,
            Leftover::Log(path) => engine.remove_log(path).await?,
        }
        Ok(())
    }

    async fn change_container(&self, operation: &ContainerOperation) -> Result<(), Failure> {
        if matches!(operation, ContainerOperation::Cover(_)) {
            self.before_stop().await;
        }
        containers::change(&self.session, operation).await
    }

    async fn change_unit(&self, operation: &UnitOperation) -> Result<(), Failure> {
        if matches!(
            operation,
            UnitOperation::Stop(_) | UnitOperation::StopAlone(_)
        ) {
            self.before_stop().await;
        }
        units::change(&self.session, operation).await
    }

    async fn change_resource(&self, operation: &ResourceOperation) -> Result<(), Failure> {
        resources::change(&self.session, operation).await
    }

    async fn wait(&self, wait: &Wait) -> Result<Option<i32>, Failure> {
        let session = &self.session;
        match wait {
            Wait::Gates {
                checks,
                is_interruptible,
            } => gate::pass_all(session, checks, *is_interruptible).await?,
            Wait::Units {
                runners,
                gate,
                is_interruptible,
            } => quadlet::pass_all(session, runners, *gate, *is_interruptible).await?,
            Wait::Probation(checks) => probation::watch_containers(session, checks).await?,
            Wait::UnitsOnProbation { runners, gate } => {
                quadlet::watch_all(session, runners, *gate).await?
            }
            Wait::Sockets { name, unit } => sockets::check_kept(session, name, unit).await?,
            Wait::EarlierJob(task) => job::await_earlier(session, task).await?,
            Wait::Job(task) => return job::await_result(session, task).await,
            Wait::Scheduled { name, unit } => {
                return job::run_scheduled(session, name, unit).await.map(Some);
            }
            Wait::Target(task) => exec::await_target(session, task).await?,
            Wait::Exec { task, resumes } => {
                return exec::run(session, task, *resumes).await.map(Some);
            }
        }
        Ok(None)
    }

    async fn complete(&self, recording: &Recording) -> Result<Recording, Failure> {
        create::complete(&self.session, recording).await
    }

    fn store(&self, edit: Edit, is_required: bool) -> Result<(), Failure> {
        self.session.store(edit, is_required)
    }

    fn make_room(&self, revision: &Revision) -> Result<(), Failure> {
        directory::make_room(self.session.host.store.as_ref(), revision)
            .map_err(session::without_room)
    }

    async fn prepare_phase(&self, transaction: &Transaction) {
        match transaction.phase {
            Phase::RollingBack => {
                way_back::note_new_volumes(&self.session, transaction).await;
                way_back::follow_moved_sources(&self.session, transaction).await
            }
            Phase::Exchanging | Phase::Restarting => {
                addresses::hand_over(&self.session, transaction).await
            }
            _ => {}
        }
    }

    async fn post_guard(&self) {
        self.before_stop().await;
    }

    fn remember(&self, finished: &Finished) {
        let id = finished.summary.id();
        let hold = self
            .session
            .context
            .snapshot()
            .state
            .holds_named(&id.name)
            .rejected
            .map(|it| it.reason);
        if finished.completion == Completion::RolledBack && hold == Some(HoldReason::RolledBack) {
            // It matters only if this run is killed.
            let _ = Archive(self.session.host.store.as_ref()).owe_undo(id);
        }
        history::add_turn(&self.session, finished);
    }

    async fn find_dead(
        &self,
        services: &[(String, String)],
        is_last: bool,
    ) -> Result<Vec<(String, Failure)>> {
        verify::find_dead(&self.session, services, is_last).await
    }

    async fn close(&self) {
        let session = &self.session;
        containers::remove_leftovers(session).await;
        if let Err(error) = resources::sweep_copies(session).await {
            session
                .context
                .warn(format!("{error}; the next run tries again"));
        }
        if let Err(failure) = quadlet::addresses::withdraw_all(session).await {
            session.context.warn(failure.message);
        }
        let reloading = session.host.init.writer().reload();
        let (reloaded, synced) = tokio::join!(reloading, session.sync());
        for error in [reloaded, synced].into_iter().filter_map(Result::err) {
            session.context.error(error.message);
        }
    }
}
