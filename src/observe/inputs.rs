//! What a definition takes from the node's files: env files, watched paths and the config hash.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use super::env_file;
use crate::compat::config_hash;
use crate::compat::flavor::HashSource;
use crate::host::files::Files;
use crate::host::{Error, Result};
use crate::spec::definition::Definition;
use crate::spec::fingerprint::Content;
use crate::spec::options::Options;
use crate::spec::revision::{Revision, Variables};
use crate::spec::step::Step;

/// What one definition takes from the node's files.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Inputs {
    /// Env files and watched paths, under names such as `watch /etc/app`.
    pub files: BTreeMap<String, Content>,
    /// The digests that release 1.0 gave to those env files that it misread, under the same names.
    pub former_digests: BTreeMap<String, String>,
    pub config_hash: Option<Content>,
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
            digests.insert("--healthcheck-disabled".to_owned(), "true".to_owned());
        }
        digests
    }
}

/// Reads inputs. It hashes each tree once, since many containers mount the same directory.
pub struct Reader<'a> {
    files: &'a dyn Files,
    trees: BTreeMap<(PathBuf, Vec<String>), Content>,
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
        for path in &definition.settings.watch {
            match self.tree(Path::new(&path.0), &[]).await {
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
        if definition.is_container() && has_hash {
            match self.config_hash(step, definition).await {
                Ok(hash) => inputs.config_hash = hash,
                Err(cause) => {
                    let problem = format!("cannot compute the config hash: {cause}");
                    inputs.problems.push(problem);
                }
            }
        }
        inputs
    }

    async fn tree(&mut self, path: &Path, excluded: &[String]) -> Result<Content> {
        let key = (path.to_owned(), excluded.to_vec());
        if let Some(content) = self.trees.get(&key) {
            return Ok(content.clone());
        }
        let content = self.files.digest(path, excluded).await?;
        self.trees.insert(key, content.clone());
        Ok(content)
    }

    async fn config_hash(
        &mut self,
        step: &Step,
        definition: &Definition,
    ) -> Result<Option<Content>> {
        let excluded = &definition.settings.edpm_exclude_files_from_hash;
        let mut parts = Vec::new();
        for path in hashed_paths(step, definition) {
            if !self.files.exists(&path) {
                continue;
            }
            parts.push(match step.flavor().hash_source {
                HashSource::Content { .. } => self.tree(&path, excluded).await?,
                HashSource::ChecksumFiles { .. } => {
                    let file = self.files.read(&path)?;
                    let text = String::from_utf8_lossy(&file.bytes);
                    Content {
                        digest: text.trim_matches('\n').to_owned(),
                        modified: file.modified,
                    }
                }
            });
        }
        parts.retain(|part| !part.digest.is_empty());
        Ok(parts.into_iter().reduce(|first, second| Content {
            digest: format!("{}-{}", first.digest, second.digest),
            modified: first.modified.max(second.modified),
        }))
    }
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
    if let Some(former) = parsed.former_digest {
        inputs.former_digests.insert(name.clone(), former);
    }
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
    let volumes = definition.settings.volumes.iter();
    let mounted = volumes.filter_map(|volume| volume.0.host_path());
    config_hash::hashed_paths(step.flavor(), mounted)
}

/// The files and trees whose content decides whether a definition's container is replaced.
pub fn paths(step: &Step, definition: &Definition) -> BTreeSet<PathBuf> {
    let settings = &definition.settings;
    let named = settings.env_file.iter().chain(&settings.watch);
    let mut paths: BTreeSet<PathBuf> = named.map(|path| PathBuf::from(&path.0)).collect();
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

/// A message for each host path that a container needs and that does not exist.
pub fn missing_paths(files: &dyn Files, definition: &Definition) -> Vec<String> {
    let mounts = definition.settings.all_mounts();
    let mounted = mounts.iter().filter_map(|mount| mount.host_path());
    let devices = definition.settings.devices.iter();
    let devices = devices.filter_map(|device| device.0.split(':').next());
    mounted
        .chain(devices)
        .filter(|path| !files.exists(Path::new(path)))
        .map(|path| {
            format!("the host path {path} does not exist: create it, or correct the definition")
        })
        .collect()
}
