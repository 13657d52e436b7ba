//! The decision for one entry: a service, a job, an exec or a handler's action.

use super::needs_delete::{Owner, Subject, shares_with};
use super::{Decision, UnitWork, holds};
use crate::adapter::systemd::unit_file;
use crate::model::container::{Container, ContainerState, Health};
use crate::model::definition::{Definition, Kind};
use crate::model::fingerprint::fingerprint;
use crate::model::options::{OnNewImage, OnOtherConfigId, Rerun};
use crate::model::record::{Outcome, Record};
use crate::model::report::Action;
use crate::model::snapshot::Snapshot;
use crate::model::step::{Mode, Step};
use crate::model::unit::{Unit, UnitState};
use crate::model::values::RunPolicy;

/// `trigger` says why a handler, a rescue or a clean-up must run even if it has converged.
pub fn decide(step: &Step, definition: &Definition, snapshot: &Snapshot, trigger: Option<&str>) -> Decision {
    let decider = Decider::new(step, definition, snapshot, trigger);
    if let Some(hold) = holds::find(step, definition, snapshot, &decider.base.fingerprint) {
        return Decision { hold: Some(hold), ..decider.with(Action::None, format!("held: {}", hold.explanation())) };
    }
    let decision = match definition.kind() {
        Kind::Service => decider.service(),
        Kind::Job => decider.job(),
        Kind::Exec => decider.exec(),
        Kind::Restart => decider.signal(Action::Restart),
        Kind::Reload => decider.signal(Action::Reload),
        Kind::Flush => decider.with(Action::None, "it runs the queued handlers"),
    };
    Decision { is_quiet: decision.is_quiet || step.mode == Mode::Heal, ..decision }
}

/// The decision for a service that is replaced together with the one that it shares with.
pub fn replacement(step: &Step, definition: &Definition, snapshot: &Snapshot, partner: &str) -> Decision {
    Decider::new(step, definition, snapshot, None).new_service(Action::Replace, shares_with(partner))
}

struct Decider<'a> {
    subject: Subject<'a>,
    step: &'a Step,
    definition: &'a Definition,
    trigger: Option<&'a str>,
    unit_name: String,
    unit: Unit,
    record: Option<&'a Record>,
    base: Decision,
}

impl<'a> Decider<'a> {
    fn new(step: &'a Step, definition: &'a Definition, snapshot: &'a Snapshot, trigger: Option<&'a str>) -> Self {
        let subject = Subject { step, definition, snapshot, inputs: snapshot.inputs(step, definition) };
        let (digests, config_hash) = (subject.inputs.digests(definition, &step.options), subject.config_hash());
        let fingerprint = fingerprint(definition, &digests, config_hash.as_deref());
        let unit_name = step.flavor().unit(&definition.name);
        Self {
            unit: snapshot.unit(&unit_name),
            record: snapshot.state.record(&step.config_id, &definition.name),
            base: Decision { fingerprint, digests, config_hash, ..Decision::default() },
            subject,
            step,
            definition,
            trigger,
            unit_name,
        }
    }

    fn with(&self, action: Action, reason: impl Into<String>) -> Decision {
        Decision { action, reason: reason.into(), ..self.base.clone() }
    }

    fn is_requested(&self) -> bool {
        self.step.mode == Mode::Requested
    }

    /// Settles a name that somebody else holds. `Ok` is the reason to take it; `Err` is the decision not to.
    fn contest(&self, container: &Container, owner: &Owner<'_>) -> Result<String, Box<Decision>> {
        let options = &self.step.options;
        let holder = match (owner, &container.marks.managed_by) {
            (Owner::Step(id), _) => format!("config_id {id}"),
            (_, Some(manager)) => format!("`{manager}`"),
            _ => "nobody (it has no managed_by label)".to_owned(),
        };
        let is_step = matches!(owner, Owner::Step(_));
        if self.step.mode == Mode::Heal || (is_step && self.subject.differences(container, &self.base).is_none()) {
            Err(self.with(Action::None, format!("it is managed by {holder}")).into())
        } else if options.take_over || (is_step && options.on_other_config_id == OnOtherConfigId::Replace) {
            Ok(format!("taken over from {holder}"))
        } else {
            let reason =
                format!("a container of this name is managed by {holder}: rename one of the two, or pass --take-over");
            Err(self.with(Action::Conflict, reason).into())
        }
    }

