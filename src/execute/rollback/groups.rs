//! A pod or a volume that has been replaced is as its members' new versions expect it. So it goes back if one of
//! those is not up in its new version, with the other members that have changed. So does a service that has left
//! such a one behind on their former network.

use std::collections::{BTreeMap, BTreeSet};

use crate::observe::Snapshot;
use crate::plan::{driver, inventory};
use crate::spec::definition::Definition;
use crate::spec::entry_id::EntryId;
use crate::spec::step::Step;
use crate::state::generation::Inventory;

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
