//! The command line.

pub mod commands;
mod generate;
pub mod options;
mod queries;

use std::process::ExitCode;

use clap::{CommandFactory, Parser};
use commands::{Cli, Command, OperationArgs};
use options::{NodeArgs, OutputArgs, RunArgs};

use super::process::{self, BAD_INPUT, CHANGED, FAILED};
use super::{ansible, daemon};
use crate::input::diagnostic::Diagnostic;
use crate::model::record::FrontEnd;
use crate::model::report::Report;
use crate::pipeline::Request;
use crate::plan::describe::View;
use crate::plan::operation::Operation;
use crate::render::{Audience, Progress, eprint, json, print, reference, text};

/// Why a command ended before it had a report.
pub enum Refusal {
    Usage(String),
    Input(Vec<Diagnostic>),
    Node(crate::host::Error),
}

impl From<String> for Refusal {
    fn from(message: String) -> Self {
        Self::Usage(message)
    }
}

impl From<crate::host::Error> for Refusal {
    fn from(error: crate::host::Error) -> Self {
        Self::Node(error)
    }
}

type Outcome = Result<ExitCode, Refusal>;

pub fn main() -> ExitCode {
    let wants_json = std::env::args_os().any(|argument| argument == "--json");
    let cli = match Cli::try_parse() {
        Ok(cli) => cli,
        Err(error) if error.use_stderr() && wants_json => {
            return refuse(Refusal::Usage(first_paragraph(&error)), true);
        }
        Err(error) => error.exit(),
    };
    process::start_logging(cli.node.verbose, matches!(cli.command, Command::Daemon(_)));
    process::block_on(async {
        run(cli)
            .await
            .unwrap_or_else(|refusal| refuse(refusal, wants_json))
    })
}

/// clap's message without its usage lines.
pub fn first_paragraph(error: &clap::Error) -> String {
    let text = error.to_string();
    text.split("\n\n")
        .next()
        .unwrap_or_default()
        .trim_start_matches("error: ")
        .split_whitespace()
        .collect::<Vec<_>>()
        .join(" ")
}

fn refuse(refusal: Refusal, as_json: bool) -> ExitCode {
    let (report, code) = match refusal {
        Refusal::Usage(message) => (
            Report {
                errors: vec![message],
                ..Report::default()
            },
            BAD_INPUT,
        ),
        Refusal::Input(diagnostics) => (
            Report {
                diagnostics,
                ..Report::default()
            },
            BAD_INPUT,
        ),
        Refusal::Node(error) => (
            Report {
                errors: vec![error.message],
                ..Report::default()
            },
            FAILED,
        ),
    };
    if as_json {
        print(&json::line(&json::report(&report)))
    } else {
        eprint(&text::problems(&report))
    }
    code.into()
}

fn request(node: &NodeArgs, output: OutputArgs) -> Request {
    Request {
        access: node.access(),
        front_end: FrontEnd::Cli,
        check: output.check,
        view: View {
            diff: output.diff,
            secrets: output.secrets.secrets(),
        },
        progress: Progress::new(if output.json {
            Audience::Program
        } else {
            Audience::Person
        }),
        // A check has nothing to finish, so a signal may simply end it.
        interrupt: if output.check {
            Default::default()
        } else {
            process::interrupt_on_any_signal()
        },
    }
}

async fn reported(
    node: &NodeArgs,
    output: OutputArgs,
    work: impl AsyncFnOnce(&Request) -> Report,
) -> Outcome {
    let request = request(node, output);
    let report = work(&request).await;
    request.progress.finish();
    if output.json {
        print(&json::line(&json::report(&report)));
    } else {
        eprint(&text::problems(&report));
        print(&text::last_line(&report));
    }
    Ok(ExitCode::from(
        match (report.has_bad_input(), report.failed()) {
            (true, _) => BAD_INPUT,
            (_, true) => FAILED,
            _ if output.detailed_exitcode && report.changed() => CHANGED,
            _ => 0,
        },
    ))
}

async fn run(Cli { command, node }: Cli) -> Outcome {
    let operate = async |operation, OperationArgs { names, output }| {
        reported(&node, output, async |request| {
            request.operate(operation, &names).await
        })
        .await
    };
    let done = |text: &str| {
        print(text);
        Ok(ExitCode::SUCCESS)
    };
    let no_run = RunArgs::default();
    match command {
        Command::Apply {
            dir,
            output,
            definitions,
            run,
        } => {
            let selection = definitions.selection(dir, &run)?;
            reported(&node, output, async |request| {
                request.converge(&selection).await
            })
            .await
        }
        Command::Validate {
            dir,
            strict,
            json,
            definitions,
        } => queries::validate(&definitions.selection(dir, &no_run)?, strict, json),
        Command::Show {
            dir,
            names,
            json,
            secrets,
            definitions,
        } => queries::show(
            &definitions.selection(dir, &no_run)?,
            &names,
            json,
            secrets.secrets(),
        ),
        Command::Graph {
            dir,
            format,
            definitions,
        } => queries::graph(&definitions.selection(dir, &no_run)?, format),
        Command::Status {
            dir,
            json,
            metrics_file,
            definitions,
        } => {
            let selection = dir
                .map(|dir| definitions.selection(dir, &no_run))
                .transpose()?;
            queries::status(
                &node.access(),
                selection.as_ref(),
                json,
                metrics_file.as_deref(),
            )
            .await
        }
        Command::Health {
            names,
            json,
            secrets,
        } => queries::health(&node.access(), &names, json, secrets.secrets()).await,
        Command::History { name, limit, json } => {
            queries::history(&node.access(), name.as_deref(), limit, json)
        }
        Command::Start(arguments) => operate(Operation::Start, arguments).await,
        Command::Stop(arguments) => operate(Operation::Stop, arguments).await,
        Command::Restart(arguments) => operate(Operation::Restart, arguments).await,
        Command::Remove(arguments) => operate(Operation::Remove, arguments).await,
        Command::InstallShutdownUnits { flavor, output } => {
            reported(&node, output, async |request| {
                request.install_shutdown_units(flavor.table()).await
            })
            .await
        }
        Command::Daemon(arguments) => daemon::run(node.access(), arguments).await,
        Command::Pause | Command::Resume => {
            let paused = matches!(command, Command::Pause);
            request(&node, OutputArgs::default())
                .set_paused(paused)
                .await?;
            done(if paused {
                "The daemon changes nothing until `container-manage resume`.\n"
            } else {
                "The daemon may act again.\n"
            })
        }
        Command::Schema => done(&format!("{:#}\n", reference::schema())),
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Cli::command(), "container-manage", &mut script);
            done(&String::from_utf8_lossy(&script))
        }
        Command::Module { args_file } => Ok(ansible::run(&args_file).await),
        Command::Generate { what, dir } => generate::write(what, &dir)
            .map(|()| ExitCode::SUCCESS)
            .map_err(Refusal::from),
    }
}
