//! A job or an exec: whether it has converged, and whether it runs all the same.

use super::Decider;
use crate::host::container::{Container, ContainerState};
use crate::model::record::Outcome;
use crate::model::report::Action;
use crate::plan::needs_delete::Owner;
use crate::plan::{Decision, UnitWork};
use crate::spec::definition::Kind;
use crate::spec::options::{OnNewImage, Rerun};
use crate::spec::step::Mode;
use crate::spec::values::RunPolicy;

impl Decider<'_> {
    /// Why a job or an exec that has converged runs all the same.
    fn reason_to_repeat(&self) -> Option<String> {
        let (settings, rerun) = (&self.definition.settings, self.step.options.rerun);
        let is_rerun =
            rerun == Rerun::All || (rerun == Rerun::Execs && self.definition.kind() == Kind::Exec);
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
        self.reason_to_repeat().map_or_else(
            || self.with(Action::None, converged),
            |reason| self.with(action, reason),
        )
    }

    /// Why the recorded result does not count, if it does not.
    fn unconverged_by_record(&self) -> Option<String> {
        let Some(record) = self.record else {
            return Some("it has not run yet".to_owned());
        };
        let replaces_image = self.step.options.on_new_image == OnNewImage::Replace;
        if record.fingerprint != self.base.fingerprint {
            let keys = record
                .definition
                .settings
                .differences(&self.definition.settings);
            return Some(format!(
                "{} changed",
                if keys.is_empty() {
                    "its files".to_owned()
                } else {
                    keys.join(", ")
                }
            ));
        }
        match record.outcome {
            Some(Outcome::Started) if record.exec_session.is_some() => {
                Some("its last run was not seen to end".to_owned())
            }
            Some(Outcome::Succeeded | Outcome::Started) => self
                .subject
                .new_image(&record.image_id)
                .filter(|_| replaces_image),
            Some(Outcome::Failed) => Some("its last run failed".to_owned()),
            None => Some("its last run was not seen to end".to_owned()),
        }
    }

    fn by_record(&self, action: Action) -> Decision {
        let is_quiet = self.record.is_none()
            && self
                .subject
                .snapshot
                .forgotten_steps
                .contains(&self.step.config_id);
        match self.unconverged_by_record() {
            Some(reason) => Decision {
                is_quiet,
                ..self.with(action, self.trigger.map_or(reason, str::to_owned))
            },
            None => self.repeated_or(action, "it has run"),
        }
    }

    pub(super) fn job(&self) -> Decision {
        // Without this, pruning containers or a detached job's failure would have the daemon run it for ever.
        let is_settled = self.trigger.is_none()
            && !self.is_requested()
            && self.unconverged_by_record().is_none();
        if is_settled || self.step.mode == Mode::Heal {
            return self.with(Action::None, "the daemon does not repeat a job");
        }
        let Some(container) = self.subject.container() else {
            return match self.unconverged_by_record() {
                _ if self.definition.settings.remove => self.by_record(Action::Run),
                reason => self.with(
                    Action::Run,
                    self.trigger
                        .map(str::to_owned)
                        .or(reason)
                        .unwrap_or("its container is gone".into()),
                ),
            };
        };
        let is_service = self.unit.text.is_some();
        let recurs = self.step.sibling_names.contains(&container.name);
        let decision = match self.subject.owner(container) {
            Owner::Us => self.own_job(container),
            Owner::Step(_) if !is_service && (recurs || !container.is_live()) => Decision {
                awaits_container: container.is_live(),
                ..self.by_record(Action::Run)
            },
            owner => match self.contest(container, &owner) {
                Ok(reason) => self.taken_over(self.with(Action::Run, reason)),
                Err(decision) => return *decision,
            },
        };
        Decision {
            unit: UnitWork {
                remove: is_service && decision.action == Action::Run,
                ..UnitWork::default()
            },
            ..decision
        }
    }

    fn own_job(&self, container: &Container) -> Decision {
        let (definition, options) = (self.definition, &self.step.options);
        let recorded = self.subject.snapshot.record_of(container);
        let stale = match container.state {
            _ if self.unit.text.is_some() => Some("it was a service".to_owned()),
            _ if container.is_stuck() => {
                Some(format!("its container is stuck ({})", container.state))
            }
            _ if self.is_requested() && definition.settings.recreate => {
                Some("it says `recreate`".to_owned())
            }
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
            Some(Outcome::Succeeded)
                if container.exit_code != 0 && definition.settings.exit_codes.is_empty() =>
            {
                true
            }
            _ => definition.accepts_exit_code(container.exit_code, options),
        };
        let decision = match container.state {
            // The copy that is running may have begun before the change that calls for this one.
            ContainerState::Running if self.trigger.is_some() => Decision {
                awaits_container: true,
                ..self.repeated_or(Action::Run, "it is running")
            },
            ContainerState::Running if definition.is_awaited(options) => {
                self.with(Action::Wait, "an earlier run left it running")
            }
            ContainerState::Running | ContainerState::Paused => {
                self.with(Action::None, "it is running")
            }
            ContainerState::Created => {
                self.with(Action::Run, "it was created and did not run to its end")
            }
            _ if !has_succeeded => self.with(
                Action::Run,
                format!(
                    "its last run failed, with exit code {}",
                    container.exit_code
                ),
            ),
            _ if definition.settings.remove => {
                self.with(Action::Wait, "its result was not collected")
            }
            _ => self.repeated_or(Action::Run, "it has run"),
        };
        let is_adopted = decision.action == Action::None
            && container.legacy_settings().is_some()
            && recorded.is_none();
        let action = if is_adopted {
            Action::Adopt
        } else {
            decision.action
        };
        Decision {
            action,
            keeps_container: true,
            warning: self.reported_image(container),
            ..decision
        }
    }

    pub(super) fn exec(&self) -> Decision {
        let target = self.definition.target().unwrap_or_default();
        let container = self.subject.snapshot.containers.get(target);
        let in_same_container = self
            .record
            .zip(container)
            .is_some_and(|(record, found)| record.container_id == found.id);
        if in_same_container
            && self.trigger.is_none()
            && self
                .record
                .is_some_and(|r| r.exec_session.is_some() && r.fingerprint == self.base.fingerprint)
        {
            return self.with(Action::Wait, "an earlier run left it running");
        }
        let has_succeeded = self
            .record
            .is_some_and(|record| record.outcome == Some(Outcome::Succeeded));
        match self.step.mode {
            Mode::Heal if in_same_container || !has_succeeded => {
                self.with(Action::None, "there is nothing to restore")
            }
            Mode::Heal | Mode::Converge if !container.is_some_and(Container::is_running) => {
                self.with(Action::None, format!("{target} is not running"))
            }
            _ if has_succeeded && !in_same_container && self.trigger.is_none() => {
                self.with(Action::Exec, format!("{target} has a new container"))
            }
            _ => self.by_record(Action::Exec),
        }
    }
}
