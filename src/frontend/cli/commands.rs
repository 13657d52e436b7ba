//! The commands, as clap reads them.
//!
//! The doc comments on [`Cli`], on variants and on fields are the text of `--help`.

use std::path::PathBuf;
use std::time::Duration;

use chrono::{DateTime, Utc};
use clap::{ArgGroup, Args, Parser, Subcommand};

use super::interactive::InteractiveArgs;
use crate::compat::flavor::FlavorName;
use crate::execute::rollback::Order;
use crate::frontend::data::{DataArgs, SnapshotArgs};
use crate::frontend::options::{
    DaemonArgs, DefinitionArgs, ExpectArgs, MessageArgs, NodeArgs, OutputArgs, PullingArgs,
    RunArgs, SecretArgs, duration,
};
use crate::frontend::process::Refusal;
use crate::frontend::services::resolve;
use crate::host::real::Access;
use crate::pipeline::Subjects;
use crate::plan::rollback::ReturnTo;
use crate::render::graph::Format;
use crate::spec::options::Wait;
use crate::state::stacks::StackName;

/// Runs a Compose project, Quadlet files or definitions under Podman and systemd, and undoes a change that fails
#[derive(Parser, Debug)]
#[command(name = "container-manage", version)]
#[command(max_term_width = 120, args_override_self = true)]
pub struct Cli {
    #[command(subcommand)]
    pub command: Command,
    #[command(flatten)]
    pub node: NodeArgs,
    /// The file that has given some of the flags, if one has.
    #[arg(skip)]
    pub options_file: Option<PathBuf>,
}

/// What the program is asked to do.
#[derive(Subcommand, Debug)]
pub enum Command {
    /// Make the node match the definitions
    Apply(ApplyArgs),
    /// Fetch missing and newer images; nothing runs on a newer one until `apply --pull newer`
    Pull(PullArgs),
    /// Return services, a stack or the whole node to what they were; needs no files
    Rollback(RollbackArgs),
    /// List the node's generations, or show what one changed
    Generations(GenerationsArgs),
    /// Remove the images and log files that are no longer needed
    Prune(OutputArgs),
    /// Check the definitions; needs no Podman, systemd or root
    Validate(ValidateArgs),
    /// Print the podman command and the unit for each definition
    Show(ShowArgs),
    /// Write the definitions as Quadlet files, and list what does not carry over
    Export(ExportArgs),
    /// Print what waits for what
    Graph(GraphArgs),
    /// Show every managed container; exits with 1 for a problem, or else 3 for drift
    Status(StatusArgs),
    /// Run the healthchecks now; exits with 1 if one fails or a service is down
    Health(HealthArgs),
    /// Start services through their units and end a stop's hold, or run a scheduled job now
    Start(OperationArgs),
    /// Stop containers, and hold them against the daemon
    Stop {
        /// Keep them down through reboots and applies too, until `start`
        #[arg(long)]
        persist: bool,
        #[command(flatten)]
        operation: OperationArgs,
    },
    /// Restart services through their units
    Restart(OperationArgs),
    /// Remove containers with their units, and hold them against the daemon; volumes stay
    Remove(OperationArgs),
    /// Restore published ports after a firewall reload; nothing is restarted
    Reconnect(OperationArgs),
    /// Run a command in a service's container
    Exec(InteractiveArgs),
    /// Run a command in a passing container like a service's, without its ports
    Run(InteractiveArgs),
    /// List the snapshots of data and what was set aside, or restore or delete one
    Snapshots {
        #[command(flatten)]
        change: SnapshotArgs,
        #[command(flatten)]
        output: OutputArgs,
    },
    /// Print what services have logged, in their earlier and failed versions too
    Logs(LogArgs),
    /// Show what changed, when, why and by whom
    History(HistoryArgs),
    /// Keep the node matching the definitions
    Daemon(DaemonArgs),
    /// Stop the daemon from changing anything
    Pause,
    /// Let the daemon act again
    Resume,
    /// Install the units that order shutdown and keep /run/netns mounted
    InstallShutdownUnits {
        /// Whose unit names to use
        #[arg(long, default_value = "tripleo")]
        flavor: FlavorName,
        #[command(flatten)]
        output: OutputArgs,
    },
    /// Print a JSON Schema for definitions, for editors
    Schema,
    /// Print a shell's completions
    Completions {
        /// The shell
        shell: clap_complete::Shell,
    },
    /// Run as an Ansible module
    Module {
        /// The JSON file that Ansible wrote
        args_file: PathBuf,
    },
    /// Make a scheduled job's container again, as its unit does after a prune
    #[command(hide = true)]
    RestoreJob {
        name: String,
        #[command(flatten)]
        output: OutputArgs,
    },
    /// Give a service the config inputs that it was applied with, as its unit does after a failed run
    #[command(hide = true)]
    RestoreInputs {
        name: String,
        #[command(flatten)]
        output: OutputArgs,
    },
    /// Finish the work of the run that is under way, if that is killed
    #[command(hide = true)]
    Guard,
    /// Write the man pages or the generated parts of the manual
    #[command(hide = true)]
    Generate { what: Generated, dir: PathBuf },
}

