//! Keeps an old version fit to run when a deployment has cleared up ahead of its update. edpm's
//! roles move a service's configuration and delete its unit before they call us.

use std::path::Path;

use super::session::Session;
use crate::compat::config_hash::CONFIG_DATA;
use crate::observe::Snapshot;
use crate::spec::definition::Definition;
use crate::spec::quadlet::installed_path;
use crate::spec::values::Mount;
use crate::state::{Edit, Transaction};

/// Lets the old containers of a replacement find the directories that have moved for the new ones.
pub async fn follow_moved_sources(session: &Session<'_>, transaction: &Transaction) {
    // The old version of a Compose service is made again on the new paths, and needs no link among the user's files.
    for member in transaction
        .members
        .iter()
        .filter(|it| it.revision.definition.service.is_none())
    {
        link_sources(session, &member.name, &member.revision.definition).await;
    }
    if let Some(new) = transaction
        .revision()
        .filter(|_| transaction.members.is_empty())
    {
        let old_name = transaction
            .predecessor()
            .map_or(&transaction.name, |old| &old.name);
        link_sources(session, old_name, &new.definition).await;
    }
}

/// Where a path that the old version mounts is gone, links it to what the new one mounts at the
/// same place. Podman starts no container that lacks a mount's source. That is done for
/// configuration alone: a disk may only be unmounted, and a database must not come up without it.
pub async fn link_sources(session: &Session<'_>, name: &str, new: &Definition) {
    let exists = |path: &str| session.host.files.exists(Path::new(path));
    let new_mounts = new.footprint().mounts();
    let old_mounts = old_mounts(name, &session.context.snapshot());
    for old in &old_mounts {
        let successor = new_mounts
            .iter()
            .find(|it| it.destination == old.destination);
        if let Some(lost) = old.host_path().filter(|path| !exists(path))
            && !is_brought_along(lost, name, &session.context.snapshot())
            && holds_only_configuration(lost, &old_mounts, &session.context.snapshot())
            && let Some(moved) = successor.and_then(Mount::host_path).filter(|it| exists(it))
        {
            let linking = session
                .engine()
                .link_source(Path::new(lost), Path::new(moved));
            session.context.warn(match linking.await {
                Ok(()) => {
                    format!("{lost} was gone, and is now a link to {moved}, for the old {name}")
                }
                Err(error) => error.message,
            });
        }
    }
}

/// Whether going back writes this path again from the old version's own files. Through a link, that would overwrite the user's.
fn is_brought_along(path: &str, name: &str, snapshot: &Snapshot) -> bool {
    let versions = snapshot.quadlets.get(name).into_iter().flatten();
    let mut files = versions.flat_map(|it| it.files.keys());
    files.any(|it| Path::new(&installed_path(it, &snapshot.realm)).starts_with(path))
}

/// A link would redirect every container that mounts the path or a part of it, so none may write.
fn holds_only_configuration(path: &str, own: &[Mount], snapshot: &Snapshot) -> bool {
    let recorded = snapshot.state.all_records();
    let recorded =
        Vec::from_iter(recorded.flat_map(|record| record.definition().footprint().mounts()));
    let writes_there = |mount: &Mount| {
        mount
            .host_path()
            .is_some_and(|it| Path::new(it).starts_with(path))
            && !mount.is_read_only()
    };
    Path::new(path).starts_with(CONFIG_DATA) || !own.iter().chain(&recorded).any(writes_there)
}

fn old_mounts(name: &str, snapshot: &Snapshot) -> Vec<Mount> {
    let recorded = snapshot.state.records_named(name);
    let mut mounts =
        Vec::from_iter(recorded.flat_map(|record| record.definition().footprint().mounts()));
    for settings in snapshot.family(name).filter_map(|it| it.legacy_settings()) {
        mounts.extend(settings.all_mounts());
    }
    mounts
}

/// Remembers the anonymous volumes that only a failed version has had. It may have moved data there,
/// which the next try must find.
pub async fn note_new_volumes(session: &Session<'_>, transaction: &Transaction) {
    for member in &transaction.members {
        let Some(id) = &member.new_id else {
            continue;
        };
        let Ok(Some(details)) = session.host.engine.inspect(id).await else {
            continue;
        };
        let Some(known) = session
            .context
            .snapshot()
            .state
            .with_unit(&member.name)
            .cloned()
        else {
            continue;
        };
        let mut record = known.clone();
        let is_new = |(place, _): &(String, String)| {
            known
                .volumes
                .as_ref()
                .is_some_and(|had| !had.contains_key(place))
        };
        let is_own = member.revision.definition.settings.volumes_from.is_empty();
        record.idle_volumes.extend(
            details
                .anonymous_volumes
                .into_iter()
                .filter(|it| is_own && is_new(it)),
        );
        if record != known {
            let _ = session.store(Edit::record(record), false);
        }
    }
}
