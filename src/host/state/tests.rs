use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use super::{Store, StoreWriter, history};
use crate::model::record::{FrontEnd, HistoryEntry, Hold, HoldReason, Outcome};
use crate::spec::fingerprint::fingerprint;

fn hold(name: &str) -> Hold {
    Hold {
        name: name.to_owned(),
        reason: HoldReason::Stopped,
        file_digest: None,
        attempt: None,
    }
}

/// The fixture was written by release 1.0.0 on a node. It must never be regenerated.
#[test]
fn the_first_format_opens_whole() {
    let store = Store::new(&Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures/state-1"));
    let state = store.load().unwrap();
    assert!(state.damaged.is_empty() && state.paused);
    assert_eq!(
        (
            state.steps.len(),
            state.all_records().count(),
            state.notifications.len()
        ),
        (2, 7, 1)
    );
    assert_eq!(state.holds["proxy"].reason, HoldReason::Stopped);
    assert_eq!(
        state.record("tripleo_step2", "migrate").unwrap().outcome,
        Some(Outcome::Succeeded)
    );
    for record in state.all_records() {
        assert_eq!(
            fingerprint(
                &record.definition,
                &record.digests,
                record.config_hash.as_deref()
            ),
            record.fingerprint
        );
        assert!(store.path_of(record).exists());
    }
    assert_eq!(store.history().unwrap()[0].name, "prepare_data");
}

#[test]
fn damage_loses_only_the_damaged_file_and_only_root_can_read_the_rest() {
    let dir = tempfile::tempdir().unwrap();
    let store = Store::new(&dir.path().join("state"));
    ["a", "b"]
        .iter()
        .for_each(|name| StoreWriter(&store).save(&hold(name)).unwrap());
    let mode = |path: &Path| path.metadata().unwrap().permissions().mode() & 0o777;
    assert_eq!(
        (mode(&store.dir), mode(&store.path_of(&hold("a")))),
        (0o700, 0o600)
    );
    fs::write(store.path_of(&hold("a")), "{\"name").unwrap();
    let state = store.load().unwrap();
    assert_eq!(
        (state.holds.into_values().collect(), state.damaged),
        (vec![hold("b")], vec![store.path_of(&hold("a"))])
    );
}

#[test]
fn a_newer_format_is_neither_read_nor_written() {
    let dir = tempfile::tempdir().unwrap();
    fs::write(dir.path().join("version"), "2\n").unwrap();
    let store = Store::new(dir.path());
    assert!(
        store
            .load()
            .unwrap_err()
            .message
            .contains("upgrade container-manage")
    );
    assert!(StoreWriter(&store).save(&hold("a")).is_err());
}

#[test]
fn history_stays_bounded_and_keeps_the_newest() {
    let dir = tempfile::tempdir().unwrap();
    let store = Store::new(dir.path());
    for number in 0..600 {
        let [config_id, action, result] = ["step", "run", "ok"].map(str::to_owned);
        let (time, name, reason) = (Default::default(), number.to_string(), "x".repeat(1000));
        let entry = HistoryEntry {
            time,
            front_end: FrontEnd::Cli,
            name,
            config_id,
            action,
            reason,
            result,
            error: None,
        };
        StoreWriter(&store).add_history(&entry).unwrap();
    }
    assert!(dir.path().join("history.jsonl").metadata().unwrap().len() <= history::MAX_BYTES);
    let kept: Vec<usize> = store
        .history()
        .unwrap()
        .iter()
        .map(|entry| entry.name.parse().unwrap())
        .collect();
    assert!(kept.len() > 100 && kept.iter().copied().eq(600 - kept.len()..600));
}
