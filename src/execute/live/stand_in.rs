//! Moves a start-first service's clients to a stand-in and back. `plan::stand_ins` says when.
//!
//! Either way, new connections go to a copy only once it is ready, and the other copy gets its stop signal only
//! once its connections have ended. So some copy answers at every step, also if the run is killed there.

use std::collections::BTreeSet;
use std::net::IpAddr;
use std::path::PathBuf;
use std::time::Duration;

use tokio::time::{Instant, sleep};

use super::create::{partner_ids, with_environment};
use super::gate::SILENT_WAIT;
use super::inheritance::own_volumes;
use super::session::Session;
use super::{config_inputs, death, gate, holder, resources};
use crate::execute::failure::Failure;
use crate::host::Result;
use crate::host::container::Health;
use crate::host::engine::Details;
use crate::host::unit::UnitState;
use crate::plan::operation::{Check, Cover, Creation};
use crate::plan::{Cause, stand_ins};
use crate::spec::blueprint::Blueprint;
use crate::spec::gate::Gate;
use crate::spec::settings::Settings;
use crate::spec::start_first::{self, STAND_IN_ADDRESSES, stand_in_name, stand_in_unit};

const POLL: Duration = Duration::from_millis(100);

/// How long a copy that has begun to listen is given to open the ports that no key names.
const PORTS_WAIT: Duration = Duration::from_secs(2);

/// How long a stand-in with no healthcheck must stay up once it listens. On a busy node, gunicorn takes over a second
/// to exit after its worker has failed.
const UNPROBED_SETTLE: Duration = Duration::from_secs(3);

/// How long a version that has failed keeps its connections.
const RETREAT_DRAIN: Duration = Duration::from_secs(2);

/// Performs `ContainerOperation::Cover`.
pub async fn cover(session: &Session<'_>, cover: &Cover) -> Result<(), Failure> {
    let name = cover.revision.name();
    let Err(mut failure) = try_cover(session, cover).await else {
        return Ok(());
    };
    remove(session, name).await?;
    if cover.is_retreat {
        let warning = format!(
            "{name} stops before its old version starts, since a stand-in of that failed: {}",
            failure.message
        );
        session.context.warn(warning);
        return Ok(());
    }
    if failure.cause == Cause::Unfinished && session.context.caller.interrupt.is_requested() {
        failure = Failure::new(Cause::Stopped, "the run was interrupted");
    } else if failure.cause == Cause::Unfinished {
        failure.cause = Cause::Itself;
        failure.message = "it was not healthy by its timeout".to_owned();
    }
    Err(Failure {
        has_spared_old: true,
        ..failure
    })
}

async fn try_cover(session: &Session<'_>, cover: &Cover) -> Result<(), Failure> {
    let name = cover.revision.name();
    let holder = running_holder(session, name)
        .await?
        .ok_or_else(Failure::removed)?;
    let service = inspect(session, name).await?;
    let copy = stand_in_name(name);
    if !is_running(session, &copy).await? {
        if let Some(path) = shared_socket(session, &service)? {
            session.context.warn(format!("{name} stops before it starts again, because two copies cannot both listen at {path}"));
            return Ok(());
        }
        remove(session, name).await?;
        start(session, cover, &holder).await?;
    }
    await_ready(
        session,
        &copy,
        cover.gate,
        &service,
        &cover.revision.definition.settings,
    )
    .await?;
    session.host.traffic.writer().steer(&holder, true).await?;

    let mut limit = Duration::from_secs(service.stop_timeout);
    if cover.is_retreat {
        limit = limit.min(RETREAT_DRAIN);
    }
    drain(session, &service, limit, |_| true).await?;
    // Its first clients may have been the end of it, and the service has lost nothing yet.
    let check = Check::new(&copy, None, Gate::running(Duration::ZERO));
    gate::pass_all(session, &[check], false).await
}

/// A Unix socket that a service listens on, and that may be in a mount. A stand-in would take that over, and delete
/// it as it goes.
fn shared_socket(session: &Session<'_>, service: &Details) -> Result<Option<String>> {
    // Most images have `/var/run` as a link to `/run`.
    let real = |path: &str| PathBuf::from(path.replacen("/var/run", "/run", 1));
    let is_shared = |path: &String| {
        let mut mounts = service.mounted.iter().filter(|it| it.is_writable);
        mounts.any(|it| !path.starts_with('/') || real(path).starts_with(real(&it.destination)))
    };
    Ok(session
        .host
        .traffic
        .sockets(service)?
        .paths
        .into_iter()
        .find(is_shared))
}

