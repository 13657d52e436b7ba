//! Changes to units.

use super::before_start::{open_socket, refuse_if_crashed};
use super::session::Session;
use super::{addresses, death, holder};
use crate::compat::flavor::container_of;
use crate::execute::failure::Failure;
use crate::execute::live::quadlet;
use crate::host::container::{Container, ContainerState, Health};
use crate::host::{Error, ErrorKind, Result};
use crate::plan::operation::UnitOperation;
use crate::plan::{Cause, effect};
use crate::spec::names::socket_of;
use crate::state::Phase;

/// Performs one.
pub async fn change(session: &Session<'_>, operation: &UnitOperation) -> Result<(), Failure> {
    call(session, operation).await?;
    effect::of_unit(operation, &mut session.context.snapshot_mut());
    match operation {
        // When it started is not known until its gate looks.
        UnitOperation::Start(unit) | UnitOperation::Restart(unit) => {
            if let Some(container) = container_under(session, unit) {
                session.saw(Container {
                    start_tick: None,
                    ..container
                });
            }
        }
        UnitOperation::StartDependant(unit) | UnitOperation::TryStart(unit) => {
            if let Some(container) = container_under(session, unit) {
                session.inspect(&container).await?;
            }
        }
        // Only Podman can tell whether it was on its way down, or is stuck.
        UnitOperation::Stop(unit) => {
            if let Some(container) = container_under(session, unit).filter(Container::is_stuck) {
                session.inspect(&container).await?;
            }
        }
        UnitOperation::Restore(unit) => {
            let restored = session.host.init.unit(unit).await?;
            let units = &mut session.context.snapshot_mut().units;
            units.insert(unit.clone(), restored);
        }
        _ => {}
    }
    Ok(())
}

async fn call(session: &Session<'_>, operation: &UnitOperation) -> Result<(), Failure> {
    let init = session.host.init.writer();
    match operation {
        UnitOperation::Write { unit, text } => {
            let is_loaded = session.context.snapshot().unit(unit).loaded;
            init.write_unit(unit, text, is_loaded).await?;
        }
        UnitOperation::Save(unit) => {
            let text = session.context.snapshot().unit(unit).text.clone();
            init.save_unit(unit, text.as_deref()).await?;
        }
        UnitOperation::Restore(unit) => init.restore_unit(unit).await?,
        UnitOperation::DiscardSaved(unit) => init.discard_saved_unit(unit).await?,
        UnitOperation::Disable(unit) => init.disable(unit).await?,
        UnitOperation::Enable(unit) => init.enable(unit).await?,
        UnitOperation::Start(unit) => start(session, unit).await?,
        UnitOperation::StartDependant(unit) | UnitOperation::TryStart(unit) => {
            if let Err(failure) = quadlet::keep_applied_inputs(session, unit).await {
                session.context.warn(failure.message);
            }
            quadlet::addresses::give_applied(session, unit).await;
            let mut result = quadlet::start_dependant(session, unit).await;
            if result.is_err() && quadlet::addresses::release_lost(session).await? {
                init.stop_alone(unit).await?;
                result = quadlet::start_dependant(session, unit).await;
            }
            if let Err(error) = result
                && error.kind != ErrorKind::NotFound
                && !(error.kind == ErrorKind::UnitFailed && has_nothing_to_run(session, unit))
            {
                note_state(session, unit).await;
                return Err(dependant_failure(session, error).await);
            }
        }
        UnitOperation::Stop(unit) => {
            before_stop(session, unit).await;
            init.stop(unit).await?;
        }
        UnitOperation::StopAlone(unit) => {
            before_stop(session, unit).await;
            init.stop_alone(unit).await?;
        }
        UnitOperation::Restart(unit) => {
            mark_signal(session, unit);
            init.restart(unit).await?;
        }
        UnitOperation::Reload(unit) => {
            mark_signal(session, unit);
            init.reload_unit(unit).await?;
        }
        UnitOperation::ForgetFailure(unit) => init.forget_failure(unit).await?,
        UnitOperation::Remove(unit) => init.remove_unit(unit).await?,
        UnitOperation::RemoveLegacyTimer(unit) => init.remove_legacy_timer(unit).await?,
        UnitOperation::RemoveSpareTimer(unit) => {
            let container = container_under(session, unit);
            if container.is_some_and(|container| container.health != Health::None) {
                init.remove_legacy_timer(unit).await?;
            }
        }
        UnitOperation::OrderScope(unit) => {
            let container = container_under(session, unit).ok_or_else(Failure::removed)?;
            init.order_scope(&container.id, unit).await?;
        }
        UnitOperation::ForgetScope(id) => init.forget_scope(id).await?,
        UnitOperation::Install(unit) => init.install(unit).await?,
        UnitOperation::Schedule { unit, files } => init.write_schedule(unit, files).await?,
        UnitOperation::Socket { unit, text } => init.write_socket(unit, text.as_deref()).await?,
        UnitOperation::SwitchTimer { unit, is_on } => init.switch_timer(unit, *is_on).await?,
        UnitOperation::KeepDown { unit, is_kept_down } => {
            init.keep_down(unit, *is_kept_down).await?
        }
    }
    Ok(())
}

