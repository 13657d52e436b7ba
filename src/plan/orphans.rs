//! What a step once applied and no longer defines.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use super::action::Action;
use super::decide::{Owner, has_moved_here, kept_volume_warning, owner};
use super::entry_plan::{Plan, Summary};
use super::reason::Reason;
use super::removal::{Installation, forget};
use super::walk::Ending;
use super::{driver, held_back, holds, sharing};
use crate::compat::flavor::Flavor;
use crate::host::container::Container;
use crate::observe::Snapshot;
use crate::plan::decide::wanted_revision;
use crate::plan::operation::Note;
use crate::spec::definition::{Definition, Kind};
use crate::spec::entry_id::EntryId;
use crate::spec::step::{Step, is_inline, stack_dir, step_number};
use crate::state::Record;

/// A step's orphans.
#[derive(Default)]
pub struct Orphans {
    /// The names to remove, each before those that it shares with.
    pub due: Vec<String>,
    /// Why the others stay.
    pub warnings: Vec<String>,
}

/// Finds a step's orphans. One stays for as long as it has guests, which the step's entries may
/// move, so this is asked again after them.
pub fn find(step: &Step, snapshot: &Snapshot) -> Orphans {
    let mut orphans = Orphans::default();
    // Healing reads no files.
    if step.goal.is_healing() {
        return orphans;
    }
    if let Some(restoration) = step.goal.restoration() {
        orphans.due = dropped(&restoration.dropped, snapshot);
        return orphans;
    }
    orphans.warnings = of_vanished_steps(step, snapshot);
    let matches_nothing = step.definitions.is_empty() && !step.names.is_empty();
    if !step.options.clean_orphans || matches_nothing {
        return orphans;
    }
    let mut going = BTreeSet::new();
    let names = candidates(step, snapshot);
    for name in names.iter().cloned() {
        let Some(orphan) = Orphan::named(&name, step, snapshot) else {
            continue;
        };
        if step.names.is_empty() && !step.options.allow_empty {
            if orphan
                .removal(snapshot)
                .is_some_and(|plan| plan.summary.is_change)
            {
                orphans.warnings.push(format!(
                    "{name} is kept, because its step is empty: pass --allow-empty to remove it"
                ));
            }
            continue;
        }
        if let Some(dir) = snapshot.claims.destination_of(&name) {
            orphans.warnings.push(format!(
                "{name} is kept for {}, which has its file now",
                dir.display()
            ));
            continue;
        }
        let driver = driver::named(&name, Some(orphan.config_id), snapshot);
        if let Some(user) = driver.user(&|user| going.contains(user), snapshot) {
            orphans.warnings.push(format!(
                "{name} is no longer defined, but stays while {user} names it"
            ));
            continue;
        }
        if let Some(user) = requirer(&name, &names, snapshot) {
            orphans.warnings.push(format!(
                "{name} is no longer defined, but stays while {user} requires its unit"
            ));
            continue;
        }
        let has_container = matches!(orphan.found, Found::Container(_));
        let mut guests = snapshot.guests_of(&name);
        guests.retain(|guest| has_container && !going.contains(guest.base_name()));
        // Its heir must not start beside it, so its guests go with it, and are made again at their turns.
        if !guests.is_empty()
            && guests
                .iter()
                .all(|it| can_move(&it.name, &name, step, snapshot))
        {
            going.insert(name.clone());
            orphans.due.push(name);
            orphans.due.extend(guests.iter().map(|it| it.name.clone()));
        } else if let Some(guest) = guests.first() {
            orphans.warnings.push(format!(
                "{name} is no longer defined, but stays while {} shares its namespaces: change or \
                 remove that one",
                guest.base_name()
            ));
        } else {
            going.insert(name.clone());
            orphans.due.push(name);
        }
    }
    orphans
}

/// Whether this step gives a guest another owner, in the place of one that is renamed.
fn can_move(guest: &str, owner: &str, step: &Step, snapshot: &Snapshot) -> bool {
    let mut renames = snapshot.claims.renames.iter();
    let id = EntryId::new(&step.config_id, guest);
    renames.any(|it| it.old.name == owner && it.guests.contains(&id))
        && snapshot.guests_of(guest).is_empty()
        && snapshot.state.transaction_of(guest).is_none()
        && step
            .definition(guest)
            .is_some_and(|it| !is_held(it, step, snapshot))
}

