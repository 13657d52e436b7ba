//! `exec` and `run`, which hand the terminal to Podman.

use std::io::IsTerminal;
use std::path::PathBuf;

use clap::Args;

use crate::frontend::process::Refusal;
use crate::frontend::services::entries_named;
use crate::host::real::{self, Access};
use crate::plan::driver;
use crate::spec::revision::Variables;
use crate::state::{Record, directory};

/// The arguments of `exec` and `run`.
#[derive(Args, Debug)]
pub struct InteractiveArgs {
    /// The stack that has the service
    #[arg(long = "dir", value_name = "DIR")]
    stack_dir: Option<PathBuf>,
    /// Set a variable
    #[arg(short, long, value_name = "NAME=VALUE")]
    env: Vec<String>,
    /// Run as this user
    #[arg(short, long)]
    user: Option<String>,
    /// Run in this directory
    #[arg(short, long, value_name = "PATH")]
    workdir: Option<String>,
    /// Give it no terminal, even if there is one
    #[arg(short = 'T', long)]
    no_tty: bool,
    /// A service or a container; of several replicas, the first
    name: String,
    /// The program and its arguments
    #[arg(trailing_var_arg = true, allow_hyphen_values = true)]
    command: Vec<String>,
}

impl InteractiveArgs {
    /// Runs the command in the entry's container. It returns only if it cannot.
    pub fn exec(&self, access: &Access) -> Refusal {
        let found = self.record(access).and_then(|record| {
            let name = record
                .definition()
                .container_name()
                .filter(|_| !self.command.is_empty())
                .cloned();
            name.ok_or_else(|| {
                Refusal::Usage(
                    "`exec` needs a container and a command, as in `exec db sh`".to_owned(),
                )
            })
        });
        match found {
            Ok(name) => real::become_podman(
                access,
                &[
                    vec!["exec".to_owned()],
                    self.flags(),
                    vec![name],
                    self.command.clone(),
                ]
                .concat(),
                &Variables::new(),
            )
            .into(),
            Err(refusal) => refusal,
        }
    }

    /// Runs the command in a passing container like the entry's. It returns only if it cannot.
    pub fn run(&self, access: &Access) -> Refusal {
        let found = self.record(access).and_then(|record| {
            driver::of(record.definition())
                .one_off(&record.revision)
                .ok_or_else(|| Refusal::Usage(format!("{} has no container to copy", self.name)))
        });
        let like = match found {
            Ok(like) => like,
            Err(refusal) => return refusal,
        };
        let command = if self.command.is_empty() {
            like.command
        } else {
            self.command.clone()
        };
        let mut start = vec!["run".to_owned(), "--rm".to_owned()];
        start.extend(like.flags);
        real::become_podman(
            access,
            &[start, self.flags(), vec![like.image], command].concat(),
            &like.environment,
        )
        .into()
    }

    fn record(&self, access: &Access) -> Result<Record, Refusal> {
        real::require_rights(&access.realm)?;
        let state = directory::load(real::open_store(access).as_ref())?;
        let names = entries_named(
            std::slice::from_ref(&self.name),
            self.stack_dir.as_deref(),
            &state,
        )?;
        let record = names.iter().find_map(|name| {
            state
                .records_named(state.entry_named(name))
                .find(|it| it.definition().is_workload())
        });
        record.cloned().ok_or_else(|| {
            Refusal::Usage(format!(
                "nothing is on record for {}: `container-manage status` lists the names",
                self.name
            ))
        })
    }

    fn flags(&self) -> Vec<String> {
        let has_terminal =
            !self.no_tty && std::io::stdin().is_terminal() && std::io::stdout().is_terminal();
        let mut flags = vec!["--interactive".to_owned(), format!("--tty={has_terminal}")];
        flags.extend(self.env.iter().map(|it| format!("--env={it}")));
        flags.extend(self.user.iter().map(|it| format!("--user={it}")));
        flags.extend(self.workdir.iter().map(|it| format!("--workdir={it}")));
        flags
    }
}
