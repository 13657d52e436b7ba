//! Changes to containers.

use super::create::create;
use super::death::{self, KILLED};
use super::free_name::with_free_name;
use super::session::Session;
use super::{config_inputs, holder, stand_in};
use crate::execute::failure::Failure;
use crate::host::container::Container;
use crate::host::{ErrorKind, Result};
use crate::observe::needs::moved_sources;
use crate::plan::effect;
use crate::plan::operation::{ContainerOperation, Creation};

/// Performs one.
pub async fn change(session: &Session<'_>, operation: &ContainerOperation) -> Result<(), Failure> {
    let context = session.context;
    match operation {
        ContainerOperation::Create(creation) => Box::pin(create(session, creation)).await?,
        ContainerOperation::Remake(creation) => {
            if let Err(failure) = Box::pin(remake(session, creation)).await {
                context.warn(format!(
                    "{} does not get its earlier files: {}",
                    creation.revision.name(),
                    failure.message
                ));
            }
        }
        ContainerOperation::Start(name) => {
            start(session, &session.container(name)?).await?;
            effect::of_container(operation, &mut context.snapshot_mut());
        }
        ContainerOperation::Unpause(name) => {
            session.engine().unpause(&session.container(name)?).await?;
            effect::of_container(operation, &mut context.snapshot_mut());
        }
        ContainerOperation::Stop(name) => {
            if let Some(container) = context.container(name) {
                stop(session, &container).await?;
                holder::stop_if_idle(session, &container).await?;
            }
        }
        ContainerOperation::Rename { from, to } => {
            rename(session, &session.container(from)?, to).await?;
            effect::of_container(operation, &mut context.snapshot_mut());
        }
        ContainerOperation::Remove(name) => {
            if let Some(container) = context.container(name) {
                remove(session, &container).await?;
            }
        }
        ContainerOperation::RemoveIfEnded(name) => {
            if let Some(container) = context.container(name).filter(|found| !found.is_live()) {
                remove(session, &container).await?;
            }
        }
        ContainerOperation::Retire(name) => {
            if let Some(container) = context.container(name)
                && remove(session, &container).await.is_err()
            {
                session.leftovers.borrow_mut().push(container);
            }
        }
        ContainerOperation::Reconnect(name) => {
            let owner = holder::network_owner(session, &session.container(name)?).await?;
            session.engine().reconnect(&owner).await?;
        }
        ContainerOperation::Cover(cover) => Box::pin(stand_in::cover(session, cover)).await?,
        ContainerOperation::Uncover {
            name,
            gate,
            is_tidying,
        } => Box::pin(stand_in::uncover(session, name, *gate, *is_tidying)).await?,
        ContainerOperation::RemoveHolder(name) => holder::remove_if_unused(session, name).await?,
        ContainerOperation::Sync => {
            // Another turn's sync may have begun before this one's create.
            session.needs_sync.set(true);
            session.sync().await?;
        }
    }
    Ok(())
}

async fn start(session: &Session<'_>, container: &Container) -> Result<(), Failure> {
    session.mark_start(container);
    session
        .engine()
        .start(container)
        .await
        .map_err(death::of_start)
}

async fn stop(session: &Session<'_>, container: &Container) -> Result<()> {
    let mut details = session.inspect(container).await?;
    if let Some(live) = details.as_ref().filter(|found| found.container.is_live()) {
        session.engine().stop(container, live.stop_timeout).await?;
        details = session.inspect(container).await?;
    }
    let was_live = session.stopped.borrow_mut().remove(&container.id) || container.is_live();
    let was_killed = details.is_some_and(|details| details.container.exit_code == KILLED);
    if was_live && was_killed {
        let name = container.base_name();
        let warning = format!("{name} did not stop within its grace period, and was killed");
        session.context.warn(warning);
        session.killed.borrow_mut().insert(name.to_owned());
    }
    Ok(())
}

async fn rename(session: &Session<'_>, container: &Container, name: &str) -> Result<(), Failure> {
    let attempt = async || session.engine().rename(container, name).await;
    match with_free_name(session, name, attempt).await {
        Ok(()) => Ok(()),
        Err(error) if error.kind == ErrorKind::NotFound => {
            session.forget(container);
            Err(Failure::removed())
        }
        Err(error) => {
            // The answer may be all that was lost.
            let _ = session.inspect(container).await;
            Err(error.into())
        }
    }
}

async fn remove(session: &Session<'_>, container: &Container) -> Result<()> {
    session.engine().remove(container).await?;
    session.forget(container);
    if let Some(name) = &container.labels.holder {
        holder::remove_if_unused(session, name).await?;
    }
    let id = &container.id;
    let was_ordered = session.context.snapshot_mut().ordered_scopes.remove(id);
    if was_ordered {
        session.host.init.writer().forget_scope(id).await?;
    }
    Ok(())
}

/// Tries again for the containers that others held on to, which may have been replaced since.
pub async fn remove_leftovers(session: &Session<'_>) {
    for container in session.leftovers.take() {
        if let Err(error) = remove(session, &container).await {
            let warning = format!("{error}; the next run tries again");
            session.context.warn(warning);
        }
    }
}

async fn remake(session: &Session<'_>, creation: &Creation) -> Result<(), Failure> {
    let name = creation.revision.name();
    let moved = moved_sources(
        session.host,
        &creation.revision,
        &session.context.snapshot().state,
    );
    if moved.is_empty()
        && config_inputs::changed(session, &creation.revision)
            .await
            .is_empty()
    {
        return Ok(());
    }
    create(session, creation).await?;
    let remade = session.container(&creation.name)?;
    if let Err(error) = remove(session, &session.container(name)?).await {
        remove(session, &remade).await?;
        return Err(error.into());
    }
    rename(session, &remade, name).await?;
    session.forget(&remade);
    session.saw(Container {
        name: name.to_owned(),
        ..remade
    });
    Ok(())
}
