//! What a rollback returns to.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::rc::Rc;

use super::past::{Past, undone_at};
use crate::observe::Snapshot;
use crate::plan::inventory::{self, counterpart, is_same};
use crate::plan::{driver, holds};
use crate::spec::resource::ResourceId;
use crate::spec::revision::Revision;
use crate::spec::step::stack_dir;
use crate::spec::values::ResourceKind;
use crate::state::generation::{Generation, Inventory};
use crate::state::{HoldReason, Record, Transaction};

/// How the warning begins that a rollback which restores snapshots leaves out.
pub const WORK_STAYS: &str = "what these jobs and execs have done since is not undone";

/// What an operator asks for.
#[derive(Clone, Debug, PartialEq)]
pub enum ReturnTo {
    /// The node as it was before its latest change.
    Previous,
    Generation(u32),
    /// These entries as they were before their latest changes.
    Entries(Vec<String>),
}

/// One entry that is to be as it was.
#[derive(Clone)]
pub struct Return {
    pub to: Rc<Record>,
    /// What it is now, if it is there.
    pub from: Option<Rc<Record>>,
    /// The directory that it came from then, which may have moved since.
    pub former_dir: PathBuf,
    /// False for one that is as it should be, and is at most healed.
    pub is_change: bool,
}

/// The revisions to return to, and what must go.
#[derive(Clone, Default)]
pub struct Destination {
    /// The generation, if it is a whole one.
    pub generation: Option<u32>,
    pub returns: Vec<Return>,
    /// The services, scheduled jobs and resources that have come since.
    pub dropped: Vec<Rc<Record>>,
    /// The Quadlet jobs that could go back too.
    pub job_returns: Vec<Return>,
    /// The names of those that are as they were then.
    pub unchanged_jobs: BTreeSet<String>,
    pub warnings: Vec<String>,
    /// See [`Self::find_crossings`].
    pub crossings: Vec<String>,
    /// The resources that each stack has declared in any kept generation, by its directory then.
    pub once_declared: BTreeSet<(PathBuf, ResourceId)>,
}

impl Destination {
    /// What a goal means on this node, or why it means nothing.
    pub fn find(
        goal: &ReturnTo,
        past: &Past,
        present: &Inventory,
        snapshot: &Snapshot,
    ) -> Result<Self, Vec<String>> {
        let generation = match goal {
            ReturnTo::Entries(names) => return Self::of_entries(names, past, present, snapshot),
            ReturnTo::Generation(number) => past.numbered(*number),
            ReturnTo::Previous
                if past.way_back.is_none() && has_unfinished_update(present, snapshot) =>
            {
                // The newest generation is what the interrupted run found.
                let found = past.generations.last().map(|it| &it.inventory);
                return Ok(Self::of_inventory(
                    found.unwrap_or(present),
                    present,
                    snapshot,
                ));
            }
            ReturnTo::Previous => match past.has_undone_itself(present, snapshot) {
                Some(name) => {
                    let mut destination = Self::default();
                    destination.stay(name, present, snapshot);
                    return Ok(destination);
                }
                None => {
                    let earlier = past.before_change_of_jobs(present);
                    let returns_jobs = |it: &&Generation| {
                        Self::of_inventory(&past.inventory_of(it), present, snapshot)
                            .changes()
                            .next()
                            .is_some()
                    };
                    earlier
                        .filter(returns_jobs)
                        .map_or_else(|| past.before(present), Ok)
                }
            },
        };
        let generation = generation.map_err(|error| vec![error])?;
        Ok(Self {
            generation: Some(generation.heading.number),
            ..Self::of_inventory(&past.inventory_of(generation), present, snapshot)
        })
    }

    /// The way from one whole inventory to another.
    pub fn of_inventory(target: &Inventory, present: &Inventory, snapshot: &Snapshot) -> Self {
        let mut destination = Self::default();
        for record in target.records.values() {
            if record.revision.is_restorable() {
                destination
                    .returns
                    .push(Return::new(record, present, snapshot));
            }
        }
        destination.note_jobs(target, present);
        destination.return_all_jobs(target, present);
        let mut work = Vec::new();
        for record in present.records.values() {
            let name = record.name();
            let earlier = counterpart(record, &target.records);
            if !record.revision.is_restorable() {
                if earlier.is_none_or(|earlier| !is_same(earlier, record)) {
                    work.push(name);
                }
            } else if earlier.is_none() && target.unknown.contains(name) {
                destination.warnings.push(format!(
                    "{name} is left as it is: what it was made from then is not known"
                ));
            } else if earlier.is_none()
                && let Some(job) = destination.job_that_needs(record, snapshot)
            {
                destination
                    .warnings
                    .push(format!("{name} stays while {job} names its file"));
            } else if earlier.is_none() {
                destination.dropped.push(Rc::clone(record));
            }
        }
        destination
            .dropped
            .extend(arriving(target, present, snapshot));
        for name in present.unknown.difference(&target.unknown) {
            let is_planned =
                target.has_service(name) || destination.dropped.iter().any(|it| it.name() == name);
            if !is_planned {
                destination
                    .warnings
                    .push(format!("{name} is left as it is: it is not on record"));
            }
        }
        if !work.is_empty() {
            destination
                .warnings
                .push(format!("{WORK_STAYS}: {}", work.join(", ")));
        }
        destination
    }

