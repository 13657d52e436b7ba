//! A run that restarts a database makes its application unhealthy for a while. That must not cost the application's
//! own update its health gate, in this run or in one that follows at once.

use chrono::TimeDelta;

use super::context::Context;
use crate::host::Host;
use crate::state::archive::Archive;
use crate::state::generation::SeenHealthy;

/// How long a service counts as healthy after a run has found it so.
const MEMORY: TimeDelta = TimeDelta::minutes(5);

/// Notes the services that are healthy before a run changes anything, and tells the snapshot which have lately been.
pub fn note(host: &Host, context: &Context<'_>) {
    let archive = Archive(host.store.as_ref());
    let mut snapshot = context.snapshot_mut();
    let now = host.init.now();
    let mut seen = archive.seen_healthy();
    seen.retain(|name, it| {
        let mut records = snapshot.state.records_named(name);
        now - it.time < MEMORY && records.any(|one| one.definition().file_digest == it.file_digest)
    });
    for definition in snapshot.state.all_records().map(|it| it.definition()) {
        let container = definition
            .container_name()
            .and_then(|name| snapshot.containers.get(name));
        if container.is_some_and(|it| it.is_running() && it.was_healthy) {
            let file_digest = definition.file_digest.clone();
            seen.insert(
                definition.name.clone(),
                SeenHealthy {
                    time: now,
                    file_digest,
                },
            );
        }
    }
    snapshot.lately_healthy = seen.keys().cloned().collect();
    if let Err(error) = archive.set_seen_healthy(seen) {
        tracing::debug!("{error}");
    }
}
