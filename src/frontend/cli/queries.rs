//! The commands that only look.

use std::process::ExitCode;
use std::rc::Rc;

use serde_json::{Value as Json, json};

use super::commands::{
    Cli, GenerationsArgs, HealthArgs, HistoryArgs, LogArgs, ShowArgs, StatusArgs, ValidateArgs,
};
use crate::frontend::inquiry;
use crate::frontend::process::{BAD_INPUT, CHANGED, FAILED, Refusal};
use crate::host::engine::LogRequest;
use crate::host::real::{self, Access, HostFiles};
use crate::input::diagnostic::{Severity, count_errors};
use crate::input::{self, Selection};
use crate::observe::inputs::Reader;
use crate::observe::{Snapshot, node};
use crate::pipeline::{crashes, logs};
use crate::plan::wanted_revision;
use crate::render::report::Report;
use crate::render::show::Shown;
use crate::render::{self, counted, diagnostic, eprint, metrics, print, text, try_print};
use crate::spec::entry_id::EntryId;
use crate::spec::realm::Realm;
use crate::spec::revision::Revision;
use crate::spec::step::Step;
use crate::state::stacks::Stacks;
use crate::state::{directory, history};

/// What a command has found, in both of its forms.
pub struct Answer {
    json: Json,
    text: String,
    status: u8,
}

impl Answer {
    /// The answer of a command that has succeeded.
    pub fn new(json: Json, text: String) -> Self {
        Self {
            json,
            text,
            status: 0,
        }
    }

    /// Prints one form, and gives the exit status.
    pub fn print(self, as_json: bool) -> ExitCode {
        if as_json {
            print(&render::json::line(&render::json::versioned(self.json)));
        } else {
            print(&self.text);
        }
        self.status.into()
    }
}

/// The steps, if the files are valid. Their warnings are printed.
pub fn load(selection: &Selection) -> Result<Vec<Step>, Refusal> {
    let loaded = inquiry::load(selection)?;
    eprint(&diagnostic::diagnostics(&loaded.diagnostics));
    Ok(loaded.steps)
}