    /// Says that an update has undone itself. What has come back is healed, since it may be down, or have a secret's
    /// newer value. So is a service that is still owed its start.
    pub(super) fn stay(&mut self, name: &str, present: &Inventory, snapshot: &Snapshot) {
        let what = if present
            .restorable(name)
            .is_some_and(|it| undone_at(it, snapshot).is_some())
        {
            format!("the latest update of {name} failed, and has gone back already")
        } else {
            "the latest `apply` failed, and the release before it still stands".to_owned()
        };
        self.warnings.push(format!(
            "{what}: `rollback --to N` goes further, and `generations` lists the numbers"
        ));
        for record in present.records.values() {
            let is_planned = self.returns.iter().any(|it| it.to.id() == record.id());
            let is_in_doubt = undone_at(record, snapshot).is_some() || record.is_start_owed;
            if is_in_doubt && record.definition().stays_up() && !is_planned {
                self.returns.push(Return::new(record, present, snapshot));
            }
        }
    }

    /// A job that stays as it is keeps what it could not do without.
    fn job_that_needs<'a>(&self, record: &Record, snapshot: &'a Snapshot) -> Option<&'a str> {
        let may_go = |name: &str| {
            let mut planned = self.changes().map(|it| &it.to).chain(&self.dropped);
            planned.any(|it| it.name() == name)
                || snapshot
                    .state
                    .records_named(name)
                    .all(|it| it.revision.is_restorable())
        };
        driver::of(record.definition()).user(&may_go, snapshot)
    }

    /// Notes the entries that it takes back across a version which said `rollback: false`.
    pub fn find_crossings(&mut self, past: &Past) {
        let mut crossings = Vec::new();
        for one in self.changes() {
            let newest_first = past
                .generations
                .iter()
                .rev()
                .filter_map(|it| counterpart(&one.to, &it.inventory.records));
            let mut since = newest_first.take_while(|it| !is_same(it, &one.to));
            if since.any(|it| it.definition().settings.rollback == Some(false)) {
                crossings.push(one.to.name().to_owned());
            }
        }
        self.crossings = crossings;
    }

    /// Adds the services that are as they should be, and use a secret or a file that goes back. One that has come back to a peer
    /// with the newer value may be crashing, and what comes after it must wait until it is up.
    pub fn heal_peers(&mut self, snapshot: &Snapshot) {
        let changed = self
            .changes()
            .filter_map(|it| it.to.definition().resource_id());
        let secrets = Vec::from_iter(
            changed
                .filter(|id| id.kind == ResourceKind::Secret)
                .map(|id| id.name.clone()),
        );
        let mut files = BTreeSet::new();
        for one in self.changes().filter(|it| it.to.definition().stays_up()) {
            if let Some(from) = &one.from {
                files.extend(one.to.revision.read_files_unlike(&from.revision));
            }
        }
        for record in inventory::remaining_records(snapshot).filter(|it| it.definition().stays_up())
        {
            let reads_one = record.revision.reads_any(&files);
            let mut planned = self.returns.iter().map(|it| &it.to).chain(&self.dropped);
            if (reads_one
                || secrets
                    .iter()
                    .any(|name| record.revision.secrets.contains_key(name)))
                && !planned.any(|it| it.name() == record.name())
            {
                let to = Rc::new(record.clone());
                self.returns.push(Return {
                    from: Some(Rc::clone(&to)),
                    former_dir: to.revision.dir.clone(),
                    to,
                    is_change: false,
                });
            }
        }
    }

    /// The entries that it changes.
    pub fn changes(&self) -> impl Iterator<Item = &Return> {
        self.returns.iter().filter(|one| one.is_change)
    }

    /// The directories of the stacks that it changes.
    pub fn stacks(&self) -> Vec<String> {
        let changed = self
            .changes()
            .map(|one| one.from.as_ref().unwrap_or(&one.to));
        let dirs = changed
            .chain(&self.dropped)
            .map(|it| stack_dir(&it.revision.dir));
        Vec::from_iter(BTreeSet::from_iter(
            dirs.map(|dir| dir.display().to_string()),
        ))
    }

    /// The running services that would go before the one with this name is made again, and may be doing its work.
    pub fn stand_ins(&self, name: &str, snapshot: &Snapshot) -> Vec<String> {
        let mut absent = self
            .changes()
            .filter(|it| it.to.definition().stays_up() && it.from.is_none());
        let Some(one) = absent.find(|it| it.to.name() == name) else {
            return Vec::new();
        };
        let running = self.dropped.iter().filter(|it| {
            it.config_id() == one.to.config_id()
                && it.definition().stays_up()
                && !it.is_start_owed
                && holds::is_up(it.name(), snapshot)
        });
        running.map(|it| it.name().to_owned()).collect()
    }

    /// Leaves the entry with this name as it is, and those that stand in for it.
    pub fn spare(&mut self, name: &str, snapshot: &Snapshot) {
        let stand_ins = self.stand_ins(name, snapshot);
        self.dropped
            .retain(|record| !stand_ins.iter().any(|it| it == record.name()));
        self.returns.retain(|one| one.to.name() != name);
        self.job_returns.retain(|one| one.to.name() != name);
        self.dropped.retain(|record| record.name() != name);
    }
}

