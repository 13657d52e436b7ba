//! What a rollback of some entries returns to.

use std::rc::Rc;

use super::destination::{Destination, Return, is_being_updated};
use super::past::{Past, undone_at};
use crate::observe::Snapshot;
use crate::observe::renames::shared_claim;
use crate::plan::inventory::{self, counterpart, is_same};
use crate::spec::settings::near_miss;
use crate::state::Record;
use crate::state::generation::Inventory;

impl Destination {
    /// Each of these entries as it was before its latest change.
    pub(super) fn of_entries(
        names: &[String],
        past: &Past,
        present: &Inventory,
        snapshot: &Snapshot,
    ) -> Result<Self, Vec<String>> {
        let mut destination = Self::default();
        let mut errors = Vec::new();
        for name in names {
            if destination
                .returns
                .iter()
                .any(|known| known.to.name() == name)
            {
                continue;
            }
            if present.restorable(name).is_some_and(|it| {
                undone_at(it, snapshot).is_some()
                    || (!is_being_updated(it, snapshot)
                        && past.set_back(present).any(|it| it == name))
            }) {
                destination.stay(name, present, snapshot);
                continue;
            }
            match past.previous_of(name, present, snapshot) {
                Some(record) => {
                    destination
                        .returns
                        .push(Return::new(record, present, snapshot));
                    if let Some(then) = past.last_with(record) {
                        destination.note_jobs(then, present);
                    }
                }
                None => errors.push(why_no_previous(name, present)),
            }
        }
        errors.extend(
            destination
                .keep_secrets_together(past, present, snapshot)
                .err(),
        );
        errors.extend(
            destination
                .returns
                .iter()
                .filter_map(|it| why_succeeded(&it.to, names, past, present, snapshot)),
        );
        if !errors.is_empty() {
            return Err(errors);
        }
        Ok(destination)
    }
}

impl Past {
    /// The newest inventory that has this version.
    fn last_with(&self, record: &Record) -> Option<&Inventory> {
        let mut inventories = self.generations.iter().rev().map(|it| &it.inventory);
        inventories.find(|it| {
            it.restorable(record.name())
                .is_some_and(|it| is_same(it, record))
        })
    }

    fn previous_of<'a>(
        &'a self,
        name: &str,
        present: &'a Inventory,
        snapshot: &Snapshot,
    ) -> Option<&'a Rc<Record>> {
        let mut newest_first = self.generations.iter().rev();
        let Some(now) = present.restorable(name) else {
            return newest_first.find_map(|one| one.inventory.restorable(name));
        };
        if is_being_updated(now, snapshot) {
            return Some(now);
        }
        let mut known = newest_first.filter_map(|one| counterpart(now, &one.inventory.records));
        let latest = known.next();
        let mut earlier = latest
            .into_iter()
            .chain(counterpart(now, &self.previous))
            .chain(known);
        let rejected = self.rejected();
        earlier.find(|earlier| !is_same(earlier, now) && !rejected.has(earlier))
    }
}

fn why_no_previous(name: &str, present: &Inventory) -> String {
    let names = || present.records.values().map(|record| record.name());
    if present.restorable(name).is_some() || present.unknown.contains(name) {
        format!(
            "{name} has no previous revision that was not rejected: `container-manage generations` lists what is kept"
        )
    } else if names().any(|known| known == name) {
        format!("{name} is a job or an exec, and what those have done cannot be undone")
    } else if let Some(meant) = near_miss(name, names()) {
        format!("nothing is on record for {name}: did you mean `{meant}`?")
    } else {
        format!("nothing is on record for {name}: `container-manage status` lists the names")
    }
}

/// A service must not come back beside another that has taken its data or its port since.
fn why_succeeded(
    old: &Record,
    names: &[String],
    past: &Past,
    present: &Inventory,
    snapshot: &Snapshot,
) -> Option<String> {
    let then = past.last_with(old)?;
    let has_it = |it: &Rc<Record>| shared_claim(it.definition(), old.definition());
    let mut others = present.records.values().filter(|it| {
        old.is_service()
            && it.is_service()
            && !names.iter().any(|name| name == it.name())
            && !inventory::is_removed(it, snapshot)
    });
    others.find_map(|heir| {
        let claim =
            has_it(heir).filter(|_| then.restorable(heir.name()).and_then(has_it).is_none())?;
        let is_had_now = present
            .restorable(old.name())
            .and_then(|it| shared_claim(it.definition(), heir.definition()))
            .is_some();
        (!is_had_now).then(|| {
            format!(
                "{} has taken {claim} from {} since: `rollback --dir DIR` takes both back",
                heir.name(),
                old.name()
            )
        })
    })
}
