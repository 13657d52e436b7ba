//! The contract of `Store`, `StoreWriter` and `Files`.

use std::path::Path;

use super::support::Rig;
use crate::host::files::Recipe;
use crate::host::store::{Attempt, LockName};

pub async fn state_files_are_written_listed_renamed_and_removed(rig: &impl Rig) {
    let store = rig.host().await.store;
    let folder = Path::new("entries");
    let first = folder.join("a.json");
    let second = folder.join("b.json");
    assert!(store.list(folder).unwrap().is_empty());
    assert_eq!(store.read(&first).unwrap(), None);
    store.writer().remove(&first).unwrap();

    store.writer().write(&second, b"other").unwrap();
    store.writer().write(&first, b"long and old").unwrap();
    store.writer().write(&first, b"new").unwrap();
    assert_eq!(store.list(folder).unwrap(), ["a.json", "b.json"]);
    assert_eq!(store.list(Path::new("")).unwrap(), ["entries"]);
    assert!(store.locate(&first).ends_with(&first));

    store.writer().rename(&first, &second).unwrap();
    assert!(store.writer().rename(&first, &second).is_err());
    assert_eq!(store.read(&second).unwrap().unwrap(), b"new");
    store.writer().remove(&second).unwrap();
    assert!(store.list(folder).unwrap().is_empty());
}

pub async fn a_log_keeps_its_newer_lines(rig: &impl Rig) {
    let store = rig.host().await.store;
    let log = Path::new("history.jsonl");
    for line in ["one", "two", "six", "ten"] {
        store.writer().append_line(log, line, 12).unwrap();
    }
    assert_eq!(store.read(log).unwrap().unwrap(), b"\nsix\nten");
    store
        .writer()
        .append_line(log, "longer than the limit", 12)
        .unwrap();
    assert_eq!(
        store.read(log).unwrap().unwrap(),
        b"\nlonger than the limit"
    );
}

pub async fn a_lock_has_one_holder_until_it_is_dropped(rig: &impl Rig) {
    let host = rig.host().await;
    let other = rig.host().await;
    // An entry may have any name, that of the run's lock file too.
    let mut held = Vec::new();
    for name in [LockName::Run, LockName::Entry("lock".to_owned())] {
        let attempt = host.store.writer().try_lock(&name, "apply").unwrap();
        assert!(matches!(attempt, Attempt::Taken(_)));
        held.push(attempt);
        for rival in [&host, &other] {
            let attempt = rival.store.writer().try_lock(&name, "restart").unwrap();
            assert!(matches!(attempt, Attempt::Busy { holder } if holder.starts_with("apply (")));
        }
    }
    drop(held);
    let attempt = other.store.writer().try_lock(&LockName::Run, "restart");
    assert!(matches!(attempt, Ok(Attempt::Taken(_))));
    assert_eq!(other.store.writer().entry_locks().unwrap(), ["lock"]);
}

pub async fn only_a_small_regular_file_is_read(rig: &impl Rig) {
    let files = rig.host().await.files;
    let path = rig.write_file("app/env", "A=1");
    let dir = path.parent().unwrap();
    assert_eq!(files.read(&path).unwrap().bytes, b"A=1");
    assert!(files.exists(dir) && !files.exists(&dir.join("en")));
    assert!(files.is_file(&path) && !files.is_file(dir));
    let missing = files.read(&dir.join("en")).err().unwrap();
    assert_eq!(missing.message, "No such file or directory (os error 2)");
    let large = rig.write_file("large", &"x".repeat((1 << 20) + 1));
    for refused in [dir, &large] {
        assert!(files.read(refused).err().unwrap().message.contains("1 MiB"));
    }
}

pub async fn a_digest_follows_content_that_is_not_excluded(rig: &impl Rig) {
    let files = rig.host().await.files;
    let path = rig.write_file("app/main.conf", "1");
    let dir = path.parent().unwrap();
    let excluded = ["cache".to_owned()];
    let first = files.digest(Recipe::Own, dir, &excluded).await.unwrap();
    assert_eq!(first.modified, files.read(&path).unwrap().modified);

    rig.write_file("app/main.conf", "1");
    rig.write_file("app/cache/item", "x");
    rig.write_file("app2/main.conf", "x");
    assert_eq!(
        files
            .digest(Recipe::Own, dir, &excluded)
            .await
            .unwrap()
            .digest,
        first.digest
    );
    rig.write_file("app/main.conf", "2");
    assert_ne!(
        files
            .digest(Recipe::Own, dir, &excluded)
            .await
            .unwrap()
            .digest,
        first.digest
    );
    let absent = files
        .digest(Recipe::Own, &dir.join("absent"), &[])
        .await
        .unwrap();
    assert_ne!(absent.digest, first.digest);
}

pub async fn a_file_is_seen_while_it_is_open_for_writing(rig: &impl Rig) {
    let files = rig.host().await.files;
    let paths = [rig.write_file("a.json", ""), rig.write_file("b.json", "")];
    let writer = rig.open_for_writing(&paths[1]);
    assert_eq!(files.open_for_writing(&paths).as_ref(), Some(&paths[1]));
    drop(writer);
    assert_eq!(files.open_for_writing(&paths), None);
}
