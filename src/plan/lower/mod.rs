//! Lowers an entry's decision to operations.

mod common;
mod group;
mod network;

mod resource;
mod service;
mod work;

use std::rc::Rc;

pub use common::{
    Lowering, Position, close_socket, refuse, socket_operations, stop, unit_operations,
};
pub use group::replacement_gate;
pub use service::restart;

use super::action::Action;
use super::decide::{Change, Trigger, decide};
use super::entry_plan::{Plan, Summary};
use super::reason::Reason;
use super::{driver, holds};
use crate::observe::Snapshot;
use crate::state::Edit;

/// The plan for an entry whose turn it is.
pub fn plan_entry(at: Position<'_>, snapshot: &Snapshot, trigger: Option<&Trigger>) -> Plan {
    let decision = decide(at.step, at.definition, snapshot, trigger);
    let revision = &decision.revision;
    let mut plan = Plan::new(common::summary(&decision, snapshot));
    if at.step.goal.returns(revision.name()) && plan.summary.is_change {
        plan.summary.reason = Reason::GoingBack(Box::new(decision.reason.clone()));
    }
    plan.warnings.clone_from(&decision.warnings);
    if decision.hold.is_none() && decision.change != Change::Conflict {
        plan.then(
            holds::release(&at.step.goal, revision, snapshot)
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
    driver::of(&revision.definition).lower(&lowering, &mut plan);
    plan
}

/// Adds the work for a decision about a definition.
pub fn by_change(lowering: &Lowering<'_>, plan: &mut Plan) {
    let (revision, snapshot) = (lowering.revision(), lowering.snapshot);
    match lowering.decision.change {
        Change::Leave | Change::Conflict => {}
        Change::Forget => {
            let record = snapshot.state.record(&revision.config_id, revision.name());
            plan.then(record.map(Edit::forget).into_iter().collect());
        }
        Change::Keep | Change::Adopt | Change::UpdateUnit => service::keep(lowering, plan),
        Change::KeepResult => work::keep_result(lowering, plan),
        Change::CreateService => service::create(lowering, plan),
        Change::ReplaceService => group::replace_service(lowering, plan),
        Change::StartService { stops_first } => service::start(lowering, stops_first, plan),
        Change::RunJob {
            is_new,
            awaits_earlier,
        } => work::run_job(lowering, is_new, awaits_earlier, plan),
        Change::PlaceJob => work::place_job(lowering, plan),
        Change::AwaitJob => work::await_job(lowering, plan),
        Change::Exec => work::exec(lowering, false, plan),
        Change::AwaitExec => work::exec(lowering, true, plan),
        Change::Restart | Change::Reload => service::signal(lowering, plan),
        Change::KeepResource => resource::keep(lowering, plan),
        Change::CreateResource | Change::ReplaceResource => resource::make(lowering, plan),
    }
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
