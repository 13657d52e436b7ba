//! Lowers an entry's decision to operations.

mod common;
mod group;
mod network;
mod quadlet;
mod resource;
mod service;
mod work;

use std::rc::Rc;

pub use common::{Position, close_socket, refuse, socket_operations, stop, unit_operations};

pub use service::restart;

use super::action::Action;
use super::decide::{Change, Trigger, decide};
use super::entry_plan::{Plan, Summary};
use super::holds;
use super::operation::Operations;
use super::reason::Reason;
use crate::observe::Snapshot;
use crate::state::Edit;

/// The plan for an entry whose turn it is.
pub fn plan_entry(at: Position<'_>, snapshot: &Snapshot, trigger: Option<&Trigger>) -> Plan {
    let decision = decide(at.step, at.definition, snapshot, trigger);
    let revision = &decision.revision;
    let mut plan = Plan::new(common::summary(&decision, snapshot));
    if at.step.restoration.changed.contains(revision.name()) && plan.summary.is_change {
        plan.summary.reason = Reason::GoingBack(Box::new(decision.reason.clone()));
    }
    plan.warnings.clone_from(&decision.warnings);
    if decision.hold.is_none() && decision.change != Change::Conflict {
        plan.then(
            holds::release(at.step.mode, revision, snapshot)
                .into_iter()
                .collect(),
        );
    }
    plan.then(decision.repairs.clone());
    let lowering = common::Lowering {
        at,
        decision: &decision,
        snapshot,
    };
    if let Some(unit) = revision.definition.quadlet() {
        quadlet::lower(&lowering, unit, &mut plan);
        return plan;
    }
    match decision.change {
        Change::Leave | Change::Conflict => {}
        Change::Forget => {
            let record = snapshot.state.record(&revision.config_id, revision.name());
            plan.then(record.map(Edit::forget).into_iter().collect());
        }
        Change::Keep | Change::Adopt | Change::UpdateUnit => service::keep(&lowering, &mut plan),
        Change::KeepResult => work::keep_result(&lowering, &mut plan),
        Change::CreateService => service::create(&lowering, &mut plan),
        Change::ReplaceService => group::replace_service(&lowering, &mut plan),
        Change::StartService { stops_first } => service::start(&lowering, stops_first, &mut plan),
        Change::RunJob {
            is_new,
            awaits_earlier,
        } => work::run_job(&lowering, is_new, awaits_earlier, &mut plan),
        Change::PlaceJob => work::place_job(&lowering, &mut plan),
        Change::AwaitJob => work::await_job(&lowering, &mut plan),
        Change::Exec => work::exec(&lowering, false, &mut plan),
        Change::AwaitExec => work::exec(&lowering, true, &mut plan),
        Change::Restart | Change::Reload => service::signal(&lowering, &mut plan),
        Change::KeepResource => resource::keep(&lowering, &mut plan),
        Change::CreateResource | Change::ReplaceResource => resource::make(&lowering, &mut plan),
    }
    plan
}

/// What a report says of an entry that has no turn. One that was due keeps the action that it would
/// have had.
pub fn skipped_entry(
    at: Position<'_>,
    snapshot: &Snapshot,
    reason: Reason,
    was_due: bool,
) -> Summary {
    let decision = decide(at.step, at.definition, snapshot, None);
    let action = if was_due {
        decision.action()
    } else {
        Action::None
    };
    Summary {
        kind: Some(at.definition.kind()),
        revision: Some(Rc::clone(&decision.revision)),
        ..Summary::new(&at.definition.name, &at.step.config_id, action, reason)
    }
}