/// Whether a service that has come back after a failed rename has an heir that is worth another try.
fn has_new_heir(name: &str, step: &Step, snapshot: &Snapshot) -> bool {
    let renames = snapshot
        .claims
        .renames
        .iter()
        .filter(|it| it.old.name == name);
    let mut heirs = renames
        .flat_map(|it| &it.heirs)
        .filter_map(|id| step.definition(&id.name));
    heirs.any(|it| !is_held(it, step, snapshot))
}

/// Whether its heir would get no turn, because that comes after an update which has failed and is held.
fn is_heir_withheld(name: &str, step: &Step, snapshot: &Snapshot) -> bool {
    let Some(rename) = snapshot
        .claims
        .renames
        .iter()
        .find(|it| it.old.name == name)
    else {
        return false;
    };
    let mut withheld = step.definitions.iter().filter(|it| {
        is_held(it, step, snapshot)
            && holds::ending(step, &wanted_revision(step, it, snapshot), snapshot)
                == Some(Ending::Withheld)
    });
    withheld.any(|it| {
        let behind = held_back::by(
            &EntryId::new(&step.config_id, &it.name),
            std::slice::from_ref(step),
        );
        rename.members().any(|member| behind.contains(member))
    })
}

fn is_held(definition: &Definition, step: &Step, snapshot: &Snapshot) -> bool {
    holds::find(step, &wanted_revision(step, definition, snapshot), snapshot).is_some()
}

/// An installed unit that could not start without this entry's. One that is to require its heir does not
/// count: if that one fails, the rename is undone.
fn requirer<'a>(name: &str, orphans: &[String], snapshot: &'a Snapshot) -> Option<&'a str> {
    let orphan = snapshot.state.with_any_unit(name)?;
    let moves = |user: &Record| {
        snapshot
            .claims
            .renames
            .iter()
            .any(|it| it.old.name == name && it.guests.contains(&user.id()))
    };
    let mut users = snapshot
        .state
        .all_records()
        .filter(|it| it.definition().requires(orphan.definition()));
    let stays = |it: &&Record| {
        !orphans.iter().any(|name| name == it.name())
            && !moves(it)
            && driver::of(it.definition()).is_installed(it, snapshot)
    };
    users.find(stays).map(Record::name)
}

/// The containers that a rollback removes, as far as they have no guests that stay for now.
fn dropped(names: &[String], snapshot: &Snapshot) -> Vec<String> {
    let mut due: Vec<String> = Vec::new();
    for name in names {
        let is_going = |user: &str| due.iter().any(|going| going == user);
        if driver::named(name, None, snapshot)
            .user(&is_going, snapshot)
            .is_some()
        {
            continue;
        }
        let mut guests = snapshot.guests_of(name).into_iter();
        if guests.all(|guest| due.iter().any(|going| going == guest.base_name())) {
            due.push(name.clone());
        }
    }
    due
}

/// As with `remove`, the record stays, and with it the names of the anonymous volumes.
fn plan_dropped(name: &str, reason: Reason, snapshot: &Snapshot) -> Option<Plan> {
    if let Some(container) = snapshot.containers.get(name)
        && let Some(flavor) = container.labels.flavor
    {
        let installation =
            Installation::of(name, snapshot.config_id_of(container), flavor, snapshot);
        return Some(installation.removal(reason, snapshot));
    }
    let record = snapshot.state.with_any_unit(name)?;
    driver::of(record.definition()).removal(record, reason, snapshot)
}

/// The plan that removes an orphan and forgets it. It has no work if the name is no orphan now.
pub fn plan(name: &str, step: &Step, snapshot: &Snapshot) -> Plan {
    let nothing = Summary::new(name, &step.config_id, Action::None, Reason::FileGone);
    if step.goal.goes_back() {
        return plan_dropped(name, Reason::NotInGeneration, snapshot)
            .unwrap_or_else(|| Plan::new(nothing));
    }
    let Some(orphan) = Orphan::named(name, step, snapshot) else {
        let id = EntryId::new(&step.config_id, name);
        let rename = snapshot
            .claims
            .renames
            .iter()
            .find(|it| it.guests.contains(&id));
        let plan = rename.and_then(|it| {
            plan_dropped(name, Reason::PartnerReplaced(it.old.name.clone()), snapshot)
        });
        let mut plan = plan.unwrap_or_else(|| Plan::new(nothing));
        if rename.is_some() {
            // Or it would pass for one that an operator has removed.
            plan.begin_with(Note::StartOwed {
                name: name.to_owned(),
                is_owed: true,
            });
        }
        return plan;
    };
    let mut plan = orphan
        .removal(snapshot)
        .unwrap_or_else(|| Plan::new(nothing));
    let record = snapshot.state.record(orphan.config_id, name);
    if let Some(id) = record.and_then(|record| record.definition().resource_id())
        && !step.sibling_names.contains(name)
        && !snapshot.wanted_resources.contains(id)
    {
        plan.warnings.extend(kept_volume_warning(id, snapshot));
    }
    let volumes = record.and_then(|record| record.volumes.as_ref());
    for (place, volume) in volumes.into_iter().flatten() {
        let is_inherited = snapshot
            .former_volumes
            .values()
            .any(|it| it.get(place) == Some(volume));
        if plan.summary.is_change && !is_inherited {
            plan.warnings.push(format!(
                "the volume that {name} had at {place} is kept, and returns with its file: \
                 `podman volume rm {volume}` deletes it"
            ));
        }
    }
    plan.then(forget(orphan.config_id, name, snapshot));
    plan
}

