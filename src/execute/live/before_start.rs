//! What comes before the start of a unit, in either format.

use super::session::Session;
use crate::execute::failure::Failure;
use crate::host::ErrorKind;
use crate::host::unit::UnitState;
use crate::plan::Cause;

/// Fails a new version that has crashed while no run watched it. A start would forget that.
pub async fn refuse_if_crashed(session: &Session<'_>, unit: &str) -> Result<(), Failure> {
    let init = &session.host.init;
    // One that is down shows its fault at the start, with the reason.
    if init.state(unit).await? == UnitState::Active && init.restarts(unit).await? > 0 {
        return Err(Failure::new(
            Cause::Itself,
            "it crashed after its run was interrupted",
        ));
    }
    Ok(())
}

/// Has a socket listen. An address that is taken is its service's own failure.
pub async fn open_socket(session: &Session<'_>, socket: &str) -> Result<(), Failure> {
    match session.host.init.writer().start(socket).await {
        Ok(()) => Ok(()),
        Err(error) if error.kind == ErrorKind::UnitFailed => {
            Err(Failure::new(Cause::Itself, error.message))
        }
        Err(error) => Err(session.shutdown().await.unwrap_or(error.into())),
    }
}
