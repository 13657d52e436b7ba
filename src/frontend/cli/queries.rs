//! The commands that only look.

use std::path::Path;
use std::process::ExitCode;

use serde_json::json;

use super::{Outcome, Refusal};
use crate::frontend::process::{BAD_INPUT, CHANGED, FAILED};
use crate::host::state::Store;
use crate::host::{Access, Node, publish, require_root};
use crate::input::diagnostic::{Severity, count_errors};
use crate::input::{self, Selection};
use crate::model::report::Report;
use crate::observe::observe;
use crate::pipeline::survey;
use crate::render::show::Shown;
use crate::render::{self, counted, eprint, graph, metrics, print, text};
use crate::spec::secrets::Secrets;
use crate::spec::step::Step;

fn load(selection: &Selection) -> Result<Vec<Step>, Refusal> {
    let loaded = input::load(selection);
    if !loaded.is_valid() {
        return Err(Refusal::Input(loaded.diagnostics));
    }
    eprint(&render::diagnostic::diagnostics(&loaded.diagnostics));
    Ok(loaded.steps)
}

fn answer(
    as_json: bool,
    json: serde_json::Value,
    text: impl FnOnce() -> String,
    code: u8,
) -> Outcome {
    print(&if as_json {
        render::json::line(&render::json::versioned(json))
    } else {
        text()
    });
    Ok(code.into())
}

pub fn validate(selection: &Selection, strict: bool, as_json: bool) -> Outcome {
    let input::Loaded {
        steps,
        mut diagnostics,
        ..
    } = input::load(selection);
    diagnostics
        .iter_mut()
        .filter(|_| strict)
        .for_each(|diagnostic| diagnostic.severity = Severity::Error);
    let (count, errors) = (
        steps.iter().map(|step| step.definitions.len()).sum(),
        count_errors(&diagnostics),
    );
    let failed = errors > 0;

    let summary = match failed {
        true => format!("Not valid: {}.", counted(errors, "error", "errors")),
        false => format!(
            "Valid: {} in {}.",
            counted(count, "definition", "definitions"),
            counted(steps.len(), "step", "steps")
        ),
    };
    let report = Report {
        diagnostics,
        ..Report::default()
    };
    let mut json = render::json::report(&report);
    (json["summary"], json["definitions"]) = (summary.clone().into(), count.into());
    let for_person = || {
        eprint(&text::problems(&report));
        summary + "\n"
    };
    answer(
        as_json,
        json,
        for_person,
        if failed { BAD_INPUT } else { 0 },
    )
}

pub fn show(selection: &Selection, names: &[String], as_json: bool, secrets: Secrets) -> Outcome {
    let steps = load(selection)?;
    if let Some(unknown) = names
        .iter()
        .find(|name| steps.iter().all(|step| step.definition(name).is_none()))
    {
        return Err(format!(
            "there is no definition of `{unknown}` in {}",
            selection.dir.display()
        )
        .into());
    }
    let all = steps.iter().flat_map(|step| {
        step.definitions
            .iter()
            .map(move |definition| (step, definition))
    });
    let chosen = all.filter(|(_, definition)| names.is_empty() || names.contains(&definition.name));
    let shown: Vec<Shown> = chosen
        .map(|(step, definition)| Shown::new(step, definition, secrets))
        .collect();
    answer(
        as_json,
        json!({"containers": shown}),
        || shown.iter().map(Shown::text).collect(),
        0,
    )
}

pub fn graph(selection: &Selection, format: graph::Format) -> Outcome {
    print(&graph::render(&load(selection)?, format));
    Ok(ExitCode::SUCCESS)
}

pub async fn status(
    access: &Access,
    selection: Option<&Selection>,
    as_json: bool,
    metrics_file: Option<&Path>,
) -> Outcome {
    let mut files = selection.map(load).transpose()?.unwrap_or_default();
    let node = Node::connect(access).await?;
    let state = node.store.load()?;
    if let Some((mut selection, flavor)) =
        selection.cloned().zip(survey::other_flavor(&files, &state))
    {
        selection.options.flavor = flavor;
        files = input::load(&selection).steps;
    }
    let steps = survey::as_last_applied(&files, &state);
    let status = survey::status(&node, &steps, &observe(&node, &steps).await?).await?;
    if let Some(path) = metrics_file {
        publish(path, &metrics::render(&status, None))?;
    }
    let mut json = json!(status);
    (json["failed"], json["drift"]) = (status.has_problems().into(), status.has_drift().into());
    let code = match (status.has_problems(), status.has_drift()) {
        (true, _) => FAILED,
        (_, true) => CHANGED,
        _ => 0,
    };
    answer(as_json, json, || render::status::status(&status), code)
}

pub async fn health(access: &Access, names: &[String], as_json: bool, secrets: Secrets) -> Outcome {
    let node = Node::connect(access).await?;
    let rows = survey::health(&node, names, &observe(&node, &[]).await?, secrets).await?;
    let failed = rows.iter().any(|row| !row.is_well());
    answer(
        as_json,
        json!({"failed": failed, "containers": rows}),
        || render::status::health(&rows),
        if failed { FAILED } else { 0 },
    )
}

pub fn history(access: &Access, name: Option<&str>, limit: usize, as_json: bool) -> Outcome {
    require_root()?;
    let mut entries = Store::new(&access.state_dir).history()?;
    entries.retain(|entry| name.is_none_or(|name| entry.name == name));
    let latest = &entries[entries.len().saturating_sub(limit)..];
    answer(
        as_json,
        json!({"history": latest}),
        || render::status::history(latest),
        0,
    )
}
