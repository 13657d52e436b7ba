//! The files of Quadlet units on disk. A unit file or a drop-in is read and written where the
//! generator finds it, and goes to its usual place only if there is none.

use std::collections::BTreeSet;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use crate::host::Result;
use crate::host::real::atomic::{self, names_in};
use crate::host::real::generator::search_path;
use crate::spec::quadlet::syntax::Document;
use crate::spec::quadlet::{
    File, Files, Form, INSTALL_KEYS, form_of, form_of_drop_ins, installed_path, is_socket, spare_of,
};
use crate::spec::realm::Realm;

/// As `Init::quadlet_files`.
pub fn read(paths: &BTreeSet<String>, realm: &Realm) -> Result<Files> {
    let dirs = search_path(realm);
    let mut paths = paths.clone();
    for dir in &dirs {
        // A directory of data may be closed to the realm's owner, and so to the generator.
        for name in names_in(dir).unwrap_or_default() {
            if form_of_drop_ins(&name).is_some_and(Form::is_generated) {
                let names = names_in(&dir.join(&name)).unwrap_or_default().into_iter();
                paths.extend(
                    names
                        .filter(|it| it.ends_with(".conf"))
                        .map(|it| format!("{name}/{it}")),
                );
            }
        }
    }
    let mut files = Files::new();
    for path in paths {
        let dir = holder(&path, &dirs);
        let whole = dir.map_or(installed_path(&path, realm).into(), |dir| dir.join(&path));
        if let Some(metadata) = whole.metadata().ok().filter(|found| found.is_file())
            && let Some(bytes) = atomic::read(&whole)?
        {
            let dir = dir.filter(|dir| **dir != Path::new(&realm.quadlet_dir));
            let file = File {
                owner: Some((metadata.uid(), metadata.gid())),
                dir: dir.and_then(|dir| Some(dir.canonicalize().ok()?.to_str()?.to_owned())),
                ..File::new(bytes, metadata.mode() & 0o777)
            };
            files.insert(path, file);
        }
    }
    Ok(files)
}

/// The directory in which the generator finds one of [`Files`], if it does.
fn holder<'a>(path: &str, dirs: &'a [PathBuf]) -> Option<&'a PathBuf> {
    form_of(path).filter(|form| form.is_generated())?;
    dirs.iter().find(|dir| dir.join(path).is_file())
}

/// As `InitWriter::install_quadlet_file`.
pub fn install(path: &str, file: Option<&File>, realm: &Realm) -> Result<()> {
    let dirs = search_path(realm);
    // A package's file is overridden, and never written.
    let found = holder(path, &dirs).filter(|dir| !dir.starts_with("/usr"));
    let usual = file.map_or(installed_path(path, realm), |file| {
        file.location(path, realm)
    });
    let whole = found.map_or(usual.into(), |dir| dir.join(path));
    if Form::split_any(path).is_some_and(|(_, form)| !form.is_generated()) {
        enable(path, &whole, file, realm)?;
    }
    let Some(file) = file else {
        atomic::remove(&whole)?;
        remove_empty_dirs(&whole, path, realm);
        return Ok(());
    };
    if is_link_to(&whole, file)? {
        return Ok(());
    }
    make_parent(&whole, realm)?;
    write(&whole, file, &spare_of(&whole))
}

fn write(path: &Path, file: &File, spare: &Path) -> Result<()> {
    if atomic::read(spare)?.as_ref() == Some(&file.content.0) && atomic::rename(spare, path).is_ok()
    {
        return Ok(());
    }
    atomic::write_owned(path, &file.content.0, file.mode, file.owner)
}

/// As `InitWriter::set_quadlet_file_aside`.
pub fn set_aside(
    path: &str,
    ending: &str,
    next: Option<&File>,
    realm: &Realm,
) -> Result<Option<PathBuf>> {
    let Some(whole) = holder(path, &search_path(realm)).map(|dir| dir.join(path)) else {
        return Ok(None);
    };
    // Another unit that has the same template or drop-in may have brought it back since this was planned.
    if let Some(next) = next
        && atomic::read(&whole)?.as_ref() == Some(&next.content.0)
    {
        return Ok(None);
    }
    let rename = |path: &Path| {
        let kept = path.with_added_extension(ending);
        // An earlier one may be the only copy of somebody's work.
        if atomic::read(&kept)?.is_some_and(|it| atomic::read(path).ok().flatten() != Some(it)) {
            let mut numbered =
                (1..).map(|number: u32| kept.with_added_extension(number.to_string()));
            atomic::rename(&kept, &numbered.find(|it| !it.exists()).unwrap_or_default())?;
        }
        atomic::rename(path, &kept)
    };
    if let Some(next) = next
        && whole.is_symlink()
        && let Ok(target) = whole.canonicalize()
    {
        // A target that cannot be written, as in a package, leaves only the link to replace.
        if !target.starts_with("/usr") && rename(&target).is_ok() {
            write(&target, next, &spare_of(&whole))?;
            return Ok(Some(target));
        }
    }
    rename(&whole)?;
    Ok(Some(whole))
}

