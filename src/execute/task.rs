//! One entry's turn: decide afresh, act, retry, and report.

use std::time::Instant;

use super::failure::{Aftermath, Failure};
use super::gate::Gate;
use super::handlers::Handlers;
use super::run::Run;
use super::{exec, images, job, service, step, swap};
use crate::host::container::{Container, Health};
use crate::host::{Error, Result};
use crate::model::record::{Outcome, Record};
use crate::model::report::{Action, Entry, Verdict};
use crate::model::snapshot::Snapshot;
use crate::observe::HostFiles;
use crate::observe::inputs::missing_paths;
use crate::plan::walk::Ending;
use crate::plan::{Decision, decide, holds};
use crate::spec::blueprint::Blueprint;
use crate::spec::definition::{Definition, Kind};
use crate::spec::fingerprint::Inputs;
use crate::spec::options::Wait;
use crate::spec::step::{Mode, Step};
use crate::spec::values::When;

#[derive(Clone)]
pub struct Task<'a> {
    pub run: &'a Run<'a>,
    pub step: &'a Step,
    pub definition: &'a Definition,
    pub decision: Decision,
}

impl<'a> Task<'a> {
    pub async fn take_turn(
        run: &'a Run<'a>,
        step: &'a Step,
        definition: &'a Definition,
        trigger: Option<&str>,
        handlers: &Handlers<'_>,
    ) -> Ending {
        let (began, mut task) = (
            Instant::now(),
            Task {
                run,
                step,
                definition,
                decision: Decision::default(),
            },
        );
        let settled = run.settled.borrow_mut().remove(&definition.name);
        let decided = task.decide(trigger).await.map_err(Failure::untouched);
        let (mut entry, acts) = (task.entry(), task.decision.changes_something());
        let result = match (decided, settled.clone()) {
            (Err(failure), _) | (_, Some(Err(failure))) => Err(failure),
            _ if task.decision.action == Action::Conflict => {
                Err(Failure::untouched(Error::new(&task.decision.reason)))
            }
            _ if acts => task.act(trigger, handlers).await,
            _ => task.leave().await.map(|()| None),
        };
        entry.seconds = began.elapsed().as_secs_f64();
        let ending = match result {
            Ok(_) if !acts && settled.is_some() => return Ending::Succeeded { changed: true },
            Ok(exit_code) => {
                (entry.changed, entry.exit_code) = (acts, exit_code);
                let held =
                    run.see(|snapshot| holds::ending(step, definition, &task.decision, snapshot));
                held.unwrap_or(Ending::Succeeded { changed: acts })
            }
            Err(failure) => {
                entry = task.failed(entry, failure);
                Ending::Failed
            }
        };
        run.finish(entry);
        ending
    }

