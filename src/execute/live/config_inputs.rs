//! Copies of the mounted files that a version was applied with.
//!
//! A bad update is often an edit to such a file, and the old version would fail on it too. So it
//! gets the copy. The user's file is never written.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use super::session::Session;
use crate::host::Result;
use crate::host::files::Recipe;
use crate::observe::inputs::unchanged_environment;
use crate::spec::definition::Kind;
use crate::spec::revision::Revision;
use crate::spec::step::Step;
use crate::state::Transaction;
use crate::state::archive::Archive;
use crate::state::directory::CONFIGS;

fn place_of(digest: &str) -> PathBuf {
    Path::new(CONFIGS).join(digest)
}

/// Where a copy's digest is, if that is not its source's.
fn own_digest_place(digest: &str) -> PathBuf {
    place_of(&format!("{digest}@digest"))
}

async fn has_digest(session: &Session<'_>, path: &Path, digest: &str) -> bool {
    let content = session.host.files.digest(Recipe::Own, path, &[]).await;
    content.is_ok_and(|it| it.digest == digest)
}

/// Stores the inputs of a revision that is about to run, since its run may be killed.
pub async fn store(session: &Session<'_>, revision: &Revision) -> Result<()> {
    let store = session.host.store.as_ref();
    for (path, digest) in revision.config_inputs() {
        let is_due = {
            let snapshot = session.context.snapshot();
            let read = snapshot.inputs(&revision.config_id, revision.name());
            read.files.values().any(|it| it.digest == *digest)
                && !snapshot.state.stored_inputs.contains(digest)
        };
        let (path, place) = (Path::new(path), place_of(digest));
        if !is_due || !session.host.files.exists(path) || !store.writer().copy_in(path, &place)? {
            continue;
        }
        session.has_stored_inputs.set(true);
        session
            .context
            .snapshot_mut()
            .state
            .stored_inputs
            .insert(digest.clone());
        let own = session
            .host
            .files
            .digest(Recipe::Own, &store.locate(&place), &[])
            .await?
            .digest;
        if own == *digest {
            continue;
        }
        // It has a relative link that leads elsewhere from the copy, or else it has been edited meanwhile.
        if has_digest(session, path, digest).await {
            store
                .writer()
                .write(&own_digest_place(digest), own.as_bytes())?;
        } else {
            session
                .context
                .snapshot_mut()
                .state
                .stored_inputs
                .remove(digest);
            store.writer().remove_copy(&place)?;
        }
    }
    Ok(())
}

/// Stores the inputs that the run has read, and that are in effect.
pub async fn store_all(session: &Session<'_>) -> Result<()> {
    let revisions = Vec::from_iter(
        session
            .context
            .snapshot()
            .state
            .all_records()
            .map(|it| it.revision.clone()),
    );
    for revision in revisions {
        store(session, &revision).await?;
    }
    if session.has_stored_inputs.take() {
        sweep(session)
    } else {
        Ok(())
    }
}

/// A service that a failed run has not reached still mounts the edited files, which nothing has tried. It is not
/// restarted for that. Its unit sees to it that the next start, after a crash or a boot, is on the stored copies.
pub async fn guard_unreached(
    session: &Session<'_>,
    steps: &[Step],
    has_failed: bool,
) -> Result<()> {
    for step in steps {
        for name in step
            .definitions
            .iter()
            .filter(|it| it.kind() == Kind::Service)
            .map(|it| &it.name)
        {
            let Some(applied) = session
                .context
                .snapshot()
                .state
                .record(&step.config_id, name)
                .map(|it| it.revision.clone())
            else {
                continue;
            };
            let has_copies = session
                .context
                .container(name)
                .is_some_and(|it| it.labels.has_stored_inputs);
            let read = session.context.snapshot().inputs(&step.config_id, name);
            let mut is_edited = false;
            for (path, digest) in applied.config_inputs().into_iter().filter(|_| !has_copies) {
                is_edited |= match read.files.get(&format!("watch {path}")) {
                    Some(now) => now.digest != *digest,
                    None => !has_digest(session, Path::new(path), digest).await,
                };
            }
            if has_failed || !is_edited {
                session
                    .host
                    .init
                    .writer()
                    .restore_inputs_at_start(&applied.unit(), name, is_edited)
                    .await?;
            }
        }
    }
    Ok(())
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
    let begun = snapshot
        .state
        .transactions
        .values()
        .flat_map(Transaction::services);
    let needed = BTreeSet::from_iter(
        all.map(|it| &it.revision)
            .chain(begun)
            .flat_map(|it| it.digests.values())
            .map(String::as_str),
    );
    for name in store
        .list(Path::new(CONFIGS))?
        .iter()
        .filter(|it| !needed.contains(it.split('@').next().unwrap_or_default()))
    {
        store.writer().remove_copy(&place_of(name))?;
    }
    Ok(())
}

/// A revision's inputs that have changed since, each with its copy, if that is sound.
pub async fn changed(session: &Session<'_>, revision: &Revision) -> BTreeMap<PathBuf, PathBuf> {
    let mut found = BTreeMap::new();
    for (path, digest) in revision.config_inputs() {
        if has_digest(session, Path::new(path), digest).await {
            continue;
        }
        let copy = whole_path(session, &place_of(digest));
        let noted = session
            .host
            .store
            .read(&own_digest_place(digest))
            .ok()
            .flatten();
        let own = noted.and_then(|it| String::from_utf8(it).ok());
        // A unit's optional env file that was absent has a copy that is absent too.
        let may_be_absent = revision
            .definition
            .footprint()
            .may_lack(path, &session.host.realm);
        if (may_be_absent || session.host.files.exists(&copy))
            && has_digest(session, &copy, own.as_ref().unwrap_or(digest)).await
        {
            found.insert(PathBuf::from(path), copy);
        } else {
            session.context.warn(format!(
                "{} gets {path} as it is now: no copy is kept of what was absent, or over 8 MiB or 1,000 files", revision.name()
            ));
        }
    }
    found
}

/// A file with what a revision's env files set, if they say something else by now. A container
/// that is made at each start needs one.
pub fn changed_environment(session: &Session<'_>, revision: &Revision) -> Option<PathBuf> {
    let variables = revision.file_environment.as_ref()?;
    if unchanged_environment(session.host.files.as_ref(), revision).is_some() {
        return None;
    }
    let (_, digest) = revision
        .digests
        .iter()
        .find(|(key, _)| key.starts_with("env_file "))?;
    let place = place_of(&format!("{digest}@{}", revision.name()));
    let text = String::from_iter(
        variables
            .iter()
            .map(|(name, value)| format!("{name}={value}\n")),
    );
    if let Err(error) = session.host.store.writer().write(&place, text.as_bytes()) {
        session.context.warn(format!(
            "{} gets its env files as they are now: {error}",
            revision.name()
        ));
        return None;
    }
    Some(whole_path(session, &place))
}

fn whole_path(session: &Session<'_>, place: &Path) -> PathBuf {
    std::path::absolute(session.host.store.locate(place)).unwrap_or_default()
}
