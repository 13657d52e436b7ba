//! Removes a container with its unit. The container goes last, so an interrupted removal is found again.

use std::time::Instant;

use super::handlers;
use super::run::Run;
use crate::host::Result;
use crate::model::record::Notification;
use crate::model::report::{Action, Entry, Verdict};
use crate::plan::describe;
use crate::plan::removal::Removal;

/// Reports `entry`, and says whether all went well.
pub async fn remove(run: &Run<'_>, removal: &Removal, entry: Entry) -> bool {
    if !removal.is_visible() {
        return true;
    }
    let (began, _shown) = (
        Instant::now(),
        run.request.progress.began(&removal.name, Action::Remove),
    );
    let diff = run.see(|snapshot| describe::removal_diff(removal, snapshot, run.request.view));
    let result = take_down(run, removal).await;
    let seconds = began.elapsed().as_secs_f64();
    let entry = Entry {
        result: Verdict::Ok,
        changed: true,
        commands: describe::removal(removal),
        diff,
        seconds,
        ..entry
    };
    run.finish(result.as_ref().err().into_iter().fold(entry, Entry::failed));
    result.is_ok()
}

async fn take_down(run: &Run<'_>, removal: &Removal) -> Result<()> {
    // A twin that outlived the container would be taken for an interrupted swap, and put back.
    for twin in &removal.twins {
        run.remove_by_the_end(twin).await;
    }
    run.end_swap(&removal.name);
    if let Some(container) = &removal.container {
        run.unpause_if_paused(container).await?;
        if let Some(unit) = &removal.unit {
            run.node.systemd.stop_alone(unit).await?;
        }
        run.see_stopped(container).await?;
    }
    if let Some(unit) = &removal.unit {
        run.node.systemd.remove_unit(unit).await?;
        run.edit(|snapshot| snapshot.units.remove(unit));
    }
    match &removal.container {
        Some(container) if removal.is_still_shared => run.remove_by_the_end(container).await,
        Some(container) => run.remove(container).await?,
        None => {}
    }
    Ok(())
}

/// Drops what the state holds about an entry that is no longer defined.
pub fn forget(run: &Run<'_>, removal: &Removal) {
    let (config_id, handler) = (removal.config_id.clone(), removal.name.clone());
    if run.see(|snapshot| !snapshot.state.notifiers(&config_id, &handler).is_empty()) {
        run.tolerate(handlers::store(
            run,
            Notification {
                config_id,
                handler,
                notifiers: Default::default(),
            },
        ));
    }
    run.delete_record(&removal.config_id, &removal.name);
    if run.see(|snapshot| snapshot.state.records_named(&removal.name).next().is_none()) {
        run.release(&removal.name);
    }
}
