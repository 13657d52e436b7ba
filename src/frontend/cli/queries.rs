//! The commands that only look.

use std::path::Path;
use std::process::ExitCode;
use std::rc::Rc;

use serde_json::{Value as Json, json};

use super::commands::LogArgs;
use crate::frontend::process::{BAD_INPUT, CHANGED, FAILED, Refusal};
use crate::host::engine::LogRequest;
use crate::host::real::{self, Access, HostFiles};
use crate::input::diagnostic::{Severity, count_errors};
use crate::input::{self, Selection};
use crate::observe::inputs::Reader;
use crate::observe::{Snapshot, node};
use crate::pipeline::{self, survey};
use crate::plan::wanted_revision;
use crate::render::report::Report;
use crate::render::show::Shown;
use crate::render::{self, counted, diagnostic, eprint, graph, metrics, print, text};
use crate::spec::revision::Revision;
use crate::spec::secrets::Secrets;
use crate::spec::step::Step;
use crate::state::archive::Archive;
use crate::state::stacks::{StackName, Stacks};
use crate::state::{Record, directory, history};

/// The steps, if the files are valid. Their warnings are printed.
pub fn load(selection: &Selection) -> Result<Vec<Step>, Refusal> {
    let loaded = input::load(selection);
    if !loaded.is_valid() {
        return Err(Refusal::Input(loaded.diagnostics));
    }
    eprint(&diagnostic::diagnostics(&loaded.diagnostics));
    Ok(loaded.steps)
}

/// Prints one object, with its version.
pub fn print_json(json: Json) {
    print(&render::json::line(&render::json::versioned(json)));
}

/// `validate`. With `strict`, warnings are errors.
pub fn validate(selection: &Selection, strict: bool, as_json: bool) -> ExitCode {
    let mut loaded = input::load(selection);
    if strict {
        for diagnostic in &mut loaded.diagnostics {
            diagnostic.severity = Severity::Error;
        }
    }
    let count = loaded.steps.iter().map(|step| step.definitions.len()).sum();
    let errors = count_errors(&loaded.diagnostics);
    let summary = if errors > 0 {
        format!("Not valid: {}.", counted(errors, "error", "errors"))
    } else {
        let definitions = counted(count, "definition", "definitions");
        let steps = counted(loaded.steps.len(), "step", "steps");
        format!("Valid: {definitions} in {steps}.")
    };
    let report = Report {
        diagnostics: loaded.diagnostics,
        ..Report::default()
    };
    if as_json {
        let mut json = render::json::report(&report);
        json["summary"] = summary.into();
        json["definitions"] = count.into();
        print_json(json);
    } else {
        eprint(&text::problems(&report));
        print(&format!("{summary}\n"));
    }
    if errors > 0 {
        return BAD_INPUT.into();
    }
    ExitCode::SUCCESS
}

/// `show`, as for a node that has nothing on it.
pub async fn show(
    selection: &Selection,
    names: &[String],
    as_json: bool,
    secrets: Secrets,
) -> Result<ExitCode, Refusal> {
    let steps = load(selection)?;
    for name in names {
        if steps.iter().all(|step| step.definition(name).is_none()) {
            let dir = selection.dir.display();
            return Err(format!("there is no definition of `{name}` in {dir}").into());
        }
    }
    let mut shown = Vec::new();
    for step in &steps {
        let revisions = revisions_on_an_empty_node(step, names).await;
        shown.extend(revisions.iter().map(|one| Shown::new(one, secrets)));
    }
    if as_json {
        print_json(json!({"containers": shown}));
    } else {
        print(&shown.iter().map(Shown::text).collect::<String>());
    }
    Ok(ExitCode::SUCCESS)
}

/// What a step's entries would be on a node that has nothing on it. No `names` means all.
pub async fn revisions_on_an_empty_node(step: &Step, names: &[String]) -> Vec<Rc<Revision>> {
    let mut reader = Reader::new(&HostFiles);
    let mut empty_node = Snapshot::default();
    let mut revisions = Vec::new();
    for definition in &step.definitions {
        if !names.is_empty() && !names.contains(&definition.name) {
            continue;
        }
        let key = (step.config_id.clone(), definition.name.clone());
        let inputs = reader.read(step, definition).await;
        empty_node.inputs.insert(key, Rc::new(inputs));
        revisions.push(wanted_revision(step, definition, &empty_node));
    }
    revisions
}

/// `graph`.
pub fn graph(selection: &Selection, format: graph::Format) -> Result<ExitCode, Refusal> {
    print(&graph::render(&load(selection)?, format));
    Ok(ExitCode::SUCCESS)
}

