//! Copies of the mounted files that a version was applied with.
//!
//! A bad update is often an edit to such a file, and the old version would fail on it too. So it
//! gets the copy. The user's file is never written.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use super::session::Session;
use crate::host::Result;
use crate::host::files::Recipe;
use crate::spec::revision::Revision;
use crate::state::archive::Archive;
use crate::state::directory::CONFIGS;

fn place_of(digest: &str) -> PathBuf {
    Path::new(CONFIGS).join(digest)
}

async fn has_digest(session: &Session<'_>, path: &Path, digest: &str) -> bool {
    let content = session.host.files.digest(Recipe::Own, path, &[]).await;
    content.is_ok_and(|it| it.digest == digest)
}

/// Stores the inputs that the run has read, and that are in effect.
pub async fn store_all(session: &Session<'_>) -> Result<()> {
    let mut missing = BTreeMap::new();
    {
        let snapshot = session.context.snapshot();
        for record in snapshot.state.all_records() {
            let read = snapshot.inputs(record.config_id(), record.name());
            for (path, digest) in record.revision.config_inputs() {
                let is_read = read.files.values().any(|it| it.digest == *digest);
                if is_read && !snapshot.state.stored_inputs.contains(digest) {
                    missing.insert(digest.clone(), PathBuf::from(path));
                }
            }
        }
    }
    let store = session.host.store.as_ref();
    let mut has_added = false;
    for (digest, path) in missing
        .iter()
        .filter(|(_, path)| session.host.files.exists(path))
    {
        let place = place_of(digest);
        if !store.writer().copy_in(path, &place)? {
            continue;
        }
        // It may have been edited meanwhile.
        if has_digest(session, &store.locate(&place), digest).await {
            has_added = true;
        } else {
            store.writer().remove_copy(&place)?;
        }
    }
    if has_added { sweep(session) } else { Ok(()) }
}

/// Deletes the copies that no kept revision has.
fn sweep(session: &Session<'_>) -> Result<()> {
    let store = session.host.store.as_ref();
    let archive = Archive(store);
    let mut records = Vec::from_iter(archive.previous()?.into_values());
    records.extend(
        archive
            .generations()?
            .into_iter()
            .flat_map(|it| it.inventory.records.into_values()),
    );
    let snapshot = session.context.snapshot();
    let all = records
        .iter()
        .map(AsRef::as_ref)
        .chain(snapshot.state.all_records());
    let needed = BTreeSet::from_iter(all.flat_map(|it| it.revision.digests.values()));
    for name in store
        .list(Path::new(CONFIGS))?
        .iter()
        .filter(|it| !needed.contains(it))
    {
        store.writer().remove_copy(&place_of(name))?;
    }
    Ok(())
}

/// A revision's inputs that have changed since, each with its copy, if that is sound.
pub async fn changed(session: &Session<'_>, revision: &Revision) -> BTreeMap<PathBuf, PathBuf> {
    let mut found = BTreeMap::new();
    for (path, digest) in revision.config_inputs() {
        let copy =
            std::path::absolute(session.host.store.locate(&place_of(digest))).unwrap_or_default();
        if !has_digest(session, Path::new(path), digest).await
            && session.host.files.exists(&copy)
            && has_digest(session, &copy, digest).await
        {
            found.insert(PathBuf::from(path), copy);
        }
    }
    found
}
