//! How the daemon reads its files afresh at each pass, with their options.

use std::path::Path;
use std::process::ExitCode;

use super::commands::{Cli, Command};
use super::parse::parse_again;
use crate::frontend::daemon;
use crate::frontend::options::DaemonArgs;
use crate::frontend::process::Refusal;
use crate::host::real;
use crate::input::{self, Loaded, Selection};
use crate::pipeline::applied;
use crate::state::{FrontEnd, directory};

/// Runs the daemon for its directory, or for every stack.
pub async fn run_daemon(cli: &Cli, given: &DaemonArgs) -> Result<ExitCode, Refusal> {
    let dir = given.dir();
    let first =
        cli.selection_for_run(dir.unwrap_or(Path::new("")), &given.definitions, &given.run)?;
    let load = |stack: &Path| match dir {
        Some(_) => load_with_flags(parse_again(None, &first.realm), stack, &first),
        None => load_as_applied(cli, stack, &first),
    };
    daemon::run(cli.node.access(), given, &first, &load).await
}

/// `first` is what the daemon started with.
fn load_with_flags(cli: Result<Cli, Refusal>, dir: &Path, first: &Selection) -> Loaded {
    let selection = cli.and_then(|cli| match &cli.command {
        Command::Daemon(given) => cli.selection_for_run(dir, &given.definitions, &given.run),
        _ => Ok(first.clone()),
    });
    match selection {
        Ok(selection) => input::load(&selection),
        Err(Refusal::Input(diagnostics)) => Loaded {
            diagnostics,
            ..Loaded::default()
        },
        Err(_) => input::load(&Selection {
            dir: dir.to_owned(),
            ..first.clone()
        }),
    }
}

/// A file of options says all that is wanted, also when it has been edited since. Otherwise the
/// daemon's own flags add only whom to tell, and what to follow.
fn load_as_applied(cli: &Cli, stack: &Path, first: &Selection) -> Loaded {
    let state = directory::load(real::open_store(&cli.node.access()).as_ref()).unwrap_or_default();
    let is_a_playbooks = state
        .steps
        .iter()
        .any(|it| it.stack() == stack && it.front_end == FrontEnd::Ansible);
    let own = parse_again(Some(stack), &first.realm);
    if !is_a_playbooks && !own.as_ref().is_ok_and(|it| it.options_file.is_none()) {
        return load_with_flags(own, stack, first);
    }
    applied::load_stack(stack, &state, &first.realm, |options| {
        if options.alert.is_empty() {
            options.alert.clone_from(&first.options.alert);
        }
        if options.follow.is_none() && first.options.follow.is_some() {
            (options.follow, options.min_age) =
                (first.options.follow.clone(), first.options.min_age);
        }
    })
}
