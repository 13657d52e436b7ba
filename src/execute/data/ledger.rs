//! Reads and changes what is stored about copies, and deletes copies in step with that.

use crate::host::{Host, Result};
use crate::spec::entry_id::EntryId;
use crate::state::archive::Archive;
use crate::state::snapshots::{DataCopy, Snapshots, Stage};

/// Whether a run has left an update of data without its end.
pub fn is_unfinished(host: &Host) -> bool {
    stored(host).is_ok_and(|it| it.open().next().is_some())
}

/// All copies and updates.
pub fn stored(host: &Host) -> Result<Snapshots> {
    Archive(host.store.as_ref()).snapshots()
}

/// Stores an edit, if it changes anything.
pub fn change<T>(host: &Host, edit: impl FnOnce(&mut Snapshots) -> T) -> Result<T> {
    let before = stored(host)?;
    let mut all = before.clone();
    let result = edit(&mut all);
    if all != before {
        Archive(host.store.as_ref()).set_snapshots(&all)?;
    }
    Ok(result)
}

/// Dismisses a run's guards, but for the one at boot if that still has work.
pub async fn dismiss_guards(host: &Host) {
    let is_moving_in = Archive(host.store.as_ref())
        .under_way()
        .is_some_and(|it| !it.moving_in.is_empty());
    // One that stays finds nothing to do.
    let _ = host.init.writer().dismiss_guard().await;
    if !is_moving_in && !is_unfinished(host) {
        let _ = host.init.writer().guard_boot(false).await;
    }
}

/// Deletes what an owner's unfinished copying has left.
pub async fn discard(host: &Host, owner: &EntryId) -> Result<()> {
    for copy in stored(host)?.copies.iter().filter(|it| it.inode.is_none()) {
        host.data.writer().remove(&copy.path, None).await?;
    }
    change(host, |all| {
        all.copies.retain(|it| it.inode.is_some());
        all.updates
            .retain(|it| it.stage != Stage::Copying || it.owner != *owner);
    })
}

/// A copy that is half deleted must never be restored, so it first stops counting as whole.
pub async fn delete(host: &Host, copy: &DataCopy) -> Result<()> {
    let set_inode = |inode| {
        change(host, |all| {
            all.copies
                .iter_mut()
                .filter(|it| it.id == copy.id)
                .for_each(|it| it.inode = inode)
        })
    };
    // On a full disk, only the deletion makes room for that write.
    let _ = set_inode(None);
    if let Err(error) = host.data.writer().remove(&copy.path, copy.inode).await {
        set_inode(copy.inode)?;
        return Err(error);
    }
    change(host, |all| all.copies.retain(|it| it.id != copy.id))
}
