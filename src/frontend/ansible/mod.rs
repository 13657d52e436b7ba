//! Ansible's binary-module protocol: arguments in a JSON file, and one JSON object in answer.

mod arguments;
mod questions;
mod task;

use std::path::Path;
use std::process::ExitCode;
use std::rc::Rc;

use serde_json::Value as Json;
use task::{Task, Wanted};

use super::process::{self, FAILED, Log, Refusal};
use crate::pipeline::Request;
use crate::render::{Audience, Progress, json, print};
use crate::spec::realm::Realm;
use crate::spec::secrets::Secrets;
use crate::state::FrontEnd;

/// Runs the task whose arguments are in this file.
pub async fn run(args_file: &Path, realm: &Rc<Realm>) -> ExitCode {
    let result = perform(args_file, realm).await;
    let result = result.unwrap_or_else(|refusal| json::for_ansible(&refusal.into_report()));
    print(&json::line(&result));
    if result["failed"] == true {
        return FAILED.into();
    }
    ExitCode::SUCCESS
}

async fn perform(args_file: &Path, realm: &Rc<Realm>) -> Result<Json, Refusal> {
    let text = std::fs::read_to_string(args_file)
        .map_err(|cause| format!("cannot read {}: {cause}", args_file.display()))?;
    let task = Task::read(&text, realm)?;
    let view = task.view;
    // A check changes nothing, and the journal is the record of changes.
    // Output that may show values stays out of it.
    let is_logged = task.is_logged && !view.check && view.secrets == Secrets::Hidden;
    process::start_logging(Log {
        on_stderr: task.verbose,
        in_journal: is_logged,
        verbose: task.verbose,
    });
    let audience = if is_logged {
        Audience::Log
    } else {
        Audience::Program
    };
    let request = Request {
        access: task.access,
        front_end: FrontEnd::Ansible,
        author: task.author,
        progress: Progress::new(audience, view.clone()),
        view,
        interrupt: process::interrupt_on_any_signal(),
    };
    let report = match task.wanted {
        Wanted::Work(work) => request.perform(&work).await,
        Wanted::Answer(question) => {
            return questions::answer(&question, &request.access, request.view.secrets).await;
        }
    };
    let result = json::for_ansible(&report);
    if report.failed() {
        tracing::error!(
            "a task has failed: {}",
            result["msg"].as_str().unwrap_or_default()
        );
    }
    Ok(result)
}
