//! What both the command line and the module ask of the node.

use super::process::Refusal;
use crate::host::real::{self, Access};
use crate::input::diagnostic::Diagnostic;
use crate::input::{self, Loaded, Selection};
use crate::observe::node;
use crate::pipeline::health;
use crate::pipeline::survey::{self, Survey};
use crate::render::rows::HealthRow;
use crate::render::snapshots::SnapshotRow;
use crate::spec::secrets::Secrets;
use crate::state::archive::Archive;
use crate::state::generation::Heading;

/// The selected steps and their warnings, if the files are valid.
pub fn load(selection: &Selection) -> Result<Loaded, Refusal> {
    let loaded = input::load(selection);
    if !loaded.is_valid() {
        return Err(Refusal::Input(loaded.diagnostics));
    }
    Ok(loaded)
}

/// The status of the selected stack or else of the node, and the warnings about the selected files.
pub async fn status(
    access: &Access,
    selection: Option<&Selection>,
    wants_metrics: bool,
) -> Result<(Survey, Vec<Diagnostic>), Refusal> {
    let loaded = selection.map(load).transpose()?.unwrap_or_default();
    let host = real::connect(access).await?;
    let selected = selection.map(|selection| (selection, loaded.steps));
    let found = survey::survey(&host, selected, wants_metrics).await?;
    Ok((found, loaded.diagnostics))
}

/// Runs the healthchecks of these containers, or of all.
pub async fn health(
    access: &Access,
    names: &[String],
    secrets: Secrets,
) -> Result<Vec<HealthRow>, Refusal> {
    let host = real::connect(access).await?;
    let snapshot = node::observe(&host, &[]).await?;
    Ok(health::health(&host, names, &snapshot, secrets).await?)
}

/// The generations that are kept, oldest first.
pub fn generations(access: &Access) -> Result<Vec<Heading>, Refusal> {
    real::require_rights(&access.realm)?;
    let outlines = Archive(real::open_store(access).as_ref()).outlines()?;
    Ok(outlines.into_iter().map(|it| it.heading).collect())
}

/// The copies of data that are whole and still there, oldest first. A volume's go when it does.
pub fn snapshots(access: &Access) -> Result<Vec<SnapshotRow>, Refusal> {
    real::require_rights(&access.realm)?;
    let copies = Archive(real::open_store(access).as_ref())
        .snapshots()?
        .copies;
    Ok(copies
        .into_iter()
        .filter(|it| it.inode.is_some() && !matches!(it.path.try_exists(), Ok(false)))
        .map(SnapshotRow::from)
        .collect())
}
