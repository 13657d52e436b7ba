//! Reads a Compose project into one step of ordinary definitions. The meaning is docker-compose's.
//!
//! `project` finds the files and the variables, `model` merges the files into one tree, and `service`, `images`
//! and `resources` turn that into the trees of definitions. From there on, the rules are those for any definition.

mod build;
mod context;
mod data_variables;
mod dotenv;
mod entries;
mod images;
mod long_form;
mod merge;
mod model;
mod names;
mod nodes;
mod project;
mod resources;
mod service;
mod texts;
mod variables;
mod words;

#[cfg(test)]
mod tests;

use std::path::Path;

pub use entries::load;
pub use project::default_files;
use project::usual_files;
pub use service::OWN_KEYS;

use super::Selection;
use super::diagnostic::Diagnostics;
use super::layout::entry_file_name;
use super::source::read_text;
use crate::spec::quadlet::Form;
use crate::spec::step::step_number;

/// Whether a selection means a Compose project. A directory that has steps or Quadlet files is theirs, unless a
/// file is named: many keep a compose.yaml beside those, for other users.
pub fn is_meant(selection: &Selection) -> bool {
    if selection.inline.is_some() || selection.inline_quadlets.is_some() {
        return false;
    }
    if !selection.project.files.is_empty() {
        return true;
    }
    let dir = &selection.dir;
    let text_of = |path: &Path| read_text(path, &mut Diagnostics::default()).unwrap_or_default();
    let has_file = match usual_files(dir).first() {
        // A definition may be called `compose`.
        Some(main) => !text_of(main).lines().any(|line| {
            ["image:", "kind:", "action:"]
                .iter()
                .any(|key| line.starts_with(key))
        }),
        None => text_of(&dir.join(".env"))
            .lines()
            .any(|line| line.starts_with("COMPOSE_FILE=")),
    };
    let is_other_format =
        |path: &Path| step_number(path).is_some() || Form::split(&entry_file_name(path)).is_some();
    has_file
        && !selection.prefers_quadlet
        && !dir
            .read_dir()
            .into_iter()
            .flatten()
            .flatten()
            .any(|it| is_other_format(&it.path()))
}

/// The same for a directory, with no flags.
pub fn is_project_dir(dir: &Path) -> bool {
    is_meant(&Selection {
        dir: dir.to_owned(),
        ..Selection::default()
    })
}
