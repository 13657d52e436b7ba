//! Writes the files of Quadlet units.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use super::look::refresh;
use crate::execute::failure::Failure;
use crate::execute::live::session::Session;
use crate::execute::live::way_back::link_sources;
use crate::host::{ErrorKind, Result};
use crate::plan::driver::quadlet;
use crate::plan::driver::quadlet::predecessor::predecessor;
use crate::plan::effect;
use crate::plan::operation::{QuadletOperation, UnitOperation};
use crate::spec::quadlet::syntax::Document;
use crate::spec::quadlet::{File, Form, Quadlet, paths};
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

/// Before a unit's file returns to where it was managed in place: sets aside the files beside it that no run has
/// applied, and that take what it takes. It was renamed to such a one, and the two would fight at the next boot.
pub async fn set_doubles_aside(
    session: &Session<'_>,
    unit: &str,
    path: &str,
    file: &File,
) -> Result<()> {
    let Some((_, form)) = Form::split(path) else {
        return Ok(());
    };
    let mut others = {
        let snapshot = session.context.snapshot();
        let mut applied = snapshot
            .state
            .all_records()
            .filter_map(|it| it.definition().quadlet());
        if snapshot.quadlet_files.contains_key(path)
            || !applied.any(|it| it.is_in_place && it.file_name == path)
        {
            return Ok(());
        }
        let location = PathBuf::from(file.location(path, &snapshot.realm));
        let dir = glob::Pattern::escape(&location.with_file_name("").to_string_lossy());
        Vec::from_iter(
            paths::matching(&format!("{dir}*.{form}"))
                .into_iter()
                .map(PathBuf::from),
        )
    };
    let name_of = |path: &Path| {
        path.file_name()
            .unwrap_or_default()
            .to_string_lossy()
            .into_owned()
    };
    others.retain(|other| {
        let snapshot = session.context.snapshot();
        let is_known = |it: &Rc<Quadlet>| it.file_name == name_of(other);
        let mut known = snapshot
            .quadlets
            .iter()
            .filter(|(name, _)| snapshot.state.applied_quadlet(name).is_some());
        !known.any(|(_, versions)| versions.iter().any(is_known))
    });
    // A template takes nothing by itself, and its instances may be links to it.
    others.retain(|other| !name_of(other).contains("@."));
    let own = exclusive_lines(&file.content.text());
    for other in others {
        let text = session
            .host
            .files
            .read(&other)
            .map(|it| it.bytes)
            .unwrap_or_default();
        if !own.is_disjoint(&exclusive_lines(&String::from_utf8_lossy(&text))) {
            let init = session.host.init.writer();
            init.set_quadlet_file_aside(unit, &name_of(&other), "rejected", None)
                .await?;
            session
                .context
                .warn(format!("{0} is kept as {0}.rejected", other.display()));
        }
    }
    Ok(())
}

/// What a file takes that no second one can have: a name, a port, a subnet, or data that it writes.
fn exclusive_lines(text: &str) -> BTreeSet<(String, String)> {
    let keys = [
        "ContainerName",
        "PodName",
        "NetworkName",
        "PublishPort",
        "IP",
        "Subnet",
        "Volume",
    ];
    let mut assignments = Document::parse(text).assignments;
    assignments.retain(|it| {
        keys.contains(&it.key.as_str()) && !it.value.split([':', ',']).any(|it| it == "ro")
    });
    assignments
        .into_iter()
        .map(|it| (it.key, it.value))
        .collect()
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
