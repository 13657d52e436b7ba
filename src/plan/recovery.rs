//! What interrupted runs have left, anywhere on the node.

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use super::action::Action;
use super::decide::wanted_revision;
use super::entry_plan::{Plan, Summary};
use super::lower::replacement_gate;
use super::operation::{Note, Operations, UnitOperation};
use super::reason::Reason;
use super::replacement::{self, Relation};
use super::swap_containers::SwapContainers;
use super::{holds, orphans, records, sharing};
use crate::compat::flavor::{Flavor, container_of};
use crate::host::container::{ConfigData, Container};
use crate::observe::Snapshot;
use crate::spec::copies::{OWN_VALUE, secret_key};
use crate::spec::definition::Kind;
use crate::spec::gate::Gate;
use crate::spec::options::{OnNewImage, Options};
use crate::spec::resource::ResourceKind;
use crate::spec::revision::Revision;
use crate::spec::step::{Mode, Step};
use crate::state::{Edit, Intent, Member, Old, Phase};

/// An unfinished replacement, ready to enter the machine.
pub struct Recovery {
    pub intent: Intent,
    pub relation: Relation,
    /// Whether the replacement itself is over, and only an old swap container is left.
    pub is_leftover: bool,
}

/// The names under which there may be a replacement to take up.
pub fn unfinished(snapshot: &Snapshot) -> Vec<String> {
    let intents = snapshot.state.intents.keys().map(String::as_str);
    let swap_containers = snapshot
        .containers
        .values()
        .filter(|one| one.has_temporary_name());
    let mut seen = BTreeSet::new();
    let names = intents.chain(swap_containers.map(Container::base_name));
    let names = names.filter(|name| seen.insert(*name));
    names.map(str::to_owned).collect()
}

/// The replacement that is unfinished under this name, if it is for this run to take up.
pub fn recovery(name: &str, steps: &[Step], snapshot: &Snapshot) -> Option<Recovery> {
    let stored = snapshot.state.intent_of(name);
    let intent = match stored {
        Some(intent) => intent.clone(),
        None => steps
            .iter()
            .find_map(|step| reconstruct(name, &step.options, steps, snapshot))?,
    };
    let mut members = intent.members.iter();
    if members.any(|member| is_off_limits(member, &intent, steps, snapshot)) {
        return None;
    }
    let is_asked_for = steps
        .iter()
        .any(|step| !matches!(step.mode, Mode::Converge | Mode::Heal));
    if intent.quadlet.is_some() && snapshot.state.is_stopped(&intent.name) && !is_asked_for {
        return None;
    }
    let relation = relation(&intent, steps, snapshot);
    if relation == Relation::Superseded && goes_as_orphan(&intent, steps, snapshot) {
        return None;
    }
    let phase = replacement::resume(&intent, relation, snapshot);
    Some(Recovery {
        is_leftover: stored.is_none() && phase == Phase::Committing,
        intent: replacement::enter(&intent, phase, None, snapshot),
        relation,
    })
}

/// Whether the run removes all that the replacement has left, and nothing is owed a start. To put
/// the old container back first would only restart its dependants.
fn goes_as_orphan(intent: &Intent, steps: &[Step], snapshot: &Snapshot) -> bool {
    let own = steps.iter().find(|step| step.config_id == intent.config_id);
    intent.phase == Phase::Proving
        && intent.network.is_none()
        && intent.members.len() == 1
        && own.is_some_and(|step| orphans::find(step, snapshot).due.contains(&intent.name))
}