fn is_link_to(path: &Path, file: &File) -> Result<bool> {
    Ok(path.is_symlink() && atomic::read(path)?.as_ref() == Some(&file.content.0))
}

/// Makes the links that a plain unit's next file asks for, and removes those that only its present
/// one does. They come before the file, whose content says that the work is done.
fn enable(unit: &str, whole: &Path, next: Option<&File>, realm: &Realm) -> Result<()> {
    let links = |content: &[u8]| {
        let document = Document::parse(&String::from_utf8_lossy(content));
        let mut links = BTreeSet::from_iter(document.words("Install", "Alias"));
        for (key, ending) in INSTALL_KEYS.iter().filter(|_| !unit.contains("@.")) {
            links.extend(
                document
                    .words("Install", key)
                    .iter()
                    .map(|by| format!("{by}.{ending}/{unit}")),
            );
        }
        // Whatever its `[Install]` says, since its service would otherwise boot without it.
        links.extend(is_socket(unit).then(|| format!("sockets.target.wants/{unit}")));
        links.retain(|link| !link.starts_with(['/', '.']) && !link.contains("/.."));
        links
    };
    let wanted = next.map(|file| links(&file.content.0)).unwrap_or_default();
    let present = links(&atomic::read(whole)?.unwrap_or_default());
    let dir = Path::new(&realm.unit_dir);
    for link in &wanted {
        atomic::create_dirs(atomic::parent_of(&dir.join(link)), realm.dir_mode)?;
        atomic::link(whole, &dir.join(link))?;
    }
    let spare = present.difference(&wanted).map(|link| dir.join(link));
    spare
        .filter(|link| link.is_symlink())
        .try_for_each(|link| atomic::remove(&link))
}

/// Our two directories are closed to other users. What is in them is mounted, so any of a container's
/// users must be able to enter that.
pub fn make_parent(path: &Path, realm: &Realm) -> Result<()> {
    for root in [
        &realm.inputs_dir,
        &realm.data_dir,
        &realm.quadlet_dir,
        &realm.unit_dir,
    ] {
        let is_ours = [&realm.inputs_dir, &realm.data_dir].contains(&root);
        if path.starts_with(root) {
            atomic::create_dirs(atomic::parent_of(Path::new(root)), realm.dir_mode)?;
            atomic::create_dirs(
                Path::new(root),
                if is_ours { 0o700 } else { realm.dir_mode },
            )?;
        }
    }
    atomic::create_dirs(atomic::parent_of(path), 0o755)
}

/// Removes the directories that only a deleted file was in. Those of data stay.
fn remove_empty_dirs(whole: &Path, path: &str, realm: &Realm) {
    let within = whole
        .strip_prefix(&realm.inputs_dir)
        .unwrap_or(Path::new(path));
    let depth = if within.is_absolute() {
        0
    } else {
        within.components().count() - 1
    };
    for dir in whole.ancestors().skip(1).take(depth) {
        let _ = std::fs::remove_dir(dir);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_shared_file_is_set_aside_once() {
        let dir = tempfile::tempdir().unwrap();
        let quadlet_dir = dir.path().display().to_string();
        let realm = Realm {
            quadlet_roots: vec![quadlet_dir.clone()],
            quadlet_dir,
            ..Realm::system()
        };
        let name = "app@.container";
        std::fs::write(dir.path().join(name), "failed").unwrap();
        let good = File::new(b"good".to_vec(), 0o644);
        for _instance in 0..2 {
            set_aside(name, "rejected", Some(&good), &realm).unwrap();
            install(name, Some(&good), &realm).unwrap();
        }
        let read = |name: &str| std::fs::read_to_string(dir.path().join(name)).unwrap();
        assert_eq!(
            [read(name), read("app@.container.rejected")],
            ["good", "failed"]
        );
    }
}
