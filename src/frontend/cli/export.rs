//! The command that writes definitions as Quadlet files.

use std::collections::BTreeSet;
use std::path::Path;
use std::process::ExitCode;

use serde_json::json;

use super::queries::{load, print_json, revisions_on_an_empty_node};
use crate::frontend::process::Refusal;
use crate::host::real::write_files;
use crate::input::Selection;
use crate::render::{counted, print};
use crate::spec::quadlet::Files;
use crate::spec::secrets::printable;
use crate::spec::step::{Step, step_number};
use crate::spec::unit_file::export;

/// `export`. It overwrites nothing.
pub async fn export(selection: &Selection, out: &Path, as_json: bool) -> Result<ExitCode, Refusal> {
    let steps = load(selection)?;
    if out.exists() && !out.read_dir().is_ok_and(|mut names| names.next().is_none()) {
        let out = out.display();
        return Err(format!("{out} is not an empty directory; name a new one").into());
    }
    let definitions = steps.iter().flat_map(|step| &step.definitions);
    let declared: BTreeSet<_> = definitions
        .filter_map(|definition| definition.resource())
        .filter(|resource| !resource.external)
        .map(|resource| resource.id.clone())
        .collect();
    let mut files = Files::new();
    let mut losses = Vec::new();
    for step in &steps {
        let folder = folder_of(step, selection);
        for revision in revisions_on_an_empty_node(step, &[]).await {
            let exported = export::export(&revision, step, &declared);
            for (path, file) in exported.files {
                files.insert(format!("{folder}{path}"), file);
            }
            for loss in exported.losses {
                losses.push((revision.name().to_owned(), loss));
            }
        }
    }
    write_files(out, &files)?;
    if as_json {
        let losses = losses
            .iter()
            .map(|(name, loss)| json!({"name": name, "message": loss}));
        print_json(
            json!({"files": Vec::from_iter(files.keys()), "losses": Vec::from_iter(losses)}),
        );
    } else {
        for (name, loss) in &losses {
            print(&(printable(&format!("{name}: {loss}")) + "\n"));
        }
        print(&format!(
            "Wrote {}.\n",
            counted(files.len(), "file", "files")
        ));
    }
    Ok(ExitCode::SUCCESS)
}

/// The steps of a tree keep their folders. A step that was named itself gets none.
fn folder_of(step: &Step, selection: &Selection) -> String {
    let is_named = selection
        .dir
        .canonicalize()
        .is_ok_and(|dir| dir == step.dir);
    let number = step_number(step.given_dir());
    match number {
        Some(number) if !is_named => format!("step_{number}/"),
        _ => String::new(),
    }
}