async fn start(session: &Session<'_>, cover: &Cover, holder: &Details) -> Result<(), Failure> {
    let model = inspect(session, &cover.model).await?;
    let service = with_environment(session, &cover.revision).await?;
    let settings = &service.definition.settings;
    let resolv_conf = session.host.traffic.resolv_conf(&holder.container).await?;
    let revision = start_first::stand_in(&service, holder::level(holder), &resolv_conf);
    let name = stand_in_name(service.name());
    let mut blueprint = Blueprint {
        image_id: Some(model.container.image_id.clone()),
        shared_ids: partner_ids(session, &Creation::new(&service, true)).await?,
        inherited_volumes: own_volumes(session, &model, settings).await?,
        ..Blueprint::new(&revision, &name, &session.host.realm)
    };
    if cover.is_retreat || model.container.labels.has_stored_inputs {
        blueprint.stored_inputs = config_inputs::changed(session, &service).await;
    }
    resources::provide_copies(session, &service).await?;
    let stand_in = holder::create_helper(session, &blueprint).await?.container;
    holder::write_units(session, service.name(), &holder.container.name).await?;
    session
        .host
        .init
        .writer()
        .start(&stand_in_unit(&holder.container.name))
        .await?;
    session.mark_start(&stand_in);
    let starting = async {
        let names = start_first::names(service.name(), settings);
        session
            .host
            .traffic
            .writer()
            .link(holder, &stand_in, &names)
            .await?;
        session.engine().start(&stand_in).await
    };
    starting.await.map_err(death::of_start)
}

/// Performs `ContainerOperation::Uncover`.
pub async fn uncover(
    session: &Session<'_>,
    name: &str,
    gate: Option<Gate>,
    is_tidying: bool,
) -> Result<(), Failure> {
    if let Some(gate) = gate
        && let Some(stand_in) = holder::inspect(session, &stand_in_name(name)).await?
        && stand_in.container.is_running()
        && let Err(failure) = await_service(session, name, gate, &stand_in).await
    {
        if !is_tidying {
            return Err(failure);
        }
        if stand_in.container.health != Health::Unhealthy {
            let copy = &stand_in.container.name;
            session.context.warn(format!(
                "{copy} goes on answering, until a run finds {name} well again"
            ));
            return Ok(());
        }
    }
    remove(session, name).await
}

/// Waits until a service can take its clients back.
async fn await_service(
    session: &Session<'_>,
    name: &str,
    gate: Gate,
    stand_in: &Details,
) -> Result<(), Failure> {
    await_unit(session, name, gate).await?;
    let container = session.container(name)?;
    let settings = {
        let snapshot = session.context.snapshot();
        // A new container has no record until it is committed.
        let transaction = snapshot.state.transaction_of(name);
        let mut members = transaction.into_iter().flat_map(|it| &it.members);
        let own = members.find(|it| it.new_id.as_ref() == Some(&container.id));
        let wanted = own.map(|it| &it.revision.definition.settings);
        wanted.or(snapshot.settings_of(&container)).cloned()
    };
    await_ready(session, name, gate, stand_in, &settings.unwrap_or_default()).await
}

/// Gives new connections back to a service, and removes its stand-in, if it has one.
async fn remove(session: &Session<'_>, name: &str) -> Result<(), Failure> {
    let Some(stand_in) = holder::inspect(session, &stand_in_name(name)).await? else {
        session
            .context
            .snapshot_mut()
            .helpers
            .remove(&stand_in_name(name));
        return Ok(());
    };
    let traffic = session.host.traffic.writer();
    let grace = Duration::from_secs(stand_in.stop_timeout);
    let holder = running_holder(session, name).await?;
    if let Some(holder) = &holder {
        traffic.steer(holder, false).await?;
        drain(session, &stand_in, grace, |_| true).await?;
    }
    session
        .engine()
        .stop(&stand_in.container, stand_in.stop_timeout)
        .await?;
    if let Some(holder) = &holder {
        // The service has taken these for a stand-in that died, and they too need the rules.
        drain(session, holder, grace, |it| STAND_IN_ADDRESSES.contains(it)).await?;
        traffic.unlink(holder).await?;
        session
            .host
            .init
            .writer()
            .stop(&stand_in_unit(&holder.container.name))
            .await?;
    }
    session.engine().remove(&stand_in.container).await?;
    session.forget(&stand_in.container);
    Ok(())
}

/// The holder that has a service's ports now. Of several, only one runs.
async fn running_holder(session: &Session<'_>, service: &str) -> Result<Option<Details>> {
    let names = Vec::from_iter(stand_ins::holders(service, &session.context.snapshot()).cloned());
    for name in names {
        let found = holder::inspect(session, &name).await?;
        if found.as_ref().is_some_and(|it| it.container.is_running()) {
            return Ok(found);
        }
    }
    Ok(None)
}

/// Inspects the container with this name, which the plan counts on.
async fn inspect(session: &Session<'_>, name: &str) -> Result<Details, Failure> {
    let found = session.inspect(&session.container(name)?).await?;
    found.ok_or_else(Failure::removed)
}

