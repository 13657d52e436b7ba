//! The flags that several commands share. The Ansible module takes its arguments from these too.
//!
//! A field's doc comment is its text in `--help` and in docs/reference/flags.md.

use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::time::Duration;

use clap::builder::{FalseyValueParser, OsStringValueParser, TypedValueParser};
use clap::{Args, value_parser};

use super::project::ProjectArgs;
use crate::compat::config_hash::EdpmRelease;
use crate::compat::flavor::FlavorName;
use crate::execute::Author;
use crate::host;
use crate::host::real::{self, Access};
use crate::input::{Override, Selection};
use crate::pipeline::FileWork;
use crate::pipeline::supervise::DaemonMode;
use crate::spec::gate::PROBATION;
use crate::spec::options::{
    OnNewImage, OnOtherConfigId, OnRestartNever, OnTimeout, Options, PullPolicy, Rerun, Strategy,
    Wait,
};
use crate::spec::realm::Realm;
use crate::spec::secrets::Secrets;
use crate::spec::values::{Calendar, Scalar, Size, Span};

/// Parses a flag's duration as a definition's is parsed. Zero is allowed, and no word is.
pub fn duration(text: &str) -> Result<Duration, &'static str> {
    Span::read(text).map(|span| span.0).ok_or(Span::REMEDY)
}

/// Parses the duration of a flag for which zero has no meaning.
pub fn positive_duration(text: &str) -> Result<Duration, &'static str> {
    let duration = duration(text)?;
    if duration.is_zero() {
        return Err("it must be more than zero");
    }
    Ok(duration)
}

const PROBATION_VARIABLE: &str = "CONTAINER_MANAGE_PROBATION";

/// The probation that the environment asks for, if it does. It is no flag's value, because a file
/// of options and `--compat` both overrule it.
pub fn probation_from_environment() -> Result<Option<Duration>, String> {
    let text = std::env::var(PROBATION_VARIABLE).unwrap_or_default();
    let given = (!text.is_empty()).then(|| duration(&text)).transpose();
    given.map_err(|remedy| format!("{PROBATION_VARIABLE} is no time: {remedy}"))
}

/// The default of `--probation`. A front end has refused a bad variable by now.
pub fn usual_probation() -> Duration {
    probation_from_environment()
        .ok()
        .flatten()
        .unwrap_or(PROBATION)
}

fn config_id(text: &str) -> Result<String, &'static str> {
    if text.trim().is_empty() || text.contains(char::is_control) {
        return Err("write a name on one line, such as tripleo_step1");
    }
    Ok(text.to_owned())
}

fn log_size(text: &str) -> Result<i64, &'static str> {
    let bytes = Size::read_decimal(text).map(|size| size.0);
    bytes
        .filter(|bytes| *bytes >= 10_000)
        .ok_or("write a size of 10k or more, such as 100m")
}

fn calendar(text: &str) -> Result<String, &'static str> {
    Calendar::read(text).map(|it| it.0).ok_or(Calendar::REMEDY)
}

fn message(text: &str) -> Result<String, &'static str> {
    if text.chars().count() > 500 {
        return Err("write at most 500 characters");
    }
    Ok(text.trim().to_owned())
}

fn plan_id(text: &str) -> Result<String, &'static str> {
    let id = text.trim().to_ascii_lowercase();
    if id.len() != 16 || !id.bytes().all(|byte| byte.is_ascii_hexdigit()) {
        return Err("write the 16 characters that --check printed as the plan's ID");
    }
    Ok(id)
}

fn absolute(text: &str) -> std::io::Result<PathBuf> {
    std::path::absolute(text)
}

/// The flags that every command takes.
#[derive(Args, Clone, Debug)]
#[command(next_help_heading = "Node")]
pub struct NodeArgs {
    /// Log each decision and each call
    #[arg(short, long, global = true)]
    pub verbose: bool,
    /// Manage your own containers, with your own Podman, systemd and XDG directories
    #[arg(
        long,
        global = true,
        env = "CONTAINER_MANAGE_ROOTLESS",
        hide_env_values = true
    )]
    #[arg(value_parser = FalseyValueParser::new())]
    rootless: bool,
    /// Podman's API socket [default: /run/podman/podman.sock, or the user's]
    #[arg(long, global = true, value_name = "PATH")]
    podman_socket: Option<PathBuf>,
    /// Where results, holds and notifications are kept [default: /var/lib/container-manage, or
    /// ~/.local/state/container-manage]
    #[arg(long, global = true, value_name = "DIR")]
    state_dir: Option<PathBuf>,
    /// How long Podman or systemd may take to answer one call
    #[arg(long, global = true, value_name = "TIME", default_value = "60s")]
    #[arg(value_parser = positive_duration)]
    call_timeout: Duration,
    /// How long one attempt at a pull may take
    #[arg(long, global = true, value_name = "TIME", default_value = "30m")]
    #[arg(value_parser = positive_duration)]
    pull_timeout: Duration,
    /// Whose containers are meant, once `find_realm` has looked.
    #[arg(skip)]
    pub realm: Rc<Realm>,
}

