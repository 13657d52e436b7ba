//! Which files make up the config hash that the original roles put in a container's environment.

use std::path::{Path, PathBuf};

use super::flavor::{Flavor, HashSource};

/// The files or trees to hash, for a container that mounts these host paths. As in the original,
/// they are sorted and one may count twice.
pub fn hashed_paths<'a>(flavor: &Flavor, mounted: impl Iterator<Item = &'a str>) -> Vec<PathBuf> {
    let bases = mounted.filter_map(|source| base_of(flavor, Path::new(source)));
    let mut bases: Vec<String> = bases.map(|base| base.display().to_string()).collect();
    bases.sort();
    let ending = match flavor.hash_source {
        HashSource::ChecksumFiles { .. } => ".md5sum",
        HashSource::Content { .. } => "",
    };
    let paths = bases.into_iter().map(|base| PathBuf::from(base + ending));
    paths.collect()
}

/// The directory that stands for a mount in the hash, if the mount counts.
fn base_of(flavor: &Flavor, source: &Path) -> Option<PathBuf> {
    match flavor.hash_source {
        HashSource::Content { below } => {
            let counts = source.starts_with(below) && source != Path::new(below);
            counts.then(|| source.to_owned())
        }
        HashSource::ChecksumFiles { parents } => {
            let parent = parents.iter().find(|parent| source.starts_with(parent))?;
            let child = source.strip_prefix(parent).ok()?.components().next()?;
            Some(Path::new(parent).join(child))
        }
    }
}
