//! What `start`, `stop`, `restart`, `remove` and `reconnect` do to each of their targets.

use std::collections::BTreeSet;
use std::rc::Rc;

use super::rollback::has_missed_rotation;
use crate::compat::shutdown_units::HostUnit;
use crate::host::container::{Container, ContainerState, Health};
use crate::observe::Snapshot;
use crate::plan::action::Action;
use crate::plan::decide::{kept_volume_warning, repairs_on_record};
use crate::plan::entry_plan::{Plan, Summary};
use crate::plan::lower::{close_socket, restart, stop};
use crate::plan::operation::{Check, ContainerOperation, Note, Operations, UnitOperation, Wait};
use crate::plan::reason::Reason;
use crate::plan::removal::{Installation, forget};
use crate::plan::replacement::start_dependants;
use crate::plan::targets::{Target, Verb};
use crate::plan::{driver, holds, resource_orphans, stand_ins};
use crate::spec::gate::{Gate, START_SETTLE};
use crate::spec::resource::{ResourceId, ResourceKind};
use crate::spec::settings::near_miss;
use crate::state::{Edit, Hold, HoldReason, Item};

/// A verb and the names that it is for.
pub struct Command {
    pub verb: Verb,
    pub targets: Vec<Target>,
    /// What a report gives as the reason for acting.
    pub reason: Reason,
}

impl Command {
    /// The plan for one of its names.
    pub fn plan(&self, target: &Target, snapshot: &Snapshot) -> Plan {
        let mut plan = match &target.resource {
            Some(id) => self.remove_resource(target, id, snapshot),
            None => driver::named(&target.name, target.step.as_deref(), snapshot)
                .command(self, target, snapshot),
        };
        if self.verb == Verb::Remove && plan.summary.action != Action::Conflict {
            let incidents = snapshot.state.incidents.values();
            let own = incidents.filter(|it| {
                it.name == target.name
                    && target
                        .step
                        .as_ref()
                        .is_none_or(|step| *step == it.config_id)
            });
            plan.then(
                own.map(|it| Edit::Delete(Item::Incident(it.clone())))
                    .collect(),
            );
        }
        plan
    }

    /// The plan for a name that a definition has given to a container.
    pub fn plan_container(&self, target: &Target, snapshot: &Snapshot) -> Plan {
        let installation = match self.find(target, snapshot) {
            Ok(installation) => installation,
            Err(plan) => return *plan,
        };
        let mut plan = match self.verb {
            Verb::Start | Verb::Restart => self.start(target, &installation, snapshot),
            Verb::Stop { persists } => self.stop(&installation, persists, snapshot),
            Verb::Remove => self.remove(target, &installation, snapshot),
            Verb::Reconnect => self.reconnect(&installation),
        };
        if let Some(switch) = self.switch_at_boot(&installation, snapshot) {
            plan.begin_with(switch);
        }
        self.with_hold(target, plan, snapshot)
    }

    /// Begins a plan with the hold that the command stores or ends.
    pub fn with_hold(&self, target: &Target, plan: Plan, snapshot: &Snapshot) -> Plan {
        after_edit(self.hold(target, snapshot), plan)
    }