impl NodeArgs {
    /// Looks up the user, if `--rootless` asks for one. It must come before any other use of the
    /// flags.
    pub fn find_realm(&mut self) -> host::Result<()> {
        if self.rootless && !self.realm.is_rootless() {
            self.realm = Rc::new(Realm::of(real::current_user()?));
        }
        Ok(())
    }

    /// Where Podman and the state are, and how long to wait for them.
    pub fn access(&self) -> Access {
        let podman_socket = self.podman_socket.clone();
        let state_dir = self.state_dir.clone();
        Access {
            realm: Rc::clone(&self.realm),
            podman_socket: podman_socket
                .unwrap_or_else(|| PathBuf::from(&self.realm.podman_socket)),
            state_dir: state_dir.unwrap_or_else(|| PathBuf::from(&self.realm.state_dir)),
            call_timeout: self.call_timeout,
            pull_timeout: self.pull_timeout,
            is_sandboxed: false,
        }
    }
}

/// The flags that choose definitions and say what containers they make.
#[derive(Args, Clone, Debug, Default)]
#[command(next_help_heading = "Definitions")]
pub struct DefinitionArgs {
    /// The step's name on the node [default: FLAVOR_stepN for a directory named step_N, else
    /// FLAVOR; for the plain flavor, the directory's name stands for FLAVOR]
    #[arg(long, value_name = "ID", value_parser = config_id)]
    pub config_id: Option<String>,
    /// Take only the files that match; the others' containers are kept
    #[arg(long, value_name = "GLOB")]
    pub pattern: Vec<glob::Pattern>,
    /// Of those, take only the entries with these names
    #[arg(long, value_name = "NAME")]
    pub only: Vec<String>,
    /// Replace one key without editing the file; NAME.environment.VARIABLE=VALUE sets one variable
    #[arg(long = "override", value_name = "NAME.KEY=VALUE")]
    overrides: Vec<String>,
    /// A JSON or YAML file of {NAME: {KEY: VALUE}}
    #[arg(long = "overrides", value_name = "FILE")]
    override_file: Option<PathBuf>,
    /// Whose labels, unit names and logs to use; with this, the flags that last applied the
    /// directory are forgotten [default: as last applied, or else tripleo; for Quadlet
    /// files, plain]
    #[arg(long)]
    pub flavor: Option<FlavorName>,
    /// Apply the Quadlet files of a directory whose JSON or YAML looks like definitions
    #[arg(long)]
    pub quadlet: bool,
    #[command(flatten)]
    pub project: ProjectArgs,
    /// Take the defaults that deployments made for the Ansible role rely on
    #[arg(long)]
    pub compat: bool,
    /// Replace a container when its mounted configuration changes
    #[arg(long)]
    config_hash: bool,
    /// Which release of the edpm role to follow, in that hash and in --legacy-labels [default: any]
    #[arg(long, value_name = "RELEASE")]
    pub edpm_release: Option<EdpmRelease>,
    /// Label new containers as the Ansible role does, passwords included, so that it keeps them
    #[arg(long)]
    pub legacy_labels: bool,
    /// Give containers no healthcheck, and keep legacy healthcheck timers
    #[arg(long)]
    pub healthcheck_disabled: bool,
    /// Keep legacy healthcheck timers
    #[arg(long)]
    keep_legacy_timers: bool,
    /// Where containers' log files go [default: /var/log/containers/stdouts, or
    /// ~/.local/state/log/containers/stdouts]
    #[arg(long, value_name = "DIR", value_parser = absolute)]
    pub log_path: Option<PathBuf>,
    /// The size at which a log file starts anew, such as 100m, unless its definition gives one
    #[arg(long, value_name = "SIZE", value_parser = log_size)]
    pub log_max_size: Option<i64>,
    /// Whether an entry with `after` also waits for every lower order [default: linear]
    #[arg(long)]
    strategy: Option<Strategy>,
    /// Exit codes that count as a job's success; with this, detached jobs are awaited too
    #[arg(long, value_name = "CODES", value_delimiter = ',')]
    valid_exit_code: Vec<u8>,
}

