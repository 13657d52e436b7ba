//! Fits our own drop-ins to the revision that is about to run.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use super::install::write_if_changed;
use super::{addresses, volumes};
use crate::execute::failure::Failure;
use crate::execute::live::config_inputs;
use crate::execute::live::session::Session;
use crate::host::unit::UnitState;
use crate::plan::driver::quadlet::files;
use crate::spec::footprint::Footprint;
use crate::spec::quadlet::paths;
use crate::spec::revision::Revision;
use crate::spec::step::Step;

/// See `QuadletOperation::MatchInputs`.
pub async fn match_inputs(session: &Session<'_>, revision: &Revision) -> Result<(), Failure> {
    if let Some(quadlet) = revision.definition.quadlet() {
        addresses::note(session, &quadlet.runner.unit).await;
        addresses::give(session, revision.name(), quadlet).await;
        if quadlet.joined_pod().is_some()
            && session.has_transaction(|it| it.name == revision.name())
        {
            addresses::give_applied(session, &quadlet.runner.unit).await;
        }
    }
    fit(session, revision, true).await
}

/// Keeps a unit that is started again for another's sake on the files and the image that it was applied with. A
/// change to those is for its own turn, which judges it.
pub async fn keep_applied_inputs(session: &Session<'_>, unit: &str) -> Result<(), Failure> {
    keep_as_applied(session, unit).await?;
    keep_those_along(session, unit).await
}

/// The same for the units that a start of this one brings up.
pub async fn keep_those_along(session: &Session<'_>, unit: &str) -> Result<(), Failure> {
    let mut others = session.context.snapshot().started_along(unit);
    others.remove(unit);
    let mut kept = Vec::new();
    for other in others {
        if session.host.init.state(&other).await? != UnitState::Active {
            keep_as_applied(session, &other).await?;
            addresses::give_applied(session, &other).await;
            kept.extend(
                session
                    .context
                    .snapshot()
                    .has_additions(&other)
                    .then_some(other),
            );
        }
    }
    // A start loads only its own unit anew.
    for other in kept {
        session.host.init.writer().load_generated(&other).await?;
    }
    Ok(())
}

/// Pins a unit that is about to stop with another, while its container still tells which image it has.
pub async fn keep_image(session: &Session<'_>, unit: &str) -> Result<(), Failure> {
    pin_if_moved(session, unit, true).await
}

async fn keep_as_applied(session: &Session<'_>, unit: &str) -> Result<(), Failure> {
    let Some(revision) = files::settled_revision(unit, &session.context.snapshot()) else {
        return Ok(());
    };
    fit(session, &revision, false).await?;
    pin_if_moved(session, unit, false).await
}

async fn pin_if_moved(session: &Session<'_>, unit: &str, is_stopping: bool) -> Result<(), Failure> {
    let pin = files::missing_pin(unit, is_stopping, &session.context.snapshot());
    let Some((path, file)) = pin else {
        return Ok(());
    };
    write_if_changed(session, unit, path, Some(file)).await?;
    session.context.warn(format!(
        "{unit} was kept on its old image, whose name has moved: `apply` tries the new one at that unit's turn"
    ));
    Ok(())
}

/// The same for the units that a failed run has not reached, or a boot would start them on what has just failed.
pub async fn keep_unreached_inputs(session: &Session<'_>, steps: &[Step]) -> Result<(), Failure> {
    for unit in steps
        .iter()
        .flat_map(|step| &step.definitions)
        .filter_map(|it| it.generated_unit())
    {
        keep_as_applied(session, unit).await?;
    }
    Ok(())
}

async fn fit(session: &Session<'_>, revision: &Revision, tells: bool) -> Result<(), Failure> {
    let Some(quadlet) = revision.definition.quadlet() else {
        return Ok(());
    };
    let mut copies = config_inputs::changed(session, revision).await;
    add_patterns(revision, &mut copies);
    let env_file = config_inputs::changed_environment(session, revision);
    let file = quadlet.inputs_drop_in(&copies, env_file.as_deref(), &session.host.realm);
    let (name, unit) = (revision.name(), &quadlet.runner.unit);
    // Its own turn may have begun while its files were read.
    if !tells
        && files::settled_revision(unit, &session.context.snapshot())
            .is_none_or(|it| it.version() != revision.version())
    {
        return Ok(());
    }
    let text = file
        .as_ref()
        .map(|it| it.content.text())
        .unwrap_or_default();
    let is_given = |copy: &PathBuf| text.contains(&*copy.to_string_lossy());
    // What the unit's own commands read, or its container finds in a directory that it can write, has no stand-in.
    for (path, _) in copies
        .iter()
        .filter(|(path, copy)| tells && path != copy && !is_given(copy))
    {
        session.context.warn(format!(
            "{name} gets {} as it is now, since no read-only mount or env file names it",
            path.display()
        ));
    }
    let has_copies = copies.values().chain(&env_file).any(is_given);
    let warning = match write_if_changed(session, unit, quadlet.inputs_path(), file.clone()).await {
        Ok(()) if has_copies && tells => Some(
            "has copies of its files as they were applied; the originals are left as they are"
                .to_owned(),
        ),
        // The old version may work without them, and must get its start.
        Err(failure) if file.is_some() => Some(format!(
            "does not get its earlier files: {}",
            failure.message
        )),
        result => result.map(|()| None)?,
    };
    if let Some(warning) = warning {
        session.context.warn(format!("{name} {warning}"));
    }
    volumes::fit(session, revision, quadlet, file.as_ref()).await
}

/// Adds each pattern of env files that would give something else by now, with the unchanged files that it stood for.
fn add_patterns(revision: &Revision, copies: &mut BTreeMap<PathBuf, PathBuf>) {
    let watched = Vec::from_iter(
        revision
            .definition
            .settings
            .watch
            .iter()
            .map(|it| it.0.as_str()),
    );
    for pattern in watched.iter().copied().filter(|it| paths::is_pattern(it)) {
        let mut had = watched.clone();
        had.retain(|it| paths::matches(pattern, Path::new(it)));
        let has_more = paths::matching(pattern)
            .iter()
            .any(|it| !had.contains(&it.as_str()));
        if has_more || had.iter().any(|it| copies.contains_key(Path::new(it))) {
            for path in had.into_iter().chain([pattern]) {
                copies.entry(path.into()).or_insert(path.into());
            }
        }
    }
}
