//! The commands that an operator gives beside `apply`. None of them waits for a run to end.

use std::rc::Rc;

use crate::compat::flavor::Flavor;
use crate::compat::shutdown_units;
use crate::execute::{self, Caller, Event, Orders};
use crate::host::store::Store;
use crate::host::{Host, Result};
use crate::observe::Snapshot;
use crate::plan::command::{self, Command};
use crate::plan::driver;
use crate::plan::targets::Verb;
use crate::state::directory;

/// Carries out a command for each of its targets. If any name is refused, none is acted on.
pub async fn run_command(
    host: &Host,
    command: &Command,
    snapshot: Snapshot,
    caller: &Caller<'_>,
    check: bool,
) -> Vec<Event> {
    let mut targets = Vec::from_iter(&command.targets);
    if command.verb == Verb::Remove {
        targets.sort_by_key(|it| {
            driver::named(&it.name, it.step.as_deref(), &snapshot).removal_rank()
        });
    }
    let orders = Orders {
        count: targets.len(),
        plan: &|number, snapshot| command.plan(targets[number], snapshot),
    };
    execute::run_command(host, &orders, snapshot, caller, check).await
}

/// Installs the units that order the shutdown and keep `/run/netns` mounted.
pub async fn install_shutdown_units(
    host: &Host,
    flavor: &Flavor,
    caller: &Caller<'_>,
    check: bool,
) -> Result<Vec<Event>> {
    let mut plans = Vec::new();
    for unit in shutdown_units::for_flavor(flavor) {
        let is_installed = host.init.is_installed(&unit).await?;
        plans.push(command::install(&Rc::new(unit), is_installed));
    }
    let orders = Orders {
        count: plans.len(),
        plan: &|number, _| plans[number].clone(),
    };
    let snapshot = Snapshot::empty(&host.realm);
    Ok(execute::run_command(host, &orders, snapshot, caller, check).await)
}

/// Pauses the daemon, or lets it act again. A pause returns once the changes under way have ended.
/// The daemon looks for it before each change, so it is still from then on.
pub async fn set_paused(store: &dyn Store, paused: bool, caller: &Caller<'_>) -> Result<()> {
    directory::set_paused(store, paused)?;
    if paused {
        execute::await_entries(store, "pause", caller).await?;
    }
    Ok(())
}
