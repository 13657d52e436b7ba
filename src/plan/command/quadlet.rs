//! What `start`, `stop`, `restart`, `remove` and `reconnect` do to a Quadlet unit.

use crate::observe::Snapshot;
use crate::plan::action::Action;
use crate::plan::entry_plan::{Plan, Summary};
use crate::plan::operation::{
    ContainerOperation, Note, Operations, QuadletOperation, UnitOperation, Wait,
};
use crate::plan::quadlet::{drift, files, removal};
use crate::plan::reason::Reason;
use crate::plan::targets::{Target, Verb};
use crate::spec::definition::Kind;
use crate::spec::gate::Gate;
use crate::spec::options::Options;
use crate::spec::quadlet::{Quadlet, Role};
use crate::state::Record;

/// The record and the file of a target that is a Quadlet unit.
pub fn find<'a>(target: &Target, snapshot: &'a Snapshot) -> Option<(&'a Record, &'a Quadlet)> {
    let container = snapshot.containers.get(&target.name);
    if container.is_some_and(|one| one.labels.flavor.is_some()) {
        return None;
    }
    let records = snapshot.state.records_named(&target.name);
    let mut own = records.filter(|one| {
        target
            .step
            .as_deref()
            .is_none_or(|step| step == one.config_id())
    });
    own.find_map(|record| Some((record, record.definition().quadlet()?)))
}

/// The plan for one. `going` picks the names that the same command is for.
pub fn plan(
    verb: Verb,
    reason: &Reason,
    record: &Record,
    quadlet: &Quadlet,
    going: impl Fn(&str) -> bool,
    snapshot: &Snapshot,
) -> Plan {
    let (action, operations) = match verb {
        Verb::Remove => match removal::user_of(quadlet, going, snapshot) {
            Some(user) => {
                return summarised(record, Action::Conflict, Reason::NamedBy(user.to_owned()));
            }
            None => return removal::plan(record, quadlet, reason.clone(), snapshot),
        },
        Verb::Start | Verb::Restart if !snapshot.quadlet_files.contains_key(&quadlet.file_name) => {
            return summarised(record, Action::Conflict, Reason::NotCreated);
        }
        Verb::Start => (
            Action::Start,
            start(record.name(), quadlet, false, snapshot),
        ),
        Verb::Restart => (
            Action::Restart,
            start(record.name(), quadlet, true, snapshot),
        ),
        Verb::Stop { persists } => (
            Action::Stop,
            stop(record.name(), quadlet, persists, snapshot),
        ),
        Verb::Reconnect => (Action::Reconnect, reconnect(quadlet, snapshot)),
    };
    if operations.is_empty() {
        return summarised(record, Action::None, Reason::UpToDate);
    }
    let mut plan = summarised(record, action, reason.clone());
    plan.then_or(
        operations,
        Operations::of(Note::StartDependants(record.name().to_owned())),
    );
    plan
}

fn summarised(record: &Record, action: Action, reason: Reason) -> Plan {
    Plan::new(Summary {
        kind: Some(Kind::Quadlet),
        ..Summary::new(record.name(), record.config_id(), action, reason)
    })
}

fn keep_down(quadlet: &Quadlet, is_kept_down: bool, snapshot: &Snapshot) -> Operations {
    let unit = quadlet.runner.unit.clone();
    if snapshot.unit(&unit).is_kept_down == is_kept_down {
        return Operations::default();
    }
    Operations::of(UnitOperation::KeepDown { unit, is_kept_down })
}

fn start(name: &str, quadlet: &Quadlet, restarts: bool, snapshot: &Snapshot) -> Operations {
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
    let gate = Gate::running(Options::default().settle);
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
        .socket
        .as_ref()
        .is_some_and(|socket| !snapshot.unit(socket).state.is_down());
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