    /// What a name stands for, or else the plan that says why nothing is done.
    fn find<'a>(
        &self,
        target: &'a Target,
        snapshot: &'a Snapshot,
    ) -> Result<Installation<'a>, Box<Plan>> {
        let name = target.name.as_str();
        let container = snapshot.containers.get(name);
        let may_be_gone =
            self.verb.takes_down() || (self.verb == Verb::Reconnect && target.step.is_some());
        if let Some(step) = &target.step
            && !is_in_step(name, step, snapshot)
            && (container.is_some() || may_be_gone)
        {
            let summary = Summary::new(name, step, Action::None, Reason::NotInStep);
            return Err(Box::new(Plan::new(summary)));
        }
        if let Some(container) = container {
            if container.has_temporary_name() {
                return Err(Box::new(refusal(name, Reason::InReplacement)));
            }
            let Some(flavor) = container.labels.flavor else {
                return Err(Box::new(refusal(name, Reason::NotManaged)));
            };
            let config_id = snapshot.config_id_of(container);
            return Ok(Installation::of(name, config_id, flavor, snapshot));
        }
        if let Some(record) = snapshot.state.with_unit(name)
            && (may_be_gone || snapshot.unit(&record.revision.unit()).is_kept_down)
        {
            let flavor = record.revision.flavor();
            return Ok(Installation::of(name, record.config_id(), flavor, snapshot));
        }
        if may_be_gone && let Some(step) = &target.step {
            let summary = Summary::new(name, step, Action::None, Reason::NoSuchContainer);
            return Err(Box::new(Plan::new(summary)));
        }
        Err(Box::new(self.absent(name, snapshot)))
    }

    /// A removal of what is not there succeeds, so that it can be repeated, but a typo is pointed
    /// out.
    fn absent(&self, name: &str, snapshot: &Snapshot) -> Plan {
        let meant = near_miss(name, snapshot.containers.keys().map(String::as_str));
        if self.verb != Verb::Remove {
            let misspelt = meant.map(|meant| Reason::Misspelt(meant.to_owned()));
            return refusal(name, misspelt.unwrap_or(Reason::NotCreated));
        }
        let summary = Summary::new(name, "", Action::None, Reason::NoSuchContainer);
        let mut plan = Plan::new(summary);
        if let Some(meant) = meant {
            let warning = format!("there is no container `{name}`: did you mean `{meant}`?");
            plan.warnings.push(warning);
        }
        plan
    }

    /// What was removed stays held through a stop and a start.
    fn hold(&self, target: &Target, snapshot: &Snapshot) -> Option<Edit> {
        let holds = snapshot.state.holds_named(&target.name);
        let is_removed = holds.has(HoldReason::Removed);
        let reason = match self.verb {
            Verb::Remove => HoldReason::Removed,
            _ if is_removed => return None,
            Verb::Reconnect => return None,
            Verb::Stop { .. } => HoldReason::Stopped,
            Verb::Start | Verb::Restart => return holds.stopped.map(Edit::release),
        };
        Some(Edit::hold(Hold::new(
            &target.name,
            reason,
            target.file_digest.clone(),
        )))
    }

    fn start(&self, target: &Target, found: &Installation<'_>, snapshot: &Snapshot) -> Plan {
        let Some(unit) = &found.unit else {
            return refusal(found.name, Reason::NoUnit);
        };
        let mut plan = if found.container.is_none() {
            let mut plan = Plan::new(found.summary(Action::UpdateUnit, self.reason.clone()));
            plan.warnings.push(format!(
                "{} may start again, but its container is gone: `apply` creates it",
                found.name
            ));
            plan
        } else if found.is_scheduled {
            self.start_scheduled(target, found, unit, snapshot)
        } else if has_missed_rotation(found.name, snapshot) {
            // It is started by the replacement that follows the command.
            Plan::new(found.summary(Action::UpdateUnit, Reason::MissedRotation))
        } else {
            self.start_service(found, unit, snapshot)
        };
        if snapshot.unit(unit).is_kept_down {
            plan.begin_with(UnitOperation::KeepDown {
                unit: unit.clone(),
                is_kept_down: false,
            });
        }
        plan
    }

    /// Starts its timer. Only a job that is named runs now too.
    fn start_scheduled(
        &self,
        target: &Target,
        found: &Installation<'_>,
        unit: &str,
        snapshot: &Snapshot,
    ) -> Plan {
        let mut action = Action::None;
        let mut operations = Operations::default();
        if !holds::is_up(found.name, snapshot) {
            action = Action::Start;
            operations.add(UnitOperation::SwitchTimer {
                unit: unit.to_owned(),
                is_on: true,
            });
        }
        if target.step.is_none() {
            action = Action::Run;
            operations.append(repairs_on_record(found.name, snapshot));
            operations.add(Wait::Scheduled {
                name: found.name.to_owned(),
                unit: unit.to_owned(),
            });
        }
        let reason = if operations.is_empty() {
            Reason::UpToDate
        } else {
            self.reason.clone()
        };
        let mut plan = Plan::new(found.summary(action, reason));
        plan.then(operations);
        plan
    }

    fn start_service(&self, found: &Installation<'_>, unit: &str, snapshot: &Snapshot) -> Plan {
        let name = found.name;
        let runs = holds::is_up(name, snapshot) && !snapshot.unit(unit).is_kept_down;
        if self.verb == Verb::Start && runs {
            return Plan::new(found.summary(Action::None, Reason::Running));
        }
        // Another restart may have cured it while this one waited for the lock.
        let container = snapshot.containers.get(name);
        if self.reason == Reason::Unhealthy
            && container.is_none_or(|it| it.health != Health::Unhealthy)
        {
            return Plan::new(found.summary(Action::None, Reason::Running));
        }
        let (action, mut operations) = match self.verb {
            Verb::Restart => (Action::Restart, restart(name, unit, snapshot)),
            _ => (Action::Start, start_with_parts(found, unit, snapshot)),
        };
        // One that keeps crashing may well outlast a second each time.
        let gate = Gate {
            needs_health: snapshot.is_in_crash_loop(container, snapshot.unit(unit)),
            ..Gate::running(START_SETTLE)
        };
        operations.add(Check::new(name, Some(unit.to_owned()), gate));
        operations.append(stand_ins::after_start(name, snapshot));
        let mut plan = Plan::new(found.summary(action, self.reason.clone()));
        plan.then(self.await_parents(name, snapshot));
        let mut on_failure = Operations::of(Note::StartDependants(name.to_owned()));
        on_failure.append(stand_ins::after_failed_restart(name, snapshot));
        plan.then_or(operations, on_failure);
        plan
    }

    /// Waits for those of the command's other services that this one needs healthy.
    fn await_parents(&self, name: &str, snapshot: &Snapshot) -> Operations {
        let mut operations = Operations::default();
        let Some(record) = snapshot.state.service(name) else {
            return operations;
        };
        for wait in &record.definition().boot_healthy {
            if self.targets.iter().any(|target| target.name == wait.name) {
                operations.add(Check::of_parent(wait, None));
            }
        }
        operations
    }

    /// Has the next boot leave a service as this command does, if its file asks for that. An `apply` enables it again.
    fn switch_at_boot(
        &self,
        found: &Installation<'_>,
        snapshot: &Snapshot,
    ) -> Option<UnitOperation> {
        let service = snapshot
            .state
            .service(found.name)?
            .definition()
            .service
            .as_ref()?;
        let unit = found.unit.clone().filter(|_| service.stays_stopped)?;
        match (self.verb, snapshot.unit(&unit).enabled) {
            (Verb::Stop { .. }, true) => Some(UnitOperation::Disable(unit)),
            (Verb::Start | Verb::Restart, false) => Some(UnitOperation::Enable(unit)),
            _ => None,
        }
    }

    fn stop(&self, found: &Installation<'_>, persists: bool, snapshot: &Snapshot) -> Plan {
        let mut plan = self.stop_now(found, snapshot);
        if persists
            && let Some(unit) = &found.unit
            && !snapshot.unit(unit).is_kept_down
        {
            plan.summary = found.summary(Action::Stop, self.reason.clone());
            plan.begin_with(UnitOperation::KeepDown {
                unit: unit.clone(),
                is_kept_down: true,
            });
        }
        plan
    }

    fn stop_now(&self, found: &Installation<'_>, snapshot: &Snapshot) -> Plan {
        let unit = found.unit.as_ref().map(|name| snapshot.unit(name));
        let unit_is_up = unit.is_some_and(|unit| unit.has_part_up());
        let uncover = stand_ins::uncover(found.name, None, snapshot);
        if !unit_is_up && uncover.is_empty() && !found.container.is_some_and(Container::is_live) {
            return Plan::new(found.summary(Action::None, Reason::NotRunning));
        }
        let mut operations = found.stop_timer();
        operations.append(uncover);
        if let Some(unit) = &found.unit {
            operations.add(Note::WarnOfDependants {
                name: found.name.to_owned(),
                unit: unit.clone(),
            });
        }
        let stop_unit = found.unit.clone().map(UnitOperation::Stop);
        match found.container {
            Some(container) => operations.append(stop(container, stop_unit)),
            None => operations.extend(stop_unit),
        }
        if let Some(unit) = &found.unit {
            operations.append(close_socket(unit, snapshot));
            operations.add(UnitOperation::ForgetFailure(unit.clone()));
        }
        let mut plan = Plan::new(found.summary(Action::Stop, self.reason.clone()));
        plan.then(operations);
        plan
    }

    fn remove(&self, target: &Target, found: &Installation<'_>, snapshot: &Snapshot) -> Plan {
        // Podman keeps a container while another is in its namespaces, so this would only stop it.
        let guests = snapshot.guests_of(found.name);
        if !guests.is_empty() {
            let going: BTreeSet<&str> = self.targets.iter().map(|one| one.name.as_str()).collect();
            let mut names = guests.into_iter().map(Container::base_name);
            if let Some(guest) = names.find(|guest| !going.contains(guest)) {
                return refusal(found.name, Reason::HasGuest(guest.to_owned()));
            }
        }
        let mut plan = if found.exist() {
            found.removal(self.reason.clone(), snapshot)
        } else {
            Plan::new(found.summary(Action::None, Reason::NoSuchContainer))
        };
        if target.is_undefined {
            plan.then(forget(found.config_id, found.name, snapshot));
            let removal = Hold::new(&target.name, HoldReason::Removed, None);
            plan.then(Operations::of(Edit::release(&removal)));
        }
        plan
    }

    /// A step's own network or secret goes with its containers. Nothing removes a volume.
    fn remove_resource(&self, target: &Target, id: &ResourceId, snapshot: &Snapshot) -> Plan {
        let name = &target.name;
        let config_id = target.step.clone().unwrap_or_default();
        let mut plan = Plan::new(Summary::new(name, &config_id, Action::None, Reason::Stays));
        let found = snapshot.resources.get(id);
        if id.kind == ResourceKind::Volume {
            plan.warnings.extend(kept_volume_warning(id, snapshot));
        } else if found.is_none() {
            plan.summary.reason = Reason::NotThere;
        } else if let Some(user) = resource_orphans::user_of(id, snapshot) {
            plan.warnings
                .push(format!("{id} stays while {user} uses it"));
        } else if found.is_some_and(|found| found.labels().config_id == config_id) {
            plan = resource_orphans::removal(id, name, &config_id, self.reason.clone(), snapshot);
        }
        if target.is_undefined {
            plan.then(forget(&config_id, name, snapshot));
            return plan;
        }
        let hold = Hold {
            config_id: Some(config_id),
            ..Hold::new(name, HoldReason::Removed, target.file_digest.clone())
        };
        after_edit(Some(Edit::hold(hold)), plan)
    }

    fn reconnect(&self, found: &Installation<'_>) -> Plan {
        let Some(container) = found.container.filter(|container| container.is_running()) else {
            return Plan::new(found.summary(Action::None, Reason::NotRunning));
        };
        if container.networks.is_empty() {
            return Plan::new(found.summary(Action::None, Reason::NoNetwork));
        }
        let mut plan = Plan::new(found.summary(Action::Reconnect, self.reason.clone()));
        plan.then(Operations::of(ContainerOperation::Reconnect(
            container.name.clone(),
        )));
        plan
    }
}