/// `status`. With a selection it shows that stack alone. The metrics cover the node.
pub async fn status(
    access: &Access,
    selection: Option<Selection>,
    as_json: bool,
    metrics_file: Option<&Path>,
) -> Result<ExitCode, Refusal> {
    let loaded = selection.as_ref().map(input::load).unwrap_or_default();
    if !loaded.is_valid() {
        return Err(Refusal::Input(loaded.diagnostics));
    }
    let host = real::connect(access).await?;
    let selected = selection.as_ref().zip(Some(loaded.steps));
    let found = survey::survey(&host, selected, metrics_file.is_some()).await?;
    if !found.is_above_stacks {
        eprint(&diagnostic::diagnostics(&loaded.diagnostics));
    }
    eprint(&text::problems(&Report {
        warnings: found.cautions,
        ..Report::default()
    }));
    if let Some(path) = metrics_file {
        real::publish(path, &metrics::render(&found.node, None))?;
    }
    let status = found.shown;
    if as_json {
        let mut json = json!(status);
        json["failed"] = status.has_problems().into();
        json["drift"] = status.has_drift().into();
        print_json(json);
    } else {
        print(&render::status::status(&status));
    }
    Ok(if status.has_problems() {
        FAILED.into()
    } else if status.has_drift() {
        CHANGED.into()
    } else {
        ExitCode::SUCCESS
    })
}

/// `health`.
pub async fn health(
    access: &Access,
    names: &[String],
    as_json: bool,
    secrets: Secrets,
) -> Result<ExitCode, Refusal> {
    let host = real::connect(access).await?;
    let snapshot = node::observe(&host, &[]).await?;
    let rows = pipeline::health::health(&host, names, &snapshot, secrets).await?;
    let has_failed = rows.iter().any(|row| !row.is_well());
    if as_json {
        print_json(json!({"failed": has_failed, "containers": rows}));
    } else {
        print(&render::status::health(&rows));
    }
    if has_failed {
        return Ok(FAILED.into());
    }
    Ok(ExitCode::SUCCESS)
}

/// `logs`.
pub async fn logs(access: &Access, arguments: &LogArgs) -> Result<ExitCode, Refusal> {
    let host = real::connect(access).await?;
    let snapshot = node::observe(&host, &[]).await?;
    let request = LogRequest {
        follows: arguments.follow,
        since: arguments.since,
        tail: arguments.tail,
    };
    let secrets = arguments.secrets.secrets();
    pipeline::logs::logs(
        &host,
        &arguments.name,
        &request,
        &snapshot,
        secrets,
        &render::try_print,
    )
    .await?;
    Ok(ExitCode::SUCCESS)
}

/// `history`: the latest `limit` changes, to one entry or to all.
pub fn history(
    access: &Access,
    name: Option<&str>,
    stack: Option<StackName>,
    limit: usize,
    as_json: bool,
) -> Result<ExitCode, Refusal> {
    real::require_rights()?;
    let store = real::open_store(access);
    let state = directory::load(store.as_ref())?;
    let mut entries = history::read(store.as_ref())?;
    if let Some(name) = name {
        let of_quadlet = state.quadlet_named(name).map_or(name, Record::name);
        entries.retain(|entry| entry.concerns(name) || entry.concerns(of_quadlet));
    }
    if let Some(stack) = stack {
        let stacks = Stacks::named(&stack, &state)?;
        entries.retain(|entry| stacks.has_entry(&entry.config_id, &entry.name, &state));
    }
    let latest = &entries[entries.len().saturating_sub(limit)..];
    if as_json {
        print_json(json!({"history": latest}));
    } else {
        print(&render::history::history(latest));
    }
    Ok(ExitCode::SUCCESS)
}

/// `generations`: all that are kept, or the one with this number.
pub fn generations(
    access: &Access,
    number: Option<u32>,
    stack: Option<StackName>,
    as_json: bool,
) -> Result<ExitCode, Refusal> {
    real::require_rights()?;
    let store = real::open_store(access);
    let outlines = Archive(store.as_ref()).outlines()?;
    let mut headings = Vec::from_iter(outlines.into_iter().map(|outline| outline.heading));
    if let Some(stack) = stack {
        let state = directory::load(store.as_ref())?;
        let stacks = Stacks::named(&stack, &state)?;
        for heading in &mut headings {
            heading
                .changes
                .retain(|it| stacks.has_entry(&it.config_id, &it.name, &state));
        }
        headings.retain(|heading| number.is_some() || !heading.changes.is_empty());
    }
    if let Some(number) = number {
        headings.retain(|heading| heading.number == number);
        if headings.is_empty() {
            return Err(format!(
                "generation {number} is not kept: `container-manage generations` lists them"
            )
            .into());
        }
    }
    if as_json {
        print_json(json!({"generations": headings}));
    } else if number.is_some() {
        print(&render::history::generation(&headings[0]));
    } else {
        print(&render::history::generations(&headings));
    }
    Ok(ExitCode::SUCCESS)
}