/// The flags that say how a run goes about its changes.
#[derive(Args, Clone, Debug, Default)]
#[command(next_help_heading = "Applying")]
pub struct RunArgs {
    /// How many entries run at once [default: the CPU count, 2 to 8]
    #[arg(long, value_name = "N", value_parser = value_parser!(u16).range(1..))]
    concurrency: Option<u16>,
    /// Carry on after a failure
    #[arg(long)]
    pub keep_going: bool,
    /// Run queued handlers even after a failure
    #[arg(long)]
    force_handlers: bool,
    /// Keep containers whose files are gone
    #[arg(long)]
    pub no_clean_orphans: bool,
    /// Let an empty directory remove all of its step's containers
    #[arg(long)]
    allow_empty: bool,
    /// Replace a container that holds a wanted name and is managed by something else
    #[arg(long)]
    take_over: bool,
    /// Which converged work runs again [default: none; with --compat: all]
    #[arg(long)]
    pub rerun: Option<Rerun>,
    /// What a new container must reach; auto is healthy if the old one was [default: auto; with
    /// --compat: running]
    #[arg(long)]
    pub wait: Option<Wait>,
    /// How long a new container must stay up before later entries go on [default: 250ms for a replacement, else 1s; with --compat: 1s]
    #[arg(long, value_name = "TIME", value_parser = duration)]
    pub settle: Option<Duration>,
    /// How long a replacement is watched after that, and undone if it fails [default: CONTAINER_MANAGE_PROBATION, or else 10s; with --compat: 0]
    #[arg(long, value_name = "TIME", value_parser = duration)]
    pub probation: Option<Duration>,
    /// Bring the old container back when its replacement fails, also with --compat
    #[arg(long, overrides_with = "no_rollback")]
    pub rollback: bool,
    /// Leave a failed replacement in place
    #[arg(long)]
    pub no_rollback: bool,
    /// When a tag has come to mean another image [default: replace; with --compat: report]
    #[arg(long, value_name = "WHAT")]
    pub on_new_image: Option<OnNewImage>,
    /// When another config_id holds a wanted name [default: conflict; with --compat: replace]
    #[arg(long, value_name = "WHAT")]
    on_other_config_id: Option<OnOtherConfigId>,
    /// When a job or an exec outlasts its timeout [default: fail; with --compat: warn]
    #[arg(long, value_name = "WHAT")]
    pub on_timeout: Option<OnTimeout>,
    /// When a job has a `restart` key, such as `restart: never` [default: run; with --compat and
    /// --flavor edpm: create]
    #[arg(long, value_name = "WHAT")]
    pub on_restart_never: Option<OnRestartNever>,
    /// How long to wait for a job; it is never killed for this; 0 means no limit, or no wait with
    /// --on-timeout warn [default: 10m]
    #[arg(long, value_name = "TIME", value_parser = duration)]
    job_timeout: Option<Duration>,
    /// How long to wait for an exec; 0 means no limit [default: 10m]
    #[arg(long, value_name = "TIME", value_parser = duration)]
    exec_timeout: Option<Duration>,
    /// How often a failed entry is tried again, unless it says otherwise [default: 0]
    #[arg(long, value_name = "N")]
    retries: Option<u32>,
    /// The pause before each retry [default: 30s]
    #[arg(long, value_name = "TIME", value_parser = duration)]
    retry_sleep: Option<Duration>,
    /// How often a failed pull is tried again [default: 3]
    #[arg(long, value_name = "N")]
    pull_retries: Option<u32>,
    /// Which images to fetch; newer takes what `pull` staged, or else asks the registry, which the
    /// daemon never does [default: missing]
    #[arg(long, value_name = "WHICH")]
    pull: Option<PullPolicy>,
    /// If anything fails, undo all that the run has changed; the daemon does not
    #[arg(long, conflicts_with = "no_rollback")]
    atomic: bool,
    /// How many generations to keep for each stack [default: 10]
    #[arg(long, value_name = "N", value_parser = value_parser!(u16).range(2..=1000))]
    keep_generations: Option<u16>,
    /// A command to run for each event, such as a rollback, with JSON on its standard input; give it whole, or repeat this for each word
    #[arg(long, value_name = "COMMAND", allow_hyphen_values = true)]
    pub alert: Vec<String>,
    /// When the daemon asks the registry for newer images, and applies them, such as daily or 03:00
    #[arg(long, value_name = "CALENDAR", value_parser = calendar)]
    pub follow: Option<String>,
    /// How long this node must have known a newer image before the daemon takes it [default: 0]
    #[arg(long, value_name = "TIME", value_parser = duration)]
    pub min_age: Option<Duration>,
}

