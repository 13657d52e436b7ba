//! The driver of definitions. A container is created beside the old one and renamed, and its unit
//! is ours. The larger parts are in `decide`, `lower` and `replacement`.

use super::{Driver, Phases};
use crate::host::container::Container;
use crate::host::unit::UnitState;
use crate::observe::Snapshot;
use crate::plan::action::Action;
use crate::plan::command::Command;
use crate::plan::decide::{self, Change, Decision, Resolver, Subject, unit_work};
use crate::plan::entry_plan::{Comparison, Plan, Summary};
use crate::plan::lower::{self, Lowering};
use crate::plan::operation::UnitOperation;
use crate::plan::operation::{Check, Operations, Wait};
use crate::plan::reason::Reason;
use crate::plan::removal::Installation;
use crate::plan::replacement::{Pair, Relation, backward, forward, may_have_run, old_record};
use crate::plan::targets::Target;
use crate::plan::{allowance, holds, records, versions};
use crate::spec::command_line::{self, OneOff};
use crate::spec::definition::{Definition, Kind};
use crate::spec::gate::Gate;
use crate::spec::revision::Revision;
use crate::spec::unit_file;
use crate::state::{HoldReason, Phase, Record, Transaction};

/// Services, jobs, execs, handlers and resources.
pub struct Containers;

impl Driver for Containers {
    fn bring_up(&self, revision: &Revision, gate: Gate) -> Operations {
        let mut operations = Operations::of(UnitOperation::Start(revision.unit()));
        operations.add(Check::new(revision.name(), None, gate));
        operations
    }

    fn one_off(&self, revision: &Revision) -> Option<OneOff> {
        command_line::one_off(revision)
    }

    fn probation(&self, revision: &Revision, gate: Gate) -> Wait {
        Wait::Probation(vec![Check::new(
            revision.name(),
            Some(revision.unit()),
            gate,
        )])
    }

    fn resolve(&self, resolver: &Resolver<'_>, revision: &mut Revision) {
        if revision.definition.is_container() {
            revision.config_hash = resolver.config_hash();
            resolver.add_secrets(revision);
        }
    }

    fn decide(&self, subject: &Subject<'_>) -> Decision {
        decide::by_kind(subject)
    }

    fn obstacle(&self, definition: &Definition, snapshot: &Snapshot) -> Option<String> {
        versions::obstacle(definition, snapshot.podman)
            .or_else(|| allowance::obstacle(definition, &snapshot.allowance))
            .or_else(|| {
                let program = snapshot
                    .missing_program
                    .filter(|_| definition.settings.starts_first())?;
                Some(format!(
                    "`update: start-first` needs the program `{program}`: install its package"
                ))
            })
    }

    fn comparison(&self, decision: &Decision, snapshot: &Snapshot) -> Comparison {
        let revision = &decision.revision;
        if let Some(id) = revision.definition.resource_id() {
            return Comparison::with_resource(id, revision, snapshot);
        }
        if revision.kind() == Kind::Exec {
            let record = snapshot.state.record(&revision.config_id, revision.name());
            return Comparison {
                settings: record.map(|record| record.definition().settings.clone()),
                ..Comparison::default()
            };
        }
        let new_unit = match decision.change {
            Change::CreateService | Change::ReplaceService => {
                unit_work(revision, None, snapshot).text
            }
            _ => decision.unit_work.text.clone(),
        };
        Comparison {
            creates_container: decision.change.creates_container(),
            old_unit: snapshot.unit(&revision.unit()).text.clone(),
            new_unit,
            ..Comparison::with_present(&revision.config_id, revision.name(), snapshot)
        }
    }

    fn lower(&self, lowering: &Lowering<'_>, plan: &mut Plan) {
        lower::by_change(lowering, plan);
    }

    fn command(&self, command: &Command, target: &Target, snapshot: &Snapshot) -> Plan {
        command.plan_container(target, snapshot)
    }

    /// If another container has the name now, any unit is that one's.
    fn removal(&self, record: &Record, reason: Reason, snapshot: &Snapshot) -> Option<Plan> {
        let left = Installation::of(
            record.name(),
            record.config_id(),
            record.revision.flavor(),
            snapshot,
        );
        let has_unit = record.has_unit() && left.container.is_none() && left.exist();
        has_unit.then(|| left.removal(reason, snapshot))
    }

    fn complete(&self, record: &mut Record, snapshot: &Snapshot) {
        records::complete(record, snapshot);
    }

