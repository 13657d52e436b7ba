//! The decision for one entry: a service, a job, an exec or a handler's action.

mod job;
mod service;

use super::needs_delete::{Owner, Subject, shares_with};
use super::{Decision, holds};
use crate::host::container::Container;
use crate::host::unit::Unit;
use crate::model::record::Record;
use crate::model::report::Action;
use crate::model::snapshot::Snapshot;
use crate::spec::definition::{Definition, Kind};
use crate::spec::fingerprint::fingerprint;
use crate::spec::options::{OnNewImage, OnOtherConfigId};
use crate::spec::step::{Mode, Step};

/// `trigger` says why a handler, a rescue or a clean-up must run even if it has converged.
pub fn decide(
    step: &Step,
    definition: &Definition,
    snapshot: &Snapshot,
    trigger: Option<&str>,
) -> Decision {
    let decider = Decider::new(step, definition, snapshot, trigger);
    if let Some(hold) = holds::find(step, definition, snapshot, &decider.base.fingerprint) {
        return Decision {
            hold: Some(hold),
            ..decider.with(Action::None, format!("held: {}", hold.explanation()))
        };
    }
    let decision = match definition.kind() {
        Kind::Service => decider.service(),
        Kind::Job => decider.job(),
        Kind::Exec => decider.exec(),
        Kind::Restart => decider.signal(Action::Restart),
        Kind::Reload => decider.signal(Action::Reload),
        Kind::Flush => decider.with(Action::None, "it runs the queued handlers"),
    };
    Decision {
        is_quiet: decision.is_quiet || step.mode == Mode::Heal,
        ..decision
    }
}

/// The decision for a service that is replaced together with the one that it shares with.
pub fn replacement(
    step: &Step,
    definition: &Definition,
    snapshot: &Snapshot,
    partner: &str,
) -> Decision {
    Decider::new(step, definition, snapshot, None)
        .new_service(Action::Replace, shares_with(partner))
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
    fn new(
        step: &'a Step,
        definition: &'a Definition,
        snapshot: &'a Snapshot,
        trigger: Option<&'a str>,
    ) -> Self {
        let subject = Subject {
            step,
            definition,
            snapshot,
            inputs: snapshot.inputs(step, definition),
        };
        let (digests, config_hash) = (
            subject.inputs.digests(definition, &step.options),
            subject.config_hash(),
        );
        let fingerprint = fingerprint(definition, &digests, config_hash.as_deref());
        let unit_name = step.flavor().unit(&definition.name);
        Self {
            unit: snapshot.unit(&unit_name),
            record: snapshot.state.record(&step.config_id, &definition.name),
            base: Decision {
                fingerprint,
                digests,
                config_hash,
                ..Decision::default()
            },
            subject,
            step,
            definition,
            trigger,
            unit_name,
        }
    }

    fn with(&self, action: Action, reason: impl Into<String>) -> Decision {
        Decision {
            action,
            reason: reason.into(),
            ..self.base.clone()
        }
    }

    fn is_requested(&self) -> bool {
        self.step.mode == Mode::Requested
    }

    /// Settles a name that somebody else holds. `Ok` is the reason to take it; `Err` is the decision not to.
    fn contest(&self, container: &Container, owner: &Owner<'_>) -> Result<String, Box<Decision>> {
        let options = &self.step.options;
        let holder = match (owner, &container.labels.managed_by) {
            (Owner::Step(id), _) => format!("config_id {id}"),
            (_, Some(manager)) => format!("`{manager}`"),
            _ => "nobody (it has no managed_by label)".to_owned(),
        };
        let is_step = matches!(owner, Owner::Step(_));
        if self.step.mode == Mode::Heal
            || (is_step && self.subject.differences(container, &self.base).is_none())
        {
            Err(self
                .with(Action::None, format!("it is managed by {holder}"))
                .into())
        } else if options.take_over
            || (is_step && options.on_other_config_id == OnOtherConfigId::Replace)
        {
            Ok(format!("taken over from {holder}"))
        } else {
            let reason = format!(
                "a container of this name is managed by {holder}: rename one of the two, or pass --take-over"
            );
            Err(self.with(Action::Conflict, reason).into())
        }
    }

    fn taken_over(&self, decision: Decision) -> Decision {
        Decision {
            warning: Some(format!("{}: {}", self.definition.name, decision.reason)),
            ..decision
        }
    }

    fn reported_image(&self, container: &Container) -> Option<String> {
        let is_reported =
            self.step.options.on_new_image == OnNewImage::Report || self.step.mode == Mode::Heal;
        let change = self
            .subject
            .new_image(&container.image_id)
            .filter(|_| is_reported)?;
        Some(format!("{} is kept, although {change}", container.name))
    }

    fn signal(&self, action: Action) -> Decision {
        let (target, snapshot) = (
            self.definition.target().unwrap_or_default(),
            self.subject.snapshot,
        );
        let is_down = snapshot
            .unit(&self.step.flavor().unit(target))
            .state
            .is_down();
        match snapshot.containers.get(target) {
            Some(container) if !container.is_managed_by(self.step.flavor()) => self.with(
                Action::Conflict,
                format!("its target, {target}, is not managed here"),
            ),
            // It reads its new settings whenever it is next started.
            _ if is_down => self.with(Action::None, format!("{target} is not running")),
            _ => self.with(action, self.trigger.unwrap_or("it was notified")),
        }
    }
}
