//! A pod or a volume that has been replaced is as its members' new versions expect it. So it goes back if one of
//! those is not up in its new version, with the other members that have changed. So does a service that has left
//! such a one behind on their former network.
//!
//! Others are ahead of a service that has stayed on its old version, and that cannot work with them.

use std::collections::{BTreeMap, BTreeSet};

use crate::host::container::Health;
use crate::observe::Snapshot;
use crate::plan::driver::quadlet::quiet;
use crate::plan::{driver, holds, inventory};
use crate::spec::definition::Definition;
use crate::spec::entry_id::EntryId;
use crate::spec::step::Step;
use crate::state::generation::Inventory;
use crate::state::{HoldReason, Record};

/// The entries that must go back to `origin`, each with the name of the member that is to blame.
pub fn half_updated(
    steps: &[Step],
    origin: &Inventory,
    snapshot: &Snapshot,
    has_come_up: &dyn Fn(&EntryId) -> bool,
) -> BTreeMap<EntryId, String> {
    let state = &snapshot.state;
    let mut found = BTreeMap::new();
    for step in steps
        .iter()
        .filter(|it| it.goal.reads_files() && it.options.rollback)
    {
        let id = |it: &Definition| EntryId::new(&step.config_id, &it.name);
        let now = |it: &Definition| state.record(&step.config_id, &it.name);
        let then = |it: &Definition| inventory::counterpart(now(it)?, &origin.records);
        let has_changed = |it: &Definition| {
            now(it).is_some_and(|now| then(it).is_none_or(|then| !inventory::is_same(then, now)))
        };
        let lags = |it: &Definition| match now(it) {
            Some(_) if has_changed(it) => !has_come_up(&id(it)),
            Some(now) => now.definition().file_digest != it.file_digest,
            None => true,
        };
        let must_stay = |it: &Definition| {
            it.settings.rollback == Some(false) || state.transactions.contains_key(&it.name)
        };

        for whole in step
            .definitions
            .iter()
            .filter(|it| then(it).is_some() && has_changed(it))
        {
            let members = driver::quadlet::members_of(whole, step);
            if let Some(failed) = members.iter().find(|it| it.stays_up() && lags(it))
                && !members.iter().copied().chain([whole]).any(must_stay)
            {
                let changed = members.iter().copied().filter(|it| has_changed(it));
                found.extend(
                    changed
                        .chain([whole])
                        .map(|it| (id(it), failed.name.clone())),
                );
            }
        }
    }
    for (left, blamed) in left_behind(steps, origin, snapshot, &found) {
        found.entry(left).or_insert(blamed);
    }
    found
}

/// The services that have changed their networks, and so lost a peer that was to move with them and has not. Each
/// comes with that peer's name. One that is `going_back` will not have moved either.
fn left_behind(
    steps: &[Step],
    origin: &Inventory,
    snapshot: &Snapshot,
    going_back: &BTreeMap<EntryId, String>,
) -> BTreeMap<EntryId, String> {
    let (mut moved, mut behind) = (Vec::new(), Vec::new());
    for step in steps
        .iter()
        .filter(|it| it.goal.reads_files() && it.options.rollback)
    {
        for wanted in step.definitions.iter().filter(|it| it.stays_up()) {
            let Some(now) = snapshot.state.record(&step.config_id, &wanted.name) else {
                continue;
            };
            let Some(then) = inventory::counterpart(now, &origin.records) else {
                continue;
            };
            let service = Moving {
                id: now.id(),
                then: then.definition().networks(),
                wanted: wanted.networks(),
            };
            if now.definition().networks() != service.wanted || going_back.contains_key(&service.id)
            {
                behind.push(service);
            } else if wanted.settings.rollback != Some(false)
                && !snapshot.state.transactions.contains_key(&wanted.name)
            {
                moved.push(service);
            }
        }
    }
    let mut found = BTreeMap::new();
    while let Some(peer) = behind.pop() {
        for one in Vec::from_iter(moved.extract_if(.., |it| it.has_lost(&peer))) {
            found.insert(one.id.clone(), peer.id.name.clone());
            behind.push(one);
        }
    }
    found
}

