//! The holder of a start-first service's network namespace. It comes with the first container that needs it, and
//! goes with the last.

use super::free_name::with_free_name;
use super::session::Session;
use crate::host::Result;
use crate::host::container::Container;
use crate::host::engine::Details;
use crate::spec::blueprint::Blueprint;
use crate::spec::settings::Settings;
use crate::spec::start_first::{self, HOLDER_IMAGE, holder_unit, stand_in_unit};
use crate::spec::unit_file;

/// Makes sure of the holder that a new container needs, if it needs one. Gives the holder's SELinux level.
pub async fn provide(session: &Session<'_>, service: &Blueprint<'_>) -> Result<Option<String>> {
    let Some(name) = start_first::holder_name(service.definition()) else {
        return Ok(None);
    };
    let mut found = inspect(session, &name).await?;
    if let Some(stuck) = found.take_if(|it| it.container.is_stuck()) {
        // Its guests can never start again, and Podman would not let it go before them.
        for container in guests(session, &stuck.container)
            .await?
            .iter()
            .chain([&stuck.container])
        {
            session
                .engine()
                .stop(container, service.definition().grace_seconds())
                .await
                .ok();
            session.engine().remove(container).await?;
            session.forget(container);
        }
    }
    let holder = match found {
        Some(found) => found,
        None => create(session, service, &name).await?,
    };
    write_units(session, service.revision.name(), &name).await?;
    Ok(level(&holder).map(str::to_owned))
}

async fn create(session: &Session<'_>, service: &Blueprint<'_>, name: &str) -> Result<Details> {
    if session.host.engine.image(HOLDER_IMAGE).await?.is_none() {
        session.host.traffic.writer().make_holder_image().await?;
    }

    let revision = start_first::holder(service.revision);
    let blueprint = Blueprint {
        macs: service.macs.clone(),
        host_gateway: service.host_gateway,
        ..Blueprint::new(&revision, name, service.realm)
    };
    create_helper(session, &blueprint).await
}

/// Creates a holder or a stand-in, also if a power cut has left its name in Podman's storage.
pub async fn create_helper(session: &Session<'_>, blueprint: &Blueprint<'_>) -> Result<Details> {
    let attempt = async || session.engine().create(blueprint).await;
    let details = with_free_name(session, blueprint.name, attempt).await?;
    session.saw(details.container.clone());
    Ok(details)
}

/// The last part of a container's SELinux label, if it has one.
pub fn level(holder: &Details) -> Option<&str> {
    holder.process_label.splitn(4, ':').nth(3)
}

/// Writes a holder's units, unless they are as they should be.
pub async fn write_units(session: &Session<'_>, service: &str, holder: &str) -> Result<()> {
    let init = &session.host.init;
    for (unit, text) in unit_file::holder::render(service, holder, &session.host.realm) {
        if init.unit(&unit).await?.text.as_ref() != Some(&text) {
            init.writer().write_unit(&unit, &text, true).await?;
            // It is the service's start that loads it, and systemd may remember it as missing.
            init.writer().doubt_units()?;
        }
    }
    Ok(())
}

/// The helper with this name, as it is now.
pub async fn inspect(session: &Session<'_>, name: &str) -> Result<Option<Details>> {
    match session.find(name).await? {
        Some(found) if found.labels.helps.is_some() => session.inspect(&found).await,
        _ => Ok(None),
    }
}

/// The container that has a container's ports and addresses: its holder, or else itself.
pub async fn network_owner(session: &Session<'_>, container: &Container) -> Result<Container> {
    let holder = match &container.labels.holder {
        Some(name) => session.find(name).await?,
        None => None,
    };
    Ok(holder.unwrap_or_else(|| container.clone()))
}

/// What a container with these settings asks of its networks, for whichever container is attached to them.
pub fn network_settings(container: &Container, settings: &Settings) -> Settings {
    match container.labels.holder {
        Some(_) => start_first::network_settings(container.base_name(), settings),
        None => settings.clone(),
    }
}

async fn guests(session: &Session<'_>, holder: &Container) -> Result<Vec<Container>> {
    let service = Vec::from_iter(holder.labels.helps.clone());
    let mut family = session.host.engine.containers_named(&service).await?;
    family.retain(|it| it.labels.holder.as_ref() == Some(&holder.name));
    Ok(family)
}

/// Stops the holder of a container that has stopped, unless another copy runs. systemd would do so a moment
/// later, but whatever comes next may need its ports.
pub async fn stop_if_idle(session: &Session<'_>, container: &Container) -> Result<()> {
    let Some(name) = &container.labels.holder else {
        return Ok(());
    };
    let is_covered = session
        .context
        .snapshot()
        .stand_in(container.base_name())
        .is_some_and(Container::is_live);
    if !is_covered
        && let Some(holder) = session.find(name).await?
        && !guests(session, &holder)
            .await?
            .iter()
            .any(Container::is_live)
    {
        session
            .host
            .init
            .writer()
            .stop_alone(&holder_unit(name))
            .await?;
        // `podman start` of its guest starts it outside its unit.
        session.engine().stop(&holder, 1).await?;
    }
    Ok(())
}

/// Removes a holder and its units, unless a container is in it. The holder goes last, so that an interrupted
/// removal is found again.
pub async fn remove_if_unused(session: &Session<'_>, name: &str) -> Result<()> {
    if let Some(holder) = session.find(name).await? {
        if !guests(session, &holder).await?.is_empty() {
            return Ok(());
        }
        for unit in [stand_in_unit(name), holder_unit(name)] {
            session.host.init.writer().remove_unit(&unit).await?;
        }
        session.engine().remove(&holder).await?;
    }
    session.context.snapshot_mut().helpers.remove(name);
    Ok(())
}
