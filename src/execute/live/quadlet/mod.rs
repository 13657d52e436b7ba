//! Changes to Quadlet units, and what the snapshot knows of them.

mod install;
mod judge;
mod needs;
mod pods;
mod start;
mod volumes;

pub use install::keep_predecessors;
pub use judge::{pass_all, watch_all, why_dead};
pub use start::running_dependants;

use super::session::Session;
use super::{create, resources};
use crate::execute::failure::Failure;
use crate::host::Result;
use crate::host::container::Container;
use crate::host::unit::UnitState;
use crate::observe::quadlet::{Installation, test_conditions};
use crate::plan::driver::quadlet;
use crate::plan::operation::QuadletOperation;
use crate::spec::definition::Definition;
use crate::spec::quadlet::{Quadlet, Runner};

/// Performs one.
pub async fn change(session: &Session<'_>, operation: &QuadletOperation) -> Result<(), Failure> {
    let init = session.host.init.writer();
    match operation {
        QuadletOperation::Install { unit, path, file } => {
            install::install(session, unit, path, file.as_ref()).await?
        }
        QuadletOperation::SetAside {
            unit,
            path,
            location,
            ending,
        } => {
            init.set_quadlet_file_aside(unit, path, ending).await?;
            session
                .context
                .warn(format!("{location} is kept as {location}.{ending}"));
        }
        QuadletOperation::AwaitWave { .. } => session.context.slots.await_wave().await,
        QuadletOperation::KeepVolumes(unit) => volumes::keep_or_warn(session, unit).await,
        QuadletOperation::Seed(data) => init.seed(data).await?,
        QuadletOperation::Prepare(revision) => needs::check(session, revision).await?,
        QuadletOperation::MatchInputs(revision) => {
            return install::match_inputs(session, revision).await;
        }
        QuadletOperation::Load(unit) => {
            // Whoever edited or copied the files before this run may not have reloaded.
            if !session.has_doubted_units.replace(true) {
                init.doubt_units()?;
            }
            init.load_generated(unit).await?;
        }
        QuadletOperation::Start { runner, gate } => {
            return start::start(session, runner, *gate).await;
        }
        QuadletOperation::Stop { runner, is_alone } => {
            start::stop(session, runner, *is_alone).await?
        }
    }
    quadlet::effect::apply(operation, &mut session.context.snapshot_mut());
    Ok(())
}

/// Looks again at an entry's unit, files and container, if it is a Quadlet file's.
pub async fn refresh(session: &Session<'_>, name: &str) -> Result<()> {
    let known = session.context.snapshot().quadlets.get(name).cloned();
    let known = known.unwrap_or_default();
    let quadlets: Vec<&Quadlet> = known.iter().map(AsRef::as_ref).collect();
    let found = Installation::read(session.host, &quadlets).await?;
    found.replace_in(&mut session.context.snapshot_mut());
    let mut runners: Vec<&Runner> = quadlets.iter().map(|one| &one.runner).collect();
    runners.dedup();
    for runner in runners {
        // Between two crashes, a unit looks well.
        if look(session, runner).await?.is_some() {
            let restarts = session.host.init.restarts(&runner.unit).await?;
            let mut snapshot = session.context.snapshot_mut();
            snapshot
                .units
                .entry(runner.unit.clone())
                .or_default()
                .restarts = restarts;
        }
    }
    Ok(())
}

/// Looks again at what earlier entries may have done for a Quadlet file: its conditions, and the image
/// that a unit makes for it.
pub async fn refresh_surroundings(session: &Session<'_>, definition: &Definition) {
    let Some(quadlet) = definition.quadlet() else {
        return;
    };
    let conditions = test_conditions(session.host, &[quadlet]);
    session.context.snapshot_mut().conditions.extend(conditions);
    if let Some(name) = definition.image().filter(|_| !quadlet.is_pulled_ahead())
        && let Ok(Some(image)) = session.host.engine.image(name).await
    {
        session
            .context
            .snapshot_mut()
            .images
            .insert(name.to_owned(), image.id);
    }
}

/// Puts in the snapshot what a unit has on the node now, and gives its container.
async fn look(session: &Session<'_>, runner: &Runner) -> Result<Option<Container>> {
    if let Some(id) = runner.resource_id() {
        resources::refresh(session, &id).await?;
    }
    let Some(name) = &runner.container else {
        // A pod's own container may have gone with its last member.
        let known = Vec::from_iter(
            session
                .context
                .snapshot()
                .containers
                .values()
                .filter(|it| it.labels.unit.as_ref() == Some(&runner.unit))
                .cloned(),
        );
        for container in known {
            session.inspect(&container).await?;
        }
        return Ok(None);
    };
    let found = create::find(session, name).await?;
    let mut snapshot = session.context.snapshot_mut();
    snapshot.containers.remove(name);
    snapshot
        .containers
        .extend(found.map(|found| (name.clone(), found)));
    Ok(snapshot.container_of(runner).cloned())
}

async fn note_state(session: &Session<'_>, unit: &str) -> Result<UnitState> {
    let state = session.host.init.state(unit).await?;
    let mut snapshot = session.context.snapshot_mut();
    snapshot.units.entry(unit.to_owned()).or_default().state = state;
    Ok(state)
}
