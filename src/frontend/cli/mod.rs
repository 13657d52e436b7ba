//! The command line.

mod commands;
mod export;
mod generate;
mod help;
mod parse;
mod queries;
mod remembered;

use std::process::ExitCode;

use clap::CommandFactory;

use super::options::{MessageArgs, NodeArgs, OutputArgs, RunArgs, first_paragraph};
use super::process::{self, BAD_INPUT, CHANGED, FAILED, Refusal};
use super::{ansible, daemon};
use crate::execute::Interrupt;
use crate::input::{self, Loaded, Selection};
use crate::pipeline::{FileWork, Request};
use crate::plan::targets::Verb;
use crate::render::report::{Report, View};
use crate::render::{Audience, Progress, eprint, json, print, reference, text};
use crate::state::FrontEnd;
use commands::{Cli, Command, OperationArgs};
use parse::Unparsed;

/// Runs the command that the process's arguments name.
pub fn main() -> ExitCode {
    let wants_json = std::env::args_os().any(|argument| argument == "--json");
    let cli = match parse::parse() {
        Ok((cli, _)) => cli,
        Err(Unparsed::Arguments(error)) => return explain(&error, wants_json),
        Err(Unparsed::Options(errors)) => return refuse(Refusal::Input(errors), wants_json),
    };
    let is_daemon = matches!(cli.command, Command::Daemon(_));
    process::start_logging(process::Log::of_command(cli.node.verbose, is_daemon));
    process::block_on(async {
        match run(cli.command, &cli.node).await {
            Ok(status) => status,
            Err(refusal) => refuse(refusal, wants_json),
        }
    })
}

/// Prints the help, the version or a mistake in the arguments.
fn explain(error: &clap::Error, wants_json: bool) -> ExitCode {
    let text = error.render().ansi().to_string();
    if !error.use_stderr() {
        return done(&text);
    }
    if wants_json {
        return refuse(Refusal::Usage(first_paragraph(error)), true);
    }
    eprint(&text);
    BAD_INPUT.into()
}

fn refuse(refusal: Refusal, as_json: bool) -> ExitCode {
    let status = match refusal {
        Refusal::Node(_) => FAILED,
        _ => BAD_INPUT,
    };
    let report = refusal.into_report();
    if as_json {
        print(&json::line(&json::report(&report)));
    } else {
        eprint(&text::problems(&report));
    }
    status.into()
}

