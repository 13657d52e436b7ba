//! What a definition takes from the host: env files, watched paths, the config hash, and whether its mounts exist.

use std::collections::{BTreeMap, HashMap};
use std::io;
use std::path::{Path, PathBuf};

use super::tree;
use crate::compat::flavor::HashSource;
use crate::model::snapshot::Snapshot;
use crate::spec::definition::Definition;
use crate::spec::fingerprint::{Content, Inputs, sha256};
use crate::spec::step::Step;

const MAX_ENV_FILE_BYTES: u64 = 1 << 20;

/// Remembers each tree's digest, since many containers mount the same directory.
#[derive(Default)]
pub struct HostFiles {
    trees: HashMap<(PathBuf, Vec<String>), Content>,
}

impl HostFiles {
    pub fn refresh(&mut self, snapshot: &mut Snapshot, step: &Step, definition: &Definition) {
        snapshot.inputs.insert(
            (step.config_id.clone(), definition.name.clone()),
            self.read(step, definition),
        );
    }

    pub fn read(&mut self, step: &Step, definition: &Definition) -> Inputs {
        let (settings, mut inputs) = (&definition.settings, Inputs::default());
        for path in &settings.env_file {
            match read_env_file(Path::new(&path.0)) {
                Ok((variables, content)) => {
                    inputs.environment.extend(variables);
                    inputs.files.insert(format!("env_file {path}"), content);
                }
                Err(cause) => inputs
                    .problems
                    .push(format!("cannot read the env file {path}: {cause}")),
            }
        }
        for path in &settings.watch {
            match self.tree(Path::new(&path.0), &[]) {
                Ok(content) => drop(inputs.files.insert(format!("watch {path}"), content)),
                Err(cause) => inputs
                    .problems
                    .push(format!("cannot read the watched path {path}: {cause}")),
            }
        }
        if definition.is_container()
            && (step.options.config_hash || definition.declared_hash.is_some())
        {
            match self.config_hash(step, definition) {
                Ok(hash) => inputs.config_hash = hash,
                Err(cause) => inputs
                    .problems
                    .push(format!("cannot compute the config hash: {cause}")),
            }
        }
        inputs
    }

    fn tree(&mut self, path: &Path, excluded: &[String]) -> io::Result<Content> {
        let key = (path.to_owned(), excluded.to_vec());
        if let Some(content) = self.trees.get(&key) {
            return Ok(content.clone());
        }
        let content = tree::digest(path, excluded)?;
        self.trees.insert(key, content.clone());
        Ok(content)
    }

    fn config_hash(&mut self, step: &Step, definition: &Definition) -> io::Result<Option<Content>> {
        let mut parts = Vec::new();
        for path in hashed_paths(step, definition)
            .into_iter()
            .filter(|path| path.exists())
        {
            parts.push(match step.flavor().hash_source {
                HashSource::Content { .. } => {
                    self.tree(&path, &definition.settings.edpm_exclude_files_from_hash)?
                }
                HashSource::ChecksumFiles { .. } => {
                    let digest = std::fs::read_to_string(&path)?
                        .trim_matches('\n')
                        .to_owned();
                    Content {
                        digest,
                        modified: path.metadata()?.modified()?.into(),
                    }
                }
            });
        }
        let join = |a: Content, b: Content| Content {
            digest: format!("{}-{}", a.digest, b.digest),
            modified: a.modified.max(b.modified),
        };
        Ok(parts
            .into_iter()
            .filter(|part| !part.digest.is_empty())
            .reduce(join))
    }
}

/// The files that make up the config hash. As in the original, they are sorted and one may count twice.
pub fn hashed_paths(step: &Step, definition: &Definition) -> Vec<PathBuf> {
    let sources = definition
        .settings
        .volumes
        .iter()
        .filter_map(|volume| volume.0.host_path())
        .map(Path::new);
    let base = |source: &Path| match step.flavor().hash_source {
        HashSource::Content { below } => (source.starts_with(below) && source != Path::new(below))
            .then(|| source.display().to_string()),
        HashSource::ChecksumFiles { parents } => {
            let parent = parents.iter().find(|parent| source.starts_with(parent))?;
            Some(
                Path::new(parent)
                    .join(source.strip_prefix(parent).ok()?.components().next()?)
                    .display()
                    .to_string(),
            )
        }
    };
    let mut bases: Vec<String> = sources.filter_map(base).collect();
    bases.sort();
    let suffix = if matches!(step.flavor().hash_source, HashSource::ChecksumFiles { .. }) {
        ".md5sum"
    } else {
        ""
    };
    bases
        .into_iter()
        .map(|base| PathBuf::from(base + suffix))
        .collect()
}

/// The host paths that a container needs and that do not exist. Only worth asking before creating one.
pub fn missing_paths(definition: &Definition) -> Vec<String> {
    let mounts = definition.settings.all_mounts();
    let devices = definition
        .settings
        .devices
        .iter()
        .filter_map(|device| device.0.split(':').next());
    let paths = mounts
        .iter()
        .filter_map(|mount| mount.host_path())
        .chain(devices);
    let missing = paths.filter(|path| !Path::new(path).exists());
    missing
        .map(|path| {
            format!("the host path {path} does not exist: create it, or correct the definition")
        })
        .collect()
}

/// The digest covers the variables alone, so that comments and line endings restart nothing.
fn read_env_file(path: &Path) -> io::Result<(BTreeMap<String, String>, Content)> {
    let metadata = path.metadata()?;
    if !metadata.is_file() || metadata.len() > MAX_ENV_FILE_BYTES {
        return Err(io::Error::other("it is not a regular file of up to 1 MiB"));
    }
    let text = std::fs::read_to_string(path)?;
    let lines = text
        .trim_start_matches('\u{feff}')
        .lines()
        .map(str::trim_start)
        .filter(|line| !line.starts_with('#'));
    // Podman would fill a bare name from the host's environment.
    let pairs = lines
        .filter_map(|line| line.split_once('='))
        .filter(|(name, _)| !name.is_empty());
    let variables: BTreeMap<String, String> = pairs
        .map(|(name, value)| (name.to_owned(), value.to_owned()))
        .collect();
    let digest = sha256(serde_json::json!(variables).to_string());
    Ok((
        variables,
        Content {
            digest,
            modified: metadata.modified()?.into(),
        },
    ))
}