impl Command {
    /// Puts containers in the place of the services that it names.
    pub fn resolve_services(&mut self, access: &Access) -> Result<(), Refusal> {
        match self {
            Self::Start(it)
            | Self::Restart(it)
            | Self::Remove(it)
            | Self::Reconnect(it)
            | Self::Stop { operation: it, .. } => resolve(&mut it.names, it.dir.as_deref(), access),
            Self::Logs(it) => resolve(&mut it.names, it.dir.as_deref(), access),
            Self::Rollback(it) => resolve(&mut it.names, it.stack.stack_dir.as_deref(), access),
            Self::Health(it) => resolve(&mut it.names, it.stack_dir.as_deref(), access),
            Self::History(it) => {
                let mut names = Vec::from_iter(it.name.clone());
                resolve(&mut names, it.stack.stack_dir.as_deref(), access)?;
                it.name = names.into_iter().next();
                Ok(())
            }
            _ => Ok(()),
        }
    }
}

/// What `generate` writes: the man pages, or the manual's references.
#[derive(Clone, Copy, Debug, clap::ValueEnum)]
pub enum Generated {
    Man,
    Docs,
}

/// The arguments of `apply`.
#[derive(Args, Debug)]
pub struct ApplyArgs {
    /// A Compose project, a directory of definitions or Quadlet files, or a tree of step_N directories
    pub dir: PathBuf,
    #[command(flatten)]
    pub output: OutputArgs,
    #[command(flatten)]
    pub definitions: DefinitionArgs,
    #[command(flatten)]
    pub run: RunArgs,
    #[command(flatten)]
    pub expect: ExpectArgs,
    #[command(flatten)]
    pub message: MessageArgs,
}

/// The arguments of `pull`.
#[derive(Args, Debug)]
pub struct PullArgs {
    /// A Compose project, a directory of definitions or Quadlet files, or a tree of step_N directories
    pub dir: PathBuf,
    #[command(flatten)]
    pub output: OutputArgs,
    #[command(flatten)]
    pub definitions: DefinitionArgs,
    #[command(flatten)]
    pub pulling: PullingArgs,
}

/// The arguments of `generations`.
#[derive(Args, Debug)]
pub struct GenerationsArgs {
    /// Only this generation
    pub number: Option<u32>,
    #[command(flatten)]
    pub stack: StackArgs,
    /// Print one JSON object
    #[arg(long)]
    pub json: bool,
}

/// The arguments of `validate`.
#[derive(Args, Debug)]
pub struct ValidateArgs {
    /// A Compose project, a directory of definitions or Quadlet files, or a tree of step_N directories
    pub dir: PathBuf,
    /// Make warnings errors
    #[arg(long)]
    pub strict: bool,
    /// Print one JSON object
    #[arg(long)]
    pub json: bool,
    #[command(flatten)]
    pub definitions: DefinitionArgs,
}

/// The arguments of `show`.
#[derive(Args, Debug)]
pub struct ShowArgs {
    /// A Compose project, a directory of definitions or Quadlet files, or a tree of step_N directories
    pub dir: PathBuf,
    /// Only these entries
    #[arg(value_name = "NAME")]
    pub names: Vec<String>,
    /// Print one JSON object
    #[arg(long)]
    pub json: bool,
    #[command(flatten)]
    pub secrets: SecretArgs,
    #[command(flatten)]
    pub definitions: DefinitionArgs,
}

/// The arguments of `export`.
#[derive(Args, Debug)]
pub struct ExportArgs {
    /// A Compose project, a directory of definitions or Quadlet files, or a tree of step_N directories
    pub dir: PathBuf,
    /// A directory that is new or empty
    pub out: PathBuf,
    /// Print one JSON object
    #[arg(long)]
    pub json: bool,
    #[command(flatten)]
    pub definitions: DefinitionArgs,
}

/// The arguments of `graph`.
#[derive(Args, Debug)]
pub struct GraphArgs {
    /// A Compose project, a directory of definitions or Quadlet files, or a tree of step_N directories
    pub dir: PathBuf,
    /// How to draw it
    #[arg(long, default_value = "text")]
    pub format: Format,
    #[command(flatten)]
    pub definitions: DefinitionArgs,
}

/// The arguments of `status`.
#[derive(Args, Debug)]
pub struct StatusArgs {
    /// Show only this stack, and compare it with its definitions
    pub dir: Option<PathBuf>,
    /// Print one JSON object
    #[arg(long)]
    pub json: bool,
    /// Also write Prometheus metrics to this file
    #[arg(long, value_name = "FILE")]
    pub metrics_file: Option<PathBuf>,
    #[command(flatten)]
    pub definitions: DefinitionArgs,
}

/// The arguments of `health`.
#[derive(Args, Debug)]
pub struct HealthArgs {
    /// Only these containers
    #[arg(value_name = "NAME")]
    pub names: Vec<String>,
    /// The stack that has the named services
    #[arg(long = "dir", value_name = "DIR", requires = "names")]
    stack_dir: Option<PathBuf>,
    /// Print one JSON object
    #[arg(long)]
    pub json: bool,
    #[command(flatten)]
    pub secrets: SecretArgs,
}

