//! Which containers are replaced together, and the transaction that says so.
//!
//! A service brings along those that share its namespaces or volumes, and those that are giving up
//! an address which it takes.

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;
use std::time::Duration;

use super::common::{Lowering, Position, refuse, summary};
use crate::host::container::{Container, Health};
use crate::host::unit::UnitState;
use crate::observe::{Address, Snapshot, addresses};
use crate::plan::decide::{Change, Decision, decide, wanted_revision};
use crate::plan::entry_plan::{Plan, Proof};
use crate::plan::operation::Operations;
use crate::plan::reason::Reason;
use crate::plan::{holds, sequence, sharing, stand_ins};
use crate::spec::definition::{Definition, Kind};
use crate::spec::entry_id::EntryId;
use crate::spec::gate::Gate;
use crate::spec::options::Wait;
use crate::spec::revision::Revision;
use crate::spec::step::{Asker, Step};
use crate::state::{Member, Old, Transaction};

/// A service of the group, and what it is to become.
pub struct Candidate<'a> {
    pub decision: Decision,
    /// Where the run has it. `None` for one that is made again as it was last applied.
    pub at: Option<Position<'a>>,
}

/// A service whose container is replaced, with all that must go along.
pub fn replace_service(lowering: &Lowering<'_>, plan: &mut Plan) {
    let leader = Candidate {
        decision: lowering.decision.clone(),
        at: Some(lowering.at),
    };
    replace_together(lowering, vec![leader], lowering.transaction(), plan);
}

/// Adds these services to a transaction, with all that must go along, and plans it.
pub fn replace_together<'a>(
    lowering: &Lowering<'a>,
    services: Vec<Candidate<'a>>,
    mut transaction: Transaction,
    plan: &mut Plan,
) {
    let snapshot = lowering.snapshot;
    let group = match gather(lowering, services) {
        Ok(group) => group,
        Err(reason) => return refuse(plan, reason),
    };
    let mut partners = BTreeMap::new();
    for (name, candidate) in &group {
        let shared = candidate.decision.revision.definition.settings.shares();
        let mut shared = Vec::from_iter(shared.map(str::to_owned));
        shared.extend(
            snapshot
                .requirements
                .get(name)
                .into_iter()
                .flatten()
                .cloned(),
        );
        partners.insert(name.clone(), shared);
    }
    let mut names: Vec<&String> = group.keys().collect();
    if transaction.network().is_some() {
        let places = sequence::places(lowering.at.steps, &snapshot.state);
        names.sort_by_key(|name| places.get(*name));
    }
    for name in sharing::owners_first_among(&names, &partners) {
        let candidate = &group[&name];
        let Some(old) = snapshot.containers.get(&name) else {
            continue;
        };
        if let Some(swap_container) = snapshot
            .family(&name)
            .find(|found| found.has_temporary_name())
        {
            return refuse(
                plan,
                Reason::TemporaryNameTaken(swap_container.name.clone()),
            );
        }
        let own = Lowering {
            at: candidate.at.unwrap_or(lowering.at),
            decision: &candidate.decision,
            snapshot,
        };
        let member = service_member(lowering, candidate, old);
        let gate = member.gate.filter(|_| !member.is_excused);
        let proof = gate.map(|gate| proof(gate, own.revision(), old));
        if proof == Some(Proof::Running) {
            plan.warnings.extend(gate_warning(&own, old));
        }
        if (own.revision().definition.settings.starts_first() || old.labels.holder.is_some())
            && old.is_running()
        {
            let remade = transaction.network().map(|_| "its network is made again");
            let why = remade
                .or((!member.may_roll_back).then_some("rollback is off"))
                .or(stand_ins::obstacle(old, own.revision(), snapshot));
            plan.warnings.extend(
                why.map(|why| format!("{name} stops before its new version starts, because {why}")),
            );
        }
        if name == transaction.name {
            plan.summary.proof = proof;
        } else {
            let mut follower = summary(&candidate.decision, snapshot);
            follower.proof = proof;
            plan.followers.push(follower);
            plan.warnings.extend(candidate.decision.warnings.clone());
        }
        transaction.notices.extend(own.notices());
        transaction.members.push(member);
    }
    if lowering.at.step.goal.reads_files() {
        transaction.hold = Some(holds::for_rollback(lowering.revision(), snapshot));
    }
    plan.then_replace(transaction, Operations::default());
}

