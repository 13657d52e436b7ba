//! Performs nothing, and assumes that everything succeeds.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, BTreeSet};

use async_trait::async_trait;

use super::context::Context;
use super::event::Finished;
use super::failure::Failure;
use super::performer::Performer;
use crate::compat::flavor::container_of;
use crate::host::store::{Attempt, Lock};
use crate::host::unit::UnitState;
use crate::host::{Host, Result};
use crate::observe::node;
use crate::plan::driver::quadlet;
use crate::plan::operation::{
    ContainerOperation, Leftover, QuadletOperation, Recording, ResourceOperation, UnitOperation,
    Wait,
};
use crate::plan::{effect, records};
use crate::spec::definition::Definition;
use crate::spec::revision::Revision;
use crate::spec::step::Step;
use crate::state::{Edit, Item, Transaction};

/// The performer of check mode, of `status`, and of the daemon's look before it acts.
pub struct Rehearsal<'a> {
    context: &'a Context<'a>,
    /// Asked only which of its own units depend on ours. Without it they are left out.
    host: Option<&'a Host>,
    /// The dependants that it has started. The snapshot does not hold the host's own.
    started: RefCell<BTreeSet<String>>,
    /// The generated units whose files it has changed.
    rewritten: RefCell<BTreeSet<String>>,

    has_work: Cell<bool>,
}

impl<'a> Rehearsal<'a> {
    /// A rehearsal on the context's snapshot.
    pub fn new(context: &'a Context<'a>, host: Option<&'a Host>) -> Self {
        Self {
            context,
            host,
            started: RefCell::default(),
            rewritten: RefCell::default(),

            has_work: Cell::new(false),
        }
    }

    /// Whether a real run would have changed the node, or what is remembered of its entries.
    pub fn has_work(&self) -> bool {
        self.has_work.get()
    }

    /// systemd still has the links of the files that this rehearsal has replaced, and lacks those of
    /// the units that it has loaded or started.
    fn amend_links(&self, whole: &str, parts: &mut BTreeMap<String, UnitState>) {
        let snapshot = self.context.snapshot();
        let rewritten = self.rewritten.borrow();
        parts.retain(|part, _| !rewritten.contains(part) || snapshot.names_unit(part, whole));
        let is_installed = |unit: &str| {
            snapshot
                .installed_quadlets()
                .any(|it| it.runner.unit == unit)
        };
        parts.retain(|part, _| !snapshot.is_generated(part) || is_installed(part));
        snapshot.add_guests(whole, parts);
        for member in snapshot.members_of(whole) {
            parts.entry(member).or_insert(UnitState::Inactive);
        }
    }
}

#[async_trait(?Send)]
impl Performer for Rehearsal<'_> {
    /// It has no locks that would keep two turns from the same container.
    fn concurrency(&self, _: usize) -> usize {
        1
    }

    fn try_lock(&self, _: &str, _: &str) -> Result<Attempt> {
        Ok(Attempt::Taken(Lock::new(())))
    }

    async fn refresh(&self, _: &[String]) -> Result<()> {
        Ok(())
    }

    async fn refresh_inputs(&self, _: &Step, _: &Definition) {}

    async fn running_dependants(&self, unit: &str) -> Result<Vec<String>> {
        let mut found = self.context.snapshot().parts_of(unit);
        found.retain(|part| !self.context.snapshot().unit(part).state.is_down());
        if let Some(host) = self.host {
            let amend = |whole: &str, parts: &mut _| self.amend_links(whole, parts);
            for (part, state) in node::dependants(host, unit, amend).await? {
                let known = self
                    .context
                    .snapshot()
                    .units
                    .get(&part)
                    .map(|unit| unit.state);
                let is_running = !known.unwrap_or(state).is_down()
                    || (known.is_none() && self.started.borrow().contains(&part));
                let is_recorded = container_of(&part)
                    .is_some_and(|name| self.context.snapshot().state.with_unit(name).is_some());
                if is_running && !is_recorded && !found.contains(&part) {
                    found.push(part);
                }
            }
        }
        Ok(found)
    }

    async fn change_quadlet(&self, operation: &QuadletOperation) -> Result<(), Failure> {
        self.has_work.set(true);
        match operation {
            QuadletOperation::Install { unit, .. } | QuadletOperation::Load(unit) => {
                self.rewritten.borrow_mut().insert(unit.clone());
            }
            QuadletOperation::Stop {
                runner,
                is_alone: false,
            } => {
                for unit in self.running_dependants(&runner.unit).await? {
                    quadlet::effect::stop_service(&unit, &mut self.context.snapshot_mut());
                }
            }
            QuadletOperation::Start { runner, .. } => {
                let mut snapshot = self.context.snapshot_mut();
                // A start makes the reload that a killed run has owed.
                quadlet::effect::apply(&QuadletOperation::Load(runner.unit.clone()), &mut snapshot);
                quadlet::effect::start_service(&runner.unit, &mut snapshot);
            }
            _ => {}
        }
        quadlet::effect::apply(operation, &mut self.context.snapshot_mut());
        Ok(())
    }

    async fn discard(&self, _: &Leftover) -> Result<(), Failure> {
        self.has_work.set(true);
        Ok(())
    }

    async fn change_container(&self, operation: &ContainerOperation) -> Result<(), Failure> {
        self.has_work.set(true);
        effect::of_container(operation, &mut self.context.snapshot_mut());
        Ok(())
    }

    async fn change_unit(&self, operation: &UnitOperation) -> Result<(), Failure> {
        self.has_work.set(true);
        if let UnitOperation::StartDependant(unit) | UnitOperation::TryStart(unit) = operation {
            self.started.borrow_mut().insert(unit.clone());
            quadlet::effect::start_service(unit, &mut self.context.snapshot_mut());
        }
        effect::of_unit(operation, &mut self.context.snapshot_mut());
        Ok(())
    }

    async fn change_resource(&self, operation: &ResourceOperation) -> Result<(), Failure> {
        self.has_work.set(true);
        effect::of_resource(operation, &mut self.context.snapshot_mut());
        Ok(())
    }

    async fn wait(&self, wait: &Wait) -> Result<Option<i32>, Failure> {
        if !matches!(
            wait,
            Wait::Gates { .. }
                | Wait::Units { .. }
                | Wait::Probation(_)
                | Wait::UnitsOnProbation { .. }
                | Wait::Sockets { .. }
        ) {
            self.has_work.set(true);
        }
        effect::of_wait(wait, &mut self.context.snapshot_mut());
        Ok(None)
    }

    async fn complete(&self, recording: &Recording) -> Result<Recording, Failure> {
        if records::lacks_details(&recording.revision, &self.context.snapshot()) {
            self.has_work.set(true);
        }
        Ok(recording.clone())
    }

    fn store(&self, edit: Edit, _: bool) -> Result<(), Failure> {
        // Who last applied a step, and how, is no reason for the daemon to apply it.
        if !matches!(edit, Edit::Save(Item::Step(_))) {
            self.has_work.set(true);
        }
        self.context.snapshot_mut().state.apply(edit);
        Ok(())
    }

    fn make_room(&self, _: &Revision) -> Result<(), Failure> {
        Ok(())
    }

    async fn prepare_phase(&self, _: &Transaction) {}

    async fn post_guard(&self) {}

    fn remember(&self, _: &Finished) {}

    async fn find_dead(&self, _: &[(String, String)], _: bool) -> Result<Vec<(String, Failure)>> {
        Ok(Vec::new())
    }

    async fn close(&self) {}
}
