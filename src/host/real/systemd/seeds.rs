//! Gives the data of Quadlet units its first content.

use std::os::unix::fs::MetadataExt;
use std::path::Path;

use super::quadlet::make_parent;
use crate::host::real::atomic::{self, names_in, parent_of};
use crate::host::real::copies;
use crate::host::real::generator::write_files;
use crate::host::{Error, Result};
use crate::spec::quadlet::{Data, Seed, UNSEEDED};
use crate::spec::realm::Realm;

/// How the name of a copy begins that is not whole yet.
const UNFINISHED: &str = ".container-manage-seed-";

/// As `InitWriter::seed`.
pub fn seed(data: &Data, realm: &Realm) -> Result<()> {
    let Some(seed) = &data.seed else {
        return Ok(());
    };
    let path = Path::new(&data.path);
    let missing = Vec::from_iter(path.ancestors().skip(1).take_while(|dir| !dir.exists()));
    make_parent(path, realm)?;
    // One of these may yet become data itself.
    for dir in missing.into_iter().filter(|dir| {
        parent_of(dir).starts_with(&realm.data_dir)
            || parent_of(dir).starts_with(&realm.quadlet_dir)
    }) {
        atomic::write_file(&dir.join(UNSEEDED), b"", 0o644)?;
    }
    fill(path, seed, realm)
}

/// A path gets its name only once it is whole and on disk.
fn fill(path: &Path, seed: &Seed, realm: &Realm) -> Result<()> {
    if let Seed::Copy(source) = seed
        && path.join(UNSEEDED).exists()
    {
        return fill_around(path, source, realm);
    }
    if !atomic::if_found(path.symlink_metadata()).is_ok_and(|found| found.is_none()) {
        return Ok(());
    }
    let dir = parent_of(path);
    // A killed run's copy may still be at work, so each has a name of its own.
    for name in names_in(dir)?
        .iter()
        .filter(|name| name.starts_with(UNFINISHED))
    {
        let _ = copies::remove_tree(realm, &dir.join(name));
    }
    let unfinished = dir.join(format!("{UNFINISHED}{}", std::process::id()));
    let made = match seed {
        Seed::Copy(source) => copies::copy(realm, source, &unfinished),
        Seed::Files(files) => match files.get("") {
            Some(file) => atomic::write_file(&unfinished, &file.content.0, file.mode),
            None => write_files(&unfinished, files),
        },
    };
    let sync = || std::fs::File::open(dir).and_then(|dir| Ok(rustix::fs::syncfs(dir)?));
    let result = made.and_then(|()| sync().map_err(|cause| Error::io("write", path, cause)));
    if result.is_err() {
        let _ = copies::remove_tree(realm, &unfinished);
    }
    result.and_then(|()| atomic::rename(&unfinished, path))
}

/// Seeds a directory that holds other data already.
fn fill_around(path: &Path, source: &Path, realm: &Realm) -> Result<()> {
    for name in names_in(source)? {
        fill(&path.join(&name), &Seed::Copy(source.join(&name)), realm)?;
    }
    atomic::remove(&path.join(UNSEEDED))?;
    let attributes = source.metadata().and_then(|found| {
        if !realm.is_rootless() {
            std::os::unix::fs::chown(path, Some(found.uid()), Some(found.gid()))?;
        }
        std::fs::set_permissions(path, found.permissions())
    });
    attributes.map_err(|cause| Error::io("write", path, cause))
}