async fn run(command: Command, node: &NodeArgs) -> Result<ExitCode, Refusal> {
    node.enter_realm()?;
    let no_run = RunArgs::default();
    match command {
        Command::Apply {
            dir,
            output,
            definitions,
            run,
            expect,
            message,
        } => {
            let selection = definitions.selection(dir, &run)?;
            let request = Request {
                author: message.author(),
                ..request(node, output)
            };
            let report = request.work_on(&selection, &expect.work()).await;
            Ok(conclude(&request, &report, output))
        }
        Command::Pull {
            dir,
            output,
            definitions,
            pulling,
        } => {
            let selection = definitions.selection(dir, &pulling.into())?;
            let request = request(node, output);
            let report = request.work_on(&selection, &FileWork::Pull).await;
            Ok(conclude(&request, &report, output))
        }
        Command::Rollback(arguments) => {
            let request = Request {
                author: arguments.message.author(),
                ..request(node, arguments.output)
            };
            let report = request.roll_back(&arguments.order()).await;
            Ok(conclude(&request, &report, arguments.output))
        }
        Command::Prune(output) => {
            let request = request(node, output);
            let report = request.prune().await;
            Ok(conclude(&request, &report, output))
        }
        Command::RestoreJob { name, output } => {
            let request = request(node, output);
            let report = request.restore_job(&name).await;
            Ok(conclude(&request, &report, output))
        }
        Command::Generations {
            number,
            stack,
            json,
        } => queries::generations(&node.access(), number, stack.name(), json),
        Command::Validate {
            dir,
            strict,
            json,
            definitions,
        } => Ok(queries::validate(
            &definitions.selection(dir, &no_run)?,
            strict,
            json,
        )),
        Command::Show {
            dir,
            names,
            json,
            secrets,
            definitions,
        } => {
            let selection = definitions.selection(dir, &no_run)?;
            queries::show(&selection, &names, json, secrets.secrets()).await
        }
        Command::Export {
            dir,
            out,
            json,
            definitions,
        } => export::export(&definitions.selection(dir, &no_run)?, &out, json).await,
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
            let selection = dir.map(|dir| definitions.selection(dir, &no_run));
            let selection = selection.transpose()?;
            queries::status(&node.access(), selection, json, metrics_file.as_deref()).await
        }
        Command::Health {
            names,
            json,
            secrets,
        } => queries::health(&node.access(), &names, json, secrets.secrets()).await,
        Command::History {
            name,
            stack,
            limit,
            json,
        } => queries::history(&node.access(), name.as_deref(), stack.name(), limit, json),
        Command::Start(arguments) => Ok(operate(node, Verb::Start, arguments).await),
        Command::Stop { persist, operation } => {
            Ok(operate(node, Verb::Stop { persists: persist }, operation).await)
        }
        Command::Reconnect(arguments) => Ok(operate(node, Verb::Reconnect, arguments).await),
        Command::Logs(arguments) => queries::logs(&node.access(), &arguments).await,
        Command::Restart(arguments) => Ok(operate(node, Verb::Restart, arguments).await),
        Command::Remove(arguments) => Ok(operate(node, Verb::Remove, arguments).await),
        Command::InstallShutdownUnits { flavor, output } => {
            let request = request(node, output);
            let report = request.install_shutdown_units(flavor.table()).await;
            Ok(conclude(&request, &report, output))
        }
        Command::Daemon(arguments) => daemon::run(node.access(), arguments, &reload).await,
        Command::Pause => {
            request(node, OutputArgs::default())
                .set_paused(true)
                .await?;
            Ok(done(
                "The daemon changes nothing until `container-manage resume`.\n",
            ))
        }
        Command::Resume => {
            request(node, OutputArgs::default())
                .set_paused(false)
                .await?;
            Ok(done("The daemon may act again.\n"))
        }
        Command::Schema => Ok(done(&format!("{:#}\n", reference::schema()))),
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Cli::command(), "container-manage", &mut script);
            Ok(done(&String::from_utf8_lossy(&script)))
        }
        Command::Module { args_file } => Ok(ansible::run(&args_file).await),
        Command::Generate { what, dir } => {
            generate::write(what, &dir)?;
            Ok(ExitCode::SUCCESS)
        }
    }
}

/// Reads the daemon's files afresh, with their options.
fn reload(first: &Selection) -> Loaded {
    let mut selection = first.clone();
    match parse::parse() {
        Ok((
            Cli {
                command: Command::Daemon(arguments),
                ..
            },
            file,
        )) => {
            selection = arguments.selection().unwrap_or(selection);
            selection.options_file = file;
        }
        Err(Unparsed::Options(diagnostics)) => {
            return Loaded {
                diagnostics,
                ..Loaded::default()
            };
        }
        // The arguments are those that it started with.
        _ => {}
    }
    input::load(&selection)
}

fn done(text: &str) -> ExitCode {
    print(text);
    ExitCode::SUCCESS
}

async fn operate(node: &NodeArgs, verb: Verb, arguments: OperationArgs) -> ExitCode {
    let request = request(node, arguments.output);
    let report = request.operate(verb, &arguments.subjects()).await;
    conclude(&request, &report, arguments.output)
}

fn request(node: &NodeArgs, output: OutputArgs) -> Request {
    let view = View {
        check: output.check,
        diff: output.diff,
        secrets: output.secrets.secrets(),
    };
    let audience = if output.json {
        Audience::Program
    } else {
        Audience::Person
    };
    // A check has nothing to finish, so a signal may simply end it.
    let interrupt = if output.check {
        Interrupt::default()
    } else {
        process::interrupt_on_any_signal()
    };
    Request {
        access: node.access(),
        front_end: FrontEnd::Cli,
        author: MessageArgs::default().author(),
        view,
        progress: Progress::new(audience, view),
        interrupt,
    }
}

/// Prints the end of a run's report, and gives its exit status.
fn conclude(request: &Request, report: &Report, output: OutputArgs) -> ExitCode {
    request.progress.finish();
    if output.json {
        print(&json::line(&json::report(report)));
    } else {
        eprint(&text::problems(report));
        print(&text::last_line(report));
    }
    if report.has_bad_input() {
        BAD_INPUT.into()
    } else if report.failed() {
        FAILED.into()
    } else if output.detailed_exitcode && report.changed() {
        CHANGED.into()
    } else {
        ExitCode::SUCCESS
    }
}
