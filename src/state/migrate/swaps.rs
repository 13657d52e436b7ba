//! Makes transactions of the replacements that be65050 left unfinished. It stored a file for each
//! new container, and no phase: `plan` finds out from the node how far the exchange has got.

use std::rc::Rc;

use serde::Deserialize;
use serde_json::{Value as Json, from_value};

use super::format_1;
use crate::spec::gate::Gate;
use crate::spec::options::{Options, Wait};
use crate::state::{Hold, HoldReason, Member, Old, Phase, Record, Transaction};

/// One container that was being replaced.
#[derive(Deserialize)]
pub(super) struct Swap {
    /// What the new container was to be recorded as.
    record: Record,
    options: Options,
    was_live: bool,
}

/// What a file of the folder `swaps` holds.
pub(super) fn read(mut json: Json) -> Option<Swap> {
    let options = from_value(json.get("options")?.clone()).ok()?;
    format_1::revision(json.get_mut("record")?, &options)?;
    from_value(json).ok()
}

/// A transaction for each service that was being replaced, together with those that share with it.
pub(super) fn transactions(mut swaps: Vec<Swap>, records: &[Record]) -> Vec<Transaction> {
    let mut found: Vec<Transaction> = Vec::new();
    while !swaps.is_empty() {
        let is_waiting = |name: &str| swaps.iter().any(|it| it.record.name() == name);
        let first = swaps
            .iter()
            .position(|it| !it.record.definition().settings.shares().any(is_waiting));
        let swap = swaps.remove(first.unwrap_or(0));
        // Without a record of the old container, whichever has the name stays.
        let is_applied = |it: &&Record| it.name() == swap.record.name() && it.is_service();
        let Some(applied) = records.iter().find(is_applied) else {
            continue;
        };
        if applied.container_id == swap.record.container_id {
            continue;
        }
        let partners = Vec::from_iter(swap.record.definition().settings.shares());
        let leader = found.iter_mut().find(|it| {
            it.members
                .iter()
                .any(|member| partners.contains(&member.name.as_str()))
        });
        match leader {
            Some(transaction) => transaction.members.push(member(&swap, applied)),
            None => found.push(begin(&swap, applied, records)),
        }
    }
    found
}

fn begin(swap: &Swap, applied: &Record, records: &[Record]) -> Transaction {
    let (name, unit) = (applied.name(), applied.revision.unit());
    let file_digest = swap.record.definition().file_digest.clone();
    // Nothing says which dependants were running, so those that ought to be are started.
    let stops_with_it = |record: &&Record| {
        let settings = &record.definition().settings;
        let is_part = settings.is_guest_of(name) || settings.part_of.iter().any(|it| it.0 == unit);
        is_part && record.is_service() && swap.was_live
    };
    let dependants = records.iter().filter(stops_with_it);
    Transaction {
        phase: Phase::Exchanging,
        members: vec![member(swap, applied)],
        dependants: dependants.map(|it| it.revision.unit()).collect(),
        hold: Some(Hold::new(name, HoldReason::RolledBack, Some(file_digest))),
        has_stopped_old: true,
        ..Transaction::new(name, swap.record.config_id())
    }
}

fn member(swap: &Swap, applied: &Record) -> Member {
    let (definition, options) = (swap.record.definition(), &swap.options);
    let gate = Gate::of_start(definition, options, options.wait != Wait::Running);
    Member {
        name: definition.name.clone(),
        revision: Rc::clone(&swap.record.revision),
        is_restored: false,
        new_id: Some(swap.record.container_id.clone()),
        old: Old {
            id: applied.container_id.clone(),
            unit: applied.revision.unit(),
            has_unit: true,
            was_up: swap.was_live,
        },
        gate: swap.record.is_service().then_some(gate),
        is_excused: false,
        may_roll_back: definition.settings.rollback.unwrap_or(options.rollback),
    }
}
