//! The command line.

mod commands;
mod export;
mod generate;
mod help;
mod interactive;
mod parse;
mod queries;
mod reload;
mod select;

use std::process::ExitCode;
use std::rc::Rc;

use clap::CommandFactory;
use commands::{Cli, Command, OperationArgs};
use parse::parse;

use super::ansible;
use super::options::{MessageArgs, NodeArgs, OutputArgs, probation_from_environment};
use super::process::{self, BAD_INPUT, CHANGED, FAILED, Refusal};
use crate::execute::{Author, Interrupt};
use crate::pipeline::{FileWork, Request, Work};
use crate::plan::targets::Verb;
use crate::render::report::View;
use crate::render::{Audience, Progress, eprint, graph, json, print, reference, text};
use crate::state::FrontEnd;

/// Runs the command that the process's arguments name.
pub fn main() -> ExitCode {
    let wants_json = std::env::args_os().any(|argument| argument == "--json");
    let mut cli = match parse(None) {
        Ok(cli) => cli,
        Err(refusal) => return refuse(refusal, wants_json),
    };
    let is_daemon = matches!(cli.command, Command::Daemon(_));
    process::start_logging(process::Log::of_command(cli.node.verbose, is_daemon));
    process::block_on(async {
        let status = run(&mut cli).await;
        status.unwrap_or_else(|refusal| refuse(refusal, wants_json))
    })
}

/// Prints the help, the version, or why the command cannot run.
fn refuse(refusal: Refusal, as_json: bool) -> ExitCode {
    let status = match &refusal {
        Refusal::Arguments(help) if !help.use_stderr() => {
            return done(&help.render().ansi().to_string());
        }
        Refusal::Node(_) => FAILED,
        _ => BAD_INPUT,
    };
    match refusal {
        _ if as_json => print(&json::line(&json::report(&refusal.into_report()))),
        Refusal::Arguments(error) => eprint(&error.render().ansi().to_string()),
        _ => eprint(&text::problems(&refusal.into_report())),
    }
    status.into()
}

async fn run(cli: &mut Cli) -> Result<ExitCode, Refusal> {
    probation_from_environment()?;
    cli.node.find_realm()?;
    cli.command.resolve_services(&cli.node.access())?;
    let node = &cli.node;
    let access = &node.access();
    let no_message = &MessageArgs::default();
    Ok(match &cli.command {
        Command::Apply(given) => {
            let work = Work::Files(cli.selections(given)?, given.expect.work());
            perform(work, node, &given.output, &given.message).await
        }
        Command::Pull(given) => {
            let run = given.pulling.clone().into();
            let selection = cli.selection_for_run(&given.dir, &given.definitions, &run)?;
            let work = Work::Files(vec![selection], FileWork::Pull);
            perform(work, node, &given.output, no_message).await
        }
        Command::Rollback(given) => {
            let work = Work::RollBack(given.order());
            perform(work, node, &given.output, &given.message).await
        }
        Command::Snapshots { change, output } => match change.work() {
            Some(work) => perform(Work::Snapshot(work), node, output, no_message).await,
            None => queries::snapshots(access)?.print(output.json),
        },
        Command::Guard => guard(node).await,
        Command::Prune(output) => perform(Work::Prune, node, output, no_message).await,
        Command::RestoreInputs { name, output } => {
            perform(Work::RestoreInputs(name.clone()), node, output, no_message).await
        }
        Command::RestoreJob { name, output } => {
            perform(Work::RestoreJob(name.clone()), node, output, no_message).await
        }
        Command::InstallShutdownUnits { flavor, output } => {
            perform(
                Work::InstallShutdownUnits(*flavor),
                node,
                output,
                no_message,
            )
            .await
        }
        Command::Start(given) => operate(node, Verb::Start, given).await,
        Command::Stop { persist, operation } => {
            operate(node, Verb::Stop { persists: *persist }, operation).await
        }
        Command::Restart(given) => operate(node, Verb::Restart, given).await,
        Command::Remove(given) => operate(node, Verb::Remove, given).await,
        Command::Reconnect(given) => operate(node, Verb::Reconnect, given).await,
        Command::Validate(given) => queries::validate(cli, given)?.print(given.json),
        Command::Show(given) => queries::show(cli, given).await?.print(given.json),
        Command::Export(given) => export::export(cli, given).await?.print(given.json),
        Command::Graph(given) => {
            let steps = queries::load(&cli.selection(&given.dir, &given.definitions)?)?;
            done(&graph::render(&steps, given.format))
        }
        Command::Status(given) => queries::status(cli, given).await?.print(given.json),
        Command::Health(given) => queries::health(access, given).await?.print(given.json),
        Command::History(given) => queries::history(access, given)?.print(given.json),
        Command::Generations(given) => queries::generations(access, given)?.print(given.json),
        Command::Exec(given) => given.exec(access).await?,
        Command::Run(given) => given.run(access).await?,
        Command::Logs(given) => queries::logs(access, given).await?,
        Command::Daemon(given) => reload::run_daemon(cli, given).await?,
        Command::Pause => {
            set_paused(node, true).await?;
            done("The daemon changes nothing until `container-manage resume`.\n")
        }
        Command::Resume => {
            set_paused(node, false).await?;
            done("The daemon may act again.\n")
        }
        Command::Schema => done(&format!("{:#}\n", reference::schema())),
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(*shell, &mut Cli::command(), "container-manage", &mut script);
            done(&String::from_utf8_lossy(&script))
        }
        Command::Module { args_file } => ansible::run(args_file, &node.realm).await,
        Command::Generate { what, dir } => {
            generate::write(*what, dir)?;
            ExitCode::SUCCESS
        }
    })
}

fn done(text: &str) -> ExitCode {
    print(text);
    ExitCode::SUCCESS
}

async fn set_paused(node: &NodeArgs, paused: bool) -> Result<(), Refusal> {
    let request = request(node, &OutputArgs::default(), &MessageArgs::default());
    Ok(request.set_paused(paused).await?)
}

async fn operate(node: &NodeArgs, verb: Verb, given: &OperationArgs) -> ExitCode {
    let work = Work::Operate(verb, given.subjects());
    perform(work, node, &given.output, &MessageArgs::default()).await
}

fn request(node: &NodeArgs, output: &OutputArgs, message: &MessageArgs) -> Request {
    let view = View {
        check: output.check,
        diff: output.diff,
        secrets: output.secrets.secrets(),
        realm: Rc::clone(&node.realm),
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
        author: message.author(),
        progress: Progress::new(audience, view.clone()),
        view,
        interrupt,
    }
}

/// Does the work, prints its report, and gives its exit status.
async fn perform(
    work: Work,
    node: &NodeArgs,
    output: &OutputArgs,
    message: &MessageArgs,
) -> ExitCode {
    let request = request(node, output, message);
    let report = &request.perform(&work).await;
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

/// A guard that is dismissed ends by the signal, and so leaves no word in the journal. One that is
/// at work is as safe to kill as any run.
async fn guard(node: &NodeArgs) -> ExitCode {
    let view = View::plain(&node.realm);
    let request = Request {
        access: node.access(),
        front_end: FrontEnd::Cli,
        author: Author {
            user: None,
            message: Some("after a run that was killed".to_owned()),
        },
        progress: Progress::new(Audience::Log, view.clone()),
        view,
        interrupt: Interrupt::default(),
    };
    let report = request.perform(&Work::Guard).await;
    eprint(&text::problems(&report));
    done(&text::last_line(&report))
}