/// A unit whose start has failed goes on trying, which later plans must know.
async fn note_state(session: &Session<'_>, unit: &str) {
    if let Ok(state) = session.host.init.state(unit).await
        && let Some(known) = session.context.snapshot_mut().units.get_mut(unit)
    {
        known.state = state;
    }
}

fn container_under(session: &Session<'_>, unit: &str) -> Option<Container> {
    session.context.container(container_of(unit)?)
}

/// Whether it is our unit for a container that is gone or ruined. It was only trying to start, and
/// goes on trying until its own turn gives it a container.
fn has_nothing_to_run(session: &Session<'_>, unit: &str) -> bool {
    let Some(name) = container_of(unit) else {
        return false;
    };
    let snapshot = session.context.snapshot();
    match snapshot.containers.get(name) {
        Some(container) => container.state == ContainerState::Broken,
        None => snapshot.unit(unit).text.is_some(),
    }
}

async fn before_stop(session: &Session<'_>, unit: &str) {
    let Some(container) = container_under(session, unit).filter(Container::is_live) else {
        return;
    };
    // A transaction has noted them already.
    if session
        .context
        .snapshot()
        .state
        .transaction_of(&container.name)
        .is_none()
    {
        addresses::note(session, &container).await;
    }
    session.stopped.borrow_mut().insert(container.id);
}

fn mark_signal(session: &Session<'_>, unit: &str) {
    if let Some(container) = container_under(session, unit) {
        let now = session.host.init.now();
        session.since.borrow_mut().insert(container.id, now);
    }
}

async fn start(session: &Session<'_>, unit: &str) -> Result<(), Failure> {
    let container = container_under(session, unit).ok_or_else(Failure::removed)?;
    if session.context.snapshot().unit(unit).socket.is_some() {
        open_socket(session, &socket_of(unit)).await?;
    }
    if let Some(name) = &container.labels.holder {
        holder::write_units(session, &container.name, name).await?;
    }
    let is_new_version = session
        .context
        .snapshot()
        .state
        .transaction_of(&container.name)
        .is_some_and(|it| {
            it.members
                .iter()
                .any(|member| member.new_id.as_ref() == Some(&container.id))
        });
    if is_new_version && container.was_started() {
        refuse_if_crashed(session, unit).await?;
    }
    let is_down = session.context.snapshot().unit(unit).state.is_down();
    if is_down {
        addresses::give(session, &container, unit).await;
    }
    addresses::make_way(session).await;
    session.mark_start(&container);
    let init = session.host.init.writer();
    let mut result = init.start_own(unit).await;
    if let Err(error) = result {
        result = addresses::start_elsewhere(session, &container, unit, error).await;
    }
    if result.is_err()
        && let Some(text) = proven_unit(session, &container, unit)
    {
        init.write_unit(unit, &text, true).await?;
        effect::of_unit(
            &UnitOperation::Write {
                unit: unit.to_owned(),
                text,
            },
            &mut session.context.snapshot_mut(),
        );
        session.context.warn(format!(
            "{} does not start under its last unit, and has the one before that again",
            container.name
        ));
        result = init.start_own(unit).await;
    }
    // systemd cannot follow a container that ends before its start has returned.
    if result.is_err()
        && container.labels.may_end
        && let Some(details) = session.inspect(&container).await?
        && details.container.has_finished()
        && Some(details.container.started) >= session.since(&container)
    {
        result = init.stop_alone(unit).await;
    }
    if let Err(error) = result {
        return Err(death::failed_start(session, &container, unit, error).await);
    }
    session.started.borrow_mut().insert(container.name);
    Ok(())
}

/// An earlier unit for an old container that is coming back. A change to a unit alone restarts nothing,
/// so this may be the first start under the present one.
fn proven_unit(session: &Session<'_>, container: &Container, unit: &str) -> Option<String> {
    let snapshot = session.context.snapshot();
    snapshot
        .state
        .transaction_of(&container.name)
        .filter(|it| matches!(it.phase, Phase::RollingBack | Phase::Restarting))?;
    let proven = snapshot.record_of(container)?.proven_unit.clone();
    proven.filter(|text| snapshot.unit(unit).text.as_ref() != Some(text))
}

/// A dependant is owed its start for as long as trying again could help.
async fn dependant_failure(session: &Session<'_>, error: Error) -> Failure {
    if let Some(shutdown) = session.shutdown().await {
        return shutdown;
    }
    if error.is_transient() {
        return error.into();
    }
    Failure::new(Cause::Itself, error.message)
}