/// Puts the edit of a hold first, so that the daemon cannot undo the rest.
fn after_edit(edit: Option<Edit>, mut plan: Plan) -> Plan {
    if let Some(edit) = edit
        && plan.summary.action != Action::Conflict
    {
        plan.begin_with(edit);
    }
    plan
}

fn is_in_step(name: &str, config_id: &str, snapshot: &Snapshot) -> bool {
    match snapshot.containers.get(name) {
        Some(container) => {
            container.labels.flavor.is_some() && snapshot.config_id_of(container) == config_id
        }
        None => snapshot.state.record(config_id, name).is_some(),
    }
}

/// Starts a service, and the enabled services that stopped with it.
fn start_with_parts(found: &Installation<'_>, unit: &str, snapshot: &Snapshot) -> Operations {
    let mut operations = repairs_on_record(found.name, snapshot);
    if let Some(container) = found.container
        && container.state == ContainerState::Paused
    {
        operations.add(ContainerOperation::Unpause(container.name.clone()));
    }
    operations.add(UnitOperation::Start(unit.to_owned()));
    let mut parts = snapshot.parts_of(unit);
    parts.retain(|part| snapshot.unit(part).enabled && snapshot.unit(part).state.is_down());
    operations.append(start_dependants(&parts, snapshot));
    operations
}

fn refusal(name: &str, reason: Reason) -> Plan {
    Plan::new(Summary::new(name, "", Action::Conflict, reason))
}

/// The plan for a unit that serves the whole node.
pub fn install(unit: &Rc<HostUnit>, is_installed: bool) -> Plan {
    if is_installed {
        return Plan::new(Summary::new(
            &unit.name,
            "",
            Action::None,
            Reason::Installed,
        ));
    }
    let summary = Summary::new(&unit.name, "", Action::Install, Reason::NotInstalled);
    let mut plan = Plan::new(summary);
    plan.then(Operations::of(UnitOperation::Install(Rc::clone(unit))));
    plan
}
