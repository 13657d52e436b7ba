//! The states that only look. What they find is their answer, and does not fail the task.

use serde_json::{Value as Json, json};

use super::arguments::Question;
use crate::frontend::process::Refusal;
use crate::host::real::{self, Access};
use crate::input::{self, Selection};
use crate::observe::node;
use crate::pipeline::{health, survey};
use crate::render::json::versioned;
use crate::render::{counted, status};
use crate::spec::secrets::Secrets;
use crate::state::archive::Archive;

/// The task's result.
pub async fn answer(
    question: &Question,
    access: &Access,
    secrets: Secrets,
) -> Result<Json, Refusal> {
    let mut json = match question {
        Question::Status(selection) => status(access, selection.as_deref()).await?,
        Question::Health(names) => {
            let host = real::connect(access).await?;
            let snapshot = node::observe(&host, &[]).await?;
            let rows = health::health(&host, names, &snapshot, secrets).await?;
            json!({
                "msg": status::health_summary(&rows),
                "healthy": rows.iter().all(|row| row.is_well()),
                "containers": rows,
            })
        }
        Question::Generations => {
            real::require_rights()?;
            let outlines = Archive(real::open_store(access).as_ref()).outlines()?;
            let headings = Vec::from_iter(outlines.into_iter().map(|outline| outline.heading));
            json!({
                "msg": counted(headings.len(), "generation is kept", "generations are kept"),
                "generation": headings.last().map(|heading| heading.number),
                "generations": headings,
            })
        }
    };
    json["changed"] = false.into();
    json["failed"] = false.into();
    Ok(versioned(json))
}

async fn status(access: &Access, selection: Option<&Selection>) -> Result<Json, Refusal> {
    let mut selected = None;
    if let Some(selection) = selection {
        let loaded = input::load(selection);
        if !loaded.is_valid() {
            return Err(Refusal::Input(loaded.diagnostics));
        }
        selected = Some((selection, loaded.steps));
    }
    let host = real::connect(access).await?;
    let found = survey::survey(&host, selected, false).await?;
    let mut json = json!(found.shown);
    json["msg"] = status::summary(&found.shown).into();
    json["problems"] = found.shown.has_problems().into();
    json["drift"] = found.shown.has_drift().into();
    json["warnings"] = found.cautions.into();
    Ok(json)
}
