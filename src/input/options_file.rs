//! The file in which a directory keeps its options.

use std::path::{Path, PathBuf};

use super::diagnostic::{Diagnostic, Diagnostics, Severity};
use super::safe_words::SafeWords;
use super::source::Source;
use crate::spec::step::step_number;
use crate::syntax::{Member, Problem};

/// Its name. The dot keeps it from being a definition.
pub(super) const FILE_NAME: &str = ".container-manage.yml";

/// A directory's options, parsed and not yet understood.
pub struct OptionsFile {
    pub path: PathBuf,
    source: Source,
}

impl OptionsFile {
    /// Reads the options of a directory, if it has any. A `step_N` without its own has its tree's.
    pub fn read(dir: &Path) -> Result<Option<Self>, Vec<Diagnostic>> {
        let mut candidates = vec![dir.join(FILE_NAME)];
        if let Some(step) = numbered(dir) {
            candidates.push(step.with_file_name(FILE_NAME));
        }
        let mut candidates = candidates.into_iter();
        let Some(path) = candidates.find(|path| path.symlink_metadata().is_ok()) else {
            return Ok(None);
        };
        let mut diagnostics = Diagnostics::default();
        let Some(source) = Source::read_even_if_empty(&path, &mut diagnostics) else {
            return Err(diagnostics.into_vec());
        };
        let file = Self { path, source };
        let tree = &file.source.tree;
        if !tree.is_null() && tree.members().is_none() {
            let message = format!("options are a mapping, not {}", tree.describe());
            let problem = Problem::new(tree.at, message, "write lines such as `flavor: plain`");
            return Err(vec![file.error(problem)]);
        }
        Ok(Some(file))
    }

    /// Each option with its value.
    pub fn members(&self) -> &[Member] {
        self.source.tree.members().unwrap_or_default()
    }

    /// Places a mistake in this file. The line is shown without its values.
    pub fn error(&self, problem: Problem) -> Diagnostic {
        let mut safe = SafeWords::default();
        for member in self.members() {
            safe.allow(&member.key);
        }
        self.source.diagnostic(Severity::Error, problem, &safe)
    }
}

/// The path by which a directory is a `step_N`, if it is one: as it was given, or else resolved.
pub(super) fn numbered(dir: &Path) -> Option<PathBuf> {
    let paths = [std::path::absolute(dir), dir.canonicalize()];
    let mut paths = paths.into_iter().flatten();
    paths.find(|path| step_number(path).is_some())
}