async fn is_running(session: &Session<'_>, helper: &str) -> Result<bool> {
    let found = holder::inspect(session, helper).await?;
    Ok(found.is_some_and(|it| it.container.is_running()))
}

/// systemd finishes the restart that a killed run has asked for.
async fn await_unit(session: &Session<'_>, name: &str, gate: Gate) -> Result<(), Failure> {
    let container = session.container(name)?;
    let Some(unit) = container.labels.flavor.map(|it| it.unit(name)) else {
        return Ok(());
    };
    let began = Instant::now();
    while matches!(
        session.host.init.state(&unit).await?,
        UnitState::Starting | UnitState::Stopping
    ) && !is_over(gate, began)
    {
        sleep(POLL).await;
    }
    Ok(())
}

fn is_over(gate: Gate, began: Instant) -> bool {
    gate.timeout
        .duration()
        .is_some_and(|limit| began.elapsed() >= limit)
}

/// Waits until a copy can take the clients of another: it passes its gate, and listens where the other does. A
/// version may give up a port that its settings do not name, as long as it listens on some.
async fn await_ready(
    session: &Session<'_>,
    name: &str,
    mut gate: Gate,
    serving: &Details,
    settings: &Settings,
) -> Result<(), Failure> {
    let began = Instant::now();
    let is_stand_in = name == stand_in_name(serving.container.base_name());
    let served = session.host.traffic.sockets(serving)?.ports;
    let declared = settings.ports.iter().chain(&settings.expose);
    let declared = BTreeSet::from_iter(
        declared.flat_map(|it| (0..it.count).map(|offset| it.container_port + offset)),
    );
    let mut listens_since = None;
    let mut has_explained = false;
    loop {
        let details = inspect(session, name).await?;
        if !details.container.is_running() {
            return Err(death::died(session, &details, None).await);
        }
        let ports = session.host.traffic.sockets(&details)?.ports;
        let missing = &served - &ports;
        let has_had_time = !ports.is_empty()
            && listens_since.get_or_insert_with(Instant::now).elapsed() >= PORTS_WAIT;
        let awaited = missing
            .iter()
            .find(|it| declared.contains(it) || !has_had_time);
        let Some(port) = awaited else {
            // Many servers listen first, and only then load what may be broken.
            if details.probe.is_empty() && is_stand_in {
                gate.settle = gate.settle.max(UNPROBED_SETTLE) + began.elapsed();
            }
            break;
        };
        if is_over(gate, began) {
            let mut failure = Failure::new(
                Cause::Itself,
                format!("it did not listen on port {port} by its timeout"),
            );
            failure.output = session.logs(&details, details.container.started).await;
            return Err(failure);
        }
        if is_stand_in && session.context.caller.interrupt.is_requested() {
            return Err(Failure::left_running("the run was interrupted"));
        }
        if began.elapsed() > SILENT_WAIT && !std::mem::replace(&mut has_explained, true) {
            session.context.progress(format!(
                "waiting for {name} to listen on port {port}, and not only on loopback"
            ));
        }
        // An unhealthy copy is not worth the wait, and its gate says why.
        if gate.needs_health && details.container.health == Health::Unhealthy {
            break;
        }
        sleep(POLL).await;
    }
    // The turn has yet to stop something, so it keeps its slot.
    let check = Check {
        is_named: true,
        ..Check::new(name, None, gate)
    };
    let lender = gate::Lender::new(session, 1);
    let verdict = gate::pass(session, &check, None, is_stand_in, &lender).await;
    // A restart or a return is no update, so it goes on with a copy that is no worse than the one that it relieves.
    if verdict.is_err()
        && !gate.must_keep_health
        && serving.container.health == Health::Unhealthy
        && inspect(session, name).await?.container.health == Health::Unhealthy
    {
        return Ok(());
    }
    verdict
}

/// Waits, for no longer than `limit`, until a container has no connection at the addresses that `counts` picks.
async fn drain(
    session: &Session<'_>,
    container: &Details,
    limit: Duration,
    counts: impl Fn(&IpAddr) -> bool,
) -> Result<()> {
    let began = Instant::now();
    let mut has_explained = false;
    loop {
        let open = session
            .host
            .traffic
            .sockets(container)?
            .connections
            .iter()
            .filter(|it| counts(it))
            .count();
        if open == 0 || began.elapsed() >= limit {
            return Ok(());
        }
        if began.elapsed() > SILENT_WAIT && !std::mem::replace(&mut has_explained, true) {
            let (name, seconds) = (&container.container.name, limit.as_secs());
            session.context.progress(format!(
                "waiting up to {seconds} s for the open connections of {name} to end"
            ));
        }
        sleep(POLL).await;
    }
}