    fn taken_over(&self, decision: Decision) -> Decision {
        Decision { warning: Some(format!("{}: {}", self.definition.name, decision.reason)), ..decision }
    }

    /// A probe cannot be added to a container, so an adopted one may have none but its legacy timer.
    fn lacks_native_probe(&self, container: &Container) -> bool {
        self.definition.settings.healthcheck.is_active()
            && !self.step.options.healthcheck_disabled
            && self.subject.snapshot.is_adopted(container)
            && container.health == Health::None
    }

    fn unit_work(&self, kept: Option<&Container>) -> UnitWork {
        let (text, snapshot) = (unit_file::render(self.definition, self.step.flavor()), self.subject.snapshot);

        UnitWork {
            text: (self.unit.text.as_ref() != Some(&text)).then_some(text),
            enable: !self.unit.enabled,
            remove_legacy_timer: self.unit.has_legacy_timer
                && !self.step.options.healthcheck_disabled
                && !kept.is_some_and(|kept| self.lacks_native_probe(kept)),
            order_scope: kept
                .is_some_and(|kept| snapshot.is_adopted(kept) && !snapshot.ordered_scopes.contains(&kept.id)),
            remove: false,
        }
    }

    fn new_service(&self, action: Action, reason: impl Into<String>) -> Decision {
        Decision { unit: self.unit_work(None), ..self.with(action, reason) }
    }

    fn service(&self) -> Decision {
        let name = &self.unit_name;
        if self.unit.masked {
            return self.with(Action::Conflict, format!("{name} is masked: run `systemctl unmask {name}`"));
        }
        if let Some(path) = &self.unit.outranked_by {
            return self.with(
                Action::Conflict,
                format!("systemd would load {} instead of our unit: remove it", path.display()),
            );
        }
        let Some(container) = self.subject.container() else {
            return self.new_service(
                Action::Create,
                if self.record.is_some() { "its container is gone" } else { "it is new" },
            );
        };
        match self.subject.owner(container) {
            Owner::Us => {}
            owner => {
                let taken = |reason| self.taken_over(self.new_service(Action::Replace, reason));
                return self.contest(container, &owner).map_or_else(|decision| *decision, taken);
            }
        }
        let is_stuck =
            container.is_stuck() && (self.unit.state.is_down() || (self.is_requested() && self.unit.restarts > 0));
        let reason = match self.step.mode {
            _ if is_stuck => Some(format!("its container is stuck ({})", container.state)),
            Mode::Heal => None,
            Mode::Requested if self.definition.settings.recreate => Some("it says `recreate`".to_owned()),
            _ => self.subject.needs_delete(container, &self.base),
        };
        reason.map_or_else(|| self.kept_service(container), |reason| self.new_service(Action::Replace, reason))
    }

    fn kept_service(&self, container: &Container) -> Decision {
        let (work, snapshot) = (self.unit_work(Some(container)), self.subject.snapshot);
        let is_new_to_us = container.legacy_settings().is_some() && snapshot.record_of(container).is_none();
        let is_looping = container.keeps_restarting(self.unit.restarts, snapshot.now);
        // systemd is still at it, and the daemon is woken again when it is done.
        let is_systemds_turn = !self.is_requested() && !self.unit.state.is_down();
        let restarted_owner = self.subject.restarted_owner(container).filter(|_| self.unit.state == UnitState::Active);
        let not_running = match (container.state, self.unit.state) {
            _ if restarted_owner.is_some() => {
                restarted_owner.map(|owner| format!("it shares with {owner}, which has started anew"))
            }
            _ if is_systemds_turn => None,
            (_, UnitState::Restarting) => Some("it keeps restarting".to_owned()),
            _ if is_looping => Some("it keeps restarting".to_owned()),
            (ContainerState::Running, UnitState::Active) => None,
            (ContainerState::Running, _) => Some("it runs outside its unit".to_owned()),
            (ContainerState::Paused, _) => Some("it is paused".to_owned()),
            (_, UnitState::Failed) => Some("its unit has failed".to_owned()),
            _ => Some("it is not running".to_owned()),
        };
        let (action, reason) = match not_running {
            Some(reason) => (Action::Start, reason),
            None if is_new_to_us => (Action::Adopt, "it matches its definition".to_owned()),
            None if work.text.is_some() && self.unit.text.is_some() => {
                (Action::UpdateUnit, "only its unit differs".to_owned())
            }
            None if work.text.is_some() => (Action::UpdateUnit, "its unit file is missing".to_owned()),
            None if work.enable => (Action::UpdateUnit, "its unit is disabled".to_owned()),
            None if work.remove_legacy_timer => (Action::UpdateUnit, "it has a legacy healthcheck timer".to_owned()),
            None if work.order_scope => (Action::UpdateUnit, "it has no place in the shutdown order".to_owned()),
            None => (Action::None, "it is up to date".to_owned()),
        };
        let unhealthy = (container.health == Health::Unhealthy).then(|| format!("{} is unhealthy", container.name));
        let unprobed = (is_new_to_us && container.is_running() && self.lacks_native_probe(container))
            .then(|| format!("{} has no native healthcheck until it is next replaced", container.name));
        let warning = self.reported_image(container).or(unhealthy).or(unprobed);
        Decision {
            unit: work,
            keeps_container: true,
            is_cut_off: restarted_owner.is_some(),
            warning,
            ..self.with(action, reason)
        }
    }

