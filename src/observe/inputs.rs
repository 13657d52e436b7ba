//! What a definition takes from the node's files: env files, watched paths, content and the config
//! hash.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use chrono::{DateTime, Utc};

use super::env_file;
use crate::compat::config_hash::{self, EdpmRelease};
use crate::compat::flavor::HashSource;
use crate::host::files::{Files, Recipe};
use crate::host::{Error, Result};
use crate::spec::copies::FILE_PREFIX;
use crate::spec::definition::Definition;
use crate::spec::fingerprint::{Content, sha256};
use crate::spec::options::Options;
use crate::spec::revision::{HEALTHCHECK_DISABLED, Revision, Variables};
use crate::spec::step::Step;
use crate::spec::values::{Origin, Sensitive};

/// What one definition takes from the node's files.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Inputs {
    /// Env files, watched paths and content, under names such as `watch /etc/app`.
    pub files: BTreeMap<String, Content>,
    pub config_hash: Option<Content>,

    /// What its `files` hold, or a secret's own value.
    pub contents: BTreeMap<String, Sensitive>,
    /// The variables that the env files set.
    pub environment: Variables,
    /// Why the container could not be made now. An earlier job may yet put that right.
    pub problems: Vec<String>,
}

impl Inputs {
    /// Everything that goes into a fingerprint beside the definition and the config hash.
    pub fn digests(&self, definition: &Definition, options: &Options) -> BTreeMap<String, String> {
        let mut digests = BTreeMap::new();
        for (name, content) in &self.files {
            digests.insert(name.clone(), content.digest.clone());
        }
        if options.healthcheck_disabled && definition.settings.healthcheck.is_active() {
            digests.insert(HEALTHCHECK_DISABLED.to_owned(), "true".to_owned());
        }
        digests
    }
}

/// Reads inputs. It hashes each tree once, since many containers mount the same directory.
pub struct Reader<'a> {
    files: &'a dyn Files,
    trees: BTreeMap<(Recipe, PathBuf, Vec<String>), Content>,
}

impl<'a> Reader<'a> {
    /// A reader that has seen nothing yet.
    pub fn new(files: &'a dyn Files) -> Self {
        Self {
            files,
            trees: BTreeMap::new(),
        }
    }

    /// One definition's inputs. What cannot be read is among their problems.
    pub async fn read(&mut self, step: &Step, definition: &Definition) -> Inputs {
        let mut inputs = read_env_files(self.files, definition);
        read_contents(self.files, step, definition, &mut inputs);
        for path in &definition.settings.watch {
            match self.tree(Recipe::Own, Path::new(&path.0), &[]).await {
                Ok(content) => {
                    inputs.files.insert(format!("watch {path}"), content);
                }
                Err(cause) => {
                    let problem = format!("cannot read the watched path {path}: {cause}");
                    inputs.problems.push(problem);
                }
            }
        }
        let has_hash = step.options.config_hash || definition.declared_hash.is_some();
        if definition.is_workload()
            && has_hash
            && let Err(cause) = self.hash_config(step, definition, &mut inputs).await
        {
            let problem = format!("cannot compute the config hash: {cause}");
            inputs.problems.push(problem);
        }
        inputs
    }

    async fn tree(&mut self, recipe: Recipe, path: &Path, excluded: &[String]) -> Result<Content> {
        let key = (recipe, path.to_owned(), excluded.to_vec());
        if let Some(content) = self.trees.get(&key) {
            return Ok(content.clone());
        }
        let content = self.files.digest(recipe, path, excluded).await?;
        self.trees.insert(key, content.clone());
        Ok(content)
    }

    async fn hash_config(
        &mut self,
        step: &Step,
        definition: &Definition,
        inputs: &mut Inputs,
    ) -> Result<()> {
        let paths = hashed_paths(step, definition);
        if step.flavor().hash_source != HashSource::Content {
            inputs.config_hash = joined(read_checksum_files(self.files, &paths)?);
            return Ok(());
        }
        let excluded = &definition.settings.edpm_exclude_files_from_hash;
        let mut parts = Vec::new();

        for path in paths {
            // The role's recipe has no eye for a file that lies in none of its directories.
            let is_any_release = step.options.edpm_release == EdpmRelease::Any;
            let recipe = if is_any_release && self.files.is_file(&path) {
                Recipe::Own
            } else {
                Recipe::Edpm
            };
            parts.push(self.tree(recipe, &path, excluded).await?);
        }
        inputs.config_hash = joined(parts);
        Ok(())
    }
}

