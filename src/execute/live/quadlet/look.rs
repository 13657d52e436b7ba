//! Keeps the snapshot's idea of Quadlet units current.

use crate::execute::live::resources;
use crate::execute::live::session::Session;
use crate::host::Result;
use crate::host::container::Container;
use crate::host::unit::UnitState;
use crate::observe::quadlet::{Installation, test_conditions};
use crate::spec::definition::Definition;
use crate::spec::quadlet::{Quadlet, Runner};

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
pub async fn look(session: &Session<'_>, runner: &Runner) -> Result<Option<Container>> {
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
    let found = session.find(name).await?;
    let mut snapshot = session.context.snapshot_mut();
    snapshot.containers.remove(name);
    snapshot
        .containers
        .extend(found.map(|found| (name.clone(), found)));
    Ok(snapshot.container_of(runner).cloned())
}

/// Puts a unit's present state in the snapshot, and gives it.
pub async fn note_state(session: &Session<'_>, unit: &str) -> Result<UnitState> {
    let state = session.host.init.state(unit).await?;
    let mut snapshot = session.context.snapshot_mut();
    snapshot.units.entry(unit.to_owned()).or_default().state = state;
    Ok(state)
}

/// The generated unit of this name, if an entry was last applied with it.
pub fn applied_runner(session: &Session<'_>, name: &str, unit: &str) -> Option<Runner> {
    let snapshot = session.context.snapshot();
    let (_, quadlet) = snapshot.state.applied_quadlet(name)?;
    Some(quadlet.runner.clone()).filter(|runner| runner.unit == unit)
}
