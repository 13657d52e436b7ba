//! The files of a Quadlet step, in a directory or as a caller gave them.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, Read};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use crate::input::diagnostic::Diagnostics;
use crate::input::source::read_text;
use crate::spec::quadlet::syntax::Document;
use crate::spec::quadlet::{File, Files, Form, drop_in_dirs};
use crate::spec::values::Sensitive;

const DEFAULT_MODE: u32 = 0o644;

/// What travels with one Quadlet file is stored with each of its revisions.
const MAX_CARRIED_BYTES: u64 = 4 << 20;
const MAX_CARRIED_FILES: usize = 500;

/// Where a step's files come from. Paths are relative to it.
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

    /// Whether there is a file at this path.
    pub fn has(&self, path: &str) -> bool {
        match self {
            Self::Directory(dir) => dir.join(path).symlink_metadata().is_ok(),
            Self::Inline(texts) => texts.contains_key(path),
        }
    }

    /// A Quadlet file with its drop-ins. One that cannot be read is reported, and left out.
    pub fn unit_files(&self, file_name: &str, diagnostics: &mut Diagnostics) -> Files {
        let mut paths = vec![file_name.to_owned()];
        for dir in drop_in_dirs(file_name) {
            let names = self.names_in(&dir).into_iter();
            let drop_ins = names.filter(|name| name.ends_with(".conf") && !name.starts_with('.'));
            paths.extend(drop_ins.map(|name| format!("{dir}/{name}")));
        }
        let mut files = Files::new();
        for path in paths {
            if let Some(text) = self.text(&path, diagnostics) {
                files.insert(path.clone(), self.file(&path, text.into_bytes()));
            }
        }
        files
    }

    /// The generator takes neither a byte-order mark nor another encoding, so this has neither.
    fn text(&self, path: &str, diagnostics: &mut Diagnostics) -> Option<String> {
        match self {
            Self::Directory(dir) => read_text(&dir.join(path), diagnostics),
            Self::Inline(texts) => {
                let text = texts.get(path)?.trim_start_matches('\u{feff}');
                Some(text.replace("\r\n", "\n"))
            }
        }
    }

    /// These bytes, with the mode of the file at `path`.
    fn file(&self, path: &str, bytes: Vec<u8>) -> File {
        let metadata = match self {
            Self::Directory(dir) => dir.join(path).metadata().ok(),
            Self::Inline(_) => None,
        };
        File {
            content: Sensitive(bytes),
            mode: metadata.map_or(DEFAULT_MODE, |found| found.permissions().mode() & 0o755),
        }
    }

    /// The names in a directory. The empty path is the step's own.
    pub fn names_in(&self, dir: &str) -> BTreeSet<String> {
        match self {
            Self::Directory(root) => {
                let entries = root.join(dir).read_dir().into_iter().flatten().flatten();
                entries
                    .filter_map(|entry| entry.file_name().into_string().ok())
                    .collect()
            }
            Self::Inline(texts) => {
                let start = if dir.is_empty() {
                    String::new()
                } else {
                    format!("{dir}/")
                };
                let below = texts.keys().filter_map(|path| path.strip_prefix(&start));
                below
                    .filter_map(|rest| rest.split('/').next())
                    .map(str::to_owned)
                    .collect()
            }
        }
    }

    /// The file at this path, or those below it, exactly as they are. There may be none. Otherwise,
    /// what is wrong.
    pub fn carried(&self, path: &str) -> Result<Files, String> {
        let mut files = Files::new();
        let mut room = MAX_CARRIED_BYTES;
        let mut pending = vec![path.to_owned()];
        let mut count = 0;
        while let Some(path) = pending.pop() {
            count += 1;
            if count > MAX_CARRIED_FILES {
                return Err(format!("has more than {MAX_CARRIED_FILES} files"));
            }
            let names = self.names_in(&path);
            pending.extend(names.iter().map(|name| format!("{path}/{name}")));
            let bytes = self.bytes(&path, room);
            if let Some(bytes) = bytes.map_err(|cause| format!("cannot be read: {cause}"))? {
                let left = room.checked_sub(bytes.len() as u64);
                room = left.ok_or("is larger than 4 MiB")?;
                files.insert(path.clone(), self.file(&path, bytes));
            }
        }
        Ok(files)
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

/// The other Quadlet files that a document names.
pub fn references(document: &Document, form: Form) -> BTreeSet<String> {
    let mut names = BTreeSet::new();
    for found in &document.assignments {
        let may_refer = found.section == "Unit"
            || (found.section == form.section()
                && ["Image", "Network", "Volume", "Mount", "Pod"].contains(&found.key.as_str()));
        if may_refer && !["Description", "Documentation"].contains(&found.key.as_str()) {
            let parts = found.value.split([' ', ':', ',', '=']);
            names.extend(
                parts
                    .filter(|part| Form::split(part).is_some())
                    .map(str::to_owned),
            );
        }
    }
    names
}