/// A job whose container is replaced. That has no gate: the job's own result is its test.
pub fn replace_job(lowering: &Lowering<'_>, old: &Container, plan: &mut Plan) {
    let snapshot = lowering.snapshot;
    if let Some(swap_container) = snapshot
        .family(&old.name)
        .find(|found| found.has_temporary_name())
    {
        return refuse(
            plan,
            Reason::TemporaryNameTaken(swap_container.name.clone()),
        );
    }
    if let Some(stranger) = snapshot.required_by(&old.name).first() {
        return refuse(plan, Reason::RequiredBy(stranger.name.clone()));
    }
    let mut member = new_member(lowering.revision(), old, snapshot);
    member.is_restored = !lowering.at.step.goal.reads_files();
    // Starting an old job again would run it twice.
    member.old.was_up &= member.old.has_unit;
    let mut transaction = lowering.transaction();
    transaction.members.push(member);
    plan.then_replace(transaction, lowering.withdraw());
}

/// For a container that starts outside a replacement: has the services that are giving up its
/// addresses go first. Says whether the plan can go on.
pub fn make_way(lowering: &Lowering<'_>, plan: &mut Plan) -> bool {
    match leaving_holders(lowering.at, lowering.revision(), lowering.snapshot) {
        Ok(holders) => {
            for holder in holders {
                let revision = &holder.decision.revision;
                plan.preceded_by
                    .push(EntryId::new(&revision.config_id, revision.name()));
            }
            true
        }
        Err(reason) => {
            refuse(plan, reason);
            false
        }
    }
}

fn new_member(revision: &Rc<Revision>, old: &Container, snapshot: &Snapshot) -> Member {
    let flavor = old.labels.flavor.unwrap_or(revision.flavor());
    let unit_name = flavor.unit(&old.name);
    let unit = snapshot.unit(&unit_name);
    Member {
        name: old.name.clone(),
        revision: Rc::clone(revision),
        is_restored: false,
        new_id: None,
        old: Old {
            id: old.id.clone(),
            has_unit: unit.text.is_some(),
            was_up: unit.schedule.is_none() && (old.is_live() || unit.state != UnitState::Inactive),
            unit: unit_name,
        },
        gate: None,
        is_excused: false,
        may_roll_back: true,
    }
}

fn service_member(leader: &Lowering<'_>, candidate: &Candidate<'_>, old: &Container) -> Member {
    let snapshot = leader.snapshot;
    let goal = &leader.at.step.goal;
    let revision = &candidate.decision.revision;
    let options = &leader.at.step.options;
    let is_awaited_healthy = candidate.at.is_some_and(|at| {
        let decision = &candidate.decision;
        let own = Lowering {
            at,
            decision,
            snapshot,
        };
        own.is_awaited_healthy()
    });
    let mut gate = replacement_gate(revision, leader.at.step, Some(old), snapshot);
    gate.needs_health |= is_awaited_healthy;
    gate.must_keep_health |= is_awaited_healthy;

    let mut member = new_member(revision, old, snapshot);
    member.is_restored = candidate.at.is_none() || !goal.reads_files();
    // One that only comes along is the same version before and after.
    let own_say = revision
        .definition
        .settings
        .rollback
        .filter(|_| old.name == leader.name() || !snapshot.state.has_applied(revision));
    member.may_roll_back = own_say.unwrap_or(options.rollback);
    let only_follows = candidate
        .at
        .is_none_or(|at| at.step.is_bystander(&old.name));
    member.is_excused =
        only_follows && old.name != leader.name() && may_be_failing(old, &member.old.unit, leader);
    // A follower that is down stays down, unless somebody has asked for it to run.
    let is_asked_for = candidate.at.is_some() && goal.is_for(Asker::Operator);
    // A rollback ends the stops of what it brings back. One that only passes a secret on does not.
    let is_kept_down = snapshot.unit(&member.old.unit).is_kept_down
        || (goal.goes_back() && !old.is_live() && snapshot.state.is_held_down(&old.name));
    if !is_kept_down && (old.name == leader.name() || member.old.was_up || is_asked_for) {
        member.gate = Some(gate);
    }
    member
}

