//! The steps that carry a rollback out, and the holds that keep the daemon from undoing it.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::rc::Rc;

use super::destination::{Destination, Return};
use super::secrets::secret_name;
use crate::observe::Snapshot;
use crate::observe::renames::shared_claim;
use crate::plan::holds::{self as stored_holds, NO_FILE};
use crate::plan::{driver, sharing};
use crate::spec::copies::secret_key;
use crate::spec::definition::Definition;
use crate::spec::graph::Graph;
use crate::spec::options::Options;
use crate::spec::resource::{ResourceId, ResourceKind};
use crate::spec::revision::Revision;
use crate::spec::step::{Goal, Restoration, Step, stack_dir, step_number};
use crate::spec::values::{Dependency, When};
use crate::state::{Hold, HoldReason, Record, State, StepRecord};

/// Where a step comes in a rollback, and which it is.
type Place = (Round, Option<u32>, PathBuf, String, &'static str);

/// A unit reads a secret when it starts, so stacks that share one go back in the order in which it reaches them.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Round {
    /// A borrower's own secret that yet another stack uses.
    LentSecret,
    Ordinary,
    /// An entry of a stack that uses another stack's changed secret.
    Borrower,
}

/// The steps, in order. Each has the options that it was last applied with, as `adjust` changes
/// them. The first and the last only remove: a container can go once its guests have.
pub fn steps(
    destination: &Destination,
    snapshot: &Snapshot,
    adjust: &dyn Fn(&mut Options),
) -> Vec<Step> {
    let mut places: BTreeMap<Place, (Step, Restoration)> = BTreeMap::new();
    let loans = loans(destination);
    for one in &destination.returns {
        let revision = revision_to_restore(one, destination, snapshot);
        let place = (
            round(&one.to, &loans),
            step_number(&revision.dir),
            revision.dir.clone(),
            revision.config_id.clone(),
            revision.flavor().managed_by,
        );
        let empty = || (empty_step(&revision, snapshot), Restoration::default());
        let (step, restoration) = places.entry(place).or_insert_with(empty);
        add_entry(step, restoration, one, revision);
    }
    let mut first = Restoration {
        dropped: dropped_containers(destination, snapshot),
        ..Restoration::default()
    };
    let mut last = Restoration {
        dropped_resources: dropped_resources(destination),
        ..first.clone()
    };
    last.dropped
        .retain(|name| destination.returns.iter().all(|it| it.to.name() != name));
    first.dropped.retain(|name| !can_wait(name, destination));
    let removing = Step {
        options: Options::default_in(&snapshot.realm),
        ..Step::default()
    };
    let mut parts = vec![(removing.clone(), first)];
    parts.extend(places.into_values());
    parts.push((removing, last));
    let with_goal = |(step, restoration)| Step {
        goal: Goal::Exactly(Rc::new(restoration)),
        ..step
    };
    let mut steps = Vec::from_iter(parts.into_iter().map(with_goal));
    for step in &mut steps {
        step.options.keep_going = false;
        step.options.take_over = false;
        step.options.rollback = true;
        adjust(&mut step.options);
        wait_through_absent(step, &snapshot.state);
        step.definitions.sort_by(|a, b| a.name.cmp(&b.name));
        // Revisions from different runs can form a cycle that no set of files had.
        step.graph = Graph::build(&step.definitions, &step.options)
            .unwrap_or_else(|_| Graph::unordered(&step.definitions));
    }
    steps
}

/// Each secret that changes, with each of its users in other stacks.
fn loans(destination: &Destination) -> Vec<(&Record, &Record)> {
    let mut found = Vec::new();
    for secret in destination.changes().map(|it| &*it.to) {
        let Some(name) = secret_name(secret) else {
            continue;
        };
        let users = destination.returns.iter().map(|it| &*it.to);
        let borrowers =
            users.filter(|it| it.revision.secrets.contains_key(name) && !is_one_stack(it, secret));
        found.extend(borrowers.map(|user| (secret, user)));
    }
    found
}

fn is_one_stack(one: &Record, other: &Record) -> bool {
    stack_dir(&one.revision.dir) == stack_dir(&other.revision.dir)
}

fn round(record: &Record, loans: &[(&Record, &Record)]) -> Round {
    if !loans.iter().any(|(_, user)| is_one_stack(user, record)) {
        Round::Ordinary
    } else if loans.iter().any(|(secret, _)| secret.id() == record.id()) {
        Round::LentSecret
    } else {
        Round::Borrower
    }
}

/// Whether a unit that goes is better removed at the end. A newer version that requires it could not come back
/// without it, should the older one fail.
fn can_wait(name: &str, destination: &Destination) -> bool {
    let mut dropped = destination.dropped.iter().map(|it| it.definition());
    dropped.find(|it| it.name == name).is_some_and(|going| {
        let is_in_the_way = |it: &Return| {
            going.stays_up()
                && it.to.definition().stays_up()
                && (it.from.is_none() || shared_claim(it.to.definition(), going).is_some())
        };
        let mut newer = destination.changes().filter_map(|it| it.from.as_ref());
        newer.any(|it| it.definition().requires(going)) && !destination.changes().any(is_in_the_way)
    })
}

