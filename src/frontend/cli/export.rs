//! The command that writes definitions as Quadlet files.

use std::collections::BTreeSet;
use std::path::Path;

use serde_json::json;

use super::commands::{Cli, ExportArgs};
use super::queries::{Answer, load, revisions_on_an_empty_node};
use crate::frontend::process::Refusal;
use crate::host::real::write_files;
use crate::render::counted;
use crate::spec::quadlet::{File, Files};
use crate::spec::secrets::printable;
use crate::spec::step::{Step, step_number};
use crate::spec::unit_file::export;

/// `export`. It overwrites nothing.
pub async fn export(cli: &Cli, given: &ExportArgs) -> Result<Answer, Refusal> {
    let selection = cli.selection(&given.dir, &given.definitions)?;
    let steps = load(&selection)?;
    let out = &given.out;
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
    let mut text = String::new();
    for step in &steps {
        let folder = folder_of(step, &given.dir);
        for revision in revisions_on_an_empty_node(step, &[], &cli.node.realm).await {
            let exported = export::export(&revision, step, &declared, &cli.node.realm);
            for (path, file) in exported.files {
                files.insert(format!("{folder}{path}"), file);
            }
            for loss in exported.losses {
                let name = revision.name();
                text += &(printable(&format!("{name}: {loss}")) + "\n");
                losses.push(json!({"name": name, "message": loss}));
            }
        }
    }
    if let Some(path) = &selection.options_file {
        let content = std::fs::read(path)
            .map_err(|cause| format!("cannot read {}: {cause}", path.display()))?;
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        files.insert(name.into_owned(), File::new(content, 0o600));
    }
    write_files(out, &files)?;
    text += &format!("Wrote {}.\n", counted(files.len(), "file", "files"));
    let json = json!({"files": Vec::from_iter(files.keys()), "losses": losses});
    Ok(Answer::new(json, text))
}

/// The steps of a tree keep their folders. A step that was named itself gets none.
fn folder_of(step: &Step, named: &Path) -> String {
    let is_named = named.canonicalize().is_ok_and(|dir| dir == step.dir);
    match step_number(step.given_dir()) {
        Some(number) if !is_named => format!("step_{number}/"),
        _ => String::new(),
    }
}
