//! Which units of a step a run starts, and which wait for which.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use super::Sources;
use super::listing::{FOLLOWING_KEYS, Listed, Listing};
use crate::input::diagnostic::Diagnostics;
use crate::spec::quadlet::syntax::Document;
use crate::spec::quadlet::{
    Form, INSTALL_KEYS, OWN_SECTION, PULLING_KEYS, REQUIREMENTS, called_unit, named_units,
};
use crate::spec::realm::Realm;

/// What starts a unit.
#[derive(Clone, Copy, PartialEq)]
pub enum Start {
    /// A boot does, or another unit's start.
    Wanted,
    /// Only a run does.
    Unwanted,
    /// Only an operator does. It is a job that plain Quadlet would never run, and that nothing says is meant for a run.
    ByHand,
    /// A run does not: it waits for a timer, a path or another unit's end, or is a plain unit that
    /// nothing wants.
    OnCall,
}

/// What starts the unit of each file. `is_for_runs` says that the files were written for this program.
pub fn starts(listing: &Listing, is_for_runs: bool, realm: &Realm) -> BTreeMap<String, Start> {
    let mut called = BTreeSet::from_iter(called_on_the_node(listing, realm));
    // For each file, the files and the node's units that start it along with themselves.
    let mut starters: BTreeMap<&String, Vec<String>> = BTreeMap::new();
    let mut needers: BTreeMap<&String, Vec<&String>> = BTreeMap::new();
    for (name, listed) in &listing.units {
        let Listed { document, unit, .. } = listed;
        if matches!(
            listed.form,
            Form::Container | Form::Kube | Form::Pod | Form::Service
        ) {
            for needed in named_units(document, &REQUIREMENTS, unit, realm)
                .iter()
                .filter_map(|unit| listing.file_of(unit))
            {
                needers.entry(needed).or_default().push(name);
            }
        }
        let mut calls = named_units(document, &FOLLOWING_KEYS, unit, realm);
        calls.extend(called_unit(name, document, realm).filter(|_| listed.form != Form::Socket));
        called.extend(calls.iter().filter_map(|unit| listing.file_of(unit)));
        for pulled in named_units(document, &PULLING_KEYS, unit, realm)
            .iter()
            .filter_map(|unit| listing.file_of(unit))
        {
            starters.entry(pulled).or_default().push(name.clone());
        }
        for target in INSTALL_KEYS
            .iter()
            .flat_map(|(key, _)| document.words("Install", key))
        {
            starters
                .entry(name)
                .or_default()
                .push(listing.file_of(&target).cloned().unwrap_or(target));
        }
    }
    let mut by_hand = BTreeSet::from_iter(listing.units.keys().cloned());
    by_hand.retain(|name| {
        !starters.contains_key(name)
            && !needers.contains_key(name)
            && !called.contains(name)
            && is_operators_job(name, listing, is_for_runs, realm)
    });
    let mut found = by_hand.clone();
    loop {
        let before = found.len();
        for (name, listed) in &listing.units {
            let starters = starters.get(name).map_or(&[][..], Vec::as_slice);
            let is_wanted = starters.iter().any(|starter| !found.contains(starter));
            let is_job = listed.document.last("Service", "Type") == Some("oneshot");
            // A service could not start if this job failed, so a change to it must be tried.
            let is_needed = needers
                .get(name)
                .is_some_and(|all| all.iter().any(|it| !found.contains(*it)));
            let is_called = called.contains(name) && !is_needed;
            let is_on_call = match listed.form {
                Form::Container | Form::Kube if is_job => {
                    is_called || (!starters.is_empty() && !is_wanted)
                }
                Form::Container | Form::Kube => is_called && !is_wanted,
                Form::Service if is_job && is_called => true,
                Form::Service => !is_wanted && !listing.sockets.values().any(|owner| owner == name),
                Form::Target | Form::Mount | Form::Automount | Form::Slice => !is_wanted,
                _ => false,
            };
            if is_on_call {
                found.insert(name.clone());
            }
        }
        if found.len() == before {
            break;
        }
    }
    let start_of = |name: &String| match (found.contains(name), starters.contains_key(name)) {
        _ if by_hand.contains(name) => Start::ByHand,
        (true, _) => Start::OnCall,
        (false, false) if !listing.sockets.values().any(|owner| owner == name) => Start::Unwanted,
        _ => Start::Wanted,
    };
    listing
        .units
        .keys()
        .map(|name| (name.clone(), start_of(name)))
        .collect()
}