    fn reported_image(&self, container: &Container) -> Option<String> {
        let is_reported = self.step.options.on_new_image == OnNewImage::Report || self.step.mode == Mode::Heal;
        let change = self.subject.new_image(&container.image_id).filter(|_| is_reported)?;
        Some(format!("{} is kept, although {change}", container.name))
    }

    /// Why a job or an exec that has converged runs all the same.
    fn reason_to_repeat(&self) -> Option<String> {
        let (settings, rerun) = (&self.definition.settings, self.step.options.rerun);
        let is_rerun = rerun == Rerun::All || (rerun == Rerun::Execs && self.definition.kind() == Kind::Exec);
        let asked = match settings.run {
            _ if !self.is_requested() => None,
            Some(RunPolicy::Always) => Some("it says `run: always`"),
            _ if settings.recreate => Some("it says `recreate`"),
            None if is_rerun => Some("converged work is rerun"),
            _ => None,
        };
        self.trigger.or(asked).map(str::to_owned)
    }

    fn repeated_or(&self, action: Action, converged: &str) -> Decision {
        self.reason_to_repeat().map_or_else(|| self.with(Action::None, converged), |reason| self.with(action, reason))
    }

    /// Why the recorded result does not count, if it does not.
    fn unconverged_by_record(&self) -> Option<String> {
        let Some(record) = self.record else { return Some("it has not run yet".to_owned()) };
        let replaces_image = self.step.options.on_new_image == OnNewImage::Replace;
        if record.fingerprint != self.base.fingerprint {
            let keys = record.definition.settings.differences(&self.definition.settings);
            return Some(format!("{} changed", if keys.is_empty() { "its files".to_owned() } else { keys.join(", ") }));
        }
        match record.outcome {
            Some(Outcome::Started) if record.exec_session.is_some() => {
                Some("its last run was not seen to end".to_owned())
            }
            Some(Outcome::Succeeded | Outcome::Started) => {
                self.subject.new_image(&record.image_id).filter(|_| replaces_image)
            }
            Some(Outcome::Failed) => Some("its last run failed".to_owned()),
            None => Some("its last run was not seen to end".to_owned()),
        }
    }

    fn by_record(&self, action: Action) -> Decision {
        let is_quiet = self.record.is_none() && self.subject.snapshot.forgotten_steps.contains(&self.step.config_id);
        match self.unconverged_by_record() {
            Some(reason) => Decision { is_quiet, ..self.with(action, self.trigger.map_or(reason, str::to_owned)) },
            None => self.repeated_or(action, "it has run"),
        }
    }

    fn job(&self) -> Decision {
        // Without this, pruning containers or a detached job's failure would have the daemon run it for ever.
        let is_settled = self.trigger.is_none() && !self.is_requested() && self.unconverged_by_record().is_none();
        if is_settled || self.step.mode == Mode::Heal {
            return self.with(Action::None, "the daemon does not repeat a job");
        }
        let Some(container) = self.subject.container() else {
            return match self.unconverged_by_record() {
                _ if self.definition.settings.remove => self.by_record(Action::Run),
                reason => self.with(
                    Action::Run,
                    self.trigger.map(str::to_owned).or(reason).unwrap_or("its container is gone".into()),
                ),
            };
        };
        let is_service = self.unit.text.is_some();
        let recurs = self.step.sibling_names.contains(&container.name);
        let decision = match self.subject.owner(container) {
            Owner::Us => self.own_job(container),
            Owner::Step(_) if !is_service && (recurs || !container.is_live()) => {
                Decision { awaits_container: container.is_live(), ..self.by_record(Action::Run) }
            }
            owner => match self.contest(container, &owner) {
                Ok(reason) => self.taken_over(self.with(Action::Run, reason)),
                Err(decision) => return *decision,
            },
        };
        Decision {
            unit: UnitWork { remove: is_service && decision.action == Action::Run, ..UnitWork::default() },
            ..decision
        }
    }

