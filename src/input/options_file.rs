//! The file in which a directory keeps its options.

use std::path::{Path, PathBuf};

use super::compose;
use super::diagnostic::{Diagnostic, Diagnostics, Severity};
use super::safe_words::SafeWords;
use super::source::Source;
use super::source::read_text;
use crate::spec::step::step_number;
use crate::state::stacks::stack_of_file;
use crate::syntax::yaml;
use crate::syntax::{Member, Problem};

/// The files of options in a directory. The dot keeps one from being a definition, and it may have
/// any ending that a definition may.
pub(super) fn files_in(dir: &Path) -> Vec<PathBuf> {
    let mut found = Vec::new();
    for stem in [".container-manage", ".container_manage"] {
        let paths = ["yml", "yaml", "json"].map(|ending| dir.join(format!("{stem}.{ending}")));
        found.extend(paths.into_iter().filter(|it| it.symlink_metadata().is_ok()));
    }
    found
}

/// A directory's options, parsed and not yet understood.
pub struct OptionsFile {
    pub path: PathBuf,
    source: Source,
}

impl OptionsFile {
    /// Reads the options of a directory, if it has any. A `step_N` without its own has its tree's.
    pub fn read(dir: &Path) -> Result<Option<Self>, Vec<Diagnostic>> {
        let dir = stack_of_file(dir);
        let mut paths = files_in(dir);
        if let Some(tree) = numbered(dir).as_deref().and_then(Path::parent)
            && paths.is_empty()
        {
            paths = files_in(tree);
        }
        let mut diagnostics = Diagnostics::default();
        let path = match &paths[..] {
            [] => return Ok(Self::of_project(dir)),
            [only] => only.clone(),
            [first, second, ..] => {
                let message = format!("{} has this directory's options too", first.display());
                diagnostics.error(second, message, "keep one of the two files");
                return Err(diagnostics.0);
            }
        };
        let Some(source) = Source::read_even_if_empty(&path, &mut diagnostics) else {
            return Err(diagnostics.0);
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

    /// The options at the top of a project's default files. The reader of the project reports a file that does not parse.
    fn of_project(dir: &Path) -> Option<Self> {
        compose::default_files(dir)
            .into_iter()
            .rev()
            .find_map(|path| {
                let text = read_text(&path, &mut Diagnostics::default())
                    .filter(|it| it.contains(compose::OWN_KEYS))?;
                let tree = yaml::read_compose(&text, 0)
                    .ok()?
                    .iter()
                    .find_map(|it| it.get(compose::OWN_KEYS).cloned())?;
                Some(Self {
                    source: Source::part(&path, text, tree),
                    path,
                })
            })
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
