//! What `start`, `stop`, `restart` and `remove` do to named containers.

use std::collections::BTreeSet;
use std::rc::Rc;

use super::action::Action;
use super::entry_plan::{Plan, Summary};
use super::lower::{restart, stop};
use super::operation::{Check, ContainerOperation, Note, Operations, UnitOperation};
use super::reason::Reason;
use super::removal::{Belongings, forget};
use super::replacement::start_dependants;
use super::walk::{Ending, Turn, Walk};
use crate::compat::shutdown_units::HostUnit;
use crate::host::container::{Container, ContainerState};
use crate::host::unit::UnitState;
use crate::observe::Snapshot;
use crate::spec::definition::Kind;
use crate::spec::gate::Gate;
use crate::spec::options::Options;
use crate::spec::settings::near_miss;
use crate::spec::step::Step;
use crate::state::{Edit, Hold, HoldReason};

/// What an operator asks for.
#[derive(Clone, Copy, Debug, PartialEq, strum::Display)]
#[strum(serialize_all = "snake_case")]
pub enum Verb {
    Start,
    Stop,
    Restart,
    Remove,
}

/// A verb and the names that it is for.
pub struct Command {
    pub verb: Verb,
    pub targets: Vec<Target>,
    /// What a report gives as the reason for acting.
    pub reason: Reason,
}

/// One name of a command.
pub struct Target {
    pub name: String,
    /// The step that it must belong to, if it was picked from that step's files.
    pub step: Option<String>,
    /// Identifies what its file says now. A hold lasts until that changes.
    pub file_digest: Option<String>,
    /// Whether its file is known to be gone, so that nothing is left to hold.
    pub is_undefined: bool,
}

impl Target {
    /// A name of whose file nothing is known.
    pub fn new(name: &str) -> Self {
        Self {
            name: name.to_owned(),
            step: None,
            file_digest: None,
            is_undefined: false,
        }
    }
}

/// The services that these steps define, in the order to act on them. A removal takes their jobs
/// too.
pub fn targets_in(steps: &[Step], verb: Verb) -> Vec<Target> {
    let mut targets = Vec::new();
    for step in steps {
        for index in turns(step) {
            let definition = &step.definitions[index];
            let is_meant = definition.kind() == Kind::Service
                || (definition.is_container() && verb == Verb::Remove);
            if is_meant {
                targets.push(Target {
                    step: Some(step.config_id.clone()),
                    ..Target::new(&definition.name)
                });
            }
        }
    }
    if matches!(verb, Verb::Stop | Verb::Remove) {
        targets.reverse();
    }
    targets
}

/// Every entry of a step, in the order of a run in which all goes well.
fn turns(step: &Step) -> Vec<usize> {
    let mut walk = Walk::new(&step.graph, true);
    let mut order = Vec::new();
    while let Some(turn) = walk.next_turn() {
        let (Turn::Run(index) | Turn::Skip(index, _)) = turn;
        if turn == Turn::Run(index) {
            walk.end(index, Ending::Succeeded { changed: false });
        }
        order.push(index);
    }
    order.extend(&step.graph.handlers);
    order
}

impl Command {
    /// The plan for one of its names.
    pub fn plan(&self, target: &Target, snapshot: &Snapshot) -> Plan {
        let belongings = match self.find(target, snapshot) {
            Ok(belongings) => belongings,
            Err(plan) => return *plan,
        };
        let mut plan = match self.verb {
            Verb::Start | Verb::Restart => self.start(&belongings, snapshot),
            Verb::Stop => self.stop(&belongings, snapshot),
            Verb::Remove => self.remove(target, &belongings, snapshot),
        };
        if plan.summary.action == Action::Conflict {
            return plan;
        }
        // The hold comes first, so that the daemon cannot undo the rest.
        let mut whole = Plan::new(plan.summary);
        if let Some(edit) = self.hold(target, snapshot) {
            whole.then(Operations::of(edit));
        }
        whole.stages.append(&mut plan.stages);
        whole
    }

