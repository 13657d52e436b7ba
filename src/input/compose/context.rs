//! The files of a build's context whose change calls for a new image.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use glob::{MatchOptions, Pattern};
use sha2::{Digest, Sha256};

use super::project::Project;
use crate::spec::names::SNAPSHOTS_DIR;

/// A directory, and what does not count in it.
pub struct Context {
    dir: PathBuf,
    /// The lines of `.dockerignore`, each with whether it is an exception.
    rules: Vec<(Pattern, bool)>,
    /// The Compose files, and the data that services write. Either would have the image built again and again.
    spared: Vec<PathBuf>,
}

impl Context {
    /// The context of a build from a directory.
    pub fn new(project: &Project, dir: PathBuf, recipe: Option<&String>) -> Self {
        let endings = [".containerignore", ".dockerignore"];
        let of_recipe = recipe
            .into_iter()
            .flat_map(|it| endings.map(|ending| PathBuf::from(format!("{it}{ending}"))));
        let lists = Vec::from_iter(of_recipe.chain(endings.map(|it| dir.join(it))));
        let text = lists
            .iter()
            .find_map(|it| std::fs::read_to_string(it).ok())
            .unwrap_or_default();
        let rule = |line: &str| {
            let path = line
                .trim_start_matches('!')
                .trim_start_matches("./")
                .trim_matches('/');
            Some((Pattern::new(path).ok()?, line.starts_with('!')))
        };
        let rules = text
            .lines()
            .map(str::trim)
            .filter(|it| !it.starts_with('#'))
            .filter_map(rule)
            .collect();
        let written = project.written_paths().map(Path::to_owned);
        let spared = written
            .chain(project.files.clone())
            .chain([dir.join(".git")])
            .collect();
        Self { dir, rules, spared }
    }

    /// Adds the names, modes and content of its files. What cannot be read is for the build to complain of.
    pub fn add_to(&self, digest: &mut Sha256) {
        let has_exceptions = self.rules.iter().any(|(_, is_exception)| *is_exception);
        let mut pending = vec![self.dir.clone()];
        while let Some(dir) = pending.pop() {
            let mut paths = Vec::from_iter(
                dir.read_dir()
                    .into_iter()
                    .flatten()
                    .flatten()
                    .map(|it| it.path()),
            );
            paths.sort();
            for path in paths
                .into_iter()
                .filter(|it| !self.spared.contains(it) && !it.ends_with(SNAPSHOTS_DIR))
            {
                let name = path.strip_prefix(&self.dir).unwrap_or(&path);
                let (Ok(metadata), is_ignored) = (path.symlink_metadata(), self.ignores(name))
                else {
                    continue;
                };
                if metadata.is_dir() {
                    pending.extend((!is_ignored || has_exceptions).then_some(path));
                } else if !is_ignored {
                    digest.update(format!(
                        "{name:?} {:?} {} {}\n",
                        path.read_link().ok(),
                        metadata.mode() & 0o100,
                        metadata.len()
                    ));
                    if metadata.is_file() {
                        digest.update(crate::host::real::file_digest(&path).unwrap_or_default());
                    }
                }
            }
        }
    }

    /// The last rule that matches a path, or a directory above it, decides.
    fn ignores(&self, name: &Path) -> bool {
        let options = MatchOptions {
            require_literal_separator: true,
            ..MatchOptions::new()
        };
        let matches = |pattern: &Pattern| {
            name.ancestors()
                .any(|it| !it.as_os_str().is_empty() && pattern.matches_path_with(it, options))
        };
        self.rules
            .iter()
            .rfind(|(pattern, _)| matches(pattern))
            .is_some_and(|(_, is_exception)| !is_exception)
    }
}
