//! Fits our own drop-ins to the revision that is about to run.

use super::install::write_if_changed;
use super::volumes;
use crate::execute::failure::Failure;
use crate::execute::live::config_inputs;
use crate::execute::live::session::Session;
use crate::spec::revision::Revision;

/// See `QuadletOperation::MatchInputs`.
pub async fn match_inputs(session: &Session<'_>, revision: &Revision) -> Result<(), Failure> {
    let Some(quadlet) = revision.definition.quadlet() else {
        return Ok(());
    };
    let copies = config_inputs::changed(session, revision).await;
    let env_file = config_inputs::changed_environment(session, revision);
    let file = quadlet.inputs_drop_in(&copies, env_file.as_deref(), &session.host.realm);
    let (name, unit) = (revision.name(), &quadlet.runner.unit);
    match write_if_changed(session, unit, quadlet.inputs_path(), file.clone()).await {
        Ok(()) if file.is_some() => session.context.warn(format!("{name} has copies of its files as they were applied; the originals are left as they are")),
        // The old version may work without them, and must get its start.
        Err(failure) if file.is_some() => session.context.warn(format!("{name} does not get its earlier files: {}", failure.message)),
        result => result?,
    }
    volumes::fit(session, revision, quadlet, file.as_ref()).await
}
