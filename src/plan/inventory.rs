//! What is applied on the node, as a generation holds it, and how two such inventories differ.

use std::collections::BTreeMap;
use std::rc::Rc;

use super::{driver, records};
use crate::host::container::Container;
use crate::observe::Snapshot;
use crate::spec::definition::{Definition, Kind};
use crate::spec::resource::ResourceKind;
use crate::spec::revision::Revision;
use crate::spec::settings::differing_keys;
use crate::spec::step::{Step, stack_dir};
use crate::state::generation::{Alteration, Difference, Inventory, NamedImage, Records};
use crate::state::{HoldReason, Record, State};

/// What is applied now. `known` is an earlier inventory, which may know more than the records do of
/// a container that another program or release made.
pub fn present(snapshot: &Snapshot, known: &Inventory) -> Inventory {
    let mut inventory = Inventory::default();
    for record in snapshot.state.records.values().flat_map(BTreeMap::values) {
        if is_removed(record, snapshot) || is_displaced(record, snapshot) {
            continue;
        }
        let fuller = known.records.get(&record.id()).filter(|earlier| {
            record.revision.file_environment.is_none() && is_same(earlier, record)
        });
        inventory
            .records
            .insert(record.id(), Rc::clone(fuller.unwrap_or(record)));
    }
    for container in snapshot.containers.values() {
        if !is_unrecorded(container, snapshot) {
            continue;
        }
        let mut earlier = known.records.values();
        let record = earlier.find(|record| {
            record.container_id == container.id && record.definition().is_container()
        });
        if let Some(record) = record {
            inventory.records.insert(record.id(), Rc::clone(record));
        } else {
            inventory.unknown.insert(container.name.clone());
        }
    }
    inventory
}

/// Whether an entry was taken off the node on purpose, and only its record is left.
pub fn is_removed(record: &Record, snapshot: &Snapshot) -> bool {
    let driver = driver::of(record.definition());
    let has_container =
        record.definition().is_container() && snapshot.containers.contains_key(record.name());
    // A network stays for as long as a container uses it.
    let network = record
        .definition()
        .resource_id()
        .filter(|id| id.kind == ResourceKind::Network);
    let has_network = network.is_some_and(|id| snapshot.resources.contains_key(id));
    if has_container || has_network || driver.is_installed(record, snapshot) {
        return false;
    }
    let holds = snapshot.state.holds_on(&record.revision);
    // A removal that was killed may have left the unit.
    let has_unit = record.has_unit() && snapshot.unit(&record.revision.unit()).text.is_some();
    driver.is_retired(record, snapshot) || (holds.has(HoldReason::Removed) && !has_unit)
}

/// The records of the entries that have not been removed.
pub fn remaining_records(snapshot: &Snapshot) -> impl Iterator<Item = &Record> {
    let records = snapshot.state.all_records();
    records.filter(|record| !is_removed(record, snapshot))
}

/// The IDs of the images that entries were applied with under this name. Those of jobs come last,
/// since a job may not have run for a long time, and before them those of services that a hold keeps behind.
pub fn images_applied_as(reference: &str, snapshot: &Snapshot) -> Vec<String> {
    let mut users = Vec::from_iter(remaining_records(snapshot));
    users.retain(|record| {
        record.definition().image() == Some(reference) && !record.revision.image_id.is_empty()
    });
    users.sort_by_key(|record| {
        let is_behind = snapshot.state.holds_named(record.name()).rejected.is_some();
        (!record.revision.is_restorable(), is_behind)
    });
    users
        .iter()
        .map(|one| one.revision.image_id.clone())
        .collect()
}

/// Whether a service's name belongs to a container that was made from something else, and not as a
/// part of a replacement. One that a killed run has created and never started displaces nothing.
fn is_displaced(record: &Record, snapshot: &Snapshot) -> bool {
    let Some(container) = snapshot.containers.get(record.name()) else {
        return false;
    };
    let is_remade = container
        .labels
        .has_fingerprint(&record.revision.fingerprint);
    record.has_unit()
        && container.id != record.container_id
        && !is_remade
        && container.was_started()
        && snapshot.state.transaction_of(record.name()).is_none()
}

fn is_unrecorded(container: &Container, snapshot: &Snapshot) -> bool {
    let Some(flavor) = container.labels.flavor else {
        return false;
    };
    let mut recorded = snapshot.state.records_named(&container.name);
    let is_accounted_for = recorded
        .any(|record| record.definition().is_container() && !is_displaced(record, snapshot));
    let unit = snapshot.unit(&flavor.unit(&container.name));
    let has_unit = unit.text.is_some() || unit.schedule.is_some();
    !container.has_temporary_name()
        && !is_accounted_for
        && (has_unit || container.legacy_settings().is_some())
}

