//! Changes to Quadlet units.

pub mod addresses;
mod awaited_jobs;
mod inputs;
mod install;
mod judge;
mod look;
mod needs;
mod pods;
mod start;
mod volumes;

use std::path::Path;

pub use awaited_jobs::start_dependant;
pub use inputs::{keep_applied_inputs, keep_unreached_inputs};
pub use install::keep_predecessors;
pub use judge::{pass_all, watch_all, why_dead};
pub use look::{applied_runner, refresh, refresh_surroundings};
pub use start::running_dependants;

use super::config_inputs;
use super::session::Session;
use crate::execute::failure::Failure;
use crate::host::Result;
use crate::plan::driver::quadlet;
use crate::plan::operation::QuadletOperation;
use crate::spec::quadlet::Seed;

/// Performs one.
pub async fn change(session: &Session<'_>, operation: &QuadletOperation) -> Result<(), Failure> {
    let init = session.host.init.writer();
    match operation {
        QuadletOperation::Install { unit, path, file } => {
            if let Some(file) = file {
                install::set_doubles_aside(session, unit, path, file).await?;
            }
            install::install(session, unit, path, file.as_ref()).await?
        }
        QuadletOperation::SetAside {
            unit,
            path,
            ending,
            next,
            ..
        } => {
            if let Some(location) = init
                .set_quadlet_file_aside(unit, path, ending, next.as_ref())
                .await?
            {
                session
                    .context
                    .warn(format!("{0} is kept as {0}.{ending}", location.display()));
            }
        }
        QuadletOperation::AwaitWave { .. } => session.context.slots.await_wave().await,
        QuadletOperation::KeepVolumes(unit) => volumes::keep_or_warn(session, unit).await,
        QuadletOperation::Seed(data) => {
            let is_first = !session.host.files.exists(Path::new(&data.path));
            init.seed(data).await?;
            if let Some(Seed::Copy(original)) = data.seed.as_ref().filter(|_| is_first) {
                session.context.warn(format!(
                    "{} is copied to {}, which is the data from now on: back that up",
                    original.display(),
                    data.path
                ));
            }
        }
        QuadletOperation::Prepare(revision) => {
            needs::check(session, revision).await?;
            // The end of the run tries again, and tells of a failure.
            let _ = config_inputs::store(session, revision).await;
        }
        QuadletOperation::MatchInputs(revision) => {
            return inputs::match_inputs(session, revision).await;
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
