//! The stored formats, on the fixtures that releases wrote and on a node in memory.

use std::path::Path;
use std::rc::Rc;

use super::archive::Archive;
use super::directory::{self, WriteError};
use super::history::{self, HistoryEntry};
use super::{Edit, FrontEnd, Hold, HoldReason, Outcome, Phase, Record};
use crate::host::real::{self, Access};
use crate::host::store::Store;
use crate::spec::copies::file_key;
use crate::spec::fingerprint::fingerprint;

fn store_at(dir: &Path) -> Box<dyn Store> {
    real::open_store(&Access {
        state_dir: dir.to_owned(),
        podman_socket: Default::default(),
        call_timeout: Default::default(),
        pull_timeout: Default::default(),
        is_sandboxed: false,
    })
}

/// A state directory that a release wrote on a node. It must never be regenerated.
fn fixture(name: &str) -> Box<dyn Store> {
    store_at(
        &Path::new(env!("CARGO_MANIFEST_DIR"))
            .join("tests/fixtures")
            .join(name),
    )
}

fn stop(name: &str) -> Edit {
    Edit::SaveHold(Hold::new(name, HoldReason::Stopped, None))
}

#[test]
fn the_first_format_opens_whole() {
    let store = fixture("state-1");
    let state = directory::load(store.as_ref()).unwrap();
    assert!(state.damaged.is_empty() && state.unreadable.is_empty() && state.paused);
    assert_eq!(state.steps.len(), 2);
    assert_eq!(state.all_records().count(), 7);
    assert_eq!(state.notifications.len(), 1);
    assert_eq!(state.holds["proxy"].reason, HoldReason::Stopped);
    let migration = state.record("tripleo_step2", "migrate").unwrap();
    assert_eq!(migration.outcome, Some(Outcome::Succeeded));
    assert!(migration.revision.conventions.is_awaited);
    for record in state.all_records() {
        let revision = &record.revision;
        let hash = revision.config_hash.as_deref();
        let computed = fingerprint(&revision.definition, &revision.digests, hash);
        assert_eq!(computed, revision.fingerprint);
    }
    assert_eq!(
        history::read(store.as_ref()).unwrap()[0].name,
        "prepare_data"
    );
}

#[test]
fn what_the_first_format_has_gained_opens_whole() {
    let store = fixture("state-1-stacks");
    let state = directory::load(store.as_ref()).unwrap();
    assert!(state.damaged.is_empty() && state.unreadable.is_empty());
    assert_eq!(state.all_records().count(), 8);
    assert_eq!(state.incidents.len(), 1);
    let left = state.holds["app"].after_start().unwrap();
    assert_eq!(left.reason, HoldReason::Reverted);
    assert!(state.stagings.values().next().unwrap().newer.is_some());
    let web = &state.service("web").unwrap().revision;
    assert_eq!(web.definition.settings.sockets.len(), 2);
    assert_eq!(web.contents[&file_key("/etc/web.conf")].text(), "first");
    let site = state.quadlet_named("site").unwrap().definition();
    assert_eq!(
        site.runner().unwrap().socket.as_deref(),
        Some("site.socket")
    );
    assert_eq!(state.intents["web"].phase, Phase::Proving);
    assert!(state.intents["site"].quadlet.is_some());

    let archive = Archive(store.as_ref());
    let generations = archive.generations().unwrap();
    assert_eq!(generations.len(), 6);
    assert_eq!(generations[0].heading.message.as_deref(), Some("first"));
    assert!(archive.way_back().unwrap().unwrap().is_atomic);
    assert!(!archive.previous().unwrap().is_empty());
    assert!(!archive.needed_images().unwrap().is_empty());
    assert_ne!(archive.ledger().unwrap(), Default::default());
    let kept = generations
        .iter()
        .flat_map(|one| one.inventory.records.values());
    for record in state.all_records().chain(kept.map(Rc::as_ref)) {
        assert_eq!(
            record.revision.computed_fingerprint(),
            record.revision.fingerprint
        );
    }
    assert!(history::read(store.as_ref()).unwrap().len() > 10);
}

#[test]
fn the_first_formats_records_are_saved_under_their_own_names_and_read_back_equal() {
    assert_saved_as_read("state-1");
    assert_saved_as_read("state-1-stacks");
}

