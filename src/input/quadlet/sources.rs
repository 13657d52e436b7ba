//! The files of a Quadlet step, in a directory or as a caller gave them.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, Read};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use crate::input::diagnostic::Diagnostics;
use crate::input::source::read_text;
use crate::spec::quadlet::paths::join;
use crate::spec::quadlet::{File, Files};

/// What travels with one Quadlet file is stored with each of its revisions.
const MAX_CARRIED_BYTES: u64 = 4 << 20;
const MAX_CARRIED_FILES: usize = 500;

/// The empty file that stands for an empty directory, on which a container may mount something.
pub const PLACEHOLDER: &str = ".container-manage-empty";

/// Where a step's files come from. Paths are relative to it, and the empty path is its own.
#[derive(Clone, Copy)]
pub enum Sources<'a> {
    Directory(&'a Path),
    /// Texts, by their paths.
    Inline(&'a BTreeMap<String, String>),
}

impl Sources<'_> {
    /// What diagnostics call a file.
    pub fn locate(&self, path: &str) -> PathBuf {
        match self {
            Self::Directory(dir) => dir.join(path),
            Self::Inline(_) => PathBuf::from(format!("quadlets.{path}")),
        }
    }

    /// Where a path leads on the node, with the links of the step's own path resolved.
    pub fn on_disk(&self, path: &str) -> Option<String> {
        match self {
            Self::Directory(dir) => Some(join(dir.canonicalize().ok()?.to_str()?, path)),
            Self::Inline(_) => None,
        }
    }

    /// Whether there is a file or a directory at this path.
    pub fn has(&self, path: &str) -> bool {
        match self {
            Self::Directory(dir) => dir.join(path).exists(),
            Self::Inline(texts) => texts.contains_key(path) || self.is_dir(path),
        }
    }

    /// Whether there is a directory at this path.
    pub fn is_dir(&self, path: &str) -> bool {
        match self {
            Self::Directory(dir) => dir.join(path).is_dir(),
            Self::Inline(_) => !self.names_in(path).is_empty(),
        }
    }

    /// A unit file or a drop-in. The generator takes neither a byte-order mark nor another encoding,
    /// so this has neither. One that cannot be read is reported.
    pub fn unit_file(&self, path: &str, diagnostics: &mut Diagnostics) -> Option<File> {
        let text = match self {
            Self::Directory(dir) => read_text(&dir.join(path), diagnostics)?,
            Self::Inline(texts) => texts
                .get(path)?
                .trim_start_matches('\u{feff}')
                .replace("\r\n", "\n"),
        };
        let file = self.file(path, text.into_bytes());
        Some(File::new(file.content.0, file.mode & 0o755))
    }

    /// These bytes, with the mode and the owner of the file at `path`.
    fn file(&self, path: &str, bytes: Vec<u8>) -> File {
        let mut file = File::new(bytes, 0o644);
        if let Self::Directory(dir) = self
            && let Ok(metadata) = dir.join(path).metadata()
        {
            file.mode = metadata.mode() & 0o777;
            file.owner = Some((metadata.uid(), metadata.gid()));
        }
        file
    }

    /// Whether the directories above a path let every user through.
    pub fn is_exposed(&self, path: &str) -> bool {
        let lets_through = |dir: &Path| dir.metadata().is_ok_and(|found| found.mode() & 0o001 != 0);
        self.on_disk(path)
            .is_some_and(|path| Path::new(&path).ancestors().skip(1).all(lets_through))
    }

    /// The names in a directory.
    pub fn names_in(&self, dir: &str) -> BTreeSet<String> {
        match self {
            Self::Directory(root) => {
                let entries = root.join(dir).read_dir().into_iter().flatten().flatten();
                entries
                    .filter_map(|entry| entry.file_name().into_string().ok())
                    .collect()
            }
            Self::Inline(texts) => {
                let below = texts
                    .keys()
                    .filter_map(|path| Path::new(path).strip_prefix(dir).ok());
                below
                    .filter_map(|rest| rest.iter().next()?.to_str())
                    .map(str::to_owned)
                    .collect()
            }
        }
    }

    /// The file at this path, or those below it that are `wanted`, exactly as they are. `None` if
    /// that is more than a revision may hold.
    pub fn carried(&self, path: &str, wanted: &dyn Fn(&str) -> bool) -> io::Result<Option<Files>> {
        let mut files = Files::new();
        let mut room = MAX_CARRIED_BYTES;
        let mut pending = vec![path.to_owned()];
        for _ in 0..=MAX_CARRIED_FILES {
            let Some(path) = pending.pop() else {
                return Ok(Some(files));
            };
            let names = self.names_in(&path);
            if names.is_empty() && self.is_dir(&path) {
                files.insert(join(&path, PLACEHOLDER), File::of_text(String::new()));
            }
            pending.extend(
                names
                    .iter()
                    .map(|name| join(&path, name))
                    .filter(|path| wanted(path)),
            );
            if let Some(bytes) = self.bytes(&path, room)? {
                let Some(left) = room.checked_sub(bytes.len() as u64) else {
                    break;
                };
                room = left;
                files.insert(path.clone(), self.file(&path, bytes));
            }
        }
        Ok(None)
    }

    /// Whether a path is a link that, where `root` is mounted, does not lead to something within that.
    pub fn is_link_out_of(&self, path: &str, root: &str) -> bool {
        let Self::Directory(dir) = self else {
            return false;
        };
        dir.join(path).read_link().is_ok_and(|target| {
            let target = join(&join(path, ".."), &target.to_string_lossy());
            target.starts_with('/')
                || target.starts_with("..")
                || !Path::new(&target).starts_with(root)
        })
    }

    /// The content of a regular file. The read ends one byte after `room`.
    fn bytes(&self, path: &str, room: u64) -> io::Result<Option<Vec<u8>>> {
        match self {
            Self::Inline(texts) => Ok(texts.get(path).map(|text| text.clone().into_bytes())),
            Self::Directory(dir) if !dir.join(path).is_file() => Ok(None),
            Self::Directory(dir) => {
                let mut bytes = Vec::new();
                let file = std::fs::File::open(dir.join(path))?;
                file.take(room + 1).read_to_end(&mut bytes)?;
                Ok(Some(bytes))
            }
        }
    }
}
