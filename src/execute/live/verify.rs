//! The check at the end of a step: a service that has died or is restarting fails the run.

use std::time::Duration;

use tokio::time::Instant;

use super::session::Session;
use super::{death, quadlet};
use crate::execute::failure::Failure;
use crate::host::unit::UnitState;
use crate::host::{Poll, Result};
use crate::observe::node;
use crate::state::directory;

/// How long a unit that somebody is restarting on purpose has to come back.
const TRANSITION_WAIT: Duration = Duration::from_secs(10);

/// See `Performer::find_dead`.
pub async fn find_dead(
    session: &Session<'_>,
    services: &[(String, String)],
    is_last: bool,
) -> Result<Vec<(String, Failure)>> {
    // These are due anyway, and give the latest services time to fail.
    if is_last {
        tokio::try_join!(session.host.init.writer().reload(), session.sync())?;
    }
    let listing = node::list(session.host).await?;
    listing.replace_in(&mut session.context.snapshot_mut());
    let mut dead = Vec::new();
    for (name, unit) in services {
        let found = match quadlet::applied_runner(session, name, unit) {
            Some(runner) => quadlet::why_dead(session, &runner).await?,
            None if has_died(session, name, unit).await? => failure(session, name).await?,
            None => None,
        };
        if let Some(failure) = found
            && !is_operators_doing(session, name)?
        {
            dead.push((name.clone(), failure));
        }
    }
    Ok(dead)
}

async fn has_died(session: &Session<'_>, name: &str, unit: &str) -> Result<bool> {
    let init = &session.host.init;
    let mut state = session.context.snapshot().unit(unit).state;
    if !session.started.borrow().contains(name) {
        return Ok(matches!(state, UnitState::Failed | UnitState::Restarting));
    }
    let began = Instant::now();
    let mut poll = Poll::default();
    loop {
        if state.is_down() || state == UnitState::Restarting || init.restarts(unit).await? > 0 {
            return Ok(true);
        }
        let Some(container) = session.context.container(name) else {
            return Ok(true);
        };
        let is_up = state == UnitState::Active && container.is_live();
        if is_up || began.elapsed() > TRANSITION_WAIT {
            return Ok(!container.is_live());
        }
        poll.pause().await;
        state = init.state(unit).await?;
        session.inspect(&container).await?;
    }
}

/// Whether `stop` or `remove` has taken it down since its turn.
fn is_operators_doing(session: &Session<'_>, name: &str) -> Result<bool> {
    let state = &mut session.context.snapshot_mut().state;
    directory::reload(session.host.store.as_ref(), name, state)?;
    Ok(state.is_held_down(name))
}

/// Why a service is down, unless it has ended as it may.
async fn failure(session: &Session<'_>, name: &str) -> Result<Option<Failure>> {
    if let Some(shutdown) = session.shutdown().await {
        return Ok(Some(shutdown));
    }
    let Some(container) = session.context.container(name) else {
        return Ok(Some(Failure::removed()));
    };
    Ok(match session.inspect(&container).await? {
        Some(details) if details.container.has_finished() => None,
        Some(details) => {
            let own = death::own_failure(session, &details).await;
            Some(death::blame_owner(session, &details, own).await)
        }
        None => Some(Failure::removed()),
    })
}