    fn own_job(&self, container: &Container) -> Decision {
        let (definition, options) = (self.definition, &self.step.options);
        let recorded = self.subject.snapshot.record_of(container);
        let stale = match container.state {
            _ if self.unit.text.is_some() => Some("it was a service".to_owned()),
            _ if container.is_stuck() => Some(format!("its container is stuck ({})", container.state)),
            _ if self.is_requested() && definition.settings.recreate => Some("it says `recreate`".to_owned()),
            _ => self.subject.needs_delete(container, &self.base),
        };
        if let Some(reason) = stale {
            let is_awaited = !definition.is_detached() && self.unit.text.is_none();
            return Decision {
                awaits_container: container.is_running() && is_awaited,
                ..self.with(Action::Run, reason)
            };
        }
        let has_succeeded = match recorded.and_then(|record| record.outcome) {
            Some(Outcome::Failed) => false,
            Some(Outcome::Succeeded) if container.exit_code != 0 && definition.settings.exit_codes.is_empty() => true,
            _ => definition.accepts_exit_code(container.exit_code, options),
        };
        let decision = match container.state {
            // The copy that is running may have begun before the change that calls for this one.
            ContainerState::Running if self.trigger.is_some() => {
                Decision { awaits_container: true, ..self.repeated_or(Action::Run, "it is running") }
            }
            ContainerState::Running if definition.is_awaited(options) => {
                self.with(Action::Wait, "an earlier run left it running")
            }
            ContainerState::Running | ContainerState::Paused => self.with(Action::None, "it is running"),
            ContainerState::Created => self.with(Action::Run, "it was created and did not run to its end"),
            _ if !has_succeeded => {
                self.with(Action::Run, format!("its last run failed, with exit code {}", container.exit_code))
            }
            _ if definition.settings.remove => self.with(Action::Wait, "its result was not collected"),
            _ => self.repeated_or(Action::Run, "it has run"),
        };
        let is_adopted = decision.action == Action::None && container.legacy_settings().is_some() && recorded.is_none();
        let action = if is_adopted { Action::Adopt } else { decision.action };
        Decision { action, keeps_container: true, warning: self.reported_image(container), ..decision }
    }

    fn exec(&self) -> Decision {
        let target = self.definition.target().unwrap_or_default();
        let container = self.subject.snapshot.containers.get(target);
        let in_same_container =
            self.record.zip(container).is_some_and(|(record, found)| record.container_id == found.id);
        if in_same_container
            && self.trigger.is_none()
            && self.record.is_some_and(|r| r.exec_session.is_some() && r.fingerprint == self.base.fingerprint)
        {
            return self.with(Action::Wait, "an earlier run left it running");
        }
        let has_succeeded = self.record.is_some_and(|record| record.outcome == Some(Outcome::Succeeded));
        match self.step.mode {
            Mode::Heal if in_same_container || !has_succeeded => self.with(Action::None, "there is nothing to restore"),
            Mode::Heal | Mode::Converge if !container.is_some_and(Container::is_running) => {
                self.with(Action::None, format!("{target} is not running"))
            }
            _ if has_succeeded && !in_same_container && self.trigger.is_none() => {
                self.with(Action::Exec, format!("{target} has a new container"))
            }
            _ => self.by_record(Action::Exec),
        }
    }

    fn signal(&self, action: Action) -> Decision {
        let (target, snapshot) = (self.definition.target().unwrap_or_default(), self.subject.snapshot);
        let is_down = snapshot.unit(&self.step.flavor().unit(target)).state.is_down();
        match snapshot.containers.get(target) {
            Some(container) if !container.is_managed_by(self.step.flavor()) => {
                self.with(Action::Conflict, format!("its target, {target}, is not managed here"))
            }
            // It reads its new settings whenever it is next started.
            _ if is_down => self.with(Action::None, format!("{target} is not running")),
            _ => self.with(action, self.trigger.unwrap_or("it was notified")),
        }
    }
}
