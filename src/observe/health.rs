//! A run that restarts a database makes its application unhealthy for a while. That must not cost the application's
//! own update its health gate, in this run or in one that follows at once.

use std::collections::BTreeMap;

use chrono::TimeDelta;

use super::Snapshot;
use crate::host::Host;
use crate::state::archive::Archive;
use crate::state::generation::SeenHealthy;

/// How long a service counts as healthy after a run has found it so.
const MEMORY: TimeDelta = TimeDelta::minutes(5);

/// The services that are healthy, or that a recent run has found so, by name.
pub fn lately_healthy(host: &Host, snapshot: &Snapshot) -> BTreeMap<String, SeenHealthy> {
    let time = host.init.now();
    let mut seen = Archive(host.store.as_ref()).seen_healthy();
    seen.retain(|name, it| {
        let mut records = snapshot.state.records_named(name);
        time - it.time < MEMORY && records.any(|one| one.definition().file_digest == it.file_digest)
    });
    for definition in snapshot.state.all_records().map(|it| it.definition()) {
        let container = definition
            .container_name()
            .and_then(|name| snapshot.containers.get(name));
        if container.is_some_and(|it| it.is_running() && it.was_healthy) {
            let file_digest = definition.file_digest.clone();
            seen.insert(definition.name.clone(), SeenHealthy { time, file_digest });
        }
    }
    seen
}