impl RunArgs {
    /// The words of `--alert`. One value alone is split as a shell would split it.
    pub fn alert_command(&self) -> Result<Vec<String>, String> {
        match &self.alert[..] {
            [whole] => shlex::split(whole).ok_or_else(|| {
                "`alert` has a quote that is not closed: close it, or give a list of words"
                    .to_owned()
            }),
            words => Ok(words.to_vec()),
        }
    }
}

/// The flags of `pull`, which are some of those of `apply`.
#[derive(Args, Clone, Debug)]
#[command(next_help_heading = "Applying")]
pub struct PullingArgs {
    /// How many entries run at once [default: the CPU count, 2 to 8]
    #[arg(long, value_name = "N", value_parser = value_parser!(u16).range(1..))]
    concurrency: Option<u16>,
    /// How often a failed pull is tried again [default: 3]
    #[arg(long, value_name = "N")]
    pull_retries: Option<u32>,
}

impl From<PullingArgs> for RunArgs {
    fn from(arguments: PullingArgs) -> Self {
        Self {
            concurrency: arguments.concurrency,
            pull_retries: arguments.pull_retries,
            ..Self::default()
        }
    }
}

/// The flag of every command that can record a generation.
#[derive(Args, Clone, Debug, Default)]
#[command(next_help_heading = "Applying")]
pub struct MessageArgs {
    /// Why this is done, for `history` and `generations`
    #[arg(short, long, value_name = "TEXT", value_parser = message)]
    message: Option<String>,
}

impl MessageArgs {
    /// Whoever runs this process, and what they have said. Under `sudo` that is its caller.
    pub fn author(&self) -> Author {
        let mut names = ["SUDO_USER", "USER", "LOGNAME"]
            .into_iter()
            .filter_map(|variable| std::env::var(variable).ok());
        Author {
            user: names
                .find(|name| !name.is_empty())
                .map(|name| format!("{name:.64}")),
            message: self.message.clone(),
        }
    }
}

/// The flag that ties an `apply` to a check.
#[derive(Args, Clone, Debug, Default)]
#[command(next_help_heading = "Applying")]
pub struct ExpectArgs {
    /// Change nothing unless the plan is the one for which --check printed this ID
    #[arg(long, value_name = "ID", value_parser = plan_id)]
    pub expect: Option<String>,
}

impl ExpectArgs {
    /// The work of an `apply`.
    pub fn work(&self) -> FileWork {
        FileWork::Apply {
            expected_plan: self.expect.clone(),
        }
    }
}

impl DefinitionArgs {
    /// Whether the flags say how to read the directory, so that nothing is taken from the past.
    pub fn names_flavor(&self) -> bool {
        self.flavor.is_some() || self.compat
    }

    /// Whether the flags pick some of the files.
    pub fn is_picking(&self) -> bool {
        !self.pattern.is_empty() || !self.only.is_empty()
    }

    /// What to read from `dir`, and how to apply it. It fails if an override is malformed.
    pub fn selection(
        &self,
        dir: PathBuf,
        run: &RunArgs,
        realm: &Rc<Realm>,
    ) -> Result<Selection, String> {
        // Overrides are parsed here and not by clap, whose errors would quote their values.
        let overrides = self
            .overrides
            .iter()
            .map(|text| Override::parse(text))
            .collect::<Result<_, _>>()?;
        Ok(Selection {
            dir,
            config_id: self.config_id.clone(),
            patterns: self.pattern.clone(),
            only: self.only.clone(),
            overrides,
            override_file: self.override_file.clone(),
            prefers_quadlet: self.quadlet,
            compat: self.compat,
            options: Options {
                alert: run.alert_command()?,
                ..self.options(run, realm)
            },
            realm: Rc::clone(realm),
            ..Selection::default()
        })
    }