    fn is_up(&self, name: &str, snapshot: &Snapshot) -> bool {
        let Some(container) = snapshot.containers.get(name) else {
            return false;
        };
        let Some(flavor) = container.labels.flavor else {
            return false;
        };
        let unit = snapshot.unit(&flavor.unit(name));
        match &unit.schedule {
            Some(_) => unit.is_timer_on(),
            None => container.is_running() && unit.state == UnitState::Active,
        }
    }

    fn should_run(&self, name: &str, snapshot: &Snapshot) -> bool {
        let container = snapshot
            .containers
            .get(name)
            .filter(|one| one.labels.flavor.is_some());
        let flavor = container.and_then(|container| container.labels.flavor);
        let has_unit =
            flavor.is_some_and(|flavor| snapshot.unit(&flavor.unit(name)).text.is_some());
        let is_service = has_unit || snapshot.state.service(name).is_some();
        let is_removed = snapshot.state.holds_named(name).has(HoldReason::Removed);
        (is_service && !is_removed) || container.is_some_and(Container::is_running)
    }

    fn is_installed(&self, record: &Record, snapshot: &Snapshot) -> bool {
        let container = snapshot.containers.get(record.name());
        record.has_unit() && container.is_some_and(|it| it.labels.flavor.is_some())
    }

    fn is_retired(&self, record: &Record, snapshot: &Snapshot) -> bool {
        let unit = snapshot.unit(&record.revision.unit());
        record.has_unit()
            && unit.text.is_none()
            && unit.schedule.is_none()
            && !unit.masked
            && !record.is_start_owed
    }

    fn hold_by_hand(&self, record: &Record, snapshot: &Snapshot) -> Option<HoldReason> {
        let container = snapshot.containers.get(record.name());
        let hold =
            holds::by_other_means(&record.revision.unit(), container, Some(record), snapshot);
        hold.filter(|_| record.has_unit())
    }

    fn takes_over(&self, revision: &Revision, summary: &Summary, snapshot: &Snapshot) -> bool {
        if revision.definition.resource().is_some() {
            return summary.action == Action::Replace;
        }
        let text = snapshot.unit(&revision.unit()).text.as_ref();
        let has_foreign_unit =
            revision.flavor().is_plain && text.is_some_and(|text| !unit_file::is_ours(text));
        has_foreign_unit || matches!(summary.reason, Reason::TakenOver(_))
    }
}

impl Phases for Containers {
    fn operations(
        &self,
        transaction: &Transaction,
        relation: Relation,
        snapshot: &Snapshot,
    ) -> Operations {
        match transaction.phase {
            Phase::Preparing => forward::prepare(transaction, snapshot),
            Phase::Exchanging => forward::exchange(transaction, snapshot),
            Phase::Starting => forward::start_new(transaction, snapshot),
            Phase::Proving => forward::prove(transaction, relation, snapshot),
            Phase::Probation => forward::watch(transaction),
            Phase::Committing => forward::commit(transaction, snapshot),
            Phase::RollingBack => backward::roll_back(transaction, snapshot),
            Phase::Restarting => backward::restart_old(transaction, snapshot),
            Phase::Discarding => backward::discard(transaction, snapshot),
        }
    }

    fn resume(&self, transaction: &Transaction, relation: Relation, snapshot: &Snapshot) -> Phase {
        match transaction.phase {
            Phase::Preparing | Phase::Discarding => return Phase::Discarding,
            Phase::RollingBack | Phase::Restarting => return Phase::RollingBack,
            Phase::Committing => return Phase::Committing,
            Phase::Exchanging | Phase::Starting | Phase::Proving | Phase::Probation => {}
        }
        let may_have_run = may_have_run(transaction, snapshot);
        let is_whole = transaction.members.iter().all(|member| {
            let pair = Pair::of(member, snapshot);
            pair.new.is_some_and(|new| !new.is_stuck()) && !pair.is_usurped
        });
        if is_whole && (may_have_run || relation != Relation::Superseded) {
            Phase::Exchanging
        } else if may_have_run && Phases::obstacle(self, transaction, snapshot).is_some() {
            Phase::Committing
        } else {
            Phase::RollingBack
        }
    }

    fn obstacle(&self, transaction: &Transaction, snapshot: &Snapshot) -> Option<String> {
        for member in &transaction.members {
            if !member.may_roll_back {
                return Some("rollback is off".to_owned());
            }
            if Pair::of(member, snapshot).old.is_none() && old_record(member, snapshot).is_none() {
                return Some(format!("the old container of {} is gone", member.name));
            }
        }
        None
    }

    /// The swap containers' names do.
    fn shows_starts(&self) -> bool {
        true
    }
}