fn assert_saved_as_read(name: &str) {
    let original = fixture(name);
    let state = directory::load(original.as_ref()).unwrap();
    let dir = tempfile::tempdir().unwrap();
    let copy = store_at(dir.path());
    for step in &state.steps {
        directory::save(copy.as_ref(), &Edit::SaveStep(step.clone())).unwrap();
    }
    for record in state.all_records() {
        directory::save(copy.as_ref(), &Edit::SaveRecord(Rc::new(record.clone()))).unwrap();
    }
    for folder in ["steps", "entries"].map(Path::new) {
        assert_eq!(copy.list(folder).unwrap(), original.list(folder).unwrap());
    }
    let again = directory::load(copy.as_ref()).unwrap();
    assert_eq!(again.records, state.records);
    assert_eq!(again.steps, state.steps);
}

#[test]
fn damage_loses_only_the_damaged_file() {
    let dir = tempfile::tempdir().unwrap();
    let store = store_at(dir.path());
    for name in ["a", "b"] {
        directory::save(store.as_ref(), &stop(name)).unwrap();
    }
    std::fs::write(dir.path().join("holds/a.json"), "{\"name").unwrap();
    let state = directory::load(store.as_ref()).unwrap();
    assert_eq!(Vec::from_iter(state.holds.keys()), ["b"]);
    assert_eq!(state.damaged, [Path::new("holds/a.json")]);
}

#[test]
fn a_file_that_cannot_be_read_is_not_damaged_and_puts_only_its_own_entry_in_doubt() {
    let dir = tempfile::tempdir().unwrap();
    std::fs::create_dir_all(dir.path().join("holds/a.json")).unwrap();
    let state = directory::load(store_at(dir.path()).as_ref()).unwrap();
    assert!(state.damaged.is_empty());
    assert!(
        state
            .unreadable_about("a")
            .unwrap()
            .message
            .contains("holds/a.json")
    );
    assert!(state.unreadable_about("b").is_none());

    std::fs::write(dir.path().join("entries"), "").unwrap();
    let state = directory::load(store_at(dir.path()).as_ref()).unwrap();
    assert!(state.unreadable_about("b").is_some());
}

#[test]
fn a_newer_format_is_neither_read_nor_written() {
    let dir = tempfile::tempdir().unwrap();
    std::fs::write(dir.path().join("version"), "2\n").unwrap();
    let store = store_at(dir.path());
    let error = directory::load(store.as_ref()).unwrap_err();
    assert!(error.message.contains("upgrade container-manage"));
    assert!(directory::save(store.as_ref(), &stop("a")).is_err());
}

#[tokio::test]
async fn a_record_that_cannot_be_replaced_is_deleted() {
    let node = crate::host::memory::Node::default();
    let host = node.host();
    let store = host.store.as_ref();
    let record = Edit::SaveRecord(Rc::new(Record::default()));
    directory::save(store, &record).unwrap();
    node.set_state_disk_full(true);
    assert!(matches!(
        directory::save(store, &record),
        Err(WriteError::Lost(_))
    ));
    assert_eq!(directory::load(store).unwrap().all_records().count(), 0);
}

#[test]
fn history_stays_bounded_and_keeps_the_newest() {
    let dir = tempfile::tempdir().unwrap();
    let store = store_at(dir.path());
    for number in 0..600 {
        let entry = HistoryEntry {
            time: Default::default(),
            front_end: FrontEnd::Cli,
            name: number.to_string(),
            config_id: "step".to_owned(),
            action: "run".to_owned(),
            reason: "x".repeat(1000),
            result: "ok".to_owned(),
            error: None,
            particulars: Default::default(),
        };
        history::add(store.as_ref(), &entry).unwrap();
    }
    let size = dir.path().join("history.jsonl").metadata().unwrap().len();
    assert!(size <= history::MAX_BYTES);
    let entries = history::read(store.as_ref()).unwrap();
    let kept: Vec<usize> = entries
        .iter()
        .map(|entry| entry.name.parse().unwrap())
        .collect();
    assert!(kept.len() > 100);
    assert_eq!(kept, Vec::from_iter(600 - kept.len()..600));
}
