//! Ansible's binary-module protocol: arguments in a JSON file, and one JSON object in answer.

mod arguments;

use std::path::Path;
use std::process::ExitCode;

use arguments::{Task, Wanted};

use super::process::{self, FAILED};
use crate::model::record::FrontEnd;
use crate::model::report::Report;
use crate::plan::describe::View;

use crate::pipeline::Request;
use crate::render::{Audience, Progress, json, print};

pub async fn run(args_file: &Path) -> ExitCode {
    let text = std::fs::read_to_string(args_file)
        .map_err(|cause| format!("cannot read {}: {cause}", args_file.display()));
    let report = match text.and_then(|text| Task::read(&text)) {
        Ok(task) => perform(task).await,
        Err(message) => Report {
            errors: vec![message],
            ..Report::default()
        },
    };
    print(&json::line(&json::for_ansible(&report)));
    if report.failed() {
        FAILED.into()
    } else {
        ExitCode::SUCCESS
    }
}

async fn perform(task: Task) -> Report {
    process::start_logging(task.verbose, false);
    let request = Request {
        access: task.access,
        front_end: FrontEnd::Ansible,
        check: task.check,
        view: View {
            diff: task.diff,
            secrets: task.secrets,
        },
        progress: Progress::new(Audience::Program),
        interrupt: process::interrupt_on_any_signal(),
    };
    match task.wanted {
        Wanted::Converged(selection) => request.converge(&selection).await,
        Wanted::ShutdownUnits(flavor) => request.install_shutdown_units(flavor.table()).await,
        Wanted::Named(operation, names) => request.operate(operation, &names).await,
        Wanted::Selected(operation, selection) => {
            request.operate_on_files(operation, &selection).await
        }
    }
}