    /// The flags that were given, over the defaults that `--compat` chooses.
    fn options(&self, run: &RunArgs, realm: &Realm) -> Options {
        let flavor = self.flavor.unwrap_or_default();
        let base = if self.compat {
            Options::compat(flavor)
        } else {
            Options::default()
        };
        let log_path = self.log_path.clone();
        Options {
            flavor,
            concurrency: run.concurrency.map_or(base.concurrency, usize::from),
            strategy: self.strategy.unwrap_or(base.strategy),
            keep_going: run.keep_going,
            force_handlers: run.force_handlers,
            clean_orphans: !run.no_clean_orphans,
            allow_empty: run.allow_empty,
            take_over: run.take_over,
            config_hash: self.config_hash,
            legacy_labels: self.legacy_labels,
            healthcheck_disabled: self.healthcheck_disabled,
            keep_legacy_timers: self.keep_legacy_timers,
            edpm_release: self.edpm_release.unwrap_or(base.edpm_release),
            log_path: log_path.unwrap_or_else(|| PathBuf::from(&realm.log_dir)),
            log_max_size: self.log_max_size,
            rerun: run.rerun.unwrap_or(base.rerun),
            wait: run.wait.unwrap_or(base.wait),
            settle: run.settle.or(base.settle),
            probation: run.probation.unwrap_or(if self.compat {
                base.probation
            } else {
                usual_probation()
            }),
            rollback: run.rollback || run.atomic || (base.rollback && !run.no_rollback),
            on_new_image: run.on_new_image.unwrap_or(base.on_new_image),
            on_other_config_id: run.on_other_config_id.unwrap_or(base.on_other_config_id),
            on_timeout: run.on_timeout.unwrap_or(base.on_timeout),
            on_restart_never: run.on_restart_never.unwrap_or(base.on_restart_never),
            valid_exit_codes: self.valid_exit_code.clone(),
            retries: run.retries.unwrap_or(base.retries),
            retry_sleep: run.retry_sleep.unwrap_or(base.retry_sleep),
            job_timeout: run.job_timeout.unwrap_or(base.job_timeout),
            exec_timeout: run.exec_timeout.unwrap_or(base.exec_timeout),
            pull_retries: run.pull_retries.unwrap_or(base.pull_retries),
            pull: run.pull.unwrap_or(base.pull),
            atomic: run.atomic,
            keep_generations: run
                .keep_generations
                .map_or(base.keep_generations, usize::from),
            alert: Vec::new(),
            follow: run.follow.clone(),
            min_age: run.min_age.unwrap_or_default(),
        }
    }
}

/// The flag of every command that could print an environment value.
#[derive(Args, Clone, Copy, Debug, Default)]
#[command(next_help_heading = "Output")]
pub struct SecretArgs {
    /// Show environment values, and the content of `files`
    #[arg(long)]
    show_secrets: bool,
}

impl SecretArgs {
    /// Whether environment values may be shown.
    pub fn secrets(self) -> Secrets {
        if self.show_secrets {
            Secrets::Shown
        } else {
            Secrets::Hidden
        }
    }
}

/// The flags of the commands that change the node and report on it.
#[derive(Args, Clone, Copy, Debug, Default)]
#[command(next_help_heading = "Output")]
pub struct OutputArgs {
    /// Change nothing; list each action, its reason and its commands
    #[arg(long, visible_alias = "dry-run")]
    pub check: bool,
    /// Show each change as a before and an after
    #[arg(long)]
    pub diff: bool,
    /// Print one JSON object
    #[arg(long)]
    pub json: bool,
    /// Exit with 3 if something changed, or would
    #[arg(long)]
    pub detailed_exitcode: bool,
    #[command(flatten)]
    pub secrets: SecretArgs,
}

/// The arguments of `daemon`.
#[derive(Args, Debug)]
pub struct DaemonArgs {
    /// One step, or a tree of step_N directories [default: every stack on the node, as each was applied]
    #[arg(value_parser = OsStringValueParser::new().map(PathBuf::from))]
    dir: Option<PathBuf>,
    /// What to do about a difference [default: converge, but heal for a step that a playbook last
    /// applied]
    #[arg(long)]
    pub mode: Option<DaemonMode>,
    /// How often to look when nothing has happened
    #[arg(long, value_name = "TIME", default_value = "60s", value_parser = positive_duration)]
    pub interval: Duration,
    /// Write Prometheus metrics to this file after each pass
    #[arg(long, value_name = "FILE")]
    pub metrics_file: Option<PathBuf>,
    #[command(flatten)]
    pub definitions: DefinitionArgs,
    #[command(flatten)]
    pub run: RunArgs,
}

impl DaemonArgs {
    /// The one directory to serve, if there is one. A unit passes an empty word for none.
    pub fn dir(&self) -> Option<&Path> {
        self.dir
            .as_deref()
            .filter(|dir| !dir.as_os_str().is_empty())
    }
}

/// clap's message on one line, without its usage lines.
pub fn first_paragraph(error: &clap::Error) -> String {
    let text = error.to_string();
    let paragraph = text.split("\n\n").next().unwrap_or_default();
    let words: Vec<&str> = paragraph
        .trim_start_matches("error: ")
        .split_whitespace()
        .collect();
    words.join(" ")
}