/// Whether an operator has stopped a member, and has not asked this run to apply it.
fn is_off_limits(member: &Member, intent: &Intent, steps: &[Step], snapshot: &Snapshot) -> bool {
    let name = &member.name;
    if snapshot.state.unreadable_about(name).is_some() {
        return true;
    }
    let is_asked_for = steps.iter().any(|step| {
        let is_in_step = step.definition(name).is_some()
            || (step.config_id == intent.config_id && !step.names.contains(name));
        (matches!(step.mode, Mode::Requested | Mode::Survey) && is_in_step)
            || step.restoration.changed.contains(name)
    });
    if is_asked_for || matches!(intent.phase, Phase::Preparing | Phase::Committing) {
        return false;
    }
    let container = snapshot.containers.get(name);
    let was_started = intent.phase == Phase::Proving && member.gate.is_some();
    let by_hand = holds::by_other_means(&member.unit(), container, None, snapshot);
    snapshot.state.is_stopped(name) || (was_started && by_hand.is_some())
}

fn relation(intent: &Intent, steps: &[Step], snapshot: &Snapshot) -> Relation {
    let applying = || steps.iter().filter(|step| step.mode != Mode::Heal);
    let own = applying().find(|step| step.config_id == intent.config_id);
    let mut candidates = own.into_iter().chain(applying());
    let found = candidates.find_map(|step| Some((step, step.definition(&intent.name)?)));
    let Some((step, definition)) = found else {
        let is_orphan = own.is_some_and(|step| {
            step.mode.reads_files()
                && !step.stack_defines(&intent.name)
                && !holds::spares_orphan(&intent.name, step, snapshot)
        });
        return if is_orphan {
            Relation::Superseded
        } else {
            Relation::Unrelated
        };
    };
    let wanted = wanted_revision(step, definition, snapshot);
    let begun = intent.revision();
    let is_same = begun.is_some_and(|begun| {
        is_same_update(begun, &wanted, step) && !has_newer_secret(begun, steps, snapshot)
    });
    let mut followers = intent
        .members
        .iter()
        .filter(|member| member.name != intent.name);
    if is_same && !followers.any(|follower| is_outdated(follower, steps, snapshot)) {
        return Relation::Wanted;
    }
    // The daemon leaves a hotfix alone until the file changes.
    let is_hotfix = begun.is_some_and(|begun| {
        begun.definition.overridden && begun.definition.file_digest == definition.file_digest
    });
    let is_held = holds::find(step, &wanted, snapshot).is_some();
    if is_held || (is_hotfix && step.mode == Mode::Converge) {
        Relation::Unrelated
    } else {
        Relation::Superseded
    }
}

/// Whether a member was made from a file that has changed since.
fn is_outdated(member: &Member, steps: &[Step], snapshot: &Snapshot) -> bool {
    let Some(begun) = member.revision.as_ref().filter(|_| !member.is_restored) else {
        return false;
    };
    let mut applying = steps.iter().filter(|step| step.mode != Mode::Heal);
    applying.any(|step| {
        step.definition(&member.name).is_some_and(|definition| {
            let wanted = wanted_revision(step, definition, snapshot);
            !is_same_update(begun, &wanted, step) || has_newer_secret(begun, steps, snapshot)
        })
    })
}

/// Whether the run is about to give another value to a secret that this revision uses.
fn has_newer_secret(begun: &Revision, steps: &[Step], snapshot: &Snapshot) -> bool {
    for step in steps.iter().filter(|step| step.mode.reads_files()) {
        for definition in &step.definitions {
            let secret = definition
                .resource_id()
                .filter(|id| id.kind == ResourceKind::Secret);
            let Some(used) = secret.and_then(|id| begun.contents.get(&secret_key(&id.name))) else {
                continue;
            };
            let inputs = snapshot.inputs(&step.config_id, &definition.name);
            if inputs.contents.get(OWN_VALUE) != Some(used) {
                return true;
            }
        }
    }
    false
}

fn is_same_update(begun: &Revision, wanted: &Revision, step: &Step) -> bool {
    if step.mode == Mode::Restore {
        return begun.version() == wanted.version();
    }
    let has_new_image = step.options.on_new_image == OnNewImage::Replace
        && !begun.image_id.is_empty()
        && !wanted.image_id.is_empty()
        && begun.image_id != wanted.image_id;
    begun.fingerprint == wanted.fingerprint && begun.kind() == wanted.kind() && !has_new_image
}

