//! Ansible's binary-module protocol: arguments in a JSON file, and one JSON object in answer.

mod arguments;

use std::path::Path;
use std::process::ExitCode;

use super::process::{self, FAILED};
use crate::frontend::process::Refusal;
use crate::pipeline::Request;
use crate::render::report::{Report, View};
use crate::render::{Audience, Progress, json, print};
use crate::state::FrontEnd;
use arguments::{Task, Wanted};

/// Runs the task whose arguments are in this file.
pub async fn run(args_file: &Path) -> ExitCode {
    let report = match read_task(args_file) {
        Ok(task) => perform(task).await,
        Err(refusal) => refusal.into_report(),
    };
    print(&json::line(&json::for_ansible(&report)));
    if report.failed() {
        return FAILED.into();
    }
    ExitCode::SUCCESS
}

fn read_task(args_file: &Path) -> Result<Task, Refusal> {
    let text = std::fs::read_to_string(args_file)
        .map_err(|cause| format!("cannot read {}: {cause}", args_file.display()))?;
    Task::read(&text)
}

async fn perform(task: Task) -> Report {
    process::start_logging(task.verbose, false);
    let view = View {
        check: task.check,
        diff: task.diff,
        secrets: task.secrets,
    };
    let request = Request {
        access: task.access,
        front_end: FrontEnd::Ansible,
        author: task.author,
        view,
        progress: Progress::new(Audience::Program, view),
        interrupt: process::interrupt_on_any_signal(),
    };
    match task.wanted {
        Wanted::Files(selection, work) => request.work_on(&selection, &work).await,
        Wanted::RolledBack(order) => request.roll_back(&order).await,
        Wanted::Pruned => request.prune().await,
        Wanted::ShutdownUnits(flavor) => request.install_shutdown_units(flavor.table()).await,
        Wanted::Operated(verb, subjects) => request.operate(verb, &subjects).await,
    }
}
