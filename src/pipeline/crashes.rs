//! The crashes that systemd has dealt with by itself, for `status` and `history`.

use std::collections::BTreeMap;

use chrono::{DateTime, TimeDelta, Utc};

use crate::host::init::Crash;
use crate::state::history::{HistoryEntry, Particulars};
use crate::state::{FrontEnd, Record, State};

/// How many crashes make a habit.
pub const HABIT: usize = 3;

/// How long a service must stay up at most to be cleared.
const LONGEST_DOUBT: TimeDelta = TimeDelta::days(30);

/// Whether a service with these crashes has yet to last twice as long as it did between the latest.
pub fn is_habit(crashes: &[Crash], now: DateTime<Utc>) -> bool {
    let Some([first, .., last]) = crashes.last_chunk::<HABIT>() else {
        return false;
    };
    now - last.time < (last.time - first.time).min(LONGEST_DOUBT)
}

/// Adds the services' crashes to a history. Those with no change between them make one entry.
/// `look_up` gives the crashes of some units.
pub fn add_to_history(
    entries: &mut Vec<HistoryEntry>,
    state: &State,
    look_up: impl Fn(&[String]) -> Vec<Crash>,
) {
    let services = state.all_records().filter(|it| it.definition().stays_up());
    let by_unit: BTreeMap<String, &Record> = services.map(|it| (it.revision.unit(), it)).collect();
    let mut series: BTreeMap<_, Vec<DateTime<Utc>>> = BTreeMap::new();
    for crash in look_up(&Vec::from_iter(by_unit.keys().cloned())) {
        let Some(record) = by_unit.get(&crash.unit) else {
            continue;
        };
        let changes = entries
            .iter()
            .filter(|it| it.name == record.name() && it.time <= crash.time)
            .count();
        // A unit of that name may have been there before anything that is on record.
        if changes > 0 {
            series
                .entry((record.id(), changes))
                .or_default()
                .push(crash.time);
        }
    }
    for ((id, _), times) in series {
        let (time, reason) = match times[..] {
            [first, .., last] => (
                last,
                format!(
                    "it exited {} times since {} UTC",
                    times.len(),
                    first.format("%F %T")
                ),
            ),
            _ => (times[0], "it exited".to_owned()),
        };
        let entry = HistoryEntry {
            time,
            front_end: FrontEnd::Systemd,
            name: id.name,
            config_id: id.config_id,
            action: "restart".to_owned(),
            reason,
            result: "crashed".to_owned(),
            error: None,
            particulars: Particulars::default(),
        };
        entries.insert(entries.partition_point(|it| it.time <= time), entry);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_habit_ends_after_twice_its_pace() {
        let at = |seconds| DateTime::from_timestamp(seconds, 0).unwrap();
        for pace in [2, 30, 3600, 86_400] {
            let crashes = [0, 1, 2].map(|nth| Crash {
                unit: String::new(),
                time: at(nth * pace),
            });
            assert!(is_habit(&crashes, at(4 * pace - 1)));
            assert!(!is_habit(&crashes, at(4 * pace)));
            assert!(!is_habit(&crashes[1..], at(2 * pace)));
        }
    }
}