/// A service, with its networks before the run and in its file.
struct Moving {
    id: EntryId,
    then: BTreeSet<String>,
    wanted: BTreeSet<String>,
}

impl Moving {
    /// Whether it met a peer before and is to meet it again, but does not while only this one has moved.
    fn has_lost(&self, peer: &Self) -> bool {
        !self.then.is_disjoint(&peer.then)
            && !self.wanted.is_disjoint(&peer.wanted)
            && self.wanted.is_disjoint(&peer.then)
    }
}

/// The entries that have had their turns before a service which has not followed, and that must go back to `origin`
/// for its sake. Each comes with that service's name.
///
/// - A job, if the service's old version has not started after it.
/// - A service that has taken an edit of a file which the other reads too, such as a password.
pub fn gone_ahead(
    steps: &[Step],
    origin: &Inventory,
    snapshot: &Snapshot,
    has_come_up: &dyn Fn(&EntryId) -> bool,
) -> BTreeMap<EntryId, String> {
    let state = &snapshot.state;
    let mut entries = Vec::new();
    for step in steps
        .iter()
        .filter(|it| it.goal.reads_files() && it.options.rollback)
    {
        let applied = step
            .definitions
            .iter()
            .filter_map(|it| Some((step, it, state.record(&step.config_id, &it.name)?)));
        entries.extend(applied);
    }
    let mut behind = Vec::from_iter(entries.iter().map(|(_, _, now)| *now));
    behind.retain(|it| {
        let has_failed = state.holds_named(it.name()).has(HoldReason::RolledBack);
        it.definition().stays_up() && (has_failed || !has_come_up(&it.id()))
    });
    let mut found = BTreeMap::new();
    for (step, wanted, now) in entries {
        let then = inventory::counterpart(now, &origin.records);
        if then.is_some_and(|then| inventory::is_same(then, now))
            || wanted.settings.rollback == Some(false)
            || state.transactions.contains_key(&wanted.name)
        {
            continue;
        }
        let blamed = if wanted.job_unit().is_some() {
            let starters = quiet::starters_of(wanted, step).into_iter();
            let mut applied = starters.filter_map(|it| state.record(&step.config_id, &it.name));
            applied.find(|it| quiet::is_stranded(it, snapshot))
        } else if let Some(then) = then.filter(|_| wanted.stays_up()) {
            // A newer image may have converted its data, so that is given up only for a service that is not well.
            let is_cheap =
                then.revision.image_id == now.revision.image_id && !step.options.keep_going;
            let mut sharing = behind
                .iter()
                .copied()
                .filter(|it| is_left_on_an_input(it, then, now));
            sharing.find(|it| is_cheap || !is_well(it, snapshot))
        } else {
            None
        };
        found.extend(blamed.map(|it| (now.id(), it.name().to_owned())));
    }
    found
}

/// Whether a service still has an input as another had it `then`, and has it no longer.
fn is_left_on_an_input(service: &Record, then: &Record, now: &Record) -> bool {
    let (own, newer) = (service.revision.read_files(), now.revision.read_files());
    let mut older = then.revision.read_files().into_iter();
    older.any(|(name, digest)| {
        own.get(&name) == Some(&digest) && newer.get(&name).is_some_and(|it| *it != digest)
    })
}

fn is_well(service: &Record, snapshot: &Snapshot) -> bool {
    let container = service
        .definition()
        .container_name()
        .and_then(|it| snapshot.containers.get(it));
    let restarts = snapshot.unit(&service.revision.unit()).restarts;
    holds::is_up(service.name(), snapshot)
        && container.is_none_or(|it| {
            it.health != Health::Unhealthy && !it.keeps_restarting(restarts, snapshot.now)
        })
}
