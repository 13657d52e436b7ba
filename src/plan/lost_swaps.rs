//! Works out the transaction of a swap again, when its file is lost or damaged.
//!
//! Nothing then shows that a new container has passed its gate, so the old one must not go before
//! it has. A swap that has not exchanged the names yet is undone.

use std::collections::BTreeMap;

use super::decide::wanted_revision;
use super::lower::replacement_gate;
use super::replacement::Pair;
use super::swap_containers::SwapContainers;
use super::{holds, records, sharing};
use crate::host::container::{ConfigData, Container, ContainerState};
use crate::observe::Snapshot;
use crate::spec::definition::Kind;
use crate::spec::step::Step;
use crate::state::{Member, Old, Phase, Record, Transaction};

/// A name's old and new containers, if it has both, and neither a transaction nor a record that
/// says which is to stay.
pub fn unproven<'a>(name: &str, step: &Step, snapshot: &'a Snapshot) -> Option<[&'a Container; 2]> {
    let found = SwapContainers::of(name, step.flavor(), snapshot);
    let (old, new) = (found.old.or(found.current)?, found.new.or(found.current)?);
    let is_recorded = |record: &Record| found.new.is_some() || record.container_id == new.id;
    let is_settled = snapshot.state.transaction_of(name).is_some()
        || snapshot.state.records_named(name).any(is_recorded);
    (old.id != new.id && new.is_managed_by(step.flavor()) && !is_settled).then_some([old, new])
}

/// The transaction of this name and of those that share with it either way, if these steps define
/// them as services.
pub fn transaction(name: &str, steps: &[Step], snapshot: &Snapshot) -> Option<Transaction> {
    let mut members = BTreeMap::new();
    let mut partners = BTreeMap::new();
    let mut pending = vec![name.to_owned()];
    while let Some(name) = pending.pop() {
        if members.contains_key(&name) {
            continue;
        }
        let Some(member) = steps.iter().find_map(|step| member(&name, step, snapshot)) else {
            continue;
        };
        let flavor = member.revision.flavor();
        let own = sharing::partners(&name, flavor, steps, snapshot);
        pending.extend(own.clone());
        pending.extend(sharing::sharers(&name, flavor, steps, snapshot));
        partners.insert(name.clone(), own);
        members.insert(name, member);
    }
    let names = sharing::owners_first(&partners);
    let members = Vec::from_iter(names.iter().filter_map(|name| members.remove(name)));
    let leader = members.first()?.clone();
    let is_wanted = members.iter().all(|member| is_new_wanted(member, snapshot));
    if !is_wanted && members.iter().any(|member| !member.may_roll_back) {
        return None;
    }
    let notices = members
        .iter()
        .flat_map(|it| records::notices(&it.revision, snapshot));
    let mut transaction = Transaction {
        phase: if is_wanted {
            Phase::Exchanging
        } else {
            Phase::RollingBack
        },
        notices: notices.collect(),
        members,
        hold: is_wanted.then(|| holds::for_rollback(&leader.revision, snapshot)),
        has_stopped_old: true,
        ..Transaction::new(&leader.name, &leader.revision.config_id)
    };
    // Nothing says which dependants were running, so those that ought to be are started.
    let mut parts = snapshot.parts_of(&leader.unit());
    parts.retain(|part| leader.old.was_up && snapshot.unit(part).enabled);
    transaction.add_dependants(parts);
    Some(transaction)
}

/// Whether the new container has taken the name. One whose file has changed since is not wanted,
/// however well it runs.
fn is_new_wanted(member: &Member, snapshot: &Snapshot) -> bool {
    let Some(new) = Pair::of(member, snapshot).new else {
        return false;
    };
    let is_outdated = match &new.labels.config_data {
        ConfigData::Fingerprint(found) => *found != member.revision.fingerprint,
        ConfigData::Legacy(_) | ConfigData::Missing => false,
    };
    !new.has_temporary_name() && !is_outdated
}

fn member(name: &str, step: &Step, snapshot: &Snapshot) -> Option<Member> {
    let definition = step
        .definition(name)
        .filter(|it| it.kind() == Kind::Service)?;
    let [old, new] = unproven(name, step, snapshot).filter(|_| step.goal.reads_files())?;
    let revision = wanted_revision(step, definition, snapshot);
    let unit_name = old.labels.flavor.unwrap_or(step.flavor()).unit(name);
    let unit = snapshot.unit(&unit_name);
    // The swap has stopped it.
    let as_it_ran = Container {
        state: ContainerState::Running,
        ..old.clone()
    };
    Some(Member {
        name: name.to_owned(),
        is_restored: false,
        new_id: Some(new.id.clone()),
        gate: Some(replacement_gate(
            &revision,
            step,
            Some(&as_it_ran),
            snapshot,
        )),
        is_excused: false,
        may_roll_back: definition
            .settings
            .rollback
            .unwrap_or(step.options.rollback),
        old: Old {
            id: old.id.clone(),
            has_unit: unit.text.is_some(),
            was_up: unit.enabled,
            unit: unit_name,
        },
        revision,
    })
}
