//! What a run's guard does. It is a second process, which a run starts before it first stops a
//! service, and dismisses at its end. So it gets the run lock only if the run has been killed.

use std::time::Duration;

use tokio::time::sleep;

use super::converge;
use crate::execute::{self, Caller, Event};
use crate::host::store::Store;
use crate::host::{Host, Result};
use crate::input::{Loaded, Selection};
use crate::plan::inventory;
use crate::state::archive::Archive;
use crate::state::directory;
use crate::state::generation::Generation;

/// The pause before each try. Podman may still be at the killed run's last call, and whoever has
/// killed the run may be about to say what is wanted instead.
const PAUSE: Duration = Duration::from_secs(5);

/// Enough for a service's default time to become healthy.
const TRIES: usize = 60;

/// Waits for the guarded run to end, and then finishes what that has left.
pub async fn stand_guard(
    store: &dyn Store,
    connect: impl AsyncFn() -> Result<Host>,
    load: &dyn Fn(&Selection) -> Loaded,
    caller: &Caller<'_>,
) -> Result<Vec<Event>> {
    // Another run may record newer generations before this one gets its turn.
    let origin = Archive(store).latest().ok().flatten();
    execute::lock_run(store, "a guard", caller).await?;
    let mut last = Ok(Vec::new());
    for _ in 0..TRIES {
        if caller.interrupt.unless(sleep(PAUSE)).await.is_none() {
            break;
        }
        last = async { recover(&connect().await?, load, caller, origin.as_ref()).await }.await;
        if last.is_ok() && directory::load(store)?.transactions.is_empty() {
            break;
        }
    }
    last
}

/// Ends the unfinished replacements, and starts the services that a run was about to. It reads files
/// only to find what is half done, and heals nothing else.
async fn recover(
    host: &Host,
    load: &dyn Fn(&Selection) -> Loaded,
    caller: &Caller<'_>,
    origin: Option<&Generation>,
) -> Result<Vec<Event>> {
    let (_lock, _) = execute::lock_run(host.store.as_ref(), "a guard", caller).await?;
    let snapshot = converge::observe_partly(host, &[], &caller.interrupt).await?;
    let state = &snapshot.state;
    // What is no longer as the killed run found it, or is being replaced.
    let mut touched = Vec::from_iter(origin.iter().flat_map(|it| it.inventory.records.values()));
    touched.retain(|was| {
        state.transaction_of(was.name()).is_some()
            || state
                .record(was.config_id(), was.name())
                .is_none_or(|now| !inventory::is_same(was, now))
    });
    let applied = state
        .steps
        .iter()
        .filter(|step| touched.iter().any(|it| state.step_of(it) == Some(step)));
    let loaded = applied.map(|step| {
        load(&Selection {
            config_id: Some(step.config_id.clone()),
            ..Selection::again(step.given_dir(), &step.reading, &step.options, &host.realm)
        })
    });
    let wanted = Vec::from_iter(loaded.filter(Loaded::is_valid).flat_map(|it| it.steps));
    let mut events = converge::finish_killed_run(host, snapshot, caller, origin).await?;
    if let Some(origin) = origin.filter(|_| !wanted.is_empty()) {
        let snapshot = converge::observe_partly(host, &[], &caller.interrupt).await?;
        events.extend(
            execute::undo_killed_run(host, &wanted, snapshot, caller, &origin.inventory).await?,
        );
    }
    Ok(events)
}