/// The names that may be orphans, guests before their owners.
fn candidates(step: &Step, snapshot: &Snapshot) -> Vec<String> {
    let containers = snapshot.containers.keys();
    let names: BTreeSet<&String> = containers.chain(snapshot.state.records.keys()).collect();
    let mut partners = BTreeMap::new();
    for name in names {
        if Orphan::named(name, step, snapshot).is_some() {
            let own = sharing::partners(name, step.flavor(), &[], snapshot);
            partners.insert(name.clone(), own);
        }
    }
    let mut names = sharing::owners_first(&partners);
    names.reverse();
    names.sort_by_key(|name| driver::named(name, None, snapshot).removal_rank());
    names
}

/// Something that this step is to remove or forget.
struct Orphan<'a> {
    /// The step that applied it, which is a sibling if its file has moved here.
    config_id: &'a str,
    found: Found<'a>,
    reason: Reason,
}

/// What an orphan was known by.
enum Found<'a> {
    Container(Installation<'a>),
    Record(&'a Record),
}

impl<'a> Orphan<'a> {
    /// The plan that takes it off the node, unless only a record is left.
    fn removal(&self, snapshot: &Snapshot) -> Option<Plan> {
        let reason = self.reason.clone();
        match &self.found {
            Found::Container(installation) => Some(installation.removal(reason, snapshot)),
            Found::Record(record) => {
                driver::of(record.definition()).removal(record, reason, snapshot)
            }
        }
    }

    fn named(name: &'a str, step: &'a Step, snapshot: &'a Snapshot) -> Option<Self> {
        if (holds::spares_orphan(name, step, snapshot) && !has_new_heir(name, step, snapshot))
            || is_heir_withheld(name, step, snapshot)
        {
            return None;
        }
        let container = snapshot.containers.get(name);
        if let Some(container) = container
            && let Some(reason) = unwanted_container(container, step, snapshot)
        {
            let config_id = snapshot.config_id_of(container);
            return Some(Self {
                config_id,
                found: Found::Container(Installation::of(name, config_id, step.flavor(), snapshot)),
                reason,
            });
        }
        for record in snapshot.state.records_named(name) {
            let has_container = container.is_some_and(|found| found.id == record.container_id);
            if has_container && record.definition().is_container() {
                continue;
            }
            let Some(reason) = unwanted_record(record, step, snapshot) else {
                continue;
            };
            return Some(Self {
                config_id: record.config_id(),
                found: Found::Record(record),
                reason,
            });
        }
        None
    }
}

fn unwanted_container(container: &Container, step: &Step, snapshot: &Snapshot) -> Option<Reason> {
    let name = &container.name;
    let is_moving = is_claimed(name, step.flavor(), snapshot);
    if container.has_temporary_name() || is_moving || owner(step, container, snapshot) != Owner::Us
    {
        return None;
    }
    let is_own = snapshot.config_id_of(container) == step.config_id;
    let is_anothers = match snapshot.record_of(container) {
        Some(record) => is_anothers(record, step, snapshot),
        // A sibling's default `config_id` is that of any other tree's step too.
        None => {
            !is_own
                && step.keeps_apart()
                && snapshot
                    .dir_of(container)
                    .is_some_and(|dir| stack_dir(dir) != stack_dir(&step.dir))
        }
    };
    if is_anothers || (is_own && !is_from_here(snapshot.dir_of(container), step, snapshot)) {
        return None;
    }
    if step.sibling_names.contains(name) {
        return None;
    }
    if !step.names.contains(name) {
        return is_own.then_some(Reason::FileGone);
    }
    let unit = snapshot.unit(&step.flavor().unit(name));
    outgrown(name, unit.text.is_some() || unit.schedule.is_some(), step)
}

fn unwanted_record(record: &Record, step: &Step, snapshot: &Snapshot) -> Option<Reason> {
    if is_anothers(record, step, snapshot) {
        return None;
    }
    let name = record.name();
    let dir = Some(record.revision.dir.as_path());
    let is_own = record.config_id() == step.config_id && is_from_here(dir, step, snapshot);
    let applied = record.definition();
    if record.is_service()
        && is_claimed(name, record.revision.flavor(), snapshot)
        && snapshot.unit(&record.revision.unit()).text.is_some()
    {
        return None;
    }
    if is_own
        && !applied.is_container()
        && step
            .definition(name)
            .is_some_and(|now| !now.is_like(applied))
    {
        return Some(Reason::FileGone);
    }
    if !step.names.contains(name) {
        // The step that a service has moved to takes over its unit and its volumes. A result is
        // this step's own.
        let has_moved = step.sibling_names.contains(name)
            && (record.has_unit() || applied.generated_unit().is_some());
        // An exec that has moved may still run, and its turn in the other step waits for it.
        let is_awaited = step.sibling_names.contains(name)
            && record.exec_session.is_some()
            && snapshot.state.records_named(name).count() == 1;
        return (is_own && !has_moved && !is_awaited).then_some(Reason::FileGone);
    }
    let is_ours = is_own || has_moved_here(step, name, record.config_id(), dir);
    if !is_ours || !record.definition().is_container() {
        return None;
    }
    outgrown(name, record.has_unit(), step)
}

/// Whether a unit of another format takes this container's place, which it does through its gate.
fn is_claimed(name: &str, flavor: &Flavor, snapshot: &Snapshot) -> bool {
    snapshot.has_successor(name) || snapshot.has_successor(&flavor.unit(name))
}

/// Why an entry that is still defined has no use for the container that it had.
fn outgrown(name: &str, had_unit: bool, step: &Step) -> Option<Reason> {
    let definition = step.definition(name)?;
    if !definition.is_container() {
        return (definition.target() != Some(name)).then_some(Reason::NoLongerContainer);
    }
    // Such a job may never have the turn that would remove the service.
    let is_on_call = definition.is_handler() || definition.is_conditional();
    let is_job = definition.kind() == Kind::Job;
    (had_unit && is_job && is_on_call).then_some(Reason::NoLongerService)
}

/// Whether another stack still defines a record's entry, whatever `config_id` the two have.
fn is_anothers(record: &Record, step: &Step, snapshot: &Snapshot) -> bool {
    // An entry may move between a directory and inline definitions, but is an orphan only of its own.
    let is_elsewhere = is_inline(&record.revision.dir) != is_inline(&step.dir)
        || !snapshot.state.is_in_stack_of(record, step);
    step.keeps_apart()
        && !step.options.take_over
        && is_elsewhere
        && !snapshot.claims.is_abandoned(record)
}

/// Without `--config-id`, two directories may have the same `config_id` by chance.
pub fn is_from_here(dir: Option<&Path>, step: &Step, snapshot: &Snapshot) -> bool {
    if !step.config_id_is_default {
        return true;
    }
    let mut applied = snapshot.state.steps.iter();
    dir.is_some_and(|dir| dir == step.dir || applied.any(|was| was.dir == dir && was.is_of(step)))
}

/// A missing directory removes nothing, so what came from a sibling that has gone is only pointed
/// out.
fn of_vanished_steps(step: &Step, snapshot: &Snapshot) -> Vec<String> {
    let mut warnings = Vec::new();
    for record in snapshot.state.all_records() {
        let name = record.name();
        let dir = &record.revision.dir;
        let is_left_behind = snapshot.claims.has_vanished(record)
            && (record.config_id() == step.config_id || snapshot.claims.is_abandoned(record));
        if record.is_service()
            && !step.stack_defines(name)
            && (has_vanished(dir, step) || is_left_behind)
            && snapshot.containers.contains_key(name)
        {
            warnings.push(format!(
                "{name} is kept, although {} is gone: `container-manage remove {name}` removes it",
                dir.display()
            ));
        }
    }
    warnings
}

fn has_vanished(dir: &Path, step: &Step) -> bool {
    let is_sibling =
        dir != step.dir && dir.parent() == step.dir.parent() && step_number(&step.dir).is_some();
    let Some(number) = step_number(dir).filter(|_| is_sibling) else {
        return false;
    };
    !step.sibling_ids.contains_key(&number)
}
