//! `exec` and `run`, which hand the terminal to Podman.

use std::fs::Permissions;
use std::io::IsTerminal;
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;
use std::process::ExitCode;
use std::rc::Rc;

use clap::{ArgAction, Args};

use super::queries::revisions_on_an_empty_node;
use crate::frontend::process::Refusal;
use crate::frontend::services::entries_named;
use crate::host::Error;
use crate::host::real::{self, Access};
use crate::input::{self, Selection};
use crate::plan::driver;
use crate::spec::revision::{Revision, Variables};
use crate::state::stacks::applied_from;
use crate::state::{State, directory};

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
    /// Compose's other switches, which say what holds here in any case.
    #[arg(long = "rm", short = 'i', short_alias = 't', aliases = ["no-deps", "interactive"], hide = true, action = ArgAction::Count)]
    _habits: u8,
    /// With `run`, this program in place of the image's entrypoint
    #[arg(long, value_name = "PROGRAM")]
    entrypoint: Option<String>,
    /// A service or a container; of several replicas, the first
    name: String,
    /// The program and its arguments
    #[arg(trailing_var_arg = true, allow_hyphen_values = true)]
    command: Vec<String>,
}

impl InteractiveArgs {
    /// Runs the command in the entry's container.
    pub async fn exec(&self, access: &Access) -> Result<ExitCode, Refusal> {
        let revision = self.revision(access).await?;
        let Some(name) = revision
            .definition
            .container_name()
            .filter(|_| !self.command.is_empty())
        else {
            return Err("`exec` needs a container and a command, as in `exec db sh`"
                .to_owned()
                .into());
        };
        let words = [
            vec!["exec".to_owned()],
            self.flags(),
            vec![name.clone()],
            self.command.clone(),
        ]
        .concat();
        Ok(real::run_attached(access, &words, &Variables::new())
            .await?
            .into())
    }

    /// Runs the command in a passing container like the entry's.
    pub async fn run(&self, access: &Access) -> Result<ExitCode, Refusal> {
        let revision = self.revision(access).await?;
        let like = driver::of(&revision.definition)
            .one_off(&revision)
            .ok_or_else(|| format!("{} has no container to copy", self.name))?;
        let mut words = [
            vec!["run".to_owned(), "--rm".to_owned()],
            like.flags,
            self.flags(),
        ]
        .concat();

        // The directory keeps other users out, so its files can be open to whichever user the container has.
        let place = &access.realm.run_dir;
        let failed = |cause| Error::io("write in", place.as_ref(), cause);
        let dir = tempfile::Builder::new()
            .permissions(Permissions::from_mode(0o700))
            .tempdir_in(place)
            .map_err(failed)?;
        for (number, (target, content)) in like.files.iter().enumerate() {
            let path = dir.path().join(number.to_string());
            std::fs::write(&path, &content.0)
                .and_then(|()| std::fs::set_permissions(&path, Permissions::from_mode(0o555)))
                .map_err(failed)?;
            words.push(format!(
                "--volume={}:{}:ro,Z",
                path.display(),
                target.display()
            ));
        }
        words.extend(
            self.entrypoint
                .iter()
                .map(|it| format!("--entrypoint={it}")),
        );
        words.push(like.image);
        let has_own_command = !self.command.is_empty() || self.entrypoint.is_some();
        words.extend(if has_own_command {
            self.command.clone()
        } else {
            like.command
        });
        Ok(real::run_attached(access, &words, &like.environment)
            .await?
            .into())
    }

    /// The entry as it was applied.
    async fn revision(&self, access: &Access) -> Result<Rc<Revision>, Refusal> {
        real::require_rights(&access.realm)?;
        let state = directory::load(real::open_store(access).as_ref())?;
        let names = entries_named(
            std::slice::from_ref(&self.name),
            self.stack_dir.as_deref(),
            &state,
        );
        let mut records = names
            .iter()
            .flatten()
            .flat_map(|name| state.records_named(state.entry_named(name)));
        if let Some(record) = records.find(|it| it.definition().is_workload()) {
            return Ok(Rc::clone(&record.revision));
        }
        match &self.dormant(access, &state).await[..] {
            [only] => Ok(Rc::clone(only)),
            [] => Err(names.err().unwrap_or_else(|| {
                format!(
                    "nothing is on record for {}: `container-manage status` lists the names",
                    self.name
                )
                .into()
            })),
            _ => Err(format!(
                "several projects have a service called {}: pass --dir",
                self.name
            )
            .into()),
        }
    }

    /// The services of this name that only another profile runs, as tools for backups often are.
    async fn dormant(&self, access: &Access, state: &State) -> Vec<Rc<Revision>> {
        let steps = self
            .stack_dir
            .as_deref()
            .map_or(Vec::from_iter(&state.steps), |dir| {
                applied_from(dir, &state.steps)
            });
        let mut found = Vec::new();
        for applied in steps.into_iter().filter(|it| it.reading.project.is_some()) {
            let mut selection = Selection::again(
                applied.given_dir(),
                &applied.reading,
                &applied.options,
                &access.realm,
            );
            selection.project.profiles.insert("*".to_owned());
            for step in Some(input::load(&selection))
                .filter(|it| it.is_valid())
                .into_iter()
                .flat_map(|it| it.steps)
            {
                if let Some(first) = step
                    .definitions
                    .iter()
                    .find(|it| it.service.as_ref().is_some_and(|it| it.name == self.name))
                {
                    found.extend(
                        revisions_on_an_empty_node(
                            &step,
                            std::slice::from_ref(&first.name),
                            &access.realm,
                        )
                        .await,
                    );
                }
            }
        }
        found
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
