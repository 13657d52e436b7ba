//! A service: whether it is created, replaced, started or kept, and what its unit needs.

use super::Decider;
use crate::host::container::{Container, ContainerState, Health};
use crate::host::unit::UnitState;
use crate::model::report::Action;
use crate::plan::needs_delete::Owner;
use crate::plan::{Decision, UnitWork};
use crate::spec::step::Mode;
use crate::spec::unit_file;

impl Decider<'_> {
    /// A probe cannot be added to a container, so an adopted one may have none but its legacy timer.
    fn lacks_native_probe(&self, container: &Container) -> bool {
        self.definition.settings.healthcheck.is_active()
            && !self.step.options.healthcheck_disabled
            && self.subject.snapshot.is_adopted(container)
            && container.health == Health::None
    }

    fn unit_work(&self, kept: Option<&Container>) -> UnitWork {
        let (text, snapshot) = (
            unit_file::render(self.definition, self.step.flavor()),
            self.subject.snapshot,
        );

        UnitWork {
            text: (self.unit.text.as_ref() != Some(&text)).then_some(text),
            enable: !self.unit.enabled,
            remove_legacy_timer: self.unit.has_legacy_timer
                && !self.step.options.healthcheck_disabled
                && !kept.is_some_and(|kept| self.lacks_native_probe(kept)),
            order_scope: kept.is_some_and(|kept| {
                snapshot.is_adopted(kept) && !snapshot.ordered_scopes.contains(&kept.id)
            }),
            remove: false,
        }
    }

    pub(super) fn new_service(&self, action: Action, reason: impl Into<String>) -> Decision {
        Decision {
            unit: self.unit_work(None),
            ..self.with(action, reason)
        }
    }

    pub(super) fn service(&self) -> Decision {
        let name = &self.unit_name;
        if self.unit.masked {
            return self.with(
                Action::Conflict,
                format!("{name} is masked: run `systemctl unmask {name}`"),
            );
        }
        if let Some(path) = &self.unit.outranked_by {
            return self.with(
                Action::Conflict,
                format!(
                    "systemd would load {} instead of our unit: remove it",
                    path.display()
                ),
            );
        }
        let Some(container) = self.subject.container() else {
            return self.new_service(
                Action::Create,
                if self.record.is_some() {
                    "its container is gone"
                } else {
                    "it is new"
                },
            );
        };
        match self.subject.owner(container) {
            Owner::Us => {}
            owner => {
                let taken = |reason| self.taken_over(self.new_service(Action::Replace, reason));
                return self
                    .contest(container, &owner)
                    .map_or_else(|decision| *decision, taken);
            }
        }
        let is_stuck = container.is_stuck()
            && (self.unit.state.is_down() || (self.is_requested() && self.unit.restarts > 0));
        let reason = match self.step.mode {
            _ if is_stuck => Some(format!("its container is stuck ({})", container.state)),
            Mode::Heal => None,
            Mode::Requested if self.definition.settings.recreate => {
                Some("it says `recreate`".to_owned())
            }
            _ => self.subject.needs_delete(container, &self.base),
        };
        reason.map_or_else(
            || self.kept_service(container),
            |reason| self.new_service(Action::Replace, reason),
        )
    }

    fn kept_service(&self, container: &Container) -> Decision {
        let (work, snapshot) = (self.unit_work(Some(container)), self.subject.snapshot);
        let is_new_to_us =
            container.legacy_settings().is_some() && snapshot.record_of(container).is_none();
        let is_looping = container.keeps_restarting(self.unit.restarts, snapshot.now);
        // systemd is still at it, and the daemon is woken again when it is done.
        let is_systemds_turn = !self.is_requested() && !self.unit.state.is_down();
        let restarted_owner = self
            .subject
            .restarted_owner(container)
            .filter(|_| self.unit.state == UnitState::Active);
        let not_running = match (container.state, self.unit.state) {
            _ if restarted_owner.is_some() => restarted_owner
                .map(|owner| format!("it shares with {owner}, which has started anew")),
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
            None if work.text.is_some() => {
                (Action::UpdateUnit, "its unit file is missing".to_owned())
            }
            None if work.enable => (Action::UpdateUnit, "its unit is disabled".to_owned()),
            None if work.remove_legacy_timer => (
                Action::UpdateUnit,
                "it has a legacy healthcheck timer".to_owned(),
            ),
            None if work.order_scope => (
                Action::UpdateUnit,
                "it has no place in the shutdown order".to_owned(),
            ),
            None => (Action::None, "it is up to date".to_owned()),
        };
        let unhealthy = (container.health == Health::Unhealthy)
            .then(|| format!("{} is unhealthy", container.name));
        let unprobed = (is_new_to_us
            && container.is_running()
            && self.lacks_native_probe(container))
        .then(|| {
            format!(
                "{} has no native healthcheck until it is next replaced",
                container.name
            )
        });
        let warning = self.reported_image(container).or(unhealthy).or(unprobed);
        Decision {
            unit: work,
            keeps_container: true,
            is_cut_off: restarted_owner.is_some(),
            warning,
            ..self.with(action, reason)
        }
    }
}