impl Return {
    pub(super) fn new(target: &Rc<Record>, present: &Inventory, snapshot: &Snapshot) -> Self {
        let from = counterpart(target, &present.records);
        let to = match from {
            Some(from) => in_place_of(target, from),
            None => Rc::clone(target),
        };
        let is_there = from.is_some_and(|from| is_same(from, &to));
        Self {
            is_change: !is_there
                || snapshot.state.transaction_of(target.name()).is_some()
                || from.is_some_and(|it| is_edited(it, snapshot)),
            from: from.cloned(),
            former_dir: target.revision.dir.clone(),
            to,
        }
    }
}

/// What is there already keeps its record, and a resource stays with the file that has it now.
/// So does any entry with the stack that it has moved to.
fn in_place_of(target: &Rc<Record>, present: &Rc<Record>) -> Rc<Record> {
    let mut target = Rc::clone(target);
    let stays = target.definition().resource().is_some() || inventory::has_moved(&target, present);
    if stays && target.id() != present.id() {
        let mut revision = Revision {
            config_id: present.revision.config_id.clone(),
            dir: present.revision.dir.clone(),
            ..Revision::clone(&target.revision)
        };
        present.name().clone_into(&mut revision.definition.name);
        Rc::make_mut(&mut target).revision = Rc::new(revision);
    }
    if is_same(&target, present) {
        return Rc::clone(present);
    }
    target
}

impl Past {
    /// See [`Destination::once_declared`].
    pub fn declarations(&self) -> BTreeSet<(PathBuf, ResourceId)> {
        let records = self
            .generations
            .iter()
            .flat_map(|it| it.inventory.records.values());
        let declared = |it: &Rc<Record>| {
            Some((
                stack_dir(&it.revision.dir).to_owned(),
                it.definition().made_resource()?,
            ))
        };
        records.filter_map(declared).collect()
    }

    /// A generation's inventory. What a later one has found on the node may have been there then
    /// too, so no rollback removes it.
    fn inventory_of(&self, generation: &Generation) -> Inventory {
        let mut inventory = generation.inventory.clone();
        for later in &self.generations {
            if later.heading.number > generation.heading.number {
                inventory
                    .unknown
                    .extend(later.inventory.unknown.iter().cloned());
            }
        }
        inventory
    }

    fn numbered(&self, number: u32) -> Result<&Generation, String> {
        let mut all = self.generations.iter();
        all.find(|one| one.heading.number == number).ok_or_else(|| {
            format!("generation {number} is not kept: `container-manage generations` lists them")
        })
    }

    /// Where a bare rollback goes. An unfinished one goes on to where it was going.
    fn before(&self, present: &Inventory) -> Result<&Generation, String> {
        match self
            .way_back
            .as_ref()
            .map(|it| self.numbered(it.generation))
        {
            Some(Ok(generation)) => Ok(generation),
            _ => self.last_good_release(present),
        }
    }
}

/// The services that are on record only once an unfinished replacement is finished.
fn arriving(target: &Inventory, present: &Inventory, snapshot: &Snapshot) -> Vec<Rc<Record>> {
    let mut found = Vec::new();
    for revision in snapshot
        .state
        .transactions
        .values()
        .flat_map(Transaction::services)
    {
        let name = revision.name();
        let is_known =
            target.unknown.contains(name) || target.has_service(name) || present.has_service(name);
        if !is_known {
            found.push(Rc::new(Record {
                revision: Rc::clone(revision),
                ..Record::default()
            }));
        }
    }
    found
}

fn has_unfinished_update(present: &Inventory, snapshot: &Snapshot) -> bool {
    present
        .records
        .values()
        .any(|record| is_being_updated(record, snapshot))
}

/// Whether a run has left an update of it unfinished, so that its record is the revision before.
pub(super) fn is_being_updated(record: &Record, snapshot: &Snapshot) -> bool {
    let state = &snapshot.state;
    let begun = state
        .transactions
        .get(record.name())
        .and_then(|transaction| transaction.revision());

    record.revision.is_restorable()
        && (begun.is_some_and(|begun| begun.version() != record.revision.version())
            || is_edited(record, snapshot))
        && !state.holds_on(&record.revision).has(HoldReason::Reverted)
}

/// An edit of a file that systemd reads is an update that has begun: the next start would finish it.
fn is_edited(record: &Record, snapshot: &Snapshot) -> bool {
    driver::of(record.definition()).is_edited_in_place(record, snapshot)
}
