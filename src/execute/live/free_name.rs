//! Frees a container's name of what an interrupted run has left under it.

use std::time::Duration;

use tokio::time::Instant;

use super::session::Session;
use crate::host::{ErrorKind, Poll, Result};

/// For this long, a name that is in storage alone may belong to a create that is still under way.
const CREATE_IN_FLIGHT: Duration = Duration::from_secs(2);

/// How long a name may be in use by something that cannot be seen.
const NAME_WAIT: Duration = Duration::from_secs(10);

/// Makes a call that needs a name, and clears away what a killed run or a power cut has left under
/// it. Podman finishes a create whose client was killed, perhaps after the next run's listing.
pub async fn with_free_name<T>(
    session: &Session<'_>,
    name: &str,
    call: impl AsyncFn() -> Result<T>,
) -> Result<T> {
    let began = Instant::now();
    let mut poll = Poll::default();
    loop {
        let error = match call().await {
            Err(error) if error.kind == ErrorKind::NameInUse => error,
            other => return other,
        };
        if began.elapsed() > NAME_WAIT {
            return Err(error);
        }
        if let Some(found) = session.find(name).await? {
            let is_ours = found.labels.flavor.is_some() || found.labels.helps.is_some();
            if !is_ours || found.was_started() {
                return Err(error);
            }
            session.engine().remove(&found).await?;
            session.forget(&found);
        } else if began.elapsed() > CREATE_IN_FLIGHT
            && let Some(remnant) = session.host.engine.remnant(name).await?
        {
            session.engine().remove_remnant(&remnant).await?;
            let warning = format!("{name} was left in Podman's storage alone, and is removed");
            session.context.warn(warning);
        } else {
            poll.pause().await;
        }
    }
}