/// Has each entry wait for those that it reaches only through entries which have no turn, such as jobs.
fn wait_through_absent(step: &mut Step, state: &State) {
    for definition in &mut step.definitions {
        let after = &mut definition.settings.after.0;
        let mut next = 0;
        while let Some(parent) = after.get(next) {
            next += 1;
            let absent = state
                .record(&step.config_id, &parent.name)
                .filter(|it| !step.names.contains(it.name()));
            for further in absent
                .iter()
                .flat_map(|it| &it.definition().settings.after.0)
            {
                if is_ordering(further)
                    && further.name != definition.name
                    && after.iter().all(|it| it.name != further.name)
                {
                    after.push(further.clone());
                }
            }
        }
    }
}

/// No rescue has a turn in a rollback.
fn is_ordering(parent: &Dependency) -> bool {
    matches!(parent.when, When::Success | When::Healthy)
}

/// How a revision's step was last applied. A link such as `current` may have moved on since.
fn applied_step<'a>(revision: &Revision, state: &'a State) -> Option<&'a StepRecord> {
    let named = || {
        state
            .steps
            .iter()
            .filter(|step| step.config_id == revision.config_id)
    };
    let in_place = named().find(|step| step.dir == revision.dir);
    in_place.or_else(|| named().find(|step| step.link.is_some()))
}

fn empty_step(revision: &Revision, snapshot: &Snapshot) -> Step {
    let applied = applied_step(revision, &snapshot.state).map(|step| step.options.clone());
    Step {
        config_id: revision.config_id.clone(),
        dir: revision.dir.clone(),
        options: Options {
            flavor: revision.conventions.flavor,
            ..applied.unwrap_or_else(|| Options::default_in(&snapshot.realm))
        },

        ..Step::default()
    }
}

fn add_entry(step: &mut Step, restoration: &mut Restoration, one: &Return, revision: Revision) {
    let name = revision.name().to_owned();
    if !step.names.insert(name.clone()) {
        step.definitions.retain(|handler| handler.name != name);
    }
    step.definitions.push(for_ordering(&revision.definition));
    if one.is_change {
        restoration.changed.insert(name.clone());
        for handler in revision
            .handlers
            .iter()
            .filter_map(|handler| handler.definition.as_deref())
        {
            if step.names.insert(handler.name.clone()) {
                step.definitions.push(handler.clone());
            }
        }
    }
    if let Some(volumes) = &one.to.volumes {
        restoration.volumes.insert(name.clone(), volumes.clone());
    }
    restoration.revisions.insert(name, Rc::new(revision));
}

/// A definition as the scheduler is to see it. No job runs, so it waits for the services that its
/// jobs waited for, and it has its turn whatever called for it then.
fn for_ordering(definition: &Definition) -> Definition {
    let mut ordered = definition.clone();
    let settings = &mut ordered.settings;
    settings.handler = false;
    settings.listen.clear();
    let after = &mut settings.after.0;
    after.retain(is_ordering);
    for name in &definition.boot_after {
        if after.iter().all(|parent| parent.name != *name) {
            let is_awaited = definition
                .boot_healthy
                .iter()
                .any(|wait| wait.name == *name);
            after.push(Dependency {
                name: name.clone(),
                when: if is_awaited {
                    When::Healthy
                } else {
                    When::Success
                },
            });
        }
    }
    ordered
}

/// The earlier revision, fitted to what cannot go back: its directory, and secrets that it has no
/// value for. It notifies only the handlers that restart or reload.
fn revision_to_restore(one: &Return, destination: &Destination, snapshot: &Snapshot) -> Revision {
    let mut revision = Revision::clone(&one.to.revision);
    if !one.is_change {
        return revision;
    }
    if let Some(dir) = present_dir(one, destination) {
        revision.dir.clone_from(dir);
    } else if let Some(applied) = applied_step(&revision, &snapshot.state) {
        revision.dir.clone_from(&applied.dir);
    }
    revision
        .handlers
        .retain(|handler| handler.definition.is_some());
    let present = one.from.as_ref().map(|from| &from.revision);
    for (name, version) in &mut revision.secrets {
        let value = revision.contents.get(&secret_key(name));
        let unchanged = present.filter(|present| present.contents.get(&secret_key(name)) == value);
        if value.is_none()
            && let Some(found) = snapshot.secret(name)
        {
            version.clone_from(&found.version);
        } else if let Some(own) = unchanged.and_then(|present| present.secrets.get(name)) {
            version.clone_from(own);
        }
    }
    revision
}

/// The directory that an entry's step has now, if it or another entry of that step is still there.
fn present_dir<'a>(one: &'a Return, destination: &'a Destination) -> Option<&'a PathBuf> {
    let earlier = &one.to.revision;
    let dir_now = |other: &'a Return| {
        let present = &other.from.as_ref()?.revision;
        (present.config_id == earlier.config_id).then_some(&present.dir)
    };
    let mut neighbours = destination.returns.iter();
    dir_now(one).or_else(|| {
        neighbours.find_map(|other| dir_now(other).filter(|_| other.former_dir == earlier.dir))
    })
}

