//! Writes the files of Quadlet units.

use super::look::refresh;
use crate::execute::failure::Failure;
use crate::execute::live::session::Session;
use crate::execute::live::way_back::link_sources;
use crate::host::{ErrorKind, Result};
use crate::plan::driver::quadlet;
use crate::plan::driver::quadlet::predecessor::predecessor;
use crate::plan::effect;
use crate::plan::operation::{QuadletOperation, UnitOperation};
use crate::spec::quadlet::File;
use crate::spec::step::Step;
use crate::state::{Lead, Phase};

/// Writes or deletes a file. On a full disk, a rollback gives up the new version's file for the
/// room: the transaction has both.
pub async fn install(
    session: &Session<'_>,
    unit: &str,
    path: &str,
    file: Option<&File>,
) -> Result<()> {
    let init = session.host.init.writer();
    let is_rolling_back = || {
        let snapshot = session.context.snapshot();
        snapshot.state.transactions.values().any(|transaction| {
            transaction.phase == Phase::RollingBack
                && matches!(&transaction.lead, Lead::Quadlet(it) if it.new_files.contains_key(path))
        })
    };
    let result = match init.install_quadlet_file(unit, path, file).await {
        Err(error) if error.kind == ErrorKind::NoSpace && is_rolling_back() => {
            init.install_quadlet_file(unit, path, None).await?;
            init.install_quadlet_file(unit, path, file).await
        }
        result => result,
    };
    if result.is_err() {
        // The file may be in place all the same, and a rollback must then replace it.
        let mut known = session.context.snapshot().quadlets.clone();
        known.retain(|_, versions| versions.iter().any(|it| it.runner.unit == unit));
        for name in known.keys() {
            let _ = refresh(session, name).await;
        }
    }
    result
}

/// Writes or deletes one of our own drop-ins, unless it is so already.
pub async fn write_if_changed(
    session: &Session<'_>,
    unit: &str,
    path: String,
    file: Option<File>,
) -> Result<(), Failure> {
    let is_same = session
        .context
        .snapshot()
        .quadlet_files
        .get(&path)
        .map(|it| &it.content)
        == file.as_ref().map(|it| &it.content);
    if !is_same {
        install(session, unit, &path, file.as_ref()).await?;
        let install = QuadletOperation::Install {
            unit: unit.to_owned(),
            path,
            file,
        };
        quadlet::effect::apply(&install, &mut session.context.snapshot_mut());
    }
    Ok(())
}

/// Gives a unit back to each running service whose move to Quadlet has not come about, so that it
/// outlasts a crash and a boot.
pub async fn keep_predecessors(session: &Session<'_>, steps: &[Step]) -> Result<(), Failure> {
    for definition in steps.iter().flat_map(|step| &step.definitions) {
        let old = {
            let snapshot = session.context.snapshot();
            let old = definition
                .quadlet()
                .and_then(|it| predecessor(it, &snapshot));
            old.filter(|old| {
                snapshot.unit(&old.unit).text.is_none()
                    && snapshot.state.transaction_of(&old.name).is_none()
            })
        };
        if let Some(old) = old
            && let Some(text) = old.unit_text
        {
            link_sources(session, &old.name, definition).await;
            let unit = old.unit.clone();
            let is_loaded = session.context.snapshot().unit(&unit).loaded;
            session
                .host
                .init
                .writer()
                .write_unit(&unit, &text, is_loaded)
                .await?;
            session.host.init.writer().enable(&unit).await?;
            for done in [
                UnitOperation::Write { unit, text },
                UnitOperation::Enable(old.unit),
            ] {
                effect::of_unit(&done, &mut session.context.snapshot_mut());
            }
        }
    }
    Ok(())
}