/// What an unrecorded container was made from, as far as a run of these steps can tell. `foreseen`
/// is the state that the run is to leave, which has a record if the container stays.
pub fn recognise(container: &Container, steps: &[Step], foreseen: &State) -> Option<Record> {
    let mut kept = foreseen.records_named(&container.name);
    if let Some(record) = kept.find(|record| record.container_id == container.id) {
        return Some(record.clone());
    }
    let mut steps = steps
        .iter()
        .filter(|step| container.is_managed_by(step.flavor()));
    let step = steps.find(|step| {
        step.names.contains(&container.name)
            || (step.config_id == container.labels.config_id
                && !step.sibling_names.contains(&container.name))
    })?;
    let definition = Definition {
        name: container.name.clone(),
        settings: container.legacy_settings()?.clone(),
        ..Definition::default()
    };
    let mut revision = Revision {
        image_id: container.image_id.clone(),
        config_hash: container.labels.config_hash.clone(),
        ..Revision::unresolved(step, &definition)
    };
    revision.fingerprint = revision.computed_fingerprint();
    (definition.kind() == Kind::Service).then(|| Record {
        revision: Rc::new(revision),
        container_id: container.id.clone(),
        ..Record::default()
    })
}

/// A record with the anonymous volumes that its container has been found to have.
pub fn with_volumes(mut record: Record, snapshot: &Snapshot) -> Record {
    let container = snapshot.containers.get(record.name());
    if let Some(container) = container.filter(|found| found.id == record.container_id) {
        record.volumes = records::known_volumes(container, snapshot).cloned();
    }
    record
}

/// Whether two records have the same revision. A stack that has moved is the same, whatever that
/// has made of its `config_id`.
pub fn is_same(one: &Record, other: &Record) -> bool {
    let config_id = if has_moved(one, other) {
        one.config_id()
    } else {
        other.config_id()
    };
    Rc::ptr_eq(&one.revision, &other.revision)
        || one.revision.version() == other.revision.version_under(config_id)
}

/// Whether two records of one entry were applied from different stacks' directories, or from one
/// directory under different names.
pub fn has_moved(one: &Record, other: &Record) -> bool {
    let (own, theirs) = (&one.revision.dir, &other.revision.dir);
    (own == theirs || stack_dir(own) != stack_dir(theirs))
        && one.revision.flavor() == other.revision.flavor()
}

/// The record that stands for the same thing as this one does. A service may have moved to another
/// step, and a resource to another file.
pub fn counterpart<'a>(record: &Record, others: &'a Records) -> Option<&'a Rc<Record>> {
    let id = record.definition().resource_id();
    let is_alike = |other: &&Rc<Record>| {
        other.revision.is_restorable() == record.revision.is_restorable()
            && other.definition().is_like(record.definition())
    };
    let in_place = others.get(&record.id()).filter(is_alike);
    if in_place.is_some() || !record.revision.is_restorable() {
        return in_place;
    }
    others.values().filter(is_alike).find(|other| match id {
        Some(id) => other.definition().resource_id() == Some(id),
        None => other.name() == record.name(),
    })
}

/// Every entry that is not the same in both.
pub fn differences(old: &Records, new: &Records) -> Vec<Difference> {
    let mut found = Vec::new();
    for record in new.values() {
        let earlier = counterpart(record, old);
        if earlier.is_some_and(|earlier| is_same(earlier, record)) {
            continue;
        }
        let mut difference = Difference {
            new_image: NamedImage::of(&record.revision),
            ..bare_difference(record, Alteration::Added)
        };
        if let Some(earlier) = earlier {
            difference.change = Alteration::Changed;
            difference.keys = differing_parts(&earlier.revision, &record.revision);
            difference.old_image = NamedImage::of(&earlier.revision);
        }
        found.push(difference);
    }
    for record in old.values().filter(|old| counterpart(old, new).is_none()) {
        found.push(Difference {
            old_image: NamedImage::of(&record.revision),
            ..bare_difference(record, Alteration::Removed)
        });
    }
    found
}

fn bare_difference(record: &Record, change: Alteration) -> Difference {
    Difference {
        name: record.name().to_owned(),
        config_id: record.config_id().to_owned(),
        kind: record.revision.kind(),
        change,
        keys: Vec::new(),
        old_image: None,
        new_image: None,
    }
}

fn differing_parts(old: &Revision, new: &Revision) -> Vec<String> {
    let mut parts = new.definition.differences_from(&old.definition);
    if old.image_id != new.image_id
        && !parts
            .iter()
            .any(|part| part == "image" || part == "Container.Image")
    {
        parts.push("image".to_owned());
    }
    parts.extend(
        differing_keys(&old.digests, &new.digests)
            .into_iter()
            .cloned(),
    );
    let secrets = differing_keys(&old.secrets, &new.secrets);
    parts.extend(secrets.into_iter().map(|name| format!("secret {name}")));
    if old.config_hash != new.config_hash {
        parts.push("config hash".to_owned());
    }
    parts
}

/// What each entry of `new` was before it last changed, given the same for `old`.
pub fn previous_revisions(old: &Records, before_old: &Records, new: &Records) -> Records {
    let mut previous = Records::new();
    for record in new
        .values()
        .filter(|record| record.revision.is_restorable())
    {
        let replaced = counterpart(record, old).filter(|earlier| !is_same(earlier, record));
        if let Some(earlier) = replaced.or_else(|| counterpart(record, before_old)) {
            previous.insert(earlier.id(), Rc::clone(earlier));
        }
    }
    previous
}