/// The arguments of `history`.
#[derive(Args, Debug)]
pub struct HistoryArgs {
    /// Only this entry
    pub name: Option<String>,
    #[command(flatten)]
    pub stack: StackArgs,
    /// How many of the latest changes to show
    #[arg(long, value_name = "N", default_value_t = 50)]
    pub limit: usize,
    /// Print one JSON object
    #[arg(long)]
    pub json: bool,
}

/// The arguments of `start`, `stop`, `restart`, `remove` and `reconnect`.
#[derive(Args, Debug)]
#[command(group = ArgGroup::new("subjects").required(true).multiple(true))]
pub struct OperationArgs {
    /// Managed containers
    #[arg(value_name = "NAME", group = "subjects")]
    names: Vec<String>,
    /// Everything that was applied from this directory, or the named services of that stack
    #[arg(long, group = "subjects")]
    dir: Option<PathBuf>,
    /// Everything that is managed
    #[arg(long, group = "subjects", conflicts_with_all = ["names", "dir"])]
    all: bool,
    #[command(flatten)]
    pub output: OutputArgs,
}

impl OperationArgs {
    /// What the command is about.
    pub fn subjects(&self) -> Subjects {
        if self.all {
            return Subjects::All;
        }
        match &self.dir {
            Some(dir) if self.names.is_empty() => Subjects::AppliedFrom(dir.clone()),
            _ => Subjects::Named(self.names.clone()),
        }
    }
}

/// The flags that keep a command to one stack.
#[derive(Args, Debug)]
pub struct StackArgs {
    /// Only what was applied from this directory, or from the stacks below it
    #[arg(long = "dir", value_name = "DIR")]
    stack_dir: Option<PathBuf>,
    /// Only the stack whose directory has this name, or the step with this config_id
    #[arg(long, value_name = "NAME", conflicts_with = "stack_dir")]
    stack: Option<String>,
}

impl StackArgs {
    /// What they name, if anything.
    pub fn name(&self) -> Option<StackName> {
        let by_dir = self.stack_dir.clone().map(StackName::Dir);
        by_dir.or(self.stack.clone().map(StackName::Word))
    }
}

/// The arguments of `rollback`.
#[derive(Args, Debug)]
pub struct RollbackArgs {
    /// Only these, each to its previous revision
    #[arg(value_name = "NAME")]
    names: Vec<String>,
    /// The generation to return to [default: the last good release]
    #[arg(long, value_name = "N", conflicts_with = "names")]
    to: Option<u32>,
    #[command(flatten)]
    stack: StackArgs,
    /// Also return the entries that say `rollback: false`
    #[arg(long)]
    force: bool,
    #[command(flatten)]
    data: DataArgs,
    /// Carry on after a failure
    #[arg(long)]
    keep_going: bool,
    /// What a returned container must reach [default: as its step was last applied]
    #[arg(long)]
    wait: Option<Wait>,
    /// How long a returned container must stay up [default: as its step was last applied]
    #[arg(long, value_name = "TIME", value_parser = duration)]
    settle: Option<Duration>,
    /// How long it is watched after that [default: as its step was last applied]
    #[arg(long, value_name = "TIME", value_parser = duration)]
    probation: Option<Duration>,
    #[command(flatten)]
    pub message: MessageArgs,
    #[command(flatten)]
    pub output: OutputArgs,
}

impl RollbackArgs {
    /// What they ask for.
    pub fn order(&self) -> Order {
        let mut goal = self.to.map_or(ReturnTo::Previous, ReturnTo::Generation);
        if !self.names.is_empty() {
            goal = ReturnTo::Entries(self.names.clone());
        }
        Order {
            goal,
            stacks: self.stack.name(),
            force: self.force,
            data: self.data.choice(),
            keep_going: self.keep_going,
            wait: self.wait,
            settle: self.settle,
            probation: self.probation,
        }
    }
}

/// The arguments of `logs`.
#[derive(Args, Debug)]
pub struct LogArgs {
    /// Managed containers; with several, each line begins with its name
    #[arg(value_name = "NAME", required_unless_present = "dir")]
    pub names: Vec<String>,
    /// Everything that was applied from this directory, or the named services of that stack
    #[arg(long)]
    pub dir: Option<PathBuf>,
    /// Go on for as long as it runs
    #[arg(short, long)]
    pub follow: bool,
    /// Only what came within a time such as 10m, or after a moment such as 2026-01-31T03:00:00Z
    #[arg(long, value_name = "TIME", value_parser = moment)]
    pub since: Option<DateTime<Utc>>,
    /// Only the last lines
    #[arg(long, value_name = "N")]
    pub tail: Option<u32>,
    #[command(flatten)]
    pub secrets: SecretArgs,
}

fn moment(text: &str) -> Result<DateTime<Utc>, &'static str> {
    if let Ok(ago) = duration(text) {
        return Ok(Utc::now() - ago);
    }
    text.parse()
        .map_err(|_| "write a time such as 10m, or a moment such as 2026-01-31T03:00:00Z")
}
