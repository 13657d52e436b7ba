//! What `start`, `stop`, `restart`, `remove` and `reconnect` do to a Quadlet unit.

use crate::observe::Snapshot;
use crate::plan::action::Action;
use crate::plan::command::Command;
use crate::plan::driver::quadlet::{drift, files, removal};
use crate::plan::entry_plan::{Plan, Summary};
use crate::plan::operation::{
    ContainerOperation, Note, Operations, QuadletOperation, UnitOperation, Wait,
};
use crate::plan::reason::{Holder, Reason};
use crate::plan::targets::{Target, Verb};
use crate::spec::definition::Kind;
use crate::spec::gate::{Gate, START_SETTLE};
use crate::spec::options::Limit;
use crate::spec::quadlet::{Quadlet, Role};

/// The plan for one name of a command.
pub fn plan(command: &Command, target: &Target, quadlet: &Quadlet, snapshot: &Snapshot) -> Plan {
    let name = target.name.as_str();
    let applied = snapshot
        .state
        .applied_quadlet(name)
        .map(|(record, _)| record.config_id());
    let config_id = target.step.as_deref().or(applied).unwrap_or_default();
    let summarised = |action, reason| {
        Plan::new(Summary {
            kind: Some(Kind::Quadlet),
            ..Summary::new(name, config_id, action, reason)
        })
    };

    let holder = quadlet
        .runner
        .container
        .as_ref()
        .and_then(|it| snapshot.containers.get(it));
    let has_stranger = holder.is_some() && snapshot.container_of(&quadlet.runner).is_none();
    let (action, operations) = match command.verb {
        Verb::Remove => {
            // Its users have had their turns, so one that is still there has failed to go.
            return match removal::user_of(quadlet, |_| false, snapshot) {
                Some(user) => summarised(Action::Conflict, Reason::NamedBy(user.to_owned())),
                None => removal::plan(name, config_id, quadlet, command.reason.clone(), snapshot),
            };
        }
        Verb::Start | Verb::Restart if !snapshot.quadlet_files.contains_key(&quadlet.file_name) => {
            return summarised(Action::Conflict, Reason::NotCreated);
        }
        // The unit's `--replace` would remove it.
        Verb::Start | Verb::Restart if has_stranger => {
            return summarised(Action::Conflict, Reason::NameTaken(Holder::Nobody));
        }
        Verb::Restart
            if let Some(guest) = holder.and_then(|it| snapshot.guests_of(&it.name).pop()) =>
        {
            let (guest, owner) = (guest.name.clone(), name.to_owned());
            return summarised(Action::Conflict, Reason::MixedFormats { guest, owner });
        }
        // It may be a restore, which nobody means by the name of its stack.
        Verb::Start | Verb::Restart if target.step.is_some() && is_at_rest(quadlet, snapshot) => {
            let mut plan = summarised(Action::None, Reason::NotRunning);
            plan.warnings.push(format!("{name} is not started, because nothing wants it: `container-manage start {name}` starts it"));
            plan.then(keep_down(quadlet, false, snapshot));
            return plan;
        }
        Verb::Start => (Action::Start, start(name, quadlet, false, snapshot)),
        Verb::Restart => (Action::Restart, start(name, quadlet, true, snapshot)),
        Verb::Stop { persists } => (Action::Stop, stop(name, quadlet, persists, snapshot)),
        Verb::Reconnect => (Action::Reconnect, reconnect(quadlet, snapshot)),
    };
    if operations.is_empty() {
        return summarised(Action::None, Reason::UpToDate);
    }
    let mut plan = summarised(action, command.reason.clone());
    plan.then_or(
        operations,
        Operations::of(Note::StartDependants(name.to_owned())),
    );
    plan
}

fn keep_down(quadlet: &Quadlet, is_kept_down: bool, snapshot: &Snapshot) -> Operations {
    let unit = quadlet.runner.unit.clone();
    if snapshot.unit(&unit).is_kept_down == is_kept_down {
        return Operations::default();
    }
    Operations::of(UnitOperation::KeepDown { unit, is_kept_down })
}

fn is_at_rest(quadlet: &Quadlet, snapshot: &Snapshot) -> bool {
    snapshot.is_manual(quadlet) && snapshot.unit(&quadlet.runner.unit).state.is_down()
}

/// Starts a unit that is down, or with `restarts` any.
pub(super) fn start(
    name: &str,
    quadlet: &Quadlet,
    restarts: bool,
    snapshot: &Snapshot,
) -> Operations {
    let runner = &quadlet.runner;
    let is_service = runner.role == Role::Service;
    let mut operations = keep_down(quadlet, false, snapshot);
    if !restarts && drift::is_up(quadlet, snapshot) {
        return operations;
    }
    if !snapshot.unit(&runner.unit).state.is_down() {
        if is_service {
            operations.add(Note::Dependants {
                name: name.to_owned(),
                unit: runner.unit.clone(),
            });
        }
        operations.add(QuadletOperation::Stop {
            runner: runner.clone(),
            is_alone: !is_service,
        });
    }
    let mut gate = Gate::running(START_SETTLE);
    if !is_service {
        gate.timeout = Limit::None;
    }
    operations.add(QuadletOperation::Start {
        runner: runner.clone(),
        gate,
    });
    operations.add(Note::StartDependants(name.to_owned()));
    if is_service {
        operations.add(Wait::Units {
            runners: vec![runner.clone()],
            gate,
            is_interruptible: true,
        });
    }
    operations
}

fn stop(name: &str, quadlet: &Quadlet, persists: bool, snapshot: &Snapshot) -> Operations {
    let runner = &quadlet.runner;
    let mut operations = Operations::default();
    if persists {
        operations.append(keep_down(quadlet, true, snapshot));
    }
    let is_listening = runner
        .sockets
        .iter()
        .any(|socket| !snapshot.unit(socket).state.is_down());
    if is_listening || !snapshot.unit(&runner.unit).state.is_down() {
        operations.append(files::close_socket(runner));
        operations.add(Note::WarnOfDependants {
            name: name.to_owned(),
            unit: runner.unit.clone(),
        });
        operations.add(QuadletOperation::Stop {
            runner: runner.clone(),
            is_alone: false,
        });
    }
    operations
}

fn reconnect(quadlet: &Quadlet, snapshot: &Snapshot) -> Operations {
    match snapshot.container_of(&quadlet.runner) {
        Some(one) if one.is_running() && !one.networks.is_empty() => {
            Operations::of(ContainerOperation::Reconnect(one.name.clone()))
        }
        _ => Operations::default(),
    }
}