/// Whether a follower is down or keeps crashing. One that has only just started has shown nothing
/// yet, which counts if the run has a newer file for it, and so perhaps its cure.
fn may_be_failing(old: &Container, unit: &str, leader: &Lowering<'_>) -> bool {
    let snapshot = leader.snapshot;
    if !old.is_running() || old.keeps_restarting(snapshot.unit(unit).restarts, snapshot.now) {
        return true;
    }
    let Some(at) = find_service(&old.name, leader.at.steps) else {
        return false;
    };
    old.has_just_started(snapshot.now)
        && decide(at.step, at.definition, snapshot, None).change == Change::ReplaceService
}

/// The gate and the probation for the replacement of this container, or of none.
pub fn replacement_gate(
    revision: &Revision,
    step: &Step,
    old: Option<&Container>,
    snapshot: &Snapshot,
) -> Gate {
    let wait = step.options.wait;
    // An unhealthy server may still answer, and its clients are promised a healthy copy.
    let keeps_clients = revision.definition.settings.starts_first()
        && step.options.rollback
        && !step.goal.is_healing()
        && old.is_some_and(|old| old.is_running() || snapshot.stand_in(&old.name).is_some());
    let needs_health = match wait {
        Wait::Healthy => true,
        Wait::Auto if keeps_clients => true,
        Wait::Auto => {
            (!step.goal.is_healing() && snapshot.lately_healthy.contains_key(revision.name()))
                || old.is_some_and(|old| old.is_running() && old.was_healthy)
        }
        Wait::Running => false,
    };
    let mut gate = Gate::of_replacement(&revision.definition, &step.options, needs_health);
    // To go back to a version that was unhealthy too would gain nothing.
    let was_unhealthy = old.is_some_and(|old| old.health == Health::Unhealthy);
    gate.must_keep_health = needs_health || (wait == Wait::Auto && !was_unhealthy);
    // It takes the place of a server, whose clients would find nobody there.
    let settings = &revision.definition.settings;
    let is_server = settings.starts_first()
        || !settings.ports.is_empty()
        || !settings.expose.is_empty()
        || settings.healthcheck.is_active();
    gate.must_keep_running = is_server
        && revision.definition.service.is_some()
        && old.is_some_and(Container::is_running);
    if step.goal.is_healing() {
        gate.probation = Duration::ZERO;
    }
    gate
}

/// A gate proves health only if there is a probe. One that no definition gives is the image's.
fn proof(gate: Gate, revision: &Revision, old: &Container) -> Proof {
    let probe = &revision.definition.settings.healthcheck;
    let is_defined = !probe.0.is_empty() && !revision.conventions.healthcheck_disabled;
    let has_probe = if is_defined {
        probe.is_active()
    } else {
        old.was_healthy && old.image_id == revision.image_id
    };
    if gate.needs_health && has_probe {
        Proof::Healthy
    } else {
        Proof::Running
    }
}

/// A warning for a replacement without a health gate, where a user may be counting on one.
fn gate_warning(lowering: &Lowering<'_>, old: &Container) -> Option<String> {
    let revision = lowering.revision();
    let is_probed = revision.definition.settings.healthcheck.is_active()
        && !revision.conventions.healthcheck_disabled;
    let is_automatic = lowering.at.step.options.wait == Wait::Auto;
    (is_probed && is_automatic).then(|| {
        format!(
            "{} is replaced with no health gate, because the old container is not healthy: \
             `--wait healthy` asks for one",
            old.name
        )
    })
}