/// Whether a file that nothing starts is a job for an operator, as a restore or a cold backup is. One that
/// another unit waits for, or that has keys of ours, is meant for a run, unless it would stop another unit.
fn is_operators_job(name: &String, listing: &Listing, is_for_runs: bool, realm: &Realm) -> bool {
    let Listed { document, form, .. } = &listing.units[name];
    let is_named_under = |key| {
        let mut named = listing
            .units
            .values()
            .flat_map(|it| named_units(&it.document, &[key], &it.unit, realm));
        named.any(|unit| listing.file_of(&unit) == Some(name))
    };
    let has_own_keys = document
        .assignments
        .iter()
        .any(|it| it.section == OWN_SECTION);
    let stops_others = || {
        let named = named_units(document, &["Conflicts"], &listing.units[name].unit, realm);
        named.iter().any(|unit| listing.file_of(unit).is_some()) || is_named_under("Conflicts")
    };
    matches!(form, Form::Container | Form::Kube)
        && document.last("Service", "Type") == Some("oneshot")
        && (stops_others() || !(is_for_runs || has_own_keys || is_named_under("After")))
}

/// The generator reads no timers, so people keep those among the node's own units.
fn called_on_the_node<'a>(listing: &'a Listing, realm: &Realm) -> Vec<&'a String> {
    let units = Sources::Directory(Path::new(&realm.unit_dir));
    let mut names = units.names_in("");
    names.retain(|name| {
        (name.ends_with(".timer") || name.ends_with(".path")) && !listing.units.contains_key(name)
    });
    let called = names.iter().filter_map(|name| {
        let file = units.unit_file(name, &mut Diagnostics::default())?;
        listing.file_of(&called_unit(
            name,
            &Document::parse(&file.content.text()),
            realm,
        )?)
    });
    called.collect()
}

/// For each file, those that have their turns before it. `units` has what systemd will read of each.
///
/// `After=` and `Before=` always count. What only needs or starts another comes after it too, unless
/// that would make a cycle, which systemd would not see.
pub fn parents(
    listing: &Listing,
    units: &BTreeMap<String, Document>,
    realm: &Realm,
) -> BTreeMap<String, BTreeSet<String>> {
    let file_of = |unit: &str| {
        let file_name = listing.file_of(unit)?;
        let file_name = listing.sockets.get(file_name).unwrap_or(file_name);
        units.contains_key(file_name).then(|| file_name.clone())
    };
    let (mut firm, mut loose) = (Vec::new(), Vec::new());
    for (name, document) in units {
        let listed = &listing.units[name];
        let named = |keys: &[&str]| {
            Vec::from_iter(
                named_units(document, keys, &listed.unit, realm)
                    .iter()
                    .filter_map(|unit| file_of(unit)),
            )
        };
        firm.extend(
            named(&["After"])
                .into_iter()
                .map(|parent| (name.clone(), parent)),
        );
        firm.extend(
            named(&["Before"])
                .into_iter()
                .map(|child| (child, name.clone())),
        );
        let mut needed = named(if listed.form == Form::Target {
            &PULLING_KEYS
        } else {
            &REQUIREMENTS
        });
        needed.extend(called_unit(name, document, realm).and_then(|unit| file_of(&unit)));
        loose.extend(needed.into_iter().map(|parent| (name.clone(), parent)));
        let wanting = INSTALL_KEYS
            .iter()
            .flat_map(|(key, _)| document.words("Install", key));
        loose.extend(
            wanting
                .filter_map(|unit| file_of(&unit))
                .map(|child| (child, name.clone())),
        );
    }
    let mut parents: BTreeMap<String, BTreeSet<String>> = BTreeMap::new();
    for (child, parent) in firm.into_iter().filter(|(child, parent)| child != parent) {
        parents.entry(child).or_default().insert(parent);
    }
    for (child, parent) in loose {
        if !waits_for(&parent, &child, &parents) {
            parents.entry(child).or_default().insert(parent);
        }
    }
    parents
}

fn waits_for(one: &String, other: &String, parents: &BTreeMap<String, BTreeSet<String>>) -> bool {
    let (mut pending, mut seen) = (vec![one], BTreeSet::new());
    while let Some(name) = pending.pop() {
        if seen.insert(name) {
            pending.extend(parents.get(name).into_iter().flatten());
        }
    }
    seen.contains(other)
}