/// A job that has ended in a service's namespaces goes with that service.
fn dropped_containers(destination: &Destination, snapshot: &Snapshot) -> Vec<String> {
    let mut partners: BTreeMap<String, Vec<String>> = BTreeMap::new();
    for record in destination
        .dropped
        .iter()
        .filter(|record| record.has_unit())
    {
        let name = record.name();
        let shared = record.definition().settings.shares();
        partners.insert(name.to_owned(), shared.map(str::to_owned).collect());
        // Nothing tells whose guest it is that a killed run has created and not recorded.
        let unfinished = snapshot.containers.values().filter(|it| {
            snapshot.dir_of(it).map(stack_dir) == Some(stack_dir(&record.revision.dir))
                && snapshot.is_unfinished(it)
                && it.name != name
                && destination
                    .returns
                    .iter()
                    .all(|one| one.to.definition().container_name() != Some(&it.name))
        });
        for guest in displaced_guests(name, destination, snapshot) {
            partners.insert(
                guest.name().to_owned(),
                Vec::from_iter(guest.definition().settings.shares().map(str::to_owned)),
            );
        }
        for guest in snapshot.guests_of(name).into_iter().chain(unfinished) {
            if !guest.is_live() && snapshot.state.with_unit(guest.base_name()).is_none() {
                partners
                    .entry(guest.name.clone())
                    .or_default()
                    .push(name.to_owned());
            }
        }
    }
    let mut names = sharing::owners_first(&partners);
    names.reverse();
    let generated = destination
        .dropped
        .iter()
        .filter(|it| it.definition().generated_unit().is_some());
    names.extend(generated.map(|record| record.name().to_owned()));
    names.sort_by_key(|name| driver::named(name, None, snapshot).removal_rank());
    names
}

/// A service that returns may have the data or the ports of one that goes. So that one goes first, with its
/// guests and theirs, which are made again at their turns.
fn displaced_guests<'a>(
    owner: &str,
    destination: &Destination,
    snapshot: &'a Snapshot,
) -> Vec<&'a Record> {
    let is_absent =
        |it: &Return| it.to.is_service() && !snapshot.containers.contains_key(it.to.name());
    if !destination.changes().any(is_absent) {
        return Vec::new();
    }
    let mut found: Vec<&Record> = Vec::new();
    let mut pending = snapshot.guests_of(owner);
    while let Some(guest) = pending.pop() {
        let returns = destination
            .returns
            .iter()
            .any(|it| it.to.name() == guest.name);
        if let Some(record) = snapshot
            .state
            .service(&guest.name)
            .filter(|it| returns && !found.contains(it))
        {
            found.push(record);
            pending.extend(snapshot.guests_of(&guest.name));
        }
    }
    found
}

fn dropped_resources(destination: &Destination) -> Vec<ResourceId> {
    let returns = destination.returns.iter();
    let wanted: BTreeSet<&ResourceId> = returns
        .clone()
        .filter_map(|one| one.to.definition().resource_id())
        .collect();
    let present = returns
        .filter_map(|one| one.from.as_ref())
        .chain(&destination.dropped);
    present
        .filter_map(|record| record.definition().resource_id())
        .filter(|id| id.kind != ResourceKind::Volume && !wanted.contains(id))
        .cloned()
        .collect()
}

/// A hold for each entry that the rollback changes, which lasts until its file does.
pub fn holds(destination: &Destination, snapshot: &Snapshot) -> Vec<Hold> {
    let removed = destination
        .dropped
        .iter()
        .map(|record| hold(record, Some(record), HoldReason::Removed, snapshot));
    let reverted = destination
        .changes()
        .map(|one| hold(&one.to, one.from.as_deref(), HoldReason::Reverted, snapshot));
    removed.chain(reverted).collect()
}

/// A rollback reads no file, so the files are taken to be those that a run last tried.
fn hold(
    record: &Record,
    leaving: Option<&Record>,
    reason: HoldReason,
    snapshot: &Snapshot,
) -> Hold {
    let state = &snapshot.state;
    let name = record.name();
    let held = state
        .holds_on(&record.revision)
        .iter()
        .find(|hold| hold.file_digest.is_some());
    let begun = state
        .transactions
        .get(name)
        .and_then(|transaction| transaction.revision());
    let applied = leaving.or_else(|| state.records_named(name).next());
    let (file_digest, inputs) = match (held, begun.or(applied.map(|record| &record.revision))) {
        (Some(held), _) => (held.file_digest.clone(), held.inputs.clone()),
        (None, Some(tried)) => (
            Some(tried.definition.file_digest.clone()),
            stored_holds::inputs_of(tried),
        ),
        (None, None) => (Some(NO_FILE.to_owned()), None),
    };
    Hold {
        file_digest,
        inputs: inputs.filter(|_| !reason.stops_healing()),
        ..stored_holds::on(&record.revision, reason)
    }
}