/// An intent for swap containers that have none: release 1.0 stored less, and the state may have
/// been lost. The swap containers' names say how far it got.
fn reconstruct(
    name: &str,
    options: &Options,
    steps: &[Step],
    snapshot: &Snapshot,
) -> Option<Intent> {
    let flavor = options.flavor();
    let names = linked_swap_containers(name, flavor, steps, snapshot);
    let leader = names.first()?;
    let mut intent = Intent {
        name: leader.clone(),
        config_id: snapshot.family(leader).find_map(|one| {
            let is_ours = one.is_managed_by(flavor);
            is_ours.then(|| one.labels.config_id.clone())
        })?,
        phase: Phase::Exchanging,
        members: Vec::new(),
        network: None,
        quadlet: None,
        dependants: Vec::new(),
        notices: Vec::new(),
        hold: None,
        has_stopped_old: false,
    };
    let mut is_exchanged = true;
    let mut is_committed = false;
    for name in &names {
        let swap_containers = SwapContainers::of(name, flavor, snapshot);
        let member = reconstruct_member(name, &swap_containers, options, steps, snapshot);
        // A commit records the new container first.
        let applied = snapshot.state.service(name);
        let is_recorded = applied.is_some_and(|record| record.container_id != member.old.id);
        is_exchanged &= swap_containers.are_exchanged();
        intent.has_stopped_old |= swap_containers.old.is_some();
        is_committed |= swap_containers.new.is_none() && is_recorded;
        if let Some(revision) = &member.revision {
            for mut notice in records::notices(revision, snapshot) {
                // A handler that runs once too often does less harm than one that is lost.
                notice.is_new = swap_containers.are_exchanged();
                intent.notices.push(notice);
            }
        }
        intent.members.push(member);
    }
    if is_committed {
        intent.phase = Phase::Committing;
        // The records are newer than anything that could be worked out here.
        for member in &mut intent.members {
            if snapshot
                .state
                .service(&member.name)
                .is_some_and(|record| record.container_id != member.old.id)
            {
                member.revision = None;
            }
        }
        return Some(intent);
    }
    if !is_exchanged {
        intent.phase = Phase::RollingBack;
    } else if let Some(revision) = &intent.members[0].revision {
        intent.hold = Some(holds::for_rollback(revision, snapshot));
    }
    // Nothing says which dependants were running, so those that ought to be are started.
    if intent.members.iter().any(|member| member.old.was_up) {
        let mut parts = snapshot.parts_of(&flavor.unit(leader));
        parts.retain(|part| snapshot.unit(part).enabled);
        intent.add_dependants(parts);
    }
    Some(intent)
}

/// This name and those that share with it either way, as far as they have swap containers and no
/// intent.
fn linked_swap_containers(
    name: &str,
    flavor: &Flavor,
    steps: &[Step],
    snapshot: &Snapshot,
) -> Vec<String> {
    let mut partners = BTreeMap::new();
    let mut pending = vec![name.to_owned()];
    while let Some(name) = pending.pop() {
        let is_loose = SwapContainers::of(&name, flavor, snapshot).exist()
            && snapshot.state.intent_of(&name).is_none();
        if !is_loose || partners.contains_key(&name) {
            continue;
        }
        let own = sharing::partners(&name, flavor, steps, snapshot);
        pending.extend(own.clone());
        pending.extend(sharing::sharers(&name, flavor, steps, snapshot));
        partners.insert(name, own);
    }
    sharing::owners_first(&partners)
}

