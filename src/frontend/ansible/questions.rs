//! The states that only look. What they find is their answer, and does not fail the task.

use serde_json::{Value as Json, json};

use crate::frontend::inquiry;
use crate::frontend::process::Refusal;
use crate::host::real::Access;
use crate::input::Selection;
use crate::render::json::versioned;
use crate::render::{counted, status};
use crate::spec::secrets::Secrets;

/// What a task that only looks wants to know.
pub enum Question {
    /// Of one stack, or of the node.
    Status(Option<Box<Selection>>),
    /// Of the containers with these names, or of all.
    Health(Vec<String>),
    Generations,
    Snapshots,
}

/// The task's result.
pub async fn answer(
    question: &Question,
    access: &Access,
    secrets: Secrets,
) -> Result<Json, Refusal> {
    let mut json = match question {
        Question::Status(selection) => {
            let (found, _) = inquiry::status(access, selection.as_deref(), false).await?;
            let mut json = json!(found.shown);
            json["msg"] = status::summary(&found.shown).into();
            json["problems"] = found.shown.has_problems().into();
            json["drift"] = found.shown.has_drift().into();
            json["warnings"] = found.cautions.into();
            json
        }
        Question::Health(names) => {
            let rows = inquiry::health(access, names, secrets).await?;
            json!({
                "msg": status::health_summary(&rows),
                "healthy": rows.iter().all(|row| row.is_well()),
                "containers": rows,
            })
        }
        Question::Snapshots => {
            let rows = inquiry::snapshots(access)?;
            json!({"msg": counted(rows.len(), "copy is kept", "copies are kept"), "snapshots": rows})
        }
        Question::Generations => {
            let headings = inquiry::generations(access)?;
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