fn read_checksum_files(files: &dyn Files, paths: &[PathBuf]) -> Result<Vec<Content>> {
    let mut parts = Vec::new();
    for path in paths.iter().filter(|path| files.exists(path)) {
        let file = files.read(path)?;
        let text = String::from_utf8_lossy(&file.bytes);
        parts.push(Content {
            digest: text.trim_matches('\n').to_owned(),
            modified: file.modified,
        });
    }
    parts.retain(|part| !part.digest.is_empty());
    Ok(parts)
}

fn joined(parts: Vec<Content>) -> Option<Content> {
    parts.into_iter().reduce(|first, second| Content {
        digest: format!("{}-{}", first.digest, second.digest),
        modified: first.modified.max(second.modified),
    })
}

fn read_contents(files: &dyn Files, step: &Step, definition: &Definition, inputs: &mut Inputs) {
    for (key, origin) in definition.origins() {
        let payload = match read_origin(files, &step.dir, origin) {
            Ok(payload) => payload,
            Err(problem) => {
                inputs.problems.push(problem);
                continue;
            }
        };
        let path = key.strip_prefix(FILE_PREFIX).unwrap_or_default();
        let file = definition.settings.files.0.get(path);
        let attributes = file.map(|file| format!("{} {} {}\0", file.mode, file.uid, file.gid));
        let content = Content {
            digest: sha256([attributes.unwrap_or_default().as_bytes(), &payload.0].concat()),
            // No container can have it unless it was made with it, so it is newer than any.
            modified: DateTime::<Utc>::MAX_UTC,
        };
        inputs.files.insert(key.clone(), content);
        inputs.contents.insert(key, payload);
    }
}

fn read_origin(files: &dyn Files, dir: &Path, origin: Origin) -> Result<Sensitive, String> {
    let path = match origin {
        Origin::Inline(payload) => return Ok(payload),
        Origin::Path(path) => dir.join(path),
    };
    let file = files.read(&path);
    let payload = file.and_then(|file| Sensitive::new(file.bytes).map_err(Error::new));
    payload.map_err(|cause| format!("cannot use {}: {cause}", path.display()))
}

fn read_env_files(files: &dyn Files, definition: &Definition) -> Inputs {
    let mut inputs = Inputs::default();
    for path in &definition.settings.env_file {
        if let Err(cause) = read_env_file(files, &path.0, &mut inputs) {
            let problem = format!("cannot read the env file {path}: {cause}");
            inputs.problems.push(problem);
        }
    }
    inputs
}

fn read_env_file(files: &dyn Files, path: &str, inputs: &mut Inputs) -> Result<()> {
    let file = files.read(Path::new(path))?;
    let parsed = env_file::parse(&file.bytes).map_err(Error::new)?;
    let name = format!("env_file {path}");
    let content = Content {
        digest: parsed.digest,
        modified: file.modified,
    };
    inputs.files.insert(name, content);
    inputs.environment.extend(parsed.variables);
    Ok(())
}

/// What a revision's env files set, if they still say what they said when it was applied.
pub fn unchanged_environment(files: &dyn Files, revision: &Revision) -> Option<Variables> {
    let inputs = read_env_files(files, &revision.definition);
    let mut found = inputs.files.iter();
    let is_same = found.all(|(name, content)| revision.digests.get(name) == Some(&content.digest));
    (is_same && inputs.problems.is_empty()).then_some(inputs.environment)
}

fn hashed_paths(step: &Step, definition: &Definition) -> Vec<PathBuf> {
    let mounted = definition.footprint().hashed_paths();
    match step.flavor().hash_source {
        HashSource::ChecksumFiles { parents } => config_hash::checksum_files(parents, &mounted),
        HashSource::Content => {
            config_hash::edpm_trees(step.options.edpm_release, &step.dir, &mounted)
        }
    }
}

/// The files and trees whose content decides whether a definition's container is replaced.
pub fn paths(step: &Step, definition: &Definition) -> BTreeSet<PathBuf> {
    let settings = &definition.settings;
    let named = settings.env_file.iter().chain(&settings.watch);
    let mut paths: BTreeSet<PathBuf> = named.map(|path| PathBuf::from(&path.0)).collect();
    for (_, origin) in definition.origins() {
        if let Origin::Path(path) = origin {
            paths.insert(step.dir.join(path));
        }
    }
    if step.options.config_hash {
        paths.extend(hashed_paths(step, definition));
    }
    paths
}

/// Whether inputs that have just been read came from files that nobody was half-way through
/// writing.
pub async fn are_whole(
    files: &dyn Files,
    step: &Step,
    definition: &Definition,
    read: &Inputs,
) -> bool {
    let paths = Vec::from_iter(paths(step, definition));
    if paths.is_empty() {
        return true;
    }
    // A writer that had done by the time of the first question has changed what the second reads.
    files.open_for_writing(&paths).is_none()
        && Reader::new(files).read(step, definition).await == *read
}