fn reconstruct_member(
    name: &str,
    swap_containers: &SwapContainers<'_>,
    options: &Options,
    steps: &[Step],
    snapshot: &Snapshot,
) -> Member {
    let old = swap_containers.old.or(swap_containers.current);
    let new = swap_containers.new.or(swap_containers
        .current
        .filter(|_| swap_containers.old.is_some()));
    let swap = snapshot.state.swaps.get(name);
    let swap = swap.filter(|swap| new.is_some_and(|new| new.id == swap.new_id));
    let revision = match swap {
        Some(swap) => Some(Rc::clone(&swap.revision)),
        None => new.and_then(|new| matching_revision(new, steps, snapshot)),
    };
    let options = swap.map_or(options, |swap| &swap.options);
    let old_flavor = old.and_then(|old| old.labels.flavor);
    let unit_name = old_flavor.unwrap_or(options.flavor()).unit(name);
    let unit = snapshot.unit(&unit_name);
    let was_healthy = old.is_some_and(|old| old.was_healthy);
    let gate = match &revision {
        Some(revision) if revision.kind() != Kind::Service => None,
        Some(revision) => Some(replacement_gate(revision, options, was_healthy)),
        None => unit.text.is_some().then(|| Gate {
            needs_health: was_healthy,
            ..Gate::running(options.settle)
        }),
    };
    let own_say = revision.as_ref();
    let own_say = own_say.and_then(|revision| revision.definition.settings.rollback);
    Member {
        name: name.to_owned(),
        flavor: options.flavor,
        revision,
        is_restored: false,
        new_id: new.map(|new| new.id.clone()),
        old: Old {
            id: old.map(|old| old.id.clone()).unwrap_or_default(),
            has_unit: unit.text.is_some(),
            was_up: swap.map_or(unit.enabled, |swap| swap.was_live),
            unit: unit_name,
        },
        gate,
        is_excused: false,
        may_roll_back: own_say.unwrap_or(options.rollback),
    }
}

/// The revision that this run wants, if the container was made from it.
fn matching_revision(
    container: &Container,
    steps: &[Step],
    snapshot: &Snapshot,
) -> Option<Rc<Revision>> {
    let mut applying = steps.iter().filter(|step| step.mode != Mode::Heal);
    applying.find_map(|step| {
        let definition = step.definition(container.base_name())?;
        let wanted = wanted_revision(step, definition, snapshot);
        let matches = match &container.labels.config_data {
            ConfigData::Fingerprint(found) => *found == wanted.fingerprint,
            ConfigData::Legacy(found) => found.differences(&definition.settings).is_empty(),
            ConfigData::Missing => false,
        };
        matches.then_some(wanted)
    })
}

/// Starts the units that an interrupted run stopped along with this service.
pub fn owed_starts(name: &str, snapshot: &Snapshot) -> Plan {
    let record = snapshot.state.service(name);
    let config_id = record.map(|record| record.config_id()).unwrap_or_default();
    if !snapshot.state.owed_starts.contains_key(name) {
        return Plan::new(Summary::new(
            name,
            config_id,
            Action::None,
            Reason::UpToDate,
        ));
    }
    let summary = Summary::new(name, config_id, Action::Recover, Reason::StartsOwed);
    let mut plan = Plan::new(summary);
    plan.then(Operations::of(Note::StartDependants(name.to_owned())));
    plan
}

/// Removes the files whose containers are gone.
pub fn tidy(snapshot: &Snapshot) -> Operations {
    let is_over = |name: &str| {
        snapshot.state.intent_of(name).is_none()
            && !snapshot.family(name).any(Container::has_temporary_name)
    };
    let mut operations = Operations::default();
    for name in snapshot.state.swaps.keys().filter(|name| is_over(name)) {
        operations.add(Edit::DeleteSwap(name.clone()));
    }
    for (name, unit) in &snapshot.units {
        if unit.saved_copy.is_some() && container_of(name).is_some_and(is_over) {
            operations.add(UnitOperation::DiscardSaved(name.clone()));
        }
    }
    let present: BTreeSet<&String> = snapshot.containers.values().map(|one| &one.id).collect();
    for id in &snapshot.ordered_scopes {
        if !present.contains(id) {
            operations.add(UnitOperation::ForgetScope(id.clone()));
        }
    }
    operations
}