/// These services and every one that must be replaced with them, by name.
fn gather<'a>(
    leader: &Lowering<'a>,
    mut pending: Vec<Candidate<'a>>,
) -> Result<BTreeMap<String, Candidate<'a>>, Reason> {
    let at = leader.at;
    let snapshot = leader.snapshot;
    let mut group = BTreeMap::new();

    while let Some(candidate) = pending.pop() {
        let revision = Rc::clone(&candidate.decision.revision);
        let name = revision.name();
        // One that brings its new definition takes the place of the same one made as it was.
        let known: Option<&Candidate<'_>> = group.get(name);
        if known.is_some_and(|known| known.at.is_some() || candidate.at.is_none()) {
            continue;
        }
        group.insert(name.to_owned(), candidate);
        for sharer in sharing::sharers(name, at.step.flavor(), at.steps, snapshot) {
            let follower = follower(&sharer, name, at, snapshot);
            // Its start would start the old container too, beside the new one.
            if follower.is_none()
                && let Some(container) = snapshot.containers.get(&sharer)
                && snapshot.suspected_owners(container).contains(name)
            {
                return Err(Reason::UnrecordedGuest(sharer));
            }
            pending.extend(follower);
        }
        // Likewise a stranger that requires it, so that one is taken over in the same swap.
        for stranger in snapshot.required_by(name) {
            let wanted = find_service(&stranger.name, at.steps);
            let candidate = wanted.map(|at| Candidate {
                decision: decide(at.step, at.definition, snapshot, None),
                at: Some(at),
            });
            let candidate = candidate.filter(|it| it.decision.change == Change::ReplaceService);
            pending.push(candidate.ok_or_else(|| Reason::RequiredBy(stranger.name.clone()))?);
        }
        pending.extend(leaving_holders(at, &revision, snapshot)?);
    }
    Ok(group)
}

/// A service that shares with `partner`. It is made again at the leader's turn, so a newer file
/// counts only if its own turn could be now. Otherwise it is made as it was last applied.
fn follower<'a>(
    name: &str,
    partner: &str,
    leader: Position<'a>,
    snapshot: &Snapshot,
) -> Option<Candidate<'a>> {
    let wanted = find_service(name, leader.steps);
    let applied = snapshot.state.service(name);
    let container = snapshot.containers.get(name)?;
    let applied = applied.filter(|record| record.container_id == container.id);
    let (revision, at) = match (wanted, applied) {
        (Some(at), Some(record)) if !is_due(at, leader, snapshot) => {
            (Rc::clone(&record.revision), None)
        }
        (Some(at), _) => (wanted_revision(at.step, at.definition, snapshot), Some(at)),
        (None, Some(record)) => (Rc::clone(&record.revision), None),
        (None, None) => return None,
    };
    let reason = Reason::PartnerReplaced(partner.to_owned());
    let decision = Decision {
        is_quiet: leader.step.goal.is_healing(),
        ..Decision::new(Change::ReplaceService, reason, revision)
    };
    Some(Candidate { decision, at })
}

/// Where the run has the service with this name.
pub fn find_service<'a>(name: &str, steps: &'a [Step]) -> Option<Position<'a>> {
    steps.iter().find_map(|step| {
        let definition = step.definition(name)?;
        (definition.kind() == Kind::Service).then_some(Position {
            steps,
            step,
            definition,
        })
    })
}

/// Whether an entry's own turn could be at the leader's.
fn is_due(at: Position<'_>, leader: Position<'_>, snapshot: &Snapshot) -> bool {
    let mut parents = at.definition.settings.after.0.iter();
    rank(at) <= rank(leader)
        && parents.all(|parent| parent.name == leader.definition.name)
        && decide(at.step, at.definition, snapshot, None)
            .hold
            .is_none()
}