/// `validate`. With `strict`, warnings are errors.
pub fn validate(cli: &Cli, given: &ValidateArgs) -> Result<Answer, Refusal> {
    let mut loaded = input::load(&cli.selection(&given.dir, &given.definitions)?);
    if given.strict {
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
    if !given.json {
        eprint(&diagnostic::diagnostics(&loaded.diagnostics));
    }
    let text = format!("{summary}\n");
    let mut json = render::json::report(&Refusal::Input(loaded.diagnostics).into_report());
    json["summary"] = summary.into();
    json["definitions"] = count.into();
    let status = if errors > 0 { BAD_INPUT } else { 0 };
    Ok(Answer { json, text, status })
}

/// `show`, as for a node that has nothing on it.
pub async fn show(cli: &Cli, given: &ShowArgs) -> Result<Answer, Refusal> {
    let steps = load(&cli.selection(&given.dir, &given.definitions)?)?;
    let secrets = given.secrets.secrets();
    let mut names = Vec::new();
    for name in &given.names {
        let replicas = steps
            .iter()
            .flat_map(|step| &step.definitions)
            .filter(|it| {
                it.service
                    .as_ref()
                    .is_some_and(|service| service.name == *name)
            });
        let replicas = Vec::from_iter(replicas.map(|it| it.name.clone()));
        names.extend(if replicas.is_empty() {
            vec![name.clone()]
        } else {
            replicas
        });
    }
    for name in &names {
        if steps.iter().all(|step| step.definition(name).is_none()) {
            let dir = given.dir.display();
            return Err(format!("there is no definition of `{name}` in {dir}").into());
        }
    }
    let realm = &cli.node.realm;
    let mut shown = Vec::new();
    for step in &steps {
        let revisions = revisions_on_an_empty_node(step, &names, realm).await;
        shown.extend(revisions.iter().map(|one| Shown::new(one, secrets, realm)));
    }
    let text = shown.iter().map(|one| one.text(realm)).collect();
    Ok(Answer::new(json!({"containers": shown}), text))
}

/// What a step's entries would be on a node that has nothing on it. No `names` means all.
pub async fn revisions_on_an_empty_node(
    step: &Step,
    names: &[String],
    realm: &Rc<Realm>,
) -> Vec<Rc<Revision>> {
    let mut reader = Reader::new(&HostFiles);
    let mut empty_node = Snapshot::empty(realm);
    let mut revisions = Vec::new();
    for definition in &step.definitions {
        if !names.is_empty() && !names.contains(&definition.name) {
            continue;
        }
        let key = EntryId::new(&step.config_id, &definition.name);
        let inputs = reader.read(step, definition).await;
        empty_node.inputs.insert(key, Rc::new(inputs));
        revisions.push(wanted_revision(step, definition, &empty_node));
    }
    revisions
}

/// `status`. With a directory it shows that stack alone. The metrics cover the node.
pub async fn status(cli: &Cli, given: &StatusArgs) -> Result<Answer, Refusal> {
    let select = |dir| cli.selection(dir, &given.definitions);
    let selection = given.dir.as_deref().map(select).transpose()?;
    let access = cli.node.access();
    let wants_metrics = given.metrics_file.is_some();
    let (found, warnings) = inquiry::status(&access, selection.as_ref(), wants_metrics).await?;
    if !found.is_above_stacks {
        eprint(&diagnostic::diagnostics(&warnings));
    }
    eprint(&text::problems(&Report {
        warnings: found.cautions,
        ..Report::default()
    }));
    if let Some(path) = &given.metrics_file {
        real::publish(path, &metrics::render(&found.node, None))?;
    }
    let shown = found.shown;
    let mut answer = Answer::new(json!(shown), render::status::status(&shown));
    answer.json["failed"] = shown.has_problems().into();
    answer.json["drift"] = shown.has_drift().into();
    if shown.has_problems() {
        answer.status = FAILED;
    } else if shown.has_drift() {
        answer.status = CHANGED;
    }
    Ok(answer)
}

/// `health`.
pub async fn health(access: &Access, given: &HealthArgs) -> Result<Answer, Refusal> {
    let rows = inquiry::health(access, &given.names, given.secrets.secrets()).await?;
    let has_failed = rows.iter().any(|row| !row.is_well());
    Ok(Answer {
        json: json!({"failed": has_failed, "containers": rows}),
        text: render::status::health(&rows),
        status: if has_failed { FAILED } else { 0 },
    })
}

/// `logs`.
pub async fn logs(access: &Access, given: &LogArgs) -> Result<ExitCode, Refusal> {
    let host = real::connect(access).await?;
    let snapshot = node::observe(&host, &[]).await?;
    let request = LogRequest {
        follows: given.follow,
        since: given.since,
        tail: given.tail,
    };
    let secrets = given.secrets.secrets();
    let mut names = given.names.clone();
    if let Some(dir) = given.dir.as_ref().filter(|_| names.is_empty()) {
        names = logs::names_in(dir, &snapshot)?;
    }
    logs::logs(&host, &names, &request, &snapshot, secrets, &try_print).await?;
    Ok(ExitCode::SUCCESS)
}

/// `history`: the latest `limit` changes, to one entry or to all.
pub fn history(access: &Access, given: &HistoryArgs) -> Result<Answer, Refusal> {
    real::require_rights(&access.realm)?;
    let store = real::open_store(access);
    let state = directory::load(store.as_ref())?;
    let mut entries = history::read(store.as_ref())?;
    crashes::add_to_history(&mut entries, &state, |units| {
        real::crashes(&access.realm, units)
    });
    if let Some(name) = given.name.as_deref() {
        let meant = state.entry_named(name);
        entries.retain(|entry| entry.concerns(name) || entry.concerns(meant));
    }
    if let Some(stack) = given.stack.name() {
        let stacks = Stacks::named(&stack, &state)?;
        entries.retain(|entry| stacks.has_entry(&entry.config_id, &entry.name, &state));
    }
    let latest = &entries[entries.len().saturating_sub(given.limit)..];
    let text = render::history::history(latest);
    Ok(Answer::new(json!({"history": latest}), text))
}

/// `generations`: all that are kept, or the one with this number.
pub fn generations(access: &Access, given: &GenerationsArgs) -> Result<Answer, Refusal> {
    let mut headings = inquiry::generations(access)?;
    if let Some(stack) = given.stack.name() {
        let state = directory::load(real::open_store(access).as_ref())?;
        let stacks = Stacks::named(&stack, &state)?;
        for heading in &mut headings {
            heading
                .changes
                .retain(|it| stacks.has_entry(&it.config_id, &it.name, &state));
        }
        headings.retain(|heading| given.number.is_some() || !heading.changes.is_empty());
    }
    let mut text = render::history::generations(&headings);
    if let Some(number) = given.number {
        headings.retain(|heading| heading.number == number);
        let heading = headings.first().ok_or_else(|| {
            format!("generation {number} is not kept: `container-manage generations` lists them")
        })?;
        text = render::history::generation(heading);
    }
    Ok(Answer::new(json!({"generations": headings}), text))
}

/// `snapshots`, without a change.
pub fn snapshots(access: &Access) -> Result<Answer, Refusal> {
    let rows = inquiry::snapshots(access)?;
    Ok(Answer::new(
        json!({"snapshots": rows}),
        render::snapshots::table(&rows),
    ))
}
