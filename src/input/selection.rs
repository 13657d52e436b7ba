//! What a caller asks to have read.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use super::overrides::Override;
use crate::spec::compose::ProjectReading;
use crate::spec::options::Options;
use crate::spec::realm::Realm;
use crate::spec::revision::Variables;
use crate::spec::step::Reading;
use crate::syntax::Member;

/// What to read, and how it is to be applied.
#[derive(Clone, Debug, Default)]
pub struct Selection {
    /// A step, or a tree of `step_N` directories.
    pub dir: PathBuf,
    /// Definitions by name, to take in place of a directory's files.
    pub inline: Option<Vec<Member>>,
    /// The texts of Quadlet files and of what they name, by path, likewise.
    pub inline_quadlets: Option<BTreeMap<String, String>>,
    /// Whether Quadlet files count in a directory that also has JSON or YAML, which is then data.
    pub prefers_quadlet: bool,
    /// How to read a Compose project.
    pub project: ProjectReading,
    /// The caller's variables, which a Compose project may name.
    pub environment: Variables,
    /// The file that gave some of these options, if one did.
    pub options_file: Option<PathBuf>,
    /// Replaces the `config_id` that the directory's name gives.
    pub config_id: Option<String>,
    /// The files to apply. With no pattern, all are.
    pub patterns: Vec<glob::Pattern>,
    /// If there are any, only the files with these names are applied.
    pub only: Vec<String>,
    /// These are applied after those of `override_file`.
    pub overrides: Vec<Override>,
    pub override_file: Option<PathBuf>,
    /// Playbooks pass one set of overrides to every step, and a `config_id` with any directory.
    pub compat: bool,
    /// Whether a missing `dir` is only a warning.
    pub missing_dir_is_empty: bool,
    pub options: Options,
    pub realm: Rc<Realm>,
}

impl Selection {
    /// One step, read as it was before.
    pub fn again(dir: &Path, reading: &Reading, options: &Options, realm: &Rc<Realm>) -> Self {
        let patterns = reading.patterns.iter();
        Self {
            dir: dir.to_owned(),
            patterns: patterns.flat_map(|text| glob::Pattern::new(text)).collect(),
            only: reading.only.iter().cloned().collect(),
            compat: reading.compat,
            prefers_quadlet: reading.prefers_quadlet,
            project: reading.project.clone().unwrap_or_default(),
            options: options.clone(),
            realm: Rc::clone(realm),
            ..Self::default()
        }
    }

    pub(super) fn reading(&self) -> Reading {
        Reading {
            patterns: self.patterns.iter().map(ToString::to_string).collect(),
            only: self.only.iter().cloned().collect(),
            compat: self.compat,
            prefers_quadlet: self.prefers_quadlet,
            project: None,
        }
    }

    /// Whether it is wanted, and a pattern matches its file's name, with or without the ending.
    pub(super) fn selects(&self, name: &str, path: &Path) -> bool {
        if !self.only.is_empty() && !self.only.iter().any(|wanted| wanted == name) {
            return false;
        }
        let file_name = path.file_name().unwrap_or_default().to_string_lossy();
        self.patterns.is_empty()
            || self
                .patterns
                .iter()
                .any(|pattern| pattern.matches(&file_name) || pattern.matches(name))
    }
}
