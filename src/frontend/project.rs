//! The flags that say how a Compose project is read, and what its stack remembers of them.

use std::path::{Path, PathBuf};

use clap::Args;

use crate::input::{self, Selection};
use crate::spec::compose::ProjectReading;
use crate::state::StepRecord;
use crate::state::stacks::stack_of_file;

/// Each is remembered. An empty value goes back to Compose's default.
#[derive(Args, Clone, Debug, Default)]
pub struct ProjectArgs {
    /// A Compose file, in place of compose.yaml; each further one is laid over it
    #[arg(long, value_name = "FILE")]
    file: Vec<String>,
    /// Also run the Compose services that have this profile
    #[arg(long, value_name = "NAME")]
    profile: Vec<String>,
    /// What a Compose project's containers, networks and volumes are named after [default: its `name`, or else its directory's]
    #[arg(long, value_name = "NAME", value_parser = project_name)]
    project_name: Option<String>,
    /// A file of variables for a Compose project, in place of .env
    #[arg(long, value_name = "FILE")]
    env_file: Vec<String>,
}

fn project_name(text: &str) -> Result<String, &'static str> {
    let is_plain = text
        .chars()
        .all(|c| c.is_ascii_lowercase() || c.is_ascii_digit() || "_-".contains(c));
    if !is_plain || !text.starts_with(|c: char| c.is_ascii_alphanumeric()) {
        return Err(
            "write lower-case letters, digits, `_` and `-`, starting with a letter or a digit",
        );
    }
    Ok(text.to_owned())
}

impl ProjectArgs {
    /// Lays these flags and the caller's variables over what the steps that were applied from the directory remember.
    pub fn complete(&self, selection: &mut Selection, applied: &[StepRecord]) {
        let given = selection.dir.clone();
        let dir = stack_of_file(&given);
        selection.dir = dir.to_owned();

        let name = self
            .project_name
            .clone()
            .or(std::env::var("COMPOSE_PROJECT_NAME")
                .ok()
                .filter(|it| !it.is_empty()));
        let known = applied
            .iter()
            .filter_map(|step| step.reading.project.as_ref());
        let earlier = known
            .filter(|it| name.as_ref().is_none_or(|name| *name == it.name))
            .min_by_key(|it| it.is_name_given);
        let mut project = earlier.cloned().unwrap_or_default();
        if let Some(name) = &self.project_name {
            project = ProjectReading {
                name: name.clone(),
                is_name_given: true,
                ..project
            };
        }
        if dir != given {
            project.files = Vec::from_iter(
                given
                    .file_name()
                    .map(PathBuf::from)
                    .into_iter()
                    .chain(paths(&self.file, dir)),
            );
        } else if !self.file.is_empty() {
            project.files = paths(&self.file, dir);
        }
        if !self.env_file.is_empty() {
            project.env_files = paths(&self.env_file, dir);
        }
        if !self.profile.is_empty() {
            project.profiles = self
                .profile
                .iter()
                .filter(|it| !it.is_empty())
                .cloned()
                .collect();
        }
        selection.project = project;
        if input::is_project(selection) {
            let variables = std::env::vars_os().filter_map(|(name, value)| {
                Some((name.into_string().ok()?, value.into_string().ok()?))
            });
            selection.environment = variables.collect();
        }
    }
}

/// Paths from the stack's directory, or else from the caller's. Those within the stack stay relative, and so move with it.
fn paths(given: &[String], dir: &Path) -> Vec<PathBuf> {
    let whole = |path: &Path| std::path::absolute(path).unwrap_or_default();
    let found = given.iter().filter(|it| !it.is_empty()).map(|it| {
        let own = dir.join(it);
        whole(if own.exists() || !Path::new(it).exists() {
            &own
        } else {
            it.as_ref()
        })
    });
    found
        .map(|path| path.strip_prefix(whole(dir)).unwrap_or(&path).to_owned())
        .collect()
}