    pub fn name(&self) -> &'a str {
        &self.definition.name
    }

    pub fn unit_name(&self) -> String {
        self.step.flavor().unit(self.name())
    }

    pub fn container(&self) -> Result<Container> {
        self.run
            .container(self.name())
            .ok_or_else(|| Error::new("its container was removed during the run"))
    }

    pub fn may_roll_back(&self) -> bool {
        self.definition
            .settings
            .rollback
            .unwrap_or(self.step.options.rollback)
    }

    pub fn inputs(&self) -> Inputs {
        self.run
            .see(|snapshot| snapshot.inputs(self.step, self.definition))
    }

    /// Earlier entries may have written this one's files, or stopped or started it.
    async fn decide(&mut self, trigger: Option<&str>) -> Result<()> {
        let (run, step, definition) = (self.run, self.step, self.definition);
        if run.has_acted.get() {
            run.edit(|snapshot| HostFiles::default().refresh(snapshot, step, definition));
        }
        self.decision = run.see(|snapshot| decide(step, definition, snapshot, trigger));
        if run.has_acted.get() && self.decision.changes_something() {
            if let Some(container) = run.container(self.name()) {
                run.inspect(&container).await?;
            }
            let name = self.unit_name();
            if let Some(mut unit) = run.see(|snapshot| snapshot.units.get(&name).cloned()) {
                run.node.systemd.refresh(&name, &mut unit).await?;
                run.edit(|snapshot| snapshot.units.insert(name, unit));
            }
            self.decision = run.see(|snapshot| decide(step, definition, snapshot, trigger));
        }
        if self.decision.hold.is_none() && step.mode != Mode::Heal {
            run.release(self.name());
        }
        self.decision
            .warning
            .iter()
            .for_each(|warning| run.warn(warning.clone()));
        Ok(())
    }

    pub fn entry(&self) -> Entry {
        let mut entry = self.decision.entry(self.step, self.definition);
        if self.decision.changes_something() {
            let view = self.run.request.view;
            self.run.see(|snapshot| {
                view.illustrate(
                    &mut entry,
                    self.step,
                    self.definition,
                    &self.decision,
                    snapshot,
                )
            });
        }
        entry
    }

    fn failed(&self, entry: Entry, failure: Failure) -> Entry {
        // Podman's errors quote the request. A value that is also the name, an image or a path is no secret.
        let public = format!(
            "{} {:?}",
            self.name(),
            self.definition
                .settings
                .canonical(|key| key.name != "environment")
        );
        let values: Vec<String> = self
            .environment_values()
            .into_iter()
            .filter(|value| !public.contains(value))
            .collect();
        Entry {
            result: if failure.aftermath == Aftermath::RolledBack {
                Verdict::RolledBack
            } else {
                Verdict::Failed
            },
            changed: failure.aftermath != Aftermath::Untouched,
            error: Some(
                self.run
                    .request
                    .view
                    .secrets
                    .mask(&failure.message, &values),
            ),
            exit_code: failure.exit_code,
            output: failure.output,
            ..entry
        }
    }

    pub fn environment_values(&self) -> Vec<String> {
        self.inputs()
            .environment
            .into_values()
            .chain(self.definition.settings.environment.0.values().cloned())
            .collect()
    }

    /// Nothing changes on the node, but the record follows the file.
    async fn leave(&self) -> Result<(), Failure> {
        if self.step.mode != Mode::Heal && self.decision.hold.is_none() {
            let record = self.run.see(|snapshot| {
                let known = snapshot.state.record(&self.step.config_id, self.name());
                let known = known.filter(|record| record.fingerprint == self.decision.fingerprint);
                let updated = |record: &Record| Record {
                    definition: self.definition.clone(),
                    dir: self.step.dir.clone(),
                    ..record.clone()
                };
                self.decision
                    .record_of_kept(self.step, self.definition, snapshot)
                    .or_else(|| known.map(updated))
            });
            record
                .into_iter()
                .for_each(|record| self.run.save_record(record, false));
        }
        self.await_health_if_needed()
            .await
            .map_err(|failure| failure.leaving(Aftermath::Untouched))
    }

    /// Whether an entry that has something to do waits for this one to be healthy.
    pub fn has_child_waiting_for_health(&self) -> bool {
        let has_work = |child: &Definition| {
            let is_due = self
                .run
                .see(|snapshot| decide(self.step, child, snapshot, None).changes_something());
            is_due || self.decision.changes_something()
        };
        step::children(self.step, self.definition)
            .any(|(child, when)| when == When::Healthy && has_work(child))
    }

    /// `--wait healthy` holds for a service that is kept too, or a failed run would pass by being repeated.
    pub async fn await_health_if_needed(&self) -> Result<(), Failure> {
        let is_gated = self.step.options.wait == Wait::Healthy
            && self.definition.kind() == Kind::Service
            && self.decision.keeps_container
            && self.step.mode != Mode::Heal;
        let is_in_doubt = |container: &Container| {
            matches!(container.health, Health::Starting | Health::Unhealthy)
        };
        match self
            .run
            .container(self.name())
            .filter(|container| container.is_running() && self.definition.is_container())
        {
            Some(container)
                if (is_gated && is_in_doubt(&container)) || self.has_child_waiting_for_health() =>
            {
                Gate::healthy(self.definition)
                    .pass(self.run, &container)
                    .await
            }
            _ => Ok(()),
        }
    }

    async fn act(
        &mut self,
        trigger: Option<&str>,
        handlers: &Handlers<'_>,
    ) -> Result<Option<i32>, Failure> {
        let (settings, options, request) = (
            &self.definition.settings,
            &self.step.options,
            self.run.request,
        );
        let _shown = request.progress.began(self.name(), self.decision.action);
        let notice = handlers.notify(self).map_err(Failure::untouched)?;
        let (mut retries_left, mut has_changed) =
            (settings.retries.unwrap_or(options.retries), false);
        let pause = settings
            .retry_sleep
            .map_or(options.retry_sleep, |span| span.0);
        let result = loop {
            let failure = match self.perform().await {
                Err(failure)
                    if retries_left > 0
                        && matches!(
                            failure.aftermath,
                            Aftermath::Untouched | Aftermath::Changed
                        ) =>
                {
                    failure
                }
                result => break result,
            };
            (retries_left, has_changed) = (
                retries_left - 1,
                has_changed || failure.aftermath == Aftermath::Changed,
            );
            request.progress.note(&format!(
                "{} failed; trying again in {}",
                self.name(),
                humantime::format_duration(pause)
            ));
            self.run.has_acted.set(true);
            let waited = request
                .interrupt
                .unless(tokio::time::sleep(pause))
                .await
                .is_some();
            if !waited || self.decide(trigger).await.is_err() || !self.decision.changes_something()
            {
                break Err(failure);
            }
        };
        let is_service = self.definition.kind() == Kind::Service;
        let result = result.map_err(|f| {
            if has_changed && f.aftermath == Aftermath::Untouched {
                f.leaving(Aftermath::Changed)
            } else {
                f
            }
        });
        let stands = result
            .as_ref()
            .err()
            .is_none_or(|failure| match failure.aftermath {
                Aftermath::LeftRunning => true,
                Aftermath::Changed => is_service,
                Aftermath::Untouched | Aftermath::RolledBack => false,
            });
        handlers.settle(self, notice, stands);
        result
    }

    async fn perform(&self) -> Result<Option<i32>, Failure> {
        match (self.definition.kind(), self.decision.action) {
            (Kind::Job, _) => job::run(self).await,
            (Kind::Exec, _) => exec::run(self).await.map(Some),
            (Kind::Service, Action::Replace) => swap::replace(self).await.map(|()| None),
            (Kind::Service, _) => service::converge(self).await.map(|()| None),
            (Kind::Restart | Kind::Reload | Kind::Flush, _) => {
                service::signal(self).await.map(|()| None)
            }
        }
    }

    /// Creates the container under `name`. Failing here changes nothing.
    pub async fn create(
        &self,
        name: &str,
        complete: impl FnOnce(&mut Blueprint<'_>),
    ) -> Result<Container> {
        let (inputs, decision) = (self.inputs(), &self.decision);
        let problems: Vec<String> = inputs
            .problems
            .into_iter()
            .chain(missing_paths(self.definition))
            .collect();
        if !problems.is_empty() {
            return Err(Error::new(problems.join("; ")));
        }
        let mut revision = decision.revision(self.step, self.definition);
        revision.file_environment = Some(inputs.environment);
        let mut blueprint = Blueprint::new(&revision, name);
        blueprint.image_id = images::ensure(self).await?;
        for partner in self.definition.settings.shares() {
            let found = match self.run.container(partner) {
                None => self.run.node.podman.find(partner).await?,
                known => known,
            };
            let missing = || {
                Error::new(format!(
                    "it shares with {partner}, which does not exist: give that a lower start_order"
                ))
            };
            blueprint
                .shared_ids
                .insert(partner.to_owned(), found.ok_or_else(missing)?.id);
        }
        complete(&mut blueprint);
        let container = self.run.node.podman.create(&blueprint).await?;
        self.run.saw(container.clone());
        Ok(container)
    }

    pub fn record(&self, container: &Container, outcome: Option<Outcome>) -> Record {
        let record = self
            .decision
            .record(self.step, self.definition, container, outcome);
        let was_created_here = self
            .run
            .see(|snapshot| snapshot.was_created_here(container));
        Record {
            created_here: record.created_here || was_created_here,
            ..record
        }
    }

    /// A heal that keeps the container does not look at its files, so it must not record them as applied.
    pub fn save_service_record(&self, container: &Container) {
        if self.step.mode != Mode::Heal || self.decision.creates_container() {
            let known = |snapshot: &Snapshot| {
                snapshot
                    .record_of(container)
                    .is_some_and(|record| record.is_start_owed)
            };
            self.run.save_record(
                Record {
                    is_start_owed: self.run.see(known),
                    ..self.record(container, None)
                },
                false,
            );
        }
    }
}
