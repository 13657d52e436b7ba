//! The stored formats, on the fixtures that releases wrote and on a node in memory.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use serde_json::Value as Json;
use strum::VariantArray;

use super::archive::Archive;
use super::history::{self, HistoryEntry};
use super::item::Table;
use super::{Edit, FrontEnd, Hold, HoldReason, Outcome, Phase, directory, migrate};
use crate::host::ErrorKind;
use crate::host::memory::{Fault, Node};
use crate::host::real::{self, Access};
use crate::host::store::Store;
use crate::spec::copies::file_key;
use crate::spec::fingerprint::fingerprint;

fn store_at(dir: &Path) -> Box<dyn Store> {
    real::open_store(&Access {
        realm: Default::default(),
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
    Edit::hold(Hold::new(name, HoldReason::Stopped, None))
}

#[test]
fn the_first_format_opens_whole() {
    let store = fixture("state-1");
    let state = directory::load(store.as_ref()).unwrap();
    assert!(state.damaged.is_empty() && state.unreadable.is_empty() && state.paused);
    assert_eq!(state.steps.len(), 2);
    assert_eq!(state.all_records().count(), 7);
    assert_eq!(state.notifications.len(), 1);
    assert!(state.is_stopped("proxy"));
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
    assert!(state.is_stopped("app") && state.holds_named("app").has(HoldReason::Reverted));
    assert!(state.stagings.values().next().unwrap().newer.is_some());
    let web = &state.service("web").unwrap().revision;
    assert_eq!(web.definition.settings.sockets.len(), 2);
    assert_eq!(web.contents[&file_key("/etc/web.conf")].text(), "first");
    let site = state.quadlet_named("site").unwrap().definition();
    assert_eq!(site.runner().unwrap().sockets, ["site.socket"]);
    assert_eq!(state.transactions["web"].phase, Phase::Proving);
    assert!(matches!(
        state.transactions["site"].lead,
        super::Lead::Quadlet(_)
    ));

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
        // Its container can write to the file that it brought along, which is thus data now.
        if let Some(site) = record
            .definition()
            .quadlet()
            .filter(|it| !it.data.is_empty())
        {
            assert_eq!(site.data[0].path, "/etc/containers/systemd/site.conf");
            assert!(!site.files.contains_key("site.conf"));
            continue;
        }
        assert_eq!(
            record.revision.computed_fingerprint(),
            record.revision.fingerprint
        );
    }
    assert!(history::read(store.as_ref()).unwrap().len() > 10);
}

#[test]
fn the_second_format_opens_whole() {
    let store = fixture("state-2");
    let state = directory::load(store.as_ref()).unwrap();
    assert!(state.damaged.is_empty() && state.unreadable.is_empty() && state.paused);
    assert_eq!((state.steps.len(), state.all_records().count()), (3, 11));
    assert_eq!((state.incidents.len(), state.notifications.len()), (1, 1));
    assert!(state.is_stopped("app") && state.holds_named("app").has(HoldReason::Reverted));
    let app = &state.service("app").unwrap().revision;
    let long = app.contents[&file_key("/etc/long.conf")].text();
    assert!(long.ends_with("option_400 = value\n"));
    for name in ["web", "site"] {
        assert_eq!(state.transactions[name].phase, Phase::Proving);
    }
    let generations = Archive(store.as_ref()).generations().unwrap();
    assert_eq!(generations.len(), 5);
    let kept = generations
        .iter()
        .flat_map(|one| one.inventory.records.values());
    for record in state.all_records().chain(kept.map(Rc::as_ref)) {
        let revision = &record.revision;
        assert_eq!(revision.computed_fingerprint(), revision.fingerprint);
    }
}

/// Whether `whole` says all that `part` says. It may have gained fields.
fn includes(whole: &Json, part: &Json) -> bool {
    match (whole, part) {
        (Json::Object(whole), Json::Object(part)) => part
            .iter()
            .all(|(key, value)| whole.get(key).is_some_and(|found| includes(found, value))),
        _ => whole == part,
    }
}

/// A field that is renamed and has a default would open without an error, and be lost.
#[test]
fn an_item_of_the_second_format_is_saved_again_with_all_that_it_held() {
    let (stored, copy) = (fixture("state-2"), Node::default().host().store);
    let mut count = 0;
    for (path, bytes) in files_of("state-2") {
        let Some(table) = Table::VARIANTS
            .iter()
            .find(|table| path.starts_with(table.folder()))
        else {
            continue;
        };
        let whole = directory::read(stored.as_ref(), &path).unwrap().unwrap();
        directory::save(copy.as_ref(), &Edit::Save(table.parse(&whole).unwrap())).unwrap();
        let saved = copy.read(&path).unwrap().unwrap();
        let [saved, held] = [saved, bytes].map(|bytes| serde_json::from_slice(&bytes).unwrap());
        assert!(includes(&saved, &held), "{saved}\n{held}");
        count += 1;
    }
    assert_eq!(count, 21);
}

/// Every file below a fixture, by its path.
fn files_of(name: &str) -> BTreeMap<PathBuf, Vec<u8>> {
    let root = fixture(name).locate(Path::new(""));
    let paths = glob::glob(&format!("{}/**/*", root.display())).unwrap();
    let files = paths.map(Result::unwrap).filter(|path| path.is_file());
    files
        .map(|path| {
            (
                path.strip_prefix(&root).unwrap().to_owned(),
                std::fs::read(&path).unwrap(),
            )
        })
        .collect()
}

fn node_with(name: &str) -> Node {
    let node = Node::default();
    for (path, content) in files_of(name) {
        node.host().store.writer().write(&path, &content).unwrap();
    }
    node
}

/// All that a node remembers, as text.
fn remembered(node: &Node) -> String {
    let store = node.host().store;
    let archive = Archive(store.as_ref());
    let state = directory::load(store.as_ref()).unwrap();
    format!(
        "{state:#?} {:#?} {:#?}",
        archive.generations(),
        archive.previous()
    )
}

#[tokio::test]
async fn a_migration_that_is_cut_short_anywhere_loses_nothing() {
    for name in ["state-1", "state-1-stacks"] {
        let expected = remembered(&node_with(name));
        for fault in [
            Fault::KillBefore,
            Fault::KillAfter,
            Fault::Fail(ErrorKind::NoSpace),
        ] {
            for nth in 1.. {
                let node = node_with(name);
                let process = node.process();
                process.inject(nth, fault);
                let _ = migrate::run(process.host().store.as_ref());
                assert_eq!(remembered(&node), expected, "{name} {fault:?} {nth}");
                migrate::run(node.host().store.as_ref()).unwrap();
                assert_eq!(remembered(&node), expected, "{name} {fault:?} {nth}");
                let read = |path: &str| node.host().store.read(Path::new(path)).unwrap();
                assert_eq!(
                    (read("version"), read("migrating")),
                    (Some(b"2\n".to_vec()), None)
                );
                if process.changes() < nth {
                    assert!(nth > 10);
                    break;
                }
            }
        }
    }
}

#[test]
fn damage_loses_only_the_damaged_file() {
    let dir = tempfile::tempdir().unwrap();
    let store = store_at(dir.path());
    for name in ["a", "b"] {
        directory::save(store.as_ref(), &stop(name)).unwrap();
    }
    std::fs::write(dir.path().join("holds/a@stopped.json"), "{\"name").unwrap();
    let state = directory::load(store.as_ref()).unwrap();
    assert_eq!(Vec::from_iter(state.holds.keys()), ["b"]);
    assert_eq!(state.damaged, [Path::new("holds/a@stopped.json")]);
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
    std::fs::write(dir.path().join("version"), "3\n").unwrap();
    let store = store_at(dir.path());
    let error = directory::load(store.as_ref()).unwrap_err();
    assert!(error.message.contains("upgrade container-manage"));
    assert!(directory::save(store.as_ref(), &stop("a")).is_err());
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