/// Where an entry comes in the run: its step, and its order there.
fn rank(at: Position<'_>) -> (Option<usize>, Option<i64>) {
    let step = at.steps.iter().position(|step| std::ptr::eq(step, at.step));
    (step, at.step.order_of(&at.definition.name))
}

/// The services that hold an address which this revision takes, and that this run replaces.
fn leaving_holders<'a>(
    at: Position<'a>,
    revision: &Revision,
    snapshot: &Snapshot,
) -> Result<Vec<Candidate<'a>>, Reason> {
    let mut holders = Vec::new();
    let mut seen = BTreeSet::from([revision.name()]);
    for address in addresses(&revision.definition.settings) {
        for name in snapshot.possible_holders(&address) {
            if seen.contains(name) || !holds_address(name, &address, snapshot) {
                continue;
            }
            seen.insert(name);
            let Some(holder) = find_service(name, at.steps) else {
                continue;
            };
            let decision = decide(holder.step, holder.definition, snapshot, None);
            let keeps_it = clashes(&decision.revision.definition, &address);
            if !keeps_it && may_stay_as_it_was(name, &decision, snapshot) {
                return Err(Reason::AddressKept(name.to_owned()));
            }
            if decision.change != Change::ReplaceService || keeps_it {
                continue;
            }
            if let Some(job) = work_between(at, holder, snapshot) {
                return Err(Reason::AddressHeld {
                    address,
                    holder: name.to_owned(),
                    job: job.name.clone(),
                });
            }
            let at = Some(holder);
            holders.push(Candidate { decision, at });
        }
    }
    Ok(holders)
}

/// Whether a service's update is held while it runs, or has begun and may yet be rolled back.
fn may_stay_as_it_was(name: &str, decision: &Decision, snapshot: &Snapshot) -> bool {
    let container = snapshot.containers.get(name);
    let is_held = decision.hold.is_some() && container.is_some_and(Container::is_live);
    is_held || snapshot.state.transaction_of(name).is_some()
}

/// In mid-swap, a service has the addresses that it would go back to.
fn holds_address(name: &str, address: &Address, snapshot: &Snapshot) -> bool {
    if snapshot.state.transaction_of(name).is_some()
        && let Some(record) = snapshot.state.service(name)
    {
        return clashes(record.definition(), address);
    }
    let container = snapshot.containers.get(name);
    let settings = container.and_then(|container| snapshot.settings_of(container));
    let held = settings.map(addresses).unwrap_or_default();
    held.iter().any(|held| held.clashes_with(address))
}

fn clashes(definition: &Definition, address: &Address) -> bool {
    let taken = addresses(&definition.settings);
    taken.iter().any(|taken| taken.clashes_with(address))
}

/// A job or an exec that has yet to run, and that `holder` must wait for. Other services are no
/// obstacle: their order says when they start, and they are up already.
pub fn work_between<'a>(
    leader: Position<'a>,
    holder: Position<'a>,
    snapshot: &Snapshot,
) -> Option<&'a Definition> {
    let parents = &holder.definition.settings.after.0;
    if rank(holder) <= rank(leader) && parents.is_empty() {
        return None;
    }
    for step in leader.steps {
        for definition in &step.definitions {
            let is_work = matches!(definition.kind(), Kind::Job | Kind::Exec)
                && !definition.is_handler()
                && !definition.is_conditional()
                && !definition.is_scheduled();
            let at = Position {
                step,
                definition,
                ..leader
            };
            let is_parent = std::ptr::eq(step, holder.step)
                && parents.iter().any(|parent| parent.name == definition.name);
            let is_between = rank(at) >= rank(leader) && (rank(at) < rank(holder) || is_parent);
            if is_work && is_between && decide(step, definition, snapshot, None).changes_something()
            {
                return Some(definition);
            }
        }
    }
    None
}
