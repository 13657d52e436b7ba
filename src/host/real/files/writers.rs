//! Finds files that some process has open for writing, through `/proc`.
//!
//! Looking at a file that another process has open could hang on a dead mount. So a descriptor is
//! followed only if its file's name or inode number already matches.

use std::ffi::OsString;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

/// A file to look for.
struct Wanted<'a> {
    path: &'a Path,
    /// The last part of its real path. A process in a container sees another directory, but
    /// usually the same name.
    name: OsString,
    metadata: fs::Metadata,
}

/// The first of these files that is found open for writing. Other users' processes are seen only
/// with `CAP_SYS_PTRACE`.
pub fn find(paths: &[PathBuf]) -> Option<PathBuf> {
    let wanted: Vec<Wanted> = paths.iter().filter_map(|path| describe(path)).collect();
    if wanted.is_empty() {
        return None;
    }
    let has_hard_links = wanted.iter().any(|file| file.metadata.nlink() > 1);
    for process in numbered_entries(Path::new("/proc")) {
        for link in numbered_entries(&process.join("fd")) {
            if let Some(file) = written_through(&link, &wanted, has_hard_links) {
                return Some(file.to_owned());
            }
        }
    }
    None
}

fn describe(path: &Path) -> Option<Wanted<'_>> {
    Some(Wanted {
        path,
        name: path.canonicalize().ok()?.file_name()?.to_owned(),
        metadata: path.metadata().ok()?,
    })
}

/// Processes and descriptors come and go, so what cannot be read is left out.
fn numbered_entries(dir: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    fs::read_dir(dir)
        .into_iter()
        .flatten()
        .flatten()
        .filter(|entry| entry.file_name().to_string_lossy().parse::<u32>().is_ok())
        .map(|entry| entry.path())
}

/// The wanted file that a descriptor writes to, if any.
fn written_through<'a>(
    link: &Path,
    wanted: &[Wanted<'a>],
    has_hard_links: bool,
) -> Option<&'a Path> {
    // The link of a socket or a pipe is no path. A link's own mode says how the file was opened.
    let target = fs::read_link(link).ok()?;
    if !target.is_absolute() || link.symlink_metadata().ok()?.mode() & 0o200 == 0 {
        return None;
    }
    let name = target.file_name()?;
    let inode = if has_hard_links { inode_of(link) } else { None };
    let may_match = wanted
        .iter()
        .any(|file| file.name == name || inode == Some(file.metadata.ino()));
    if !may_match {
        return None;
    }
    let open = link.metadata().ok()?;
    let file = wanted
        .iter()
        .find(|file| file.metadata.dev() == open.dev() && file.metadata.ino() == open.ino())?;
    Some(file.path)
}

/// Linux 5.14 and later tell this without touching the file.
fn inode_of(link: &Path) -> Option<u64> {
    let info = link.parent()?.with_file_name("fdinfo");
    let info = fs::read_to_string(info.join(link.file_name()?)).ok()?;
    let number = info.lines().find_map(|line| line.strip_prefix("ino:"))?;
    number.trim().parse().ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_writer_is_found_through_a_link_and_a_namesake_or_a_reader_is_not() {
        let dir = tempfile::tempdir().unwrap();
        let written = dir.path().join("web.json");
        let link = dir.path().join("link.json");
        let namesake = dir.path().join("other/web.json");
        let _writer = fs::File::create(&written).unwrap();
        std::os::unix::fs::symlink(&written, &link).unwrap();
        fs::create_dir(dir.path().join("other")).unwrap();
        fs::write(&namesake, "").unwrap();
        let _reader = fs::File::open(&namesake).unwrap();

        assert_eq!(find(&[namesake, link.clone()]), Some(link));
        assert_eq!(find(&[dir.path().join("other/web.json")]), None);
    }
}
