//! Refuses a Quadlet unit that could not start, before its old container is stopped.

use std::path::Path;

use crate::execute::failure::Failure;
use crate::execute::live::resources;
use crate::execute::live::session::Session;
use crate::host::Result;
use crate::observe::{Snapshot, needs};
use crate::plan::Cause;
use crate::plan::driver::quadlet::files;
use crate::spec::definition::Definition;
use crate::spec::revision::Revision;

/// A unit makes its container anew at each start, so with less room than this the old version could
/// not come back either.
const ROOM_TO_START: u64 = 4 << 20;

/// Fails if the node lacks something that a revision's unit needs.
pub async fn check(session: &Session<'_>, revision: &Revision) -> Result<(), Failure> {
    let definition = &revision.definition;
    let mut problems = needs::missing_paths(session.host, definition);
    problems.extend(deleted_but_needed(revision, &session.context.snapshot()));
    if !definition.footprint().prepares_itself() {
        let inputs = session
            .context
            .snapshot()
            .inputs(&revision.config_id, revision.name());
        problems.extend(inputs.problems.iter().cloned());
        problems.extend(missing_resources(session, definition).await?);
    }
    if is_up(session, definition) && session.host.engine.free_space().await? < ROOM_TO_START {
        problems.push("Podman's storage is full: make room, and try again".to_owned());
    }
    if problems.is_empty() {
        return Ok(());
    }
    Err(Failure::new(Cause::Refused, problems.join("; ")))
}

/// A unit that is down has nothing to lose by trying, and may require another that makes them.
async fn missing_resources(session: &Session<'_>, definition: &Definition) -> Result<Vec<String>> {
    if !is_up(session, definition) {
        return Ok(Vec::new());
    }
    // A job may have made one since the run began.
    let unseen = needs::missing_secrets(definition, &session.context.snapshot());
    for id in &unseen {
        resources::refresh(session, id).await?;
    }
    let mut missing = needs::missing_secrets(definition, &session.context.snapshot());
    missing.extend(needs::missing_networks(session.host, definition).await?);
    let messages = missing.iter().map(|id| needs::absence(id, definition));
    Ok(messages.collect())
}

/// What is on the node only because an earlier revision brought it along would go with that one.
fn deleted_but_needed(revision: &Revision, snapshot: &Snapshot) -> Vec<String> {
    let installed = files::installed(revision.name(), snapshot);
    let quadlets = revision.definition.quadlet().into_iter();
    let needed = quadlets.flat_map(|quadlet| &quadlet.mounted_paths);
    let mut problems = Vec::new();
    for path in needed.filter_map(|path| snapshot.realm.within_quadlet_dir(path)) {
        if installed.keys().any(|own| Path::new(own).starts_with(path)) {
            problems.push(format!(
                "./{path} was deleted, and is still named: put it back"
            ));
        }
    }
    problems
}

fn is_up(session: &Session<'_>, definition: &Definition) -> bool {
    let snapshot = session.context.snapshot();
    definition
        .runner()
        .is_some_and(|runner| !snapshot.unit(&runner.unit).state.is_down())
}
