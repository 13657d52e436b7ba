//! Fits our own drop-ins to the revision that is about to run.

use std::rc::Rc;

use super::install::write_if_changed;
use super::volumes;
use crate::execute::failure::Failure;
use crate::execute::live::config_inputs;
use crate::execute::live::session::Session;
use crate::spec::revision::Revision;
use crate::spec::step::Step;

/// See `QuadletOperation::MatchInputs`.
pub async fn match_inputs(session: &Session<'_>, revision: &Revision) -> Result<(), Failure> {
    fit(session, revision, true).await
}

/// Keeps a unit that is started again for another's sake, and the jobs that it requires, on the files that they
/// were applied with. An edit to those is for their own turns, which judge it.
pub async fn keep_applied_inputs(session: &Session<'_>, unit: &str) -> Result<(), Failure> {
    let jobs = session.context.snapshot().required_jobs(unit);
    for unit in jobs.iter().map(String::as_str).chain([unit]) {
        let applied = settled_revision(session, unit);
        if let Some(revision) = applied {
            fit(session, &revision, false).await?;
        }
    }
    Ok(())
}

/// The same for the units that a failed run has not reached, or a boot would start them on what has just failed.
pub async fn keep_unreached_inputs(session: &Session<'_>, steps: &[Step]) -> Result<(), Failure> {
    for unit in steps
        .iter()
        .flat_map(|step| &step.definitions)
        .filter_map(|it| it.generated_unit())
    {
        if let Some(revision) = settled_revision(session, unit) {
            fit(session, &revision, false).await?;
        }
    }
    Ok(())
}

/// What an installed unit was applied as, unless it is being replaced.
fn settled_revision(session: &Session<'_>, unit: &str) -> Option<Rc<Revision>> {
    let snapshot = session.context.snapshot();
    let record = snapshot.state.quadlet_named(unit)?;
    let is_settled =
        !snapshot.state.transactions.contains_key(record.name()) && snapshot.unit(unit).loaded;
    is_settled.then(|| Rc::clone(&record.revision))
}

async fn fit(session: &Session<'_>, revision: &Revision, tells: bool) -> Result<(), Failure> {
    let Some(quadlet) = revision.definition.quadlet() else {
        return Ok(());
    };
    let copies = config_inputs::changed(session, revision).await;
    let env_file = config_inputs::changed_environment(session, revision);
    let file = quadlet.inputs_drop_in(&copies, env_file.as_deref(), &session.host.realm);
    let (name, unit) = (revision.name(), &quadlet.runner.unit);
    match write_if_changed(session, unit, quadlet.inputs_path(), file.clone()).await {
        Ok(()) if file.is_some() && tells => session.context.warn(format!("{name} has copies of its files as they were applied; the originals are left as they are")),
        // The old version may work without them, and must get its start.
        Err(failure) if file.is_some() => session.context.warn(format!("{name} does not get its earlier files: {}", failure.message)),
        result => result?,
    }
    volumes::fit(session, revision, quadlet, file.as_ref()).await
}