    /// What a name stands for, or else the plan that says why nothing is done.
    fn find<'a>(
        &self,
        target: &'a Target,
        snapshot: &'a Snapshot,
    ) -> Result<Belongings<'a>, Box<Plan>> {
        let name = target.name.as_str();
        let container = snapshot.containers.get(name);
        let takes_down = matches!(self.verb, Verb::Stop | Verb::Remove);
        if let Some(step) = &target.step
            && !is_in_step(name, step, snapshot)
            && (container.is_some() || takes_down)
        {
            let summary = Summary::new(name, step, Action::None, Reason::NotInStep);
            return Err(Box::new(Plan::new(summary)));
        }
        if let Some(container) = container {
            if container.is_twin() {
                return Err(Box::new(refusal(name, Reason::IsTwin)));
            }
            let Some(flavor) = container.labels.flavor else {
                return Err(Box::new(refusal(name, Reason::NotManaged)));
            };
            let config_id = snapshot.config_id_of(container);
            return Ok(Belongings::of(name, config_id, flavor, snapshot));
        }
        if takes_down && let Some(record) = snapshot.state.service(name) {
            let flavor = record.revision.flavor();
            return Ok(Belongings::of(name, record.config_id(), flavor, snapshot));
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

    /// A rolled-back update stays held through a stop and a start.
    fn hold(&self, target: &Target, snapshot: &Snapshot) -> Option<Edit> {
        let earlier = snapshot.state.holds.get(&target.name);
        let reason = match self.verb {
            Verb::Stop => HoldReason::Stopped,
            Verb::Remove => HoldReason::Removed,
            Verb::Start | Verb::Restart => {
                let stop = earlier.filter(|hold| hold.reason == HoldReason::Stopped)?;
                return Some(end_stop(stop));
            }
        };
        Some(Edit::SaveHold(Hold {
            attempt: earlier.and_then(|hold| hold.attempt.clone()),
            ..Hold::new(&target.name, reason, target.file_digest.clone())
        }))
    }

    fn start(&self, found: &Belongings<'_>, snapshot: &Snapshot) -> Plan {
        let name = found.name;
        let Some(unit) = &found.unit else {
            return refusal(name, Reason::NoUnit);
        };
        let runs = found.container.is_some_and(Container::is_running)
            && snapshot.unit(unit).state == UnitState::Active;
        if self.verb == Verb::Start && runs {
            return Plan::new(found.summary(Action::None, Reason::Running));
        }
        let (action, mut operations) = match self.verb {
            Verb::Restart => (Action::Restart, restart(name, unit, snapshot)),
            _ => (Action::Start, start_with_parts(found, unit, snapshot)),
        };
        let gate = Gate::running(Options::default().settle);
        operations.add(Check::new(name, Some(unit.clone()), gate));
        let mut plan = Plan::new(found.summary(action, self.reason.clone()));
        let on_failure = Operations::of(Note::StartDependants(name.to_owned()));
        plan.then_or(operations, on_failure);
        plan
    }

    fn stop(&self, found: &Belongings<'_>, snapshot: &Snapshot) -> Plan {
        let unit_is_up = found
            .unit
            .as_ref()
            .is_some_and(|unit| !snapshot.unit(unit).state.is_down());
        if !unit_is_up && !found.container.is_some_and(Container::is_live) {
            return Plan::new(found.summary(Action::None, Reason::NotRunning));
        }
        let mut operations = Operations::default();
        if let Some(unit) = &found.unit {
            operations.add(Note::WarnOfDependants {
                name: found.name.to_owned(),
                unit: unit.clone(),
            });
        }
        let stop_unit = found.unit.clone().map(UnitOperation::Stop);
        match found.container {
            Some(container) => operations.append(stop(container, stop_unit)),
            None => operations.0.extend(stop_unit.map(Into::into)),
        }
        if let Some(unit) = &found.unit {
            operations.add(UnitOperation::ForgetFailure(unit.clone()));
        }
        let mut plan = Plan::new(found.summary(Action::Stop, self.reason.clone()));
        plan.then(operations);
        plan
    }

    fn remove(&self, target: &Target, found: &Belongings<'_>, snapshot: &Snapshot) -> Plan {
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
            plan.then(Operations::of(Edit::DeleteHold(target.name.clone())));
        }
        plan
    }
}

/// The edit that ends a `stop`'s hold.
pub fn end_stop(stop: &Hold) -> Edit {
    match stop.after_start() {
        Some(rest) => Edit::SaveHold(rest),
        None => Edit::DeleteHold(stop.name.clone()),
    }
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
fn start_with_parts(found: &Belongings<'_>, unit: &str, snapshot: &Snapshot) -> Operations {
    let mut operations = Operations::default();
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
